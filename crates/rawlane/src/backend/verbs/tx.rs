//! A card's send queue, on either data path: it learns what became of each packet, and recovers.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::clock::wait_offset;
use super::completions::{Completions, OVERRUN};
use super::mlx5::SendWqes;
use super::objects::{CompletionSpec, Context, Events, QueuePair};
use super::plain::SendRequests;
use super::send_path::SendPath;
use super::sys;
use crate::error::{Error, ErrorKind, Result};
use crate::queue::{
    Completion, Datagrams, Loss, Rows, Run, SendFailure, SendSpec, Span, Status, TxAccount, TxQueue,
};

/// In a long burst, so that its first packets come back while the rest keep the card busy.
const PACKETS_PER_COMPLETION: usize = 64;

pub(crate) fn open(context: &Arc<Context>, spec: SendSpec) -> Result<Box<dyn TxQueue>> {
    Ok(match context.mlx5 {
        Some(_) => Box::new(CardQueue::<SendWqes>::new(context, spec)?),
        None => Box::new(CardQueue::<SendRequests>::new(context, spec)?),
    })
}

/// What an overrun destroys.
struct Hardware<P> {
    path: P,
    pair: QueuePair,
    completions: Completions,
}

impl<P: SendPath> Hardware<P> {
    fn new(events: &Arc<Events>, spec: &SendSpec) -> Result<Self> {
        // An error completes every packet, signalled or not.
        let completions =
            Completions::new(events, CompletionSpec::plain(spec.descriptors() as u32))?;
        let limits = sys::ibv_qp_cap {
            max_send_wr: spec.descriptors() as u32,
            max_send_sge: spec.pieces as u32,
            max_inline_data: spec.inline_len as u32,
            ..Default::default()
        };
        let mut pair = QueuePair::raw(completions.queue(), limits)?;
        spec.rate_limit
            .map_or(Ok(()), |rate| pair.limit_rate(rate))?;
        Ok(Self {
            // SAFETY: the queue pair is new, and is dropped together with the path.
            path: unsafe { P::new(&mut pair, spec)? },
            pair,
            completions,
        })
    }
}

/// Packets that one completion reports.
struct Batch {
    first_index: u16,
    last_index: u16,
    packets: u64,
}

impl Batch {
    /// Which of its packets were in the WQE that `error` rejects.
    ///
    /// A card works in order, so an error in one packet vouches for those before it. A flush does
    /// not: a card need not report each unsignalled packet that it flushes.
    fn rejected(
        &self,
        error: &Completion,
        extent: impl Fn(u16) -> (u64, u16),
    ) -> Option<Range<u64>> {
        let is_own_error = !matches!(error.status, Status::Done | Status::Flushed);
        let (mut number, mut index) = (0, self.first_index);
        while is_own_error && number < self.packets {
            let (frames, next) = extent(index);
            if index == error.index {
                return Some(number..number + frames).filter(|_| frames > 0);
            }
            (number, index) = (number + frames, next);
        }
        None
    }
}

struct CardQueue<P> {
    hardware: Hardware<P>,
    events: Arc<Events>,
    spec: SendSpec,
    batches: VecDeque<Batch>,
    /// The first one's index, and the count, of the packets that are in no batch.
    open_index: u16,
    unsignalled: usize,
    /// As of the last time that packets in flight answered for them.
    link_downs: u64,
    /// From the system's time to the card's, where the card keeps time.
    wait_offset: Option<i64>,
    /// The number of the last packet that was given a wait.
    last_held: Option<u64>,
    /// Why the library took only part of a burst.
    refusal: Option<io::Error>,
    /// Why the queue can never send again.
    fatal: Option<Error>,
}

