use super::*;
use crate::config::{Feature, Nic};

fn empw(end: &End, inline_header: &[u8], packets: &[Vec<u8>]) -> Vec<u8> {
    let mut wqe = end.send_wqe(inline_header, packets);
    wqe[3] = 0x29;
    wqe
}

/// Gives each of the next frames 200 bytes of its own.
fn post_slots(rx: &mut End, count: usize) {
    (0..count).for_each(|slot| rx.post_receive(&[rx.pointer(200 * slot, 200)]));
}

fn received(rx: &mut End) -> Vec<Vec<u8>> {
    let lens: Vec<_> = std::iter::from_fn(|| Some(rx.poll()?.len())).collect();
    (lens
        .iter()
        .enumerate()
        .map(|(slot, &len)| rx.bytes(200 * slot, len)))
    .collect()
}

#[test]
fn dpdks_descriptor_sends_its_inline_packets_and_then_its_pointers() {
    /// As DPDK 22.11 wrote it: three packets inline. Two pointers follow.
    const START: &str = "0000002900010712000000040000000000000000000000000000000000000000\
        8000003c02000000000102000000000908004500002e0000400001110000c000\
        0209c00002011234b798001a00002a2b2c2d2e2f303132333435363738393a3b\
        800000430200000000010200000000090800450000350000400001110000c000\
        0209c00002011234b798002100002b2c2d2e2f303132333435363738393a3b3c\
        3d3e3f404142430000000000000000008000004a020000000001020000000009\
        08004500003c0000400001110000c0000209c00002011234b798002800002c2d\
        2e2f303132333435363738393a3b3c3d3e3f404142434445464748494a4b0000";
    let mut rig = Rig::new();
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    let byte = |at| u8::from_str_radix(&START[at..at + 2], 16).unwrap();
    let mut wqe: Vec<_> = (0..START.len()).step_by(2).map(byte).collect();
    wqe[4..7].copy_from_slice(&tx.qp.to_be_bytes()[1..]);
    wqe.extend([tx.pointer(0, 81), tx.pointer(1, 88)].concat());
    tx.data.write(0, &frame());
    post_slots(&mut rx, 5);
    rig.post_send(&mut tx, &wqe);
    rig.device.settle();
    let frame = frame();
    let expected = [
        &wqe[36..96],
        &wqe[100..167],
        &wqe[180..254],
        &frame[..81],
        &frame[1..89],
    ];
    assert_eq!(received(&mut rx), expected);
    // It asks for a completion only on the first error.
    assert_eq!(tx.outcomes(), []);
}

#[test]
fn every_packet_gets_its_checksums_and_one_completion_covers_them_across_the_rings_end() {
    let mut rig = Rig::new();
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    let frames: Vec<_> = (0..7)
        .map(|n| udp(5000, &vec![n; 20 + usize::from(n)]))
        .collect();
    let mut pointers = Vec::new();
    for (slot, frame) in frames.iter().enumerate() {
        tx.data.write(200 * slot, frame);
        [24, 40]
            .iter()
            .for_each(|at| tx.data.write(200 * slot + at, &[0; 2]));
        pointers.push(tx.pointer(200 * slot, frame.len()));
    }
    // Three blocks each, in a ring of eight.
    for round in 0..6 {
        post_slots(&mut rx, 7);
        let mut wqe = empw(&tx, &[], &pointers);
        wqe[20] = 0xc0;
        rig.post_send(&mut tx, &wqe);
        rig.device.settle();
        assert_eq!(received(&mut rx), frames);
        let cqe = tx.poll().unwrap();
        assert_eq!(
            (cqe.wqe(), cqe.0[56], tx.outcomes()),
            (3 * round, 0x29, vec![])
        );
    }
}

#[test]
fn a_bad_multi_packet_send_stops_the_queue_where_it_goes_wrong() {
    let with = |nic, missing| Config {
        nic,
        missing,
        ..Config::default()
    };
    let sound = Config::default();
    for (config, header_len, lens, syndrome, rule, sent) in [
        (with(Nic::Cx4, 0), 0, &[60][..], OPERATION, "has no eMPW", 0),
        (
            with(Nic::Cx5, 1 << Feature::Empw as u8),
            0,
            &[60],
            OPERATION,
            "has no eMPW",
            0,
        ),
        (sound, 18, &[60], OPERATION, "only whole packets", 0),
        (sound, 0, &[], OPERATION, "no room for a packet", 0),
        (sound, 0, &[60, 8, 60], LENGTH, "is a whole packet", 1),
        (sound, 0, &[60, 60, 0], PROTECTION, "length 0", 2),
    ] {
        let mut rig = Rig::with(config);
        let (mut tx, mut rx) = (rig.sender(), rig.receiver());
        rx.post_buffers(4);
        let pointers: Vec<_> = lens.iter().map(|&len| tx.pointer(0, len)).collect();
        let wqe = empw(&tx, &frame()[..header_len], &pointers);
        rig.post_send(&mut tx, &wqe);
        rig.device.settle();
        rig.said(&[&tx.name("send", 0), rule]);
        assert_eq!(tx.outcomes(), [(SEND_ERROR, syndrome)]);
        assert_eq!(rx.outcomes().len(), sent);
    }
}
