//! The usual burst of packets: each in one piece, and all in one stretch of memory.

#![allow(unsafe_code)]

use std::ops::{Range, RangeInclusive};

use crate::host::Avx2;

/// A packet in one piece.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Span {
    pub address: u64,
    pub len: u64,
}

impl Span {
    #[inline(always)]
    pub(crate) fn new(frame: &[u8]) -> Self {
        Self {
            address: frame.as_ptr().expose_provenance() as u64,
            len: frame.len() as u64,
        }
    }
}

const GROUP: usize = 8;

pub(crate) struct Spans {
    frames: Box<[Span]>,
    avx2: Option<Avx2>,
}

impl Spans {
    pub(crate) fn new(most: usize, avx2: Option<Avx2>) -> Self {
        Self {
            frames: vec![Span::default(); most].into(),
            avx2,
        }
    }

    /// What `span` makes of each packet, if all lie within `memory` and have one of the `lens`.
    #[inline(always)]
    pub(crate) fn list<P>(
        &mut self,
        packets: &[P],
        span: impl Fn(&P) -> Option<Span>,
        memory: Range<usize>,
        lens: RangeInclusive<usize>,
    ) -> Option<&[Span]> {
        let (start, size) = (memory.start as u64, memory.len() as u64);
        let (shortest, longest) = (*lens.start() as u64, *lens.end() as u64);
        let fits = |offset: u64, len: u64| {
            (shortest..=longest).contains(&len) && offset <= size && len <= size - offset
        };
        let (frames, mut done) = (&mut self.frames[..packets.len()], 0);
        if let Some(avx2) = self.avx2 {
            let least = Span {
                address: start,
                len: shortest,
            };
            // SAFETY: the CPU has AVX2.
            let excess = unsafe { list_groups(avx2, packets, &span, frames, least) };
            // The bound is exact enough for a pool. Otherwise they are looked at one by one.
            if fits(excess.address, excess.len.saturating_add(shortest)) {
                done = packets.len() / GROUP * GROUP;
            }
        }
        for (frame, packet) in frames[done..].iter_mut().zip(&packets[done..]) {
            *frame = span(packet).filter(|one| fits(one.address.wrapping_sub(start), one.len))?;
        }
        Some(frames)
    }
}

/// Lists whole groups of packets, and gives a bound on how far their addresses and lengths lie above
/// `least`. One that lies below it, or has no span, counts as very far above.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn list_groups<P>(
    _: Avx2,
    packets: &[P],
    span: impl Fn(&P) -> Option<Span>,
    frames: &mut [Span],
    least: Span,
) -> Span {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    let (groups, rows) = (
        packets.as_chunks::<GROUP>().0,
        frames.as_chunks_mut::<GROUP>().0,
    );
    // SAFETY: two spans are four words, like a vector.
    unsafe {
        let least = transmute::<[Span; 2], __m256i>([least; 2]);
        let mut excess = _mm256_setzero_si256();
        for (row, group) in rows.iter_mut().zip(groups) {
            for nth in [0, 2, 4, 6] {
                let (Some(first), Some(second)) = (span(&group[nth]), span(&group[nth + 1])) else {
                    return Span {
                        address: u64::MAX,
                        len: u64::MAX,
                    };
                };
                let pair = transmute::<[Span; 2], __m256i>([first, second]);
                _mm256_storeu_si256(row[nth..].as_mut_ptr().cast(), pair);
                // AVX2 has no maximum of whole words. That of each half is no smaller.
                excess = _mm256_max_epu32(excess, _mm256_sub_epi64(pair, least));
            }
        }
        let halves = transmute::<__m256i, [__m128i; 2]>(excess);
        transmute::<__m128i, Span>(_mm_max_epu32(halves[0], halves[1]))
    }
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn list_groups<P>(
    avx2: Avx2,
    _: &[P],
    _: impl Fn(&P) -> Option<Span>,
    _: &mut [Span],
    _: Span,
) -> Span {
    avx2.never()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_frame_that_is_out_of_bounds_spoils_the_burst_wherever_it_is() {
        // Across a multiple of 2^32, where the halves of a word part ways.
        let (start, end) = ((7 << 32) - 5000, (7 << 32) + 5000);
        let frame = |address, len| Span { address, len };
        let usual: Vec<_> = (0..19).map(|n| frame(start + 400 * n, 60 + n)).collect();
        for (odd, fits) in [
            (frame(start, 14), true),
            (frame(end - 14, 14), true),
            (frame(end - 1514, 1514), true),
            (frame(start - 1, 60), false),
            (frame(end - 59, 60), false),
            (frame(end, 60), false),
            (frame(start + (1 << 32), 60), false),
            (frame(start + (1 << 63), 60), false),
            (frame(start, 13), false),
            (frame(start, 1515), false),
            (frame(start, 60 + (1 << 32)), false),
        ] {
            for (at, avx2) in (0..usual.len()).flat_map(|at| [(at, None), (at, Avx2::detect())]) {
                let (mut burst, mut spans) = (usual.clone(), Spans::new(32, avx2));
                burst[at] = odd;
                let memory = start as usize..end as usize;
                let listed = spans.list(&burst, |&frame| Some(frame), memory, 14..=1514);
                assert_eq!(listed, fits.then_some(&burst[..]), "{odd:?} at {at}");
            }
        }
    }
}
