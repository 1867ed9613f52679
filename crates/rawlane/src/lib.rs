//! Zero-copy sequenced UDP streams on verbs Raw Packet queue pairs.
//!
//! A [`Receiver`] takes a stream from a ConnectX card or a [`Capture`], splits headers from
//! payloads as its [`Layout`] says, and delivers the payloads back to back in key order, as
//! [`Block`]s. Its [`Report`] gives every packet one outcome and lists every key that is missing.
//! A [`Sender`] sends such streams.
//!
//! Below that block level are [`datagrams`] and [`frames`], which work on a [`Device`].
//!
//! The same code runs on any other interface, through AF_XDP or UDP sockets: see [`Backend`].
//! libibverbs and libmlx5 are loaded when first needed. To try the card's path without a card, run
//! the program under the software NIC: `rawlane sim -- PROGRAM`.

pub mod datagrams;
pub mod frames;

mod backend;
mod blocks;
mod capture;
mod device;
mod doctor;
mod endpoint;
mod error;
mod format;
mod host;
mod io;

mod memory;
mod pieces;
mod place;
mod queue;
mod wire;

pub use backend::capture::{Capture, CapturedPacket};
pub use blocks::{
    Block, Faults, Rate, Receiver, ReceiverBuilder, SendBuffer, SendReport, Sender, SenderBuilder,
};
pub use device::Device;
pub use doctor::{Finding, Severity, diagnose};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
pub use format::{Field, Format, Layout, Sample, SourceField, SourceList};
pub use host::Cores;
pub use memory::{Buffer, Memory, Pattern, Pool};
#[doc(hidden)]
pub use memory::{ForkCopy, check_room, share_heap_if_limited};
pub use pieces::{Gather, Pieces};
pub use place::{
    Fill, Gap, LegReport, Outcomes, Report, Segment, SegmentCause, SourceReport, Tapped,
};
pub use queue::{Backend, Counts, KeySetup, Lane, Queue, SendFailure, XdpMode};
