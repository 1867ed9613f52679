//! Batches of frames from AF_XDP sockets (XSKs): where the kernel put them, or else copied and made whole.

#![allow(unsafe_code)]

use std::slice;
use std::sync::Arc;
use std::time::SystemTime;

use super::ring::{Descriptor, Ring};
use super::{Port, RxSockets};
use crate::error::Result;
use crate::memory::{Chunk, Extra, Filled, Pattern, Record, Region, Summary, Table};
use crate::queue::{LaneOptions, Link, MAX_BATCH, Rule};

/// Few enough that jumbo frames are still in the cache when they are read.
const COPIED_BATCH: usize = 16;

pub(crate) struct Reader {
    port: Arc<Port>,
    /// The port's memory, with a slot for each byte.
    memory: Chunk,
    /// For frames that came in pieces, or that a pattern deals out.
    copies: (Chunk, Arc<Table>),
    pattern_len: usize,
    ring: Option<usize>,
    max_frame_len: usize,
    timestamps: bool,
    records: Vec<Record>,
    is_copied: bool,
    /// The descriptors behind the batch, which stay in their ring until it ends.
    taken: usize,
    queue: usize,
    pub too_long: u64,
}

impl Reader {
    pub(crate) fn new(device: &Link, options: &LaneOptions) -> Result<Self> {
        let max_frame_len = options.frame_len_on(device)?;
        let ring = (!options.is_ring_unasked).then_some(options.ring);
        let port = Port::for_receiving(device, ring)?;
        Ok(Self {
            memory: Chunk::whole(&Table::of_bytes(Arc::clone(&port.region))),
            copies: room_for_copies(&options.pattern, max_frame_len)?,
            pattern_len: options.pattern.len(),
            port,
            ring,
            max_frame_len,
            timestamps: options.timestamps,
            records: Vec::with_capacity(MAX_BATCH),
            is_copied: false,
            taken: 0,
            queue: 0,
            too_long: 0,
        })
    }

