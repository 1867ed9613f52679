//! What a real host and port do around the data path.

use std::net::UdpSocket;

use rawlane::frames::Filter;
use serde_json::{Value, json};

use crate::common::*;
use crate::kinds::{PLAIN, UMR, finish, layout, take_blocks};
use crate::traffic::Path;

fn warnings_with(report: &Value, text: &str) -> usize {
    let warnings = report["warnings"].as_array().unwrap().iter();
    warnings
        .filter(|one| one.as_str().unwrap().contains(text))
        .count()
}

/// Sends payloads of `len` bytes from the second station's socket.
fn send_from_peer(scratch: &Scratch, to: &str, count: u64, len: usize) {
    scratch.write("in", &payloads(0..count, len));
    let send = format!("sim --peer -- rawlane send in '{to}' --backend socket --payload-len {len}");
    scratch.run(&send).exits(0);
}

#[test]
fn a_group_and_one_of_its_senders_are_received_by_two_processes() {
    in_sim("--lossless", || {
        let sources = [format!("udp://{GROUP}"), format!("udp://192.0.2.2@{GROUP}")];
        for order in [[0, 1, 0], [1, 0, 1]] {
            let receivers = order.map(|which| {
                let scratch = Scratch::new();
                let source = &sources[which];
                (
                    scratch.listen(&format!("{source} {LAYOUT} --packets 100")),
                    scratch,
                )
            });
            send_from_peer(&Scratch::new(), &sources[0], 100, 100);
            for (running, scratch) in receivers {
                running.finish().exits(0).says("using the mlx5 back end");
                scratch.assert_holds("out", &payloads(0..100, 100));
            }
        }
    });
}

#[test]
fn a_socket_that_has_the_group_keeps_it_and_a_later_one_is_warned_of() {
    in_sim("--lossless", || {
        let join = |address: &str| {
            let socket = UdpSocket::bind(address).unwrap();
            (socket.join_multicast_v4(&[239, 1, 2, 3].into(), &[0; 4].into())).unwrap();
            socket
        };
        let to = format!("udp://{GROUP}");
        let datagrams: Vec<_> = (0..50).map(|key| datagram(key, 100)).collect();
        for address in [GROUP, "0.0.0.0:5000"] {
            let (member, scratch) = (join(address), Scratch::new());
            let running = scratch.listen(&format!("{to} {LAYOUT} --packets 50"));
            send_from_peer(&scratch, &to, 50, 100);
            running.finish().exits(0).says("using the mlx5 back end");
            scratch.assert_holds("out", &payloads(0..50, 100));
            assert_reports(&scratch.json("report.json"), json!({"warnings": []}));
            assert_eq!(receive_all(&member, 50), datagrams);
        }

        // Neither another port nor the first receiver's membership makes the second one copy.
        let (_other, scratches) = (join("239.1.2.3:5001"), [Scratch::new(), Scratch::new()]);
        let [first, mut second] =
            (scratches.each_ref()).map(|it| it.listen(&format!("{to} {LAYOUT}")));
        first.signal("TERM");
        first.finish().exits(0);
        assert_eq!(
            warnings_with(&scratches[0].json("report.json"), "a socket"),
            0
        );
        let _late = join(GROUP);
        second.wait_for_line("warning: a socket on this host has opened this group's port");
    });
}

#[test]
fn every_kind_of_rule_for_a_group_gets_exactly_its_packets() {
    in_sim("", || {
        let [ours, other] = ["192.0.2.9:1", "192.0.2.8:1"].map(|from| Path::new(from, GROUP));
        let (any, named) = (
            Filter::udp(ours.endpoint()),
            Filter::udp(ours.source_specific()),
        );
        let mut wanted = [(any, 4), (named, 2), (any.vlan(7), 2), (named.vlan(7), 1)];
        for _ in 0..wanted.len() {
            wanted.rotate_left(1);
            let mut receivers = wanted.map(|(filter, _)| {
                let mut receiver = PLAIN.frames().build().unwrap();
                receiver.join(filter).unwrap();
                receiver
            });
            for (path, vlan) in [
                (ours, None),
                (ours, Some(7)),
                (other, None),
                (other, Some(7)),
            ] {
                Path { vlan, ..path }.inject([0], 100);
            }
            let counts = receivers.each_mut().map(|receiver| {
                while receiver.recv_timeout(Default::default()).unwrap().is_some() {}
                receiver.counts().delivered
            });
            assert_eq!(counts, wanted.map(|(_, count)| count));
        }
    });
}

