//! Each source's own count on each leg. It tells one that lags from one that jumps, and gives each
//! leg's loss.

use std::collections::VecDeque;

use crate::place::key::{Counter, Step};
use crate::place::packet::{LONGEST_STALL, PacketId};

/// How many gaps all tracks together remember, for packets that come late into them.
const REMEMBERED_GAPS: usize = 1 << 16;
/// A sender may hold packets for longer than a network does, and no other one brings them.
pub(in crate::place) const LONGEST_SILENCE: u64 = 10_000_000_000;

/// The keys that one leg has lacked between its first and its last.
#[derive(Debug, Default)]
struct LegLoss {
    first: u64,
    /// From `first`, as are the gaps.
    len: u64,
    gaps: VecDeque<(u64, u64)>,
    lost: u64,
}

impl LegLoss {
    #[inline]
    fn note(&mut self, key: u64, count: u64) {
        if (key.wrapping_sub(self.first) as i64) < 0 {
            self.start_earlier(self.first.wrapping_sub(key));
        }
        let at = key.wrapping_sub(self.first);
        let end = at.saturating_add(count);
        if at > self.len {
            self.lost = self.lost.saturating_add(at - self.len);
            self.insert(self.gaps.len(), (self.len, at));
        } else if at < self.len {
            self.fill(at, end);
        }
        self.len = self.len.max(end);
    }

    #[cold]
    fn start_earlier(&mut self, by: u64) {
        self.first = self.first.wrapping_sub(by);
        self.len = self.len.saturating_add(by);
        for (start, end) in &mut self.gaps {
            (*start, *end) = (start.saturating_add(by), end.saturating_add(by));
        }
        self.lost = self.lost.saturating_add(by);
        self.insert(0, (0, by));
    }

    fn fill(&mut self, from: u64, to: u64) {
        loop {
            let index = self.gaps.partition_point(|&(_, end)| end <= from);
            let gap = self
                .gaps
                .get(index)
                .filter(|&&(start, _)| start < to && from < to);
            let Some(&(start, end)) = gap else { return };
            self.lost -= (end.min(to) - start.max(from)).min(self.lost);
            self.gaps.remove(index);
            if to < end {
                self.gaps.insert(index, (to, end));
            }
            if start < from {
                self.insert(index, (start, from));
            }
        }
    }

    /// The oldest gap makes room, so that nothing is allocated.
    fn insert(&mut self, index: usize, gap: (u64, u64)) {
        if self.gaps.len() < self.gaps.capacity() {
            self.gaps.insert(index, gap);
        } else if index > 0 {
            self.gaps.pop_front();
            self.gaps.insert(index - 1, gap);
        }
    }
}

#[derive(Debug, Default)]
struct Track {
    /// Its highest packet, and that one's key as the stream counts it.
    highest: Option<(PacketId, u64)>,
    /// Where the stream was when it restarted, if this track has yet to follow.
    left_at: Option<u64>,
    /// Whether its last packet was a [`Straggler`].
    straggles: bool,
    standing: Option<Standing>,
    loss: LegLoss,
}

/// A track as it was when the lag was last asked for.
#[derive(Debug, Clone, Copy)]
struct Standing {
    /// Its highest key, and since when it has had that.
    key: Option<u64>,
    since: u64,
    /// Its lag then, and at its key before.
    lags: [u64; 2],
}

/// A packet that carries on its own track, far from the stream's count.
#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct Straggler {
    /// As its track counts it.
    pub key: u64,
    /// The highest key before a restart, if it counts on from before that.
    pub left_at: Option<u64>,
}

#[derive(Debug, Default)]
pub(in crate::place) struct SourceCounts {
    /// By source, then leg. Empty where there is only one.
    tracks: Vec<Track>,
    stragglers: usize,
    legs: usize,
    parts: u64,
    /// The session that each leg knows the stream by.
    sessions: Vec<Option<u64>>,
}

impl SourceCounts {
    pub(in crate::place) fn new(sources: usize, legs: usize, parts: usize) -> Self {
        let count = Some(sources * legs).filter(|&count| count > 1).unwrap_or(0);
        let track = |_| {
            let mut track = Track::default();
            if legs > 1 {
                track.loss.gaps.reserve((REMEMBERED_GAPS / count).max(16));
            }
            track
        };
        Self {
            tracks: (0..count).map(track).collect(),
            stragglers: 0,
            legs,
            parts: parts as u64,
            sessions: vec![None; legs],
        }
    }

    #[inline]
    pub(in crate::place) fn are_several(&self) -> bool {
        !self.tracks.is_empty()
    }

    #[inline]
    fn get(&self, id: &PacketId, leg: u8) -> Option<&Track> {
        self.tracks.get(self.index(id, leg)?)
    }

    #[inline]
    fn index(&self, id: &PacketId, leg: u8) -> Option<usize> {
        (usize::from(leg) < self.legs).then(|| id.source * self.legs + usize::from(leg))
    }

