//! `-o FILE.pcapng`, as tcpdump and Wireshark's tools read it.

use serde_json::json;

use crate::*;

/// Each frame's time and bytes, from an independent reader.
fn dump(scratch: &Scratch, files: &str) -> String {
    printed(
        scratch,
        &format!("for file in {files}; do tcpdump -r - -qnttxx --nano < $file || exit; done"),
    )
}

fn faulty_capture() -> Scratch {
    let keys = [1, 0, 2, 2].into_iter().chain(4..700);
    with_capture(&timed_capture(
        (0..)
            .zip(keys)
            .map(|(time, key)| (time * 1001, 5000, datagram(key, 999))),
    ))
}

#[test]
fn whole_frames_are_kept_in_order_of_arrival_with_their_times() {
    let scratch = faulty_capture();
    let original = dump(&scratch, "in.pcap");
    // So little memory makes several padded chunks.
    recv(&scratch, "-o keyed.pcapng --memory 1MiB --window 8").exits(0);
    let expected = json!({"received": 700, "lost": 1, "outcomes": {"duplicate": 1}});
    assert_reports(&scratch.ledger("report.json"), expected);
    assert!(dump(&scratch, "keyed.pcapng") == original);

    scratch
        .run("recv in.pcap -o plain.PCAPNG")
        .exits(0)
        .says("cannot be seen");
    scratch
        .shell("editcap -F pcap plain.PCAPNG back.pcap")
        .exits(0);
    assert!(scratch.read("back.pcap")[24..] == scratch.read("in.pcap")[24..]);
}

#[test]
fn each_rotated_file_stands_alone() {
    let scratch = faulty_capture();
    recv(&scratch, "-o size.pcapng --rotate-size 300kB").exits(0);
    assert!(dump(&scratch, "size-*") == dump(&scratch, "in.pcap"));
    let lens = printed(&scratch, "stat -c %s size-*");
    let lens: Vec<u64> = lens.lines().map(|len| len.parse().unwrap()).collect();
    assert!(
        matches!(lens[..], [290_000..=300_000, 290_000..=300_000, _]),
        "{lens:?}"
    );

    recv(&scratch, "-o time.pcapng --rotate-time 500ms").exits(0);
    let counts =
        ["time-000000.pcapng", "time-000001.pcapng"].map(|name| read_back(&scratch, name).0.len());
    assert_eq!(counts, [500, 200]);
}

#[test]
fn a_cut_packet_stays_marked_and_no_packets_give_a_sound_file() {
    let scratch = with_capture(&capture_of_ports(
        (0..3).map(|key| (5000, datagram(key, 100))),
        96,
    ));
    recv(&scratch, "-o cut.pcapng").exits(0);
    assert!(read_back(&scratch, "cut.pcapng").1[0].contains("snap length cut 3"));

    scratch.write("in.pcap", &capture([]));
    recv(&scratch, "-o empty.pcapng").exits(0);
    assert_eq!(dump(&scratch, "empty.pcapng"), "");
}

#[test]
fn live_frames_reach_the_file_while_the_stream_is_idle() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let start = std::time::SystemTime::now();
        let mut running = scratch.start(&format!(
            "recv udp://{GROUP} --backend mlx5 {LAYOUT} -o out.pcapng"
        ));
        running.wait_for_line("listening");
        let datagrams: Vec<_> = [0, 2, 1]
            .into_iter()
            .chain(3..100)
            .map(|key| datagram(key, 500))
            .collect();
        send_all(GROUP, &datagrams);
        wait_until("all are written", || {
            scratch.read("out.pcapng").len() >= 60 + 100 * (32 + 552)
        });
        running.signal("KILL");
        running.finish();
        assert_eq!(read_back(&scratch, "out.pcapng"), (datagrams, Vec::new()));
        let mut capture = rawlane::Capture::open(scratch.path("out.pcapng")).unwrap();
        let mut times = Vec::new();
        while let Some(packet) = capture.next_packet().unwrap() {
            times.push(packet.timestamp().unwrap());
        }
        // The host's clock would give all of a batch one time.
        assert!(times.is_sorted_by(|one, next| one < next));
        assert!((start..std::time::SystemTime::now()).contains(&times[0]));
    });
}
