//! The ring of CQEs that the card writes.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::avx2;
use super::cqe::{
    self, COMPRESSED, CQE64, LOW_24_BITS, MINIS_PER_ARRAY, OP_OWN, OPCODE_INVALID, OPCODE_MASK,
    OWNER_BIT, PLAIN_MASK, decode,
};
use crate::backend::verbs::compression_record::CompressionRecord;
use crate::backend::verbs::objects::Compression;
use crate::backend::verbs::sys;
use crate::host::{Avx2, tuned};
use crate::memory::{Summary, barrier};
use crate::queue::{Completion, MAX_BATCH, Peeked, Status};

const CQ_DOORBELL: usize = 0x20;

pub(crate) struct CompletionRing {
    cq: sys::mlx5dv_cq,
    /// CQEs consumed, modulo 2^32.
    cons_index: u32,
    /// With room for a batch, then the longest block, then a whole array of minis.
    summaries: Box<[Summary]>,
    /// The summaries of the next CQEs, as far as the end of the last block that has been read.
    /// The ring no longer describes those. It is `0..0` if there are none.
    ahead: Range<usize>,
    longest_block: u32,
    /// Whether CQE n is of WQE n, as on a plain queue's own CQ, which is replaced at a reset.
    is_in_step: bool,
    record: Arc<CompressionRecord>,
    avx2: Option<Avx2>,
}

// SAFETY: the pointers are to memory that this ring alone uses, and that belongs to no thread.
unsafe impl Send for CompletionRing {}

impl CompletionRing {
    /// # Safety
    /// The memory stays valid and is this ring's alone.
    pub(crate) unsafe fn new(
        cq: sys::mlx5dv_cq,
        compression: Option<Compression>,
        record: Arc<CompressionRecord>,
        avx2: Option<Avx2>,
    ) -> Self {
        assert!(cq.cqe_cnt.is_power_of_two() && cq.cqe_size as usize >= CQE64);
        let is_packed = cq.cqe_size as usize == CQE64;
        let longest_block = compression.map_or(0, |_| cq.cqe_cnt);
        let room = MAX_BATCH + longest_block as usize + MINIS_PER_ARRAY;
        Self {
            avx2: avx2.filter(|_| is_packed && cq.buf.addr().is_multiple_of(CQE64)),
            cq,
            cons_index: 0,
            summaries: vec![Summary::new(0, false); room].into(),
            ahead: 0..0,
            longest_block,
            is_in_step: matches!(compression, Some(Compression::Plain)),
            record,
        }
    }

    /// The last 64 bytes of CQE `number`.
    #[inline(always)]
    fn cqe(&self, number: u32) -> *mut u8 {
        let index = (number & (self.cq.cqe_cnt - 1)) as usize;
        (self.cq.buf).wrapping_add((index + 1) * self.cq.cqe_size as usize - CQE64)
    }

    /// The owner bit that CQE `number` has when it is ready.
    #[inline(always)]
    fn owner(&self, number: u32) -> u8 {
        u8::from(number & self.cq.cqe_cnt != 0)
    }

    #[inline(always)]
    fn until_end(&self, number: u32) -> u32 {
        self.cq.cqe_cnt - (number & (self.cq.cqe_cnt - 1))
    }

    #[inline(always)]
    fn is_ready(&self, number: u32, op_own: u8) -> bool {
        op_own & OPCODE_MASK != OPCODE_INVALID && op_own & OWNER_BIT == self.owner(number)
    }

    /// The `op_own` of the first CQE that is not known to be ready, if it is.
    #[inline(always)]
    fn ready(&self, number: u32) -> Option<u8> {
        // SAFETY: the CQE is in the ring. The card writes this byte last.
        let op_own = unsafe { self.cqe(number).add(OP_OWN).read_volatile() };
        if !self.is_ready(number, op_own) {
            return None;
        }
        // The rest of the CQE, and its packet, are to be read only after that byte.
        barrier::from_device();
        // SAFETY: the CQE is ready and not consumed.
        let done = unsafe { decode(self.cqe(number)) };
        // A miscounted block would have every later packet looked for in another's place.
        if self.is_in_step && done.index != number as u16 && done.status == Status::Done {
            // SAFETY: as above.
            return Some(unsafe { self.distrust(number) });
        }
        Some(op_own)
    }

