//! Running a suggestion's options through the real receiver, on the sample.

use std::collections::HashSet;
use std::io::{Cursor, Read};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use rawlane::{Capture, Report};

use super::survey::{Packet, Stream};
use crate::{pcapng, recv};

/// The search tries many options, each on only so much of the sample.
const SHORT_BYTES: usize = 16 << 20;
const SHORT_PACKETS: usize = 16_384;
const UDP: u8 = 17;

/// A sample as a capture.
pub struct Bench {
    file: Arc<[u8]>,
    pub short: Prefix,
    pub whole: Prefix,
}

#[derive(Clone, Copy, Default)]
pub struct Prefix {
    pub packets: usize,
    bytes: usize,
    /// Packets that repeat an earlier one of the same sender, and so are rightly duplicates.
    repeats: u64,
}

pub struct Trial {
    pub report: Report,
    /// The share of packets that were placed, or rightly not.
    pub kept: f64,
    /// The share of keys that were lost.
    pub loss: f64,
}

impl Bench {
    pub fn new(stream: &Stream) -> Self {
        let (mut file, mut seen) = (Vec::new(), HashSet::new());
        pcapng::header(pcapng::RAW_IP, |bytes: &[u8]| file.extend(bytes));
        let (mut short, mut whole) = (Prefix::default(), Prefix::default());
        for packet in &stream.sample {
            let headers = headers(packet, stream.destination);
            let wire_len = headers.len() + packet.len;
            pcapng::packet(
                &[&headers, &packet.bytes],
                wire_len,
                packet.time,
                |bytes: &[u8]| file.extend_from_slice(bytes),
            );
            let repeats = whole.repeats + u64::from(!seen.insert((packet.sender, packet.digest)));
            whole = Prefix {
                packets: whole.packets + 1,
                bytes: file.len(),
                repeats,
            };
            if whole.bytes <= SHORT_BYTES && whole.packets <= SHORT_PACKETS {
                short = whole;
            }
        }
        Self {
            file: file.into(),
            short,
            whole,
        }
    }

    /// `options` are words of `recv`'s command line.
    pub fn run(&self, options: &[String], prefix: Prefix) -> Result<Trial> {
        let report = receive(options, self.capture(prefix)?)?;
        let outcomes = report.outcomes;
        let unmatched = if options.iter().any(|word| word == "--match") {
            outcomes.foreign
        } else {
            0
        };
        // A format that finds nothing but control packets has not understood them.
        let aside =
            outcomes.control.min(4 * outcomes.placed) + outcomes.duplicate.min(prefix.repeats);
        Ok(Trial {
            kept: (outcomes.placed + aside) as f64 / (report.received - unmatched).max(1) as f64,
            loss: report.lost as f64 / (report.lost as f64 + outcomes.placed as f64).max(1.0),
            report,
        })
    }

    pub fn run_with_backup(&self, options: &[String], backup: &Self) -> Result<Report> {
        receive(
            options,
            self.capture(self.whole)?
                .backup(backup.capture(backup.whole)?),
        )
    }

    fn capture(&self, prefix: Prefix) -> Result<Capture> {
        Ok(Capture::from_reader(
            Cursor::new(Arc::clone(&self.file)).take(prefix.bytes as u64),
        )?)
    }
}

fn receive(options: &[String], capture: Capture) -> Result<Report> {
    let mut receiver = recv::builder_for(options)?.read(capture)?;
    while receiver.recv()?.is_some() {}
    Ok(receiver.report().clone())
}

impl Trial {
    /// Up to 1. Loss and restarts may be real, so they weigh less than packets thrown away.
    pub fn score(&self) -> f64 {
        self.kept * (1.0 - self.loss / 2.0) * (1.0 - self.restlessness())
    }

    /// Whether other options could not do much better.
    pub fn is_clean(&self) -> bool {
        self.kept >= 0.99 && self.restlessness() < 0.1
    }

    fn restlessness(&self) -> f64 {
        let restarts = self.report.restarts as f64;
        (restarts / 40.0).min(0.5)
    }
}

/// IP and UDP headers, with 0 for no checksum.
fn headers(packet: &Packet, destination: SocketAddr) -> Vec<u8> {
    let udp_len = 8 + packet.len as u16;
    let wide = |address: IpAddr| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    // IPv6 carries any payload that a datagram can, and an IPv4 sender keeps its name in it.
    let addresses = [packet.sender.ip(), destination.ip()]
        .map(wide)
        .map(|address: Ipv6Addr| address.octets());
    let udp = [packet.sender.port(), destination.port(), udp_len, 0].map(u16::to_be_bytes);
    [
        &[0x60, 0, 0, 0][..],
        &udp_len.to_be_bytes(),
        &[UDP, 1],
        addresses.as_flattened(),
        udp.as_flattened(),
    ]
    .concat()
}
