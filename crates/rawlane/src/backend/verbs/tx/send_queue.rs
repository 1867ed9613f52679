//! A send queue on either data path: it numbers packets, learns what became of each, and recovers.
//!
//! It does not hold what packets point to. Its owner does, until [`SendQueue::settled`] passes them.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::mlx5::SendDescriptors;
use crate::backend::verbs::objects::{CompletionSpec, Context, Events, QueuePair};
use crate::backend::verbs::plain::SendRequests;
use crate::backend::verbs::sys;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Whole;
use crate::queue::{Completion, Loss, Run, SendFailure, SendPath, SendSpec, Sge, Status};

/// In a long burst, so that its first packets come back while the rest keep the card busy.
pub(crate) const PACKETS_PER_COMPLETION: usize = 64;

enum Path {
    Mlx5(SendDescriptors),
    Verbs(SendRequests),
}

macro_rules! on_path {
    ($path:expr, $one:ident => $work:expr) => {
        match $path {
            Path::Mlx5($one) => $work,
            Path::Verbs($one) => $work,
        }
    };
}

/// What an overrun destroys.
struct Hardware {
    path: Path,
    pair: QueuePair,
    completions: Completions,
}

impl Hardware {
    fn new(events: &Arc<Events>, spec: &SendSpec) -> Result<Self> {
        // An error completes every packet, signalled or not.
        let completions = Completions::new(events, CompletionSpec::plain(spec.depth as u32))?;
        let limits = sys::ibv_qp_cap {
            max_send_wr: spec.depth as u32,
            max_send_sge: spec.pieces as u32,
            max_inline_data: spec.inline_len as u32,
            ..Default::default()
        };
        let mut pair = QueuePair::raw(completions.queue(), limits)?;
        spec.rate_limit
            .map_or(Ok(()), |rate| pair.limit_rate(rate))?;
        // SAFETY: the queue pair is new, and is dropped together with the path.
        let path = unsafe {
            match events.context.mlx5 {
                Some(_) => Path::Mlx5(SendDescriptors::new(&mut pair, spec)?),
                None => Path::Verbs(SendRequests::new(&pair, spec)),
            }
        };
        Ok(Self {
            path,
            pair,
            completions,
        })
    }
}

/// Packets that one completion reports.
struct Batch {
    first_index: u16,
    last_index: u16,
    /// The number of the packet after its last.
    until: u64,
}

impl Batch {
    /// The packets of the descriptor that `error` rejects, where the batch starts with number `first`.
    ///
    /// A card works in order, so an error in one packet vouches for those before it. A flush does
    /// not: a card need not report each unsignalled packet that it flushes.
    fn rejected(
        &self,
        first: u64,
        error: &Completion,
        extent: impl Fn(u16) -> (u64, u16),
    ) -> Option<Range<u64>> {
        let is_own_error = !matches!(error.status, Status::Done | Status::Flushed);
        let (mut number, mut index) = (first, self.first_index);
        while is_own_error && number < self.until {
            let (frames, next) = extent(index);
            if index == error.index {
                return Some(number..number + frames);
            }
            (number, index) = (number + frames, next);
        }
        None
    }
}

pub(crate) struct SendQueue {
    hardware: Hardware,
    events: Arc<Events>,
    spec: SendSpec,
    batches: VecDeque<Batch>,
    /// Of the first packet that is in no batch.
    open_index: u16,
    /// Counts of packets, each at least the next.
    posted: u64,
    signalled: u64,
    announced: u64,
    settled: u64,
    /// As of the last time that packets in flight answered for them.
    link_downs: u64,
    /// Why the library took only part of a burst.
    refusal: Option<String>,
    /// Why the queue can never send again.
    fatal: Option<Error>,
}

