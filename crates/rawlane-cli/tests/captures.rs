//! `recv` on captures: what it writes, what it reports, and how it treats files.

mod common;

use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use common::*;
use serde_json::json;

/// Keys 3, 7 and 8 are lost, 1 is reordered and 5 comes twice.
const FAULTY: [u64; 8] = [0, 2, 1, 4, 5, 5, 6, 9];

#[test]
fn a_faulty_stream_is_ordered_filled_and_accounted_for() {
    let scratch = with_capture(&capture_of_keys(FAULTY, 100));
    for (option, fill) in [
        ("", Some(0)),
        ("--fill 0XaB", Some(0xab)),
        ("--fill SKIP", None),
    ] {
        recv(&scratch, &format!("-o out --force {option}"))
            .exits(0)
            .says("lost 3 (keys 3, 7-8)");
        let position = |key| match fill {
            _ if FAULTY.contains(&key) => payload(key, 100),
            Some(byte) => vec![byte; 100],
            None => Vec::new(),
        };
        let expected: Vec<u8> = (0..10).flat_map(position).collect();
        scratch.assert_holds("out", &expected);
        assert_reports(
            &scratch.ledger("report.json"),
            json!({
                "received": 8, "outcomes": {"placed": 7, "duplicate": 1},
                "lost": 3, "gaps": [[3, 1], [7, 2]], "reordered": 1, "restarts": 0,
                "payload_bytes": 700, "written_bytes": expected.len(), "error": null,
            }),
        );
    }
}

#[test]
fn loss_above_the_limit_exits_3_with_everything_written() {
    let scratch = with_capture(&capture_of_keys(FAULTY, 100));
    recv(&scratch, "-o within --max-loss 3").exits(0);
    recv(&scratch, "-o above --max-loss 2")
        .exits(3)
        .says("--max-loss 2");
    scratch.assert_holds("above", &scratch.read("within"));
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"lost": 3, "error": null}),
    );
}

#[test]
fn limits_take_effect_in_any_spelling() {
    let scratch = with_capture(&capture_of_keys(0..3000, 16));
    recv(
        &scratch,
        "-o out --packets 1.5K --payload-len 0x10 --duration 1.5H --memory 64mib",
    )
    .exits(0);
    scratch.assert_holds("out", &payloads(0..1500, 16));

    let scratch = with_capture(&capture_of_keys((0..100).chain(100_000..100_100), 16));
    recv(&scratch, "-o out --max-fill 1KiB").exits(0);
    scratch.assert_holds("out", &payloads(0..100, 16));
    scratch.assert_holds("out-000001", &payloads(100_000..100_100, 16));
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"gaps": [[100, 99_900]]}),
    );

    let straggler = (0..500)
        .filter(|&key| key != 400)
        .chain([400])
        .chain(500..600);
    let scratch = with_capture(&capture_of_keys(straggler, 16));
    for (window, lost) in [(10, 1), (200, 0)] {
        recv(&scratch, &format!("-o out --force --window {window}")).exits(0);
        assert_reports(&scratch.ledger("report.json"), json!({"lost": lost}));
    }
}

#[test]
fn a_key_without_a_header_length_strips_nothing() {
    let scratch = with_capture(&capture_of_keys([1, 0], 10));
    let stdout = scratch
        .run("recv in.pcap --seq 0:U64BE -o -")
        .exits(0)
        .stdout;
    assert_eq!(stdout, [datagram(0, 10), datagram(1, 10)].concat());
}

#[test]
fn rtp_is_followed_across_a_wrap() {
    let packets = (65_530..65_545).map(|key| rtp(key as u16, 7, &payload(key, 48)));
    let scratch = with_capture(&capture(packets));
    scratch.run("recv in.pcap --format RTP -o out").exits(0);
    scratch.assert_holds("out", &payloads(65_530..65_545, 48));
}

#[test]
fn standard_streams_and_compression() {
    let scratch = with_capture(&capture_of_keys(0..2000, 500));
    for script in [
        format!("rawlane recv - {LAYOUT} -o - < in.pcap"),
        format!("cat in.pcap | rawlane recv - {LAYOUT} -o -"),
        format!("gzip < in.pcap | rawlane recv /dev/stdin {LAYOUT} -o -"),
        format!("zstd < in.pcap | rawlane recv - {LAYOUT} -o -"),
        format!("xz -k in.pcap && rawlane recv in.pcap.xz {LAYOUT} -o -"),
        format!("lz4 < in.pcap > in.lz4 && rawlane recv in.lz4 {LAYOUT} -o -"),
        format!("gzip -k in.pcap && rawlane recv in.pcap.gz {LAYOUT} -o -"),
    ] {
        assert!(
            scratch.shell(&script).exits(0).stdout == payloads(0..2000, 500),
            "{script}"
        );
    }
    let stdout = scratch
        .run(&format!("recv in.pcap {LAYOUT} -o /dev/null --report -"))
        .exits(0)
        .stdout;
    assert_reports(
        &serde_json::from_slice(&stdout).unwrap(),
        json!({"received": 2000}),
    );
}

