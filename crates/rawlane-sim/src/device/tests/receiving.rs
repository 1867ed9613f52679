use super::*;

#[test]
fn scatters_in_order_and_touches_nothing_else() {
    let mut rig = Rig::new();
    let (mut rx, frame) = (rig.receiver(), frame());
    let pieces = [(300, 14), (200, 28), (0, 100), (400, 50)];
    rx.post_receive(&pieces.map(|(at, len)| rx.pointer(at, len)));
    rig.device.inject(&frame);
    let mut expected = vec![0; 500];
    expected[300..314].copy_from_slice(&frame[..14]);
    expected[200..228].copy_from_slice(&frame[14..42]);
    expected[..100].copy_from_slice(&frame[42..142]);
    expected[400] = frame[142];
    assert_eq!(rx.bytes(0, 500), expected);
    assert_eq!(rx.poll().unwrap().len(), 143);
}

#[test]
fn an_oversize_frame_uses_up_its_descriptor_and_the_queue_carries_on() {
    let mut rig = Rig::new();
    let mut rx = rig.receiver();
    rx.post_receive(&[rx.pointer(20_000, 142)]);
    rx.post_buffers(1);
    rig.device.inject(&frame());
    rig.device.inject(&frame());
    assert_eq!(rx.outcomes(), [(RECEIVE_ERROR, LENGTH), RECEIVED]);
    assert_eq!(rx.bytes(20_142, 1), [0]);
    rig.said(&[
        "note: ",
        &rx.name("receive", 0),
        "143 bytes is longer",
        "carries on",
    ]);
}

#[test]
fn a_bad_pointer_stops_the_queue_and_writes_nothing() {
    type Bad = fn(&End, u32, u32) -> Vec<u8>;
    let cases: [(Bad, &str); 7] = [
        (
            |rx, _, _| pointer(200, rx.key + 1, rx.data_address),
            "never registered",
        ),
        (
            |rx, foreign, _| pointer(200, foreign, rx.data_address),
            "another protection domain",
        ),
        (
            |rx, _, read_only| pointer(200, read_only, rx.data_address),
            "LOCAL_WRITE",
        ),
        (
            |rx, _, _| pointer(200, rx.key, rx.data_address - 1),
            "outside",
        ),
        (|rx, _, _| pointer(200, rx.key, u64::MAX - 100), "outside"),
        (|rx, _, _| rx.pointer(0, DATA_LEN + 1), "outside"),
        (|rx, _, _| rx.pointer(0, 0), "length 0"),
    ];
    for (bad, rule) in cases {
        let mut rig = Rig::new();
        let mut rx = rig.receiver();
        let (context, port) = rig.at(&rx);
        let (other_pd, start) = (context.alloc_pd(port), rx.data_address);
        let foreign = context
            .register(port, other_pd, (start, 200), start, Rights(1))
            .unwrap();
        let read_only = context
            .register(port, rx.pd, (start, 200), start, Rights(0))
            .unwrap();
        rx.post_receive(&[bad(&rx, foreign, read_only)]);
        rig.device.inject(&frame());
        rig.said(&[&rx.name("receive", 0), rule]);
        rx.post_buffers(1);
        rig.device.inject(&frame());
        rig.said(&[&rx.name("receive", 1), "after a fatal error"]);
        assert_eq!(
            rx.outcomes(),
            [(RECEIVE_ERROR, PROTECTION), (RECEIVE_ERROR, FLUSHED)]
        );
        assert_eq!(rx.bytes(0, 200), [0; 200]);
    }
}

#[test]
fn an_edit_after_posting_is_noticed_and_has_no_effect() {
    let mut rig = Rig::new();
    let mut rx = rig.receiver();
    rx.post_buffers(1);
    rig.device.settle();
    rx.receive_ring.write(0, &rx.pointer(20_000, 200));
    rig.device.inject(&frame());
    rig.said(&[&rx.name("receive", 0), "edited after it was posted"]);
    assert_eq!(
        (rx.bytes(0, 143), rx.bytes(20_000, 143)),
        (frame(), vec![0; 143])
    );
}

#[test]
fn the_record_may_neither_pass_the_ring_nor_go_back() {
    for count in [u32::from(WQES) + 1, 1] {
        let mut rig = Rig::new();
        let mut rx = rig.receiver();
        rx.post_buffers(2);
        rig.device.settle();
        rx.records.write(0, &count.to_be_bytes());
        rig.device.settle();
        rig.said(&[&rx.name("receive", 0), &format!("from 2 to {count}")]);
        let posted = count.max(2) as usize;
        assert_eq!(rx.outcomes(), vec![(RECEIVE_ERROR, FLUSHED); posted]);
    }
}

