//! The list of checks.

use anyhow::Result;
use rawlane::{KeySetup, Queue};

use super::report::Verdict;
use super::rig::Trial;
use super::{blocks, multicast, receiving, sending, steering};

pub struct Check {
    pub name: &'static str,
    /// Tells what it saw, if all was right.
    pub run: fn(&Trial) -> Result<String>,
    /// Parts of the messages which say that a feature is absent. Any other refusal is a failure:
    /// the card may be refusing a wrong request.
    absent_if: &'static [&'static str],
}

const LOOPBACK: &str = "loopback";
const NO_STRIDING: &str = "has no striding receive queue";
const NO_ROCE: &str = "the port has no GID";
pub const NO_KEYS: &str = "has no interleaved keys";
const NO_IPV6: &str = "Address family not supported";
const NO_CLOCK: &str = "gives no wall-clock timestamps";
const NO_CHECKSUMS: &str = "computes no checksums";
const NO_PACING: &str = "cannot pace packets";
const NO_WAITING: &[&str] = &["the CPU keeps the time", "has no timing by the card"];

const fn check(
    name: &'static str,
    run: fn(&Trial) -> Result<String>,
    absent_if: &'static [&'static str],
) -> Check {
    Check {
        name,
        run,
        absent_if,
    }
}

pub const CHECKS: &[Check] = &[
    check(LOOPBACK, receiving::plain, &[]),
    check("receive", receiving::plain, &[]),
    check("receive-wrap", receiving::wrap, &[]),
    check("long-burst", receiving::long_burst, &[]),
    check(
        "compression",
        receiving::compression,
        &[receiving::NOT_COMPRESSED],
    ),
    check("wide-completions", receiving::wide_completions, &[]),
    check("checksum-status", receiving::checksum_status, &[]),
    check("long-frames", receiving::long_frames, &[]),
    check(
        "scatter",
        |trial| receiving::patterns(trial, Queue::Plain, KeySetup::Umr),
        &[],
    ),
    check("striding", receiving::striding, &[NO_STRIDING]),
    check(
        "key-by-umr",
        |trial| receiving::patterns(trial, Queue::Interleaved, KeySetup::Umr),
        &[NO_ROCE, NO_KEYS],
    ),
    check(
        "key-by-devx",
        |trial| receiving::patterns(trial, Queue::Interleaved, KeySetup::Devx),
        &[NO_KEYS],
    ),
    check(
        "striding-with-key",
        |trial| receiving::patterns(trial, Queue::Striding, KeySetup::Umr),
        &[NO_STRIDING, NO_ROCE, NO_KEYS],
    ),
    check("wake-up", receiving::wake_up, &[]),
    check("timestamps", receiving::timestamps, &[NO_CLOCK]),
    check(
        "drop-counter",
        receiving::drop_counter,
        &[receiving::NO_DROP_COUNTER],
    ),
    check("flow-rules", steering::flow_rules, &[]),
    check("multicast", multicast::shared_group, &[]),
    check(
        "multicast-from-host",
        multicast::from_this_host,
        &[blocks::NO_ADDRESS],
    ),
    check("ipv6", steering::ipv6, &[NO_IPV6]),
    check("reset", steering::reset, &[]),
    check(
        "shared-completions",
        steering::shared_completions,
        &[steering::NO_DEVX],
    ),
    check("rss", steering::rss, &[]),
    check("blocks", |trial| blocks::receive(trial, Queue::Plain), &[]),
    check(
        "blocks-interleaved",
        |trial| blocks::receive(trial, Queue::Interleaved),
        &[NO_ROCE, NO_KEYS],
    ),
    check(
        "blocks-striding",
        |trial| blocks::receive(trial, Queue::Striding),
        &[NO_STRIDING],
    ),
    check("send", sending::plain, &[]),
    check("send-wrap", sending::wrap, &[]),
    check("send-gather", sending::gather, &[]),
    check("send-inline", sending::inline, &[]),
    check("send-checksums", sending::checksums, &[NO_CHECKSUMS]),
    check("rate-limit", sending::rate_limit, &[NO_PACING]),
    check("wait-on-time", sending::wait_on_time, NO_WAITING),
    check(
        "send-blocks",
        blocks::send,
        &[blocks::NO_ADDRESS, blocks::NO_PARTNER],
    ),
];

impl Check {
    /// This one has plain verbs at both ends, and the others rest on it.
    pub fn is_loopback(&self) -> bool {
        self.name == LOOPBACK
    }

    pub fn verdict_on(&self, error: &anyhow::Error) -> Verdict {
        let message = error.to_string();
        match self.absent_if.iter().any(|part| message.contains(part)) {
            true => Verdict::Absent,
            false => Verdict::Fail,
        }
    }
}
