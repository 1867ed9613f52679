//! The arguments of `rawlane send`.

use std::path::PathBuf;

use rawlane_options::{SendArgs, values};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane send samples.bin udp://239.1.2.3:5000 --payload-len 8192 --rate 10G
  rawlane send clip.ts udp://239.1.2.3:5004 --format rtp --rate 8M --sdp clip.sdp
  rawlane send heaps.bin udp://239.2.0.0+3:7148 --format spead --packets-per-frame 16
  rawlane send feed.pcap udp://192.0.2.2:5000 --dst 239.1.2.3:5000 --drop 1%
  rawlane send feed.pcap eth://eth2 --pace capture --loop 3")]
pub struct Args {
    /// A file to cut into payloads, a capture whose payloads are sent as they are, or -
    pub(super) input: PathBuf,

    /// Where to send: udp://ADDR:PORT; eth://INTERFACE/0xAEFE/MAC; FILE.pcapng to write a capture instead; or eth://INTERFACE
    /// for a capture's whole frames, with the addresses that they have
    pub(super) destination: PathBuf,

    /// How often to play the input, with its counts going on; 0 is for ever
    #[arg(long = "loop", value_name = "N", default_value = "1", value_parser = values::count::<u64>)]
    pub(super) rounds: u64,

    /// Send every stream of a capture, and not just one
    #[arg(long, conflicts_with = "dst")]
    pub(super) all_streams: bool,

    /// Write what was sent as JSON, on failure too
    #[arg(long, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,

    /// Describe the stream for its receivers, before the first packet
    #[arg(long, value_name = "FILE")]
    pub(super) sdp: Option<PathBuf>,

    /// Replace existing files, whatever they hold
    #[arg(long)]
    pub(super) force: bool,

    #[command(flatten)]
    pub(super) send: SendArgs,
}
