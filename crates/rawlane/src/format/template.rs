//! The headers that a source is expected to send next: a mask, the bytes under it, and how they
//! step. One masked compare then takes the place of reading a packet.

mod next_header;

use std::ops::{Range, RangeInclusive};

use arrayvec::ArrayVec;

pub(crate) use self::next_header::NextHeader;
use super::field::{Field, Word};
use super::outline::{HoldsMessages, Outline};
use super::reading::{Counters, Prefix};
use crate::memory::Rows;

/// Bytes that are compared at once.
const WORD: usize = 8;
/// The furthest that the first and the last byte of the fields may be apart.
const MAX_LEN: usize = MAX_WORDS * WORD;
const MAX_WORDS: usize = 16;
/// In place of a number of words: as many as the template has.
const ANY: usize = usize::MAX;

/// How the counters go from one packet to the next. Those that it does not name stay as they are.
#[derive(Debug, Clone)]
pub(crate) enum Advance {
    /// The major counter, if there is one, rises by one and wraps.
    Wrapping,
    /// The major counter rises by this much, until it would wrap.
    Major(u64),
    /// The minor counter rises by this much, up to the second number.
    Minor(u64, u64),
    Frames(FrameSteps),
    /// The packet count rises by one and wraps. The timestamp is not looked at.
    Count,
    /// The minor counter rises by about so much, and the packet count by one if it `counts`.
    Time {
        rise: RangeInclusive<u64>,
        counts: bool,
    },
    /// The major counter rises by one and wraps, and the minor one by just this much.
    Ticked(u64),
    /// The major counter rises by each packet's count of messages.
    Messages,
}

/// The minor counter goes through a frame's packets, and the major one from frame to frame.
#[derive(Debug, Clone)]
pub(crate) struct FrameSteps {
    pub frame_step: u64,
    pub part_step: u64,
    /// The packets in a frame, and those of them that are like this one.
    pub parts: usize,
    pub alike: Range<usize>,
    pub part: usize,
}

impl FrameSteps {
    /// The next frame's packets are not predicted.
    pub(crate) fn stay_in_frame(&mut self) {
        self.parts = usize::MAX;
    }
}

/// A counter's bits, in their place in the word that holds them.
#[derive(Debug, Clone, Copy, Default)]
struct Counter {
    at: u8,
    mask: u64,
    next: u64,
    step: u64,
    /// How far above `next` it may be.
    slack: u64,
    shift: u32,
}

impl Counter {
    fn after(word: Word, bytes: &[u8], step: u64, slack: u64) -> Self {
        Self {
            at: word.at as u8,
            mask: word.max << word.shift,
            next: word.read(bytes).wrapping_add(step) << word.shift,
            step: step << word.shift,
            slack: slack << word.shift,
            shift: word.shift,
        }
    }

    #[inline(always)]
    fn load(&self, bytes: &[u8], is_big_endian: bool) -> u64 {
        match is_big_endian {
            true => u64::from_be_bytes(word_at(bytes, self.at)),
            false => u64::from_le_bytes(word_at(bytes, self.at)),
        }
    }

    #[inline(always)]
    fn is_next(&self, bytes: &[u8], is_big_endian: bool) -> bool {
        (self.load(bytes, is_big_endian) ^ self.next) & self.mask == 0
    }

    #[inline(always)]
    fn step(&mut self) {
        self.next = self.next.wrapping_add(self.step);
    }

    /// The next time is measured from this one, so that an inexact step does not add up.
    #[inline(always)]
    fn takes_time(&mut self, bytes: &[u8], is_big_endian: bool) -> bool {
        let time = self.load(bytes, is_big_endian) & self.mask;
        let is_next = time.wrapping_sub(self.next) <= self.slack;
        if is_next {
            self.next = time.wrapping_add(self.step);
        }
        is_next
    }

    /// Its value in the last packet.
    fn last(&self) -> u64 {
        (self.next.wrapping_sub(self.step) & self.mask) >> self.shift
    }
}

#[inline(always)]
fn word_at(bytes: &[u8], at: u8) -> [u8; WORD] {
    *bytes[..usize::from(at) + WORD]
        .last_chunk()
        .expect("a word")
}

