//! Checks of receive queues and their completions. Plain verbs sends.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use rawlane::frames::{self, Frame};
use rawlane::{Backend, KeySetup, Pattern, Queue};

use super::rig::{BURST, Trial, bursts, filled, is_due};
use super::traffic::{IP_CHECKSUM, MIN_FRAME_LEN, UDP_CHECKSUM, compare, mixed_len};

/// Enough for every ring to go round more than twice.
const FRAMES: usize = 1000;
pub const PAST_16_BITS: usize = 66_000;
pub const NO_DROP_COUNTER: &str = "the port has no out_of_buffer counter that counts";
const LONG_BURST: usize = 2048;
const LONG_BURSTS: usize = 4;
pub const NOT_COMPRESSED: &str = "the card compressed no completion, so that stays untried";

fn exchange(
    trial: &Trial,
    builder: frames::ReceiverBuilder,
    count: usize,
    len_of: impl Fn(usize) -> usize,
) -> Result<()> {
    let mut receiver = builder.build()?;
    let (flow, _) = trial.port.join(&mut receiver)?;
    let mut feeder = trial.reference_sender()?;
    bursts(count, |number| flow.frame(number, len_of(number))).try_for_each(|burst| {
        feeder.send(&burst)?;
        trial.port.expect(&mut receiver, &burst)
    })
}

fn mixed_lengths(trial: &Trial, builder: frames::ReceiverBuilder, count: usize) -> Result<String> {
    exchange(trial, builder, count, |number| trial.port.mixed_len(number))?;
    let longest = trial.port.longest_frame();
    Ok(format!(
        "{count} frames of {MIN_FRAME_LEN} to {longest} bytes"
    ))
}

pub fn plain(trial: &Trial) -> Result<String> {
    mixed_lengths(trial, trial.tested_receiver()?, FRAMES)
}

pub fn wide_completions(trial: &Trial) -> Result<String> {
    mixed_lengths(trial, trial.tested_receiver()?.wide_completions(), FRAMES)
}

/// Its completion queue has an entry for each stride, so it takes more frames to go round.
pub fn striding(trial: &Trial) -> Result<String> {
    let builder = trial.tested_receiver()?;
    mixed_lengths(trial, builder.queue(trial.queue(Queue::Striding)), 5000)
}

pub fn wrap(trial: &Trial) -> Result<String> {
    exchange(trial, trial.tested_receiver()?, PAST_16_BITS, |_| 64)?;
    Ok(format!("{PAST_16_BITS} frames, past the 16-bit counters"))
}

/// Gives how many of the frames' completions were compressed. A card compresses when it falls
/// behind, so each burst goes to it with one doorbell.
fn long_bursts(trial: &Trial) -> Result<u64> {
    let port = trial.port;
    let builder = trial.tested_receiver()?.ring(2 * LONG_BURST);
    let mut receiver = builder.max_frame_len(128).build()?;
    let (flow, _) = port.join(&mut receiver)?;
    let device = trial.reference()?;
    let mut sender = frames::Sender::builder(&device).depth(LONG_BURST).build()?;
    let mut pool = device.pool(LONG_BURST, 128)?;
    for first in (0..LONG_BURSTS).map(|round| round * LONG_BURST) {
        let frame = |number| flow.frame(number, MIN_FRAME_LEN + number % 61);
        let burst: Vec<_> = (first..first + LONG_BURST).map(frame).collect();
        let buffers = burst.iter().map(|frame| filled(&mut pool, frame));
        port.count_sent(sender.send(&mut buffers.collect::<Result<_>>()?)?);
        port.flush(&mut sender)?;
        port.expect(&mut receiver, &burst)?;
    }
    let compressed = receiver.counts().compressed;
    port.compressed.fetch_add(compressed, Relaxed);
    Ok(compressed)
}

pub fn long_burst(trial: &Trial) -> Result<String> {
    long_bursts(trial)?;
    Ok(format!("{LONG_BURSTS} bursts of {LONG_BURST} frames"))
}

