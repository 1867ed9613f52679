//! `shm://NAME`: recording the blocks that another process shares.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args as _, Command};
use rawlane::{Block, Receiver, Report};
use rawlane_options::{Limits, attached_name};

use super::Args;
use crate::output;
use crate::status::usage;

/// The others are about packets, which only the sharing receiver sees.
const OPTIONS: &[&str] = &[
    "output",
    "force",
    "report",
    "max-loss",
    "duration",
    "idle-timeout",
    "rotate-size",
    "split",
    "resume",
    "pattern",
    "datatype",
    "sample-rate",
    "frequency",
    "metrics",
    "no-direct-io",
    "cores",
];

impl Args {
    /// The name of the blocks, if they are the source.
    pub(super) fn attached_name(&self) -> Result<Option<&str>> {
        let Some(name) = attached_name(&self.source, false)? else {
            return Ok(None);
        };
        let command = Self::augment_args(Command::new("recv"));
        let frames = output::is_pcapng(&self.output).then(|| "an output of whole frames".into());
        let ring = self.has_ring().then(|| "a PSRDADA ring".into());
        match self.given.other_than(OPTIONS, &command).or(frames).or(ring) {
            None => Ok(Some(name)),
            Some(other) => Err(usage(format!(
                "shm:// gives finished blocks, so {other} has no use here; give it to the receiver \
                 that shares them"
            ))),
        }
    }

    /// Refuses a shared block whose arrays are not those that the outputs were opened for.
    pub(super) fn check_shared(&self, block: &Block) -> Result<()> {
        match self.receive.layout.pattern() {
            Some(pattern) if !block.has_pattern(pattern) => Err(usage(
                "the shared blocks were not dealt out by this --pattern; give the same one as to \
                 the receiver that shares them",
            )),
            None if block.arrays() > 1 && output::is_sigmf(&self.output) => Err(usage(
                "the shared blocks have several arrays, and a SigMF file has one; give -o a name \
                 such as rec.bin",
            )),
            _ => Ok(()),
        }
    }
}

/// `--duration` and `--idle-timeout`, which a receiver of packets keeps by itself.
pub(super) struct Deadlines {
    limits: Limits,
    start: Instant,
    received: u64,
    last_heard: Option<Instant>,
}

impl Deadlines {
    pub(super) fn new(limits: Limits, report: &Report) -> Self {
        Self {
            limits,
            start: Instant::now(),
            received: report.received,
            last_heard: None,
        }
    }

    pub(super) fn note_block(&mut self) {
        self.last_heard = Some(Instant::now());
    }

    /// A slow stream may take longer than the time-out to fill a block.
    pub(super) fn note_report(&mut self, report: &Report) {
        if std::mem::replace(&mut self.received, report.received) < report.received {
            self.note_block();
        }
    }

    pub(super) fn have_passed(&mut self, receiver: &mut Receiver) -> bool {
        let has_passed = |since: Option<Instant>, limit: Option<Duration>| {
            (since.zip(limit)).is_some_and(|(since, limit)| since.elapsed() >= limit)
        };
        // The last report may be older than a short time-out.
        if has_passed(self.last_heard, self.limits.idle_timeout) {
            self.note_report(receiver.report());
        }
        has_passed(self.last_heard, self.limits.idle_timeout)
            || has_passed(Some(self.start), self.limits.duration)
    }
}

pub(super) fn missed_warning(report: &Report) -> Option<String> {
    (report.missed_blocks > 0).then(|| {
        format!(
            "this recording fell behind, and lacks {} packets that the receiver had; give that more \
             --memory, or write to a faster disk",
            report.missed_packets
        )
    })
}
