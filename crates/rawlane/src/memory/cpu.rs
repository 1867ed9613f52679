//! What this CPU offers beyond what the program was built for.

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

/// A clock that is cheaper than the system's, and ticks at least once a nanosecond. It may step
/// when a thread changes cores.
#[inline(always)]
pub(crate) fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only reads a counter.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    {
        use std::{sync::LazyLock, time::Instant};
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }
}
