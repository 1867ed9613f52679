//! Running a suggestion's options through the real receiver, on the sample.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io::{Cursor, Read};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use anyhow::Result;
use rawlane::{Address, Capture, Error, ErrorKind, Format, Report};

use super::survey::{OVERHEAD, Packet, check_memory, out_of_memory};
use super::tally::distinct;
use crate::{pcapng, recv};

/// The search tries many options, each on only so much of the sample.
const SHORT_BYTES: usize = 16 << 20;
const SHORT_PACKETS: usize = 16_384;
/// A trial is given up when its blocks have so many holes to a packet, and so many besides. That
/// keeps its cost in proportion to the sample.
const MAX_HOLES: (usize, usize) = (16, 1 << 16);
/// A capture may start and end with sources that are so many rows apart.
const RAGGED_ROWS: u64 = 8;
const UDP: u8 = 17;
const HEADERS_LEN: usize = 48;

/// A sample as a capture.
pub struct Bench {
    file: File,
    destination: Address,
    pub short: Prefix,
    pub whole: Prefix,
    /// A trial that lacked memory says nothing of its options, so the search has failed.
    shortage: OnceCell<String>,
}

#[derive(Clone)]
struct File(Arc<Vec<u8>>);

impl AsRef<[u8]> for File {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Copy, Default)]
pub struct Prefix {
    pub packets: usize,
    bytes: usize,
    /// Packets that repeat an earlier one of the same sender, and so are rightly duplicates.
    repeats: u64,
    /// Those that repeat one of any sender.
    copies: u64,
}

pub struct Trial {
    pub report: Report,
    /// The share of packets that were placed, or rightly not.
    pub kept: f64,
    /// The share of keys that were lost.
    pub loss: f64,
    /// Packets whose bytes are not in the output, other than the format's own control packets.
    pub unplaced: u64,
    /// Those of them that were taken for duplicates.
    pub discarded: u64,
}

impl Bench {
    pub fn new(destination: Address, sample: &[Packet]) -> Result<Self> {
        let len = |packet: &Packet| pcapng::packet_len(HEADERS_LEN + packet.bytes.len());
        let size = pcapng::HEADER_LEN + sample.iter().map(len).sum::<usize>();
        // The search's tables are counted in.
        check_memory(size + OVERHEAD * sample.len())?;
        let mut file = Vec::with_capacity(size);
        let (mut sent, mut seen) = (HashSet::new(), HashSet::new());
        let link = destination
            .udp()
            .map_or(pcapng::ETHERNET, |_| pcapng::RAW_IP);
        pcapng::header(link, |bytes: &[u8]| file.extend(bytes));
        let (mut short, mut whole) = (Prefix::default(), Prefix::default());
        for packet in sample {
            let headers = headers(packet, destination);
            let wire_len = headers.len() + packet.len;
            pcapng::packet(
                &[&headers, &packet.bytes],
                wire_len,
                packet.time,
                |bytes: &[u8]| file.extend_from_slice(bytes),
            );
            whole = Prefix {
                packets: whole.packets + 1,
                bytes: file.len(),
                repeats: whole.repeats + u64::from(!sent.insert((packet.sender, packet.digest))),
                copies: whole.copies + u64::from(!seen.insert(packet.digest)),
            };
            if whole.bytes <= SHORT_BYTES && whole.packets <= SHORT_PACKETS {
                short = whole;
            }
        }
        Ok(Self {
            file: File(file.into()),
            destination,
            short,
            whole,
            shortage: OnceCell::new(),
        })
    }

    /// `options` are words of `recv`'s command line. `None` if they are refused, or hopeless.
    pub fn run(&self, options: &[String], prefix: Prefix) -> Option<Trial> {
        let report = self.receive(options, self.capture(prefix), prefix.packets)?;
        let outcomes = report.outcomes;
        let has = |wanted: &str| options.iter().any(|word| word == wanted);
        let unmatched = if has("--match") { outcomes.foreign } else { 0 };
        // A quiet feed is mostly heartbeats. Another format that finds little but control packets
        // has not understood them.
        let is_feed = |word: &String| word.parse().is_ok_and(Format::counts_messages);
        let control = match has("--count") || options.iter().any(is_feed) {
            true => outcomes.control,
            false => outcomes.control.min(4 * outcomes.placed),
        };
        let (taken, wanted) = (outcomes.placed + control, report.received - unmatched);
        let copies = outcomes.duplicate.min(prefix.copies);
        // A duplicate that is known to have other bytes is unplaced, like a stray.
        let refused = report.received - outcomes.placed - outcomes.control - outcomes.duplicate;
        let differing = (report.unplaced + unmatched).saturating_sub(refused);
        Some(Trial {
            kept: (taken + outcomes.duplicate.min(prefix.repeats)) as f64 / wanted.max(1) as f64,
            loss: report.lost as f64 / (report.lost as f64 + outcomes.placed as f64).max(1.0),
            unplaced: wanted.saturating_sub(taken + copies),
            discarded: (outcomes.duplicate - copies).saturating_sub(differing),
            report,
        })
    }

    pub fn run_with_backup(&self, options: &[String], backup: &Self) -> Option<Report> {
        let both = || {
            Ok(self
                .capture(self.whole)?
                .backup(backup.capture(backup.whole)?))
        };
        self.receive(options, both(), self.whole.packets + backup.whole.packets)
    }

