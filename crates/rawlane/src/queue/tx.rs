//! A back end's send queue, and the account of its packets.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::time::Duration;
use std::{ptr, slice};

use super::{Loss, SendFailure, Sge, Span};
use crate::error::{Error, Result};

/// What a send queue is made for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SendSpec {
    /// Packets in flight.
    pub depth: usize,
    /// In one packet.
    pub pieces: usize,
    /// The longest frame that is copied into its descriptor.
    pub inline_len: usize,
    /// Whether the card computes the IP and UDP checksums.
    pub checksums: bool,
    /// In bits a second, of whole frames.
    pub rate_limit: Option<u64>,
    /// Whether the card is to hold packets until their times.
    pub card_timing: bool,
    /// Whether a socket sends the frames as they are, and not their UDP payloads.
    pub is_raw: bool,
    /// These three are for a socket, which writes the headers itself.
    pub ttl: Option<u8>,
    pub dscp: u8,
    pub source_port: Option<u16>,
}

impl Default for SendSpec {
    fn default() -> Self {
        Self {
            depth: 1024,
            pieces: 4,
            inline_len: 0,
            checksums: false,
            rate_limit: None,
            card_timing: false,
            is_raw: false,
            ttl: None,
            dscp: 0,
            source_port: None,
        }
    }
}

impl SendSpec {
    /// With card timing, each packet may have a wait before it.
    pub(crate) fn descriptors(&self) -> usize {
        self.depth * (1 + usize::from(self.card_timing))
    }
}

/// Packets whose headers lie at equal distances, and whose payloads lie back to back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Run {
    pub header: Sge,
    pub header_stride: usize,
    /// It may be empty.
    pub payload: Sge,
    pub count: usize,
}

impl Run {
    #[inline(always)]
    pub(crate) fn packets(mut self) -> impl Iterator<Item = [Sge; 2]> {
        (0..self.count).map(move |_| {
            let packet = [self.header, self.payload];
            self.header.address += self.header_stride as u64;
            self.payload.address += u64::from(self.payload.len);
            packet
        })
    }
}

/// Packets whose headers lie at equal distances, and whose payloads lie anywhere under one lkey.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Datagrams<'a> {
    pub header: Sge,
    pub header_stride: usize,
    pub payloads: &'a [Span],
    pub lkey: u32,
}

impl Datagrams<'_> {
    #[inline(always)]
    pub(crate) fn packets(mut self) -> impl ExactSizeIterator<Item = [Sge; 2]> {
        self.payloads.iter().map(move |payload| {
            let header = self.header;
            self.header.address += self.header_stride as u64;
            [header, payload.sge(self.lkey)]
        })
    }
}

/// Packets of any shape. Each has a row of `width` SGEs, and uses the first so many.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub sges: &'a [Sge],
    pub width: usize,
    pub used: &'a [usize],
    /// Whether their bytes are to be copied at once, so that they need no lkeys.
    pub is_inline: bool,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub(crate) fn packets(self) -> impl ExactSizeIterator<Item = &'a [Sge]> {
        let rows = self.sges.chunks_exact(self.width);
        rows.zip(self.used).map(|(row, &used)| &row[..used])
    }
}

impl Span {
    #[inline(always)]
    pub(crate) fn sge(self, lkey: u32) -> Sge {
        let (address, len) = (self.address, self.len as u32);
        Sge { address, len, lkey }
    }
}

impl Sge {
    /// # Safety
    /// It was made from bytes of this process, which stay unchanged while the result is used.
    #[inline(always)]
    pub(crate) unsafe fn bytes<'a>(self) -> &'a [u8] {
        let start = ptr::with_exposed_provenance(self.address as usize);
        // SAFETY: the caller vouches for it.
        unsafe { slice::from_raw_parts(start, self.len as usize) }
    }
}

/// How far a queue's packets have come. They are numbered from 0, and each count is at least the next.
#[derive(Debug, Default)]
pub(crate) struct TxAccount {
    posted: u64,
    rung: u64,
    completed: u64,
}

impl TxAccount {
    /// The number that the next packet will have.
    #[inline(always)]
    pub(crate) fn posted(&self) -> u64 {
        self.posted
    }

