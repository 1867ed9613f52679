//! A timestamp as the key, where there is no counter.

use super::counter::Counter;
use super::number::{Field, Pair};
use super::tally::{median, share};

const LEAST_PAIRS: usize = 6;
/// After more steps than this, jitter hides whether a silence was a whole number of them.
const LONGEST_GAP: f64 = 16.0;

/// A clock before `end` that rises by about the same for each packet.
pub fn find(pairs: &[Pair<'_>], end: usize) -> Option<Counter> {
    let at = |(first, width): (usize, usize)| {
        let offsets = (first..(end + 1).saturating_sub(width)).step_by(4);
        offsets.flat_map(move |offset| [true, false].map(|big| Field::whole(offset, width, big)))
    };
    let mut fields = [(0, 8), (0, 4), (2, 8), (2, 4)].into_iter().flat_map(at);
    fields.find_map(|field| measure(field, pairs))
}

fn measure(field: Field, pairs: &[Pair<'_>]) -> Option<Counter> {
    let step_of = |pairs: &[Pair<'_>]| {
        median(pairs.iter().map(|&pair| field.rise(pair)))
            .filter(|step| (16..1 << (4 * field.width + 3)).contains(step))
    };
    step_of(pairs.get(..LEAST_PAIRS)?)?;
    let step = step_of(pairs)?;
    let steps = || (pairs.iter()).map(|&pair| field.rise(pair) as f64 / step as f64);
    let is_whole = |steps: f64| (steps - steps.round()).abs() < 0.1;
    // Any other jump is a pause, or the clock's start, and would be taken for loss.
    let is_step_or_loss =
        |steps: f64| steps.round() == 1.0 || is_whole(steps) && (1.0..LONGEST_GAP).contains(&steps);
    let is_even = steps().all(is_step_or_loss) && share(steps(), is_whole) >= 0.95;
    is_even.then(|| Counter {
        step,
        is_clock: true,
        exact: share(steps(), |steps| steps.round() == 1.0),
        ..Counter::plain(field)
    })
}
