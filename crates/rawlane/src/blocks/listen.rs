//! Which source a live block receiver gets.

use std::net::IpAddr;

use super::listen_threads::started_on_threads;
use super::pump::Pumping;
use super::receiver::{Live, Receiver};
use super::receiver_builder::ReceiverBuilder;
use super::ring_size::{LEAST_DEFAULT, share_of_limit};
use crate::backend::verbs::card::Card;
use crate::backend::verbs::objects::CardMover;
use crate::backend::verbs::rx::{
    BlockMemory, CardLanes, CardMonitor, ScatterSource, ScatterSpec, SourceRules, StreamMkey,
};
use crate::backend::{socket, xdp};
use crate::endpoint::Endpoint;
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::host::{self, LinkWatch};
use crate::io::auto::{Choice, Job, Requirements, choose};
use crate::io::{Adapter, Legs, LentSource, SharedQueue, SourceQueues};
use crate::place::Placer;
use crate::queue::{
    Backend, FrameCheck, KernelMonitor, LaneOptions, Level, Queue, QueueGeometry, SlotQueue, Source,
};
use crate::wire::{Framing, MAX_DATAGRAM};

/// Where packets come, and the interface if the user named it.
type Leg<'a> = (&'a Endpoints, Option<&'a str>);

/// A source of any kind that is taking packets. The builder is used up only once one has started.
pub(super) type Started = Box<dyn FnOnce(ReceiverBuilder, Placer) -> Result<Box<dyn Pumping>>>;

pub(super) fn started(source: impl Source + 'static) -> Started {
    Box::new(|builder, placer| Ok(builder.pump(source, placer)))
}

fn warning_of(warning: Option<String>, source: Started) -> Started {
    Box::new(|mut builder, placer| {
        builder.warnings.extend(warning);
        source(builder, placer)
    })
}

/// Each leg has a name, the main one first.
fn merged<M, B>(main: M, backups: Vec<B>, names: Vec<String>) -> Started
where
    M: Source + 'static,
    B: Source + 'static,
{
    match backups.is_empty() {
        true => started(main),
        false => started(Legs::new(main, backups, names)),
    }
}

fn watch(device: &Adapter, endpoints: &Endpoints) -> Result<Option<LinkWatch>> {
    let is_tied = (endpoints.iter()).any(|&one| device.ties_to_interface(Some(one)));
    is_tied
        .then(|| LinkWatch::new(&device.interface))
        .transpose()
}

fn addresses(endpoints: &Endpoints) -> impl Iterator<Item = IpAddr> {
    endpoints.iter().map(|endpoint| endpoint.address().ip())
}

/// The one on which all of a leg's addresses arrive.
fn adapter(&(endpoints, named): &Leg, backend: Backend) -> Result<Adapter> {
    if endpoints[0].is_every_frame() && backend == Backend::Xdp {
        return Err(Error::invalid(format!(
            "XDP would take every frame away from the kernel; use --backend socket, or name an \
             EtherType, as in {endpoints}/0xAEFE"
        )));
    } else if endpoints.is_ethernet() {
        return Adapter::on(backend, || host::ethernet_interface(&endpoints[0]));
    }
    let first = endpoints[0].address().ip();
    let device = Adapter::receiving(first, named, backend)?;
    if named.is_some() || addresses(endpoints).all(|ip| ip == first) {
        return Ok(device);
    }
    if let Some(any) = addresses(endpoints).find(IpAddr::is_unspecified) {
        return Err(Error::invalid(format!(
            "{any} beside other addresses needs an interface; name one with --interface"
        )));
    }
    let is_tied = (endpoints.iter()).any(|&one| device.ties_to_interface(Some(one)));
    match &host::receiving_interfaces(addresses(endpoints), None)?[..] {
        [(one, here), (other, there), ..] if is_tied => Err(Error::unavailable(format!(
            "{one} comes on {} and {other} on {}, and only sockets for this host's own addresses \
             hear several interfaces; name one with --interface",
            here.name, there.name
        ))),
        _ => Ok(device),
    }
}

impl ReceiverBuilder {
    /// Starts receiving from the network. The receiver is ready for traffic when this returns.
    pub fn listen(self, endpoint: Endpoint) -> Result<Receiver> {
        self.listen_to(endpoint.into())
    }

