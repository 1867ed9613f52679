//! Setting up a block sender.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use super::faults::{Dice, Faults};
use super::local_backpressure::LocalBackpressure;
use super::pace::{Keeper, Pacer, Rate};
use super::sender::{Leg, Link, Plan, Sender, check_pattern};
use super::timing::{OwnPace, TimingOptions};
use crate::backend::capture::CaptureFile;
use crate::endpoint::Endpoint;
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::format::{Content, Layout, Settings, Writer};
use crate::host::{self, LocalReceiver, Route, SocketGauge};
use crate::io::Adapter;
use crate::io::auto::{Choice, Job, Requirements, choose};
use crate::io::send::{STREAM_DEPTH, SendStream, StreamSpec, Target, UdpOptions};
use crate::queue::Backend;
use crate::wire::{Framing, ethernet};

/// The most packets to a doorbell and a completion.
const BATCH: usize = 64;
/// Likewise to a system call, which holds several messages of up to 64 segments.
const KERNEL_BATCH: usize = 512;
const MAX_DSCP: u8 = 63;
const MAX_PRIORITY: u8 = 7;
/// How far a card that paces is fed ahead, which is how long it goes on after a cancellation.
const LEAD_SECONDS: f64 = 0.1;

/// The options of a [`Sender`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SenderBuilder {
    layout: Option<Layout>,
    content: Content,
    first_key: Option<u64>,
    first_bytes: Vec<u8>,
    /// With its interface.
    backup: Option<(Endpoints, Option<String>)>,
    backend: Backend,
    interface: Option<String>,
    rate: Option<Rate>,
    card_pacing: bool,
    timing: TimingOptions,
    file: Option<CaptureFile>,
    udp: UdpOptions,
    faults: Option<Faults>,
    cancel: Option<Arc<AtomicBool>>,
}