#[test]
fn several_streams_are_listed_until_one_is_chosen() {
    let datagrams =
        (0..5).flat_map(|key| [(5000, datagram(key, 8)), (6000, datagram(key + 50, 8))]);
    let scratch = with_capture(&capture_of_ports(datagrams, 65_535));
    for options in ["-o out", "-o out --dst 239.1.2.3:7000"] {
        recv(&scratch, options)
            .exits(2)
            .says("--dst 239.1.2.3:5000")
            .says("--dst 239.1.2.3:6000")
            .says("5 packets");
        assert!(!scratch.path("out").exists());
    }
    scratch.write("out", b"precious");
    recv(&scratch, "-o out --force").exits(2);
    scratch.assert_holds("out", b"precious");
    recv(&scratch, "-o out --force --dst 239.1.2.3:6000").exits(0);
    scratch.assert_holds("out", &payloads(50..55, 8));
}

#[test]
fn a_file_cut_short_keeps_its_whole_packets_and_says_so_once() {
    let whole = capture_of_keys(0..10, 100);
    let scratch = with_capture(&whole[..whole.len() - 1]);
    let finished = recv(&scratch, "-o out").exits(0);
    assert_eq!(
        finished.stderr.matches("cut short").count(),
        1,
        "{}",
        finished.stderr
    );
    scratch.assert_holds("out", &payloads(0..9, 100));
    assert_eq!(scratch.ledger("report.json")["complete"], false);
}

#[test]
fn a_damaged_file_keeps_the_packets_before_the_damage() {
    let scratch = with_capture(&[capture_of_keys(0..10, 100), vec![0xff; 100]].concat());
    recv(&scratch, "-o out").exits(1).says("damaged");
    scratch.assert_holds("out", &payloads(0..10, 100));
    assert_reports(&scratch.ledger("report.json"), json!({"received": 10}));
}

#[test]
fn packets_cut_by_the_snap_length_are_named() {
    let scratch = with_capture(&capture_of_ports(
        (0..10).map(|key| (5000, datagram(key, 100))),
        96,
    ));
    recv(&scratch, "-o out").exits(0).says("snap length");
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"received": 10, "lost": 0}),
    );
}

#[test]
fn a_capture_without_packets_gives_an_empty_file_and_a_warning() {
    let scratch = with_capture(&capture([]));
    recv(&scratch, "-o out").exits(0).says("no UDP packets");
    scratch.assert_holds("out", b"");
}

#[test]
fn no_file_is_overwritten_by_mistake() {
    let original = capture_of_keys(0..3, 8);
    let scratch = with_capture(&original);
    scratch.write("old", &[1; 999]);
    scratch
        .shell("ln in.pcap hard && ln -s in.pcap soft")
        .exits(0);
    for (arguments, fix) in [
        ("in.pcap -o old", "--force"),
        ("in.pcap -o ./in.pcap --force", "is the input"),
        ("in.pcap -o hard --force", "is the input"),
        ("in.pcap -o soft --force", "is the input"),
        ("- -o in.pcap --force < in.pcap", "is the input"),
        ("in.pcap -o - >> in.pcap", "is the input"),
        ("in.pcap -o new --report soft", "is the input"),
        ("in.pcap -o old --force --report old", "is the output"),
        ("in.pcap -o new --report ./new", "is the output"),
        ("in.pcap -o - --report -", "is the output"),
    ] {
        scratch
            .run(&format!("recv {LAYOUT} {arguments}"))
            .exits(2)
            .says(fix);
        scratch.assert_holds("in.pcap", &original);
        scratch.assert_holds("old", &[1; 999]);
        assert!(!scratch.path("new").exists());
    }
    recv(&scratch, "-o missing/out")
        .exits(1)
        .says("missing/out");
    scratch
        .run(&format!("recv in.pcap {LAYOUT} -o new --report missing/r"))
        .exits(1)
        .says("missing/r");
    recv(&scratch, "-o old --force").exits(0);
    scratch.assert_holds("old", &payloads(0..3, 8));
}

#[test]
fn a_full_disk_keeps_what_was_written() {
    let scratch = with_capture(&capture_of_keys(0..5000, 1000));
    recv(&scratch, "-o /dev/full")
        .exits(1)
        .says("No space left");
    assert_reports(&scratch.ledger("report.json"), json!({"written_bytes": 0}));

    let script =
        format!("ulimit -f 100; rawlane recv in.pcap {LAYOUT} -o out --report report.json");
    scratch.shell(&script).exits(1).says("it keeps the first");
    let kept = scratch.read("out");
    assert!(!kept.is_empty() && payloads(0..5000, 1000).starts_with(&kept));
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"written_bytes": kept.len()}),
    );
}

#[test]
fn a_closed_pipe_fails_with_a_report() {
    let scratch = with_capture(&capture_of_keys(0..5000, 1000));
    let command = format!("rawlane recv in.pcap {LAYOUT} -o - --report report.json");
    let finished = scratch.shell(&format!("({command}; echo status $? >&2) | head -c 1000"));
    assert_eq!(finished.says("status 1").stdout, payload(0, 1000));
    assert!(
        scratch.ledger("report.json")["error"]
            .as_str()
            .unwrap()
            .contains("Broken pipe")
    );
}

