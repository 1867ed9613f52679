//! What a real host and port do around the data path.

use rawlane::frames::Filter;

use crate::common::*;
use crate::kinds::PLAIN;
use crate::traffic::Path;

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
            running
                .finish()
                .exits(0)
                .says("using the socket back end")
                .says(cause);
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
