//! One packet at a time of a feed with two legs, from the call that finds its completion to the user.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rawlane::{Backend, Messages, Receiver};

use crate::streams::Stream;
use crate::traffic::{Loss, Traffic};
use crate::{BACKUP, STREAM, ffi};

/// What the user is given, and where the measurement ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Messages,
    /// The return of the call that gave them, which has then accounted for the packet.
    Return,
    Block,
}

impl Until {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "messages" => Self::Messages,
            "return" => Self::Return,
            "block" => Self::Block,
            _ => bail!("a latency does not end at {name:?}"),
        })
    }

    /// Adds the next packet's payload to `payloads`, between a call of `start` and one of `stop`.
    /// `false` if there is none.
    #[inline(never)]
    fn receive(
        self,
        (receiver, timeout): (&mut Receiver, Duration),
        payloads: &mut Vec<u8>,
        (start, mut stop): (impl Fn(), impl FnMut()),
    ) -> Result<bool> {
        match self {
            Self::Messages => {
                let handle = move |messages: &Messages<'_>| {
                    stop();
                    note_payload(payloads, messages);
                };
                start();
                Ok(receiver.recv_messages(timeout, handle)?)
            }
            Self::Return => {
                start();
                let has_one = receiver.recv_messages(timeout, |it| note_payload(payloads, it));
                stop();
                Ok(has_one?)
            }
            Self::Block => {
                start();
                let block = receiver.recv_timeout(timeout);
                stop();
                Ok(block?
                    .map(|it| it.write_to(payloads))
                    .transpose()?
                    .is_some())
            }
        }
    }
}

#[inline(never)]
fn note_time(times: &mut Vec<u64>, began: Instant) {
    times.push(began.elapsed().as_nanos() as u64);
}

#[inline(never)]
fn note_payload(payloads: &mut Vec<u8>, messages: &Messages<'_>) {
    payloads.extend_from_slice(messages.payload);
}

pub fn run(counting: &str, (warm_up, measured): (u64, u64), until: Until) -> Result<()> {
    let (step, stream) = (ffi::manual_step()?, Stream::named("moldudp64")?);
    let toggle = ffi::counting_function(counting, "toggle_counting")?;
    let mut receiver = Receiver::builder(stream.layout()?)
        .backend(Backend::Mlx5)
        .backup(BACKUP.parse()?, None)
        .listen(STREAM.parse()?)?;
    let mut traffic = Traffic::new(stream, Loss(None), false)?;
    let (mut times, mut verified) = (Vec::with_capacity(measured as usize), 0);
    let (mut expected, mut payloads) = (Vec::new(), Vec::new());
    let unmeasured = (|| (), || ());
    for packet in 0..warm_up + measured {
        if packet == warm_up {
            ffi::counting_function(counting, "start_counting")?();
        }
        // Which leg is first looks random, and always repeats.
        let first_leg = (packet.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40 & 1) as u8;
        payloads.clear();
        for leg in [first_leg, 1 - first_leg] {
            traffic.send_one(packet, leg)?;
            step();
            if leg == first_leg && packet >= warm_up {
                let (times, began) = (&mut times, Instant::now());
                let stop = move || {
                    toggle();
                    note_time(times, began);
                };
                let ends = (move || toggle(), stop);
                let has_come =
                    until.receive((&mut receiver, Duration::ZERO), &mut payloads, ends)?;
                ensure!(has_come, "packet {packet} was not delivered at once");
            }
            while until.receive((&mut receiver, Duration::ZERO), &mut payloads, unmeasured)? {}
        }
        // The first waits for any that it may have overtaken.
        if packet == 0 && payloads.is_empty() {
            let long = Duration::from_secs(10);
            until.receive((&mut receiver, long), &mut payloads, unmeasured)?;
        }
        stream.write_payload(packet, &mut expected);
        verified += u64::from(payloads == expected);
    }
    times.sort_unstable();
    let result = serde_json::json!({
        "sent": receiver.report().outcomes.duplicate,
        "dropped": 0,
        "verified": verified,
        "median_ns": times[times.len() / 2],
        "p99_ns": times[times.len() * 99 / 100],
    });
    println!("{result}");
    Ok(())
}