    /// As [`listen`](Self::listen), for a stream that comes on several addresses. They may take turns
    /// at one count, or carry different [sources](crate::Layout::source).
    ///
    /// ```no_run
    /// use rawlane::{Layout, Receiver, SourceField};
    ///
    /// let layout = Layout::new(8, "0:u64be".parse()?)?.source(SourceField::Destination);
    /// let receiver = Receiver::builder(layout).listen_to("udp://239.10.0.0+15:7148".parse()?)?;
    /// # Ok::<(), rawlane::Error>(())
    /// ```
    pub fn listen_to(mut self, endpoints: Endpoints) -> Result<Receiver> {
        self = self.with_live_defaults();
        let endpoints = self.complete(&endpoints)?;
        self.settings.note_destinations(&endpoints);
        self.settings.check()?;
        self.socket.check()?;
        self.check_threads()?;
        let main = (&endpoints, self.interface.as_deref());
        let backups = (self.backups.iter()).map(|(leg, named)| (leg, named.as_deref().or(main.1)));
        let legs: Vec<_> = [main].into_iter().chain(backups).collect();
        self.check_legs(&Vec::from_iter(legs.iter().map(|leg| (Some(leg.0), leg.1))))?;
        // Where one is not found, a socket either needs none or fails for the same reason.
        let find = |&(endpoints, named): &Leg| match endpoints.is_ethernet() {
            true => Some(vec![host::ethernet_interface(&endpoints[0]).ok()?]),
            false => {
                let found = host::receiving_interfaces(addresses(endpoints), named).ok()?;
                Some(found.into_iter().map(|one| one.1).collect())
            }
        };
        let found: Option<Vec<_>> = legs.iter().map(find).collect();
        let interfaces = found.map(|all| all.concat());
        let requirements = Requirements {
            backend: self.backend,
            job: self.job(&legs),
            interfaces: interfaces.as_deref(),
            needs_card: self.queue != Queue::Plain
                || self.vlan.is_some() && !endpoints.is_ethernet()
                || self.settings.backing.moves().is_some(),
        };
        let Choice {
            opened,
            reason,
            warning,
        } = choose(requirements, |backend| self.open(&legs, backend))?;
        let (source, placer, device) = opened;
        let live = Live {
            interface: device.interface().into(),
            cores: (self.threads > 1).then(|| self.cores.clone()),
            reason,
            warning,
            xdp_mode: (device.backend() == Backend::Xdp)
                .then(|| xdp::mode(&device.interface))
                .flatten(),
        };
        Ok(Receiver::new(
            self.handles(),
            source(self, placer)?,
            Some(live),
        ))
    }

    /// Gives every leg's `eth://` address the interface and the format's EtherType, if it has none.
    fn complete(&mut self, main: &Endpoints) -> Result<Endpoints> {
        let (ether_type, named) = (self.settings.layout.ether_type(), self.interface.as_deref());
        main.check_interface(named)?;
        let main = main.or(named, ether_type, None)?;
        for (leg, own) in &mut self.backups {
            leg.check_interface(own.as_deref())?;
            *leg = leg.or(
                own.as_deref().or(main[0].interface()).or(named),
                ether_type,
                None,
            )?;
        }
        Ok(main)
    }

    fn check_on(&self, device: &Adapter, endpoints: Endpoints) -> Result<FrameCheck> {
        Ok(FrameCheck {
            stated_len: self.settings.layout.stated_datagram_len(),
            ..FrameCheck::new(device, endpoints, self.vlan)?
        })
    }

    fn job(&self, legs: &[Leg]) -> Job {
        if legs.iter().any(|leg| leg.0.is_ethernet()) {
            return Job::Ethernet;
        }
        let layout = &self.settings.layout;
        let headers_len = Framing::untagged(legs[0].0.is_ipv6()).len();
        let addresses = || {
            legs.iter()
                .flat_map(|&(endpoints, named)| addresses(endpoints).map(move |ip| (ip, named)))
        };
        Job::Receiving {
            frame_len: (layout.payload_len).map(|_| headers_len + layout.least_datagram_len()),
            is_group: addresses().any(|(ip, _)| ip.is_multicast()),
            is_everywhere: addresses().any(|(ip, named)| ip.is_unspecified() && named.is_none()),
        }
    }

