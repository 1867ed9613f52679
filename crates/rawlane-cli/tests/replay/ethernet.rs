//! Streams of raw Ethernet in captures: reading, inspecting, writing and looping them.

use serde_json::{Value, json};

use super::raw::{self, LISTENER, LOCAL, TALKER, frames_in, pcap};
use super::*;

fn lldp() -> Vec<u8> {
    raw::usual(None, 0x88cc, &[0; 2])
}

fn received(scratch: &Scratch, options: &str) -> Value {
    let command = format!("recv in {options} -o out --force --report report.json");
    scratch.run(&command).exits(0);
    scratch.ledger("report.json")
}

#[test]
fn ecpri_is_found_among_other_traffic_and_loses_its_padding() {
    let scratch = Scratch::new();
    let message = |kind, pc_id, key| {
        raw::usual(
            Some(7),
            0xaefe,
            &raw::ecpri(kind, pc_id, key, &payload(key, 12)),
        )
    };
    let of_key = |key| {
        [
            message(2, 0, key + 9),
            message(0, 1, key),
            message(0, 0, key),
            lldp(),
        ]
    };
    let mut file = pcap(&Vec::from_iter(
        (0..600).filter(|&key| key != 300).flat_map(of_key),
    ));
    file.extend(&capture_of_keys(0..3, 8)[24..]);
    scratch.write("in", &file);
    let row = |key| {
        if key == 300 {
            vec![0; 24]
        } else {
            payload(key, 12).repeat(2)
        }
    };
    let expected = Vec::from_iter((0..600).flat_map(row));
    for dst in [
        "",
        "--dst 0xAEFE",
        "--dst eth://eth2/0xaefe/91:e0:f0:00:fe:00",
    ] {
        let report = received(&scratch, &format!("--format ecpri {dst}"));
        assert_reports(
            &report,
            json!({"lost": 2, "unplaced": 0, "outcomes": {"control": 599}}),
        );
        scratch.assert_holds("out", &expected);
    }
    (scratch.run("inspect in >&2").exits(0))
        .says("rawlane recv in --dst 0xAEFE/91:e0:f0:00:fe:00 --format ecpri -o");
    // Without a reason to do otherwise, the capture's UDP is its stream.
    assert_eq!(received(&scratch, LAYOUT)["received"], 3);
    (scratch
        .run("recv in --dst 0x22F0 --unkeyed -o none")
        .exits(2))
    .says("--dst 0xAEFE/91:e0:f0:00:fe:00");
}

#[test]
fn ecpri_that_is_not_as_o_ran_has_it_is_kept_and_the_option_for_it_is_named() {
    let scratch = Scratch::new();
    let of_key = |key: u64| {
        let mut message = raw::ecpri(0, 1, 0, &payload(key, 64));
        message[6..8].copy_from_slice(&(key as u16).to_be_bytes());
        raw::usual(None, 0xaefe, &message)
    };
    let frames = Vec::from_iter((250..300).map(of_key));
    scratch.write("in", &pcap(&frames));
    (scratch.run("recv in --format ecpri -o out").exits(1)).says("--seq 6:u16be");
    assert_eq!(frames_in(&scratch, "out.unplaced.pcapng"), frames);
    received(&scratch, "--format ecpri --seq 6:u16be");
    scratch.assert_holds("out", &payloads(250..300, 64));
}

