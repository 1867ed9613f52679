//! A stream that comes more than once, by different paths.

use super::*;

/// Both legs in the order of arrival, with the backup so many packets behind.
fn merged(legs: [Vec<Option<Vec<u8>>>; 2], lag: usize) -> Vec<Sent> {
    delayed(legs, [0, lag])
}

fn delayed<const N: usize>(legs: [Vec<Option<Vec<u8>>>; N], lags: [usize; N]) -> Vec<Sent> {
    let mut all = Vec::new();
    for (leg, packets) in legs.into_iter().enumerate() {
        for (index, bytes) in packets.into_iter().enumerate() {
            all.extend(bytes.map(|bytes| {
                (
                    index + lags[leg],
                    Sent {
                        leg: leg as u8,
                        ..bytes.into()
                    },
                )
            }));
        }
    }
    all.sort_by_key(|&(time, _)| time);
    all.into_iter().map(|(_, sent)| sent).collect()
}

fn leg(
    keys: impl Iterator<Item = u64>,
    ssrc: u32,
    is_lost: impl Fn(u64) -> bool,
) -> Vec<Option<Vec<u8>>> {
    keys.map(|key| (!is_lost(key)).then(|| rtp(key, ssrc, false, &payload(key, 16))))
        .collect()
}

fn losses(outcome: &Outcome) -> Vec<(u64, u64)> {
    outcome
        .report
        .legs
        .iter()
        .map(|leg| (leg.received, leg.lost))
        .collect()
}

#[test]
fn a_leg_that_lags_by_1000_fills_the_other_s_holes() {
    let (on_a, on_b) = (|key| key % 100 == 50, |key| key % 70 == 30);
    let keys = 60_000..81_000;
    for ssrc_of_b in [6, 44] {
        let legs = [
            leg(keys.clone(), 6, on_a),
            leg(keys.clone(), ssrc_of_b, on_b),
        ];
        let outcome = receive(Layout::rtp(), merged(legs, 1000));
        outcome
            .has_file(&file(keys.clone(), 16, |key| on_a(key) && on_b(key)))
            .is_quiet();
        assert_eq!(losses(&outcome), [(20_790, 210), (20_700, 300)]);
        assert_eq!(
            (outcome.report.lost, outcome.report.outcomes.duplicate),
            (30, 20_520)
        );
    }
}

#[test]
fn a_leg_may_be_down_for_more_than_a_wrap() {
    let legs = [
        leg(0..90_000, 6, |key| (5000..80_000).contains(&key)),
        leg(0..90_000, 6, |_| false),
    ];
    let outcome = receive(Layout::rtp(), merged(legs, 1000));
    outcome
        .has_file(&file(0..90_000, 16, |_| false))
        .warns("leg \"A\"");
    assert_eq!(losses(&outcome), [(15_000, 75_000), (90_000, 0)]);
}

#[test]
fn a_leg_that_lags_past_the_window_restarts_nothing() {
    let legs = [leg(0..9000, 6, |key| key == 70), leg(0..9000, 6, |_| false)];
    let outcome = receive(Layout::rtp(), merged(legs, 5000));
    outcome
        .has_file(&file(0..9000, 16, |key| key == 70))
        .warns("window(");
    assert_eq!(
        (outcome.report.restarts, outcome.report.outcomes.late),
        (0, 1)
    );
}

#[test]
fn a_restart_and_an_outage_happen_once_though_each_leg_shows_them() {
    let keys = (20_000..25_000).chain(0..3000).chain(13_000..16_000);
    let legs = [
        leg(keys.clone(), 6, |key| key == 500),
        leg(keys.clone(), 6, |_| false),
    ];
    let mut packets = merged(legs, 1000);
    // In bursts, as two cards would give them.
    packets
        .chunks_mut(128)
        .for_each(|burst| burst.sort_by_key(|sent| sent.leg));
    let outcome = receive_with(Layout::rtp(), |builder| builder.fill(Fill::Skip), packets);
    outcome
        .has_file(&file(keys, 16, |_| false))
        .has_gaps(&[(3000, 10_000)])
        .is_quiet();
    assert_eq!(
        (outcome.report.restarts, outcome.report.outcomes.duplicate),
        (1, 10_999)
    );
    assert_eq!(losses(&outcome), [(10_999, 10_001), (11_000, 10_000)]);
}

#[test]
fn a_feed_s_legs_lose_messages() {
    let leg = |lost| {
        (0..)
            .zip(feeds::in_threes(1..9001))
            .map(move |(index, packet)| (index % 100 != lost).then_some(packet))
    };
    let outcome = receive(
        Layout::preset(Format::MoldUdp64),
        merged([leg(7).collect(), leg(8).collect()], 1000),
    );
    outcome.has_gaps(&[]).is_quiet();
    assert_eq!(losses(&outcome), [(2970, 90), (2970, 90)]);
}