impl SendQueue {
    pub(crate) fn new(context: &Arc<Context>, spec: SendSpec) -> Result<Self> {
        context.read_events();
        context.check_present()?;
        let events = Events::new(context)?;
        let hardware = Hardware::new(&events, &spec)?;
        Ok(Self {
            open_index: on_path!(&hardware.path, path => path.next_index()),
            hardware,
            events,
            spec,
            batches: VecDeque::with_capacity(spec.depth),
            posted: 0,
            signalled: 0,
            announced: 0,
            settled: 0,
            link_downs: context.link_downs(),
            refusal: None,
            fatal: None,
        })
    }

    #[inline]
    pub(crate) fn spec(&self) -> &SendSpec {
        &self.spec
    }

    #[inline]
    fn context(&self) -> &Context {
        &self.events.context
    }

    pub(crate) fn min_frame_len(&self) -> usize {
        on_path!(&self.hardware.path, path => path.min_frame_len())
    }

    /// The number that the next packet will have.
    #[inline]
    pub(crate) fn posted(&self) -> u64 {
        self.posted
    }

    /// The card is done with every packet before this one.
    #[inline]
    pub(crate) fn settled(&self) -> u64 {
        self.settled
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        (self.posted - self.settled) as usize
    }

    #[inline]
    pub(crate) fn unannounced(&self) -> usize {
        (self.posted - self.announced) as usize
    }

    /// Whether packets may be posted, as of the last [`Self::settle`].
    #[inline]
    pub(crate) fn check_ready(&self) -> Result<()> {
        self.check_alive()?;
        match self.context().is_link_up() {
            true => Ok(()),
            false => Err(self.link_error("is down")),
        }
    }

    /// Whether packets may be posted, and [`Self::settle`] would find nothing.
    #[inline(always)]
    pub(crate) fn is_ready_and_quiet(&mut self) -> bool {
        self.events.glance();
        !self.has_trouble()
            && self.context().is_link_up()
            && self.hardware.completions.peek().is_none()
    }

    #[inline]
    pub(crate) fn check_alive(&self) -> Result<()> {
        self.fatal.clone().map_or(Ok(()), Err)
    }

