//! Counting, for the guesses.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

/// The share of `items` for which `holds` is true, or 0 if there are none.
pub fn share<T>(items: impl IntoIterator<Item = T>, mut holds: impl FnMut(T) -> bool) -> f64 {
    let count = |(held, all): (u32, u32), item| (held + u32::from(holds(item)), all + 1);
    let (held, all) = items.into_iter().fold((0, 0), count);
    f64::from(held) / f64::from(all.max(1))
}

pub fn distinct<T: Hash + Eq>(values: impl IntoIterator<Item = T>) -> usize {
    values.into_iter().collect::<HashSet<_>>().len()
}

pub fn histogram<T: Ord>(values: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    (values.into_iter()).for_each(|value| *counts.entry(value).or_default() += 1);
    counts
}

/// The most frequent value, the lowest of equals, and its share.
pub fn commonest<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<(T, f64)> {
    let counts = histogram(values);
    let all: usize = counts.values().sum();
    let (value, count) = counts.into_iter().rev().max_by_key(|&(_, count)| count)?;
    Some((value, count as f64 / all as f64))
}

pub fn median<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort();
    let middle = values.len() / 2;
    values.into_iter().nth(middle)
}
