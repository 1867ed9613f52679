//! Accounts, as structs that a handle keeps for C to read.

use std::ffi::{CString, c_char};

use rawlane::{Backend, Device};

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
    /// Packets that may have held data and are in no block.
    pub unplaced: u64,
    /// All that is known to be missing from the blocks, for any reason. It is what --max-loss counts.
    pub missing: u64,
    pub passed_over: u64,
    pub truncated: u64,
    /// How many rawlane_receiver_segment can give.
    pub segment_count: usize,
    /// The stream has ended with no failure, and a capture was read to its end.
    pub complete: bool,
}

/// A stretch of a stream with one shape and one rising count. A time that is not known is 0.
#[repr(C)]
pub struct Segment {
    /// Why it began, as in "start" or "restart". docs/report.md lists the causes.
    pub cause: *const c_char,
    pub first_key: u64,
    /// How many keys it spans so far, lost ones included.
    pub keys: u64,
    /// 0 where the payloads' sizes vary.
    pub payload_len: u64,
    pub packets_per_frame: u64,
    /// A line for the id of each source, in the order of a row, or empty.
    pub sources: *const c_char,
    /// When its first packet came, in nanoseconds since 1970.
    pub start_time: u64,
    /// The time of its first key by the stream's own clock, likewise.
    pub stream_time: u64,
    /// Where its gaps begin among the report's.
    pub first_gap: usize,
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
    /// The furthest that a paced or timed sender has been behind its schedule.
    pub max_lag_ns: u64,
    /// The lag that it has not made up.
    pub lost_time_ns: u64,
    /// The format's packets without data, which `sent` does not count.
    pub control: u64,
    /// What --drop, --reorder and --duplicate have done.
    pub dropped: u64,
    pub reordered: u64,
    pub duplicated: u64,
}

/// What a sender of datagrams or of frames has done, and the interface that it is on.
#[repr(C)]
#[derive(Default)]
pub struct BurstReport {
    /// These two count the packets that had finished at the last send, wait or flush.
    pub sent: u64,
    pub failed: u64,
    pub in_flight: usize,
    /// How many more it takes before some have finished.
    pub room: usize,
    /// The most by which a burst with a time was late.
    pub max_lag_ns: u64,
    pub backend: *const c_char,
    pub mtu: usize,
    /// The interface's Ethernet address.
    pub mac: [u8; 6],
    pub is_link_up: bool,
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
    /// How often the card has stopped a queue.
    pub resets: u64,
    pub is_link_up: bool,
}

/// The last report, and all that it points to.
pub(crate) struct Kept<R> {
    report: Option<R>,
    name: CString,
    lines: CString,
    gaps: Vec<Gap>,
}

// SAFETY: a report points only to what is kept with it.
unsafe impl<R> Send for Kept<R> {}

impl<R> Kept<R> {
    pub(crate) fn new() -> Self {
        Self {
            report: None,
            name: CString::default(),
            lines: CString::default(),
            gaps: Vec::new(),
        }
    }

    fn texts(&mut self, name: &str, lines: &[String]) -> (*const c_char, *const c_char) {
        let lines: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
        (self.name, self.lines) = (c_string(name), c_string(&lines));
        (self.name.as_ptr(), self.lines.as_ptr())
    }
}

/// Sockets have no frames, so those go through XDP.
fn backend_name(device: &Device, has_frames: bool) -> &'static str {
    match device.backend() {
        Backend::Socket if has_frames => Backend::Xdp.name(),
        backend => backend.name(),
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
            unplaced: report.unplaced,
            missing: report.missing(),
            passed_over: report.passed_over,
            truncated: report.truncated,
            segment_count: report.segments.len(),
            complete: report.complete,
        })
    }
}

impl Kept<Segment> {
    pub(crate) fn show(&mut self, segment: &rawlane::Segment) -> &Segment {
        let (cause, sources) = self.texts(segment.cause.name(), &segment.sources);
        self.report.insert(Segment {
            cause,
            first_key: segment.first_key,
            keys: segment.keys,
            payload_len: segment.payload_len.unwrap_or(0),
            packets_per_frame: segment.packets_per_frame.unwrap_or(1),
            sources,
            start_time: segment.start_time.unwrap_or(0),
            stream_time: segment.stream_time.unwrap_or(0),
            first_gap: segment.first_gap,
        })
    }
}

impl Kept<BurstReport> {
    /// Adds what the device tells.
    pub(crate) fn show(
        &mut self,
        figures: BurstReport,
        device: &Device,
        has_frames: bool,
    ) -> &BurstReport {
        let (backend, _) = self.texts(backend_name(device, has_frames), &[]);
        self.report.insert(BurstReport {
            backend,
            mtu: device.mtu(),
            mac: device.mac(),
            is_link_up: device.is_link_up(),
            ..figures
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
            control: report.control,
            dropped: report.dropped,
            reordered: report.reordered,
            duplicated: report.duplicated,
            max_lag_ns: report.max_lag.as_nanos() as u64,
            lost_time_ns: report.lost_time.as_nanos() as u64,
            backend,
            warnings,
        })
    }
}

impl Kept<DatagramReport> {
    pub(crate) fn show(
        &mut self,
        counts: rawlane::Counts,
        warnings: &[String],
        device: &Device,
        has_frames: bool,
    ) -> &DatagramReport {
        let (backend, warnings) = self.texts(backend_name(device, has_frames), warnings);
        self.report.insert(DatagramReport {
            delivered: counts.delivered,
            too_long: counts.too_long,
            malformed: counts.malformed,
            purged: counts.purged,
            host_drops: or_unknown(device.host_drops()),
            resets: counts.resets,
            is_link_up: device.is_link_up(),
            backend,
            warnings,
        })
    }
}