    /// # Safety
    /// The queue is ready, and as for [`SendPath::post`]. Being settled counts as completing.
    #[inline]
    pub(crate) unsafe fn post<'a>(
        &mut self,
        frames: impl ExactSizeIterator<Item = &'a [Sge]>,
        is_copied: bool,
    ) {
        self.posted += frames.len() as u64;
        // SAFETY: the caller vouches for it.
        unsafe { on_path!(&mut self.hardware.path, path => path.post(frames, is_copied)) };
    }

    /// # Safety
    /// As for `post` and [`SendPath::post_run`].
    #[inline]
    pub(crate) unsafe fn post_run(&mut self, run: Run) {
        // SAFETY: the caller vouches for it.
        unsafe { on_path!(&mut self.hardware.path, path => path.post_run(run)) };
        self.posted += run.count as u64;
    }

    /// Posts and announces.
    ///
    /// # Safety
    /// As for `post` and [`SendPath::post_wholes`].
    #[inline(always)]
    pub(crate) unsafe fn send_wholes(&mut self, frames: &[Whole], lkey: u32) {
        // SAFETY: the caller vouches for it.
        unsafe {
            match &mut self.hardware.path {
                // The usual burst is one descriptor.
                Path::Mlx5(path) if path.fits_one_descriptor(frames.len()) => {
                    let (last_index, next_index) = path.send_in_one(frames, lkey);
                    self.posted += frames.len() as u64;
                    self.end_batch(last_index, next_index);
                    self.announced = self.posted;
                }
                _ => self.send_in_several(frames, lkey),
            }
        }
    }

    #[inline(never)]
    unsafe fn send_in_several(&mut self, frames: &[Whole], lkey: u32) {
        for frames in frames.chunks(PACKETS_PER_COMPLETION) {
            // SAFETY: as for `send_wholes`, which is the caller.
            unsafe { on_path!(&mut self.hardware.path, path => path.post_wholes(frames, lkey)) };
            self.posted += frames.len() as u64;
            self.signal();
        }
        self.announce();
    }

    /// Asks for one completion of what was posted since the last.
    #[inline]
    pub(crate) fn signal(&mut self) {
        if self.signalled < self.posted {
            // SAFETY: announcing signals first, so the last packet has not been announced.
            let (last_index, next_index) = unsafe {
                on_path!(&mut self.hardware.path, path => (path.signal_last(), path.next_index()))
            };
            self.end_batch(last_index, next_index);
        }
    }

    #[inline(always)]
    fn end_batch(&mut self, last_index: u16, next_index: u16) {
        self.batches.push_back(Batch {
            first_index: self.open_index,
            last_index,
            until: self.posted,
        });
        (self.open_index, self.signalled) = (next_index, self.posted);
    }

    /// Sends what was posted, with one doorbell.
    #[inline(always)]
    pub(crate) fn announce(&mut self) {
        if self.announced < self.posted {
            self.signal();
            self.announced = self.posted;
            // SAFETY: a packet has been posted since the last doorbell.
            let taken = unsafe { on_path!(&mut self.hardware.path, path => path.announce()) };
            if let Err(cause) = taken {
                self.refusal = Some(format!("it refused a burst: {cause}"));
            }
        }
    }

    /// Takes in the card's news. Packets that it settles were sent, unless the loss has them.
    #[inline]
    pub(crate) fn settle(&mut self) -> Option<Loss> {
        // A card completes sends into a dead link, so its events come before its completions.
        self.events.glance();
        if self.has_trouble() {
            return self.settle_trouble();
        }
        let error = self.take_completions()?;
        Some(self.settle_error(&error))
    }

    #[inline(always)]
    fn has_trouble(&self) -> bool {
        let context = self.context();
        self.link_downs != context.link_downs()
            || self.hardware.completions.has_overrun()
            || self.refusal.is_some()
            || self.fatal.is_some()
            || context.check_present().is_err()
    }

    /// Settles the batches that have completed, up to the first completion that says otherwise.
    #[inline(never)]
    fn take_completions(&mut self) -> Option<Completion> {
        let before = self.settled;
        let mut is_due = |done: &Completion| {
            let is_next =
                |batch: &&Batch| done.status == Status::Done && done.index == batch.last_index;
            let Some(batch) = self.batches.front().filter(is_next) else {
                return false;
            };
            self.settled = batch.until;
            self.batches.pop_front().is_some()
        };
        let completions = &mut self.hardware.completions;
        let mut stranger = None;
        // The peek is first, so that what the scan leaves is known not to have come meanwhile.
        while let Some(first) = completions.peek() {
            if completions.scan(usize::MAX, &mut is_due) == 0 {
                stranger = Some(first);
                break;
            }
        }
        if self.settled != before {
            completions.release();
        }
        stranger
    }

    #[cold]
    fn settle_error(&mut self, error: &Completion) -> Loss {
        let extent = |index| on_path!(&self.hardware.path, path => path.extent(index));
        let batch = self.batches.front();
        let Some(rejected) = batch.and_then(|batch| batch.rejected(self.settled, error, extent))
        else {
            return self.recover(SendFailure::Unknown, self.reset_error(&error.cause()));
        };
        self.settled = rejected.start;
        let struck = rejected.end - rejected.start;
        let failure = match struck {
            1 => SendFailure::Rejected,
            _ => SendFailure::Unknown,
        };
        let loss = self.recover(failure, self.reset_error(&error.cause()));
        loss.striking(struck)
    }

    #[cold]
    fn settle_trouble(&mut self) -> Option<Loss> {
        let link_downs = self.context().link_downs();
        let link_fell = std::mem::replace(&mut self.link_downs, link_downs) != link_downs;
        let refusal = self.refusal.take();
        if let Some(error) = self.fatal.clone() {
            // Packets stay in flight only if the reset failed. It may work now, or not be needed.
            let can_give_back = self.in_flight() > 0 && self.stop().is_ok();
            return can_give_back.then(|| self.write_off(SendFailure::Unknown, error));
        }
        if link_fell && self.in_flight() > 0 {
            let error = self.link_error(&format!(
                "went down with {} packets in flight",
                self.in_flight()
            ));
            return Some(self.recover(SendFailure::LinkDown, error));
        }
        if let Some(error) = self.take_completions() {
            return Some(self.settle_error(&error));
        }
        let overrun = (self.hardware.completions.has_overrun())
            .then(|| "its completion queue overran".to_owned());
        let error = (self.context().check_present().err())
            .or_else(|| Some(self.reset_error(&refusal.or(overrun)?)))?;
        Some(self.recover(SendFailure::Unknown, error))
    }

    /// Fails all that is in flight, and makes the queue work again. Where it cannot, the loss has
    /// that error instead; and no packets, if the card may still read them.
    fn recover(&mut self, first: SendFailure, error: Error) -> Loss {
        if let Err(fatal) = self.stop() {
            let fatal = self.fatal.insert(fatal).clone();
            return Loss::new(self.posted..self.posted, first, fatal);
        }
        self.fatal = self.restart().err();
        self.open_index = on_path!(&self.hardware.path, path => path.next_index());
        self.write_off(first, self.fatal.clone().unwrap_or(error))
    }

    fn write_off(&mut self, first: SendFailure, error: Error) -> Loss {
        let packets = self.settled..self.posted;
        self.batches.clear();
        [self.signalled, self.announced, self.settled] = [self.posted; 3];
        Loss::new(packets, first, error)
    }

    /// Once this succeeds, the card reads nothing of the packets in flight.
    pub(crate) fn stop(&mut self) -> Result<()> {
        let reset = self.hardware.pair.reset();
        self.context().read_events();
        // A card that is gone refuses every command, and reads nothing either.
        self.context().check_present().map_or(Ok(()), |()| reset)
    }

    fn restart(&mut self) -> Result<()> {
        self.context().check_present()?;
        let hardware = &mut self.hardware;
        if hardware.completions.has_overrun() {
            *hardware = Hardware::new(&self.events, &self.spec)?;
            return Ok(());
        }
        hardware.completions.purge(|_| true);
        on_path!(&mut hardware.path, path => path.rewind());
        hardware.pair.start()?;
        // The reset has cleared it.
        (self.spec.rate_limit).map_or(Ok(()), |rate| hardware.pair.limit_rate(rate))
    }

    #[cold]
    fn reset_error(&self, cause: &str) -> Error {
        let message = format!(
            "{}'s card stopped sending because {cause}, and {} packets failed; the queue has been \
             reset and works again. `dmesg` may say more",
            self.context().name,
            self.in_flight()
        );
        Error::new(ErrorKind::Reset, message)
    }

    #[cold]
    fn link_error(&self, happened: &str) -> Error {
        Error::link_down(&self.context().name, happened)
    }

    /// Makes the descriptor readable at the next news. `false` if there is some already.
    pub(crate) fn arm(&mut self) -> Result<bool> {
        self.check_alive()?;
        self.events.wait(Duration::ZERO);
        Ok(!self.has_trouble() && self.hardware.completions.arm()?)
    }

    /// Sleeps until there may be news.
    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.check_alive()?;
        if !self.has_trouble() && self.hardware.completions.arm()? {
            self.events.wait(timeout);
        }
        Ok(())
    }
}

impl AsFd for SendQueue {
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
            until: 104,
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
            batch.rejected(100, &error, |index| (1, index.wrapping_add(2)))
        };
        assert_eq!(rejected(Status::Forbidden), Some(103..104));
        assert_eq!(rejected(Status::Flushed), None);
    }
}
