//! `inspect`: what it says of captures and live streams, and what its commands then do.

mod common;
#[path = "../../../fuzz/src/formats.rs"]
mod formats;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use common::*;
use rawlane::Format;
use serde_json::{Value, json};

fn inspect(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_slice(
        &scratch
            .run(&format!("inspect --json {arguments}"))
            .exits(0)
            .stdout,
    )
    .unwrap()
}

/// Runs a suggested command, into `out` and `report.json`.
fn paste(scratch: &Scratch, command: &Value, more: &str) -> Value {
    let command = command.as_str().unwrap();
    scratch
        .shell(&format!(
            "{command} -o out --force --report report.json {more}"
        ))
        .exits(0);
    scratch.ledger("report.json")
}

#[test]
fn each_preset_is_recognised_and_its_command_works() {
    let scratch = Scratch::new();
    for &format in Format::ALL {
        let keys = || (0..200).filter(|&key| key != 101);
        scratch.write(
            "in.pcap",
            &capture(keys().map(|key| formats::packet(format, key, &payload(key, 64)))),
        );
        let stream = &inspect(&scratch, "in.pcap")["streams"][0];
        let fill = if format == Format::Sls {
            " --fill 0xFF"
        } else {
            ""
        };
        assert_reports(
            stream,
            json!({
                "format": format.name(), "check": {"outcomes": {"placed": 199}, "lost": 1},
                "command": format!("rawlane recv in.pcap --format {format}{fill} -o 239.1.2.3-5000.bin"),
            }),
        );
        assert_reports(
            &paste(&scratch, &stream["command"], "--fill skip"),
            json!({"lost": 1}),
        );
        let length: &[u8] = if format == Format::MoldUdp64 {
            &[0, 64]
        } else {
            &[]
        };
        let expected: Vec<u8> = keys()
            .flat_map(|key| [length, &payload(key, 64)].concat())
            .collect();
        scratch.assert_holds("out", &expected);
    }
}

#[test]
fn streams_are_listed_with_their_sizes_and_rates() {
    let scratch = Scratch::new();
    let data = (0..101).map(|key| (key * 1000, 5000, datagram(key, 117)));
    let chatter = [(5, 53, vec![1; 30]), (7, 53, vec![2; 50])];
    scratch.write("in.pcap", &timed_capture(data.chain(chatter)));
    let found = inspect(&scratch, "in.pcap");
    assert_reports(
        &found["streams"][0],
        json!({
            "destination": GROUP, "senders": ["192.0.2.9:1234"], "packets": 101, "bytes": 12_625,
            "min_len": 125, "max_len": 125, "seconds": 0.1, "packets_per_second": 1000.0,
            "bits_per_second": 1e6, "format": null, "seq": "0:u64be", "backup": null,
        }),
    );
    assert_reports(
        &found["streams"][1],
        json!({"min_len": 30, "max_len": 50, "check": null}),
    );
    paste(&scratch, &found["streams"][0]["command"], "");
    scratch.assert_holds("out", &payloads(0..101, 117));
    scratch
        .shell(found["streams"][1]["command"].as_str().unwrap())
        .exits(0)
        .says("2 placed");

    let text = scratch
        .shell("gzip < in.pcap | rawlane inspect - --streams 1")
        .exits(0)
        .stdout;
    let expected = "239.1.2.3:5000
  from     192.0.2.9:1234
  packets  101 of 125 bytes, 12.33 KiB in all
  rate     1 Mb/s, 1 kpps, over 100 ms
  format   unknown, with a counter at 0:u64be
";
    let text = String::from_utf8(text).unwrap();
    assert!(
        text.starts_with(expected) && text.contains("2 more packets"),
        "{text}"
    );
    assert_eq!(
        inspect(&scratch, "in.pcap --dst 239.1.2.3:53")["streams"][0]["packets"],
        2
    );
    assert_eq!(
        inspect(&scratch, "in.pcap --packets 30")["streams"][0]["packets"],
        30
    );
    scratch
        .run("inspect in.pcap --dst 239.1.2.3:54")
        .exits(2)
        .says("no packets to");
}

