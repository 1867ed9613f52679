//! The user's packets, from when a sender takes them until it gives them back.
//!
//! Once a packet has shown the pieces that are posted it is only moved, which runs none of its
//! code, so the bytes that it lent stay as they are. Their memory is kept by its registration, and
//! that by the [`Finder`], whatever the packet's type does.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::ops::{Range, RangeInclusive};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::time::{Duration, Instant};

use super::SendQueue;
use super::header_slots::HeaderSlots;
use super::registry::Finder;
use crate::backend::verbs::tx::PACKETS_PER_COMPLETION;
use crate::error::{Error, Result};
use crate::io::Adapter;
use crate::memory::{Avx2, Fifo, Whole, Wholes};
use crate::pieces::Pieces;
use crate::queue::{Level, SendFailure, SendSpec, Sge};

/// How long dropping waits for the packets in flight.
const LINGER: Duration = Duration::from_secs(1);

/// What became of one packet.
pub(crate) type Outcome = std::result::Result<(), SendFailure>;

/// A packet that is about to be posted.
pub(crate) struct Draft<'a> {
    /// Room for a header, if the outbox has any.
    pub header: &'a mut [u8],
    /// Of all the pieces.
    pub len: usize,
    pieces: &'a [Sge],
}

impl<'a> Draft<'a> {
    #[inline]
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        // SAFETY: they are of a packet that is borrowed for longer than the draft.
        self.pieces.iter().map(|piece| unsafe { piece.bytes() })
    }
}

/// All that the card may be reading.
struct Lent<P> {
    packets: Fifo<P>,
    finder: Finder,
    headers: Option<HeaderSlots>,
}

pub(crate) struct Outbox<P> {
    queue: SendQueue,
    lent: ManuallyDrop<Lent<P>>,
    /// A burst's pieces, in a row for each packet, and how much of each row is used.
    plan: Box<[Sge]>,
    piece_counts: Box<[usize]>,
    wholes: Wholes,
    /// The packets that are held and have failed, by their numbers.
    failures: VecDeque<(u64, SendFailure)>,
    /// The first cause of failures that the user has not been told.
    untold: Option<Error>,
}

impl<P> Outbox<P> {
    /// A `header_len` other than 0 gives each packet room for the headers of UDP, as one more piece.
    pub(crate) fn new(device: &Adapter, mut spec: SendSpec, header_len: usize) -> Result<Self> {
        let has_headers = header_len > 0;
        spec.check(device, has_headers)?;
        spec.pieces += usize::from(has_headers);
        let headers = has_headers.then(|| HeaderSlots::new(device, spec.depth, header_len));
        let level = if has_headers {
            Level::Datagrams
        } else {
            Level::Frames
        };
        let avx2 =
            (device.card()).map_or(Avx2::detect(), |card| card.context.abilities.tunings.avx2);
        Ok(Self {
            queue: SendQueue::new(device, spec, level)?,
            lent: ManuallyDrop::new(Lent {
                headers: headers.transpose()?,
                packets: Fifo::new(spec.depth),
                finder: Finder::new(&device.registry, spec.depth),
            }),
            plan: vec![Sge::new(ptr::null(), 0, 0); spec.depth * spec.pieces].into(),
            piece_counts: vec![0; spec.depth].into(),
            wholes: Wholes::new(spec.depth, avx2),
            failures: VecDeque::with_capacity(spec.depth),
            untold: None,
        })
    }

    pub(crate) fn queue(&self) -> &SendQueue {
        &self.queue
    }

    pub(crate) fn spec(&self) -> &SendSpec {
        self.queue.spec()
    }

    pub(crate) fn min_frame_len(&self) -> usize {
        self.queue.min_frame_len()
    }

