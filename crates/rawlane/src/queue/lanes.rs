//! Receive queues that lend their packets in batches: one for each lane, polled by one thread.

use std::hint;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{Counts, Lane, Link, Peeked, Rule};
use crate::error::Result;
use crate::memory::{Filled, Pattern};

/// The lanes of one receiver. Its descriptor is readable when an [armed](Self::arm) one has news.
pub(crate) trait Lanes: AsFd + Send {
    fn link(&self) -> &Link;

    fn lanes(&self) -> Vec<Lane>;

    /// One lane for all the rules. Several differ only in their destinations, and need datagrams.
    fn join(&mut self, rules: &[Rule]) -> Result<Lane>;

    /// Takes no more packets on the lane. Those that have come are still delivered.
    fn unsubscribe(&mut self, lane: Lane) -> Result<()>;

    fn leave(&mut self, lane: Lane) -> Result<()>;

    /// Discards the packets that are waiting on the lane.
    fn reset(&mut self, lane: Lane) -> Result<()>;

    fn set_pattern(&mut self, pattern: Pattern) -> Result<()>;

    /// Ends the last batch, and tells whether there is a new one.
    fn poll(&mut self) -> Result<bool>;

    /// As `poll`, just after another. It may pass over queues that are dear to ask.
    #[inline]
    fn poll_again(&mut self) -> Result<bool> {
        self.poll()
    }

    /// The first frame of the next poll, if a card vouches that it is sound UDP.
    #[inline]
    fn peek(&mut self) -> Peeked<&[u8]> {
        Peeked::Unknown
    }

    /// The packets of the last poll: frames, unless they have [senders](Self::senders).
    fn batch(&self) -> Option<(Lane, Filled<'_>)>;

    /// One for each packet of a batch of bare payloads, and otherwise none.
    #[inline]
    fn senders(&self) -> &[SocketAddr] {
        &[]
    }

    /// Likewise, where each was sent.
    #[inline]
    fn destinations(&self) -> &[SocketAddr] {
        &[]
    }

    /// Whether frames may come with checksums that their sender left to a card.
    fn takes_unfinished_checksums(&self) -> bool {
        false
    }

    /// For a caller who sleeps on the descriptor. `false` if there is something to poll for already.
    fn arm(&mut self) -> Result<bool>;

    /// Sleeps until there may be something to poll for.
    fn wait(&mut self, timeout: Duration) -> Result<()>;

    /// How long it is better to go on polling than to sleep.
    fn spin(&self) -> Duration;

    fn counts(&self) -> Counts;

    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Fails if the interface has been removed, where polling would not show that.
    fn check_present(&mut self) -> Result<()> {
        Ok(())
    }

    /// Polls until there is a batch, or `timeout` has passed since `start`, which is set when it is
    /// first needed.
    #[inline]
    fn poll_until(
        &mut self,
        start: &mut Option<Instant>,
        timeout: Duration,
    ) -> Result<Option<(Lane, Filled<'_>)>> {
        while !self.poll()? {
            self.check_present()?;
            let waited = match timeout {
                Duration::ZERO => timeout,
                _ => start.get_or_insert_with(Instant::now).elapsed(),
            };
            if waited >= timeout {
                return Ok(None);
            }
            match waited < self.spin() {
                true => hint::spin_loop(),
                false => self.wait(timeout - waited)?,
            }
        }
        Ok(self.batch())
    }
}
