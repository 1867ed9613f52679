//! The send queue's ring. Each work queue entry (WQE) starts on a basic block (WQEBB) of 64 bytes,
//! and may wrap round the ring's end. Its size (DS) is in segments of 16 bytes.

#![allow(unsafe_code)]

use super::avx2;
use super::segment::Segment;
use crate::backend::verbs::objects::QueueMemory;
use crate::backend::verbs::send_path::INLINE_LEN;
use crate::host::Avx2;
use crate::memory::barrier;
use crate::queue::{Run, Sge, Span};

const SEGMENT_SIZE: usize = size_of::<Segment>();
const DS_PER_WQEBB: u32 = 4;
const OPCODE_SEND: u8 = 0x0a;
/// An enhanced multi-packet send: each data segment is a frame.
const OPCODE_EMPW: u8 = 0x29;
const OPCODE_WAIT: u8 = 0x0f;
/// The opcode's modifier, and the condition, for a wait until the clock has passed a time.
const WAIT_ON_TIME: u64 = 2 << 56;
const CYCLIC_LESS: u64 = 5 << 32;
/// The bits of the time that are compared: eight seconds' worth.
const WAIT_MASK: u64 = (1 << 35) - 1;
/// As DPDK's. The DS field would allow 61.
const FRAMES_PER_EMPW: usize = 32;
/// The control segment, and an Ethernet segment without an inline header.
const LEADING_SEGMENTS: u32 = 2;
/// In the control segment.
const OPCODE_OFFSET: usize = 3;
const DS_OFFSET: usize = 7;
const FM_CE_SE_OFFSET: usize = 11;
const CQ_UPDATE: u8 = 0x08;
/// In the Ethernet segment.
const COMPUTE_IP_AND_UDP_CHECKSUMS: u64 = 0xc0 << 24;
const INLINE_LEN_OFFSET: usize = 12;
/// In the length that comes before copied bytes.
const INLINE_SEG: u32 = 1 << 31;
const COPIED_LEN_SIZE: usize = 4;

/// The frame's first bytes, for a card that needs them in the Ethernet segment.
pub(super) type InlineHeader<'a> = Option<&'a [u8; INLINE_LEN]>;

#[derive(Clone, Copy)]
pub(super) struct SendRing {
    segments: *mut Segment,
    segment_mask: u32,
    dbrec: *mut u32,
    bf_reg: *mut u64,
    qpn: u32,
    /// WQEBBs written, modulo 2^32.
    posted: u32,
    /// The first WQEBB of the last WQE.
    last: u32,
    avx2: Option<Avx2>,
}

/// The Ethernet segment's first word.
#[inline(always)]
fn offloads(checksums: bool) -> u64 {
    u64::from(checksums) * COMPUTE_IP_AND_UDP_CHECKSUMS
}

/// The Ethernet segment. The second unit belongs to it only with an inline header.
#[inline(always)]
fn ethernet(header: InlineHeader<'_>, checksums: bool) -> (Segment, Option<Segment>) {
    let offloads = offloads(checksums);
    let Some(&[first, second, rest @ ..]) = header else {
        return (Segment::from_words(offloads, 0), None);
    };
    let start = (INLINE_LEN as u64) << 16 | u64::from(u16::from_be_bytes([first, second]));
    (
        Segment::from_words(offloads, start),
        Some(Segment::from_bytes(rest)),
    )
}

/// What is left of the pieces after the inline header. No empty piece is.
#[inline(always)]
fn after(header: InlineHeader<'_>, pieces: &[Sge]) -> impl Iterator<Item = Sge> {
    let mut inlined = header.map_or(0, |_| INLINE_LEN as u32);
    pieces.iter().filter_map(move |&piece| {
        let skipped = inlined.min(piece.len);
        inlined -= skipped;
        (piece.len > skipped).then_some(Sge {
            address: piece.address + u64::from(skipped),
            len: piece.len - skipped,
            ..piece
        })
    })
}

impl SendRing {
    /// # Safety
    /// The memory stays valid and is this ring's alone, and its queue is ready to send.
    pub(super) unsafe fn new(memory: &QueueMemory) -> Option<Self> {
        // A completion names its WQE in 16 bits.
        (memory.count.is_power_of_two() && memory.count <= 1 << 16).then(|| Self {
            segments: memory.entries.cast(),
            segment_mask: memory.count * DS_PER_WQEBB - 1,
            dbrec: memory.record.wrapping_add(1),
            bf_reg: memory.register,
            qpn: memory.number,
            posted: 0,
            last: 0,
            avx2: None,
        })
    }