impl<P: SendPath> CardQueue<P> {
    fn new(context: &Arc<Context>, spec: SendSpec) -> Result<Self> {
        context.ensure_present()?;
        let wait_offset = spec.card_timing.then(|| wait_offset(context)).transpose()?;
        let events = Events::new(context)?;
        let hardware = Hardware::<P>::new(&events, &spec)?;
        Ok(Self {
            open_index: hardware.path.next_index(),
            hardware,
            events,
            spec,
            batches: VecDeque::with_capacity(spec.depth),
            unsignalled: 0,
            link_downs: context.link_downs(),
            wait_offset,
            last_held: None,
            refusal: None,
            fatal: None,
        })
    }

    #[inline]
    fn context(&self) -> &Context {
        &self.events.context
    }

    /// Has `post` add each stretch of `count` packets, and asks for a completion of each full one.
    #[inline(always)]
    fn post_in_batches(&mut self, count: usize, mut post: impl FnMut(&mut P, Range<usize>)) {
        let mut done = 0;
        while done < count {
            let now = (count - done).min(PACKETS_PER_COMPLETION);
            post(&mut self.hardware.path, done..done + now);
            (done, self.unsignalled) = (done + now, self.unsignalled + now);
            if self.unsignalled >= PACKETS_PER_COMPLETION {
                self.signal();
            }
        }
    }

    /// # Safety
    /// As for [`TxQueue::post_spans`].
    #[inline(never)]
    unsafe fn post_in_several(&mut self, frames: &[Span], lkey: u32) {
        // SAFETY: the caller vouches for it.
        self.post_in_batches(frames.len(), |path, some| unsafe {
            path.post_spans(&frames[some], lkey)
        });
    }

    /// Asks for one completion of what was posted since the last.
    #[inline(always)]
    fn signal(&mut self) {
        if self.unsignalled > 0 {
            // SAFETY: the doorbell signals first, so it has not been rung for the last packet.
            let last_index = unsafe { self.hardware.path.signal_last() };
            self.end_batch(last_index, 0);
        }
    }

    /// It has the unsignalled packets, and so many more.
    #[inline(always)]
    fn end_batch(&mut self, last_index: u16, more: usize) {
        let next_index = self.hardware.path.next_index();
        self.batches.push_back(Batch {
            first_index: mem::replace(&mut self.open_index, next_index),
            last_index,
            packets: (mem::take(&mut self.unsignalled) + more) as u64,
        });
    }

    #[inline(always)]
    fn has_trouble(&self) -> bool {
        let context = self.context();
        self.link_downs != context.link_downs()
            || self.hardware.completions.has_overrun()
            || self.refusal.is_some()
            || self.fatal.is_some()
            || context.is_removed()
    }

    /// Completes the batches that were sent, up to the first completion that says otherwise.
    #[inline(always)]
    fn take_completions(&mut self, account: &mut TxAccount) -> Option<Completion> {
        let mut sent = 0;
        let mut is_due = |done: &Completion| {
            let is_next =
                |batch: &&Batch| done.status == Status::Done && done.index == batch.last_index;
            let Some(batch) = self.batches.front().filter(is_next) else {
                return false;
            };
            sent += batch.packets;
            self.batches.pop_front().is_some()
        };
        let completions = &mut self.hardware.completions;
        let mut unexpected = None;
        // The peek is first, so that what the scan leaves is known not to have come meanwhile.
        while let Some(first) = completions.peek() {
            if completions.scan(usize::MAX, &mut is_due) == 0 {
                unexpected = Some(first);
                break;
            }
        }
        if sent > 0 {
            account.complete(sent);
            completions.release();
        }
        unexpected
    }

    #[cold]
    fn reap_error(&mut self, account: &mut TxAccount, error: &Completion) -> Loss {
        let extent = |index| self.hardware.path.extent(index);
        let rejected = (self.batches.front()).and_then(|batch| batch.rejected(error, extent));
        account.complete(rejected.as_ref().map_or(0, |rejected| rejected.start));
        let struck = rejected.map_or(u64::MAX, |rejected| rejected.end - rejected.start);
        let failure = match struck {
            1 => SendFailure::Rejected,
            _ => SendFailure::Unknown,
        };
        let error = self.reset_error(account, &error.cause());
        self.recover(account, failure, error).striking(struck)
    }