    fn open(
        &self,
        legs: &[Leg],
        backend: Backend,
    ) -> Result<((Started, Placer, Adapter), Backend)> {
        let open = |leg: &Leg| {
            let device = adapter(leg, backend)?;
            let check = self.check_on(&device, leg.0.clone())?;
            device.check_fits(check.framing, self.settings.layout.least_datagram_len())?;
            Ok((device, check))
        };
        let opened = legs.iter().map(open).collect::<Result<Vec<_>>>()?;
        let names = (legs.iter().zip(&opened))
            .map(|((endpoints, _), (device, _))| format!("{endpoints} on {}", device.interface()))
            .collect();
        let links = (legs.iter().zip(&opened))
            .map(|((endpoints, _), (device, _))| watch(device, endpoints))
            .collect::<Result<_>>()?;
        let (device, check) = opened[0].clone();
        if let Some(moves) = self.settings.backing.moves() {
            moves.connect(CardMover::new(
                &device.card_for_device_memory()?.context,
                moves,
            ))?;
        }
        let (source, placer) = match device.card() {
            None if device.backend() == Backend::Socket
                && self.threads == 1
                && self.can_land()
                && legs.len() == 1
                && !check.framing.is_raw
                && !self.wants_times()
                && socket::Listeners::count(legs[0].0) == 1 =>
            {
                let placer =
                    Placer::new(self.settings.clone(), socket::ScatterSource::SUPPLY, None)?;
                let source =
                    socket::ScatterSource::open(&device, legs[0].0, self.vlan, self.socket)?;
                (started(source), placer)
            }
            None => self.copy_from_kernel(legs, opened, names)?,
            Some(_) if self.queue == Queue::Striding || !(self.can_land() || self.can_aim()) => {
                self.check_one_queue()?;
                self.copy_from_cards(opened, names)?
            }
            Some(card) => self.scatter_from((card, check), &opened[1..], names)?,
        };
        let source: Started = Box::new(|mut builder, placer| {
            builder.links = links;
            source(builder, placer)
        });
        Ok(((source, placer, device.clone()), device.backend()))
    }

    fn scatter_from(
        &self,
        (device, check): (Card, FrameCheck),
        backups: &[(Adapter, FrameCheck)],
        names: Vec<String>,
    ) -> Result<(Started, Placer)> {
        let longest = backups.iter().map(|(_, check)| check.max_datagram);
        let max_datagram = longest.fold(check.max_datagram, usize::max);
        let layout = &self.settings.layout;
        let pieces = layout.pattern_for(layout.least_payload_len()).piece_count();
        let interleaved = (self.queue == Queue::Interleaved).then_some(self.key_setup);
        let has_times = self.wants_times() && device.has_clock();
        let open = |ring: usize| {
            let queue = QueueGeometry {
                depth: self.ring.map_or(ring.min(LEAST_DEFAULT), |_| ring),
                max_depth: ring,
                framing_len: check.framing.len(),
                max_datagram,
            };
            let memory_len = self.settings.memory_for_any(queue)?;
            // Registering takes long enough to lose packets, so it cannot wait for their size.
            let memory = self
                .settings
                .backing
                .take_for_card(memory_len, self.settings.layout.payload_len)?;
            let spec = ScatterSpec {
                card: device.clone(),
                check: check.clone(),
                pieces,
                has_times,
                memory: BlockMemory::register(&device.context, &memory)?,
                mkey: interleaved
                    .map_or(Ok(None), |setup| StreamMkey::new(&device.context, setup))?,
            };
            let mut source = ScatterSource::open(spec.clone(), ring)?;
            if self.settings.layout.payload_len.is_none() {
                // Until the size is known, every packet has to be copied.
                source.set_depth(queue.depth);
            }
            let mut placer = Placer::new(self.aimed_settings(), queue, Some(memory))?;
            placer.post(&mut source)?;
            let mut backups = self.lanes_on_cards(backups, ring)?;
            source.start(self.can_aim())?;
            if !backups.is_empty() {
                backups.iter_mut().try_for_each(LentSource::start)?;
                return Ok((merged(source, backups, names.clone()), placer));
            }
            let rules = (self.can_aim()).then(|| SourceRules::new(spec, share_of_limit()));
            let (queues, others) = SourceQueues::new(source, rules, self.threads)?;
            Ok((started_on_threads(queues, others), placer))
        };
        let ((source, placer), warning) = self.with_ring(device.max_frame_len(), open)?;
        Ok((warning_of(warning, source), placer))
    }

    fn lane_options(&self) -> LaneOptions {
        LaneOptions {
            queue: self.queue,
            ring: self.ring.unwrap_or(LEAST_DEFAULT),
            is_ring_unasked: self.ring.is_none(),
            key_setup: self.key_setup,
            socket: self.socket,
            ..LaneOptions::default()
        }
    }

    pub(super) fn kernel_options(&self) -> LaneOptions {
        LaneOptions {
            timestamps: self.wants_times(),
            ..self.lane_options()
        }
    }

