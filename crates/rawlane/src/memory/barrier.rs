//! Ordering between this CPU and a PCIe device.
//!
//! Rust's fences order CPUs against each other, which on aarch64 does not cover a device. The
//! instructions are those that rdma-core uses (`util/udma_barrier.h`), but for one.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("rawlane has DMA barriers for x86-64 and aarch64 only");

macro_rules! barrier {
    (x86_64: $x86:literal, aarch64: $arm:literal) => {
        // SAFETY: a barrier changes no register and no memory. Without `nomem` the compiler moves
        // no access across it either.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!($x86, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!($arm, options(nostack, preserves_flags));
        }
    };
}

/// The device sees earlier writes to memory before later ones.
#[inline(always)]
pub(crate) fn to_device() {
    barrier!(x86_64: "", aarch64: "dmb oshst");
}

/// Later reads see all that the device wrote before the flag that was just read. x86 keeps loads
/// from ordinary memory in order, so as in Linux's `dma_rmb` and in DPDK it needs no `lfence`.
#[inline(always)]
pub(crate) fn from_device() {
    barrier!(x86_64: "", aarch64: "dmb oshld");
}

/// Earlier reads and writes are done before a later write hands their memory to the device.
#[inline(always)]
pub(crate) fn before_reuse() {
    barrier!(x86_64: "", aarch64: "dmb osh");
}

/// Orders a write to a write-combining register against the writes around it.
#[inline(always)]
pub(crate) fn around_register() {
    barrier!(x86_64: "sfence", aarch64: "dsb st");
}
