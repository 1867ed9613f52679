//! An interface's memory, queues and filter, which all of a process's users of it share.
//!
//! The memory is cut into chunks: a pool of them for each receive queue, and then some to send from.

#![allow(unsafe_code)]

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{fs, io, process};

use socket2::Socket;

use super::XdpSupport;
use super::filter::{self, Filter};
use super::ring::{Descriptor, Ring, Role};
use super::socket::{self, Memory};
use super::support::{
    carries_vlans, check_sending, check_tags_are_kept, has_jumbo_frames, locked_memory_advice,
    new_socket, refusal,
};
use super::tx::Transmitter;
use crate::error::{Error, Result};
use crate::host::{self, Hardware, Interface};
use crate::memory::Region;
use crate::queue::{Backend, Link, XdpMode};

/// What the kernel keeps free at the start of a chunk.
const HEADROOM: usize = 256;
const CHUNK_LENS: [usize; 2] = [2048, 4096];
/// Chunks for each queue. A lane's ring takes at most half, so that a second lane gets some.
const POOL_LEN: usize = 16_384;
const MIN_POOL_LEN: usize = 128;
/// A card that writes to the pool keeps many of its chunks posted, and mlx5 refills only by dozens.
const MIN_ZERO_COPY_POOL_LEN: usize = 1024;
/// In copy mode, and where the card reads them.
const SEND_CHUNKS: [usize; 2] = [64, 1024];
/// For all pools together: unless a ring asks for more, and even then.
const USUAL_MEMORY: usize = 256 << 20;
const MAX_MEMORY: usize = 2 << 30;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A process, its thread's network namespace, and a port there. A forked child must not take its
/// parent's port for its own: it has neither the rings nor the memory that the kernel writes.
#[derive(PartialEq)]
struct Key(u32, u64, String);

static PORTS: Mutex<Vec<(Key, Weak<Port>)>> = Mutex::new(Vec::new());

impl Key {
    fn of(interface: &Interface) -> Self {
        let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        Self(process::id(), namespace, interface.port_name().into())
    }
}

/// The mode in which this process uses XDP on the interface, if it does.
pub(crate) fn mode(interface: &Interface) -> Option<XdpMode> {
    let key = Key::of(interface);
    let ports = lock(&PORTS);
    let port = (ports.iter().rev().filter(|(other, _)| *other == key))
        .find_map(|(_, port)| port.upgrade())?;
    drop(ports);
    let is_generic =
        (lock(&port.filter).as_ref()).is_some_and(|filter| filter.why_generic.is_some());
    Some(match (port.is_zero_copy, is_generic) {
        (true, _) => XdpMode::ZeroCopy,
        (_, true) => XdpMode::Generic,
        _ => XdpMode::Copy,
    })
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
    plan: Plan,
    pub(super) is_zero_copy: bool,
    /// The process that opened it.
    owner: u32,
    carries_vlans: bool,
    /// A warning for receivers to which tags matter.
    lost_tags: Option<String>,
}

