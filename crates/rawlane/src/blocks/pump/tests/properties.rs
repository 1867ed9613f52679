//! Random traffic, compared with a naive sort.

use std::collections::BTreeMap;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Enough packets on each side of a jump to leave no doubt of what it was.
const CALM: u64 = 40;

#[derive(Debug, Clone, Copy)]
enum Event {
    /// A key that never wraps.
    Packet(u64),
    Stray(u64),
    Runt,
    Restart,
    Silence,
}

prop_compose! {
    fn setups()(
        key_bits in prop::sample::select(vec![16, 24, 64]),
        depth in 1..40usize,
        block_packets in prop::option::weighted(0.6, 1..20usize),
        window in 0..30usize,
        skip: bool,
        max_filled_gap in prop::sample::select(vec![0, 1, 3, 50, 1 << 20]),
        is_learned: bool,
    ) -> Setup {
        Setup {
            key_bits,
            depth,
            block_packets,
            window,
            fill: Some(if skip { Fill::Skip } else { Fill::Byte(FILL) }),
            max_fill: max_filled_gap * PAYLOAD_LEN as u64,
            limit: None,
            payload_len: (!is_learned).then_some(PAYLOAD_LEN),
        }
    }
}

/// `len` keys from `first` with loss, duplicates and reordering, all inside the window.
fn stretch(random: &mut Rng, first: u64, len: u64, window: u64) -> Vec<u64> {
    let chances = [(); 3].map(|()| [0.0, 0.0, 0.01, 0.1, 0.5][random.usize(..5)]);
    let [lose, repeat, delay] = chances;
    let (mut keys, mut waiting) = (vec![], Vec::<u64>::new());
    let mut highest = first;
    for key in first..first + len {
        // A waiting key leaves at random, or just before it would be too late.
        waiting.retain(|&old| {
            let stays = key - old <= window && random.f64() < 0.8;
            keys.extend((!stays).then_some(old));
            highest = highest.max(if stays { 0 } else { old });
            stays
        });
        let must_go = key - highest > window || key == first + len - 1;
        if !must_go && random.f64() < lose {
            continue;
        }
        if !must_go && random.f64() < delay {
            waiting.push(key);
            continue;
        }
        keys.push(key);
        highest = key;
        waiting.extend((random.f64() < repeat).then_some(key));
    }
    keys.extend(waiting);
    keys
}

/// Stretches with outages, restarts, strays, runts and silences between them.
fn traffic(random: &mut Rng, setup: &Setup) -> Vec<Event> {
    let window = setup.window as u64;
    // Near a wrap of the 16- and 24-bit counters, and far enough up to restart below.
    let mut next = (1 << 24) - random.u64(1..300);
    let mut events = vec![];
    for _ in 0..random.usize(1..5) {
        let len = random.u64(1..200);
        for key in stretch(random, next, len, window) {
            events.push(Event::Packet(key));
            if events.len() > 80 && random.u32(..60) == 0 {
                events.push([Event::Runt, Event::Silence][random.usize(..2)]);
            }
        }
        next += len;
        let mut calm = |events: &mut Vec<Event>, jump: i64| {
            next = next.wrapping_add_signed(jump) + CALM;
            events.extend((next - CALM..next).map(Event::Packet));
            next
        };
        calm(&mut events, 0);
        let now = calm(&mut events, 0);
        let far = random.i64(100..3000);
        match random.u32(..4) {
            0 => events.push(Event::Stray(now + far as u64)),
            1 => drop(calm(&mut events, setup.window as i64 + 1)),
            2 => drop(calm(&mut events, far)),
            _ => {
                events.push(Event::Restart);
                calm(&mut events, -far);
                // Any fewer, and a jump back to the old count would make them strays.
                (0..256 / CALM).for_each(|_| _ = calm(&mut events, 0));
            }
        }
        calm(&mut events, 0);
    }
    events
}

/// What the receiver should say, worked out by sorting.
#[derive(Debug, Default)]
struct Expected {
    outcomes: Outcomes,
    reordered: u64,
    /// Between restarts: each key's tag.
    runs: Vec<BTreeMap<u64, u64>>,
}