#[test]
fn a_slow_reader_loses_nothing_of_a_capture() {
    let scratch = with_capture(&capture_of_keys(0..20_000, 1000));
    let command = format!("rawlane recv in.pcap {LAYOUT} -o - --window 64 --memory 4MiB");
    scratch
        .shell(&format!("{command} | (sleep 0.5; cat > out)"))
        .says("20,000 placed");
    scratch.assert_holds("out", &payloads(0..20_000, 1000));
}

#[test]
fn a_pipe_that_stays_open_is_ended_by_a_signal_or_a_time_limit() {
    for (option, signal) in [
        ("", Some("INT")),
        ("", Some("TERM")),
        ("--idle-timeout 1s", None),
        ("--duration 2s", None),
    ] {
        let scratch = Scratch::new();
        let mut running = scratch.start(&format!(
            "recv - {LAYOUT} -o out --report report.json {option}"
        ));
        let mut pipe = running.stdin();
        // This is more than a pipe holds, so the command is reading by the time it is written.
        pipe.write_all(&capture_of_keys(0..3000, 1000)).unwrap();
        if let Some(signal) = signal {
            running.signal(signal);
        }
        running.finish().exits(0);
        let placed = scratch.ledger("report.json")["outcomes"]["placed"]
            .as_u64()
            .unwrap();
        assert!(placed > 0);
        scratch.assert_holds("out", &payloads(0..placed, 1000));
    }
}

#[test]
fn a_second_signal_ends_a_command_that_cannot_finish() {
    let scratch = with_capture(&capture_of_keys(0..3, 8));
    // Opening a FIFO waits for a reader, and none comes.
    scratch.shell("mkfifo fifo").exits(0);
    let mut running = scratch.start(&format!(
        "recv in.pcap {LAYOUT} -o fifo --report report.json"
    ));
    wait_until("signals are caught", || {
        scratch.path("report.json").exists()
    });
    wait_until("it ends", || {
        running.signal("TERM");
        running.has_ended()
    });
    assert_eq!(running.finish().status.signal(), Some(libc::SIGTERM));
}

#[test]
fn the_summary_names_the_frames_that_are_incomplete() {
    let is_lost =
        |frame, packet| [(101, 3), (102, 0), (102, 2), (107, 1)].contains(&(frame, packet));
    let all = (100..110_u64).flat_map(|frame| (0..4_u32).map(move |packet| (frame, packet)));
    let packets = all
        .filter(|&(frame, packet)| !is_lost(frame, packet))
        .map(|(frame, packet)| {
            let mut bytes = vec![0; 48 + 100];
            bytes[..8].copy_from_slice(&frame.to_le_bytes());
            bytes[12..16].copy_from_slice(&packet.to_le_bytes());
            bytes[47] = 2;
            bytes
        });
    let scratch = Scratch::new();
    scratch.write("in.pcap", &capture(packets));
    let run = scratch.run("recv in.pcap --format sls -o out --report report.json");
    run.exits(0)
        .says("frames of 4 packets, as learned, from number 100; incomplete: 101-102, 107\n");
    let expected = json!({"first_key": 400, "packets_per_frame": 4, "lost": 4});
    assert_reports(&scratch.ledger("report.json"), expected);
    let run = scratch.run("recv in.pcap --format sls -o big --block-packets 32k --memory 1M");
    run.exits(2).says("a smaller --window, --block-packets or");
}

#[test]
fn records_that_gso_has_joined_are_received_and_inspected_as_their_datagrams() {
    let record = |first| {
        (first..first + 20)
            .flat_map(|key| datagram(key, 500))
            .collect()
    };
    let mut file = capture((0..200).step_by(20).map(record));
    // An IP length of 0 shows the offload.
    for record in file[24..].chunks_mut(16 + 42 + 20 * datagram(0, 500).len()) {
        record[16 + 16..][..2].fill(0);
    }
    let scratch = with_capture(&file);
    recv(&scratch, "-o out")
        .exits(0)
        .says("10 records were split into 200");
    scratch.assert_holds("out", &payloads(0..200, 500));
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"received": 200, "lost": 0}),
    );

    let seen = scratch.run("inspect in.pcap --json").exits(0).stdout;
    let seen: serde_json::Value = serde_json::from_slice(&seen).unwrap();
    assert_eq!(seen["streams"][0]["packets"], 200);
}

#[test]
fn a_corrupt_packet_gives_way_to_its_good_copy() {
    let mut file = capture_of_keys([0, 1, 2, 3, 4, 4, 5], 100);
    let record_len = (file.len() - 24) / 7;
    file[24 + 5 * record_len - 1] ^= 1;
    let scratch = with_capture(&file);
    recv(&scratch, "-o out").exits(0).says("checksum");
    scratch.assert_holds("out", &payloads(0..6, 100));
    let expected = json!({"outcomes": {"placed": 6, "malformed": 1}, "lost": 0});
    assert_reports(&scratch.ledger("report.json"), expected);
}
