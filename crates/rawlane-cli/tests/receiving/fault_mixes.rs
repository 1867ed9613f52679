//! Senders and receivers under random mixes of all the software NIC's faults: no byte is wrong, no
//! packet that the card delivered goes uncounted, and every buffer comes back.
//!
//! `RAWLANE_MIXES=FIRST..END` chooses the seeds.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rawlane::datagrams::{self, Destination, HeldDatagram};
use rawlane::{
    Backend, Block, Buffer, Device, Error, ErrorKind, KeySetup, Pool, Queue, Receiver, SendFailure,
};

use crate::common::{datagram, in_manual_sim, in_sim, nic, payload};
use crate::kinds::{HANG, KINDS, Kind, VERBS_INTERLEAVED, layout};
use crate::traffic::Path;

const PACKETS: u64 = 20_000;
const BUFFERS: usize = 96;
const MEMLOCK: usize = 24 << 20;

#[derive(Debug)]
struct Mix {
    options: String,
    is_manual: bool,
    kind: Kind,
    sender: Backend,
    takes_blocks: bool,
    len: usize,
}

impl Mix {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let kinds: Vec<_> = KINDS.into_iter().chain([VERBS_INTERLEAVED]).collect();
        let kind = kinds[seed as usize % kinds.len()];
        let cards = ["cx4", "cx5", "cx7"]
            .into_iter()
            .filter(|card| kind.refusal(card).is_none());
        let card = rng.choice(cards.collect::<Vec<_>>()).unwrap();
        let mut options = format!("--summary --seed {seed} --nic {card} --memlock {MEMLOCK}");
        for (fault, is_on, most) in [
            ("drop", 0.6, 0.1),
            ("reorder", 0.6, 0.2),
            ("duplicate", 0.6, 0.1),
            ("corrupt", 0.6, 0.1),
            ("delay", 0.6, 0.05),
            ("error", 0.5, 0.01),
            ("flap", 0.3, 0.0003),
            ("remove", 0.15, 0.0002),
        ] {
            if rng.f64() < is_on {
                options += &format!(" --{fault} {:.6}", most / 30_f64.powf(rng.f64()));
            }
        }
        for (option, is_on) in [
            ("--lossless", 0.7),
            ("--without checksums", 0.25),
            ("--without compression,empw,rate-limits", 0.25),
            ("--wrap-cqe-blocks", 0.5),
        ] {
            if rng.f64() < is_on {
                options += &format!(" {option}");
            }
        }
        if kind.queue == Queue::Plain && rng.bool() {
            options += " --no-devx --no-roce --without striding,indirect-keys";
        }
        Self {
            options,
            // A receiver waits for its UMR, so somebody else must be stepping.
            is_manual: rng.f64() < 0.7
                && (kind.queue, kind.setup) != (Queue::Interleaved, KeySetup::Umr),
            kind,
            sender: rng.choice([Backend::Mlx5, Backend::Verbs]).unwrap(),
            takes_blocks: rng.f64() < 0.6,
            len: rng.usize(1..1500),
        }
    }
}

fn has_happened(fault: &str) -> bool {
    nic::count(fault) > 0
}

/// Lets an error pass only if the NIC has done what causes it. Returns whether the card is gone.
#[track_caller]
fn is_removal(error: Error) -> bool {
    let cause = match error.kind() {
        ErrorKind::Reset => "errors",
        ErrorKind::LinkDown => "flaps",
        _ => "removals",
    };
    assert!(has_happened(cause), "{error:?}");
    cause == "removals"
}

fn key_of(datagram: &[u8]) -> u64 {
    u64::from_be_bytes(*datagram.first_chunk().unwrap())
}

struct Source {
    sender: datagrams::Sender<Buffer>,
    pool: Pool,
    destination: Destination,
    len: usize,
    next: u64,
    /// What became of each key that has come back.
    outcomes: Vec<Result<(), SendFailure>>,
    is_gone: bool,
}

impl Source {
    fn new(mix: &Mix) -> Self {
        let device = Device::open("sim0", mix.sender).unwrap();
        let mut sender = datagrams::Sender::builder(&device)
            .depth(64)
            .build()
            .unwrap();
        Self {
            destination: sender.resolve(Path::unicast(5000).destination).unwrap(),
            pool: device.pool(BUFFERS, 8 + mix.len).unwrap(),
            len: mix.len,
            next: 0,
            outcomes: Vec::new(),
            is_gone: false,
            sender,
        }
    }

    fn turn(&mut self, burst_len: u64) {
        let keys = self.next..PACKETS.min(self.next + burst_len);
        let filled = keys.map_while(|key| {
            let mut buffer = self.pool.take()?;
            buffer.copy_from_slice(&datagram(key, self.len));
            Some(buffer)
        });
        let mut burst: Vec<_> = filled.collect();
        match self.sender.send(&mut burst, &self.destination) {
            Ok(taken) => self.next += taken as u64,
            Err(error) => self.is_gone |= is_removal(error),
        }
        let reaped = self.sender.reap(|mut buffer, outcome| {
            assert_eq!(key_of(&buffer), self.outcomes.len() as u64);
            self.outcomes.push(outcome);
            // If the card still reads it, the receiver will see this.
            buffer.fill(0xee);
        });
        self.is_gone |= reaped.is_err_and(is_removal);
    }

