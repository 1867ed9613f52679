//! Packets that are not the stream's must not get into it, nor decide anything about it.

use super::cases::{learning, run, sized};
use super::*;

const JUNK: &[u8] = b"hello, is anybody there?";

fn rtp(first: u8, second: u8, key: u64, ssrc: u8, rest: &[u8]) -> Vec<u8> {
    let [high, low] = (key as u16).to_be_bytes();
    [&[first, second, high, low, 0, 0, 0, 0, 0, 0, 0, ssrc], rest].concat()
}

/// Its payload is eight times its SSRC.
fn data(key: u64, ssrc: u8) -> Vec<u8> {
    rtp(0x80, 96, key, ssrc, &[ssrc; 8])
}

fn rtp_rig() -> Rig {
    let setup = Setup {
        payload_len: None,
        fill: None,
        ..Setup::default()
    };
    Rig::with_layout(&setup, Layout::rtp())
}

/// What a silence brings, in turn.
fn pause(rig: &mut Rig) {
    rig.flush(Flow::Paused);
    rig.flush(Flow::Idle);
}

#[test]
fn rtp_is_put_right_and_told_from_its_neighbours() {
    let mut rig = rtp_rig();
    rig.send((0..100).map(|key| data(key, 1)));
    // All but the second are as long as a full packet, and so land in a slot.
    rig.send([
        rtp(0x81, 96, 100, 1, b"csrcdata"),
        rtp(0x90, 96, 101, 1, b"\xbe\xde\0\0full one"),
        rtp(0x80, 200, 102, 1, b"a report"),
        rtp(0x47, 96, 102, 1, b"not RTP!"),
        data(102, 2),
    ]);
    rig.send((102..150).map(|key| data(key, 1)));
    // A sender that takes over is a restart, even inside the window.
    rig.send((145..200).map(|key| data(key, 3)));
    let report = rig.finish();
    assert_eq!(rig.slots[100].1.as_deref(), Some(&b"data"[..]));
    assert_eq!(rig.slots[101].1.as_deref(), Some(&b"full one"[..]));
    assert_eq!(
        rig.present_keys(),
        (0..150).chain(145..200).collect::<Vec<_>>()
    );
    assert_eq!(
        (
            report.outcomes.control,
            report.outcomes.foreign,
            report.restarts
        ),
        (1, 2, 1)
    );
    assert!(
        report
            .warnings
            .iter()
            .any(|warning| warning.contains("took over"))
    );
}

#[test]
fn other_senders_stay_foreign_however_they_take_turns() {
    for (senders, burst) in [(2, 1), (3, 1), (20, 1), (2, 20), (3, 100)] {
        let mut rig = rtp_rig();
        for first in (0..300).step_by(burst) {
            for ssrc in 1..=senders {
                rig.send((first..).take(burst).map(|key| data(key, ssrc)));
            }
        }
        let report = rig.finish();
        assert_eq!(rig.written, [1; 300 * 8], "{senders} in bursts of {burst}");
        assert_eq!(report.outcomes.foreign, 300 * (u64::from(senders) - 1));
    }
}

#[test]
fn a_few_packets_of_another_sender_are_foreign_before_a_silence_or_the_end() {
    let mut rig = rtp_rig();
    rig.send([rtp(0x80, 96, 7, 4, b"odd")]);
    rig.send((0..100).filter(|&key| key != 80).map(|key| data(key, 1)));
    rig.send([data(0, 2), data(1, 2)]);
    pause(&mut rig);
    rig.send((100..110).map(|key| data(key, 1)).chain([data(0, 3)]));
    assert_eq!(rig.finish().outcomes.foreign, 4);
    assert_eq!(
        rig.written,
        [&[1; 80 * 8][..], &[0; 8], &[1; 29 * 8]].concat()
    );
}

