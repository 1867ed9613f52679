//! Which files a command may replace, and what it leaves of them however it ends.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use crate::*;

const ALL: &str = "-o out --report report.json --gaps gaps.csv --plot plot.svg";
const HEADING: &str = "first_key,length,source,start_time,end_time\n";

/// Every file's name and checksum.
fn listing(scratch: &Scratch) -> String {
    printed(scratch, "find . -type f | sort | xargs cksum")
}

/// A directory with a recording that lost two packets, and all that describes it.
fn recorded() -> Scratch {
    let scratch = with_capture(&capture_of_keys([0, 1, 2, 5, 6], 100));
    scratch
        .run(&format!("recv in.pcap {LAYOUT} {ALL}"))
        .exits(0);
    let expected = json!({"lost": 2, "complete": true, "error": null});
    assert_reports(&scratch.ledger("report.json"), expected);
    scratch
}

#[test]
fn a_start_that_is_refused_or_fails_changes_no_file() {
    let scratch = recorded();
    scratch.write("junk", b"this is no capture at all");
    let before = listing(&scratch);
    for arguments in [
        "in.pcap",
        "in.pcap --report new.json --gaps new.csv --plot new.svg",
        "missing.pcap --force",
        "junk --force",
        "in.pcap --force --memory 1k",
        "in.pcap --force --cores 1023",
        "in.pcap --force --gaps missing/gaps.csv",
    ] {
        let finished = scratch.run(&format!("recv {LAYOUT} {ALL} {arguments}"));
        assert!(finished.status.code() >= Some(1), "{arguments}");
        assert_eq!(listing(&scratch), before, "{arguments}");
    }
}

#[test]
fn send_and_recv_replace_only_their_own_reports() {
    in_empty_network(|| {
        let scratch = recorded();
        let send = "send out udp://127.0.0.1:5000 --payload-len 100 --report";
        for _ in 0..2 {
            scratch.run(&format!("{send} sent.json")).exits(0);
        }
        let before = listing(&scratch);
        let recv = format!("recv in.pcap {LAYOUT} -o new --report sent.json");
        for command in [format!("{send} report.json"), recv] {
            scratch.run(&command).exits(2).says("--force");
            assert_eq!(listing(&scratch), before, "{command}");
        }
    });
}

#[test]
fn only_an_empty_file_or_an_earlier_one_of_the_same_kind_is_replaced_unasked() {
    let scratch = recorded();
    scratch.write("b.pcap", &capture_of_keys(0..9, 100));
    scratch.write("settings.json", b"{\"backend\": \"mine\"}");
    scratch.write(
        "logo.svg",
        b"<svg xmlns=\"http://www.w3.org/2000/svg\"></svg>",
    );
    let before = listing(&scratch);
    let recv = format!("recv in.pcap {LAYOUT} -o new");
    for command in [
        format!("{recv} --report b.pcap"),
        format!("{recv} --report settings.json"),
        format!("{recv} --report gaps.csv"),
        format!("{recv} --gaps report.json"),
        format!("{recv} --gaps out"),
        format!("{recv} --plot logo.svg"),
        format!("recv in.pcap {LAYOUT} -o report.json"),
        "send out udp://127.0.0.1:9 --report b.pcap".into(),
        "sim --tap b.pcap -- true".into(),
    ] {
        scratch.run(&command).exits(2).says("--force");
        assert_eq!(listing(&scratch), before, "{command}");
    }

    scratch.write("empty", b"");
    scratch.run(&format!("{recv} {ALL} -o empty")).exits(0);
    scratch.assert_holds("empty", &scratch.read("out"));
    scratch
        .run(&format!("{recv} --report b.pcap --force"))
        .exits(0);
    assert_reports(&scratch.ledger("b.pcap"), json!({"lost": 2}));
    for _ in 0..2 {
        scratch.run("sim --tap wire.pcap -- true").exits(0);
    }
}

/// Records from a pipe that stays open, until part of the stream is in `file`.
fn start_recording(scratch: &Scratch, options: &str, file: &str) -> (Running, impl Write + use<>) {
    let mut running = scratch.start(&format!("recv - {LAYOUT} --window 16 {options}"));
    let mut pipe = running.stdin();
    pipe.write_all(&capture_of_keys(0..9000, 1000)).unwrap();
    wait_until("it has written", || {
        fs::metadata(scratch.path(file)).is_ok_and(|file| file.len() >= 1_000_000)
    });
    (running, pipe)
}

