//! The receivers of a mix.

use std::collections::VecDeque;
use std::time::Duration;

use rawlane::datagrams::{self, HeldDatagram};
use rawlane::{Block, Receiver};

use super::{Mix, PACKETS, has_happened, is_removal, key_of, wait_until};
use crate::common::gpu::Gpu;
use crate::common::{datagram, nic, payload};
use crate::kinds::layout;
use crate::traffic::Path;

enum Taker {
    Blocks(Box<Receiver>, VecDeque<Block>),
    Datagrams(Box<datagrams::Receiver>, VecDeque<HeldDatagram>),
}

/// Checks what it gets when it lets go of it, a little later.
pub struct Sink {
    taker: Taker,
    gpu: Option<Gpu>,
    len: usize,
    pub keys: Vec<u64>,
    is_gone: bool,
}

impl Sink {
    pub fn new(mix: &Mix) -> Self {
        let endpoint = Path::unicast(5000).endpoint();
        let gpu = mix.is_on_device.then(|| Gpu::new(6 << 20));
        let taker = if mix.takes_blocks {
            let mut builder = mix.kind.blocks(layout().payload_len(mix.len));
            if let Some(gpu) = &gpu {
                builder = builder.device_memory(gpu.memory(mix.options.contains("--no-roce")));
            }
            Taker::Blocks(Box::new(builder.listen(endpoint).unwrap()), VecDeque::new())
        } else {
            let mut receiver = mix.kind.datagrams().build().unwrap();
            receiver.join(endpoint).unwrap();
            Taker::Datagrams(Box::new(receiver), VecDeque::new())
        };
        Self {
            taker,
            gpu,
            len: mix.len,
            keys: Vec::new(),
            is_gone: false,
        }
    }

    /// Takes all that has come, and holds on to the last few.
    pub fn turn(&mut self, holds: usize) {
        self.take(holds, Duration::ZERO);
    }

    /// One that only polls hears of the card's events a quarter of a second late, which is most of a run.
    pub fn sleep(&mut self) {
        self.take(0, Duration::from_millis(20));
    }

    fn take(&mut self, holds: usize, timeout: Duration) {
        while !self.is_gone {
            let took = match &mut self.taker {
                Taker::Blocks(receiver, held) => (receiver.recv_timeout(timeout))
                    .map(|block| block.map(|block| held.push_back(block))),
                Taker::Datagrams(receiver, held) => (receiver.recv_timeout(timeout)).map(|batch| {
                    batch.map(|batch| held.extend(batch.iter().map(|one| one.hold())))
                }),
            };
            match took {
                Ok(Some(())) => self.release(holds),
                Ok(None) => break,
                Err(error) => self.is_gone = is_removal(error),
            }
        }
        self.release(holds);
    }

    fn release(&mut self, holds: usize) {
        match &mut self.taker {
            Taker::Blocks(_, held) => {
                for block in held.drain(..held.len().saturating_sub(holds)) {
                    let on_device = self.gpu.as_ref().map(|gpu| gpu.payload(&block));
                    let bytes = on_device.as_deref().unwrap_or(block.payload());
                    let slots = bytes.chunks(self.len).zip(block.present());
                    for ((bytes, &is_present), key) in slots.zip(block.first_key()..) {
                        let expected = if is_present {
                            payload(key, self.len)
                        } else {
                            vec![0; self.len]
                        };
                        assert!(bytes == expected, "key {key}, present: {is_present}");
                        self.keys.extend(is_present.then_some(key));
                    }
                }
            }
            Taker::Datagrams(_, held) => {
                for one in held.drain(..held.len().saturating_sub(holds)) {
                    let key = key_of(one.payload());
                    assert!(one.payload() == datagram(key, self.len), "key {key}");
                    self.keys.push(key);
                }
            }
        }
    }

    /// Ends the stream, and checks the receiver's account against the card's. Gives the number of
    /// packets that it took for sound and did not deliver.
    pub fn finish(&mut self) -> u64 {
        if let Taker::Blocks(receiver, _) = &mut self.taker {
            receiver.stop();
        }
        wait_until(|| {
            self.turn(0);
            !matches!(&self.taker, Taker::Blocks(receiver, _) if !receiver.is_finished() && !self.is_gone)
        });
        let (counted, delivered, malformed, undelivered) = match &mut self.taker {
            Taker::Blocks(receiver, _) => {
                let report = receiver.report();
                println!("{:?} {:?}", report.outcomes, report.warnings);
                let outcomes = &report.outcomes;
                assert!(self.keys.is_sorted_by(|a, b| a < b));
                assert_eq!((outcomes.overrun, report.restarts), (0, 0));
                let span = self.keys.last().map_or(0, |last| last + 1 - self.keys[0]);
                assert!((span..=PACKETS).contains(&(outcomes.placed + report.lost)));
                let undelivered = outcomes.late + outcomes.stray;
                (
                    report.received,
                    outcomes.placed,
                    outcomes.malformed,
                    undelivered,
                )
            }
            Taker::Datagrams(receiver, _) => {
                let counts = receiver.counts();
                println!("{counts:?}");
                (
                    counts.delivered + counts.malformed + counts.purged,
                    counts.delivered,
                    counts.malformed,
                    counts.purged,
                )
            }
        };
        // A removed card cannot finish the last blocks in device memory, as its error has said.
        let withheld = delivered - self.keys.len() as u64;
        assert!(withheld == 0 || self.gpu.is_some() && self.is_gone);
        assert!(malformed <= nic::count("corrupted"));
        // A dead CQ takes no more completions, and a removed card keeps those that it has delayed.
        let unreported = nic::count("received") - counted;
        assert!(
            unreported == 0
                || has_happened("overruns")
                || has_happened("removals") && has_happened("delayed"),
            "{unreported}"
        );
        undelivered
    }
}
