use super::*;
use crate::config::Nic;

#[test]
fn gathers_inline_header_inline_data_and_pointers_across_the_rings_end() {
    let mut rig = Rig::new();
    let (mut tx, mut rx, frame) = (rig.sender(), rig.receiver(), frame());
    tx.data.write(0, &frame);
    let inline_data = [&[0x80, 0, 0, 28], &frame[18..46]].concat();
    let segments = [
        inline_data,
        tx.pointer(46, 4),
        tx.pointer(50, 93),
        tx.pointer(0, 1),
    ];
    // Three blocks each, in a ring of eight.
    for round in 0..6 {
        rx.data.write(0, &[0; 200]);
        rx.post_buffers(1);
        let wqe = tx.send_wqe(&frame[..18], &[&segments[..], &[tx.pointer(1, 1)]].concat());
        rig.post_send(&mut tx, &wqe);
        rig.device.settle();
        assert_eq!(tx.poll().unwrap().wqe(), round * 3);
        let len = rx.poll().unwrap().len();
        assert_eq!(rx.bytes(0, len), [&frame, &frame[..2]].concat());
    }
}

#[test]
fn buffers_are_read_late_and_only_signalled_sends_complete() {
    let mut rig = Rig::new();
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    rx.post_buffers(2);
    tx.data.write(0, &[1; 60]);
    let mut wqe = tx.send_wqe(&[], &[tx.pointer(0, 60)]);
    wqe[11] = 0x04;
    rig.post_send(&mut tx, &wqe);
    tx.data.write(0, &[2; 60]);
    rig.wait();
    assert_eq!(rx.bytes(0, 60), [2; 60]);
    assert_eq!(tx.outcomes(), []);
    rig.send(&mut tx, &frame());
    assert_eq!(tx.poll().unwrap().wqe(), 1);
    rig.said(&[&tx.name("send", 0), "changed before a completion"]);
}

#[test]
fn a_malformed_descriptor_stops_the_queue() {
    type Damage = fn(&mut Vec<u8>);
    let cases: [(Damage, u8, &str); 12] = [
        (|wqe| wqe[2] = 5, OPERATION, "holds index 5"),
        (|wqe| wqe[0] = 1, OPERATION, "opcode modifier is 1"),
        (|wqe| wqe[4] = 1, OPERATION, "names QP"),
        (|wqe| wqe[7] = 0, OPERATION, "from 1 to 63"),
        (|wqe| wqe[7] = 64, OPERATION, "from 1 to 63"),
        (|wqe| wqe[7] = 5, OPERATION, "covers only 1 blocks"),
        (
            |wqe| wqe[7] = 1,
            OPERATION,
            "no room for an Ethernet segment",
        ),
        (|wqe| wqe[3] = 0x0e, OPERATION, "opcode 0x0e"),
        (
            |wqe| wqe[29] = 19,
            OPERATION,
            "no room for its inline header",
        ),
        (
            |wqe| wqe[32] = 0x80,
            OPERATION,
            "no room for its inline data",
        ),
        (|wqe| wqe[35] = 0, PROTECTION, "length 0 means 2 GiB"),
        (|wqe| wqe[35] = 13, LENGTH, "less than an Ethernet header"),
    ];
    for (damage, syndrome, rule) in cases {
        let mut rig = Rig::new();
        let (mut tx, mut rx) = (rig.sender(), rig.receiver());
        rx.post_buffers(1);
        let doorbell = tx.send_wqe(&[], &[tx.pointer(0, 60)]);
        let mut wqe = doorbell.clone();
        wqe[11] = 0;
        damage(&mut wqe);
        tx.write_send(&wqe);
        rig.ring(&tx, &doorbell);
        rig.device.settle();
        rig.said(&[&tx.name("send", 0), rule]);
        assert_eq!(tx.outcomes(), [(SEND_ERROR, syndrome)]);
        assert_eq!(rx.outcomes(), []);
    }
}

#[test]
fn a_failed_queue_flushes_until_it_is_reset_and_its_completions_survive_that() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    let wqe = tx.send_wqe(&[], &[tx.pointer(DATA_LEN - 59, 60)]);
    rig.post_send(&mut tx, &wqe);
    rig.device.settle();
    rig.said(&["are outside lkey"]);
    rig.send(&mut tx, &frame());
    rig.said(&[&tx.name("send", 1), "after a fatal error"]);
    assert!(rig.modify(&tx, &[QpState::Rts]).is_err());
    rig.said(&["from SQE to RTS"]);

    rig.modify(&tx, &[QpState::Reset]).unwrap();
    tx.sent = 0;
    tx.records.write(0, &[0; 8]);
    let mut tx = rig.start(tx);
    rig.said(&[
        &format!("note: QP {:#x}: CQE 0 of CQ {:#x}", tx.qp, tx.cq),
        "purges no CQ",
    ]);
    rig.send(&mut tx, &frame());
    assert_eq!(
        tx.outcomes(),
        [(SEND_ERROR, PROTECTION), (SEND_ERROR, FLUSHED), SENT]
    );
}

#[test]
fn a_key_is_checked_when_the_frame_is_read() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    let wqe = tx.send_wqe(&[], &[tx.pointer(0, 60)]);
    rig.post_send(&mut tx, &wqe);
    let (context, port) = rig.at(&tx);
    context.deregister(port, tx.key).unwrap();
    rig.device.settle();
    rig.said(&[&tx.name("send", 0), "is stale"]);
    assert_eq!(tx.outcomes(), [(SEND_ERROR, PROTECTION)]);
}

