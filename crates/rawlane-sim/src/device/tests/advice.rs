//! Mistakes that a card would pass over in silence, and the trace.

use super::*;
use crate::config::Feature;

fn unsignalled(end: &End, offset: usize) -> Vec<u8> {
    let mut wqe = end.send_wqe(&[], &[end.pointer(offset, 60)]);
    wqe[11] = 0;
    wqe
}

#[test]
fn a_buffer_may_change_only_after_a_completion_covers_it() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    for is_early in [false, true] {
        let wqe = unsignalled(&tx, 1000);
        rig.post_send(&mut tx, &wqe);
        rig.device.settle();
        tx.data.write(1059, &[is_early.into()]);
        rig.send(&mut tx, &frame());
        assert_eq!(tx.outcomes(), [SENT]);
        tx.data.write(1000, &[9]);
    }
    let address = format!("buffer at {:#x} changed", tx.data_address + 1000);
    rig.said(&[
        &tx.name("send", 2),
        &address,
        "before a completion covered it",
    ]);
}

#[test]
fn a_key_may_go_only_after_a_completion_covers_it() {
    let mut rig = Rig::new();
    let mut tx = rig.sender();
    let wqe = unsignalled(&tx, 0);
    rig.post_send(&mut tx, &wqe);
    rig.device.settle();
    let (context, port) = rig.at(&tx);
    context.deregister(port, tx.key).unwrap();
    let wqe = tx.send_wqe(&frame(), &[]);
    rig.post_send(&mut tx, &wqe);
    rig.device.settle();
    rig.said(&[&tx.name("send", 0), "was given up before a completion"]);
}

#[test]
fn end_padding_overwrites_the_rest_of_the_cache_line_inside_the_buffer() {
    let mut rig = Rig::new();
    let rx = rig.try_end(64, |request| request.pads = true).unwrap();
    let (mut rx, frame) = (rig.start(rx), frame());
    rig.flow(&rx, 0, 0, &[]).unwrap();
    // The frame has 143 bytes.
    for (offset, room, padding) in [(0, 1000, 49), (1024, 150, 7), (2048 + 49, 1000, 0)] {
        rx.post_receive(&[rx.pointer(offset, room)]);
        rig.device.inject(&frame);
        assert_eq!(rx.poll().unwrap().len(), frame.len());
        let expected = [frame.clone(), vec![0xa5; padding], vec![0; 64]].concat();
        assert_eq!(rx.bytes(offset, expected.len()), expected);
    }
    rig.said(&[
        "note: ",
        &rx.name("receive", 0),
        "rely on no byte after a frame",
    ]);
}

#[test]
fn a_queue_that_waits_without_a_flow_is_told_so() {
    let mut rig = Rig::new();
    let (mut lacking, mut sound) = (rig.sender(), rig.receiver());
    lacking.post_buffers(1);
    sound.post_buffers(1);
    rig.device.inject(&frame());
    sound.post_buffers(1);
    rig.wait();
    rig.said(&["note: ", &lacking.name("receive", 0), "no flow"]);
    assert_eq!(lacking.outcomes(), []);
}

#[test]
fn checksums_can_be_missing() {
    let missing = 1 << Feature::Checksums as u8;
    let mut rig = Rig::with(Config {
        missing,
        ..Config::default()
    });
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    rx.post_buffers(1);
    rig.send(&mut tx, &frame());
    assert_eq!(rx.poll().unwrap().0[28], 1);
    let mut wqe = tx.send_wqe(&[], &[tx.pointer(0, 60)]);
    wqe[20] = 0x80;
    rig.post_send(&mut tx, &wqe);
    rig.device.settle();
    rig.said(&[&tx.name("send", 1), "lacks IBV_DEVICE_RAW_IP_CSUM"]);
    assert_eq!(tx.outcomes(), [SENT, (SEND_ERROR, OPERATION)]);
}

#[test]
fn the_trace_decodes_descriptors_and_completions() {
    let mut rig = Rig::with(Config {
        trace: true,
        ..Config::default()
    });
    let (mut tx, mut rx, frame) = (rig.sender(), rig.receiver(), frame());
    rx.post_buffers(1);
    tx.data.write(0, &frame);
    let mut wqe = tx.send_wqe(&frame[..18], &[tx.pointer(18, 125)]);
    wqe[20] = 0x80;
    rig.post_send(&mut tx, &wqe);
    rig.device.settle();
    let place =
        |end: &End, at| format!("bytes at {:#x} lkey {:#x}", end.data_address + at, end.key);
    let sent = format!(
        "SEND, 4 DS, signalled, L4 checksum, 18 header bytes inline, 125 {}",
        place(&tx, 18)
    );
    rig.said(&[
        "trace: ",
        &tx.name("send", 0),
        "doorbell, with the record at 1",
    ]);
    rig.said(&[&tx.name("send", 0), &sent]);
    rig.said(&[&format!("CQ {:#x}, CQE 0: send WQE 0, SEND", tx.cq)]);
    rig.said(&[
        &rx.name("receive", 0),
        &format!("posted, 10000 {}", place(&rx, 0)),
    ]);
    rig.said(&["CQE 0: receive WQE 0", "143 bytes, IPv4, UDP, L3 ok, L4 ok"]);
}
