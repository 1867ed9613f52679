//! Queues on a verbs card. All here works the same on either data path: ours in `mlx5`, or the
//! library's in `plain_verbs`.

mod clock;
mod completions;
mod header_slots;
mod lanes;
mod lent_source;
mod outbox;
mod receive_queue;
mod registry;
mod scatter_source;
mod send_path;
mod send_queue;
mod send_stream;
mod sieve;
mod subscription;
mod udp_sink;

pub(crate) use completions::{Completion, Completions, Status};
pub use lanes::{Counts, Lane};
pub(crate) use lanes::{LaneOptions, Lanes, MAX_BATCH};
pub(crate) use lent_source::LentSource;
pub(crate) use outbox::{Draft, Outbox};
pub(crate) use registry::Registry;
pub(crate) use scatter_source::ScatterSource;
pub(crate) use send_path::{Run, SendPath, SendSpec};
pub use send_queue::SendFailure;
pub(crate) use send_stream::{STREAM_DEPTH, SendStream, StreamSpec};
pub(crate) use sieve::Sieve;
pub(crate) use udp_sink::{MAX_UDP_HEADERS_LEN, UdpOptions, UdpSink};

use crate::wire::Framing;
use crate::{Device, Error, Result};

const ETHERNET_HEADER_LEN: usize = 14;
/// Two VLAN tags, which the MTU does not count.
const TAGS_LEN: usize = 8;

/// The kind of a ConnectX's receive queue. `docs/queues.md` says which to choose.
///
/// Only the plain one has been checked by a program that others wrote, and none by a card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Queue {
    /// A descriptor for each packet, with a scatter entry for each piece. Every card has it.
    #[default]
    Plain,
    /// Many packets to a descriptor, packed one after the other. From ConnectX-5 on.
    Striding,
    /// A descriptor for each packet, with one entry whose memory key deals out the pieces. From
    /// ConnectX-5 on. The verbs back end gives the same result with its plain queue.
    Interleaved,
}

/// Registered memory for the card to read or write.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pointer {
    pub address: u64,
    /// The card takes 0 as 2 GiB, so an empty pointer is never posted.
    pub len: u32,
    pub key: u32,
}

impl Pointer {
    #[inline(always)]
    pub(crate) fn new(address: *const u8, len: u32, key: u32) -> Self {
        Self {
            address: address.expose_provenance() as u64,
            len,
            key,
        }
    }
}

impl Device {
    /// The longest frame that the link carries.
    pub(crate) fn max_frame_len(&self) -> usize {
        self.mtu().min(u16::MAX.into()) + ETHERNET_HEADER_LEN + TAGS_LEN
    }

    /// Refuses datagrams that the link cannot carry whole.
    pub(crate) fn check_fits(&self, framing: Framing, datagram_len: usize) -> Result<()> {
        let (name, mtu) = (self.interface(), self.mtu());
        let most = framing.max_datagram(mtu);
        if datagram_len <= most {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{datagram_len} bytes of header and payload do not fit {name}'s MTU of {mtu}, which \
             allows {most}; use a smaller --payload-len, or raise the MTU with `sudo ip link set \
             {name} mtu {}`",
            mtu.saturating_add(datagram_len - most)
        )))
    }
}