    /// Fails if a trial has lacked memory.
    pub fn finish(self) -> Result<()> {
        let shortage = self.shortage.into_inner();
        shortage.map_or(Ok(()), |cause| Err(out_of_memory(cause).into()))
    }

    fn capture(&self, prefix: Prefix) -> Result<Capture> {
        let file = Cursor::new(self.file.clone());
        let capture = Capture::from_reader(file.take(prefix.bytes as u64))?;
        Ok(match self.destination {
            Address::Udp(_) => capture,
            raw => capture.destinations(raw.into()),
        })
    }

    fn receive(
        &self,
        options: &[String],
        capture: Result<Capture>,
        packets: usize,
    ) -> Option<Report> {
        let receive = || -> Result<_> {
            let (mut receiver, mut holes) = (recv::builder_for(options)?.read(capture?)?, 0);
            while let Some(block) = receiver.recv()? {
                let absent = block
                    .present()
                    .iter()
                    .filter(|&&is_there| !is_there)
                    .count();
                // An outage takes no work.
                holes += if absent < block.len() { absent } else { 0 };
                if holes > MAX_HOLES.0 * packets + MAX_HOLES.1 {
                    return Ok(None);
                }
            }
            Ok(Some(receiver.report().clone()))
        };
        self.shortage.get().is_none().then_some(())?;
        receive().unwrap_or_else(|error| {
            // Memory is all that a capture's receiver needs of the host.
            if error.downcast_ref().map(Error::kind) == Some(ErrorKind::Unavailable) {
                // Its advice is of `recv`'s options.
                let cause = error.to_string().split(';').next().map(String::from);
                let _ = self.shortage.set(cause.unwrap_or_default());
            }
            None
        })
    }
}

impl Trial {
    /// Up to 1. Gaps and restarts may be real, so they weigh less than packets thrown away.
    pub fn score(&self) -> f64 {
        self.kept * (1.0 - self.raggedness() / 2.0) * (1.0 - self.restlessness())
    }

    /// Whether other options could not do much better.
    pub fn is_clean(&self) -> bool {
        self.kept >= 0.99 && self.report.restarts == 0
    }

    /// Gaps to a packet. A wrong key makes many, and an outage, however long, makes one.
    pub fn raggedness(&self) -> f64 {
        self.for_each_packet(self.report.gaps.len() as u64).min(1.0)
    }

    /// Whether a source lacks more than a few rows at the start or the end, where it may well
    /// not have sent at all.
    pub fn has_absent_source(&self) -> bool {
        let report = &self.report;
        let most = RAGGED_ROWS * report.packets_per_frame.unwrap_or(1);
        let ends: HashSet<_> = (report.segments.iter())
            .flat_map(|one| [one.first_key, one.first_key.wrapping_add(one.keys)])
            .collect();
        let mut gaps = report.sources.iter().flat_map(|source| &source.gaps);
        gaps.any(|&(key, len)| {
            len > most && (ends.contains(&key) || ends.contains(&key.wrapping_add(len)))
        })
    }

    /// Whether a source's gaps are so many and so evenly spaced that they are its way of counting.
    pub fn has_even_gaps(&self) -> bool {
        let are_even = |gaps: &[(u64, u64)], placed: u64| {
            let spaces = gaps.windows(2).map(|two| two[1].0.wrapping_sub(two[0].0));
            gaps.len() >= 8 && 6 * gaps.len() as u64 > placed && distinct(spaces) <= 3
        };
        let report = &self.report;
        are_even(&report.gaps, report.outcomes.placed)
            || (report.sources.iter()).any(|source| are_even(&source.gaps, source.placed))
    }

    fn restlessness(&self) -> f64 {
        match self.report.restarts {
            0 => 0.0,
            restarts => (0.03 + 2.0 * self.for_each_packet(restarts)).min(0.5),
        }
    }

    fn for_each_packet(&self, count: u64) -> f64 {
        count as f64 / self.report.outcomes.placed.max(1) as f64
    }

    /// Whether it placed just what `other` did, and discarded nothing else.
    pub fn has_output_of(&self, other: &Self) -> bool {
        let figures = |Self { report, .. }: &Self| {
            let placed = (report.outcomes.placed, report.payload_bytes);
            (placed, report.lost, report.restarts)
        };
        figures(self) == figures(other) && self.discarded <= other.discarded
    }
}

/// IP and UDP headers, with 0 for no checksum, or else Ethernet's.
fn headers(packet: &Packet, destination: Address) -> Vec<u8> {
    let (sender, destination) = match (packet.sender, destination) {
        (sender, Address::Udp(destination)) => (sender.udp().unwrap_or(destination), destination),
        (sender, Address::Ethernet { ether_type, mac }) => {
            let sender = sender.mac().unwrap_or_default();
            return [&mac[..], &sender, &ether_type.to_be_bytes()].concat();
        }
    };
    let udp_len = 8 + packet.len as u16;
    let wide = |address: IpAddr| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    // IPv6 carries any payload that a datagram can, and an IPv4 sender keeps its name in it.
    let addresses = [sender.ip(), destination.ip()]
        .map(wide)
        .map(|address: Ipv6Addr| address.octets());
    let udp = [sender.port(), destination.port(), udp_len, 0].map(u16::to_be_bytes);
    [
        &[0x60, 0, 0, 0][..],
        &udp_len.to_be_bytes(),
        &[UDP, 1],
        addresses.as_flattened(),
        udp.as_flattened(),
    ]
    .concat()
}
