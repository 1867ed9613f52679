//! Each test runs again in a network namespace of its own, which has no way out.

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use netlink_packet_core::{NetlinkDeserializable, NetlinkHeader};

use super::interface::{Interfaces, Link};
use super::*;
use crate::error::Result;

const INSIDE: &str = "RAWLANE_TEST_NAMESPACE";
const NEAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const FAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// Runs `test` with `near` (192.0.2.1/24, the default route) wired to a second namespace that
/// is 192.0.2.2, and with `spare`, which is down. In IPv6 the two ends are 2001:db8::1 and ::2,
/// and fe80::1 and ::2.
fn in_private_network(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_none() {
        let output = Command::new("unshare")
            .arg("-Urn")
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()])
            .env(INSIDE, "1")
            .output()
            .expect("the tests need unshare, from util-linux");
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
        return;
    }

    let far_side = format!(
        "PATH=$PATH:/usr/sbin:/sbin
         ip link add far address 02:00:00:00:00:02 type veth \
             peer name near address 02:00:00:00:00:01 mtu 4000 netns {}
         ip address add 192.0.2.2/24 dev far; ip link set far up
         ip address add 2001:db8::2/64 dev far nodad; ip address add fe80::2/64 dev far nodad
         echo ready; exec cat",
        std::process::id()
    );
    let mut far = Command::new("unshare")
        .args(["-n", "sh", "-ec", &far_side])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(far.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    shell(
        "ip link set lo up; ip address add 192.0.2.1/24 dev near
         ip link set near addrgenmode none; ip link set near up
         ip address add 2001:db8::1/64 dev near nodad; ip address add fe80::1/64 dev near nodad
         ip -6 route add default via fe80::2 dev near
         ip route add default via 192.0.2.2; ip link add spare type veth peer name spare-end",
    );
    // IPv6 starts on a link only once the kernel has noticed its carrier.
    shell(
        "timeout 5 sh -c 'until ip -6 route show table local | grep -q ff00; do sleep 0.02; done'",
    );
    test();
    far.wait().unwrap();
}

