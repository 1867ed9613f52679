//! `recv` as a service: its log, its metrics, its running report, and systemd.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use serde_json::{Value, json};

use crate::*;

pub const METRICS: &str = "127.0.0.1:9464";
pub const STREAM: &str = "127.0.0.1:5000";
/// Of [`sourced`].
pub const SOURCES: &str = "--header-len 9 --seq 0:u64be --source 8:u8 --sources 3,7";

pub fn sourced(key: u64, source: u8, payload: &[u8]) -> Vec<u8> {
    [&key.to_be_bytes()[..], &[source], payload].concat()
}

/// The answer, as far as it comes.
pub fn ask(request: &[u8]) -> String {
    let (mut client, mut answer) = (TcpStream::connect(METRICS).unwrap(), Vec::new());
    let _ = client.write_all(request);
    let _ = client.read_to_end(&mut answer);
    String::from_utf8(answer).unwrap()
}

pub fn scrape() -> BTreeMap<String, u64> {
    let answer = ask(b"GET /metrics HTTP/1.1\r\nHost: here\r\n\r\n");
    assert!(
        answer.starts_with("HTTP/1.1 200 ") && answer.ends_with("# EOF\n"),
        "{answer}"
    );
    let samples = answer
        .lines()
        .filter_map(|line| line.strip_prefix("rawlane_")?.rsplit_once(' '));
    samples
        .map(|(name, count)| (name.into(), count.parse().unwrap()))
        .collect()
}

#[track_caller]
pub fn assert_agree(metrics: &BTreeMap<String, u64>, report: &Value) {
    let mut expected = BTreeMap::new();
    for (outcome, count) in report["outcomes"].as_object().unwrap() {
        expected.insert(format!("packets_total{{outcome=\"{outcome}\"}}"), count);
    }
    for name in [
        "lost",
        "unplaced",
        "restarts",
        "payload_bytes",
        "written_bytes",
        "files",
    ] {
        expected.insert(format!("{name}_total"), &report[name]);
    }
    for (kind, name, packets) in [("source", "id", "placed"), ("leg", "name", "received")] {
        for one in report[format!("{kind}s")].as_array().unwrap() {
            let label = format!("{{{kind}={}}}", one[name]);
            expected.insert(format!("{kind}_packets_total{label}"), &one[packets]);
            expected.insert(format!("{kind}_lost_total{label}"), &one["lost"]);
        }
    }
    for (name, count) in expected {
        assert_eq!(
            metrics.get(&name).copied(),
            count.as_u64(),
            "{name} in {metrics:?}"
        );
    }
    assert_eq!(
        metrics.get("host_drops_total").copied(),
        report["host_drops"].as_u64()
    );
}

#[test]
fn a_running_recorder_tells_of_loss_and_segments_in_its_log_report_and_metrics() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let options = "--backend socket --flush-after 50ms --backup udp://127.0.0.1:5002";
        let mut running = scratch.listen(&format!(
            "udp://{STREAM} {SOURCES} {options} --metrics {METRICS}"
        ));
        let run = |first: u64| {
            let all = (first..first + 40).flat_map(|key| [(key, 3), (key, 7)]);
            let sent = all.filter(|&(key, source)| source == 3 || !(10_020..10_023).contains(&key));
            let sent: Vec<_> = sent
                .map(|(key, source)| sourced(key, source, &payload(key, 10)))
                .collect();
            send_all(STREAM, &sent);
            send_all("127.0.0.1:5002", &sent);
        };
        running.while_stopped(|| run(10_000));
        let line = running.line_after("lost 3 ");
        assert!(line.contains(", of source 7; 3 lost in all"), "{line}");
        running.while_stopped(|| run(0));
        running.wait_for_line("segment 1 began at key 0 (restart)");
        wait_until("the report is current", || {
            let report = scratch.json("report.json");
            report["received"] == 314 && report["written_bytes"] == 1600
        });
        let so_far = scratch.ledger("report.json");
        assert_reports(&so_far, json!({"complete": false, "gaps": [[10_020, 3]]}));
        assert_reports(&so_far["sources"][1], json!({"id": "7", "lost": 3}));
        assert_reports(
            &so_far["segments"][1],
            json!({"file": "out", "offset": 800}),
        );
        running.signal("USR1");
        running
            .wait_for_line("status: 314 received, 157 placed, 157 duplicate; 3 lost; 2 segments; ");
        wait_until("the metrics are current", || {
            scrape()["written_bytes_total"] == 1600
        });
        let metrics = scrape();
        running.signal("TERM");
        running.finish().exits(0);
        assert_agree(&metrics, &scratch.ledger("report.json"));
    });
}

#[test]
fn a_removed_report_comes_back_and_other_removed_files_fail_the_run() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let options = "--backend socket --gaps gaps.csv --flush-after 50ms";
        let running = scratch.listen(&format!("udp://{STREAM} {LAYOUT} {options}"));
        send_all(STREAM, (0..100).map(|key| datagram(key, 10)));
        wait_until("all is written", || {
            scratch.read("out").len() == 1000 && !scratch.read("gaps.csv").is_empty()
        });
        for name in ["out", "gaps.csv", "report.json"] {
            fs::remove_file(scratch.path(name)).unwrap();
        }
        running.signal("TERM");
        (running.finish().exits(1))
            .says("the 1000 bytes of \"out\" are lost: it was removed")
            .says("gap list \"gaps.csv\": it was removed");
        let expected = json!({"received": 100, "complete": false, "gaps_file": null});
        assert_reports(&scratch.ledger("report.json"), expected);
    });
}