    pub(super) fn with(self, avx2: Option<Avx2>) -> Self {
        Self { avx2, ..self }
    }

    /// How many WQEs it surely holds, of up to `pieces` data segments or `copied` bytes each.
    pub(super) fn capacity(&self, has_header: bool, pieces: usize, copied: usize) -> usize {
        let copied = copied.saturating_sub(usize::from(has_header) * INLINE_LEN);
        let data = pieces.max((COPIED_LEN_SIZE + copied).div_ceil(SEGMENT_SIZE));
        let ds = 2 + usize::from(has_header) + data;
        (self.segment_mask as usize + 1) / ds.next_multiple_of(DS_PER_WQEBB as usize)
    }

    /// The inline length in the WQE at the start of the ring.
    pub(super) fn first_inline_len(&self) -> usize {
        let ethernet = self.segment(0, 1).cast::<u8>();
        // SAFETY: the field lies within the ring's first WQEBB, and the card only reads the ring.
        u16::from_be_bytes(unsafe { ethernet.add(INLINE_LEN_OFFSET).cast::<[u8; 2]>().read() })
            .into()
    }

    /// Starts from the top, as the card does after a reset.
    pub(super) fn rewind(&mut self) {
        (self.posted, self.last) = (0, 0);
    }

    /// The index that the next WQE will have.
    #[inline]
    pub(super) fn next_index(&self) -> u16 {
        self.posted as u16
    }

    /// Of a WQE that has not been written over: its frames, and the next one's index.
    pub(super) fn extent(&self, index: u16) -> (u64, u16) {
        // SAFETY: the segment is in the ring, which the card only reads.
        let control = unsafe { self.segment(index.into(), 0).cast::<[u8; 8]>().read() };
        let ds = u32::from(control[DS_OFFSET]);
        let frames = match control[OPCODE_OFFSET] {
            OPCODE_EMPW => ds - LEADING_SEGMENTS,
            OPCODE_WAIT => 0,
            _ => 1,
        };
        let wqebbs = ds.div_ceil(DS_PER_WQEBB);
        (frames.into(), index.wrapping_add(wqebbs as u16))
    }

    /// From the next WQE's first WQEBB to the ring's end.
    #[inline(always)]
    fn segments_until_end(&self) -> u32 {
        self.segment_mask + 1 - (self.posted.wrapping_mul(DS_PER_WQEBB) & self.segment_mask)
    }

    /// The first word of the next WQE.
    #[inline(always)]
    fn control(&self, opcode: u8, ds: u32) -> u64 {
        u64::from(self.posted & 0xffff) << 40
            | u64::from(opcode) << 32
            | u64::from(self.qpn << 8 | ds)
    }

    #[inline(always)]
    fn segment(&self, wqebb: u32, offset: u32) -> *mut Segment {
        let start = wqebb.wrapping_mul(DS_PER_WQEBB) & self.segment_mask;
        // Only a later WQEBB can lie past the ring's end.
        match offset {
            ..DS_PER_WQEBB => {
                (self.segments.wrapping_add(start as usize)).wrapping_add(offset as usize)
            }
            _ => self
                .segments
                .wrapping_add(((start + offset) & self.segment_mask) as usize),
        }
    }

    /// Adds a segment to the next WQE, which has `ds` so far.
    ///
    /// # Safety
    /// The WQEBB that it falls in has completed.
    #[inline(always)]
    unsafe fn append(&self, ds: &mut u32, segment: Segment) {
        // SAFETY: the address is masked to the ring, and the caller vouches for the WQEBB.
        unsafe { self.segment(self.posted, *ds).write(segment) };
        *ds += 1;
    }

    /// Begins the next WQE, and tells its size so far.
    ///
    /// # Safety
    /// Its first WQEBB has completed.
    #[inline(always)]
    unsafe fn begin(&self, (first, second): (Segment, Option<Segment>)) -> u32 {
        let mut ds = 1;
        // SAFETY: both segments are in the first WQEBB.
        unsafe {
            self.append(&mut ds, first);
            if let Some(second) = second {
                self.append(&mut ds, second);
            }
        }
        ds
    }

    /// Writes the control segment, which asks for no completion.
    ///
    /// # Safety
    /// As for `begin`.
    #[inline(always)]
    unsafe fn finish(&mut self, opcode: u8, ds: u32) {
        let (wqebb, control) = (self.posted, self.control(opcode, ds));
        // SAFETY: the segment is in the first WQEBB.
        unsafe { self.append(&mut 0, Segment::from_words(control, 0)) };
        self.last = wqebb;
        self.posted = wqebb.wrapping_add(ds.div_ceil(DS_PER_WQEBB));
    }

