//! The options of a receiver.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rawlane::{Cores, Fill, KeySetup, Queue};

use crate::network::SocketArgs;
use crate::{CaptureArgs, LayoutArgs, NetworkArgs, values};

// All of `rawlane recv` but the source and the output.
#[derive(clap::Args)]
pub struct ReceiveArgs {
    /// The stream to read from a capture that holds several
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destination)]
    pub(crate) dst: Option<SocketAddr>,

    /// Also lend the blocks to other processes, which open shm://NAME and read them with no copy
    #[arg(long, value_name = "NAME")]
    pub(crate) share: Option<String>,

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
}

#[derive(clap::Args)]
#[command(next_help_heading = "A redundant leg")]
pub(crate) struct BackupArgs {
    /// A second copy of the stream to merge: udp://ADDR:PORT; in a capture, its ADDR:PORT; or a
    /// second capture
    #[arg(long, value_name = "SOURCE")]
    pub(crate) backup: Option<PathBuf>,

    /// The interface of a live backup [default: --interface, or by route]
    #[arg(long, value_name = "NAME", requires = "backup")]
    pub(crate) backup_interface: Option<String>,

    /// The stream to read from a second capture that holds several
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destination, requires = "backup")]
    pub(crate) backup_dst: Option<SocketAddr>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stopping (SIGINT and SIGTERM stop as cleanly)")]
pub(crate) struct StoppingArgs {
    /// Stop after this many positions, lost ones included
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    pub(crate) packets: Option<u64>,

    /// Stop after this long, as in 10s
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

    /// A larger gap is reported but not filled [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size::<u64>)]
    pub(crate) max_fill: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tuning")]
pub(crate) struct TuningArgs {
    /// Write what has come once the stream has been silent for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(crate) flush_after: Option<Duration>,

    /// Memory for payloads that wait to be written; more rides out a longer stall of the disk
    #[arg(long, value_name = "SIZE", value_parser = values::size::<usize>)]
    pub(crate) memory: Option<usize>,

    /// Slots in a whole block, also after a loss [default: a power of two that gives up to 2MiB and 4096 slots]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    pub(crate) block_packets: Option<usize>,

    /// Packets that the card's receive ring holds [default: 16MiB of payloads]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    pub(crate) ring: Option<usize>,

    /// Pin the receiving thread to these cores, as in 2 or 4-7, or to those near the card
    #[arg(long, value_name = "LIST|near", value_parser = cores)]
    pub(crate) cores: Option<CoreChoice>,

    /// mlx5's receive queue. No other program vouches for interleaved [default: plain]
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

impl TuningArgs {
    pub(crate) fn queue(&self) -> Option<Queue> {
        self.rq.map(Queue::from)
    }

    pub(crate) fn key_setup(&self) -> Option<KeySetup> {
        self.key_setup.map(|name| match name {
            KeySetupName::Umr => KeySetup::Umr,
            KeySetupName::Devx => KeySetup::Devx,
        })
    }
}

#[derive(Clone)]
pub(crate) enum CoreChoice {
    NearTheCard,
    These(Cores),
}

fn cores(text: &str) -> rawlane::Result<CoreChoice> {
    match text.eq_ignore_ascii_case("near") {
        true => Ok(CoreChoice::NearTheCard),
        false => text.parse().map(CoreChoice::These),
    }
}
