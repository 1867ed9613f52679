//! The rule that steers one UDP stream to a queue pair.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::sys::{self, ibv_flow_spec};

#[derive(Debug, Clone, Copy)]
pub(in crate::backend) struct UdpFlow {
    pub destination_mac: [u8; 6],
    /// 0.0.0.0 stands for any address.
    pub destination: SocketAddrV4,
    pub sender: Option<Ipv4Addr>,
}

/// What `ibv_create_flow` takes: the attributes, and the specs directly behind them.
#[repr(C)]
pub(super) struct Rule {
    attributes: sys::ibv_flow_attr,
    ethernet: ibv_flow_spec<sys::ibv_flow_eth_filter>,
    ipv4: ibv_flow_spec<sys::ibv_flow_ipv4_filter>,
    udp: ibv_flow_spec<sys::ibv_flow_tcp_udp_filter>,
}

impl UdpFlow {
    pub(in crate::backend) fn matches(&self, source: Ipv4Addr, destination: SocketAddrV4) -> bool {
        let wanted = self.destination;
        destination.port() == wanted.port()
            && (wanted.ip().is_unspecified() || destination.ip() == wanted.ip())
            && self.sender.is_none_or(|sender| sender == source)
    }

    pub(super) fn rule(&self, port: u8) -> Rule {
        let mac = |dst_mac| sys::ibv_flow_eth_filter {
            dst_mac,
            ..Default::default()
        };
        let udp_port = |port: u16| sys::ibv_flow_tcp_udp_filter {
            dst_port: port.to_be(),
            ..Default::default()
        };
        let addresses = sys::ibv_flow_ipv4_filter {
            src_ip: self.sender.map_or(0, |sender| sender.to_bits().to_be()),
            dst_ip: self.destination.ip().to_bits().to_be(),
        };
        let all_if_given = |address| if address == 0 { 0 } else { u32::MAX };
        let address_masks = sys::ibv_flow_ipv4_filter {
            src_ip: all_if_given(addresses.src_ip),
            dst_ip: all_if_given(addresses.dst_ip),
        };
        let wanted_port = udp_port(self.destination.port());
        Rule {
            attributes: sys::ibv_flow_attr {
                size: size_of::<Rule>() as u16,
                num_of_specs: 3,
                port,
                ..Default::default()
            },
            // The kernel tells a multicast rule by its first spec, so this one comes first.
            ethernet: spec(
                sys::IBV_FLOW_SPEC_ETH,
                mac(self.destination_mac),
                mac([0xff; 6]),
            ),
            ipv4: spec(sys::IBV_FLOW_SPEC_IPV4, addresses, address_masks),
            udp: spec(sys::IBV_FLOW_SPEC_UDP, wanted_port, udp_port(u16::MAX)),
        }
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
