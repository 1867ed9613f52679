//! Checks of which queue a frame goes to. Plain verbs sends.

use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rawlane::Queue;
use rawlane::frames::{self, Filter};

use super::checks::NO_KEYS;
use super::rig::{Trial, bursts, is_due};
use super::traffic::{Flow, mixed_len};

pub const NO_DEVX: &str = "the card or the kernel has no DevX";
const LANES: usize = 3;

/// Several lanes at once, and frames with a tag among the others. Tells whether they kept
/// their order between the lanes.
fn take_turns(trial: &Trial, builder: frames::ReceiverBuilder) -> Result<bool> {
    let port = trial.port;
    let mut receiver = builder.max_frame_len(256).build()?;
    let joined = (0..LANES).map(|_| port.join(&mut receiver));
    let (flows, lanes): (Vec<_>, Vec<_>) = joined.collect::<Result<_>>()?;
    let mut feeder = trial.reference_sender()?;
    let lane_of = |index: usize| index / 2 % LANES;
    let mut is_ordered = true;
    for round in 0..20 {
        let frame = |index| {
            let is_tagged = index % 5 == 0;
            let flow = flows[lane_of(index)];
            Flow { is_tagged, ..flow }.frame(round * 60 + index, 64 + index)
        };
        let burst: Vec<_> = (0..60).map(frame).collect();
        feeder.send(&burst)?;
        let mut waiting: Vec<_> = (0..burst.len()).collect();
        port.receive(&mut receiver, burst.len(), |index, lane, frame| {
            let next = waiting.iter().position(|&due| lanes[lane_of(due)] == lane);
            let due = waiting.remove(next.context("a lane got another's frame")?);
            is_ordered &= due == index;
            is_due(frame.bytes(), &burst, due)
        })?;
    }
    Ok(is_ordered)
}

pub fn flow_rules(trial: &Trial) -> Result<String> {
    take_turns(trial, trial.tested_receiver()?)?;
    Ok(format!("{LANES} lanes by port, with and without a tag"))
}

pub fn shared_completions(trial: &Trial) -> Result<String> {
    let builder = trial.tested_receiver()?.share_completions(LANES);
    let order = match take_turns(trial, builder) {
        Ok(true) => "in the order of the wire",
        Ok(false) => "which overtake each other",
        Err(error) if error.to_string().contains("user index") && lacks_devx(trial)? => {
            bail!(NO_DEVX)
        }
        Err(error) => return Err(error),
    };
    Ok(format!("{LANES} lanes, {order}"))
}

/// A wrong query is refused as one without DevX is. libmlx5's own DevX command tells which it was.
fn lacks_devx(trial: &Trial) -> Result<bool> {
    let builder = trial.tested_receiver()?.queue(Queue::Interleaved);
    let joined = trial.port.join(&mut builder.build()?);
    Ok(joined.is_err_and(|error| error.to_string().contains(NO_KEYS)))
}

pub fn ipv6(trial: &Trial) -> Result<String> {
    let port = trial.port;
    let flow = port.flow_to(Ipv6Addr::UNSPECIFIED.into())?;
    let mut receiver = trial.tested_receiver()?.build()?;
    receiver.join(Filter::udp(flow.to.into()))?;
    let mut feeder = trial.reference_sender()?;
    let frame = |number| flow.frame(number, mixed_len(number, 70, port.longest_frame()));
    for burst in bursts(200, frame) {
        feeder.send(&burst)?;
        port.expect(&mut receiver, &burst)?;
    }
    Ok("a rule for UDP over IPv6".into())
}

pub fn reset(trial: &Trial) -> Result<String> {
    let port = trial.port;
    let mut receiver = trial.tested_receiver()?.build()?;
    let (flow, lane) = port.join(&mut receiver)?;
    let mut feeder = trial.reference_sender()?;
    for (turn, burst) in bursts(900, |number| flow.frame(number, 64)).enumerate() {
        feeder.send(&burst)?;
        port.expect(&mut receiver, &burst)?;
        if turn % 4 == 0 {
            receiver.reset(lane)?;
        }
    }
    Ok("the queue works again each time".into())
}

pub fn rss(trial: &Trial) -> Result<String> {
    const SENDERS: usize = 32;
    let (port, flow) = (trial.port, trial.port.flow()?);
    let builder = trial.tested_receiver()?.max_frame_len(128);
    let mut receivers = builder.spread(Filter::udp(flow.to.into()), 4)?;
    let frame = |number| {
        let source_port = 1024 + 257 * (number % SENDERS) as u16;
        let flow = Flow {
            source_port,
            ..flow
        };
        flow.frame(number, 64)
    };
    let burst: Vec<_> = (0..2 * SENDERS).map(frame).collect();
    trial.reference_sender()?.send(&burst)?;

    let (mut takers, start) = (vec![None; burst.len()], Instant::now());
    while takers.contains(&None) {
        ensure!(start.elapsed() < port.patience, "some frames did not come");
        for (taker, receiver) in receivers.iter_mut().enumerate() {
            let batch = receiver.recv_timeout(Duration::from_millis(1))?;
            for frame in batch.iter().flat_map(frames::Batch::iter) {
                let number = burst.iter().position(|sent| sent == frame.bytes());
                let number = number.context("a frame came that was not sent")?;
                let earlier = takers[number].replace(taker);
                ensure!(earlier.is_none(), "frame {number} came twice");
            }
        }
    }
    let (first, second) = takers.split_at(SENDERS);
    ensure!(first == second, "one sender's frames went to two queues");
    let used = (0..receivers.len()).filter(|&taker| takers.contains(&Some(taker)));
    let used = used.count();
    ensure!(used > 1, "all {SENDERS} senders went to one queue");
    Ok(format!("{SENDERS} senders over {used} queues"))
}
