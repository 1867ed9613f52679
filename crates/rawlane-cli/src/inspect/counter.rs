//! Finding a counter in headers of unknown format, from how each packet differs from the last.

use std::cmp::Reverse;

use super::clock;
use super::number::{Extent, Field, Pair, Reading, Start};
use super::survey::Packet;
use super::tally::{commonest, histogram, median, share};

/// How far into the payload every bit is tried. Further on, a byte has to rise evenly first.
pub const SEARCHED: usize = 128;
/// Every place is tried on this many pairs, and the most promising places on all.
const GLANCE: usize = 256;
const PROMISING: usize = 24;
const PROMISING_BYTES: usize = 64;
const LEAST_PAIRS: usize = 3;
/// With fewer pairs than this, only a plain counter without loss stands out from chance.
pub const ENOUGH_PAIRS: usize = 12;
/// How many steps loss or reordering may put between neighbours.
const NEAR: i8 = 32;
pub const LEAST_FIT: f64 = 0.7;
/// A counter of fewer bits hides too much loss to be anyone's first choice.
const NARROW: u32 = 12;

#[derive(Clone, Copy)]
pub struct Counter {
    pub field: Field,
    pub step: u64,
    /// The slower counter, and the packets to each of its values.
    pub outer: Option<(Field, u64)>,
    /// The field that says how many messages a packet has.
    pub count: Option<Field>,
    /// Whether the sample shows which bytes it has.
    pub is_certain: bool,
    /// Whether its steps are only about even.
    pub is_clock: bool,
    /// Whether it jumps as an angle or a clock does, so that its gaps are no proof of loss.
    pub is_erratic: bool,
    /// The share of pairs that are one step apart.
    pub exact: f64,
    pub likelihood: i32,
}

impl Counter {
    pub fn plain(field: Field) -> Self {
        Self {
            field,
            step: 1,
            outer: None,
            count: None,
            is_certain: true,
            is_clock: false,
            is_erratic: false,
            exact: 1.0,
            likelihood: 0,
        }
    }

    pub fn new(reading: Reading, step: u64, extent: Extent, exact: f64) -> Self {
        Self {
            step: step << reading.spare_bits,
            is_certain: reading.field.high - reading.field.low - reading.spare_bits
                < extent.least + 8
                && extent.least > 8,
            exact,
            likelihood: reading.likelihood,
            ..Self::plain(reading.field)
        }
    }

    /// The same for packets that share a row.
    pub fn key(&self, packet: &Packet) -> (Option<u64>, Option<u64>) {
        let outer = self.outer.and_then(|(field, _)| field.read(packet));
        (
            outer,
            self.field.read(packet).map(|value| value / self.step),
        )
    }

    /// How many keys the second packet is ahead of the first.
    pub fn steps(&self, pair: Pair<'_>) -> i64 {
        let Some((outer, span)) = self.outer else {
            return self.field.distance(pair) / self.step as i64;
        };
        let [before, after] = pair.map(|packet| self.key(packet).1.unwrap_or(0));
        (outer.distance(pair).wrapping_mul(span as i64))
            .wrapping_add(after.wrapping_sub(before) as i64)
    }

    /// Whether it may be some of the bits of a number that is no counter.
    pub fn is_scrap(&self) -> bool {
        self.field.low > 0 || self.is_narrow() && self.field.high < 8 * self.field.width as u32
    }