    /// Makes a CQE an error that has the queue replaced, and gives its new `op_own`.
    ///
    /// # Safety
    /// It is ready and not consumed.
    #[cold]
    unsafe fn distrust(&self, number: u32) -> u8 {
        self.record.note_failure();
        // SAFETY: the caller vouches for it.
        unsafe {
            cqe::make_fatal(self.cqe(number));
            self.cqe(number).add(OP_OWN).read()
        }
    }

    /// How many plain successes are ready from `number` on: up to `most`, and as far as the ring's
    /// end.
    #[inline(always)]
    fn count_plain(&self, number: u32, most: usize) -> usize {
        let most = most.min(self.until_end(number) as usize);
        let (first, size, owner) = (
            self.cqe(number),
            self.cq.cqe_size as usize,
            self.owner(number),
        );
        // SAFETY: the CQEs are in the ring, and of the size that `new` asks for vectors.
        let mut count = (self.avx2).map_or(0, |avx2| unsafe {
            avx2::count_plain(avx2, first, most, owner)
        });
        // SAFETY: the CQE is in the ring. The card writes this byte last.
        let op_own = |nth: usize| unsafe { first.add(nth * size + OP_OWN).read_volatile() };
        while count < most && op_own(count) & PLAIN_MASK == owner {
            count += 1;
        }
        // The rest of the CQEs, and their packets, are to be read only after those bytes.
        barrier::from_device();
        count
    }

    /// Reads the block whose title is ready behind the first `known` summaries, which are fewer than
    /// a batch. A block of anything but successes is rewritten as plain errors instead.
    #[inline(always)]
    fn decompress(&mut self, known: usize) {
        let number = self.cons_index.wrapping_add(known as u32);
        let (first, into) = (self.cqe(number), self.summaries[known..].as_mut_ptr());
        // SAFETY: the title is ready and not consumed.
        let title = unsafe { decode(first) };
        let room = self.longest_block.min(self.cq.cqe_cnt - known as u32);
        if !(2..=room).contains(&title.byte_count) {
            // SAFETY: as above. Nothing behind it can be trusted, and the queue will be replaced.
            unsafe { self.distrust(number) };
            return;
        }
        if title.status != Status::Done {
            return self.repeat_error(number, title.byte_count);
        }
        let count = title.byte_count as usize;
        // SAFETY: the title hands over as many CQEs as it counts, and `new` made room for them.
        unsafe {
            if self.cq.cqe_size as usize == CQE64 && title.byte_count <= self.until_end(number) {
                cqe::read_minis(|nth| first.wrapping_add(nth * CQE64), count, into);
            } else {
                self.read_wrapped(number, count, into);
            }
        }
        self.record.note_block(title.byte_count);
        self.ahead.end = known + count;
    }

    /// # Safety
    /// As for [`cqe::read_minis`].
    #[inline(never)]
    unsafe fn read_wrapped(&self, title: u32, count: usize, into: *mut Summary) {
        // SAFETY: the caller vouches for it.
        unsafe { cqe::read_minis(|nth| self.cqe(title.wrapping_add(nth as u32)), count, into) };
    }

    #[cold]
    fn repeat_error(&mut self, title: u32, count: u32) {
        for number in (0..count).map(|nth| title.wrapping_add(nth)) {
            // SAFETY: the title is ready, and hands over as many CQEs as it counts.
            unsafe {
                self.copy(title, number);
                *self.cqe(number).add(OP_OWN) &= !COMPRESSED;
            }
        }
    }

    /// # Safety
    /// Both CQEs are ours.
    unsafe fn copy(&mut self, from: u32, to: u32) {
        // SAFETY: the caller vouches for them.
        unsafe {
            self.cqe(to).copy_from(self.cqe(from), CQE64);
            let op_own = self.cqe(to).add(OP_OWN);
            op_own.write(op_own.read() & !OWNER_BIT | self.owner(to));
        }
    }

    #[inline(never)]
    fn decompress_first(&mut self) {
        tuned(
            self.avx2,
            #[inline(always)]
            || self.decompress(0),
        );
    }

    /// Whether a completion is waiting. It is then ahead, or else a plain CQE.
    #[inline(always)]
    fn has_one(&mut self) -> bool {
        if self.ahead.is_empty() {
            match self.ready(self.cons_index) {
                None => return false,
                Some(op_own) if op_own & COMPRESSED == COMPRESSED => self.decompress_first(),
                Some(_) => {}
            }
        }
        true
    }

