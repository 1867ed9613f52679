//! The ring of completions that the card writes.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use crate::backend::verbs::{CompletionQueue, CompletionRingMemory};
use crate::memory::barrier;
use crate::{Error, Result};

const ENTRY_SIZE: usize = 64;
/// Offsets in an entry.
const CHECKS: usize = 28;
const BYTE_COUNT: usize = 44;
const VENDOR_SYNDROME: usize = 54;
const SYNDROME: usize = 55;
const DESCRIPTOR_INDEX: usize = 60;
const OPCODE_AND_OWNER: usize = 63;

const OPCODE_SENT: u8 = 0;
const OPCODE_RECEIVED: u8 = 2;
/// What every entry starts as, so that the owner bit alone cannot mislead on the first lap.
const OPCODE_INVALID: u8 = 15;
const OWNER_BIT: u8 = 0x01;
const SOLICITED_BIT: u8 = 0x02;

/// The first byte of the checks.
const IP_AND_UDP_CHECKSUMS_GOOD: u8 = 0x06;
/// The second: IPv4 and UDP, with no stripped tag, no IP options and no fragment.
const PLAIN_UDP_IN_IPV4: u8 = 0x28;

const SYNDROME_LENGTH: u8 = 0x01;
const SYNDROME_PROTECTION: u8 = 0x04;
const SYNDROME_FLUSHED: u8 = 0x05;

const INDEX_MASK: u32 = 0xff_ffff;
const ARM_REGISTER: usize = 0x20;

/// A completion that the card has finished writing and that has not been consumed.
#[derive(Clone, Copy)]
pub(super) struct Entry(*const u8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Done,
    /// The frame did not fit. Its descriptor is used up, and the queue carries on.
    TooLong,
    Flushed,
    Failed,
}

impl Entry {
    #[inline(always)]
    fn field<const N: usize>(self, offset: usize) -> [u8; N] {
        debug_assert!(offset + N <= ENTRY_SIZE);
        // SAFETY: the field is in the entry, which the card leaves alone until it is released.
        unsafe { self.0.add(offset).cast::<[u8; N]>().read() }
    }

    #[inline(always)]
    pub(super) fn status(self) -> Status {
        match (
            self.field::<1>(OPCODE_AND_OWNER)[0] >> 4,
            self.field(SYNDROME),
        ) {
            (OPCODE_SENT | OPCODE_RECEIVED, _) => Status::Done,
            (_, [SYNDROME_LENGTH]) => Status::TooLong,
            (_, [SYNDROME_FLUSHED]) => Status::Flushed,
            _ => Status::Failed,
        }
    }

    #[inline(always)]
    pub(super) fn frame_len(self) -> u32 {
        u32::from_be_bytes(self.field(BYTE_COUNT))
    }

    /// Whether the card found UDP in IPv4 without options, and both checksums good.
    #[inline(always)]
    pub(super) fn is_sound_udp(self) -> bool {
        let checks = u16::from_le_bytes(self.field(CHECKS));
        checks & u16::from_le_bytes([IP_AND_UDP_CHECKSUMS_GOOD, 0xff])
            == u16::from_le_bytes([IP_AND_UDP_CHECKSUMS_GOOD, PLAIN_UDP_IN_IPV4])
    }

    #[inline(always)]
    pub(super) fn descriptor_index(self) -> u16 {
        u16::from_be_bytes(self.field(DESCRIPTOR_INDEX))
    }

    #[cold]
    pub(super) fn error(self, queue: &str) -> Error {
        let [vendor_syndrome, syndrome] = self.field(VENDOR_SYNDROME);
        let cause = match syndrome {
            SYNDROME_LENGTH => "a frame was too long",
            SYNDROME_PROTECTION => "it was refused access to memory",
            SYNDROME_FLUSHED => "it was reset or removed",
            _ => "it met an error",
        };
        Error::device(format!(
            "the card stopped the {queue} queue at descriptor {}, because {cause} (syndrome \
             {syndrome:#04x}, vendor syndrome {vendor_syndrome:#04x}); `dmesg` may say more",
            self.descriptor_index()
        ))
    }
}