#[derive(Debug, Clone, Copy)]
struct FixedWord {
    at: u8,
    /// Both as they lie in memory.
    expected: u64,
    mask: u64,
}

#[derive(Debug, Clone)]
enum Kind {
    Wrapping,
    /// With the major counter's value less that of its field.
    Major(u64),
    Minor,
    Frames(Frames),
    Count,
    Time(Counter),
    Messages(Word, Option<HoldsMessages>),
}

#[derive(Debug, Clone)]
struct Frames {
    /// Its `part` is the next packet's.
    steps: FrameSteps,
    number: Word,
    /// The next packet's major counter, and how many frames can follow that one.
    major: u64,
    frames_left: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Template {
    /// The bytes of a datagram that are compared.
    start: usize,
    len: usize,
    fields_end: usize,
    /// The shortest datagram, and how much longer one may be.
    least_len: usize,
    len_slack: usize,
    is_big_endian: bool,
    /// Packets for which it holds without a change in the fixed bits.
    left: u64,
    counter: Counter,
    kind: Kind,
    /// Every word up to the last that has a fixed bit. That one may overlap the one before.
    fixed: ArrayVec<FixedWord, MAX_WORDS>,
    first: Counters,
    /// With a time: the minor counter's value less that of its field, and whether the counter that
    /// steps beside it is the major one.
    time_offset: u64,
    steps_major: bool,
}

impl Template {
    /// A slot must have this many bytes for a header, even a shorter one.
    pub(crate) const LEAST_LEN: usize = WORD;

