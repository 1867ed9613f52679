//! What the senders of every back end share: who holds a packet in flight, and its headers.

mod in_flight;
mod kernel_queue;
mod registry;
mod stream;
mod udp_sink;

pub(crate) use in_flight::{Draft, InFlight, Packets};
pub(crate) use registry::Registry;
pub(crate) use stream::{FailedSends, STREAM_DEPTH, SendStream, StreamSpec};
pub(crate) use udp_sink::{MAX_UDP_HEADERS_LEN, UdpOptions, UdpSink};
