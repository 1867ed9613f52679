//! What the senders of every back end share: who holds a packet in flight, and its headers.

mod header_slots;
mod in_flight;
mod queue;
mod registry;
mod stream;
mod udp_sink;

pub(crate) use in_flight::{Draft, Outbox};
pub(crate) use queue::SendQueue;
pub(crate) use registry::Registry;
pub(crate) use stream::{STREAM_DEPTH, SendStream, StreamSpec};
pub(crate) use udp_sink::{MAX_UDP_HEADERS_LEN, UdpOptions, UdpSink};
