//! `send --backend mlx5` and `demo` on the software NIC.

mod common;

use std::io::Write;
use std::net::{Ipv4Addr, UdpSocket};

use common::*;
use serde_json::json;

/// An ordinary socket in [`GROUP`]. Tests send it no more than its buffer holds.
fn join_group() -> UdpSocket {
    let socket = UdpSocket::bind(GROUP).unwrap();
    socket
        .join_multicast_v4(&Ipv4Addr::new(239, 1, 2, 3), &Ipv4Addr::new(192, 0, 2, 1))
        .unwrap();
    socket
}

/// Twenty payloads and a short one.
fn file() -> Vec<u8> {
    [payloads(0..20, 1024), payload(20, 5)].concat()
}

fn datagrams_of_file() -> Vec<Vec<u8>> {
    (0..=20)
        .map(|key| datagram(key, if key < 20 { 1024 } else { 5 }))
        .collect()
}

fn send(scratch: &Scratch, input: &[u8], options: &str) -> Finished {
    scratch.write("in", input);
    scratch.run(&format!(
        "send in udp://{GROUP} --backend mlx5 --report sent.json {options}"
    ))
}

#[test]
fn a_kernel_socket_receives_a_file_from_either_card() {
    for card in ["--loopback --nic cx4", "--loopback --nic cx5"] {
        in_sim(card, || {
            let (scratch, socket) = (Scratch::new(), join_group());
            send(&scratch, &file(), "").exits(0).says(LAYOUT);
            assert_eq!(receive_all(&socket, 21), datagrams_of_file());
            let expected = json!({"backend": "mlx5", "sent": 21, "payload_bytes": file().len(), "error": null});
            assert_reports(&scratch.json("sent.json"), expected);
        });
    }
}

#[test]
fn the_layout_shapes_the_header() {
    in_sim("--loopback", || {
        let (scratch, socket) = (Scratch::new(), join_group());
        send(&scratch, b"abcd", "--seq 1:u16le --payload-len 2").exits(0);
        assert_eq!(receive_all(&socket, 2), [b"\0\0\0ab", b"\0\x01\0cd"]);
        send(
            &scratch,
            b"abcd",
            "--seq 1:u8 --header-len 3 --payload-len 2",
        )
        .exits(0);
        assert_eq!(receive_all(&socket, 2), [b"\0\0\0ab", b"\0\x01\0cd"]);
        send(
            &scratch,
            b"abcd",
            "--format rtp --payload-len 2 --rate 1KPPS --ttl 0x10",
        )
        .exits(0);
        let second = &receive_all(&socket, 2)[1];
        assert_eq!(
            (second[0], &second[2..4], &second[12..]),
            (0x80, &[0, 1][..], &b"cd"[..])
        );

        send(&scratch, b"", "").exits(0);
        assert_eq!(scratch.json("sent.json")["sent"], 0);
    });
}

#[test]
fn unicast_to_the_second_station() {
    at_peer(|| {
        let socket = UdpSocket::bind("192.0.2.2:5000").unwrap();
        eprintln!("bound");
        assert_eq!(receive_all(&socket, 21), datagrams_of_file());
    });
    in_sim("", || {
        let scratch = Scratch::new();
        let mut peer = scratch.start_peer();
        peer.wait_for_line("bound");
        scratch.write("in", &file());
        scratch
            .run("send in udp://192.0.2.2:5000")
            .exits(0)
            .says("using the mlx5 back end");
        peer.finish().exits(0);
    });
}

#[test]
fn one_stream_of_a_capture_is_sent_as_it_is() {
    in_sim("--loopback", || {
        let (scratch, socket) = (Scratch::new(), join_group());
        let wanted = [1, 0, 8000, 33].map(|len| payload(1, len));
        let both = wanted
            .iter()
            .flat_map(|payload| [(1, b"other".to_vec()), (2, payload.clone())]);
        let file = capture_of_ports(both, 65_535);
        send(&scratch, &file, "").exits(2).says("--dst 239.1.2.3:2");
        send(&scratch, &file, "--dst 239.1.2.3:2").exits(0);
        assert_eq!(receive_all(&socket, 4), wanted);
        scratch
            .shell(&format!(
                "gzip < in | rawlane send - udp://{GROUP} --dst 239.1.2.3:2"
            ))
            .exits(0);
        assert_eq!(receive_all(&socket, 4), wanted);

        let snapped = capture_of_ports([(1, vec![0; 100])], 64);
        send(&scratch, &snapped, "").exits(1).says("snap length");
    });
}

