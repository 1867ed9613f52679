//! A receiver at each level of the API. Only its calls are measured; checking the bytes is not.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rawlane::frames::{self, Filter};
use rawlane::{Backend, Block, Device, KeySetup, Layout, Queue, Receiver, datagrams};

use crate::ffi::Seen;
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
            Box::new(Lending::new(receiver))
        }
        "datagrams" => {
            let builder = datagrams::Receiver::builder(&Device::open("sim0", backend)?);
            let mut receiver = builder
                .queue(queue)
                .key_setup(key_setup)
                .ring(RING)
                .build()?;
            receiver.join(STREAM.parse()?)?;
            Box::new(Lending::new(receiver))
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
            seen: vec![Seen::new(&[]); RING],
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
                    verify(
                        payload,
                        u64::from_be_bytes(key.try_into()?),
                        &mut self.verified,
                    )?;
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