#[test]
fn junk_decides_neither_the_size_nor_the_start() {
    let stream = || {
        (1000..1100)
            .filter(|&key| key != 1090)
            .map(|key| sized(key, 4))
    };
    let expected: Vec<_> = (1000..1100u64)
        .flat_map(|key| [if key == 1090 { 0 } else { key as u8 }; 4])
        .collect();
    for junk in [JUNK.to_vec(), sized(7, 4), sized(7, 1), sized(30_000, 2)] {
        for (at, copies, pauses) in [(0, 1, false), (0, 2, true), (10, 1, false), (99, 1, true)] {
            let is_like_a_restart = at == 99 && junk.len() == 12;
            let mut rig = learning(None);
            rig.send(stream().take(at).chain(vec![junk.clone(); copies]));
            if pauses {
                pause(&mut rig);
            }
            rig.send(stream().skip(at));
            let report = rig.finish();
            assert_eq!(report.restarts, u64::from(is_like_a_restart));
            assert_eq!(rig.written[..400], expected, "{junk:?} at {at}");
            assert_eq!(
                (rig.written.len() > 400, report.lost),
                (is_like_a_restart, 1)
            );
        }
    }
}

#[test]
fn one_odd_length_among_the_first_does_not_set_the_size() {
    for odd in [3, 1] {
        let mut rig = learning(None);
        let keys = (0..100).filter(|&key| key != 80);
        rig.send(keys.map(|key| sized(key, if key == 10 { odd } else { 2 })));
        let report = rig.finish();
        assert_eq!(rig.written[158 + odd..][..4], [0, 0, 81, 81]);
        let is_cut_in_its_slot = usize::from(odd > 2);
        assert_eq!(
            (report.segments.len(), report.warnings.len()),
            (1, is_cut_in_its_slot)
        );
    }
}

#[test]
fn a_repeated_short_end_does_not_change_the_size() {
    let mut rig = learning(None);
    rig.send(
        [sized(1, 2), sized(3, 2)]
            .into_iter()
            .chain(vec![sized(4, 1); 5]),
    );
    rig.finish();
    assert_eq!(rig.written, [1, 1, 0, 0, 3, 3, 4]);
}

#[test]
fn a_slow_stream_of_any_lengths_is_learned_as_one_and_warns_of_unfilled_loss() {
    let mut rig = learning(None);
    rig.send([sized(1, 2), sized(2, 1)]);
    pause(&mut rig);
    rig.send([sized(3, 4), sized(5, 1)]);
    assert!(rig.finish().warnings[0].contains("not filled"));
    assert_eq!(rig.written, [1, 1, 2, 3, 3, 3, 3, 5]);
}

#[test]
fn old_packets_are_no_restart_in_a_burst_or_before_a_silence() {
    for (burst, is_lost, pauses) in [(2, false, true), (200, false, false), (200, true, true)] {
        let mut rig = Rig::new(&Setup::default());
        rig.send_keys((0..1000).filter(|key| !(is_lost && (50..50 + burst).contains(key))));
        rig.send_keys(50..50 + burst);
        if pauses {
            pause(&mut rig);
        }
        rig.send_keys(1000..1100);
        let report = rig.finish();
        let refused = if is_lost {
            report.outcomes.late
        } else {
            report.outcomes.duplicate
        };
        assert_eq!(
            (report.restarts, rig.slots.len(), refused),
            (0, 1100, burst)
        );
    }
}

#[test]
fn a_restart_from_just_past_the_window_is_seen() {
    let setup = Setup {
        window: 100,
        ..Setup::default()
    };
    let first = (0..105).filter(|&key| key != 20);
    let (rig, report) = run(&setup, first.clone().chain(0..300));
    assert_eq!(rig.present_keys(), first.chain(0..300).collect::<Vec<_>>());
    assert_eq!((report.restarts, report.gaps), (1, vec![(20, 1)]));
}

#[test]
fn a_limit_is_reached_without_waiting_for_more() {
    let limited = |limit, keys: &mut dyn Iterator<Item = u64>| {
        let mut rig = Rig::new(&Setup {
            limit: Some(limit),
            payload_len: None,
            ..Setup::default()
        });
        rig.send_keys(keys);
        rig
    };
    for limit in [1, 5] {
        assert!(limited(limit, &mut (0..limit)).pump.placer.has_all_wanted());
    }
    let mut rig = limited(500, &mut (0..100).chain([499]));
    pause(&mut rig);
    assert!(rig.pump.placer.has_all_wanted());
    assert_eq!(rig.finish().gaps, [(100, 399)]);
}
