//! Which part of a stream is recorded, and into which files.

use serde_json::json;

use crate::*;

#[test]
fn a_resumed_recording_goes_on_after_the_last_file_and_removes_nothing() {
    let scratch = with_capture(&capture_of_keys((0..30).filter(|&key| key != 5), 100));
    let options = "-o rec.bin --rotate-size 1000 --gaps gaps.csv";
    recv(&scratch, &format!("{options} --resume")).exits(0);
    let (report, gaps) = (scratch.read("report.json"), scratch.read("gaps.csv"));
    scratch.write("in.pcap", &capture_of_keys(100..115, 100));
    for pruned in ["none", "rec-000000.bin"] {
        scratch.shell(&format!("rm -f {pruned}")).exits(0);
        let refusal = recv(&scratch, options).exits(2).stderr;
        assert!(refusal.find("--resume").unwrap() < refusal.find("--force").unwrap());
    }
    recv(&scratch, &format!("{options} --resume --force")).exits(2);
    recv(&scratch, &format!("{options} --resume")).exits(0);
    for (number, keys) in (1..).zip([10..20, 20..30, 100..110, 110..115]) {
        scratch.assert_holds(&format!("rec-00000{number}.bin"), &payloads(keys, 100));
    }
    scratch.assert_holds("report-000000.json", &report);
    scratch.assert_holds("gaps-000000.csv", &gaps);
    let report = scratch.ledger("report.json");
    assert_reports(&report, json!({"files": 2, "lost": 0, "warnings": []}));
    assert_reports(&report["segments"][0], json!({"file": "rec-000003.bin"}));

    for _ in 0..3 {
        recv(&scratch, "-o one --resume").exits(0);
    }
    assert_eq!(
        printed(&scratch, "echo one*"),
        "one one-000001 one-000002\n"
    );
}

#[test]
fn each_acquisition_gets_a_file_with_its_time_in_the_name() {
    let time = |key: u64| key * 1000 + key / 20 * 61_000_000;
    let scratch = with_capture(&timed_capture(
        (0..50).map(|key| (time(key), 5000, datagram(key, 10))),
    ));
    let options = "-o rec.bin --split-after 2s --time-in-names";
    recv(&scratch, options).exits(0);
    let files = [
        ("0-20231114T221320Z", 0..20),
        ("1-20231114T221421Z", 20..40),
        ("2-20231114T221522Z", 40..50),
    ];
    for (index, (name, keys)) in files.into_iter().enumerate() {
        let file = format!("rec-00000{name}.bin");
        let expected = json!({"file": file, "first_key": keys.start});
        assert_reports(&scratch.ledger("report.json")["segments"][index], expected);
        scratch.assert_holds(&file, &payloads(keys, 10));
    }
    recv(&scratch, options).exits(2).says("--resume");
    scratch.write(
        "in.pcap",
        &timed_capture((0..9).map(|key| (5_000_000, 5000, datagram(key, 10)))),
    );
    recv(&scratch, &format!("{options} --force")).exits(0);
    recv(&scratch, "-o rec.pcapng --time-in-names").exits(0);
    assert_eq!(
        printed(&scratch, "echo rec*"),
        "rec-000000-20231114T221325Z.bin rec-000000-20231114T221325Z.pcapng\n"
    );
}

#[test]
fn whole_blocks_are_written_from_where_they_lie() {
    // The first and the last block are parts of one, and with the second size no page starts one.
    for (first, len, option) in [
        (4, 1024, ""),
        (4, 1024, "--rotate-size 3MiB"),
        (5, 1001, "--no-direct-io"),
    ] {
        let scratch = with_capture(&capture_of_keys(first..6000, len));
        recv(&scratch, &format!("-o out {option}")).exits(0);
        assert!(scratch.shell("cat out*").stdout == payloads(first..6000, len));
        let report = scratch.ledger("report.json");
        assert!(
            report["in_place_bytes"].as_u64() > Some(5_900_000),
            "{report}"
        );
    }
}

/// Of 48 bytes, a hundred a second from the start of 2020.
fn vdif(tag: u64) -> Vec<u8> {
    let words = [
        tag as u32 / 100,
        40 << 24 | (tag as u32 % 100),
        6,
        0,
        0,
        0,
        0,
        0,
    ];
    [words.map(u32::to_le_bytes).concat(), payload(tag, 16)].concat()
}

