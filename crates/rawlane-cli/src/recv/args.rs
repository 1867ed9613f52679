//! The command line of `rawlane recv`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rawlane::{Fill, KeySetup, Queue};

use super::cores;
use crate::network::{NetworkArgs, SocketArgs};
use crate::options::LayoutArgs;
use crate::source::CaptureArgs;
use crate::values;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane recv udp://239.1.2.3:5000 --format rtp --duration 10s -o video.ts
  rawlane recv feed.pcap --header-len 8 --seq 0:u64be -o feed.bin --report feed.json
  rawlane recv udp://239.1.2.3:5000 -o frames.pcapng --rotate-size 1GiB

`rawlane inspect SOURCE` works out the layout, and prints the command.")]
#[command(args_override_self = true)]
pub struct Args {
    /// udp://ADDR:PORT, udp://SENDER@GROUP:PORT, a pcap or pcapng file (gzip too), or -
    pub(super) source: PathBuf,

    /// Where the payloads go; - is standard output. FILE.pcapng gets whole frames instead
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: PathBuf,

    /// Replace the output if it exists
    #[arg(long)]
    pub(super) force: bool,

    /// Write the ledger as JSON, on failure too
    #[arg(long, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,

    /// Draw rate and loss over time, by source, as an SVG
    #[arg(long, value_name = "FILE")]
    pub(super) plot: Option<PathBuf>,

    /// Write every gap as a line of CSV, as it happens
    #[arg(long, value_name = "FILE")]
    pub(super) gaps: Option<PathBuf>,

    /// The stream to read from a capture that holds several
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destination)]
    pub(super) dst: Option<SocketAddr>,

    #[command(flatten)]
    pub(super) layout: LayoutArgs,
    #[command(flatten)]
    pub(super) network: NetworkArgs,
    #[command(flatten)]
    pub(super) backup: BackupArgs,
    #[command(flatten)]
    pub(super) files: FileArgs,
    #[command(flatten)]
    pub(super) stopping: StoppingArgs,
    #[command(flatten)]
    pub(super) loss: LossArgs,
    #[command(flatten)]
    pub(super) tuning: TuningArgs,
    #[command(flatten)]
    pub(super) socket: SocketArgs,
    #[command(flatten)]
    pub(super) capture: CaptureArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A redundant leg")]
pub(super) struct BackupArgs {
    /// A second copy of the stream to merge: udp://ADDR:PORT; in a capture, its ADDR:PORT; or a
    /// second capture
    #[arg(long, value_name = "SOURCE")]
    pub(super) backup: Option<PathBuf>,

    /// The interface of a live backup [default: --interface, or by route]
    #[arg(long, value_name = "NAME", requires = "backup")]
    pub(super) backup_interface: Option<String>,

    /// The stream to read from a second capture that holds several
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destination, requires = "backup")]
    pub(super) backup_dst: Option<SocketAddr>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The output")]
pub(super) struct FileArgs {
    /// Go on in a new file before this size is passed: rec.bin becomes rec-000000.bin and so on
    #[arg(long, value_name = "SIZE", value_parser = values::positive_size::<u64>)]
    pub(super) rotate_size: Option<u64>,

    /// Go on in a new file after this long, by the packets' times
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(super) rotate_time: Option<Duration>,

    /// Write through the page cache, even where the file system has direct I/O
    #[arg(long)]
    pub(super) no_direct_io: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stopping (SIGINT and SIGTERM stop as cleanly)")]
pub(super) struct StoppingArgs {
    /// Stop after this many positions, lost ones included
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    pub(super) packets: Option<u64>,

    /// Stop after this long, as in 10s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(super) duration: Option<Duration>,

    /// Stop after this much silence, once a packet has come
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(super) idle_timeout: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Loss and reordering")]
pub(super) struct LossArgs {
    /// What stands for a lost packet [default: zero, or skip if the first payloads differ in size]
    #[arg(long, value_name = "zero|0xNN|skip", value_parser = values::fill)]
    pub(super) fill: Option<Fill>,

    /// How far behind the highest key a packet may come and still be placed [default: 2048]
    #[arg(long, value_name = "N", value_parser = values::count::<usize>)]
    pub(super) window: Option<usize>,

    /// A larger gap is reported but not filled [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size::<u64>)]
    pub(super) max_fill: Option<u64>,

    /// Exit with status 3 if more packets than this are lost
    #[arg(long, value_name = "N", value_parser = values::count::<u64>)]
    pub(super) max_loss: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tuning")]
pub(super) struct TuningArgs {
    /// Write what has come once the stream has been silent for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(super) flush_after: Option<Duration>,

    /// Memory for payloads that wait to be written; more rides out a longer stall of the disk
    #[arg(long, value_name = "SIZE", value_parser = values::size::<usize>)]
    pub(super) memory: Option<usize>,

    /// Packets that the card's receive ring holds
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    pub(super) ring: Option<usize>,

    /// Pin the receiving thread to these cores, as in 2 or 4-7, or to those near the card
    #[arg(long, value_name = "LIST|near", value_parser = cores::parse)]
    pub(super) cores: Option<cores::Choice>,

    /// mlx5's receive queue. No other program vouches for interleaved [default: plain]
    #[arg(long, ignore_case = true)]
    pub(super) rq: Option<QueueName>,

    /// How --rq interleaved sets up its key; devx needs no RoCE [default: umr]
    #[arg(long, ignore_case = true, value_name = "HOW", requires = "rq")]
    pub(super) key_setup: Option<KeySetupName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum QueueName {
    Plain,
    Striding,
    Interleaved,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum KeySetupName {
    Umr,
    Devx,
}

impl TuningArgs {
    pub(super) fn queue(&self) -> Option<Queue> {
        self.rq.map(|name| match name {
            QueueName::Plain => Queue::Plain,
            QueueName::Striding => Queue::Striding,
            QueueName::Interleaved => Queue::Interleaved,
        })
    }

    pub(super) fn key_setup(&self) -> Option<KeySetup> {
        self.key_setup.map(|name| match name {
            KeySetupName::Umr => KeySetup::Umr,
            KeySetupName::Devx => KeySetup::Devx,
        })
    }
}