/// How the memory is divided and bound.
#[derive(Clone, Copy)]
struct Plan {
    queues: usize,
    chunk_len: usize,
    pool_len: usize,
    send_chunks: usize,
    flags: u16,
    is_short_of_locked_memory: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Receiving { tries_zero_copy: bool },
    Sending,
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
        // The frame level gets here from `auto` too, which must not disturb other traffic.
        let may_reset = device.backend() == Backend::Xdp;
        let port = Self::shared(device, |interface| {
            let support = XdpSupport::probe(&interface)?;
            let tries_zero_copy =
                may_reset && support.mode.is_none_or(|mode| mode == XdpMode::ZeroCopy);
            // Whatever else can fail does so before the link is touched.
            let port = Self::open(
                interface,
                support.queues,
                ring,
                Use::Receiving { tries_zero_copy },
            )?;
            let filter = Filter::attach(&port.interface, &support, may_reset)?;
            let has_room = port.plan.pool_len >= MIN_ZERO_COPY_POOL_LEN;
            let port = match tries_zero_copy && has_room && filter.why_generic.is_none() {
                true => port.bind_again_for_zero_copy()?,
                false => port,
            };
            *lock(&port.filter) = Some(filter);
            Ok(port)
        })?;
        let mut filter = lock(&port.filter);
        if filter.is_none() {
            let support = XdpSupport {
                queues: port.pools.len(),
                ..XdpSupport::of(&port.interface)
            };
            *filter = Some(Filter::attach(&port.interface, &support, may_reset)?);
        }
        drop(filter);
        Ok(port)
    }

    /// It copies, unless a receiver has opened the port for zero-copy: that mode needs a filter,
    /// and so more privileges and a reset of the link.
    pub(super) fn for_sending(device: &Link) -> Result<Arc<Self>> {
        Self::shared(device, |interface| {
            check_sending(&interface)?;
            let queues = host::receive_queues(&interface);
            Self::open(interface, queues, None, Use::Sending)
        })
    }

    fn shared(device: &Link, open: impl FnOnce(Interface) -> Result<Self>) -> Result<Arc<Self>> {
        let mut ports = lock(&PORTS);
        let interface = host::interface(device.interface.port_name())?;
        let key = Key::of(&interface);
        ports.retain(|(_, port)| port.strong_count() > 0);
        let known = ports.iter().filter(|(other, _)| *other == key);
        let mut known = known.filter_map(|(_, port)| port.upgrade());
        // The name may have passed to a new interface.
        if let Some(port) = known.find(|port| port.interface.index == interface.index) {
            return Ok(port);
        }
        let port = Arc::new(open(interface)?);
        ports.push((key, Arc::downgrade(&port)));
        Ok(port)
    }

    /// In copy mode, which leaves the driver alone.
    fn open(
        interface: Interface,
        queues: usize,
        ring: Option<usize>,
        used_for: Use,
    ) -> Result<Self> {
        // Not the device's, which may be a VLAN with a smaller MTU than its neighbours.
        let frame_len = interface.max_frame_len();
        let chunk_len = CHUNK_LENS[usize::from(chunks_for(frame_len, CHUNK_LENS[0]) > 1)];
        let within = |bytes: usize| 1 << (bytes / queues / chunk_len).max(MIN_POOL_LEN).ilog2();
        let asked = 2 * (ring.unwrap_or(0) * chunks_for(frame_len, chunk_len)).next_power_of_two();
        let tries_zero_copy = matches!(
            used_for,
            Use::Receiving {
                tries_zero_copy: true
            }
        );
        let mut plan = Plan {
            queues,
            chunk_len,
            pool_len: (POOL_LEN.min(within(USUAL_MEMORY))).max(asked.min(within(MAX_MEMORY))),
            send_chunks: SEND_CHUNKS[usize::from(tries_zero_copy)],
            flags: libc::XDP_COPY | (u16::from(has_jumbo_frames(&interface)) * libc::XDP_USE_SG),
            is_short_of_locked_memory: false,
        };
        if used_for == Use::Sending && filter::check(queues).is_err() {
            // No receiver can follow, and the user's other programs share the locked memory.
            plan.pool_len = 2;
        }
        let node = Hardware::of(&interface).and_then(|card| card.node());
        loop {
            let region = Arc::new(Region::new(plan.len())?);
            region.prefer_node(node);
            match socket::when_free(&[libc::EBUSY], || Self::bind(&interface, &region, plan)) {
                Err(cause)
                    if cause.raw_os_error() == Some(libc::ENOBUFS)
                        && plan.pool_len > MIN_POOL_LEN =>
                {
                    plan.is_short_of_locked_memory = true;
                    plan.pool_len = match used_for {
                        Use::Receiving { .. } => plan.pool_len / 2,
                        Use::Sending => MIN_POOL_LEN,
                    };
                    if plan.pool_len < MIN_ZERO_COPY_POOL_LEN {
                        plan.send_chunks = SEND_CHUNKS[0];
                    }
                }
                bound => return bound.map_err(|cause| binding_error(&interface, plan, cause)),
            }
        }
    }

    /// A driver writes our memory only while it runs a filter. The kernel picks the mode at the
    /// first queue, and fails if another cannot follow.
    fn bind_again_for_zero_copy(self) -> Result<Self> {
        let (interface, region, copying) =
            (self.interface.clone(), Arc::clone(&self.region), self.plan);
        drop(self);
        let bind = |plan| {
            socket::when_free(&[libc::EBUSY, libc::ENOBUFS], || {
                Self::bind(&interface, &region, plan)
            })
        };
        let flags = copying.flags & !libc::XDP_COPY;
        filter::across_reset(Some(&interface), || {
            bind(Plan { flags, ..copying }).or_else(|_| bind(copying))
        })
        .map_err(|cause| binding_error(&interface, copying, cause))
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
            plan,
            owner: process::id(),
            carries_vlans: carries_vlans(interface),
            lost_tags: check_tags_are_kept(interface)
                .err()
                .map(|error| error.to_string()),
        })
    }

    /// Whether this is a forked child's copy, whose rings and filter are still the parent's.
    pub(super) fn is_inherited(&self) -> bool {
        self.owner != process::id()
    }

    /// Only on a port that has been opened for receiving.
    pub(super) fn with_filter<T>(&self, work: impl FnOnce(&mut Filter) -> T) -> T {
        work(lock(&self.filter).as_mut().expect("a filter"))
    }

    /// The entries of a lane's ring for so many frames of this length, and the frames that it holds.
    pub(super) fn ring_for(&self, frames: Option<usize>, frame_len: usize) -> (usize, usize) {
        let chunks = chunks_for(frame_len, self.chunk_len);
        let wanted = frames.map_or(usize::MAX, |frames| (frames * chunks).next_power_of_two());
        let entries = wanted.min(self.plan.pool_len / 2);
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
        self.with_filter(|filter| filter.why_generic.is_none())
    }

    /// What a receiver that asked for `ring` should know.
    pub(crate) fn warnings(&self, ring: Option<usize>, frame_len: usize) -> Vec<String> {
        let name = &self.interface.name;
        let (_, frames) = self.ring_for(ring, frame_len);
        let is_short = ring.map_or(self.plan.is_short_of_locked_memory, |ring| frames < ring);
        let short = is_short.then(|| match self.plan.is_short_of_locked_memory {
            true => format!(
                "an XDP ring holds only {frames} packets, as {}, or give this one CAP_IPC_LOCK",
                locked_memory_advice()
            ),
            false => format!(
                "an XDP ring holds only {frames} packets, as {name}'s memory has no more; it is \
                 sized by the process's first receiver there, and has at most 2 GiB"
            ),
        });
        let (generic, needs_tags) =
            self.with_filter(|filter| (filter.why_generic.clone(), filter.needs_tags()));
        let tags = (self.lost_tags.clone()).filter(|_| needs_tags || self.carries_vlans);
        short.into_iter().chain(generic).chain(tags).collect()
    }
}

fn binding_error(interface: &Interface, plan: Plan, cause: io::Error) -> Error {
    let name = &interface.name;
    match cause.raw_os_error() {
        Some(libc::ENOBUFS) => Error::unavailable(format!(
            "XDP needs at least {} KiB of locked memory on {name}, and {}, or give this one \
             CAP_IPC_LOCK",
            plan.len() >> 10,
            locked_memory_advice()
        )),
        Some(libc::EBUSY) => Error::unavailable(format!(
            "another program has {name}'s queues for AF_XDP, and only one can; stop it, or use \
             --backend socket"
        )),
        _ => refusal(&format!("bind an AF_XDP socket to {name}"), cause),
    }
}
