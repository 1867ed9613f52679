//! From the frames that a UDP rule lets through to their payloads.

use std::ops::Range;

use super::{Content, Defect, Link, Origin, Received, Rule};
use crate::memory::Filled;
use crate::wire::{self, Flaw, Framing, PlainUdp};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sieve {
    pub rule: Rule,
    /// What the stream's frames are expected to have.
    pub framing: Framing,
    pub max_datagram: usize,
    /// Whether a checksum that its sender left unfinished is as good as a right one.
    pub takes_unfinished: bool,
}

impl Sieve {
    pub(crate) fn new(link: &Link, rule: Rule) -> crate::error::Result<Self> {
        let rule = rule.on(link)?;
        let framing = Framing {
            ipv6: rule.is_ipv6(),
            tagged: rule.vlan.is_some(),
        };
        Ok(Self {
            rule,
            framing,
            max_datagram: framing.max_datagram(link.mtu()),
            takes_unfinished: false,
        })
    }

    /// What a block receiver is told of a frame.
    #[inline]
    pub(crate) fn content<'a>(&self, frame: &'a [u8], is_sound_udp: bool) -> Content<'a> {
        match self.payload(frame, is_sound_udp) {
            Ok(payload) => Content::Datagram(Received::new(payload, Origin::Frame(frame))),
            Err(defect) => Content::Defect(defect),
        }
    }

    #[inline]
    pub(crate) fn payload<'a>(
        &self,
        frame: &'a [u8],
        is_sound_udp: bool,
    ) -> Result<&'a [u8], Defect> {
        let payload = match self.framing.plain_payload(frame) {
            Some(payload) if is_sound_udp || self.is_intact(frame, payload) => payload,
            _ => self.examine(frame, is_sound_udp)?,
        };
        if payload.len() > self.max_datagram {
            return Err(Defect::LongerThanMtu);
        }
        Ok(payload)
    }

    /// Shows `take` the payloads of the `wanted` frames, for as long as they are plain, sound and
    /// of `len` bytes, and it takes them. Tells how many it took.
    #[inline(always)]
    pub(crate) fn lend_while(
        &self,
        (frames, wanted): (Filled<'_>, Range<usize>),
        len: usize,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> usize {
        let (expected, start) = (PlainUdp::new(self.framing, len), self.framing.len());
        let end = wanted.end.min(frames.records().len());
        let is_taken = |&index: &usize| {
            let one = frames.one(index);
            let (frame, is_sound_udp) = (one.rest(), one.records()[0].summary.is_sound_udp());
            frame.get(start..start + len).is_some_and(|payload| {
                expected.matches(frame)
                    && (is_sound_udp || self.is_intact(frame, payload))
                    && take(payload)
            })
        };
        match len <= self.max_datagram {
            true => (wanted.start..end).take_while(is_taken).count(),
            false => 0,
        }
    }

    /// For a plain frame that no card vouches for.
    #[inline(never)]
    fn is_intact(&self, frame: &[u8], payload: &[u8]) -> bool {
        self.takes_unfinished && self.framing.has_unfinished_checksum(frame)
            || self.framing.checksums_are_valid(frame, [payload])
    }

    /// The card vouches only for what it can parse; the rest is checked here.
    #[cold]
    fn examine<'a>(&self, frame: &'a [u8], is_sound_udp: bool) -> Result<&'a [u8], Defect> {
        match wire::parse_ethernet(frame) {
            Ok(udp) if !self.rule.takes(udp.source, udp.destination) => {
                Err(Defect::OtherDestination)
            }
            Ok(udp) if is_sound_udp || udp.checksums_are_valid() => Ok(udp.payload),
            Ok(_) => Err(Defect::BadChecksum),
            Err(Flaw::NotUdp) => Err(Defect::OtherDestination),
            Err(Flaw::Fragment) => Err(Defect::Fragment),
            Err(Flaw::Malformed) => Err(Defect::BadHeaders),
        }
    }
}
