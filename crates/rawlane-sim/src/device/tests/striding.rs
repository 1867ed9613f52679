use super::*;
use crate::device::{Strides, WqRequest, WqState};

/// A hash QP before a ring of two descriptors, each of 512 strides of 64 bytes.
fn striding(rig: &mut Rig) -> (End, u32) {
    let mut end = rig.try_end(64, |request| request.receive_wqes = 0).unwrap();
    let (ring, record) = (leak_for_test(4096), leak_for_test(4096));
    let (context, port) = rig.at(&end);
    let request = WqRequest {
        user_handle: 0,
        pd: end.pd,
        cq: end.cq,
        user_index: USER_INDEX,
        record: record.0,
        ring: ring.0,
        wqes: 2,
        wqe_shift: 5,
        strides: Some(Strides {
            log_len: 6,
            log_count: 9,
        }),
        strips_vlan: false,
        pads: false,
    };
    let wq = context.create_wq(port, request).unwrap();
    context.modify_wq(port, wq, WqState::Rdy).unwrap();
    let hasher = crate::wire::hash::Hasher {
        fields: 0,
        key: [0; 40],
    };
    let spread = Some((context.create_table(port, vec![wq]).unwrap(), hasher));
    end.qp = (context.create_qp(
        port,
        QpRequest {
            pd: end.pd,
            spread,
            ..QpRequest::default()
        },
    ))
    .unwrap();
    rig.flow(&end, 0, 0, &[]).unwrap();
    (0..2).for_each(|wqe| {
        ring.1
            .write(32 * wqe + 16, &end.pointer(wqe << 15, 1 << 15))
    });
    record.1.write(0, &2_u32.to_be_bytes());
    (end, wq)
}

/// Three fit in a descriptor, with 141 strides each.
fn jumbo() -> Vec<u8> {
    udp(5000, &[1; 8958])
}

#[test]
fn a_ring_that_stays_empty_after_a_filler_is_told_so() {
    let mut rig = Rig::new();
    let (mut rx, wq) = striding(&mut rig);
    (0..6).for_each(|_| rig.device.inject(&jumbo()));
    rig.wait();
    rig.device.inject(&jumbo());
    rig.wait();
    rig.said(&[
        &format!("note: WQ {wq:#x}, receive WQE 1"),
        "a filler's strides count",
    ]);
    assert_eq!((rx.outcomes().len(), rig.drops()), (8, 1));
}

#[test]
fn minis_keep_the_strides_and_the_filler() {
    let mut rig = Rig::with(Config {
        block_len: 64,
        ..Config::default()
    });
    let mut tx = rig.sender();
    rig.compression = Some(MiniFormat::ChecksumAndStride);
    let (rx, _) = striding(&mut rig);
    tx.data.write(0, &jumbo());
    for _ in 0..4 {
        let wqe = tx.send_wqe(&[], &[tx.pointer(0, 9000)]);
        rig.post_send(&mut tx, &wqe);
    }
    rig.device.settle();
    let mut slots = [0; 128];
    rx.cq_ring.read(0, &mut slots);
    assert_eq!((slots[63], be32(&slots, 44)), (0x2c, 5));
    let words: Vec<_> = (64..104).step_by(4).map(|at| be32(&slots, at)).collect();
    let (packet, filler) = (141 << 16 | 9000, 1 << 31 | 89 << 16);
    assert_eq!(
        words,
        [0, packet, 141, packet, 282, packet, 423, filler, 0, packet]
    );
}
