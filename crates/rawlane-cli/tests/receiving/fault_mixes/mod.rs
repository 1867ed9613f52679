//! Senders and receivers under random mixes of all the software NIC's faults: no byte is wrong, no
//! packet that the card delivered goes uncounted, and every buffer comes back.
//!
//! `RAWLANE_MIXES=FIRST..END` chooses the seeds.

mod sink;
mod source;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rawlane::{Backend, Device, Error, ErrorKind, KeySetup, Queue, SendFailure};

use crate::common::{in_manual_sim, in_sim, nic};
use crate::kinds::{HANG, KINDS, Kind, VERBS_INTERLEAVED};
use sink::Sink;
use source::Source;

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
    /// Only with the device thread.
    sends_blocks: bool,
    /// Only with the datagram sender.
    overruns: bool,
    /// The summary's names for the faults that are sure to strike.
    certain: Vec<&'static str>,
    len: usize,
    /// Only with blocks.
    is_on_device: bool,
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
        let mut certain = Vec::new();
        for (fault, count, is_on, most) in [
            ("drop", "dropped", 0.6, 0.1),
            ("reorder", "reordered", 0.6, 0.2),
            ("duplicate", "duplicated", 0.6, 0.1),
            ("corrupt", "corrupted", 0.6, 0.1),
            ("delay", "delayed", 0.6, 0.05),
            ("error", "errors", 0.5, 0.01),
            ("flap", "flaps", 0.3, 0.0003),
            ("remove", "removals", 0.15, 0.0002),
        ] {
            if rng.f64() < is_on {
                let share = most / 30_f64.powf(rng.f64());
                options += &format!(" --{fault} {share:.6}");
                certain.extend((share > 0.005).then_some(count));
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
            sends_blocks: rng.f64() < 0.6,
            overruns: rng.f64() < 0.25,
            certain,
            is_on_device: false,
        }
    }
}

static HAS_OVERRUN: AtomicBool = AtomicBool::new(false);

fn has_happened(fault: &str) -> bool {
    match fault {
        "overruns" => HAS_OVERRUN.load(SeqCst),
        _ => nic::count(fault) > 0,
    }
}

/// Lets an error pass only if the NIC has done what causes it. Returns whether the card is gone.
#[track_caller]
fn is_removal(error: Error) -> bool {
    let cause = match error.kind() {
        ErrorKind::Reset if has_happened("overruns") => "overruns",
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

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < 2 * HANG, "it hangs");
    }
}

/// Sends the stream while the sink takes it, and gives the number sent and the keys that never left.
fn send_datagrams(mix: &Mix, sink: &mut Sink, rng: &mut Rng) -> (u64, Vec<u64>) {
    let mut source = Source::new(mix);
    let mut next_overrun = if mix.overruns {
        rng.usize(500..3000)
    } else {
        usize::MAX
    };
    wait_until(|| {
        let before = source.outcomes.len();
        source.turn(rng.u64(1..48));
        if before > next_overrun {
            next_overrun += rng.usize(1500..5000);
            HAS_OVERRUN.store(true, SeqCst);
            nic::fault("cq-overrun");
            sink.sleep();
        }
        if mix.is_manual {
            nic::step();
        } else if source.outcomes.len() == before {
            thread::sleep(Duration::from_micros(50));
        }
        if rng.f64() < 0.8 {
            sink.turn(rng.usize(..4));
        }
        source.is_done()
    });
    let buffers: Vec<_> = std::iter::from_fn(|| source.pool.take()).collect();
    assert_eq!(buffers.len(), BUFFERS);
    let outcomes = || (0..).zip(&source.outcomes);
    let never_left = outcomes().filter(|(_, outcome)| {
        matches!(outcome, Err(SendFailure::Rejected | SendFailure::Flushed))
    });
    let sent = outcomes().filter(|(_, outcome)| outcome.is_ok()).count();
    (sent as u64, never_left.map(|(key, _)| key).collect())
}

fn send_blocks(mix: &Mix, sink: &mut Sink, rng: &mut Rng) -> u64 {
    let sender = source::block_sender(mix);
    thread::scope(|scope| {
        let sending = scope.spawn(|| source::send_blocks(mix, sender));
        wait_until(|| {
            sink.turn(rng.usize(..4));
            thread::sleep(Duration::from_micros(50));
            sending.is_finished()
        });
        sending.join().unwrap()
    })
}

/// What is delayed waits for steps, and what is reordered for 50 ms of silence.
fn drain(sink: &mut Sink) {
    let (mut seen, mut last_news) = (0, Instant::now());
    wait_until(|| {
        let has_waited = last_news.elapsed() > Duration::from_millis(60);
        for _ in 0..30 {
            nic::step();
            sink.turn(0);
        }
        let now = nic::count("received") + nic::count("errors");
        if std::mem::replace(&mut seen, now) != now {
            last_news = Instant::now();
            return false;
        }
        thread::sleep(Duration::from_millis(5));
        has_waited
    });
}

fn run(mix: &Mix, seed: u64) {
    println!("{mix:?}");
    let (mut rng, mut sink) = (Rng::with_seed(seed), Sink::new(mix));
    let (sent, never_left) = match mix.sends_blocks && !mix.is_manual {
        true => (send_blocks(mix, &mut sink, &mut rng), Vec::new()),
        false => send_datagrams(mix, &mut sink, &mut rng),
    };
    drain(&mut sink);
    let undelivered = sink.finish();
    assert!(
        sink.keys
            .iter()
            .all(|key| never_left.binary_search(key).is_err())
    );
    assert!(sent <= nic::count("sent"));
    if has_happened("removals") {
        return;
    }

    let is_lossless = mix.options.contains("--lossless");
    if nic::count("received") > PACKETS / 4 {
        assert!(mix.certain.iter().all(|fault| has_happened(fault)));
    }
    // A ring that lost a buffer with each error would have run dry long before the end. The block
    // sender can outrun a ring this small, and one error costs it all that it has in flight.
    if mix.is_manual || !mix.sends_blocks {
        assert!(sink.keys.iter().any(|&key| key > PACKETS - 2000));
    }
    if is_lossless
        && !["errors", "flaps", "overruns"]
            .into_iter()
            .any(has_happened)
    {
        sink.keys.sort();
        sink.keys.dedup();
        let arrived = PACKETS - nic::count("dropped") - nic::count("corrupted");
        assert_eq!(sent, PACKETS);
        assert!((arrived - undelivered..=arrived).contains(&(sink.keys.len() as u64)));
    }
    // Hardly anything is still locked.
    drop(sink);
    let device = Device::open("sim0", Backend::Verbs).unwrap();
    device.register(vec![0_u8; MEMLOCK - 8192]).unwrap();
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("RAWLANE_MIXES") else {
        return 0..24;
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

/// The first seeds, unless others are chosen.
#[test]
fn nor_in_device_memory() {
    let is_chosen = std::env::var_os("RAWLANE_MIXES").is_some();
    for seed in seeds().take(if is_chosen { usize::MAX } else { 6 }) {
        let mix = Mix {
            // The receiver waits for the card's copies.
            is_manual: false,
            takes_blocks: true,
            sends_blocks: false,
            is_on_device: true,
            ..Mix::new(seed)
        };
        in_sim(&mix.options, || run(&mix, seed));
    }
}