    /// Packets that have not been given back.
    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.lent.packets.len()
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.queue.spec().depth - self.held()
    }

    /// Takes as many packets from the front of `burst` as there is room for, or after an error
    /// none. `finish` refuses a packet, or tells how long a header it has written. It need not be
    /// asked of a packet whose length is `usual`.
    #[inline]
    pub(crate) fn send(
        &mut self,
        burst: &mut Vec<P>,
        is_copied: bool,
        usual: Option<RangeInclusive<usize>>,
        finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> Result<usize>
    where
        P: Pieces,
    {
        if !self.queue.is_ready_and_quiet() {
            self.settle();
            self.queue.check_ready()?;
        }
        let count = burst.len().min(self.room());
        if count == 0 {
            return Ok(0);
        }
        self.lent.finder.refresh();
        let (packets, finder) = (&burst[..count], &mut self.lent.finder);
        match usual.and_then(|lens| list_wholes(&mut self.wholes, packets, lens, finder)) {
            // SAFETY: the queue is ready and has room, and the frames are within its spec. They and
            // their key are kept, from just below, until they are settled.
            Some((frames, lkey)) => unsafe { self.queue.send_wholes(frames, lkey) },
            None => self.send_any(packets, is_copied, finish)?,
        }
        self.lent.finder.hold(self.queue.posted());
        self.lent.packets.take_from(burst, count);
        Ok(count)
    }

    #[inline(never)]
    fn send_any(
        &mut self,
        packets: &[P],
        is_copied: bool,
        finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> Result<()>
    where
        P: Pieces,
    {
        if let Err((index, error)) = self.plan(packets, is_copied, finish) {
            self.lent.finder.release(self.queue.settled());
            let message =
                format!("packet {index} of the burst cannot be sent, so none was: {error}");
            return Err(Error::new(error.kind(), message));
        }
        let rows = self.plan.chunks_exact(self.queue.spec().pieces);
        let mut frames = rows
            .zip(&self.piece_counts[..packets.len()])
            .map(|(row, &used)| &row[..used]);
        while frames.len() > 0 {
            // SAFETY: as in `send`, which is the caller.
            unsafe {
                self.queue
                    .post(frames.by_ref().take(PACKETS_PER_COMPLETION), is_copied)
            };
            self.queue.signal();
        }
        self.queue.announce();
        Ok(())
    }

    /// Does all that can fail or that runs the user's code, before anything is posted.
    #[inline]
    fn plan(
        &mut self,
        packets: &[P],
        is_copied: bool,
        mut finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> std::result::Result<(), (usize, Error)>
    where
        P: Pieces,
    {
        let (spec, first_number) = (*self.queue.spec(), self.queue.posted());
        let Lent {
            finder, headers, ..
        } = &mut *self.lent;
        let rows = self
            .plan
            .chunks_exact_mut(spec.pieces)
            .zip(&mut self.piece_counts);
        for (index, (packet, (row, used))) in packets.iter().zip(rows).enumerate() {
            let (front, body) = row.split_at_mut(headers.is_some().into());
            let (mut count, mut len) = (0, 0_usize);
            for piece in packet.pieces().filter(|piece| !piece.is_empty()) {
                let Some(place) = body.get_mut(count) else {
                    return Err((index, too_many_pieces(count)));
                };
                let Some(lkey) = (if is_copied {
                    Some(0)
                } else {
                    finder.key_of(piece)
                }) else {
                    return Err((index, unregistered(piece)));
                };
                // A length that is cut short here is far too long, and `finish` refuses it.
                *place = Sge::new(piece.as_ptr(), piece.len() as u32, lkey);
                (count, len) = (count + 1, len.saturating_add(piece.len()));
            }
            if is_copied && len > spec.inline_len {
                return Err((index, too_long_to_copy(len, spec.inline_len)));
            }
            let (lkey, header) = headers.as_mut().map_or((0, &mut [][..]), |slots| {
                // SAFETY: there is room, so the packet that last had this slot is settled.
                (slots.lkey(), unsafe {
                    slots.slots(first_number + index as u64, 1)
                })
            });
            let pieces = &body[..count];
            let header_len = finish(
                packet,
                Draft {
                    header,
                    len,
                    pieces,
                },
            )
            .map_err(|error| (index, error))?;
            if let [place] = front {
                let header = &header[..header_len];
                *place = Sge::new(header.as_ptr(), header.len() as u32, lkey);
            }
            *used = front.len() + count;
        }
        Ok(())
    }

    /// Notes what became of packets, and keeps them.
    #[inline(never)]
    fn settle(&mut self) {
        if let Some(loss) = self.queue.settle() {
            self.failures.extend(loss.failures());
            self.untold.get_or_insert(loss.error);
        }
    }

    /// Whether `reap` has something to give or to tell, without asking the card.
    fn has_news(&self) -> bool {
        self.held() > self.queue.in_flight() || self.untold.is_some()
    }

    #[inline]
    pub(crate) fn reap(&mut self, mut give_back: impl FnMut(P, Outcome)) -> Result<usize> {
        self.reap_by(|packets, failures, numbers| {
            // One at a time, so that a panic in `give_back` loses none of the others.
            for number in numbers {
                let mut outcome = Ok(());
                if let Some(&(_, failure)) = failures.front().filter(|next| next.0 == number) {
                    failures.pop_front();
                    outcome = Err(failure);
                }
                if let Some(packet) = packets.pop() {
                    give_back(packet, outcome);
                }
            }
        })
    }

    #[inline]
    pub(crate) fn reap_into(&mut self, done: &mut Vec<P>) -> Result<usize> {
        self.reap_by(|packets, failures, numbers| {
            packets.give_to(done, (numbers.end - numbers.start) as usize);
            failures.clear();
        })
    }

    /// `give_back` gets the numbers of the settled packets, which are at the front.
    #[inline(always)]
    fn reap_by(
        &mut self,
        give_back: impl FnOnce(&mut Fifo<P>, &mut VecDeque<(u64, SendFailure)>, Range<u64>),
    ) -> Result<usize> {
        self.settle();
        let settled = self.queue.settled();
        self.lent.finder.release(settled);
        let count = self.held() - self.queue.in_flight();
        let numbers = settled - count as u64..settled;
        give_back(&mut self.lent.packets, &mut self.failures, numbers);
        let untold = self.untold.take();
        self.queue.check_alive()?;
        untold.map_or(Ok(count), Err)
    }

    pub(crate) fn flush(
        &mut self,
        timeout: Duration,
        mut give_back: impl FnMut(P, Outcome),
    ) -> Result<()> {
        let (start, mut result) = (Instant::now(), Ok(()));
        loop {
            // Packets that were sent after a reset are still to be waited for.
            result = result.and(self.reap(&mut give_back).map(drop));
            self.queue.check_alive()?;
            if self.held() == 0 {
                return result;
            }
            let Some(left) = timeout.checked_sub(start.elapsed()) else {
                return result.and(Err(Error::device(format!(
                    "{} packets are still in flight after {timeout:?}; wait longer, or check \
                     whether a rate limit or a receiver's pause frames hold them up",
                    self.held()
                ))));
            };
            self.queue.wait(left)?;
        }
    }

    pub(crate) fn arm(&mut self) -> Result<bool> {
        Ok(!self.has_news() && self.queue.arm()?)
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<()> {
        if self.has_news() {
            Ok(())
        } else {
            self.queue.wait(timeout)
        }
    }
}

/// The frames and their key, if each is in one piece of one of the `lens`, and all have that key.
#[inline(always)]
fn list_wholes<'a, P: Pieces>(
    wholes: &'a mut Wholes,
    packets: &[P],
    lens: RangeInclusive<usize>,
    finder: &mut Finder,
) -> Option<(&'a [Whole], u32)> {
    let whole = |packet: &P| {
        let mut pieces = packet.pieces();
        (pieces.next().filter(|_| pieces.next().is_none())).map(Whole::new)
    };
    let first = whole(packets.first()?)?.address as usize;
    let span = finder.span_of(first, first.checked_add(1)?)?;
    Some((
        wholes.list(packets, whole, span.start..span.end, lens)?,
        span.lkey,
    ))
}

impl<P> AsFd for Outbox<P> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl<P> Drop for Outbox<P> {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.queue.in_flight() > 0
            && let Some(left) = LINGER.checked_sub(start.elapsed())
            && self.queue.wait(left).is_ok()
        {
            self.settle();
        }
        if self.queue.in_flight() == 0 || self.queue.stop().is_ok() {
            // SAFETY: it is not used again. Where the card cannot be stopped, it is leaked instead.
            unsafe { ManuallyDrop::drop(&mut self.lent) };
        }
    }
}

impl SendSpec {
    /// Together they make a ConnectX ring of 2 MiB, the largest that libmlx5 allows.
    const MAX_DEPTH: usize = 4096;
    const MAX_PIECES: usize = 16;
    const MAX_INLINE_LEN: usize = 448;

    fn check(&self, device: &Adapter, has_headers: bool) -> Result<()> {
        let (requests, entries) = device.card().map_or((usize::MAX, usize::MAX), |card| {
            let abilities = &card.context.abilities;
            (abilities.max_requests, abilities.max_entries)
        });
        let pieces = entries.saturating_sub(has_headers.into());
        for (name, value, allowed) in [
            ("depth", self.depth, 1..=Self::MAX_DEPTH.min(requests)),
            ("max_pieces", self.pieces, 1..=Self::MAX_PIECES.min(pieces)),
            ("max_inline", self.inline_len, 0..=Self::MAX_INLINE_LEN),
        ] {
            if !allowed.contains(&value) {
                return Err(Error::invalid(format!(
                    "a sender's {name} cannot be {value}; choose from {} to {}",
                    allowed.start(),
                    allowed.end()
                )));
            }
        }
        Ok(())
    }
}

#[cold]
fn too_many_pieces(most: usize) -> Error {
    Error::invalid(format!(
        "it has more than {most} pieces; join some, or raise the builder's max_pieces"
    ))
}

#[cold]
fn too_long_to_copy(len: usize, most: usize) -> Error {
    Error::invalid(format!(
        "{len} bytes are more than the {most} that can go inline; raise the builder's max_inline, \
         or send it from registered memory"
    ))
}

#[cold]
fn unregistered(piece: &[u8]) -> Error {
    Error::invalid(format!(
        "its {} bytes at {:p} are not within memory that is registered with this device; take a \
         buffer from Device::pool, or keep the result of Device::register",
        piece.len(),
        piece.as_ptr()
    ))
}
