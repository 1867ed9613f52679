//! Every UDP datagram of a capture and any raw frames that are wanted, out of any tunnels, and a count of what stood in the way.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use super::fragments::{self, GivenUp, Reassembler};
use super::input::Source;
use super::link::Link;
use super::records::{Frame, Records};
use super::skipped::{self, MAX_DEPTH, Skip, Skipped};
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::wire::{Address, Flaw, MAX_DATAGRAM, Udp, ethernet, ip, tunnel};

const MAX_TUNNELS: usize = 65_536;

/// A datagram whose bytes are kept until the next one is asked for.
#[derive(Debug, Clone)]
pub(super) struct Datagram {
    pub sender: Address,
    pub destination: Address,
    /// Bytes of payload that the snap length cut off.
    pub missing: usize,
    /// Nanoseconds since 1970.
    pub time: Option<u64>,
    pub is_reassembled: bool,
    /// Its IP length was left for a card to fill in.
    pub lacks_len: bool,
    pub checksum: u16,
    /// Its checksum is wrong, and its sender's are known to be filled in.
    pub is_corrupt: bool,
    /// What `frame` and `payload` are parts of.
    pub buffer: Buffer,
    /// The Ethernet frame, if there is a plain one that holds all of the datagram.
    pub frame: Option<Range<usize>>,
    pub payload: Range<usize>,
}

