//! Where a stream's segments and its unplaced packets end up.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::common::*;

/// Two runs from key 0, with other bytes.
fn two_runs() -> Scratch {
    let packet = |tag: u64| [&(tag % 100).to_be_bytes()[..], &payload(tag, 100)].concat();
    with_capture(&capture((0..200).map(packet)))
}

#[test]
fn a_second_run_goes_on_in_the_file_and_gets_a_report_unasked() {
    let scratch = two_runs();
    let recv = format!("recv in.pcap {LAYOUT} -o out.bin --force");
    scratch.run(&recv).exits(0).says("out.report.json");
    scratch.assert_holds("out.bin", &payloads(0..200, 100));
    let second = json!({"cause": "restart", "file": "out.bin", "offset": 10_000, "first_key": 0, "keys": 100});
    assert_reports(&scratch.ledger("out.report.json")["segments"][1], second);

    scratch.write("in.pcap", &capture_of_keys(0..50, 100));
    scratch.run(&recv).exits(0);
    assert!(!scratch.path("out.report.json").exists());
}

#[test]
fn segments_are_split_and_rotated() {
    let scratch = two_runs();
    recv(&scratch, "-o out --split --rotate-size 6000").exits(0);
    let report = scratch.ledger("report.json");
    for (index, (cause, tags)) in [
        ("start", 0..60),
        ("rotation", 60..100),
        ("restart", 100..160),
        ("rotation", 160..200),
    ]
    .into_iter()
    .enumerate()
    {
        let file = format!("out-00000{index}");
        let expected = json!({"cause": cause, "file": file, "offset": 0, "first_key": tags.start % 100, "keys": tags.end - tags.start});
        assert_reports(&report["segments"][index], expected);
        scratch.assert_holds(&file, &payloads(tags, 100));
    }
}

#[test]
fn a_second_sender_is_kept_aside_counts_as_missing_and_can_be_read_back() {
    let both = |key: u64| {
        [
            datagram(key, 100),
            [&key.to_be_bytes()[..], &payload(key + 1000, 100)].concat(),
        ]
    };
    let scratch = with_capture(&capture((0..300).flat_map(both)));
    recv(&scratch, "-o out --max-loss 299")
        .exits(3)
        .says("out.unplaced.pcapng");
    scratch.assert_holds("out", &payloads(0..300, 100));
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"unplaced": 300, "unplaced_file": "out.unplaced.pcapng"}),
    );
    scratch
        .run(&format!("recv out.unplaced.pcapng {LAYOUT} -o other"))
        .exits(0);
    scratch.assert_holds("other", &payloads(1000..1300, 100));

    scratch.write("in.pcap", &capture_of_keys(0..50, 100));
    recv(&scratch, "-o out --force").exits(0);
    assert!(!scratch.path("out.unplaced.pcapng").exists());
}

#[test]
fn a_run_that_places_nothing_fails_and_leaves_the_earlier_output() {
    let scratch = with_capture(&capture_of_keys(0..50, 100));
    recv(&scratch, "-o out").exits(0);
    recv(&scratch, "-o out --force --payload-len 10")
        .exits(1)
        .says("none of the 50 packets");
    scratch.assert_holds("out", &payloads(0..50, 100));
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"outcomes": {"placed": 50}}),
    );
}

#[test]
fn a_long_fill_is_a_hole_in_the_file() {
    let scratch = with_capture(&capture_of_keys((0..100).chain(30_000..30_100), 1024));
    recv(&scratch, "-o out").exits(0);
    let expected = [
        payloads(0..100, 1024),
        vec![0; 29_900 << 10],
        payloads(30_000..30_100, 1024),
    ];
    scratch.assert_holds("out", &expected.concat());
    assert!(scratch.path("out").metadata().unwrap().blocks() * 512 < 8 << 20);
}