    /// What this leg calls the stream, once that is known.
    #[inline]
    pub(in crate::place) fn session_of(&self, leg: u8) -> Option<u64> {
        *self.sessions.get(usize::from(leg))?
    }

    /// Whether `session` is what this leg calls the stream. Its first packet near the count decides.
    #[inline]
    pub(in crate::place) fn adopts_session(
        &mut self,
        session: u64,
        leg: u8,
        is_near: bool,
    ) -> bool {
        let Some(own) = self.sessions.get_mut(usize::from(leg)) else {
            return false;
        };
        if is_near && self.legs > 1 {
            own.get_or_insert(session);
        }
        *own == Some(session)
    }

    /// The last packet of this one's source on this leg, unless that has yet to restart.
    pub(in crate::place) fn highest(&self, id: &PacketId, leg: u8) -> Option<PacketId> {
        let track = self.get(id, leg).filter(|track| track.left_at.is_none())?;
        Some(track.highest?.0)
    }

    pub(in crate::place) fn is_new(&self, id: &PacketId, leg: u8) -> bool {
        self.get(id, leg)
            .is_some_and(|track| track.highest.is_none())
    }

    pub(in crate::place) fn has_yet_to_restart(&self, id: &PacketId, leg: u8) -> bool {
        self.get(id, leg)
            .is_some_and(|track| track.left_at.is_some())
    }

    /// How far the packet is from its track's highest, if it counts on from there.
    fn continuation(&self, id: &PacketId, leg: u8, counter: Counter) -> Option<(&Track, i64)> {
        let track = self.get(id, leg)?;
        let (highest, _) = track
            .highest
            .filter(|(highest, _)| highest.session == id.session)?;
        match counter.step(highest.key, id.key) {
            Step::Ahead(by) => Some((track, by as i64)),
            Step::Behind(by) => Some((track, -(by as i64))),
            Step::FarAhead(_) | Step::FarBehind(_) => None,
        }
    }

    pub(in crate::place) fn is_advanced_by(
        &self,
        id: &PacketId,
        leg: u8,
        counter: Counter,
    ) -> bool {
        self.continuation(id, leg, counter)
            .is_some_and(|(track, by)| {
                let is_later_part = track.highest.is_some_and(|(last, _)| id.part > last.part);
                by > 0 || (by == 0 && is_later_part)
            })
    }

    pub(in crate::place) fn straggler(
        &self,
        id: &PacketId,
        leg: u8,
        counter: Counter,
    ) -> Option<Straggler> {
        let (track, by) = self.continuation(id, leg, counter)?;
        Some(Straggler {
            key: track.highest?.1.wrapping_add_signed(by),
            left_at: track.left_at,
        })
    }

    /// Notes a straggler, and tells whether most sources are such. They are then the stream.
    pub(in crate::place) fn outnumbers_with(&mut self, id: &PacketId, leg: u8) -> bool {
        if let Some(track) = self.index(id, leg).and_then(|at| self.tracks.get_mut(at)) {
            self.stragglers += usize::from(!std::mem::replace(&mut track.straggles, true));
        }
        self.legs == 1 && 2 * self.stragglers > self.tracks.len()
    }

    /// Notes a packet of the stream's present count, at `key` and with `count` keys.
    #[inline]
    pub(in crate::place) fn note(&mut self, id: &PacketId, leg: u8, key: u64, count: u64) {
        self.rejoin(id, leg);
        self.carry_on(id, leg, key, count);
    }

    /// Likewise for so many keys in a row, of which `last` has the last.
    #[inline]
    pub(in crate::place) fn note_run(&mut self, last: &PacketId, leg: u8, count: u64) {
        self.rejoin(last, leg);
        self.cover(last, leg, last.key, (count.saturating_sub(1), count));
    }

    #[inline]
    fn rejoin(&mut self, id: &PacketId, leg: u8) {
        if let Some(track) = self
            .index(id, leg)
            .and_then(|index| self.tracks.get_mut(index))
        {
            self.stragglers -= usize::from(std::mem::take(&mut track.straggles));
            if track.left_at.take().is_some() {
                track.highest = None;
            }
        }
    }

    /// Notes a packet of whichever count its track is on.
    #[inline]
    pub(in crate::place) fn carry_on(&mut self, id: &PacketId, leg: u8, key: u64, count: u64) {
        // A heartbeat stands at the message before its key, so that the next one advances the track.
        let (back, mut last) = (u64::from(count == 0), *id);
        last.key = id.key.wrapping_sub(back);
        self.cover(
            &last,
            leg,
            key.wrapping_sub(back),
            (back.wrapping_neg(), count),
        );
    }

