//! The last stretch of wire before one receiver, where frames are lost, reordered, repeated and damaged.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Label, Tally, Wire};
use crate::config::Config;
use crate::dice::{Dice, RandomFault};
use crate::packet::{ETHERNET_LEN, Headers, TCP};

const FAULTS: [RandomFault; 4] = [
    RandomFault::Drop,
    RandomFault::Reorder,
    RandomFault::Duplicate,
    RandomFault::Corrupt,
];
/// The most frames that pass a reordered one.
const MAX_OVERTAKERS: usize = 8;
/// How long a reordered frame waits for them in a silence.
const PATIENCE: Duration = Duration::from_millis(50);

type Frame = (Vec<u8>, Label);

pub struct Impairer {
    dice: Dice,
    ready: VecDeque<Frame>,
    /// Each with the number of frames that have yet to pass it.
    held: Vec<(usize, Frame)>,
    last_offer: Instant,
}

impl Impairer {
    /// There is none on a sound wire.
    pub fn new(config: &Config, stream: u64) -> Option<Self> {
        let is_needed = FAULTS
            .iter()
            .any(|&fault| config.chances[fault as usize] > 0.0);
        is_needed.then(|| Self {
            dice: Dice::new(config, stream),
            ready: VecDeque::new(),
            held: Vec::new(),
            last_offer: Instant::now(),
        })
    }

    /// Takes a frame off the wire, and returns the fault that struck it. At most one does.
    pub fn offer(&mut self, wire: &Wire, frame: &[u8], label: Label) -> Option<RandomFault> {
        self.last_offer = Instant::now();
        let struck = FAULTS.map(|fault| self.dice.strikes(fault).then_some(fault));
        let fault = struck.into_iter().flatten().next();
        let mut frame = (frame.to_vec(), label);
        match fault {
            Some(RandomFault::Drop) => {}
            Some(RandomFault::Reorder) => self.held.push((self.dice.up_to(MAX_OVERTAKERS), frame)),
            _ => {
                if fault == Some(RandomFault::Duplicate) {
                    self.ready.push_back(frame.clone());
                } else if fault == Some(RandomFault::Corrupt) {
                    self.flip_a_bit(&mut frame.0);
                }
                self.ready.push_back(frame);
                self.held.iter_mut().for_each(|held| held.0 -= 1);
                let due = self.held.extract_if(.., |held| held.0 == 0);
                self.ready.extend(due.map(|held| held.1));
            }
        }
        fault.inspect(|&fault| wire.count(Tally::Struck(fault), 1))
    }

    /// Spares the headers, by which the frame has been steered already, and the padding, which no
    /// checksum covers.
    fn flip_a_bit(&mut self, frame: &mut [u8]) {
        const UDP_LEN: usize = 8;
        const TCP_LEN: usize = 20;
        let (start, end) = match Headers::parse(frame).ip {
            Some(ip) if !ip.has_ports => (ip.header.end, ip.end),
            Some(ip) if ip.protocol == TCP => (ip.header.end + TCP_LEN, ip.end),
            Some(ip) => (ip.header.end + UDP_LEN, ip.end),
            None => (ETHERNET_LEN, frame.len()),
        };
        let end = end.min(frame.len());
        // Where there is no payload, the last byte of the headers is hit.
        if let Some(bytes) = frame.get_mut(start.min(end.wrapping_sub(1))..end) {
            let bit = self.dice.up_to(8 * bytes.len()) - 1;
            bytes[bit / 8] ^= 1 << (bit % 8);
        }
    }

    pub fn release_all(&mut self) {
        self.ready.extend(self.held.drain(..).map(|held| held.1));
    }

    /// Call this while the wire is empty.
    pub fn release_if_silent(&mut self) {
        if !self.held.is_empty() && self.last_offer.elapsed() > PATIENCE {
            self.release_all();
        }
    }

    /// The length of the next frame to arrive.
    pub fn peek(&self) -> Option<usize> {
        Some(self.ready.front()?.0.len())
    }

    pub fn pop(&mut self) -> Option<Frame> {
        self.ready.pop_front()
    }
}
