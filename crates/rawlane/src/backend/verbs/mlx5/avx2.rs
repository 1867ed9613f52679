//! The rings' inner loops in AVX2. Each has a portable twin, which the tests compare it with.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::cqe::{self, CQE64};
use super::segment::Segment;
use crate::host::Avx2;
use crate::memory::Summary;
use crate::queue::{Sge, Span};

/// Completions that one vector holds a word of, and frames to a turn of a loop.
const GROUP: usize = 8;

/// Of eight CQEs, the words at 12 bytes and at 28 bytes from `offset`.
///
/// A gather would be one instruction, and several times slower.
///
/// # Safety
/// The CQEs are in the ring, and `offset` leaves 32 bytes of them.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn words(first: *const u8, offset: usize) -> (__m256i, __m256i) {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned(__m256i);

    let row = |index: usize| {
        let row = first.wrapping_add(index * CQE64 + offset);
        // SAFETY: the caller vouches for the bytes. Only CQEs that the card may be writing are
        // read from the middle on.
        unsafe {
            match offset {
                32 => row.cast::<__m256i>().read_volatile(),
                _ => row.cast::<Unaligned>().read().0,
            }
        }
    };
    let four = |start| {
        _mm256_unpackhi_epi64(
            _mm256_unpackhi_epi32(row(start), row(start + 1)),
            _mm256_unpackhi_epi32(row(start + 2), row(start + 3)),
        )
    };
    let (front, back) = (four(0), four(4));
    (
        _mm256_permute2x128_si256::<0x20>(front, back),
        _mm256_permute2x128_si256::<0x31>(front, back),
    )
}

/// How many leading CQEs are plain successes with this owner bit. It looks only at whole groups
/// of the first `most`.
///
/// # Safety
/// So many CQEs of 64 bytes are in the ring, which is aligned to them.
#[inline(always)]
pub(super) unsafe fn count_plain(avx2: Avx2, first: *const u8, most: usize, owner: u8) -> usize {
    // SAFETY: the CPU has AVX2, and the caller vouches for the CQEs.
    avx2.run(move || unsafe {
        let top_byte = |byte: u8| _mm256_set1_epi32(i32::from(byte) << 24);
        let (mask, wanted) = (top_byte(cqe::PLAIN_MASK), top_byte(owner));
        let mut count = 0;
        while count + GROUP <= most {
            let (_, flags) = words(first.add(count * CQE64), 32);
            let is_plain = _mm256_cmpeq_epi32(_mm256_and_si256(flags, mask), wanted);
            match _mm256_movemask_epi8(is_plain) {
                -1 => count += GROUP,
                some => return count + some.trailing_ones() as usize / size_of::<u32>(),
            }
        }
        count
    })
}

/// Summarises the whole groups that `summaries` has room for, and tells how many CQEs that was.
///
/// # Safety
/// So many CQEs of 64 bytes are ready and not released.
#[inline(always)]
pub(super) unsafe fn summarise(avx2: Avx2, first: *const u8, summaries: &mut [Summary]) -> usize {
    const { assert!(cqe::HDS_IP_EXT == 16 + 12 && cqe::BYTE_CNT == 16 + 28) };
    // SAFETY: the CPU has AVX2, the caller vouches for the CQEs, and a summary is any `u32`.
    avx2.run(move || unsafe {
        let swap = _mm256_broadcastsi128_si256(_mm_set_epi64x(
            0x0c0d_0e0f_0809_0a0b,
            0x0405_0607_0001_0203,
        ));
        let mask = _mm256_set1_epi32(cqe::SOUND_UDP_MASK.into());
        let sound = _mm256_set1_epi32(cqe::SOUND_UDP.into());
        let unsound = _mm256_set1_epi32(Summary::UNSOUND as i32);
        let (groups, _) = summaries.as_chunks_mut::<GROUP>();
        for (index, group) in groups.iter_mut().enumerate() {
            let (checks, counts) = words(first.add(index * GROUP * CQE64), 16);
            let is_sound = _mm256_cmpeq_epi32(_mm256_and_si256(checks, mask), sound);
            let flagged = _mm256_or_si256(_mm256_shuffle_epi8(counts, swap), unsound);
            let summary = _mm256_andnot_si256(_mm256_and_si256(is_sound, unsound), flagged);
            _mm256_storeu_si256(group.as_mut_ptr().cast(), summary);
        }
        groups.len() * GROUP
    })
}

/// Turns the bytes of each 64-bit word round.
#[inline]
#[target_feature(enable = "avx2")]
fn big_endian(words: __m256i) -> __m256i {
    let swap = _mm_set_epi64x(0x0809_0a0b_0c0d_0e0f, 0x0001_0203_0405_0607);
    _mm256_shuffle_epi8(words, _mm256_broadcastsi128_si256(swap))
}

