//! From completions to the slots that their frames are in.

use crate::backend::verbs::completions::Completions;
use crate::memory::{Record, Summary};
use crate::queue::{Completion, MAX_BATCH, Status};

/// A striding queue's byte count. A filler has no frame, and uses up the end of a descriptor.
const FILLER: u32 = 1 << 31;
const STRIDES_SHIFT: u32 = 16;
const STRIDES_MASK: u32 = 0x3fff;
const LEN_MASK: u32 = 0xffff;

pub(super) fn is_filler(done: &Completion) -> bool {
    done.byte_count & FILLER != 0
}

#[inline(always)]
pub(super) fn unpack(byte_count: u32) -> (u32, u32) {
    (
        byte_count & LEN_MASK,
        byte_count >> STRIDES_SHIFT & STRIDES_MASK,
    )
}

/// Gives frames their slots in the front chunk.
pub(super) struct FrameLister<'a> {
    pub records: &'a mut Vec<Record>,
    /// The next one, and the one after the chunk's last.
    pub slot: u32,
    pub end: u32,
    pub max_len: u32,
    pub stride_bits: Option<u32>,
}

impl FrameLister<'_> {
    #[inline(always)]
    pub(super) fn room(&self) -> usize {
        MAX_BATCH.min((self.end - self.slot) as usize)
    }

    /// The frame's record, and the slots that it uses. `None` if it is no frame, or does not fit.
    #[inline(always)]
    pub(super) fn fit(&self, frame: Summary) -> Option<(Record, u32)> {
        let (len, slots, is_exact) = match self.stride_bits {
            None => (frame.byte_count(), 1, true),
            Some(bits) => {
                let (len, strides) = unpack(frame.byte_count());
                let needed = (len.saturating_sub(1) >> bits) + 1;
                (
                    len,
                    strides,
                    frame.byte_count() & FILLER == 0 && strides == needed,
                )
            }
        };
        let record = Record {
            slot: self.slot,
            summary: Summary::new(len, frame.is_sound_udp()),
            time: 0,
        };
        (is_exact && len <= self.max_len && slots <= self.end - self.slot)
            .then_some((record, slots))
    }

    #[inline(always)]
    fn take(&mut self, frame: Summary) -> bool {
        let Some((record, slots)) = self.fit(frame) else {
            return false;
        };
        self.records.push(record);
        self.slot += slots;
        true
    }

    /// Takes the leading ones of no more than [`Self::room`], and tells how many.
    #[inline(always)]
    pub(super) fn take_all(&mut self, frames: &[Summary]) -> usize {
        // A frame that is too long sets the sign, which takes no branch to find.
        let slack = |frame: &Summary| self.max_len.wrapping_sub(frame.byte_count());
        let may_not_fit = || {
            frames
                .iter()
                .fold(0, |signs, frame| signs | slack(frame) | frame.byte_count())
                >> 31
                != 0
        };
        if self.stride_bits.is_some() || may_not_fit() {
            return self.take_each(frames);
        }
        let first = self.slot;
        self.slot += frames.len() as u32;
        let record = |(nth, &summary)| Record::untimed(first + nth as u32, summary);
        self.records.extend(frames.iter().enumerate().map(record));
        frames.len()
    }

    #[inline(never)]
    fn take_each(&mut self, frames: &[Summary]) -> usize {
        // A copy stays in registers.
        let mut this = FrameLister {
            records: &mut *self.records,
            ..*self
        };
        let taken = frames.iter().take_while(|&&frame| this.take(frame)).count();
        self.slot = this.slot;
        taken
    }

    /// As `take_all` where a summary does not tell enough: our completions are those that name
    /// `queue`. If the first of ours is no frame, it is consumed and returned.
    #[inline(never)]
    pub(super) fn scan(
        &mut self,
        completions: &mut Completions,
        queue: Option<u32>,
    ) -> Option<Completion> {
        let is_ours = |done: &Completion| queue.is_none_or(|queue| done.queue == queue);
        // First, so that what the scan leaves is known not to be a frame that came meanwhile.
        completions.peek().filter(is_ours)?;
        let taken = completions.scan(MAX_BATCH, |done| {
            done.status == Status::Done && is_ours(done) && self.take(done.summary())
        });
        if taken == 0 { completions.pop() } else { None }
    }
}
