//! Many addresses on sockets and XDP.

use std::time::Duration;

use rawlane::{Backend, ErrorKind, Receiver};

use crate::common::{payloads, wait_until};
use crate::many::*;
use crate::network::*;

on_both!(
    groups_take_turns,
    each_address_is_a_source,
    two_threads_share_the_addresses,
    ports_are_read_in_step,
    scattered_groups_outlast_small_limits,
);

fn on_wire(network: &Network, backend: Backend, test: impl FnOnce(Wire)) {
    let cable = network.cable();
    stay_on_this_core();
    let send = &|frame: &[u8]| cable.send(frame);
    test(Wire { backend, send });
}

fn groups_take_turns(network: &Network, backend: Backend) {
    on_wire(network, backend, |wire| {
        let report = wire.groups_take_turns();
        assert!(
            backend == Backend::Xdp || report.copied <= 1024 / 5,
            "{report:?}"
        );
        // XDP would warn of what came by its sockets.
        assert!(
            report
                .warnings
                .iter()
                .all(|one| !one.contains("XDP filter")),
            "{report:?}"
        );
    });
}

fn each_address_is_a_source(network: &Network, backend: Backend) {
    on_wire(network, backend, |wire| wire.each_address_is_a_source(1));
}

fn two_threads_share_the_addresses(network: &Network, backend: Backend) {
    on_wire(network, backend, |wire| wire.each_address_is_a_source(2));
}

/// Only sockets know when each packet came, and so where a late source belongs.
fn ports_are_read_in_step(network: &Network, backend: Backend) {
    let late = if backend == Backend::Socket { 300 } else { 0 };
    on_wire(network, backend, |wire| {
        wire.ports_are_read_in_step([7000, late])
    });
}

/// Even a few groups are then too many for one socket.
fn scattered_groups_outlast_small_limits(network: &Network, backend: Backend) {
    network.near_shell("echo 3 > /proc/sys/net/ipv4/igmp_max_memberships");
    on_wire(network, backend, |wire| {
        for count in [8, 256] {
            let groups = Vec::from_iter((0..count).map(|n| format!("udp://239.{n}.0.1:7148")));
            let groups = list(&groups.join(","));
            let builder = wire.builder(keyed().payload_len(24));
            let receiver = builder.listen_to(groups.clone()).unwrap();
            let (file, _) = wire.pass(receiver, (&in_turn(&groups, 512, 24), 32), 512);
            assert!(file == payloads(0..512, 24));
        }
    });
}

#[test]
fn a_shared_port_counts_overflow_and_not_the_packets_of_other_groups() {
    as_anyone(|network| {
        let (cable, groups) = (network.cable(), list("udp://239.10.0.0+31:7148"));
        stay_on_this_core();
        let builder = || Receiver::builder(keyed().payload_len(1024)).backend(Backend::Socket);
        let others = list("udp://239.11.0.0:7148");
        let _neighbour = builder().listen_to(others.clone()).unwrap();
        for has_others in [false, true] {
            let small = builder().socket_buffer(64 << 10);
            let mut receiver = small.listen_to(groups.clone()).unwrap();
            for frame in in_turn(&others, 10 * u64::from(has_others), 1024) {
                cable.send(&frame);
            }
            assert!(receiver.recv_timeout(Duration::ZERO).unwrap().is_none());
            assert_eq!(receiver.report().host_drops, Some(0));
            in_turn(&groups, 500, 1024)
                .iter()
                .for_each(|frame| cable.send(frame));
            wait_until("the buffer overflows", || {
                receiver.report().host_drops != Some(0)
            });
            finish(&mut receiver, drop);
            let report = receiver.report();
            let is_warned = report.warnings.iter().any(|one| one.contains("is unknown"));
            let exact = (!has_others).then_some(500 - report.received);
            assert_eq!(
                (report.host_drops, is_warned),
                (exact, has_others),
                "{report:?}"
            );
        }
    });
}

#[test]
fn only_own_addresses_may_be_on_several_interfaces() {
    as_anyone(|network| {
        let listen = |text| Receiver::builder(keyed()).listen_to(list(text));
        let mut receiver = listen("udp://127.0.0.1:5000,192.0.2.1:5000").unwrap();
        crate::common::send_all("127.0.0.1:5000", [crate::common::datagram(0, 24)]);
        network
            .cable()
            .send(&path_to(&list(UNICAST)[0]).keyed(1, 24));
        let mut file = Vec::new();
        receive(&mut receiver, 2, |block| _ = block.write_to(&mut file));
        finish(&mut receiver, |block| _ = block.write_to(&mut file));
        assert!(file == payloads(0..2, 24));

        network.near_shell("ip route add 239.0.0.1 dev lo");
        let refused = listen("udp://239.0.0.0+1:5000");
        assert_fails(
            refused,
            ErrorKind::Unavailable,
            "on near and 239.0.0.1 on lo",
        );
    });
}
