//! The card's clock, and the page that tells a program how to turn its ticks into time.
//!
//! Ticks follow the system's real-time clock, so every process reads the same ones.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use crate::memory::Mapping;
use crate::sys;

// Neither 1 GHz nor counted from 0, so that ticks cannot pass for nanoseconds, even when scaled.
const TICKS_PER_PERIOD: u64 = 5;
const PERIOD_NS: u64 = 32;
pub const KHZ: u64 = 1_000_000 * TICKS_PER_PERIOD / PERIOD_NS;
const ORIGIN: u64 = 0x0123_4567_89ab_cdef;

// The kernel's conversion, which looks at only the low bits of a timestamp.
const MASK: u64 = (1 << 41) - 1;
const SHIFT: u32 = 23;
const MULTIPLIER: u64 = (PERIOD_NS << SHIFT) / TICKS_PER_PERIOD;
/// For how long a copy of the page converts without overflow.
const LIFETIME_NS: u64 = u64::MAX / 2 / MULTIPLIER * PERIOD_NS / TICKS_PER_PERIOD;
const REFRESH: Duration = Duration::from_secs(1);

/// `struct mlx5_ib_clock_info`.
mod page {
    /// Odd while the rest is being changed.
    pub const SEQUENCE: usize = 0;
    pub const NANOSECONDS: usize = 8;
    pub const TICKS: usize = 16;
    pub const MULTIPLIER: usize = 32;
    pub const SHIFT: usize = 36;
    pub const MASK: usize = 40;
    pub const LIFETIME: usize = 48;
}

fn nanoseconds_now() -> u64 {
    let (seconds, nanoseconds) = sys::real_time();
    seconds * 1_000_000_000 + nanoseconds
}

fn ticks_at(nanoseconds: u64) -> u64 {
    let (periods, rest) = (nanoseconds / PERIOD_NS, nanoseconds % PERIOD_NS);
    ORIGIN + periods * TICKS_PER_PERIOD + rest * TICKS_PER_PERIOD / PERIOD_NS
}

pub struct ClockPage {
    pub file: File,
    view: Mapping,
    due: Instant,
}

impl ClockPage {
    pub fn new() -> io::Result<Self> {
        let file = sys::memory_file(sys::page_size())?;
        let view = Mapping::of_whole(&file)?;
        view.u32(page::MULTIPLIER).store(MULTIPLIER as u32, Relaxed);
        view.u32(page::SHIFT).store(SHIFT, Relaxed);
        view.u64(page::MASK).store(MASK, Relaxed);
        view.u64(page::LIFETIME).store(LIFETIME_NS, Relaxed);
        let mut clock = Self {
            file,
            view,
            due: Instant::now(),
        };
        clock.refresh(clock.due);
        Ok(clock)
    }

    pub fn refresh(&mut self, now: Instant) {
        if now < self.due {
            return;
        }
        self.due = now + REFRESH;
        let (sequence, time) = (self.view.u32(page::SEQUENCE), nanoseconds_now());
        sequence.fetch_add(1, Relaxed);
        // A reader that sees either new value then sees that the sequence has moved.
        fence(Release);
        self.view.u64(page::NANOSECONDS).store(time, Relaxed);
        self.view.u64(page::TICKS).store(ticks_at(time), Relaxed);
        sequence.fetch_add(1, Release);
    }
}

/// The page from which `ibv_query_rt_values_ex` reads the ticks. It moves with each step and each
/// completion, so no completion that a program has seen is stamped later.
pub struct TickPage {
    pub file: File,
    view: Mapping,
}

impl TickPage {
    pub fn new() -> io::Result<Self> {
        let file = sys::memory_file(sys::page_size())?;
        let view = Mapping::of_whole(&file)?;
        let page = Self { file, view };
        page.timestamp(false);
        Ok(page)
    }

    /// The time for a completion: ticks, or else seconds above nanoseconds.
    pub fn timestamp(&self, real_time: bool) -> u64 {
        let (seconds, nanoseconds) = sys::real_time();
        let ticks = ticks_at(seconds * 1_000_000_000 + nanoseconds);
        self.view.u64(0).store(ticks.to_be(), Relaxed);
        match real_time {
            true => seconds << u32::BITS | nanoseconds,
            false => ticks,
        }
    }
}
