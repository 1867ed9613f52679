//! How far the entries of an index go on alike.

use crate::host::{Avx2, tuned};

/// Entries are checked so many at once, and then one by one.
const CHUNK: usize = 32;

/// The entries in the leading chunks that are whole. Asking for wide vectors pays only past the first.
#[inline(always)]
fn count_chunks<T>(entries: &[T], mut is_whole: impl FnMut(&[T; CHUNK]) -> bool) -> usize {
    let [first, rest @ ..] = entries.as_chunks().0 else {
        return 0;
    };
    if !is_whole(first) {
        return 0;
    }
    let more = tuned(
        Avx2::detect(),
        #[inline(always)]
        move || {
            let mut whole = 0;
            while whole < rest.len() && is_whole(&rest[whole]) {
                whole += 1;
            }
            whole
        },
    );
    CHUNK * (1 + more)
}

/// How many of the first entries have a packet, which is to say that they are not 0 or `false`.
#[inline]
pub(super) fn count_present<T: Copy + Default + PartialEq>(entries: &[T]) -> usize {
    let is_absent = |&entry: &T| entry == T::default();
    let whole = count_chunks(
        entries,
        #[inline(always)]
        |chunk| {
            let mut has_hole = false;
            for entry in chunk {
                has_hole |= is_absent(entry);
            }
            !has_hole
        },
    );
    let rest = entries[whole..].iter();
    whole + rest.take_while(|entry| !is_absent(entry)).count()
}

/// How many of the first entries give slots that lie back to back. There is at least one.
#[inline]
pub(super) fn count_consecutive(entries: &[u32]) -> usize {
    let mut next = entries[0];
    let whole = count_chunks(
        entries,
        #[inline(always)]
        move |chunk| {
            let (first, mut difference) = (next, 0);
            next += CHUNK as u32;
            // Under heavy loss, the chunk's end alone shows that it is not whole.
            if chunk[CHUNK - 1] != next - 1 {
                return false;
            }
            // A `fold` would stay a call, to code without the wide vectors.
            for (at, entry) in chunk.iter().enumerate() {
                difference |= entry.wrapping_sub(at as u32) ^ first;
            }
            difference == 0
        },
    );
    let rest = entries[whole..]
        .iter()
        .zip(entries[0] + whole as u32..u32::MAX);
    whole + rest.take_while(|&(&entry, next)| entry == next).count()
}