    /// The sockets of `count` lanes, which share the rules' frames by sender.
    pub(crate) fn open_sockets(
        &self,
        device: &Link,
        rules: &[Rule],
        count: usize,
    ) -> Result<Vec<RxSockets>> {
        let (entries, _) = self.port.plan.ring_for(self.ring, device.max_frame_len());
        RxSockets::open(device, &self.port, rules, entries, count)
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    pub(crate) fn warnings(&self, device: &Link) -> Vec<String> {
        self.port.warnings(self.ring, device.max_frame_len())
    }

    /// The pattern is within the longest frame.
    pub(crate) fn set_pattern(&mut self, pattern: &Pattern) -> Result<()> {
        self.records.clear();
        self.copies = room_for_copies(pattern, self.max_frame_len)?;
        self.pattern_len = pattern.len();
        Ok(())
    }

    /// Takes a batch from the socket whose turn it is, and tells whether it did. The last
    /// batch must have been released.
    #[inline]
    pub(crate) fn read(&mut self, xsks: &mut RxSockets) -> bool {
        assert_eq!(self.taken, 0);
        for _ in 0..=xsks.rings.len() {
            let rings = &xsks.rings;
            let Some((queue, most)) = xsks.turns.next(|queue| rings[queue].available()) else {
                break;
            };
            self.queue = queue;
            let (ring, available) = (&rings[queue], rings[queue].available());
            if available == 0 {
                xsks.turns.note_taken(queue, 0);
                continue;
            }
            self.is_copied = self.pattern_len > 0 || ring.peek(0).is_continued();
            match self.is_copied {
                true => self.copy(ring, available, most),
                false => self.list(ring, available.min(most)),
            }
            xsks.turns.note_taken(self.queue, self.taken);
            if !self.records.is_empty() {
                if self.timestamps {
                    self.stamp();
                }
                xsks.lent_to = Some(self.identity());
                return true;
            }
            self.release(xsks);
        }
        false
    }

    #[inline]
    fn list(&mut self, ring: &Ring<Descriptor>, available: usize) {
        while self.taken < available.min(MAX_BATCH) {
            let descriptor = ring.peek(self.taken);
            if descriptor.is_continued() {
                break;
            }
            self.taken += 1;
            self.record(descriptor.address as usize, descriptor.len as usize);
        }
    }

    #[inline]
    fn record(&mut self, slot: usize, len: usize) {
        if len > self.max_frame_len {
            self.too_long += 1;
            return;
        }
        self.records.push(Record {
            slot: slot as u32,
            summary: Summary::new(len as u32, false),
            time: 0,
        });
    }

    fn copy(&mut self, ring: &Ring<Descriptor>, available: usize, most: usize) {
        while self.records.len() < COPIED_BATCH.min(most)
            && let Some(last) = (self.taken..available).find(|&at| !ring.peek(at).is_continued())
        {
            let pieces = (self.taken..=last).map(|at| ring.peek(at));
            let len = pieces.clone().map(|piece| piece.len as usize).sum();
            let slot = self.records.len();
            let bytes = pieces.map(|Descriptor { address, len, .. }| {
                let start = self.port.region.at(address as usize, len as usize);
                // SAFETY: the kernel has handed the chunk over, and gets it back only in `release`.
                unsafe { slice::from_raw_parts(start.cast_const(), len as usize) }
            });
            // SAFETY: the table is ours alone, and the last batch's borrow of it has ended.
            let rows = (self.copies.1.pieces(slot, 0)).map(|row| unsafe { &mut *row });
            deal(bytes, rows, self.pattern_len.saturating_sub(len));
            self.record(slot, len);
            self.taken = last + 1;
        }
    }

    /// A descriptor has no time of its own.
    fn stamp(&mut self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        (self.records.iter_mut()).for_each(|record| record.time = now.as_nanos() as u64);
    }

    /// Ends the batch, which came from `xsks`.
    #[inline]
    pub(crate) fn release(&mut self, xsks: &mut RxSockets) {
        self.records.clear();
        xsks.lent_to = None;
        let ring = &mut xsks.rings[self.queue];
        let addresses = (0..self.taken).map(|ahead| ring.peek(ahead).address);
        (self.port).recycle(self.queue, addresses, &xsks.sockets.0[self.queue]);
        ring.consume(std::mem::take(&mut self.taken));
    }

    /// Tells this reader from any other.
    #[inline]
    fn identity(&self) -> usize {
        self.records.as_ptr().addr()
    }

    /// The batch, which came from `xsks`. Borrowing those keeps them from being purged or dropped.
    #[inline]
    pub(crate) fn batch<'a>(&'a self, xsks: &'a RxSockets) -> Filled<'a> {
        assert!(xsks.lent_to == Some(self.identity()));
        let chunk = if self.is_copied {
            &self.copies.0
        } else {
            &self.memory
        };
        // SAFETY: the frames are ours until `release`, which clears the records. Since they may
        // not be shared, no holder outlives that.
        unsafe { Filled::new(chunk, &self.records, false) }
    }
}

fn room_for_copies(pattern: &Pattern, max_frame_len: usize) -> Result<(Chunk, Arc<Table>)> {
    let rest = Extra::Rest {
        len: max_frame_len - pattern.len(),
    };
    let (once, each) = Table::size(pattern, rest);
    let region = Arc::new(Region::new(once + COPIED_BATCH * each)?);
    let table = Arc::new(Table::new(region, COPIED_BATCH, pattern, rest));
    Ok((Chunk::whole(&table), table))
}

/// Copies the pieces, and then so many zeros, into the rows, for as far as those reach.
fn deal<'a>(
    pieces: impl Iterator<Item = &'a [u8]>,
    mut rows: impl Iterator<Item = &'a mut [u8]>,
    zeros: usize,
) {
    let mut row = &mut [][..];
    let padding = std::iter::repeat_n(&[0][..], zeros);
    for mut piece in pieces.chain(padding) {
        while !piece.is_empty() {
            if row.is_empty() {
                let Some(next) = rows.next() else { return };
                row = next;
            }
            let (front, rest) = row.split_at_mut(piece.len().min(row.len()));
            front.copy_from_slice(&piece[..front.len()]);
            (piece, row) = (&piece[front.len()..], rest);
        }
    }
}