    /// For a feed whose legs are all on one interface, and whose addresses can be one list.
    fn one_queue_for(&self, legs: &[(Adapter, FrameCheck)]) -> Option<(Adapter, FrameCheck)> {
        let (device, _) = &legs[0];
        let is_one_port = legs
            .iter()
            .all(|(other, _)| other.interface() == device.interface());
        (legs.len() > 1 && is_one_port && self.settings.layout.counts_messages()).then_some(())?;
        let all = Endpoints::new(
            legs.iter()
                .flat_map(|(_, check)| check.endpoints.iter().copied()),
        );
        Some((device.clone(), self.check_on(device, all.ok()?).ok()?))
    }

    /// A feed's packets are short, and hosts take feeds by the hundred, so its ring is packed.
    fn lane_options_on(&self, card: &Card) -> LaneOptions {
        let is_unset = self.ring.is_none() && !self.is_queue_given;
        let mut options = self.lane_options();
        if is_unset && self.settings.layout.counts_messages() && CardLanes::can_pack(card) {
            (options.queue, options.is_packed) = (Queue::Striding, true);
        }
        options
    }

    /// They take no packets until they are started.
    fn lanes_on_cards(
        &self,
        legs: &[(Adapter, FrameCheck)],
        ring: usize,
    ) -> Result<Vec<LentSource<CardLanes, CardMonitor>>> {
        let cards = (legs.iter()).filter_map(|(device, check)| Some((device.card()?, check)));
        let open = |(card, check): (Card, &FrameCheck)| {
            let options = LaneOptions {
                ring,
                timestamps: self.wants_times() && card.has_clock(),
                ..self.lane_options_on(&card)
            };
            let monitor = CardMonitor::new(&card, check)?;
            let lanes = CardLanes::new(card, options)?;
            Ok(LentSource::new(lanes, monitor, check.clone()))
        };
        cards.map(open).collect()
    }

    fn copy_from_cards(
        &self,
        opened: Vec<(Adapter, FrameCheck)>,
        names: Vec<String>,
    ) -> Result<(Started, Placer)> {
        let longest = opened.iter().map(|(_, check)| check.max_datagram).max();
        let supply = QueueGeometry::lent(longest.unwrap_or(0));
        self.settings.memory_for_any(supply)?;
        let frame_lens = opened.iter().map(|(device, _)| device.max_frame_len());
        let frame_len = frame_lens.max().unwrap_or(0);
        let placer = Placer::new(self.settings.clone(), supply, None)?;
        let legs = Vec::from_iter(opened.iter().map(|(_, check)| check.endpoints.clone()));
        let shared = self.one_queue_for(&opened);
        let is_shared = shared.is_some();
        let opened = shared.map_or(opened, |shared| vec![shared]);
        let (mut sources, warning) = self.with_ring(frame_len, |ring| {
            let mut sources = self.lanes_on_cards(&opened, ring)?;
            sources.iter_mut().try_for_each(LentSource::start)?;
            Ok(sources)
        })?;
        let source = match (sources.remove(0), is_shared) {
            (all, true) => started(SharedQueue::new(all, legs, names)),
            (main, false) => merged(main, sources, names),
        };
        Ok((warning_of(warning, source), placer))
    }

    fn copy_from_kernel(
        &self,
        legs: &[Leg],
        opened: Vec<(Adapter, FrameCheck)>,
        names: Vec<String>,
    ) -> Result<(Started, Placer)> {
        // Attaching a filter may reset the link, so a start that will be refused must not get there.
        for (&(endpoints, _), (device, _)) in legs.iter().zip(&opened) {
            if device.backend() == Backend::Xdp && !endpoints.is_ethernet() {
                socket::Listeners::check_free(device, endpoints, socket::Sharing::BehindFilter)?;
            }
        }
        if self.threads > 1 {
            return self.copy_on_threads(&opened[0].0, &opened[0].1);
        }
        // The kernel reassembles fragments, so the MTU is no limit.
        let placer = Placer::new(
            self.settings.clone(),
            QueueGeometry::lent(MAX_DATAGRAM),
            None,
        )?;
        let open = |(device, check): (Adapter, _)| {
            let lanes = device.kernel_lanes(&self.kernel_options(), Level::Datagrams)?;
            Ok(LentSource::new(lanes, KernelMonitor::new(&device)?, check))
        };
        let mut sources = opened.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        sources.iter_mut().try_for_each(LentSource::start)?;
        Ok((merged(sources.remove(0), sources, names), placer))
    }
}
