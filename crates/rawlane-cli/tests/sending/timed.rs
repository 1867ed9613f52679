//! Bursts with a time, which the CPU or the card keeps. A busy host may make them late, never early.

use std::thread;
use std::time::{Duration, SystemTime};

use rawlane::{Backend, Buffer, ErrorKind, Layout, SendFailure, datagrams};

use crate::common::*;
use crate::rig::*;

const AHEAD: Duration = Duration::from_millis(60);

fn on_cx7(test: impl FnOnce(&mut Rig)) {
    in_manual_sim("--nic cx7 --summary", || {
        test(&mut Rig::new("cx7", Backend::Mlx5))
    });
}

fn timed_by_card(rig: &Rig, depth: usize) -> rawlane::Result<rawlane::frames::Sender> {
    let builder = rawlane::frames::Sender::builder(&rig.device).depth(depth);
    builder.max_pieces(1).max_inline(0).card_timing().build()
}

/// What the card sends at `time`, and not before.
fn sent_at(rig: &mut Rig, time: SystemTime) -> Vec<Vec<u8>> {
    let mut sent = rig.step();
    assert!(sent.is_empty() || SystemTime::now() >= time);
    thread::sleep(time.duration_since(SystemTime::now()).unwrap_or_default());
    sent.extend(rig.step());
    sent
}

#[test]
fn the_cpu_keeps_the_time_on_every_card_and_says_how_late_it_was() {
    on_every_path(|rig| {
        let mut pool = rig.device.pool(8, 100).unwrap();
        let (mut sender, time) = (rig.sender(), SystemTime::now() + AHEAD / 6);
        let mut burst = buffers_of(&mut pool, &frames(0..3, 100));
        assert_eq!(sender.send_at(&mut burst, time).unwrap(), 3);
        assert!(SystemTime::now() >= time);
        assert_eq!(rig.step(), frames(0..3, 100));

        let mut sender = datagrams::Sender::builder(&rig.device).build().unwrap();
        let to = sender.resolve(OWN_V4.parse().unwrap()).unwrap();
        let (mut burst, late) = (vec![buffer_of(&mut pool, b"late")], Duration::from_secs(5));
        sender.send_at(&mut burst, &to, time - late).unwrap();
        assert_eq!(payloads_of(&rig.step()), [b"late"]);
        assert!(sender.max_lag() >= late);
    });
}

#[test]
fn a_bad_burst_is_refused_before_the_wait() {
    on_cx7(|rig| {
        let (mut sender, time) = (rig.sender(), SystemTime::now() + Duration::from_secs(3600));
        assert_fails(
            sender.send_at(&mut vec![frame(0, 60)], time),
            ErrorKind::InvalidInput,
            "regist",
        );
    });
}

#[test]
fn the_card_holds_a_full_ring_of_bursts_of_one() {
    on_cx7(|rig| {
        let mut pool = rig.device.pool(64, 100).unwrap();
        let mut sender = timed_by_card(rig, 64).unwrap();
        for _ in 0..3 {
            let time = SystemTime::now() + AHEAD;
            for frame in buffers_of(&mut pool, &frames(0..64, 100)) {
                assert_eq!(sender.send_at(&mut vec![frame], time).unwrap(), 1);
            }
            assert_eq!(sent_at(rig, time), frames(0..64, 100));
            assert_eq!(reap_sent(&mut sender).len(), 64);
        }
        let waits = nic::count("waits");
        assert!(waits == 3 * 64 || waits > 0 && !sender.max_lag().is_zero());

        // The card would take a time this old for one that is ahead.
        let long_ago = SystemTime::now() - Duration::from_secs(5);
        sender
            .send_at(&mut buffers_of(&mut pool, &frames(0..1, 100)), long_ago)
            .unwrap();
        assert_eq!((rig.step().len(), nic::count("waits")), (1, waits));
    });
}

#[test]
fn a_time_beyond_the_cards_reach_is_waited_for_first() {
    on_cx7(|rig| {
        let mut pool = rig.device.pool(1, 100).unwrap();
        let (mut sender, time) = (
            timed_by_card(rig, 4).unwrap(),
            SystemTime::now() + 5 * AHEAD,
        );
        sender
            .send_at(&mut buffers_of(&mut pool, &frames(0..1, 100)), time)
            .unwrap();
        assert!(SystemTime::now() + 2 * AHEAD >= time);
        assert_eq!(sent_at(rig, time), frames(0..1, 100));
    });
}

#[test]
fn an_error_behind_a_wait_is_laid_to_the_right_frame() {
    on_cx7(|rig| {
        let mut pool = rig.device.pool(8, 100).unwrap();
        let mut sender = timed_by_card(rig, 8).unwrap();
        for _ in 0..2 {
            let (time, waits) = (SystemTime::now() + AHEAD, nic::count("waits"));
            sender
                .send_at(&mut buffers_of(&mut pool, &frames(0..3, 100)), time)
                .unwrap();
            nic::fault("send-error:3");
            let sent = sent_at(rig, time).len();
            assert_eq!(sent as u64, 2 - (nic::count("waits") - waits));
            let mut outcomes = Vec::new();
            let reaped = sender.reap(|_: Buffer, outcome| outcomes.push(outcome));
            assert_fails(reaped, ErrorKind::Reset, "works again");
            assert_eq!(
                outcomes[sent - 1..=sent],
                [Ok(()), Err(SendFailure::Rejected)]
            );
        }
    });
}

#[test]
fn the_block_sender_has_the_card_hold_each_buffer() {
    on_cx7(|rig| {
        let layout = Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
        let builder = rawlane::Sender::builder().layout(layout.payload_len(100));
        let to = format!("udp://{OWN_V4}").parse().unwrap();
        let mut sender = builder.card_timing().connect(to).unwrap();
        for first in [0, 100, 200] {
            let (mut buffer, time) = (sender.buffer().unwrap(), SystemTime::now() + AHEAD);
            buffer[..10_000].copy_from_slice(&payloads(first..first + 100, 100));
            sender.schedule(time).unwrap();
            sender.send(buffer, 10_000).unwrap();
            let expected: Vec<_> = (first..first + 100).map(|key| datagram(key, 100)).collect();
            assert_eq!(payloads_of(&sent_at(rig, time)), expected);
        }
        let waits = nic::count("waits");
        assert!(waits == 3 || waits > 0 && !sender.report().max_lag.is_zero());
    });
}

#[test]
fn card_timing_is_refused_where_the_card_has_none() {
    on_every_path(|rig| {
        let lack = match (rig.device.backend(), rig.card) {
            (Backend::Verbs, _) => "use the mlx5 back end",
            (_, "cx7") => {
                timed_by_card(rig, 2048).unwrap();
                return assert_fails(timed_by_card(rig, 2049), ErrorKind::InvalidInput, "to 2048");
            }
            _ => "ConnectX-7",
        };
        assert_fails(timed_by_card(rig, 8), ErrorKind::Unavailable, lack);
    });
}
