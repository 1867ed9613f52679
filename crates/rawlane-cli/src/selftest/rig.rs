//! The two ends of a check, of which one is always plain verbs: two contexts of one port, or of two
//! ports that are cabled together.
//!
//! Linux turns a ConnectX port's loopback on once a second context is open. Its own test of that
//! loopback sends to the port's Ethernet address, as this does.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rawlane::frames::{self, Filter, Frame};
use rawlane::{Backend, Buffer, Device, Lane, Pieces, Pool, Queue};

use super::traffic::{Flow, MIN_FRAME_LEN, compare, mixed_len};

/// A burst is received before the next is sent, and fits the ring, so no frame finds it full.
pub const BURST: usize = 64;
pub const RING: usize = 128;
const MIN_MTU: usize = 1280;
const MAX_MTU: usize = 9000;

pub struct Port {
    pub device: Device,
    /// The reference end's, which is the same port unless a partner was named.
    pub partner: Device,
    pub patience: Duration,
    frames_sent: AtomicU64,
    /// Completions that came in compressed blocks.
    pub compressed: AtomicU64,
}

impl Port {
    pub fn open(interface: &str, partner: Option<&str>, patience: Duration) -> Result<Self> {
        let device = Self::open_one(interface, Backend::Mlx5)?;
        let partner = partner.map(|name| Self::open_one(name, Backend::Verbs));
        Ok(Self {
            partner: partner.transpose()?.unwrap_or_else(|| device.clone()),
            device,
            patience,
            frames_sent: AtomicU64::new(0),
            compressed: AtomicU64::new(0),
        })
    }

    pub fn has_partner(&self) -> bool {
        self.partner.interface() != self.device.interface()
    }

    fn open_one(interface: &str, backend: Backend) -> Result<Device> {
        let device = Device::open(interface, backend).map_err(|error| {
            match error.to_string().split_once("; ") {
                // This command has no such option.
                Some((cause, advice)) if advice.contains("--interface") => {
                    anyhow!("{cause}; `rawlane doctor` shows which interfaces have a card")
                }
                _ => error.into(),
            }
        })?;
        let kind = std::fs::read_to_string(format!("/sys/class/net/{interface}/uevent"));
        ensure!(
            !kind.is_ok_and(|kind| kind.contains("DEVTYPE=vlan")),
            "{interface} is a VLAN; name the port that it is on"
        );
        ensure!(
            device.is_link_up(),
            "the link of {interface} is down; check the cable and the switch"
        );
        ensure!(
            device.mtu() >= MIN_MTU,
            "the test needs an MTU of {MIN_MTU}; raise it with `sudo ip link set {interface} mtu \
             1500`"
        );
        Ok(device)
    }

    pub fn frames_sent(&self) -> u64 {
        self.frames_sent.load(Relaxed)
    }

    pub fn count_sent(&self, frames: usize) {
        self.frames_sent.fetch_add(frames as u64, Relaxed);
    }

    pub fn longest_frame(&self) -> usize {
        self.device.mtu().min(self.partner.mtu()).min(MAX_MTU) + 14
    }

    pub fn mixed_len(&self, number: usize) -> usize {
        mixed_len(number, MIN_FRAME_LEN, self.longest_frame())
    }

    /// To a port that no socket has. A receiver reserves it, so its rule takes nobody's packets.
    pub fn flow_to(&self, address: IpAddr) -> Result<Flow> {
        let unused = UdpSocket::bind((address, 0)).and_then(|socket| socket.local_addr())?;
        Ok(Flow {
            macs: [self.device.mac(), self.partner.mac()],
            to: unused,
            source_port: 9,
            is_tagged: false,
        })
    }

    pub fn flow(&self) -> Result<Flow> {
        self.flow_to(Ipv4Addr::UNSPECIFIED.into())
    }

    /// Gives a receiver a lane for a new flow.
    pub fn join(&self, receiver: &mut frames::Receiver) -> Result<(Flow, Lane)> {
        let flow = self.flow()?;
        Ok((flow, receiver.join(Filter::udp(flow.to.into()))?))
    }

    /// Receives `count` frames, and shows each to `inspect` with its place among them.
    pub fn receive(
        &self,
        receiver: &mut frames::Receiver,
        count: usize,
        mut inspect: impl FnMut(usize, Lane, Frame) -> Result<()>,
    ) -> Result<()> {
        let mut received = 0;
        while received < count {
            let start = Instant::now();
            let Some(batch) = receiver.recv_timeout(self.patience)? else {
                bail!("only {received} of a burst's {count} frames came");
            };
            self.check_woken(start)?;
            for frame in batch.iter() {
                ensure!(received < count, "more frames came than were sent");
                inspect(received, batch.lane(), frame)?;
                received += 1;
            }
        }
        Ok(())
    }