#[test]
fn a_running_recording_is_locked_against_a_second() {
    let scratch = with_capture(&capture_of_keys(0..3, 100));
    let (running, pipe) = start_recording(&scratch, ALL, "out");
    for options in [
        "-o out",
        "-o other --report out",
        "-o other --report report.json",
        "-o other --gaps gaps.csv",
        "-o plot.svg",
    ] {
        let second = scratch.run(&format!("recv in.pcap {LAYOUT} --force {options}"));
        second.exits(2).says("is being written by another command");
    }
    drop(pipe);
    running.finish().exits(0);
    scratch.assert_holds("out", &payloads(0..9000, 1000));

    let options = "-o rec --rotate-size 1MB";
    let (running, pipe) = start_recording(&scratch, options, "rec-000002");
    scratch.shell("mv rec-000000 first").exits(0);
    let second = scratch.run(&format!("recv in.pcap {LAYOUT} --force {options}"));
    second.exits(2).says("is being written by another command");
    drop(pipe);
    running.finish().exits(0);
    scratch.shell("cat first rec-* > joined").exits(0);
    scratch.assert_holds("joined", &payloads(0..9000, 1000));
}

#[test]
fn a_standard_output_that_is_a_file_is_locked_while_the_command_runs() {
    let scratch = with_capture(&capture_of_keys(0..3, 100));
    let recv = format!("recv in.pcap {LAYOUT} --force");
    for first in ["-o - > out", "-o /dev/stdout > out"] {
        scratch.write("out", b"");
        let (running, pipe) = start_recording(&scratch, first, "out");
        for options in ["-o out", "-o - >> out", "-o other --report - >> out"] {
            let second = scratch.run(&format!("{recv} {options}"));
            second.exits(2).says("is being written by another command");
        }
        drop(pipe);
        running.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..9000, 1000));
    }
    let script = format!("exec > kept; rawlane {recv} -o - && rawlane {recv} -o kept");
    scratch.shell(&script).exits(0);
}

#[test]
fn a_killed_run_leaves_nothing_of_the_recording_that_it_replaced() {
    let scratch = recorded();
    let (running, _pipe) = start_recording(&scratch, &format!("{ALL} --force"), "out");
    running.signal("KILL");
    running.finish();
    let report = scratch.ledger("report.json");
    assert_reports(&report, json!({"lost": 0, "complete": false}));
    assert!(report["error"].as_str().unwrap().contains("killed"));
    assert!(HEADING.as_bytes().starts_with(&scratch.read("gaps.csv")));
    scratch.assert_holds("plot.svg", b"");
}

#[test]
fn a_live_stream_replaces_a_recording_only_once_it_has_bytes() {
    in_empty_network(|| {
        let scratch = recorded();
        scratch.write("out", &vec![7; 20 << 20]);
        let before = listing(&scratch);
        let listen = |options: &str| {
            let source = "udp://127.0.0.1:5000 --backend socket";
            let mut running =
                scratch.start(&format!("recv {source} {LAYOUT} {ALL} --force {options}"));
            running.wait_for_line("listening");
            send_all("127.0.0.1:5000", (0..100).map(|key| datagram(key, 1000)));
            running.finish()
        };
        // That this is too little shows only when the payloads' size is known.
        listen("--memory 100k").exits(2).says("--memory");
        // Those that came after the refusal are kept aside.
        scratch.shell("rm -f out.unplaced.pcapng").exits(0);
        assert_eq!(listing(&scratch), before);

        listen("--packets 100").exits(0);
        scratch.assert_holds("out", &payloads(0..100, 1000));
        assert_reports(&scratch.ledger("report.json"), json!({"received": 100}));
    });
}

