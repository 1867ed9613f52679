use super::*;
use crate::config::{HOST_MAC, PEER_MAC};
use crate::sys::{EEXIST, EINVAL, ENOMEM, EOPNOTSUPP};
use crate::wire::{Origin, Route, to_hub};

type Spec = (u32, Vec<u8>);
const DONT_TRAP: u32 = 2;

/// A spec whose filter of `len` bytes asks for `value` at `at`.
fn spec(kind: u32, len: usize, at: usize, value: &[u8], mask: &[u8]) -> Spec {
    let mut body = vec![0; 2 * len];
    body[at..][..value.len()].copy_from_slice(value);
    body[len + at..][..value.len()].copy_from_slice(&mask[..value.len()]);
    (kind, body)
}

fn exact(kind: u32, len: usize, at: usize, value: &[u8]) -> Spec {
    spec(kind, len, at, value, &[0xff; 16])
}

fn to_port(port: u16) -> Spec {
    exact(0x41, 4, 0, &port.to_be_bytes())
}

fn tag(tag: u32) -> Spec {
    (0x1000, [tag.to_ne_bytes(), [0; 4]].concat())
}

/// Which of these flows, each on its own queue, get the usual frame.
fn takers<const N: usize>(flows: [(u16, u32, Vec<Spec>); N]) -> [usize; N] {
    let mut rig = Rig::new();
    let mut ends = flows.map(|(priority, flags, specs)| {
        let mut end = rig.sender();
        rig.flow(&end, priority, flags, &specs).unwrap();
        end.post_buffers(2);
        end
    });
    rig.device.inject(&frame());
    ends.each_mut().map(|end| end.outcomes().len())
}

#[test]
fn every_field_matches_under_its_mask() {
    let mut tcp = Vec::new();
    let builder = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([1; 4], [2; 4], 9);
    builder.tcp(4000, 5000, 1, 1).write(&mut tcp, &[]).unwrap();
    let frames = [frame(), tagged_udp6(5001, &[]), tcp];
    for (spec, expected) in [
        (exact(0x20, 16, 0, &GROUP_MAC), [1, 1, 0]),
        (exact(0x20, 16, 6, &[2; 6]), [0, 0, 1]),
        (exact(0x20, 16, 12, &[0x86, 0xdd]), [0, 1, 0]),
        (spec(0x20, 16, 14, &[0, 7], &[0x0f, 0xff]), [0, 1, 0]),
        (spec(0x20, 16, 14, &[0, 0], &[0x0f, 0xff]), [0, 0, 0]),
        (exact(0x30, 8, 0, &[]), [1, 0, 1]),
        (exact(0x30, 8, 4, &GROUP), [1, 0, 0]),
        (
            spec(0x30, 8, 0, &[192, 0, 2, 77], &[255, 255, 255, 0]),
            [1, 0, 0],
        ),
        (exact(0x30, 12, 10, &[9]), [0, 0, 1]),
        (exact(0x31, 40, 16, &[2; 16]), [0, 1, 0]),
        (exact(0x31, 40, 0, &[2; 16]), [0, 0, 0]),
        (to_port(5000), [1, 0, 0]),
        (spec(0x41, 4, 0, &[0x13, 0x88], &[0xff, 0xfe]), [1, 1, 0]),
        (exact(0x40, 4, 2, &4000_u16.to_be_bytes()), [0, 0, 1]),
    ] {
        let mut rig = Rig::new();
        let mut rx = rig.sender();
        rig.flow(&rx, 0, 0, std::slice::from_ref(&spec)).unwrap();
        rx.post_buffers(3);
        let taken = frames.each_ref().map(|frame| {
            rig.device.inject(frame);
            rx.outcomes().len()
        });
        assert_eq!(taken, expected, "{spec:x?}");
    }
}

#[test]
fn the_lowest_priority_keeps_the_frame_unless_it_does_not_trap() {
    let rule = || vec![to_port(5000)];
    assert_eq!(takers([(3, 0, rule()), (2, 0, rule())]), [0, 1]);
    assert_eq!(
        takers([
            (3, 0, rule()),
            (2, DONT_TRAP, rule()),
            (4, DONT_TRAP, rule())
        ]),
        [1, 1, 0]
    );
}

#[test]
fn identical_rules_deliver_to_all_and_overlapping_ones_to_one() {
    let rule = || vec![to_port(5000)];
    assert_eq!(
        takers([(0, 0, rule()), (0, 0, vec![]), (0, 0, rule())]),
        [1, 0, 1]
    );
}

