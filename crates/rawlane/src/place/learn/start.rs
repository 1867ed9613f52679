//! Which of the first packets are the stream, and how long its payloads are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::survey::{Findings, usual};
use crate::error::Result;
use crate::format::{Counters, Role, Spacing};
use crate::place::account::Refusal;
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::{Counter, Kinds, Reader};
use crate::place::packet::{Envelope, Flow, Held, Packet, PacketId};
use crate::place::settings::{Fill, Payloads, Settings};
use crate::place::store::{Filler, MissingHeaders, Opening, Plan, Store};
use crate::place::trial::SAMPLE;
use crate::wire::ethernet::TAG_LEN;

/// How many packets show where the count is.
const QUORUM: u64 = 16;
/// A sample that is good enough to end a short silence with.
const SMALL_SAMPLE: usize = 8;
/// Fewer first payloads of another size are odd ones, and no segment.
const FEWEST_OF_A_SIZE: usize = 4;
/// A jumbo frame's worth: the slot for payloads of any length, where the source allows as much.
const WIDE_SLOT: usize = 9216;
/// A stream with no more odd lengths than this has a usual size, with which its loss is filled.
pub(super) const ODD_ONE_IN: usize = 16;
/// How many packets are waited for to hear most sources.
const MOST_HELD: usize = 1024;
/// Many sources may join one that has yet to start.
const MOST_MISFITS: usize = 1 << 15;

/// A stream whose packets can be read, and whose count has yet to start.
#[derive(Debug)]
pub(in crate::place) struct Start {
    pub reader: Reader,
    /// Once the payloads' size is known.
    pub store: Option<Store>,
    /// What the survey found, until there is a store.
    payloads: Option<Payloads>,
    missing_headers: Option<MissingHeaders>,
    spacing: Option<Spacing>,
    held: Vec<(Packet, Held)>,
    /// How many of those came on the main leg.
    of_main: usize,
    /// Whether it knows all from earlier packets, and starts with the first that it is given.
    is_taught: bool,
    /// Control packets that say where frames end.
    markers: Vec<Held>,
    /// Packets that may begin the next segment, each with how many were held before it.
    misfits: Vec<(usize, Held)>,
}

/// All that a running stream begins with.
#[derive(Debug)]
pub(in crate::place) struct First {
    pub store: Store,
    pub id: PacketId,
    /// When the first packet came.
    pub time: u64,
}

#[derive(Debug)]
struct Sample {
    /// The stream's first packet to arrive. Any before it are strays or foreign.
    first: Packet,
    /// Of the one with the lowest key.
    lowest: Counters,
    /// A payload length for each slot, in order, without the short ones that end a frame.
    lens: Vec<usize>,
    /// What the usual packet has stripped, and what it has kept of its header.
    header_len: usize,
    kept_header_len: usize,
}

impl Start {
    pub(in crate::place) fn new(reader: Reader) -> Self {
        Self {
            spacing: (reader.layout.spacing()).filter(|_| reader.grid.sources == 1),
            reader,
            store: None,
            payloads: None,
            missing_headers: None,
            held: Vec::new(),
            of_main: 0,
            is_taught: false,
            markers: Vec::new(),
            misfits: Vec::new(),
        }
    }

    pub(in crate::place) fn after(findings: Findings, context: &mut Context) -> Self {
        context.backlog.push_survey(findings.held);
        Self {
            payloads: findings.payloads,
            missing_headers: findings.missing_headers,
            ..Self::new(findings.reader)
        }
    }

    pub(in crate::place) fn add(
        &mut self,
        datagram: &[u8],
        envelope: &Envelope,
        context: &mut Context,
    ) -> std::result::Result<(), Refusal> {
        let packet = match self.reader.packet(envelope.prefix(datagram), envelope) {
            Err(refusal)
                if (refusal.is_past_the_end()
                    || (refusal == Refusal::Stranger && !context.lists_sources))
                    && self.misfits.len() < MOST_MISFITS =>
            {
                let held = context.backlog.copy(datagram, envelope);
                self.misfits.push((self.held.len(), held));
                return Ok(());
            }
            read => read?,
        };
        if matches!(packet.role, Role::Leader | Role::Trailer) {
            (self.markers.len() < USUAL_HELD)
                .then_some(())
                .ok_or(Refusal::Control)?;
            self.markers.push(context.backlog.copy(datagram, envelope));
            return Ok(());
        }
        if let Some(store) = &self.store {
            store.payloads.check(&packet, &context.settings)?;
        }
        self.of_main += usize::from(envelope.leg == 0);
        (self.held).push((packet, context.backlog.copy(datagram, envelope)));
        Ok(())
    }

