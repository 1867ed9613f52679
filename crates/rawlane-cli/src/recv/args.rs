//! The command line of `rawlane recv`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::ArgPredicate;
use rawlane_options::{ReceiveArgs, values};

use crate::output::Rotation;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane recv udp://239.1.2.3:5000 --format rtp --duration 10s -o video.ts
  rawlane recv feed.pcap --header-len 8 --seq 0:u64be -o feed.bin --report feed.json
  rawlane recv udp://239.1.2.3:5000 -o frames.pcapng --rotate-size 1GiB

`rawlane inspect SOURCE` works out the layout, and prints the command.")]
#[command(args_override_self = true)]
pub struct Args {
    /// udp://ADDR:PORT, udp://SENDER@GROUP:PORT, a pcap or pcapng file (compressed too), or -
    pub(super) source: PathBuf,

    /// Where the payloads go; - is standard output. FILE.pcapng gets whole frames instead
    #[arg(
        short,
        long,
        value_name = "FILE",
        required = false,
        required_unless_present = "share"
    )]
    #[arg(default_value_if("share", ArgPredicate::IsPresent, "/dev/null"))]
    pub(super) output: PathBuf,

    /// Replace existing files, whatever they hold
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

    /// Keep the packets that fit nowhere in this pcapng file [default: NAME.unplaced.pcapng beside the output]
    #[arg(long, value_name = "FILE")]
    pub(super) unplaced: Option<PathBuf>,

    #[command(flatten)]
    pub(super) receive: ReceiveArgs,

    /// Exit with status 3 if more packets than this are lost, unplaced or dropped on this host
    #[arg(long, value_name = "N", value_parser = values::count::<u64>)]
    #[arg(help_heading = "Loss and reordering")]
    pub(super) max_loss: Option<u64>,

    #[command(flatten)]
    pub(super) files: FileArgs,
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

    /// Give each segment of the stream, such as each run of a detector, a numbered file of its own
    #[arg(long)]
    pub(super) split: bool,

    /// Write through the page cache, even where the file system has direct I/O
    #[arg(long)]
    pub(super) no_direct_io: bool,
}

impl FileArgs {
    pub(super) fn rotation(&self) -> Rotation {
        Rotation::new(self.rotate_size, self.rotate_time)
    }
}
