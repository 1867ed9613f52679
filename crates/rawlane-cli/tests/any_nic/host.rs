//! What the back ends do to the host around them.

use std::net::{TcpListener, TcpStream, UdpSocket};

use rawlane::{Backend, datagrams};
use serde_json::json;

use crate::common::*;
use crate::network::*;
use crate::traffic::Path;

on_both!(
    joins_go_out_as_reports,
    other_traffic_still_reaches_the_kernel
);

fn joins_go_out_as_reports(network: &Network, backend: Backend) {
    let v6 = |text: &str| {
        text.parse::<std::net::Ipv6Addr>()
            .unwrap()
            .octets()
            .to_vec()
    };
    for (endpoint, record) in [
        ("udp://239.1.2.3:5000", vec![239, 1, 2, 3]),
        (
            "udp://192.0.2.9@232.1.2.3:5000",
            vec![232, 1, 2, 3, 192, 0, 2, 9],
        ),
        ("udp://[ff15::1]:5000", v6("ff15::1")),
        (
            "udp://[2001:db8::9]@[ff35::1]:5000",
            [v6("ff35::1"), v6("2001:db8::9")].concat(),
        ),
    ] {
        let cable = network.cable();
        let mut receiver = datagrams::Receiver::builder(&near(backend))
            .build()
            .unwrap();
        receiver.join(endpoint.parse().unwrap()).unwrap();
        // The reports of IGMPv3 and MLDv2 go to these addresses.
        let routers = [[1, 0, 0x5e, 0, 0, 0x16], [0x33, 0x33, 0, 0, 0, 0x16]];
        cable.next(|frame| {
            routers.iter().any(|mac| frame.starts_with(mac))
                && frame.windows(record.len()).any(|bytes| bytes == record)
        });
    }
}

fn other_traffic_still_reaches_the_kernel(network: &Network, backend: Backend) {
    let mut receiver = datagrams::Receiver::builder(&near(backend))
        .build()
        .unwrap();
    for endpoint in [UNICAST, "udp://[2001:db8::1]:5000"] {
        receiver.join(endpoint.parse().unwrap()).unwrap();
    }
    network.near_shell("ip address add 192.0.2.2/24 dev near");
    // Each needs ARP or neighbour discovery first.
    for address in ["192.0.2.1:5000", "[2001:db8::1]:5000"] {
        let _server = TcpListener::bind(address).unwrap();
        network.far(|| TcpStream::connect_timeout(&address.parse().unwrap(), HANG).unwrap());
    }
    for (from, to) in [
        ("192.0.2.9:0", "192.0.2.1:5001"),
        ("192.0.2.9:0", "192.0.2.2:5000"),
        ("[::]:0", "[2001:db8::1]:5001"),
    ] {
        let socket = UdpSocket::bind(to).unwrap();
        network.far(|| {
            UdpSocket::bind(from)
                .unwrap()
                .send_to(b"not ours", to)
                .unwrap()
        });
        assert_eq!(receive_all(&socket, 1), [b"not ours"]);
    }
    assert!(
        receiver
            .recv_timeout(std::time::Duration::ZERO)
            .unwrap()
            .is_none()
    );
}

#[test]
#[ignore = "XDP needs root"]
fn the_filter_goes_with_its_process_and_a_successor_starts_at_once() {
    as_root(|network| {
        for signal in ["KILL", "TERM", "KILL"] {
            let receiver = network
                .scratch
                .listen(&format!("{UNICAST} {LAYOUT} --backend xdp --force"));
            assert!(network.has_filter());
            let second = format!("recv udp://192.0.2.1:5002 {LAYOUT} --backend xdp -o second");
            network
                .scratch
                .run(&second)
                .exits(1)
                .says("another program uses XDP on near");
            receiver.signal(signal);
            receiver.finish();
            assert!(!network.has_filter());
        }
    });
}

#[test]
#[ignore = "XDP needs root"]
fn xdp_does_not_take_a_group_from_a_socket_in_silence() {
    as_root(|network| {
        let group = |backend| format!("udp://239.1.2.3:5000 {LAYOUT} --force --backend {backend}");
        for (first, second) in [("socket", "xdp"), ("xdp", "socket")] {
            let _first = network.scratch.listen(&group(first));
            let second = network
                .scratch
                .run(&format!("recv {} -o second", group(second)));
            second.exits(1).says("port 5000 is in use");
        }
    });
}

#[test]
#[ignore = "XDP needs root"]
fn a_lane_without_a_vlan_leaves_tagged_datagrams_alone() {
    as_root(|network| {
        let mut receiver = datagrams::Receiver::builder(&near(Backend::Xdp))
            .build()
            .unwrap();
        receiver.join(UNICAST.parse().unwrap()).unwrap();
        let cable = network.cable();
        stay_on_this_core();
        // VLAN 0 is a tag that holds only a priority.
        for (key, vlan) in [(0, Some(7)), (1, None), (2, Some(0))] {
            cable.send(
                &Path {
                    vlan,
                    ..Path::unicast(5000)
                }
                .keyed(key, 64),
            );
        }
        let mut keys = Vec::new();
        while !(keys.contains(&1) && keys.contains(&2)) {
            let batch = receiver.recv_timeout(HANG).unwrap().unwrap();
            keys.extend(batch.iter().map(|one| key_of(one.payload())));
        }
        assert_eq!(keys.len(), 2);
        let more = receiver.recv_timeout(std::time::Duration::from_millis(50));
        assert!(more.unwrap().is_none());
        assert_eq!(receiver.warnings(), [""; 0]);
    });
}

