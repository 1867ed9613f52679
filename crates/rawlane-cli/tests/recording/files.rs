//! Direct I/O, rotation and the gap list.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;

use serde_json::json;

use crate::*;

#[test]
fn direct_io_is_used_where_the_file_system_has_it_and_changes_no_byte() {
    let scratch = with_capture(&capture_of_keys(0..9000, 1001));
    let has_direct = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(scratch.path("in.pcap"));
    for (option, is_direct) in [("", has_direct.is_ok()), ("--no-direct-io", false)] {
        recv(&scratch, &format!("-o out --force {option}")).exits(0);
        scratch.assert_holds("out", &payloads(0..9000, 1001));
        let direct = scratch.ledger("report.json")["direct_bytes"]
            .as_u64()
            .unwrap();
        assert!(
            if is_direct {
                direct > 8_000_000
            } else {
                direct == 0
            },
            "{direct}"
        );
    }

    let command = format!("rawlane recv in.pcap {LAYOUT} -o ram/out --report report.json");
    let script = format!(
        "mkdir ram && unshare -Urm sh -c 'mount -t ramfs none ram && {command} && cp ram/out copy'"
    );
    scratch.shell(&script).exits(0);
    scratch.assert_holds("copy", &payloads(0..9000, 1001));
    assert_reports(&scratch.ledger("report.json"), json!({"direct_bytes": 0}));
}

#[test]
fn files_rotate_by_size_between_packets() {
    let scratch = with_capture(&capture_of_keys((0..2500).filter(|&key| key != 1000), 1000));
    recv(&scratch, "-o rec.bin --rotate-size 1000999").exits(0);
    scratch.assert_holds("rec-000000.bin", &payloads(0..1000, 1000));
    scratch.assert_holds(
        "rec-000001.bin",
        &[vec![0; 1000], payloads(1001..2000, 1000)].concat(),
    );
    scratch.assert_holds("rec-000002.bin", &payloads(2000..2500, 1000));
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"files": 3, "written_bytes": 2_500_000}),
    );

    // Without its number 0, only the files that the recording comes to are replaced.
    fs::remove_file(scratch.path("rec-000000.bin")).unwrap();
    scratch.write("rec-notes.bin", b"mine");
    recv(&scratch, "-o rec.bin --rotate-size 2MB")
        .exits(2)
        .says("rec-000001.bin\" exists");
    recv(&scratch, "-o rec.bin --rotate-size 2MB --force").exits(0);
    assert_eq!(
        printed(&scratch, "echo rec*"),
        "rec-000000.bin rec-000001.bin rec-000002.bin rec-notes.bin\n"
    );

    scratch.shell("ln in.pcap rec-000007.bin").exits(0);
    recv(&scratch, "-o rec.bin --rotate-size 2MB --force")
        .exits(2)
        .says("is the input");
    recv(&scratch, "-o - --rotate-size 2MB")
        .exits(2)
        .says("regular files");
}

#[test]
fn a_file_ends_with_a_whole_row_of_sources() {
    let packet = |key: u64| {
        [
            &(key / 3).to_be_bytes()[..],
            &[key as u8 % 3],
            &payload(key, 100),
        ]
        .concat()
    };
    let scratch = with_capture(&capture((0..30).map(packet)));
    recv(
        &scratch,
        "--header-len 9 --source 8:u8 -o rec --rotate-size 1450",
    )
    .exits(0);
    for (file, keys) in [0..12, 12..24, 24..30].into_iter().enumerate() {
        scratch.assert_holds(&format!("rec-00000{file}"), &payloads(keys, 100));
    }
}

#[test]
fn files_rotate_by_the_packets_times() {
    // Ten packets a second, and an hour's pause.
    let time = |key: u64| key * 100_000 + if key < 40 { 0 } else { 3_600_000_000 };
    let scratch = with_capture(&timed_capture(
        (0..50).map(|key| (time(key), 5000, datagram(key, 10))),
    ));
    recv(&scratch, "-o rec --rotate-time 1.5s").exits(0);
    for (file, keys) in [0..15, 15..30, 30..40, 40..45, 45..50]
        .into_iter()
        .enumerate()
    {
        scratch.assert_holds(&format!("rec-00000{file}"), &payloads(keys, 10));
    }
    assert_reports(&scratch.ledger("report.json"), json!({"files": 5}));
}

#[test]
fn gaps_are_listed_with_their_times() {
    let keys = [0, 1, 2, 5, 6, 8].into_iter();
    let scratch = with_capture(&timed_capture(
        keys.map(|key| (key * 250_000, 5000, datagram(key, 10))),
    ));
    recv(&scratch, "-o out --gaps gaps.csv").exits(0);
    let expected = "first_key,length,source,start_time,end_time
3,2,0,1700000000.500000000,1700000001.250000000
7,1,0,1700000001.500000000,1700000002.000000000
";
    assert_eq!(printed(&scratch, "cat gaps.csv"), expected);
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"gaps_file": "gaps.csv"}),
    );
    recv(&scratch, "-o out --force --gaps out")
        .exits(2)
        .says("another file");
    recv(&scratch, "-o other --gaps /dev/full")
        .exits(1)
        .says("gap list");
    scratch.assert_holds("other", &scratch.read("out"));
}

#[test]
fn a_gap_list_goes_to_a_file_just_when_the_report_cannot_hold_it() {
    const LISTED: u64 = 262_144;
    let scratch = with_capture(&capture_of_keys((0..LISTED + 2).map(|key| 2 * key), 1));
    scratch.write("report.gaps.csv", b"mine");
    recv(
        &scratch,
        &format!("-o /dev/null --packets {}", 2 * LISTED + 1),
    )
    .exits(0);
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"lost": LISTED, "gaps_file": null}),
    );

    recv(&scratch, "-o /dev/null")
        .exits(0)
        .says("the whole gap list is in \"report.gaps-2.csv\"");
    let report = scratch.ledger("report.json");
    assert_eq!(report["gaps"].as_array().unwrap().len() as u64, LISTED);
    assert_eq!(report["gaps_file"], "report.gaps-2.csv");
    let list = printed(&scratch, "tail -n +2 report.gaps-2.csv | cut -d , -f 1,2");
    assert!(
        list.lines()
            .eq((0..=LISTED).map(|gap| format!("{},1", 2 * gap + 1)))
    );
    scratch.assert_holds("report.gaps.csv", b"mine");
}
