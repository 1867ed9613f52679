//! A capture, sent once more: its streams' payloads, or its whole frames.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use rawlane::{Address, Capture, Endpoints, Sender};
use rawlane_options::{Destination, Input, Optional, Pace};

use super::rounds::{Counts, Rounds, Timeline};
use super::{Args, survive_reset};
use crate::inspect;
use crate::signals::Stop;
use crate::status::usage;

/// How many packets are handed over at once. At the capture's own pace they are few, as reading
/// them holds up the first.
const BATCH: usize = 256;
const PACED_BATCH: usize = 16;
/// More than any link's frame.
const MAX_LEN: usize = 1 << 17;
/// A captured frame may lack the padding that its card added. No card needs more than this.
const LEAST_FRAME_LEN: usize = 18;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    OneStream,
    AllStreams,
    Frames,
}

/// What is known of the packet that was read last.
#[derive(Clone, Copy)]
struct Packet {
    time: Option<SystemTime>,
    /// Its place among the addresses that packets are sent to.
    address: usize,
}

pub struct Replay {
    capture: Capture,
    kind: Kind,
    /// To open the capture again, unless it is a pipe.
    path: Option<PathBuf>,
    chosen: Option<Endpoints>,
    /// Whether each chosen address has one of its own to go to.
    keeps_addresses_apart: bool,
    rounds: Rounds,
    counts: Counts,
    timeline: Option<Timeline>,
    batch: usize,
    /// The packet that goes next, if it has been read, and the bytes of the last that was.
    next: Option<Packet>,
    bytes: Vec<u8>,
    /// Of the first round: the packets that the snap length cut, and the IP fragments.
    cut: u64,
    fragments: u64,
    first_warnings: Option<Vec<String>>,
    /// The first sender to each address that is sent to, and whether any has had another.
    senders: Vec<Option<Address>>,
    mixes_senders: bool,
}

/// Whole frames of raw Ethernet have counts to go on with, too.
fn choose(capture: Capture, kind: Kind, stream: Option<Endpoints>) -> Capture {
    let capture = capture.optional(stream, Capture::destinations);
    match kind {
        Kind::Frames => capture.with_ethernet(),
        Kind::OneStream | Kind::AllStreams => capture,
    }
}

impl Replay {
    /// Reads the first packet, so that a wrong choice of stream is known before a card is opened.
    pub fn open(input: Input, args: &Args, destination: &Destination, stop: &Stop) -> Result<Self> {
        let (send, rounds) = (&args.send, Rounds::new(args.rounds));
        if let Some(option) = send.header_option().or(args.sdp.as_ref().map(|_| "--sdp")) {
            return Err(usage(format!(
                "{option} is for headers that rawlane writes, and a capture's packets go as they \
                 are; leave it out, or send the file that `rawlane recv` makes of the capture"
            )));
        }
        let kind = match (destination, args.all_streams) {
            (Destination::Frames(..), _) => Kind::Frames,
            (_, true) => Kind::AllStreams,
            (_, false) => Kind::OneStream,
        };
        let addresses = destination.addresses().map_or(1, |all| all.len());
        if addresses > 1
            && send
                .dst
                .as_ref()
                .is_none_or(|chosen| chosen.len() != addresses)
        {
            return Err(usage(format!(
                "there are {addresses} addresses to send to; give --dst as many of the capture's, \
                 in the same order, or send to one"
            )));
        }
        let timeline = match send.pace {
            Some(Pace::Format) => {
                return Err(usage("a capture has times of its own; give --pace capture"));
            }
            Some(Pace::Capture) => Some(send.speed.unwrap_or(1.0)),
            _ => send.speed,
        };
        let mut replay = Self {
            batch: match timeline {
                // A packet from a pipe must not wait for others that may be long in coming,
                // unless one of them is to overtake it.
                _ if input.is_pipe() && send.reorders() => PACED_BATCH,
                _ if input.is_pipe() => 1,
                Some(_) => PACED_BATCH,
                None => BATCH,
            },
            path: input.path().map(Into::into),
            capture: choose(input.into_capture()?, kind, send.dst.clone()),
            kind,
            chosen: send.dst.clone(),
            keeps_addresses_apart: addresses > 1,
            rounds,
            counts: Counts::default(),
            timeline: timeline.map(Timeline::new),
            next: None,
            bytes: Vec::new(),
            cut: 0,
            fragments: 0,
            first_warnings: None,
            senders: vec![None; addresses],
            mixes_senders: false,
        };
        if rounds.are_several() {
            replay.counts = replay.find_counts(args, stop)?;
        } else if !send.layout.is_empty() {
            say!("warning: a capture's payloads are sent as they are, so the layout is not used");
        }
        replay.next = replay.read()?;
        match replay.next {
            None => bail!("there is nothing to send: {}", replay.nothing_because()),
            Some(Packet { time: None, .. }) if replay.timeline.is_some() => Err(usage(
                "the capture has no times; give --rate in place of --pace and --speed",
            )),
            Some(_) => Ok(replay),
        }
    }

