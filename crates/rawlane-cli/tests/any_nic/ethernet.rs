//! Streams of raw Ethernet through a packet socket and XDP.

use rawlane::Backend;
use serde_json::json;

use crate::common::raw::{self, LOCAL, TALKER};
use crate::common::*;
use crate::network::{Network, as_anyone};

on_both!(a_stream_crosses_a_cable_with_its_tag);

fn a_stream_crosses_a_cable_with_its_tag(network: &Network, backend: Backend) {
    let (scratch, name) = (&network.scratch, backend.name());
    let stream = format!("0xAEFE/02:00:00:00:00:77 --format ecpri --vlan 7 --backend {name}");
    scratch.write("in", &payloads(0..60, 1000));
    let receiver = scratch.listen(&format!("eth://near/{stream} --packets 60"));
    assert!(
        network
            .near_shell("ip -d link show near")
            .contains("promiscuity 1")
    );
    let send = format!("send in eth://far/{stream} --payload-len 1000");
    network.far_rawlane(&send).exits(0);
    receiver.finish().exits(0);
    scratch.assert_holds("out", &scratch.read("in"));
    let expected = json!({"backend": name, "received": 60, "host_drops": 0});
    assert_reports(&scratch.ledger("report.json"), expected);
}

on_both!(frames_with_two_tags_or_a_service_tag_are_taken);

fn frames_with_two_tags_or_a_service_tag_are_taken(network: &Network, backend: Backend) {
    let (scratch, name) = (&network.scratch, backend.name());
    scratch.write("in", &raw::pcap(&raw::with_other_tags(160, 100)));
    for (vlan, packets) in [("", 160), ("--vlan 7", 120)] {
        let options = format!("{LAYOUT} --backend {name} {vlan} --packets {packets} --force");
        let receiver = scratch.listen(&format!("eth://near/0x88B5 {options}"));
        (network.far_rawlane("send in eth://far --backend socket")).exits(0);
        receiver.finish().exits(0);
        scratch.assert_holds("out", &payloads(0..packets, 100));
    }
}

#[test]
fn a_packet_socket_takes_only_its_frames_and_records_an_interface_with_its_tags() {
    as_anyone(|network| {
        let scratch = &network.scratch;
        crate::network::stay_on_this_core();
        let frames = [
            raw::usual(Some(8), LOCAL, &datagram(0, 4)),
            raw::usual(None, LOCAL, &datagram(0, 4)),
            raw::usual(Some(7), LOCAL + 1, &datagram(0, 4)),
            raw::frame([TALKER, TALKER], Some(7), LOCAL, &datagram(0, 4)),
            raw::usual(Some(7), LOCAL, &datagram(1, 4)),
            // With a second tag behind the first.
            raw::usual(
                Some(7),
                0x8100,
                &[&[0, 9, 0x88, 0xb5], &*datagram(2, 4)].concat(),
            ),
        ];
        scratch.write("in", &raw::pcap(&frames));
        let options = format!("--vlan 7 {LAYOUT} --payload-len 4 --packets 2");
        let receiver = scratch.listen(&format!("eth://near/0x88B5/91:e0:f0:00:fe:00 {options}"));
        let mut recorder = scratch.start("recv eth://near -o all.pcapng");
        recorder.wait_for_line("listening");
        let mut inspector = scratch.start("inspect eth://near/0x88B6 --packets 1 >&2");
        inspector.wait_for_line("listening");
        network
            .far_rawlane("send in eth://far --backend socket")
            .exits(0);
        receiver.finish().exits(0);
        scratch.assert_holds("out", &payloads(1..3, 4));
        let expected = json!({"backend": "socket", "received": 2, "host_drops": 0});
        assert_reports(&scratch.ledger("report.json"), expected);
        (inspector.finish().exits(0)).says("rawlane recv eth://near/0x88B6/91:e0:f0:00:fe:00 ");

        scratch.run("send in eth://near --backend socket").exits(0);
        recorder.signal("INT");
        recorder.finish().exits(0);
        let mut recorded = raw::frames_in(scratch, "all.pcapng");
        recorded.retain(|frame| frame[6..12] == TALKER);
        assert_eq!(recorded, [frames.clone(), frames].concat());
    });
}

#[test]
fn what_cannot_be_had_is_refused_with_its_fix() {
    as_anyone(|network| {
        network.scratch.write("in", &[1; 100]);
        for (command, fix) in [
            (
                "rawlane recv eth://nowhere/0x88B5 --unkeyed -o out",
                "after eth://: lo, near",
            ),
            (
                "rawlane recv eth://0x88B5 --unkeyed -o out",
                "names no interface",
            ),
            (
                "rawlane recv eth://near --interface lo --unkeyed -o out",
                "leave out --interface",
            ),
            (
                "rawlane recv eth://near --backend xdp -o out.pcapng",
                "use --backend socket",
            ),
            (
                "rawlane recv eth://near --format ecpri --threads 2 -o out",
                "leave out --threads",
            ),
            (
                "rawlane send in eth://near/0x88B5 --payload-len 9000",
                "mtu 9008",
            ),
            (
                "rawlane send in eth://near/0x88B5 --ttl 2",
                "leave out --ttl",
            ),
            (
                "rawlane send in eth://near/0x88B5 --vlan-priority 3",
                "give --vlan too",
            ),
            (
                "rawlane send in eth://near/0x88B5 --sdp a.sdp",
                "leave out --sdp",
            ),
            (
                "setpriv --bounding-set -net_raw rawlane recv eth://near -o out.pcapng",
                "CAP_NET_RAW",
            ),
        ] {
            let refused = network.scratch.shell(command).says(fix);
            assert!(!refused.status.success(), "{command}");
        }
    });
}