    fn is_done(&self) -> bool {
        self.outcomes.len() as u64 == self.next && (self.is_gone || self.next == PACKETS)
    }
}

enum Taker {
    Blocks(Box<Receiver>, VecDeque<Block>),
    Datagrams(Box<datagrams::Receiver>, VecDeque<HeldDatagram>),
}

/// Checks what it gets when it lets go of it, a little later.
struct Sink {
    taker: Taker,
    len: usize,
    keys: Vec<u64>,
    is_gone: bool,
}

impl Sink {
    fn new(mix: &Mix) -> Self {
        let endpoint = Path::unicast(5000).endpoint();
        let taker = if mix.takes_blocks {
            let builder = mix.kind.blocks(layout().payload_len(mix.len));
            Taker::Blocks(Box::new(builder.listen(endpoint).unwrap()), VecDeque::new())
        } else {
            let mut receiver = mix.kind.datagrams().build().unwrap();
            receiver.join(endpoint).unwrap();
            Taker::Datagrams(Box::new(receiver), VecDeque::new())
        };
        Self {
            taker,
            len: mix.len,
            keys: Vec::new(),
            is_gone: false,
        }
    }

    /// Takes all that has come, and holds on to the last few.
    fn turn(&mut self, holds: usize) {
        while !self.is_gone {
            let took = match &mut self.taker {
                Taker::Blocks(receiver, held) => (receiver.recv_timeout(Duration::ZERO))
                    .map(|block| block.map(|block| held.push_back(block))),
                Taker::Datagrams(receiver, held) => {
                    (receiver.recv_timeout(Duration::ZERO)).map(|batch| {
                        batch.map(|batch| held.extend(batch.iter().map(|one| one.hold())))
                    })
                }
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
                    let slots = block.payload().chunks(self.len).zip(block.present());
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
    fn finish(&mut self) -> u64 {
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
        assert_eq!(delivered, self.keys.len() as u64);
        assert!(malformed <= nic::count("corrupted"));
        // A card that is removed takes its delayed completions with it.
        let unreported = nic::count("received") - counted;
        assert!(
            unreported == 0 || has_happened("removals") && has_happened("delayed"),
            "{unreported}"
        );
        undelivered
    }
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < 2 * HANG, "it hangs");
    }
}

fn run(mix: &Mix, seed: u64) {
    println!("{mix:?}");
    let mut rng = Rng::with_seed(seed);
    let (mut sink, mut source) = (Sink::new(mix), Source::new(mix));
    wait_until(|| {
        let before = source.outcomes.len();
        source.turn(rng.u64(1..48));
        if mix.is_manual {
            nic::step();
        } else if source.outcomes.len() == before {
            std::thread::sleep(Duration::from_micros(50));
        }
        if rng.f64() < 0.8 {
            sink.turn(rng.usize(..4));
        }
        source.is_done()
    });
    // What is delayed waits for steps, and what is reordered for 50 ms of silence.
    let (mut seen, mut quiet_rounds) = (0, 0);
    wait_until(|| {
        (0..30).for_each(|_| nic::step());
        sink.turn(0);
        std::thread::sleep(Duration::from_millis(30));
        let now = nic::count("received") + nic::count("errors");
        quiet_rounds = if std::mem::replace(&mut seen, now) == now {
            quiet_rounds + 1
        } else {
            0
        };
        quiet_rounds == 3
    });
    let undelivered = sink.finish();

    let outcomes = &source.outcomes;
    let never_left = [Err(SendFailure::Rejected), Err(SendFailure::Flushed)];
    assert!(
        sink.keys
            .iter()
            .all(|&key| !never_left.contains(&outcomes[key as usize]))
    );
    let sent = outcomes.iter().filter(|outcome| outcome.is_ok()).count() as u64;
    assert!(sent <= nic::count("sent"));
    let buffers: Vec<_> = std::iter::from_fn(|| source.pool.take()).collect();
    assert_eq!(buffers.len(), BUFFERS);
    if has_happened("removals") {
        return;
    }

    // A ring that lost a buffer with each error would have run dry long before the end.
    assert!(sink.keys.iter().any(|&key| key > PACKETS - 2000));
    if mix.options.contains("--lossless") && !has_happened("errors") && !has_happened("flaps") {
        sink.keys.sort();
        sink.keys.dedup();
        let arrived = PACKETS - nic::count("dropped") - nic::count("corrupted");
        assert_eq!(sent, PACKETS);
        assert!((arrived - undelivered..=arrived).contains(&(sink.keys.len() as u64)));
    }
    // Hardly anything is still locked.
    drop((buffers, source, sink));
    let device = Device::open("sim0", Backend::Verbs).unwrap();
    device.register(vec![0_u8; MEMLOCK - 8192]).unwrap();
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("RAWLANE_MIXES") else {
        return 0..18;
    };
    let (first, end) = text.split_once("..").expect("RAWLANE_MIXES is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_byte_is_wrong_and_no_buffer_lost() {
    for seed in seeds() {
        let mix = Mix::new(seed);
        match mix.is_manual {
            true => in_manual_sim(&mix.options, || run(&mix, seed)),
            false => in_sim(&mix.options, || run(&mix, seed)),
        }
    }
}