    fn nothing_because(&self) -> String {
        match self.warnings().join("; ") {
            none if none.is_empty() => "the capture holds no packets of that kind".into(),
            reasons => reasons,
        }
    }

    fn reopen(&self) -> Result<Capture> {
        let path = self.path.as_ref().context("a pipe cannot be read again")?;
        Ok(choose(Capture::open(path)?, self.kind, self.chosen.clone()))
    }

    /// By the stated layout, or else by those that `inspect` would advise.
    fn find_counts(&self, args: &Args, stop: &Stop) -> Result<Counts> {
        let is_one = self.kind == Kind::OneStream || self.chosen.is_some();
        let layout = &args.send.layout;
        let stated = (!layout.is_empty())
            .then(|| layout.for_receiving())
            .transpose()?;
        let found = match stated.is_some() && is_one {
            true => Vec::new(),
            false => inspect::layouts(&mut self.reopen()?, self.chosen.as_ref(), stop)?,
        };
        let counts = Counts::new(stated, found, is_one)?;
        for options in &counts.guesses {
            say!("looping by a layout that was guessed: {options}");
        }
        Ok(counts)
    }

    /// Refuses a file with a frame that the link cannot carry. A pipe shows that only when it comes.
    pub fn check(&self, sender: &Sender, stop: &Stop) -> Result<()> {
        if self.kind != Kind::Frames || self.path.is_none() {
            return Ok(());
        }
        let mut capture = self.reopen()?;
        while !stop.is_requested() {
            match capture.next_frame() {
                Ok(Some(frame)) if frame.missing() > 0 || frame.bytes().len() < LEAST_FRAME_LEN => {
                }
                Ok(Some(frame)) => sender.check_frame(frame.bytes()).context(
                    "cannot send all of the capture's frames, which its host may have joined (GSO \
                     or GRO), so none was sent; udp://ADDR:PORT takes the payloads of such frames",
                )?,
                Err(error) if error.kind() == rawlane::ErrorKind::InvalidInput => {
                    return Err(error.into());
                }
                // Damage is told when it is reached, after the frames before it.
                Ok(None) | Err(_) => break,
            }
        }
        Ok(())
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut all = (self.first_warnings.clone()).unwrap_or_else(|| self.capture.warnings());
        if self.cut > 0 {
            all.push(format!(
                "the snap length cut {} of the capture's packets short (truncated), so they are \
                 left out; capture whole packets with `tcpdump -s 0`",
                self.cut
            ));
        }
        all.extend(self.mixes_senders.then(|| {
            "the stream had several senders and now has one, so `--source sender` cannot tell them \
             apart; to keep them, send to eth://INTERFACE, or with --all-streams to FILE.pcapng"
                .into()
        }));
        if self.rounds.current > 0 {
            all.extend(self.counts.warnings());
            all.extend((self.fragments > 0).then(|| {
                "IP fragments repeat as they are in every round; for their counts to go on, send the \
                 payloads to udp://ADDR:PORT"
                    .into()
            }));
        }
        all
    }

