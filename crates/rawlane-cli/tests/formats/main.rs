//! Layouts on the command line. The library's own tests go through each format's traps.

#[path = "../common/mod.rs"]
mod common;
mod round_trip;
mod sending;
mod witnesses;

use common::*;
use serde_json::json;

const TO_GROUP: &str = "udp://239.1.2.3:5000 --backend mlx5";

#[test]
fn what_send_numbers_in_two_levels_recv_lands_in_place() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        scratch.write("in", &payloads(0..20_000, 256));
        let layout = "--header-len 8 --seq 0:u16le --seq-step 16 --seq-outer '2:u8*30' \
                      --match 4:u16be=0xbeef --payload-len 256";
        let running = scratch.listen(&format!("{TO_GROUP} {layout} --ring 64 --packets 20000"));
        scratch
            .run(&format!("send in {TO_GROUP} {layout}"))
            .exits(0);
        running.finish().exits(0);
        scratch.assert_holds("out", &scratch.read("in"));
        assert!(scratch.ledger("report.json")["hit_rate"].as_f64() > Some(0.9));
    });
}

#[test]
fn detector_frames_land_in_place_and_stay_whole() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let is_sent = |tag: &u64| (3..11_990).contains(tag) && *tag != 9000;
        let packet = |tag: u64| {
            let numbers = [tag / 24, (tag % 24) << 32, 0, 0, 0, 0].map(u64::to_le_bytes);
            [numbers.concat(), payload(tag, 512)].concat()
        };
        let options = "--format sls --fill 0xFF --ring 64 --idle-timeout 2s";
        let running = scratch.listen(&format!("{TO_GROUP} {options}"));
        send_all(GROUP, (0..12_000).filter(is_sent).map(packet));
        running.finish().exits(0);
        let slot = |tag| match is_sent(&tag) {
            true => payload(tag, 512),
            false => vec![0xff; 512],
        };
        scratch.assert_holds("out", &(0..12_000).flat_map(slot).collect::<Vec<_>>());
        let report = scratch.ledger("report.json");
        assert_reports(&report, json!({"gaps": [[0, 3], [9000, 1], [11_990, 10]]}));
        assert!(report["hit_rate"].as_f64() > Some(0.5), "{report}");
    });
}

#[test]
fn a_feed_s_hole_is_given_up_while_heartbeats_go_on() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let packet = |first: u64, count: u16, rest: &[u8]| {
            [
                b"SESSION  1",
                &first.to_be_bytes()[..],
                &count.to_be_bytes(),
                rest,
            ]
            .concat()
        };
        let running = scratch.listen(&format!("{TO_GROUP} --format moldudp64 --flush-after 50ms"));
        let numbers = (1..=70).filter(|&number| number != 69);
        send_all(
            GROUP,
            numbers.map(|number| packet(number, 1, &[0, 1, number as u8])),
        );
        wait_until("the message after the hole", || {
            send_all(GROUP, [packet(71, 0, &[])]);
            scratch.read("out").ends_with(&[0, 1, 68, 0, 1, 70])
        });
        running.signal("INT");
        running.finish().exits(0);
        assert_reports(&scratch.ledger("report.json"), json!({"gaps": [[69, 1]]}));
    });
}

fn of_sources(sources: u64, rows: u64, len: usize) -> Vec<u8> {
    let row = move |key: u64| {
        (0..sources).map(move |id| [(key << 32 | id).to_be_bytes().to_vec(), vec![7; len]].concat())
    };
    capture((0..rows).flat_map(row))
}

#[test]
fn the_limit_on_sources_is_met_and_passed_within_4_gib() {
    let scratch = Scratch::new();
    let recv = "ulimit -v 4194304; rawlane recv in.pcap --header-len 8 --seq 0:u32be --source 4:u32be \
                -o out --force --report report.json";
    scratch.write("in.pcap", &of_sources(4096, 1, 8000));
    scratch.shell(recv).exits(0);
    assert_eq!(scratch.read("out").len(), 4096 * 8000);

    scratch.write("in.pcap", &of_sources(5000, 2, 8));
    scratch.shell(recv).exits(2).says("--max-sources");
    // The refused run has replaced nothing.
    assert_eq!(scratch.read("out").len(), 4096 * 8000);
    assert_reports(&scratch.ledger("report.json"), json!({"received": 4096}));
    scratch.shell(&format!("{recv} --max-sources 5k")).exits(0);
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"received": 10_000, "lost": 0}),
    );
}
