//! What one receiver has seen of its card's compression.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// It outlives the receiver's completion queues. Only the receiver's thread writes it.
#[derive(Default)]
pub(crate) struct CompressionRecord {
    completions: AtomicU64,
    has_failed: AtomicBool,
}

impl CompressionRecord {
    #[inline(always)]
    pub(super) fn note_block(&self, len: u32) {
        // With one writer, this needs no locked instruction.
        (self.completions).store(self.completions() + u64::from(len), Relaxed);
    }

    /// How many have come in compressed blocks.
    #[inline(always)]
    pub(super) fn completions(&self) -> u64 {
        self.completions.load(Relaxed)
    }

    pub(super) fn note_failure(&self) {
        self.has_failed.store(true, Relaxed);
    }

    /// Whether a compressing queue has made no sense, so that the next ones should not compress.
    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }
}
