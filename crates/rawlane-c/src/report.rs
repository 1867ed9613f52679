//! Accounts, as structs that a handle keeps for C to read.

use std::ffi::{CString, c_char};

use crate::status::c_string;

/// A run of lost keys. This struct will never grow.
#[repr(C)]
pub struct Gap {
    pub first_key: u64,
    pub len: u64,
}

/// What a receiver has seen. docs/report.md explains each figure.
#[repr(C)]
pub struct Report {
    /// The sum of the next eight.
    pub received: u64,
    pub placed: u64,
    pub duplicate: u64,
    pub late: u64,
    pub stray: u64,
    pub malformed: u64,
    pub foreign: u64,
    pub control: u64,
    pub overrun: u64,
    pub lost: u64,
    pub gaps: *const Gap,
    pub gap_count: usize,
    pub reordered: u64,
    pub restarts: u64,
    /// -1 where it cannot be known.
    pub host_drops: i64,
    pub payload_bytes: u64,
    pub copied: u64,
    /// 0 without --share.
    pub unconsumed: u64,
    pub backend: *const c_char,
    /// A line for each, or empty.
    pub warnings: *const c_char,
    /// For "shm://NAME": the blocks that this consumer fell too far behind to get, and their packets.
    pub missed_blocks: u64,
    pub missed_packets: u64,
}

/// What a sender has done.
#[repr(C)]
pub struct SendReport {
    pub sent: u64,
    pub payload_bytes: u64,
    /// Not known to have been sent. Their keys are used up.
    pub failed: u64,
    pub backend: *const c_char,
    /// A line for each, or empty.
    pub warnings: *const c_char,
}

/// What a datagram receiver has seen.
#[repr(C)]
pub struct DatagramReport {
    pub delivered: u64,
    pub too_long: u64,
    /// With a wrong checksum or header, or a fragment.
    pub malformed: u64,
    /// Still waiting when their lane was left or reset.
    pub purged: u64,
    /// -1 where it cannot be known.
    pub host_drops: i64,
    pub backend: *const c_char,
    /// A line for each, or empty.
    pub warnings: *const c_char,
}

/// The last report, and all that it points to.
pub(crate) struct Kept<R> {
    report: Option<R>,
    backend: CString,
    warnings: CString,
    gaps: Vec<Gap>,
}

impl<R> Kept<R> {
    pub(crate) fn new() -> Self {
        Self {
            report: None,
            backend: CString::default(),
            warnings: CString::default(),
            gaps: Vec::new(),
        }
    }

    fn texts(&mut self, backend: &str, warnings: &[String]) -> (*const c_char, *const c_char) {
        let lines: String = warnings.iter().flat_map(|line| [line, "\n"]).collect();
        (self.backend, self.warnings) = (c_string(backend), c_string(&lines));
        (self.backend.as_ptr(), self.warnings.as_ptr())
    }
}

fn or_unknown(count: Option<u64>) -> i64 {
    count.map_or(-1, u64::cast_signed)
}

impl Kept<Report> {
    pub(crate) fn show(&mut self, report: &rawlane::Report) -> &Report {
        let (backend, warnings) = self.texts(&report.backend, &report.warnings);
        self.gaps.clear();
        (self.gaps).extend(
            report
                .gaps
                .iter()
                .map(|&(first_key, len)| Gap { first_key, len }),
        );
        let outcomes = report.outcomes;
        self.report.insert(Report {
            received: report.received,
            placed: outcomes.placed,
            duplicate: outcomes.duplicate,
            late: outcomes.late,
            stray: outcomes.stray,
            malformed: outcomes.malformed,
            foreign: outcomes.foreign,
            control: outcomes.control,
            overrun: outcomes.overrun,
            lost: report.lost,
            gaps: self.gaps.as_ptr(),
            gap_count: self.gaps.len(),
            reordered: report.reordered,
            restarts: report.restarts,
            host_drops: or_unknown(report.host_drops),
            payload_bytes: report.payload_bytes,
            copied: report.copied,
            unconsumed: report.unconsumed.unwrap_or(0),
            backend,
            warnings,
            missed_blocks: report.missed_blocks,
            missed_packets: report.missed_packets,
        })
    }
}

impl Kept<SendReport> {
    pub(crate) fn show(&mut self, report: &rawlane::SendReport) -> &SendReport {
        let (backend, warnings) = self.texts(&report.backend, &report.warnings);
        self.report.insert(SendReport {
            sent: report.sent,
            payload_bytes: report.payload_bytes,
            failed: report.failed,
            backend,
            warnings,
        })
    }
}

impl Kept<DatagramReport> {
    pub(crate) fn show(
        &mut self,
        receiver: &rawlane::datagrams::Receiver,
        device: &rawlane::Device,
    ) -> &DatagramReport {
        let (backend, warnings) = self.texts(device.backend().name(), &receiver.warnings());
        let counts = receiver.counts();
        self.report.insert(DatagramReport {
            delivered: counts.delivered,
            too_long: counts.too_long,
            malformed: counts.malformed,
            purged: counts.purged,
            host_drops: or_unknown(device.host_drops()),
            backend,
            warnings,
        })
    }
}