impl SenderBuilder {
    /// The stream's format, as its receiver is given it. Without one, payloads go as they are.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = Some(layout);
        self
    }

    /// What the payloads hold, for a preset that states it.
    pub fn content(mut self, content: Content) -> Self {
        self.content = content;
        self
    }

    /// Where the count starts. By default that is 0, or where the format's own senders start.
    pub fn first_key(mut self, key: u64) -> Self {
        self.first_key = Some(key);
        self
    }

    /// The start of what will be sent; 1 MiB is plenty. By it a sender of RTP knows a transport
    /// stream, and one of VDIF or CODIF a file that has its headers, and that file's rate.
    #[doc(hidden)]
    pub fn first_bytes(mut self, bytes: &[u8]) -> Self {
        self.first_bytes = bytes.into();
        self
    }

    /// Sends every packet to these addresses too, as a redundant leg with faults of its own. By
    /// default it leaves through the main leg's [interface](Self::interface), or else the route's.
    pub fn backup(mut self, destinations: impl Into<Endpoints>, interface: Option<&str>) -> Self {
        self.backup = Some((destinations.into(), interface.map(Into::into)));
        self
    }

    /// The class of service in the IP header, from 0 to 63.
    pub fn dscp(mut self, dscp: u8) -> Self {
        self.udp.dscp = dscp;
        self
    }

    /// The UDP port that packets leave from. By default, a free one.
    pub fn source_port(mut self, port: u16) -> Self {
        self.udp.source_port = Some(port).filter(|&port| port > 0);
        self
    }

    /// The interface to send through. By default, the route's.
    pub fn interface(mut self, name: &str) -> Self {
        self.interface = Some(name.into());
        self
    }

    /// How to send.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// How fast to send. By default, as fast as the card takes packets. A socket also keeps to the
    /// pace of a receiver on this host, unless that takes nothing for a second.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.rate = Some(rate);
        self
    }

    /// Has the card keep to the [rate](Self::rate), and not the CPU. No card has confirmed it.
    ///
    /// A card paces bytes, so the rate holds for payloads of full length.
    pub fn card_pacing(mut self) -> Self {
        self.card_pacing = true;
        self
    }

    /// Sends by the format's own clock, at `speed` times its pace, in place of a [rate](Self::rate).
    /// Audio and video have a speed of 1 by default. A picture's packets are spread over its period.
    pub fn own_pace(mut self, speed: f64) -> Self {
        self.timing.own_pace = OwnPace::Times(speed);
        self
    }

    /// Sends even audio and video as fast as possible.
    pub fn unpaced(mut self) -> Self {
        self.timing.own_pace = OwnPace::Never;
        self
    }

    /// When the first packet leaves. A time that has passed is refused, except for a capture.
    pub fn start_at(mut self, time: SystemTime) -> Self {
        self.timing.start = Some(time);
        self
    }

    /// Has the card hold packets until their times, and not the CPU. It takes a ConnectX-7 or later.
    /// No card has confirmed it.
    pub fn card_timing(mut self) -> Self {
        self.timing.by_card = true;
        self
    }

    /// Writes a pcapng capture in place of sending, from the first send on. No network is used.
    /// Each packet has the time that the pace gives it, and nothing waits for that time.
    pub fn capture_to(mut self, file: impl Write + Send + 'static) -> Self {
        self.file = Some(CaptureFile::new(Box::new(file)));
        self
    }

    /// The IP time to live, or hop limit. By default 64, or 1 to a group, as with a socket.
    pub fn ttl(mut self, ttl: u8) -> Self {
        self.udp.ttl = Some(ttl);
        self
    }

    /// Tags the frames with this VLAN. By default that of the interface, if it has one.
    pub fn vlan(mut self, id: u16) -> Self {
        self.udp.vlan = Some(id);
        self
    }

    /// The priority in the frames' VLAN tag, from 0 to 7.
    pub fn vlan_priority(mut self, priority: u8) -> Self {
        self.udp.vlan_priority = priority;
        self
    }

    /// Computes checksums on the CPU even where the card could. That reads every payload.
    pub fn software_checksums(mut self) -> Self {
        self.udp.software_checksums = true;
        self
    }

    /// Faults to inject.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = Some(faults);
        self
    }

    /// Once this flag is set, sends return at once and leave the rest of their buffer unsent.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.cancel = Some(flag);
        self
    }

    /// Opens the interface, and finds the destination's Ethernet address. An `eth://` address
    /// without one is sent to all stations.
    pub fn connect(self, destination: Endpoint) -> Result<Sender> {
        self.connect_to(destination.into())
    }

    /// Likewise for a stream that has several addresses. Its frames go to them in turn, so each
    /// source keeps to one where the sources are as many, or a multiple.
    pub fn connect_to(mut self, destinations: Endpoints) -> Result<Sender> {
        let destinations = self.completed(&destinations, self.interface.as_deref(), None)?;
        if let Some((backup, own)) = self.backup.take() {
            let main = destinations[0].interface().or(self.interface.as_deref());
            self.backup = Some((self.completed(&backup, own.as_deref(), main)?, own));
        }
        // What is wrong on any host is to be refused before the host is looked at.
        let (writer, mut plan) = self.plan(&destinations)?;
        let interface = self.interface.as_deref();
        let mut legs = vec![self.open_leg((destinations, interface), 0, &writer, &mut plan)?];
        if let Some((backup, own)) = &self.backup {
            let way = (backup.clone(), own.as_deref().or(interface));
            legs.push(self.open_leg(way, 1, &writer, &mut plan)?);
        }
        Sender::new(legs, writer, plan)
    }

    /// With what an `eth://` address leaves out. `named` is its own option's interface.
    fn completed(
        &self,
        to: &Endpoints,
        named: Option<&str>,
        usual: Option<&str>,
    ) -> Result<Endpoints> {
        to.check_interface(named)?;
        let ether_type = self.layout.as_ref().and_then(Layout::ether_type);
        let to = to.or(named.or(usual), ether_type, Some(ethernet::BROADCAST))?;
        let udp = self.udp;
        if to[0].is_every_frame() {
            Err(Error::invalid(format!(
                "{to} names no EtherType for the stream's frames; add one, as in {to}/0x88B5"
            )))
        } else if to.is_ethernet()
            && (udp.ttl.is_some() || udp.dscp > 0 || udp.source_port.is_some())
        {
            Err(Error::invalid(
                "raw Ethernet has no IP or UDP header; leave out --ttl, --dscp and --source-port",
            ))
        } else {
            Ok(to)
        }
    }

    /// Opens an interface for whole Ethernet frames, to be sent as they are with
    /// [`send_packets`](Sender::send_packets). It takes a ConnectX, or else XDP and its privileges;
    /// [`Backend::Socket`] takes a packet socket.
    /// With [`capture_to`](Self::capture_to), the interface is not used.
    pub fn connect_frames(self, interface: &str) -> Result<Sender> {
        let has_headers = self.layout.is_some() || self.udp != UdpOptions::default();
        if has_headers || self.backup.is_some() || self.interface.is_some() || self.card_pacing {
            return Err(Error::invalid(
                "whole frames go as they are, through one interface; leave out --interface, \
                 --backup, --card-pacing, and the options for headers such as --ttl and --vlan",
            ));
        }
        let nowhere = SocketAddr::from(([0; 4], 1));
        let (writer, plan) = self.plan(&nowhere.into())?;
        let mut device = match &self.file {
            Some(file) => Adapter::of_file(file),
            None => Adapter::open(interface, self.backend)?,
        };
        let stream = SendStream::of_frames(&device, self.timing.by_card)?;
        if device.reason.is_some() {
            device.use_for_frames();
        }
        let link = Link {
            device,
            framing: None,
            destinations: interface.into(),
            backpressure: None,
            window: STREAM_DEPTH,
            batch: BATCH,
            packet_time: Duration::ZERO,
            dice: (self.faults.map(|faults| Dice::new(faults, 0)).transpose()?).flatten(),
            cancel: self.cancel.clone(),
        };
        Sender::new(vec![Leg::new(stream, link)], writer, plan)
    }

    fn plan(&self, destinations: &Endpoints) -> Result<(Writer, Plan)> {
        self.check(destinations)?;
        let since_1970 = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
        };
        let this_second = Duration::from_secs(since_1970(SystemTime::now()).as_secs());
        let start = self.timing.start.map_or(this_second, since_1970);
        let layout = self.layout.clone().unwrap_or_else(Layout::unkeyed);
        let writer = layout.writer(Settings {
            content: self.content,
            first_key: self.first_key,
            start,
            bit_rate: self.rate.and_then(|rate| match rate {
                Rate::BitsPerSecond(bits) => Some(bits),
                _ => None,
            }),
            packet_rate: self.rate.map(|rate| rate.packets_per_second(1)),
            first_bytes: &self.first_bytes,
            addresses: destinations,
        })?;
        let cadence = self.timing.cadence(&writer, self.rate.is_some())?;
        let rate = self.rate.filter(|_| !self.card_pacing);
        (layout.pattern.iter()).try_for_each(|pattern| check_pattern(pattern, &writer))?;
        let plan = Plan {
            pattern: layout.pattern,
            timing: self.timing.timing(rate, cadence, self.file.is_some())?,
            start,
            reason: None,
            warnings: Vec::from_iter(writer.warning.clone()),
        };
        Ok((writer, plan))
    }

    fn check(&self, destinations: &Endpoints) -> Result<()> {
        let backup = self.backup.iter().flat_map(|(backup, _)| backup.iter());
        if let Some(named) = destinations
            .iter()
            .chain(backup)
            .find(|to| to.sender().is_some())
        {
            return Err(Error::invalid(format!(
                "{named} names a sender, which only a receiver can choose; send to udp://{}",
                named.address()
            )));
        }
        Pacer::new(self.rate, Keeper::Cpu)?;
        self.faults.map(|faults| Dice::new(faults, 0)).transpose()?;
        let (backup, backup_interface) = self.backup.clone().unzip();
        let backup_interface = backup_interface.flatten();
        let is_networked =
            self.interface.is_some() || backup_interface.is_some() || self.backend != Backend::Auto;
        let is_same_way = backup_interface.is_none() || backup_interface == self.interface;
        Err(Error::invalid(if self.card_pacing && self.rate.is_none() {
            "the card cannot pace without a rate; give one with --rate"
        } else if self.file.is_some() && (is_networked || self.uses_card()) {
            "a capture is written without a network; leave out --interface, --backend, \
             --card-pacing and --card-timing"
        } else if self.udp.vlan_priority > MAX_PRIORITY {
            "a priority has three bits; give a --vlan-priority from 0 to 7"
        } else if self.udp.dscp > MAX_DSCP {
            "a DSCP has six bits; give a --dscp from 0 to 63"
        } else if backup
            .as_ref()
            .is_some_and(|backup| backup.len() != destinations.len())
        {
            "a backup has an address for each of the stream's; give --backup as many"
        } else if backup.as_ref() == Some(destinations) && is_same_way {
            "--backup is the stream itself; give the other leg's address, or its --backup-interface"
        } else {
            return Ok(());
        }))
    }

    fn uses_card(&self) -> bool {
        self.card_pacing || self.timing.by_card
    }

    /// The way to each address. They have to share an interface.
    fn targets(&self, destinations: &Endpoints, interface: Option<&str>) -> Result<Vec<Target>> {
        if let Some(ether_type) = destinations[0].ether_type() {
            let macs = destinations.iter().filter_map(Endpoint::mac);
            return Ok(macs
                .map(|mac| Target::Ethernet { mac, ether_type })
                .collect());
        }
        let mut routes: Vec<(SocketAddr, Route)> = Vec::new();
        for address in destinations.iter().map(Endpoint::address) {
            let route = match self.file {
                Some(_) => Route::made_up(address.ip())?,
                None => host::route(address.ip(), interface)?,
            };
            if let Some((first, usual)) = routes.first()
                && usual.socket_interface()?.name != route.socket_interface()?.name
            {
                return Err(Error::invalid(format!(
                    "{first} and {address} are reached through different interfaces; choose one \
                     with --interface, or run a sender for each"
                )));
            }
            routes.push((address, route));
        }
        Ok(Vec::from_iter(
            routes.into_iter().map(|(to, route)| Target::Udp(to, route)),
        ))
    }

    fn open_leg(
        &self,
        (destinations, interface): (Endpoints, Option<&str>),
        number: u64,
        writer: &Writer,
        plan: &mut Plan,
    ) -> Result<Leg> {
        let (address, is_file) = (destinations[0].address(), self.file.is_some());
        let datagram_len = writer.datagram_len(writer.payload_len());
        let card_rate = self.rate.filter(|_| self.card_pacing);
        let packet_rate = card_rate.map(|rate| rate.packets_per_second(writer.payload_len()));
        let find_route = || host::route(address.ip(), interface);
        let is_raw = destinations.is_ethernet();
        let raw_interface =
            (is_raw && !is_file).then(|| host::ethernet_interface(&destinations[0]));
        let raw_interface = raw_interface.transpose()?;
        let usual_route = (self.backend == Backend::Auto && !is_file && !is_raw)
            .then(find_route)
            .transpose()?;
        let job = match (usual_route.as_ref())
            .map(|route| (LocalReceiver::of(address, route), route.is_local))
        {
            Some((LocalReceiver::Socket, _) | (LocalReceiver::Unknown, true)) => Job::SendingHere,
            _ if is_raw => Job::Ethernet,
            _ => Job::Sending,
        };
        let usual_interface = (usual_route.map(|route| route.interface)).or(raw_interface.clone());
        let requirements = Requirements {
            backend: if is_file { Backend::Xdp } else { self.backend },
            job,
            interfaces: Some(usual_interface.as_slice()),
            needs_card: self.uses_card() || self.udp.vlan.is_some() && !is_raw,
        };
        let Choice {
            opened: (device, framing, stream, route),
            reason,
            warning,
        } = choose(requirements, |backend| {
            let device = match &self.file {
                Some(file) => Adapter::of_file(file),
                None => Adapter::on(backend, || match (&raw_interface, backend) {
                    (Some(named), _) => Ok(named.clone()),
                    (None, Backend::Socket) => find_route()?.socket_interface(),
                    _ => Ok(find_route()?.interface),
                })?,
            };
            let framing = match is_raw {
                true => Framing::raw(self.udp.raw_tag(&device)?.is_some()),
                false => self.udp.framing(&device, address)?,
            };
            device.check_fits(framing, datagram_len.max(writer.control_len()))?;
            let frame_bits = 8.0 * (framing.len() + datagram_len) as f64;
            let mut targets = self.targets(&destinations, interface)?;
            let spec = StreamSpec {
                destinations: &targets,
                framing,
                udp: self.udp,
                header_len: writer.header_len(),
                trailer_len: writer.trailer_len(),
                control_len: writer.control_len(),
                card_timing: self.timing.by_card,
                rate_limit: packet_rate.map(|rate| (rate * frame_bits) as u64),
            };
            let (stream, backend) = (SendStream::new(&device, spec)?, device.backend());
            let route = match targets.swap_remove(0) {
                Target::Udp(_, route) => Some(route),
                Target::Ethernet { .. } => None,
            };
            Ok(((device, framing, stream, route), backend))
        })?;
        let has_socket = |route| LocalReceiver::of(address, route) == LocalReceiver::Socket;
        let misses_socket = device.card().is_some() && route.as_ref().is_some_and(has_socket);
        plan.warnings.extend(warning.or(misses_socket.then(|| {
            format!(
                "a socket on this host has {address}, and the kernel keeps what the card sends from \
                 it; use --backend socket to reach it"
            )
        })));
        plan.reason = plan.reason.take().or(reason);

        // The first address stands for all, as frames go to them in turn.
        let may_be_here = |route: &Route| route.is_local || address.ip().is_multicast();
        let gauge = (route
            .filter(|route| may_be_here(route) && device.backend() == Backend::Socket))
        .map(|route| SocketGauge::new(address, &route.interface));
        let window = packet_rate.map_or(STREAM_DEPTH, |rate| (rate * LEAD_SECONDS) as usize);
        let window = window.clamp(2, STREAM_DEPTH);
        let batch = if stream.is_in_kernel {
            KERNEL_BATCH
        } else {
            BATCH
        };
        let link = Link {
            backpressure: gauge.flatten().map(LocalBackpressure::new),
            device,
            framing: Some(framing),
            destinations: destinations.to_string(),
            window,
            // Two fit the window, so that the card has one while the other is reported.
            batch: batch.min(window.div_ceil(2)),
            packet_time: Duration::from_secs_f64(packet_rate.map_or(0.0, f64::recip)),
            dice: self
                .faults
                .map(|faults| Dice::new(faults, number))
                .transpose()?
                .flatten(),
            cancel: self.cancel.clone(),
        };
        Ok(Leg::new(stream, link))
    }
}