    /// Writes a WQE that sends the pieces as one frame, which starts with `header`.
    ///
    /// # Safety
    /// The WQEBBs that it takes have completed, and the pieces stay unchanged until it has.
    #[inline(always)]
    pub(super) unsafe fn post(
        &mut self,
        header: InlineHeader<'_>,
        pieces: &[Sge],
        checksums: bool,
    ) {
        // SAFETY: the caller vouches for the WQEBBs.
        unsafe {
            let mut ds = self.begin(ethernet(header, checksums));
            after(header, pieces).for_each(|piece| self.append(&mut ds, Segment::data(piece)));
            self.finish(OPCODE_SEND, ds);
        }
    }

    /// Writes a WQE that holds back all after it until `time`, in nanoseconds on the card's clock.
    ///
    /// # Safety
    /// The WQEBB that it takes has completed.
    pub(super) unsafe fn post_wait(&mut self, time: u64) {
        let time = (time / 1_000_000_000) << 32 | (time % 1_000_000_000);
        let control = WAIT_ON_TIME | self.control(OPCODE_WAIT, 3);
        let mut ds = 0;
        for (first, second) in [(control, 0), (CYCLIC_LESS, 0), (time, WAIT_MASK)] {
            // SAFETY: the caller vouches for the WQEBB.
            unsafe { self.append(&mut ds, Segment::from_words(first, second)) };
        }
        (self.last, self.posted) = (self.posted, self.posted.wrapping_add(1));
    }

    /// As `post`, but the WQE holds a copy of the pieces.
    ///
    /// # Safety
    /// The WQEBBs that it takes have completed, and the pieces can be read.
    #[inline]
    pub(super) unsafe fn post_inline(
        &mut self,
        header: InlineHeader<'_>,
        pieces: &[Sge],
        checksums: bool,
    ) {
        let (ring, ring_len) = (
            self.segments.cast::<u8>(),
            (self.segment_mask as usize + 1) * SEGMENT_SIZE,
        );
        // SAFETY: each copy is cut at the ring's end, and the caller vouches for the rest.
        unsafe {
            let mut ds = self.begin(ethernet(header, checksums));
            let data = self.segment(self.posted, ds).cast::<u8>();
            let start = data.offset_from_unsigned(ring) + COPIED_LEN_SIZE;
            let mut len = 0;
            for piece in after(header, pieces) {
                let (bytes, at) = (piece.bytes(), (start + len) & (ring_len - 1));
                let (front, back) = bytes.split_at(bytes.len().min(ring_len - at));
                ring.add(at)
                    .copy_from_nonoverlapping(front.as_ptr(), front.len());
                ring.copy_from_nonoverlapping(back.as_ptr(), back.len());
                len += bytes.len();
            }
            if len > 0 {
                data.cast::<u32>().write((INLINE_SEG | len as u32).to_be());
                ds += (COPIED_LEN_SIZE + len).div_ceil(SEGMENT_SIZE) as u32;
            }
            self.finish(OPCODE_SEND, ds);
        }
    }

    /// As `post` for each packet of the run. Their headers are longer than `header`, and all start
    /// with it.
    ///
    /// # Safety
    /// As for `post`.
    #[inline(always)]
    pub(super) unsafe fn post_run(
        &mut self,
        header: InlineHeader<'_>,
        mut run: Run,
        checksums: bool,
    ) {
        if run.payload.len == 0 {
            // SAFETY: the caller vouches for it.
            return (run.packets())
                .for_each(|pieces| unsafe { self.post(header, &pieces, checksums) });
        }
        let inlined = header.map_or(0, |_| INLINE_LEN as u32);
        run.header.address += u64::from(inlined);
        run.header.len -= inlined;
        // SAFETY: the caller vouches for it.
        unsafe {
            match (self.avx2, header) {
                (Some(avx2), None) => self.post_run_by_vectors(avx2, run, checksums),
                _ => self.post_pairs(header, run.packets(), checksums),
            }
        }
    }

