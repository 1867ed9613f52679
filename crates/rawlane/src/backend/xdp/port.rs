//! An interface's memory, queues and filter, which all of a process's users of it share.
//!
//! The memory is cut into chunks: a pool of them for each receive queue, and then some to send from.

#![allow(unsafe_code)]

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{fs, io};

use socket2::Socket;

use super::XdpSupport;
use super::filter::Filter;
use super::ring::{Descriptor, Ring, Role};
use super::socket::{self, Memory};
use super::support::{check_filters, check_sending, new_socket, refusal, taken};
use super::tx::Transmitter;
use crate::error::{Error, Result};
use crate::host::{self, Hardware, Interface};
use crate::memory::{Region, locked_memory_limit};
use crate::queue::Link;

/// What the kernel keeps free at the start of a chunk.
const HEADROOM: usize = 256;
const CHUNK_LENS: [usize; 2] = [2048, 4096];
/// Some drivers cut longer frames up, though a chunk would hold them.
pub(crate) const SINGLE_BUFFER_LEN: usize = 3072;
/// Chunks for each queue. A lane's ring takes at most half, so that a second lane gets some.
const POOL_LEN: usize = 16_384;
const MIN_POOL_LEN: usize = 128;
/// In copy mode, and where the card reads them.
const SEND_CHUNKS: [usize; 2] = [64, 1024];
/// For all pools together: unless a ring asks for more, and even then.
const USUAL_MEMORY: usize = 256 << 20;
const MAX_MEMORY: usize = 2 << 30;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One queue's free chunks.
pub(super) struct Pool {
    /// Taken once a batch, and contended only by receivers on other threads.
    fill: Mutex<Ring<u64>>,
    /// Binds the memory to the queue, whatever lanes come and go.
    pub anchor: Socket,
}

pub(crate) struct Port {
    /// First, so that the kernel gets its traffic back before the sockets go.
    filter: Mutex<Option<Filter>>,
    pub(super) pools: Vec<Pool>,
    pub(super) transmitter: Mutex<Transmitter>,
    pub(super) region: Arc<Region>,
    pub(super) interface: Interface,
    pub(super) chunk_len: usize,
    pool_len: usize,
    is_short_of_locked_memory: bool,
    pub(super) is_zero_copy: bool,
}

/// How the memory is divided and bound.
#[derive(Clone, Copy)]
struct Plan {
    queues: usize,
    chunk_len: usize,
    pool_len: usize,
    send_chunks: usize,
    flags: u16,
}

impl Plan {
    fn len(&self) -> usize {
        (self.queues * self.pool_len + self.send_chunks) * self.chunk_len
    }
}

fn chunks_for(frame_len: usize, chunk_len: usize) -> usize {
    frame_len.div_ceil(chunk_len - HEADROOM)
}

impl Port {
    /// For a receiver whose lanes hold `ring` frames, or as many as they can.
    pub(crate) fn for_receiving(device: &Link, ring: Option<usize>) -> Result<Arc<Self>> {
        let port = Self::shared(device, |port| {
            check_filters()?;
            if port.has_xdp_program {
                return Err(taken(&port));
            }
            Self::open(port, ring, true)
        })?;
        let mut filter = lock(&port.filter);
        if filter.is_none() {
            *filter = Some(Filter::attach(&port.interface, port.pools.len())?);
        }
        drop(filter);
        Ok(port)
    }

    /// Sending needs no filter, and so fewer privileges.
    pub(super) fn for_sending(device: &Link) -> Result<Arc<Self>> {
        Self::shared(device, |port| Self::open(port, None, false))
    }

    fn shared(device: &Link, open: impl FnOnce(Interface) -> Result<Self>) -> Result<Arc<Self>> {
        /// The network namespace and the index.
        type Key = (u64, u32);
        static PORTS: Mutex<Vec<(Key, Weak<Port>)>> = Mutex::new(Vec::new());
        let mut ports = lock(&PORTS);
        let interface = host::interface(device.interface.port_name())?;
        check_sending(&interface)?;
        let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        let key = (namespace, interface.index);
        ports.retain(|(_, port)| port.strong_count() > 0);
        let known = ports.iter().filter(|(other, _)| *other == key);
        if let Some(port) = known.filter_map(|(_, port)| port.upgrade()).next() {
            return Ok(port);
        }
        let port = Arc::new(open(interface)?);
        ports.push((key, Arc::downgrade(&port)));
        Ok(port)
    }