#[test]
fn a_scan_of_vdif_starts_stops_and_rotates_on_its_own_seconds_and_keeps_its_headers() {
    let scratch = with_capture(&capture(
        (37..1000).filter(|tag| !(399..402).contains(tag)).map(vdif),
    ));
    let recv =
        "recv in.pcap --format vdif --report report.json -o scan.vdif --time-in-names --force";
    let scan = "--start-at 2020-01-01T00:00:01.5Z --duration 4s --rotate-time 2s";
    scratch
        .run(&format!("{recv} {scan}"))
        .exits(0)
        .says("lost 3 (keys")
        .says("30 ms of the stream");
    let first = "scan-000000-20200101T000001Z.vdif";
    scratch.assert_holds(first, &(150..200).flat_map(vdif).collect::<Vec<_>>());
    assert_eq!(
        scratch.read("scan-000001-20200101T000002Z.vdif").len(),
        200 * 48
    );
    let last = scratch.read("scan-000002-20200101T000004Z.vdif");
    assert_eq!(last[..8], [4, 0, 0, 0x80, 0, 0, 0, 40]);
    assert!(last[2 * 48..] == (402..550).flat_map(vdif).collect::<Vec<_>>());
    let report = scratch.ledger("report.json");
    assert_reports(&report, json!({"received": 397, "lost_seconds": 0.03}));
    assert_reports(
        &report["segments"][2],
        json!({"stream_time": 1_577_836_804_000_000_000_u64}),
    );

    scratch
        .run(&format!("{recv} --start-at 2021-01-01T00:00Z"))
        .exits(1)
        .says("between the start and the stop");
    scratch
        .run(&format!("{recv} --start-key 5 --stop-key 5"))
        .exits(2)
        .says("not after the start");
    assert_eq!(scratch.read(first).len(), 50 * 48);
}

#[test]
fn a_stream_with_no_clock_starts_and_stops_by_arrival_even_in_silence() {
    let scratch = with_capture(&timed_capture(
        (0..100).map(|key| (key * 100_000, 5000, datagram(key, 10))),
    ));
    recv(
        &scratch,
        &format!("-o out --start-at {}.05 --stop-at {}", EPOCH + 2, EPOCH + 5),
    )
    .exits(0);
    scratch.assert_holds("out", &payloads(21..50, 10));
    in_empty_network(|| {
        let running = scratch.listen(&format!(
            "udp://127.0.0.1:5000 {LAYOUT} --backend socket --force --stop-at +1s"
        ));
        running.finish().exits(1).says("no packet came before the");
    });
}

#[test]
fn a_scan_that_ends_too_soon_is_above_any_limit_of_loss() {
    let scratch = with_capture(&capture_of_keys(0..50, 10));
    recv(
        &scratch,
        "-o out --start-key 10 --stop-key 80 --max-loss 29",
    )
    .exits(3)
    .says("whose last 30 keys are missing");
    scratch.assert_holds("out", &payloads(10..50, 10));
}

#[test]
fn a_scan_that_lies_within_an_outage_fails_and_says_so() {
    let scratch = with_capture(&capture_of_keys((0..20).chain(60..80), 10));
    recv(&scratch, "-o rec.bin --start-key 30 --stop-key 40")
        .exits(1)
        .says("all 10 packets between the start and the stop were lost");
}

#[test]
fn loss_in_seconds_goes_by_the_pace_of_packets_also_where_frames_are_few() {
    let packet = |nth: u64| {
        let numbers = [nth / 64, (nth % 64) << 32, 0, 0, 0, 0].map(u64::to_le_bytes);
        (
            1000 * nth,
            5000,
            [numbers.concat(), payload(nth, 16)].concat(),
        )
    };
    let sent = (0..256).filter(|nth| !(100..102).contains(nth));
    let scratch = with_capture(&timed_capture(sent.map(packet)));
    scratch
        .run("recv in.pcap --format sls -o out --report report.json")
        .exits(0);
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"lost": 2, "lost_seconds": 0.002}),
    );
}
