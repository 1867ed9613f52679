//! Sends a stream and receives it again through the public API, with the software NIC stepped by
//! hand in between. `libmlx5.c` does the same through libmlx5, and `bench/run` measures both.
//!
//! Usage: `rawlane-bench-mlx5 WARM_UP_PACKETS MEASURED_PACKETS LEVEL QUEUE LOSS`

mod ffi;
mod receivers;
mod senders;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rawlane::Layout;

/// The card's own address. Multicast would also go to the second station, which a step cannot hurry.
const STREAM: &str = "udp://192.0.2.1:47000";
const NETWORK_HEADERS: usize = 42;
const KEY_LEN: usize = 8;
const PAYLOAD_LEN: usize = 1024;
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

fn byte_of(key: u64) -> u8 {
    (key % 251) as u8
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [warm_up, measured, level, queue, loss] = &arguments[..] else {
        bail!("usage: rawlane-bench-mlx5 WARM_UP_PACKETS MEASURED_PACKETS LEVEL QUEUE LOSS");
    };
    let (warm_up, measured): (u64, u64) = (warm_up.parse()?, measured.parse()?);
    let step = ffi::manual_step()?;
    let layout = Layout::new(KEY_LEN, "0:u64be".parse()?)?.payload_len(PAYLOAD_LEN);
    let mut receiver = receivers::open(level, queue, layout.clone())?;
    let mut sender = senders::open(level, layout, loss.parse()?)?;

    let (mut sending, mut receiving) = (Meter::new(measured_send), Meter::new(measured_receive));
    for first_key in (0..warm_up + measured).step_by(PACKETS_PER_STEP) {
        let is_warm = first_key >= warm_up;
        sender.send(first_key, &mut |work| sending.run(is_warm, work))?;
        step();
        receiver.receive(&mut |work| receiving.run(is_warm, work))?;
    }
    let (sent, dropped) = sender.finish()?;
    let verified = receiver.finish(step)?;
    let result = serde_json::json!({
        "sent": sent,
        "dropped": dropped,
        "verified": verified,
        "send_ns": sending.spent.as_nanos() as u64,
        "receive_ns": receiving.spent.as_nanos() as u64,
    });
    println!("{result}");
    Ok(())
}
