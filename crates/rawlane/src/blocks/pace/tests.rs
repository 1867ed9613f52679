use super::*;

const PAYLOAD_LEN: usize = 1000;
const START: u64 = 1_800_000_000_000 * MILLISECOND;

fn at_rate(rate: Rate) -> Pacer {
    let mut pacer = Pacer::new(Some(rate), Keeper::Cpu).unwrap();
    pacer.open(START, 0);
    pacer
}

/// The packets in each of so many milliseconds. `stall` says by how much a wait that ends so long
/// after the start overshoots.
fn sent_by_millisecond(
    pacer: &mut Pacer,
    len: usize,
    mut stall: impl FnMut(u64) -> u64,
) -> Vec<usize> {
    let (mut sent, mut now, mut packet) = (vec![0; len], 0, 0);
    while let Some(so_far) = sent.get_mut((now / MILLISECOND) as usize) {
        match pacer.take(START + now, packet, 512, PAYLOAD_LEN) {
            Turn::Go(count, _) => (*so_far, packet) = (*so_far + count, packet + count as u64),
            Turn::Wait { until, .. } => now = until - START + stall(until - START),
        }
    }
    sent
}

/// The least and the most in so many milliseconds, as shares of what is due.
fn extremes(sent: &[usize], milliseconds: usize, rate: Rate) -> (f64, f64) {
    let due = rate.packets_per_second(PAYLOAD_LEN) * milliseconds as f64 / 1000.0;
    let totals = sent.iter().scan(0, |total, count| {
        Some(std::mem::replace(total, *total + count))
    });
    let totals: Vec<_> = totals.chain([sent.iter().sum()]).collect();
    let sums = (totals.iter().zip(&totals[milliseconds..])).map(|(from, to)| to - from);
    let (least, most) = sums.fold((usize::MAX, 0), |(a, b), sum| (a.min(sum), b.max(sum)));
    (least as f64 / due, most as f64 / due)
}

/// One stall of this length, after a tenth of a second.
fn once(milliseconds: u64) -> impl FnMut(u64) -> u64 {
    let mut stall = Some(milliseconds * MILLISECOND);
    move |now| (stall.take_if(|_| now > 100 * MILLISECOND)).unwrap_or(MILLISECOND / 20)
}

#[test]
fn any_five_seconds_are_within_half_a_percent() {
    let by_bits = [3.3e6, 1e9, 9.87e9, 4e11].map(Rate::BitsPerSecond);
    let by_packets = [200.0, 77_777.0].map(Rate::PacketsPerSecond);
    for rate in by_bits.into_iter().chain(by_packets) {
        for longest in [100_000, 1_000_000, 6_000_000] {
            let mut random = fastrand::Rng::with_seed(longest);
            let sent = sent_by_millisecond(&mut at_rate(rate), 6000, |_| random.u64(1..longest));
            let (least, most) = extremes(&sent, 5000, rate);
            assert!(least > 0.995 && most < 1.005, "{rate:?}: {least} to {most}");
        }
    }
}

#[test]
fn a_stall_is_reported_and_made_up_without_a_long_burst() {
    let rate = Rate::BitsPerSecond(1e10);
    // The stall, the most milliseconds' worth that go in one, and the time that is lost.
    for (stall, burst, lost) in [
        (0, 1.1, 0),
        (4, 2.3, 0),
        (19, 6.1, 0),
        (500, 6.3, 0),
        (1500, 6.3, 500),
    ] {
        let mut pacer = at_rate(rate);
        let sent = sent_by_millisecond(&mut pacer, 6000, once(stall));
        assert!(extremes(&sent, 1, rate).1 <= burst, "{stall}");
        assert!(extremes(&sent, 20, rate).1 <= 1.51, "{stall}");
        let short_by = 6000.0 * (1.0 - extremes(&sent, 6000, rate).0);
        assert!((short_by - lost as f64).abs() < 0.2, "{stall}: {short_by}");
        let reported = [pacer.max_lag, pacer.lost_time].map(|time| time / MILLISECOND);
        assert_eq!(reported, [stall, lost]);
    }
}

#[test]
fn a_sender_that_seldom_has_a_core_keeps_its_rate() {
    let rate = Rate::BitsPerSecond(1e9);
    for stall in [10, 30, 100] {
        let mut pacer = at_rate(rate);
        let sent = sent_by_millisecond(&mut pacer, 9000, |_| stall * MILLISECOND);
        let (least, most) = extremes(&sent[3000..], 5000, rate);
        assert!(least > 0.97 && most < 1.03, "{stall}: {least} to {most}");
        assert!(extremes(&sent, 1, rate).1 <= 1.26 * stall as f64);
        assert_eq!(pacer.lost_time, 0);
    }
}