    fn open(interface: Interface, ring: Option<usize>, is_receiving: bool) -> Result<Self> {
        // Not the device's, which may be a VLAN with a smaller MTU than its neighbours.
        let frame_len = interface.max_frame_len();
        let support = XdpSupport::of(&interface);
        let queues = support.queues;
        // A driver writes our memory only while it runs a program.
        let filter = (support.zero_copy.unwrap_or(is_receiving))
            .then(|| Filter::attach(&interface, queues).ok())
            .flatten();
        let may_share = (filter.as_ref()).is_some_and(|filter| filter.driver_refusal.is_none());
        let chunk_len = CHUNK_LENS[usize::from(chunks_for(frame_len, CHUNK_LENS[0]) > 1)];
        let within = |bytes: usize| 1 << (bytes / queues / chunk_len).max(MIN_POOL_LEN).ilog2();
        let asked = 2 * (ring.unwrap_or(0) * chunks_for(frame_len, chunk_len)).next_power_of_two();
        let mut plan = Plan {
            queues,
            chunk_len,
            pool_len: (POOL_LEN.min(within(USUAL_MEMORY))).max(asked.min(within(MAX_MEMORY))),
            send_chunks: SEND_CHUNKS[usize::from(may_share && support.zero_copy != Some(false))],
            flags: (u16::from(!may_share) * libc::XDP_COPY)
                | (u16::from(frame_len > SINGLE_BUFFER_LEN) * libc::XDP_USE_SG),
        };
        if !is_receiving && check_filters().is_err() {
            // No receiver can follow, and the user's other programs share the locked memory.
            plan.pool_len = 2;
        }
        let wanted = plan.pool_len;
        let node = Hardware::of(&interface).and_then(|card| card.node());
        loop {
            let region = Arc::new(Region::new(plan.len())?);
            region.prefer_node(node);
            match socket::when_free(|| Self::bind(&interface, &region, plan)) {
                Ok(mut port) => {
                    port.is_short_of_locked_memory = plan.pool_len < wanted;
                    port.filter = Mutex::new(filter);
                    return Ok(port);
                }
                Err(cause)
                    if cause.raw_os_error() == Some(libc::ENOBUFS)
                        && plan.pool_len > MIN_POOL_LEN =>
                {
                    plan.pool_len = if is_receiving {
                        plan.pool_len / 2
                    } else {
                        MIN_POOL_LEN
                    };
                }
                Err(cause) => return Err(binding_error(&interface, plan, cause)),
            }
        }
    }

    fn bind(interface: &Interface, region: &Arc<Region>, plan: Plan) -> io::Result<Self> {
        let (mut pools, mut send_rings) = (Vec::<Pool>::new(), None);
        for queue in 0..plan.queues {
            let anchor = new_socket()?;
            let memory = match pools.first() {
                Some(first) => Memory::SharedWith(&first.anchor),
                None => {
                    // SAFETY: only readers and the transmitter touch the region, by the rings' leave.
                    unsafe { socket::register(&anchor, region, plan.chunk_len)? };
                    Memory::Own { flags: plan.flags }
                }
            };
            let mut fill = Ring::new(&anchor, Role::Fill, plan.pool_len)?;
            let chunks = queue * plan.pool_len..(queue + 1) * plan.pool_len;
            chunks.for_each(|chunk| fill.push((chunk * plan.chunk_len) as u64));
            fill.publish();
            // Every anchor must have these, though only the first sends.
            let send_len = if queue == 0 { 2 * plan.send_chunks } else { 1 };
            let rings = (
                Ring::<Descriptor>::new(&anchor, Role::Send, send_len)?,
                Ring::<u64>::new(&anchor, Role::Completion, send_len)?,
            );
            socket::bind(&anchor, interface.index, queue, memory)?;
            send_rings.get_or_insert(rings);
            let fill = Mutex::new(fill);
            pools.push(Pool { fill, anchor });
        }
        let first_to_send = plan.queues * plan.pool_len;
        let transmitter = Transmitter::new(
            send_rings.expect("an interface has a queue"),
            first_to_send..first_to_send + plan.send_chunks,
        );
        Ok(Self {
            filter: Mutex::new(None),
            is_zero_copy: socket::is_zero_copy(&pools[0].anchor),
            pools,
            transmitter: Mutex::new(transmitter),
            region: Arc::clone(region),
            interface: interface.clone(),
            chunk_len: plan.chunk_len,
            pool_len: plan.pool_len,
            is_short_of_locked_memory: false,
        })
    }