    /// For the packets after this one. It keeps within the first `header_len` bytes if it can. It
    /// takes datagrams of these `lens` if the format allows, and otherwise of this one's length.
    #[inline]
    pub(super) fn new(
        outline: &mut Outline,
        (prefix, counters): (Prefix<'_>, Counters),
        header_len: usize,
        lens: RangeInclusive<usize>,
        advance: Advance,
    ) -> Option<Self> {
        let Outline {
            major,
            minor,
            count,
            ..
        } = *outline;
        // The one that steps, another that is used, and one that stays.
        let (stepping, other, staying) = match advance {
            Advance::Wrapping => (major, None, None),
            Advance::Major(_) => (Some(major?), None, minor),
            Advance::Minor(..) => (Some(minor?), None, major),
            Advance::Frames(_) => (Some(minor?), Some(major?), None),
            Advance::Count => (Some(count?), None, None),
            Advance::Time { counts, .. } => (count.filter(|_| counts), Some(minor?), major),
            Advance::Ticked(_) => (Some(major?), Some(minor?), None),
            Advance::Messages => (Some(major?), Some(count?), None),
        };
        outline.fix(staying)?;
        let fields = outline.fixed.iter().chain(&stepping).chain(&other);
        let (range, fields_end) = covering(fields, header_len, prefix.len)?;
        let lens = match outline.allows_any_len {
            true => range.end.max(*lens.start())..=*lens.end(),
            false => prefix.len..=prefix.len.min(*lens.end()),
        };
        let mut template = Self {
            start: range.start,
            len: range.len(),
            fields_end,
            least_len: *lens.start(),
            len_slack: lens.end().checked_sub(*lens.start())?,
            is_big_endian: stepping.is_none_or(|field| field.is_big_endian()),
            left: u64::MAX,
            counter: Counter::default(),
            kind: Kind::Wrapping,
            fixed: ArrayVec::new(),
            first: counters,
            time_offset: 0,
            steps_major: matches!(advance, Advance::Ticked(_)),
        };
        let known = prefix
            .bytes
            .get(range.start..range.end.min(prefix.bytes.len()))?;
        let mut bytes = [0; MAX_LEN];
        bytes[..known.len()].copy_from_slice(known);
        for &field in &outline.fixed {
            template.fix(template.word(field)?);
        }
        template.start_counting(&bytes, (stepping, other), advance, outline.holds_messages)?;
        for word in &mut template.fixed {
            word.expected = u64::from_ne_bytes(word_at(&bytes, word.at));
        }
        template.note_taken(usize::from(matches!(template.kind, Kind::Frames(_))));
        Some(template)
    }

    /// The word that holds the field, which is one of those that are compared if it fits in one.
    #[inline]
    fn word(&self, field: Field) -> Option<Word> {
        let end = (field.end() - self.start)
            .next_multiple_of(WORD)
            .min(self.len);
        field.word(self.start as isize, end)
    }

    /// Adds a field's bits to the mask.
    #[inline]
    fn fix(&mut self, word: Word) {
        let (index, bits) = (word.at.div_ceil(WORD), word.bits());
        if word.at == usize::from(self.word_start(index)) {
            self.fixed_word(index).mask |= bits;
        } else {
            // It lies across two, and the second may be the last, which overlaps the first.
            let mut bytes = [0; MAX_LEN];
            bytes[word.at..][..WORD].copy_from_slice(&bits.to_ne_bytes());
            for index in [index - 1, index] {
                let word = self.fixed_word(index);
                word.mask |= u64::from_ne_bytes(word_at(&bytes, word.at));
            }
        }
    }

    #[inline]
    fn word_start(&self, index: usize) -> u8 {
        (index * WORD).min(self.len - WORD) as u8
    }

    #[inline]
    fn fixed_word(&mut self, index: usize) -> &mut FixedWord {
        while self.fixed.len() <= index {
            let (at, expected, mask) = (self.word_start(self.fixed.len()), 0, 0);
            self.fixed.push(FixedWord { at, expected, mask });
        }
        &mut self.fixed[index]
    }

    #[inline]
    fn start_counting(
        &mut self,
        bytes: &[u8],
        (stepping, other): (Option<Field>, Option<Field>),
        advance: Advance,
        holds_messages: Option<HoldsMessages>,
    ) -> Option<()> {
        let other = other.and_then(|field| self.word(field));
        let stepping = stepping.and_then(|field| self.word(field));
        let (value, max) = stepping.map_or((0, 0), |word| (word.read(bytes), word.max));
        let step;
        (self.kind, step) = match advance {
            Advance::Wrapping => (Kind::Wrapping, 1),
            Advance::Count => (Kind::Count, 1),
            Advance::Major(step) => {
                // The highest value is left out, as a format may give it another meaning.
                self.left = (max - value).saturating_sub(1) / step;
                (Kind::Major(self.first.major.wrapping_sub(value)), step)
            }
            Advance::Minor(step, highest) => {
                self.left = highest.min(max).saturating_sub(value) / step;
                (Kind::Minor, step)
            }
            Advance::Time { rise, .. } => (self.start_timing(other?, bytes, rise)?, 1),
            Advance::Ticked(rise) => (self.start_timing(other?, bytes, rise..=rise)?, 1),
            Advance::Messages => (Kind::Messages(other?, holds_messages), self.first.count),
            Advance::Frames(steps) => {
                let (number, step) = (other?, steps.part_step);
                let parts_left = steps.alike.end.checked_sub(steps.part + 1)? as u64;
                (parts_left.checked_mul(step)? <= max - value).then_some(())?;
                // It is stepped in its word. A bit that is also fixed would hide a change there.
                let index = number.at.div_ceil(WORD);
                let is_in_one_word = number.at == usize::from(self.word_start(index));
                let frames_left =
                    match is_in_one_word && self.fixed_word(index).mask & number.bits() == 0 {
                        true => (number.max - number.read(bytes)).saturating_sub(1),
                        false => 0,
                    };
                self.fix(number);
                let frames = Frames {
                    number,
                    major: self.first.major,
                    frames_left: frames_left / steps.frame_step,
                    steps,
                };
                (Kind::Frames(frames), step)
            }
        };
        if let Some(word) = stepping {
            self.counter = Counter::after(word, bytes, step, 0);
        }
        Some(())
    }

    #[inline]
    fn start_timing(
        &mut self,
        word: Word,
        bytes: &[u8],
        rise: RangeInclusive<u64>,
    ) -> Option<Kind> {
        self.time_offset = self.first.minor.wrapping_sub(word.read(bytes));
        let time = Counter::after(word, bytes, *rise.start(), rise.end() - rise.start());
        (word.big_endian == self.is_big_endian).then_some(Kind::Time(time))
    }

    /// Goes on to where a copy of it has come, by taking packets.
    #[inline]
    pub(crate) fn catch_up_with(&mut self, copy: &Self) {
        (self.counter.next, self.left) = (copy.counter.next, copy.left);
        match (&mut self.kind, &copy.kind) {
            (Kind::Time(own), Kind::Time(its)) => own.next = its.next,
            (Kind::Frames(own), Kind::Frames(its)) => {
                (own.major, own.frames_left) = (its.major, its.frames_left);
                own.steps.part = its.steps.part;
                let number = own.number.at.div_ceil(WORD);
                self.fixed[number].expected = copy.fixed[number].expected;
            }
            _ => {}
        }
    }

    /// The bytes of a datagram that it compares.
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// The bytes after this are masked out.
    pub(crate) fn fields_end(&self) -> usize {
        self.fields_end
    }

    /// The datagram from the compared bytes on, if its length is right.
    #[inline(always)]
    fn compared<'a>(&self, datagram: &'a [u8]) -> Option<&'a [u8]> {
        if datagram.len().wrapping_sub(self.least_len) > self.len_slack {
            return None;
        }
        datagram.get(self.start..)
    }

