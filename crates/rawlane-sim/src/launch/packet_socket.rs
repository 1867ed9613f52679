//! The hub's packet socket, which hears both stations through one `TPACKET_V3` ring.
//!
//! Unlike a socket buffer, a ring can be made large without privileges, and it fills whether or not
//! the launcher has a core.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{io, mem, ptr};

use libc::{sockaddr_ll, tpacket_block_desc, tpacket_hdr_v1, tpacket3_hdr};
use socket2::{Domain, Socket, Type};

use super::os::check;
use crate::memory::Mapping;
use crate::packet::{self, ETHERNET_LEN, Headers, MACS_LEN};

const BLOCK_LEN: usize = 1 << 17;
/// How long the kernel keeps a block that is not full.
const BLOCK_TIMEOUT_MS: u32 = 1;
const PACKET_IGNORE_OUTGOING: c_int = 23;

macro_rules! in_block {
    ($field:ident) => {
        mem::offset_of!(tpacket_block_desc, hdr) + mem::offset_of!(tpacket_hdr_v1, $field)
    };
}

pub struct PacketSocket {
    socket: Socket,
    ring: Mapping,
}

fn set_option<T>(socket: &Socket, name: c_int, value: &T) -> io::Result<()> {
    let (fd, len) = (socket.as_raw_fd(), size_of::<T>() as libc::socklen_t);
    let value = ptr::from_ref(value).cast();
    // SAFETY: the pointer and length are those of `value`.
    check(unsafe { libc::setsockopt(fd, libc::SOL_PACKET, name, value, len) }).map(drop)
}

impl PacketSocket {
    pub fn new(ring_len: usize) -> io::Result<Self> {
        let everything = c_int::from((libc::ETH_P_ALL as u16).to_be());
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(everything.into()))?;
        let blocks = (ring_len / BLOCK_LEN) as u32;
        let request = libc::tpacket_req3 {
            tp_block_size: BLOCK_LEN as u32,
            tp_block_nr: blocks,
            tp_frame_size: BLOCK_LEN as u32,
            tp_frame_nr: blocks,
            tp_retire_blk_tov: BLOCK_TIMEOUT_MS,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        let version = libc::tpacket_versions::TPACKET_V3 as c_int;
        set_option(&socket, PACKET_IGNORE_OUTGOING, &1)?;
        // A new link's queue drops frames until a kernel worker has seen its carrier.
        set_option(&socket, libc::PACKET_QDISC_BYPASS, &1)?;
        set_option(&socket, libc::PACKET_VERSION, &version)?;
        set_option(&socket, libc::PACKET_RX_RING, &request)?;
        let ring = Mapping::new(&socket, ring_len)?;
        Ok(Self { socket, ring })
    }

    pub fn blocks(&self) -> usize {
        self.ring.len() / BLOCK_LEN
    }

    fn start_of(&self, block: usize) -> usize {
        block % self.blocks() * BLOCK_LEN
    }

    /// How many bytes the block holds, if the kernel has handed it over. Numbers wrap at the end.
    pub fn filled(&self, block: usize) -> Option<usize> {
        let word = |field| self.ring.u32(self.start_of(block) + field);
        (word(in_block!(block_status)).load(Acquire) & libc::TP_STATUS_USER != 0)
            .then(|| word(in_block!(blk_len)).load(Relaxed) as usize)
    }

    /// Passes on each frame of a filled block, as it would be on a cable and with the interface that
    /// it came in by. Then gives the block back.
    pub fn take(&self, block: usize, mut each: impl FnMut(u32, Vec<u8>)) {
        let start = self.start_of(block);
        let word = |offset| self.ring.u32(offset).load(Relaxed);
        let mut at = start + word(start + in_block!(offset_to_first_pkt)) as usize;
        for _ in 0..word(start + in_block!(num_pkts)) {
            let mut bytes = [0; size_of::<tpacket3_hdr>()];
            self.ring.read(at, &mut bytes);
            // SAFETY: the header is all integers, and `bytes` has its size.
            let header: tpacket3_hdr = unsafe { ptr::read_unaligned(bytes.as_ptr().cast()) };
            let address = at + bytes.len().next_multiple_of(libc::TPACKET_ALIGNMENT);

            let (mut frame, len) = (Vec::new(), header.tp_snaplen as usize);
            self.ring
                .append_to(at + usize::from(header.tp_mac), len, &mut frame);
            finish(&mut frame, &header);
            each(
                word(address + mem::offset_of!(sockaddr_ll, sll_ifindex)),
                frame,
            );
            at += header.tp_next_offset as usize;
        }
        self.ring
            .u32(start + in_block!(block_status))
            .store(libc::TP_STATUS_KERNEL, Release);
    }

    pub fn wait(&self, timeout: Duration) {
        let mut request = libc::pollfd {
            fd: self.socket.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: the pointer is to one `pollfd`. Returning early does no harm.
        unsafe { libc::poll(&mut request, 1, timeout.as_millis() as c_int) };
    }

    /// How many frames have found the ring full since the last call.
    pub fn take_drops(&self) -> io::Result<u64> {
        let mut statistics = libc::tpacket_stats_v3 {
            tp_packets: 0,
            tp_drops: 0,
            tp_freeze_q_cnt: 0,
        };
        let (fd, mut len) = (self.socket.as_raw_fd(), size_of_val(&statistics) as _);
        let (name, out) = (libc::PACKET_STATISTICS, (&raw mut statistics).cast());
        // SAFETY: the pointer and length are those of `statistics`.
        check(unsafe { libc::getsockopt(fd, libc::SOL_PACKET, name, out, &mut len) })?;
        Ok(statistics.tp_drops.into())
    }

    pub fn send(&self, interface: u32, frame: &[u8]) -> io::Result<()> {
        // SAFETY: zeros are a valid address.
        let mut to: sockaddr_ll = unsafe { mem::zeroed() };
        to.sll_family = libc::AF_PACKET as u16;
        to.sll_ifindex = interface as c_int;
        let (fd, to_len) = (self.socket.as_raw_fd(), size_of_val(&to) as _);
        let (bytes, to) = (frame.as_ptr().cast(), (&raw const to).cast());
        // SAFETY: each pointer comes with its own length.
        check(unsafe { libc::sendto(fd, bytes, frame.len(), 0, to, to_len) } as c_int).map(drop)
    }
}

/// Does what the kernel leaves to a card.
fn finish(frame: &mut Vec<u8>, header: &tpacket3_hdr) {
    if header.tp_status & libc::TP_STATUS_CSUMNOTREADY != 0
        && let Some(ip) = Headers::parse(frame).ip
    {
        ip.fill_transport_checksum(frame);
    }
    if header.tp_status & libc::TP_STATUS_VLAN_VALID != 0 && frame.len() >= ETHERNET_LEN {
        let tag = [header.hv1.tp_vlan_tpid, header.hv1.tp_vlan_tci as u16];
        frame.splice(
            MACS_LEN..MACS_LEN,
            tag.into_iter().flat_map(u16::to_be_bytes),
        );
    }
    packet::pad(frame);
}