    /// The doorbell has been rung for every packet before this one.
    #[inline(always)]
    pub(crate) fn rung(&self) -> u64 {
        self.rung
    }

    /// The back end is done with every packet before this one, whether it was sent or not.
    #[inline(always)]
    pub(crate) fn completed(&self) -> u64 {
        self.completed
    }

    #[inline(always)]
    pub(crate) fn in_flight(&self) -> usize {
        (self.posted - self.completed) as usize
    }

    #[inline(always)]
    pub(crate) fn unrung(&self) -> usize {
        (self.posted - self.rung) as usize
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, count: usize) {
        self.posted += count as u64;
    }

    #[inline(always)]
    pub(crate) fn ring(&mut self) {
        self.rung = self.posted;
    }

    /// So many more were sent.
    #[inline(always)]
    pub(crate) fn complete(&mut self, count: u64) {
        self.completed += count;
        debug_assert!(self.completed <= self.rung);
    }

    /// Fails all that are in flight, which nothing reads any more.
    pub(crate) fn write_off(&mut self, first: SendFailure, error: Error) -> Loss {
        let packets = self.completed..self.posted;
        (self.rung, self.completed) = (self.posted, self.posted);
        Loss::new(packets, first, error)
    }
}

/// A back end's send queue. It is called once for many packets, and always with the same account.
/// It does not hold what packets point to.
///
/// The methods that post are unsafe for the same reasons, which their callers vouch for:
///
/// - The queue is ready. The packets, and the number in flight with them, are within its spec.
/// - Their bytes stay unchanged, and their lkeys valid, until they are completed.
/// - They are added to the account next.
/// - For a socket, the first SGE of each starts with the headers of UDP.
pub(crate) trait TxQueue: AsFd + Send {
    fn min_frame_len(&self) -> usize;

    /// The port that datagrams leave from, if that is a socket's choice.
    fn source_port(&self, _is_ipv6: bool) -> Option<Result<u16>> {
        None
    }

    /// Whether packets may be posted, as of the last [`reap`](Self::reap).
    fn check_ready(&self) -> Result<()>;

    /// Whether they may be, and `reap` would find nothing. `false` is always allowed.
    fn is_ready_and_quiet(&mut self) -> bool {
        false
    }

    /// Whether it can ever send again.
    fn check_alive(&self) -> Result<()> {
        Ok(())
    }

    /// Holds the next packet, and all after it, until `time` in nanoseconds since 1970. Only a
    /// queue that keeps time itself is asked to. The packet is posted next.
    unsafe fn hold_until(&mut self, _account: &TxAccount, _time: u64) {}

    unsafe fn post_rows(&mut self, account: &TxAccount, rows: &Rows<'_>);

    /// The run is not empty, and its Ethernet and IP headers start alike.
    unsafe fn post_run(&mut self, account: &TxAccount, run: &Run);

    /// No payload is empty.
    unsafe fn post_datagrams(&mut self, account: &TxAccount, datagrams: &Datagrams<'_>);

    /// Posts frames of one piece, none of them empty. It may ring the doorbell too, and tells if it has.
    unsafe fn post_spans(&mut self, account: &TxAccount, frames: &[Span], lkey: u32) -> bool;

    /// Sends what was posted.
    ///
    /// # Safety
    /// A packet has been posted since the last doorbell, and the account has it as rung.
    unsafe fn ring_doorbell(&mut self, account: &TxAccount);

    /// Takes in the news. Packets that it completes were sent, unless the loss has them.
    fn reap(&mut self, account: &mut TxAccount) -> Option<Loss>;

    /// Fails the packets in flight because of `error`. They stay if the card cannot be stopped.
    fn abandon(&mut self, account: &mut TxAccount, error: Error) -> Loss;

    /// Makes the descriptor readable at the next news. `false` if there is some, or may be at any time.
    fn arm(&mut self, account: &TxAccount) -> Result<bool>;

    /// Sleeps until there may be news.
    fn wait(&mut self, account: &TxAccount, timeout: Duration) -> Result<()>;
}
