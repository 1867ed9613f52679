//! A receiver at each level of the API. Only its calls are measured; checking the bytes is not.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rawlane::frames::{self, Filter};
use rawlane::{Backend, Block, Device, KeySetup, Layout, Queue, Receiver, datagrams};

use crate::{KEY_LEN, Measure, NETWORK_HEADERS, PAYLOAD_LEN, STREAM, byte_of};

const RING: usize = 1024;

pub trait Receiving {
    /// Receives all that is waiting.
    fn receive(&mut self, measure: Measure<'_>) -> Result<()>;

    /// How many payloads have come, all of them right.
    fn finish(&mut self, step: extern "C" fn()) -> Result<u64>;
}

pub fn open(level: &str, queue: &str, layout: Layout) -> Result<Box<dyn Receiving>> {
    let (backend, queue) = match queue {
        "plain" => (Backend::Mlx5, Queue::Plain),
        "striding" => (Backend::Mlx5, Queue::Striding),
        "interleaved" => (Backend::Mlx5, Queue::Interleaved),
        "verbs" => (Backend::Verbs, Queue::Plain),
        _ => bail!("there is no queue {queue:?}"),
    };
    // A UMR request would wait for a step that cannot come. Receiving is the same either way.
    let key_setup = KeySetup::Devx;
    Ok(match level {
        "blocks" => Box::new(Blocks {
            receiver: Receiver::builder(layout)
                .backend(backend)
                .queue(queue)
                .key_setup(key_setup)
                .ring(RING)
                // Under valgrind the timer would fire at random, and the count would not repeat.
                .flush_after(Duration::MAX)
                .listen(STREAM.parse()?)?,
            blocks: Vec::with_capacity(64),
            verified: 0,
        }),
        "frames" => {
            let builder = frames::Receiver::builder(&Device::open("sim0", backend)?);
            let mut receiver = builder
                .queue(queue)
                .key_setup(key_setup)
                .ring(RING)
                .build()?;
            receiver.join(Filter::udp(STREAM.parse()?))?;
            Box::new((receiver, 0))
        }
        "datagrams" => {
            let builder = datagrams::Receiver::builder(&Device::open("sim0", backend)?);
            let mut receiver = builder
                .queue(queue)
                .key_setup(key_setup)
                .ring(RING)
                .build()?;
            receiver.join(STREAM.parse()?)?;
            Box::new((receiver, 0))
        }
        _ => bail!("there is no level {level:?}"),
    })
}

/// Checks a payload, and counts it.
fn verify(payload: &[u8], key: u64, verified: &mut u64) -> Result<()> {
    ensure!(payload == [byte_of(key); PAYLOAD_LEN], "key {key} is wrong");
    *verified += 1;
    Ok(())
}

struct Blocks {
    receiver: Receiver,
    blocks: Vec<Block>,
    verified: u64,
}

impl Blocks {
    fn verify(&mut self) -> Result<()> {
        for block in &self.blocks {
            let payloads = (0..block.len()).map(|slot| block.packet(slot));
            for (payload, key) in payloads.zip(block.first_key()..) {
                payload.map_or(Ok(()), |payload| verify(payload, key, &mut self.verified))?;
            }
        }
        Ok(())
    }
}

impl Receiving for Blocks {
    fn receive(&mut self, measure: Measure<'_>) -> Result<()> {
        measure(&mut || {
            self.blocks.clear();
            while let Some(block) = self.receiver.recv_timeout(Duration::ZERO)? {
                self.blocks.push(block);
            }
            Ok(())
        })?;
        self.verify()
    }

    fn finish(&mut self, step: extern "C" fn()) -> Result<u64> {
        self.receiver.stop();
        step();
        self.blocks.clear();
        while let Some(block) = self.receiver.recv()? {
            self.blocks.push(block);
        }
        self.verify().map(|()| self.verified)
    }
}

/// Measures taking each batch and reading its packets' lengths, until none is left.
macro_rules! lending_level {
    ($receiver:ty, |$packet:ident| $datagram:expr) => {
        impl Receiving for ($receiver, u64) {
            fn receive(&mut self, measure: Measure<'_>) -> Result<()> {
                loop {
                    let (mut receiver, mut batch, mut bytes) = (Some(&mut self.0), None, 0);
                    measure(&mut || {
                        if let Some(receiver) = receiver.take() {
                            batch = receiver.recv_timeout(Duration::ZERO)?;
                        }
                        if let Some(batch) = batch {
                            bytes = batch.iter().map(|$packet| $datagram.len()).sum();
                        }
                        Ok(())
                    })?;
                    let Some(batch) = batch else { return Ok(()) };
                    ensure!(bytes == batch.len() * (KEY_LEN + PAYLOAD_LEN));
                    for $packet in batch.iter() {
                        let (key, payload) = $datagram.split_at(KEY_LEN);
                        verify(payload, u64::from_be_bytes(key.try_into()?), &mut self.1)?;
                    }
                }
            }

            fn finish(&mut self, _step: extern "C" fn()) -> Result<u64> {
                Ok(self.1)
            }
        }
    };
}

lending_level!(frames::Receiver, |frame| frame.bytes()[NETWORK_HEADERS..]);
lending_level!(datagrams::Receiver, |datagram| datagram.payload());