    /// One that has learned from these packets, and keeps none of them. Its payloads are `None` if
    /// their size has changed, which is for the running stream to follow.
    pub(super) fn taught(findings: Findings, context: &Context) -> Self {
        let mut start = Self {
            payloads: findings.payloads,
            missing_headers: findings.missing_headers,
            is_taught: true,
            ..Self::new(findings.reader)
        };
        for held in findings.held {
            let read = (start.reader).packet(held.envelope.prefix(&held.bytes), &held.envelope);
            if let Ok(packet) = read
                && packet.role.is_data()
                && start.held.len() < 2 * SAMPLE as usize
            {
                start.of_main += usize::from(held.envelope.leg == 0);
                start.held.push((packet, held));
            }
        }
        let (settings, counter) = (&context.settings, start.reader.keyer.counter());
        let sample = start.sample(counter, settings.layout.payload_len, settings, Flow::Due);
        let is_telling = |sample: &Sample| {
            let runs = Vec::from_iter(
                sample
                    .lens
                    .chunk_by(|one, next| one == next)
                    .map(<[_]>::len),
            );
            !matches!(runs[..], [(4..), _])
        };
        let sample = sample.filter(|sample| start.payloads.is_none() && is_telling(sample));
        let learned = sample.map(|all| all.payloads(settings, context.queue.max_datagram, false));
        (start.payloads, start.of_main) = (start.payloads.or(learned), 0);
        start.held.clear();
        start
    }

    pub(in crate::place) fn payloads(&self) -> Option<Payloads> {
        self.payloads
    }

