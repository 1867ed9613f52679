//! One situation a test, with its right answer spelled out.

use super::*;

pub(super) fn run(setup: &Setup, keys: impl IntoIterator<Item = u64>) -> (Rig, Report) {
    let mut rig = Rig::new(setup);
    rig.send_keys(keys);
    let report = rig.finish();
    (rig, report)
}

pub(super) fn sized(key: u64, len: usize) -> Vec<u8> {
    [key.to_be_bytes().to_vec(), vec![key as u8; len]].concat()
}

pub(super) fn learning(fill: Option<Fill>) -> Rig {
    Rig::new(&Setup {
        payload_len: None,
        fill,
        ..Setup::default()
    })
}

#[test]
fn a_clean_stream_is_copied_only_at_its_start_and_comes_in_whole_blocks() {
    let (rig, report) = run(&Setup::default(), 2..1001);
    // Those held to confirm the start, those posted before that, and the rest of their last block.
    assert_eq!(report.copied, 16 + 7 + 3);
    assert_eq!(rig.block_lens, [&[2][..], &[4; 249], &[1]].concat());
}

#[test]
fn one_fault_displaces_about_one_ring() {
    let clean = run(&Setup::default(), 0..1000).1.copied;
    let lost = run(&Setup::default(), (0..500).chain(501..1000)).1;
    let repeated = run(&Setup::default(), (0..=500).chain(500..1000)).1;
    let swapped = run(
        &Setup::default(),
        (0..500).chain([501, 500]).chain(502..1000),
    )
    .1;
    // A ring's worth, in whole blocks.
    assert_eq!((lost.copied - clean, repeated.copied - clean), (11, 8));
    // The swap looks like a loss for one descriptor.
    assert!((4..=12).contains(&(swapped.copied - clean)), "{swapped:?}");
}

#[test]
fn packets_land_in_place_again_after_heavy_loss() {
    let keys = (0..3000).filter(|key| key % 3 != 0).chain(3000..4000);
    let report = run(&Setup::default(), keys).1;
    assert!(report.outcomes.placed - report.copied > 950, "{report:?}");
}

#[test]
fn silence_delivers_a_packet_whose_home_the_card_still_holds() {
    let mut rig = Rig::new(&Setup::default());
    rig.send_keys((0..101).chain([104, 105]));
    rig.flush(Flow::Idle);
    assert_eq!(rig.slots.len(), 106);
    assert_eq!(rig.slots[105], (105, Some(105u64.to_le_bytes().to_vec())));
    rig.send_keys([102, 105].into_iter().chain(106..200));
    let report = rig.finish();
    assert_eq!(report.gaps, [(101, 3)]);
    assert_eq!((report.outcomes.late, report.outcomes.duplicate), (1, 1));
}

#[test]
fn an_early_delivery_stops_at_a_hole_that_may_still_be_filled() {
    let mut rig = Rig::new(&Setup::default());
    rig.send_keys((0..102).chain([103]));
    rig.flush(Flow::Running);
    assert_eq!(rig.slots.len(), 102);
    rig.send_keys([102]);
    assert_eq!(rig.finish().lost, 0);
}

#[test]
fn the_clock_flushes_and_then_ends_an_idle_stream() {
    let mut rig = Rig::new(&Setup::default());
    rig.pump.timer.timing.flush_after = Some(Duration::from_secs(100));
    rig.pump.timer.timing.idle_timeout = Some(Duration::from_secs(600));
    let start = Instant::now();
    let at = |rig: &mut Rig, seconds| {
        let now = start + Duration::from_secs(seconds);
        let until_due = rig.pump.keep_time(Turn::Empty, now).unwrap();
        rig.consume();
        (rig.slots.len(), until_due)
    };
    assert_eq!(at(&mut rig, 1000), (0, Duration::MAX));
    rig.send_keys([0, 1, 3]);
    assert_eq!(at(&mut rig, 1000), (0, Duration::from_secs(100)));
    assert_eq!(at(&mut rig, 1099), (0, Duration::from_secs(1)));
    assert_eq!(at(&mut rig, 1100).0, 2);
    assert_eq!(at(&mut rig, 1399), (2, Duration::from_secs(1)));
    assert_eq!(at(&mut rig, 1400).0, 4);
    assert_eq!(at(&mut rig, 1599).1, Duration::from_secs(1));
    assert_eq!(rig.pump.phase, Phase::Running);
    at(&mut rig, 1600);
    assert_eq!(rig.pump.phase, Phase::Draining);
}