    /// Of the `count` keys, so many come `before` the packet's. That is -1 if they follow it.
    #[inline]
    fn cover(&mut self, id: &PacketId, leg: u8, key: u64, (before, count): (u64, u64)) {
        let Some(track) = self
            .index(id, leg)
            .and_then(|index| self.tracks.get_mut(index))
        else {
            return;
        };
        let packet_key = key.wrapping_mul(self.parts).wrapping_add(id.part as u64);
        let packet_key = packet_key.wrapping_sub(before);
        let is_highest = track.highest.is_none_or(|(highest, highest_key)| {
            (key.wrapping_sub(highest_key) as i64, id.part) > (0, highest.part)
        });
        if track.highest.is_none() {
            (track.loss.first, track.loss.len) = (packet_key, 0);
            track.loss.gaps.clear();
        }
        if is_highest {
            track.highest = Some((*id, key));
        }
        if self.legs > 1 {
            track.loss.note(packet_key, count);
        }
    }

    pub(in crate::place) fn restart(&mut self) {
        self.sessions.fill(None);
        self.stragglers = 0;
        for source in self.tracks.chunks_mut(self.legs.max(1)) {
            let current = source.iter().filter(|track| track.left_at.is_none());
            let highest = current
                .filter_map(|track| track.highest)
                .map(|(_, key)| key)
                .max();
            for track in source {
                (track.left_at, track.straggles) = (track.left_at.or(highest), false);
            }
        }
    }

    /// How many keys before this one the tracks may yet bring. `None` if one has yet to join the count.
    ///
    /// A leg that is down has no say, and nor has a track that lags by more than the `window`. A source
    /// that is silent is reckoned to go on at its usual lag, so that it can come back at that.
    pub(in crate::place) fn lag(&mut self, (highest, window): (u64, u64), now: u64) -> Option<u64> {
        let lag_of = |track: &Track| {
            let (_, key) = track.highest.filter(|_| track.left_at.is_none())?;
            let lag = (highest.wrapping_sub(key) as i64).max(0) as u64;
            Some(if lag > window { 0 } else { lag })
        };
        for track in &mut self.tracks {
            let key = track.highest.map(|(_, key)| key);
            if track.standing.is_none_or(|old| old.key != key) {
                let before = track.standing.map_or(0, |old| old.lags[0]);
                let (since, lags) = (now, [lag_of(track).unwrap_or(0), before]);
                track.standing = Some(Standing { key, since, lags });
            }
        }
        let has_moved = |track: &Track, within: u64| {
            (track.standing).is_some_and(|own| now.saturating_sub(own.since) < within)
        };
        // While others go on, a source may only be waiting for its turn in the last row.
        let turn = (self.tracks.iter()).any(|track| has_moved(track, LONGEST_SILENCE));
        let reckoned = |track: &Track| {
            let usual = track.standing?.lags.into_iter().min()? + u64::from(turn);
            Some(usual.min(lag_of(track).unwrap_or(usual)))
        };
        (self.tracks.chunks(self.legs.max(1))).try_fold(0, |lag, source| {
            let heard = || source.iter().filter(|own| has_moved(own, LONGEST_SILENCE));
            let least = match heard().next() {
                Some(_) => heard().filter_map(lag_of).min(),
                None => source.iter().filter_map(reckoned).max(),
            };
            let mut up = source.iter().filter(|own| has_moved(own, LONGEST_STALL));
            up.try_fold(lag.max(least?), |lag, track| Some(lag.max(lag_of(track)?)))
        })
    }

    pub(in crate::place) fn lost(&self, leg: usize) -> u64 {
        let own = self.tracks.iter().skip(leg).step_by(self.legs.max(1));
        own.fold(0, |lost, track| lost.saturating_add(track.loss.lost))
    }

    /// The keys that other legs have brought since this one's last.
    pub(in crate::place) fn missed(&self, leg: usize) -> u64 {
        let end = |track: &Track| track.loss.first.wrapping_add(track.loss.len);
        let of_source = |tracks: &[Track]| {
            let own = tracks.get(leg).filter(|own| own.highest.is_some())?;
            let current =
                (tracks.iter()).filter(|one| one.left_at.is_none() && one.highest.is_some());
            let ahead = current.map(|other| match own.left_at {
                Some(_) => other.loss.len,
                None => (end(other).wrapping_sub(end(own)) as i64).max(0) as u64,
            });
            ahead.max()
        };
        (self.tracks.chunks(self.legs.max(1)).filter_map(of_source)).fold(0, u64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_tally_agrees_with_a_set_of_the_keys() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut loss, mut keys) = (LegLoss::default(), BTreeSet::new());
            loss.gaps.reserve(200);
            for _ in 0..60 {
                let (key, count) = (random.u64(1000..1300), random.u64(1..6));
                if keys.is_empty() {
                    loss.first = key;
                }
                loss.note(key, count);
                keys.extend(key..key + count);
                let span = keys.last().unwrap() - keys.first().unwrap() + 1;
                assert_eq!(loss.lost, span - keys.len() as u64, "seed {seed}");
            }
        }
    }
}
