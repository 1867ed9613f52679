//! From the frames that a UDP rule lets through to their payloads.

use super::options::MIN_FRAME_LEN;
use super::{Defect, Link, Rule};
use crate::error;
use crate::memory::{Filled, Record, SliceList, Summary};
use crate::wire::{self, Flaw, Framing, PlainUdp};

/// Recognises the frames of sound UDP datagrams with plain headers and a payload of one length.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SoundUdp {
    headers: PlainUdp,
    /// What a card says of such a frame.
    summary: Summary,
    framing: Framing,
    payload_len: u32,
}

impl SoundUdp {
    #[inline]
    pub(crate) fn new(framing: Framing, payload_len: usize) -> Self {
        Self {
            headers: PlainUdp::new(framing, payload_len),
            summary: Summary::new(
                (framing.len() + payload_len).max(MIN_FRAME_LEN) as u32,
                true,
            ),
            framing,
            payload_len: payload_len as u32,
        }
    }

    /// For a frame that starts with `headers`, and of which a card has said `summary`.
    #[inline(always)]
    pub(crate) fn matches(&self, headers: &[u8], summary: Summary) -> bool {
        self.headers.matches(headers) && summary == self.summary
    }

    /// As `matches`, with the checksums verified here. `payload` may lie in pieces.
    #[inline]
    pub(crate) fn matches_unvouched<'a>(
        &self,
        headers: &[u8],
        frame_len: u32,
        payload: impl IntoIterator<Item = &'a [u8]>,
    ) -> bool {
        self.matches(headers, Summary::new(frame_len, true))
            && self.framing.checksums_are_valid(headers, payload)
    }

    /// Lists the payloads of the frames from `first` on, for as long as they match, and tells how
    /// many.
    #[inline(never)]
    fn list<'a>(&self, frames: &Filled<'a>, first: usize, list: &mut SliceList<'a>) -> usize {
        let (headers, start) = (self.headers, self.headers.len());
        let payload = start..start + self.payload_len as usize;
        frames.list_alike((first, self.summary), payload, list, |front| {
            headers.matches(front)
        })
    }
}

/// Finds the payload of any frame of one stream, or says why it has none.
#[derive(Debug, Clone, Copy)]
pub(crate) struct UdpCheck {
    pub rule: Rule,
    /// What the stream's frames are expected to have.
    pub framing: Framing,
    pub max_datagram: usize,
    /// Whether a checksum that its sender left unfinished is as good as a right one.
    pub takes_unfinished: bool,
}

impl UdpCheck {
    pub(crate) fn new(link: &Link, rule: Rule) -> error::Result<Self> {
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

    /// Lists the payloads of the frames from `first` on, as far as one with a defect, which it gives.
    /// `usual` is what the last run of like frames was like.
    #[inline(always)]
    pub(crate) fn list<'a>(
        &self,
        usual: &mut SoundUdp,
        (frames, first): (&Filled<'a>, usize),
        list: &mut SliceList<'a>,
    ) -> Result<(), Defect> {
        let next = first + usual.list(frames, first, list);
        match next < frames.records().len() {
            true => self.list_unlike(usual, (frames, next), list),
            false => Ok(()),
        }
    }

    #[inline(never)]
    fn list_unlike<'a>(
        &self,
        usual: &mut SoundUdp,
        (frames, mut next): (&Filled<'a>, usize),
        list: &mut SliceList<'a>,
    ) -> Result<(), Defect> {
        while let Some((frame, summary)) = frames.iter_from(next).next() {
            let payload = self.payload(frame, summary.is_sound_udp())?;
            list.push(payload);
            next += 1;
            let is_alike = |then: &Record| then.summary == summary;
            if summary.is_sound_udp() && frames.records().get(next).is_some_and(is_alike) {
                *usual = SoundUdp::new(self.framing, payload.len());
                next += usual.list(frames, next, list);
            }
        }
        Ok(())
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