    pub(in crate::place) fn has_packets(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether it can start with what it has.
    pub(in crate::place) fn is_settling(&self, settings: &Settings) -> bool {
        self.has_packets() && self.may_hurry(settings)
    }

    /// A size that is learned too soon can be put right only with new memory.
    fn may_hurry(&self, settings: &Settings) -> bool {
        settings.backing.is_replaceable()
            || !settings.learns_len()
            || self.held.len() >= SMALL_SAMPLE
    }

    /// Divides the memory.
    pub(in crate::place) fn open(
        &mut self,
        payloads: Payloads,
        context: &mut Context,
    ) -> Result<Store> {
        let mut plan = Plan {
            payloads,
            grid: self.reader.grid,
            window: self.reader.keyer.window,
            queue: context.queue,
        };
        let opening = Opening {
            segment: context.next_segment,
            source_names: self.reader.source_names(),
            missing_headers: self.missing_headers.take(),
            filler: (self.spacing.take().map(Filler::new)).filter(|_| {
                context.settings.fill != Some(Fill::Skip) && !context.settings.enforces_len()
            }),
        };
        context.ledger.set_sources(&opening.source_names)?;
        context.ledger.gaps.parts = plan.grid.parts as u64;
        let store = Store::new(
            &context.settings,
            &mut plan,
            context.registered.take(),
            opening,
        )?;
        self.reader.keyer.window = plan.window;
        Ok(store)
    }

    /// Starts the count, once the held packets show where it is and how long the payloads are. They
    /// are then in the backlog.
    pub(in crate::place) fn try_start(
        &mut self,
        flow: Flow,
        context: &mut Context,
    ) -> Result<Option<First>> {
        let known_len = self.payloads.map(|payloads| payloads.slot_len);
        let known_len = known_len.or(context.settings.layout.payload_len);
        let counter = self.reader.keyer.counter();
        let Some(sample) = self.sample(counter, known_len, &context.settings, flow) else {
            return Ok(None);
        };
        let is_hasty = known_len.is_none() && (self.held.len() as u64) < SAMPLE;
        if flow == Flow::Due
            && is_hasty
            && context.settings.learns_len()
            && context.settings.backing.is_replaceable()
        {
            context
                .trial
                .get_or_insert_default()
                .note_start(self.held.len());
        }
        let time = self.held.first().map_or(0, |(_, held)| held.envelope.time);
        let before =
            |(packet, _): &(Packet, _)| counter.distance(packet.id.key, sample.first.id.key);
        let is_near = |rows: &u64| *rows <= counter.window;
        let rows_before = (self
            .held
            .iter()
            .filter_map(|held| before(held).try_into().ok()))
        .filter(is_near)
        .max();
        self.learn_spacing(&sample.first.id, counter);
        self.release(context);
        let (longest, has_ended) = (context.queue.max_datagram, flow == Flow::Ended);
        let learn = || sample.payloads(&context.settings, longest, has_ended);
        let payloads = self.payloads.unwrap_or_else(learn);
        let fits = |store: &Store| {
            // Raw frames may have shown a tag for which the first slots have no room.
            let lacks_room = store.shape.framing_len + TAG_LEN == context.queue.framing_len;
            (context.settings.enforces_len() || store.payloads == payloads) && !lacks_room
        };
        let mut store = match self.store.take() {
            Some(store) if fits(&store) => store,
            misjudged => {
                context.retired.extend(misjudged);
                self.open(payloads, context)?
            }
        };
        // With the size known, some of them may be malformed, and the first among those.
        if store
            .payloads
            .check(&sample.first, &context.settings)
            .is_err()
        {
            self.store = Some(store);
            return Ok(None);
        }
        store.expect_rows_before_first(rows_before.unwrap_or(0));
        let (keyer, mut id) = (&mut self.reader.keyer, sample.first.id);
        keyer.start_at(&sample.lowest);
        id.key = keyer.key(&sample.first.counters, id.source);
        Ok(Some(First { store, id, time }))
    }

    /// Starts a stream with no key at the packet in this slot, if that is its first. No later packet
    /// could say more of where its count is.
    pub(in crate::place) fn start_in_place(
        &mut self,
        slot: usize,
        envelope: &Envelope,
    ) -> Option<First> {
        let store = self.store.as_ref().filter(|_| self.held.is_empty())?;
        let packet = self.reader.packet(store.prefix(slot), envelope).ok()?;
        self.reader.keyer.start_at(&packet.counters);
        Some(First {
            store: self.store.take()?,
            id: PacketId {
                key: self.reader.keyer.key(&packet.counters, 0),
                ..packet.id
            },
            time: envelope.time,
        })
    }

    /// The first packets tell the size of the first gaps, however soon those come.
    fn learn_spacing(&mut self, first: &PacketId, counter: Counter) {
        let Some(spacing) = &mut self.spacing else {
            return;
        };
        let own = (self.held.iter()).filter(|(packet, _)| packet.id.session == first.session);
        let by_key: BTreeMap<_, _> = own
            .map(|one| (counter.distance(first.key, one.0.id.key), one))
            .collect();
        for (&key, (packet, held)) in &by_key {
            if !spacing.is_sure() {
                let follows = by_key.contains_key(&key.wrapping_sub(1));
                spacing.note(&held.bytes, packet.payload.len() as u64, follows);
            }
        }
        spacing.forget_last();
    }

    fn release(&mut self, context: &mut Context) {
        self.of_main = 0;
        for (before, misfit) in self.misfits.drain(..).rev() {
            let later = self.held.drain(before..).map(|(_, held)| held);
            context
                .backlog
                .push_front([misfit].into_iter().chain(later));
        }
        (context.backlog).push_front(self.held.drain(..).map(|(_, held)| held));
        context.backlog.push_front(self.markers.drain(..));
    }

    /// The stream has ended with no data.
    pub(in crate::place) fn dismiss_markers(&mut self, context: &mut Context) {
        (self.markers.drain(..)).for_each(|held| context.refuse_held(Refusal::Control, held));
        for (_, Held { bytes, envelope }) in self.misfits.drain(..) {
            let refusal = self.reader.packet(envelope.prefix(&bytes), &envelope).err();
            let refusal = refusal.unwrap_or(Refusal::Stranger);
            context.refuse_read(refusal, &mut self.reader, &bytes, &envelope);
        }
    }

    /// `None` if it is too early to say.
    fn sample(
        &self,
        counter: Counter,
        known_len: Option<usize>,
        settings: &Settings,
        flow: Flow,
    ) -> Option<Sample> {
        let (limit, names_sessions) = (settings.limit, settings.layout.counts_messages());
        let wanted = known_len
            .map_or(SAMPLE, |_| QUORUM)
            .min(limit.unwrap_or(u64::MAX));
        let has_most_sources = || {
            let heard: BTreeSet<_> = self
                .held
                .iter()
                .map(|(packet, _)| packet.id.source)
                .collect();
            2 * heard.len() > self.reader.grid.sources || self.held.len() >= MOST_HELD
        };
        // A backup may carry other data, so the main leg shows where the count is unless it is silent.
        let has_enough = self.of_main as u64 >= wanted
            || self.held.len() as u64 >= wanted.max(counter.window.min(MOST_HELD as u64));
        let is_complete = (has_enough && (limit.is_some() || has_most_sources()))
            || flow == Flow::Ended
            || self.is_taught
            || (flow == Flow::Due && self.may_hurry(settings));
        if !is_complete && flow == Flow::Running {
            return None;
        }
        let is_telling = |held: &Held| held.envelope.leg == 0 || self.of_main == 0;
        let telling = self.held.iter().filter(|(_, held)| is_telling(held));
        let most = if self.of_main == 0 {
            USUAL_HELD
        } else {
            usize::MAX
        };
        let packets = telling.map(|(packet, _)| packet).take(most);
        let has_company = |one: &&Packet| {
            let mut others = packets.clone().map(|other| other.id);
            others.any(|other| {
                other.session == one.id.session
                    && other != one.id
                    && counter.is_near(one.id.key, other.key)
            })
        };
        // Most sources decide where the count is.
        let sources_apart = |one: &&Packet| {
            let near = packets
                .clone()
                .filter(|other| counter.is_near(one.id.key, other.id.key));
            let several = near.filter(|_| self.reader.grid.sources > 1);
            Reverse(
                several
                    .map(|other| other.id.source)
                    .collect::<BTreeSet<_>>()
                    .len(),
            )
        };
        // A feed's session may have just one packet left when we start to listen.
        let is_whole_session = |one: &&Packet| {
            let own = packets
                .clone()
                .filter(|other| other.id.session == one.id.session);
            names_sessions && own.count() == 1
        };
        let is_main_kind = |one: &&Packet| {
            let all = packets.clone().map(|other| other.id.session);
            let sessions = settings.layout.protocol().sessions.as_ref();
            sessions.is_none_or(|sessions| Kinds::is_main(one.id.session, sessions.kind_bits, all))
        };
        let first = packets
            .clone()
            .next()
            .filter(is_whole_session)
            .or_else(|| {
                packets
                    .clone()
                    .filter(is_main_kind)
                    .filter(has_company)
                    .min_by_key(sources_apart)
            })
            .or(packets.clone().next())?;

        // A count that begins again below the first packet, or at it with another size, is the next segment's.
        let begins_again = |(other, held): &(Packet, Held)| {
            let back = counter.distance(other.id.key, first.id.key);
            let is_resized = other.id == first.id && other.payload.len() != first.payload.len();
            is_resized
                || (other.id.source == first.id.source
                    && (back > USUAL_HELD as i64 || (back > 0 && held.envelope.follows_silence())))
        };
        let from = packets.clone().position(|other| other.id == first.id);
        let after_company = from.unwrap_or(0) + SMALL_SAMPLE;
        let again = (after_company..self.held.len()).find(|&at| {
            let (next, id) = (self.held.get(at + 1), self.held[at].0.id);
            begins_again(&self.held[at])
                && next.is_some_and(|(next, _)| counter.distance(id.key, next.id.key).abs() <= 1)
        });
        let others = (packets.clone().take(again.unwrap_or(usize::MAX)))
            .filter(|other| other.id.session == first.id.session);
        let mut sample: Vec<_> = others
            .filter(|other| other.id == first.id || has_company(other) == has_company(&first))
            .collect();
        // Of a key that came twice, the length that most others have.
        let lens: Vec<_> = sample.iter().map(|packet| packet.payload.len()).collect();
        let rarity = |len| lens.iter().filter(|&&other| other != len).count();
        let place = |packet: &Packet| {
            let id = packet.id;
            (counter.distance(first.id.key, id.key), id.source, id.part)
        };
        sample.sort_by_key(|packet| (place(packet), rarity(packet.payload.len())));
        sample.dedup_by_key(|packet| place(packet));

        // One packet before a silence may be a stray, unless it has the very size that was given.
        let is_enough = match (known_len, flow) {
            (Some(len), _) => {
                sample.len() > 1 || len + first.kept_header_len == first.payload.len()
            }
            (None, Flow::Paused) => sample.len() >= SMALL_SAMPLE,
            (None, _) => sample.len() > 1,
        };
        let lowest = sample
            .iter()
            .find(|other| counter.is_near(first.id.key, other.id.key));
        let lowest = lowest.unwrap_or(&first).counters;
        // One that the first has overtaken by far may be of the next run.
        let earliest = packets.clone().take(after_company);
        let is_in_order = |packet: &Packet| {
            counter.distance(first.id.key, packet.id.key) >= 0
                || earliest.clone().any(|early| early.id == packet.id)
        };
        sample.retain(|packet| packet.role.is_data() && is_in_order(packet));
        let inner = sample.iter().filter(|packet| packet.role == Role::Data);
        let full_len = usual(inner.map(|packet| packet.payload.len())).unwrap_or(0);
        let telling = sample
            .iter()
            .filter(|packet| packet.role == Role::Data || packet.payload.len() >= full_len);
        (is_complete || is_enough).then(|| Sample {
            first: first.clone(),
            lowest,
            lens: telling.map(|packet| packet.payload.len()).collect(),
            header_len: usual(sample.iter().map(|packet| packet.payload.start)).unwrap_or(0),
            kept_header_len: usual(sample.iter().map(|packet| packet.kept_header_len)).unwrap_or(0),
        })
    }
}

impl Sample {
    fn payloads(&self, settings: &Settings, max_datagram: usize, has_ended: bool) -> Payloads {
        let layout = &settings.layout;
        let fixed = layout.fixed_header_len().filter(|_| !layout.keeps_headers);
        let (header_len, mut lens) = (fixed.unwrap_or(self.header_len), &self.lens[..]);
        let is_joined = layout.counts_messages() || settings.is_unkeyed();
        let fill = (settings.fill)
            .or(layout.pattern.as_ref().map(|_| Fill::Byte(0)))
            .or(is_joined.then_some(Fill::Skip));
        if let Some(len) = layout.payload_len {
            return Payloads {
                header_len,
                slot_len: self.kept_header_len + len,
                fill: fill.unwrap_or(Fill::Byte(0)),
                uniform: !layout.counts_messages(),
            };
        }
        // A size that gives way to another is a segment of its own.
        let mut runs = lens.chunk_by(|one, next| one == next);
        if let (Some(first), Some(second)) = (runs.next(), runs.next())
            && (first.len().min(second.len()) >= QUORUM as usize
                // Either may be cut short by the sample's edge.
                || (first.len() >= FEWEST_OF_A_SIZE && runs.next().is_none() && !has_ended && lens.len() >= 2 * QUORUM as usize))
            && settings.backing.is_replaceable()
        {
            lens = first;
        }
        // A stream may end with a short payload and still be of one size.
        if let [before @ .., last] = lens
            && before.first() > Some(last)
            && (has_ended || before.len() > 2)
        {
            lens = before;
        }
        let count = |len: usize| lens.iter().filter(|&&other| other == len).count();
        let usual = lens.iter().copied().max_by_key(|&len| (count(len), len));
        let usual = usual.unwrap_or(0);
        let uniform = usual > 0 && (lens.len() - count(usual)) * ODD_ONE_IN <= lens.len();
        let uniform = uniform && !layout.counts_messages();
        match fill.or(uniform.then_some(Fill::Byte(0))) {
            Some(fill) if uniform || fill != Fill::Skip => Payloads {
                header_len,
                slot_len: layout.slot_len_for(usual.max(1)),
                fill,
                uniform: true,
            },
            _ => Payloads {
                header_len,
                slot_len: lens.iter().fold(
                    WIDE_SLOT.min(max_datagram.saturating_sub(header_len).max(1)),
                    |a, &b| a.max(b),
                ),
                fill: Fill::Skip,
                uniform: false,
            },
        }
    }
}