    /// Only on a port that has been opened for receiving.
    pub(super) fn with_filter<T>(&self, work: impl FnOnce(&mut Filter) -> T) -> T {
        work(lock(&self.filter).as_mut().expect("a filter"))
    }

    /// The entries of a lane's ring for so many frames of this length, and the frames that it holds.
    pub(super) fn ring_for(&self, frames: Option<usize>, frame_len: usize) -> (usize, usize) {
        let chunks = chunks_for(frame_len, self.chunk_len);
        let wanted = frames.map_or(usize::MAX, |frames| (frames * chunks).next_power_of_two());
        let entries = wanted.min(self.pool_len / 2);
        (entries, entries / chunks)
    }

    /// Gives a queue back the chunks in which these addresses lie.
    #[inline]
    pub(super) fn recycle(&self, queue: usize, addresses: impl Iterator<Item = u64>, by: &Socket) {
        let mut fill = lock(&self.pools[queue].fill);
        addresses.for_each(|address| fill.push(address & !(self.chunk_len as u64 - 1)));
        fill.publish();
        if fill.needs_wakeup() {
            socket::resume_receiving(by);
        }
    }

    /// Whether the driver runs the filter. If not, a frame from a virtual link may be many packets.
    pub(crate) fn is_native(&self) -> bool {
        self.with_filter(|filter| filter.driver_refusal.is_none())
    }

    /// What a receiver that asked for `ring` gets less of.
    pub(crate) fn warnings(&self, ring: Option<usize>, frame_len: usize) -> Vec<String> {
        let name = &self.interface.name;
        let (_, frames) = self.ring_for(ring, frame_len);
        let is_short = ring.map_or(self.is_short_of_locked_memory, |ring| frames < ring);
        let short = is_short.then(|| match self.is_short_of_locked_memory {
            true => format!(
                "an XDP ring holds only {frames} packets, as {}",
                locked_memory_advice()
            ),
            false => format!(
                "an XDP ring holds only {frames} packets, as {name}'s memory has no more; it is \
                 sized by the process's first receiver there, and has at most 2 GiB"
            ),
        });
        let generic = self.with_filter(|filter| {
            filter.driver_refusal.as_ref().map(|cause| {
                format!(
                    "{name}'s driver does not run XDP filters ({cause}), so the kernel does, which \
                     is slow; for UDP, use --backend socket"
                )
            })
        });
        short.into_iter().chain(generic).collect()
    }
}

fn locked_memory_advice() -> String {
    format!(
        "all of this user's programs may lock only {} KiB; raise that with `ulimit -l unlimited` or \
         `memlock` in /etc/security/limits.conf, or give this one CAP_IPC_LOCK",
        locked_memory_limit().unwrap_or(0) >> 10
    )
}

fn binding_error(interface: &Interface, plan: Plan, cause: io::Error) -> Error {
    let name = &interface.name;
    match cause.raw_os_error() {
        Some(libc::ENOBUFS) => Error::unavailable(format!(
            "XDP needs at least {} KiB of locked memory on {name}, and {}",
            plan.len() >> 10,
            locked_memory_advice()
        )),
        Some(libc::EBUSY) => Error::unavailable(format!(
            "another program has {name}'s queues for AF_XDP, and only one can; stop it, or use \
             --backend socket"
        )),
        Some(libc::EINVAL) if plan.flags & libc::XDP_USE_SG != 0 => Error::unavailable(format!(
            "XDP needs Linux 6.6 for {name}'s MTU of {}; use --backend socket, or lower it with \
             `sudo ip link set {name} mtu 3000`",
            interface.mtu
        )),
        _ => refusal(&format!("bind an AF_XDP socket to {name}"), cause),
    }
}
