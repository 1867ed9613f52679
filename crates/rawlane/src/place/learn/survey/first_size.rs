//! Frames or seconds that change among the first packets. The later size is a segment of its own.

use std::collections::BTreeMap;

use super::{FRAMES, Survey, highest_credible, stated_rate};
use crate::format::{Counters, Keying, Layout, Role};
use crate::place::key::{is_far_short, may_be_own_rate};

/// The packets of so many of a source's frames may be mixed.
const OPEN_FRAMES: usize = 8;

/// What has come of one source's frame or second.
#[derive(Default)]
pub(super) struct Extent {
    major: u64,
    /// Whether a later run has begun, which may use its number again.
    is_closed: bool,
    /// Into the survey.
    pub indices: Vec<usize>,
    /// The size that it states, and its longest payload.
    sizes: (u64, usize),
    /// The lowest and the highest number of its packets of data.
    numbers: Option<(u64, u64)>,
}

impl Survey {
    /// Each source's, in the order in which they began.
    pub(super) fn extents(&self) -> Vec<Vec<Extent>> {
        let mut sources = BTreeMap::<_, Vec<Extent>>::new();
        for (index, seen) in self
            .seen
            .iter()
            .enumerate()
            .filter(|(_, seen)| !seen.is_stray && !seen.is_refused)
        {
            let (own, reading) = (sources.entry(seen.source).or_default(), &seen.reading);
            let Counters {
                major,
                minor,
                count,
            } = reading.counters;
            let recent = own.len().saturating_sub(OPEN_FRAMES)..own.len();
            let mut open =
                (recent.clone()).rfind(|&at| own[at].major == major && !own[at].is_closed);
            let is_of_next_run = |&mut at: &mut usize| {
                let (stated, numbers) = (own[at].sizes.0, own[at].numbers);
                let is_back = at + 1 < own.len() || numbers.is_some_and(|(_, high)| minor <= high);
                let is_resized = stated > 0 && count > 0 && count != stated;
                let (first, held) = (own[at].indices[0], &self.held[index]);
                let begins_again = (
                    self.seen[first].reading.role,
                    self.seen[first].reading.counters,
                ) == (reading.role, reading.counters)
                    && self.held[first].envelope.leg == held.envelope.leg
                    && self.held[first].bytes != held.bytes;
                reading.role != Role::Trailer
                    && (is_resized || begins_again || (is_back && held.envelope.follows_silence()))
            };
            if open.take_if(is_of_next_run).is_some() {
                own[recent].iter_mut().for_each(|one| one.is_closed = true);
            }
            let at = open.unwrap_or_else(|| {
                own.push(Extent {
                    major,
                    ..Extent::default()
                });
                own.len() - 1
            });
            let extent = &mut own[at];
            extent.indices.push(index);
            if reading.role != Role::Trailer {
                extent.sizes.0 = extent.sizes.0.max(count);
            }
            if !seen.is_control() {
                extent.sizes.1 = extent.sizes.1.max(reading.payload.len());
                let (low, high) = extent.numbers.unwrap_or((minor, minor));
                extent.numbers = Some((low.min(minor), high.max(minor)));
            }
        }
        sources.into_values().collect()
    }

    /// Learns nothing from a source's extents after the `change` in them. One that shows none
    /// changes with the first that does.
    fn keep_to_first(&mut self, change: impl Fn(&[Extent]) -> Option<usize>) -> Option<()> {
        let sources = self.extents();
        let changes = Vec::from_iter(sources.iter().map(|own| (own, change(own))));
        let earliest = (changes.iter())
            .filter_map(|&(own, at)| Some(own[at?].indices[0]))
            .min()?;
        for (own, at) in changes {
            let at = at.unwrap_or_else(|| own.partition_point(|one| one.indices[0] < earliest));
            for &index in own[at..].iter().flat_map(|one| &one.indices) {
                self.seen[index].is_stray = true;
            }
        }
        Some(())
    }

