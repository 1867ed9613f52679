//! The user's packets, from when a sender takes them until it gives them back.
//!
//! Once a packet has shown the pieces that are posted it is only moved, which runs none of its
//! code, so the bytes that it lent stay as they are. Their memory is kept by its registration, and
//! that by the [`LkeyCache`], whatever the packet's type does.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::time::{Duration, Instant, SystemTime};
use std::{ptr, thread};

use super::InFlight;
use super::fifo::Fifo;
use crate::error::{Error, Result};
use crate::host::Avx2;
use crate::io::Adapter;
use crate::io::send::registry::LkeyCache;
use crate::io::send::{CARD_LEAD, Clock, UdpSink, since_1970};
use crate::pieces::{OUT_OF_REACH, Piece, Pieces};
use crate::queue::{Datagrams, Rows, SendFailure, SendSpec, Sge, Span, Spans};

/// What became of one packet.
pub(crate) type Outcome = std::result::Result<(), SendFailure>;

/// A packet that is about to be posted.
pub(crate) struct Draft<'a> {
    /// Room for a header, if packets have one.
    pub header: &'a mut [u8],
    /// Of all the pieces.
    pub len: usize,
    pieces: &'a [Sge],
}

impl<'a> Draft<'a> {
    /// Those before the first that is in device memory.
    #[inline]
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        // SAFETY: they are of a packet that is borrowed for longer than the draft.
        self.pieces.iter().map(|piece| unsafe { piece.bytes() })
    }
}

pub(crate) struct Packets<P> {
    packets: Fifo<P>,
    lkeys: LkeyCache,
    /// Those that are held and have failed, by their numbers.
    failures: VecDeque<(u64, SendFailure)>,
    /// The usual burst, while it is posted.
    spans: Spans,
    /// Any other: a row of SGEs for each packet, and how much of each row is used.
    rows: Box<[Sge]>,
    used: Box<[usize]>,
    /// The most by which a timed burst was late.
    max_lag: Duration,
}

impl<P: Pieces> InFlight<Packets<P>> {
    /// A `header_len` other than 0 gives each packet room for the headers of UDP, as one more piece.
    pub(crate) fn of_packets(
        device: &Adapter,
        mut spec: SendSpec,
        header_len: usize,
    ) -> Result<Self> {
        spec.check(device, header_len > 0)?;
        spec.pieces += usize::from(header_len > 0);
        let avx2 =
            (device.card()).map_or(Avx2::detect(), |card| card.context.abilities.tunings.avx2);
        let held = Packets {
            packets: Fifo::new(spec.depth),
            lkeys: LkeyCache::new(&device.registry, spec.depth),
            failures: VecDeque::with_capacity(spec.depth),
            spans: Spans::new(spec.depth, avx2),
            rows: vec![Sge::new(ptr::null(), 0, 0); spec.depth * spec.pieces].into(),
            used: vec![0; spec.depth].into(),
            max_lag: Duration::ZERO,
        };
        Self::holding(held, device, spec, header_len)
    }

    /// Takes as many frames from the front of `burst` as there is room for, or after an error none.
    /// `check` may refuse a frame. It need not be asked of one whose length is `usual`.
    #[inline(always)]
    pub(crate) fn send_frames(
        &mut self,
        burst: &mut Vec<P>,
        usual: RangeInclusive<usize>,
        check: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let count @ 1.. = self.prepare(burst.len())? else {
            return Ok(0);
        };
        match self.held.list(&burst[..count], usual) {
            None => self.post_any(&burst[..count], false, check)?,
            Some((frames, lkey)) => {
                // SAFETY: the queue is ready and has room, and the frames and their lkey are kept.
                let has_rung = unsafe { self.queue.post_spans(&self.account, frames, lkey) };
                self.account.post(count);
                if has_rung {
                    self.account.ring();
                }
            }
        }
        Ok(self.send_and_keep(burst, count))
    }

