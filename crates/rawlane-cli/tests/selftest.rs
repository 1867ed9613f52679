//! `rawlane selftest`, on the software NIC.

mod common;

use std::collections::BTreeSet;

use common::{Scratch, assert_reports, in_empty_network, in_sim};
use etherparse::{LinkSlice, NetSlice, SlicedPacket, TransportSlice};
use serde_json::{Value, json};

/// For runs that lose nothing, on a machine that may be very busy.
const SELFTEST: &str = "rawlane selftest --patience 30s --json > report.json";

fn names_with(report: &Value, result: &str) -> Vec<String> {
    let checks = report["checks"].as_array().unwrap().iter();
    let chosen = checks.filter(|check| check["result"] == result);
    chosen
        .map(|check| check["name"].as_str().unwrap().into())
        .collect()
}

fn frames_of(mut capture: &[u8]) -> impl Iterator<Item = &[u8]> {
    capture = &capture[24..];
    std::iter::from_fn(move || {
        let header = capture.split_off(..16)?;
        let len = u32::from_le_bytes(header[8..12].try_into().unwrap());
        capture.split_off(..len as usize)
    })
}

#[test]
fn every_check_passes_and_only_harmless_frames_are_sent() {
    let scratch = Scratch::new();
    let mut running = scratch.start(&format!("sim --nic cx7 --tap wire.pcap -- {SELFTEST}"));
    running.wait_for_line("OK");
    let run = running
        .finish()
        .exits(0)
        .says("OK: 34 passed, 0 failed, 0 absent");
    assert!(!run.stderr.contains("rawlane sim: "), "{}", run.stderr);
    let report = scratch.json("report.json");
    assert_reports(
        &report,
        json!({"passed": true, "error": null, "mtu": 9000, "card": {"device": "mlx5_0"}}),
    );
    let manual = include_str!("../../../docs/selftest.md");
    for name in names_with(&report, "pass") {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }

    let capture = scratch.read("wire.pcap");
    let (mut frames, mut bytes, mut to_group) = (0, 0, 0);
    for frame in frames_of(&capture) {
        let packet = SlicedPacket::from_ethernet(frame).unwrap();
        let Some(LinkSlice::Ethernet2(link)) = &packet.link else {
            panic!("{packet:?}");
        };
        assert_eq!(link.source(), common::nic::MAC);
        let is_multicast = link.destination() != common::nic::MAC;
        // The kernel's reports of the group.
        if is_multicast && packet.ip_payload().unwrap().ip_number == etherparse::IpNumber::IGMP {
            continue;
        }
        assert!(packet.vlan_ids().iter().all(|id| id.value() == 0));
        assert!(matches!(packet.transport, Some(TransportSlice::Udp(_))));
        let (to, ttl) = match packet.net.unwrap() {
            NetSlice::Ipv4(ip) => (
                ip.header().destination_addr().to_string(),
                ip.header().ttl(),
            ),
            NetSlice::Ipv6(ip) => {
                let header = ip.header();
                (header.destination_addr().to_string(), header.hop_limit())
            }
            other => panic!("{other:?}"),
        };
        let own = ["198.19.0.1", "2001:2:0:1::1", "192.0.2.1"].contains(&&*to);
        assert!(
            ttl == 1
                && if is_multicast {
                    to == "233.252.0.99"
                } else {
                    own
                }
        );
        to_group += usize::from(is_multicast);
        (frames, bytes) = (frames + 1, bytes + frame.len());
    }
    assert_eq!(report["frames_sent"], frames);
    assert_eq!(to_group, 144);
    assert!(
        frames <= 400_000 && bytes <= 100_000_000,
        "{frames} {bytes}"
    );
}

#[test]
fn what_a_card_lacks_is_absent_and_no_failure() {
    let checks = "striding,key-by-umr,key-by-devx,shared-completions,timestamps,drop-counter,\
                  send-gather,rate-limit,wait-on-time";
    for (options, absent) in [
        ("--without striding", "striding wait-on-time"),
        (
            "--nic cx4",
            "key-by-umr key-by-devx rate-limit wait-on-time",
        ),
        ("--nic cx7 --lossless --memlock 16M", ""),
        ("--port uplink", "drop-counter wait-on-time"),
        ("--no-roce", "key-by-umr wait-on-time"),
        (
            "--nic cx7 --no-devx",
            "key-by-umr key-by-devx shared-completions wait-on-time",
        ),
    ] {
        let scratch = Scratch::new();
        let run = scratch.run(&format!("sim {options} -- {SELFTEST} --only {checks}"));
        run.exits(0);
        let found = names_with(&scratch.json("report.json"), "absent").join(" ");
        assert_eq!(found, absent, "{options}");
    }
}

#[test]
fn the_report_says_how_much_was_really_compressed() {
    for (options, result) in [
        ("", "pass"),
        ("--cqe-block 1", "absent"),
        ("--without compression", "absent"),
    ] {
        let scratch = Scratch::new();
        let script = format!("sim --summary {options} -- {SELFTEST} --only long-burst,compression");
        let (run, report) = (scratch.run(&script).exits(0), scratch.json("report.json"));
        assert_eq!(report["checks"][2]["result"], result, "{options}");
        run.says(&format!(
            " compressed={} ",
            report["compressed_completions"]
        ));
    }
}

