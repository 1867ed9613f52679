//! Large buffers in flight. Each is kept until the last packet that points into it is completed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::InFlight;
use crate::error::{Error, Result};
use crate::io::Adapter;
use crate::io::send::Registry;
use crate::io::send::registry::Readable;
use crate::memory::{Buffer, DeviceSlice, Memory};
use crate::queue::{Loss, Rows, Run, SendSpec, Sge};
use crate::wire::Framing;

/// Bytes that nothing writes while this lives.
pub(crate) enum Payloads {
    Own(Buffer),
    /// One that several legs send.
    Shared(Arc<Buffer>),
    Users(Memory),
    Device(DeviceSlice),
}

impl Payloads {
    /// Only checksums in software, and formats that say in the payloads where they end, need these.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Own(buffer) => Some(buffer),
            Self::Shared(buffer) => Some(buffer),
            Self::Users(memory) => Some(memory),
            Self::Device(_) => None,
        }
    }

    /// A handle for each of so many legs.
    pub(crate) fn shared(self, legs: usize) -> Vec<Self> {
        match self {
            Self::Own(buffer) => Self::Shared(Arc::new(buffer)).shared(legs),
            Self::Shared(buffer) => (0..legs)
                .map(|_| Self::Shared(Arc::clone(&buffer)))
                .collect(),
            Self::Users(memory) => (0..legs).map(|_| Self::Users(memory.clone())).collect(),
            Self::Device(slice) => (0..legs).map(|_| Self::Device(slice.clone())).collect(),
        }
    }
}

struct Held {
    payloads: Payloads,
    /// As the card finds them.
    address: u64,
    len: usize,
    registration: Arc<Readable>,
}

pub(crate) struct Buffers {
    registry: Arc<Registry>,
    /// The one that packets are posted from.
    open: Option<Held>,
    /// Earlier ones, each with the number of the packet after its last.
    closed: VecDeque<(u64, Held)>,
    header_len: usize,
    /// Zeros, which end each header slot.
    trailer_len: usize,
    /// Whether each packet is posted by itself: it has a trailer, or too short a header for a run.
    is_singly: bool,
}

impl InFlight<Buffers> {
    /// Each packet is a header, a part of one of the buffers, and perhaps a trailer; or else just
    /// up to `longest` bytes of its slot.
    pub(in crate::io::send) fn of_buffers(
        device: &Adapter,
        spec: SendSpec,
        (header_len, trailer_len): (usize, usize),
        longest: usize,
    ) -> Result<Self> {
        assert!(spec.pieces >= 2 + usize::from(trailer_len > 0));
        let held = Buffers {
            registry: Arc::clone(&device.registry),
            open: None,
            closed: VecDeque::with_capacity(spec.depth + 1),
            header_len,
            trailer_len,
            is_singly: trailer_len > 0 || header_len <= Framing::raw(true).len(),
        };
        Self::holding(held, device, spec, header_len.max(longest) + trailer_len)
    }

    /// Makes these the bytes that packets are posted from.
    pub(crate) fn open(&mut self, payloads: Payloads) -> Result<()> {
        let registry = &self.held.registry;
        let (address, len, registration) = match (&payloads, payloads.bytes().unwrap_or_default()) {
            (Payloads::Device(_), _) if !(self.spec.checksums || self.spec.is_raw) => {
                return Err(Error::invalid(
                    "the CPU cannot compute checksums over device memory; leave out \
                     --software-checksums, on a card that computes them",
                ));
            }
            (Payloads::Device(slice), _) => {
                (slice.address(), slice.len(), registry.find_on_device(slice))
            }
            (_, bytes) => (
                bytes.as_ptr().expose_provenance() as u64,
                bytes.len(),
                registry.find(bytes),
            ),
        };
        let registration = registration.ok_or_else(|| {
            Error::invalid(
                "this memory is another sender's; send it with the sender that gave it out or \
                 registered it",
            )
        })?;
        self.close();
        self.held.open = Some(Held {
            payloads,
            address,
            len,
            registration,
        });
        Ok(())
    }

    /// Sends what was posted, and lets go of the buffer once that is completed.
    pub(crate) fn close(&mut self) {
        self.ring_doorbell();
        if let Some(held) = self.held.open.take() {
            self.held.closed.push_back((self.account.posted(), held));
            self.free_buffers();
        }
    }

    /// The most packets that can be posted at once, as their header slots must not wrap.
    #[inline]
    pub(crate) fn until_wrap(&self) -> usize {
        (self.headers.as_ref()).map_or(usize::MAX, |slots| slots.until_end(&self.account, 0))
    }

