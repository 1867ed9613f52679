//! How many of this host's sockets have joined a group.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Interface;

/// One of the groups that more than one socket has joined on the interface.
pub(crate) fn shared_group(groups: &[IpAddr], interface: &Interface) -> Option<IpAddr> {
    let table = match groups.first()? {
        IpAddr::V4(_) => ipv4_members(&fs::read_to_string("/proc/thread-self/net/igmp").ok()?),
        IpAddr::V6(_) => ipv6_members(&fs::read_to_string("/proc/thread-self/net/igmp6").ok()?),
    };
    let mut shared = (table.into_iter()).filter(|one| one.0 == interface.index && one.2 > 1);
    shared.find_map(|(_, group, _)| groups.contains(&group).then_some(group))
}

/// An interface's index, a group, and its sockets.
type Members = (u32, IpAddr, u32);

/// An interface has a line, and then an indented one for each group.
fn ipv4_members(table: &str) -> Vec<Members> {
    let mut interface = None;
    let members = |line: &str| {
        let mut words = line.split_whitespace();
        if !line.starts_with('\t') {
            interface = words.next()?.parse().ok();
            return None;
        }
        let group = Ipv4Addr::from(u32::from_str_radix(words.next()?, 16).ok()?.to_ne_bytes());
        Some((interface?, group.into(), words.next()?.parse().ok()?))
    };
    table.lines().filter_map(members).collect()
}

fn ipv6_members(table: &str) -> Vec<Members> {
    let members = |line: &str| {
        let mut words = line.split_whitespace();
        let interface = words.next()?.parse().ok()?;
        let group = Ipv6Addr::from(u128::from_str_radix(words.nth(1)?, 16).ok()?);
        Some((interface, group.into(), words.next()?.parse().ok()?))
    };
    table.lines().filter_map(members).collect()
}
