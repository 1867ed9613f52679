//! Sends a stream and receives it again through the public API, with the software NIC stepped by
//! hand in between. `libmlx5.c` does the same through libmlx5, and `bench/run` measures both.
//!
//! ```text
//! rawlane-bench-mlx5 COUNTING_LIBRARY WARM_UP_PACKETS MEASURED_PACKETS send|receive LEVEL [OPTION...]
//! rawlane-bench-mlx5 COUNTING_LIBRARY WARM_UP_PACKETS MEASURED_PACKETS latency messages|return|block
//! rawlane-bench-mlx5 print STREAM PACKETS
//! ```
//!
//! The options are `stream=NAME`, `queue=KIND`, `lose=ONE_IN`, `backup` and `timestamps`; and after the stream,
//! `senders=N`, `waiting=PACKETS_OF_EACH` and `threads=N`.

mod ffi;
mod gate;
mod latency;
mod receivers;
mod senders;
mod streams;
mod traffic;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rawlane::{Backend, Queue};

use crate::streams::Stream;
use crate::traffic::{Loss, Traffic};

/// The card's own address. Multicast would also go to the second station, which a step cannot hurry.
const STREAM: &str = "udp://192.0.2.1:47000";
const BACKUP: &str = "udp://192.0.2.1:47001";
const NETWORK_HEADERS: usize = 42;
const PACKETS_PER_STEP: usize = 256;

type Work<'a> = &'a mut dyn FnMut() -> Result<()>;
type Measure<'a> = &'a mut dyn FnMut(Work<'_>) -> Result<()>;

// callgrind counts what runs inside these two. Their bodies differ, or they would be merged.
#[inline(never)]
fn measured_send(work: Work<'_>) -> Result<()> {
    black_box((work(), "send")).0
}

#[inline(never)]
fn measured_receive(work: Work<'_>) -> Result<()> {
    black_box((work(), "receive")).0
}

struct Meter {
    measured: fn(Work<'_>) -> Result<()>,
    spent: Duration,
}

impl Meter {
    fn new(measured: fn(Work<'_>) -> Result<()>) -> Self {
        let spent = Duration::ZERO;
        Self { measured, spent }
    }

    fn run(&mut self, is_warm: bool, work: Work<'_>) -> Result<()> {
        if !is_warm {
            return work();
        }
        let start = Instant::now();
        let result = (self.measured)(work);
        self.spent += start.elapsed();
        result
    }
}

/// Where a case departs from a plain key, no loss and rawlane's defaults.
struct Options {
    stream: Stream,
    loss: Loss,
    backend: Backend,
    queue: Option<Queue>,
    timestamps: bool,
    has_backup: bool,
    /// How many packets of each sender wait when the receiver is called, if that is over a step's.
    waiting: u64,
    threads: usize,
}

impl Options {
    fn parse(words: &[&str]) -> Result<Self> {
        let mut options = Self {
            stream: Stream::named("plain")?,
            loss: Loss(None),
            backend: Backend::Mlx5,
            queue: None,
            timestamps: false,
            waiting: 64,
            has_backup: false,
            threads: 1,
        };
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("stream", name) => options.stream = Stream::named(name)?,
                ("lose", one_in) => options.loss = Loss(Some(one_in.parse()?)),
                ("queue", "striding") => options.queue = Some(Queue::Striding),
                ("queue", "interleaved") => options.queue = Some(Queue::Interleaved),
                ("queue", "verbs") => options.backend = Backend::Verbs,
                ("senders", count) => options.stream.senders = count.parse()?,
                ("waiting", packets) => options.waiting = packets.parse()?,
                ("threads", count) => options.threads = count.parse()?,
                ("backup", "") => options.has_backup = true,
                ("timestamps", "") => options.timestamps = true,
                _ => bail!("there is no option {word:?}"),
            }
        }
        Ok(options)
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["print", stream, packets] => traffic::print(Stream::named(stream)?, packets.parse()?),
        [counting, warm_up, measured, "latency", until] => {
            let packets = (warm_up.parse()?, measured.parse()?);
            latency::run(counting, packets, latency::Until::named(until)?)
        }
        [counting, warm_up, measured, side, level, ref options @ ..] => {
            let packets = (warm_up.parse()?, measured.parse()?);
            run(counting, packets, side, level, &Options::parse(options)?)
        }
        _ => bail!("the arguments are at the top of bench/mlx5/src/main.rs"),
    }
}

fn run(
    counting: &str,
    (warm_up, measured): (u64, u64),
    side: &str,
    level: &str,
    options: &Options,
) -> Result<()> {
    let step = ffi::manual_step()?;
    let mut receiver = receivers::open(level, options)?;
    let mut sender = match side {
        "send" => senders::open(level, options.stream)?,
        "receive" => Box::new(Traffic::new(
            options.stream,
            options.loss,
            options.has_backup,
        )?),
        _ => bail!("there is no side {side:?}"),
    };

    let (mut sending, mut receiving) = (Meter::new(measured_send), Meter::new(measured_receive));
    let mut copied_while_warming = 0;
    for first in (0..warm_up + measured).step_by(PACKETS_PER_STEP) {
        if first == warm_up {
            copied_while_warming = receiver.copied();
            ffi::counting_function(counting, "start_counting")?();
        }
        let is_warm = first >= warm_up;
        let round = options.waiting * options.stream.senders;
        if is_warm && first.is_multiple_of(round) {
            receiver.hold_threads()?;
        }
        sender.send(first, &mut |work| sending.run(is_warm, work))?;
        step();
        let sent = first + PACKETS_PER_STEP as u64;
        if sent.is_multiple_of(round) {
            receiver.await_threads(sent, is_warm);
        }
        // Until the sources have their queues, the shared one would not hold a round.
        if sent.is_multiple_of(round) || sent + 2 * round <= warm_up {
            // A call with no time-out takes one turn, which a round of many senders outlasts.
            let calls = if sent.is_multiple_of(round) {
                options.stream.senders.div_ceil(16)
            } else {
                1
            };
            for _ in 0..calls {
                receiver.receive(&mut |work| receiving.run(is_warm, work))?;
            }
        }
    }
    ffi::counting_function(counting, "stop_counting")?();
    let copied = receiver.copied() - copied_while_warming;
    let (sent, dropped) = sender.finish()?;
    let verified = receiver.finish(step)?;
    let result = serde_json::json!({
        "sent": sent,
        "dropped": dropped,
        "verified": verified,
        "copied": copied,
        "send_ns": sending.spent.as_nanos() as u64,
        "receive_ns": receiving.spent.as_nanos() as u64,
    });
    println!("{result}");
    Ok(())
}
