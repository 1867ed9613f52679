//! The usual burst of frames: each in one piece, and all in one registration.

use std::ops::RangeInclusive;

use super::registry::Finder;
use crate::Pieces;
use crate::backend::card::Whole;
use crate::memory::{Avx2, tuned};

pub(super) struct Wholes {
    frames: Box<[Whole]>,
    avx2: Option<Avx2>,
}

impl Wholes {
    pub(super) fn new(depth: usize, avx2: Option<Avx2>) -> Self {
        Self {
            frames: vec![Whole::default(); depth].into(),
            avx2,
        }
    }

    /// The frames and their key. `None` for any other burst, and if a length is not of `lens`.
    #[inline(always)]
    pub(super) fn plan<P: Pieces>(
        &mut self,
        packets: &[P],
        lens: RangeInclusive<usize>,
        finder: &mut Finder,
    ) -> Option<(&[Whole], u32)> {
        let frames = &mut self.frames[..packets.len()];
        for (frame, packet) in frames.iter_mut().zip(packets) {
            let mut pieces = packet.pieces();
            *frame = Whole::new(pieces.next().filter(|_| pieces.next().is_none())?);
        }
        let first = frames.first()?.address as usize;
        let span = finder.span_of(first, first.checked_add(1)?)?;
        let (start, end) = (span.start as u64, span.end as u64);
        let (shortest, longest) = (*lens.start() as u64, *lens.end() as u64);
        let frames = &*frames;
        // Without a branch, so that it is done on vectors: whatever is out of bounds sets the sign.
        let signs = tuned(self.avx2, move || {
            frames.iter().fold(0, |signs, &Whole { address, len }| {
                let within =
                    address.wrapping_sub(start) | end.wrapping_sub(address.wrapping_add(len));
                signs | address | within | len.wrapping_sub(shortest) | longest.wrapping_sub(len)
            })
        });
        (signs >> 63 == 0).then_some((frames, span.key))
    }
}
