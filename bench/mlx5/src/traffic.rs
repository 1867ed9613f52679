//! The far end of a receiving case, which is not measured.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use rawlane::{Backend, Buffer, Device, Pool, frames};

use crate::senders::Sending;
use crate::streams::Stream;
use crate::{Measure, NETWORK_HEADERS, PACKETS_PER_STEP};

const LONGEST_FRAME: usize = 1514;
pub const SOURCE_PORT: usize = 34;

/// From the card's own address to [`STREAM`](crate::STREAM), with the checksums left to the card.
pub fn network_headers(datagram_len: usize) -> [u8; NETWORK_HEADERS] {
    let [ip_high, ip_low] = (28 + datagram_len as u16).to_be_bytes();
    let [udp_high, udp_low] = (8 + datagram_len as u16).to_be_bytes();
    let [high, low] = 47000_u16.to_be_bytes();
    #[rustfmt::skip]
    let headers = [
        2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x08, 0,
        0x45, 0, ip_high, ip_low, 0, 0, 0x40, 0, 1, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 1,
        high, low, high, low, udp_high, udp_low, 0, 0,
    ];
    headers
}

/// Writes a stream's first data packets as frames, back to back, for a peer's far end to send.
pub fn print(stream: Stream, packets: u64) -> Result<()> {
    let (mut out, mut datagram) = (BufWriter::new(io::stdout().lock()), Vec::new());
    for packet in 0..packets {
        stream.write_datagram(packet, &mut datagram);
        out.write_all(&network_headers(datagram.len()))?;
        out.write_all(&datagram)?;
    }
    Ok(out.flush()?)
}

/// One data packet of each so many is left out, at a place that looks random and always repeats.
#[derive(Clone, Copy, Default)]
pub struct Loss(pub Option<u64>);

impl Loss {
    pub fn takes(self, packet: u64) -> bool {
        self.0.is_some_and(|one_in| {
            let mixed = (packet / one_in + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32;
            packet > 0 && packet % one_in == mixed % one_in
        })
    }
}

pub struct Traffic {
    stream: Stream,
    loss: Loss,
    /// Whether each packet goes to the backup leg too, and first.
    has_backup: bool,
    sender: frames::Sender<Buffer>,
    pool: Pool,
    sent: u64,
    dropped: u64,
}

impl Traffic {
    pub fn new(stream: Stream, loss: Loss, has_backup: bool) -> Result<Self> {
        let device = Device::open("sim0", Backend::Mlx5)?;
        Ok(Self {
            stream,
            loss,
            has_backup,
            sender: frames::Sender::builder(&device).fill_checksums().build()?,
            pool: device.pool(2 * PACKETS_PER_STEP, LONGEST_FRAME)?,
            sent: 0,
            dropped: 0,
        })
    }

    fn frame(&mut self, datagram: &[u8], sender: u16) -> Result<Buffer> {
        let mut frame = self.pool.take().context("the pool is empty")?;
        frame.set_len(NETWORK_HEADERS + datagram.len())?;
        frame[..NETWORK_HEADERS].copy_from_slice(&network_headers(datagram.len()));
        frame[SOURCE_PORT..][..2].copy_from_slice(&(47000 + sender).to_be_bytes());
        frame[NETWORK_HEADERS..].copy_from_slice(datagram);
        Ok(frame)
    }

    /// The backup leg has the next port.
    fn frame_on(&mut self, leg: u8, datagram: &[u8]) -> Result<Buffer> {
        let mut frame = self.frame(datagram, 0)?;
        frame[37] += leg;
        Ok(frame)
    }

    pub fn send_one(&mut self, packet: u64, leg: u8) -> Result<()> {
        self.reap()?;
        let mut datagram = Vec::new();
        self.stream.write_datagram(packet, &mut datagram);
        let mut frames = vec![self.frame_on(leg, &datagram)?];
        self.sender.send(&mut frames)?;
        Ok(())
    }

    fn reap(&mut self) -> Result<()> {
        self.sender.reap_into(&mut Vec::new())?;
        ensure!(self.sender.in_flight() == 0, "the card has not sent all");
        Ok(())
    }
}

impl Sending for Traffic {
    fn send(&mut self, first: u64, _: Measure<'_>) -> Result<()> {
        self.reap()?;
        let (mut frames, mut datagram) = (Vec::new(), Vec::new());
        for packet in (first..).take(PACKETS_PER_STEP) {
            for control in self.stream.control_before(packet) {
                frames.push(self.frame(&control, 0)?);
            }
            if self.loss.takes(packet) {
                self.dropped += 1;
                continue;
            }
            self.stream.write_datagram(packet, &mut datagram);
            if self.has_backup {
                frames.push(self.frame_on(1, &datagram)?);
            }
            frames.push(self.frame(&datagram, self.stream.sender_of(packet))?);
            self.sent += 1;
        }
        self.sender.send(&mut frames)?;
        ensure!(frames.is_empty(), "the send queue is full");
        Ok(())
    }

    fn finish(&mut self) -> Result<(u64, u64)> {
        self.reap().map(|()| (self.sent, self.dropped))
    }
}