#[test]
fn a_pause_between_sends_does_not_raise_the_rate_for_long() {
    let mut pacer = at_rate(Rate::PacketsPerSecond(1000.0));
    assert_eq!(pacer.take(START, 0, 9, 1), Turn::Go(1, None));
    pacer.open(START + 501 * MILLISECOND, 1);
    assert_eq!(
        [pacer.max_lag, pacer.lost_time],
        [500, 480].map(|time| time * MILLISECOND)
    );
}

#[test]
fn listed_times_keep_their_distances_from_the_scheduled_start() {
    let mut pacer = Pacer::new(None, Keeper::Cpu).unwrap();
    pacer.schedule(START + 7);
    // Two at once, a later one, and one from before the first.
    pacer.list(&[5000, 5000, 5900, 10, 6000].map(Duration::from_nanos));
    pacer.open(START, 40);
    let wait = |after| Turn::Wait {
        until: START + after,
        is_exact: true,
    };
    assert_eq!(pacer.take(START, 40, 5, 1), wait(7));
    assert_eq!(pacer.take(START + 7, 40, 5, 1), Turn::Go(2, None));
    assert_eq!(pacer.take(START + 500, 42, 3, 1), wait(907));
    assert_eq!(pacer.take(START + 910, 42, 3, 1), Turn::Go(2, None));
    assert_eq!(pacer.take(START + 910, 44, 1, 1), wait(1007));
    assert_eq!(pacer.max_lag, 3);
}

#[test]
fn listed_times_catch_up_at_the_same_bounded_pace() {
    let mut pacer = Pacer::new(None, Keeper::Cpu).unwrap();
    let times: Vec<_> = (0..30_000)
        .map(|nth| Duration::from_micros(100 * nth))
        .collect();
    pacer.list(&times);
    pacer.open(START, 0);
    let (sent, rate) = (
        sent_by_millisecond(&mut pacer, 2000, once(200)),
        Rate::PacketsPerSecond(1e4),
    );
    assert!(extremes(&sent, 20, rate).1 <= 1.52);
    assert_eq!(sent.iter().sum::<usize>(), 20_000);
}

#[test]
fn a_card_gets_stated_times_early_but_none_that_has_passed() {
    let mut pacer = Pacer::new(None, Keeper::Card).unwrap();
    let start = START + 500 * MILLISECOND;
    pacer.schedule(start);
    pacer.list(&[0, 300, 5000, 9000].map(Duration::from_nanos));
    pacer.open(START, 0);
    let (until, is_exact) = (start - CARD_LEAD, false);
    assert_eq!(pacer.take(START, 0, 4, 1), Turn::Wait { until, is_exact });
    assert_eq!(pacer.take(until, 0, 4, 1), Turn::Go(2, Some(start)));
    assert_eq!(pacer.take(start, 2, 2, 1), Turn::Go(1, Some(start + 5000)));
    assert_eq!(pacer.take(start + 9001, 3, 1, 1), Turn::Go(1, None));
}

#[test]
fn an_unpaced_burst_is_timed_only_at_its_start() {
    let mut pacer = Pacer::new(None, Keeper::Cpu).unwrap();
    assert!(!pacer.is_active());
    pacer.schedule(START);
    pacer.open(START + 3000 * MILLISECOND, 0);
    assert_eq!(
        pacer.take(START + 3000 * MILLISECOND, 0, 32, 1),
        Turn::Go(32, None)
    );
    assert!(!pacer.is_active() && pacer.max_lag == 3000 * MILLISECOND);
}

#[test]
fn empty_payloads_take_no_time_at_a_bit_rate() {
    let mut pacer = at_rate(Rate::BitsPerSecond(1.0));
    assert_eq!(pacer.take(START, 0, 32, 0), Turn::Go(32, None));
}

#[test]
fn a_rate_must_be_a_positive_number() {
    for value in [0.0, -1.0, 1e-300, f64::NAN, f64::INFINITY] {
        let rate = Some(Rate::BitsPerSecond(value));
        assert!(Pacer::new(rate, Keeper::Cpu).is_err(), "{value}");
    }
}