    /// Takes one datagram, if it is as predicted.
    #[inline(always)]
    pub(crate) fn takes(&mut self, datagram: &[u8]) -> bool {
        let Some(bytes) = self.compared(datagram) else {
            return false;
        };
        let is_next = self.left > 0
            && self.counter.is_next(bytes, self.is_big_endian)
            && self.has_fixed_bits::<ANY>(bytes)
            && match &mut self.kind {
                Kind::Time(time) => time.takes_time(bytes, self.is_big_endian),
                _ => true,
            };
        if is_next {
            self.counter.step();
            self.note_taken(1);
        }
        is_next
    }

    /// Predicts from this packet on instead, if it differs from the last only in a plain counter.
    #[inline]
    pub(crate) fn resumes_at(&mut self, prefix: Prefix<'_>) -> bool {
        let fits = prefix.len.wrapping_sub(self.least_len) <= self.len_slack;
        let bytes = prefix.bytes.get(self.range());
        let bytes = bytes.filter(|_| fits && matches!(self.kind, Kind::Wrapping));
        let Some(bytes) = bytes.filter(|bytes| self.has_fixed_bits::<ANY>(bytes)) else {
            return false;
        };
        self.counter.next = self.counter.load(bytes, self.is_big_endian) & self.counter.mask;
        self.counter.step();
        true
    }

    /// Takes the leading rows that are as predicted, and tells how many. The compared bytes are at
    /// `offset` of each.
    #[inline]
    pub(crate) fn take_rows(&mut self, rows: Rows<'_>, offset: usize) -> usize {
        let count = rows.len();
        self.take((rows, offset), count)
    }

    /// Takes the leading datagrams that are as predicted, and tells how many.
    #[inline]
    pub(crate) fn take_datagrams(&mut self, datagrams: &[&[u8]]) -> usize {
        self.take(datagrams, datagrams.len())
    }

    /// Takes a feed's leading datagrams that are as predicted, until they have `most` messages.
    /// Tells how many it took, and their messages.
    pub(crate) fn take_messages(&mut self, datagrams: &[&[u8]], most: u64) -> (usize, u64) {
        let Kind::Messages(count, holds_messages) = self.kind else {
            return (0, 0);
        };
        let (mut counter, mut taken, mut messages) = (self.counter, 0, 0);
        for datagram in datagrams {
            let Some(bytes) = self.compared(datagram).filter(|_| messages < most) else {
                break;
            };
            let count = count.read(bytes);
            if !(counter.is_next(bytes, self.is_big_endian)
                && self.has_fixed_bits::<ANY>(bytes)
                && has_messages(datagram, count, holds_messages))
            {
                break;
            }
            counter.next = counter.next.wrapping_add(count << counter.shift);
            (taken, messages) = (taken + 1, messages + count);
        }
        self.counter = counter;
        (taken, messages)
    }

