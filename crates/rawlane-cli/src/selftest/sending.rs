//! Checks of send queues. Plain verbs receives.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use rawlane::frames::{self, SenderBuilder};
use rawlane::{Buffer, Pieces};

use super::receiving::PAST_16_BITS;
use super::rig::{BURST, Feeder, Trial, bursts, filled};
use super::traffic::{IP_CHECKSUM, MIN_FRAME_LEN, UDP_CHECKSUM, mixed_len};

const FRAMES: usize = 1000;

/// `prepare` turns each frame that is to arrive into the one that is sent.
fn exchange(
    trial: &Trial,
    options: impl FnOnce(SenderBuilder) -> SenderBuilder,
    count: usize,
    len_of: impl Fn(usize) -> usize,
    prepare: impl Fn(&mut Vec<u8>),
) -> Result<()> {
    let (mut receiver, flow) = trial.reference_receiver()?;
    let mut feeder = Feeder::new(trial.port, &trial.tested()?, options)?;
    bursts(count, |number| flow.frame(number, len_of(number))).try_for_each(|burst| {
        let mut sent = burst.clone();
        sent.iter_mut().for_each(&prepare);
        feeder.send(&sent)?;
        trial.port.expect(&mut receiver, &burst)
    })
}

pub fn plain(trial: &Trial) -> Result<String> {
    let (len_of, longest) = (|n| trial.port.mixed_len(n), trial.port.longest_frame());
    exchange(trial, |builder| builder, FRAMES, len_of, |_| {})?;
    Ok(format!(
        "{FRAMES} frames of {MIN_FRAME_LEN} to {longest} bytes"
    ))
}

/// In two pieces, as whole frames would share descriptors, and so use fewer of them.
pub fn wrap(trial: &Trial) -> Result<String> {
    exchange_parts(trial, PAST_16_BITS, |_| 64, |_| 2)?;
    Ok(format!("{PAST_16_BITS} frames, past the 16-bit counters"))
}

pub fn checksums(trial: &Trial) -> Result<String> {
    let blank = |frame: &mut Vec<u8>| {
        frame[IP_CHECKSUM..][..2].fill(0);
        frame[UDP_CHECKSUM..][..2].fill(0);
    };
    let len_of = |number| trial.port.mixed_len(number);
    exchange(trial, SenderBuilder::fill_checksums, 200, len_of, blank)?;
    Ok("the card fills in those of IP and UDP".into())
}

struct Parts(Vec<Buffer>);

impl Pieces for Parts {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|part| &**part)
    }
}

/// With 8, the descriptors' sizes would add up to a divisor of the ring's, and none would wrap.
const MOST_PARTS: usize = 7;
const LONGEST_IN_PARTS: usize = 512;

/// Descriptors of one to three blocks, so that some wrap round the ring's end.
pub fn gather(trial: &Trial) -> Result<String> {
    let len_of = |number| mixed_len(number, 60, LONGEST_IN_PARTS);
    exchange_parts(trial, FRAMES, len_of, |index| 1 + index % MOST_PARTS)?;
    Ok(format!("up to {MOST_PARTS} pieces a frame, under two keys"))
}

/// `parts_of` is asked of each frame's place in its burst.
fn exchange_parts(
    trial: &Trial,
    count: usize,
    len_of: impl Fn(usize) -> usize,
    parts_of: impl Fn(usize) -> usize,
) -> Result<()> {
    let (port, device) = (trial.port, trial.tested()?);
    let (mut receiver, flow) = trial.reference_receiver()?;
    let builder = frames::Sender::builder(&device).depth(BURST);
    let mut sender = builder.max_pieces(MOST_PARTS).build()?;
    let pool = || device.pool(BURST * MOST_PARTS, LONGEST_IN_PARTS);
    let mut pools = [pool()?, pool()?];
    for burst in bursts(count, |number| flow.frame(number, len_of(number))) {
        let mut sent = Vec::new();
        for (index, frame) in burst.iter().enumerate() {
            let parts = frame.chunks(frame.len().div_ceil(parts_of(index)));
            let parts = (parts.enumerate()).map(|(n, part)| filled(&mut pools[n % 2], part));
            sent.push(Parts(parts.collect::<Result<_>>()?));
        }
        port.count_sent(sender.send(&mut sent)?);
        port.flush(&mut sender)?;
        port.expect(&mut receiver, &burst)?;
    }
    Ok(())
}

pub fn inline(trial: &Trial) -> Result<String> {
    const LONGEST: usize = 448;
    let port = trial.port;
    let (mut receiver, flow) = trial.reference_receiver()?;
    let builder = frames::Sender::builder(&trial.tested()?).depth(BURST);
    let mut sender = builder.max_inline(LONGEST).build()?;
    for burst in bursts(FRAMES, |n| flow.frame(n, mixed_len(n, 60, LONGEST))) {
        port.count_sent(sender.send_inline(&mut burst.clone())?);
        port.flush(&mut sender)?;
        port.expect(&mut receiver, &burst)?;
    }
    Ok(format!("frames of up to {LONGEST} bytes in the descriptor"))
}

/// A busy host can make this slower, but not faster.
pub fn rate_limit(trial: &Trial) -> Result<String> {
    const MEGABITS: u64 = 20;
    const LEN: usize = 1000;
    const COUNT: usize = 600;
    let (mut receiver, flow) = trial.reference_receiver()?;
    let limit = |builder: SenderBuilder| builder.rate_limit(MEGABITS * 1_000_000);
    let mut feeder = Feeder::new(trial.port, &trial.tested()?, limit)?;
    let start = Instant::now();
    for burst in bursts(COUNT, |number| flow.frame(number, LEN)) {
        feeder.send(&burst)?;
        trial.port.expect(&mut receiver, &burst)?;
    }
    let rate = (8 * LEN * COUNT) as f64 / start.elapsed().as_secs_f64() / 1e6;
    let account = format!("{rate:.1} Mb/s under a limit of {MEGABITS}");
    // A card may let a burst out at once.
    ensure!(rate < 1.25 * MEGABITS as f64, account);
    Ok(account)
}

/// A busy host can make this later, but not earlier.
pub fn wait_on_time(trial: &Trial) -> Result<String> {
    const AHEAD: Duration = Duration::from_millis(50);
    const SLACK: Duration = Duration::from_millis(10);
    let (port, device) = (trial.port, trial.tested()?);
    let mut sender = frames::Sender::builder(&device).card_timing().build()?;
    let (mut receiver, flow) = trial.reference_receiver()?;
    let (mut pool, mut latest) = (device.pool(BURST, 64)?, Duration::ZERO);
    for burst in bursts(4 * BURST, |number| flow.frame(number, 64)) {
        let sent = burst.iter().map(|frame| filled(&mut pool, frame));
        let (mut sent, start) = (sent.collect::<Result<_>>()?, Instant::now());
        port.count_sent(sender.send_at(&mut sent, SystemTime::now() + AHEAD)?);
        port.expect(&mut receiver, &burst)?;
        let taken = start.elapsed();
        ensure!(
            taken + SLACK >= AHEAD,
            "frames that were to wait {AHEAD:?} came after {taken:?}"
        );
        latest = latest.max(taken);
        port.flush(&mut sender)?;
    }
    Ok(format!(
        "frames that were to wait {AHEAD:?} came within {latest:.1?}"
    ))
}
