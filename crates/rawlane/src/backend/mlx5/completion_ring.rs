//! The ring of completions that the card writes.

#![allow(unsafe_code)]

use std::sync::Arc;

use crate::Result;
use crate::backend::card::{Completion, Status};
use crate::backend::verbs::{CompletionQueue, sys};
use crate::memory::barrier;

/// The fields are in the last 64 bytes of an entry, which may have 128.
const FIELDS_SIZE: usize = 64;
/// Offsets in them.
const CHECKS: usize = 28;
const USER_INDEX: usize = 32;
const BYTE_COUNT: usize = 44;
const TIMESTAMP: usize = 48;
const VENDOR_SYNDROME: usize = 54;
const SYNDROME: usize = 55;
const DESCRIPTOR_INDEX: usize = 60;
const OPCODE_AND_OWNER: usize = 63;

const OPCODE_MASK: u8 = 0xf0;
/// Sent is 0x00 and received is 0x20. Both errors have this bit.
const OPCODE_ERROR_BIT: u8 = 0x80;
/// What every entry starts as, so that the owner bit alone cannot mislead on the first lap.
const OPCODE_INVALID: u8 = 0xf0;
const OWNER_BIT: u8 = 0x01;

/// IP and UDP checksums good; then UDP, with no stripped tag, no IP options and no fragment.
const SOUND_UDP: u16 = u16::from_le_bytes([0x06, 0x20]);
const SOUND_UDP_MASK: u16 = u16::from_le_bytes([0x06, 0xf3]);

const SYNDROME_LENGTH: u8 = 0x01;
const SYNDROME_PROTECTION: u8 = 0x04;
const SYNDROME_FLUSHED: u8 = 0x05;

const LOW_24_BITS: u32 = 0xff_ffff;
const ARM_REGISTER: usize = 0x20;

/// # Safety
/// `fields` are those of an entry that the card has finished and that has not been released.
#[inline(always)]
unsafe fn decode(fields: *const u8) -> Completion {
    // SAFETY: the caller vouches that nothing writes them.
    let fields = unsafe { &*fields.cast::<[u8; FIELDS_SIZE]>() };
    fn field<const N: usize>(fields: &[u8; FIELDS_SIZE], offset: usize) -> [u8; N] {
        *fields[offset..].first_chunk().unwrap_or(&[0; N])
    }
    Completion {
        status: match (
            fields[OPCODE_AND_OWNER] & OPCODE_ERROR_BIT,
            fields[SYNDROME],
        ) {
            (0, _) => Status::Done,
            (_, SYNDROME_LENGTH) => Status::TooLong,
            (_, SYNDROME_PROTECTION) => Status::Forbidden,
            (_, SYNDROME_FLUSHED) => Status::Flushed,
            _ => Status::Failed,
        },
        byte_count: u32::from_be_bytes(field(fields, BYTE_COUNT)),
        is_sound_udp: u16::from_le_bytes(field(fields, CHECKS)) & SOUND_UDP_MASK == SOUND_UDP,
        queue: u32::from_be_bytes(field(fields, USER_INDEX)) & LOW_24_BITS,
        index: u16::from_be_bytes(field(fields, DESCRIPTOR_INDEX)),
        time: u64::from_be_bytes(field(fields, TIMESTAMP)),
        codes: [fields[SYNDROME].into(), fields[VENDOR_SYNDROME].into()],
    }
}

pub(crate) struct CompletionRing {
    memory: sys::mlx5dv_cq,
    /// Entries consumed, modulo 2^32.
    consumed: u32,
    _queue: Arc<CompletionQueue>,
}

// SAFETY: the pointers are to memory that this ring alone uses and keeps alive.
unsafe impl Send for CompletionRing {}

impl CompletionRing {
    /// Only one may be made of a queue.
    pub(crate) fn new(queue: &Arc<CompletionQueue>) -> Result<Self> {
        let memory = queue.memory()?;
        assert!(memory.cqe_cnt.is_power_of_two() && memory.cqe_size as usize >= FIELDS_SIZE);
        Ok(Self {
            memory,
            consumed: 0,
            _queue: Arc::clone(queue),
        })
    }

    /// The fields of entry `number`.
    #[inline(always)]
    fn fields(&self, number: u32) -> *mut u8 {
        let index = (number & (self.memory.cqe_cnt - 1)) as usize;
        self.memory
            .buf
            .wrapping_add((index + 1) * self.memory.cqe_size as usize - FIELDS_SIZE)
    }

    /// The owner bit that entry `number` has when it is ready.
    #[inline(always)]
    fn owner(&self, number: u32) -> u8 {
        u8::from(number & self.memory.cqe_cnt != 0)
    }