/// Plain verbs never asks for it, and only takes the same traffic.
pub fn compression(trial: &Trial) -> Result<String> {
    let (compressed, all) = (long_bursts(trial)?, LONG_BURSTS * LONG_BURST);
    ensure!(
        compressed > 0 || trial.backend != Backend::Mlx5,
        NOT_COMPRESSED
    );
    Ok(format!("{compressed} of {all} completions were compressed"))
}

pub fn checksum_status(trial: &Trial) -> Result<String> {
    let port = trial.port;
    let mut receiver = trial.tested_receiver()?.build()?;
    let (flow, _) = port.join(&mut receiver)?;
    let mut burst: Vec<_> = (0..30).map(|n| flow.frame(n, port.mixed_len(n))).collect();
    for three in burst.chunks_mut(3) {
        three[1][IP_CHECKSUM] ^= 1;
        // To another value, and never to 0, which means that there is no checksum.
        three[2][UDP_CHECKSUM] = 1 + u8::from(three[2][UDP_CHECKSUM] == 1);
    }
    trial.reference_sender()?.send(&burst)?;
    port.receive(&mut receiver, burst.len(), |index, _, frame| {
        is_due(frame.bytes(), &burst, index)?;
        match (index % 3, frame.has_good_checksums()) {
            (0, false) => bail!("the card does not vouch for good checksums"),
            (1, true) => bail!("the card vouches for a wrong IP checksum"),
            (2, true) => bail!("the card vouches for a wrong UDP checksum"),
            _ => Ok(()),
        }
    })?;
    Ok("good ones, and wrong ones of IP and of UDP".into())
}

pub fn long_frames(trial: &Trial) -> Result<String> {
    const ROOM: usize = 256;
    let mut receiver = trial.tested_receiver()?.max_frame_len(ROOM).build()?;
    let (flow, _) = trial.port.join(&mut receiver)?;
    let lens = [ROOM, ROOM + 1, 100, 1000, 1000, 200];
    let mut burst: Vec<_> = (0..lens.len()).map(|n| flow.frame(n, lens[n])).collect();
    trial.reference_sender()?.send(&burst)?;
    burst.retain(|frame| frame.len() <= ROOM);
    trial.port.expect(&mut receiver, &burst)?;
    let (counted, due) = (receiver.counts().too_long, lens.len() - burst.len());
    ensure!(
        counted == due as u64,
        "{counted} frames were counted as too long, not {due}"
    );
    Ok("each is counted, and the queue goes on".into())
}

/// Two patterns in turn, so that a key is also invalidated and set up again.
pub fn patterns(trial: &Trial, queue: Queue, setup: KeySetup) -> Result<String> {
    const LONGEST: usize = 512;
    let (port, queue) = (trial.port, trial.queue(queue));
    let builder = trial.tested_receiver()?.queue(queue).key_setup(setup);
    let patterns = [
        vec![(1, 42), (0, 256)],
        vec![(2, 42), (0, 64), (1, 31), (0, 64), (1, 33), (2, 1)],
    ];
    let first = Pattern::new(patterns[0].clone())?;
    let mut receiver = builder.max_frame_len(LONGEST).pattern(first).build()?;
    let (flow, _) = port.join(&mut receiver)?;
    let mut feeder = trial.reference_sender()?;
    // A striding ring holds 2,048 of these.
    let count = if queue == Queue::Striding { 2500 } else { 500 };
    for (turn, pieces) in patterns.iter().enumerate() {
        if turn > 0 {
            receiver.set_pattern(Pattern::new(pieces.clone())?)?;
        }
        for burst in bursts(count, |n| flow.frame(n, mixed_len(n, 60, LONGEST))) {
            feeder.send(&burst)?;
            port.receive(&mut receiver, burst.len(), |index, _, frame| {
                is_due(&joined(frame, pieces)?, &burst, index)
            })?;
        }
    }
    Ok("frames dealt out to arrays, by two patterns in turn".into())
}

