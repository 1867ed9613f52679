//! What the user chose, and what follows from that alone.

use std::mem::discriminant;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::account::{Refusal, Scan, Warning};
use super::key::{Keyer, Reader, Sources};
use super::packet::{Envelope, Packet};
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::format::{Keying, Layout, Role};
use crate::memory::Backing;
use crate::wire::Address;

const DEFAULT_WINDOW: u64 = 2048;
const DEFAULT_MAX_FILL: u64 = 64 << 20;
/// A shorter pattern most likely repeats.
const LEAST_LIKELY_PAYLOAD: usize = 192;
const MAX_WINDOW: u64 = 1 << 20;
const MAX_BLOCK_PACKETS: usize = 1 << 20;
const MAX_MEMORY: usize = 1 << 40;

/// What stands in the output for a lost packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fill {
    /// A payload of this byte. If the layout states the payloads' length, short ones are padded with
    /// it too, and long ones are malformed.
    Byte(u8),
    /// Nothing. Payloads of any length are joined as they are.
    Skip,
}

/// What the user chose.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub layout: Layout,
    pub fill: Option<Fill>,
    pub window: Option<usize>,
    pub max_fill: Option<u64>,
    pub limit: Option<u64>,
    pub scan: Scan,
    pub block_packets: Option<usize>,
    pub memory: Option<usize>,
    pub backing: Backing,
    pub has_times: bool,
    /// Whether packets wait to be read, as a capture's do.
    pub can_wait: bool,
    /// Whether each source can have a queue or a thread that fills its slots.
    pub has_source_queues: bool,
    /// Whether packets in order are delivered at once.
    pub is_prompt: bool,
    /// Whether each of a feed's packets is delivered by itself.
    pub is_by_packet: bool,
    /// Whether the consumer takes a payload that is longer than its slot whole.
    pub takes_long_payloads: bool,
    /// Of a live stream.
    pub destination: Option<Address>,
    /// Whether that is a whole interface.
    pub takes_every_frame: bool,
}

/// The payloads' size, and how they are joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Payloads {
    /// The bytes before a payload that are kept beside it.
    pub header_len: usize,
    pub slot_len: usize,
    pub fill: Fill,
    /// Whether payloads are expected to fill their slots.
    pub uniform: bool,
}

impl Settings {
    pub(crate) fn new(layout: Layout) -> Self {
        Self {
            layout,
            fill: None,
            window: None,
            max_fill: None,
            limit: None,
            scan: Scan::default(),
            block_packets: None,
            memory: None,
            backing: Backing::default(),
            has_times: false,
            can_wait: false,
            is_prompt: false,
            is_by_packet: false,
            takes_long_payloads: false,
            has_source_queues: false,
            destination: None,
            takes_every_frame: false,
        }
    }

    /// A reader that knows no more than the user has stated.
    pub(super) fn reader(&self) -> Result<Reader> {
        let mut keyer = Keyer::unlearned(&self.layout);
        keyer.window = self.window(keyer.range(), 1);
        let listed = self.layout.listed_sources()?;
        let sources = listed.map(|(ids, mask)| Sources::new(ids, mask, true));
        Ok(Reader::new(self.layout.clone(), keyer, sources))
    }

    /// Refuses what is wrong whatever the source.
    pub(crate) fn check(&self) -> Result<()> {
        self.layout.check()?;
        self.backing.check(self.memory)?;
        let widest = MAX_WINDOW.min(self.key_range() / 2);
        let refusal = if self.window.is_some_and(|window| window as u64 > widest) {
            format!(
                "a window of {} packets is too wide; with this key, --window is at most {widest}",
                self.asked_window(),
            )
        } else if self.layout.counts_messages() && matches!(self.fill, Some(Fill::Byte(_))) {
            "lost messages have no known length, so their gaps cannot be filled; leave out --fill"
                .into()
        } else if let (Some(start), Some(stop)) = (self.scan.start, self.scan.stop)
            && discriminant(&start) == discriminant(&stop)
            && stop <= start
        {
            "the stop is not after the start, so nothing would be received; give a later one".into()
        } else if self.limit == Some(0) {
            "--packets 0 would receive nothing; give 1 or more".into()
        } else if !(1..=MAX_BLOCK_PACKETS).contains(&self.block_packets.unwrap_or(1)) {
            format!("a block holds from 1 to {MAX_BLOCK_PACKETS} packets")
        } else if self.layout.pattern.is_some() && self.fill == Some(Fill::Skip) {
            "--pattern needs a row for every key; give --fill a byte, not skip".into()
        } else if self.backing.ring.is_some()
            && (self.layout.pattern.as_ref()).is_some_and(|pattern| pattern.arrays() > 1)
        {
            "a PSRDADA ring takes one array; give a --pattern that has only array 0".into()
        } else if self.backing.moves().is_some() && self.layout.keeps_headers {
            "kept headers put the key inside the payload, and the CPU cannot read device memory; \
             leave out --keep-headers, and take them from the block's headers"
                .into()
        } else if let Some(len) = self.backing.moves().and(self.layout.fixed_header_len())
            && self.layout.fields_end() > len
        {
            format!(
                "the key or another field is inside the payload, and the CPU cannot read device \
                 memory; give a --header-len of at least {}",
                self.layout.fields_end()
            )
        } else if let Some((ring, len)) = self.backing.ring.as_ref().zip(self.stated_row_part())
            && !ring.buffer_len.is_multiple_of(len)
        {
            format!(
                "the PSRDADA ring's buffers of {} bytes are not whole payloads of {len}; make it \
                 with `dada_db -b {}`",
                ring.buffer_len,
                ring.fitting_buffer_len(len)
            )
        } else if self.memory > Some(MAX_MEMORY) {
            "--memory is at most 1 TiB".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(refusal))
    }