#[test]
fn packets_behind_the_window_are_late_duplicate_or_stray() {
    let stream = (1000..1050).chain(1051..1200);
    let (_, report) = run(
        &Setup::default(),
        stream.chain([1050, 1060, 995, 5]).chain(1200..1210),
    );
    let Outcomes {
        late,
        duplicate,
        stray,
        ..
    } = report.outcomes;
    assert_eq!((late, duplicate, stray, report.restarts), (2, 1, 1, 0));
}

#[test]
fn a_jump_at_the_very_end_is_delivered_unless_it_is_just_late() {
    let (rig, report) = run(&Setup::default(), (0..50).chain([5000]));
    assert_eq!((rig.slots.len(), report.gaps), (5001, vec![(50, 4950)]));
    let (rig, report) = run(&Setup::default(), (100..150).chain([7]));
    assert_eq!((rig.slots.len(), report.restarts, report.lost), (51, 1, 0));
    let (rig, report) = run(&Setup::default(), (0..10).chain(11..50).chain([10]));
    assert_eq!(
        (rig.slots.len(), report.restarts, report.outcomes.late),
        (50, 0, 1)
    );
}

#[test]
fn a_stray_is_dismissed_first_in_the_stream_or_before_a_silence() {
    let (rig, report) = run(&Setup::default(), [30_000].into_iter().chain(0..50));
    assert_eq!((rig.slots.len(), report.outcomes.stray), (50, 1));

    let mut rig = Rig::new(&Setup::default());
    rig.send_keys((0..50).chain([30_000]));
    rig.flush(Flow::Idle);
    rig.send_keys(50..60);
    let report = rig.finish();
    assert_eq!((report.lost, report.outcomes.stray), (0, 1));
}

#[test]
fn a_swap_across_an_outage_loses_neither_packet() {
    let keys = (0..49).chain([1000, 49]).chain(1001..1050);
    let (rig, report) = run(&Setup::default(), keys);
    assert_eq!(report.gaps, [(50, 950)]);
    assert_eq!((rig.present_keys().len(), report.reordered), (100, 1));
}

#[test]
fn a_jump_that_the_count_catches_up_with_is_no_outage() {
    // Three are lost, and the next comes early: together that is past the window.
    let keys = (0..50).chain([62]).chain(53..62).chain(63..100);
    let (rig, report) = run(&Setup::default(), keys);
    assert_eq!(report.gaps, [(50, 3)]);
    assert_eq!((rig.present_keys().len(), report.reordered), (97, 9));
}

#[test]
fn vast_outages_are_counted_and_not_filled() {
    let setup = Setup {
        key_bits: 64,
        ..Setup::default()
    };
    let keys = (0..40u64).map(|step| step.wrapping_mul(1 << 57));
    let (rig, report) = run(&setup, keys.clone());
    assert_eq!(rig.present_keys(), keys.collect::<Vec<_>>());
    assert_eq!((rig.slots.len(), report.lost), (40, 39 * ((1 << 57) - 1)));
    assert!(report.warnings[0].contains("--max-fill"));
}

#[test]
fn a_64_bit_key_wraps() {
    let setup = Setup {
        key_bits: 64,
        ..Setup::default()
    };
    let (_, report) = run(&setup, (u64::MAX - 50..u64::MAX).chain(1..50));
    assert_eq!(report.gaps, [(u64::MAX, 2)]);
}