    #[inline(always)]
    fn consume(&mut self, count: usize) {
        self.cons_index = self.cons_index.wrapping_add(count as u32);
        self.ahead.start += count;
        if self.ahead.is_empty() {
            self.ahead = 0..0;
        }
    }

    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<Completion> {
        self.has_one().then(|| match self.ahead.is_empty() {
            // SAFETY: the CQE is ready and not consumed.
            true => unsafe { decode(self.cqe(self.cons_index)) },
            false => self.summaries[self.ahead.start].into(),
        })
    }

    /// The next completion's summary, if it is of sound UDP and is not compressed.
    #[inline(always)]
    pub(crate) fn peek_sound(&self) -> Peeked<Summary> {
        let (number, cqe) = (self.cons_index, self.cqe(self.cons_index));
        // SAFETY: the CQE is in the ring. The card writes this byte last.
        let op_own = unsafe { cqe.add(OP_OWN).read_volatile() };
        if self.ahead.end > 0 {
            return Peeked::Unknown;
        } else if op_own & PLAIN_MASK != self.owner(number) {
            return match self.is_ready(number, op_own) {
                true => Peeked::Unknown,
                false => Peeked::Nothing,
            };
        }
        // The rest of the CQE, and its packet, are to be read only after that byte.
        barrier::from_device();
        // SAFETY: the CQE is ready and not consumed.
        let done = unsafe { decode(cqe) };
        match done.is_sound_udp && (!self.is_in_step || done.index == number as u16) {
            true => Peeked::Packet(Summary::new(done.byte_count, true)),
            false => Peeked::Unknown,
        }
    }

    /// Summarises the successes at the front, up to `most` and a batch. They stay.
    #[inline(always)]
    fn summarise(&mut self, most: usize) -> &[Summary] {
        let (most, mut count) = (most.min(MAX_BATCH), self.ahead.len());
        if count < most && self.ahead.start > 0 {
            self.summaries.copy_within(self.ahead.clone(), 0);
            self.ahead = 0..count;
        }
        while count < most {
            let number = self.cons_index.wrapping_add(count as u32);
            let Some(op_own) = self.ready(number) else {
                break;
            };
            if op_own & COMPRESSED == COMPRESSED {
                self.decompress(count);
                count = count.max(self.ahead.end);
                continue;
            }
            let plain @ 1.. = self.count_plain(number, most - count) else {
                break;
            };
            let (first, size) = (self.cqe(number), self.cq.cqe_size as usize);
            let summaries = &mut self.summaries[count..][..plain];
            // SAFETY: the CQEs are ready and not consumed, and `new` has checked their size.
            unsafe {
                let done = (self.avx2).map_or(0, |avx2| avx2::summarise(avx2, first, summaries));
                for (nth, summary) in summaries.iter_mut().enumerate().skip(done) {
                    *summary = decode(first.add(nth * size)).summary();
                }
            }
            count += plain;
        }
        &self.summaries[self.ahead.start..][..count.min(most)]
    }

    /// Consumes as many of those as `take` says.
    #[inline(always)]
    pub(crate) fn skim(&mut self, most: usize, take: impl FnOnce(&[Summary]) -> usize) -> usize {
        tuned(
            self.avx2,
            #[inline(always)]
            move || {
                let summaries = self.summarise(most);
                let taken = take(summaries).min(summaries.len());
                self.consume(taken);
                taken
            },
        )
    }

    /// Consumes up to `most` completions, for as long as `accept` does.
    #[inline(always)]
    pub(crate) fn scan(
        &mut self,
        most: usize,
        mut accept: impl FnMut(&Completion) -> bool,
    ) -> usize {
        if most == 0 || !self.has_one() {
            return 0;
        }
        let accepted = if self.ahead.is_empty() {
            let (first, size) = (self.cqe(self.cons_index), self.cq.cqe_size as usize);
            (0..self.count_plain(self.cons_index, most).max(1))
                // SAFETY: the CQE is ready and not consumed.
                .take_while(|index| accept(&unsafe { decode(first.add(index * size)) }))
                .count()
        } else {
            let ahead = self.summaries[self.ahead.clone()].iter().take(most);
            ahead.take_while(|&&one| accept(&one.into())).count()
        };
        self.consume(accepted);
        accepted
    }

