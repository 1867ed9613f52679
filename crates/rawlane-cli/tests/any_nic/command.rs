//! `recv` and `send`, as a user runs them.

use rawlane::Backend;
use serde_json::json;

use crate::common::*;
use crate::network::*;

on_both!(every_sender_reaches);

/// A file of so many payloads and a short one, which the smallest socket buffer holds.
fn write_file(scratch: &Scratch, len: usize) -> (Vec<u8>, u64) {
    let whole = (100_000 / len as u64).clamp(2, 100);
    let file = [payloads(0..whole, len), payload(whole, len.div_ceil(2))].concat();
    scratch.write("in", &file);
    (file, whole + 1)
}

/// `send` gets the arguments that follow the command's name, and gives what it said.
fn transfer(
    scratch: &Scratch,
    to: &str,
    len: usize,
    receiving: &str,
    send: impl FnOnce(&str) -> Finished,
) -> [Finished; 2] {
    println!("{len} bytes to {to} {receiving}");
    let (file, packets) = write_file(scratch, len);
    let options = format!("{LAYOUT} --payload-len {len}");
    let receiver = scratch.listen(&format!(
        "'{to}' {options} --packets {packets} --force {receiving}"
    ));
    let sent = send(&format!("in '{to}' {options} --report sent.json")).exits(0);
    let received = receiver.finish().exits(0);
    scratch.assert_holds("out", &file);
    assert_reports(
        &scratch.ledger("report.json"),
        json!({"received": packets, "lost": 0, "host_drops": 0}),
    );
    assert_reports(
        &scratch.json("sent.json"),
        json!({"sent": packets, "failed": 0}),
    );
    [sent, received]
}

fn every_sender_reaches(network: &Network, receiver: Backend) {
    let addresses = [
        UNICAST,
        "udp://239.1.2.3:5000",
        "udp://[2001:db8::1]:5000",
        "udp://[ff15::1]:5000",
    ];
    for (sender, first) in [("socket", 0), ("xdp", 2)] {
        for (turn, len) in SIZES.into_iter().enumerate() {
            // To this host and to a group, with IPv4 and IPv6 in turn.
            for to in addresses.iter().cycle().skip(first + 2 * turn).take(2) {
                let receiving = format!("--backend {}", receiver.name());
                let send =
                    |rest: &str| network.far_rawlane(&format!("send {rest} --backend {sender}"));
                let [_, received] = transfer(&network.scratch, to, len, &receiving, send);
                assert!(!received.stderr.contains("slow way"), "{}", received.stderr);
                assert_eq!(
                    network.scratch.json("report.json")["backend"],
                    receiver.name()
                );
                assert_eq!(network.scratch.json("sent.json")["backend"], sender);
            }
        }
    }
}

#[test]
fn loopback_takes_every_size_with_nothing_to_configure() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        for (to, longest) in [
            ("udp://127.0.0.1:5000", 65_499),
            ("udp://[::1]:5000", 65_519),
        ] {
            for len in [1, 1024, 9000, 32_760, longest] {
                let send = |rest: &str| scratch.run(&format!("send {rest}"));
                for finished in transfer(&scratch, to, len, "", send) {
                    assert!(
                        !finished.stderr.contains("fragments"),
                        "{}",
                        finished.stderr
                    );
                    finished.says("using the socket back end: no other works on lo\n");
                }
            }
        }
        let too_long = scratch.run("send in udp://127.0.0.1:5000 --payload-len 65500");
        too_long.exits(2).says("at most 65507");
    });
}

#[test]
fn a_host_hears_itself_on_every_kind_of_address() {
    as_anyone(|network| {
        let scratch = &network.scratch;
        for (listened, sent_to, options) in [
            (UNICAST, UNICAST, ""),
            ("udp://127.0.0.5:5000", "udp://127.0.0.5:5000", ""),
            ("udp://0.0.0.0:5000", "udp://127.0.0.1:5000", ""),
            ("udp://[::]:5000", "udp://[2001:db8::1]:5000", ""),
            ("udp://[fe80::1]:5000", "udp://[fe80::1]:5000", ""),
            ("udp://239.1.2.3:5000", "udp://239.1.2.3:5000", ""),
            (
                "udp://239.1.2.3:5000",
                "udp://239.1.2.3:5000",
                "--interface lo",
            ),
            (
                "udp://[ff12::1]:5000",
                "udp://[ff12::1]:5000",
                "--interface near",
            ),
            ("udp://192.0.2.1@232.1.2.3:5000", "udp://232.1.2.3:5000", ""),
        ] {
            let send = |rest: &str| {
                scratch.run(&format!(
                    "send {} {options}",
                    rest.replace(listened, sent_to)
                ))
            };
            transfer(scratch, listened, 1024, options, send);
        }
    });
}

