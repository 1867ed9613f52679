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
mod endpoints;
mod error;
mod format;
mod host;
mod io;

mod memory;
mod pieces;
mod place;
mod queue;
mod spelling;
mod wire;

pub use backend::capture::{Capture, CapturedFrame, CapturedPacket};
pub use blocks::{
    Block, Dada, Faults, Messages, Rate, Received, Receiver, ReceiverBuilder, Retransmissions,
    SendBuffer, SendReport, Sender, SenderBuilder, StopHandle,
};
pub use device::Device;
pub use doctor::{Finding, Severity, diagnose};
pub use endpoint::Endpoint;
pub use endpoints::Endpoints;
pub use error::{Error, ErrorKind, Result};
pub use format::{
    Content, Encoding, Field, Format, Layout, Looper, Sample, SourceField, SourceList,
};
pub use host::Cores;
#[doc(hidden)]
pub use host::{Joined, Process, spawn};
pub use memory::{Buffer, DeviceMemory, DeviceSlice, Memory, Mover, Pattern, Pool};
#[doc(hidden)]
pub use memory::{ForkCopy, check_room, share_heap_if_limited};
pub use pieces::{Gather, Piece, Pieces};
pub use place::{
    Context, ControlPacket, Fill, Gap, GapEvent, GapState, LegReport, Outcomes, Report, Segment,
    SegmentArray, SegmentCause, SourceReport, Tapped,
};
pub use queue::{Backend, Counts, KeySetup, Lane, Queue, SendFailure, XdpMode};
#[doc(hidden)]
pub use spelling::{Spelling, spelled};
pub use wire::Address;
#[doc(hidden)]
pub use wire::pcapng;