    /// Likewise for payloads to one `sink`, whose checksums the back end computes. `finish` need not
    /// be asked of those that have at most `max_len` bytes.
    #[inline(always)]
    pub(crate) fn send_datagrams(
        &mut self,
        burst: &mut Vec<P>,
        (sink, max_len): (&UdpSink, usize),
        finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let count @ 1.. = self.prepare(burst.len())? else {
            return Ok(0);
        };
        let listed = self.held.list(&burst[..count], 1..=max_len);
        let Some(((all, lkey), slots)) = listed.zip(self.headers.as_mut()) else {
            self.post_any(&burst[..count], false, finish)?;
            return Ok(self.send_and_keep(burst, count));
        };
        let (front, back) = all.split_at(count.min(slots.until_end(&self.account, 0)));
        for payloads in [front, back].into_iter().filter(|some| !some.is_empty()) {
            let header_stride = slots.stride;
            let (headers, header) =
                slots.next(&self.account, 0..payloads.len(), sink.framing.len());
            sink.write_all(headers, header_stride, payloads);
            let datagrams = Datagrams {
                header,
                header_stride,
                payloads,
                lkey,
            };
            // SAFETY: the queue is ready and has room, and the payloads and their lkey are kept. The
            // slots are not written again until these packets are completed.
            unsafe { self.queue.post_datagrams(&self.account, &datagrams) };
            self.account.post(payloads.len());
        }
        Ok(self.send_and_keep(burst, count))
    }

    /// Likewise for packets of any shape. `finish` refuses one, or tells how long a header it has
    /// written.
    #[inline]
    pub(crate) fn send_any(
        &mut self,
        burst: &mut Vec<P>,
        is_inline: bool,
        finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let count @ 1.. = self.prepare(burst.len())? else {
            return Ok(0);
        };
        self.post_any(&burst[..count], is_inline, finish)?;
        Ok(self.send_and_keep(burst, count))
    }

    /// Likewise at a time, which it waits for unless the card does. A refusal comes before the wait.
    pub(crate) fn send_at(
        &mut self,
        burst: &mut Vec<P>,
        time: SystemTime,
        finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let (time, clock) = (since_1970(time)?, Clock::new());
        let count @ 1.. = self.prepare(burst.len())? else {
            return Ok(0);
        };
        self.plan_all(&burst[..count], false, finish)?;
        if self.spec.card_timing {
            thread::sleep(clock.until(time.saturating_sub(CARD_LEAD)));
        }
        while !self.spec.card_timing && clock.now() < time {
            clock.approach(time, Duration::MAX);
        }
        let lag = Duration::from_nanos(clock.now().saturating_sub(time));
        self.held.max_lag = self.held.max_lag.max(lag);
        // SAFETY: the queue is ready and has room, and the packets and their lkeys are kept.
        unsafe {
            if lag.is_zero() {
                self.queue.hold_until(&self.account, time);
            }
            self.post_planned(count, false);
        }
        Ok(self.send_and_keep(burst, count))
    }

    /// Sees that the queue is ready, and tells how many of the `offered` packets it has room for.
    #[inline(always)]
    fn prepare(&mut self, offered: usize) -> Result<usize> {
        if !self.queue.is_ready_and_quiet() {
            self.note_failures();
            self.queue.check_ready()?;
        }
        let count = offered.min(self.room());
        if count > 0 {
            self.held.lkeys.refresh();
        }
        Ok(count)
    }

    /// Follows the posting of the burst's first `count` packets.
    #[inline(always)]
    fn send_and_keep(&mut self, burst: &mut Vec<P>, count: usize) -> usize {
        self.held.lkeys.hold(self.account.posted());
        self.held.packets.take_from(burst, count);
        self.ring_doorbell();
        count
    }

