//! The options and reports that the command, the Python package and the C library share.
//!
//! It serves those three alone, and any release may change it. Programs use the `rawlane` crate.
//!
//! The command flattens [`ReceiveArgs`] and [`SendArgs`] into its own. A binding fills them from
//! [`Keywords`], so each option has one name, one spelling and one meaning everywhere:
//!
//! ```no_run
//! use rawlane_options::{Keywords, ReceiveArgs, ReceiveReport, StopFlag, report_json};
//!
//! let args = ReceiveArgs::from_keywords([("format", "rtp"), ("idle_timeout", "2s")])?;
//! let builder = args.builder()?.timestamps(true);
//! let mut receiver = args.open(builder, "udp://239.1.2.3:5004".as_ref(), &StopFlag::default())?;
//! while receiver.recv()?.is_some() {}
//! println!("{}", report_json(&ReceiveReport::from(receiver.report().clone()), None));
//! # Ok::<(), rawlane::Error>(())
//! ```

#![allow(missing_docs, reason = "a comment on an option is its help text")]

pub mod values;

mod datagrams;
mod input;
mod keywords;
mod layout;
mod network;
mod open;
mod optional;
mod receive;
mod report;
mod send;
mod source;

pub use datagrams::{DatagramReceiveArgs, DatagramSendArgs};
pub use input::{Input, Limits, StopFlag, is_dash};
pub use keywords::Keywords;
pub use layout::LayoutArgs;
pub use network::NetworkArgs;
pub use optional::Optional;
pub use receive::ReceiveArgs;
pub use report::{ReceiveReport, report_json};
pub use send::SendArgs;
pub use source::{CaptureArgs, as_file, attached_name};
