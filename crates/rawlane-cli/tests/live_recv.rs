//! `recv --backend mlx5` on the software NIC, fed by ordinary sockets.

mod common;

use std::fs;

use common::*;
use serde_json::json;

fn listen(scratch: &Scratch, options: &str) -> Running {
    scratch.listen(&format!("udp://{GROUP} --backend mlx5 {options}"))
}

fn wait_for_output(scratch: &Scratch, len: u64) {
    wait_until("the output is written", || {
        fs::metadata(scratch.path("out")).unwrap().len() >= len
    });
}

/// Sends to [`GROUP`] with a C program that shares nothing with rawlane.
fn seqsend(scratch: &Scratch, options: &str) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/seqsend.c");
    let script =
        format!("cc -O2 -o seqsend '{source}' && ./seqsend -d 239.1.2.3 -p 5000 {options}");
    scratch.shell(&script).exits(0);
}

/// What `seqsend` sends for the keys below `count`, with zeros for those it drops.
fn seqsend_output(count: u64, len: usize, is_dropped: impl Fn(u64) -> bool) -> Vec<u8> {
    let pattern: Vec<u8> = (0..251).cycle().take(251 + len).collect();
    let mut output = vec![0; count as usize * len];
    for (key, payload) in (0..).zip(output.chunks_mut(len)) {
        if !is_dropped(key) {
            payload.copy_from_slice(&pattern[key as usize % 251..][..len]);
        }
    }
    output
}

/// No fault may hit the last two keys, where the recording ends.
fn faulty_stream_comes_out_exact(len: usize, count: u64) {
    let every = |period: u64, key: u64| (key + 1).is_multiple_of(period);
    let mut order: Vec<u64> = (0..count).collect();
    for key in (0..count).filter(|&key| every(53, key)) {
        order.swap(key as usize, key as usize + 1);
    }
    let copies = |key| {
        if every(97, key) {
            0
        } else {
            1 + usize::from(every(71, key))
        }
    };
    let keys: Vec<u64> = order
        .into_iter()
        .flat_map(|key| vec![key; copies(key)])
        .collect();
    let gaps: Vec<_> = (0..count)
        .filter(|&key| copies(key) == 0)
        .map(|key| [key, 1])
        .collect();
    let placed = count - gaps.len() as u64;

    let scratch = Scratch::new();
    let running = listen(&scratch, &format!("{LAYOUT} --packets {count}"));
    seqsend(&scratch, &format!("-s {len} -n {count} -D 97 -S 53 -U 71"));
    running.finish().exits(0);

    scratch.assert_holds("out", &seqsend_output(count, len, |key| copies(key) == 0));
    assert_reports(
        &scratch.ledger("report.json"),
        json!({
            "backend": "mlx5", "received": keys.len(),
            "outcomes": {"placed": placed, "duplicate": keys.len() as u64 - placed},
            "lost": gaps.len(), "gaps": gaps,
            "reordered": keys.windows(2).filter(|pair| pair[1] < pair[0]).count(),
            "payload_bytes": placed * len as u64,
        }),
    );
}

#[test]
fn drops_swaps_and_duplicates_at_64_bytes() {
    in_sim("--lossless", || faulty_stream_comes_out_exact(64, 30_000));
}

#[test]
fn drops_swaps_and_duplicates_at_1024_bytes() {
    in_sim("--lossless", || faulty_stream_comes_out_exact(1024, 20_000));
}

#[test]
fn drops_swaps_and_duplicates_at_8192_bytes() {
    in_sim("--lossless", || faulty_stream_comes_out_exact(8192, 6000));
}

#[test]
fn a_clean_stream_is_hardly_copied() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let running = listen(&scratch, &format!("{LAYOUT} --packets 150k"));
        seqsend(&scratch, "-s 1024 -n 150000");
        running.finish().exits(0);
        scratch.assert_holds("out", &seqsend_output(150_000, 1024, |_| false));
        let report = scratch.ledger("report.json");
        assert_reports(&report, json!({"received": 150_000, "lost": 0}));
        assert!(
            report["copied"].as_u64().unwrap() <= 150_000 / 20,
            "{report}"
        );
    });
}

