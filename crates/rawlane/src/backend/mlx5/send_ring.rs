//! The ring of send descriptors. Each starts on a 64-byte block and may wrap round the ring's end.

#![allow(unsafe_code)]

use super::segment::Segment;
use crate::backend::card::Pointer;
use crate::backend::verbs::QueueMemory;
use crate::memory::barrier;

/// How much of a frame older cards need inside the descriptor: Ethernet and one VLAN tag.
pub(super) const INLINE_LEN: usize = 18;

const SEGMENTS_PER_BLOCK: u32 = 4;
const OPCODE_SEND: u64 = 0x0a;
/// In the control segment.
const FLAGS_OFFSET: usize = 11;
const FLAG_COMPLETION: u8 = 0x08;
/// In the Ethernet segment.
const COMPUTE_IP_AND_UDP_CHECKSUMS: u64 = 0xc0 << 24;
const INLINE_LEN_OFFSET: usize = 12;

#[derive(Clone, Copy)]
pub(super) struct SendRing {
    segments: *mut Segment,
    segment_mask: u32,
    record: *mut u32,
    register: *mut u64,
    number: u32,
    /// Blocks written, modulo 2^32.
    posted: u32,
    /// The first block of the last descriptor.
    last: u32,
}

impl SendRing {
    /// # Safety
    /// The memory stays valid and is this ring's alone, and its queue is ready to send.
    pub(super) unsafe fn new(memory: &QueueMemory) -> Option<Self> {
        memory.count.is_power_of_two().then_some(Self {
            segments: memory.entries.cast(),
            segment_mask: (memory.count * SEGMENTS_PER_BLOCK).wrapping_sub(1),
            record: memory.record.wrapping_add(1),
            register: memory.register,
            number: memory.number,
            posted: 0,
            last: 0,
        })
    }

    pub(super) fn blocks(&self) -> u32 {
        (self.segment_mask + 1) / SEGMENTS_PER_BLOCK
    }

    /// The inline length in the descriptor at the start of the ring.
    pub(super) fn first_inline_len(&self) -> usize {
        let ethernet = self.segment(0, 1).cast::<u8>();
        // SAFETY: the field lies within the ring's first block, and the card only reads the ring.
        u16::from_be_bytes(unsafe { ethernet.add(INLINE_LEN_OFFSET).cast::<[u8; 2]>().read() })
            .into()
    }

    #[inline(always)]
    fn segment(&self, block: u32, offset: u32) -> *mut Segment {
        let start = block.wrapping_mul(SEGMENTS_PER_BLOCK) & self.segment_mask;
        // Only a later block can lie past the ring's end.
        let index = match offset {
            ..SEGMENTS_PER_BLOCK => start as usize + offset as usize,
            _ => ((start + offset) & self.segment_mask) as usize,
        };
        self.segments.wrapping_add(index)
    }

    /// Writes a descriptor that sends the pieces as one frame, and asks for no completion.
    /// `inline` is a copy of the frame's first bytes, which the pointers then leave out.
    ///
    /// # Safety
    /// The blocks that it takes have completed, and the pieces stay unchanged until it has.
    #[inline(always)]
    pub(super) unsafe fn post(
        &mut self,
        inline: Option<&[u8; INLINE_LEN]>,
        pieces: &[Pointer],
        checksums: bool,
    ) {
        let block = self.posted;
        let mut size = 1;
        let mut append = |segment| {
            // SAFETY: the address is masked to the ring, and the caller vouches for the block.
            unsafe { self.segment(block, size).write(segment) };
            size += 1;
        };
        let offloads = u64::from(checksums) * COMPUTE_IP_AND_UDP_CHECKSUMS;
        let mut inlined = 0;
        if let Some(&[first, second, rest @ ..]) = inline {
            let start = (INLINE_LEN as u64) << 16 | u64::from(u16::from_be_bytes([first, second]));
            append(Segment::from_words(offloads, start));
            append(Segment::from_bytes(rest));
            inlined = INLINE_LEN as u32;
        } else {
            append(Segment::from_words(offloads, 0));
        }
        for &piece in pieces {
            let skipped = inlined.min(piece.len);
            inlined -= skipped;
            if piece.len > skipped {
                let rest = Pointer {
                    address: piece.address + u64::from(skipped),
                    len: piece.len - skipped,
                    ..piece
                };
                append(Segment::pointer(rest));
            }
        }
        let control = u64::from(block & 0xffff) << 40
            | OPCODE_SEND << 32
            | u64::from(self.number << 8 | size);
        // SAFETY: as above.
        unsafe {
            self.segment(block, 0)
                .write(Segment::from_words(control, 0))
        };
        self.last = block;
        self.posted = block.wrapping_add(size.div_ceil(SEGMENTS_PER_BLOCK));
    }

    /// Asks for a completion of the last descriptor, which vouches for all before it. Returns the
    /// index that the completion will name.
    ///
    /// # Safety
    /// There is a descriptor that the doorbell has not announced.
    #[inline]
    pub(super) unsafe fn signal_last(&mut self) -> u16 {
        let control = self.segment(self.last, 0).cast::<u8>();
        // SAFETY: the descriptor is in the ring, and the card does not know of it yet.
        unsafe { control.add(FLAGS_OFFSET).write(FLAG_COMPLETION) };
        self.last as u16
    }

    /// # Safety
    /// There is a descriptor that the doorbell has not announced.
    #[inline]
    pub(super) unsafe fn ring_doorbell(&mut self) {
        // The card may read descriptors, headers and payloads as soon as it sees the new count.
        barrier::to_device();
        // SAFETY: the record and the register are valid, and the last descriptor is in the ring.
        unsafe {
            self.record.write_volatile((self.posted & 0xffff).to_be());
            // The card reads the count when the register is written, so the count comes first.
            barrier::around_register();
            let start = self.segment(self.last, 0).cast::<u64>().read();
            self.register.write_volatile(start);
        }
        // Otherwise the write could wait in the CPU's write-combining buffer.
        barrier::around_register();
    }
}