fn shell(script: &str) {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    assert!(
        Command::new("sh")
            .args(["-ec", &script])
            .status()
            .unwrap()
            .success()
    );
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn the_receiving_interface_follows_address_route_and_name() {
    in_private_network(|| {
        for address in ["192.0.2.1", "239.1.2.3", "0.0.0.0"] {
            let found = receiving_interface(ip(address), None).unwrap();
            assert_eq!(
                (&*found.name, found.mac, found.mtu),
                ("near", NEAR_MAC, 4000)
            );
        }
        let group = ip("239.1.2.3");
        assert_eq!(receiving_interface(group, Some("lo")).unwrap().name, "lo");
        assert_fails(
            receiving_interface(ip("192.0.2.9"), None),
            "192.0.2.1 (near)",
        );
        assert_fails(receiving_interface(group, Some("eth9")), "one of: lo, ");
        assert_fails(
            receiving_interface(group, Some("spare")),
            "ip link set spare up",
        );
        shell("ip route del default");
        assert_fails(receiving_interface(group, None), "interface(");
        assert_fails(receiving_interface(ip("0.0.0.0"), None), "interface(");
    });
}

#[test]
fn each_kind_of_destination_gets_its_ethernet_address() {
    in_private_network(|| {
        for (destination, mac) in [
            ("239.129.2.3", [1, 0, 0x5e, 1, 2, 3]),
            ("192.0.2.255", [0xff; 6]),
            ("255.255.255.255", [0xff; 6]),
            ("192.0.2.1", NEAR_MAC),
            ("198.51.100.7", FAR_MAC),
            ("192.0.2.2", FAR_MAC),
        ] {
            let route = route(ip(destination), None).unwrap();
            assert_eq!(
                (&*route.interface.name, route.source),
                ("near", ip("192.0.2.1"))
            );
            assert_eq!(route.destination_mac().unwrap(), mac, "{destination}");
        }
        assert_fails(route(ip("0.0.0.0"), None), "cannot send to 0.0.0.0");
        shell("ip route del default");
        assert_fails(route(ip("239.1.2.3"), None), "no route");
        assert_eq!(
            route(ip("239.1.2.3"), Some("near")).unwrap().source,
            ip("192.0.2.1")
        );
    });
}

#[test]
fn a_silent_neighbour_times_out() {
    in_private_network(|| {
        let route = route(ip("192.0.2.77"), None).unwrap();
        assert_fails(
            route.destination_mac(),
            "192.0.2.77 does not answer ARP on near",
        );
    });
}

#[test]
fn groups_are_shared_and_unicast_ports_are_not() {
    in_private_network(|| {
        let near = receiving_interface(ip("192.0.2.1"), None).unwrap();
        let hold = |address: &str, sender| hold_port(address.parse().unwrap(), sender, &near);
        let table = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap();
        let group = format!("{:08X}", u32::from_ne_bytes([239, 1, 2, 3]));

        let both = [(); 2].map(|()| hold("239.1.2.3:5000", None).unwrap());
        assert!(table("igmp").contains(&group));
        drop(both);
        assert!(!table("igmp").contains(&group));

        let _specific = hold("232.1.2.3:5000", Some(ip("192.0.2.2"))).unwrap();
        assert!(table("mcfilter").contains("0xe8010203 0xc0000202"));

        let _first = hold("192.0.2.1:5000", None).unwrap();
        assert_fails(hold("192.0.2.1:5000", None), "port 5000 is in use");
    });
}

#[test]
fn ipv6_destinations_get_their_source_and_ethernet_address() {
    in_private_network(|| {
        shell("ip route add 198.51.100.0/24 via inet6 fe80::2 dev near");
        for (destination, source, mac) in [
            ("ff3e::8102:304", "2001:db8::1", [0x33, 0x33, 0x81, 2, 3, 4]),
            ("ff02::7", "fe80::1", [0x33, 0x33, 0, 0, 0, 7]),
            ("2001:db8::1", "2001:db8::1", NEAR_MAC),
            ("fe80::1", "fe80::1", NEAR_MAC),
            ("2001:db8::2", "2001:db8::1", FAR_MAC),
            ("2001:db8:7::7", "2001:db8::1", FAR_MAC),
            ("fe80::2", "fe80::1", FAR_MAC),
            ("198.51.100.7", "192.0.2.1", FAR_MAC),
        ] {
            let route = route(ip(destination), None).unwrap();
            assert_eq!(
                (route.interface.port_name(), route.source),
                ("near", ip(source))
            );
            assert_eq!(route.destination_mac().unwrap(), mac, "{destination}");
            let (_port, address) = reserve_source_port(&route, None).unwrap();
            assert_eq!(address.ip(), route.source);
            assert_fails(hold_port(address, None, &route.interface), "is in use");
        }
        assert_fails(route(ip("::"), None), "cannot send to ::");
        assert_fails(route(ip("::ffff:192.0.2.2"), None), "write it as 192.0.2.2");
        let silent = route(ip("2001:db8::77"), None).unwrap();
        assert_fails(silent.destination_mac(), "neighbour discovery on near");
    });
}

#[test]
fn link_local_addresses_belong_to_one_interface() {
    in_private_network(|| {
        let name = |address, named| receiving_interface(ip(address), named).map(|i| i.name);
        for address in ["2001:db8::1", "fe80::1", "ff3e::1", "::"] {
            assert_eq!(name(address, None).unwrap(), "near");
        }
        assert_fails(name("fe80::1", Some("lo")), "not an address of lo");
        shell(
            "ip link set spare up; ip address add fe80::1/64 dev spare nodad
             ip address add fe80::2/64 dev spare nodad; ip address add 2001:db8:5::1/64 dev spare",
        );
        assert_fails(name("fe80::1", None), "interface(");
        assert_eq!(name("fe80::1", Some("spare")).unwrap(), "spare");
        assert_fails(route(ip("fe80::9"), None), "interface(");
        let far = route(ip("fe80::2"), Some("near")).unwrap();
        assert_eq!(far.destination_mac().unwrap(), FAR_MAC);

        // Without a carrier, the address stays tentative.
        let spare = receiving_interface(ip("2001:db8:5::1"), None).unwrap();
        let address = "[2001:db8:5::1]:5000".parse().unwrap();
        assert_fails(hold_port(address, None, &spare), "tentative");
    });
}

#[test]
fn ipv6_groups_are_joined_and_ports_leave_ipv4_alone() {
    in_private_network(|| {
        let near = interface("near").unwrap();
        let hold = |address: &str, sender| hold_port(address.parse().unwrap(), sender, &near);
        let table = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap();
        let group = "ff3e0000000000000000000000000007";

        let both = [(); 2].map(|()| hold("[ff3e::7]:5000", None).unwrap());
        assert!(table("igmp6").contains(group));
        drop(both);
        assert!(!table("igmp6").contains(group));

        let _specific = hold("[ff3e::7]:5000", Some(ip("2001:db8::2"))).unwrap();
        let filter = format!("near {group} 20010db8000000000000000000000002");
        assert!(table("mcfilter6").contains(&filter));
        assert_fails(hold("[ff3e::7]:5000", Some(ip("192.0.2.2"))), "two IPv6");

        let _any = ["[::]:5000", "0.0.0.0:5000"].map(|any| hold(any, None).unwrap());
        assert_fails(hold("[fe80::1]:5000", None), "port 5000 is in use");
    });
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = 4 + value.len() as u16;
    let mut bytes = [&len.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// A link that is up. The numbers are those of linux/if_link.h.
fn link(index: u32, name: &str, attributes: &[u8]) -> Link {
    let header = [0, index, 1, 0].map(u32::to_ne_bytes).concat();
    let message = [&header, &attribute(3, name.as_bytes()), attributes].concat();
    Link::deserialize(&NetlinkHeader::default(), &message).unwrap()
}

/// Built messages, because a kernel need not have the VLAN driver.
#[test]
fn only_an_802_1q_link_with_a_parent_here_is_a_vlan() {
    let child = |kind: &[u8], protocol: [u8; 2]| {
        let data = [attribute(5, &protocol), attribute(1, &7u16.to_ne_bytes())].concat();
        let info = [attribute(1, kind), attribute(2, &data)].concat();
        [attribute(18, &info), attribute(5, &9u32.to_ne_bytes())].concat()
    };
    let tagged = child(b"vlan\0", [0x81, 0]);
    let interfaces = Interfaces::from_links(&[
        link(2, "tagged", &tagged),
        link(3, "service", &child(b"vlan\0", [0x88, 0xa8])),
        link(4, "other", &child(b"macvlan\0", [0x81, 0])),
        link(5, "moved", &[tagged, attribute(37, &[0; 4])].concat()),
        link(9, "port", &[]),
    ]);
    let tagged = interfaces.named("tagged").unwrap();
    let parent = "port".into();
    assert_eq!(tagged.vlan, Some(Vlan { id: 7, parent }));
    assert_eq!(tagged.port_name(), "port");
    for name in ["service", "other", "moved", "port"] {
        let interface = interfaces.named(name).unwrap();
        assert_eq!((&interface.vlan, interface.port_name()), (&None, name));
    }
}