/// The frame that a pattern has dealt out.
fn joined(frame: Frame, pieces: &[(usize, usize)]) -> Result<Vec<u8>> {
    let mut rows: Vec<_> = (0..).map_while(|array| frame.row(array)).collect();
    let mut bytes = Vec::new();
    for &(array, len) in pieces {
        let piece = rows.get_mut(array).and_then(|row| row.split_off(..len));
        bytes.extend(piece.context("a row is too short")?);
    }
    bytes.extend(frame.bytes());
    let padding = bytes.split_off(frame.wire_len().min(bytes.len()));
    let what = || "what follows a short frame".into();
    compare(what, &padding, &vec![0; padding.len()])?;
    Ok(bytes)
}

pub fn wake_up(trial: &Trial) -> Result<String> {
    /// Past the 2-bit sequence number of events.
    const ROUNDS: usize = 6;
    let port = trial.port;
    let mut receiver = trial.tested_receiver()?.build()?;
    let (flow, _) = port.join(&mut receiver)?;
    let mut feeder = trial.reference_sender()?;
    for round in 0..ROUNDS {
        let burst = [flow.frame(round, 64)];
        let (received, sent) = thread::scope(|scope| {
            let sending = thread::Builder::new().spawn_scoped(scope, || {
                thread::sleep(Duration::from_millis(10));
                feeder.send(&burst)
            });
            sending.map(|sending| (port.expect(&mut receiver, &burst), sending.join()))
        })?;
        sent.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        received?;
    }
    Ok(format!("{ROUNDS} events, each for a sleeping receiver"))
}

/// The card's clock need not be set, so this checks only its pace.
pub fn timestamps(trial: &Trial) -> Result<String> {
    let port = trial.port;
    let mut receiver = trial.tested_receiver()?.timestamps(true).build()?;
    let (flow, _) = port.join(&mut receiver)?;
    let mut feeder = trial.reference_sender()?;
    let mut stamp = |number| -> Result<_> {
        let (before, mut time) = (Instant::now(), None);
        feeder.send(&[flow.frame(number, 64)])?;
        port.receive(&mut receiver, 1, |_, _, frame| {
            time = frame.timestamp();
            Ok(())
        })?;
        let time = time.context("a frame has no timestamp")?;
        Ok((before, time, Instant::now()))
    };
    let first = stamp(0)?;
    thread::sleep(Duration::from_millis(100));
    let second = stamp(1)?;
    let apart = seconds_between(first.1, second.1);
    let [least, most] = [second.0 - first.2, second.2 - first.0].map(|time| time.as_secs_f64());
    ensure!(
        (least * 0.99..=most * 1.01).contains(&apart),
        "frames that came {least:.4} to {most:.4} s apart are stamped {apart:.4} s apart"
    );
    let offset = seconds_between(SystemTime::now(), second.1);
    Ok(format!(
        "they keep pace with the system's clock, at an offset of {offset:+.3} s"
    ))
}

fn seconds_between(earlier: SystemTime, later: SystemTime) -> f64 {
    match later.duration_since(earlier) {
        Ok(time) => time.as_secs_f64(),
        Err(backwards) => -backwards.duration().as_secs_f64(),
    }
}

/// Sends more than the ring holds. The counter is the whole port's, so it may say more.
pub fn drop_counter(trial: &Trial) -> Result<String> {
    let (port, device) = (trial.port, trial.tested()?);
    let mut receiver = frames::Receiver::builder(&device).ring(16).build()?;
    let (flow, _) = port.join(&mut receiver)?;
    let mut feeder = trial.reference_sender()?;
    let burst: Vec<_> = (0..BURST).map(|number| flow.frame(number, 64)).collect();
    feeder.post(&burst)?;
    thread::sleep(Duration::from_millis(50));
    let start = Instant::now();
    loop {
        receiver.recv_timeout(Duration::from_millis(5))?;
        let received = receiver.counts().delivered;
        let dropped = (device.host_drops()).context(NO_DROP_COUNTER)?;
        let account = format!("of {BURST} frames, {received} came and {dropped} count as dropped");
        if received + dropped >= BURST as u64 {
            port.flush(&mut feeder.sender)?;
            return Ok(account);
        }
        ensure!(start.elapsed() < port.patience, account);
    }
}
