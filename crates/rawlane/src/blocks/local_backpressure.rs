//! Holding a socket's sender back for a receiver on the same host.
//!
//! No link lies between the two to limit the rate, so at full speed the sender would overflow any
//! buffer.

use std::time::{Duration, Instant};

use crate::host::SocketGauge;

/// A receiver whose buffer stays full for this long has stopped, and is not waited for.
const PATIENCE: Duration = Duration::from_secs(1);
/// Packets between two looks, while there is nobody to wait for.
const FREE_RUN: usize = 1024;

pub(super) struct LocalBackpressure {
    gauge: SocketGauge,
    /// What the receiver is known to have room for, in the kernel's bytes.
    credit: usize,
    full_since: Option<Instant>,
}

/// At most what a datagram takes of a buffer: the kernel rounds it up to a power of two.
fn cost(datagram_len: usize) -> usize {
    2 * datagram_len + 1280
}

impl LocalBackpressure {
    pub(super) fn new(gauge: SocketGauge) -> Self {
        Self {
            gauge,
            credit: 0,
            full_since: None,
        }
    }

    /// Books as many of `most` packets as there is known to be room for.
    #[inline]
    pub(super) fn take(&mut self, most: usize, datagram_len: usize) -> usize {
        let count = most.min(self.credit / cost(datagram_len));
        self.credit -= count * cost(datagram_len);
        count
    }

    /// Looks again, once all that was booked has been sent. Tells whether a packet may go.
    pub(super) fn renew(&mut self, datagram_len: usize) -> bool {
        let one = cost(datagram_len);
        let Some(level) = self.gauge.read() else {
            (self.credit, self.full_since) = (FREE_RUN * one, None);
            return true;
        };
        // Half is left for packets that the kernel has yet to deliver. An empty buffer takes any one.
        self.credit = level.capacity.saturating_sub(level.used) / 2;
        if self.credit >= one || level.used == 0 {
            (self.credit, self.full_since) = (self.credit.max(one), None);
        } else if self.full_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
            self.credit = FREE_RUN * one;
        }
        self.credit >= one
    }
}