pub(super) struct CompletionRing {
    memory: CompletionRingMemory,
    /// Entries consumed, modulo 2^32.
    consumed: u32,
    /// Events received. The card ignores a request to arm that carries an old count.
    events: u32,
    is_armed: bool,
    queue: Arc<CompletionQueue>,
}

impl CompletionRing {
    /// Only one may be made of a queue.
    pub(super) fn new(queue: &Arc<CompletionQueue>) -> Result<Self> {
        Ok(Self {
            memory: queue.memory()?,
            consumed: 0,
            events: 0,
            is_armed: false,
            queue: Arc::clone(queue),
        })
    }

    /// The unconsumed entries as far as the ring's end, and the owner bit that they have when ready.
    #[inline(always)]
    fn lap(&self) -> (*const u8, usize, u8) {
        let count = self.memory.count;
        let index = self.consumed & (count - 1);
        let first = self
            .memory
            .entries
            .wrapping_add(index as usize * ENTRY_SIZE);
        let owner = u8::from(self.consumed & count != 0);
        (first, (count - index) as usize, owner)
    }

    /// The next entry, if it is ready. It is valid until [`Self::release`].
    #[inline]
    pub(super) fn peek(&self) -> Option<Entry> {
        let (entry, _, owner) = self.lap();
        // SAFETY: the entry is in the ring. The card writes this byte last.
        let flags = unsafe { entry.add(OPCODE_AND_OWNER).read_volatile() };
        (flags >> 4 != OPCODE_INVALID && flags & OWNER_BIT == owner).then(|| {
            // The rest of the entry and the packet are to be read only after this byte.
            barrier::from_device();
            Entry(entry)
        })
    }

    /// Up to `most` next entries that are ready and report a received frame.
    #[inline(always)]
    pub(super) fn received(&self, most: usize) -> impl Iterator<Item = Entry> + use<> {
        let (first, until_end, owner) = self.lap();
        let entry = move |index: usize| first.wrapping_add(index * ENTRY_SIZE);
        let ready = (0..most.min(until_end))
            // SAFETY: as in `peek`.
            .map(|index| unsafe { entry(index).add(OPCODE_AND_OWNER).read_volatile() })
            .take_while(|flags| flags & !SOLICITED_BIT == OPCODE_RECEIVED << 4 | owner)
            .count();
        // As in `peek`, once for them all.
        barrier::from_device();
        (0..ready).map(move |index| Entry(entry(index)))
    }

    #[inline(always)]
    pub(super) fn consumed(&self) -> u32 {
        self.consumed
    }

    #[inline(always)]
    pub(super) fn consume(&mut self, entries: usize) {
        self.consumed = self.consumed.wrapping_add(entries as u32);
    }

    /// Lets the card write over the consumed entries.
    #[inline]
    pub(super) fn release(&mut self) {
        barrier::before_reuse();
        // SAFETY: the record is valid, and its first word is the consumer index.
        unsafe {
            self.memory
                .record
                .write_volatile((self.consumed & INDEX_MASK).to_be())
        };
    }

    /// Sleeps until an entry may be ready.
    pub(super) fn wait(&mut self, timeout: Duration) -> Result<()> {
        if !self.is_armed {
            self.arm();
        }
        // An entry that came just before the arming need not raise an event.
        if self.peek().is_none() && self.queue.wait_for_event(timeout)? {
            self.events = self.events.wrapping_add(1);
            self.is_armed = false;
        }
        Ok(())
    }

    /// Asks for one event at the next entry. `ibv_req_notify_cq` would use libmlx5's stale index.
    fn arm(&mut self) {
        let request = (self.events & 3) << 28 | self.consumed & INDEX_MASK;
        let doorbell = u64::from(request) << 32 | u64::from(self.memory.number);
        // SAFETY: the record's second word and this register exist for arming.
        unsafe {
            self.memory.record.add(1).write_volatile(request.to_be());
            // The card may read the record as soon as the register is written.
            barrier::around_register();
            let register = self.memory.registers.add(ARM_REGISTER).cast::<u64>();
            register.write_volatile(doorbell.to_be());
        }
        // Otherwise the write could wait in the CPU's write-combining buffer while we sleep.
        barrier::around_register();
        self.is_armed = true;
    }
}
