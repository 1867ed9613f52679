//! A device to send on, with a card that is stepped by hand, and a view of the wire.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::{LinkExtSlice, NetSlice, SlicedPacket, TransportSlice};
use rawlane::frames::{Filter, Receiver, Sender};
use rawlane::{Backend, Buffer, Device, Error, ErrorKind, Pieces, Pool, SendFailure};

use crate::common::{in_manual_sim, nic, payload};

pub const CARDS: [&str; 3] = ["cx4", "cx5", "cx7"];
pub const BACKENDS: [Backend; 2] = [Backend::Mlx5, Backend::Verbs];
/// `sim0`'s own, so that packets stay in this process and one step delivers them.
pub const OWN_V4: &str = "192.0.2.1:5000";
pub const OWN_V6: &str = "[2001:db8::1]:5000";

pub type Outcome = Result<(), SendFailure>;

pub struct Rig {
    pub card: &'static str,
    pub device: Device,
    witness: Receiver,
}

impl Rig {
    pub fn new(card: &'static str, backend: Backend) -> Self {
        println!("on {card} with {backend:?}");
        let other = Device::open("sim0", Backend::Verbs).unwrap();
        let mut witness = Receiver::builder(&other).ring(2048).build().unwrap();
        witness.join(Filter::destination(nic::MAC)).unwrap();
        Self {
            card,
            device: Device::open("sim0", backend).unwrap(),
            witness,
        }
    }

    /// Lets the card work, and gives the frames that it sent.
    pub fn step(&mut self) -> Vec<Vec<u8>> {
        nic::step();
        let mut frames = Vec::new();
        while let Some(batch) = self.witness.recv_timeout(Duration::ZERO).unwrap() {
            frames.extend(batch.iter().map(|frame| frame.bytes().to_vec()));
        }
        frames
    }

    pub fn sender<P: Pieces>(&self) -> Sender<P> {
        Sender::builder(&self.device).build().unwrap()
    }

    /// Raises a fault, and has the device learn of it now and not within a millisecond.
    pub fn fault(&self, name: &str) {
        nic::fault(name);
        self.device.is_link_up();
    }

    /// A fault in this process kills the witness's queue too.
    pub fn replace_witness(&mut self) {
        self.witness = Self::new(self.card, Backend::Verbs).witness;
    }
}

pub fn on_every_path(test: impl Fn(&mut Rig)) {
    for card in CARDS {
        in_manual_sim(&format!("--nic {card}"), || {
            for backend in BACKENDS {
                test(&mut Rig::new(card, backend));
            }
        });
    }
}

/// A frame to `sim0` whose bytes differ for every number.
pub fn frame(number: usize, len: usize) -> Vec<u8> {
    let header = [&nic::MAC[..], &[2, 0, 0, 0, 0, 9], &[0x88, 0xb5]].concat();
    [header, payload(number as u64, len)].concat()[..len].to_vec()
}

pub fn frames(numbers: impl IntoIterator<Item = usize>, len: usize) -> Vec<Vec<u8>> {
    numbers
        .into_iter()
        .map(|number| frame(number, len))
        .collect()
}

pub fn buffer_of(pool: &mut Pool, bytes: &[u8]) -> Buffer {
    let mut buffer = pool.take().unwrap();
    buffer.set_len(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer
}

pub fn buffers_of(pool: &mut Pool, all: &[Vec<u8>]) -> Vec<Buffer> {
    all.iter().map(|bytes| buffer_of(pool, bytes)).collect()
}

/// A packet of any number of pieces.
pub struct Many<T>(pub Vec<T>);

impl<T: Pieces> Pieces for Many<T> {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().flat_map(T::pieces)
    }
}

/// Reaps packets that must all have been sent.
#[track_caller]
pub fn reap_sent<P: Pieces>(sender: &mut Sender<P>) -> Vec<P> {
    let mut packets = Vec::new();
    let reaped = sender.reap(|packet, outcome| packets.push(outcome.map(|()| packet).unwrap()));
    assert_eq!(reaped.unwrap(), packets.len());
    packets
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind, text: &str) {
    let error = result.map(drop).unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{error:?}"
    );
}

#[derive(Debug, PartialEq)]
pub struct Udp {
    pub vlan: Option<u16>,
    pub ttl: u8,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub payload: Vec<u8>,
}

/// As etherparse reads it. The checksums must be right.
pub fn parse(frame: &[u8]) -> Udp {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let Some(TransportSlice::Udp(udp)) = &packet.transport else {
        panic!("{frame:02x?} is not UDP");
    };
    let (header, payload) = (udp.to_header(), udp.payload());
    let (ttl, source, destination, checksum): (_, IpAddr, IpAddr, _) = match &packet.net {
        Some(NetSlice::Ipv4(ip)) => {
            let ip = ip.header().to_header();
            assert_eq!(ip.header_checksum, ip.calc_header_checksum());
            let checksum = header.calc_checksum_ipv4(&ip, payload);
            (
                ip.time_to_live,
                ip.source.into(),
                ip.destination.into(),
                checksum,
            )
        }
        Some(NetSlice::Ipv6(ip)) => {
            let ip = ip.header().to_header();
            let checksum = header.calc_checksum_ipv6(&ip, payload);
            (
                ip.hop_limit,
                ip.source.into(),
                ip.destination.into(),
                checksum,
            )
        }
        _ => panic!("{frame:02x?} is not IP"),
    };
    assert_eq!(header.checksum, checksum.unwrap());
    Udp {
        vlan: packet
            .link_exts
            .iter()
            .find_map(|extension| match extension {
                LinkExtSlice::Vlan(tag) => Some(tag.vlan_identifier().value()),
                _ => None,
            }),
        ttl,
        source: SocketAddr::new(source, header.source_port),
        destination: SocketAddr::new(destination, header.destination_port),
        payload: payload.to_vec(),
    }
}

pub fn payloads_of(frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    frames.iter().map(|frame| parse(frame).payload).collect()
}