#[test]
fn mac_addresses_tell_sources_and_streams_apart() {
    let (scratch, other) = (Scratch::new(), [2, 0, 0, 0, 0, 0x0b]);
    let of_key = |key| {
        let frame = |macs, data| {
            raw::frame(
                macs,
                None,
                LOCAL,
                &[&datagram(key, 0), &payload(data, 10)[..]].concat(),
            )
        };
        [
            frame([LISTENER, other], key + 100),
            frame([LISTENER, TALKER], key),
            frame([TALKER, other], key + 200),
        ]
    };
    scratch.write("in", &pcap(&Vec::from_iter((0..50).flat_map(of_key))));
    (scratch.run("recv in --unkeyed -o out").exits(2)).says("--dst 0x88B5/02:00:00:00:00:0a");
    for (options, offsets) in [
        (
            "--dst 0x88B5/91:e0:f0:00:fe:00 --source sender",
            &[0, 100][..],
        ),
        ("--dst 0x88B5 --match sender=02:00:00:00:00:0A", &[0]),
        (
            "--dst 0x88B5 --source destination --match sender=02:00:00:00:00:0b",
            &[200, 100],
        ),
        (
            "--dst 0x88B5 --source destination --sources 02:00:00:00:00:0a",
            &[200],
        ),
    ] {
        let report = received(&scratch, &format!("{LAYOUT} --payload-len 10 {options}"));
        assert_reports(&report, json!({"lost": 0, "unplaced": 0}));
        let keys = (0..50).flat_map(|key| offsets.iter().map(move |offset| key + offset));
        scratch.assert_holds("out", &payloads(keys, 10));
    }
}

#[test]
fn a_capture_that_is_written_has_the_frames_of_the_wire_and_their_counts_go_on_in_a_loop() {
    let scratch = Scratch::new();
    scratch.write("data", &payloads(0..40, 64));
    let stream = "--dst 0xAEFE/91:e0:f0:00:fe:00 --vlan 7 --vlan-priority 3 --format ecpri";
    scratch
        .run(&format!(
            "send data in.pcapng {stream} --sources 5 --payload-len 64"
        ))
        .exits(0);
    let of_key = |key| {
        let message = raw::ecpri(0, 5, key, &payload(key % 40, 64));
        raw::frame([LISTENER, [2, 0, 0, 0, 0, 1]], Some(7), 0xaefe, &message)
    };
    assert_eq!(
        frames_in(&scratch, "in.pcapng"),
        Vec::from_iter((0..40).map(of_key))
    );
    scratch
        .run("send in.pcapng twice.pcapng --all-streams --loop 2")
        .exits(0);
    assert_eq!(
        frames_in(&scratch, "twice.pcapng"),
        Vec::from_iter((0..80).map(of_key))
    );
}

/// Each antenna carrier's data differs from the others', and its count starts at its own number.
fn carrier(pc_id: u8, row: u64) -> Vec<u8> {
    let key = row + [3, 200, 90, 5][usize::from(pc_id)];
    let data = payload(4 * row + u64::from(pc_id), 64);
    raw::usual(Some(7), 0xaefe, &raw::ecpri(0, pc_id, key, &data))
}

#[test]
fn sources_that_count_from_numbers_of_their_own_are_lined_up_and_their_loss_is_exact() {
    let scratch = Scratch::new();
    let frames = (0..1200).filter(|&at| at != 601);
    let frames = frames.map(|at| carrier((at % 4) as u8, at / 4));
    scratch.write("in", &pcap(&Vec::from_iter(frames)));
    let mut expected = payloads(0..1200, 64);
    expected[601 * 64..][..64].fill(0);
    for sources in ["", "--sources 0-3"] {
        let report = received(&scratch, &format!("--format ecpri {sources}"));
        assert_reports(&report, json!({"lost": 1, "unplaced": 0}));
        scratch.assert_holds("out", &expected);
    }
    (scratch.run("inspect in >&2").exits(0)).says("--format ecpri -o");
}

#[test]
fn a_source_at_another_rate_is_kept_aside_and_shows_no_loss() {
    let scratch = Scratch::new();
    // As O-RAN's random access channel: twelve symbols of every ten slots.
    let of_row = |row: u64| {
        let seldom = (row % 140 < 12).then(|| carrier(1, row / 140 * 12 + row % 140));
        [carrier(0, row)].into_iter().chain(seldom)
    };
    scratch.write("in", &pcap(&Vec::from_iter((0..560).flat_map(of_row))));
    let report = received(&scratch, "--format ecpri");
    assert_reports(&report, json!({"lost": 0, "unplaced": 48}));
    scratch.assert_holds("out", &payloads((0..560).map(|row| 4 * row), 64));
    assert_eq!(frames_in(&scratch, "out.unplaced.pcapng").len(), 48);
}