#[test]
fn a_slow_consumer_is_waited_for_until_the_card_drops() {
    let mut rig = Rig::new(&Setup::default());
    rig.hoard = usize::MAX;
    rig.pump
        .source
        .wire
        .extend((0..1000).map(|key| packet(key, key)));
    while rig.pump.turn().unwrap() != Turn::Blocked || rig.pump.placer.has_ready() {
        rig.consume();
    }
    let now = Instant::now();
    rig.pump.review_wait(now);
    rig.pump.review_wait(now + PATIENCE / 2);
    assert_eq!(rig.pump.turn().unwrap(), Turn::Blocked);
    assert_eq!(rig.pump.report().outcomes.overrun, 0);

    rig.pump.source.drops += 1;
    rig.pump.review_wait(now + PATIENCE / 2);
    rig.send([]);
    rig.hoard = 0;
    rig.release();
    rig.send_keys(1000..1100);
    let report = rig.finish();
    assert!(report.outcomes.overrun > 800);
    assert_eq!(report.lost, report.outcomes.overrun);
    assert_eq!((report.received, rig.slots.len()), (1100, 1100));
}

#[test]
fn odd_lengths_are_written_as_they_came_and_loss_has_the_usual_one() {
    let mut rig = learning(Some(Fill::Byte(FILL)));
    let len = |key| match key {
        3 | 99 | 119 => 1,
        7 | 110 => 3,
        _ => 2,
    };
    rig.send(
        (0..120)
            .filter(|&key| key != 50)
            .map(|key| sized(key, len(key))),
    );
    let report = rig.finish();
    let expected =
        (0..120).flat_map(|key| vec![if key == 50 { FILL } else { key as u8 }; len(key)]);
    assert_eq!(rig.written, expected.collect::<Vec<_>>());
    assert_eq!((report.unplaced, report.gaps), (0, vec![(50, 1)]));
    assert_eq!(report.segments[0].payload_len, None);
}

#[test]
fn payloads_of_any_length_are_joined_without_fill() {
    // Told to skip after a uniform start, and finding out from a start that is not.
    for (fill, uniform_until) in [(Some(Fill::Skip), 100), (None, 0)] {
        let len = |key: u64| {
            if key < uniform_until {
                4
            } else {
                key as usize * 7 % 30
            }
        };
        let keys = || (0..200).filter(|key| key % 17 != 5);
        let mut rig = learning(fill);
        rig.send(keys().map(|key| sized(key, len(key))));
        assert_eq!(rig.finish().outcomes.malformed, 0);
        let expected = keys().flat_map(|key| vec![key as u8; len(key)]);
        assert_eq!(rig.written, expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_short_stream_with_a_short_end_is_still_filled() {
    let mut rig = learning(None);
    rig.send([sized(1, 2), sized(4, 1), sized(3, 2)]);
    assert!(rig.finish().warnings.is_empty());
    assert_eq!(rig.written, [1, 1, 0, 0, 3, 3, 4]);
}

#[test]
fn a_key_may_lie_in_the_payload_or_across_the_split() {
    for (header_len, lands_in_place) in [(0, true), (7, false)] {
        let layout = Layout::new(header_len, "6:u16be".parse().unwrap()).unwrap();
        let setup = Setup {
            payload_len: Some(16 - header_len),
            ..Setup::default()
        };
        let mut rig = Rig::with_layout(&setup, layout);
        rig.send_keys((0..100).chain([101, 100]).chain(102..200));
        assert_eq!(rig.finish().copied < 100, lands_in_place);
        let expected = (0..200).flat_map(|key| packet(key, key).split_off(header_len));
        assert_eq!(rig.written, expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_lower_first_key_moves_the_limit_down() {
    let setup = Setup {
        limit: Some(20),
        window: 30,
        ..Setup::default()
    };
    let (rig, report) = run(&setup, (5..10).chain(11..25).chain([0]));
    assert_eq!((rig.slots.len(), report.gaps), (20, vec![(1, 4), (10, 1)]));
    assert_eq!(report.received, 15);
}
