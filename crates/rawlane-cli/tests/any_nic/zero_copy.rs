//! A driver that claims zero-copy mode. veth has none, so it copies all the same.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::common::*;
use crate::network::*;

fn with_the_claim(test: impl FnOnce(&Network, &dyn Fn(&str) -> Running)) {
    as_root(|network| {
        let scratch = &network.scratch;
        scratch.write("claim.c", include_bytes!("claims_zero_copy.c"));
        scratch.write("in", &payloads(0..50, 1024));
        network.near_shell("cc -shared -fPIC claim.c -o claim.so");
        test(network, &|arguments| {
            scratch.start_shell(&format!("LD_PRELOAD=./claim.so exec rawlane {arguments}"))
        });
    });
}

#[test]
#[ignore = "XDP needs root"]
fn auto_leaves_a_group_to_its_other_members() {
    with_the_claim(|network, rawlane| {
        let member = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        member.set_reuse_address(true).unwrap();
        member.set_reuse_port(true).unwrap();
        member
            .bind(&GROUP.parse::<SocketAddr>().unwrap().into())
            .unwrap();
        member
            .join_multicast_v4(&[239, 1, 2, 3].into(), &Ipv4Addr::UNSPECIFIED)
            .unwrap();
        let stream = format!("udp://{GROUP} --payload-len 1024");
        let mut receiver = rawlane(&format!("recv {stream} {LAYOUT} --packets 50 -o out"));
        receiver.wait_for_line("listening");
        network.far_rawlane(&format!("send in {stream}")).exits(0);
        receiver.finish().exits(0).says("using the socket back end");
        network.scratch.assert_holds("out", &payloads(0..50, 1024));
        let sent: Vec<_> = (0..50).map(|key| datagram(key, 1024)).collect();
        assert!(receive_all(&UdpSocket::from(member), 50) == sent);
    });
}

#[test]
#[ignore = "XDP needs root"]
fn a_receiver_says_the_mode_that_it_got() {
    with_the_claim(|network, rawlane| {
        let doctor = || String::from_utf8(rawlane("doctor near").finish().stdout).unwrap();
        assert!(doctor().contains("works in copy mode"), "with jumbo frames");
        network.set_mtu(1500);
        assert!(doctor().contains("works in zero-copy mode") && doctor().contains("--backend xdp"));

        let stream = format!("{UNICAST} --payload-len 1024 --backend xdp");
        let mut receiver = rawlane(&format!(
            "recv {stream} {LAYOUT} --packets 50 -o out --report report.json"
        ));
        receiver.wait_for_line("listening");
        network.far_rawlane(&format!("send in {stream}")).exits(0);
        receiver.finish().exits(0).says("XDP runs in copy mode");
        network.scratch.assert_holds("out", &payloads(0..50, 1024));
        let report = network.scratch.ledger("report.json");
        assert_reports(&report, json!({"xdp_mode": "copy", "warnings": []}));
    });
}

#[test]
#[ignore = "XDP needs root"]
fn a_sender_attaches_no_filter() {
    with_the_claim(|network, rawlane| {
        network.set_mtu(1500);
        let cable = network.cable();
        let mut sender = rawlane("send - udp://192.0.2.9:5000 --payload-len 1024 --backend xdp");
        let mut input = sender.stdin();
        std::io::Write::write_all(&mut input, &payload(0, 1024)).unwrap();
        cable.next(|frame| frame.ends_with(&payload(0, 1024)));
        assert!(!network.has_filter());
        drop(input);
        sender.finish().exits(0);
    });
}