#[test]
fn data_in_a_short_frame_is_not_taken_for_padding() {
    let scratch = Scratch::new();
    let len = |key| if key == 20 { 30 } else { 10 };
    let of_key = |key| raw::usual(None, LOCAL, &datagram(key, len(key)));
    let frames = Vec::from_iter((0..40).map(of_key));
    scratch.write("in", &pcap(&frames));
    let report = received(&scratch, &format!("{LAYOUT} --payload-len 10"));
    assert_reports(&report, json!({"unplaced": 1, "outcomes": {"placed": 39}}));
    assert_eq!(frames_in(&scratch, "out.unplaced.pcapng"), frames[20..21]);
}

#[test]
fn zeros_that_may_be_padding_are_not_written_without_a_warning() {
    let scratch = Scratch::new();
    for (len, last_len, stated, warns) in [
        (10, 10, "", true),
        (10, 10, "--payload-len 10", false),
        (100, 5, "", true),
        (100, 50, "", false),
    ] {
        let of_key = |key| datagram(key, if key == 99 { last_len } else { len });
        let frames = (0..100).map(|key| raw::usual(None, LOCAL, &of_key(key)));
        scratch.write("in", &pcap(&Vec::from_iter(frames)));
        let warnings = received(&scratch, &format!("{LAYOUT} {stated}"))["warnings"].to_string();
        assert_eq!(warnings.contains("may be padding"), warns, "{warnings}");
    }
}

#[test]
fn a_source_that_begins_again_or_late_at_another_number_is_lined_up_afresh() {
    let scratch = Scratch::new();
    // Its count leaps by 120 after row 300, or it is first heard there.
    for (sources, is_late) in [("", false), ("--sources 0-1", true)] {
        let of_row = |row: u64| {
            let own = match row {
                ..300 => (!is_late).then(|| carrier(1, row)),
                _ => Some(carrier(1, row + if is_late { 200 } else { 120 })),
            };
            [carrier(0, row)].into_iter().chain(own)
        };
        scratch.write("in", &pcap(&Vec::from_iter((0..900).flat_map(of_row))));
        let report = received(&scratch, &format!("--format ecpri {sources}"));
        assert!(report["unplaced"].as_u64().unwrap() <= 128, "{report}");
        assert_eq!(report["segments"][1]["cause"], "sources");
        assert_eq!(report["segments"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_second_radio_with_the_same_carriers_begins_no_segments() {
    let scratch = Scratch::new();
    let of_row = |row: u64| {
        let other = (row >= 300).then(|| carrier(1, row + 120));
        [carrier(0, row), carrier(1, row)].into_iter().chain(other)
    };
    scratch.write("in", &pcap(&Vec::from_iter((0..600).flat_map(of_row))));
    let report = received(&scratch, "--format ecpri");
    assert_reports(&report, json!({"lost": 0, "unplaced": 300}));
    assert_eq!(report["segments"].as_array().unwrap().len(), 1);
    // Each is kept with its tag.
    let kept = frames_in(&scratch, "out.unplaced.pcapng");
    assert!(kept == Vec::from_iter((420..720).map(|row| carrier(1, row))));
}

#[test]
fn a_source_whose_count_steps_back_costs_the_others_nothing() {
    let scratch = Scratch::new();
    let of_row = |row: u64| {
        let key = row + 200 - 30 * u64::from(row >= 300);
        let own = raw::ecpri(0, 1, key, &payload(4 * row + 1, 64));
        [carrier(0, row), raw::usual(Some(7), 0xaefe, &own)]
    };
    scratch.write("in", &pcap(&Vec::from_iter((0..900).flat_map(of_row))));
    let report = received(&scratch, "--format ecpri");
    assert_reports(&report["sources"][0], json!({"placed": 900, "lost": 0}));
    assert_eq!(frames_in(&scratch, "out.unplaced.pcapng").len(), 30);
}
