//! The reorder window: which position a key has, and whether it may still be placed.
//!
//! A position is a key without its wraps, counted from shortly before the last jump. Blocks begin
//! at keys that are multiples of their length.

mod aim;
mod seal;

use super::counter::{Counter, Step};
use super::ledger::{Ledger, Refusal};
use super::output::Output;
use super::plan::{Fill, Payloads, Settings, Supply};
use super::store::Store;
use super::warning::Warning;
use crate::layout::{KeyReader, Packet};
use crate::memory::{Run, Shape, Slot, Slots};

/// The count since the last jump.
#[derive(Debug, Clone, Copy)]
struct Span {
    source: u32,
    /// Position 0's key.
    origin: u64,
    /// The first position not yet sealed. Until `is_anchored`, the lowest seen.
    first: u64,
    highest: u64,
    /// Whether anything has been sealed, after which no lower key can come in.
    is_anchored: bool,
    /// After an outage, the first key of its gap.
    outage_from: Option<u64>,
}

impl Span {
    #[inline]
    fn key(&self, position: u64) -> u64 {
        self.origin.wrapping_add(position)
    }

    /// The keys of an outage that are yet to be given up.
    fn outage_len(&self) -> u64 {
        let first_key = self.key(self.first);
        self.outage_from
            .map_or(0, |from| first_key.wrapping_sub(from))
    }
}

/// What to do with a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Place {
        position: u64,
        reordered: bool,
    },
    Refuse(Refusal),
    /// It lies past the last position wanted, and is not part of the run.
    Ignore,
    /// It is far from the count, or there is none yet.
    Hold,
}

/// How a held packet relates to the count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Jump {
    Start,
    Ahead(u64),
    Behind(u64),
    OtherSource,
    /// It is within the window, perhaps only since it was held.
    Near,
}

#[derive(Debug)]
pub(super) struct Window {
    pub store: Store,
    pub output: Output,
    pub payloads: Payloads,
    pub shape: Shape,
    pub counter: Counter,
    depth: u64,
    /// `None` where packets cannot usefully land in place.
    keys: Option<KeyReader>,
    span: Option<Span>,
    /// Positions still to be sealed before the run ends.
    wanted: Option<u64>,
    /// Positions sealed since the last restart.
    sealed: u64,
    /// How many packets have raised the highest key.
    advances: u64,
    /// Sources that have been seen beside the stream's, the latest first.
    foreign: [Option<u32>; 16],
    aim: aim::Aim,
}

impl Window {
    pub(super) fn new(
        settings: &Settings,
        supply: Supply,
        payloads: Payloads,
        shape: Shape,
        slots: Slots,
    ) -> Self {
        let fill_byte = match payloads.fill {
            Fill::Byte(byte) => byte,
            Fill::Skip => 0,
        };
        Self {
            store: Store::new(slots, &shape, supply.depth, fill_byte),
            output: Output::new(&shape, payloads.fill, fill_byte, settings.max_fill),
            payloads,
            counter: Counter::of(settings),
            depth: supply.depth as u64,
            keys: KeyReader::new(&settings.layout, &shape).filter(|_| payloads.uniform),
            span: None,
            wanted: settings.limit,
            sealed: 0,
            advances: 0,
            foreign: Default::default(),
            aim: aim::Aim::default(),
            shape,
        }
    }

    pub(super) fn advances(&self) -> u64 {
        self.advances
    }

    pub(super) fn has_started(&self) -> bool {
        self.span.is_some()
    }

    #[inline]
    pub(super) fn is_oversize(&self, packet: &Packet) -> bool {
        packet.payload.len() > self.payloads.slot_len && self.payloads.fill != Fill::Skip
    }

    pub(super) fn is_foreign(&self, source: u32) -> bool {
        self.foreign.contains(&Some(source))
    }

    /// A source that sends while the stream goes on is not that stream starting again.
    pub(super) fn note_foreign(&mut self, source: u32) {
        if !self.is_foreign(source) {
            self.foreign.rotate_right(1);
            self.foreign[0] = Some(source);
        }
    }

    /// Whether a packet that made `jump` is at the end of the positions wanted.
    pub(super) fn would_complete(&self, jump: Jump) -> bool {
        let (Some(span), Jump::Ahead(by)) = (self.span, jump) else {
            return false;
        };
        let past_end = (span.highest + 1)
            .saturating_add(by)
            .checked_sub(self.end(&span));
        self.wanted.is_some() && past_end.is_some_and(|past_end| past_end <= self.counter.window)
    }

    /// The first position that is not wanted.
    #[inline]
    fn end(&self, span: &Span) -> u64 {
        self.wanted.map_or(u64::MAX, |wanted| {
            let after_outage = wanted.saturating_sub(span.outage_len());
            span.first.saturating_add(after_outage)
        })
    }