impl Datagram {
    /// Of the payload that was sent.
    pub fn len(&self) -> usize {
        self.payload.len() + self.missing
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Buffer {
    Record,
    /// From the fragments that were so many tunnels deep.
    Reassembled(u8),
    /// A copy, made to look past the datagram.
    Held,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub max_record: usize,
    pub fragment_memory: usize,
}

/// Which raw Ethernet frames are datagrams, besides those of the wanted addresses.
#[derive(Clone, Copy, Default)]
pub(super) struct Raw {
    /// Whether all are, but for the protocols that run a network.
    pub is_any: bool,
    /// That of the receiver's format.
    pub ether_type: Option<u16>,
    /// The longest datagram, if the user has stated it. That tells a frame's padding.
    pub stated_len: Option<usize>,
}

pub(super) struct Datagrams {
    pub raw: Raw,
    pub limits: Limits,
    /// What is sent to these is a stream, even if it is a tunnel too.
    pub wanted: Vec<Endpoints>,
    records: Records,
    /// One for each depth of tunnel.
    reassemblers: [Reassembler; MAX_DEPTH + 1],
    /// The most tunnels that a packet was in.
    deepest: usize,
    /// Destinations that have shown themselves to be tunnels.
    tunnels: HashSet<SocketAddr>,
    skipped: Skipped,
    has_supported_frames: bool,
}

impl Datagrams {
    pub fn new(source: Source, name: &str, limits: Limits) -> Result<Self> {
        Ok(Self {
            raw: Raw::default(),
            limits,
            wanted: Vec::new(),
            records: Records::new(source, name)?,
            reassemblers: Default::default(),
            deepest: 0,
            tunnels: HashSet::new(),
            skipped: Skipped::default(),
            has_supported_frames: false,
        })
    }

    pub fn next(&mut self) -> Result<Option<Datagram>> {
        while let Some(frame) = self.records.next(self.limits.max_record)? {
            match self.decode(frame) {
                Ok(None) => {}
                Ok(datagram) => return Ok(datagram),
                Err(skip) => self.skipped.count(skip),
            }
        }
        match self.skipped.of_unknown_links() {
            Some(complaint) if !self.has_supported_frames => Err(Error::invalid(complaint)),
            _ => Ok(None),
        }
    }

    /// The next record of any kind, and the datagram that it holds or completes.
    pub fn next_frame(&mut self) -> Result<Option<(Frame, Option<Datagram>)>> {
        let frame = self.records.next(self.limits.max_record)?;
        Ok(frame.map(|frame| (frame.clone(), self.decode(frame).ok().flatten())))
    }

    /// The latest datagram's buffer.
    pub fn bytes(&self, buffer: Buffer) -> &[u8] {
        match buffer {
            Buffer::Reassembled(depth) => self.reassemblers[usize::from(depth)].completed(),
            _ => self.records.bytes(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.records.has_ended()
    }

    pub fn is_cut_short(&self) -> bool {
        self.records.is_cut_short()
    }

    /// With no `destinations`, those of all streams.
    pub fn warnings(&self, name: &str, destinations: &[IpAddr]) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.records.is_cut_short() {
            warnings.push(format!(
                "{name} is cut short (truncated); the whole packets before the cut were read"
            ));
        }
        let given_up = self.given_up(destinations);
        if given_up.for_room > 0 {
            warnings.push(format!(
                "{} of the capture's datagrams are left out, as more than {} bytes of IP fragments \
                 were waiting to be joined; unless fragments are missing, raise --fragment-memory",
                given_up.for_room, self.limits.fragment_memory
            ));
        }
        let incomplete = given_up.incomplete;
        if incomplete > 0 {
            warnings.push(format!(
                "IP fragments are missing from {incomplete} of the capture's datagrams, which are \
                 left out; a capture filter on a port keeps only each datagram's first fragment"
            ));
        }
        warnings.extend(self.skipped.warnings());
        if self.records.dropped() > 0 {
            warnings.push(format!(
                "the host that made {name} dropped {} packets while capturing, by the file's own \
                 statistics; loss may be the capture's, not the network's",
                self.records.dropped()
            ));
        }
        warnings
    }

    fn given_up(&self, destinations: &[IpAddr]) -> GivenUp {
        let mut sum = GivenUp::default();
        for (depth, reassembler) in self.reassemblers.iter().enumerate() {
            // A tunnel's packet may have held any stream's.
            let destinations = if depth < self.deepest {
                &[]
            } else {
                destinations
            };
            let counts = reassembler.given_up(destinations, self.has_ended());
            sum.incomplete += counts.incomplete;
            sum.for_room += counts.for_room;
        }
        sum
    }

    /// `None` for a fragment that has to wait for others.
    fn decode(&mut self, frame: Frame) -> std::result::Result<Option<Datagram>, Skip> {
        let link = Link::new(frame.link_type).ok_or(Skip::LinkType(frame.link_type))?;
        self.has_supported_frames = true;

        let (mut buffer, mut bytes, mut cut) = (Buffer::Record, self.records.bytes(), frame.cut);
        let (record, time) = (&bytes[frame.range], frame.time);
        let mut contents = link.contents(record)?;
        let (raw, wanted) = (self.raw, &self.wanted);
        let has_raw =
            raw.is_any || raw.ether_type.is_some() || wanted.iter().any(Endpoints::is_ethernet);
        for (depth, reassembler) in self.reassemblers.iter_mut().enumerate() {
            self.deepest = self.deepest.max(depth);
            if has_raw
                && let Some(found) = RawFrame::of(contents, link.sender(record))
                && found.is_datagram(raw, wanted)
            {
                return found.datagram((buffer, bytes), cut, time, raw).map(Some);
            }
            let (mut packet, ethernet) = ip_packet(contents, cut)?;
            if packet.protocol != ip::UDP && !tunnel::is_tunnel(packet.protocol) {
                return Err(Skip::IpProtocol(packet.protocol));
            }
            let fragment = packet.fragment;
            if let Some(fragment) = fragment {
                if fragment.offset + packet.payload_len > fragments::MAX_DATAGRAM_LEN {
                    return Err(Skip::Malformed);
                }
                let (time, memory) = (frame.time.unwrap_or(0), self.limits.fragment_memory);
                let Some(whole) = reassembler.add(&packet, fragment, time, memory) else {
                    return Ok(None);
                };
                (packet, bytes) = (whole, whole.payload);
                buffer = Buffer::Reassembled(depth as u8);
            }
            if packet.protocol != ip::UDP {
                cut = packet.payload_len - packet.payload.len();
                contents = tunnel::in_ip(packet.protocol, packet.payload)
                    .map_err(|flaw| skip_for(flaw, Skip::IpProtocol(packet.protocol)))?;
                continue;
            }
            let udp = Udp::parse(&packet)?;
            cut = udp.missing();
            if let Some(inner) = tunnel::in_udp(&udp)
                && !(self.wanted.iter()).any(|wanted| wanted.may_take(udp.destination.into()))
                && (self.tunnels.contains(&udp.destination) || tunnel::is_convincing(inner, cut))
            {
                if self.tunnels.len() < MAX_TUNNELS {
                    self.tunnels.insert(udp.destination);
                }
                contents = inner;
                continue;
            }
            let is_plain = fragment.is_none() && !packet.is_cut() && !packet.lacks_len;
            return Ok(Some(Datagram {
                sender: udp.source.into(),
                destination: udp.destination.into(),
                missing: cut,
                time: frame.time,
                is_reassembled: fragment.is_some(),
                lacks_len: packet.lacks_len,
                checksum: udp.checksum(),
                is_corrupt: false,
                buffer,
                frame: (ethernet.filter(|_| is_plain)).map(|frame| place_in(bytes, frame)),
                payload: place_in(bytes, udp.payload),
            }));
        }
        Err(Skip::TooDeep)
    }
}

struct RawFrame<'a> {
    addresses: (Address, Address),
    ether_type: u16,
    /// Unless the capture has another link header in the place of Ethernet's.
    frame: Option<&'a [u8]>,
    payload: &'a [u8],
}

impl<'a> RawFrame<'a> {
    /// `sender` is the one that such another header names.
    fn of((ether_type, bytes): tunnel::Contents<'a>, sender: [u8; 6]) -> Option<Self> {
        if ether_type != tunnel::BRIDGED {
            let mac = [0; 6];
            return Some(Self {
                addresses: (
                    Address::of_mac(sender),
                    Address::Ethernet { ether_type, mac },
                ),
                ether_type,
                frame: None,
                payload: bytes,
            });
        }
        let (ether_type, payload) = ethernet::parse(bytes).ok()?;
        Some(Self {
            addresses: ethernet::addresses(bytes)?,
            ether_type,
            frame: Some(bytes),
            payload,
        })
    }

    fn is_datagram(&self, raw: Raw, wanted: &[Endpoints]) -> bool {
        raw.ether_type == Some(self.ether_type)
            || raw.is_any && !skipped::runs_a_network(self.ether_type)
            || (wanted.iter()).any(|wanted| wanted.may_take(self.addresses.1))
    }

    /// It lies in `bytes`, of which the snap length `cut` so many off.
    fn datagram(
        &self,
        (buffer, bytes): (Buffer, &[u8]),
        cut: usize,
        time: Option<u64>,
        raw: Raw,
    ) -> std::result::Result<Datagram, Skip> {
        if self.payload.len().saturating_add(cut) > MAX_DATAGRAM {
            return Err(Skip::TooLong);
        }
        let payload = ethernet::unpadded(self.payload, raw.stated_len.filter(|_| cut == 0));
        Ok(Datagram {
            sender: self.addresses.0,
            destination: self.addresses.1,
            missing: cut,
            time,
            is_reassembled: false,
            lacks_len: false,
            checksum: 0,
            is_corrupt: false,
            buffer,
            frame: self.frame.map(|frame| place_in(bytes, frame)),
            payload: place_in(bytes, payload),
        })
    }
}

/// The IP packet, and the Ethernet frame if the packet lies directly in one.
#[inline]
fn ip_packet(
    (mut ether_type, mut bytes): tunnel::Contents<'_>,
    cut: usize,
) -> std::result::Result<(ip::Packet<'_>, Option<&[u8]>), Skip> {
    let mut frame = None;
    if ether_type == tunnel::BRIDGED {
        frame = Some(bytes);
        (ether_type, bytes) = ethernet::parse(bytes)?;
    }
    let skip = move |flaw| skip_for(flaw, Skip::EtherType(ether_type));
    if tunnel::MPLS.contains(&ether_type) {
        frame = None;
        (ether_type, bytes) = tunnel::under_labels(bytes).map_err(skip)?;
    }
    let packet = ip::Packet::parse_captured(ether_type, bytes, cut).map_err(skip)?;
    Ok((packet, frame))
}

fn skip_for(flaw: Flaw, other_protocol: Skip) -> Skip {
    match flaw {
        Flaw::NotUdp => other_protocol,
        _ => Skip::Malformed,
    }
}

fn place_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}
