//! Every UDP datagram of a capture, and a count of what stood in the way.

use std::net::SocketAddr;
use std::ops::Range;

use super::fragments::Reassembler;
use super::input::Source;
use super::link::{self, Link};
use super::records::{Frame, Records};
use crate::wire::{Flaw, Udp};
use crate::{Error, Result};

/// A datagram whose payload [`Datagrams::payload`] holds until the next one is asked for.
pub(super) struct Datagram {
    pub destination: SocketAddr,
    pub is_cut: bool,
    is_reassembled: bool,
    payload: Range<usize>,
}

pub(super) struct Datagrams {
    records: Records,
    reassembler: Reassembler,
    unreadable: u64,
    /// The latest link type that is not supported, and the frames of all such types.
    unsupported: Option<(u16, u64)>,
    has_supported_frames: bool,
}

impl Datagrams {
    pub fn new(source: Source, name: &str) -> Result<Self> {
        Ok(Self {
            records: Records::new(source, name)?,
            reassembler: Reassembler::default(),
            unreadable: 0,
            unsupported: None,
            has_supported_frames: false,
        })
    }

    pub fn next(&mut self) -> Result<Option<Datagram>> {
        while let Some(frame) = self.records.next()? {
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

    pub fn has_ended(&self) -> bool {
        self.records.has_ended()
    }

    pub fn warnings(&self, name: &str, destination: Option<SocketAddr>) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.records.is_cut_short() {
            warnings.push(format!(
                "{name} is cut short (truncated); the whole packets before the cut were read"
            ));
        }
        let pending = if self.has_ended() {
            self.reassembler.pending(destination)
        } else {
            0
        };
        let incomplete = self.reassembler.abandoned() + pending;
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
        let mut packet = link.ip_packet(&buffer[frame.range])?;
        let fragment = packet.fragment;
        if let Some(fragment) = fragment {
            packet = self
                .reassembler
                .add(&packet, fragment)
                .ok_or(Flaw::Fragment)?;
            buffer = packet.payload;
        }
        let udp = Udp::parse(&packet)?;
        let start = udp.payload.as_ptr().addr() - buffer.as_ptr().addr();
        Ok(Datagram {
            destination: udp.destination,
            is_cut: udp.is_cut(),
            is_reassembled: fragment.is_some(),
            payload: start..start + udp.payload.len(),
        })
    }
}