    /// Loss takes a counter forward by whole steps. A clock's pause does not, and an angle comes
    /// round before its field is full. Other counters leave out 0, or count in decimal digits.
    fn has_false_gaps(&self, pairs: &[Pair<'_>]) -> bool {
        let value = |packet: &Packet| self.field.read(packet).unwrap_or(0);
        let highest = pairs.iter().flatten().map(|packet| value(packet)).max();
        let is_gap = |&&pair: &&Pair<'_>| {
            u64::try_from(self.field.distance(pair)).is_ok_and(|rise| rise > self.step / 2 * 3 + 1)
        };
        let gaps = || pairs.iter().filter(is_gap);
        let is_turn = |[before, after]: &&Pair<'_>| {
            let is_at_top = Some(value(before).saturating_add(self.step)) > highest;
            is_at_top && value(after) <= self.step
        };
        let turns_by_chance = usize::from(self.step == 1);
        let skips_top = |pair: &&Pair<'_>| {
            is_turn(pair) && self.field.rise(**pair) <= self.field.max() / 16 + 2
        };
        let is_rare = gaps().count() <= 1 + pairs.len() / 1000;
        gaps().filter(is_turn).count() > turns_by_chance && !self.reaches_top(highest)
            || gaps().any(|pair| skips_top(&pair))
                && (is_rare || gaps().all(|pair| skips_top(&pair)))
            || is_decimal(self.field, self.step, pairs)
            || self.step == 1 && carries_early(self.field, pairs)
            || self.is_narrow() && self.step > 1
            || self.has_fraction(pairs)
            || gaps().any(|&pair| !self.field.rise(pair).is_multiple_of(self.step))
    }

    /// Whether it is the upper bits of a number that rises by about so much, as an angle does. The
    /// bits below then creep, and it skips whenever they carry.
    fn has_fraction(&self, pairs: &[Pair<'_>]) -> bool {
        let below = Field {
            low: 0,
            high: self.field.low,
            ..self.field
        };
        let rises = || pairs.iter().map(|&pair| below.rise(pair));
        self.field.low > 2
            && commonest(rises()).is_some_and(|(rise, share)| rise > 0 && share > 0.4)
    }

    /// Whether its lowest byte is a digit of text. A true counter soon has other values.
    pub fn is_text(&self, pairs: &[Pair<'_>]) -> bool {
        let whole = Field::whole(
            self.field.offset,
            self.field.width,
            self.field.is_big_endian,
        );
        let is_digit = |one| {
            whole
                .read(one)
                .is_some_and(|all| (all as u8).is_ascii_digit())
        };
        pairs.len() >= 20 && self.field.low < 8 && pairs.iter().all(|&[_, one]| is_digit(one))
    }

    /// Whether it falls only from its highest value to its lowest, so that nothing is out of order.
    pub fn only_comes_round(&self, pairs: &[Pair<'_>]) -> bool {
        let value = |packet: &Packet| self.field.read(packet).unwrap_or(0);
        let values = pairs.iter().flatten().map(|packet| value(packet));
        let ends = [values.clone().max(), values.min()];
        let mut falls = pairs
            .iter()
            .filter(|&&pair| self.steps(pair) < 0)
            .peekable();
        falls.peek().is_some()
            && falls.all(|&pair| self.steps(pair) < -3 && pair.map(|one| Some(value(one))) == ends)
    }

    fn reaches_top(&self, highest: Option<u64>) -> bool {
        highest > self.field.max().checked_sub(self.step)
    }

    pub fn is_narrow(&self) -> bool {
        self.outer.is_none() && self.field.high - self.field.low < NARROW + self.step.ilog2()
    }

    /// Two scraps of fields that come round this soon can be made to fit any stream, loss and all.
    fn is_far_fetched(&self) -> bool {
        self.outer.is_some_and(|(field, span)| {
            // A byte that fills up and carries into the next is part of one number.
            let is_beside = field.end() == self.field.offset || self.field.end() == field.offset;
            field.high - field.low < 8
                || is_beside && self.field.width == 1 && span.saturating_mul(self.step) == 256
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = Field> {
        let outer = self.outer.map(|(field, _)| field);
        [Some(self.field), outer, self.count].into_iter().flatten()
    }

    /// Its options for `recv`.
    pub fn words(&self) -> Vec<String> {
        let options = [
            ("--seq", Some(self.field.to_string())),
            ("--seq-step", (self.step > 1).then(|| self.step.to_string())),
            (
                "--seq-outer",
                self.outer.map(|(field, span)| format!("{field}*{span}")),
            ),
            ("--count", self.count.map(|field| field.to_string())),
        ];
        let given = options
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.into(), value?]));
        given.flatten().collect()
    }
}

/// Whether its lowest digit passes over just the values that a decimal one does not have.
fn is_decimal(field: Field, step: u64, pairs: &[Pair<'_>]) -> bool {
    let digit = |packet: &Packet| field.read(packet).unwrap_or(0) / step % 16;
    pairs.iter().flatten().all(|one| digit(one) <= 9)
        && pairs.iter().any(|pair| pair.map(digit) == [9, 0])
}

/// Whether its low byte carries when it is not half full, as a time of day's does after 59 seconds.
fn carries_early(field: Field, pairs: &[Pair<'_>]) -> bool {
    let is_carry = |&[before, after]: &Pair<'_>| {
        let [from, to] = [before, after].map(|packet| field.read(packet).unwrap_or(0));
        to as u8 == 0 && (128..256).contains(&to.wrapping_sub(from))
    };
    pairs.iter().any(is_carry)
}

/// A few counters that the pairs may have, the likeliest first.
pub fn find(pairs: &[Pair<'_>]) -> Vec<Counter> {
    let lens = pairs.iter().flatten().map(|packet| packet.bytes.len());
    let Some(end) = lens.min().filter(|_| pairs.len() >= LEAST_PAIRS) else {
        return Vec::new();
    };
    let glance = &pairs[..pairs.len().min(GLANCE)];
    let mut places = promising(0..end.min(SEARCHED), glance, |_| false);
    // Past the header, a trailer is the likeliest place, and an angle may recur in every block.
    let further = (SEARCHED..end).rev().filter(|&at| rises_evenly(at, glance));
    places.extend(promising(further.take(PROMISING_BYTES), glance, |step| {
        step > 1
    }));

    let (mut plain, mut nested) = (Vec::new(), Vec::new());
    for (start, step) in places {
        let Some((counter, extent)) = measure(start, step, pairs) else {
            continue;
        };
        if counter.step > 1 && counter.field.low > 0 {
            // These are a clock's upper bits, and the whole of it is the better key.
            continue;
        }
        nested.extend(with_outer(start, step, extent, counter.exact, pairs, end));
        // Among so many bytes, a few bits count by chance.
        let is_striking = !counter.is_narrow() || pairs.len() >= 64 && counter.exact >= 0.9;
        if start.byte < SEARCHED || is_striking {
            plain.push(Counter {
                is_erratic: counter.has_false_gaps(pairs),
                ..counter
            });
        }
    }
    let is_wanting =
        |counter: &Counter| counter.is_narrow() || counter.is_erratic || counter.exact < 0.9;
    let clock = (plain.iter().all(is_wanting))
        .then(|| clock::find(pairs, end))
        .flatten();
    // Some of a clock's bits look like a counter with loss.
    plain.retain(|counter| clock.is_none_or(|clock| counter.exact >= 0.8 * clock.exact));
    nested.retain(|counter| !counter.is_far_fetched());
    // The low byte of the faster counter is itself the faster of two.
    let inners: Vec<_> = nested.iter().map(|counter| counter.field).collect();
    let is_piece = |(outer, _): (Field, u64)| inners.iter().any(|inner| inner.overlaps(&outer));
    nested.retain(|counter| !counter.outer.is_some_and(is_piece));
    nested.sort_by_key(|counter| Reverse(counter.outer.map(|(_, span)| span)));
    best(plain, 2).chain(best(nested, 1)).chain(clock).collect()
}

/// The places in these bytes that most look like a counter's lowest bit, each with its step.
fn promising(
    bytes: impl Iterator<Item = usize>,
    pairs: &[Pair<'_>],
    is_unlikely: fn(u64) -> bool,
) -> Vec<(Start, u64)> {
    let mut places: Vec<_> = Start::all(bytes)
        .filter(|&start| is_orderly(start, pairs))
        .flat_map(|start| steps(start, pairs))
        .collect();
    places.sort_by_key(|&(_, step, exact)| {
        (Reverse((exact * 5.0).round() as u32), is_unlikely(step))
    });
    let best = places.into_iter().take(PROMISING);
    best.map(|(start, step, _)| (start, step)).collect()
}

/// Whether this byte often rises by the same, as a counter's lowest does.
fn rises_evenly(at: usize, pairs: &[Pair<'_>]) -> bool {
    let (pairs, mut counts) = (&pairs[..pairs.len().min(64)], [0_u8; 256]);
    pairs.iter().any(|[before, after]| {
        let rise = after.bytes[at].wrapping_sub(before.bytes[at]);
        let count = &mut counts[usize::from(rise)];
        *count += u8::from(rise != 0);
        usize::from(*count) >= LEAST_PAIRS.max(pairs.len() / 3)
    })
}

fn best(mut counters: Vec<Counter>, most: usize) -> impl Iterator<Item = Counter> {
    let most_exact = counters
        .iter()
        .map(|counter| counter.exact)
        .fold(0.0, f64::max);
    // The sort is stable, so of equals the first in the packet wins.
    counters.sort_by_key(|counter| {
        let is_rough = counter.exact < 0.8 * most_exact;
        (
            is_rough,
            counter.is_narrow(),
            counter.is_erratic,
            !counter.step.is_power_of_two(),
            counter.step > 1 || counter.field.low > 0,
            counter.field.offset >= SEARCHED,
            !counter.is_certain && counter.field.width == 1,
            Reverse(counter.likelihood.min(12) / 3),
        )
    });
    let mut apart: Vec<Counter> = Vec::new();
    for counter in counters {
        match apart
            .iter_mut()
            .find(|kept| kept.field.overlaps(&counter.field))
        {
            Some(kept)
                if counter.likelihood > kept.likelihood
                    && counter.exact >= kept.exact
                    && !counter.is_narrow()
                    && !counter.is_erratic =>
            {
                *kept = counter
            }
            Some(_) => {}
            None => apart.push(counter),
        }
    }
    apart.into_iter().take(most)
}

fn rise(start: Start, [before, after]: Pair<'_>) -> u64 {
    start.read(after).wrapping_sub(start.read(before))
}

/// Most places hold noise or nothing, which a few pairs show.
fn is_orderly(start: Start, pairs: &[Pair<'_>]) -> bool {
    let pairs = &pairs[..pairs.len().min(64)];
    let (mut odd, mut near) = ([0; 4], 0);
    for &pair in pairs {
        let rise = rise(start, pair) as i8;
        odd[(rise >> 1 & 3) as usize] += usize::from(rise & 1 == 1);
        near += usize::from(rise != 0 && rise.unsigned_abs() <= NEAR as u8);
    }
    odd.iter().any(|&count| 4 * count >= pairs.len())
        || odd != [0; 4] && 5 * near >= 3 * pairs.len()
}

/// The steps that a counter at `start` might have, each with the share of pairs that take it. They
/// are odd, as an even step is an odd one that starts at a higher bit.
fn steps(start: Start, pairs: &[Pair<'_>]) -> Vec<(Start, u64, f64)> {
    let flips = share(pairs, |pair| {
        (pair[0].bytes[start.byte] ^ pair[1].bytes[start.byte]) >> start.bit & 1 == 1
    });
    if flips < 0.25 {
        return Vec::new();
    }
    let mut rises: Vec<u64> = pairs.iter().map(|&pair| rise(start, pair)).collect();
    let is_near = share(&rises, |&rise| {
        (1..=NEAR as u8).contains(&(rise as i8).unsigned_abs())
    }) >= 0.8;
    let drift: i64 = rises.iter().map(|&rise| i64::from(rise as i8)).sum();
    let is_shuffled = is_near && 3 * drift >= 2 * rises.len() as i64;
    let mut steps = Vec::new();
    if is_shuffled || share(&rises, |rise| rise % 8 == 1) >= 0.45 {
        steps.push((start, 1, share(&rises, |rise| rise % 16 == 1)));
    }
    // A larger step grows a byte at a time, for as long as most pairs agree on it.
    let mut step = 0;
    for shift in (0..48).step_by(8) {
        let mut counts = [0; 256];
        rises
            .iter()
            .for_each(|rise| counts[(rise >> shift) as u8 as usize] += 1);
        let byte = (0..256)
            .max_by_key(|&byte| counts[byte as usize])
            .unwrap_or(0);
        if byte == 0 || 20 * counts[byte as usize] < if shift == 0 { 9 } else { 16 } * rises.len() {
            break;
        }
        step |= byte << shift;
        rises.retain(|rise| (rise >> shift) as u8 == byte as u8);
    }
    if step % 2 == 1 && step % 256 != 1 && step < 1 << 40 {
        steps.push((start, step, rises.len() as f64 / pairs.len() as f64));
    }
    steps
}

fn measure(start: Start, step: u64, pairs: &[Pair<'_>]) -> Option<(Counter, Extent)> {
    // An odd step has an inverse, so the low byte of a rise tells how many steps it was.
    let inverse = (1..=u8::MAX).find(|inverse| inverse.wrapping_mul(step as u8) == 1)?;
    let steps_of = |pair| (rise(start, pair) as u8).wrapping_mul(inverse) as i8;
    // A restart may look like a few steps too, and would cut the counter short at the first bit
    // that disagrees. Unlike loss and reordering, it is rare.
    let counts = histogram(pairs.iter().map(|&pair| steps_of(pair)));
    let is_usual = |steps: i8| steps == 1 || counts[&steps] > (pairs.len() / 100).max(1);
    let by_steps = |pair: Pair<'_>| {
        let steps = (rise(start, pair) as u8).wrapping_mul(inverse) as i8;
        (steps != 0 && (-NEAR..=NEAR).contains(&steps) && is_usual(steps))
            .then(|| step.wrapping_mul(i64::from(steps) as u64))
    };
    let mut extent = Extent::measure(start, pairs, 8, by_steps);
    let mut exact = share(pairs, |&pair| steps_of(pair) == 1);
    if step == 1 && pairs.len() >= ENOUGH_PAIRS {
        let short = Extent::measure(start, pairs, 3, |pair| {
            (rise(start, pair) % 8 == 1).then_some(1)
        });
        if short.most < 8 && short.least == short.most && short.fit >= 0.6 {
            (extent, exact) = (Extent { fit: 1.0, ..short }, short.fit);
        }
    }
    let is_chance = pairs.len() < ENOUGH_PAIRS && exact < 0.9;
    let outruns_field = step.ilog2() + 3 > extent.most;
    if extent.fit < LEAST_FIT || is_chance || outruns_field || step == 1 && is_clock(start, pairs) {
        return None;
    }
    let reading = Field::around(start, extent, pairs, step > 1, true)?;
    Some((Counter::new(reading, step, extent, exact), extent))
}

/// A clock's upper bits rise by one or two, like a counter with loss. Its lower bits show that
/// those rises were all alike.
fn is_clock(start: Start, pairs: &[Pair<'_>]) -> bool {
    let finer = match start.bit.checked_sub(3) {
        Some(bit) => Some(Start { bit, ..start }),
        None => (start.bytes_down(1)).map(|down| Start {
            bit: start.bit + 5,
            ..down
        }),
    };
    finer.is_some_and(|finer| {
        let fine_rise = |pair: &Pair<'_>| rise(finer, *pair) as u8;
        let usual = median(pairs.iter().map(fine_rise)).unwrap_or(0);
        let uneven = pairs
            .iter()
            .filter(|&&pair| matches!(rise(start, pair) as u8, 0 | 2..=16));
        !usual.is_multiple_of(8)
            && share(uneven, |pair| fine_rise(pair).abs_diff(usual) <= 1) >= 0.5
    })
}

/// The same counter as the faster of two, if another rises just when it starts again.
fn with_outer(
    start: Start,
    step: u64,
    extent: Extent,
    exact: f64,
    pairs: &[Pair<'_>],
    end: usize,
) -> Option<Counter> {
    let reading = Field::around(start, extent, pairs, step > 1, false)?;
    let inner = Counter::new(reading, step, extent, exact);
    let value = |packet: &Packet| inner.field.read(packet).unwrap_or(0) / inner.step;
    let runs: Vec<_> = pairs
        .iter()
        .filter(|[a, b]| value(b).checked_sub(value(a)) == Some(1))
        .collect();
    let highest = runs.iter().map(|[_, after]| value(after)).max()?;
    let falls =
        |[before, after]: &&Pair<'_>| value(before).saturating_sub(value(after)) > highest / 2;
    let resets: Vec<_> = pairs.iter().filter(falls).take(GLANCE).copied().collect();
    // Runs of differing lengths are no frames, and padding them to the longest would show loss.
    let is_from_top =
        |[before, _]: &Pair<'_>| value(before) >= highest.saturating_sub((highest / 8).min(2));
    (share(&resets, is_from_top) > 0.5).then_some(())?;
    // Loss would fall within the runs more often than on their ends.
    let short_runs = resets.iter().filter(|[before, _]| value(before) < highest);
    let gaps = pairs
        .iter()
        .filter(|[a, b]| value(b).saturating_sub(value(a)) > 1);
    let is_erratic =
        short_runs.count() > gaps.count().max(2) || is_decimal(inner.field, inner.step, pairs);
    let runs = &runs[..runs.len().min(8 * GLANCE)];
    let first = resets.iter().map(|[_, after]| value(after)).min()?.min(1);

    let outer = |start: Start| {
        let rises = |pair: Pair<'_>| (rise(start, pair) as u8 == 1).then_some(1);
        let flips = |pair: &Pair<'_>| {
            (pair[0].bytes[start.byte] ^ pair[1].bytes[start.byte]) >> start.bit & 1 == 1
        };
        if share(&resets, flips) < 0.6 || share(runs.iter().copied(), flips) > 0.01 {
            return None;
        }
        let mut extent = Extent::measure(start, &resets, 8, rises);
        // It has no bit that changes while the inner counter runs on.
        let restless = |&bit: &u32| {
            share(runs, |[a, b]| {
                (start.read(a) ^ start.read(b)) >> bit & 1 == 1
            }) > 0.01
        };
        extent.most = (0..extent.most).find(restless).unwrap_or(extent.most);
        let is_plausible = extent.fit >= 0.6 && extent.most >= extent.least.max(4);
        let reading =
            Field::around(start, extent, &resets, false, true).filter(|_| is_plausible)?;
        let field = Field {
            low: reading.field.low + reading.spare_bits,
            ..reading.field
        };
        let rank = (
            extent.most >= 8,
            extent.least,
            reading.likelihood - field.low as i32,
        );
        (!field.overlaps(&inner.field)).then_some((field, rank))
    };
    let is_near = |&at: &usize| at < SEARCHED || at.abs_diff(start.byte) <= 32;
    let outers = Start::all((0..end).filter(is_near)).filter_map(outer);
    let (field, _) = outers.min_by_key(|&(_, rank)| Reverse(rank))?;
    Some(Counter {
        outer: Some((field, highest.checked_add(1)? - first)),
        is_certain: true,
        is_erratic: is_erratic || carries_early(field, pairs) || is_decimal(field, 1, pairs),
        ..inner
    })
}
