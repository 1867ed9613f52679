//! Frames whose numbers rise by another step than was learned. The frames between are lost, or the
//! sender deals them out in another way from now on, and only the next ones can tell.

use super::Stream;
use super::question::Read;
use super::reshape::Change;
use crate::format::Counters;
use crate::place::account::SegmentCause;
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::{Jump, LEAST_RISES, greatest_common_divisor, rises_for_a_step};
use crate::place::order::Repeat;
use crate::place::packet::{Flow, Packet, PacketId};

/// So many frames that the old step cannot reach are no strays.
const OFF_STEP: usize = 2;
/// Packets of the old frames may still come among so many of each source's new ones.
const REORDERING: usize = 128;

/// How the frames after the first held one have risen.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rises {
    /// The number of the highest.
    top: u64,
    /// What all the rises are multiples of, and how many there were.
    step: u64,
    count: usize,
}

#[derive(Debug)]
pub(super) struct NewStep {
    /// The last frame that was placed, and how far past it the first held one and the highest are.
    left: Counters,
    first: u64,
    highest: u64,
    rises: Rises,
    /// How many of its frames the old step cannot reach.
    off_step: usize,
    verdict: Option<bool>,
    /// Whether the count has gone back, so that nothing more is to come of it.
    is_cut_off: bool,
    /// Packets that were held since the last one of an old frame.
    in_a_row: usize,
}

impl Stream {
    /// How far past its source's last frame the packet is, if that is not one learned step.
    #[inline]
    pub(super) fn odd_rise(&self, own: &Packet) -> Option<u64> {
        self.reader.keyer.odd_rise(&own.counters, own.id.source)
    }

    #[cold]
    pub(super) fn suspect_step(&mut self, own: &Packet, context: &Context) -> Option<NewStep> {
        let (keyer, first) = (&self.reader.keyer, self.odd_rise(own)?);
        let left = *keyer.latest(own.id.source)?;
        let is_off_step = !first.is_multiple_of(keyer.step());
        let skipped = PacketId {
            key: own.id.key.wrapping_sub(1),
            part: 0,
            ..own.id
        };
        let is_lead = keyer.key(&left, own.id.source) == self.order.sequence().lead().1;
        // A heap without data uses up a number.
        let is_explained = !is_off_step && self.order.window()?.ends_frame_at(&skipped);
        let may_change = context.settings.backing.is_replaceable();
        (is_lead && !is_explained && may_change && own.stands_for_key()).then_some(())?;
        let earlier = (self.slow_rises.take()).filter(|earlier| earlier.top == left.major);
        let mut rises = Rises::default();
        if let Some(earlier) = earlier {
            rises = earlier;
            rises.step = greatest_common_divisor(rises.step, first);
            rises.count += 1;
        }
        rises.top = own.counters.major;
        Some(NewStep {
            left,
            first,
            highest: first,
            rises,
            off_step: is_off_step.into(),
            verdict: None,
            is_cut_off: false,
            in_a_row: 0,
        })
    }

    pub(super) fn note_for_step(
        &self,
        new: &mut NewStep,
        (read, repeat): (&Read, Option<Repeat>),
    ) -> bool {
        let own = match read {
            Ok(own) => own,
            // The frames may have grown as well.
            Err(refusal) => return refusal.is_past_the_end(),
        };
        let (keyer, is_framed) = (&self.reader.keyer, self.reader.grid.parts > 1);
        let Some(rise) = keyer.rise(&new.left, &own.counters) else {
            let is_far = self.order.sequence().jump(&own.id) != Jump::Near;
            new.is_cut_off = is_far || repeat.is_some_and(|repeat| repeat != Repeat::Same);
            new.in_a_row = 0;
            return new.is_cut_off;
        };
        new.in_a_row += 1;
        if new.verdict.is_some() {
            return true;
        }
        let (rises, old_step) = (&mut new.rises, keyer.step());
        rises.step = greatest_common_divisor(rises.step, rise.abs_diff(new.first));
        if rise > new.highest {
            (new.highest, rises.top) = (rise, own.counters.major);
            rises.count += 1;
            new.off_step += usize::from(new.off_step > 0 && !rise.is_multiple_of(old_step));
        }
        let is_long = rises.count >= rises_for_a_step(is_framed);
        new.verdict = match new.off_step {
            OFF_STEP.. => Some(true),
            1.. => is_long.then_some(false),
            // A longer rise than the new step has passed over frames that are lost.
            0 if rise < new.first || (1..new.first).contains(&rises.step) => Some(false),
            0 => is_long.then_some(true),
        };
        true
    }

    /// Whether the frames have another step from now on.
    pub(super) fn has_new_step(
        &self,
        new: &NewStep,
        flush: Option<Flow>,
        context: &Context,
    ) -> Option<bool> {
        let (grid, window) = (self.reader.grid, self.reader.keyer.window);
        // The hole before these frames would keep them back as long.
        let is_due = matches!(flush, Some(Flow::Idle | Flow::Ended))
            || (flush.is_some() && (context.settings.is_prompt || new.off_step > 0));
        let lag = (window * grid.width()) as usize * usize::from(grid.sources > 1);
        let has_all = flush.is_some() || new.in_a_row >= (REORDERING * grid.sources).max(lag);
        // The same frame may come again and again.
        let is_stuck = new.in_a_row > USUAL_HELD + lag + 64 * grid.width() as usize;
        // Heavy loss often takes a few single packets in turn.
        let least = match grid.parts {
            1 => rises_for_a_step(false) / 2,
            _ => LEAST_RISES,
        };
        match new.verdict {
            Some(true) => (has_all || new.is_cut_off).then_some(true),
            Some(false) => Some(false),
            None => (is_due || new.is_cut_off || is_stuck).then_some(match new.off_step {
                0 => new.rises.count + 1 >= least && new.rises.step >= new.first,
                _ => new.rises.count < LEAST_RISES,
            }),
        }
    }

    pub(super) fn change_of_step(&self, new: &NewStep, context: &mut Context) -> Change {
        let key = self.order.sequence().lead().1.wrapping_add(1);
        context.frame_step = Some(new.rises.step).filter(|_| new.off_step == 0);
        Change::proved(SegmentCause::Rate, (key, key), 0)
    }

    /// Tells how many of the held packets are judged.
    pub(super) fn dismiss_step(&mut self, new: &NewStep, context: &mut Context) -> usize {
        self.slow_rises = Some(new.rises).filter(|_| new.verdict.is_none());
        context.backlog.expect_many(self.held.len());
        1
    }
}