    /// The timestamps of the last CQEs consumed, oldest first, as `convert` makes them.
    ///
    /// # Safety
    /// So many have been consumed since the last release.
    #[inline(always)]
    pub(crate) unsafe fn last_times(&self, mut times: &mut [u64], convert: impl Fn(u64) -> u64) {
        while !times.is_empty() {
            let number = self.cons_index.wrapping_sub(times.len() as u32);
            let (first, size) = (self.cqe(number), self.cq.cqe_size as usize);
            let (now, later) = times.split_at_mut(times.len().min(self.until_end(number) as usize));
            for (nth, time) in now.iter_mut().enumerate() {
                // SAFETY: the caller vouches for the CQE.
                *time = convert(unsafe { decode(first.add(nth * size)) }.time);
            }
            times = later;
        }
    }

    /// Lets the card write over the consumed CQEs.
    #[inline]
    pub(crate) fn release(&mut self) {
        barrier::before_reuse();
        // SAFETY: the doorbell record is valid, and its first word is the consumer index.
        unsafe {
            self.cq
                .dbrec
                .write_volatile((self.cons_index & LOW_24_BITS).to_be())
        };
    }

    /// Removes the ready CQEs that `doomed` picks, and closes up the others in their order.
    /// `doomed` may be asked twice about one that stays. libmlx5 no longer does this for a ring
    /// that it has handed over.
    pub(crate) fn purge(&mut self, mut doomed: impl FnMut(&Completion) -> bool) {
        while self.scan(usize::MAX, &mut doomed) > 0 {}
        // Only a CQ with one work queue has blocks, so no survivor stands in front of one. A block
        // that comes just now is left to the next purge.
        let is_plain = |&age: &u32| {
            let op_own = self.ready(self.cons_index.wrapping_add(age));
            self.ahead.is_empty() && op_own.is_some_and(|it| it & COMPRESSED != COMPRESSED)
        };
        let ready = (0..self.cq.cqe_cnt).take_while(is_plain).count() as u32;
        // Newest first, so that each survivor moves up into a place that is free.
        let mut removed = 0;
        let first = self.cons_index;
        for number in (0..ready).rev().map(|age| first.wrapping_add(age)) {
            // SAFETY: both CQEs are ready and not consumed, so they are ours to rewrite.
            unsafe {
                if doomed(&decode(self.cqe(number))) {
                    removed += 1;
                } else if removed > 0 {
                    self.copy(number, number.wrapping_add(removed));
                }
            }
        }
        self.cons_index = self.cons_index.wrapping_add(removed);
        self.release();
    }