    /// Posts `count` packets whose payloads lie back to back from `first` on, to a queue that is
    /// ready. `finish` gets their header slots, how far apart those are, and the buffer.
    #[inline]
    pub(in crate::io::send) fn post(
        &mut self,
        first: Range<usize>,
        count: usize,
        finish: impl FnOnce(&mut [u8], usize, &Payloads),
    ) {
        let (held, len) = (&*self.held, first.len());
        let (open, slots) =
            (held.open.as_ref().zip(self.headers.as_mut())).expect("an open buffer");
        let (all, stride) = (open.len, slots.stride);
        assert!(self.account.in_flight() + count <= self.spec.depth && count > 0);
        assert!(len <= u16::MAX.into() && first.start <= all && count * len <= all - first.start);
        let (headers, header) = slots.next(&self.account, 0..count, held.header_len);
        finish(headers, stride, &open.payloads);
        let run = Run {
            header,
            header_stride: stride,
            payload: Sge {
                address: open.address + first.start as u64,
                len: len as u32,
                lkey: open.registration.lkey,
            },
            count,
        };
        if held.is_singly {
            return self.post_singly(&run);
        }
        // SAFETY: the queue is ready and has room. The buffer and the slots are kept, and not
        // written, until these packets are completed.
        unsafe { self.queue.post_run(&self.account, &run) };
        self.account.post(count);
    }

    #[inline(never)]
    fn post_singly(&mut self, run: &Run) {
        let lacking = (self.queue.min_frame_len())
            .saturating_sub((run.header.len + run.payload.len) as usize);
        let len = self.held.trailer_len.max(lacking);
        for [header, payload] in run.packets() {
            let trailer = Sge {
                address: header.address + (run.header_stride - len) as u64,
                len: len as u32,
                ..header
            };
            let pieces = [header, payload, trailer].into_iter();
            let pieces = ArrayVec::<_, 3>::from_iter(pieces.filter(|piece| piece.len > 0));
            let rows = Rows {
                sges: &pieces,
                width: pieces.len(),
                used: &[pieces.len() as _],
                is_inline: false,
            };
            // SAFETY: as in `post`. The trailer is in the header's slot.
            unsafe { self.queue.post_rows(&self.account, &rows) };
            self.account.post(1);
        }
    }

    /// Posts a part of the buffer as a whole frame, to a queue that is ready and has no header slots.
    pub(in crate::io::send) fn post_frame(&mut self, frame: Range<usize>) {
        let open = self.held.open.as_ref().expect("an open buffer");
        assert!(self.account.in_flight() < self.spec.depth && self.headers.is_none());
        assert!(frame.end <= open.len && (1..=u16::MAX.into()).contains(&frame.len()));
        let rows = Rows {
            sges: &[Sge {
                address: open.address + frame.start as u64,
                len: frame.len() as u32,
                lkey: open.registration.lkey,
            }],
            width: 1,
            used: &[1],
            is_inline: false,
        };
        // SAFETY: as in `post`. A queue without header slots is never a UDP socket's.
        unsafe { self.queue.post_rows(&self.account, &rows) };
        self.account.post(1);
    }

    /// Posts a packet that lies wholly in its slot, to a queue that is ready. `write` tells its length.
    pub(in crate::io::send) fn post_slot(&mut self, write: impl FnOnce(&mut [u8]) -> usize) {
        let slots = self.headers.as_mut().expect("it was made with headers");
        assert!(self.account.in_flight() < self.spec.depth);
        let (slot, mut header) = slots.next(&self.account, 0..1, 0);
        let len = write(slot);
        assert!(len <= slot.len());
        let payload = header;
        header.len = len as u32;
        let run = Run {
            header,
            header_stride: 0,
            payload,
            count: 1,
        };
        // SAFETY: as in `post`.
        unsafe { self.queue.post_run(&self.account, &run) };
        self.account.post(1);
    }

    /// Takes in the back end's news, and frees the buffers that it is done with.
    #[inline]
    pub(in crate::io::send) fn reap_buffers(&mut self) -> Option<Loss> {
        let loss = self.poll();
        self.free_buffers();
        loss
    }

    /// Gives up on the packets in flight, because of `error`.
    pub(in crate::io::send) fn abandon(&mut self, error: Error) -> Loss {
        let loss = self.queue.abandon(&mut self.account, error);
        self.free_buffers();
        loss
    }

    #[inline]
    fn free_buffers(&mut self) {
        while (self.held.closed.front()).is_some_and(|held| held.0 <= self.account.completed()) {
            self.held.closed.pop_front();
        }
    }
}