    /// Decides on a packet, and counts its key as seen. With `hold_behind`, only one that raises
    /// the highest key is decided on.
    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        source: u32,
        key: u64,
        hold_behind: bool,
        ledger: &Ledger,
    ) -> Verdict {
        let Some(mut span) = self.span.filter(|span| span.source == source) else {
            return Verdict::Hold;
        };
        let (position, reordered) = match self.counter.step(span.key(span.highest), key) {
            Step::FarAhead(_) | Step::FarBehind(_) => return Verdict::Hold,
            Step::Behind(_) if hold_behind => return Verdict::Hold,
            Step::Ahead(by) => {
                span.highest += by;
                self.advances += 1;
                (span.highest, false)
            }
            Step::Behind(by) => {
                let position = span.highest - by;
                if position < span.first && !span.is_anchored {
                    // A count that begins just after a wrap must not go below 0.
                    if span.key(span.first) < span.first - position {
                        span.origin = span.origin.wrapping_add(self.counter.max).wrapping_add(1);
                    }
                    span.first = position;
                } else if position < span.first || self.store.len(position).is_some() {
                    return Verdict::Refuse(self.outcome_behind(by, ledger));
                }
                (position, by > 0)
            }
        };
        self.span = Some(span);
        if position >= self.end(&span) {
            return Verdict::Ignore;
        }
        Verdict::Place {
            position,
            reordered,
        }
    }

    /// How a packet that cannot be placed relates to the count.
    pub(super) fn jump(&self, packet: &Packet) -> Jump {
        match self.span {
            None => Jump::Start,
            Some(span) if span.source != packet.source => Jump::OtherSource,
            Some(span) => match self.counter.step(span.key(span.highest), packet.key) {
                Step::FarAhead(by) => Jump::Ahead(by),
                Step::FarBehind(by) => Jump::Behind(by),
                Step::Ahead(_) | Step::Behind(_) => Jump::Near,
            },
        }
    }

    /// The outcome of a packet that is `by` keys behind the highest and is not placed.
    pub(super) fn outcome_behind(&self, by: u64, ledger: &Ledger) -> Refusal {
        let Some(span) = self.span else {
            return Refusal::Stray;
        };
        let unsealed = span.highest + 1 - span.first;
        let was_lost = match by.checked_sub(unsealed) {
            None => self.store.len(span.highest - by).is_none(),
            Some(age) => match age.checked_sub(span.outage_len()) {
                None => true,
                Some(age) if age < self.sealed => {
                    ledger.was_lost(span.key(span.highest).wrapping_sub(by))
                }
                // Before the stream's first key.
                Some(age) if age - self.sealed < self.counter.window => true,
                Some(_) => return Refusal::Stray,
            },
        };
        if was_lost {
            Refusal::Late
        } else {
            Refusal::Duplicate
        }
    }

    /// Seals what there is, and counts on from `packet`, which is to be admitted next.
    pub(super) fn follow(&mut self, packet: &Packet, ledger: &mut Ledger) {
        let jump = self.jump(packet);
        if jump == Jump::Near {
            return;
        }
        self.close_span(ledger);
        let (key, outage_from) = match (jump, self.span) {
            (Jump::Ahead(by), Some(old)) => {
                let highest = old.key(old.highest);
                (highest.wrapping_add(by), Some(highest.wrapping_add(1)))
            }
            (_, Some(_)) if self.wanted != Some(0) => {
                self.output.end_stream(ledger);
                ledger.restart();
                if jump == Jump::OtherSource {
                    ledger.warn(Warning::NewSource { id: packet.source });
                }
                self.sealed = 0;
                (packet.key, None)
            }
            _ => (packet.key, None),
        };
        // A window's room below the packet, as those before it may come after it.
        let block_len = self.shape.slots_per_buffer as u64;
        let first = (self.counter.window + 1).next_multiple_of(block_len) + key % block_len;
        self.span = Some(Span {
            source: packet.source,
            origin: key.wrapping_sub(first),
            first,
            highest: first - 1,
            is_anchored: false,
            outage_from,
        });
        self.aim.start_again();
    }

    /// Keeps the leading packets of `landed` that continue the count in their own slots, which
    /// is all of them in a clean stream.
    #[inline]
    pub(super) fn keep_in_sequence(&mut self, landed: &mut Run, ledger: &mut Ledger) {
        let (Some(span), Some(keys)) = (self.span, &self.keys) else {
            return;
        };
        let next = span.highest + 1;
        if self.store.home(next) != Some(landed.first) {
            return;
        }
        let wanted = self.end(&span).saturating_sub(next);
        let candidates = landed.first.run(wanted.min(landed.len as u64) as usize);
        let records = self.store.slots().read(candidates, keys.in_payload);
        let count = keys.in_sequence(records, span.source, span.key(next));
        self.store.keep(landed.take_front(count));
        let count = count as u64;
        ledger.place(count, count * self.shape.payload_len as u64, false, false);
        self.advances += count;
        self.span = Some(Span {
            highest: span.highest + count,
            ..span
        });
    }

    /// A landed packet's source and key, if the device split it in the right place.
    #[inline]
    pub(super) fn landed_key(&self, slot: Slot) -> Option<(u32, u64)> {
        let (source, keys) = (self.span?.source, self.keys?);
        let record = self.store.slots().read(slot.run(1), keys.in_payload);
        Some((source, keys.first(record, source)?))
    }
}