    /// Receives exactly these frames, in this order.
    pub fn expect(&self, receiver: &mut frames::Receiver, due: &[Vec<u8>]) -> Result<()> {
        self.receive(receiver, due.len(), |index, _, frame| {
            is_due(frame.bytes(), due, index)
        })
    }

    /// Waits until the card has sent everything.
    pub fn flush<P: Pieces>(&self, sender: &mut frames::Sender<P>) -> Result<()> {
        let start = Instant::now();
        sender.flush(self.patience, |_, _| {})?;
        self.check_woken(start)
    }

    /// A wait looks once more when its time is up, which would hide that it was never woken.
    fn check_woken(&self, start: Instant) -> Result<()> {
        let is_in_time = start.elapsed() < self.patience;
        ensure!(is_in_time, "a completion came, but no event told of it");
        Ok(())
    }
}

pub fn is_due(got: &[u8], burst: &[Vec<u8>], index: usize) -> Result<()> {
    if got == burst[index] {
        return Ok(());
    }
    if let Some(other) = burst.iter().position(|frame| frame == got) {
        bail!("frame {other} of a burst came where frame {index} was due");
    }
    compare(|| format!("a burst's frame {index}"), got, &burst[index])
}

/// `count` frames, a burst at a time.
pub fn bursts(
    count: usize,
    frame: impl Fn(usize) -> Vec<u8>,
) -> impl Iterator<Item = Vec<Vec<u8>>> {
    // Not a divisor of any ring, so that a burst's ends come to lie everywhere.
    const LEN: usize = BURST - 3;
    let firsts = (0..count).step_by(LEN);
    firsts.map(move |first| (first..count.min(first + LEN)).map(&frame).collect())
}

/// One run of a check.
pub struct Trial<'a> {
    pub port: &'a Port,
    /// Of the end that is being tested.
    pub backend: Backend,
}

impl<'a> Trial<'a> {
    pub fn tested(&self) -> Result<Device> {
        Ok(Device::open(self.port.device.interface(), self.backend)?)
    }

    pub fn reference(&self) -> Result<Device> {
        Ok(Device::open(self.port.partner.interface(), Backend::Verbs)?)
    }

    /// Plain verbs takes the same traffic with its one kind of queue.
    pub fn queue(&self, queue: Queue) -> Queue {
        match self.backend {
            Backend::Mlx5 => queue,
            _ => Queue::Plain,
        }
    }

    pub fn tested_receiver(&self) -> Result<frames::ReceiverBuilder> {
        Ok(frames::Receiver::builder(&self.tested()?).ring(RING))
    }

    pub fn reference_receiver(&self) -> Result<(frames::Receiver, Flow)> {
        let builder = frames::Receiver::builder(&self.reference()?);
        let mut receiver = builder.ring(RING).build()?;
        let (mut flow, _) = self.port.join(&mut receiver)?;
        flow.macs.reverse();
        Ok((receiver, flow))
    }

    pub fn reference_sender(&self) -> Result<Feeder<'a>> {
        Feeder::new(self.port, &self.reference()?, |builder| builder)
    }
}

/// A sender, with the memory for a burst.
pub struct Feeder<'a> {
    pub sender: frames::Sender,
    pool: Pool,
    port: &'a Port,
}

impl<'a> Feeder<'a> {
    pub fn new(
        port: &'a Port,
        device: &Device,
        options: impl FnOnce(frames::SenderBuilder) -> frames::SenderBuilder,
    ) -> Result<Self> {
        Ok(Self {
            sender: options(frames::Sender::builder(device).depth(BURST)).build()?,
            pool: device.pool(BURST, port.longest_frame())?,
            port,
        })
    }

    /// Sends a burst, and does not wait for the card.
    pub fn post(&mut self, frames: &[Vec<u8>]) -> Result<()> {
        let buffers = frames.iter().map(|frame| filled(&mut self.pool, frame));
        let mut burst = buffers.collect::<Result<_>>()?;
        self.port.count_sent(self.sender.send(&mut burst)?);
        ensure!(burst.is_empty(), "an empty queue did not take a burst");
        Ok(())
    }

    pub fn send(&mut self, frames: &[Vec<u8>]) -> Result<()> {
        self.post(frames)?;
        self.port.flush(&mut self.sender)
    }
}

pub fn filled(pool: &mut Pool, bytes: &[u8]) -> Result<Buffer> {
    let mut buffer = pool.take().context("a sent buffer did not come back")?;
    buffer.set_len(bytes.len())?;
    buffer.copy_from_slice(bytes);
    Ok(buffer)
}