    #[cold]
    fn reap_trouble(&mut self, account: &mut TxAccount) -> Option<Loss> {
        let (link_downs, in_flight) = (self.context().link_downs(), account.in_flight());
        let link_fell = mem::replace(&mut self.link_downs, link_downs) != link_downs;
        let refusal = (self.refusal.take()).map(|cause| format!("it refused a burst: {cause}"));
        if let Some(error) = self.fatal.clone() {
            // Packets stay in flight only if the reset failed. It may work now, or not be needed.
            let can_give_back = in_flight > 0 && self.stop().is_ok();
            return can_give_back.then(|| account.write_off(SendFailure::Unknown, error));
        }
        if link_fell && in_flight > 0 {
            let happened = format!("went down with {in_flight} packets in flight");
            let error = Error::link_down(&self.context().name, &happened);
            return Some(self.recover(account, SendFailure::LinkDown, error));
        }
        if let Some(error) = self.take_completions(account) {
            return Some(self.reap_error(account, &error));
        }
        let overrun = (self.hardware.completions.has_overrun()).then(|| OVERRUN.to_owned());
        let error = (self.context().check_present().err())
            .or_else(|| Some(self.reset_error(account, &refusal.or(overrun)?)))?;
        Some(self.abandon(account, error))
    }

    /// Fails all that is in flight, and makes the queue work again. Where it cannot, the loss has
    /// that error instead; and no packets, if the card may still read them.
    fn recover(&mut self, account: &mut TxAccount, first: SendFailure, error: Error) -> Loss {
        if let Err(fatal) = self.stop() {
            let fatal = self.fatal.insert(fatal).clone();
            return Loss::new(account.posted()..account.posted(), first, fatal);
        }
        self.fatal = self.fatal.take().or_else(|| self.restart().err());
        self.batches.clear();
        (self.open_index, self.unsignalled) = (self.hardware.path.next_index(), 0);
        account.write_off(first, self.fatal.clone().unwrap_or(error))
    }

    /// Once this succeeds, the card reads nothing of the packets in flight.
    fn stop(&mut self) -> Result<()> {
        let reset = self.hardware.pair.reset();
        // A card that is gone refuses every command, and reads nothing either.
        self.context().ensure_present().map_or(Ok(()), |()| reset)
    }

    fn restart(&mut self) -> Result<()> {
        self.context().check_present()?;
        let hardware = &mut self.hardware;
        if hardware.completions.has_overrun() {
            *hardware = Hardware::new(&self.events, &self.spec)?;
            return Ok(());
        }
        hardware.completions.purge(|_| true);
        hardware.path.rewind();
        hardware.pair.start()?;
        // The reset has cleared it.
        (self.spec.rate_limit).map_or(Ok(()), |rate| hardware.pair.limit_rate(rate))
    }

    #[cold]
    fn reset_error(&self, account: &TxAccount, cause: &str) -> Error {
        let message = format!(
            "{}'s card stopped sending because {cause}, and {} packets failed; the queue has been \
             reset and works again. `dmesg` may say more",
            self.context().name,
            account.in_flight()
        );
        Error::new(ErrorKind::Reset, message)
    }
}

impl<P: SendPath> TxQueue for CardQueue<P> {
    fn min_frame_len(&self) -> usize {
        self.hardware.path.min_frame_len()
    }

    fn check_ready(&self) -> Result<()> {
        self.check_alive()?;
        match self.context().is_link_up() {
            true => Ok(()),
            false => Err(Error::link_down(&self.context().name, "is down")),
        }
    }

    fn is_ready_and_quiet(&mut self) -> bool {
        self.events.poll_now_and_then();
        !self.has_trouble()
            && self.context().is_link_up()
            && self.hardware.completions.peek().is_none()
    }