    /// A length of which every row is a multiple, if the user has stated one.
    fn stated_row_part(&self) -> Option<usize> {
        let is_plain = !matches!(self.layout.keying(), Keying::Framed { .. });
        let payloads = self.given_payloads().filter(|_| is_plain)?;
        (payloads.fill != Fill::Skip).then_some(payloads.slot_len)
    }

    /// The highest key before the counter wraps, as far as the layout alone says.
    pub(super) fn key_range(&self) -> u64 {
        match self.layout.keying() {
            Keying::Timed | Keying::Framed { .. } => u64::MAX,
            _ => Keyer::unlearned(&self.layout).range(),
        }
    }

    /// Whether the user has stated the payloads' length. Only then is it enforced.
    pub(super) fn enforces_len(&self) -> bool {
        self.layout.payload_len.is_some()
    }

    /// Whether the first packets decide what stands for a lost one.
    pub(super) fn learns_len(&self) -> bool {
        !(self.enforces_len() || self.layout.counts_messages() || self.is_unkeyed())
    }

    pub(super) fn max_fill(&self) -> u64 {
        self.max_fill.unwrap_or(DEFAULT_MAX_FILL)
    }

    /// The stream's addresses, where they are known before its packets.
    pub(crate) fn note_destinations(&mut self, endpoints: &Endpoints) {
        self.layout.note_destinations(endpoints);
        let first = endpoints[0];
        if first.is_ethernet() {
            self.takes_every_frame = first.is_every_frame();
            self.destination = Some(Address::Ethernet {
                ether_type: first.ether_type().unwrap_or(0),
                mac: (first.mac().filter(|_| endpoints.len() == 1)).unwrap_or_default(),
            });
            return;
        }
        let mut shared = first.address();
        if endpoints
            .iter()
            .any(|one| one.address().ip() != shared.ip())
        {
            shared.set_ip(match shared {
                SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
            });
        }
        self.destination = Some(shared.into());
    }

    pub(super) fn is_unkeyed(&self) -> bool {
        self.layout.keying() == Keying::Arrival
    }

    /// Whether this packet gets a number of arrival. One that the layout leaves out is no loss.
    pub(super) fn numbers(&self, datagram: &[u8], envelope: &Envelope) -> bool {
        self.is_unkeyed()
            && self.layout.takes_sender(envelope.ends.as_ref())
            && self.layout.read(envelope.prefix(datagram), &[]).is_ok()
    }

    /// In packets a source.
    pub(super) fn asked_window(&self) -> u64 {
        self.window.map_or(DEFAULT_WINDOW, |window| window as u64)
    }

    /// In rows, for keys that go up to `range` and frames of so many `parts`.
    pub(super) fn window(&self, range: u64, parts: usize) -> u64 {
        let rows = self.asked_window().div_ceil(parts as u64);
        rows.min(match self.window {
            Some(_) => range / 2,
            None => range.saturating_add(1) / 4,
        })
    }

    /// The payloads, if no packet is needed to know them.
    pub(super) fn given_payloads(&self) -> Option<Payloads> {
        self.payloads_of(self.layout.payload_len?)
    }

    /// Those, or else payloads as long as the pattern, if a wrong guess costs only new memory.
    pub(super) fn expected_payloads(&self) -> Option<Payloads> {
        let may_guess = self.backing.is_replaceable() && self.backing.ring.is_none();
        let len = self.layout.least_payload_len();
        (self.enforces_len() || (may_guess && len >= LEAST_LIKELY_PAYLOAD)).then_some(())?;
        self.payloads_of(len)
    }

    fn payloads_of(&self, len: usize) -> Option<Payloads> {
        let layout = &self.layout;
        let is_split_plainly = !layout.keeps_headers && !layout.counts_messages();
        Some(Payloads {
            header_len: layout.fixed_header_len().filter(|_| is_split_plainly)?,
            slot_len: len,
            fill: self.fill.unwrap_or(Fill::Byte(0)),
            uniform: true,
        })
    }
}

impl Payloads {
    /// The refusal of a payload that is longer than the user has stated. Any other that is too long
    /// for its slot is kept beside it.
    #[inline]
    pub(super) fn check(
        &self,
        packet: &Packet,
        settings: &Settings,
    ) -> std::result::Result<(), Refusal> {
        let (len, kept) = (packet.payload.len(), packet.kept_header_len);
        let is_joined = self.fill == Fill::Skip || !settings.enforces_len();
        if len <= self.slot_len || is_joined || packet.role == Role::Mixed {
            return Ok(());
        }
        let (len, expected) = (len - kept, self.slot_len.saturating_sub(kept));
        Err(Refusal::Malformed(Warning::Oversize { len, expected }))
    }
}
