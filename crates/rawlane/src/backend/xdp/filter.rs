//! The program on an interface, and the rules that it is made from.

use std::io;
use std::os::fd::AsFd;

use super::program::{self, Steering};
use super::support::{refusal, taken};
use crate::backend::bpf::{Kind, Link, Program, SocketMap};
use crate::error::{Error, Result};
use crate::host::Interface;
use crate::queue::Rule;

/// Of all a process's receivers on one interface.
const MAX_LANES: usize = 512;

pub(super) struct Filter {
    link: Link,
    kind: Kind,
    pub sockets: SocketMap,
    /// Why the kernel runs the program, where the driver does not.
    pub driver_refusal: Option<io::Error>,
    /// The more particular ones first.
    rules: Vec<Steering>,
    queues: usize,
}

impl Filter {
    /// It takes no frames yet.
    pub(super) fn attach(port: &Interface, queues: usize) -> Result<Self> {
        let sockets = SocketMap::new(MAX_LANES * queues);
        let sockets = sockets.map_err(|cause| refusal("load an XDP filter", cause))?;
        let load = |kind| {
            let code = program::assemble(&[], sockets.as_fd(), queues);
            Program::load(kind, code).map(|program| (kind, program))
        };
        let (kind, program) = (load(Kind::MultiBufferXdp).or_else(|_| load(Kind::Xdp)))
            .map_err(|cause| refusal("load an XDP filter", cause))?;
        let is_taken =
            |cause: &io::Error| matches!(cause.raw_os_error(), Some(libc::EBUSY | libc::EEXIST));
        let (link, driver_refusal) = match Link::new(&program, port.index, true) {
            Err(cause) if !is_taken(&cause) => {
                (Link::new(&program, port.index, false), Some(cause))
            }
            link => (link, None),
        };
        let link = link.map_err(|cause| match is_taken(&cause) {
            true => taken(port),
            false => refusal("attach an XDP filter, which needs Linux 5.9", cause),
        })?;
        Ok(Self {
            link,
            kind,
            sockets,
            driver_refusal,
            rules: Vec::new(),
            queues,
        })
    }

    /// The first of `rows` free rows of the socket map.
    pub(super) fn room_for(&self, rule: &Rule, rows: usize) -> Result<usize> {
        let mut rules = self.rules.iter().map(|steering| &steering.rule);
        if rules.any(|other| other == rule || other.competes_with(rule)) {
            let what = (rule.udp).map_or("this filter".into(), |udp| udp.to_string());
            return Err(Error::invalid(format!(
                "{what} overlaps what is being received, and XDP gives each frame to only one \
                 lane; share that lane, or use the socket back end"
            )));
        }
        let is_free = |&first: &usize| {
            (self.rules.iter()).all(|other| {
                first + rows <= other.first_row || other.first_row + other.rows <= first
            })
        };
        (0..=MAX_LANES - rows).find(is_free).ok_or_else(|| {
            Error::unavailable(format!(
                "an XDP filter has room for {MAX_LANES} lanes; leave some, or use the socket back \
                 end"
            ))
        })
    }

    pub(super) fn add(&mut self, steering: Steering) -> Result<()> {
        self.rules.push(steering);
        self.rules.sort_by_key(|Steering { rule, .. }| {
            let fields = [
                rule.destination_mac.is_some(),
                rule.ether_type.is_some(),
                rule.vlan.is_some(),
            ];
            (rule.udp.is_none(), fields.map(|is_given| !is_given))
        });
        self.renew().map_err(|cause| {
            self.forget(steering.first_row);
            refusal("change the XDP filter", cause)
        })
    }

    pub(super) fn remove(&mut self, first_row: usize) {
        self.forget(first_row);
        // If the old program stays, it finds no socket for the rule.
        let _ = self.renew();
    }

    fn forget(&mut self, first_row: usize) {
        self.rules.retain(|other| other.first_row != first_row);
    }

    fn renew(&self) -> io::Result<()> {
        let code = program::assemble(&self.rules, self.sockets.as_fd(), self.queues);
        self.link.replace(&Program::load(self.kind, code)?)
    }
}
