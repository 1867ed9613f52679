//! How long a live stream's packets wait, by a clock that the test moves.

use std::ops::Range;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::feeds::{in_session, mold};
use super::frames::{image, sls};
use super::vlbi::vdif;
use super::*;
use crate::blocks::pump::Pump;
use crate::blocks::timer::Timing;
use crate::{GapEvent, GapState, SourceField};

/// A script that is live, and is added to while it runs.
struct Wire(Script, bool);

impl Source for Wire {
    const IS_LIVE: bool = true;

    fn name(&self) -> &'static str {
        "wire"
    }

    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        self.0.next(most, datagrams)
    }

    fn stop(&mut self) -> Result<()> {
        self.1 = true;
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.1
    }
}

/// Times are in milliseconds.
struct Live {
    pump: Pump<Wire>,
    start: Instant,
    now: u64,
    last_packet: u64,
    file: Vec<u8>,
    /// When the file had each length.
    growth: Vec<(u64, usize)>,
    events: mpsc::Receiver<GapEvent>,
}

impl Live {
    fn new(builder: ReceiverBuilder, latency: Option<u64>, legs: usize) -> Self {
        let mut settings = builder.memory(16 << 20).settings;
        settings.is_prompt = latency.is_some();
        let mut placer = Placer::new(settings, QueueGeometry::lent(MAX_DATAGRAM), None).unwrap();
        let script = Script {
            packets: VecDeque::new(),
            lent: None,
            time: 1,
            legs,
        };
        let (tell, events) = mpsc::channel();
        let hook = Box::new(move |event| _ = tell.send(event));
        placer.connect(script.legs(), (None, None), (None, Some(hook)));
        let timing = Timing {
            latency: latency.map(Duration::from_millis),
            ..Timing::default()
        };
        Self {
            pump: Pump::new(Wire(script, false), placer, timing),
            start: Instant::now(),
            now: 0,
            last_packet: 0,
            file: Vec::new(),
            growth: Vec::new(),
            events,
        }
    }

    fn of(layout: Layout, latency: Option<u64>) -> Self {
        Self::new(Receiver::builder(layout), latency, 1)
    }

    /// The receiver sleeps for as long as it has asked to.
    fn wait(&mut self, milliseconds: u64) {
        let end = self.now + milliseconds;
        loop {
            let now = self.start + Duration::from_millis(self.now);
            let sleep = self
                .pump
                .work_at(now, |block| block.write_to(&mut self.file).unwrap());
            self.growth.push((self.now, self.file.len()));
            if self.now == end {
                return;
            }
            self.now += sleep.as_millis().clamp(1, (end - self.now).into()) as u64;
        }
    }

    fn send_on(&mut self, leg: u8, bytes: Vec<u8>) {
        let wait = (self.now - std::mem::replace(&mut self.last_packet, self.now)) * 1_000_000;
        (self.pump.source().0.packets).push_back(Sent {
            leg,
            wait,
            ..bytes.into()
        });
        self.wait(0);
    }

    fn send(&mut self, every: u64, packets: impl IntoIterator<Item = Vec<u8>>) {
        for packet in packets {
            self.send_on(0, packet);
            self.wait(every);
        }
    }

    /// When the file first had so many bytes.
    #[track_caller]
    fn time_of(&self, len: usize) -> u64 {
        self.growth.iter().find(|&&(_, own)| own >= len).unwrap().0
    }

    fn events(&self) -> Vec<(GapState, u64, u64)> {
        (self
            .events
            .try_iter()
            .map(|event| (event.state, event.key, event.len)))
        .collect()
    }

    fn finish(&mut self) -> Report {
        self.pump.stop();
        while let Some(block) = self.pump.recv(None).unwrap() {
            Block(block).write_to(&mut self.file).unwrap();
        }
        self.pump.report().clone()
    }
}

