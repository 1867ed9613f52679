//! The program on an interface, and the rules that it is made from.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::XdpSupport;
use super::program::{self, Steering, UNTAGGED};
use super::support::{locked_memory_advice, refusal, taken};
use crate::backend::bpf::{Kind, Link, Program, SocketMap};
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::host::Interface;
use crate::queue::Rule;

/// How long a link may take to come back after its driver has reset it. 10GBASE-T takes seconds.
const LINK_RESET: Duration = Duration::from_secs(15);
/// Of all a process's receivers on one interface.
const MAX_LANES: usize = 512;

pub(super) struct Filter {
    link: Link,
    kind: Kind,
    pub sockets: SocketMap,
    /// Why the kernel runs the program, where the driver does not: a warning.
    pub why_generic: Option<String>,
    /// The more particular ones first.
    rules: Vec<Steering>,
    queues: usize,
    /// Unless the program comes and changes without a reset of its link.
    port_to_wait_for: Option<Interface>,
}

/// Loads a program with every kind of instruction that rules lead to, and attaches it nowhere.
pub(super) fn check(queues: usize) -> Result<()> {
    let samples = ["udp://192.0.2.9@232.1.2.3+1:1+1", "udp://[2001:db8::1]:1"].map(|addresses| {
        let endpoints: Endpoints = addresses.parse().expect("addresses");
        let rule = |&endpoint| Rule {
            destination_mac: Some([2; 6]),
            ..Rule::of(endpoint, Some(1))
        };
        Steering {
            rules: endpoints.iter().map(rule).collect(),
            first_row: 0,
            rows: 2,
        }
    });
    load(&samples, queues).map(drop)
}

/// With a new socket map.
fn load(rules: &[Steering], queues: usize) -> Result<(Program, Kind, SocketMap)> {
    let sockets = SocketMap::new(MAX_LANES * queues).map_err(|cause| {
        // Before Linux 5.11 maps count as locked memory, even root's, and too much is EPERM too.
        match cause.raw_os_error() == Some(libc::EPERM) && SocketMap::new(1).is_ok() {
            true => Error::unavailable(format!(
                "cannot load an XDP filter, as {}",
                locked_memory_advice()
            ))
            .with_errno_of(&cause),
            false => refusal("load an XDP filter", cause),
        }
    })?;
    let load = |kind| {
        let code = program::assemble(rules, sockets.as_fd(), queues);
        Program::load(kind, code).map(|program| (program, kind))
    };
    let (program, kind) = (load(Kind::MultiBufferXdp).or_else(|_| load(Kind::Xdp)))
        .map_err(|cause| refusal("load an XDP filter", cause))?;
    Ok((program, kind, sockets))
}

/// Does what may make the driver reset the link, and waits until that is back.
pub(super) fn across_reset<T>(port: Option<&Interface>, change: impl FnOnce() -> T) -> T {
    let port = port.filter(|port| port.is_link_up());
    let (result, start) = (change(), Instant::now());
    while port.is_some_and(|port| !port.is_link_up()) && start.elapsed() < LINK_RESET {
        thread::sleep(Duration::from_millis(20));
    }
    result
}

/// Why the driver is not to be given the filter.
fn objection_to_driver(support: &XdpSupport, may_reset: bool) -> Option<&'static str> {
    if support.loses_first_frames {
        Some(
            "its driver would drop the first jumbo frames unseen; lower the MTU to 3000, or for UDP \
             use --backend socket",
        )
    } else if !may_reset && !support.attaches_quietly {
        Some("its driver may reset the link for one; to allow that, name the xdp back end")
    } else {
        None
    }
}

impl Filter {
    /// It takes no frames yet.
    pub(super) fn attach(port: &Interface, support: &XdpSupport, may_reset: bool) -> Result<Self> {
        let (queues, objection) = (support.queues, objection_to_driver(support, may_reset));
        let (program, kind, sockets) = load(&[], queues)?;
        let is_taken =
            |cause: &io::Error| matches!(cause.raw_os_error(), Some(libc::EBUSY | libc::EEXIST));
        let name = &port.name;
        let generic = |why| (Link::new(&program, port.index, false), Some(why));
        let (link, why_generic) = across_reset(Some(port), || match objection {
            Some(objection) => generic(format!(
                "the kernel runs the XDP filter on {name}, which is slow, as {objection}"
            )),
            None => match Link::new(&program, port.index, true) {
                Err(cause) if !is_taken(&cause) => generic(format!(
                    "{name}'s driver does not run XDP filters ({cause}), so the kernel does, which \
                     is slow; for UDP, use --backend socket"
                )),
                link => (link, None),
            },
        });
        let link = link.map_err(|cause| match is_taken(&cause) {
            true => taken(port),
            false => refusal("attach an XDP filter, which needs Linux 5.9", cause),
        })?;
        Ok(Self {
            link,
            kind,
            sockets,
            rules: Vec::new(),
            queues,
            port_to_wait_for: (!support.attaches_quietly && why_generic.is_none())
                .then(|| port.clone()),
            why_generic,
        })
    }

    /// Whether some rule asks for a VLAN.
    pub(super) fn needs_tags(&self) -> bool {
        let mut vlans = self
            .rules
            .iter()
            .filter_map(|steering| steering.rules[0].vlan);
        vlans.any(|id| id != UNTAGGED)
    }

    /// The first of `rows` free rows of the socket map.
    pub(super) fn room_for(&self, rules: &[Rule], rows: usize) -> Result<usize> {
        let others = || self.rules.iter().flat_map(|steering| &steering.rules);
        let is_taken =
            |&rule: &&Rule| others().any(|other| other == rule || other.competes_with(rule));
        if let Some(rule) = rules.iter().find(is_taken) {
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
        let first_row = steering.first_row;
        self.rules.push(steering);
        self.rules.sort_by_key(|Steering { rules, .. }| {
            let rule = rules[0];
            let fields = [
                rule.destination_mac.is_some(),
                rule.ether_type.is_some(),
                rule.vlan.is_some(),
            ];
            (rule.udp.is_none(), fields.map(|is_given| !is_given))
        });
        self.renew().map_err(|cause| {
            self.forget(first_row);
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
        let program = Program::load(self.kind, code)?;
        // igc closes and opens its device at every change of program.
        across_reset(self.port_to_wait_for.as_ref(), || {
            self.link.replace(&program)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs CAP_BPF; scripts/test-kernels runs it"]
    fn the_verifier_takes_a_filter_with_every_lane_in_use() {
        let steering = |row| {
            let address = format!("udp://[2001:db8::9]@[ff35::{row:x}]:{}", 5000 + row % 2);
            let rule = Rule {
                destination_mac: Some([0x33; 6]),
                ..Rule::of(address.parse().unwrap(), Some(UNTAGGED))
            };
            Steering {
                rules: vec![rule],
                first_row: row,
                rows: 1,
            }
        };
        let rules: Vec<_> = (0..MAX_LANES).map(steering).collect();
        load(&rules, 4).unwrap();
    }
}