#[test]
fn a_socket_on_this_host_reaches_a_group_and_is_told_why_not_an_address() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        let running = scratch.listen(&format!("udp://{GROUP} {LAYOUT} --packets 100"));
        send_all(GROUP, (0..100).map(|key| datagram(key, 100)));
        running.finish().exits(0).says("using the mlx5 back end");
        scratch.assert_holds("out", &payloads(0..100, 100));
        assert_reports(&scratch.json("report.json"), json!({"warnings": []}));

        for (address, any) in [
            ("192.0.2.1:5000", "0.0.0.0:0"),
            ("[2001:db8::1]:5000", "[::]:0"),
        ] {
            let scratch = Scratch::new();
            let mut running = scratch.listen(&format!("'udp://{address}' {LAYOUT}"));
            let socket = UdpSocket::bind(any).unwrap();
            socket.send_to(&datagram(0, 100), address).unwrap();
            running.wait_for_line("warning: datagrams come from a socket on this host");
        }
    });
}

#[test]
fn send_reaches_whoever_listens_on_this_host_or_says_why_not() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        scratch.write("in", &payloads(0..10, 1024));
        let datagrams: Vec<_> = (0..10).map(|key| datagram(key, 1024)).collect();
        for address in [GROUP, "192.0.2.1:5000"] {
            let send = format!("send in udp://{address} --report sent.json");
            let socket = UdpSocket::bind(address).unwrap();
            if address == GROUP {
                (socket.join_multicast_v4(&[239, 1, 2, 3].into(), &[0; 4].into())).unwrap();
            }
            scratch
                .run(&send)
                .exits(0)
                .says("using the socket back end");
            assert_eq!(receive_all(&socket, 10), datagrams);
            scratch.run(&format!("{send} --backend mlx5")).exits(0);
            assert_eq!(
                warnings_with(&scratch.json("sent.json"), "a socket on this host"),
                1
            );
            drop(socket);

            let receiver = Scratch::new();
            let running = receiver.listen(&format!("udp://{address} {LAYOUT} --packets 10"));
            scratch.run(&send).exits(0).says("using the mlx5 back end");
            assert_reports(&scratch.json("sent.json"), json!({"warnings": []}));
            running.finish().exits(0);
            receiver.assert_holds("out", &payloads(0..10, 1024));
        }
    });
}

#[test]
fn what_the_port_drops_is_named_from_its_counters() {
    in_sim("--lossless", || {
        let (scratch, to) = (Scratch::new(), format!("udp://{GROUP}"));
        scratch.shell("ip link set sim0 mtu 1500").exits(0);
        // From before the start, so not this run's.
        send_from_peer(&scratch, &to, 3, 8192);
        wait_until("the port has counted", || {
            String::from_utf8_lossy(&scratch.shell("ethtool -S sim0").stdout)
                .contains("pkts_phy: 3")
        });
        let running = scratch.listen(&format!("{to} {LAYOUT} --packets 5"));
        send_from_peer(&scratch, &to, 20, 8192);
        scratch.run("sim --fault discard:2").exits(0);
        send_from_peer(&scratch, &to, 7, 100);
        running.finish().exits(0).says("exceed its MTU of 1500");
        let report = scratch.ledger("report.json");
        let counted = ["smaller packets (20 so far)", "slot (2 so far)"];
        assert_eq!(
            counted.map(|text| warnings_with(&report, text)),
            [1, 1],
            "{report}"
        );
    });
}

#[test]
fn fragmented_datagrams_are_counted_though_they_would_fit_this_ports_mtu() {
    in_sim("--lossless", || {
        let narrow = "sim --peer -- ip link set peer0 mtu 1500";
        Scratch::new().run(narrow).exits(0);
        for to in ["192.0.2.1", "239.1.2.3", "[2001:db8::1]", "[ff15::1]"] {
            let scratch = Scratch::new();
            let running = scratch.listen(&format!("'udp://{to}:5000' {LAYOUT} --packets 1"));
            send_from_peer(&scratch, &format!("udp://{to}:5001"), 5, 4000);
            send_from_peer(&scratch, &format!("udp://{to}:5000"), 30, 4000);
            send_from_peer(&scratch, &format!("udp://{to}:5000"), 1, 100);
            let run = running.finish().exits(0);
            assert_eq!(run.stderr.matches("come as IP fragments").count(), 1);
            let report = scratch.ledger("report.json");
            assert_reports(&report, json!({"received": 1, "host_drops": 30}));
            assert_eq!(warnings_with(&report, "(30 so far)"), 1, "{report}");
        }
    });
}