    /// Asks for one event at the next CQE. `ibv_req_notify_cq` would use libmlx5's stale index.
    /// The card ignores the request unless `events` is the number that it has sent.
    pub(crate) fn arm(&mut self, events: u32) {
        let request = (events & 3) << 28 | self.cons_index & LOW_24_BITS;
        let doorbell = u64::from(request) << 32 | u64::from(self.cq.cqn);
        // SAFETY: the doorbell record's second word and this register exist for arming.
        unsafe {
            self.cq.dbrec.add(1).write_volatile(request.to_be());
            // The card may read the record as soon as the register is written.
            barrier::around_register();
            let register = self.cq.cq_uar.add(CQ_DOORBELL).cast::<u64>();
            register.write_volatile(doorbell.to_be());
        }
        // Otherwise the write could wait in the CPU's write-combining buffer while we sleep.
        barrier::around_register();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    #[repr(align(64))]
    struct Cqe([u8; CQE64]);

    fn ring_of(cqes: &mut [Cqe], avx2: Option<Avx2>) -> CompletionRing {
        let memory = sys::mlx5dv_cq {
            buf: cqes.as_mut_ptr().cast(),
            cqe_cnt: cqes.len() as u32,
            cqe_size: CQE64 as u32,
            ..Default::default()
        };
        // SAFETY: the CQEs outlive it, and it is never released.
        unsafe { CompletionRing::new(memory, Some(Compression::Striding), Arc::default(), avx2) }
    }

    /// The bytes around each field are random, as they are not on the software NIC.
    #[test]
    fn vectors_find_the_same_successes() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut cqes = [Cqe([0; CQE64]); 64];
            let mut wanted = Vec::new();
            for Cqe(cqe) in &mut cqes {
                rng.fill(cqe);
                let (is_sound, count) = (rng.bool(), rng.u32(..));
                let spoiled = u16::from(!is_sound) << [1, 2, 8, 9, 12, 13, 14, 15][rng.usize(..8)];
                let checks = (rng.u16(..) & 0x0cf9 | 0x2006) ^ spoiled;
                cqe[28..30].copy_from_slice(&checks.to_le_bytes());
                cqe[44..48].copy_from_slice(&count.to_be_bytes());
                cqe[63] = 0x20;
                wanted.push(Summary::new(count, is_sound));
            }
            let (first, end, most) = (rng.usize(..20), rng.usize(20..=64), rng.usize(..=64));
            if let Some(Cqe(cqe)) = cqes.get_mut(end) {
                cqe[63] = [0x21, 0xe0, 0xf0, 0x2d][rng.usize(..4)];
            }
            for avx2 in [None, Avx2::detect()] {
                let mut ring = ring_of(&mut cqes, avx2);
                ring.cons_index = first as u32;
                assert_eq!(ring.summarise(most), &wanted[first..end.min(first + most)]);
            }
        }
    }

    /// Fills a ring from CQE `first` on with plain CQEs and blocks, some of errors, as a card would.
    /// Gives the summary of each success.
    fn fill(cqes: &mut [Cqe], first: usize, rng: &mut fastrand::Rng) -> Vec<Option<Summary>> {
        let (size, mut wanted) = (cqes.len(), Vec::new());
        while wanted.len() < size {
            let (number, longest) = (first + wanted.len(), [1, 9, 100][rng.usize(..3)]);
            let count = rng.usize(1..=longest).min(size - wanted.len());
            let lens: Vec<_> = (0..count).map(|_| rng.u32(60..9000)).collect();
            let (is_sound, is_error) = (rng.bool(), rng.u8(..10) == 0);
            let Cqe(title) = &mut cqes[number % size];
            title[28..30].copy_from_slice(&[if is_sound { 0x06 } else { 0x02 }, 0x20]);
            let (byte_cnt, format) = if count > 1 {
                (count as u32, 0x0c)
            } else {
                (lens[0], 0)
            };
            title[44..48].copy_from_slice(&byte_cnt.to_be_bytes());
            title[55] = 0x01;
            title[63] = if is_error { 0xe0 } else { 0x20 } | format | (number / size % 2) as u8;
            for (nth, len) in lens.iter().enumerate().filter(|_| count > 1) {
                let Cqe(array) = &mut cqes[(number + (nth / 8 * 8).max(1)) % size];
                array[nth % 8 * 8 + 4..][..4].copy_from_slice(&len.to_be_bytes());
            }
            wanted.extend(
                lens.iter()
                    .map(|&len| (!is_error).then(|| Summary::new(len, is_sound))),
            );
        }
        wanted
    }

    #[test]
    fn blocks_give_their_completions_however_they_are_read_and_leave_none_for_the_next_lap() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut cqes, first) = ([Cqe([0xf0; CQE64]); 256], rng.usize(..512));
            let wanted = fill(&mut cqes, first, &mut rng);
            let mut ring = ring_of(&mut cqes, Avx2::detect().filter(|_| rng.bool()));
            ring.cons_index = first as u32;
            let outcome = |done: &Completion| match done.status {
                Status::Done => Some(done.summary()),
                Status::TooLong => None,
                _ => panic!("{done:?}"),
            };
            let mut got = Vec::new();
            while let Some(&next) = wanted.get(got.len()) {
                let (most, mut left) = (rng.usize(1..80), rng.usize(..80));
                match rng.u8(..3) {
                    0 => assert_eq!(ring.peek().as_ref().map(outcome), Some(next)),
                    1 => {
                        _ = ring.skim(most, |all| {
                            assert_eq!(all.first().copied(), next);
                            got.extend(all.iter().take(left).copied().map(Some));
                            left
                        })
                    }
                    _ => {
                        _ = ring.scan(most, |done| {
                            left = left.saturating_sub(1);
                            got.extend((left > 0).then(|| outcome(done)));
                            left > 0
                        })
                    }
                }
            }
            assert_eq!(got, wanted, "seed {seed}");
            assert!((0..256).all(|nth| ring.ready(ring.cons_index + nth).is_none()));
        }
    }

    #[test]
    fn a_title_with_an_impossible_count_is_an_error() {
        for count in [0_u32, 1, 9, u32::MAX] {
            let mut cqes = [Cqe([0xf0; CQE64]); 8];
            cqes[0].0[44..48].copy_from_slice(&count.to_be_bytes());
            cqes[0].0[63] = 0x2c;
            let mut ring = ring_of(&mut cqes, None);
            assert_eq!(ring.summarise(8), []);
            assert_eq!(ring.peek().unwrap().status, Status::Failed);
        }
    }
}
