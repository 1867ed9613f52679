//! Rules that steer frames to a queue pair.

use std::net::IpAddr;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{QueuePair, created, privilege_error};
use crate::backend::verbs::sys::{self, ibv_flow_spec};
use crate::error::{Error, Result};
use crate::queue::Rule;
use crate::wire::Address;

const VLAN_ID_MASK: u16 = 0x0fff;

/// What `ibv_create_flow` takes: the attributes, and the specs directly behind them.
#[repr(C)]
struct Request<Addresses> {
    attributes: sys::ibv_flow_attr,
    /// First, because the kernel tells a multicast rule by its first spec.
    ethernet: ibv_flow_spec<sys::ibv_flow_eth_filter>,
    ip: ibv_flow_spec<Addresses>,
    udp: ibv_flow_spec<sys::ibv_flow_tcp_udp_filter>,
}

impl Rule {
    fn request<Addresses>(
        &self,
        (port, priority): (u8, u16),
        ip: ibv_flow_spec<Addresses>,
    ) -> Request<Addresses> {
        let sender_mac = self.sender.and_then(Address::mac);
        let mut destination_mask = self.destination_mac.map_or([0; 6], |_| [0xff; 6]);
        // With a group's bit, the rule for one sender would lose its priority over the stream's.
        destination_mask[0] &= !u8::from(sender_mac.is_some());
        let destination = self.destination_mac.unwrap_or_default();
        let ethernet = sys::ibv_flow_eth_filter {
            dst_mac: std::array::from_fn(|at| destination[at] & destination_mask[at]),
            src_mac: sender_mac.unwrap_or_default(),
            ether_type: self.ether_type.unwrap_or(0).to_be(),
            vlan_tag: self.vlan.unwrap_or(0).to_be(),
        };
        let ethernet_mask = sys::ibv_flow_eth_filter {
            dst_mac: destination_mask,
            src_mac: sender_mac.map_or([0; 6], |_| [0xff; 6]),
            ether_type: self.ether_type.map_or(0, |_| u16::MAX),
            vlan_tag: self.vlan.map_or(0, |_| VLAN_ID_MASK.to_be()),
        };
        let ports = |[source, destination]: [u16; 2]| sys::ibv_flow_tcp_udp_filter {
            src_port: source.to_be(),
            dst_port: destination.to_be(),
        };
        let ends = [
            self.sender.and_then(Address::udp),
            self.udp.map(|udp| udp.address()),
        ];
        let wanted_ports = ports(ends.map(|end| end.map_or(0, |end| end.port())));
        let port_masks = ports(ends.map(|end| end.map_or(0, |_| u16::MAX)));
        let (num_of_specs, size) = match self.udp {
            Some(_) => (3, size_of::<Request<Addresses>>()),
            // A sniffer has no specs.
            None if self.takes_sent => (0, size_of::<sys::ibv_flow_attr>()),
            None => (1, std::mem::offset_of!(Request<Addresses>, ip)),
        };
        Request {
            attributes: sys::ibv_flow_attr {
                kind: u32::from(self.takes_sent) * sys::IBV_FLOW_ATTR_SNIFFER,
                size: size as u16,
                priority,
                num_of_specs,
                port,
                flags: u32::from(self.is_copy && !self.takes_sent)
                    * sys::IBV_FLOW_ATTR_FLAGS_DONT_TRAP,
                ..Default::default()
            },
            ethernet: spec(sys::IBV_FLOW_SPEC_ETH, ethernet, ethernet_mask),
            ip,
            udp: spec(sys::IBV_FLOW_SPEC_UDP, wanted_ports, port_masks),
        }
    }

    /// The source and destination address, and then their masks.
    fn addresses<const N: usize>(&self) -> [[[u8; N]; 2]; 2] {
        let octets = |address: Option<IpAddr>| match address {
            Some(IpAddr::V4(address)) => address.octets()[..].try_into().unwrap_or([0; N]),
            Some(IpAddr::V6(address)) => address.octets()[..].try_into().unwrap_or([0; N]),
            None => [0; N],
        };
        let exact = self.sender.and_then(Address::udp).map(|sender| sender.ip());
        let source = octets(exact.or(self.udp.and_then(|udp| udp.sender())));
        let addresses = [source, octets(self.udp.map(|udp| udp.address().ip()))];
        let mask = |address| if address == [0; N] { [0; N] } else { [0xff; N] };
        [addresses, addresses.map(mask)]
    }
}

fn spec<Filter>(kind: u32, val: Filter, mask: Filter) -> ibv_flow_spec<Filter> {
    ibv_flow_spec {
        kind,
        size: size_of::<ibv_flow_spec<Filter>>() as u16,
        val,
        mask,
    }
}

/// A rule in force.
pub(crate) struct Flow {
    handle: NonNull<sys::ibv_flow>,
    pair: Arc<QueuePair>,
}

// SAFETY: the handle is used only to destroy the rule, which any thread may do.
unsafe impl Send for Flow {}
// SAFETY: as above.
unsafe impl Sync for Flow {}

impl Flow {
    /// Each priority has a table of its own, unless the rule takes a group's packets away.
    pub(crate) fn new(pair: Arc<QueuePair>, rule: &Rule, priority: u16) -> Result<Self> {
        let table = (pair.context.port, priority);
        if rule.is_ipv6() {
            let [val, mask] = rule
                .addresses()
                .map(|[src_ip, dst_ip]| sys::ibv_flow_ipv6_filter {
                    src_ip,
                    dst_ip,
                    ..Default::default()
                });
            Self::create(
                pair,
                rule.request(table, spec(sys::IBV_FLOW_SPEC_IPV6, val, mask)),
            )
        } else {
            let filter =
                |[src_ip, dst_ip]: [[u8; 4]; 2]| sys::ibv_flow_ipv4_filter { src_ip, dst_ip };
            let [val, mask] = rule.addresses().map(filter);
            Self::create(
                pair,
                rule.request(table, spec(sys::IBV_FLOW_SPEC_IPV4, val, mask)),
            )
        }
    }

    fn create<Addresses>(pair: Arc<QueuePair>, mut request: Request<Addresses>) -> Result<Self> {
        let create = pair.context.extended_calls().ibv_create_flow;
        // SAFETY: the request starts with its attributes, and holds the specs that they count.
        let handle = created(unsafe { create(pair.handle.as_ptr(), (&raw mut request).cast()) })
            .map_err(|cause| match cause.raw_os_error() {
                // A rule pins nothing, so this is not about locked memory.
                Some(libc::ENOMEM) => Error::unavailable(format!(
                    "{}'s card has no room for another flow rule; leave some lanes, or stop other \
                     programs that steer packets",
                    pair.context.name
                ))
                .with_errno_of(&cause),
                Some(libc::EOPNOTSUPP) if request.attributes.kind == sys::IBV_FLOW_ATTR_SNIFFER => {
                    Error::unavailable(format!(
                        "{}'s card or function has no sniffer rule, which copies every frame; use \
                         --backend socket",
                        pair.context.name
                    ))
                    .with_errno_of(&cause)
                }
                Some(libc::EOPNOTSUPP) => Error::unavailable(format!(
                    "{}'s card or function has no flow steering, and refuses every flow rule; \
                     use --backend socket",
                    pair.context.name
                ))
                .with_errno_of(&cause),
                _ => privilege_error("create a flow rule", &cause),
            })?;
        Ok(Self { handle, pair })
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        let destroy = self.pair.context.extended_calls().ibv_destroy_flow;
        // SAFETY: the rule is ours. If this fails, destroying the queue pair fails and leaks.
        unsafe { destroy(self.handle.as_ptr()) };
    }
}
