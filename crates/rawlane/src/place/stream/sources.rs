//! Sources that come and go. A *stranger* is a packet of a source that has no column. It waits until
//! the next packets show whether that source has joined the stream, or belongs to its next run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Stream;
use super::question::{Read, most_held};
use crate::format::SourceId;
use crate::place::account::{Refusal, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::jump::Stranger;
use crate::place::packet::{Envelope, Flow, Held};
use crate::place::roster::{FEWEST_PACKETS, most_lost_at_start};

/// How many packets show that a source has joined, or that one has stayed away.
const QUORUM: usize = 16;
/// Strangers that are no more rows apart are of one run. None waits while twice as many pass.
const REACH: u64 = 32;
/// Strangers that keep coming for so many of the stream's rows are no burst.
const LASTING_ROWS: u64 = 48;

/// The strangers of one question.
#[derive(Debug, Default)]
pub(super) struct Newcomers {
    packets: BTreeMap<SourceId, usize>,
    pub total: usize,
    /// The most of any source.
    most: usize,
}

impl Newcomers {
    pub(super) fn note(&mut self, id: SourceId) {
        let own = self.packets.entry(id).or_default();
        *own += 1;
        (self.total, self.most) = (self.total + 1, self.most.max(*own));
    }

    /// A column stays for the segment, so a few strays must not make one.
    pub(super) fn have_joined(&self) -> bool {
        self.total >= QUORUM && self.are_no_strays()
    }

    pub(super) fn are_no_strays(&self) -> bool {
        self.most >= FEWEST_PACKETS
    }
}

/// Asks after a restart whether the new run has the sources of the last.
#[derive(Debug, Default)]
pub(super) struct RollCall {
    first_key: u64,
    /// The sources that have yet to bring one of its first rows, and their packets of later ones.
    absent: BTreeSet<usize>,
    of_absent: usize,
    /// Those that begin with it.
    newcomers: Newcomers,
    is_past_first_rows: bool,
}

impl Stream {
    /// The source and the key of a stranger, if its source may get a column.
    pub(super) fn read_stranger(
        &mut self,
        (datagram, envelope): (&[u8], &Envelope),
        context: &Context,
    ) -> Option<(SourceId, u64)> {
        let (reader, prefix) = (&mut self.reader, envelope.prefix(datagram));
        (!context.lists_sources && reader.grid.sources < reader.layout.max_sources).then_some(())?;
        let reading = reader.reading(prefix, envelope).ok()?;
        let id = reader.source_id(prefix, &reading, envelope).ok()?;
        let key = match reader.layout.counts_apart() {
            true => self.order.sequence().lead().1,
            false => reader.keyer.key(&reading.counters, 0),
        };
        (context.roster.admits(&id, self.is_near_count(key))).then_some((id, key))
    }

    pub(super) fn is_near_count(&self, key: u64) -> bool {
        let sequence = self.order.sequence();
        sequence.counter().is_near(sequence.lead().1, key)
    }

    /// Whether a stranger with this key would rather belong to a count that has jumped to `other`.
    pub(super) fn is_nearer_to(&self, key: u64, other: u64) -> bool {
        let sequence = self.order.sequence();
        let rows = |to| sequence.counter().distance(key, to).unsigned_abs();
        rows(other) <= rows(sequence.lead().1)
    }

    /// Has a stranger wait. `false` if nothing can come of it.
    #[cold]
    pub(super) fn keep_stranger(
        &mut self,
        packet: (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        let read = self.read_stranger(packet, context);
        let Some((id, key)) = read.filter(|_| context.settings.backing.is_replaceable()) else {
            context.roster.note_barred(self.order.sequence().advances());
            return false;
        };
        self.dismiss_strangers(Flow::Running, context);
        let held = context.backlog.copy(packet.0, packet.1);
        let advances = self.order.sequence().advances();
        self.pending.push_stranger((id, key), advances, held);
        true
    }

    /// Refuses the strangers that have waited in vain.
    pub(super) fn dismiss_strangers(&mut self, flow: Flow, context: &mut Context) {
        let patience = 2 * REACH * self.reader.grid.parts as u64;
        let advances = self.order.sequence().advances();
        while let Some(first) = self.pending.strangers.front()
            && (flow == Flow::Ended
                || advances - first.advances > patience
                || self.pending.strangers.len() >= most_held(context))
            && let Some(Stranger { held, .. }) = self.pending.strangers.pop_front()
        {
            self.refuse_stranger(held, context);
        }
    }

    /// All of them together at a segment's start would seem to have taken over.
    pub(super) fn dismiss_far_strangers(&mut self, context: &mut Context) {
        let counter = self.order.sequence().counter();
        for one in std::mem::take(&mut self.pending.strangers) {
            let read = self.read_stranger((&one.held.bytes, &one.held.envelope), context);
            let awaits_jump =
                |key| (self.pending.keys_around(&one)).any(|to| counter.is_near(to, key));
            match read.is_some_and(|(_, key)| self.is_near_count(key) || awaits_jump(key)) {
                true => self.pending.strangers.push_back(one),
                false => self.refuse_stranger(one.held, context),
            }
        }
    }

    fn refuse_stranger(&mut self, Held { bytes, envelope }: Held, context: &mut Context) {
        context.refuse_read(Refusal::Stranger, &mut self.reader, &bytes, &envelope);
        context.backlog.recycle(bytes);
    }

    /// Holds the strangers of a far count, if they have long had more sources and more packets than
    /// the stream.
    pub(super) fn take_up_majority(&mut self, key: u64) -> bool {
        let (sequence, grid, pending) =
            (self.order.sequence(), self.reader.grid, &mut self.pending);
        let is_along = |one: &Stranger| sequence.counter().is_near(key, one.key);
        let since = |one: &Stranger| sequence.advances() - one.advances;
        let least = LASTING_ROWS * grid.parts as u64;
        if pending
            .strangers
            .front()
            .is_none_or(|first| since(first) < least)
            || pending.uncounted_strangers < QUORUM.max(pending.strangers.len() / 8)
        {
            return false;
        }
        pending.uncounted_strangers = 0;
        let (mut along, mut span) = (Newcomers::default(), 0);
        for one in pending.strangers.iter().filter(|one| is_along(one)) {
            along.note(one.id);
            span = span.max(since(one));
        }
        let sources = along.packets.values().filter(|&&own| own >= QUORUM);
        let has_more_packets = along.total as u64 > span * grid.sources as u64;
        if span < least || !has_more_packets || sources.count() <= grid.sources {
            return false;
        }
        let (along, others): (VecDeque<_>, _) = pending.strangers.drain(..).partition(is_along);
        self.held.extend(along.into_iter().map(|one| one.held));
        pending.strangers = others;
        true
    }

    /// Holds the waiting strangers that lead up to this key, and gives the first one's key.
    pub(super) fn take_up_strangers(&mut self, mut key: u64, newcomers: &mut Newcomers) -> u64 {
        let sequence = self.order.sequence();
        let (counter, advances) = (sequence.counter(), sequence.advances());
        // On a count of their own they say nothing while the stream goes on.
        let is_near = self.is_near_count(key);
        for index in (0..self.pending.strangers.len()).rev() {
            let last = &self.pending.strangers[index];
            if is_near && !self.is_near_count(last.key) {
                continue;
            }
            let leads_up = counter.distance(last.key, key).unsigned_abs() <= REACH
                && (is_near || (last.advances, last.after) == (advances, self.pending.pushed));
            let Some(last) = leads_up
                .then(|| self.pending.strangers.remove(index))
                .flatten()
            else {
                break;
            };
            key = last.key;
            newcomers.note(last.id);
            self.held.push(last.held);
        }
        self.held.reverse();
        key
    }

    /// Keeps each source from the rows before its beginning.
    pub(super) fn set_beginnings(&mut self, context: &mut Context) -> Option<()> {
        let (counter, reader) = (self.order.sequence().counter(), &mut self.reader);
        let mut id_of = |Held { bytes, envelope }: Held| {
            let read = reader.packet(envelope.prefix(&bytes), &envelope);
            read.ok().map(|own| own.id)
        };
        let (earliest, window) = (
            id_of(context.roster.earliest.take()?)?,
            self.order.window()?,
        );
        for (held, owes) in context.roster.beginnings.drain(..) {
            match id_of(held).filter(|id| counter.distance(earliest.key, id.key) > 0) {
                Some(_) if owes => context.ledger.warn(Warning::MayHaveJoined),
                Some(id) => {
                    window.set_floor(&id, |source| source == id.source);
                    context.ledger.warn(Warning::SourcesApart);
                }
                None => {}
            }
        }
        Some(())
    }

    /// For the first packet of a new run.
    #[cold]
    pub(super) fn call_roll(&self, context: &Context) -> Option<RollCall> {
        let are_learned = self.reader.sources.is_some() && !context.lists_sources;
        (are_learned && self.may_change(context)).then(|| RollCall {
            first_key: self.order.sequence().lead().1.wrapping_add(1),
            absent: (0..self.reader.grid.sources).collect(),
            ..RollCall::default()
        })
    }

    pub(super) fn note_for_roll_call(
        &mut self,
        call: &mut RollCall,
        read: &Read,
        packet: (&[u8], &Envelope),
        context: &Context,
    ) -> bool {
        let counter = self.order.sequence().counter();
        let few = most_lost_at_start(self.reader.grid.parts > 1) as i64;
        let first_rows = -(counter.window as i64)..=few;
        let row = |key| counter.distance(call.first_key, key);
        match read {
            Ok(own) if !own.role.is_data() && !own.stands_for_key() => {}
            Ok(own) if first_rows.contains(&row(own.id.key)) => {
                call.absent.remove(&own.id.source);
            }
            Ok(own) => {
                call.is_past_first_rows = true;
                call.of_absent += usize::from(call.absent.contains(&own.id.source));
            }
            Err(Refusal::Stranger) => {
                let Some((id, key)) = self.read_stranger(packet, context) else {
                    return false;
                };
                let has_begun = call.newcomers.total > 0 && self.is_near_count(key);
                if has_begun || first_rows.contains(&row(key)) {
                    call.newcomers.note(id);
                }
            }
            Err(refusal) => return refusal.is_past_the_end(),
        }
        true
    }

    /// Whether the new run's sources are to be learned afresh.
    pub(super) fn has_other_sources(
        &self,
        call: &RollCall,
        held: usize,
        flush: Option<Flow>,
    ) -> Option<bool> {
        let width = self.reader.grid.width() as usize;
        let is_over = flush.is_some_and(|flow| flow != Flow::Running)
            || held >= USUAL_HELD + 2 * QUORUM * width;
        let are_absent = !call.absent.is_empty() && call.is_past_first_rows;
        if call.newcomers.have_joined() || (are_absent && call.of_absent >= QUORUM * width) {
            Some(true)
        } else if is_over {
            Some(are_absent || call.newcomers.are_no_strays())
        } else {
            let are_all_back = call.absent.is_empty() && call.is_past_first_rows;
            (are_all_back && call.newcomers.total == 0).then_some(false)
        }
    }
}
