//! Packets that are read before their turn, where a stream has several queues.
//!
//! A source that comes back from a gap or on another port does not wait behind the other queues'
//! backlog. Its packets wait here instead, as they would otherwise be strays, or move the window past
//! what is still in those queues.

use std::collections::{BTreeMap, VecDeque};

use super::Stream;
use super::question::most_held;
use crate::place::account::Refusal;
use crate::place::backlog::{Backlog, USUAL_HELD};
use crate::place::context::Context;
use crate::place::key::Jump;
use crate::place::packet::{Envelope, Held, Packet, PacketId};
use crate::queue::MAX_DEPTH;
use crate::wire::Address;

/// So many packets of a source are more than a few strays.
const STEADY: usize = 16;
/// A card serves its queues in turn, so one may seem empty while so many later packets reach others.
const OVERTAKING: u64 = 640;

#[derive(Debug)]
struct Waiting {
    /// The highest key of its track so far. `None` if that has gone back, which follows all keys.
    key: Option<u64>,
    ticket: u64,
    held: Held,
}

/// The waiting packets of one source from one queue. There is at least one.
#[derive(Debug)]
struct Track {
    source: usize,
    /// The address that has brought them, if another queue may have older packets of the source.
    sender: Option<Address>,
    packets: VecDeque<Waiting>,
    /// How many it has had.
    count: usize,
    /// It is due once each queue has been found empty since this one was given.
    ticket: u64,
    /// The other sources' count when it was first due, and seemed to run beside them.
    doubted_at: Option<u64>,
}

impl Track {
    fn last_key(&self) -> Option<u64> {
        self.packets.back()?.key
    }
}

#[derive(Debug, Default)]
pub(super) struct Returned {
    tracks: Vec<Track>,
    /// By source, on sockets: where its first packet went.
    destinations: BTreeMap<usize, Address>,
    /// The other sources' highest count at the last look, and how many more packets may come to wait
    /// before those are taken to have stopped.
    others: u64,
    patience: usize,
    /// The highest key when a thread's arrival began, so that many short gaps count as a long one.
    top_before: Option<u64>,
}

impl Returned {
    #[inline]
    pub(super) fn has_any(&self) -> bool {
        !self.tracks.is_empty()
    }

    fn has(&self, source: usize) -> bool {
        self.tracks.iter().any(|track| track.source == source)
    }
}

impl Stream {
    #[inline]
    pub(in crate::place) fn has_waiting(&self) -> bool {
        self.returned.has_any()
    }

    /// Before and after an arrival that a thread hands over.
    pub(in crate::place) fn pin_top(&mut self, is_pinned: bool) {
        self.returned.top_before = is_pinned.then(|| self.order.sequence().lead().1);
    }

    /// By how many of a source's packets a row is past another, at least.
    fn packets_past(&self, from: u64, key: u64) -> i64 {
        let rows = self.order.sequence().counter().distance(from, key);
        (rows
            .saturating_sub(1)
            .saturating_mul(self.reader.grid.parts as i64))
        .saturating_add(1)
    }

    /// How far a waiting packet is past the highest key.
    fn reach(&self, key: Option<u64>) -> i64 {
        let top = self.order.sequence().lead().1;
        key.map_or(i64::MAX, |key| self.packets_past(top, key))
    }

    fn is_read_ahead(&self, id: &PacketId) -> bool {
        let top = (self.returned.top_before).unwrap_or_else(|| self.order.sequence().lead().1);
        self.packets_past(top, id.key) > self.most_lead() as i64
            // One with a count of its own has more likely begun that again.
            && (!self.reader.layout.counts_apart() || self.is_near_count(id.key))
    }

    /// Whether it lies in a row before its source's last, or is of another session.
    fn goes_back(&self, id: &PacketId) -> bool {
        match self.order.sequence().jump(id) {
            Jump::Behind(_) | Jump::OtherSession => true,
            Jump::Ahead(_) => false,
            Jump::Near => self.standing(id.source).is_some_and(|own| {
                let parts = self.reader.grid.parts as u64;
                let lag = (own.highest - 1) / parts - (own.count - 1) / parts;
                let sequence = self.order.sequence();
                sequence.counter().distance(id.key, sequence.lead().1) > lag as i64
            }),
        }
    }

    /// Whether a packet that has landed may have to wait.
    #[inline]
    pub(super) fn has_returned(&self, id: &PacketId, context: &Context) -> bool {
        context.queues.are_several && (self.returned.has(id.source) || self.is_read_ahead(id))
    }