#[inline]
#[target_feature(enable = "avx2")]
fn vector(words: [u64; 4]) -> __m256i {
    let [a, b, c, d] = words.map(|word| word as i64);
    _mm256_setr_epi64x(a, b, c, d)
}

/// Two pointer segments side by side that move on by their steps, in the CPU's byte order.
#[inline]
#[target_feature(enable = "avx2")]
fn moving([(first, first_step), (second, second_step)]: [(Sge, u64); 2]) -> [__m256i; 2] {
    let ([a, b], [c, d]) = (Segment::words_of(first), Segment::words_of(second));
    [
        vector([a, b, c, d]),
        vector([0, first_step, 0, second_step]),
    ]
}

/// Writes two data segments of `count` receive WQEs, which are `stride` segments apart.
///
/// # Safety
/// They are in the ring, and the card is done with them.
#[inline(always)]
pub(super) unsafe fn write_pairs(
    avx2: Avx2,
    mut at: *mut Segment,
    (count, stride): (usize, usize),
    columns: [(Sge, u64); 2],
) {
    // SAFETY: the CPU has AVX2, and the caller vouches for the descriptors.
    avx2.run(move || unsafe {
        let [mut pair, steps] = moving(columns);
        for _ in 0..count {
            _mm256_storeu_si256(at.cast(), big_endian(pair));
            (at, pair) = (at.wrapping_add(stride), _mm256_add_epi64(pair, steps));
        }
    })
}

/// Writes `count` send WQEs of one WQEBB. `front` is the first one's control and Ethernet
/// segments in the CPU's byte order, and only the index in it changes.
///
/// # Safety
/// The WQEBBs are in the ring, and the card is done with them.
#[inline(always)]
pub(super) unsafe fn write_gathers(
    avx2: Avx2,
    mut at: *mut Segment,
    count: usize,
    front: [u64; 4],
    columns: [(Sge, u64); 2],
) {
    // SAFETY: the CPU has AVX2, and the caller vouches for the WQEBBs.
    avx2.run(move || unsafe {
        // The index lies across two 16-bit lanes. With the modifier's byte moved from above it to
        // the bottom, it is the top lane, and wraps by itself.
        let [control, b, c, d] = front;
        let mut front = vector([control.rotate_left(8), b, c, d]);
        let next_index = vector([1 << 48, 0, 0, 0]);
        let swap = [0x0809_0a0b_0c0d_0e0f, 0x0001_0203_0405_0607];
        let unrotate = vector([0x0102_0304_0506_0700, swap[0], swap[1], swap[0]]);
        let [mut pair, steps] = moving(columns);
        for _ in 0..count {
            _mm256_storeu_si256(at.cast(), _mm256_shuffle_epi8(front, unrotate));
            _mm256_storeu_si256(at.add(2).cast(), big_endian(pair));
            front = _mm256_add_epi16(front, next_index);
            (at, pair) = (at.add(4), _mm256_add_epi64(pair, steps));
        }
    })
}

/// Writes a data segment for each of the frames that make whole groups, and tells how many.
///
/// # Safety
/// The segments are in the ring, and the card is done with them.
#[inline(always)]
pub(super) unsafe fn write_spans(_: Avx2, at: *mut Segment, frames: &[Span], lkey: u32) -> usize {
    // Not a closure, whose arguments would go through memory. It runs for every burst.
    #[target_feature(enable = "avx2")]
    unsafe fn write(mut at: *mut Segment, groups: &[[Span; GROUP]], lkey: u32) {
        // The length's lower half, four zeros for the lkey, and the address.
        let order = _mm_setr_epi8(11, 10, 9, 8, -1, -1, -1, -1, 7, 6, 5, 4, 3, 2, 1, 0);
        let order = _mm256_broadcastsi128_si256(order);
        let lkeys = big_endian(vector([lkey.into(), 0, lkey.into(), 0]));
        for group in groups {
            for pair in group.as_chunks::<2>().0 {
                // SAFETY: two frames are four words, and the caller vouches for the segments.
                unsafe {
                    let pair = _mm256_shuffle_epi8(_mm256_loadu_si256(pair.as_ptr().cast()), order);
                    _mm256_storeu_si256(at.cast(), _mm256_or_si256(pair, lkeys));
                    at = at.add(2);
                }
            }
        }
    }
    let (groups, _) = frames.as_chunks();
    // SAFETY: the CPU has AVX2, and the caller vouches for the rest.
    unsafe { write(at, groups, lkey) };
    groups.len() * GROUP
}
