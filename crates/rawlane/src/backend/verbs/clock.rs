//! From a completion's timestamp to nanoseconds since 1970, on the card's own (PTP) clock.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use super::objects::Context;
use super::sys;
use crate::error::{Error, Result};

const SECOND: i64 = 1_000_000_000;
/// A card's clock that is further from the system's, whole seconds apart, is not being steered.
const MAX_SKEW: i64 = SECOND / 100;

/// What to add to the system's time to get the time that the card waits for. That is whole
/// seconds, as a card often keeps TAI, so that the card's own accuracy is not lost.
pub(super) fn wait_offset(context: &Context) -> Result<i64> {
    let now = || {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_nanos() as i64
    };
    let before = now();
    context.check_waits_on_time()?;
    let card = Clock::Ticks(context.clock_info()?).nanoseconds(context.ticks()?) as i64;
    let offset = card.wrapping_sub(now())..=card.wrapping_sub(before);
    whole_seconds_within(&offset).ok_or_else(|| {
        Error::unavailable(format!(
            "the clock of {}'s card is {:.3} s from the system's; keep the two together with \
             phc2sys; without --card-timing, the CPU keeps the time",
            context.name,
            *offset.start() as f64 / SECOND as f64
        ))
    })
}

fn whole_seconds_within(offset: &RangeInclusive<i64>) -> Option<i64> {
    let whole = offset
        .start()
        .midpoint(*offset.end())
        .checked_add(SECOND / 2)?
        .div_euclid(SECOND)
        * SECOND;
    (offset.start().saturating_sub(MAX_SKEW)..=offset.end().saturating_add(MAX_SKEW))
        .contains(&whole)
        .then_some(whole)
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Clock {
    /// The library has converted it.
    Nanoseconds,
    /// Seconds in the upper word, nanoseconds in the lower.
    RealTime,
    /// A free-running counter, and a recent reading of it.
    Ticks(sys::mlx5dv_clock_info),
}

impl Clock {
    /// For the timestamps that are waiting now. The card's rate is steered, so ask for each batch.
    pub(super) fn now(context: &Context) -> Result<Self> {
        Ok(match context.mlx5 {
            None => Self::Nanoseconds,
            Some(_)
                if context.abilities.mlx5_flags & sys::MLX5DV_CONTEXT_FLAGS_REAL_TIME_TS != 0 =>
            {
                Self::RealTime
            }
            Some(_) => Self::Ticks(context.clock_info()?),
        })
    }

    #[inline(always)]
    pub(super) fn nanoseconds(&self, time: u64) -> u64 {
        match *self {
            Self::Nanoseconds => time,
            Self::RealTime => (time >> 32) * 1_000_000_000 + (time & 0xffff_ffff),
            Self::Ticks(reading) => {
                // The counter has fewer than 64 bits, and the packet may be older than the reading.
                let unused_bits = reading.mask.leading_zeros().min(63);
                let ticks =
                    (time.wrapping_sub(reading.last_cycles) << unused_bits) as i64 >> unused_bits;
                let scaled =
                    i128::from(ticks) * i128::from(reading.mult) + i128::from(reading.frac);
                (reading.nsec).wrapping_add((scaled >> (reading.shift & 63)) as u64)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_may_be_whole_seconds_from_the_system() {
        let at = |offset: i64| whole_seconds_within(&(offset - 900..=offset + 900));
        assert_eq!(at(37 * SECOND - 40_000), Some(37 * SECOND));
        assert_eq!(at(-40_000), Some(0));
        assert_eq!(at(37 * SECOND + SECOND / 4), None);
    }

    #[test]
    fn ticks_count_from_the_reading_both_ways_and_across_a_wrap() {
        // 6.4 ns a tick.
        let clock = Clock::Ticks(sys::mlx5dv_clock_info {
            nsec: 1_000_000,
            last_cycles: (1 << 41) - 5,
            frac: 1 << 22,
            mult: 53_687_091,
            shift: 23,
            mask: (1 << 41) - 1,
        });
        assert_eq!(clock.nanoseconds((1 << 41) + 995), 1_006_400);
        assert_eq!(clock.nanoseconds((1 << 41) - 1005), 993_600);
        assert_eq!(Clock::RealTime.nanoseconds(3 << 32 | 7), 3_000_000_007);
    }
}
