//! What each source is expected to send next, and which source that is.

use super::interleaved::OpenRun;
use crate::format::{Ends, Prefix, Template};
use crate::memory::{Lease, Shape, Split, Table};
use crate::place::key::Reader;
use crate::place::order::Cursor;
use crate::place::packet::{LentBatch, Packet};
use crate::place::store::Store;

/// With more, the templates would not stay in the cache.
const MAX_SOURCES: usize = 4096;
/// After so many predictions in a row that took no packet, only one packet in so many makes one.
const PATIENCE: u32 = 8;

const _: () = assert!(Template::LEAST_LEN <= Shape::HEADER_ROOM);

#[derive(Debug, Clone)]
pub(super) struct Prediction {
    /// No other of the stream has had it.
    number: u64,
    pub template: Template,
    /// The place of the packet that it expects. In a feed, the row is its first message's number.
    pub next: Cursor,
    /// What that was when its packets were last noted.
    pub noted: Cursor,
    pub split: Split,
    pub kept_header_len: usize,
    pub ends: Option<Ends>,
    /// `None` where such packets do not land in a way that the template can read.
    pub rows: Option<Rows>,
}

impl Prediction {
    /// Whether one is a copy of the other, and neither has taken a packet since.
    #[inline]
    pub(super) fn stands_as(&self, other: &Self) -> bool {
        (self.number, self.next) == (other.number, other.next)
    }

    /// Takes the lease's leading packets that are as predicted, up to `most`, and tells how many.
    #[inline(always)]
    pub(super) fn take_landed(&mut self, lease: &Lease, table: &Table, most: usize) -> usize {
        let Some(place) = self.rows else { return 0 };
        lease.take_while(table, (most, place.are_payloads), |rows| {
            self.template.take_rows(rows, place.offset)
        })
    }

    /// The batch's datagrams, for as long as their addresses are the predicted ones.
    #[inline(always)]
    pub(super) fn of_its_ends<'a>(&self, batch: LentBatch<'a>) -> &'a [&'a [u8]] {
        let is_other = |&index: &usize| batch.ends(index) != self.ends;
        let other = (self.ends.as_ref()).and_then(|_| (0..batch.datagrams.len()).find(is_other));
        other.map_or(batch.datagrams, |other| &batch.datagrams[..other])
    }

    pub(super) fn kept_header<'a>(&self, datagram: &'a [u8]) -> &'a [u8] {
        &datagram[self.split.start..][..self.kept_header_len]
    }
}

/// Where the bytes that a template compares are, in landed packets.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rows {
    pub are_payloads: bool,
    pub offset: usize,
}

#[derive(Debug, Default)]
pub(super) struct Source {
    pub prediction: Option<Prediction>,
    /// The other source that came after this one last time.
    pub successor: usize,
    pub run: OpenRun,
    /// Packets that were read in full since a prediction last took one.
    misses: u32,
    /// Whether it is among the `unnoted`.
    is_unnoted: bool,
}

#[derive(Debug)]
pub(super) struct Predictions {
    /// Empty where nothing is predicted.
    pub sources: Box<[Source]>,
    /// Sources whose last packets were predicted, so that the keyer has not seen them.
    unnoted: Vec<usize>,
    /// The source of the last run, and whether it was that of the run before too.
    pub last: usize,
    pub repeats: bool,
    made: u64,
}

/// A packet that has just been placed as its source's highest.
pub(super) struct Highest<'a> {
    pub packet: &'a Packet,
    pub prefix: Prefix<'a>,
    pub ends: Option<&'a Ends>,
    /// Its place, and the one after it.
    pub at: Cursor,
    pub next: Cursor,
}

impl Predictions {
    pub(super) fn new(sources: usize, is_on: bool) -> Self {
        let sources = sources * usize::from(is_on && sources <= MAX_SOURCES);
        Self {
            sources: (0..sources).map(|_| Source::default()).collect(),
            unnoted: Vec::with_capacity(sources),
            last: 0,
            repeats: true,
            made: 0,
        }
    }

    /// The sources that the next packet is likely to be of, the likelier first.
    #[inline(always)]
    pub(super) fn guesses(&self) -> Option<(usize, usize)> {
        let successor = self.sources.get(self.last)?.successor;
        Some(Self::guess(self.last, successor, self.repeats))
    }

