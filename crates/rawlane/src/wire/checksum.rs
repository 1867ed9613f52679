//! The Internet checksum (RFC 1071).

/// Adds up `bytes` as big-endian words, padded with zeros. Sums may be added to each other.
pub(super) fn sum(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..tail.len()].copy_from_slice(tail);
    words
        .iter()
        .chain([&last])
        .map(|word| u64::from(u32::from_be_bytes(*word)))
        .sum()
}

/// Whether the data behind `sum`, its checksum field included, is intact.
pub(super) fn is_valid(sum: u64) -> bool {
    // Folding the carries back in is reduction modulo 0xffff, and an intact sum folds to 0xffff.
    sum != 0 && sum.is_multiple_of(0xffff)
}
