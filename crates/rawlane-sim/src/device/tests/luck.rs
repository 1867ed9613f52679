//! The seeded faults.

use super::*;
use crate::dice::RandomFault;
use crate::wire::Tally;

const FRAMES: u32 = 2000;

fn rig_with(fault: RandomFault, chance: f64, seed: u64) -> Rig {
    let mut config = Config {
        seed,
        summary: true,
        ..Config::default()
    };
    config.chances[fault as usize] = chance;
    Rig::with(config)
}

fn numbered(number: u32) -> Vec<u8> {
    udp(5000, &number.to_be_bytes().repeat(8))
}

/// What arrives of numbered frames, each with its verdict on the UDP checksum; and how often the fault struck.
fn arrivals(fault: RandomFault, seed: u64) -> (Vec<(Vec<u8>, bool)>, usize) {
    let mut rig = rig_with(fault, 0.05, seed);
    let (mut rx, mut arrived) = (rig.receiver(), Vec::new());
    let slot = |wqe: u16| usize::from(wqe % WQES) * 100;
    (0..WQES).for_each(|wqe| rx.post_receive(&[rx.pointer(slot(wqe), 100)]));
    for number in 0..=FRAMES {
        match number {
            FRAMES => rig.modify(&rx, &[QpState::Rts]).unwrap(),
            _ => rig.device.inject(&numbered(number)),
        }
        while let Some(cqe) = rx.poll() {
            arrived.push((rx.bytes(slot(cqe.wqe()), cqe.len()), cqe.0[28] & 4 != 0));
            rx.post_receive(&[rx.pointer(slot(cqe.wqe()), 100)]);
        }
    }
    let struck = rig.device.port.wire.total(Tally::Struck(fault)) as usize;
    assert!((70..130).contains(&struck), "{struck}");
    (arrived, struck)
}

fn numbers(fault: RandomFault, seed: u64) -> (Vec<u32>, usize) {
    let (frames, struck) = arrivals(fault, seed);
    let number = |(frame, is_sound): (Vec<u8>, bool)| {
        assert!(is_sound && frame == numbered(be32(&frame, 42)));
        be32(&frame, 42)
    };
    (frames.into_iter().map(number).collect(), struck)
}

#[test]
fn the_seed_decides_which_frames_are_dropped() {
    let (arrived, struck) = numbers(RandomFault::Drop, 1);
    assert!(arrived.is_sorted_by(|a, b| a < b));
    assert_eq!(arrived.len() + struck, FRAMES as usize);
    assert_eq!(numbers(RandomFault::Drop, 1).0, arrived);
    assert_ne!(numbers(RandomFault::Drop, 2).0, arrived);
}

#[test]
fn duplicates_follow_their_originals() {
    let (mut arrived, struck) = numbers(RandomFault::Duplicate, 1);
    assert_eq!(arrived.len(), FRAMES as usize + struck);
    arrived.dedup();
    assert!(arrived.into_iter().eq(0..FRAMES));
}

#[test]
fn reordering_loses_nothing_and_reaches_eight_frames() {
    let (mut arrived, _) = numbers(RandomFault::Reorder, 1);
    let overtakers = |at: usize| {
        arrived[..at]
            .iter()
            .filter(|&&other| other > arrived[at])
            .count()
    };
    // Frames that are held themselves may pass too.
    assert!((8..16).contains(&(0..arrived.len()).map(overtakers).max().unwrap()));
    arrived.sort();
    assert!(arrived.into_iter().eq(0..FRAMES));
}

#[test]
fn corruption_flips_one_payload_bit_and_fails_the_checksum() {
    let (arrived, struck) = arrivals(RandomFault::Corrupt, 1);
    for ((frame, is_sound), number) in arrived.iter().zip(0..) {
        let sent = numbered(number);
        let flipped: u32 = frame
            .iter()
            .zip(&sent)
            .map(|(a, b)| (a ^ b).count_ones())
            .sum();
        assert_eq!((flipped, &frame[..42]), (u32::from(!is_sound), &sent[..42]));
    }
    assert_eq!(arrived.iter().filter(|frame| !frame.1).count(), struck);
}

#[test]
fn delayed_completions_come_late_and_in_order() {
    let mut rig = rig_with(RandomFault::Delay, 1.0, 1);
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    rx.post_buffers(4);
    for number in 0..4 {
        tx.data.write(100 * number, &numbered(number as u32));
        let wqe = tx.send_wqe(&[], &[tx.pointer(100 * number, 74)]);
        rig.post_send(&mut tx, &wqe);
    }
    rig.device.step(Instant::now());
    assert_eq!(rx.bytes(0, 74), numbered(0));
    assert_eq!((tx.outcomes(), rx.outcomes()), (vec![], vec![]));
    // Now even a signalled send's buffer is watched for long enough.
    tx.data.write(0, &[0]);
    (0..200).for_each(|_| rig.device.settle());
    rig.said(&[&tx.name("send", 0), "changed before a completion"]);
    for end in [&mut tx, &mut rx] {
        assert!(std::iter::from_fn(|| Some(end.poll()?.wqe())).eq(0..4));
    }
}

#[test]
fn a_delayed_completion_is_written_before_its_queue_is_reset() {
    let mut rig = rig_with(RandomFault::Delay, 1.0, 3);
    let mut rx = rig.receiver();
    rx.post_buffers(1);
    rig.device.inject(&frame());
    assert_eq!(rx.outcomes(), []);
    rig.modify(&rx, &[QpState::Reset]).unwrap();
    assert_eq!(rx.outcomes(), [RECEIVED]);
}

#[test]
fn random_errors_stop_either_queue_without_a_line() {
    let mut rig = rig_with(RandomFault::Error, 1.0, 1);
    let (mut tx, mut rx) = (rig.sender(), rig.receiver());
    rx.post_buffers(2);
    (0..2).for_each(|_| rig.send(&mut tx, &frame()));
    rig.device.inject(&frame());
    assert_eq!(
        tx.outcomes(),
        [(SEND_ERROR, PROTECTION), (SEND_ERROR, FLUSHED)]
    );
    assert_eq!(
        rx.outcomes(),
        [(RECEIVE_ERROR, PROTECTION), (RECEIVE_ERROR, FLUSHED)]
    );
}
