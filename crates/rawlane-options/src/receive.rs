//! The options of a receiver.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rawlane::{Cores, Endpoints, Fill, KeySetup, Queue};

use crate::dada::DadaArgs;
use crate::network::SocketArgs;
use crate::{CaptureArgs, LayoutArgs, NetworkArgs, values};

// All of `rawlane recv` but the source and the output.
#[derive(clap::Args)]
pub struct ReceiveArgs {
    /// The stream to read from a capture that holds several. It may be a list or a range, as in 239.10.0.0+15:7148, or raw Ethernet, as in 0xAEFE or 0xAEFE/MAC
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destinations)]
    pub(crate) dst: Option<Endpoints>,

    /// The stream of an SDP file that has several: its number, its mid, or video or audio [default: the first]
    #[arg(long, value_name = "N|NAME")]
    pub(crate) media: Option<String>,

    /// The addresses that an SDP file has given.
    #[arg(skip)]
    pub(crate) described: Option<PathBuf>,

    /// Share the blocks with other processes, which open shm://NAME and read them with no copy
    #[arg(long, value_name = "NAME")]
    pub(crate) share: Option<String>,

    /// Serve the counts to Prometheus at http://ADDR:PORT/metrics, on that address only
    #[arg(long, value_name = "ADDR:PORT", value_parser = listening_address)]
    pub(crate) metrics: Option<SocketAddr>,

    /// No key: keep every payload, at its own length, in order of arrival. Loss cannot be seen
    #[arg(long, help_heading = "Layout", conflicts_with_all = ["format", "seq", "backup"])]
    pub unkeyed: bool,

    #[command(flatten)]
    pub layout: LayoutArgs,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) backup: BackupArgs,
    #[command(flatten)]
    pub(crate) stopping: StoppingArgs,
    #[command(flatten)]
    pub(crate) loss: LossArgs,
    #[command(flatten)]
    pub(crate) tuning: TuningArgs,
    #[command(flatten)]
    pub(crate) socket: SocketArgs,
    #[command(flatten)]
    pub(crate) capture: CaptureArgs,
    #[command(flatten)]
    pub ring: DadaArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Backup legs")]
pub(crate) struct BackupArgs {
    /// Another copy of the stream to merge: udp://ADDR:PORT; in a capture, its ADDR:PORT; or
    /// another capture. It may be repeated
    #[arg(long, value_name = "SOURCE")]
    pub(crate) backup: Vec<PathBuf>,

    /// The interface of all live backups, or of each in turn [default: --interface, or by route]
    #[arg(long, value_name = "NAME")]
    pub(crate) backup_interface: Vec<String>,

    /// The stream to read from all backup captures, or from each in turn
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destinations, requires = "backup")]
    pub(crate) backup_dst: Vec<Endpoints>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Starting and stopping (SIGINT and SIGTERM stop as cleanly)")]
pub(crate) struct StoppingArgs {
    /// Start at this key, and pass over the packets before it
    #[arg(long, value_name = "N", value_parser = values::count::<u64>, conflicts_with = "start_at")]
    pub(crate) start_key: Option<u64>,

    /// Start at this time, by the stream's own clock if it has one: 2030-01-31T12:00:00Z, or +5s
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    pub(crate) start_at: Option<SystemTime>,

    /// Stop just before this key
    #[arg(long, value_name = "N", value_parser = values::count::<u64>)]
    #[arg(conflicts_with_all = ["stop_at", "start_at"])]
    pub(crate) stop_key: Option<u64>,

    /// Stop just before this time, by the same clock as --start-at
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    pub(crate) stop_at: Option<SystemTime>,

    /// Stop after this many packets, lost ones included
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    pub(crate) packets: Option<u64>,

    /// Stop after this long, as in 10s; with --start-at, counted from then
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(crate) duration: Option<Duration>,

    /// Stop after this much silence, once a packet has come
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(crate) idle_timeout: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Loss and reordering")]
pub(crate) struct LossArgs {
    /// What stands for a lost packet [default: zero, or skip if the first payloads differ in size]
    #[arg(long, value_name = "zero|0xNN|skip", value_parser = values::fill)]
    pub(crate) fill: Option<Fill>,