#[test]
#[ignore = "XDP needs root"]
#[allow(unsafe_code)]
fn a_forked_child_leaves_its_parents_filter_and_rings_alone() {
    as_root(|network| {
        let build = || datagrams::Receiver::builder(&near(Backend::Xdp)).build();
        let (mut receiver, cable) = (build().unwrap(), network.cable());
        receiver.join(UNICAST.parse().unwrap()).unwrap();
        cable.send(&Path::unicast(5000).keyed(0, 64));
        let mut status = 0;
        // SAFETY: the only other thread waits for this test, and holds no lock.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let is_refused = build().is_err_and(|error| error.to_string().contains("another"));
                drop(receiver);
                libc::_exit(i32::from(!is_refused));
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0, "the child has used its parent's rings");
        for key in 0..2 {
            let batch = receiver.recv_timeout(HANG).unwrap().unwrap();
            assert!(
                batch
                    .iter()
                    .map(|one| one.payload())
                    .eq([&datagram(key, 64)])
            );
            cable.send(&Path::unicast(5000).keyed(key + 1, 64));
        }
        assert_eq!(receiver.warnings(), [""; 0]);
    });
}

#[test]
#[ignore = "XDP needs root"]
fn xdp_hears_every_queue() {
    as_root(|network| {
        let mut receiver = datagrams::Receiver::builder(&near(Backend::Xdp))
            .build()
            .unwrap();
        receiver.join(UNICAST.parse().unwrap()).unwrap();
        // Each source port is hashed to a queue.
        for key in 0..200 {
            network.far(|| {
                UdpSocket::bind("192.0.2.9:0")
                    .unwrap()
                    .send_to(&datagram(key, 64), "192.0.2.1:5000")
                    .unwrap()
            });
            let batch = receiver.recv_timeout(HANG).unwrap().unwrap();
            assert_eq!(
                batch
                    .iter()
                    .map(|one| key_of(one.payload()))
                    .collect::<Vec<_>>(),
                [key]
            );
        }
        assert_eq!(receiver.warnings(), [""; 0]);
        let counters = network.near_shell("ethtool -S near");
        let is_used = |line: &&str| {
            line.contains("rx_queue") && line.contains("xdp_redirect:") && !line.ends_with(" 0")
        };
        assert_eq!(counters.lines().filter(is_used).count(), 4, "{counters}");
    });
}

#[test]
#[ignore = "XDP needs root"]
fn a_driver_without_xdp_works_with_a_warning() {
    as_root(|network| {
        // veth refuses a filter unless it has a queue for each of its peer's.
        network.keep_two_queues();
        let receiver = network
            .scratch
            .listen(&format!("{UNICAST} {LAYOUT} --backend xdp --packets 50"));
        let (cable, path) = (network.cable(), Path::unicast(5000));
        (0..50).for_each(|key| cable.send(&path.keyed(key, 1024)));
        receiver
            .finish()
            .exits(0)
            .says("near's driver does not run XDP filters");
        network.scratch.assert_holds("out", &payloads(0..50, 1024));
    });
}

#[test]
#[ignore = "changing the user needs root"]
fn an_ordinary_user_with_8_mib_of_locked_memory_works_or_is_told_the_fix() {
    as_root(|network| {
        let scratch = &network.scratch;
        // The build may lie where only root can read.
        network.near_shell("cp \"$(command -v rawlane)\" . && chmod a+rwx . rawlane");
        scratch.write("in", &payloads(0..50, 1024));
        let start = |memlock: u32, capabilities: &str, backend: &str| {
            scratch.start_shell(&format!(
                "rm -f out report.json; exec prlimit --memlock={memlock} setpriv --reuid 65534 \
                 --regid 65534 --clear-groups --inh-caps {capabilities} --ambient-caps {capabilities} \
                 ./rawlane recv {UNICAST} {LAYOUT} --payload-len 1024 --packets 50 --backend {backend} \
                 -o out --report report.json"
            ))
        };
        let for_xdp = "+net_raw,+net_admin,+bpf";
        for (capabilities, backend, used, says) in [
            ("-all", "auto", "socket", "setcap"),
            ("-all", "socket", "socket", "listening"),
            (for_xdp, "xdp", "xdp", "ulimit -l"),
        ] {
            let mut receiver = start(8 << 20, capabilities, backend);
            receiver.wait_for_line("listening");
            network.far_rawlane(&format!("send in {UNICAST}")).exits(0);
            receiver.finish().exits(0).says(says);
            scratch.assert_holds("out", &payloads(0..50, 1024));
            assert_reports(&scratch.ledger("report.json"), json!({"backend": used}));
        }
        start(8 << 20, "-all", "xdp")
            .finish()
            .exits(1)
            .says("setcap");
        start(64 << 10, for_xdp, "xdp")
            .finish()
            .exits(1)
            .says("ulimit -l");
    });
}
