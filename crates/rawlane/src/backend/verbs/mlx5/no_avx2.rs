//! Stands in for `avx2.rs` on other CPUs, where there is no `Avx2` to call any of it with.

#![allow(unsafe_code)]

use super::segment::Segment;
use crate::host::Avx2;
use crate::memory::Summary;
use crate::queue::{Sge, Span};

type Columns = [(Sge, u64); 2];

pub(super) unsafe fn count_plain(avx2: Avx2, _: *const u8, _: usize, _: u8) -> usize {
    avx2.never()
}

pub(super) unsafe fn summarise(avx2: Avx2, _: *const u8, _: &mut [Summary]) -> usize {
    avx2.never()
}

pub(super) unsafe fn write_pairs(avx2: Avx2, _: *mut Segment, _: (usize, usize), _: Columns) {
    avx2.never()
}

pub(super) unsafe fn write_gathers(avx2: Avx2, _: *mut Segment, _: usize, _: [u64; 4], _: Columns) {
    avx2.never()
}

pub(super) unsafe fn write_spans(avx2: Avx2, _: *mut Segment, _: &[Span], _: u32) -> usize {
    avx2.never()
}
