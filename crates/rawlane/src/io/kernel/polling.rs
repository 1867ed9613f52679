//! Taking batches from the lanes in turn, and sleeping when they have none.
//!
//! Nothing here spins: the kernel may need this very core to bring the next packets.

#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::time::Duration;

use super::Lanes;
use super::lanes::Via;
use crate::backend::xdp::Tap;
use crate::error::Result;
use crate::memory::Filled;
use crate::queue::Lane;

/// Batches from XDP after which the sockets get a turn.
const MAX_STREAK: u8 = 32;

impl Lanes {
    #[inline]
    pub(super) fn end_batch(&mut self) {
        if let Some((place, Via::Xdp)) = self.lending.take()
            && let Some(tap) = self.entries[place]
                .as_mut()
                .and_then(|entry| entry.tap.as_mut())
            && let Some(reader) = &mut self.reader
        {
            reader.release(tap);
        }
    }

    /// Ends the last batch, and tells whether there is a new one.
    #[inline]
    pub(crate) fn poll(&mut self) -> Result<bool> {
        self.end_batch();
        let is_sockets_turn =
            self.streak >= MAX_STREAK || self.inbox.as_ref().is_some_and(|inbox| inbox.has_more());
        let has_batch = match is_sockets_turn {
            true => self.poll_sockets()? || self.poll_taps(),
            false => self.poll_taps() || self.poll_sockets()?,
        };
        self.counts.delivered += self.batch_len() as u64;
        Ok(has_batch)
    }

    /// As `poll`, just after another. While XDP brings the packets, the sockets beside it are left
    /// to the next wait.
    #[inline]
    pub(crate) fn poll_again(&mut self) -> Result<bool> {
        if !matches!(self.lending, Some((_, Via::Xdp))) || self.streak >= MAX_STREAK {
            return self.poll();
        }
        self.end_batch();
        let has_batch = self.poll_taps();
        self.counts.delivered += self.batch_len() as u64;
        Ok(has_batch)
    }

    #[inline]
    fn poll_taps(&mut self) -> bool {
        let Some(reader) = &mut self.reader else {
            return false;
        };
        for _ in 0..self.entries.len() {
            let place = Some(self.next_tap).filter(|&place| place < self.entries.len());
            let place = place.unwrap_or(0);
            self.next_tap = place + 1;
            let tap = self.entries[place]
                .as_mut()
                .and_then(|entry| entry.tap.as_mut());
            if tap.is_some_and(|tap| reader.read(tap)) {
                self.lending = Some((place, Via::Xdp));
                self.streak += 1;
                return true;
            }
        }
        false
    }

    #[inline]
    fn poll_sockets(&mut self) -> Result<bool> {
        self.streak = 0;
        let Some(inbox) = &mut self.inbox else {
            return Ok(false);
        };
        let (is_alone, mut may_ask) = (self.entries.len() == 1, true);
        while !inbox.has_more() {
            // A lane on its own is cheaper to read than to ask about.
            let next = match is_alone {
                true => std::mem::take(&mut may_ask).then_some(0),
                false => self.poller.next_ready(&mut may_ask),
            };
            let Some(place) = next else {
                return Ok(false);
            };
            if let Some(listener) = self.entries[place]
                .as_ref()
                .and_then(|one| one.listener.as_ref())
            {
                self.inbox_place = place;
                inbox.read(listener)?;
            }
        }
        inbox.next_batch();
        self.lending = Some((self.inbox_place, Via::Socket));
        if self.reader.is_some() {
            // What had to go through the kernel is the older, more often than not.
            self.streak = MAX_STREAK;
            let lens = inbox.batch().records().iter().map(|record| record.len());
            self.longest_detour = self.longest_detour.max(lens.max());
        }
        Ok(true)
    }

    /// `false` if there is something to poll for already.
    pub(crate) fn arm(&mut self) -> bool {
        self.end_batch();
        self.streak = MAX_STREAK;
        let mut taps = self.entries.iter().flatten().flat_map(|entry| &entry.tap);
        !(taps.any(Tap::has_frames) || self.inbox.as_ref().is_some_and(|inbox| inbox.has_more()))
    }

    pub(crate) fn wait(&mut self, timeout: Duration) {
        if self.arm() {
            self.poller.wait(timeout);
        }
    }

    #[inline]
    pub(crate) fn batch_len(&self) -> usize {
        self.batch()
            .map_or(0, |(_, packets)| packets.records().len())
    }

    /// The packets of the last poll: frames, unless they have [senders](Self::senders).
    #[inline]
    pub(crate) fn batch(&self) -> Option<(Lane, Filled<'_>)> {
        let (place, via) = self.lending?;
        let packets = match via {
            // SAFETY: whatever purges or drops a tap ends the batch first.
            Via::Xdp => unsafe { self.reader.as_ref()?.batch() },
            Via::Socket => self.inbox.as_ref()?.batch(),
        };
        Some((self.entries[place].as_ref()?.lane, packets))
    }

    /// One for each packet of a batch of bare payloads, and otherwise none.
    #[inline]
    pub(crate) fn senders(&self) -> &[SocketAddr] {
        match (self.lending, &self.inbox) {
            (Some((_, Via::Socket)), Some(inbox)) => inbox.senders(),
            _ => &[],
        }
    }
}