    /// Holds the packet if others that came before it may have yet to be read.
    #[inline]
    pub(super) fn holds_returned(
        &mut self,
        own: &Packet,
        packet: (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        context.queues.are_several
            && !packet.1.has_waited
            && self.add_returned(&own.id, packet, context).is_some()
    }

    #[inline(never)]
    fn add_returned(
        &mut self,
        id: &PacketId,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> Option<()> {
        let (is_ahead, goes_back) = (self.is_read_ahead(id), self.goes_back(id));
        let (sender, is_new) = self.way_of(id, envelope, context).unzip();
        let is_new = is_new == Some(true);
        (is_ahead || goes_back || self.returned.has_any()).then_some(())?;
        let is_its = |track: &Track| match track.sender {
            _ if track.source != id.source => false,
            Some(_) => is_new || track.sender == sender,
            None => !is_new,
        };
        let (at, key, has_left) = match self.returned.tracks.iter().position(is_its) {
            Some(at) => {
                let track = &self.returned.tracks[at];
                let behind = (track.last_key()).map(|last| self.packets_past(id.key, last));
                let has_left = behind.map_or(!goes_back, |by| by > self.most_lead() as i64 / 2);
                // A queue that has been closed has older packets than the shared one.
                let may_be_older = context.steering.is_some() && track.count >= STEADY;
                if has_left && may_be_older && behind.is_some() && !is_ahead && !goes_back {
                    return None;
                }
                let key =
                    (track.last_key()).map(|last| if behind > Some(0) { last } else { id.key });
                (at, key, has_left)
            }
            None if (is_ahead || (is_new && goes_back)) && self.may_wait(id, context) => {
                self.predictions.forget(id.source);
                self.returned.tracks.push(Track {
                    source: id.source,
                    sender: sender.filter(|_| is_new),
                    packets: VecDeque::new(),
                    count: 0,
                    ticket: context.queues.tickets
                        + 1
                        + OVERTAKING * u64::from(context.steering.is_some()),
                    doubted_at: None,
                });
                let at = self.returned.tracks.len() - 1;
                (at, (!goes_back).then_some(id.key), false)
            }
            None => return None,
        };
        let mut held = context.backlog.copy(datagram, envelope);
        held.envelope.has_waited = true;
        context.queues.tickets += 1;
        let (track, ticket) = (&mut self.returned.tracks[at], context.queues.tickets);
        track.packets.push_back(Waiting { key, ticket, held });
        track.count += 1;
        self.returned.patience = self.returned.patience.saturating_sub(1);
        // Its source does not go on from there, so those were not merely read early.
        if has_left {
            let packets = self.returned.tracks.swap_remove(at).packets;
            (context.backlog).push_front(packets.into_iter().map(|one| one.held));
        }
        Some(())
    }

    /// The address that decides the packet's queue, and whether its source may have older packets
    /// in another.
    fn way_of(
        &mut self,
        id: &PacketId,
        envelope: &Envelope,
        context: &mut Context,
    ) -> Option<(Address, bool)> {
        let (sender, destination) = envelope.addresses?;
        if let Some(steering) = &context.steering {
            return Some((sender, !steering.knows((sender, destination))));
        }
        let first = *(self.returned.destinations.entry(id.source)).or_insert(destination);
        context.queues.share_sources |= first != destination;
        let has_left = matches!(
            self.order.sequence().jump(id),
            Jump::Behind(_) | Jump::OtherSession
        );
        Some((destination, context.queues.share_sources && has_left))
    }

    /// Not if it goes on from packets that are being judged, as those wait for it.
    fn may_wait(&self, id: &PacketId, context: &Context) -> bool {
        let sequence = self.order.sequence();
        // The count stands still for the packets that a question holds.
        let lead = (self.most_lead() + self.held.len()) as i64;
        let follows = |last| self.packets_past(last, id.key) <= lead;
        let follows_suspect = |last| sequence.counter().is_near(last, id.key) && follows(last);
        let is_awaited = (self.question.is_some() && follows(sequence.lead().1))
            || self.pending.last_key().is_some_and(follows_suspect);
        self.reader.grid.sources > 1 && !context.settings.is_prompt && !is_awaited
    }

    /// Has those looked at again whose turn it is, or `all`.
    #[cold]
    pub(in crate::place) fn release_returned(&mut self, all: bool, context: &mut Context) {
        let near = self.most_lead() as i64 / 2;
        let lag = self.lag_of_awaited();
        let slowest = lag.is_none().then(|| self.slowest_track(context)).flatten();
        let horizon = slowest.map_or(0, |reach| reach.saturating_add(near));
        let horizon = horizon.max(self.end_long_waits(all, context));
        // A source that leaves its track keeps its lead for as long as the backlog lasts.
        let near = near - lag.unwrap_or(0) as i64;
        let (mut tracks, mut due) = (std::mem::take(&mut self.returned.tracks), Vec::new());
        for track in &mut tracks {
            // A part of a track must not raise the highest key, as that would bring the next part near.
            let is_near = track.sender.is_none() && self.reach(track.last_key()) <= near;
            let is_due = |one: &Waiting| is_near || self.reach(one.key) <= horizon;
            due.extend(track.packets.drain(..track.packets.partition_point(is_due)));
        }
        tracks.retain(|track| !track.packets.is_empty());
        self.returned.tracks = tracks;
        self.put_back(due, &mut context.backlog);
    }

    /// In the order of their keys, as one queue would have had them.
    fn put_back(&self, mut due: Vec<Waiting>, backlog: &mut Backlog) {
        due.sort_unstable_by_key(|one| (self.reach(one.key), one.ticket));
        // A silence goes before them all.
        if let Some(first @ 1..) = (0..due.len()).min_by_key(|&at| due[at].ticket) {
            due[0].held.envelope.since_last =
                std::mem::take(&mut due[first].held.envelope.since_last);
        }
        backlog.push_front(due.into_iter().map(|one| one.held));
    }

    /// By how many packets the slowest source lags, of those that may have older ones to bring. After
    /// an outage of them all, there is none.
    fn lag_of_awaited(&self) -> Option<u64> {
        let tracks = &self.returned.tracks;
        let is_past =
            |source| (tracks.iter()).any(|one| one.source == source && one.sender.is_none());
        let sources = (0..self.reader.grid.sources).filter(|&source| !is_past(source));
        let lags =
            sources.filter_map(|source| self.standing(source).map(|own| own.highest - own.count));
        lags.filter(|&lag| lag <= 4 * self.most_lead() as u64).max()
    }

    /// How far the slowest track reaches, if it is next.
    fn slowest_track(&self, context: &Context) -> Option<i64> {
        let tracks = self.returned.tracks.iter();
        let slowest = tracks.map(|one| self.reach(one.last_key())).min()?;
        // Packets that were released before these may have yet to be placed.
        let is_earlier = |last| (1..slowest).contains(&self.reach(Some(last)));
        let has_earlier = !context.backlog.is_empty()
            || self.question.is_some()
            || self.pending.last_key().is_some_and(is_earlier);
        (!has_earlier).then_some(slowest)
    }

    /// How far those tracks reach that no backlog explains any more. Some are refused instead.
    fn end_long_waits(&mut self, all: bool, context: &mut Context) -> i64 {
        let do_others_go_on = self.look_at_others();
        let mut tracks = std::mem::take(&mut self.returned.tracks);
        let window = (self.reader.keyer.window as usize * self.reader.grid.parts) as i64;
        let is_far = |track: &Track| self.reach(track.last_key()) > window;
        let len = |track: &Track| track.packets.len();
        let far: usize = tracks.iter().filter(|one| is_far(one)).map(len).sum();
        // So many at once would take the window with them, as if the others were silent.
        let may_take_over = do_others_go_on && far >= USUAL_HELD / 2;
        let all = all || tracks.iter().map(len).sum::<usize>() >= most_held(context);
        let ring = self.source_ring().filter(|_| context.steering.is_some());
        let (depth, mut horizon) = (ring.map_or(MAX_DEPTH, |ring| ring.depth), 0);
        for track in &mut tracks {
            // Past this count any backlog has been read, though the queues may never be empty.
            let is_overdue = all || track.count > 2 * depth;
            let others = Some(self.returned.others);
            if !is_overdue && track.ticket > context.queues.emptied_at {
                continue;
            } else if !(may_take_over && is_far(track))
                || (!is_overdue && track.doubted_at == others)
            {
                horizon = horizon.max(self.reach(track.last_key()));
            } else if !is_overdue && track.doubted_at.is_none() {
                // The others may have just given their last packets.
                (track.doubted_at, track.ticket) = (others, context.queues.tickets + 1);
            } else {
                let due = (track.packets).partition_point(|one| self.reach(one.key) <= 0);
                context.ledger.note_odd_source(track.source);
                (track.packets.drain(due..))
                    .for_each(|one| context.refuse_held(Refusal::Stray, one.held));
            }
        }
        self.returned.tracks = tracks;
        horizon
    }

    /// Whether the sources that do not wait are at least half of all, and have gone on lately.
    fn look_at_others(&mut self) -> bool {
        let (sources, lead) = (self.reader.grid.sources, self.most_lead() as u64);
        let others = (0..sources).filter(|&source| !self.returned.has(source));
        let are_most = 2 * others.clone().count() >= sources;
        let counts = others.filter_map(|source| Some(self.standing(source)?.count));
        let (Some(count), returned) = (counts.max(), &mut self.returned) else {
            return false;
        };
        match count.wrapping_sub(std::mem::replace(&mut returned.others, count)) {
            0 => {}
            // After more, the last look was of an earlier wait.
            rise => returned.patience = USUAL_HELD * usize::from(rise <= lead),
        }
        are_most && returned.patience > 0
    }
}
