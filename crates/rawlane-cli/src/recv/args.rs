//! The command line of `rawlane recv`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::ArgPredicate;
use rawlane_options::{Given, ReceiveArgs, values};

use crate::output::{Rotation, SigmfArgs};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane recv udp://239.1.2.3:5000 --format rtp --duration 10s -o video.ts
  rawlane recv feed.pcap --header-len 8 --seq 0:u64be -o feed.bin --report feed.json
  rawlane recv udp://239.1.2.3:5000 -o frames.pcapng --rotate-size 1GiB
  rawlane recv eth://eth2 -o everything.pcapng

`rawlane inspect SOURCE` works out the layout, and prints the command.")]
#[command(args_override_self = true)]
#[allow(missing_docs, reason = "a comment here would be help text")]
pub struct Args {
    #[command(flatten)]
    pub(super) given: Given,

    /// udp://ADDR:PORT, udp://SENDER@GROUP:PORT, eth://INTERFACE/0xAEFE, eth://INTERFACE, FILE.sdp, shm://NAME, a pcap or pcapng file (compressed too), or -
    pub(super) source: PathBuf,

    /// More addresses of the same stream. Any may be a range: udp://239.10.0.0+15:7148 is 16 groups, and udp://ADDR:50001+1 two ports
    #[arg(value_name = "SOURCE")]
    pub(super) more_addresses: Vec<PathBuf>,

    /// Where the payloads go; - is standard output. FILE.pcapng gets whole frames instead, and dada://KEY is a PSRDADA ring
    #[arg(
        short,
        long,
        value_name = "FILE",
        required = false,
        required_unless_present_any = ["share", "dada"],
        conflicts_with = "dada"
    )]
    #[arg(default_value_if("share", ArgPredicate::IsPresent, "/dev/null"))]
    #[arg(default_value_if("dada", ArgPredicate::IsPresent, "/dev/null"))]
    pub(super) output: PathBuf,

    /// Replace existing files, whatever they hold
    #[arg(long)]
    pub(super) force: bool,

    /// Write the report as JSON, on failure too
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

    #[command(flatten)]
    pub(super) sigmf: SigmfArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The output")]
pub(super) struct FileArgs {
    /// Go on in a new file before this size is passed: rec.bin becomes rec-000000.bin and so on
    #[arg(long, value_name = "SIZE", value_parser = values::positive_size::<u64>)]
    pub(super) rotate_size: Option<u64>,

    /// Go on in a new file after this long, by the stream's own clock or else the packets' times
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(super) rotate_time: Option<Duration>,

    /// Give each segment of the stream, such as each run of a detector, a numbered file of its own
    #[arg(long)]
    pub(super) split: bool,

    /// Go on in a new file after this much silence, as between two acquisitions
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(super) split_after: Option<Duration>,

    /// Put the time of each file's first packet in its name: rec-000000-20260131T235900Z.bin
    #[arg(long)]
    pub(super) time_in_names: bool,

    /// Go on after the files that an earlier run has left, and remove none
    #[arg(long, conflicts_with = "force")]
    pub(super) resume: bool,

    /// Write through the page cache, even where the file system has direct I/O
    #[arg(long)]
    pub(super) no_direct_io: bool,
}

impl FileArgs {
    pub(super) fn rotation(&self) -> Rotation {
        Rotation::new(self.rotate_size, self.rotate_time).after_silence(self.split_after)
    }

    /// Whether the first file has a number too.
    pub(super) fn is_series(&self) -> bool {
        self.rotation().is_on() || self.split || self.time_in_names
    }

    pub(super) fn needs_times(&self) -> bool {
        self.rotation().is_timed() || self.time_in_names
    }
}
