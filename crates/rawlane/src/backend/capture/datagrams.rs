//! Every UDP datagram of a capture, and a count of what stood in the way.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use super::fragments::Reassembler;
use super::input::Source;
use super::link::{self, Link};
use super::records::{Frame, Records};
use crate::error::{Error, Result};
use crate::queue::Origin;
use crate::wire::{Flaw, Udp};

/// A datagram whose payload [`Datagrams::payload`] holds until the next one is asked for.
#[derive(Debug, Clone)]
pub(super) struct Datagram {
    pub sender: SocketAddr,
    pub destination: SocketAddr,
    /// Bytes of payload that the snap length cut off.
    pub missing: usize,
    /// Nanoseconds since 1970.
    pub time: Option<u64>,
    pub is_reassembled: bool,
    /// The Ethernet frame, if there is one that holds all of the datagram.
    frame: Option<Range<usize>>,
    payload: Range<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub max_record: usize,
    pub fragment_memory: usize,
}

pub(super) struct Datagrams {
    pub limits: Limits,
    records: Records,
    reassembler: Reassembler,
    unreadable: u64,
    /// The latest link type that is not supported, and the frames of all such types.
    unsupported: Option<(u16, u64)>,
    has_supported_frames: bool,
}

impl Datagrams {
    pub fn new(source: Source, name: &str, limits: Limits) -> Result<Self> {
        Ok(Self {
            limits,
            records: Records::new(source, name)?,
            reassembler: Reassembler::default(),
            unreadable: 0,
            unsupported: None,
            has_supported_frames: false,
        })
    }

    pub fn next(&mut self) -> Result<Option<Datagram>> {
        while let Some(frame) = self.records.next(self.limits.max_record)? {
            match self.decode(frame) {
                Ok(datagram) => return Ok(Some(datagram)),
                Err(Flaw::Malformed) => self.unreadable += 1,
                Err(Flaw::NotUdp | Flaw::Fragment) => {}
            }
        }
        match self.unsupported {
            Some((link_type, _)) if !self.has_supported_frames => Err(Error::invalid(format!(
                "the capture has link type {link_type}, which is not supported; {} are",
                link::SUPPORTED
            ))),
            _ => Ok(None),
        }
    }

    pub fn payload(&self, datagram: &Datagram) -> &[u8] {
        let bytes = if datagram.is_reassembled {
            self.reassembler.completed()
        } else {
            self.records.bytes()
        };
        &bytes[datagram.payload.clone()]
    }

    pub fn origin(&self, datagram: &Datagram) -> Origin<'_> {
        match datagram.frame.clone() {
            Some(frame) => Origin::Frame(&self.records.bytes()[frame]),
            None => Origin::Addresses {
                sender: datagram.sender,
                destination: datagram.destination,
            },
        }
    }

    pub fn has_ended(&self) -> bool {
        self.records.has_ended()
    }

    /// With no `destinations`, those of all streams.
    pub fn warnings(&self, name: &str, destinations: &[IpAddr]) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.records.is_cut_short() {
            warnings.push(format!(
                "{name} is cut short (truncated); the whole packets before the cut were read"
            ));
        }
        let given_up = self.reassembler.given_up(destinations, self.has_ended());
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
        if self.unreadable > 0 {
            warnings.push(format!(
                "{} of the capture's packets are left out because their headers are damaged or \
                 cut by the snap length",
                self.unreadable
            ));
        }
        if let Some((link_type, frames)) = self.unsupported {
            warnings.push(format!(
                "{frames} of the capture's packets are left out because link type {link_type} is \
                 not supported"
            ));
        }
        if self.records.dropped() > 0 {
            warnings.push(format!(
                "the host that made {name} dropped {} packets while capturing, by the file's own \
                 statistics; loss may be the capture's, not the network's",
                self.records.dropped()
            ));
        }
        warnings
    }

    fn decode(&mut self, frame: Frame) -> std::result::Result<Datagram, Flaw> {
        let Some(link) = Link::new(frame.link_type) else {
            let earlier = self.unsupported.map_or(0, |(_, frames)| frames);
            self.unsupported = Some((frame.link_type, earlier + 1));
            return Err(Flaw::NotUdp);
        };
        self.has_supported_frames = true;

        let mut buffer = self.records.bytes();
        let mut packet = link.ip_packet(&buffer[frame.range.clone()])?;
        let fragment = packet.fragment;
        if let Some(fragment) = fragment {
            packet = self
                .reassembler
                .add(
                    &packet,
                    fragment,
                    frame.time.unwrap_or(0),
                    self.limits.fragment_memory,
                )
                .ok_or(Flaw::Fragment)?;
            buffer = packet.payload;
        }
        let udp = Udp::parse(&packet)?;
        let start = udp.payload.as_ptr().addr() - buffer.as_ptr().addr();
        let is_whole_frame =
            matches!(link, Link::Ethernet) && fragment.is_none() && !packet.is_cut();
        Ok(Datagram {
            sender: udp.source,
            destination: udp.destination,
            missing: udp.missing(),
            time: frame.time,
            frame: is_whole_frame.then_some(frame.range),
            is_reassembled: fragment.is_some(),
            payload: start..start + udp.payload.len(),
        })
    }
}
