//! The layout options that `recv` and `send` share.

use clap::ValueEnum;
use rawlane::{Field, Layout};

use crate::status::usage;
use crate::values;

#[derive(clap::Args)]
#[command(next_help_heading = "Layout")]
pub struct LayoutArgs {
    /// A known stream format, in place of --seq and --header-len
    #[arg(long, ignore_case = true, conflicts_with_all = ["seq", "header_len"])]
    format: Option<Format>,

    /// Where the key is in each UDP payload: OFFSET:TYPE or OFFSET:TYPE&MASK, as in 2:u16be
    ///
    /// TYPE is u8, or u16, u24, u32, u48 or u64 followed by be or le.
    #[arg(long, value_name = "FIELD")]
    seq: Option<Field>,

    /// Bytes of stream header at the start of each UDP payload
    ///
    /// By default recv strips nothing, and the header that send writes ends with the key.
    #[arg(long, value_name = "N", value_parser = values::size::<usize>)]
    header_len: Option<usize>,

    /// Bytes of payload in each packet, after the header
    ///
    /// By default recv learns it from the first packets, and send uses 1024.
    #[arg(long, value_name = "N", value_parser = values::size::<usize>)]
    payload_len: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Rtp,
}

impl LayoutArgs {
    pub fn is_empty(&self) -> bool {
        !self.has_key() && self.header_len.is_none() && self.payload_len.is_none()
    }

    pub fn for_receiving(&self) -> anyhow::Result<Layout> {
        let layout = match (self.format, self.seq) {
            (Some(Format::Rtp), _) => Layout::rtp(),
            (None, Some(key)) => {
                if self.header_len.is_none() {
                    say!("no --header-len was given: nothing is stripped, not even the key");
                }
                Layout::new(self.header_len.unwrap_or(0), key)?
            }
            (None, None) => return Err(missing_key()),
        };
        Ok(self.with_payload_len(layout))
    }

    pub fn for_sending(&self) -> anyhow::Result<Layout> {
        let layout = match (self.format, self.seq, self.header_len) {
            (Some(Format::Rtp), ..) => Layout::rtp(),
            (None, Some(key), header_len) => Layout::new(header_len.unwrap_or(key.end()), key)?,
            (None, None, Some(_)) => return Err(missing_key()),
            (None, None, None) => {
                say!("no layout was given: using --header-len 8 --seq 0:u64be");
                Layout::new(8, "0:u64be".parse()?)?
            }
        };
        Ok(self.with_payload_len(layout))
    }

    fn has_key(&self) -> bool {
        self.format.is_some() || self.seq.is_some()
    }

    fn with_payload_len(&self, layout: Layout) -> Layout {
        match self.payload_len {
            Some(len) => layout.payload_len(len),
            None => layout,
        }
    }
}

fn missing_key() -> anyhow::Error {
    usage(
        "say where each packet's key is, with --format or --seq. For example:
  --format rtp                     an RTP stream
  --header-len 8 --seq 0:u64be     what `rawlane send` sends by default
  --header-len 16 --seq 4:u32le    a 16-byte header with a little-endian counter at byte 4",
    )
}

/// Hands a builder an option only if it was given, so that the defaults stay the library's.
pub trait Optional: Sized {
    fn optional<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl Optional for rawlane::Capture {}
impl Optional for rawlane::ReceiverBuilder {}
impl Optional for rawlane::SenderBuilder {}
