//! How many descriptors a card's ring gets.

use super::receiver_builder::ReceiverBuilder;
use crate::error::Result;
use crate::memory::locked_memory_limit;
use crate::queue::{MAX_DEPTH, Queue, default_depth, ring_depth};

/// What is posted until the payloads' size is known, and no default is less.
pub(super) const LEAST_DEFAULT: usize = 2048;
/// A shorter ring would lose packets at any pause, so an error serves the user better.
const LEAST_SHRUNK: usize = 256;

/// The locked memory that a longer ring may take, so that a process's next receivers find some.
pub(super) fn share_of_limit() -> usize {
    // Either a limit that is too low for the blocks does not apply, or trying shows that it does.
    let limit = locked_memory_limit().filter(|&limit| limit >= 128 << 20);
    limit.map_or(usize::MAX, |limit| (limit / 8) as usize)
}

impl ReceiverBuilder {
    /// Calls `open` with the ring's size, for a link with frames of `frame_len`. A default ring is
    /// halved for as long as the kernel will not pin its memory, and then there is a warning.
    pub(super) fn with_ring<T>(
        &self,
        frame_len: usize,
        open: impl Fn(usize) -> Result<T>,
    ) -> Result<(T, Option<String>)> {
        if let Some(asked) = self.ring {
            return Ok((open(ring_depth(asked)?)?, None));
        }
        let wanted = self.default_ring(frame_len).clamp(LEAST_DEFAULT, MAX_DEPTH);
        let mut ring = wanted;
        while ring > LEAST_DEFAULT && ring * frame_len > share_of_limit() {
            ring /= 2;
        }
        let opened = loop {
            match open(ring) {
                Err(error) if error.is_refused_pinning() && ring > LEAST_SHRUNK => ring /= 2,
                outcome => break outcome?,
            }
        };
        let warning = (ring < wanted).then(|| {
            format!(
                "locked memory is short, so the ring holds {ring} packets instead of up to {wanted}, \
                 and a shorter pause loses some; raise `ulimit -l`, or give --ring {ring}"
            )
        });
        Ok((opened, warning))
    }

    fn default_ring(&self, frame_len: usize) -> usize {
        let layout = &self.settings.layout;
        match layout.payload_len {
            // Its length counts the longest frames, and shorter ones are packed.
            _ if self.queue == Queue::Striding => default_depth(frame_len),
            // A feed's payloads have no one size, and hosts take feeds by the hundred.
            _ if layout.counts_messages() => LEAST_DEFAULT,
            len => len.map_or(MAX_DEPTH, default_depth),
        }
    }
}
