//! The private network: two stations, each a namespace with a veth cable to a third, the hub.
//!
//! The hub has no address and forwards nothing by itself; the launcher's packet socket there is all
//! that joins the cables. A TAP device would need `/dev/net/tun`, which is often root's alone.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::error::{Doing, Error};
use super::netlink::Netlink;
use super::os;
use super::packet_socket::PacketSocket;
use crate::config::{HOST_ADDRESS, HOST_INTERFACE, HOST_MAC, PEER_MAC, link_local};

/// Not `sim0`, which programs would take for the card's interface.
const PEER_INTERFACE: &str = "peer0";
const PEER_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const HOST_ADDRESS_6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
const PEER_ADDRESS_6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
const PREFIX: u8 = 24;
const PREFIX_6: u8 = 64;
/// The kernel may put off looking at a carrier for a second.
const CARRIER_PATIENCE: Duration = Duration::from_secs(3);

pub struct Station {
    name: &'static str,
    pub namespace: File,
    /// The index of the cable's end in the hub.
    pub hub_port: u32,
    hub_netlink: Netlink,
    index: u32,
    netlink: Netlink,
    statistics: File,
}

pub struct Network {
    pub socket: PacketSocket,
    pub host: Station,
    pub peer: Station,
}

fn current_namespace() -> io::Result<File> {
    File::open("/proc/thread-self/ns/net")
}

fn set(setting: &str, value: &str) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/{setting}"), value)
}

/// Whether `sim0` takes IPv4 packets that come from its own address, as a verbs program's do.
pub fn accept_own_address(accepts: bool) -> io::Result<()> {
    // Either setting turns it on, and both are inherited.
    ["all", HOST_INTERFACE].iter().try_for_each(|name| {
        set(
            &format!("ipv4/conf/{name}/accept_local"),
            if accepts { "1" } else { "0" },
        )
    })
}

/// A station's addresses, as far as the kernel has IPv6.
fn addresses(v4: Ipv4Addr, v6: Ipv6Addr) -> Vec<IpAddr> {
    match Path::new("/proc/sys/net/ipv6").exists() {
        true => vec![v4.into(), v6.into()],
        false => vec![v4.into()],
    }
}

impl Network {
    /// Makes the current namespace the hub, and leaves the process in the host station's.
    pub fn build(ring_len: usize) -> Result<Self, Error> {
        let hub = current_namespace().doing("open the network namespace")?;
        // The kernel may have no IPv6, which is just as quiet.
        let _ = set("ipv6/conf/default/disable_ipv6", "1");
        let socket = PacketSocket::new(ring_len).doing("open a packet socket and its ring")?;
        let host_addresses = addresses(HOST_ADDRESS, HOST_ADDRESS_6);
        let peer_addresses = addresses(PEER_ADDRESS, PEER_ADDRESS_6);
        let peer = Station::build(&hub, PEER_INTERFACE, PEER_MAC, &peer_addresses)?;
        // A sender at full speed would outrun its first ARP exchange, and be reordered by it.
        for &address in &host_addresses {
            (peer.netlink.add_neighbour(peer.index, address, HOST_MAC))
                .doing("tell the second station about the first")?;
        }
        let host = Station::build(&hub, HOST_INTERFACE, HOST_MAC, &host_addresses)?;
        Ok(Self { socket, host, peer })
    }
}

impl Station {
    /// Leaves the process in the new station's namespace.
    fn build(
        hub: &File,
        name: &'static str,
        mac: [u8; 6],
        addresses: &[IpAddr],
    ) -> Result<Self, Error> {
        os::unshare(libc::CLONE_NEWNET).map_err(|cause| Error::Namespaces { cause })?;
        let netlink = Netlink::new().doing("open a netlink socket")?;
        (netlink.add_cable(name, mac, hub))
            .doing(format!("make {name}, which needs the kernel's veth module"))?;
        Self::tune(name).doing(format!(
            "configure {name} in /proc/sys, which must be writable"
        ))?;
        Self::start(netlink, hub, name, mac, addresses).doing(format!("bring up {name}"))
    }

    fn tune(name: &str) -> io::Result<()> {
        // Verbs programs send from any address they like.
        set(&format!("ipv4/conf/{name}/rp_filter"), "0")?;
        set("ipv4/conf/all/rp_filter", "0")?;
        // While ARP is at work a sender then waits for its socket's buffer, and loses nothing.
        set(&format!("ipv4/neigh/{name}/unres_qlen_bytes"), "268435456")?;
        // No address or router to look for, and so no chatter. The kernel may have no IPv6.
        for (setting, value) in [
            ("addr_gen_mode", "1"),
            ("accept_ra", "0"),
            ("disable_ipv6", "0"),
        ] {
            let _ = set(&format!("ipv6/conf/{name}/{setting}"), value);
        }
        let _ = set(&format!("ipv6/neigh/{name}/unres_qlen_bytes"), "268435456");
        Ok(())
    }

    fn start(
        netlink: Netlink,
        hub: &File,
        name: &'static str,
        mac: [u8; 6],
        addresses: &[IpAddr],
    ) -> io::Result<Self> {
        let namespace = current_namespace()?;
        // The hub's end first: the end that comes up second can send at once.
        os::enter_network(hub)?;
        let hub_port = os::interface_index(name)?;
        let hub_netlink = Netlink::new()?;
        hub_netlink.set_up(hub_port, true)?;
        os::enter_network(&namespace)?;

        let index = os::interface_index(name)?;
        netlink.set_up(os::interface_index("lo")?, true)?;
        netlink.set_up(index, true)?;
        for &address in addresses {
            if address.is_ipv6() {
                netlink.add_address(index, link_local(mac).into(), PREFIX_6)?;
            }
            let prefix = if address.is_ipv6() { PREFIX_6 } else { PREFIX };
            netlink.add_address(index, address, prefix)?;
            netlink.add_default_route(index, address)?;
        }
        Ok(Self {
            name,
            namespace,
            hub_port,
            hub_netlink,
            index,
            netlink,
            statistics: File::open("/proc/thread-self/net/dev")?,
        })
    }

    /// Plugs the station's cable in or out, and waits until its kernel knows.
    pub fn set_carrier(&self, is_on: bool) -> io::Result<()> {
        self.hub_netlink.set_up(self.hub_port, is_on)?;
        let start = Instant::now();
        // It never runs if the command has taken the interface down.
        while self.netlink.is_running(self.index)? != is_on && start.elapsed() < CARRIER_PATIENCE {
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// `None` if the command has deleted its interface.
    pub fn mtu(&self) -> Option<usize> {
        self.netlink.mtu(self.index).ok()
    }

    /// How many frames the station has sent that its kernel dropped on the way to the hub.
    pub fn dropped(&self) -> io::Result<u64> {
        /// After eight columns about receiving: bytes, packets, errors, drops.
        const SEND_DROPS: usize = 11;
        let mut table = String::new();
        (&self.statistics).rewind()?;
        (&self.statistics).read_to_string(&mut table)?;
        let drops = table.lines().find_map(|line| {
            let columns = line
                .trim_start()
                .strip_prefix(self.name)?
                .strip_prefix(':')?;
            columns.split_whitespace().nth(SEND_DROPS)?.parse().ok()
        });
        // The command may have deleted its interface.
        Ok(drops.unwrap_or(0))
    }
}