#[test]
fn what_is_posted_before_rtr_is_lost() {
    let mut rig = Rig::new();
    let mut rx = rig.try_end(64, |_| {}).unwrap();
    rig.modify(&rx, &[QpState::Init]).unwrap();
    rig.flow(&rx, 0, 0, &[]).unwrap();
    rx.post_buffers(1);
    rig.modify(&rx, &[QpState::Rtr]).unwrap();
    rig.said(&[&rx.name("receive", 0), "before RTR"]);
    rig.device.inject(&frame());
    assert_eq!((rx.outcomes(), rig.drops()), (vec![], 1));
}

#[test]
fn the_error_state_flushes_what_is_posted() {
    let mut rig = Rig::new();
    let mut rx = rig.receiver();
    rx.post_buffers(3);
    rig.device.inject(&frame());
    rig.modify(&rx, &[QpState::Err]).unwrap();
    rig.device.inject(&frame());
    let flushed = (RECEIVE_ERROR, FLUSHED);
    assert_eq!(rx.outcomes(), [RECEIVED, flushed, flushed]);
    assert_eq!(rig.drops(), 0);
}

#[test]
fn status_bits_tell_the_truth() {
    let with = |edits: &[(usize, u8)]| {
        let mut frame = frame();
        edits.iter().for_each(|&(at, byte)| frame[at] = byte);
        frame
    };
    let mut rig = Rig::new();
    let mut rx = rig.receiver();
    for (frame, ok, types) in [
        (frame(), 0b111, 0x28),
        (udp(1, b"odd"), 0b111, 0x28),
        (with(&[(100, 0xff)]), 0b011, 0x28),
        (with(&[(22, 1)]), 0b101, 0x28),
        (with(&[(100, 0xff), (40, 0), (41, 0)]), 0b111, 0x28),
        (with(&[(20, 0x20)]), 0b001, 0x88),
        (with(&[(13, 6)]), 0b001, 0),
        (tagged_udp6(1, b"six"), 0b111, 0x24),
        (frame()[..100].to_vec(), 0b001, 0x28),
        (frame()[..5].to_vec(), 0b001, 0),
    ] {
        rx.post_buffers(1);
        rig.device.inject(&frame);
        let cqe = rx.poll().unwrap();
        assert_eq!((cqe.0[28], cqe.0[29], cqe.len()), (ok, types, frame.len()));
    }
}

#[test]
fn drops_of_all_processes_add_up() {
    let mut first = Rig::new();
    let mut second = first.another_process();
    let (mut tx, mut near, _far) = (first.sender(), first.receiver(), second.receiver());
    near.post_buffers(3);
    for _ in 0..7 {
        first.send(&mut tx, &frame());
    }
    second.device.settle();
    assert_eq!((near.outcomes().len(), first.drops()), (3, 4 + 7));
}

#[test]
fn a_lossless_wire_holds_the_sender_back_and_keeps_its_order() {
    let mut rig = Rig::with(Config {
        lossless: true,
        ..Config::default()
    });
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    let numbered = |n: u16| udp(n, &[0; 8000]);
    let mut sent = 0;
    while sent == 0 || tx.poll().is_some() {
        assert!(sent < 10_000, "the sender is never held back");
        rig.send(&mut tx, &numbered(sent));
        sent += 1;
    }
    for n in 0..sent {
        rx.post_buffers(1);
        rig.device.settle();
        assert_eq!(rx.outcomes(), [RECEIVED]);
        assert_eq!(rx.bytes(0, 8042), numbered(n));
    }
    assert_eq!((tx.outcomes(), rig.drops()), (vec![SENT], 0));
}

#[test]
fn a_dead_receiver_holds_nobody_back() {
    let mut rig = Rig::with(Config {
        lossless: true,
        ..Config::default()
    });
    let mut doomed = rig.another_process();
    let (mut tx, _rx) = (rig.sender(), doomed.receiver());
    while tx.sent == 0 || tx.poll().is_some() {
        rig.send(&mut tx, &udp(1, &[0; 8000]));
    }
    rig.device.port.wire.reap();
    rig.device.settle();
    assert_eq!(tx.outcomes(), []);
    drop(doomed);
    rig.device.port.wire.reap();
    rig.device.settle();
    assert_eq!(tx.outcomes(), [SENT]);
    assert!(rig.device.port.wire.rules().is_empty());
}

#[test]
fn a_stopped_receiver_drops_rather_than_hold_a_lossy_wire() {
    let mut rig = Rig::new();
    let mut stopped = rig.another_process();
    let (mut tx, _rx) = (rig.sender(), stopped.receiver());
    while tx.sent == 0 || tx.poll().is_some() {
        rig.send(&mut tx, &udp(1, &[0; 8000]));
    }
    std::thread::sleep(Duration::from_millis(1100));
    rig.device.settle();
    assert_eq!((tx.outcomes(), rig.drops()), (vec![SENT], 1));
}