#[test]
fn a_descriptor_that_no_completion_covers_may_not_be_overwritten() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    for _ in 0..=WQES {
        let mut wqe = tx.send_wqe(&[], &[tx.pointer(0, 60)]);
        wqe[11] = 0;
        rig.post_send(&mut tx, &wqe);
        rig.device.settle();
    }
    rig.said(&[&tx.name("send", WQES), "9 blocks are outstanding"]);
    assert_eq!(tx.outcomes(), [(SEND_ERROR, OPERATION)]);
}

#[test]
fn the_record_alone_sends_nothing() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    let wqe = tx.send_wqe(&[], &[tx.pointer(0, 60)]);
    tx.write_send(&wqe);
    rig.wait();
    rig.said(&[&tx.name("send", 0), "no doorbell"]);
    assert_eq!(tx.outcomes(), []);
    rig.ring(&tx, &wqe);
    rig.wait();
    assert_eq!(tx.outcomes(), [SENT]);
}

#[test]
fn a_doorbell_that_is_early_or_wrong_is_ignored() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    let wqe = tx.send_wqe(&[], &[tx.pointer(0, 60)]);
    rig.ring(&tx, &wqe);
    rig.device.settle();
    rig.said(&["write the record first"]);
    tx.write_send(&wqe);
    rig.ring(&tx, &[0, 0, 0, 0x0a, 9, 9, 9, 3]);
    rig.device.settle();
    rig.said(&["names QP 0x90909"]);
    assert_eq!(tx.outcomes(), []);
}

#[test]
fn nothing_is_sent_before_rts() {
    let mut rig = Rig::new();
    let mut tx = rig.try_end(64, |_| {}).unwrap();
    rig.modify(&tx, &[QpState::Init, QpState::Rtr]).unwrap();
    let wqe = tx.send_wqe(&[], &[tx.pointer(0, 60)]);
    rig.post_send(&mut tx, &wqe);
    rig.modify(&tx, &[QpState::Rts]).unwrap();
    rig.device.settle();
    rig.said(&[&tx.name("send", 0), "before RTS"]);
    assert_eq!(tx.outcomes(), []);
}

#[test]
fn a_connectx_4_needs_18_bytes_inline() {
    let mut rig = Rig::with(Config {
        nic: Nic::Cx4,
        ..Config::default()
    });
    let mut tx = rig.sender();
    for len in [18, 17] {
        let wqe = tx.send_wqe(&frame()[..len], &[tx.pointer(0, 60)]);
        rig.post_send(&mut tx, &wqe);
    }
    rig.device.settle();
    rig.said(&[&tx.name("send", 1), "17 header bytes are inline"]);
    assert_eq!(tx.outcomes(), [SENT, (SEND_ERROR, OPERATION)]);
}

#[test]
fn short_frames_are_padded_and_long_ones_dropped() {
    let mut rig = Rig::new();
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    rx.data.write(0, &[0xff; 64]);
    rx.post_buffers(4);
    rig.send(&mut tx, &[7; 20]);
    assert_eq!(rx.poll().unwrap().len(), 60);
    assert_eq!(rx.bytes(19, 42), [&[7][..], &[0; 40], &[0xff]].concat());
    for frame in [udp(1, &[0; 8972]), tagged_udp6(1, &[0; 8952])] {
        rig.send(&mut tx, &frame);
        assert_eq!(rx.poll().unwrap().len(), frame.len());
    }
    rig.send(&mut tx, &udp(1, &[0; 8973]));
    rig.said(&[&tx.name("send", 3), "MTU of 9000"]);
    assert_eq!((tx.outcomes(), rx.outcomes()), (vec![SENT; 4], vec![]));
}

#[test]
fn checksums_are_filled_in_as_asked() {
    let mut rig = Rig::new();
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    for (right, request, fields) in [
        (frame(), 0xc0, &[24, 40][..]),
        (frame(), 0x40, &[24]),
        (frame(), 0x80, &[40]),
        (tagged_udp6(1, b"odd"), 0xc0, &[64]),
    ] {
        tx.data.write(0, &right);
        fields
            .iter()
            .for_each(|&at| tx.data.write(at, &[0xab, 0xcd]));
        let mut wqe = tx.send_wqe(&[], &[tx.pointer(0, right.len())]);
        wqe[20] = request;
        rx.post_buffers(1);
        rig.post_send(&mut tx, &wqe);
        rig.device.settle();
        assert_eq!(rx.bytes(0, right.len()), right);
    }
}

#[test]
fn random_descriptors_and_frames_do_no_harm() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rig = Rig::new();
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    for _ in 0..5000 {
        let mut frame = if random.bool() {
            frame()
        } else {
            tagged_udp6(1, &[0; 30])
        };
        let mut wqe = tx.send_wqe(&[], &[tx.pointer(0, random.usize(14..frame.len()))]);
        let doorbell = wqe.clone();
        wqe[20] = 0xc0;
        for _ in 0..3 {
            frame[random.usize(12..70)] = random.u8(..);
        }
        wqe[random.usize(12..48)] = random.u8(..);
        wqe[7] = random.u8(2..5);
        tx.data.write(0, &frame);
        tx.write_send(&wqe);
        rig.ring(&tx, &doorbell);
        rx.post_buffers(usize::from(WQES - rx.posted.wrapping_sub(rx.polled as u16)));
        rig.device.inject(&frame[..random.usize(..frame.len())]);

        let (sent, received) = (tx.outcomes(), rx.outcomes());
        let complained = rig.lines.try_iter().count() > 0;
        assert_eq!(sent.len(), 1);
        assert_eq!(received.len(), if complained { 1 } else { 2 });
        rig.modify(&tx, &[QpState::Reset]).unwrap();
        tx.sent = 0;
        tx.records.write(0, &[0; 8]);
        tx = rig.start(tx);
    }
}
