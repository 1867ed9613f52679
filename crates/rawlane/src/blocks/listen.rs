//! Which source a live block receiver gets.

use super::pump::Pumping;
use super::receiver::{Live, Receiver, ReceiverBuilder};
use super::ring_size::LEAST_DEFAULT;
use crate::backend::verbs::card::Card;
use crate::backend::verbs::rx::{CardLanes, CardMonitor, ScatterSource};
use crate::backend::{socket, xdp};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::host::{self, LinkWatch};
use crate::io::auto::{Choice, Job, Requirements, choose};
use crate::io::{Adapter, Legs, LentSource};
use crate::memory::Pattern;
use crate::place::Placer;
use crate::queue::{
    Backend, KernelMonitor, LaneOptions, Level, Queue, QueueGeometry, Rule, SlotQueue, Source,
    UdpCheck,
};
use crate::wire::{Framing, MAX_DATAGRAM};

/// Where packets come, and the interface if the user named it.
type Leg<'a> = (Endpoint, Option<&'a str>);

/// A source of any kind that is taking packets. The builder is used up only once one has started.
type Started = Box<dyn FnOnce(ReceiverBuilder, Placer) -> Box<dyn Pumping>>;

fn started(source: impl Source + 'static) -> Started {
    Box::new(|builder, placer| builder.pump(source, placer))
}

fn warning_of(warning: Option<String>, source: Started) -> Started {
    Box::new(|mut builder, placer| {
        builder.warnings.extend(warning);
        source(builder, placer)
    })
}

/// There are one or two, each with its name.
fn merged<S: Source + 'static>(sources: Vec<S>, names: Vec<String>) -> Started {
    match (sources.try_into(), names.try_into()) {
        (Ok(both), Ok(names)) => started(Legs::<S>::new(both, names)),
        (Err(mut only), _) => started(only.remove(0)),
        (Ok(_), Err(_)) => unreachable!("a name for each leg"),
    }
}

fn watch(device: &Adapter, endpoint: Endpoint) -> Result<Option<LinkWatch>> {
    let is_tied = device.ties_to_interface(Some(endpoint));
    is_tied
        .then(|| LinkWatch::new(&device.interface))
        .transpose()
}

impl ReceiverBuilder {
    /// Starts receiving from the network. The receiver is ready for traffic when this returns.
    pub fn listen(mut self, endpoint: Endpoint) -> Result<Receiver> {
        self.settings.destination = Some(endpoint.address());
        self.settings.check()?;
        self.socket.check()?;
        let main = (endpoint, self.interface.as_deref());
        let backup =
            (self.backup.as_ref()).map(|(backup, named)| (*backup, named.as_deref().or(main.1)));
        if backup == Some(main) {
            return Err(Error::invalid(format!(
                "the backup leg is {endpoint} again; give it another address or interface"
            )));
        }
        let legs: Vec<_> = [main].into_iter().chain(backup).collect();
        // Where one is not found, a socket either needs none or fails for the same reason.
        let find = |&(endpoint, named): &Leg| {
            host::receiving_interface(endpoint.address().ip(), named).ok()
        };
        let interfaces: Option<Vec<_>> = legs.iter().map(find).collect();
        let requirements = Requirements {
            backend: self.backend,
            job: self.job(&legs),
            interfaces: interfaces.as_deref(),
            needs_card: self.queue != Queue::Plain || self.vlan.is_some(),
        };
        let Choice {
            opened,
            reason,
            warning,
        } = choose(requirements, |backend| self.open(&legs, backend))?;
        let (source, placer, device) = opened;
        let live = Live {
            interface: device.interface().into(),
            reason,
            warning,
            xdp_mode: (device.backend() == Backend::Xdp)
                .then(|| xdp::mode(&device.interface))
                .flatten(),
        };
        Ok(Receiver {
            pump: source(self, placer),
            live: Some(live),
        })
    }