    /// Steps over a packet that was read in full and had the predicted place, such as a frame's
    /// short last one. `false` if the prediction no longer holds.
    pub(crate) fn skip(&mut self, counters: &Counters) -> bool {
        let holds = match &self.kind {
            Kind::Wrapping => true,
            Kind::Frames(frames) => frames.major == counters.major,
            _ => false,
        };
        if holds {
            self.counter.step();
            self.note_taken(1);
        }
        holds
    }

    /// Those of the last packet that was taken, as far as its key depends on them.
    pub(crate) fn last_counters(&self) -> Counters {
        let (mut counters, last) = (self.first, self.counter.last());
        match &self.kind {
            Kind::Wrapping | Kind::Messages(..) => counters.major = last,
            Kind::Major(offset) => counters.major = last.wrapping_add(*offset),
            Kind::Minor => counters.minor = last,
            Kind::Count => counters.count = last,
            Kind::Time(time) => {
                counters.minor = time.last().wrapping_add(self.time_offset);
                match self.steps_major {
                    true => counters.major = last,
                    false => counters.count = last,
                }
            }
            Kind::Frames(Frames { steps, major, .. }) => {
                counters.major = major.wrapping_sub(steps.frame_step * u64::from(steps.part == 0));
            }
        }
        counters
    }

    #[inline(always)]
    fn take<P: Packets>(&mut self, mut packets: P, count: usize) -> usize {
        // One loop for each case, so that none decides it again for every packet.
        macro_rules! by_kind {
            ($($words:literal)*) => {
                match (self.fixed.len(), &self.kind, self.is_big_endian) {
                    $(
                        ($words, Kind::Time(_), true) => Self::run::<P, $words, true, true>,
                        ($words, Kind::Time(_), false) => Self::run::<P, $words, false, true>,
                        ($words, _, true) => Self::run::<P, $words, true, false>,
                        ($words, _, false) => Self::run::<P, $words, false, false>,
                    )*
                    (_, Kind::Time(_), true) => Self::run::<P, ANY, true, true>,
                    (_, Kind::Time(_), false) => Self::run::<P, ANY, false, true>,
                    (_, _, true) => Self::run::<P, ANY, true, false>,
                    (_, _, false) => Self::run::<P, ANY, false, false>,
                }
            };
        }
        let (run, mut left) = (by_kind!(0 1 2 3 4 5 6 7 8), count);
        loop {
            let most = self.left.min(left as u64) as usize;
            let taken = run(self, &packets, most);
            self.note_taken(taken);
            left -= taken;
            if taken < most || left == 0 || self.left == 0 {
                return count - left;
            }
            packets.skip(taken);
        }
    }

    /// Takes up to `most` packets, for all of which the fixed bits stay.
    fn run<P: Packets, const WORDS: usize, const BIG_ENDIAN: bool, const IS_TIMED: bool>(
        &mut self,
        packets: &P,
        most: usize,
    ) -> usize {
        let (mut counter, mut time) = (self.counter, Counter::default());
        if let (true, Kind::Time(own)) = (IS_TIMED, &self.kind) {
            time = *own;
        }
        if let (1..=MAX_WORDS, len) = (WORDS, self.len) {
            // This spares the loop its own checks.
            let last_end = usize::from(self.fixed[WORDS - 1].at) + WORD;
            assert!((WORDS - 1) * WORD <= len && last_end <= len);
        }
        let mut left = most;
        for bytes in packets.compared(self, most) {
            if !(counter.is_next(bytes, BIG_ENDIAN)
                && self.has_fixed_bits::<WORDS>(bytes)
                && (!IS_TIMED || time.takes_time(bytes, BIG_ENDIAN)))
            {
                break;
            }
            counter.step();
            left -= 1;
        }
        self.counter.next = counter.next;
        if let (true, Kind::Time(own)) = (IS_TIMED, &mut self.kind) {
            own.next = time.next;
        }
        most - left
    }

