//! A capture's Ethernet frames, as they were on the wire.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::Capture;
use super::datagrams::{Buffer, Datagram};
use super::link::Link;
use super::records::Frame;
use crate::error::{Error, Result};
use crate::wire::{Address, Checksum, ethernet, ip};

/// How many fragmented datagrams of the chosen stream are followed at a time.
const OPEN_DATAGRAMS: usize = 64;

/// An Ethernet frame from [`Capture::next_frame`].
#[derive(Debug, Clone)]
pub struct CapturedFrame<'a> {
    bytes: &'a [u8],
    missing: usize,
    time: Option<u64>,
    /// The ends of the datagram that it holds whole, and where the payload is.
    datagram: Option<([Address; 2], Range<usize>)>,
    is_fragment: bool,
}

impl<'a> CapturedFrame<'a> {
    /// As much of it as the capture holds.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// How many bytes the snap length cut off its end.
    pub fn missing(&self) -> usize {
        self.missing
    }

    /// When it was captured, where the file says so.
    pub fn timestamp(&self) -> Option<SystemTime> {
        Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(self.time?))
    }

    /// Whether it holds an IP fragment.
    #[doc(hidden)]
    pub fn is_fragment(&self) -> bool {
        self.is_fragment
    }

    /// A copy to send again. If it holds a whole datagram, `edit` gets the source, the destination
    /// and the payload. UDP's checksum is then made right, unless it was wrong or absent: a host that
    /// captures its own packets has often left that to its card.
    pub fn copy_into(&self, copy: &mut Vec<u8>, edit: impl FnOnce([Address; 2], &mut [u8])) {
        self.bytes.clone_into(copy);
        let Some((ends, payload)) = self.datagram.clone() else {
            return;
        };
        let [Address::Udp(from), Address::Udp(to)] = ends else {
            return edit(ends, &mut copy[payload]);
        };
        let (headers, rest) = copy.split_at_mut(payload.start);
        let (Some(field), payload) = (headers.last_chunk_mut(), &mut rest[..payload.len()]) else {
            return;
        };
        let before = Checksum::of(
            u16::from_be_bytes(*field),
            [from, to],
            payload,
            payload.len(),
        );
        edit(ends, payload);
        if matches!(before, Checksum::Right | Checksum::Unfinished) {
            *field = Checksum::field_for([from, to], payload).to_be_bytes();
        }
    }
}

/// The sender and the id of each of the chosen stream's latest fragmented datagrams.
#[derive(Default)]
pub(super) struct Fragmented(VecDeque<(IpAddr, u32)>);

impl Capture {
    /// The file's next frame of any protocol, or `None` at the end. With a
    /// [`destination`](Self::destination), only those that carry that stream.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a packet that was captured without its
    /// Ethernet header.
    pub fn next_frame(&mut self) -> Result<Option<CapturedFrame<'_>>> {
        (self.unread_file, self.has_given_others) = (None, true);
        let Some((frame, datagram, is_fragment)) = self.unless_failed(Self::find_frame)? else {
            return Ok(None);
        };
        let start = frame.range.start;
        let is_whole = |one: &Datagram| matches!(one.buffer, Buffer::Record) && one.missing == 0;
        let datagram = datagram.filter(is_whole).map(|whole| {
            let payload = whole.payload.start - start..whole.payload.end - start;
            ([whole.sender, whole.destination], payload)
        });
        Ok(Some(CapturedFrame {
            bytes: &self.flows.datagrams.bytes(Buffer::Record)[frame.range],
            missing: frame.cut,
            time: frame.time,
            datagram,
            is_fragment,
        }))
    }

    fn find_frame(&mut self) -> Result<Option<(Frame, Option<Datagram>, bool)>> {
        while let Some((frame, datagram)) = self.flows.datagrams.next_frame()? {
            if !matches!(Link::new(frame.link_type), Some(Link::Ethernet)) {
                return Err(Error::invalid(format!(
                    "{} has packets without Ethernet headers (link type {}), as `tcpdump -i any` \
                     saves them; send their payloads to udp://ADDR:PORT instead",
                    self.name, frame.link_type
                )));
            }
            let bytes = &self.flows.datagrams.bytes(Buffer::Record)[frame.range.clone()];
            let packet = ethernet::parse(bytes)
                .and_then(|(ether_type, bytes)| ip::Packet::parse(ether_type, bytes));
            let fragment = packet
                .ok()
                .and_then(|packet| Some((packet, packet.fragment?)));
            let Some(chosen) = self.choice.endpoints() else {
                return Ok(Some((frame, datagram, fragment.is_some())));
            };
            let mut is_chosen = (datagram.as_ref())
                .is_some_and(|whole| chosen.takes(whole.sender, whole.destination));
            if let Some((packet, fragment)) = fragment {
                // Only the first fragment has the port.
                let (open, name) = (&mut self.fragmented.0, (packet.source, fragment.id));
                if let (0, &[_, _, high, low, ..]) = (fragment.offset, packet.payload) {
                    open.retain(|known| *known != name);
                    let port = u16::from_be_bytes([high, low]);
                    let [from, to] = [packet.source, packet.destination]
                        .map(|ip| SocketAddr::new(ip, port).into());
                    if chosen.takes(from, to) {
                        open.truncate(OPEN_DATAGRAMS - 1);
                        open.push_front(name);
                    }
                }
                is_chosen |= open.contains(&name);
            }
            if is_chosen {
                self.matched += 1;
                return Ok(Some((frame, datagram, fragment.is_some())));
            } else if let Some(other) = datagram.filter(|_| self.matched == 0) {
                self.census.count(other.destination, 1);
            }
        }
        match self.choice.endpoints() {
            Some(wanted) if self.matched == 0 => Err(self.no_such_stream(wanted)),
            _ => Ok(None),
        }
    }
}