    /// Reads this round's next packet into `bytes`.
    fn read(&mut self) -> Result<Option<Packet>> {
        let (rounds, is_first) = (self.rounds, u64::from(self.rounds.current == 0));
        loop {
            let mut belongs = true;
            let mut play =
                |to: Address, payload: &mut [u8]| belongs = self.counts.play(to, payload, rounds);
            let (time, ends, sender) = if self.kind == Kind::Frames {
                let Some(frame) = self.capture.next_frame()? else {
                    return Ok(None);
                };
                if frame.missing() > 0 {
                    self.cut += is_first;
                    continue;
                }
                self.fragments += u64::from(frame.is_fragment());
                frame.copy_into(&mut self.bytes, |[_, to], payload| play(to, payload));
                self.bytes.resize(self.bytes.len().max(LEAST_FRAME_LEN), 0);
                (frame.timestamp(), None, None)
            } else {
                let next = match self.kind {
                    Kind::OneStream => self.capture.next_in_stream(),
                    _ => self.capture.next_packet(),
                };
                let Some(packet) = next? else {
                    return Ok(None);
                };
                if packet.missing() > 0 {
                    self.cut += is_first;
                    continue;
                }
                packet.payload().clone_into(&mut self.bytes);
                let (from, to) = packet.addresses();
                play(to, &mut self.bytes);
                let sender = (self.kind == Kind::OneStream).then_some(from);
                (packet.timestamp(), Some(to), sender)
            };
            if self.kind == Kind::OneStream && self.chosen.is_none() {
                // Later rounds need not look for the only stream again.
                self.chosen = ends.map(Into::into);
            }
            if belongs {
                let chosen = self.chosen.iter().filter(|_| self.keeps_addresses_apart);
                let address = chosen
                    .flat_map(|all| all.iter())
                    .position(|one| one.destination() == ends);
                let address = address.unwrap_or(0);
                if let Some(sender) = sender {
                    self.mixes_senders |= *self.senders[address].get_or_insert(sender) != sender;
                }
                return Ok(Some(Packet { time, address }));
            }
        }
    }

    /// The next packet of this round or the next.
    fn next(&mut self) -> Result<Option<Packet>> {
        if let Some(packet) = self
            .next
            .take()
            .map_or_else(|| self.read(), |next| Ok(Some(next)))?
        {
            return Ok(Some(packet));
        } else if self.rounds.is_last() {
            return Ok(None);
        }
        self.first_warnings
            .get_or_insert_with(|| self.capture.warnings());
        self.capture = self.reopen()?;
        self.rounds.current += 1;
        if let Some(timeline) = &mut self.timeline {
            timeline.next_round(self.counts.video_round());
        }
        self.read()
    }

    /// False at the end of the last round.
    pub fn send_some(&mut self, sender: &mut Sender) -> Result<bool> {
        let mut buffer = sender.buffer()?;
        let (mut lengths, mut addresses, mut times) = (Vec::new(), Vec::new(), Vec::new());
        let mut filled = 0;
        let has_more = loop {
            let packet = match self.next() {
                Ok(Some(packet)) => packet,
                end => break end.map(|_| false),
            };
            let len = self.bytes.len();
            if len > MAX_LEN {
                break Err(usage(format!(
                    "a frame of {len} bytes is too long for any link"
                )));
            }
            buffer[filled..][..len].copy_from_slice(&self.bytes);
            filled += len;
            lengths.push(len);
            addresses.push(packet.address);
            if let Some(timeline) = &mut self.timeline {
                let last = times.last().copied().unwrap_or_default();
                times.push(packet.time.map_or(last, |time| timeline.time_of(time)));
            }
            if lengths.len() == self.batch || buffer.len() - filled < MAX_LEN {
                break Ok(true);
            }
        };
        // The packets before a damaged part of the capture go out too.
        let times = self.timeline.is_some().then_some(&times[..]);
        survive_reset(sender.send_packets_to(buffer, &lengths, &addresses, times))?;
        has_more
    }
}
