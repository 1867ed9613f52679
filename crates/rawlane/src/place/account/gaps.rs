//! The runs of lost keys, in bounded memory.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use super::lost_time::LostTime;
use super::open_gaps::{GapEventHook, OpenGaps};
use crate::error::Result;
use crate::memory::reserved;

/// The most gaps that a report lists. Later ones still count as lost.
pub(in crate::place) const MAX_LISTED: usize = 1 << 18;
/// How many gaps all sources together remember, to tell a late packet from a duplicate.
const REMEMBERED: usize = 1 << 16;

/// A run of one source's keys that were lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The first key.
    pub key: u64,
    /// How many keys.
    pub len: u64,
    /// An index into [`Report::sources`](crate::Report::sources), or 0.
    pub source: usize,
    /// When the packets before the gap came, in nanoseconds since 1970. 0 without
    /// [`timestamps`](crate::ReceiverBuilder::timestamps).
    pub start_time: u64,
    /// When those after it came.
    pub end_time: u64,
}

pub(crate) type GapHook = Box<dyn FnMut(Gap) + Send>;

/// The latest gaps of one count, in key order.
#[derive(Debug, Default)]
struct Recent {
    gaps: VecDeque<(u64, u64)>,
    has_forgotten: bool,
}

impl Recent {
    /// The length of the gap that has this key.
    fn len_at(&self, key: u64) -> Option<u64> {
        let &(origin, _) = self.gaps.front()?;
        // Distances from the first gap stay in order where a 64-bit key wraps.
        let distance = key.wrapping_sub(origin);
        let is_not_after = |&(start, _): &(u64, u64)| start.wrapping_sub(origin) <= distance;
        let (start, len) = self.gaps[self.gaps.partition_point(is_not_after).max(1) - 1];
        (key.wrapping_sub(start) < len).then_some(len)
    }

    fn may_hold(&self, key: u64) -> bool {
        let is_older = |&(origin, _): &(u64, u64)| (key.wrapping_sub(origin) as i64) < 0;
        self.len_at(key).is_some()
            || (self.has_forgotten && self.gaps.front().is_some_and(is_older))
    }
}

#[derive(Debug)]
struct Column {
    /// The gap that may yet grow, and its place in the list.
    open: Option<(Gap, Option<usize>)>,
    recent: Recent,
    before_restart: Recent,
    /// Its source's index in the report.
    listed_as: usize,
    /// The number of the last frame that it lacked a packet of.
    last_frame: Option<u64>,
}

#[derive(Default)]
pub(in crate::place) struct Gaps {
    columns: Vec<Column>,
    open: usize,
    /// Each gap's key, length and source, in the order of their starts.
    listed: Vec<(u64, u64, usize)>,
    /// The lowest index in `listed` that has changed since the last report.
    changed_from: usize,
    pub has_unlisted: bool,
    pub lost: u64,
    /// In the report's order.
    lost_by_source: Vec<u64>,
    frames_by_source: Vec<u64>,
    /// The packets in a frame.
    pub parts: u64,
    pub lost_time: LostTime,
    /// When the last packet to be delivered came.
    time: u64,
    pub hook: Option<GapHook>,
    pub open_gaps: Option<OpenGaps>,
}

impl fmt::Debug for Gaps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gaps")
            .field("lost", &self.lost)
            .finish_non_exhaustive()
    }
}

