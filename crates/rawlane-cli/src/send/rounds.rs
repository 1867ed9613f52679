//! `--loop`: which round is playing, and how its packets differ from the first one's.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use rawlane::{Address, Layout, Looper};

use crate::inspect::Counted;

/// Streams beyond these repeat as they are.
const MOST_STREAMS: usize = 4096;
/// A capture whose time falls back further was joined from two, and goes on from where it was.
const MOST_DISORDER: Duration = Duration::from_secs(1);
/// Timestamps that ask for a longer pause between rounds have jumped.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Rounds {
    pub current: u64,
    /// 0 is for ever.
    all: u64,
}

impl Rounds {
    pub fn new(all: u64) -> Self {
        Self { current: 0, all }
    }

    pub fn are_several(self) -> bool {
        self.all != 1
    }

    pub fn is_last(self) -> bool {
        self.current + 1 == self.all
    }
}

/// The counts of a capture's streams.
#[derive(Default)]
pub struct Counts {
    /// The user's, for the chosen stream or for all those of UDP.
    stated: Option<Layout>,
    /// Whether all packets are one stream, whatever their addresses.
    is_one: bool,
    /// For each address, the first of those that carry the same count.
    firsts: HashMap<Address, Address>,
    /// `None` for a stream without a layout.
    streams: HashMap<Option<Address>, Option<Looper>>,
    /// The options of each layout that was found and is used.
    pub guesses: BTreeSet<String>,
}

/// Other protocols must not be changed by a layout that was meant for a capture's UDP.
fn is_stated_for(to: Address, is_one: bool) -> bool {
    is_one || to.udp().is_some()
}

impl Counts {
    pub fn new(stated: Option<Layout>, found: Vec<Counted>, is_one: bool) -> rawlane::Result<Self> {
        stated.clone().map(Looper::new).transpose()?;
        let (mut firsts, mut streams) = (HashMap::new(), HashMap::new());
        let mut guesses = BTreeSet::new();
        for Counted { addresses, layout } in found {
            firsts.extend(addresses.iter().map(|&address| (address, addresses[0])));
            let is_own = stated.is_none() || !is_stated_for(addresses[0], is_one);
            if let Some((layout, options)) = layout.filter(|_| is_own)
                && let Entry::Vacant(stream) = streams.entry((!is_one).then_some(addresses[0]))
            {
                stream.insert(Some(Looper::new(layout)?));
                guesses.insert(options);
            }
        }
        Ok(Self {
            stated,
            is_one,
            firsts,
            streams,
            guesses,
        })
    }

    /// Moves the payload's counters on. Tells whether the packet belongs in this round.
    pub fn play(&mut self, to: Address, payload: &mut [u8], rounds: Rounds) -> bool {
        let stream = (!self.is_one).then(|| self.firsts.get(&to).copied().unwrap_or(to));
        let is_full = || self.streams.len() >= MOST_STREAMS && !self.streams.contains_key(&stream);
        if !rounds.are_several() || is_full() {
            return true;
        }
        let stated = || {
            let stated = (self.stated.clone()).filter(|_| is_stated_for(to, self.is_one));
            Looper::new(stated?).ok()
        };
        let looper = self.streams.entry(stream).or_insert_with(stated).as_mut();
        !looper.is_some_and(|looper| looper.play(payload, rounds.current)) || rounds.is_last()
    }

    /// How long a round takes, if all streams that count are video. Others leave nothing out
    /// between rounds, so a longer pause would put their clocks behind.
    pub fn video_round(&mut self) -> Option<Duration> {
        let loopers = self.streams.values_mut().flatten();
        let mut counting = loopers.filter(|looper| looper.has_counters());
        counting.try_fold(None, |longest: Option<_>, looper| {
            Some(longest.max(Some(looper.video_round()?)))
        })?
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let own = self.streams.values().flatten().find_map(Looper::warning);
        self.lack_of_counter()
            .into_iter()
            .chain(own.map(Into::into))
    }

    fn lack_of_counter(&self) -> Option<String> {
        let lacks_counter =
            |looper: &&Option<Looper>| !looper.as_ref().is_some_and(Looper::has_counters);
        let which = match self.streams.values().filter(lacks_counter).count() {
            0 => return None,
            _ if self.streams.len() == 1 => "the stream".into(),
            some => format!("{some} of the {} streams", self.streams.len()),
        };
        Some(format!(
            "no counter was found in {which}, so every round repeats its packets as they are; give \
             its layout with --format or --seq"
        ))
    }
}

/// From a capture's times to those of its playing.
pub struct Timeline {
    speed: f64,
    /// The latest time of this round in the capture, and how far into the playing that is.
    latest: Option<SystemTime>,
    played: Duration,
    packets: u32,
    /// Between two rounds: what is left of video's, or the mean gap between the first one's packets.
    gap: Option<Duration>,
}

impl Timeline {
    pub fn new(speed: f64) -> Self {
        Self {
            speed,
            latest: None,
            played: Duration::ZERO,
            packets: 0,
            gap: None,
        }
    }

    pub fn time_of(&mut self, captured: SystemTime) -> Duration {
        match captured.duration_since(*self.latest.get_or_insert(captured)) {
            Ok(later) => {
                (self.latest, self.played) = (Some(captured), self.played.saturating_add(later));
            }
            Err(earlier) if earlier.duration() > MOST_DISORDER => self.latest = Some(captured),
            Err(_) => {}
        }
        self.packets = self.packets.saturating_add(1);
        match self.speed {
            1.0 => self.played,
            speed => Duration::try_from_secs_f64(self.played.as_secs_f64() / speed)
                .unwrap_or(Duration::MAX),
        }
    }

    pub fn next_round(&mut self, video_round: Option<Duration>) {
        let rest = video_round.and_then(|round| round.checked_sub(self.played));
        let rest = rest.filter(|&rest| rest <= LONGEST_PAUSE);
        let mean = self.played / (self.packets.max(2) - 1);
        let gap = *self.gap.get_or_insert(rest.unwrap_or(mean));
        (self.latest, self.played) = (None, self.played.saturating_add(gap));
    }
}