#[test]
fn the_address_is_not_blamed_for_a_silence_whose_cause_is_known() {
    in_sim("--lossless", || {
        let (address, to) = ("192.0.2.1:5000", "udp://192.0.2.1:5000");
        Scratch::new().shell("ip link set sim0 mtu 1500").exits(0);
        let check = |cause: &str, send: &dyn Fn(&Scratch)| {
            let scratch = Scratch::new();
            let mut running = scratch.listen(&format!("{to} {LAYOUT}"));
            send(&scratch);
            running.wait_for_line(&format!("warning: {cause}"));
            running.signal("TERM");
            let stderr = running.finish().exits(0).stderr;
            assert!(!stderr.contains("no packet came"), "{stderr}");
        };
        check("datagrams come from a socket", &|_| {
            send_all(address, [datagram(0, 100)])
        });
        check("sim0 drops frames", &|scratch| {
            send_from_peer(scratch, to, 3, 4000)
        });
        (Scratch::new().run("sim --peer -- ip link set peer0 mtu 1500")).exits(0);
        check("datagrams come as IP fragments", &|scratch| {
            send_from_peer(scratch, to, 3, 4000)
        });
    });
}

#[test]
fn auto_leaves_the_card_where_its_queues_would_carry_nothing() {
    for (options, cause) in [
        ("--port infiniband", "IPoIB"),
        ("--port representor", "representor"),
        ("--no-steering", "no flow steering"),
    ] {
        in_sim(options, || {
            let (scratch, to) = (Scratch::new(), format!("udp://{GROUP}"));
            let running = scratch.listen(&format!("{to} {LAYOUT} --packets 10"));
            send_from_peer(&scratch, &to, 10, 100);
            let run = running
                .finish()
                .exits(0)
                .says("using the socket back end")
                .says(cause);
            assert!(!run.stderr.contains("--backend socket"), "{}", run.stderr);
            scratch.assert_holds("out", &payloads(0..10, 100));
            let named = format!("recv {to} {LAYOUT} --backend mlx5 -o other");
            scratch.run(&named).exits(1).says(cause);
        });
    }
}

#[test]
fn a_switchdev_uplink_does_not_claim_that_it_dropped_nothing() {
    in_sim("--port uplink", || {
        assert_eq!(PLAIN.open().host_drops(), None)
    });
}

#[test]
fn registered_memory_is_not_kept_from_a_forked_child() {
    in_sim("", || {
        let mut pool = PLAIN.open().pool(1, 1 << 20).unwrap();
        let address = pool.take().unwrap().as_ptr().addr();
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let holds_it = |line: &str| {
            let range = line.split(' ').next().unwrap().split_once('-');
            let number = |hex| usize::from_str_radix(hex, 16).unwrap();
            range.is_some_and(|(start, end)| (number(start)..number(end)).contains(&address))
        };
        let mut lines = maps.lines().skip_while(|line| !holds_it(line));
        let flags = lines.find(|line| line.starts_with("VmFlags:")).unwrap();
        assert!(!flags.contains(" dc"), "{flags}");
    });
}

#[test]
fn a_completion_out_of_step_costs_a_reset_and_no_wrong_byte() {
    in_sim("", || {
        let path = Path::unicast(5000);
        for kind in [PLAIN, UMR] {
            let builder = kind.blocks(layout().payload_len(100));
            let mut receiver = builder.listen(path.endpoint()).unwrap();
            let mut present = Vec::new();
            let mut check = |block: rawlane::Block| {
                let slots = block.payload().chunks(100).zip(block.present());
                for (key, (bytes, _)) in
                    (block.first_key()..).zip(slots).filter(|(_, slot)| *slot.1)
                {
                    assert_eq!(bytes, payload(key, 100));
                    present.push(key);
                }
            };
            nic::fault("lost-completion:200");
            for key in 0..400 {
                path.inject([key], 100);
                take_blocks(&mut receiver, &mut check);
            }
            finish(&mut receiver, &mut check);
            assert_eq!(present, (0..199).chain(201..400).collect::<Vec<_>>());
            let warnings = &receiver.report().warnings;
            assert!(warnings[0].contains("another descriptor"), "{warnings:?}");
        }
    });
}
