//! The Internet checksum (RFC 1071).

/// Adds up `bytes` as big-endian words modulo 0xffff, padded with zeros. It is 0 only for zeros.
/// Sums may be added to each other.
#[inline]
pub(super) fn sum(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..tail.len()].copy_from_slice(tail);
    // Swapping the halves of every word multiplies the sum by 256, and one multiplication is cheaper.
    let word = |word: &[u8; 4]| u64::from(u32::from_le_bytes(*word));
    (words.iter().map(word).sum::<u64>() + word(&last)) << 8
}

/// Whether the data behind `sum`, its checksum field included, is intact.
pub(super) fn is_valid(sum: u64) -> bool {
    // Folding the carries back in is reduction modulo 0xffff, and an intact sum folds to 0xffff.
    sum != 0 && sum.is_multiple_of(0xffff)
}

/// As [`sum`], for bytes that lie in pieces of any lengths.
pub(super) fn sum_pieces<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let (mut total, mut is_odd) = (0, false);
    for piece in pieces {
        // A piece at an odd offset has the halves of its words swapped, and so has its sum.
        let folded = fold(sum(piece));
        total += u64::from(if is_odd { folded.swap_bytes() } else { folded });
        is_odd ^= piece.len() % 2 == 1;
    }
    total
}

/// The checksum field that makes the data behind `sum` intact.
pub(super) fn complement(sum: u64) -> u16 {
    !fold(sum)
}

fn fold(sum: u64) -> u16 {
    sum.checked_sub(1)
        .map_or(0, |less| (less % 0xffff) as u16 + 1)
}
