//! Each test runs again in a network namespace of its own, which has no way out.

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use super::*;
use crate::Result;

const INSIDE: &str = "RAWLANE_TEST_NAMESPACE";
const NEAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const FAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

/// Runs `test` with `near` (192.0.2.1/24, the default route) wired to a second namespace that
/// is 192.0.2.2, and with `spare`, which is down.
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
         ip address add 192.0.2.2/24 dev far; ip link set far up; echo ready; exec cat",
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
        "ip link set lo up; ip address add 192.0.2.1/24 dev near; ip link set near up
         ip route add default via 192.0.2.2; ip link add spare type veth peer name spare-end",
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

fn ip(text: &str) -> Ipv4Addr {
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
        assert_fails(receiving_interface(group, None), "--interface");
        assert_fails(receiving_interface(ip("0.0.0.0"), None), "--interface");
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
