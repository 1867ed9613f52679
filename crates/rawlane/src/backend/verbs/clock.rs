//! From a completion's timestamp to nanoseconds since 1970, on the card's own (PTP) clock.

use super::objects::Context;
use super::sys;
use crate::error::Result;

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