impl Gaps {
    /// `row` has each source's index in the report.
    pub(in crate::place) fn set_sources(&mut self, row: Vec<usize>) -> Result<()> {
        self.close_all();
        self.lost_time.settle(&self.lost_by_source, self.parts);
        let (sources, listed) = (row.len(), row.iter().max().map_or(0, |last| last + 1));
        (self.lost_by_source).resize(listed.max(self.lost_by_source.len()), 0);
        self.frames_by_source.resize(self.lost_by_source.len(), 0);
        let recent = || Recent {
            gaps: VecDeque::with_capacity((REMEMBERED / sources).max(4)),
            has_forgotten: false,
        };
        let column = |listed_as| Column {
            recent: recent(),
            before_restart: recent(),
            open: None,
            listed_as,
            last_frame: None,
        };
        self.columns = row.into_iter().map(column).collect();
        if let Some(gaps) = &mut self.open_gaps {
            gaps.set_sources(self.columns.iter().map(|column| column.listed_as));
        }
        // Untouched capacity costs address space only, and the list never has to move.
        if self.listed.capacity() == 0 {
            self.listed = reserved(MAX_LISTED)?;
        }
        Ok(())
    }

    pub(in crate::place) fn tell_events_to(&mut self, hook: Option<GapEventHook>) {
        let row = self.columns.iter().map(|column| column.listed_as);
        self.open_gaps = hook.map(|hook| OpenGaps::new(hook, row));
    }

    /// These keys are missing, and may yet come.
    pub(in crate::place) fn announce(&mut self, source: usize, key: u64, len: u64) {
        if let Some(gaps) = &mut self.open_gaps {
            gaps.open(source, key, len);
        }
    }

    pub(in crate::place) fn listed_as(&self, source: usize) -> usize {
        self.columns[source].listed_as
    }

    pub(in crate::place) fn listed_len(&self) -> usize {
        self.listed.len()
    }

    /// Gives up `len` keys, which follow all that the source has had given up before.
    pub(in crate::place) fn lose(&mut self, source: usize, key: u64, len: u64) {
        if let Some(gaps) = &mut self.open_gaps {
            gaps.give_up(source, key, len);
        }
        self.lost = self.lost.saturating_add(len);
        let column = &mut self.columns[source];
        let listed_as = column.listed_as;
        self.lost_by_source[listed_as] = self.lost_by_source[listed_as].saturating_add(len);
        if self.parts > 1 {
            let (first, last) = (key / self.parts, key.saturating_add(len - 1) / self.parts);
            let is_counted = column.last_frame.replace(last) == Some(first);
            let frames = &mut self.frames_by_source[listed_as];
            *frames = frames.saturating_add(last - first + u64::from(!is_counted));
        }
        if let Some((gap, listed)) = &mut column.open
            && gap.key.wrapping_add(gap.len) == key
        {
            gap.len = gap.len.saturating_add(len);
            if let Some(last) = column.recent.gaps.back_mut() {
                last.1 = gap.len;
            }
            if let Some(index) = *listed {
                self.listed[index].1 = gap.len;
                self.changed_from = self.changed_from.min(index);
            }
            return;
        }
        self.close(source, self.time);
        let listed = (self.listed.len() < MAX_LISTED).then_some(self.listed.len());
        self.listed.extend(listed.map(|_| (key, len, listed_as)));
        self.has_unlisted |= listed.is_none();
        let gap = Gap {
            key,
            len,
            source: listed_as,
            start_time: self.time,
            end_time: 0,
        };
        let column = &mut self.columns[source];
        column.open = Some((gap, listed));
        self.open += 1;
        let recent = &mut column.recent;
        if recent.gaps.len() == recent.gaps.capacity() {
            recent.has_forgotten = recent.gaps.pop_front().is_some();
        }
        recent.gaps.push_back((key, len));
    }

    #[inline]
    pub(in crate::place) fn has_open(&self) -> bool {
        self.open > 0
    }

    /// Packets of this source, which came between these times, are delivered.
    #[inline]
    pub(in crate::place) fn pass(&mut self, source: usize, first_time: u64, last_time: u64) {
        if self.has_open() {
            self.close(source, first_time);
        }
        self.time = last_time;
    }

    fn close(&mut self, source: usize, end_time: u64) {
        let Some((mut gap, _)) = self.columns[source].open.take() else {
            return;
        };
        self.open -= 1;
        // A gap at the stream's start has no packet before it.
        if gap.start_time == 0 {
            gap.start_time = end_time;
        }
        gap.end_time = end_time.max(gap.start_time);
        if let Some(hook) = &mut self.hook {
            hook(gap);
        }
    }