#[test]
fn a_socket_fragments_what_the_mtu_does_not_hold_and_says_so() {
    as_anyone(|network| {
        network.set_mtu(1500);
        let send = |rest: &str| network.far_rawlane(&format!("send {rest}"));
        let [sent, _] = transfer(&network.scratch, UNICAST, 8192, "", send);
        sent.says("go as IP fragments, as far's MTU of 1500 allows 1472");
    });
}

#[test]
fn a_route_with_a_smaller_mtu_only_slows_a_socket() {
    as_anyone(|network| {
        network.far_shell("ip route add 192.0.2.1 dev far mtu 1000");
        let send = |rest: &str| network.far_rawlane(&format!("send {rest}"));
        transfer(&network.scratch, UNICAST, 1024, "", send);
    });
}

#[test]
fn cards_and_the_kernel_reach_each_other() {
    in_sim("--lossless --loopback", || {
        let (scratch, group) = (Scratch::new(), "udp://239.1.2.3:5000");
        for len in SIZES {
            for (sender, receiver) in [
                ("socket", "mlx5"),
                ("socket", "verbs"),
                ("xdp", "mlx5"),
                ("xdp", "verbs"),
                ("mlx5", "socket"),
                ("verbs", "socket"),
            ] {
                let send = |rest: &str| scratch.run(&format!("send {rest} --backend {sender}"));
                transfer(&scratch, group, len, &format!("--backend {receiver}"), send);
            }
        }
    });
}

#[test]
fn a_card_names_the_fragments_that_it_never_sees() {
    in_sim("", || {
        let scratch = Scratch::new();
        scratch.write("in", &payloads(0..3, 20_000));
        for to in [UNICAST, "udp://239.1.2.3:5000", "udp://[2001:db8::1]:5000"] {
            let mut receiver = scratch.listen(&format!("'{to}' {LAYOUT} --backend mlx5 --force"));
            let send = format!(
                "sim --peer -- rawlane send in '{to}' --backend socket --payload-len 20000"
            );
            scratch.run(&send).exits(0);
            receiver.wait_for_line("warning: datagrams come as IP fragments");
        }
    });
}

#[test]
fn what_a_back_end_cannot_do_is_refused() {
    as_anyone(|network| {
        let scratch = &network.scratch;
        scratch.write("in", b"data");
        let recv = |rest| scratch.run(&format!("recv {rest} {LAYOUT} -o out"));
        let send = |rest| scratch.run(&format!("send in {rest}"));
        recv("udp://127.0.0.1:5000 --backend xdp")
            .exits(1)
            .says("Ethernet");
        recv("udp://192.0.2.1:5000 --backend xdp")
            .exits(1)
            .says("setcap");
        recv("udp://192.0.2.1:5000 --vlan 7")
            .exits(1)
            .says("type vlan id 7");
        recv("udp://192.0.2.1:5000 --socket-buffer 2GiB")
            .exits(2)
            .says("1GiB");
        send("udp://192.0.2.1:5000 --backend xdp")
            .exits(1)
            .says("is this host");
        send("udp://192.0.2.9:5000 --backend xdp --payload-len 9000")
            .exits(2)
            .says("MTU");
        send("udp://192.0.2.9:5000 --rate 1G --card-pacing")
            .exits(1)
            .says("ConnectX");
        send("udp://192.0.2.77:5000")
            .exits(1)
            .says("does not answer ARP");
        let _first = scratch.listen(&format!("{UNICAST} {LAYOUT}"));
        let second = format!("recv udp://192.0.2.1:5000 {LAYOUT} -o second");
        (scratch.run(&second)).exits(1).says("port 5000 is in use");
    });
}
