//! What this CPU offers beyond what the program was built for.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Proof that the CPU has AVX2, and the bit instructions that came with it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Avx2(Proof);

#[cfg(target_arch = "x86_64")]
type Proof = ();
#[cfg(not(target_arch = "x86_64"))]
type Proof = std::convert::Infallible;

#[cfg(target_arch = "x86_64")]
impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("movbe");
        has_all.then_some(Self(()))
    }

    /// Runs `work`, and what is inlined into it, as code for such a CPU.
    #[inline(always)]
    pub(crate) fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[inline]
        #[target_feature(enable = "avx2,bmi1,bmi2,movbe")]
        fn with_features<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `detect` has found them.
        unsafe { with_features(work) }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        None
    }

    pub(crate) fn run<T>(self, _: impl FnOnce() -> T) -> T {
        self.never()
    }

    pub(crate) fn never(self) -> ! {
        match self.0 {}
    }
}

/// Runs one piece of source as the best code that `avx2` allows. Mark the closure
/// `#[inline(always)]`, or both ways may call one plain copy of it.
#[inline(always)]
pub(crate) fn tuned<T>(avx2: Option<Avx2>, work: impl FnOnce() -> T) -> T {
    match avx2 {
        Some(avx2) => avx2.run(work),
        None => work(),
    }
}

/// Whether a card may write packets to memory out of order (PCIe relaxed ordering). Completions
/// still follow their packets. Intel's Haswell and Broadwell are slower with it, and some Arm hosts
/// report errors.
pub(crate) fn suits_relaxed_ordering() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 CPU has this leaf.
        let signature = unsafe { std::arch::x86_64::__cpuid(1) }.eax;
        !is_haswell_or_broadwell(signature)
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// By CPUID's family and model. No other maker has these in a 64-bit CPU that takes such a card.
#[cfg(target_arch = "x86_64")]
fn is_haswell_or_broadwell(signature: u32) -> bool {
    let (family, model) = (
        signature >> 8 & 0xf,
        signature >> 12 & 0xf0 | signature >> 4 & 0xf,
    );
    family == 6 && [0x3c, 0x3f, 0x45, 0x46, 0x3d, 0x47, 0x4f, 0x56].contains(&model)
}

/// A clock that is cheaper than the system's. It may step when a thread changes cores.
#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only reads a counter.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    {
        use std::sync::LazyLock;
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }
}

/// Tells when a period has passed, for a few instructions.
pub(crate) struct Ticker {
    period: Duration,
    made: (Instant, u64),
    last: AtomicU64,
    /// By the counter's rate since `made`.
    ticks_a_period: AtomicU64,
    is_learned: AtomicBool,
}

impl Ticker {
    /// No counter is this fast. The limit keeps a step from silencing the ticker.
    const MOST_TICKS_A_NANOSECOND: f64 = 6.0;

    /// It is due at once.
    pub(crate) fn new(period: Duration) -> Self {
        Self {
            period,
            made: (Instant::now(), ticks()),
            last: AtomicU64::new(0),
            ticks_a_period: AtomicU64::new(0),
            is_learned: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub(crate) fn is_due(&self) -> bool {
        let now = ticks();
        let is_due = now.wrapping_sub(self.last.load(Relaxed)) >= self.ticks_a_period.load(Relaxed);
        if is_due {
            self.restart(now);
        }
        is_due
    }

    #[cold]
    fn restart(&self, now: u64) {
        self.last.store(now, Relaxed);
        if self.is_learned.load(Relaxed) {
            return;
        }
        let elapsed = self.made.0.elapsed();
        let rate = now.wrapping_sub(self.made.1) as f64 / (elapsed.as_nanos() + 1) as f64;
        let ticks = rate.min(Self::MOST_TICKS_A_NANOSECOND) * self.period.as_nanos() as f64;
        self.ticks_a_period.store(ticks as u64, Relaxed);
        self.is_learned.store(elapsed >= 10 * self.period, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn relaxed_ordering_is_kept_from_two_generations_of_xeon() {
        // Ivy Bridge, Haswell, Broadwell, Skylake and Zen 3.
        let signatures = [0x306e4, 0x306f2, 0x406f1, 0x50654, 0xa00f11];
        assert_eq!(
            signatures.map(is_haswell_or_broadwell),
            [false, true, true, false, false]
        );
    }

    #[test]
    fn a_ticker_is_due_at_once_and_then_after_its_period() {
        let (hourly, quick) = [3_600_000, 1]
            .map(Duration::from_millis)
            .map(Ticker::new)
            .into();
        for round in 0..3 {
            std::thread::sleep(Duration::from_millis(10));
            assert_eq!((hourly.is_due(), quick.is_due()), (round == 0, true));
        }
    }
}
