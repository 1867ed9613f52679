//! The options and reports that the command, the Python package and the C library share.
//!
//! It serves those three alone, and any release may change it. Programs use the `rawlane` crate.
//!
//! The command flattens [`ReceiveArgs`] and [`SendArgs`] into its own. A binding fills them from
//! [`Keywords`], so each option has one name, one spelling and one meaning everywhere:
//!
//! ```no_run
//! use rawlane_options::{Keywords, ReceiveArgs, ReceiveReport, report_json};
//!
//! let args = ReceiveArgs::from_keywords([("format", "rtp"), ("idle_timeout", "2s")])?;
//! let builder = args.builder()?.timestamps(true);
//! let mut receiver = args.open(builder, "udp://239.1.2.3:5004".as_ref(), &rawlane::StopHandle::default())?;
//! while receiver.recv()?.is_some() {}
//! println!("{}", report_json(&ReceiveReport::from(receiver.report().clone()), None));
//! # Ok::<(), rawlane::Error>(())
//! ```

#![allow(missing_docs, reason = "a comment on an option is its help text")]

pub mod values;

mod control;
mod dada;
mod datagrams;
mod destination;
mod given;
mod input;
mod keywords;
mod layout;
mod metrics;
mod network;
mod open;
mod optional;
mod receive;
mod report;
mod sdp;
mod send;
mod source;

pub use control::keep_control;
pub use datagrams::{
    DatagramReceiveArgs, DatagramSendArgs, FilterArgs, FrameReceiveArgs, FrameSendArgs,
};
pub use destination::Destination;
pub use given::Given;
pub use input::{Input, Limits, is_dash};
pub use keywords::Keywords;
pub use layout::LayoutArgs;
pub use metrics::{Families, MetricsServer, OutputCounts, ReceiverMetrics};
pub use network::NetworkArgs;
pub use optional::Optional;
pub use receive::ReceiveArgs;
pub use report::{ReceiveReport, context_json, report_json};
pub use sdp::{Description, is_sdp};
pub use send::{Pace, SendArgs};
pub use source::{CaptureArgs, as_file, attached_name, joined};