#[test]
fn multicast_rules_come_last() {
    let group = || exact(0x30, 8, 4, &GROUP);
    let other = || (15, 0, vec![to_port(5000)]);
    assert_eq!(takers([(0, 0, vec![group()]), other()]), [0, 1]);
    assert_eq!(
        takers([(0, 0, vec![exact(0x20, 16, 0, &[]), group()]), other()]),
        [1, 0]
    );
}

#[test]
fn a_tag_takes_the_place_of_the_qp_number() {
    let mut rig = Rig::new();
    let mut rx = rig.sender();
    rig.flow(&rx, 0, 0, &[to_port(1), tag(0xab_cdef)]).unwrap();
    rig.flow(&rx, 0, 0, &[to_port(2)]).unwrap();
    rx.post_buffers(2);
    for (port, expected) in [(1, 0xab_cdef), (2, rx.qp)] {
        rig.device.inject(&udp(port, &[]));
        assert_eq!(be32(&rx.poll().unwrap().0, 56), expected);
    }
}

#[test]
fn bad_flows_are_refused() {
    let mut rig = Rig::new();
    let rx = rig.sender();
    rig.flow(&rx, 0, 0, &[to_port(1), tag(1)]).unwrap();
    let ipv6_type = exact(0x20, 16, 12, &[0x86, 0xdd]);
    for (priority, specs, errno, rule) in [
        (16, vec![], ENOMEM, "priority 16"),
        (0, vec![to_port(1), tag(2)], EEXIST, "another tag"),
        (0, vec![tag(1 << 24)], EINVAL, "24 bits"),
        (
            0,
            vec![ipv6_type, exact(0x30, 8, 0, &[])],
            EINVAL,
            "contradict",
        ),
        (0, vec![exact(0x50, 4, 0, &[])], EOPNOTSUPP, "spec 0x50"),
    ] {
        assert_eq!(rig.flow(&rx, priority, 0, &specs), Err(errno));
        rig.said(&[&format!("QP {:#x}", rx.qp), rule]);
    }
}

#[test]
fn only_a_flow_brings_frames() {
    let mut rig = Rig::new();
    let mut rx = rig.sender();
    rx.post_buffers(3);
    rig.device.inject(&frame());
    let flow = rig.flow(&rx, 0, 0, &[]).unwrap();
    rig.device.inject(&frame());
    let (context, port) = rig.at(&rx);
    context.destroy_flow(port, flow).unwrap();
    rig.device.inject(&frame());
    assert_eq!((rx.outcomes(), rig.drops()), (vec![RECEIVED], 0));
}

#[test]
fn a_context_hears_itself_only_if_it_asks() {
    for (multicast, expected) in [(false, vec![SENT]), (true, vec![SENT, RECEIVED])] {
        let mut rig = Rig::new();
        let end = rig
            .try_end(64, |qp| qp.loopback.multicast = multicast)
            .unwrap();
        let mut end = rig.start(end);
        rig.device.count_loopback_users();
        rig.flow(&end, 0, 0, &[]).unwrap();
        end.post_buffers(1);
        rig.send(&mut end, &frame());
        assert_eq!(end.outcomes(), expected);
    }
}

#[test]
fn an_injected_frame_stays_in_its_process() {
    let mut rig = Rig::new();
    let mut other = rig.another_process();
    let (mut far, mut near) = (other.receiver(), rig.receiver());
    far.post_buffers(1);
    near.post_buffers(1);
    rig.device.inject(&frame());
    other.device.settle();
    assert_eq!((near.outcomes(), far.outcomes()), (vec![RECEIVED], vec![]));
}

#[test]
fn a_trapping_rule_steals_from_the_hosts_kernel_only() {
    let mut rig = Rig::new();
    let (rx, _second_context) = (rig.sender(), rig.sender());
    rig.flow(&rx, 0, 0, &[to_port(1)]).unwrap();
    rig.flow(&rx, 0, DONT_TRAP, &[to_port(2)]).unwrap();
    let mut kernels = |mac: [u8; 6], port, origin| {
        let frame = [&mac, &udp(port, &[])[6..]].concat();
        let switch = &mut rig.device.port.switch;
        switch.steer(&frame, origin, &mut Route::default())
    };
    let verbs = Origin::Context(0);
    assert_eq!(kernels(GROUP_MAC, 1, verbs), to_hub::PEER);
    assert_eq!(kernels(GROUP_MAC, 2, verbs), to_hub::HOST | to_hub::PEER);
    assert_eq!(kernels(GROUP_MAC, 3, Origin::Host), to_hub::PEER);
    assert_eq!(kernels(HOST_MAC, 1, Origin::Peer), 0);
    assert_eq!(kernels(HOST_MAC, 3, Origin::Peer), to_hub::HOST);
    assert_eq!(kernels(PEER_MAC, 3, verbs), to_hub::PEER);
}
