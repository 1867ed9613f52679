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
        let (more, ending, header) = match format {
            Format::Sls => (" --fill 0xFF", "bin", 0..0),
            Format::Vdif => (" --keep-headers", "vdif", 0..32),
            Format::Vtp => (" --keep-headers", "vdif", 8..40),
            Format::Codif => (" --keep-headers", "codif", 0..64),
            _ => ("", "bin", 0..0),
        };
        assert_reports(
            stream,
            json!({
                "format": format.name(), "check": {"outcomes": {"placed": 199}, "lost": 1},
                "command": format!("rawlane recv in.pcap --format {format}{more} -o 239.1.2.3-5000.{ending}"),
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
            .flat_map(|key| {
                let packet = formats::packet(format, key, &payload(key, 64));
                [&packet[header.clone()], length, &payload(key, 64)].concat()
            })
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

/// Calls to one port, each with an SSRC and a count of its own.
fn calls(count: u32, packets: u16) -> Vec<Vec<u8>> {
    let packet = |call: u32, n: u16| {
        let sequence = (call.wrapping_mul(7919) as u16).wrapping_add(n);
        rtp(
            sequence,
            call,
            &payload(u64::from(100 * call) + u64::from(n), 160),
        )
    };
    let round = |n| (1..=count).map(move |call| packet(call, n));
    (0..packets).flat_map(round).collect()
}

#[test]
fn rtp_sources_that_count_apart_get_a_command_each_and_one_for_all() {
    let packets = calls(1000, 10);
    let scratch = with_capture(&capture(packets.clone()));
    // Lining the calls up would take more memory than this.
    let found = scratch.shell("ulimit -v 500000; rawlane inspect --json in.pcap");
    let found: Value = serde_json::from_slice(&found.exits(0).stdout).unwrap();
    let stream = &found["streams"][0];
    assert_reports(
        stream,
        json!({"options": ["--unkeyed"], "other_parts": 968}),
    );
    paste(&scratch, &stream["command"], "");
    scratch.assert_holds("out", &packets.concat());
    for call in [1, 2] {
        let report = paste(&scratch, &stream["parts"][call - 1]["command"], "");
        assert_reports(&report, json!({"lost": 0}));
        let first = 100 * call as u64;
        scratch.assert_holds("out", &payloads(first..first + 10, 160));
    }
}

#[test]
fn unkeyed_keeps_every_payload_at_its_own_length() {
    let lens = (0..100).map(|_| 40).chain([0, 1, 39, 41, 20_000, 40, 40]);
    let packets: Vec<_> = lens.map(|len| vec![len as u8; len]).collect();
    let scratch = with_capture(&capture(packets.clone()));
    let recv = |options| {
        scratch.run(&format!(
            "recv in.pcap --unkeyed {options} -o out --force --report report.json"
        ))
    };
    recv("").exits(0).says("cannot be seen");
    scratch.assert_holds("out", &packets.concat());
    let counts = json!({"lost": 0, "outcomes": {"placed": 107}});
    assert_reports(&scratch.ledger("report.json"), counts);

    // What is left out is not lost.
    recv("--match 0:u8=40 --header-len 10").exits(0);
    scratch.assert_holds("out", &[40; 102 * 30]);
    assert_reports(&scratch.ledger("report.json"), json!({"lost": 0}));
    for options in [
        "--format rtp",
        "--seq 0:u8",
        "--source sender",
        "--backup in.pcap",
    ] {
        recv(options).exits(2).says("--unkeyed");
    }
}

#[test]
fn ancillary_data_keeps_its_payload_header() {
    let body = |key: u64| [&[0, 0, 0, 48, 2, 0x80, 0, 0][..], &payload(key, 48)].concat();
    let scratch = with_capture(&capture((0..60).map(|key| rtp(key as u16, 7, &body(key)))));
    let stream = &inspect(&scratch, "in.pcap")["streams"][0];
    assert_eq!(stream["format"], "rtp");
    paste(&scratch, &stream["command"], "");
    scratch.assert_holds("out", &(0..60).flat_map(body).collect::<Vec<_>>());
}

#[test]
fn spead_heaps_are_placed_by_the_items_that_tell_time_and_source() {
    // One counter numbers the heaps of this stream and of others. Only first packets have items.
    let mut counter = 0;
    let mut heap = |index: u64| {
        let (time, antenna, band) = (index / 6, index / 2 % 3, index % 2);
        counter += 1 + index * index % 5;
        [0, 1].map(|half| {
            let mut items = vec![
                (0x8001, counter),
                (0x8002, 64),
                (0x8003, 32 * half),
                (0x8004, 32),
            ];
            if half == 0 {
                items.extend([(0xa000, 7), (0x9600, 5000 + 512 * time), (0xc101, antenna)]);
                items.extend([(0xc103, 1024 * band), (0x4300, 0)]);
            }
            let words = [(0x5304, 0x0206 << 32 | items.len() as u64)]
                .into_iter()
                .chain(items);
            let header = words.flat_map(|(id, value): (u64, u64)| (id << 48 | value).to_be_bytes());
            header.chain(payload(2 * index + half, 32)).collect()
        })
    };
    let scratch = with_capture(&capture((0..240).flat_map(&mut heap)));
    let stream = &inspect(&scratch, "in.pcap")["streams"][0];
    let options =
        "--format spead --seq item:0x1600 --seq-step 512 --source item:0x4101 --source item:0x4103";
    assert_eq!(
        stream["options"],
        json!(options.split(' ').collect::<Vec<_>>())
    );
    assert_reports(&paste(&scratch, &stream["command"], ""), json!({"lost": 0}));
    scratch.assert_holds("out", &payloads(0..480, 32));

    let text = String::from_utf8(scratch.run("inspect in.pcap").exits(0).stdout).unwrap();
    let items = "
  item     0x1600: 40 values, first 5000; it tells the time
  item     0x2000: always 7
  item     0x4101: 3 values, first 0; it tells the source
  item     0x4103: 2 values, first 0; it tells the source
  item     0x4300: data
";
    assert!(text.contains(items), "{text}");
}

#[test]
fn a_signal_ends_the_search() {
    let port =
        |stream: u64| (0..20).map(move |key| (1 + stream as u16, datagram(stream * key, 64)));
    let scratch = with_capture(&capture_of_ports((0..30_000).flat_map(port), 65_535));
    let running = scratch.start_shell("exec rawlane inspect --json in.pcap --streams 30k");
    wait_until("the search begins", || {
        let mut threads = fs::read_dir(format!("/proc/{}/task", running.id())).unwrap();
        threads.any(|thread| {
            fs::read(thread.unwrap().path().join("comm")).is_ok_and(|name| name == b"search\n")
        })
    });
    running.signal("INT");
    let finished = running.finish().exits(1).says("a signal stopped");
    let found: Value = serde_json::from_slice(&finished.stdout).unwrap();
    let described = found["streams"].as_array().unwrap().len();
    assert_eq!(found["other_packets"], 20 * (30_000 - described));
}

#[test]
fn too_little_memory_is_an_error_and_never_other_advice() {
    let scratch = with_capture(&capture_of_keys(0..5000, 8000));
    for (refusals, mebibytes) in (100..1000).step_by(30).enumerate() {
        let limit = mebibytes * 1024;
        let finished = scratch.shell(&format!("ulimit -v {limit}; exec rawlane inspect in.pcap"));
        if finished.status.success() {
            assert!(String::from_utf8_lossy(&finished.stdout).contains("--seq 0:u64be"));
            return assert!(refusals > 3);
        }
        finished.exits(1).says("memory");
    }
    panic!("no limit was enough");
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

#[test]
fn ports_that_make_one_stream_get_their_range() {
    let port = |nth: u64| 5000 + (nth % 4) as u16;
    let of_source = |nth: u64| [&(nth / 4).to_be_bytes()[..], &payload(nth, 64)].concat();
    let turns = (0..800).map(|nth| (nth, port(nth), datagram(nth, 64)));
    let sources = (0..800).map(|nth| (nth, port(nth), of_source(nth)));
    let (turns, sources) = (timed_capture(turns), timed_capture(sources));
    for (file, has_sources) in [(turns, false), (sources, true)] {
        let scratch = with_capture(&file);
        let found = inspect(&scratch, "in.pcap --streams 2");
        let together = &found["streams"][0]["together"];
        assert_eq!(together["destinations"], "239.1.2.3:5000+3", "{found}");
        assert_eq!(found["streams"][1]["together"], Value::Null);
        let command = together["command"].as_str().unwrap();
        assert_eq!(command.contains("--source destination"), has_sources);
        paste(&scratch, &together["command"], "");
        scratch.assert_holds("out", &payloads(0..800, 64));
        let text = scratch.run("inspect in.pcap --dst 239.1.2.3:5000+3").stdout;
        assert!(String::from_utf8(text).unwrap().contains(command));
    }
    let apart = |nth: u64| datagram(nth / 4 + nth % 4 * 1_000_003, 64);
    let file = timed_capture((0..800).map(|nth| (nth, port(nth), apart(nth))));
    let found = inspect(&with_capture(&file), "in.pcap --streams 1");
    assert_eq!(found["streams"][0]["together"], Value::Null);
}

#[test]
fn a_live_range_gets_a_command_for_each_address_and_one_for_all() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let mut running = scratch.start("inspect udp://127.0.0.1:5000+1 --json --packets 100");
        running.wait_for_line("listening");
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        for key in 0..100 {
            let to = ("127.0.0.1", 5000 + key as u16 % 2);
            socket.send_to(&datagram(key, 64), to).unwrap();
        }
        let found: Value = serde_json::from_slice(&running.finish().exits(0).stdout).unwrap();
        let streams = &found["streams"];
        for (of, address) in [
            (&streams[1], ":5001 "),
            (&streams[0]["together"], ":5000+1"),
        ] {
            assert!(of["command"].as_str().unwrap().contains(address), "{found}");
        }
    });
}
