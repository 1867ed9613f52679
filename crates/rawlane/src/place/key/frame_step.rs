//! What it takes to believe that frames' numbers rise by a step, and that those between are not lost.

/// Fewer rises than this could share a factor by loss alone.
pub(in crate::place) const LEAST_RISES: usize = 3;
/// A longer rise is an outage, however often it comes.
pub(super) const MAX_STEPS: u64 = 4096;

/// So many rises decide, whatever comes after them. Single packets are lost far more easily than
/// whole frames.
pub(in crate::place) fn rises_for_a_step(is_framed: bool) -> usize {
    if is_framed { 8 } else { 16 }
}

pub(in crate::place) fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    match b {
        0 => a,
        _ => greatest_common_divisor(b, a % b),
    }
}