    /// As `post` for frames that are `header` and then two pieces, neither of them empty.
    ///
    /// # Safety
    /// As for `post`.
    #[inline(always)]
    pub(super) unsafe fn post_pairs(
        &mut self,
        header: InlineHeader<'_>,
        pairs: impl Iterator<Item = [Sge; 2]>,
        checksums: bool,
    ) {
        // A copy, which the compiler knows that the writes below cannot change.
        let mut ring = *self;
        let ethernet = ethernet(header, checksums);
        for [first, second] in pairs {
            // SAFETY: the caller vouches for the WQEBBs.
            unsafe {
                let mut ds = ring.begin(ethernet);
                ring.append(&mut ds, Segment::data(first));
                ring.append(&mut ds, Segment::data(second));
                ring.finish(OPCODE_SEND, ds);
            }
        }
        *self = ring;
    }

    /// # Safety
    /// As for `post`.
    #[inline(always)]
    unsafe fn post_run_by_vectors(&mut self, avx2: Avx2, mut run: Run, checksums: bool) {
        let steps = (run.header_stride as u64, u64::from(run.payload.len));
        while run.count > 0 {
            let count = (run.count as u32).min(self.segments_until_end() / DS_PER_WQEBB);
            let control = self.control(OPCODE_SEND, DS_PER_WQEBB);
            let (at, front) = (
                self.segment(self.posted, 0),
                [control, 0, offloads(checksums), 0],
            );
            let columns = [(run.header, steps.0), (run.payload, steps.1)];
            // SAFETY: the WQEBBs end with the ring, and the caller vouches for them.
            unsafe { avx2::write_gathers(avx2, at, count as usize, front, columns) };
            self.posted = self.posted.wrapping_add(count);
            self.last = self.posted.wrapping_sub(1);
            run.header.address += u64::from(count) * steps.0;
            run.payload.address += u64::from(count) * steps.1;
            run.count -= count as usize;
        }
    }

    /// The frames that the next multi-packet WQE can take. It does not wrap, so that its
    /// data segments lie in a row.
    #[inline(always)]
    pub(super) fn room_in_one(&self) -> usize {
        FRAMES_PER_EMPW.min((self.segments_until_end() - LEADING_SEGMENTS) as usize)
    }

    /// # Safety
    /// As for `post`. The card has eMPW, there is room in one WQE, and no frame is empty.
    #[inline(always)]
    pub(super) unsafe fn post_in_one(&mut self, frames: &[Span], lkey: u32, checksums: bool) {
        // SAFETY: the segments end with the ring, and the caller vouches for their WQEBBs.
        unsafe {
            let ds = self.begin(ethernet(None, checksums));
            let at = self.segment(self.posted, ds);
            let done = (self.avx2).map_or(0, |avx2| avx2::write_spans(avx2, at, frames, lkey));
            for (nth, frame) in (done..).zip(&frames[done..]) {
                at.add(nth).write(Segment::data(frame.sge(lkey)));
            }
            self.finish(OPCODE_EMPW, ds + frames.len() as u32);
        }
    }

    /// # Safety
    /// As for `post_in_one`, with any number of frames.
    #[inline(always)]
    pub(super) unsafe fn post_many(&mut self, mut frames: &[Span], lkey: u32, checksums: bool) {
        while !frames.is_empty() {
            let (now, rest) = frames.split_at(frames.len().min(self.room_in_one()));
            // SAFETY: the caller vouches for it.
            unsafe { self.post_in_one(now, lkey, checksums) };
            frames = rest;
        }
    }

    /// Asks for a completion of the last WQE, which vouches for all before it. Returns the
    /// index that the completion will name.
    ///
    /// # Safety
    /// There is a WQE that the doorbell has not been rung for.
    #[inline]
    pub(super) unsafe fn signal_last(&mut self) -> u16 {
        let control = self.segment(self.last, 0).cast::<u8>();
        // SAFETY: the WQE is in the ring, and the card does not know of it yet.
        unsafe { control.add(FM_CE_SE_OFFSET).write(CQ_UPDATE) };
        self.last as u16
    }

    /// # Safety
    /// There is a WQE that the doorbell has not been rung for.
    #[inline(always)]
    pub(super) unsafe fn ring_doorbell(&mut self) {
        // The card may read WQEs, headers and payloads as soon as it sees the new count.
        barrier::to_device();
        // SAFETY: the record and the register are valid, and the last WQE is in the ring.
        unsafe {
            self.dbrec.write_volatile((self.posted & 0xffff).to_be());
            // The card reads the count when the register is written, so the count comes first.
            barrier::around_register();
            let start = self.segment(self.last, 0).cast::<u64>().read();
            self.bf_reg.write_volatile(start);
        }
        // Otherwise the write could wait in the CPU's write-combining buffer.
        barrier::around_register();
    }
}
