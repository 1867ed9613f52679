//! Whether a group's rule takes its packets, or copies them because others want them too.
//!
//! A socket of this host gets only what no rule takes, so beside one a rule copies.
//!
//! Rules for one group may also overlap without being the same, as GROUP and SENDER@GROUP do.
//! A table gives each packet to only one of those, and the kernel puts every rule that takes a
//! group's packets into one table. So the first kind of rule goes there. Each other kind copies the
//! packets from an earlier table of its own. No process can see another's rules, so each rule in
//! that one table is announced by a name in the abstract socket namespace, which ends with it.
//! Adjacent groups share a name.
//!
//! Rules for one EtherType overlap likewise, with and without a MAC address or a VLAN.

use std::collections::HashSet;
use std::fs;
use std::net::SocketAddr as UdpAddress;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::backend::verbs::card::Card;
use crate::endpoint::Endpoint;
use crate::endpoints::{Endpoints, Range};
use crate::host::{self, Interface, LocalReceiver};
use crate::queue::Rule;

/// A rule as it is given to the card.
pub(super) struct Placement {
    pub rule: Rule,
    pub priority: u16,
}

pub(super) struct Placements {
    pub all: Vec<Placement>,
    _announcements: Vec<UnixDatagram>,
}

impl Placements {
    /// The rules differ only in their destinations.
    pub(super) fn new(card: &Card, rules: &[Rule]) -> Self {
        match rules[0].ether_type.filter(|_| !rules[0].is_copy) {
            Some(ether_type) => Self::of_ether_type(card, rules, ether_type),
            None => Self::of_groups(card, rules),
        }
    }

    fn of_ether_type(card: &Card, rules: &[Rule], ether_type: u16) -> Self {
        let first = rules[0];
        let kind = u16::from(first.destination_mac.is_some()) * 2 + u16::from(first.vlan.is_some());
        let prefix = ether_type_prefix(card, ether_type);
        let mut announcement = hold_name(&format!("{prefix}{kind}"));
        let is_ours = |name: &String| {
            [kind, KINDS]
                .map(|kind| format!("{kind}/"))
                .iter()
                .any(|own| name.starts_with(own))
        };
        let is_copy = announcement.is_none()
            || !names_after(&prefix).is_some_and(|names| names.iter().all(is_ours));
        if is_copy {
            // It is in nobody's way, and tells others only that the frames have another receiver.
            announcement = hold_name(&format!("{prefix}{KINDS}"));
        }
        let place = |&rule: &Rule| Placement {
            rule: Rule { is_copy, ..rule },
            priority: 1 + if is_copy { kind } else { SOURCE_PRIORITY },
        };
        Self {
            all: rules.iter().map(place).collect(),
            _announcements: Vec::from_iter(announcement),
        }
    }

    fn of_groups(card: &Card, rules: &[Rule]) -> Self {
        // A unicast port has one receiver, as its socket sees to.
        let group = |rule: &Rule| {
            (rule.udp).filter(|udp| udp.address().ip().is_multicast() && !rule.is_copy)
        };
        // Rules of one kind are the same, or have no packet in common.
        let kind = |udp: Endpoint| {
            u16::from(udp.sender().is_some()) * 2 + u16::from(rules[0].vlan.is_some())
        };
        let groups = rules.iter().filter_map(group);
        let free = groups.filter(|udp| !has_socket(udp.address(), &card.interface));
        let prefix = prefix(card);
        let announce = |range: Range| Some((range, announce(&prefix, range, kind(range.first))?));
        let announced: Vec<_> = Range::cover(free)
            .into_iter()
            .filter_map(announce)
            .collect();

        // Of two that start together, at least one sees the other, as each looks only now.
        let all = (!announced.is_empty()).then(|| announcements(&prefix));
        let (all, mut taken, mut _announcements) = (all.flatten(), HashSet::new(), Vec::new());
        for (range, announcement) in announced {
            let is_ours = |udp: &Endpoint| {
                let mut others = (0..KINDS).filter(|&other| other != kind(*udp));
                (all.as_ref()).is_some_and(|all| !others.any(|k| all.contains(&(udp.address(), k))))
            };
            let before = taken.len();
            taken.extend(range.iter().filter(is_ours));
            _announcements.extend((taken.len() > before).then_some(announcement));
        }
        let place = |rule: &Rule| {
            let shared = group(rule).filter(|udp| !taken.contains(udp));
            let is_copy = rule.is_copy || shared.is_some();
            Placement {
                rule: Rule { is_copy, ..*rule },
                priority: shared.map_or(0, |udp| 1 + kind(udp)),
            }
        };
        Self {
            all: rules.iter().map(place).collect(),
            _announcements,
        }
    }
}

