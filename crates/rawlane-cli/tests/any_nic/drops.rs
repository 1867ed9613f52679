//! What a receiver says of the packets that its host had no room for.

use std::net::UdpSocket;

use rawlane::Backend;
use serde_json::Value;

use crate::common::*;
use crate::network::*;

on_both!(a_stopped_receiver_accounts_for_a_flood);

const FLOOD: u64 = 3000;

/// The whole flood comes while the receiver is stopped, so no packet follows the loss.
fn report_of_flood(network: &Network, options: &str, flood: impl FnOnce()) -> (Value, u64) {
    // Packets that the kernel puts off could overflow the cable's own short ring.
    stay_on_this_core();
    let small = "--ring 256 --socket-buffer 64K --idle-timeout 200ms --force";
    let receiver = network
        .scratch
        .listen(&format!("{UNICAST} {LAYOUT} {small} {options}"));
    receiver.signal("STOP");
    let state = format!("/proc/{}/stat", receiver.id());
    wait_until("it has stopped", || {
        std::fs::read_to_string(&state).unwrap().contains(") T ")
    });
    flood();
    receiver.signal("CONT");
    receiver.finish().exits(0);
    let report = network.scratch.ledger("report.json");
    let [received, dropped] = ["received", "host_drops"].map(|name| report[name].as_u64().unwrap());
    assert!(received > 0 && dropped > 0, "{report}");
    (report, received + dropped)
}

fn segmented_flood(network: &Network, len: usize) {
    network.scratch.write("in", &vec![7; FLOOD as usize * len]);
    network
        .far_rawlane(&format!(
            "send in {UNICAST} --backend socket --payload-len {len}"
        ))
        .exits(0);
}

fn says_lower_bound(report: &Value) -> bool {
    report["warnings"].to_string().contains("lower bound")
}

fn a_stopped_receiver_accounts_for_a_flood(network: &Network, backend: Backend) {
    let (cable, path) = (network.cable(), crate::traffic::Path::unicast(5000));
    for len in SIZES {
        let flood = || (0..FLOOD).for_each(|key| cable.send(&path.keyed(key, len)));
        let (report, total) =
            report_of_flood(network, &format!("--backend {}", backend.name()), flood);
        assert!(total == FLOOD && !says_lower_bound(&report), "{report}");
    }
}

#[test]
fn merged_drops_are_called_a_lower_bound_or_avoided() {
    as_anyone(|network| {
        let (report, total) = report_of_flood(network, "--backend socket", || {
            segmented_flood(network, 1024)
        });
        // A host may allow BPF to anyone, and the count is then exact.
        assert_eq!(says_lower_bound(&report), total < FLOOD, "{report}");
        let (report, total) = report_of_flood(network, "--backend socket --no-gro", || {
            segmented_flood(network, 1024)
        });
        assert!(total == FLOOD && !says_lower_bound(&report), "{report}");
    });
}

#[test]
#[ignore = "BPF needs root"]
fn merged_drops_are_counted_exactly_with_bpf() {
    as_root(|network| {
        for len in SIZES {
            let (report, total) = report_of_flood(network, "--backend socket", || {
                segmented_flood(network, len)
            });
            assert!(total == FLOOD && !says_lower_bound(&report), "{report}");
        }
    });
}

#[test]
fn a_smaller_buffer_is_named_once_before_listening() {
    in_empty_network(|| {
        let limit = std::fs::read_to_string("/proc/sys/net/core/rmem_max").unwrap();
        let limit: usize = limit.trim().parse().unwrap();
        let stderr_with = |buffer: usize| {
            let scratch = Scratch::new();
            let options = format!("{LAYOUT} --packets 1 --socket-buffer {buffer}");
            let receiver = scratch.listen(&format!("udp://127.0.0.1:5000 {options}"));
            UdpSocket::bind("127.0.0.1:0")
                .unwrap()
                .send_to(&datagram(0, 8), "127.0.0.1:5000")
                .unwrap();
            receiver.finish().exits(0).stderr
        };
        let asked = limit + 4096;
        let stderr = stderr_with(asked);
        let (before, after) = stderr.split_once("listening").unwrap();
        assert!(
            before.contains(&format!("{limit} bytes, not the {asked} asked")),
            "{stderr}"
        );
        assert!(
            before.contains(&format!("sysctl -w net.core.rmem_max={asked}"))
                && !after.contains("rmem_max")
        );
        assert!(!stderr_with(limit).contains("rmem_max"));
    });
}

#[test]
fn a_sender_at_full_speed_waits_for_a_receiver_on_its_own_host() {
    as_anyone(|network| {
        let (scratch, file) = (&network.scratch, payloads(0..4096, 1024));
        scratch.write("in", &file);
        for (to, len, options) in [
            ("udp://127.0.0.1:5000", 1024, ""),
            ("udp://[::1]:5000", 256, "--no-gro"),
            (UNICAST, 32_768, ""),
            ("udp://239.1.2.3:5000", 8192, "--no-gro"),
        ] {
            let stream = format!("'{to}' {LAYOUT} --payload-len {len}");
            let limits = format!("--packets {} --socket-buffer 32K --force", file.len() / len);
            let receiver = scratch.listen(&format!("{stream} {limits} {options}"));
            scratch.run(&format!("send in {stream}")).exits(0);
            receiver.finish().exits(0);
            scratch.assert_holds("out", &file);
        }
        let _deaf = UdpSocket::bind("127.0.0.1:5000").unwrap();
        scratch
            .run("send in udp://127.0.0.1:5000")
            .exits(0)
            .says("sent 4,096 packets");
    });
}