fn sort_naively(events: &[Event]) -> Expected {
    let mut expected = Expected::default();
    let mut run = BTreeMap::new();
    let mut given_up_below = 0;
    for (tag, &event) in (0..).zip(events) {
        let highest = run.last_key_value().map_or(0, |(&key, _)| key);
        match event {
            Event::Packet(key) if run.contains_key(&key) => expected.outcomes.duplicate += 1,
            Event::Packet(key) if key < given_up_below => expected.outcomes.late += 1,
            Event::Packet(key) => {
                expected.outcomes.placed += 1;
                expected.reordered += u64::from(key < highest);
                run.insert(key, tag);
            }
            Event::Stray(_) => expected.outcomes.stray += 1,
            Event::Runt => expected.outcomes.malformed += 1,
            Event::Silence => given_up_below = highest,
            Event::Restart => {
                expected.runs.push(std::mem::take(&mut run));
                given_up_below = 0;
            }
        }
    }
    expected.runs.push(run);
    expected
}

impl Expected {
    /// Every slot and every gap. Each run's keys count from where its lowest lies on the counter.
    fn slots_and_gaps(&self, setup: &Setup) -> (Vec<Slot>, Vec<(u64, u64)>) {
        let (mut slots, mut gaps) = (vec![], vec![]);
        for run in &self.runs {
            let lowest = *run.keys().next().unwrap();
            let wraps = lowest & !(u64::MAX >> (64 - setup.key_bits));
            let mut next = lowest - wraps;
            for (key, tag) in run.iter().map(|(key, tag)| (key - wraps, tag)) {
                gaps.extend((key > next).then(|| (next, key - next)));
                if (key - next) * PAYLOAD_LEN as u64 <= setup.max_fill {
                    slots.extend((next..key).map(|lost| (lost, None)));
                }
                slots.push((key, Some(tag.to_le_bytes().to_vec())));
                next = key + 1;
            }
        }
        (slots, gaps)
    }
}

