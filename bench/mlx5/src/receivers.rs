//! A receiver at each level of the API. Only its calls are measured; checking the bytes is not.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rawlane::frames::{self, Filter};
use rawlane::{Block, Device, KeySetup, Queue, Receiver, ReceiverBuilder, datagrams};

use crate::ffi::Seen;
use crate::gate::Gate;
use crate::streams::{KEY_LEN, PAYLOAD_LEN, Stream, byte_of};
use crate::traffic::Loss;
use crate::{BACKUP, Measure, NETWORK_HEADERS, Options, PACKETS_PER_STEP, STREAM};

pub trait Receiving {
    /// Receives all that is waiting.
    fn receive(&mut self, measure: Measure<'_>) -> Result<()>;

    fn hold_threads(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives its own threads the time that they need for so many packets.
    fn await_threads(&mut self, _sent: u64, _is_warm: bool) {}

    /// How many payloads have been copied so far.
    fn copied(&mut self) -> u64 {
        0
    }

    /// How many payloads have come, all of them right.
    fn finish(&mut self, step: extern "C" fn()) -> Result<u64>;
}

/// Gives a builder of any level the case's kind of queue, if it has one.
macro_rules! with_queue {
    ($builder:expr, $queue:expr) => {
        match $queue {
            None => $builder,
            // A UMR request would wait for a step that cannot come. Receiving is the same either way.
            Some(Queue::Interleaved) => $builder.queue(Queue::Interleaved).key_setup(KeySetup::Devx),
            Some(queue) => $builder.queue(queue),
        }
    };
}

fn builder(options: &Options) -> Result<ReceiverBuilder> {
    let builder = Receiver::builder(options.stream.layout()?);
    Ok(match options.has_backup {
        true => builder.backup(BACKUP.parse()?, None),
        false => builder,
    })
}

pub fn open(level: &str, options: &Options) -> Result<Box<dyn Receiving>> {
    let device = || Device::open("sim0", options.backend);
    let mut gate = None;
    let mut gated = |builder| match options.threads {
        1 => builder,
        _ => {
            let (builder, made) = Gate::on(builder);
            gate = Some(made);
            builder
        }
    };
    Ok(match level {
        "blocks" => Box::new(Blocks {
            receiver: with_queue!(gated(builder(options)?), options.queue)
                .backend(options.backend)
                .timestamps(options.timestamps)
                .threads(options.threads)
                // Under valgrind the timer would fire at random, and the count would not repeat.
                .flush_after(Duration::MAX)
                .listen(STREAM.parse()?)?,
            blocks: Vec::with_capacity(4096),
            gate,
            check: BlockCheck {
                stream: options.stream,
                loss: options.loss,
                has_timestamps: options.timestamps,
                first_key: None,
                slots: 0,
                verified: 0,
            },
        }),
        "frames" => {
            let mut receiver =
                with_queue!(frames::Receiver::builder(&device()?), options.queue).build()?;
            receiver.join(Filter::udp(STREAM.parse()?))?;
            Box::new(Lending::new(receiver))
        }
        "datagrams" => {
            let mut receiver =
                with_queue!(datagrams::Receiver::builder(&device()?), options.queue).build()?;
            receiver.join(STREAM.parse()?)?;
            Box::new(Lending::new(receiver))
        }
        _ => bail!("there is no level {level:?}"),
    })
}

/// The nth slot of all blocks must hold the nth data packet's payload, or be empty if that was lost.
struct BlockCheck {
    stream: Stream,
    loss: Loss,
    has_timestamps: bool,
    first_key: Option<u64>,
    slots: u64,
    verified: u64,
}

impl BlockCheck {
    /// With `is_last`, it may end with the slots of a frame's packets that were never sent.
    fn check(&mut self, block: &Block, is_last: bool) -> Result<()> {
        let rows = self.slots / block.sources() as u64;
        let key = *self.first_key.get_or_insert(block.first_key()) + rows * self.stream.key_step;
        ensure!(
            block.first_key() == key,
            "a block starts at key {}, not {key}",
            block.first_key()
        );
        let mut expected = Vec::new();
        for (slot, packet) in (0..block.len()).zip(self.slots..) {
            let Some(payload) = block.packet(slot) else {
                ensure!(
                    is_last || self.loss.takes(packet),
                    "packet {packet} is missing"
                );
                continue;
            };
            self.stream.write_payload(packet, &mut expected);
            ensure!(
                payload == expected && !self.loss.takes(packet),
                "packet {packet} is wrong"
            );
            let has_time = block.timestamps().is_some_and(|times| times[slot] > 0);
            ensure!(
                has_time == self.has_timestamps,
                "packet {packet} has a wrong time"
            );
            self.verified += 1;
        }
        self.slots += block.len() as u64;
        Ok(())
    }
}

struct Blocks {
    receiver: Receiver,
    blocks: Vec<Block>,
    gate: Option<Gate>,
    check: BlockCheck,
}

impl Receiving for Blocks {
    fn await_threads(&mut self, sent: u64, is_warm: bool) {
        let is_learning = sent <= 2048 * self.check.stream.senders;
        if self.check.stream.senders > 1 && !is_warm && (self.gate.is_some() || !is_learning) {
            // The sources' queues are made meanwhile.
            thread::sleep(Duration::from_micros(200 * self.check.stream.senders));
        }
        if let Some(gate) = self.gate.as_mut().filter(|_| is_warm) {
            gate.open();
            while self.receiver.report().received < sent + gate.runts {
                thread::sleep(Duration::from_millis(20));
            }
        }
    }

    fn hold_threads(&mut self) -> Result<()> {
        self.gate.as_mut().map_or(Ok(()), Gate::close)
    }

    fn receive(&mut self, measure: Measure<'_>) -> Result<()> {
        measure(&mut || {
            self.blocks.clear();
            while let Some(block) = self.receiver.recv_timeout(Duration::ZERO)? {
                self.blocks.push(block);
            }
            Ok(())
        })?;
        self.blocks
            .iter()
            .try_for_each(|block| self.check.check(block, false))
    }

    fn copied(&mut self) -> u64 {
        self.receiver.report().copied
    }

    fn finish(&mut self, step: extern "C" fn()) -> Result<u64> {
        self.receiver.stop();
        step();
        self.blocks.clear();
        while !self.receiver.is_finished() {
            match self.receiver.recv_timeout(Duration::from_millis(1))? {
                Some(block) => self.check.check(&block, true)?,
                // A thread closes the sources' queues, and the card has to see that.
                None => step(),
            }
        }
        let (report, check) = (self.receiver.report(), &self.check);
        let counted = (report.outcomes.placed, report.lost);
        ensure!(
            counted == (check.verified, check.slots - check.verified),
            "{report:?} is wrong"
        );
        Ok(check.verified)
    }
}

/// A receiver whose packets are noted as they come, as the peers' are in their arrays.
struct Lending<R> {
    receiver: R,
    seen: Vec<Seen>,
    verified: u64,
}

impl<R> Lending<R> {
    fn new(receiver: R) -> Self {
        Self {
            receiver,
            seen: vec![Seen::new(&[]); PACKETS_PER_STEP],
            verified: 0,
        }
    }
}

/// Measures taking each batch and reading its packets' lengths and states, until none is left.
macro_rules! lending_level {
    ($receiver:ty, $skipped:expr, |$packet:ident| $bytes:expr, $len:expr, $is_good:expr) => {
        impl Receiving for Lending<$receiver> {
            fn receive(&mut self, measure: Measure<'_>) -> Result<()> {
                let mut totals = (0, 0, 0);
                measure(&mut || {
                    let (mut count, mut bytes, mut bad) = (0, 0, 0);
                    while let Some(batch) = self.receiver.recv_timeout(Duration::ZERO)? {
                        for ($packet, seen) in batch.iter().zip(&mut self.seen[count..]) {
                            *seen = Seen::new($bytes);
                            bytes += $len;
                            bad |= u32::from(!$is_good);
                        }
                        count += batch.len();
                    }
                    totals = (count, bytes, bad);
                    Ok(())
                })?;
                let (count, len) = (totals.0, $skipped + KEY_LEN + PAYLOAD_LEN);
                ensure!(totals == (count, count * len, 0));
                for packet in &self.seen[..count] {
                    // SAFETY: the receiver lives, the card has not been stepped since, and each
                    // packet has room for the longest.
                    #[allow(unsafe_code)]
                    let datagram = unsafe { packet.bytes(len) };
                    let (key, payload) = datagram[$skipped..].split_at(KEY_LEN);
                    let key = u64::from_be_bytes(key.try_into()?);
                    ensure!(key == self.verified && payload == [byte_of(key); PAYLOAD_LEN]);
                    self.verified += 1;
                }
                Ok(())
            }

            fn finish(&mut self, _step: extern "C" fn()) -> Result<u64> {
                Ok(self.verified)
            }
        }
    };
}

lending_level!(
    frames::Receiver,
    NETWORK_HEADERS,
    |frame| frame.bytes(),
    frame.wire_len(),
    frame.has_good_checksums()
);
// A damaged datagram is not delivered.
lending_level!(
    datagrams::Receiver,
    0,
    |datagram| datagram.payload(),
    datagram.payload().len(),
    true
);
