//! Taking batches from the lanes in turn, and sleeping when they have none.

#![allow(unsafe_code)]

use std::time::Duration;

use super::Lanes;
use super::lane::Outlet;
use super::resetting::is_packet;
use super::ring::Oddity;
use crate::backend::verbs::rx::clock::Clock;
use crate::error::Result;
use crate::memory::Filled;
use crate::queue::Lane;

impl Lanes {
    #[inline]
    pub(super) fn end_batch(&mut self) {
        self.lending = None;
        self.batch.records.clear();
    }

    /// Ends the last batch, and tells whether there is a new one.
    #[inline]
    pub(crate) fn poll(&mut self) -> Result<bool> {
        self.end_batch();
        let has_batch = match self.shared {
            Some(_) => self.poll_shared()?,
            None => self.poll_in_turn()?,
        };
        if !has_batch {
            self.look_for_trouble()?;
        }
        Ok(has_batch)
    }

    #[inline]
    fn poll_shared(&mut self) -> Result<bool> {
        while let Some(shared) = &mut self.shared
            && let Some(done) = shared.completions.peek()
        {
            let Some(place) = shared.routes.find(done.queue) else {
                // Of a lane that could not be stopped when it was left.
                self.counts.purged += u64::from(is_packet(&done));
                shared.completions.pop();
                continue;
            };
            if self.poll_lane(place)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn poll_in_turn(&mut self) -> Result<bool> {
        for _ in 0..self.entries.len() {
            let place = Some(self.next_to_poll).filter(|&place| place < self.entries.len());
            let place = place.unwrap_or(0);
            self.next_to_poll = place + 1;
            if self.poll_lane(place)? {
                return Ok(true);
            }
            // Lanes that are never idle must not hide that another is dead.
            self.silent_polls = self.silent_polls.wrapping_add(1);
            if self.silent_polls == 0 {
                self.events.glance();
            }
            let entry = self.entries[place].as_ref();
            if entry.is_some_and(|entry| entry.outlet.has_own_overrun()) {
                self.look_for_trouble()?;
            }
        }
        Ok(false)
    }

    #[inline]
    fn poll_lane(&mut self, place: usize) -> Result<bool> {
        while let Some(entry) = &mut self.entries[place] {
            let (completions, name) = entry.outlet.open(&mut self.shared);
            match entry.ring.poll(completions, name, &mut self.batch)? {
                None => break,
                Some((Oddity::Filler, _)) => {}
                Some((Oddity::TooLong, _)) => self.counts.too_long += 1,
                Some((Oddity::Stopped, done)) => {
                    let lane = entry.lane;
                    return Err(self.recover(lane, &done));
                }
            }
        }
        if self.batch.records.is_empty() {
            return Ok(false);
        }
        self.lending = Some(place);
        self.counts.delivered += self.batch.records.len() as u64;
        if self.options.timestamps {
            let clock = Clock::now(&self.device.context)?;
            for record in &mut self.batch.records {
                record.time = clock.nanoseconds(record.time);
            }
        }
        Ok(true)
    }

    /// Asks for an event at the next frame. `false` if there is something to poll for already.
    fn arm_all(&mut self) -> Result<bool> {
        if self.device.context.check_present().is_err() {
            return Ok(false);
        }
        let mut is_idle = true;
        for entry in self.entries.iter_mut().flatten() {
            if let Outlet::Own(completions) = &mut entry.outlet {
                is_idle &= completions.arm()?;
            }
        }
        if let Some(shared) = &mut self.shared {
            is_idle &= shared.completions.arm()?;
        }
        Ok(is_idle)
    }

    /// As `arm_all`, for a caller who sleeps on our descriptor and so has not read its events.
    pub(crate) fn arm(&mut self) -> Result<bool> {
        self.events.wait(Duration::ZERO);
        self.arm_all()
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<()> {
        if self.arm_all()? {
            self.events.wait(timeout);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn batch_len(&self) -> usize {
        self.batch.records.len()
    }

    /// The frames of the last poll.
    #[inline]
    pub(crate) fn batch(&self) -> Option<(Lane, Filled<'_>)> {
        let entry = self.entries[self.lending?].as_ref()?;
        // SAFETY: `lending` names the ring that was last polled, and every reset clears it.
        Some((entry.lane, unsafe { entry.ring.lend(&self.batch) }))
    }
}
