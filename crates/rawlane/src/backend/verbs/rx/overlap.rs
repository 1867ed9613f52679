//! Whether a group's rule takes its packets, or copies them because others want them too.
//!
//! A socket of this host gets only what no rule takes, so beside one a rule copies.
//!
//! Rules for one group may also overlap without being the same, as GROUP and SENDER@GROUP do.
//! A table gives each packet to only one of those, and the kernel puts every rule that takes a
//! group's packets into one table. So the first kind of rule goes there. Each other kind copies the
//! packets from an earlier table of its own. No process can see another's rules, so each rule in
//! that one table is announced by a name in the abstract socket namespace, which ends with it.

use std::fs;
use std::net::SocketAddr as UdpAddress;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::backend::verbs::card::Card;
use crate::host::{self, Interface, LocalReceiver};
use crate::queue::Rule;

/// A rule as it is given to the card.
pub(super) struct Placement {
    pub rule: Rule,
    pub priority: u16,
    _announcement: Option<UnixDatagram>,
}

impl Placement {
    pub(super) fn new(card: &Card, rule: Rule) -> Self {
        let placement = |is_copy, priority, _announcement| Self {
            rule: Rule { is_copy, ..rule },
            priority,
            _announcement,
        };
        // A unicast port has one receiver, as its socket sees to.
        let group = rule.udp.filter(|udp| udp.address().ip().is_multicast());
        let Some(udp) = group.filter(|_| !rule.is_copy) else {
            return placement(rule.is_copy, 0, None);
        };
        // Rules of one kind are the same, or have no packet in common.
        let kind = u16::from(udp.sender().is_some()) * 2 + u16::from(rule.vlan.is_some());
        let may_take = !has_socket(udp.address(), &card.interface);
        let group = group_name(card, udp.address());
        match may_take.then(|| announce(&group, kind)).flatten() {
            Some(announcement) => placement(false, 0, Some(announcement)),
            None => placement(true, 1 + kind, None),
        }
    }
}

/// Notices a socket that has come since a rule began to take its group's packets.
pub(super) struct CutOffWatch {
    address: UdpAddress,
    interface: Interface,
    group: String,
}

impl CutOffWatch {
    pub(super) fn new(card: &Card, address: UdpAddress) -> Self {
        Self {
            address,
            interface: card.interface.clone(),
            group: group_name(card, address),
        }
    }

    pub(super) fn sees_any(&self) -> bool {
        has_socket(self.address, &self.interface)
            && announcements().is_some_and(|names| names.contains(&self.group))
    }
}

fn has_socket(address: UdpAddress, interface: &Interface) -> bool {
    LocalReceiver::on(address, interface) == LocalReceiver::Socket
}

fn group_name(card: &Card, address: UdpAddress) -> String {
    let port = &card.context.name;
    format!("rawlane-rule/{port}/{}/{}/", address.ip(), address.port())
}

/// Among the names of all other Unix sockets.
fn announcements() -> Option<String> {
    let names = fs::read("/proc/thread-self/net/unix").ok()?;
    Some(String::from_utf8_lossy(&names).into())
}

/// `None` unless all of the group's announced rules are of this kind. Of two that start together,
/// at least one sees the other, as each looks only after it has announced itself.
fn announce(group: &str, kind: u16) -> Option<UnixDatagram> {
    let ours = format!("{kind}/");
    let name = format!("{group}{ours}{:x}", fastrand::u64(..));
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
    host::keep_from_children(&socket);
    let names = announcements()?;
    let mut kinds = names.split(group).skip(1);
    kinds.all(|rest| rest.starts_with(&ours)).then_some(socket)
}