    fn check_alive(&self) -> Result<()> {
        self.fatal.clone().map_or(Ok(()), Err)
    }

    unsafe fn hold_until(&mut self, account: &TxAccount, time: u64) {
        let packet = account.posted();
        if let Some(offset) = self.wait_offset
            && self.last_held.replace(packet) != Some(packet)
        {
            // SAFETY: the spec has card timing, and the packet has had no wait.
            unsafe { (self.hardware.path).post_wait(time.saturating_add_signed(offset)) };
        }
    }

    unsafe fn post_rows(&mut self, _: &TxAccount, rows: &Rows<'_>) {
        let mut packets = rows.packets();
        // SAFETY: the caller vouches for it.
        self.post_in_batches(packets.len(), |path, some| unsafe {
            path.post(packets.by_ref().take(some.len()), rows.is_inline);
        });
    }

    unsafe fn post_run(&mut self, _: &TxAccount, run: &Run) {
        self.unsignalled += run.count;
        // SAFETY: the caller vouches for it.
        unsafe { self.hardware.path.post_run(*run) };
    }

    unsafe fn post_datagrams(&mut self, _: &TxAccount, all: &Datagrams<'_>) {
        self.post_in_batches(all.payloads.len(), |path, some| {
            let mut datagrams = *all;
            datagrams.header.address += (some.start * all.header_stride) as u64;
            datagrams.payloads = &all.payloads[some];
            // SAFETY: the caller vouches for it.
            unsafe { path.post_datagrams(datagrams) };
        });
    }

    unsafe fn post_spans(&mut self, _: &TxAccount, frames: &[Span], lkey: u32) -> bool {
        // SAFETY: the caller vouches for it.
        let sent = unsafe { self.hardware.path.send_in_one(frames, lkey) };
        match sent {
            Some(index) => self.end_batch(index, frames.len()),
            // SAFETY: as above.
            None => unsafe { self.post_in_several(frames, lkey) },
        }
        sent.is_some()
    }

    unsafe fn ring_doorbell(&mut self, _: &TxAccount) {
        self.signal();
        // SAFETY: the caller vouches for it.
        if let Err(cause) = unsafe { self.hardware.path.ring_doorbell() } {
            self.refusal = Some(cause);
        }
    }

    fn reap(&mut self, account: &mut TxAccount) -> Option<Loss> {
        // A card completes sends into a dead link, so its events come before its completions.
        self.events.poll_now_and_then();
        if self.has_trouble() {
            return self.reap_trouble(account);
        }
        let error = self.take_completions(account)?;
        Some(self.reap_error(account, &error))
    }

    fn abandon(&mut self, account: &mut TxAccount, error: Error) -> Loss {
        self.recover(account, SendFailure::Unknown, error)
    }

    fn arm(&mut self, _: &TxAccount) -> Result<bool> {
        self.check_alive()?;
        self.events.wait(Duration::ZERO);
        Ok(!self.has_trouble() && self.hardware.completions.arm()?)
    }

    fn wait(&mut self, _: &TxAccount, timeout: Duration) -> Result<()> {
        self.check_alive()?;
        if !self.has_trouble() && self.hardware.completions.arm()? {
            self.events.wait(timeout);
        }
        Ok(())
    }
}

impl<P> AsFd for CardQueue<P> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The software NIC flushes only behind an error, so no test on it can show this.
    #[test]
    fn a_flush_vouches_for_no_earlier_packet() {
        let batch = Batch {
            first_index: 0xfffe,
            last_index: 4,
            packets: 4,
        };
        let rejected = |status| {
            let error = Completion {
                status,
                index: 4,
                byte_count: 0,
                is_sound_udp: false,
                queue: 0,
                time: 0,
                codes: [0; 2],
            };
            batch.rejected(&error, |index| (1, index.wrapping_add(2)))
        };
        assert_eq!(rejected(Status::Forbidden), Some(3..4));
        assert_eq!(rejected(Status::Flushed), None);
    }
}
