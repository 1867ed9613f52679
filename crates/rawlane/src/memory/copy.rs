//! Copying packets: short pieces without a call, and long ones past the cache.

use crate::host::Avx2;

/// In bytes. Nearer and further were both slower.
const LOOK_AHEAD: usize = 1024;

/// Both have one length.
#[inline(always)]
pub(super) fn copy(to: &mut [u8], from: &[u8]) {
    match from.len() {
        ..8 | 65.. => to.copy_from_slice(from),
        8..=16 => copy_ends::<8>(to, from),
        17..=32 => copy_ends::<16>(to, from),
        33..=64 => copy_ends::<32>(to, from),
    }
}

/// The first and the last `N` bytes, which may overlap.
#[inline(always)]
fn copy_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..][..N].copy_from_slice(&from[last..]);
}

/// Asks for the bytes that a reader of one long array will want soon after these.
#[inline(always)]
pub(super) fn look_ahead(bytes: &[u8]) {
    prefetch(bytes.as_ptr().wrapping_add(LOOK_AHEAD));
}

#[cfg(target_arch = "x86_64")]
pub(super) use x86::{copy_long, end_streaming, prefetch, stream, stream_words};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Avx2, LOOK_AHEAD, look_ahead};

    #[repr(align(64))]
    struct Line([__m128i; 4]);

    #[inline(always)]
    pub(in crate::memory) fn prefetch(address: *const u8) {
        // SAFETY: it is only a hint, and any address will do.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
    }

    /// Both have one length. Up to 2 KiB, `memcpy` spends a quarter of its work on choosing a way
    /// and on lining up its stores.
    #[inline(always)]
    pub(in crate::memory) fn copy_long(avx2: Option<Avx2>, to: &mut [u8], from: &[u8]) {
        match avx2.filter(|_| from.len() <= 2048) {
            // SAFETY: the token shows that the CPU has AVX.
            Some(_) => unsafe { copy_wide(to, from) },
            None => to.copy_from_slice(from),
        }
    }

    #[target_feature(enable = "avx")]
    fn copy_wide(to: &mut [u8], from: &[u8]) {
        let ((steps, rest), (from_steps, from_rest)) =
            (to.as_chunks_mut::<256>(), from.as_chunks::<256>());
        for (to, from) in steps.iter_mut().zip(from_steps) {
            let (to, from) = (
                to.as_mut_ptr().cast::<__m256i>(),
                from.as_ptr().cast::<__m256i>(),
            );
            // SAFETY: both have eight vectors. With `lddqu`, the compiler makes no call of the loop.
            unsafe {
                (0..8).for_each(|nth| {
                    _mm256_storeu_si256(to.add(nth), _mm256_lddqu_si256(from.add(nth)))
                });
            }
        }
        if !rest.is_empty() {
            rest.copy_from_slice(from_rest);
        }
    }

    /// Copies whole cache lines straight to memory, which spares reading them first. What follows
    /// `from` is fetched early if the reading `goes_on` there.
    ///
    /// # Safety
    /// This thread calls [`end_streaming`] before anything reads or writes `to` again.
    #[inline(always)]
    pub(in crate::memory) unsafe fn stream(to: &mut [u8], from: &[u8], goes_on: bool) {
        // SAFETY: any bytes make a line and any line makes bytes, and the caller sees to the fence.
        unsafe {
            match (<&[u8; 64]>::try_from(from), to.as_mut_ptr().cast::<Line>()) {
                (Ok(from), line) if to.len() == 64 && line.is_aligned() => {
                    stream_line(&mut *line, from)
                }
                _ => stream_any(to, from, goes_on),
            }
        }
    }

    /// # Safety
    /// As for [`stream`].
    #[inline(never)]
    unsafe fn stream_any(to: &mut [u8], from: &[u8], goes_on: bool) {
        // SAFETY: the caller sees to the fence, and the CPU has what each way needs.
        unsafe {
            match is_x86_feature_detected!("avx") {
                true => stream_wide(to, from, goes_on),
                false => stream_narrow(to, from, goes_on),
            }
        }
    }

    /// # Safety
    /// As for [`stream`].
    pub(super) unsafe fn stream_narrow(to: &mut [u8], from: &[u8], goes_on: bool) {
        // SAFETY: the caller sees to the fence.
        by_lines(to, from, goes_on, |line, from| unsafe {
            stream_line(line, from)
        });
    }

    /// Half as many stores are up to a tenth faster.
    ///
    /// # Safety
    /// As for [`stream`], and the CPU has AVX.
    #[target_feature(enable = "avx")]
    unsafe fn stream_wide(to: &mut [u8], from: &[u8], goes_on: bool) {
        by_lines(to, from, goes_on, |line, from| {
            let (to, from) = (
                line.0.as_mut_ptr().cast::<__m256i>(),
                from.as_ptr().cast::<__m256i>(),
            );
            for half in 0..2 {
                // SAFETY: both have two halves, `to` is aligned, and the caller sees to the fence.
                unsafe { _mm256_stream_si256(to.add(half), _mm256_loadu_si256(from.add(half))) };
            }
        });
    }

    #[inline(always)]
    fn by_lines(to: &mut [u8], from: &[u8], goes_on: bool, put: impl Fn(&mut Line, &[u8; 64])) {
        // SAFETY: any bytes make a line, and any line makes bytes.
        let (head, lines, tail) = unsafe { to.align_to_mut::<Line>() };
        let (from_head, from) = from.split_at(head.len());
        let (from_lines, from_tail) = from.split_at(size_of_val(lines));
        if !head.is_empty() {
            super::copy(head, from_head);
        }
        let ending = if goes_on { 0 } else { LOOK_AHEAD / 64 };
        let looking = lines.len().saturating_sub(ending);
        for (index, (line, from)) in lines.iter_mut().zip(from_lines.as_chunks().0).enumerate() {
            if index < looking {
                look_ahead(from);
            }
            put(line, from);
        }
        if !tail.is_empty() {
            super::copy(tail, from_tail);
        }
    }

    /// # Safety
    /// As for [`stream`].
    #[inline(always)]
    unsafe fn stream_line(line: &mut Line, from: &[u8; 64]) {
        for (to, from) in line.0.iter_mut().zip(from.as_chunks::<16>().0) {
            // SAFETY: both are 16 bytes, `to` is aligned, and the caller sees to the fence.
            unsafe { _mm_stream_si128(to, _mm_loadu_si128(from.as_ptr().cast())) };
        }
    }

    /// As [`stream`], for a few words that the next call's will follow, so that they fill lines.
    ///
    /// # Safety
    /// As for [`stream`]. Both have the same whole number of words, and `to` is aligned to them.
    #[inline(always)]
    pub(in crate::memory) unsafe fn stream_words(to: &mut [u8], from: &[u8]) {
        let to = to.as_mut_ptr().cast::<i64>();
        for (nth, &word) in from.as_chunks().0.iter().enumerate() {
            // SAFETY: the caller vouches for the word, and sees to the fence.
            unsafe { _mm_stream_si64(to.add(nth), i64::from_ne_bytes(word)) };
        }
    }

    /// Puts streamed bytes before all later writes, such as the one that hands their block over.
    #[inline(always)]
    pub(in crate::memory) fn end_streaming() {
        // SAFETY: every x86-64 has SSE.
        unsafe { _mm_sfence() };
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn copy_long(_: Option<Avx2>, to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

/// Arm's cores notice a run of whole lines by themselves.
///
/// # Safety
/// As on x86-64.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) unsafe fn stream(to: &mut [u8], from: &[u8], _goes_on: bool) {
    to.copy_from_slice(from);
}

/// # Safety
/// As on x86-64.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) unsafe fn stream_words(to: &mut [u8], from: &[u8]) {
    copy(to, from);
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn end_streaming() {}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn prefetch(_address: *const u8) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_alignment_is_copied_exactly() {
        let from: Vec<u8> = (1..=255).cycle().take(600).collect();
        let streamed = |to: &mut [u8], from: &[u8]| {
            // SAFETY: the fence follows.
            unsafe { stream(to, from, false) };
            end_streaming();
        };
        let portable = |to: &mut [u8], from: &[u8]| {
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                x86::stream_narrow(to, from, true)
            };
            #[cfg(not(target_arch = "x86_64"))]
            copy(to, from);
            end_streaming();
        };
        let long = |to: &mut [u8], from: &[u8]| copy_long(Avx2::detect(), to, from);
        for way in [copy, long, streamed, portable] {
            for (len, offset) in (0..600).flat_map(|len| (0..64).map(move |offset| (len, offset))) {
                let (mut to, mut expected) = ([0; 700], [0; 700]);
                way(&mut to[offset..][..len], &from[..len]);
                expected[offset..][..len].copy_from_slice(&from[..len]);
                assert_eq!(to, expected, "{len} bytes at {offset}");
            }
        }
    }
}