#[test]
fn a_long_capture_arrives_whole() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let running = scratch.listen(&format!("udp://{GROUP} {LAYOUT} --packets 2000"));
        send(&scratch, &capture_of_keys(0..2000, 8192), "").exits(0);
        running.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..2000, 8192));
    });
}

#[test]
fn a_slow_pipe_is_sent_as_it_comes_and_a_signal_stops_it() {
    in_sim("--loopback", || {
        let (scratch, socket) = (Scratch::new(), join_group());
        let mut running = scratch.start(&format!("send - udp://{GROUP} --report sent.json"));
        let (mut pipe, file) = (running.stdin(), file());
        pipe.write_all(&file[..1500]).unwrap();
        assert_eq!(receive_all(&socket, 1), [datagram(0, 1024)]);
        pipe.write_all(&file[1500..2048]).unwrap();
        assert_eq!(receive_all(&socket, 1), [datagram(1, 1024)]);
        running.signal("INT");
        running.finish().exits(0).says("stopped by a signal");
        assert_reports(&scratch.json("sent.json"), json!({"sent": 2}));
    });
}

#[test]
fn a_signal_stops_a_paced_sender() {
    in_sim("--loopback", || {
        let (scratch, socket) = (Scratch::new(), join_group());
        scratch.write("in", &payloads(0..1000, 1024));
        let running = scratch.start(&format!(
            "send in udp://{GROUP} --rate 1pps --report sent.json"
        ));
        assert_eq!(receive_all(&socket, 1), [datagram(0, 1024)]);
        running.signal("TERM");
        running.finish().exits(0);
        assert!((1..1000).contains(&scratch.json("sent.json")["sent"].as_u64().unwrap()));
    });
}

#[test]
fn the_receiver_finds_the_faults_that_the_sender_reports() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let running = scratch.listen(&format!("udp://{GROUP} {LAYOUT} --packets 10000"));
        let faults = "--drop 1% --reorder 0.02 --duplicate 0.5% --seed 7 --rate 10Gbps";
        send(&scratch, &payloads(0..10_000, 1024), faults).exits(0);
        running.finish().exits(0);

        let (sent, report) = (scratch.json("sent.json"), scratch.ledger("report.json"));
        for fault in ["dropped", "reordered", "duplicated"] {
            assert!(sent[fault].as_u64().unwrap() > 10, "{sent}");
        }
        assert_reports(
            &report,
            json!({
                "received": sent["sent"], "lost": sent["dropped"], "reordered": sent["reordered"],
                "outcomes": {"duplicate": sent["duplicated"]},
            }),
        );
        let mut expected = payloads(0..10_000, 1024);
        for (first, len) in
            serde_json::from_value::<Vec<(usize, usize)>>(report["gaps"].clone()).unwrap()
        {
            expected[first * 1024..][..len * 1024].fill(0);
        }
        scratch.assert_holds("out", &expected);
    });
}

#[test]
fn the_demo_checks_itself_and_shows_the_ledger() {
    let stdout = String::from_utf8(Scratch::new().run("demo").exits(0).stdout).unwrap();
    assert!(stdout.contains("OK:"), "{stdout}");
    for name in ["received", "placed", "duplicate", "reordered", "lost"] {
        let line = stdout
            .lines()
            .find(|line| line.trim_start().starts_with(name))
            .unwrap();
        let counts: Vec<_> = line.split_whitespace().skip(1).take(2).collect();
        assert!(counts[0] == counts[1] && counts[0] != "0", "{line}");
    }
}
