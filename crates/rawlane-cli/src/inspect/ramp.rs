//! Data that counts, as a test pattern does. A header has its counter once, and data all along.

use super::number::{Field, Pair};
use super::tally::share;

const LOOKED_AT: usize = 32;
/// With so many others beside it, a number is one of a series.
const OTHERS: usize = 3;
/// Numbers that lie further apart are those of records, such as a lidar's columns, and do count.
const MAX_SAMPLE_LEN: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Series {
    /// Samples that rise along the packet. They wrap where they like, so they are no key.
    Ramp,
    /// Copies of the number, or numbered records. They can be the key, but are data too.
    Records,
}

/// The series that the field is one of, if others at even distances rise just as it does.
pub fn series(field: Field, pairs: &[Pair<'_>]) -> Option<Series> {
    let pairs = &pairs[..pairs.len().min(LOOKED_AT)];
    let len = pairs.iter().flatten().map(|one| one.bytes.len()).min()?;
    let at = |offset| Field { offset, ..field };
    let keeps_step = |other: &Field| {
        other.end() <= len && share(pairs, |&pair| other.rise(pair) == field.rise(pair)) >= 0.75
    };
    (1..=len / 2).find_map(|stride| {
        let later = (1..=OTHERS).map(|nth| at(field.offset + nth * stride));
        let earlier = (1..=OTHERS).map_while(|nth| field.offset.checked_sub(nth * stride));
        let earlier = earlier.map(at).take_while(keeps_step);
        let others: Vec<_> = later.take_while(keeps_step).chain(earlier).collect();
        (others.len() >= OTHERS.min(len / stride - 1)).then_some(())?;
        let is_copy =
            |other: &Field| share(pairs, |[one, _]| other.read(one) == field.read(one)) > 0.9;
        Some(
            match stride <= MAX_SAMPLE_LEN && !others.iter().all(is_copy) {
                true => Series::Ramp,
                false => Series::Records,
            },
        )
    })
}
