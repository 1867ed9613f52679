//! From the frames that a stream's rules let through to their payloads.

use std::sync::Arc;

use super::options::MIN_FRAME_LEN;
use super::{Backend, Defect, Link, Origin, Rule};
use crate::endpoints::Endpoints;
use crate::error;
use crate::memory::{CACHE_LINE, Filled, Record, Rows, SliceList, Summary};
use crate::wire::{self, Flaw, Framing, PlainUdp, ethernet};

/// Recognises the frames of sound UDP datagrams with plain headers and a payload of one length,
/// or raw frames of one length.
#[derive(Debug, Clone, Copy)]
pub(crate) struct UsualFrame {
    headers: PlainUdp,
    /// What a card says of such a frame.
    summary: Summary,
    framing: Framing,
    payload_len: u32,
}

impl UsualFrame {
    #[inline]
    pub(crate) fn new(framing: Framing, payload_len: usize) -> Self {
        Self {
            headers: PlainUdp::new(framing, payload_len),
            summary: Summary::new(
                (framing.len() + payload_len).max(MIN_FRAME_LEN) as u32,
                !framing.is_raw,
            ),
            framing,
            payload_len: payload_len as u32,
        }
    }

    pub(crate) fn is_raw(&self) -> bool {
        self.framing.is_raw
    }

    /// For a frame of UDP that starts with `headers`, and of which a card has said `summary`.
    #[inline(always)]
    pub(crate) fn matches(&self, headers: &[u8], summary: Summary) -> bool {
        self.headers.matches(headers) && summary == self.summary
    }

    /// How many of the leading rows of headers match, each with its summary.
    #[inline(always)]
    pub(crate) fn count(self, rows: &Rows<'_>, summaries: &[Summary]) -> usize {
        // A row has whole cache lines, and saying so spares the loop a check.
        let rows = rows.parts(summaries.len(), 0..self.headers.len().max(CACHE_LINE));
        let pairs = rows.zip(summaries);
        pairs
            .take_while(|&(row, &summary)| self.matches(row, summary))
            .count()
    }

    /// Likewise for raw frames. Their rule has chosen the EtherType, so only the tag can differ.
    pub(crate) fn count_raw(self, rows: &Rows<'_>, summaries: &[Summary]) -> usize {
        let (rows, header_len) = (
            rows.parts(summaries.len(), 0..CACHE_LINE),
            self.framing.len(),
        );
        let matches = |&(row, &summary): &(&[u8], &Summary)| {
            self.summary == summary && ethernet::header_len(row) == Some(header_len)
        };
        rows.zip(summaries).take_while(matches).count()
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
#[derive(Debug, Clone)]
pub(crate) struct FrameCheck {
    pub endpoints: Endpoints,
    /// One for each of those.
    pub rules: Arc<[Rule]>,
    /// What the stream's frames are expected to have.
    pub framing: Framing,
    pub max_datagram: usize,
    /// Whether a checksum that its sender left unfinished is as good as a right one.
    pub takes_unfinished: bool,
    /// The longest datagram, if the user has stated it. That tells a raw frame's padding.
    pub stated_len: Option<usize>,
}

impl FrameCheck {
    pub(crate) fn new(link: &Link, endpoints: Endpoints, vlan: Option<u16>) -> error::Result<Self> {
        let rules = Vec::from_iter(endpoints.iter().map(|&one| Rule::of(one, vlan)));
        let rules = Rule::all_on(&rules, link)?;
        let framing = Framing {
            ipv6: endpoints.is_ipv6(),
            tagged: rules[0].vlan.is_some(),
            is_raw: endpoints.is_ethernet(),
        };
        // A packet socket also shows the frames that the kernel has joined, or has yet to cut.
        let is_unbounded = framing.is_raw && link.backend == Backend::Socket;
        Ok(Self {
            endpoints,
            rules: rules.into(),
            framing,
            max_datagram: framing.max_datagram(if is_unbounded { usize::MAX } else { link.mtu() }),
            takes_unfinished: false,
            stated_len: None,
        })
    }

    /// Of a frame that has a payload.
    #[inline]
    pub(crate) fn origin<'a>(&self, frame: &'a [u8]) -> Origin<'a> {
        match self.rules[0].is_copy {
            true => Origin::RawFrame(frame),
            false => Origin::Frame(frame),
        }
    }

    /// Lists the payloads of the frames from `first` on, as far as one with a defect, which it gives.
    /// `usual` is what the last run of like frames was like.
    #[inline(always)]
    pub(crate) fn list<'a>(
        &self,
        usual: &mut UsualFrame,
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
        usual: &mut UsualFrame,
        (frames, mut next): (&Filled<'a>, usize),
        list: &mut SliceList<'a>,
    ) -> Result<(), Defect> {
        while let Some((frame, summary)) = frames.iter_from(next).next() {
            let payload = self.payload(frame, summary.is_sound_udp())?;
            list.push(payload);
            next += 1;
            let is_alike = |then: &Record| then.summary == summary;
            if summary.is_sound_udp() && frames.records().get(next).is_some_and(is_alike) {
                *usual = UsualFrame::new(self.framing, payload.len());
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
            _ if self.framing.is_raw => self.raw_payload(frame)?,
            Some(payload) if is_sound_udp || self.is_intact(frame, payload) => payload,
            _ => self.examine(frame, is_sound_udp)?,
        };
        if payload.len() > self.max_datagram {
            return Err(Defect::LongerThanMtu);
        }
        Ok(payload)
    }

    /// As [`Self::payload`], for a plain frame that a card vouches for.
    #[inline(always)]
    pub(crate) fn plain_payload<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        // What follows the EtherType is the datagram of a raw stream, even in a frame of UDP.
        if self.framing.is_raw {
            return None;
        }
        let payload = self.framing.plain_payload(frame);
        payload.filter(|payload| payload.len() <= self.max_datagram)
    }

    #[inline(never)]
    fn raw_payload<'a>(&self, frame: &'a [u8]) -> Result<&'a [u8], Defect> {
        let (_, payload) = ethernet::parse(frame).map_err(|_| Defect::BadHeaders)?;
        Ok(ethernet::unpadded(payload, self.stated_len))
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
            Ok(udp)
                if !self
                    .endpoints
                    .takes(udp.source.into(), udp.destination.into()) =>
            {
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
