//! What the senders of every back end share: who holds a packet in flight, and its headers.

mod clock;
mod in_flight;
mod kernel_queue;
mod registry;
mod sink;
mod stream;
mod udp_sink;

pub(crate) use clock::{CARD_LEAD, Clock, since_1970};
pub(crate) use in_flight::{Draft, InFlight, Packets, Payloads};
pub(crate) use registry::Registry;
pub(crate) use sink::Target;
pub(crate) use stream::{FailedSends, STREAM_DEPTH, SendStream, StreamSpec};
pub(crate) use udp_sink::{MAX_UDP_HEADERS_LEN, UdpOptions, UdpSink};