    fn job(&self, legs: &[Leg]) -> Job {
        let layout = &self.settings.layout;
        let headers_len = Framing::untagged(legs[0].0.address().is_ipv6()).len();
        let addresses = || {
            legs.iter()
                .map(|(endpoint, named)| (endpoint.address().ip(), named))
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
        let open = |&(endpoint, named): &Leg| {
            let device = Adapter::receiving(endpoint.address().ip(), named, backend)?;
            let check = UdpCheck::new(&device, Rule::udp(endpoint, self.vlan))?;
            device.check_fits(check.framing, self.settings.layout.least_datagram_len())?;
            Ok((device, check))
        };
        let opened = legs.iter().map(open).collect::<Result<Vec<_>>>()?;
        let names = (legs.iter().zip(&opened))
            .map(|((endpoint, _), (device, _))| format!("{endpoint} on {}", device.interface()))
            .collect();
        let links = (legs.iter().zip(&opened))
            .map(|((endpoint, _), (device, _))| watch(device, *endpoint))
            .collect::<Result<_>>()?;
        let (device, check) = opened[0].clone();
        let (source, placer) = match device.card() {
            None if device.backend() == Backend::Socket
                && self.can_land()
                && !self.wants_times() =>
            {
                let placer =
                    Placer::new(self.settings.clone(), socket::ScatterSource::SUPPLY, None)?;
                let source =
                    socket::ScatterSource::open(&device, legs[0].0, self.vlan, self.socket)?;
                (started(source), placer)
            }
            None => self.copy_from_kernel(legs, opened, names)?,
            Some(_) if self.queue == Queue::Striding || !self.can_land() => {
                self.copy_from_cards(opened, names)?
            }
            Some(card) => self.scatter_from(card, check)?,
        };
        let source: Started = Box::new(|mut builder, placer| {
            builder.links = links;
            source(builder, placer)
        });
        Ok(((source, placer, device.clone()), device.backend()))
    }

    fn scatter_from(&self, device: Card, check: UdpCheck) -> Result<(Started, Placer)> {
        let pattern = self.settings.layout.pattern.as_ref();
        let pieces = pattern.map_or(1, Pattern::piece_count);
        let interleaved = (self.queue == Queue::Interleaved).then_some(self.key_setup);
        let wants = (pieces, self.wants_times() && device.has_clock());
        let open = |ring: usize| {
            let queue = QueueGeometry {
                depth: self.ring.map_or(ring.min(LEAST_DEFAULT), |_| ring),
                max_depth: ring,
                framing_len: check.framing.len(),
                max_datagram: check.max_datagram,
            };
            let memory_len = self.settings.memory_for_any(queue)?;
            let mut source = ScatterSource::open(device.clone(), check, ring, wants, interleaved)?;
            if self.settings.layout.payload_len.is_none() {
                // Until the size is known, every packet has to be copied.
                source.set_depth(queue.depth);
            }
            // Registering takes long enough to lose packets, so it cannot wait for their size.
            let memory = self.settings.backing.take(memory_len)?;
            source.register(memory.region())?;
            let mut placer = Placer::new(self.settings.clone(), queue, Some(memory))?;
            placer.post(&mut source)?;
            source.start()?;
            Ok((started(source), placer))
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

    fn copy_from_cards(
        &self,
        opened: Vec<(Adapter, UdpCheck)>,
        names: Vec<String>,
    ) -> Result<(Started, Placer)> {
        let longest = opened.iter().map(|(_, check)| check.max_datagram).max();
        let supply = QueueGeometry::lent(longest.unwrap_or(0));
        self.settings.memory_for_any(supply)?;
        let cards = (opened.iter()).filter_map(|(device, check)| Some((device.card()?, *check)));
        let frame_lens = opened.iter().map(|(device, _)| device.max_frame_len());
        let frame_len = frame_lens.max().unwrap_or(0);
        let open_leg = |(card, check): (Card, _), ring| {
            let options = LaneOptions {
                ring,
                timestamps: self.wants_times() && card.has_clock(),
                ..self.lane_options()
            };
            let monitor = CardMonitor::new(&card, &check)?;
            let lanes = CardLanes::new(card, options)?;
            Ok(LentSource::new(lanes, monitor, check))
        };
        let placer = Placer::new(self.settings.clone(), supply, None)?;
        let (sources, warning) = self.with_ring(frame_len, |ring| {
            let legs = cards.clone().map(|leg| open_leg(leg, ring));
            let mut sources = legs.collect::<Result<Vec<_>>>()?;
            sources.iter_mut().try_for_each(LentSource::start)?;
            Ok(sources)
        })?;
        Ok((warning_of(warning, merged(sources, names)), placer))
    }

    fn copy_from_kernel(
        &self,
        legs: &[Leg],
        opened: Vec<(Adapter, UdpCheck)>,
        names: Vec<String>,
    ) -> Result<(Started, Placer)> {
        // Attaching a filter may reset the link, so a start that will be refused must not get there.
        for (&(endpoint, _), (device, _)) in legs.iter().zip(&opened) {
            if device.backend() == Backend::Xdp {
                socket::Listener::check_free(device, endpoint, socket::Sharing::BehindFilter)?;
            }
        }
        // The kernel reassembles fragments, so the MTU is no limit.
        let placer = Placer::new(
            self.settings.clone(),
            QueueGeometry::lent(MAX_DATAGRAM),
            None,
        )?;
        let open = |(device, check): (Adapter, _)| {
            let options = LaneOptions {
                timestamps: self.wants_times(),
                ..self.lane_options()
            };
            let lanes = device.kernel_lanes(&options, Level::Datagrams)?;
            Ok(LentSource::new(lanes, KernelMonitor::new(&device)?, check))
        };
        let mut sources = opened.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        sources.iter_mut().try_for_each(LentSource::start)?;
        Ok((merged(sources, names), placer))
    }
}