#[test]
fn a_leg_that_starts_after_the_other_has_ended_is_no_restart() {
    let legs = [leg(0..3000, 6, |key| key == 70), leg(0..3000, 6, |_| false)];
    let outcome = receive(Layout::rtp(), merged(legs, 3000));
    outcome.has_file(&file(0..3000, 16, |key| key == 70));
    assert_eq!(losses(&outcome), [(2999, 1), (3000, 0)]);
}

#[test]
fn a_backlog_on_both_legs_is_read_in_step() {
    let waiting = |is_lost: fn(u64) -> bool| Script {
        packets: leg(0..9000, 6, is_lost)
            .into_iter()
            .flatten()
            .map(Sent::from)
            .collect(),
        lent: None,
        time: 0,
        legs: 1,
    };
    let legs = [
        waiting(|key| (500..3500).contains(&key) || (key > 7000 && key % 2 == 0)),
        waiting(|key| (3500..7000).contains(&key) && key % 100 == 0),
    ];
    let builder = Receiver::builder(Layout::rtp());
    let placer = Placer::new(
        builder.settings.clone(),
        QueueGeometry::lent(MAX_DATAGRAM),
        None,
    )
    .unwrap();
    let [main, backup] = legs;
    let legs = crate::io::Legs::new(main, vec![backup], vec!["A".into(), "B".into()]);
    let outcome = Outcome::of(builder.pump(legs, placer), false).unwrap();
    outcome.has_file(&file(0..9000, 16, |_| false)).is_quiet();
    assert_eq!(losses(&outcome), [(5001, 3999), (8965, 35)]);
}

#[test]
fn four_legs_fill_each_other_s_holes_whichever_is_first() {
    // Each lacks all but its own quarter of the keys, and all lack key 3001.
    let is_lost =
        |leg: u64, key: u64| key == 3001 || (key > 100 && key < 5900 && key / 7 % 4 != leg);
    for lags in [[0, 300, 600, 900], [900, 600, 300, 0], [500, 0, 1000, 20]] {
        let legs =
            [0, 1, 2, 3].map(|own: u64| leg(0..6000, 6 + own as u32, |key| is_lost(own, key)));
        let outcome = receive(Layout::rtp(), delayed(legs, lags));
        outcome.has_file(&file(0..6000, 16, |key| key == 3001));
        let lost =
            [0, 1, 2, 3].map(|own| (0..6000).filter(|&key| is_lost(own, key)).count() as u64);
        assert_eq!(losses(&outcome), lost.map(|lost| (6000 - lost, lost)));
    }
}

#[test]
fn a_backup_with_other_data_is_foreign_however_far_ahead_and_whenever_it_turns() {
    let packet = |key, tag| Some(rtp(key, 6, false, &payload(tag, 16)));
    for (lead, turns_at) in [(1, 0), (700, 0), (2500, 0), (5000, 0), (1500, 6000)] {
        let main = (0..9000).map(|key| packet(key, key)).collect();
        let tag = |key: u64| if key < turns_at { key } else { !key };
        let other = (lead..lead + 9000).map(|key| packet(key, tag(key)));
        let packets = delayed([main, other.collect()], [10, 0]);
        let outcome = receive_with(Layout::rtp(), |all| all.block_packets(64), packets);
        assert!(
            outcome.file.starts_with(&file(0..9000, 16, |_| false)),
            "{lead}"
        );
        assert!(outcome.report.unplaced > 0 && outcome.report.restarts == 0);
    }
}

#[test]
fn the_repeats_of_several_sources_are_counted_by_leg() {
    let layout = spelled(8, "0:u32be").source(crate::SourceField::Field(field("4:u32be")));
    let leg = |lost| {
        let packet = |nth: u64| {
            let header = ((nth / 3) << 32) | (nth % 3);
            (nth % 500 != lost).then(|| [&header.to_be_bytes()[..], &payload(nth, 16)].concat())
        };
        (0..12_000).map(packet).collect()
    };
    for lags in [[0, 200], [200, 0]] {
        let outcome = receive(layout.clone(), delayed([leg(100), leg(101)], lags));
        outcome.has_file(&file(0..12_000, 16, |_| false)).is_quiet();
        assert_eq!(losses(&outcome), [(11_976, 24); 2]);
    }
}

/// All has come before the first is read, and the main leg lands.
fn from_a_backlog(legs: Vec<Vec<Sent>>) -> Outcome {
    let builder = Receiver::builder(Layout::rtp()).memory(16 << 20);
    let builder = builder.flush_after(std::time::Duration::MAX);
    let (main, placer) = ring(256, &builder, &legs[0]).unwrap();
    let backup = |packets: &Vec<Sent>| Script {
        packets: packets.iter().cloned().collect(),
        lent: None,
        time: 0,
        legs: 1,
    };
    let names = (0..legs.len()).map(|leg| leg.to_string()).collect();
    let legs = crate::io::Legs::new(main, legs[1..].iter().map(backup).collect(), names);
    Outcome::of(builder.pump(legs, placer), false).unwrap()
}

