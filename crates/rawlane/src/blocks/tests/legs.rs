//! A stream that comes twice, by different paths.

use super::*;

/// Both legs in the order of arrival, with the backup so many packets behind.
fn merged(legs: [Vec<Option<Vec<u8>>>; 2], lag: usize) -> Vec<Sent> {
    let mut all = Vec::new();
    for (leg, packets) in legs.into_iter().enumerate() {
        for (index, bytes) in packets.into_iter().enumerate() {
            all.extend(bytes.map(|bytes| {
                (
                    index + leg * lag,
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
        .warns("leg A");
    assert_eq!(losses(&outcome), [(15_000, 75_000), (90_000, 0)]);
}

#[test]
fn a_leg_that_lags_past_the_window_restarts_nothing() {
    let legs = [leg(0..9000, 6, |key| key == 70), leg(0..9000, 6, |_| false)];
    let outcome = receive(Layout::rtp(), merged(legs, 5000));
    outcome
        .has_file(&file(0..9000, 16, |key| key == 70))
        .warns("--window");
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
        has_legs: false,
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
    let legs = crate::io::Legs::new(legs, ["A", "B"].map(Into::into));
    let outcome = Outcome::of(builder.pump(legs, placer), false).unwrap();
    outcome.has_file(&file(0..9000, 16, |_| false)).is_quiet();
    assert_eq!(losses(&outcome), [(5001, 3999), (8965, 35)]);
}