#[test]
fn a_killed_run_of_several_segments_leaves_their_map_unasked() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let options = "--backend socket --flush-after 50ms -o out.bin";
        let mut running = scratch.start(&format!("recv udp://{STREAM} {LAYOUT} {options}"));
        running.wait_for_line("listening");
        let keys = (10_000..10_040).chain(0..40);
        running.while_stopped(|| send_all(STREAM, keys.map(|key| datagram(key, 10))));
        running.wait_for_line("the report, which lists the segments, is in");
        wait_until("the segments are listed", || {
            scratch.json("out.report.json")["segments"][1]["offset"] == 400
        });
        running.signal("KILL");
        running.finish();
        let report = scratch.json("out.report.json");
        assert_reports(&report["segments"][1], json!({"cause": "restart"}));
    });
}

#[test]
fn clients_that_are_slow_or_garbled_cost_no_packet_and_keep_nobody_waiting() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let running = scratch.listen(&format!(
            "udp://{STREAM} {LAYOUT} --backend socket --metrics {METRICS}"
        ));
        let count = |what: &str| {
            fs::read_dir(format!("/proc/{}/{what}", running.id()))
                .unwrap()
                .count()
        };
        let (descriptors, threads) = (count("fd"), count("task"));
        let slow = |_| {
            let mut client = TcpStream::connect(METRICS).unwrap();
            let _ = client.write_all(b"GET /met");
            client
        };
        let _slow: Vec<_> = (0..100).map(slow).collect();
        send_all(STREAM, (0..100).map(|key| datagram(key, 10)));
        let endless = [&b"GET /metrics HTTP/1.1\r\nA: "[..], &[b'a'; 8166]].concat();
        for (request, status) in [
            (&b"\x16\x03\x01\x02\x00\xff"[..], "400"),
            (b"GET / HTTP/1.0\r\n\r\n", "404"),
            (b"PUT /metrics HTTP/1.1\r\n\r\n", "501"),
            (&endless, "431"),
        ] {
            let answer = ask(request);
            assert!(
                answer[9..].starts_with(status) && answer.contains("only GET /metrics"),
                "{answer}"
            );
        }
        wait_until("all are counted", || {
            scrape()["packets_total{outcome=\"placed\"}"] == 100
        });
        // The report's next version has one for a moment.
        assert!(count("fd") <= descriptors + 17 && count("task") == threads);
        assert!(TcpStream::connect("127.0.0.2:9464").is_err());
        running.signal("TERM");
        running.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..100, 10));
    });
}

#[test]
fn a_port_that_is_taken_is_named_and_no_file_changes() {
    let scratch = with_capture(&capture_of_keys(0..10, 10));
    scratch.write("out", b"earlier");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let refused = recv(&scratch, &format!("-o out --force --metrics {address}"));
    refused
        .exits(1)
        .says(&format!("metrics on {address}"))
        .says("in use")
        .says("a free port");
    recv(&scratch, "-o out --force --metrics 9464")
        .exits(2)
        .says("127.0.0.1:9464");
    scratch.assert_holds("out", b"earlier");
}

#[test]
fn systemd_hears_of_readiness_of_life_and_of_the_end() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let systemd = UnixDatagram::bind(scratch.path("notify")).unwrap();
        systemd
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let hear = |start: &str| loop {
            let mut message = [0; 1000];
            let len = uninterrupted(|| systemd.recv(&mut message));
            if message[..len].starts_with(start.as_bytes()) {
                break;
            }
        };
        let running = scratch.start_shell(&format!(
            "export NOTIFY_SOCKET=$PWD/notify WATCHDOG_USEC=1000000 WATCHDOG_PID=$$; \
             exec rawlane recv udp://{STREAM} {LAYOUT} --backend socket -o out"
        ));
        hear("READY=1");
        send_all(STREAM, (0..100).map(|key| datagram(key, 10)));
        hear("WATCHDOG=1\nSTATUS=100 received, 100 placed; 0 lost");
        running.signal("TERM");
        hear("STOPPING=1");
        drop(systemd);
        running.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..100, 10));
    });
}

#[test]
fn a_systemd_that_reads_no_message_holds_up_neither_the_recording_nor_its_end() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        let _systemd = UnixDatagram::bind(scratch.path("notify")).unwrap();
        let has_room = || {
            let other = UnixDatagram::unbound().unwrap();
            other.set_nonblocking(true).unwrap();
            other.send_to(b"", scratch.path("notify")).is_ok()
        };
        while has_room() {}
        let mut running = scratch.start_shell(&format!(
            "NOTIFY_SOCKET=$PWD/notify exec rawlane recv udp://{STREAM} {LAYOUT} --backend socket \
             --packets 100 -o out"
        ));
        running.wait_for_line("listening");
        send_all(STREAM, (0..100).map(|key| datagram(key, 10)));
        running.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..100, 10));
    });
}

#[test]
fn the_example_unit_s_command_can_be_started_again() {
    in_empty_network(|| {
        let unit = include_str!("../../../../examples/rawlane.service").replace("\\\n", " ");
        let command = unit
            .lines()
            .find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/rawlane "));
        let scratch = Scratch::new();
        for run in 0..2 {
            let mut running = scratch.start(&command.unwrap().replace(GROUP, STREAM));
            running.wait_for_line("listening");
            send_all(STREAM, (0..100).map(|key| rtp(key, 7, &[run; 10])));
            wait_until("all have come", || {
                scrape()["packets_total{outcome=\"placed\"}"] == 100
            });
            running.signal("TERM");
            running.finish().exits(0);
        }
        let joined = scratch.shell("cat stream-00000[01]-2*Z.ts").exits(0).stdout;
        assert_eq!(joined, [[0; 1000], [1; 1000]].concat());
    });
}