#[test]
fn with_outages_and_a_backlog_no_key_that_came_on_a_leg_is_lost() {
    const KEYS: u64 = 9000;
    let packets: Vec<_> = leg(0..KEYS, 6, |_| false).into_iter().flatten().collect();
    let whole = file(0..KEYS, 16, |_| false);
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut came = |_| {
            let start = random.u64(100..4000);
            let outage = start..start + random.choice([0, 300, 2040, 2100, 4500]).unwrap();
            let one_in = random.choice([2, 50, 5000]).unwrap();
            let is_lost = |key| (100..KEYS - 100).contains(&key) && random.u32(..one_in) == 0;
            let lost: Vec<_> = (0..KEYS).map(is_lost).collect();
            Vec::from_iter((0..KEYS).filter(|key| !outage.contains(key) && !lost[*key as usize]))
        };
        let legs: Vec<_> = (0..2 + seed % 2).map(&mut came).collect();
        let sent = |keys: &Vec<u64>| {
            keys.iter()
                .map(|&key| packets[key as usize].clone().into())
                .collect()
        };
        let outcome = from_a_backlog(legs.iter().map(sent).collect());
        let mut expected = whole.clone();
        for key in (0..KEYS).filter(|key| legs.iter().all(|leg| leg.binary_search(key).is_err())) {
            expected[key as usize * 16..][..16].fill(0);
        }
        println!("seed {seed}");
        outcome.has_file(&expected);
        let own = legs
            .iter()
            .map(|keys| (keys.len() as u64, KEYS - keys.len() as u64));
        assert_eq!(
            (losses(&outcome), outcome.report.unplaced),
            (own.collect(), 0)
        );
    }
}

#[test]
fn a_backup_on_another_count_adds_nothing_before_or_after_the_main_leg() {
    for (first, ssrc) in [(4990, 6), (4700, 6), (20_000, 6), (20_000, 7), (50_000, 6)] {
        let other = (first..first + 600).map(|key| Some(rtp(key, ssrc, false, &payload(!key, 16))));
        let legs = [leg(5000..5600, 6, |key| key == 5005), other.collect()];
        let outcome = receive(Layout::rtp(), merged(legs, 0));
        outcome
            .has_file(&file(5000..5600, 16, |key| key == 5005))
            .has_gaps(&[(5005, 1)]);
    }
}

#[test]
fn a_leg_that_lags_fills_the_holes_at_a_change_of_size() {
    let len = |key| if key < 1000 { 16 } else { 24 };
    let leg = |lost: std::ops::Range<u64>| {
        let one = |key| (!lost.contains(&key)).then(|| rtp(key, 6, false, &payload(key, len(key))));
        (0..2500).map(one).collect()
    };
    let outcome = receive(
        spelled(12, "2:u16be"),
        merged([leg(995..1004), leg(0..0)], 700),
    );
    let whole = [
        file(0..1000, 16, |_| false),
        file(1000..2500, 24, |_| false),
    ];
    let segments = outcome.has_file(&whole.concat()).report.segments.iter();
    let shapes = segments.map(|one| (one.first_key, one.payload_len));
    assert_eq!(Vec::from_iter(shapes), [(0, Some(16)), (1000, Some(24))]);
}

#[test]
fn a_backup_with_other_data_fills_no_hole_however_far_off_it_is() {
    for (lead, first_hole) in [-1900, -1024, -300, 0, 1024]
        .into_iter()
        .flat_map(|lead: i64| [5, 2560].map(|hole| (lead, hole)))
    {
        let is_lost = |key: u64| key >= 5000 + first_hole && (key - 5000 - first_hole) % 1280 < 3;
        let other = (5000..11_000).map(|key: u64| key.wrapping_add_signed(lead));
        let other = other.map(|key| Some(rtp(key, 6, false, &payload(!key, 16))));
        let packets = merged([leg(5000..11_000, 6, is_lost), other.collect()], 0);
        let builder = Receiver::builder(Layout::rtp()).block_packets(64);
        let outcome = by_copying(builder, &packets).unwrap();
        outcome.has_file(&file(5000..11_000, 16, is_lost));
    }
}

#[test]
fn a_backup_that_comes_late_and_lags_is_compared_before_it_fills_a_hole() {
    for is_foreign in [false, true] {
        let is_lost = |key: u64| key > 5000 && key % 1280 < 3;
        let tag = |key: u64| if is_foreign { !key } else { key };
        let one = |key| (key >= 3000).then(|| rtp(key, 6, false, &payload(tag(key), 16)));
        let packets = merged(
            [leg(0..9000, 6, is_lost), (0..9000).map(one).collect()],
            500,
        );
        let builder = Receiver::builder(Layout::rtp()).block_packets(64);
        let outcome = by_copying(builder, &packets).unwrap();
        outcome.has_file(&file(0..9000, 16, |key| is_foreign && is_lost(key)));
    }
}
