//! Sockets, XDP and `auto` on Debian's kernels and real drivers. `scripts/test-kernels` boots them.

#[path = "../common/mod.rs"]
mod common;
mod rig;

use std::net::UdpSocket;

use rawlane::{Backend, Device, XdpMode, datagrams, frames};
use serde_json::{Value, json};

use common::{LAYOUT, assert_reports};
use rig::Card::{E1000e, Veth, Virtio, Vmxnet3};
use rig::Rig;
use rig::User::{Capable, Root};

#[track_caller]
fn assert_mentions(value: &Value, text: &str) {
    assert!(value.to_string().contains(text), "no {text:?} in {value}");
}

fn every_back_end_gives_the_same_bytes(user: rig::User) {
    let rig = Rig::on(Virtio);
    for (backend, used) in [("socket", "socket"), ("xdp", "xdp"), ("auto", "socket")] {
        for (address, len) in [(rig.unicast(), 64), (rig.group(), 1024), (rig.ipv6(), 1400)] {
            let report = rig.transfer(user, backend, &address, len);
            // What misses the filter still comes, but with a warning.
            assert_reports(&report, json!({"backend": used, "warnings": []}));
        }
    }
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn every_back_end_works_as_root() {
    every_back_end_gives_the_same_bytes(Root);
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn every_back_end_works_with_the_manuals_capabilities() {
    every_back_end_gives_the_same_bytes(Capable);
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn each_driver_gets_the_mode_that_doctor_foretells() {
    let on_vmxnet3 = if rig::is_linux_6_1() {
        "generic"
    } else {
        "copy"
    };
    for (card, mode) in [
        (Virtio, "copy"),
        (Vmxnet3, on_vmxnet3),
        (E1000e, "generic"),
        (Veth, "copy"),
    ] {
        let rig = Rig::on(card);
        let report = rig.transfer(Capable, "xdp", &rig.unicast(), 1024);
        assert_reports(&report, json!({"xdp_mode": mode}));
        // Our own reset of the link, before `listening`, has lost nothing.
        let warnings = report["warnings"].as_array().unwrap();
        assert_eq!(warnings.len(), usize::from(mode == "generic"), "{report}");
        let finding = rig.diagnosis(Capable, &rig.name);
        assert_eq!(finding["severity"], "ok");
        match rig::is_linux_6_1() {
            true => assert_mentions(&finding, "only Linux 6.3"),
            false => assert_mentions(&finding, &format!("in {mode} mode")),
        }
    }
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn auto_takes_xdp_on_veth_unless_that_has_vlans() {
    let mut rig = Rig::on(Veth);
    for user in [Root, Capable] {
        let report = rig.transfer(user, "auto", &rig.unicast(), 1024);
        assert_reports(&report, json!({"backend": "xdp", "xdp_mode": "copy"}));
    }
    rig.add_vlan();
    for address in [&rig.unicast(), "udp://10.7.0.1:5000"] {
        let report = rig.transfer(Root, "auto", address, 1024);
        assert_reports(&report, json!({"backend": "socket", "warnings": []}));
    }
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn auto_does_not_reset_the_link() {
    let mut rig = Rig::on(Vmxnet3);
    // A socket is then the slower.
    rig.change("ethtool -K NAME gro off", "ethtool -K NAME gro on");
    let before = rig.carrier_changes();
    let report = rig.transfer(Root, "auto", &rig.unicast(), 1024);
    assert_eq!(
        (&report["backend"], &rig.carrier_changes()),
        (&json!("socket"), &before)
    );
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn frames_on_a_device_of_autos_choice_do_not_reset_the_link() {
    let rig = Rig::on(Vmxnet3);
    let before = rig.carrier_changes();
    let device = Device::open(&rig.name, Backend::Auto).unwrap();
    let mut receiver = frames::Receiver::builder(&device).build().unwrap();
    receiver
        .join(frames::Filter::udp(rig.unicast().parse().unwrap()))
        .unwrap();
    assert_eq!(device.xdp_mode(), Some(XdpMode::Generic));
    rig.send(Root, 64, &rig.unicast());
    let mut count = 0;
    while count < rig::PACKETS as usize {
        let batch = receiver.recv_timeout(std::time::Duration::from_secs(20));
        count += batch.unwrap().unwrap().len();
    }
    drop(receiver);
    assert_eq!((device.xdp_mode(), rig.carrier_changes()), (None, before));
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn a_start_that_is_refused_does_not_reset_the_link() {
    let rig = Rig::on(Vmxnet3);
    let before = rig.carrier_changes();
    let recv = format!("recv {} {LAYOUT} --backend xdp -o out", rig.unicast());
    let holder = UdpSocket::bind("0.0.0.0:5000").unwrap();
    rig.start(Root, &recv).finish().exits(1).says("in use");
    let device = Device::open(&rig.name, Backend::Xdp).unwrap();
    let spread = datagrams::Receiver::builder(&device).spread(rig.unicast().parse().unwrap(), 2);
    assert!(spread.unwrap_err().to_string().contains("in use"));
    drop(holder);
    let without_memory =
        format!("ulimit -l 64; exec setpriv --bounding-set -ipc_lock rawlane {recv}");
    rig.scratch
        .shell(&without_memory)
        .exits(1)
        .says("ulimit -l");
    assert_eq!(rig.carrier_changes(), before);

    // The count does show a reset.
    rig.start(Root, &format!("{recv} --duration 1ms")).finish();
    assert_eq!(rig.carrier_changes() == before, rig::is_linux_6_1());
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn a_vlans_packets_go_to_its_interface_and_not_to_its_parent() {
    let mut rig = Rig::on(Virtio);
    rig.add_vlan();
    let on_vlan = format!("{} --interface tagged", rig.group());
    let tagged = rig.listen(Root, "tagged", &format!("{on_vlan} --backend socket"));
    let parent = rig.listen(Root, "parent", &format!("{} --backend xdp", rig.group()));
    rig.send(Root, 64, &on_vlan);
    rig.finish(tagged, "tagged", 64);
    rig.send(Root, 1024, &rig.group());
    rig.finish(parent, "parent", 1024);
    let report = rig.transfer(Capable, "xdp", &on_vlan, 1024);
    assert_reports(&report, json!({"warnings": []}));
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn a_card_that_removes_tags_is_named_with_a_fix_that_works() {
    let mut rig = Rig::on(Veth);
    rig.add_vlan();
    let fix = "ethtool -K veth rxvlan off";
    for interface in ["veth", "tagged"] {
        assert_eq!(rig.diagnosis(Root, interface)["fix"], format!("sudo {fix}"));
    }
    let report = rig.transfer(Root, "xdp", &rig.unicast(), 64);
    assert_mentions(&report["warnings"], fix);

    // On veth it is the sender that keeps the tag out of the frame; XDP's does not.
    rig.change(fix, "ethtool -K NAME rxvlan on");
    assert_eq!(rig.diagnosis(Root, "tagged")["severity"], "ok");
    let report = rig.transfer(Root, "xdp", "udp://10.7.0.1:5000", 64);
    assert_reports(&report, json!({"warnings": []}));
}

#[test]
#[ignore = "needs scripts/test-kernels"]
fn jumbo_frames_come_from_the_first_on_or_doctor_says_why_not() {
    let mut rig = Rig::on(Virtio);
    rig.set_mtu(9000);
    // After this, the driver's ring is full of buffers that have no room for XDP.
    for backend in ["socket", "auto"] {
        rig.transfer(Capable, backend, &rig.unicast(), 8192);
    }
    let finding = rig.diagnosis(Capable, &rig.name);
    if rig::is_linux_6_1() {
        assert_mentions(&finding, "needs Linux 6.6");
        let recv = format!("recv {} {LAYOUT} --backend xdp -o out", rig.unicast());
        rig.start(Capable, &recv)
            .finish()
            .exits(1)
            .says("needs Linux 6.6");
    } else {
        let report = rig.transfer(Root, "xdp", &rig.unicast(), 8192);
        assert_reports(&report, json!({"xdp_mode": "generic"}));
        assert_mentions(&finding, "in generic mode");
    }
}
