//! An interface's memory, queues and filter, which all of a process's users of it share.

#![allow(unsafe_code)]

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use socket2::Socket;

use super::filter::{self, Filter};
use super::plan::Plan;
use super::ring::{Descriptor, Ring, Role};
use super::socket::{self, Memory};
use super::support::{
    carries_vlans, check_sending, check_tags_are_kept, locked_memory_advice, new_socket, refusal,
};
use super::tx::Transmitter;
use super::{XdpSupport, registry};
use crate::error::{Error, Result};
use crate::host::{self, Hardware, Interface, Process};
use crate::memory::Region;
use crate::queue::{Backend, Link, XdpMode};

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
    pub(super) plan: Plan,
    pub(super) is_zero_copy: bool,
    /// The process that opened it.
    owner: Process,
    carries_vlans: bool,
    /// A warning for receivers to which tags matter.
    lost_tags: Option<String>,
}

impl Port {
    /// For a receiver whose lanes hold `ring` frames, or as many as they can.
    pub(crate) fn for_receiving(device: &Link, ring: Option<usize>) -> Result<Arc<Self>> {
        // The frame level gets here from `auto` too, which must not disturb other traffic.
        let may_reset = device.backend() == Backend::Xdp;
        let port = registry::shared(&device.interface, |interface| {
            let support = XdpSupport::probe(&interface)?;
            let plan = Plan {
                tries_zero_copy: may_reset
                    && support.mode.is_none_or(|mode| mode == XdpMode::ZeroCopy),
                ..Plan::new(&interface, support.queues, ring)
            };
            // Whatever else can fail does so before the link is touched.
            let port = Self::open(&interface, plan, Plan::halved)?;
            let filter = Filter::attach(&interface, &support, may_reset)?;
            let port = match port.plan.is_for_zero_copy() && filter.why_generic.is_none() {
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
        registry::shared(&device.interface, |interface| {
            check_sending(&interface)?;
            let mut plan = Plan::new(&interface, host::receive_queues(&interface), None);
            if filter::check(plan.queues).is_err() {
                // No receiver can follow, and the user's other programs share the locked memory.
                plan.pool_len = 2;
            }
            Self::open(&interface, plan, Plan::smallest)
        })
    }

    /// In copy mode, which leaves the driver alone. `shrink` is for a shortage of locked memory.
    fn open(interface: &Interface, plan: Plan, shrink: fn(Plan) -> Option<Plan>) -> Result<Self> {
        let region = Arc::new(Region::new(plan.len())?);
        region.prefer_node(Hardware::of(interface).and_then(|card| card.node()));
        let bound = socket::when_free(&[libc::EBUSY], || {
            Self::bind(interface, &region, plan, libc::XDP_COPY)
        });
        drop(region);
        bound.or_else(|cause| match (cause.raw_os_error(), shrink(plan)) {
            (Some(libc::ENOBUFS), Some(smaller)) => Self::open(interface, smaller, shrink),
            _ => Err(binding_error(interface, plan, cause)),
        })
    }

    /// A driver writes our memory only while it runs a filter. The kernel picks the mode at the
    /// first queue, and fails if another cannot follow.
    fn bind_again_for_zero_copy(self) -> Result<Self> {
        let (interface, region, plan) = (self.interface.clone(), self.region.clone(), self.plan);
        drop(self);
        let busy = [libc::EBUSY, libc::ENOBUFS];
        let bind = |mode| socket::when_free(&busy, || Self::bind(&interface, &region, plan, mode));
        filter::across_reset(Some(&interface), || {
            bind(0).or_else(|_| bind(libc::XDP_COPY))
        })
        .map_err(|cause| binding_error(&interface, plan, cause))
    }

    fn bind(
        interface: &Interface,
        region: &Arc<Region>,
        plan: Plan,
        mode: u16,
    ) -> io::Result<Self> {
        let flags = mode | (u16::from(plan.is_multi_buffer) * libc::XDP_USE_SG);
        let (mut pools, mut send_rings) = (Vec::<Pool>::new(), None);
        for queue in 0..plan.queues {
            let anchor = new_socket()?;
            let memory = match pools.first() {
                Some(first) => Memory::SharedWith(&first.anchor),
                None => {
                    // SAFETY: only readers and the transmitter touch the region, by the rings' leave.
                    unsafe { socket::register(&anchor, region, plan.chunk_len)? };
                    Memory::Own { flags }
                }
            };
            let mut fill = Ring::new(&anchor, Role::Fill, plan.pool_len)?;
            let chunks = queue * plan.pool_len..(queue + 1) * plan.pool_len;
            chunks.for_each(|chunk| fill.push((chunk * plan.chunk_len) as u64));
            fill.publish();
            // Every anchor must have these, though only the first sends.
            let send_len = if queue == 0 {
                2 * plan.send_chunks()
            } else {
                1
            };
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
            first_to_send..first_to_send + plan.send_chunks(),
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
            owner: Process::here(),
            carries_vlans: carries_vlans(interface),
            lost_tags: check_tags_are_kept(interface)
                .err()
                .map(|error| error.to_string()),
        })
    }

    /// Whether this is a forked child's copy, whose rings and filter are still the parent's.
    pub(super) fn is_inherited(&self) -> bool {
        !self.owner.is_here()
    }

    /// Only on a port that has been opened for receiving.
    pub(super) fn with_filter<T>(&self, work: impl FnOnce(&mut Filter) -> T) -> T {
        work(lock(&self.filter).as_mut().expect("a filter"))
    }

    pub(super) fn mode(&self) -> XdpMode {
        match (self.is_zero_copy, &*lock(&self.filter)) {
            (true, _) => XdpMode::ZeroCopy,
            (_, Some(filter)) if filter.why_generic.is_some() => XdpMode::Generic,
            _ => XdpMode::Copy,
        }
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
        let (_, frames) = self.plan.ring_for(ring, frame_len);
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
        ))
        .with_errno_of(&cause),
        Some(libc::EBUSY) => Error::unavailable(format!(
            "another program has {name}'s queues for AF_XDP, and only one can; stop it, or use \
             --backend socket"
        ))
        .with_errno_of(&cause),
        _ => refusal(&format!("bind an AF_XDP socket to {name}"), cause),
    }
}