#[test]
fn a_report_is_replaced_in_one_step_and_keeps_its_link_and_mode() {
    let scratch = recorded();
    scratch
        .shell("chmod 640 report.json && ln -s report.json link")
        .exits(0);
    let reader = File::open(scratch.path("report.json")).unwrap();
    let command = format!("recv in.pcap {LAYOUT} -o /dev/null --report link --packets 2");
    scratch.run(&command).exits(0);
    let earlier: serde_json::Value = serde_json::from_reader(reader).unwrap();
    assert_reports(&earlier, json!({"lost": 2}));
    assert_reports(&scratch.ledger("report.json"), json!({"lost": 0}));
    let mode = fs::metadata(scratch.path("link"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(
        (scratch.path("link").is_symlink(), mode & 0o777),
        (true, 0o640)
    );
}

#[test]
fn a_capture_that_is_not_read_to_its_end_is_not_complete() {
    let scratch = with_capture(&capture_of_keys(0..9000, 10));
    recv(&scratch, "-o out --packets 100").exits(0);
    assert_reports(&scratch.ledger("report.json"), json!({"complete": false}));

    let (running, _pipe) = start_recording(&scratch, "-o piped --report report.json", "piped");
    running.signal("TERM");
    running.finish().exits(0);
    let expected = json!({"complete": false, "error": null});
    assert_reports(&scratch.ledger("report.json"), expected);
}

#[test]
fn rotation_removes_the_earlier_series_and_no_other_file() {
    let scratch = with_capture(&capture_of_keys(0..50, 100));
    recv(&scratch, "-o scan.bin --rotate-size 1000").exits(0);
    scratch.write("scan-120000.bin", b"noon");
    let finished = recv(&scratch, "-o scan.bin --rotate-size 3000 --force");
    finished
        .exits(0)
        .says("scan-120000.bin\" is not part of this recording");
    let names = "scan-000000.bin scan-000001.bin scan-120000.bin\n";
    assert_eq!(printed(&scratch, "echo scan*"), names);
    scratch.assert_holds("scan-120000.bin", b"noon");
}

#[test]
fn rotation_leaves_the_numbers_that_it_never_comes_to() {
    let scratch = with_capture(&capture_of_keys(0..50, 100));
    (1..5).for_each(|number| scratch.write(&format!("scan-00000{number}"), b"mine"));
    let finished = recv(&scratch, "-o scan --rotate-size 3000 --force");
    finished.exits(0).says("scan-000002\" and 2 more");
    scratch.assert_holds("scan-000001", &payloads(30..50, 100));
    (2..5).for_each(|number| scratch.assert_holds(&format!("scan-00000{number}"), b"mine"));
}

#[track_caller]
fn assert_lists_odd_keys_in_whole_lines(scratch: &Scratch) {
    let list = String::from_utf8(scratch.read("gaps.csv")).unwrap();
    let lines = list.strip_prefix(HEADING).unwrap().split_inclusive('\n');
    assert!(lines.clone().count() > 100);
    for (gap, line) in lines.enumerate() {
        let is_whole = line.ends_with('\n') && line.split(',').count() == 5;
        assert!(
            is_whole && line.starts_with(&format!("{},1,", 2 * gap + 1)),
            "{line}"
        );
    }
}

fn capture_of_even_keys(len: usize) -> Vec<u8> {
    timed_capture((0..30_000).map(|key| (key, 5000, datagram(2 * key, len))))
}

#[test]
fn a_full_disk_leaves_whole_lines_and_a_valid_report() {
    let scratch = with_capture(&capture_of_even_keys(1));
    let files = "-o small/out --report small/report.json --gaps small/gaps.csv";
    let script = format!(
        "mount -t tmpfs -o size=256k none small && rawlane recv in.pcap {LAYOUT} {files}; \
         echo status $? >&2; ls -A small; cp small/* ."
    );
    let finished = scratch.shell(&format!("mkdir small && unshare -Urm sh -c '{script}'"));
    let finished = finished.says("No space left").says("status 1");
    assert_eq!(finished.stdout, b"gaps.csv\nout\nreport.json\n");
    assert_lists_odd_keys_in_whole_lines(&scratch);
    let report = scratch.ledger("report.json");
    assert!(report["error"].as_str().unwrap().contains("No space left"));
    assert_eq!(report["written_bytes"], scratch.read("out").len());
}

#[test]
fn every_file_that_fails_is_named_and_a_broken_gap_list_is_not_offered() {
    let scratch = with_capture(&capture_of_keys([0, 1, 2, 5, 6], 100));
    scratch
        .shell("ln -s /dev/full out && ln -s /dev/full gaps")
        .exits(0);
    let failures = ["cannot write \"out\"", "cannot write the gap list \"gaps\""];
    let finished = recv(&scratch, "-o out --gaps gaps").exits(1);
    let report = scratch.ledger("report.json");
    for text in [&finished.stderr, report["error"].as_str().unwrap()] {
        assert!(failures.iter().all(|one| text.contains(one)), "{text}");
    }
    assert_reports(&report, json!({"gaps_file": null}));
}

#[test]
fn a_second_signal_leaves_whole_lines_and_a_valid_report() {
    let scratch = with_capture(&capture_of_even_keys(100));
    scratch.shell("mkfifo out").exits(0);
    let mut running = scratch.start(&format!("recv in.pcap {LAYOUT} {ALL}"));
    let _never_read = File::open(scratch.path("out")).unwrap();
    wait_until("gaps are listed", || {
        fs::metadata(scratch.path("gaps.csv")).is_ok_and(|file| file.len() > 50_000)
    });
    wait_until("the stream is over", || {
        let report = serde_json::from_slice(&scratch.read("report.json"));
        report.is_ok_and(|report: serde_json::Value| report["lost"] == 29_999)
    });
    let listed = scratch.json("report.json")["gaps"].as_array().map(Vec::len);
    assert_eq!(listed, Some(1024));
    wait_until("it ends", || {
        running.signal("INT");
        running.has_ended()
    });
    assert_eq!(running.finish().status.signal(), Some(libc::SIGINT));
    assert_lists_odd_keys_in_whole_lines(&scratch);
    let report = scratch.ledger("report.json");
    assert_reports(&report, json!({"backend": "capture", "complete": false}));
    assert!(report["error"].as_str().unwrap().contains("second signal"));
    assert!(!scratch.path("plot.svg").exists());
}
