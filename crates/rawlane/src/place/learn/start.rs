//! Which of the first packets are the stream, and how long its payloads are.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::survey::{Findings, usual};
use crate::error::Result;
use crate::format::{Counters, Role};
use crate::place::account::Refusal;
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::{Counter, Kinds, Reader};
use crate::place::packet::{Envelope, Flow, Held, Packet, PacketId};
use crate::place::settings::{Fill, Payloads, Settings};
use crate::place::store::{Filler, MissingHeaders, Opening, Plan, Store};

/// How many packets show the payloads' size, and how many show where the count is.
const SAMPLE: u64 = 64;
const QUORUM: u64 = 16;
/// A sample that is good enough to end a short silence with.
const SMALL_SAMPLE: usize = 8;
/// A jumbo frame's worth: the slot for payloads of any length, where the source allows as much.
const WIDE_SLOT: usize = 9216;
/// A stream with no more odd lengths than this has a usual size, with which its loss is filled.
const ODD_ONE_IN: usize = 16;
/// How many packets are waited for to hear most sources.
const MOST_HELD: usize = 1024;

/// A stream whose packets can be read, and whose count has yet to start.
#[derive(Debug)]
pub(in crate::place) struct Start {
    pub reader: Reader,
    /// Once the payloads' size is known.
    pub store: Option<Store>,
    /// What the survey found, until there is a store.
    payloads: Option<Payloads>,
    missing_headers: Option<MissingHeaders>,
    held: Vec<(Packet, Held)>,
    /// Control packets that say where frames end.
    markers: Vec<Held>,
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
            reader,
            store: None,
            payloads: None,
            missing_headers: None,
            held: Vec::new(),
            markers: Vec::new(),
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
        let packet = self.reader.packet(envelope.prefix(datagram), envelope)?;
        if matches!(packet.role, Role::Leader | Role::Trailer) {
            (self.markers.len() < USUAL_HELD)
                .then_some(())
                .ok_or(Refusal::Control)?;
            self.markers.push(context.backlog.copy(datagram, envelope));
            return Ok(());
        }
        let counter = self.reader.keyer.counter();
        (context.legs).note_key(envelope.leg, packet.id.key, |a, b| counter.distance(a, b));
        if let Some(store) = &self.store {
            store.payloads.check(&packet, &context.settings)?;
        }
        (self.held).push((packet, context.backlog.copy(datagram, envelope)));
        Ok(())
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
            filler: (self.reader.layout.spacing().map(Filler::new)).filter(|_| {
                context.settings.fill != Some(Fill::Skip) && !context.settings.enforces_len()
            }),
        };
        context.ledger.set_sources(&opening.source_names)?;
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
        let time = self.held.first().map_or(0, |(_, held)| held.envelope.time);
        self.release(context);
        let store = match self.store.take() {
            Some(store) => store,
            None => {
                let (longest, has_ended) = (context.queue.max_datagram, flow == Flow::Ended);
                let learn = || sample.payloads(&context.settings, longest, has_ended);
                let payloads = self.payloads.unwrap_or_else(learn);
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
        let (keyer, mut id) = (&mut self.reader.keyer, sample.first.id);
        keyer.start_at(&sample.lowest);
        id.key = keyer.key(&sample.first.counters, id.source);
        Ok(Some(First { store, id, time }))
    }

    fn release(&mut self, context: &mut Context) {
        (context.backlog).push_front(self.held.drain(..).map(|(_, held)| held));
        context.backlog.push_front(self.markers.drain(..));
    }

    /// The stream has ended with no data.
    pub(in crate::place) fn dismiss_markers(&mut self, context: &mut Context) {
        (self.markers.drain(..)).for_each(|_| context.ledger.refuse(Refusal::Control));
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
        let is_complete = (self.held.len() as u64 >= wanted
            && (limit.is_some() || has_most_sources()))
            || flow == Flow::Ended;
        if !is_complete && flow == Flow::Running {
            return None;
        }
        let packets = self.held.iter().map(|(packet, _)| packet);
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

        let others = packets
            .clone()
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
        sample.retain(|packet| packet.role.is_data());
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
        let fill = settings.fill.or(is_joined.then_some(Fill::Skip));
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
            && first.len().min(second.len()) >= QUORUM as usize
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
                slot_len: usual.max(1),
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