fn keyed(keys: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Vec<u8>> {
    (keys.into_iter()).map(|key| [&key.to_be_bytes()[..], &payload(key, 16)].concat())
}

fn plain() -> Layout {
    spelled(8, "0:u64be")
}

fn feed() -> Layout {
    Layout::preset(Format::MoldUdp64)
}

/// Of 16 bytes, a millisecond apart.
fn vita49(nth: u64) -> Vec<u8> {
    let words = [0x1060_0009 | (nth as u32 % 16) << 16, 7, 1000].map(u32::to_be_bytes);
    [
        words.concat(),
        (nth * 1_000_000_000).to_be_bytes().into(),
        payload(nth, 16),
    ]
    .concat()
}

/// Heaps of two packets, whose counter rises by 4.
fn spead(nth: u64) -> Vec<u8> {
    let values = [(1, 4 + nth / 2 * 4), (2, 32), (3, nth % 2 * 16), (4, 16)];
    let items = values.map(|(id, value): (u64, u64)| 1 << 63 | id << 48 | value);
    let words = [0x5304_0206_0000_0005]
        .into_iter()
        .chain(items)
        .chain([0x1000 << 48]);
    words
        .flat_map(u64::to_be_bytes)
        .chain(payload(nth, 16))
        .collect()
}

#[test]
fn a_slow_stream_of_any_kind_is_delivered_in_time_and_as_its_capture_would_be() {
    // Short counts cannot show the longer gap, and no size is known at the first.
    let kept = || (0..150).filter(|nth| *nth != 31 && !(70..90).contains(nth));
    let uneven = |nth: u64| rtp(nth, 6, false, &payload(nth, 16 + nth as usize % 5));
    let odd_first = |nth: u64| rtp(nth, 6, false, &payload(nth, if nth == 0 { 9 } else { 16 }));
    let streams: [(Layout, Vec<_>); 5] = [
        (plain(), keyed(kept()).collect()),
        (Layout::rtp(), kept().map(uneven).collect()),
        (Layout::rtp(), kept().map(odd_first).collect()),
        (Layout::preset(Format::Vita49), kept().map(vita49).collect()),
        (Layout::preset(Format::Spead), kept().map(spead).collect()),
    ];
    for (nth, (layout, packets)) in streams.into_iter().enumerate() {
        let expected = receive(layout.clone(), packets.clone());
        for (latency, bound) in [(None, 500), (Some(300), 300)] {
            let mut live = Live::of(layout.clone(), latency);
            live.send(250, packets.clone());
            assert!(
                live.time_of(1) <= bound,
                "stream {nth}: {}",
                live.time_of(1)
            );
            let report = live.finish();
            let of = |report: &Report| (report.lost, report.outcomes);
            assert_eq!(
                of(&report),
                of(&expected.report),
                "stream {nth}: {report:?}"
            );
            assert!(live.file == expected.file, "stream {nth}: {report:?}");
        }
    }
}

#[test]
fn sources_that_come_after_a_hasty_start_lose_no_packet() {
    let layout = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    let mut live = Live::of(layout, None);
    let sent = (0..12).flat_map(|key| {
        (0..3)
            .filter(move |&id| key >= id)
            .map(move |id| key << 32 | id)
    });
    live.send(600, keyed(sent.clone()));
    assert_eq!(live.time_of(16), 500);
    let report = live.finish();
    assert_eq!(
        (report.unplaced, report.lost, report.received),
        (0, 0, 33),
        "{report:?}"
    );
    let payloads: Vec<_> = live.file.chunks(16).filter(|one| one[0] != 0).collect();
    assert_eq!(payloads, Vec::from_iter(sent.map(|tag| payload(tag, 16))));
}

#[test]
fn a_hasty_start_on_a_wrong_clock_costs_the_other_sources_nothing() {
    let layout = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    let mut live = Live::of(layout, None);
    let row = |key: u64| (1..8).map(move |id| key << 32 | id);
    for key in 0..250 {
        live.send(0, keyed([(37_000 + key) << 32]));
        live.send(0, keyed(row(key).filter(|_| key >= 100)));
        live.wait(20);
    }
    let report = live.finish();
    let others = file((100..250).flat_map(row), 16, |_| false);
    assert!(live.file.ends_with(&others), "{report:?}");
    assert!(report.warnings.concat().contains("source 0 "), "{report:?}");
}

#[test]
fn sources_that_lag_share_a_segment_if_they_come_in_time_and_never_show_loss() {
    let layout = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    let tags = || (0..200).flat_map(|key| (0..3).map(move |id| key << 32 | id));
    let mut sent = Vec::from_iter(tags());
    sent.sort_by_key(|tag| (tag >> 32) + 80 * (tag & 3));
    let lives = [Some(2000), None].map(|latency| Live::of(layout.clone(), latency));
    for (mut live, segments) in lives.into_iter().zip([1, 3]) {
        for tag in &sent {
            live.wait(10 * ((tag >> 32) + 80 * (tag & 3)) - live.now);
            live.send(0, keyed([*tag]));
        }
        let report = live.finish();
        assert_eq!(
            (report.lost, report.unplaced, report.segments.len()),
            (0, 0, segments),
            "{report:?}"
        );
        let whole = Vec::from_iter(tags().flat_map(|tag| payload(tag, 16)));
        assert_eq!(live.file == whole, segments == 1);
    }
}

#[test]
fn a_first_second_that_has_lost_its_end_does_not_set_the_frame_rate() {
    let layout = Layout::preset(Format::Vdif);
    // Two seconds have to end alike.
    for (lost, bound) in [
        (0..0, 2000),
        (80..100, 3000),
        (64..100, 3000),
        (164..200, 3000),
    ] {
        let kept = (0..700).filter(|time| !lost.contains(time));
        let packets = Vec::from_iter(kept.map(|time| vdif(time, 100, 0)));
        let expected = receive(layout.clone(), packets.clone());
        for latency in [None, Some(20)] {
            let mut live = Live::of(layout.clone(), latency);
            live.send(10, packets.clone());
            assert!(
                live.time_of(1) <= bound + 10,
                "{lost:?}: {}",
                live.time_of(1)
            );
            assert_eq!(live.finish().lost, lost.end - lost.start);
            assert!(live.file == expected.file);
        }
    }
}

#[test]
fn a_stream_that_had_to_start_on_a_stray_invents_no_loss() {
    let mut live = Live::new(Receiver::builder(plain()), None, 1);
    live.send(3000, keyed([5]));
    live.send(250, keyed(90_000..90_010));
    assert_eq!((live.finish().lost, live.file.len()), (0, 11 * 16));
}

#[test]
fn one_message_among_heartbeats_and_one_after_an_outage_are_delivered() {
    for (latency, bounds) in [(None, [500, 2500]), (Some(100), [10, 100])] {
        let mut live = Live::of(feed(), latency);
        live.send(50, [mold(1..2)].into_iter().chain(vec![mold(2..2); 40]));
        assert_eq!(live.time_of(1), bounds[0]);
        let (before, len) = (live.now, live.file.len());
        live.send(
            50,
            [mold(90_000..90_001)]
                .into_iter()
                .chain(vec![mold(90_001..90_001); 60]),
        );
        assert!(live.time_of(len + 1) - before <= bounds[1]);
        assert_eq!(live.finish().gaps, [(2, 89_998)]);
    }
}

#[test]
fn a_jump_is_followed_in_time_and_a_stray_is_not() {
    let mut live = Live::of(plain(), Some(5));
    live.send(20, keyed((0..70).chain([500_000]).chain(70..80)));
    let before = live.now;
    live.send(20, keyed(9000..9002));
    assert_eq!(live.time_of(9002 * 16), before + 20);
    live.wait(1000);
    let before = live.now;
    live.send(20, keyed(0..4));
    assert!(live.time_of(9006 * 16) <= before + 70);
    let report = live.finish();
    assert_eq!(
        (report.lost, report.restarts, report.unplaced),
        (8920, 1, 1)
    );
}

#[test]
fn a_replayed_burst_is_no_restart_wherever_a_flush_falls_in_it() {
    for before in (3000..3500).step_by(100) {
        let mut live = Live::of(plain(), None);
        let keys = (0..before).chain(100..400).chain(before..4000);
        live.send(1, keyed(keys));
        let report = live.finish();
        assert_eq!((report.restarts, report.lost), (0, 0), "{before}");
        assert_eq!(report.outcomes.placed, 4000, "{before}");
    }
}

#[test]
fn a_restart_after_a_silence_is_one_restart_however_the_legs_take_turns() {
    let layout = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    for (sources, turn) in [(1, 1), (1, 16), (1, 64), (2, 1), (2, 64), (2, 80), (3, 7)] {
        let mut live = Live::new(Receiver::builder(layout.clone()), None, 2);
        for first in [10_000, 0, 0] {
            let header = |nth| ((first + nth / sources) << 32) | (nth % sources);
            let packets: Vec<_> = keyed((0..600 * sources).map(header)).collect();
            for (nth, packets) in packets.chunks(turn).enumerate() {
                for leg in 0..2 {
                    packets
                        .iter()
                        .for_each(|one| live.send_on(leg, one.clone()));
                    // Each leg has its own silence.
                    live.wait(if nth == 0 && leg == 0 { 450 } else { 0 });
                }
            }
            live.wait(3000);
        }
        let report = live.finish();
        let found = (report.restarts, report.outcomes.placed, report.lost);
        assert_eq!(found, (2, 1800 * sources, 0), "{sources} by {turn}");
    }
}

#[test]
fn a_slow_stream_s_jump_is_followed_once_its_silence_fits_or_its_count_keeps_going() {
    // The first key after it, the silence, how long its first packet waits, and the loss.
    for (key, silence, wait, lost) in [(4040, 1_000_000, 500, 4000), (90_000, 0, 1000, 89_960)] {
        let mut live = Live::of(plain(), None);
        live.send(250, keyed(0..40));
        live.wait(silence);
        let before = live.now;
        live.send(250, keyed(key..key + 8));
        let waited = live.time_of(key as usize * 16 + 1) - before;
        assert!(waited <= wait, "{key}: {waited}");
        assert_eq!(live.finish().lost, lost);
    }
}

#[test]
fn a_pause_makes_no_jump_of_strays_or_of_old_packets() {
    for odd in [7500..7501, 90_000..90_002, 90_000..90_012, 10..16, 10..40] {
        let mut live = Live::new(Receiver::builder(plain()), None, 1);
        live.send(10, keyed(5000..5150));
        live.wait(if odd.start == 7500 { 9000 } else { 500 });
        live.send(10, keyed(odd.clone()));
        live.wait(700);
        live.send(10, keyed(5150..5300));
        let report = live.finish();
        assert_eq!((report.lost, report.restarts), (0, 0), "{odd:?}");
        assert!(live.file == file(5000..5300, 16, |_| false), "{odd:?}");
    }
}

#[test]
fn a_prompt_stream_makes_no_jump_of_a_few_packets_that_lack_its_pace() {
    // The pause before them, their keys, and how far apart they come.
    for (pause, odd, every) in [
        (3000, 90_000..90_002, 100),
        (3000, 90_000..90_012, 1),
        (0, 90_000..90_003, 1),
        (3000, 10..16, 1),
    ] {
        let mut live = Live::of(plain(), Some(20));
        live.send(100, keyed(5000..5150));
        live.wait(pause);
        live.send(every, keyed(odd.clone()));
        live.wait(700);
        live.send(100, keyed(5150..5200));
        let report = live.finish();
        assert_eq!((report.lost, report.restarts), (0, 0), "{odd:?}");
        assert!(live.file == file(5000..5200, 16, |_| false), "{odd:?}");
    }
}

#[test]
fn a_slow_stream_gives_up_a_gap_once_each_source_and_leg_has_passed_it() {
    let layout = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    // From key 100 on, the last source's last leg is so many keys late. All lose key 130 of source 0.
    for (sources, legs, lag) in [(2, 1, 0), (2, 1, 60), (1, 2, 0), (1, 2, 15), (3, 2, 15)] {
        let mut live = Live::new(Receiver::builder(layout.clone()), None, legs.into());
        for tick in 0..300 + lag {
            for (source, leg) in (0..sources).flat_map(|id| (0..legs).map(move |leg| (id, leg))) {
                let is_last = (source, leg) == (sources - 1, legs - 1);
                let key = if is_last && tick >= 100 {
                    tick - lag
                } else {
                    tick
                };
                // Only the one that is late has these.
                let is_left_to_last = !is_last && source == sources - 1 && key % 50 == 10;
                let is_lost = (key, source) == (130, 0) || is_left_to_last && key > 100;
                if key < 300 && (key >= 100) == (tick >= 100) && !is_lost {
                    live.send_on(leg, keyed([key << 32 | source]).next().unwrap());
                }
            }
            live.wait(100);
        }
        let case = format!("{sources} sources, {legs} legs, {lag} late");
        let wait = live.time_of(131 * 16 * sources as usize) - 100 * (130 + lag);
        assert!((2000..=3100).contains(&wait), "{case}: {wait}");
        let report = live.finish();
        assert_eq!((report.lost, report.unplaced), (1, 0), "{case}");
    }
}

#[test]
fn a_slow_stream_does_not_wait_for_a_leg_that_is_down() {
    for (down, from) in [(1, 0), (1, 50), (0, 50), (1, 130)] {
        let mut live = Live::new(Receiver::builder(plain()), None, 2);
        for key in 0..300 {
            for leg in (0..2).filter(|&leg| key != 130 && (leg != down || key < from)) {
                live.send_on(leg, keyed([key]).next().unwrap());
            }
            live.wait(100);
        }
        let wait = live.time_of(132 * 16) - 100 * 131;
        assert!((2000..=5200).contains(&wait), "{down} from {from}: {wait}");
        assert_eq!(live.finish().lost, 1);
    }
}

#[test]
fn a_slow_stream_waits_ten_seconds_for_a_source_that_is_silent() {
    let layout = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    // Source 1 lacks these keys, and from key 100 on it is so many late.
    for (silent, lag) in [
        (150..400, 0_u64),
        (150..350, 0),
        (150..350, 60),
        (0..400, 0),
    ] {
        let listed = layout.clone().sources("0,1".parse().unwrap());
        let mut live = Live::of(listed, None);
        for tick in 0..400 + lag {
            let own = Some(tick).filter(|&key| key < 100);
            let own = own.or(tick.checked_sub(lag).filter(|&key| key >= 100));
            let own = own.filter(|key| !silent.contains(key));
            live.send(0, keyed((tick < 400).then_some(tick << 32)));
            live.send(0, keyed(own.map(|key| key << 32 | 1)));
            live.wait(100);
        }
        let wait = |key: u64| live.time_of(32 * (key as usize + 1)) - 100 * (key + lag);
        let waits = [wait(silent.start), wait(300)];
        assert!(
            (10_000..=13_600).contains(&waits[0]),
            "{silent:?}: {waits:?}"
        );
        assert!(waits[1] <= 3100, "{silent:?}: {waits:?}");
        let report = live.finish();
        assert_eq!(report.unplaced, 0, "{silent:?}, {lag}");
        assert!(silent.start == 0 || report.lost == silent.end - silent.start);
    }
}

#[test]
fn a_source_that_has_its_turn_once_in_twenty_seconds_is_not_silent() {
    let layout = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    let mut live = Live::of(layout.sources("0-19".parse().unwrap()), None);
    live.send(
        1000,
        keyed((0..120).map(|nth| ((nth / 20) << 32) | (nth % 20))),
    );
    let report = live.finish();
    assert_eq!((report.lost, report.unplaced), (0, 0), "{report:?}");
}

#[test]
fn a_slow_stream_gives_up_a_gap_in_a_frame() {
    let images = (1..100).flat_map(|block| image(true, block, 32));
    // The packet that is left out, the end of its frame in payloads, and how long that waits.
    let kinds: [(Format, Vec<_>, usize, usize, u64); 3] = [
        (Format::Sls, (10..410).map(sls).collect(), 208, 210, 2000),
        (Format::Gvsp, images.collect(), 202, 102, 2000),
        (
            Format::Spead,
            (0..400).map(spead).collect(),
            201,
            202,
            10_000,
        ),
    ];
    for (format, mut packets, lost, end, wait) in kinds {
        let mut live = Live::of(Layout::preset(format), None);
        packets.remove(lost);
        live.send(100, packets);
        let waited = live.time_of(end * 16) - lost as u64 * 100;
        assert!((wait..=wait + 1100).contains(&waited), "{format}: {waited}");
        assert_eq!(live.finish().lost, 1);
    }
}

#[test]
fn heaps_of_a_sender_that_lags_are_not_given_up() {
    // From heap 50 on, each third heap is 6 s late, and then 15 s.
    let time = |nth: u64| match nth {
        100.. if nth / 2 % 3 == 1 => 100 * nth + if nth < 300 { 6000 } else { 15_000 },
        _ => 100 * nth,
    };
    let mut order = Vec::from_iter(0..600);
    order.sort_by_key(|&nth| time(nth));
    let mut live = Live::of(Layout::preset(Format::Spead), None);
    for nth in order {
        live.wait(time(nth) - live.now);
        live.send(0, [spead(nth)]);
    }
    assert_eq!(live.finish().lost, 0);
    assert!(live.file == file(0..600, 16, |_| false));
}

#[test]
fn a_slow_stream_waits_two_seconds_for_a_packet_unless_its_window_is_given() {
    let is_lost = |key: u64| key % 20 == 7;
    for (window, every) in [(None, 20), (None, 600), (Some(2048), 20)] {
        let builder = Receiver::builder(plain());
        let mut live = Live::new(
            window.into_iter().fold(builder, ReceiverBuilder::window),
            None,
            1,
        );
        live.send(every, keyed((0..300).filter(|&key| !is_lost(key))));
        let waits = |key: u64| live.time_of(key as usize * 16 + 1) - (key - key / 20 - 1) * every;
        match window {
            None => [8, 68, 128].into_iter().for_each(|key| {
                assert!(
                    (1950..=3100).contains(&waits(key)),
                    "{every}, {key}: {}",
                    waits(key)
                );
            }),
            Some(_) => assert_eq!(live.file.len(), 7 * 16),
        }
        assert_eq!(live.finish().lost, 15);
        assert!(live.file == file(0..300, 16, is_lost));
    }
}

#[test]
fn a_stray_within_the_window_does_not_have_the_keys_before_it_given_up() {
    for (layout, latency) in [(plain(), None), (plain(), Some(60)), (feed(), Some(100))] {
        let packet = |key: u64| match layout.counts_messages() {
            true => mold(key..key + 1),
            false => keyed([key]).next().unwrap(),
        };
        let mut live = Live::of(layout.clone(), latency);
        live.send(10, (1..100).chain([500]).chain(100..600).map(packet));
        let report = live.finish();
        assert_eq!((report.lost, report.outcomes.late), (0, 0), "{latency:?}");
        assert!(live.file == receive(layout.clone(), (1..600).map(packet)).file);
    }
    // The wait ends all the same once no more come.
    let mut live = Live::of(plain(), Some(60));
    live.send(10, keyed((0..100).chain([120]).chain(100..108)));
    live.wait(500);
    assert_eq!(live.time_of(121 * 16), 1080 + 60);
}

#[test]
fn a_backup_that_was_ahead_takes_over_from_a_main_leg_that_it_never_agreed_with() {
    for latency in [None, Some(100)] {
        let mut live = Live::new(Receiver::builder(feed()), latency, 2);
        for key in 1..300 {
            live.send_on(1, mold(key..key + 1));
            // The main leg is there for a moment, and behind.
            if (100..103).contains(&key) {
                live.send_on(0, mold(key - 2..key - 1));
            }
            live.wait(10);
        }
        let len = receive(feed(), (1..150).map(|key| mold(key..key + 1)))
            .file
            .len();
        assert!(live.time_of(len) <= 2100, "{latency:?}");
        assert_eq!(live.finish().outcomes.placed, 299);
    }
}

#[test]
fn a_heartbeat_of_another_session_holds_up_no_message() {
    let other = |numbers| in_session("SESSION  2", numbers);
    let mut live = Live::of(feed(), Some(100));
    live.send(10, (1..50).map(|key| mold(key..key + 1)));
    live.send(300, [other(7..7)]);
    for key in 50..60 {
        let len = live.file.len();
        live.send(200, [mold(key..key + 1)]);
        assert_eq!(live.time_of(len + 1), live.now - 200, "{key}");
    }
    // A new session's heartbeats still show what it has lost.
    live.send(200, [other(1..1), other(1..1)]);
    live.send(99, [other(3..3)]);
    assert_eq!(live.events(), [(GapState::Opened, 1, 2)]);
    live.wait(1);
    assert_eq!(live.events(), [(GapState::GivenUp, 1, 2)]);
    assert_eq!(live.finish().restarts, 1);
}

#[test]
fn a_feed_that_goes_on_after_a_quiet_shows_a_packet_far_ahead_to_be_a_stray() {
    let one = |key: u64| mold(key..key + 1);
    let other = |numbers| in_session("SESSION  2", numbers);
    let all = receive(feed(), (1..60).map(one)).file;
    let strays = [
        one(90_000),
        mold(90_000..90_000),
        other(90_000..90_001),
        other(90_000..90_000),
    ];
    for (nth, stray) in strays.into_iter().enumerate() {
        for (latency, legs) in [(None, 1), (Some(100), 1), (Some(100), 2)] {
            let mut live = Live::new(Receiver::builder(feed()), latency, legs.into());
            let mut send = |pause, packet: Vec<u8>| {
                (0..legs).for_each(|leg| live.send_on(leg, packet.clone()));
                live.wait(pause);
            };
            (1..50).for_each(|key| send(10, one(key)));
            // A heartbeat or one message keeps a stray from vouching for the next.
            for next in [mold(50..50), one(50), one(51)] {
                send(5000, stray.clone());
                send(5000, next);
            }
            (52..60).for_each(|key| send(10, one(key)));
            let (report, case) = (live.finish(), format!("{nth}, {latency:?}, {legs}"));
            assert_eq!((report.lost, report.restarts), (0, 0), "{case}");
            assert!(live.file == all && live.events().is_empty(), "{case}");
        }
    }
}

#[test]
fn a_stray_holds_up_neither_an_outage_nor_the_next_session() {
    for (session, first, needed, lost) in [("SESSION  1", 9000, 2, 8950), ("SESSION  2", 1, 1, 0)] {
        let mut live = Live::of(feed(), Some(100));
        live.send(10, (1..50).map(|key| mold(key..key + 1)));
        live.send(1000, [mold(90_000_000..90_000_001)]);
        let len = live.file.len();
        let next = (first..first + needed).map(|key| in_session(session, key..key + 1));
        live.send(300, next);
        assert!(live.file.len() > len, "{session}");
        let report = live.finish();
        assert_eq!((report.lost, report.outcomes.stray), (lost, 1));
        assert_eq!(report.warnings.len(), 1, "{:?}", report.warnings);
    }
}

#[test]
fn a_stream_goes_on_inside_a_gap_that_was_given_up_for_a_stray() {
    let one = |key: u64| mold(key..key + 1);
    let plain_one = |key| keyed([key]).next().unwrap();
    type Packet<'a> = &'a dyn Fn(u64) -> Vec<u8>;
    let kinds: [(Layout, Packet, Vec<u8>); 3] = [
        (feed(), &one, one(900)),
        (feed(), &one, mold(900..900)),
        (plain(), &plain_one, plain_one(900)),
    ];
    for (nth, (layout, packet, stray)) in kinds.into_iter().enumerate() {
        for (legs, every, end) in [(1, 125, 120), (2, 125, 120), (1, 5000, 110), (2, 1, 1000)] {
            let mut live = Live::new(Receiver::builder(layout.clone()), Some(100), legs.into());
            let send = |live: &mut Live, keys: Range<u64>| {
                for key in keys {
                    (0..legs).for_each(|leg| live.send_on(leg, packet(key)));
                    live.wait(every);
                }
            };
            send(&mut live, 1..100);
            live.send(1000, [stray.clone()]);
            let (len, case) = (live.file.len(), format!("{nth}, {legs}, {every}"));
            send(&mut live, 100..end);
            let rest = receive(layout.clone(), (100..end).map(packet)).file;
            assert!(live.file[len..] == rest, "{case}");
            let report = live.finish();
            assert_eq!((report.unplaced, report.restarts), (0, 1), "{case}");
            assert!(
                report.warnings.concat().contains("proved a stray"),
                "{case}"
            );
        }
    }
}

#[test]
fn a_burst_into_a_gap_that_was_given_up_is_late() {
    let one = |key: u64| mold(key..key + 1);
    for pause in [0, 5000] {
        let mut live = Live::of(feed(), Some(100));
        live.send(10, (1..100).map(one));
        live.send(1000, [one(200)]);
        live.send(1, (100..200).map(one));
        live.wait(pause);
        let start = live.now;
        live.send(10, (201..210).map(one));
        assert_eq!(live.time_of(live.file.len()), start + 80);
        let report = live.finish();
        assert_eq!((report.outcomes.late, report.restarts), (100, 0));
    }
}

#[test]
fn a_leg_that_is_slower_than_the_latency_is_late_and_no_restart() {
    let one = |key: u64| mold(key..key + 1);
    let mut live = Live::new(Receiver::builder(feed()), Some(100), 2);
    for tick in 1..130 {
        if !(67..79).contains(&tick) && tick < 80 {
            live.send_on(0, one(tick));
        }
        if (21..100).contains(&tick) {
            live.send_on(1, one(tick - 20));
        }
        live.wait(50);
    }
    live.send(10, (80..120).map(one));
    let report = live.finish();
    assert_eq!((report.lost, report.restarts), (12, 0), "{report:?}");
}

#[test]
fn a_leg_that_is_just_behind_in_each_burst_is_not_down() {
    let mut live = Live::new(Receiver::builder(plain()), Some(100), 2);
    for burst in 0..5 {
        for leg in 0..2 {
            keyed(25 * burst..25 * burst + 25).for_each(|packet| live.send_on(leg, packet));
            let report = live.pump.report();
            assert_eq!((report.legs[1].lost, report.warnings.len()), (0, 0));
            live.wait(50);
        }
        live.wait(3000);
    }
}

#[test]
fn a_leg_that_is_down_lacks_the_keys_since_its_last() {
    for down in [0, 1] {
        let mut live = Live::new(Receiver::builder(plain()), Some(100), 2);
        let mut send = |keys: Range<u64>, is_up: bool| {
            for packet in keyed(keys) {
                let legs = (0..2).filter(|&leg| is_up || leg != down);
                legs.for_each(|leg| live.send_on(leg, packet.clone()));
                live.wait(10);
            }
            let report = live.pump.report();
            (report.legs[usize::from(down)].lost, report.warnings.len())
        };
        assert_eq!(send(0..3000, true), (0, 0));
        assert_eq!(send(3000..3100, false), (0, 0));
        assert_eq!(send(3100..3300, false), (300, 1));
        assert_eq!(send(3300..3400, true), (300, 0));
    }
}

#[test]
fn an_idle_feed_s_heartbeats_reveal_an_outage() {
    let mut live = Live::of(feed(), Some(100));
    live.send(10, (1..50).map(|key| mold(key..key + 1)));
    live.send(1000, vec![mold(90_000..90_000); 2]);
    let states = [GapState::Opened, GapState::GivenUp];
    assert_eq!(live.events(), states.map(|state| (state, 50, 89_950)));
}

#[test]
fn a_feed_s_outage_stays_open_for_retransmissions() {
    let one = |key: u64| mold(key..key + 1);
    for (is_pushed, until) in [(true, 9000), (false, 9000), (true, 5000)] {
        let mut live = Live::of(feed(), Some(100));
        live.send(10, (1..50).map(one));
        live.send(25, (9000..9002).map(one));
        assert_eq!(live.events(), [(GapState::Opened, 50, 8950)]);
        live.wait(49);
        // The first two answers change places.
        for first in [100, 50].into_iter().chain((150..until).step_by(50)) {
            match is_pushed {
                true => live.pump.resent.push(&mold(first..first + 50)).unwrap(),
                false => live.send_on(0, mold(first..first + 50)),
            }
        }
        live.wait(0);
        live.send(10, (9002..9050).map(one));
        let report = live.finish();
        assert_eq!((report.lost, report.unplaced), (9000 - until, 0));
        assert!(live.file == receive(feed(), (1..until).chain(9000..9050).map(one)).file);
    }
}

#[test]
fn an_outage_costs_the_next_message_one_latency_and_is_open_for_half_of_that() {
    // When a second packet shows that the first is no stray.
    for seconded in [0, 20, 50, 80, 1000] {
        let mut live = Live::of(feed(), Some(100));
        live.send(10, (1..50).map(|key| mold(key..key + 1)));
        let (start, len) = (live.now, live.file.len());
        live.send(seconded, [mold(9000..9001)]);
        live.send(50_u64.saturating_sub(seconded), [mold(9001..9002)]);
        assert_eq!(live.events(), [(GapState::Opened, 50, 8950)], "{seconded}");
        live.wait(500);
        assert_eq!(live.time_of(len + 1) - start, seconded.max(50) + 50);
    }
}

#[test]
fn a_session_that_follows_another_lacks_its_messages_from_1_on() {
    let next = |key: u64| in_session("SESSION  2", key..key + 1);
    for (first, resent) in [
        (3, vec![]),
        (3, vec![1, 2]),
        (5, vec![3, 4, 2]),
        (9000, vec![1]),
    ] {
        let mut live = Live::of(feed(), Some(100));
        live.send(10, (700..750).map(|key| mold(key..key + 1)));
        live.send(60, (first..first + 2).map(next));
        assert_eq!(live.events(), [(GapState::Opened, 1, first - 1)]);
        (resent.iter()).for_each(|&key| live.pump.resent.push(&next(key)).unwrap());
        live.wait(500);
        let report = live.finish();
        assert_eq!(
            (report.lost, report.restarts, report.unplaced),
            (first - 1 - resent.len() as u64, 1, 0)
        );
    }
}

#[test]
fn a_run_of_so_many_packets_ends_with_its_last() {
    let sources = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    let of_sources = |nth: u64| keyed([((nth / 2) << 32) | (nth % 2)]).next().unwrap();
    type Packet<'a> = &'a dyn Fn(u64) -> Vec<u8>;
    let kinds: [(Layout, Packet); 6] = [
        (plain(), &|nth| keyed([nth]).next().unwrap()),
        // The last payload of the longest run is short.
        (Layout::rtp(), &|nth| {
            rtp(
                nth,
                6,
                false,
                &payload(nth, if nth == 299 { 9 } else { 16 }),
            )
        }),
        (sources, &of_sources),
        (Layout::preset(Format::Vita49), &vita49),
        (Layout::preset(Format::Spead), &spead),
        (Layout::preset(Format::Vdif), &|nth| vdif(nth, 100, 0)),
    ];
    let mut late = Vec::new();
    for (kind, (layout, packet)) in kinds.into_iter().enumerate() {
        for count in [8, 40, 300] {
            let mut live = Live::new(Receiver::builder(layout.clone()).packets(count), None, 1);
            live.send(0, (0..count).map(packet));
            live.wait(30);
            if !live.pump.is_finished() {
                late.push((kind, count));
            }
            assert_eq!(live.finish().outcomes.placed, count, "{kind}");
        }
    }
    assert_eq!(late, []);
}

#[test]
fn a_session_s_first_message_may_come_second_or_on_a_backup_alone() {
    let one = |key: u64| mold(key..key + 1);
    let all = receive(feed(), (1..100).map(one)).file;
    // The last leg is 20 ms late. Only it has the first message, and each tenth from there on.
    for legs in 1..=3_u8 {
        let mut live = Live::new(Receiver::builder(feed()), Some(100), legs.into());
        (0..legs).for_each(|leg| live.send_on(leg, mold(1..1)));
        live.wait(1000);
        for key in 2..102 {
            if key < 100 && key % 10 != 1 {
                live.send_on(0, one(key));
            }
            if key > 2 && legs > 1 {
                let kept = (1..legs).filter(|leg| leg + 1 == legs || key == 3 || key % 10 != 3);
                kept.for_each(|leg| live.send_on(leg, one(key - 2)));
            } else if key % 10 == 2 && legs == 1 {
                live.send(200, [one(key - 1)]);
            }
            live.wait(10);
        }
        assert_eq!(live.finish().lost, 0, "{legs} legs");
        assert!(live.file == all, "{legs} legs");
    }
}

#[test]
fn a_hole_among_packets_that_were_held_gets_its_whole_wait() {
    let after_outage = |key: u64| mold(90_000 + key..90_001 + key);
    let next_session = |key: u64| in_session("SESSION  2", key..key + 1);
    type Packet<'a> = &'a dyn Fn(u64) -> Vec<u8>;
    let jumps: [(Packet, u64); 2] = [(&after_outage, 89_951), (&next_session, 0)];
    for (packet, lost) in jumps {
        let mut live = Live::of(feed(), Some(100));
        live.send(10, (1..50).map(|key| mold(key..key + 1)));
        live.send(30, [1, 2, 3, 5, 6, 4].map(packet));
        let report = live.finish();
        assert_eq!((report.lost, report.outcomes.late), (lost, 0));
    }
}

#[test]
fn a_full_first_block_does_not_wait_for_a_flush() {
    let mut live = Live::new(Receiver::builder(plain()).block_packets(64), None, 1);
    live.send(0, keyed(0..100));
    live.wait(600);
    assert_eq!((live.time_of(64 * 16), live.time_of(100 * 16)), (10, 500));
}

#[test]
fn a_hole_is_waited_for_just_so_long_and_each_gap_is_told_of() {
    use GapState::*;
    let mut live = Live::new(Receiver::builder(plain()), Some(50), 2);
    let on = |live: &mut Live, leg, keys: &[u64]| {
        keyed(keys.iter().copied()).for_each(|one| live.send_on(leg, one))
    };
    for key in 0..70 {
        on(&mut live, 0, &[key]);
        on(&mut live, 1, &[key]);
        live.wait(1);
    }
    // Whichever leg is first, its packet goes out at once.
    on(&mut live, 1, &[70]);
    on(&mut live, 0, &[70, 71]);
    assert_eq!((live.time_of(72 * 16), live.events()), (70, vec![]));
    on(&mut live, 0, &[75]);
    assert_eq!(live.events(), [(Opened, 72, 3)]);
    live.wait(30);
    on(&mut live, 0, &[77]);
    live.wait(19);
    on(&mut live, 1, &[71, 72]);
    live.pump.resent.push(&keyed([74]).next().unwrap()).unwrap();
    live.wait(100);
    assert_eq!(
        [73, 76, 78].map(|keys| live.time_of(keys * 16)),
        [119, 120, 150]
    );
    let events = [
        (Opened, 76, 1),
        (Filled, 72, 1),
        (Filled, 74, 1),
        (GivenUp, 73, 1),
        (GivenUp, 76, 1),
    ];
    assert_eq!(live.events(), events);
    // Many that come too late are no restart.
    keyed(0..78).for_each(|one| live.pump.resent.push(&one).unwrap());
    live.wait(5000);
    let report = live.finish();
    assert!(live.file == file(0..78, 16, |key| key == 73 || key == 76));
    assert_eq!(
        (
            report.restarts,
            report.outcomes.late,
            report.legs[2].received
        ),
        (0, 2, 79)
    );
}

#[test]
fn a_prompt_stream_takes_nothing_from_a_backup_with_other_data() {
    for layout in [plain(), feed()] {
        let packet = |key: u64, is_other: bool| {
            let mut packet = if layout.counts_messages() {
                mold(key..key + 1)
            } else {
                keyed([key]).next().unwrap()
            };
            *packet.last_mut().unwrap() ^= u8::from(is_other);
            packet
        };
        let mut live = Live::new(Receiver::builder(layout.clone()), Some(5), 2);
        for key in 1..100 {
            live.send_on(1, packet(key + 20, true));
            live.send_on(0, packet(key, false));
            live.wait(20);
        }
        assert!(live.finish().outcomes.foreign > 0);
        assert!(live.file == receive(layout.clone(), (1..100).map(|key| packet(key, false))).file);
    }
}

#[test]
fn every_key_that_is_told_missing_is_filled_or_given_up_once() {
    let sources = spelled(8, "0:u32be").source(SourceField::Field(field("4:u32be")));
    let of_sources = |nth: u64| keyed([((nth / 3) << 32) | (nth % 3)]).next().unwrap();
    type Packet<'a> = &'a dyn Fn(u64) -> Vec<u8>;
    let kinds: [(Layout, Packet); 3] = [
        (sources, &of_sources),
        (feed(), &|nth| mold(1 + 3 * nth..4 + 3 * nth)),
        (Layout::preset(Format::Spead), &spead),
    ];
    for (seed, (layout, packet)) in (0..9).zip(kinds.iter().cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let kept = (90..400).filter(|_| random.u8(..10) > 0).collect();
        let mut live = Live::of(layout.clone(), Some(6));
        live.send(1, (0..90).chain(jumbled(kept, 10, seed)).map(packet));
        let (lost, mut open, mut counts) = (
            live.finish().lost,
            std::collections::BTreeSet::new(),
            [0; 3],
        );
        for event in live.events.try_iter() {
            counts[event.state as usize] += event.len;
            for key in (event.key..event.key + event.len).map(|key| (event.source, key)) {
                let is_news = if event.state == GapState::Opened {
                    open.insert(key)
                } else {
                    open.remove(&key)
                };
                assert!(is_news, "seed {seed}: {event:?}");
            }
        }
        assert!(
            open.is_empty() && counts[1] > 0 && counts[2] == lost && lost > 0,
            "seed {seed}: {counts:?}"
        );
    }
}
