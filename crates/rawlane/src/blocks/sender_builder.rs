//! Setting up a block sender.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::faults::{Dice, Faults};
use super::local_backpressure::LocalBackpressure;
use super::pace::{Pacer, Rate};
use super::sender::{BUFFERS, Plan, Sender};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::format::{KeyWriter, Layout};
use crate::host::{self, LocalReceiver, SocketGauge};
use crate::io::Adapter;
use crate::io::auto::{Choice, Job, Requirements, choose};
use crate::io::send::{STREAM_DEPTH, SendStream, StreamSpec, UdpOptions};
use crate::queue::Backend;
use crate::wire::MAX_DATAGRAM;

const DEFAULT_PAYLOAD_LEN: usize = 1024;
const BUFFER_BYTES: usize = 1 << 20;
/// How far a card that paces is fed ahead, which is how long it goes on after a cancellation.
const LEAD_SECONDS: f64 = 0.1;

/// The options of a [`Sender`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SenderBuilder {
    layout: Option<Layout>,
    backend: Backend,
    interface: Option<String>,
    rate: Option<Rate>,
    card_pacing: bool,
    udp: UdpOptions,
    faults: Option<Faults>,
    cancel: Option<Arc<AtomicBool>>,
}

impl SenderBuilder {
    /// The header to put before each payload. Without one, payloads go as they are.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = Some(layout);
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

    /// Opens the interface, and finds the destination's Ethernet address.
    pub fn connect(self, destination: Endpoint) -> Result<Sender> {
        let address = destination.address();
        if destination.sender().is_some() {
            return Err(Error::invalid(format!(
                "{destination} names a sender, which only a receiver can choose; send to \
                 udp://{address}"
            )));
        }
        if self.card_pacing && self.rate.is_none() {
            return Err(Error::invalid(
                "the card cannot pace without a rate; give one with --rate",
            ));
        }
        let layout = self.layout.as_ref();
        layout.map(Layout::check).transpose()?;
        let keys_after = |prefix_len| {
            layout
                .map(|layout| KeyWriter::new(layout, prefix_len))
                .transpose()
        };
        // A layout that is wrong on any host is to be refused before the host is looked at.
        keys_after(size_of::<u64>())?;
        let header = layout.map(Layout::blank_header).unwrap_or_default();
        let payload_len = layout.and_then(|layout| layout.payload_len);
        let payload_len = payload_len.unwrap_or(DEFAULT_PAYLOAD_LEN);
        let pacer = self.rate.map(Pacer::new).transpose()?;
        let dice = self.faults.map(Dice::new).transpose()?.flatten();

        let card_rate = self.rate.filter(|_| self.card_pacing);
        let packet_rate = card_rate.map(|rate| rate.packets_per_second(payload_len));
        let find_route = || host::route(address.ip(), self.interface.as_deref());
        let usual_route = (self.backend == Backend::Auto)
            .then(find_route)
            .transpose()?;
        let job = match (usual_route.as_ref())
            .map(|route| (LocalReceiver::of(address, route), route.is_local))
        {
            Some((LocalReceiver::Socket, _) | (LocalReceiver::Unknown, true)) => Job::SendingHere,
            _ => Job::Sending,
        };
        let usual_interface = usual_route.map(|route| route.interface);
        let requirements = Requirements {
            backend: self.backend,
            job,
            interfaces: Some(usual_interface.as_slice()),
            needs_card: self.card_pacing || self.udp.vlan.is_some(),
        };
        let Choice {
            opened,
            reason,
            warning,
        } = choose(requirements, |backend| {
            let device = Adapter::on(backend, || match backend {
                Backend::Socket => find_route()?.socket_interface(),
                _ => Ok(find_route()?.interface),
            })?;
            let framing = self.udp.framing(&device, address)?;
            device.check_fits(framing, header.len() + payload_len)?;
            let frame_bits = 8.0 * (framing.len() + header.len() + payload_len) as f64;
            const { assert!(BUFFER_BYTES >= 2 * MAX_DATAGRAM) };
            let spec = StreamSpec {
                route: &find_route()?,
                destination: address,
                udp: self.udp,
                header: &header,
                buffers: BUFFERS,
                buffer_len: BUFFER_BYTES / payload_len * payload_len,
                rate_limit: packet_rate.map(|rate| (rate * frame_bits) as u64),
            };
            let (stream, backend) = (SendStream::new(&device, spec)?, device.backend());
            Ok(((device, framing, stream), backend))
        })?;
        let (device, framing, stream) = opened;
        let window = packet_rate.map_or(STREAM_DEPTH, |rate| (rate * LEAD_SECONDS) as usize);
        let route = find_route()?;
        let misses_socket =
            device.card().is_some() && LocalReceiver::of(address, &route) == LocalReceiver::Socket;
        let warning = warning.or(misses_socket.then(|| {
            format!(
                "a socket on this host has {address}, and the kernel keeps what the card sends from \
                 it; use --backend socket to reach it"
            )
        }));
        let may_be_here = route.is_local || address.ip().is_multicast();
        let gauge = (may_be_here && device.backend() == Backend::Socket)
            .then(|| SocketGauge::new(address, &route.interface));
        let plan = Plan {
            backpressure: gauge.flatten().map(LocalBackpressure::new),
            is_in_kernel: device.card().is_none(),
            reason,
            warning,
            device,
            framing,
            header_len: header.len(),
            payload_len,
            keys: keys_after(framing.len())?,
            pacer: pacer.filter(|_| !self.card_pacing),
            window: window.clamp(2, STREAM_DEPTH),
            packet_time: Duration::from_secs_f64(packet_rate.map_or(0.0, f64::recip)),
            dice,
            cancel: self.cancel,
        };
        Ok(Sender::new(stream, plan))
    }
}
