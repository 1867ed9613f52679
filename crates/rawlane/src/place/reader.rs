//! From a datagram to its spot: the layout, and all that the first packets showed about it.

use super::grid::Grid;
use super::heaps::HeapShape;
use super::keyer::Keyer;
use super::ledger::Refusal;
use super::packet::{Envelope, Packet, Spot};
use super::warning::Warning;
use crate::layout::{Head, Keying, Layout, Reading, Role, SourceId, Unfit};

/// A stream's sources, in ascending order.
#[derive(Debug)]
pub(super) struct Roster {
    pub ids: Vec<SourceId>,
    /// What counts of an id.
    pub mask: SourceId,
    pub is_listed: bool,
    /// The first source to be seen that is not among them.
    stranger: Option<SourceId>,
    /// Sources tend to take turns or send bursts, so the last and the next are tried first.
    last: usize,
}

impl Roster {
    pub(super) fn new(ids: Vec<SourceId>, mask: SourceId, is_listed: bool) -> Self {
        Self {
            ids,
            mask,
            is_listed,
            stranger: None,
            last: 0,
        }
    }

    #[inline]
    pub(super) fn find(&mut self, id: SourceId) -> Option<usize> {
        let id = id.masked(&self.mask);
        let found = match self.ids.get(self.last + 1) {
            Some(next) if *next == id => Ok(self.last + 1),
            _ if self.ids.get(self.last) == Some(&id) => Ok(self.last),
            _ => self.ids.binary_search(&id),
        };
        match found {
            Ok(index) => self.last = index,
            Err(_) => _ = self.stranger.get_or_insert(id),
        }
        found.ok()
    }
}

#[derive(Debug)]
pub(super) struct Reader {
    pub layout: Layout,
    pub keyer: Keyer,
    pub grid: Grid,
    /// `None` where the layout has no sources.
    pub roster: Option<Roster>,
    pub heaps: Option<HeapShape>,
    pub needs_sender: bool,
    keying: Keying,
}

impl Reader {
    pub(super) fn new(layout: Layout, keyer: Keyer, roster: Option<Roster>) -> Self {
        Self {
            grid: Grid {
                sources: roster.as_ref().map_or(1, |roster| roster.ids.len().max(1)),
                ..Grid::LINE
            },
            needs_sender: layout.needs_sender(),
            keying: layout.keying(),
            layout,
            keyer,
            roster,
            heaps: None,
        }
    }

    /// The reading of a datagram that the user has asked for.
    #[inline]
    pub(super) fn reading(&self, head: Head<'_>, envelope: &Envelope) -> Result<Reading, Refusal> {
        let reading = match self.layout.takes_sender(envelope.sender) {
            true => self.layout.read(head),
            false => Err(Unfit::Unmatched),
        };
        reading.map_err(|unfit| refusal_of(unfit, head))
    }

    #[inline]
    pub(super) fn source_id(
        &self,
        head: Head<'_>,
        reading: &Reading,
        envelope: &Envelope,
    ) -> Result<SourceId, Refusal> {
        let id = self.layout.source_id(head, reading, envelope.sender);
        id.map_err(|unfit| match reading.role {
            Role::Trailer | Role::Leader => Refusal::Control,
            _ => refusal_of(unfit, head),
        })
    }

    #[inline]
    pub(super) fn packet(
        &mut self,
        head: Head<'_>,
        envelope: &Envelope,
    ) -> Result<Packet, Refusal> {
        let mut reading = self.reading(head, envelope)?;
        let mut spot = Spot {
            session: reading.session,
            ..Spot::default()
        };
        if self.roster.is_some() {
            // Sources have sessions of their own, and lining them up is what was asked for.
            (spot.session, spot.source) = (0, self.source(head, &reading, envelope)?);
        }
        match self.keying {
            Keying::Plain { .. } => {}
            Keying::Arrival => reading.mark.major = envelope.number,
            Keying::Framed { .. } => spot.part = self.part(&mut reading)?,
            _ => {
                if let Some(rate) = self.keyer.exceeded_rate(&reading.mark) {
                    let frame = reading.mark.minor;
                    return Err(Refusal::Malformed(Warning::PastSecond { frame, rate }));
                }
                self.keyer.anchor_once(&reading.mark);
            }
        }
        spot.key = self.keyer.key(&reading.mark, spot.source);
        let payload = match self.layout.keeps_headers {
            true => reading.with_header,
            false => reading.payload.clone(),
        };
        Ok(Packet {
            spot,
            mark: reading.mark,
            role: reading.role,
            kept_header_len: reading.payload.start.saturating_sub(payload.start),
            payload,
        })
    }

    fn source(
        &mut self,
        head: Head<'_>,
        reading: &Reading,
        envelope: &Envelope,
    ) -> Result<usize, Refusal> {
        let id = self.source_id(head, reading, envelope)?;
        let Some(roster) = &mut self.roster else {
            return Ok(0);
        };
        match reading.role {
            Role::Trailer | Role::Leader => {
                let found = roster.ids.binary_search(&id.masked(&roster.mask));
                found.map_err(|_| Refusal::Control)
            }
            _ => roster.find(id).ok_or(Refusal::Stranger),
        }
    }

    fn part(&mut self, reading: &mut Reading) -> Result<usize, Refusal> {
        let (parts, mark) = (self.grid.parts, reading.mark);
        match reading.role {
            Role::Leader => return Ok(0),
            Role::Trailer => return Ok(mark.minor.min(parts as u64) as usize),
            _ => self.keyer.anchor_once(&mark),
        }
        let Some(heaps) = &self.heaps else {
            let part = mark.minor;
            return match part < parts as u64 {
                true => Ok(part as usize),
                false => Err(Refusal::Malformed(Warning::PastFrame { part, parts })),
            };
        };
        let part = heaps.usual_part(&mark, reading.payload.len() as u64);
        let part = part.filter(|&part| reading.role == Role::Data && part < parts as u64);
        if part.is_none() {
            reading.role = Role::Mixed;
        }
        Ok(part.unwrap_or(0) as usize)
    }

    /// How many keys a packet stands for.
    #[inline]
    pub(super) fn keys_in(&self, packet: &Packet) -> u64 {
        match self.layout.counts_messages() {
            true => packet.mark.count.min(u32::MAX.into()),
            false => 1,
        }
    }

    pub(super) fn source_names(&self) -> Vec<String> {
        let names = self.roster.iter().flat_map(|roster| {
            (roster.ids.iter()).map(|id| self.layout.source_name(id, &roster.mask))
        });
        names.collect()
    }

    pub(super) fn stranger_warning(&self) -> Option<String> {
        let roster = self.roster.as_ref()?;
        let name = self.layout.source_name(&roster.stranger?, &roster.mask);
        Some(match roster.is_listed {
            true => format!("packets of source {name} are foreign, as --sources does not list it"),
            false => format!(
                "packets of source {name} are foreign, as it did not count along with the others \
                 in the first window; to keep a source that starts late, list all with --sources"
            ),
        })
    }
}

fn refusal_of(unfit: Unfit, head: Head<'_>) -> Refusal {
    let len = head.len;
    match unfit {
        Unfit::TooShort { needed } if needed <= len => Refusal::Cut,
        Unfit::TooShort { needed } => Refusal::Malformed(Warning::Runt { len, needed }),
        Unfit::WrongLength { stated } => Refusal::Malformed(Warning::WrongLength { len, stated }),
        Unfit::OtherProtocol => Refusal::Foreign(Warning::OtherProtocol),
        Unfit::Unmatched => Refusal::Unmatched,
        Unfit::Control => Refusal::Control,
    }
}