    /// Learns nothing from the packets after a lasting change of the size that frames state, or of
    /// their packets' length.
    pub(super) fn keep_to_first_frames(&mut self, layout: &Layout) -> Option<()> {
        let is_learned = layout.span.is_none() && layout.payload_len.is_none();
        (is_learned && matches!(layout.keying(), Keying::Framed { .. })).then_some(())?;
        self.keep_to_first(|frames| {
            let runs = frames.chunk_by(|one, next| one.sizes == next.sizes);
            let lasting = runs.filter(|run| run.len() >= FRAMES);
            // Sizes that keep varying are one segment.
            let in_lasting: usize = lasting.clone().map(<[_]>::len).sum();
            (4 * in_lasting >= 3 * frames.len()).then_some(())?;
            let first = lasting.clone().next()?[0].sizes;
            // The survey may also end before the next size has lasted.
            let other = lasting.clone().find(|run| run[0].sizes != first);
            let end = other.map_or(usize::MAX, |run| run[0].indices[0]);
            let last = frames
                .iter()
                .rposition(|one| one.sizes == first && one.indices[0] < end)?;
            let is_new = |one: &Extent| !frames[..last].iter().any(|old| old.sizes == one.sizes);
            (other.is_some() || is_new(frames.get(last + 1)?)).then_some(last + 1)
        })
    }

    /// Likewise, after a first second that may have had a lower rate than the next.
    pub(super) fn keep_to_first_second(&mut self, layout: &Layout) -> Option<()> {
        let (first, held) = self.data().next()?;
        let is_learned = layout.span.is_none() && stated_rate(layout, (first, held)).is_none();
        (is_learned && matches!(layout.keying(), Keying::Nested { .. })).then_some(())?;
        let Counters { major, minor, .. } = first.reading.counters;
        let of = |second: u64| {
            (self.data()).filter(move |(seen, _)| seen.reading.counters.major == second)
        };
        let numbers = |second| of(second).map(|(seen, _)| seen.reading.counters.minor);
        let next = major.wrapping_add(1);
        let (frames, later) = (
            numbers(major).max()? + 1,
            highest_credible(numbers(next))? + 1,
        );
        let after = of(next).next()?.1.envelope;
        let elapsed =
            (after.time.saturating_sub(after.since_last)).saturating_sub(held.envelope.time);
        let were_due = (elapsed > 0)
            .then(|| (frames - 1 - minor) as f64 * after.since_last as f64 / elapsed as f64);
        (numbers(next).min() == Some(0) && may_be_own_rate(frames, later, were_due))
            .then_some(())?;
        (self.seen.iter_mut())
            .for_each(|seen| seen.is_stray |= seen.reading.counters.major != major);
        Some(())
    }

    /// Likewise, after frames or seconds whose size no header states have grown.
    pub(super) fn keep_to_first_size(&mut self, layout: &Layout) -> Option<()> {
        let may_start_late = layout.protocol().frames.may_start_late;
        let alike = match layout.keying() {
            _ if layout.span.is_some() => return None,
            Keying::Nested { .. } => 2,
            _ if may_start_late => 3,
            _ => return None,
        };
        let start = |number: u64| number * u64::from(may_start_late);
        let numbers = self.data().map(|(seen, _)| seen.reading.counters.minor);
        let credible = highest_credible(numbers)?;
        self.keep_to_first(|frames| {
            // The numbers so far, and how many frames have had the highest.
            let (mut low, mut high, mut ends) = (u64::MAX, 0, 0);
            let change = frames.iter().position(|frame| {
                frame.numbers.is_some_and(|(first, last)| {
                    if ends >= alike && (last.min(credible) > high || start(first) < low) {
                        return true;
                    }
                    ends = ends * usize::from(last <= high) + usize::from(last >= high);
                    (low, high) = (low.min(start(first)), high.max(last));
                    false
                })
            })?;
            let numbers = frames.iter().filter_map(|frame| frame.numbers);
            let (first, last) = numbers.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))?;
            let in_all = (last.min(credible) + 1).saturating_sub(start(first));
            let may_be_coming = change + 1 + usize::from(may_start_late) >= frames.len();
            (may_be_coming || is_far_short(high + 1 - low, in_all)).then_some(change)
        })
    }
}
