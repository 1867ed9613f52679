//! What every back end knows of the interface that it works on.

use std::net::IpAddr;

use super::{Backend, Drops};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::host::Interface;
use crate::host::is_link_local;
use crate::wire::Framing;

const VLAN_IDS: std::ops::RangeInclusive<u16> = 1..=4094;

/// An interface, and the back end that it was opened with. Clones share the count of drops.
#[derive(Clone)]
pub(crate) struct Link {
    pub interface: Interface,
    /// Never [`Backend::Auto`].
    pub backend: Backend,
    /// Of its sockets.
    pub drops: Drops,
}

impl Link {
    /// Whether what is received at `udp`, or as frames, ends for good with the interface. A socket
    /// for an address of this host hears it on any interface, and so on one that is made again.
    pub(crate) fn ties_to_interface(&self, udp: Option<Endpoint>) -> bool {
        let is_scoped = |ip: IpAddr| ip.is_multicast() || ip.is_unspecified() || is_link_local(ip);
        let is_scoped = udp.is_none_or(|udp| is_scoped(udp.address().ip()));
        !self.interface.is_any() && (is_scoped || self.backend != Backend::Socket)
    }

    pub(crate) fn new(interface: Interface, backend: Backend) -> Self {
        Self {
            interface,
            backend,
            drops: Drops::new(),
        }
    }

    /// The interface's name.
    pub(crate) fn interface(&self) -> &str {
        &self.interface.name
    }

    pub(crate) fn backend(&self) -> Backend {
        self.backend
    }

    pub(crate) fn mac(&self) -> [u8; 6] {
        self.interface.mac
    }

    pub(crate) fn mtu(&self) -> usize {
        self.interface.mtu
    }

    /// The longest frame that the link carries.
    pub(crate) fn max_frame_len(&self) -> usize {
        self.interface.max_frame_len()
    }

    /// The longest datagram that needs no fragments. On loopback they do no harm.
    pub(crate) fn max_datagram(&self, ipv6: bool) -> usize {
        let mtu = if self.interface.is_loopback {
            usize::MAX
        } else {
            self.mtu()
        };
        Framing::untagged(ipv6).max_datagram(mtu)
    }

    /// Refuses datagrams that cannot be carried. Only a UDP socket's may be fragmented.
    pub(crate) fn check_fits(&self, framing: Framing, datagram_len: usize) -> Result<()> {
        let (name, mtu) = (self.interface(), self.mtu());
        let (most, longest) = (framing.max_datagram(mtu), framing.max_datagram(usize::MAX));
        let may_fragment = self.backend == Backend::Socket && !framing.is_raw;
        let refusal = if datagram_len > longest {
            let what = if framing.is_raw {
                "frame"
            } else {
                "UDP datagram"
            };
            format!("a {what}, which has at most {longest}; use a smaller --payload-len")
        } else if datagram_len > framing.max_datagram(u16::MAX.into()) && !may_fragment {
            "any MTU; use a smaller --payload-len, or --backend socket".into()
        } else if datagram_len > most && !may_fragment {
            format!(
                "{name}'s MTU of {mtu}, which allows {most}; use a smaller --payload-len, or raise \
                 the MTU with `sudo ip link set {name} mtu {}`",
                mtu + datagram_len - most
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "{datagram_len} bytes of header and payload do not fit {refusal}"
        )))
    }

    pub(crate) fn link_warning(&self) -> String {
        let name = self.interface();
        format!("the link of {name} has been down; what was sent meanwhile is lost")
    }

    /// The VLAN that the user chose, or else the interface's.
    pub(crate) fn vlan(&self, chosen: Option<u16>) -> Result<Option<u16>> {
        match chosen {
            Some(id) if !VLAN_IDS.contains(&id) => Err(Error::invalid(format!(
                "there is no VLAN {id}; --vlan is from {} to {}",
                VLAN_IDS.start(),
                VLAN_IDS.end()
            ))),
            _ => Ok(chosen.or(self.interface.vlan.as_ref().map(|vlan| vlan.id))),
        }
    }
}