/// The partner is another name for the one port, with an Ethernet address of its own.
#[test]
fn with_a_partner_frames_go_between_the_two_ports() {
    let scratch = Scratch::new();
    let card = "/sys/class/infiniband/mlx5_0/device/net";
    let script = format!(
        "ip link add sim1 address 02:00:00:00:00:11 type veth peer other && ip link set sim1 up &&
         cp -r {card}/sim0 {card}/sim1 && {SELFTEST} --partner sim1 --only scatter,send,send-blocks"
    );
    scratch.write("script", script.as_bytes());
    let run = scratch.run("sim --tap wire.pcap -- sh script");
    run.exits(0).says("3 passed, 0 failed, 1 absent");
    let capture = scratch.read("wire.pcap");
    let ends: BTreeSet<_> = frames_of(&capture)
        .map(|frame| (frame[5], frame[11]))
        .collect();
    assert_eq!(ends, [(0x01, 0x11), (0x11, 0x01)].into());
}

#[test]
fn a_feature_that_the_host_refuses_fails_and_the_others_still_run() {
    let scratch = Scratch::new();
    let run = scratch.run(&format!(
        "sim --memlock 3M -- {SELFTEST} --only striding,send"
    ));
    run.exits(1).says("FAILED: 2 passed, 1 failed");
    let report = scratch.json("report.json");
    assert_reports(&report, json!({"passed": false, "error": null}));
    let striding = &report["checks"][1];
    assert_reports(
        striding,
        json!({"name": "striding", "result": "fail", "verbs": {"result": "pass"}}),
    );
    assert!(striding["mlx5"]["detail"].to_string().contains("ulimit -l"));
}

#[test]
fn each_kind_of_fault_fails_the_check_that_it_hits() {
    // At this rate and seed, only the long check is hit.
    let checks = "--only receive-wrap,send-inline";
    for (fault, detail) in [
        ("drop", "came where"),
        ("reorder", "came where"),
        ("duplicate", "came where"),
        ("corrupt", "byte "),
        ("error", "refused access to memory"),
        ("remove", "removed"),
    ] {
        let scratch = Scratch::new();
        let script = format!("sim --{fault} 0.00005 --seed 1 -- {SELFTEST} {checks}");
        scratch.run(&script).exits(1).says("FAIL    FAIL");
        let report = scratch.json("report.json");
        assert_eq!(report["passed"], false);
        assert_eq!(names_with(&report, "fail"), ["receive-wrap"], "{fault}");
        let said = report["checks"][1]["mlx5"]["detail"].to_string();
        assert!(said.contains(detail), "{fault}: {said}");
        // Only the card's removal ends the test early.
        assert_eq!(report["error"].is_string(), fault == "remove");
    }
}

#[test]
fn without_plain_verbs_nothing_is_compared() {
    let scratch = Scratch::new();
    let run = scratch.run(&format!("sim --no-net-raw -- {SELFTEST}"));
    run.exits(1).says("setcap").says("nothing to compare with");
    let report = scratch.json("report.json");
    assert_eq!(report["passed"], false);
    assert_eq!(report["checks"].as_array().unwrap().len(), 1);
}

#[test]
fn a_link_that_is_down_is_named() {
    in_sim("", || {
        let scratch = Scratch::new();
        scratch.run("sim --fault link-down").exits(0);
        let run = scratch.shell(SELFTEST);
        run.exits(1).says("the link of sim0 is down");
        assert_reports(
            &scratch.json("report.json"),
            json!({"passed": false, "frames_sent": 0, "checks": []}),
        );
    });
}

#[test]
fn a_real_port_must_be_named_and_gets_a_warning_first() {
    in_sim("", || {
        let scratch = Scratch::new();
        scratch
            .shell("echo MT_0000000012 > /sys/class/infiniband/mlx5_0/board_id")
            .exits(0);
        scratch.run("selftest").exits(2).says("name the interface");
        let run = scratch
            .run("selftest lo")
            .exits(1)
            .says("`rawlane doctor` shows");
        assert!(!run.stderr.contains("will be sent"), "{}", run.stderr);
        let run = scratch
            .run("selftest sim0 --only send --patience 30s")
            .exits(0);
        assert!(run.stderr.starts_with("Test frames will be sent on sim0"));
        let table = String::from_utf8(run.stdout).unwrap();
        assert!(table.contains("mlx5_0, PCI id 15b3:"), "{table}");
        assert!(
            table.contains("send                pass    pass"),
            "{table}"
        );
    });
}

#[test]
fn the_block_sender_takes_a_link_local_address_or_is_absent_without_one() {
    in_sim("", || {
        let scratch = Scratch::new();
        for (scope, result) in [("global", "pass"), ("link", "absent")] {
            let flush = format!("ip address flush dev sim0 scope {scope}");
            let run = scratch.shell(&format!("{flush} && {SELFTEST} --only send-blocks"));
            run.exits(0);
            assert_eq!(scratch.json("report.json")["checks"][1]["result"], result);
        }
    });
}

#[test]
fn mistakes_are_refused() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        scratch.run("selftest").exits(2).says("rawlane sim --");
        let run = scratch.run("selftest lo --only strides");
        run.exits(2).says("striding");
        scratch.run("selftest lo --json > report.json").exits(1);
        assert!(scratch.json("report.json")["error"].is_string());
    });
}

#[test]
fn a_check_that_does_not_end_still_leaves_a_report() {
    in_sim("", || {
        // Opening the card reads this. The test's own opening is answered, and no check's.
        let counter = "/sys/class/infiniband/mlx5_0/ports/1/hw_counters/out_of_buffer";
        let scratch = Scratch::new();
        let run = scratch.shell(&format!(
            "rm {counter}; mkfifo {counter}; echo 0 > {counter} &
             rawlane selftest --patience 10ms --json > report.json"
        ));
        run.exits(1)
            .says("loopback did not end on the verbs back end");
        assert_eq!(scratch.json("report.json")["passed"], false);
    });
}