const KINDS: u16 = 4;
/// Of the rules for one source of a group or an EtherType: after the tables in which other receivers
/// copy the packets. A rule that names a group's MAC address would lose it, and share a table with
/// the stream's own.
pub(super) const SOURCE_PRIORITY: u16 = 8;

/// Whether rules for this EtherType have been announced more than once.
pub(super) fn has_other_receiver(card: &Card, ether_type: u16) -> bool {
    names_after(&ether_type_prefix(card, ether_type)).is_none_or(|names| names.len() > 1)
}

/// The name goes on as `KIND/RANDOM`.
fn ether_type_prefix(card: &Card, ether_type: u16) -> String {
    format!("rawlane-frames/{}/{ether_type:x}/", card.context.name)
}

/// Notices a socket that has come since a rule began to take its group's packets.
pub(super) struct CutOffWatch {
    groups: Vec<Endpoint>,
    interface: Interface,
    prefix: String,
}

impl CutOffWatch {
    pub(super) fn new(card: &Card, groups: Vec<Endpoint>) -> Self {
        Self {
            groups,
            interface: card.interface.clone(),
            prefix: prefix(card),
        }
    }

    pub(super) fn sees_any(&self) -> bool {
        let groups = self.groups.iter().map(Endpoint::address);
        let wanted = Vec::from_iter(groups.filter(|&group| has_socket(group, &self.interface)));
        let taken = (!wanted.is_empty()).then(|| announcements(&self.prefix));
        (taken.iter().flatten().flatten()).any(|(group, _)| wanted.contains(group))
    }
}

fn has_socket(address: UdpAddress, interface: &Interface) -> bool {
    LocalReceiver::on(address, interface) == LocalReceiver::Socket
}

fn prefix(card: &Card) -> String {
    format!("rawlane-rule/{}/", card.context.name)
}

/// The name goes on as `GROUP/PORT/KIND/RANDOM`, with `+N` after the first two for a range.
fn announce(prefix: &str, range: Range, kind: u16) -> Option<UnixDatagram> {
    let first = range.first.address().into();
    let range = Range { first, ..range }.to_string().replace(['[', ']'], "");
    let (group, port) = range.rsplit_once(':')?;
    hold_name(&format!("{prefix}{group}/{port}/{kind}"))
}

fn hold_name(start: &str) -> Option<UnixDatagram> {
    let name = format!("{start}/{:x}", fastrand::u64(..));
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
    host::keep_from_children(&socket);
    Some(socket)
}

/// The rest of each Unix socket's name that has this prefix.
fn names_after(prefix: &str) -> Option<Vec<String>> {
    let table = fs::read("/proc/thread-self/net/unix").ok()?;
    let table = String::from_utf8_lossy(&table);
    let rests = table.lines().filter_map(|line| line.split_once(prefix));
    Some(rests.map(|(_, rest)| rest.into()).collect())
}

/// The group and kind of every announced rule.
fn announcements(prefix: &str) -> Option<HashSet<(UdpAddress, u16)>> {
    let read = |name: &String| {
        let mut parts = name.split('/');
        let (group, port, kind) = (parts.next()?, parts.next()?, parts.next()?.parse().ok()?);
        let (ip, more) = group.split_at(group.find('+').unwrap_or(group.len()));
        let ip = if ip.contains(':') {
            format!("[{ip}]")
        } else {
            ip.into()
        };
        let groups: Endpoints = format!("udp://{ip}{more}:{port}").parse().ok()?;
        Some(Vec::from_iter(
            groups.iter().map(|udp| (udp.address(), kind)),
        ))
    };
    Some(
        names_after(prefix)?
            .iter()
            .filter_map(read)
            .flatten()
            .collect(),
    )
}
