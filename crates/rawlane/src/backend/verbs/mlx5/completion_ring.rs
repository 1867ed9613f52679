//! The ring of completions that the card writes.

#![allow(unsafe_code)]

use super::avx2;
use super::entry::{
    COMPRESSED, FIELDS_SIZE, LOW_24_BITS, OPCODE_AND_OWNER, OPCODE_INVALID, OPCODE_MASK, OWNER_BIT,
    PLAIN_MASK, decode, expand,
};
use crate::backend::verbs::sys;
use crate::memory::{Avx2, Summary, barrier, tuned};
use crate::queue::Completion;

const ARM_REGISTER: usize = 0x20;

pub(crate) struct CompletionRing {
    memory: sys::mlx5dv_cq,
    /// Entries consumed, modulo 2^32.
    consumed: u32,
    avx2: Option<Avx2>,
}

// SAFETY: the pointers are to memory that this ring alone uses, and that belongs to no thread.
unsafe impl Send for CompletionRing {}

impl CompletionRing {
    /// # Safety
    /// The memory stays valid and is this ring's alone.
    pub(crate) unsafe fn new(memory: sys::mlx5dv_cq, avx2: Option<Avx2>) -> Self {
        assert!(memory.cqe_cnt.is_power_of_two() && memory.cqe_size as usize >= FIELDS_SIZE);
        let is_packed = memory.cqe_size as usize == FIELDS_SIZE;
        Self {
            avx2: avx2.filter(|_| is_packed && memory.buf.addr().is_multiple_of(FIELDS_SIZE)),
            memory,
            consumed: 0,
        }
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

    #[inline(always)]
    fn until_end(&self, number: u32) -> u32 {
        self.memory.cqe_cnt - (number & (self.memory.cqe_cnt - 1))
    }

    #[inline(always)]
    fn flags(&self, number: u32) -> u8 {
        // SAFETY: the entry is in the ring. The card writes this byte last.
        unsafe { self.fields(number).add(OPCODE_AND_OWNER).read_volatile() }
    }

    /// Whether the first entry that is not known to be ready is. A title is expanded.
    #[inline(always)]
    fn is_ready(&mut self, number: u32) -> bool {
        let flags = self.flags(number);
        if flags & OPCODE_MASK == OPCODE_INVALID || flags & OWNER_BIT != self.owner(number) {
            return false;
        }
        // The rest of the entry, and its packet, are to be read only after that byte.
        barrier::from_device();
        if flags & COMPRESSED == COMPRESSED {
            self.expand(number);
        }
        true
    }

    #[inline(never)]
    fn expand(&mut self, title: u32) {
        let room = self.memory.cqe_cnt - title.wrapping_sub(self.consumed);
        let (first, owner) = (self.fields(title), self.owner(title));
        let is_packed = self.memory.cqe_size as usize == FIELDS_SIZE;
        // SAFETY: the title is ready, and the slots from it round to the consumed ones are ours.
        unsafe {
            if is_packed && decode(first).byte_count <= self.until_end(title) {
                let slot = move |nth: usize| (first.wrapping_add(nth * FIELDS_SIZE), owner);
                return expand(room, slot);
            }
            expand(room, |nth| {
                let number = title.wrapping_add(nth as u32);
                (self.fields(number), self.owner(number))
            });
        }
    }

    /// How many successes are ready at the front: up to `most`, and as far as the ring's end.
    #[inline(always)]
    fn count_successes(&mut self, most: usize) -> usize {
        let most = most.min(self.until_end(self.consumed) as usize);
        let (first, size) = (self.fields(self.consumed), self.memory.cqe_size as usize);
        let (owner, mut count) = (self.owner(self.consumed), 0);
        // SAFETY: the entry is in the ring. The card writes this byte last.
        let flags =
            |nth: usize| unsafe { first.add(nth * size + OPCODE_AND_OWNER).read_volatile() };
        loop {
            if let Some(avx2) = self.avx2 {
                // SAFETY: the entries are in the ring, and of the size that `new` asks for this.
                count += unsafe {
                    avx2::count_plain(avx2, first.add(count * size), most - count, owner)
                };
            }
            while count < most && flags(count) & PLAIN_MASK == owner {
                count += 1;
            }
            // The rest of the entries, and their packets, are to be read only after those bytes.
            barrier::from_device();
            let is_title = count < most && flags(count) & PLAIN_MASK == COMPRESSED | owner;
            if !(is_title && self.is_ready(self.consumed.wrapping_add(count as u32))) {
                return count;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<Completion> {
        // SAFETY: the entry is ready and not consumed.
        (self.is_ready(self.consumed)).then(|| unsafe { decode(self.fields(self.consumed)) })
    }

    /// Summarises as many of the successes at the front as fit, and tells how many. They stay.
    #[inline(always)]
    fn summarise(&mut self, summaries: &mut [Summary]) -> usize {
        let count = self.count_successes(summaries.len());
        let (first, size) = (self.fields(self.consumed), self.memory.cqe_size as usize);
        let summaries = &mut summaries[..count];
        // SAFETY: the entries are ready and not consumed, and `new` has checked their size.
        unsafe {
            let done = (self.avx2).map_or(0, |avx2| avx2::summarise(avx2, first, summaries));
            for (nth, summary) in summaries.iter_mut().enumerate().skip(done) {
                *summary = decode(first.add(nth * size)).summary();
            }
        }
        count
    }

    /// Consumes as many of those as `take` says.
    #[inline(always)]
    pub(crate) fn skim(
        &mut self,
        summaries: &mut [Summary],
        take: impl FnOnce(&[Summary]) -> usize,
    ) -> usize {
        tuned(
            self.avx2,
            #[inline(always)]
            move || {
                let count = self.summarise(summaries);
                let taken = take(&summaries[..count]).min(count);
                self.consumed = self.consumed.wrapping_add(taken as u32);
                taken
            },
        )
    }

    /// Consumes up to `most` entries, for as long as `accept` does.
    #[inline(always)]
    pub(crate) fn scan(
        &mut self,
        most: usize,
        mut accept: impl FnMut(&Completion) -> bool,
    ) -> usize {
        if most == 0 || !self.is_ready(self.consumed) {
            return 0;
        }
        let (first, size) = (self.fields(self.consumed), self.memory.cqe_size as usize);
        let accepted = (0..self.count_successes(most).max(1))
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
        while ready < self.memory.cqe_cnt && self.is_ready(self.consumed.wrapping_add(ready)) {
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
    use crate::queue::Status;

    #[derive(Clone, Copy)]
    #[repr(align(64))]
    struct Entry([u8; FIELDS_SIZE]);

    fn ring_of(entries: &mut [Entry], avx2: Option<Avx2>) -> CompletionRing {
        let memory = sys::mlx5dv_cq {
            buf: entries.as_mut_ptr().cast(),
            cqe_cnt: entries.len() as u32,
            cqe_size: FIELDS_SIZE as u32,
            ..Default::default()
        };
        // SAFETY: the entries outlive it, and it is never released.
        unsafe { CompletionRing::new(memory, avx2) }
    }

    /// The bytes around each field are random, as they are not on the software NIC.
    #[test]
    fn vectors_find_the_same_successes() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut entries = [Entry([0; FIELDS_SIZE]); 64];
            let mut wanted = Vec::new();
            for Entry(entry) in &mut entries {
                rng.fill(entry);
                let (is_sound, count) = (rng.bool(), rng.u32(..));
                let spoiled = u16::from(!is_sound) << [1, 2, 8, 9, 12, 13, 14, 15][rng.usize(..8)];
                let checks = (rng.u16(..) & 0x0cf9 | 0x2006) ^ spoiled;
                entry[28..30].copy_from_slice(&checks.to_le_bytes());
                entry[44..48].copy_from_slice(&count.to_be_bytes());
                entry[63] = 0x20;
                wanted.push(Summary::new(count, is_sound));
            }
            let (first, end, most) = (rng.usize(..20), rng.usize(20..=64), rng.usize(..=64));
            if let Some(Entry(entry)) = entries.get_mut(end) {
                entry[63] = [0x21, 0xe0, 0xf0, 0x2d][rng.usize(..4)];
            }
            for avx2 in [None, Avx2::detect()] {
                let (mut ring, mut summaries) = (ring_of(&mut entries, avx2), wanted.clone());
                ring.consumed = first as u32;
                summaries.fill(Summary::new(0, true));
                let count = ring.summarise(&mut summaries[..most]);
                assert_eq!(summaries[..count], wanted[first..end.min(first + most)]);
            }
        }
    }

    #[test]
    fn a_title_with_an_impossible_count_is_an_error() {
        for count in [0_u32, 1, 9, u32::MAX] {
            let mut entries = [Entry([0xf0; FIELDS_SIZE]); 8];
            entries[0].0[44..48].copy_from_slice(&count.to_be_bytes());
            entries[0].0[63] = 0x2c;
            let mut ring = ring_of(&mut entries, None);
            assert_eq!(ring.summarise(&mut [Summary::new(0, true); 8]), 0);
            assert_eq!(ring.peek().unwrap().status, Status::Failed);
        }
    }
}
