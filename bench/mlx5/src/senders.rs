//! A sender at each level of the API. Only its calls are measured; making the bytes is not.

use std::mem::ManuallyDrop;

use anyhow::{Context, Result, bail, ensure};
use rawlane::{Backend, Buffer, Device, Endpoint, Sender, datagrams, frames};

use crate::streams::{KEY_LEN, PAYLOAD_LEN, Stream, byte_of};
use crate::traffic::network_headers;
use crate::{Measure, PACKETS_PER_STEP, STREAM};

const BURST: usize = 32;

pub trait Sending {
    /// Reclaims the last step's packets, and sends this one's.
    fn send(&mut self, first_key: u64, measure: Measure<'_>) -> Result<()>;

    /// How many packets were sent, and how many were dropped on purpose.
    fn finish(&mut self) -> Result<(u64, u64)>;
}

pub fn open(level: &str, stream: Stream) -> Result<Box<dyn Sending>> {
    let endpoint: Endpoint = STREAM.parse()?;
    if level == "blocks" {
        let builder = stream.sent_by(Sender::builder().backend(Backend::Mlx5).unpaced())?;
        let sender = ManuallyDrop::new(builder.connect(endpoint)?);
        return Ok(Box::new(Blocks { sender, stream }));
    }
    let device = Device::open("sim0", Backend::Mlx5)?;
    match level {
        "frames" => {
            let sender = frames::Sender::builder(&device).fill_checksums().build()?;
            Ok(Box::new(Bursts::new(
                &device,
                &network_headers(KEY_LEN + PAYLOAD_LEN),
                sender,
            )?))
        }
        "datagrams" => {
            let mut sender = datagrams::Sender::builder(&device).build()?;
            let destination = sender.resolve(endpoint.address())?;
            Ok(Box::new(Bursts::new(&device, &[], (sender, destination))?))
        }
        _ => bail!("there is no level {level:?}"),
    }
}

struct Blocks {
    /// Dropping it would end the stream, and wait for a step of the card that does not come.
    sender: ManuallyDrop<Sender>,
    stream: Stream,
}

impl Sending for Blocks {
    fn send(&mut self, first_key: u64, measure: Measure<'_>) -> Result<()> {
        let mut buffer = None;
        measure(&mut || {
            buffer = Some(self.sender.buffer()?);
            Ok(())
        })?;
        let (room, mut payload, mut len) = (buffer.as_mut().context("no buffer")?, Vec::new(), 0);
        for packet in (first_key..).take(PACKETS_PER_STEP) {
            self.stream.write_payload(packet, &mut payload);
            room[len..][..payload.len()].copy_from_slice(&payload);
            len += payload.len();
        }
        measure(&mut || Ok(self.sender.send(buffer.take().context("no buffer")?, len)?))
    }

    fn finish(&mut self) -> Result<(u64, u64)> {
        self.sender.flush()?;
        Ok((self.sender.report().sent, self.sender.report().dropped))
    }
}

/// What the two lower levels have in common.
trait Bursting {
    fn send(&mut self, burst: &mut Vec<Buffer>) -> rawlane::Result<usize>;
    fn reap(&mut self, into: &mut Vec<Buffer>) -> rawlane::Result<usize>;
}

impl Bursting for frames::Sender {
    fn send(&mut self, burst: &mut Vec<Buffer>) -> rawlane::Result<usize> {
        self.send(burst)
    }

    fn reap(&mut self, into: &mut Vec<Buffer>) -> rawlane::Result<usize> {
        self.reap_into(into)
    }
}

impl Bursting for (datagrams::Sender, datagrams::Destination) {
    fn send(&mut self, burst: &mut Vec<Buffer>) -> rawlane::Result<usize> {
        self.0.send(burst, &self.1)
    }

    fn reap(&mut self, into: &mut Vec<Buffer>) -> rawlane::Result<usize> {
        self.0.reap_into(into)
    }
}

/// Like the peer, it uses the same buffers again and again.
struct Bursts<S> {
    sender: S,
    free: Vec<Buffer>,
    sent: u64,
}

impl<S: Bursting> Bursts<S> {
    fn new(device: &Device, headers: &[u8], sender: S) -> Result<Self> {
        let mut pool = device.pool(PACKETS_PER_STEP, headers.len() + KEY_LEN + PAYLOAD_LEN)?;
        let mut free: Vec<_> = std::iter::from_fn(|| pool.take()).collect();
        free.iter_mut()
            .for_each(|buffer| buffer[..headers.len()].copy_from_slice(headers));
        Ok(Self {
            sender,
            free,
            sent: 0,
        })
    }

    fn reap(&mut self) -> Result<()> {
        self.sent += self.sender.reap(&mut self.free)? as u64;
        Ok(())
    }
}

impl<S: Bursting> Sending for Bursts<S> {
    fn send(&mut self, first_key: u64, measure: Measure<'_>) -> Result<()> {
        measure(&mut || self.reap())?;
        ensure!(self.free.len() == PACKETS_PER_STEP);
        let mut bursts: Vec<Vec<_>> = (0..PACKETS_PER_STEP / BURST).map(|_| Vec::new()).collect();
        for (index, mut buffer) in self.free.drain(..).enumerate() {
            let (key, payload_at) = (first_key + index as u64, buffer.len() - PAYLOAD_LEN);
            buffer[payload_at - KEY_LEN..payload_at].copy_from_slice(&key.to_be_bytes());
            buffer[payload_at..].fill(byte_of(key));
            bursts[index / BURST].push(buffer);
        }
        measure(&mut || {
            for burst in &mut bursts {
                ensure!(self.sender.send(burst)? == BURST);
            }
            Ok(())
        })
    }

    fn finish(&mut self) -> Result<(u64, u64)> {
        self.reap().map(|()| (self.sent, 0))
    }
}
