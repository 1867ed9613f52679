//! A kill, a full disk and a slow one.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::thread;

use serde_json::json;

use crate::*;

#[test]
fn after_a_kill_the_file_is_a_prefix() {
    for (name, len) in [("out", 1), ("out", 9 << 20), ("out.pcapng", 5 << 20)] {
        let scratch = Scratch::new();
        let mut running = scratch.start(&format!("recv - {LAYOUT} -o {name}"));
        let mut pipe = running.stdin();
        let feeder = thread::spawn(move || {
            // Each part has a header of its own, as files joined with `cat` have.
            (0..).try_for_each(|part| {
                pipe.write_all(&capture_of_keys(part * 100..(part + 1) * 100, 1001))
            })
        });
        wait_until("enough is written", || {
            fs::metadata(scratch.path(name)).is_ok_and(|file| file.len() >= len)
        });
        running.signal("KILL");
        running.finish();
        feeder.join().unwrap().unwrap_err();
        if name == "out" {
            let kept = scratch.read(name);
            assert!(payloads(0..=kept.len() as u64 / 1001, 1001).starts_with(&kept));
        } else {
            let (kept, _) = read_back(&scratch, name);
            assert!(
                kept.len() > 4000
                    && (0..)
                        .zip(kept)
                        .all(|(key, kept)| kept == datagram(key, 1001))
            );
        }
    }
}

#[test]
fn a_disk_that_fills_keeps_the_start_and_has_room_for_the_report() {
    let scratch = with_capture(&capture_of_keys(0..3000, 1000));
    for name in ["out", "out.pcapng"] {
        let command =
            format!("rawlane recv in.pcap {LAYOUT} -o small/{name} --report small/report.json");
        let script = format!(
            "mount -t tmpfs -o size=1m none small && {command}; echo status $? >&2; cp small/* ."
        );
        let finished = scratch.shell(&format!("mkdir -p small && unshare -Urm sh -c '{script}'"));
        finished.exits(0).says("No space left").says("status 1");
        let kept = scratch.read(name);
        assert!(kept.len() > 900_000);
        assert_reports(
            &scratch.ledger("report.json"),
            json!({"written_bytes": kept.len()}),
        );
    }
    assert!(payloads(0..3000, 1000).starts_with(&scratch.read("out")));
    let (kept, warnings) = read_back(&scratch, "out.pcapng");
    assert!(
        warnings.is_empty()
            && (0..)
                .zip(kept)
                .all(|(key, kept)| kept == datagram(key, 1000))
    );
}

/// Records more than fits in memory into a pipe that is not read until all has been sent.
fn record_to_a_stalled_disk(name: &str) -> (Scratch, serde_json::Value) {
    let scratch = Scratch::new();
    scratch.shell(&format!("mkfifo {name}")).exits(0);
    let options =
        format!("{LAYOUT} --payload-len 8000 --memory 4MiB --window 16 --ring 16 --packets 3000");
    let mut running = scratch.start(&format!(
        "recv udp://{GROUP} --backend mlx5 {options} -o {name} --report report.json"
    ));
    let mut pipe = File::open(scratch.path(name)).unwrap();
    running.wait_for_line("listening");
    send_all(GROUP, (0..2999).map(|key| datagram(key, 8000)));
    running.wait_for_line("warning: packets were discarded as overrun");
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).map(|_| bytes)
    });
    running.signal("TERM");
    running.finish().exits(0);
    scratch.write("kept", &reader.join().unwrap().unwrap());
    let report = scratch.ledger("report.json");
    assert!(
        report["outcomes"]["overrun"].as_u64().unwrap() > 0,
        "{report}"
    );
    (scratch, report)
}

#[test]
fn a_slow_disk_shows_as_overrun_and_shifts_nothing() {
    in_sim("--lossless", || {
        let (scratch, report) = record_to_a_stalled_disk("pipe");
        let kept = scratch.read("kept");
        let present = (0..)
            .zip(kept.chunks(8000))
            .filter(|(_, slot)| *slot != [0; 8000]);
        let present = present.inspect(|&(key, slot)| assert!(slot == payload(key, 8000), "{key}"));
        assert_eq!(report["outcomes"]["placed"], present.count());

        let (scratch, report) = record_to_a_stalled_disk("pipe.pcapng");
        let (kept, warnings) = read_back(&scratch, "kept");
        assert_eq!(
            (&report["outcomes"]["placed"], warnings),
            (&json!(kept.len()), Vec::new())
        );
    });
}