#[test]
fn runt_oversize_and_foreign_packets_shift_nothing() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let running = listen(&scratch, "--format rtp --payload-len 200 --packets 5000");
        for key in 0..5000 {
            send_all(GROUP, [rtp(key, 7, &payload(key.into(), 200))]);
            if key % 1000 == 500 {
                let next = key + 1;
                send_all(
                    GROUP,
                    [
                        vec![],
                        vec![0x80; 3],
                        rtp(next, 7, &[1; 201]),
                        rtp(next, 7, &[1; 8000]),
                    ],
                );
                send_all(GROUP, [rtp(next, 8, &[2; 200])]);
                send_all("239.1.2.3:5001", [rtp(next, 7, &[3; 200])]);
                send_all("239.1.2.4:5000", [rtp(next, 7, &[4; 200])]);
            }
        }
        running.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..5000, 200));
        assert_reports(
            &scratch.ledger("report.json"),
            json!({
                "received": 5025, "outcomes": {"placed": 5000, "malformed": 20, "foreign": 5}, "lost": 0,
            }),
        );
    });
}

#[test]
fn unicast_from_the_second_station() {
    at_peer(|| send_all("192.0.2.1:5000", (0..500).map(|key| datagram(key, 1000))));
    in_sim("--lossless", || {
        for address in ["192.0.2.1", "0.0.0.0"] {
            let scratch = Scratch::new();
            let source = format!("udp://{address}:5000 {LAYOUT}");
            let running = scratch.listen(&format!("{source} --packets 500"));
            scratch
                .run(&format!("recv {source} -o second"))
                .exits(1)
                .says("in use");
            scratch.start_peer().finish().exits(0);
            running.finish().exits(0).says("using the mlx5 back end");
            scratch.assert_holds("out", &payloads(0..500, 1000));
        }
    });
}

#[test]
fn two_receivers_share_a_group_and_one_names_its_sender() {
    at_peer(|| send_all(GROUP, (0..100).map(|key| datagram(key, 100))));
    in_sim("--lossless", || {
        let (any, specific) = (Scratch::new(), Scratch::new());
        let from_any = listen(&any, &format!("{LAYOUT} --packets 100"));
        let from_peer = specific.listen(&format!("udp://192.0.2.2@{GROUP} {LAYOUT} --packets 100"));
        send_all(GROUP, (0..100).map(|key| datagram(key, 50)));
        from_any.finish().exits(0);
        specific.start_peer().finish().exits(0);
        from_peer.finish().exits(0);
        any.assert_holds("out", &payloads(0..100, 50));
        specific.assert_holds("out", &payloads(0..100, 100));
    });
}

#[test]
fn an_idle_stream_is_written_and_a_signal_stops_cleanly() {
    in_sim("--lossless", || {
        for signal in ["INT", "TERM"] {
            let scratch = Scratch::new();
            let running = listen(&scratch, &format!("{LAYOUT} --flush-after 20ms --ring 64"));
            for keys in [0..300, 300..310] {
                send_all(GROUP, keys.clone().map(|key| datagram(key, 100)));
                wait_for_output(&scratch, keys.end * 100);
            }
            running.signal(signal);
            running.finish().exits(0).says("310 placed");
            scratch.assert_holds("out", &payloads(0..310, 100));
            assert_reports(
                &scratch.ledger("report.json"),
                json!({"received": 310, "error": null}),
            );
        }
    });
}

#[test]
fn time_limits_end_a_recording() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        listen(&scratch, &format!("{LAYOUT} --duration 100ms"))
            .finish()
            .exits(0);
        scratch.assert_holds("out", b"");

        let running = listen(&scratch, &format!("{LAYOUT} --idle-timeout 100ms --force"));
        send_all(GROUP, [datagram(7, 100)]);
        running.finish().exits(0);
        scratch.assert_holds("out", &payload(7, 100));
    });
}

#[test]
fn a_full_disk_ends_a_recording() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let mut running = scratch.start(&format!(
            "recv udp://{GROUP} {LAYOUT} -o /dev/full --report report.json"
        ));
        running.wait_for_line("listening");
        send_all(GROUP, (0..100).map(|key| datagram(key, 100)));
        running.finish().exits(1).says("No space left");
        assert_reports(&scratch.ledger("report.json"), json!({"written_bytes": 0}));
    });
}

#[test]
fn a_stream_that_never_came_is_a_warning() {
    in_sim("", || {
        let legs = format!("udp://{GROUP} --backup udp://239.1.2.4:5000");
        let run = Scratch::new().run(&format!("recv {legs} {LAYOUT} --duration 10ms -o out"));
        run.exits(0)
            .says("and its backup udp://239.1.2.4:5000")
            .says("no packet came");
    });
}