    pub(in crate::place) fn close_all(&mut self) {
        (0..self.columns.len()).for_each(|source| self.close(source, self.time));
        self.open_gaps.iter_mut().for_each(OpenGaps::close_all);
    }

    pub(in crate::place) fn restart(&mut self) {
        self.close_all();
        self.lost_time.settle(&self.lost_by_source, self.parts);
        for column in &mut self.columns {
            column.last_frame = None;
            std::mem::swap(&mut column.recent, &mut column.before_restart);
            column.recent.gaps.clear();
            column.recent.has_forgotten = false;
        }
    }

    /// Whether a key since the last restart was given up, or may have been.
    pub(in crate::place) fn was_lost(&self, source: usize, key: u64) -> bool {
        self.columns[source].recent.may_hold(key)
    }

    /// Whether no key from this one on has been given up since the last restart.
    #[inline]
    pub(in crate::place) fn is_whole_from(&self, source: usize, key: u64) -> bool {
        let last = self.columns[source].recent.gaps.back();
        last.is_none_or(|&(start, len)| key.wrapping_sub(start.wrapping_add(len)) as i64 >= 0)
    }

    pub(in crate::place) fn len_at(&self, source: usize, key: u64) -> Option<u64> {
        self.columns[source].recent.len_at(key)
    }

    pub(in crate::place) fn was_lost_before_restart(&self, source: usize, key: u64) -> bool {
        self.columns[source].before_restart.may_hold(key)
    }

    pub(in crate::place) fn lost_of(&self, source: usize) -> u64 {
        self.lost_by_source.get(source).copied().unwrap_or(0)
    }

    /// A source's loss in frames, if the stream has had those, and in time.
    pub(in crate::place) fn units_of(&self, source: usize) -> (Option<u64>, Option<Duration>) {
        let frames = self.frames_by_source.get(source).copied();
        let time = self.lost_time.of(source, self.lost_of(source), self.parts);
        (frames.filter(|&frames| frames > 0 || self.parts > 1), time)
    }

    /// Where the list has changed since the last call, and its entries from there on.
    pub(in crate::place) fn take_changes(&mut self) -> (usize, &[(u64, u64, usize)]) {
        let from = std::mem::replace(&mut self.changed_from, self.listed.len());
        (from, &self.listed[from..])
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn gaps() -> Gaps {
        let mut gaps = Gaps::default();
        gaps.set_sources(vec![0]).unwrap();
        gaps
    }

    #[test]
    fn gaps_past_the_limit_are_counted_and_passed_on() {
        let (mut gaps, (hook, heard)) = (gaps(), mpsc::channel());
        gaps.hook = Some(Box::new(move |gap| hook.send(gap.key).unwrap()));
        let count = MAX_LISTED as u64 + 5;
        (0..count).for_each(|gap| gaps.lose(0, 2 * gap, 1));
        gaps.close_all();
        assert!(heard.try_iter().eq((0..count).map(|gap| 2 * gap)));
        assert!(gaps.was_lost(0, 2 * count - 4) && !gaps.was_lost(0, 2 * count - 5));
        assert_eq!((gaps.lost, gaps.has_unlisted), (count, true));
        assert_eq!(gaps.take_changes().1.len(), MAX_LISTED);
    }

    #[test]
    fn a_gap_does_not_join_one_from_before_a_restart() {
        let mut gaps = gaps();
        gaps.lose(0, 5, 2);
        gaps.lose(0, 7, 1);
        gaps.restart();
        gaps.lose(0, 8, 1);
        assert!(!gaps.was_lost(0, 5) && gaps.was_lost_before_restart(0, 5));
        assert_eq!(gaps.take_changes().1, [(5, 3, 0), (8, 1, 0)]);
    }
}