    #[inline(never)]
    fn post_any(
        &mut self,
        packets: &[P],
        is_inline: bool,
        finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> Result<()> {
        self.plan_all(packets, is_inline, finish)?;
        // SAFETY: the queue is ready and has room, and the caller keeps the packets and their lkeys.
        unsafe { self.post_planned(packets.len(), is_inline) };
        Ok(())
    }

    #[inline(always)]
    fn plan_all(
        &mut self,
        packets: &[P],
        is_inline: bool,
        finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> Result<()> {
        if let Err((index, error)) = self.plan(packets, is_inline, finish) {
            self.held.lkeys.release(self.account.completed());
            let message =
                format!("packet {index} of the burst cannot be sent, so none was: {error}");
            return Err(Error::new(error.kind(), message));
        }
        Ok(())
    }

    /// # Safety
    /// So many packets have just been planned, and are as [`TxQueue`](crate::queue::TxQueue) asks.
    #[inline(always)]
    unsafe fn post_planned(&mut self, count: usize, is_inline: bool) {
        let rows = Rows {
            sges: &self.held.rows,
            width: self.spec.pieces,
            used: &self.held.used[..count],
            is_inline,
        };
        // SAFETY: a plan is within the spec, and the caller vouches for the rest.
        unsafe { self.queue.post_rows(&self.account, &rows) };
        self.account.post(count);
    }

    /// Does all that can fail or that runs the user's code, before anything is posted.
    #[inline]
    fn plan(
        &mut self,
        packets: &[P],
        is_inline: bool,
        mut finish: impl FnMut(&P, Draft<'_>) -> Result<usize>,
    ) -> std::result::Result<(), (usize, Error)> {
        let (spec, headers) = (self.spec, &mut *self.headers);
        let Packets {
            lkeys, rows, used, ..
        } = &mut *self.held;
        let rows = rows.chunks_exact_mut(spec.pieces).zip(used);
        for (index, (packet, (row, used))) in packets.iter().zip(rows).enumerate() {
            let (front, body) = row.split_at_mut(headers.is_some().into());
            let (mut count, mut len, mut on_host) = (0, 0_usize, usize::MAX);
            for piece in packet.pieces_anywhere().filter(|piece| !piece.is_empty()) {
                let Some(place) = body.get_mut(count) else {
                    return Err((index, too_many_pieces(count)));
                };
                let piece = match piece {
                    Piece::Host(piece) => piece,
                    Piece::Device(slice) => {
                        let is_headed = !front.is_empty();
                        let lkey = lkeys.lkey_on_device(slice);
                        let lkey = on_device(lkey, (is_inline, is_headed, len), &spec)
                            .map_err(|error| (index, error))?;
                        let (address, own_len) = (slice.address(), slice.len());
                        *place = Sge {
                            address,
                            len: own_len as u32,
                            lkey,
                        };
                        on_host = on_host.min(count);
                        (count, len) = (count + 1, len.saturating_add(own_len));
                        continue;
                    }
                };
                let Some(lkey) = (if is_inline {
                    Some(0)
                } else {
                    lkeys.lkey_of(piece)
                }) else {
                    return Err((index, unregistered(piece)));
                };
                // A length that is cut short here is far too long, and `finish` refuses it.
                *place = Sge::new(piece.as_ptr(), piece.len() as u32, lkey);
                (count, len) = (count + 1, len.saturating_add(piece.len()));
            }
            if is_inline && len > spec.inline_len {
                return Err((index, too_long_to_copy(len, spec.inline_len)));
            }
            let slot =
                (headers.as_mut()).map(|slots| slots.next(&self.account, index..index + 1, 0));
            let (header, Sge { lkey, .. }) = slot.unwrap_or((&mut [], Sge::new(ptr::null(), 0, 0)));
            let pieces = &body[..count.min(on_host)];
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
}

impl<P> InFlight<Packets<P>> {
    /// Packets that have not been given back.
    #[inline]
    pub(crate) fn held(&self) -> usize {
        self.held.packets.len()
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.spec.depth - self.held()
    }

    pub(crate) fn most_pieces(&self) -> usize {
        self.spec.pieces
    }

    pub(crate) fn max_lag(&self) -> Duration {
        self.held.max_lag
    }

    /// Notes what became of packets, and keeps them.
    #[inline(never)]
    fn note_failures(&mut self) {
        if let Some(loss) = self.poll() {
            self.held.failures.extend(loss.failures());
        }
    }

    /// Whether `reap` has something to give or to tell, without asking the card.
    fn has_news(&self) -> bool {
        self.held() > self.account.in_flight() || self.pending_error.is_some()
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

    /// `give_back` gets the numbers of the completed packets, which are at the front.
    #[inline(always)]
    fn reap_by(
        &mut self,
        give_back: impl FnOnce(&mut Fifo<P>, &mut VecDeque<(u64, SendFailure)>, Range<u64>),
    ) -> Result<usize> {
        self.note_failures();
        let completed = self.account.completed();
        let count = self.held() - self.account.in_flight();
        let held = &mut *self.held;
        held.lkeys.release(completed);
        give_back(
            &mut held.packets,
            &mut held.failures,
            completed - count as u64..completed,
        );
        let told = self.take_error();
        self.queue.check_alive().and(told).map(|()| count)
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
            self.sleep(left)?;
        }
    }

    pub(crate) fn arm(&mut self) -> Result<bool> {
        Ok(!self.has_news() && self.queue.arm(&self.account)?)
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<()> {
        if self.has_news() {
            Ok(())
        } else {
            self.sleep(timeout)
        }
    }
}

impl<P: Pieces> Packets<P> {
    /// The packets and their lkey, if each is in one piece of one of the `lens`, which are not 0,
    /// and all have that lkey.
    #[inline(always)]
    fn list(&mut self, packets: &[P], lens: RangeInclusive<usize>) -> Option<(&[Span], u32)> {
        assert!(*lens.start() > 0);
        let span = |packet: &P| {
            let mut pieces = packet.pieces();
            (pieces.next().filter(|_| pieces.next().is_none())).map(Span::new)
        };
        let first = span(packets.first()?)?.address as usize;
        let range = self.lkeys.range_of(first, first.wrapping_add(1))?;
        Some((
            self.spans
                .list(packets, span, range.start..range.end, lens)?,
            range.lkey,
        ))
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
        let depth = Self::MAX_DEPTH.min(requests) / (1 + usize::from(self.card_timing));
        for (name, value, allowed) in [
            ("--depth", self.depth, 1..=depth),
            (
                "--max-pieces",
                self.pieces,
                1..=Self::MAX_PIECES.min(pieces),
            ),
            ("--max-inline", self.inline_len, 0..=Self::MAX_INLINE_LEN),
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

/// Passes the lkey of a piece in device memory that follows `before` bytes, if the CPU need not read it.
#[inline]
fn on_device(
    lkey: Option<u32>,
    (is_inline, is_datagram, before): (bool, bool, usize),
    spec: &SendSpec,
) -> Result<u32> {
    /// Some cards take so many from the descriptor, and any frame's tag is within them.
    const READ_BY_CPU: usize = 18;
    Err(Error::invalid(match lkey {
        None => "its device memory is registered with another Device; register it with this one",
        Some(_) if is_inline => "device memory cannot go inline; use send",
        Some(_) if is_datagram && !spec.checksums => {
            "the CPU cannot compute checksums over device memory; leave out --software-checksums, on \
             a card that computes them"
        }
        Some(_) if !is_datagram && before < READ_BY_CPU => {
            "a frame's first 18 bytes cannot be in device memory; gather them from host memory"
        }
        Some(lkey) => return Ok(lkey),
    }))
}

#[cold]
fn too_many_pieces(most: usize) -> Error {
    Error::invalid(format!(
        "it has more than {most} pieces; join some, or raise --max-pieces"
    ))
}

#[cold]
fn too_long_to_copy(len: usize, most: usize) -> Error {
    Error::invalid(format!(
        "{len} bytes are more than the {most} that can go inline; raise --max-inline, \
         or send it from registered memory"
    ))
}

#[cold]
fn unregistered(piece: &[u8]) -> Error {
    if ptr::eq(piece, &OUT_OF_REACH[..]) {
        return Error::invalid(
            "its type hides a piece in device memory; implement Pieces::pieces_anywhere",
        );
    }
    Error::invalid(format!(
        "its {} bytes at {:p} are not within memory that is registered with this device; register \
         that memory first, and keep it registered",
        piece.len(),
        piece.as_ptr()
    ))
}
