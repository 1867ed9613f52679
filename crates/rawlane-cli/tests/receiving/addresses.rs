//! Many addresses on one queue of the card.

use std::net::UdpSocket;

use rawlane::{Backend, Queue};
use serde_json::json;

use crate::common::*;
use crate::many::*;
use crate::traffic::pcap;

fn card(backend: Backend) -> Wire<'static> {
    let send = &nic::inject;
    Wire { backend, send }
}

#[test]
fn groups_that_take_turns_land_back_to_back() {
    in_sim("", || {
        for backend in [Backend::Mlx5, Backend::Verbs] {
            let report = card(backend).groups_take_turns();
            assert!(report.copied <= 1024 / 10, "{report:?}");
        }
    });
}

#[test]
fn each_address_is_a_source() {
    in_sim("", || {
        // There are more sources than queues, and only a refusal shows how many a card has.
        crate::common::expect_complaint("at most 255 queues can have flows");
        card(Backend::Mlx5).each_address_is_a_source(1);
    });
}

#[test]
fn ports_keep_the_order_of_the_wire() {
    in_sim("", || {
        card(Backend::Mlx5).ports_are_read_in_step([2000, 300])
    });
}

#[test]
fn a_striding_queue_takes_a_list() {
    in_sim("", || {
        let (wire, groups) = (card(Backend::Mlx5), list("udp://239.10.0.0+15:7148"));
        let builder = wire.builder(keyed().payload_len(24)).queue(Queue::Striding);
        let receiver = builder.listen_to(groups.clone()).unwrap();
        let (file, _) = wire.pass(receiver, (&in_turn(&groups, 200, 24), 32), 200);
        assert!(file == payloads(0..200, 24));
    });
}

/// The groups are joined for the switch, and all who want some of them get those.
#[test]
fn ranges_that_overlap_share_their_groups_with_each_other_and_a_socket() {
    in_sim("--lossless", || {
        let member = UdpSocket::bind("239.10.0.2:7148").unwrap();
        (member.join_multicast_v4(&[239, 10, 0, 2].into(), &[0; 4].into())).unwrap();
        let listen = |sources: &str, packets| {
            let scratch = Scratch::new();
            let options = format!("{LAYOUT} --source destination --packets {packets}");
            (
                scratch.listen(&format!("{sources} {options} --payload-len 24")),
                scratch,
            )
        };
        let all = listen("udp://239.10.0.0+1:7148 udp://239.10.0.2+37:7148", 40);
        let some = listen("udp://192.0.2.2@239.10.0.1+2:7148", 3);
        let joined = all
            .1
            .shell("ip maddress show dev sim0 | grep -c 'inet  239.10.0.'");
        assert_eq!(joined.stdout, b"40\n");
        all.1.write("in", &payload(0, 24));
        let send = "for n in $(seq 0 39); do rawlane send in udp://239.10.0.$n:7148 --backend socket; done";
        all.1.run(&format!("sim --peer -- sh -c '{send}'")).exits(0);
        for ((running, scratch), groups) in [(all, 40), (some, 3)] {
            running.finish().exits(0).says("using the mlx5 back end");
            scratch.assert_holds("out", &payload(0, 24).repeat(groups));
        }
        assert_eq!(receive_all(&member, 1), [datagram(0, 24)]);
    });
}

#[test]
fn a_capture_gives_the_addresses_of_dst() {
    let groups = list("udp://239.10.0.0+255:7148");
    let mut frames = in_turn(&groups, 600, 24);
    frames.insert(
        300,
        path_to(&list("udp://239.10.1.0:7148")[0]).keyed(300, 30),
    );
    let scratch = with_capture(&pcap(&frames));
    recv(
        &scratch,
        "--dst 239.10.0.0+127:7148,239.10.0.128+127:7148 -o turns",
    )
    .exits(0);
    scratch.assert_holds("turns", &payloads(0..600, 24));
    assert_reports(&scratch.ledger("report.json"), json!({"received": 600}));

    let (frames, file) = rows(&list("udp://[ff15::1]+1:7148+1"), 50, |_, _| true);
    let scratch = with_capture(&pcap(&frames));
    let source = |column: usize| {
        file.chunks(24)
            .skip(column)
            .step_by(4)
            .collect::<Vec<_>>()
            .concat()
    };
    let of_second_group = file
        .chunks(48)
        .skip(1)
        .step_by(2)
        .collect::<Vec<_>>()
        .concat();
    for (options, expected, ids) in [
        ("--dst '[ff15::1]+1:7148+1'", file.clone(), 4),
        ("--dst '[::]:7148+1'", file.clone(), 4),
        (
            "--dst '[::]:7148+1' --sources '[ff15::2]:7148+1'",
            of_second_group,
            2,
        ),
        ("--dst '[ff15::1]:7148+1' --sources 7149", source(1), 1),
        ("--dst '[::]:7148' --sources ff15::2", source(2), 1),
    ] {
        recv(
            &scratch,
            &format!("{options} --source destination --force -o out"),
        )
        .exits(0);
        scratch.assert_holds("out", &expected);
        let report = scratch.ledger("report.json");
        assert_eq!(report["sources"].as_array().unwrap().len(), ids, "{report}");
        assert_read_in_full(&report, 20);
    }
}

#[test]
fn wrong_lists_get_one_message_with_the_fix() {
    in_empty_network(|| {
        let scratch = with_capture(&capture_of_keys(0..4, 8));
        for (arguments, fix) in [
            (
                "udp://239.0.0.0+3:5 udp://239.0.0.3:5",
                "given twice; shorten",
            ),
            ("udp://239.0.0.0:5 'udp://[ff15::1]:5'", "each family"),
            ("udp://239.0.0.0+65535:5", "more than 1024 addresses"),
            ("239.0.0.0:5+1", "does not start with udp://"),
            ("udp://239.0.0.0:5 in.pcap", "give one capture"),
            (
                "udp://0.0.0.0:5 udp://127.0.0.1:6",
                "name one with --interface",
            ),
            ("in.pcap --dst 239.0.0.0:5+2000", "more than 1024 addresses"),
            ("in.pcap --dst 239.0.0.0+1:5", "no packets to 239.0.0.0+1:5"),
            (
                "in.pcap --source destination --source destination",
                "only once",
            ),
        ] {
            let refused = scratch.run(&format!("recv {arguments} {LAYOUT} -o out"));
            refused.exits(2).says(fix);
            assert!(!scratch.path("out").exists());
        }
        let limited = format!("ulimit -n 64; rawlane recv udp://127.0.0.1:5000+99 {LAYOUT} -o out");
        scratch.shell(&limited).exits(1).says("raise `ulimit -n`");
    });
}