    /// How many entries from `first` on are ready: up to `most`, and as far as the ring's end.
    #[inline(always)]
    fn count_ready(&self, first: u32, most: usize) -> usize {
        let until_end = self.memory.cqe_cnt - (first & (self.memory.cqe_cnt - 1));
        let (fields, size) = (self.fields(first), self.memory.cqe_size as usize);
        // SAFETY: the entry is in the ring. The card writes this byte last.
        let flags =
            |index: usize| unsafe { fields.add(index * size + OPCODE_AND_OWNER).read_volatile() };
        let (most, owner) = (most.min(until_end as usize), self.owner(first));
        // The common case takes one comparison an entry.
        let ready = match (0..most)
            .take_while(|&index| flags(index) & (OPCODE_ERROR_BIT | OWNER_BIT) == owner)
            .count()
        {
            0 if most > 0 => usize::from(
                flags(0) & OPCODE_MASK != OPCODE_INVALID && flags(0) & OWNER_BIT == owner,
            ),
            ready => ready,
        };
        if ready > 0 {
            // The rest of the entries, and their packets, are to be read only after those bytes.
            barrier::from_device();
        }
        ready
    }

    #[inline]
    pub(crate) fn peek(&self) -> Option<Completion> {
        // SAFETY: the entry is ready and not consumed.
        (self.count_ready(self.consumed, 1) > 0)
            .then(|| unsafe { decode(self.fields(self.consumed)) })
    }

    /// Consumes up to `most` entries, for as long as `accept` does.
    #[inline(always)]
    pub(crate) fn scan(
        &mut self,
        most: usize,
        mut accept: impl FnMut(&Completion) -> bool,
    ) -> usize {
        let (first, size) = (self.fields(self.consumed), self.memory.cqe_size as usize);
        let accepted = (0..self.count_ready(self.consumed, most))
            // SAFETY: the entry is ready and not consumed.
            .take_while(|index| accept(&unsafe { decode(first.add(index * size)) }))
            .count();
        self.consumed = self.consumed.wrapping_add(accepted as u32);
        accepted
    }

    /// Lets the card write over the consumed entries.
    #[inline]
    pub(crate) fn release(&mut self) {
        barrier::before_reuse();
        // SAFETY: the record is valid, and its first word is the consumer index.
        unsafe {
            self.memory
                .dbrec
                .write_volatile((self.consumed & LOW_24_BITS).to_be())
        };
    }

    /// Removes the ready entries that `doomed` picks, and closes up the others in their order.
    /// libmlx5 no longer does this for a ring that it has handed over.
    pub(crate) fn purge(&mut self, mut doomed: impl FnMut(&Completion) -> bool) {
        let mut ready = 0;
        while ready < self.memory.cqe_cnt
            && self.count_ready(self.consumed.wrapping_add(ready), 1) > 0
        {
            ready += 1;
        }
        // Newest first, so that each survivor moves up into a place that is free.
        let mut removed = 0;
        for number in (0..ready).rev().map(|age| self.consumed.wrapping_add(age)) {
            let (from, target) = (self.fields(number), number.wrapping_add(removed));
            // SAFETY: both entries are ready and not consumed, so they are ours to rewrite.
            unsafe {
                if doomed(&decode(from)) {
                    removed += 1;
                } else if removed > 0 {
                    let to = self.fields(target);
                    to.copy_from_nonoverlapping(from, FIELDS_SIZE);
                    let flags = to.add(OPCODE_AND_OWNER);
                    flags.write(flags.read() & !OWNER_BIT | self.owner(target));
                }
            }
        }
        self.consumed = self.consumed.wrapping_add(removed);
        self.release();
    }

    /// Asks for one event at the next entry. `ibv_req_notify_cq` would use libmlx5's stale index.
    /// The card ignores the request unless `events` is the number that it has sent.
    pub(crate) fn arm(&mut self, events: u32) {
        let request = (events & 3) << 28 | self.consumed & LOW_24_BITS;
        let doorbell = u64::from(request) << 32 | u64::from(self.memory.cqn);
        // SAFETY: the record's second word and this register exist for arming.
        unsafe {
            self.memory.dbrec.add(1).write_volatile(request.to_be());
            // The card may read the record as soon as the register is written.
            barrier::around_register();
            let register = self.memory.cq_uar.add(ARM_REGISTER).cast::<u64>();
            register.write_volatile(doorbell.to_be());
        }
        // Otherwise the write could wait in the CPU's write-combining buffer while we sleep.
        barrier::around_register();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The software NIC leaves the neighbouring bytes 0, and a card may not.
    #[test]
    fn each_field_is_read_without_its_neighbours() {
        let mut fields = [0xff; FIELDS_SIZE];
        fields[33..36].copy_from_slice(&[1, 2, 3]);
        fields[44..48].copy_from_slice(&[0, 0, 5, 0xea]);
        fields[60..62].copy_from_slice(&[6, 7]);
        fields[63] = 0x21;
        // SAFETY: nothing writes them.
        let done = unsafe { decode(fields.as_ptr()) };
        assert_eq!(
            (done.status, done.queue, done.byte_count, done.index),
            (Status::Done, 0x01_0203, 1514, 0x0607)
        );
    }
}
