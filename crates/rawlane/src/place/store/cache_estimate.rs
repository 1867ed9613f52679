//! Which buffers the cache is likely to have.
//!
//! Where the consumer keeps up, a few buffers go round and stay cached, which suits it too. Where it
//! is far behind, it will find no block there anyway, and writing past the cache is faster.

/// About what one core can count on of a server's last cache.
const CACHE_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct CacheEstimate {
    /// How many blocks have been opened.
    opened: u64,
    cached_blocks: u64,
    latest: usize,
    /// By buffer: the count when it was last opened, and whether it was cold then.
    buffers: Box<[Option<(u64, bool)>]>,
}

impl CacheEstimate {
    pub(super) fn new(buffers: usize, buffer_bytes: usize) -> Self {
        Self {
            opened: 0,
            latest: 0,
            cached_blocks: (CACHE_BYTES / buffer_bytes.max(1)) as u64,
            buffers: vec![None; buffers].into(),
        }
    }

    /// A buffer's first use finds it warm, as the kernel clears each page just then.
    pub(super) fn note_opened(&mut self, buffer: usize) {
        (self.opened, self.latest) = (self.opened + 1, buffer);
        let age = self.buffers[buffer].map_or(0, |(then, _)| self.opened - then);
        self.buffers[buffer] = Some((self.opened, age > self.cached_blocks));
    }

    #[inline]
    pub(super) fn is_latest_cold(&self) -> bool {
        self.is_cold(self.latest)
    }

    #[inline]
    pub(super) fn is_cold(&self, buffer: usize) -> bool {
        matches!(self.buffers[buffer], Some((_, true)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_cold_only_if_more_go_round_than_the_cache_holds() {
        for (in_turn, is_cold) in [(3, false), (8, false), (9, true)] {
            let mut cache = CacheEstimate::new(64, 2 << 20);
            (0..in_turn).for_each(|buffer| cache.note_opened(buffer));
            assert!(!cache.is_cold(0));
            cache.note_opened(0);
            assert_eq!(cache.is_cold(0), is_cold, "{in_turn}");
        }
    }
}