    /// Sources tend to take turns, or to send bursts.
    #[inline(always)]
    pub(super) fn guess(last: usize, successor: usize, repeats: bool) -> (usize, usize) {
        match repeats {
            true => (last, successor),
            false => (successor, last),
        }
    }

    /// The source's prediction has taken packets.
    #[inline(always)]
    pub(super) fn note_run(&mut self, source: usize) {
        let own = &mut self.sources[source];
        if !own.is_unnoted {
            (own.is_unnoted, own.misses) = (true, 0);
            self.unnoted.push(source);
        }
    }

    /// Likewise, where the keyer has seen those packets from another leg.
    #[inline]
    pub(super) fn note_repeats(&mut self, source: usize) {
        (self.repeats, self.last) = (source == self.last, source);
        self.sources[source].misses = 0;
    }

    /// A source that [`Self::note_run`] has named since it was last given here.
    #[inline]
    pub(super) fn pop_unnoted(&mut self) -> Option<(usize, &mut Prediction)> {
        let source = self.unnoted.pop()?;
        let own = &mut self.sources[source];
        own.is_unnoted = false;
        Some((source, own.prediction.as_mut()?))
    }

    pub(super) fn forget(&mut self, source: usize) {
        if let Some(own) = self.sources.get_mut(source) {
            own.prediction = None;
        }
    }

    pub(super) fn forget_all(&mut self) {
        (0..self.sources.len()).for_each(|source| self.forget(source));
    }

    /// Predicts the packets after this one. `false` if they would be better lent than landed.
    #[inline]
    pub(super) fn renew(&mut self, highest: Highest<'_>, reader: &Reader, store: &Store) -> bool {
        let (packet, prefix, source) = (highest.packet, highest.prefix, highest.packet.id.source);
        if source >= self.sources.len() {
            return true;
        } else if source != self.last {
            self.sources[self.last].successor = source;
        }
        (self.repeats, self.last) = (source == self.last, source);
        let (own, payloads) = (&mut self.sources[source], store.payloads);
        let is_usual = packet.payload.len() == payloads.slot_len || !payloads.uniform;
        let advance = is_usual.then(|| reader.advance(packet)).flatten();

        // Often only the counter, the length or the guess at the source was wrong.
        if let Some(old) = &mut own.prediction
            && old.ends.as_ref() == highest.ends
            && match advance {
                None => old.next == highest.at && old.template.skip(&packet.counters),
                Some(_) if old.template.resumes_at(prefix) => true,
                Some(_) => {
                    let is_whole = prefix.bytes.len() == prefix.len;
                    old.next == highest.at && is_whole && old.template.takes(prefix.bytes)
                }
            }
        {
            (old.next, old.noted) = (highest.next, highest.next);
            return true;
        }
        own.prediction = None;
        own.misses = own.misses.wrapping_add(1);
        let is_worthwhile = own.misses <= PATIENCE || own.misses.is_multiple_of(PATIENCE);
        let Some(advance) = advance.filter(|_| is_worthwhile) else {
            return true;
        };
        let split = Split {
            start: packet.payload.start,
            trailer_len: prefix.len - packet.payload.end,
        };
        let (around, shape) = (split.start + split.trailer_len, &store.shape);
        let least = match payloads.uniform {
            true => payloads.slot_len,
            false => packet.kept_header_len,
        };
        let lens = around + least..=around + payloads.slot_len;
        let seen = (prefix, packet.counters);
        let Some(template) = reader
            .layout
            .template(seen, shape.header_len, lens, advance)
        else {
            return true;
        };
        let lands = (split.start, split.trailer_len) == (shape.header_len, 0);
        let rows = Rows::of(&template, shape).filter(|_| lands);
        self.made += 1;
        own.prediction = Some(Prediction {
            number: self.made,
            template,
            next: highest.next,
            noted: highest.next,
            split,
            kept_header_len: packet.kept_header_len,
            ends: highest.ends.copied(),
            rows,
        });
        rows.is_some() || !lands
    }
}

impl Rows {
    fn of(template: &Template, shape: &Shape) -> Option<Self> {
        let range = template.range();
        if template.fields_end() <= shape.header_len {
            return Some(Self {
                are_payloads: false,
                offset: shape.framing_len + range.start,
            });
        }
        (shape.pattern.piece_count() == 1 && !shape.is_on_device).then_some(Self {
            are_payloads: true,
            offset: range.start.checked_sub(shape.header_len)?,
        })
    }
}