    #[inline(always)]
    fn has_fixed_bits<const WORDS: usize>(&self, bytes: &[u8]) -> bool {
        let agrees = |word: &FixedWord, at| {
            (u64::from_ne_bytes(word_at(bytes, at)) ^ word.expected) & word.mask == 0
        };
        if WORDS == ANY {
            // Most have two, which need no loop.
            return match &self.fixed[..] {
                [first, second] => agrees(first, 0) && agrees(second, second.at),
                words => words.iter().all(|word| agrees(word, word.at)),
            };
        }
        // Only the last is not where the compiler knows it to be.
        let mut words = self.fixed[..WORDS].iter().enumerate().rev();
        words.all(|(index, word)| {
            agrees(
                word,
                if index + 1 == WORDS {
                    word.at
                } else {
                    (index * WORD) as u8
                },
            )
        })
    }

    /// Moves on within a frame, and from a frame's end to the next one's start.
    #[inline(always)]
    fn note_taken(&mut self, packets: usize) {
        let Kind::Frames(frames) = &mut self.kind else {
            self.left -= packets as u64;
            return;
        };
        let steps = &mut frames.steps;
        steps.part += packets;
        if steps.part == steps.parts && frames.frames_left > 0 {
            (steps.part, frames.frames_left) = (0, frames.frames_left - 1);
            frames.major = frames.major.wrapping_add(steps.frame_step);
            let expected = &mut self.fixed[frames.number.at.div_ceil(WORD)].expected;
            *expected = frames.number.added(*expected, steps.frame_step);
            let whole_frame = self.counter.step.wrapping_mul(steps.parts as u64);
            self.counter.next = self.counter.next.wrapping_sub(whole_frame);
        }
        self.left = match steps.alike.contains(&steps.part) {
            true => (steps.alike.end - steps.part) as u64,
            false => 0,
        };
    }
}

#[inline(always)]
fn has_messages(datagram: &[u8], count: u64, holds: Option<HoldsMessages>) -> bool {
    (1..=u32::MAX.into()).contains(&count) && holds.is_none_or(|holds| holds(datagram, count))
}

/// Packets that are waiting to be compared.
trait Packets {
    fn skip(&mut self, packets: usize);

    /// The bytes that the template compares, of up to `most`, for as long as their length is right.
    fn compared<'a>(
        &'a self,
        template: &'a Template,
        most: usize,
    ) -> impl Iterator<Item = &'a [u8]>;
}

impl Packets for (Rows<'_>, usize) {
    #[inline(always)]
    fn skip(&mut self, packets: usize) {
        self.0.skip(packets);
    }

    #[inline(always)]
    fn compared<'a>(
        &'a self,
        template: &'a Template,
        most: usize,
    ) -> impl Iterator<Item = &'a [u8]> {
        let (rows, offset) = self;
        rows.parts(most, *offset..offset + template.len)
    }
}

impl Packets for &[&[u8]] {
    #[inline(always)]
    fn skip(&mut self, packets: usize) {
        *self = &self[packets..];
    }

    #[inline(always)]
    fn compared<'a>(
        &'a self,
        template: &'a Template,
        most: usize,
    ) -> impl Iterator<Item = &'a [u8]> {
        let compared = |datagram: &&'a [u8]| template.compared(datagram)?.get(..template.len);
        self[..most].iter().map_while(compared)
    }
}

/// The bytes to compare for these fields, and where the last of those ends. `None` if they are too far apart, or the datagram is too
/// short for a word.
#[inline]
fn covering<'a>(
    fields: impl Iterator<Item = &'a Field>,
    header_len: usize,
    datagram_len: usize,
) -> Option<(Range<usize>, usize)> {
    let (start, end) = fields.fold((usize::MAX, 0), |(start, end), field| {
        (field.start().min(start), field.end().max(end))
    });
    let len = end.saturating_sub(start).max(WORD);
    let limit = match end <= header_len {
        true => header_len.max(WORD).min(datagram_len),
        false => datagram_len,
    };
    let start = start.min(limit.checked_sub(len)?);
    (len <= MAX_LEN).then_some((start..start + len, end))
}