    /// How far behind the highest key a packet may come and still be placed [default: 2048]
    #[arg(long, value_name = "N", value_parser = values::count::<usize>)]
    pub(crate) window: Option<usize>,

    /// A larger gap is reported but not filled [default: 64MiB, or ten seconds of the stream if that is more]
    #[arg(long, value_name = "SIZE", value_parser = values::size::<u64>)]
    pub(crate) max_fill: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tuning")]
pub(crate) struct TuningArgs {
    /// For live use: packets in order go out at once, and a missing one is waited for this long [default: 100ms for a feed]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(crate) latency: Option<Duration>,

    /// Spin while waiting for packets, and never sleep
    #[arg(long)]
    pub(crate) busy_poll: bool,

    /// The longest that packets in order wait for their block to fill [default: 500ms]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(crate) flush_after: Option<Duration>,

    /// Memory for payloads that wait to be written; more rides out a longer stall of the disk [default: 128MiB, or more if the stream needs it]
    #[arg(long, value_name = "SIZE", value_parser = values::size::<usize>)]
    pub(crate) memory: Option<usize>,

    /// Give every block this many slots, even after a loss [default: blocks of up to 2MiB, or 8MiB with many sources]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    pub(crate) block_packets: Option<usize>,

    /// Packets that the card's receive ring holds [default: 16MiB of payloads]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    pub(crate) ring: Option<usize>,

    /// Threads that receive a live stream of several sources [default: 1]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    pub(crate) threads: Option<usize>,

    /// Pin the receiving thread to these cores, as in 2 or 4-7, or to those near the card; several threads get one each
    #[arg(long, value_name = "LIST|near", value_parser = cores)]
    pub(crate) cores: Option<CoreChoice>,

    /// The kind of a ConnectX's receive queue [default: plain, or striding for a feed]
    #[arg(long, ignore_case = true)]
    pub(crate) rq: Option<QueueName>,

    /// How --rq interleaved sets up its key; devx needs no RoCE [default: umr]
    #[arg(long, ignore_case = true, value_name = "HOW", requires = "rq")]
    pub(crate) key_setup: Option<KeySetupName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum QueueName {
    Plain,
    Striding,
    Interleaved,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum KeySetupName {
    Umr,
    Devx,
}

impl From<QueueName> for Queue {
    fn from(name: QueueName) -> Self {
        match name {
            QueueName::Plain => Self::Plain,
            QueueName::Striding => Self::Striding,
            QueueName::Interleaved => Self::Interleaved,
        }
    }
}

impl From<KeySetupName> for KeySetup {
    fn from(name: KeySetupName) -> Self {
        match name {
            KeySetupName::Umr => Self::Umr,
            KeySetupName::Devx => Self::Devx,
        }
    }
}

impl TuningArgs {
    pub(crate) fn queue(&self) -> Option<Queue> {
        self.rq.map(Queue::from)
    }

    pub(crate) fn key_setup(&self) -> Option<KeySetup> {
        self.key_setup.map(KeySetup::from)
    }
}

#[derive(Clone)]
pub(crate) enum CoreChoice {
    NearTheCard,
    These(Cores),
}

fn listening_address(text: &str) -> values::Parsed<SocketAddr> {
    let fix = "write ADDR:PORT, as in 127.0.0.1:9464, or 0.0.0.0:9464 for every interface";
    text.parse().map_err(|_| fix.into())
}

fn cores(text: &str) -> rawlane::Result<CoreChoice> {
    match text.eq_ignore_ascii_case("near") {
        true => Ok(CoreChoice::NearTheCard),
        false => text.parse().map(CoreChoice::These),
    }
}

impl StoppingArgs {
    /// The earlier of `--stop-at` and the end of a `--duration` from `--start-at`.
    pub(crate) fn stop_time(&self) -> Option<SystemTime> {
        self.scan_end().into_iter().chain(self.stop_at).min()
    }

    /// A `--duration` by the host's clock, from when the receiver is ready.
    pub(crate) fn host_duration(&self) -> Option<Duration> {
        self.duration.filter(|_| self.scan_end().is_none())
    }

    fn scan_end(&self) -> Option<SystemTime> {
        self.start_at?.checked_add(self.duration?)
    }
}
