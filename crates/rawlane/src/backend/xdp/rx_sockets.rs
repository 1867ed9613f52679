//! One lane's share of an interface: its rules in the filter, and a socket on every queue.

use std::io;
use std::sync::Arc;

use socket2::Socket;

use super::Port;
use super::program::{Steering, UNTAGGED};
use super::ring::{Descriptor, Ring, Role};
use super::socket::{self, Memory};
use super::support::{new_socket, refusal};
use super::turns::Turns;
use crate::error::Result;
use crate::queue::{Gauge, Link, Metered, Rule};

/// A rule in force.
struct Route {
    port: Arc<Port>,
    first_row: usize,
}

impl Drop for Route {
    fn drop(&mut self) {
        if !self.port.is_inherited() {
            (self.port).with_filter(|filter| filter.remove(self.first_row));
        }
    }
}

/// By queue.
pub(super) struct Sockets(pub Vec<Socket>);

impl Gauge for Sockets {
    fn read(&self) -> Option<u64> {
        let dropped = |socket| Some(socket::statistics(socket).ok()?.dropped);
        self.0.iter().map(dropped).sum()
    }
}

pub(crate) struct RxSockets {
    /// With the lane's own row of the socket map.
    route: Option<(Arc<Route>, usize)>,
    pub(super) rings: Vec<Ring<Descriptor>>,
    pub(super) sockets: Metered<Sockets>,
    pub(super) turns: Turns,
    /// The reader whose batch is of its frames.
    pub(super) lent_to: Option<usize>,
    port: Arc<Port>,
}

impl RxSockets {
    /// With rings of `entries`, for `count` lanes that share the rules' frames by sender.
    pub(super) fn open(
        device: &Link,
        port: &Arc<Port>,
        rules: &[Rule],
        entries: usize,
        count: usize,
    ) -> Result<Vec<Self>> {
        // A VLAN's datagrams belong to its interface, as they do with sockets.
        let vlan = rules[0].vlan.or(rules[0].udp.map(|_| UNTAGGED));
        let rules = Vec::from_iter(rules.iter().map(|&rule| Rule { vlan, ..rule }));
        let failed = |cause| refusal("open a lane's AF_XDP sockets", cause);
        let all_xsks = (0..count).map(|_| Self::bind(device, port, entries));
        let mut all_xsks = all_xsks.collect::<io::Result<Vec<_>>>().map_err(failed)?;
        let first_row = port.with_filter(|filter| {
            let first_row = filter.room_for(&rules, count)?;
            let sockets = all_xsks.iter().flat_map(|xsks| &xsks.sockets.0);
            for (index, socket) in (first_row * port.pools.len()..).zip(sockets) {
                filter.sockets.insert(index, socket).map_err(failed)?;
            }
            let steering = Steering {
                rules,
                first_row,
                rows: count,
            };
            filter.add(steering).map(|()| first_row)
        })?;
        let port = Arc::clone(port);
        let route = Arc::new(Route { port, first_row });
        for (row, xsks) in (first_row..).zip(&mut all_xsks) {
            xsks.route = Some((Arc::clone(&route), row));
        }
        Ok(all_xsks)
    }

    fn bind(device: &Link, port: &Arc<Port>, entries: usize) -> io::Result<Self> {
        let (mut rings, mut sockets) = (Vec::new(), Vec::new());
        for (queue, pool) in port.pools.iter().enumerate() {
            let socket = new_socket()?;
            rings.push(Ring::new(&socket, Role::Receive, entries)?);
            let memory = Memory::SharedWith(&pool.anchor);
            socket::bind(&socket, port.interface.index, queue, memory)?;
            sockets.push(socket);
        }
        Ok(Self {
            route: None,
            rings,
            sockets: device.drops.meter(Sockets(sockets)),
            turns: Turns::new(port.pools.len()),
            lent_to: None,
            port: Arc::clone(port),
        })
    }

    pub(crate) fn sockets(&self) -> &[Socket] {
        &self.sockets.0
    }

    pub(crate) fn has_frames(&self) -> bool {
        self.rings.iter().any(|ring| ring.available() > 0)
    }

    /// Whether the card itself may have dropped frames for want of our memory, which we cannot count.
    pub(crate) fn has_starved_the_card(&self) -> bool {
        let has_starved = |socket| socket::statistics(socket).is_ok_and(|all| all.has_starved);
        self.port.is_zero_copy && self.sockets().iter().any(has_starved)
    }

    /// Once this returns, no more frames come. Those that have come can still be read.
    pub(crate) fn close(&mut self) {
        let Some((route, row)) = self.route.take() else {
            return;
        };
        let queues = self.rings.len();
        self.port.with_filter(|filter| {
            // It fails only where the interface is gone, and the entry with it.
            (0..queues).for_each(|queue| _ = filter.sockets.remove(row * queues + queue));
        });
        drop(route);
        socket::wait_for_old_filters();
    }

    /// Discards the frames that are waiting, and tells how many.
    pub(crate) fn purge(&mut self) -> u64 {
        self.lent_to = None;
        let mut frames = 0;
        for (queue, ring) in self.rings.iter_mut().enumerate() {
            let waiting = ring.available();
            let addresses = (0..waiting)
                .map(|ahead| ring.peek(ahead))
                .map(|descriptor| {
                    frames += u64::from(!descriptor.is_continued());
                    descriptor.address
                });
            self.port.recycle(queue, addresses, &self.sockets.0[queue]);
            ring.consume(waiting);
        }
        frames
    }
}

impl Drop for RxSockets {
    fn drop(&mut self) {
        if self.port.is_inherited() {
            return;
        }
        // The port's other lanes need the chunks.
        self.close();
        self.purge();
    }
}