/// Plays the events in bursts of random length.
fn play(rig: &mut Rig, random: &mut Rng, events: &[Event]) {
    let burst_len = [1, 3, 20, 500][random.usize(..4)];
    // A duplicate has the first one's bytes.
    let (mut burst, mut tags) = (vec![], BTreeMap::new());
    for (tag, &event) in (0..).zip(events) {
        match event {
            Event::Packet(key) => burst.push(packet(key, *tags.entry(key).or_insert(tag))),
            Event::Stray(key) => burst.push(packet(key, tag)),
            Event::Runt => burst.push(vec![0; HEADER_LEN - 1]),
            Event::Restart => tags.clear(),
            Event::Silence => {
                rig.send(burst.drain(..));
                rig.flush(Flow::Idle);
            }
        }
        if random.usize(..burst_len) == 0 {
            rig.send(burst.drain(..));
            // An early delivery changes nothing, once the stream's start is known.
            let since_restart = events[..tag as usize].iter().rev().take(300);
            let is_young = tag < 200
                || since_restart
                    .into_iter()
                    .any(|event| matches!(event, Event::Restart));
            if !is_young && random.u32(..10) == 0 {
                rig.flush(Flow::Running);
            }
        }
    }
    rig.send(burst);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        // PROPTEST_CASES sets the default, for longer runs.
        cases: ProptestConfig::default().cases * 8,
        ..ProptestConfig::default()
    })]

    #[test]
    fn blocks_and_report_equal_a_naive_sort(setup in setups(), seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let events = traffic(random, &setup);
        let mut rig = Rig::new(&setup);
        rig.hoard = random.usize(..=3);
        play(&mut rig, random, &events);
        let report = rig.finish();

        let expected = sort_naively(&events);
        let (slots, gaps) = expected.slots_and_gaps(&setup);
        prop_assert_eq!(report.outcomes, expected.outcomes);
        prop_assert_eq!(report.reordered, expected.reordered);
        prop_assert_eq!(report.restarts, expected.runs.len() as u64 - 1);
        prop_assert_eq!(report.gaps, gaps);
        prop_assert_eq!(&rig.slots, &slots);
        let hole = if setup.fill == Some(Fill::Skip) { vec![] } else { vec![FILL; PAYLOAD_LEN] };
        let file = slots.into_iter().flat_map(|(_, payload)| payload.unwrap_or(hole.clone()));
        prop_assert_eq!(rig.written, file.collect::<Vec<_>>());
    }

    #[test]
    fn a_short_counter_wraps_all_the_time(mut setup in setups(), bits in 4..=8u32, seed: u64) {
        let random = &mut Rng::with_seed(seed);
        setup.key_bits = bits;
        setup.window = setup.window.min((1 << bits) / 4).min(6);
        let first = random.u64(..1000);
        let keys = stretch(random, first, 600, setup.window as u64);
        let events: Vec<_> = keys.into_iter().map(Event::Packet).collect();
        let mut rig = Rig::new(&setup);
        play(&mut rig, random, &events);
        let report = rig.finish();

        let (slots, gaps) = sort_naively(&events).slots_and_gaps(&setup);
        prop_assert_eq!(report.gaps, gaps);
        prop_assert_eq!(rig.slots, slots);
    }

    #[test]
    fn a_limit_gives_the_first_positions(mut setup in setups(), limit in 1..150u64, seed: u64) {
        let random = &mut Rng::with_seed(seed);
        (setup.limit, setup.max_fill) = (Some(limit), 1 << 20);
        let window = setup.window as u64;
        let outage = random.u64(window + 2..100);
        let mut keys: Vec<_> = (50..90).chain(90 + outage..130 + outage).collect();
        keys.extend(stretch(random, 130 + outage, 300, window));
        keys.swap(0, random.usize(..=setup.window.min(1)));
        let events: Vec<_> = keys.into_iter().map(Event::Packet).collect();
        let mut rig = Rig::new(&setup);
        let tagged = (0..).zip(&events).map(|(tag, event)| match event {
            Event::Packet(key) => packet(*key, tag),
            _ => unreachable!(),
        });
        rig.send(tagged);
        prop_assert_ne!(rig.pump.phase, Phase::Running);
        rig.finish();

        let (slots, _) = sort_naively(&events).slots_and_gaps(&setup);
        prop_assert_eq!(&rig.slots, &slots[..limit as usize]);
    }

    /// Any keys and lengths, and a consumer that at times keeps every block.
    #[test]
    fn chaos_is_accounted_for(mut setup in setups(), seed: u64) {
        let random = &mut Rng::with_seed(seed);
        setup.max_fill = setup.max_fill.min(400);
        setup.key_bits = [4, 8, 16, 64][random.usize(..4)];
        setup.window = setup.window.min(7 << (setup.key_bits - 4).min(8));
        let mut rig = Rig::new(&setup);
        rig.pump.when_full = WhenFull::Discard;
        let (mut key, mut sent) = (random.u64(..), 0);
        let calm = [2, 10, 100][random.usize(..3)];
        for _ in 0..60 {
            rig.hoard = [0, 0, 5, usize::MAX][random.usize(..4)];
            rig.release();
            let burst = (0..random.usize(..40)).map(|_| {
                key = key.wrapping_add_signed(match random.u32(..3 * calm) {
                    0 => random.i64(-40..40),
                    1 => random.i64(..) >> random.u32(..64),
                    _ => 1,
                });
                let mut datagram = packet(key, key);
                if random.u32(..3 * calm) == 0 {
                    datagram.resize(random.usize(..=40), 0x11);
                }
                datagram
            });
            let burst: Vec<_> = burst.collect();
            sent += burst.len() as u64;
            rig.send(burst);
            match random.u32(..10) {
                0 => rig.flush(Flow::Idle),
                1 => rig.flush(Flow::Running),
                _ => {}
            }
        }
        prop_assert_eq!(rig.finish().received, sent);
        let max = u64::MAX >> (64 - setup.key_bits);
        for (key, payload) in &rig.slots {
            if let Some(&tag) = payload.as_ref().and_then(|payload| payload.first_chunk()) {
                prop_assert_eq!(u64::from_le_bytes(tag) & max, key & max);
            }
        }
    }
}