#[test]
fn a_redundant_pair_is_noticed_and_two_mere_neighbours_are_not() {
    let scratch = Scratch::new();
    let packet = |port: u16, key: u64, seed: u64| {
        (key, port, rtp(key as u16, port.into(), &payload(seed, 48)))
    };
    let main = (0..300)
        .filter(|key| key % 100 != 10)
        .map(|key| packet(5000, key, key));
    let backup = (0..300)
        .filter(|key| key % 50 != 20 && *key != 110)
        .map(|key| packet(5002, key, key));
    let other = (0..200).map(|key| packet(5004, key, key + 1000));
    let mut packets: Vec<_> = main.chain(backup).chain(other).collect();
    packets.sort();
    scratch.write("in.pcap", &timed_capture(packets));
    let streams = &inspect(&scratch, "in.pcap")["streams"];
    let expected = json!({"check": {"lost": 3}, "backup": {"destination": "239.1.2.3:5002", "check": {"lost": 1}}});
    assert_reports(&streams[0], expected);
    assert_eq!(streams[2]["backup"], Value::Null);
    paste(&scratch, &streams[0]["backup"]["command"], "--fill skip");
    scratch.assert_holds("out", &payloads((0..300).filter(|&key| key != 110), 48));
}

#[test]
fn of_rtp_sources_that_count_apart_the_busiest_is_taken() {
    let scratch = Scratch::new();
    let packets = (0..300).flat_map(|key: u64| {
        let other = key
            .is_multiple_of(2)
            .then(|| rtp(20_000 + key as u16 / 2, 9, &payload(key + 999, 48)));
        other
            .into_iter()
            .chain([rtp(key as u16, 7, &payload(key, 48))])
    });
    scratch.write("in.pcap", &capture(packets));
    paste(
        &scratch,
        &inspect(&scratch, "in.pcap")["streams"][0]["command"],
        "",
    );
    scratch.assert_holds("out", &payloads(0..300, 48));
}

#[test]
fn any_file_name_stays_text_and_can_be_pasted() {
    for name in [
        &b"it's $(a) <b>&.pcap"[..],
        b"-\x1b[2J\n\xff\xe2\x80\xae.pcap",
    ] {
        let scratch = Scratch::new();
        fs::write(
            scratch.path("").join(OsStr::from_bytes(name)),
            capture_of_keys(0..20, 8),
        )
        .unwrap();
        let text = String::from_utf8(scratch.run("inspect -- *.pcap").exits(0).stdout).unwrap();
        assert!(
            text.bytes()
                .all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)),
            "{text:?}"
        );
        scratch.write("pasted", text.lines().last().unwrap().as_bytes());
        scratch.shell("bash pasted").exits(0);
        scratch.assert_holds("239.1.2.3-5000.bin", &payloads(0..20, 8));
        let source = inspect(&scratch, "./*.pcap")["source"].clone();
        assert_eq!(source, format!("./{}", String::from_utf8_lossy(name)));
    }
}

#[test]
fn a_damaged_capture_is_described_as_far_as_it_goes() {
    let scratch = Scratch::new();
    scratch.write(
        "in.pcap",
        &[capture_of_keys(0..20, 8), vec![0xff; 99]].concat(),
    );
    let finished = scratch.run("inspect in.pcap").exits(1).says("damaged");
    assert!(
        String::from_utf8(finished.stdout)
            .unwrap()
            .contains("--seq 0:u64be")
    );
    scratch.write("in.pcap", &capture([]));
    assert_eq!(
        scratch.run("inspect in.pcap").exits(0).stdout,
        b"no UDP streams\n"
    );
}

#[test]
fn a_live_stream() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let source = format!("udp://{GROUP} --backend mlx5");
        let mut running = scratch.start(&format!(
            "inspect {source} --json --packets 300 --duration 1h"
        ));
        running.wait_for_line("listening");
        send_all(
            GROUP,
            (0..300).map(|key| rtp(key, 7, &payload(key.into(), 200))),
        );
        let found: Value = serde_json::from_slice(&running.finish().exits(0).stdout).unwrap();
        let command = format!("rawlane recv {source} --format rtp -o 239.1.2.3-5000.bin");
        assert_reports(
            &found["streams"][0],
            json!({"packets": 300, "max_len": 212, "command": command}),
        );

        scratch
            .run(&format!("inspect {source} --duration 50ms"))
            .exits(1)
            .says("no packet came");
    });
}
