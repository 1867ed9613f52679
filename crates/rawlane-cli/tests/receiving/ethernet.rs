//! Streams of raw Ethernet on a card.

use std::time::Duration;

use rawlane::{Layout, Receiver, SourceField};
use serde_json::json;

use crate::common::raw::{self, LISTENER, LOCAL, TALKER};
use crate::common::*;

const PACKETS: u64 = 1500;

/// Only the first frames are copied, while the receiver learns what they are like.
#[track_caller]
fn assert_in_place(scratch: &Scratch, backend: &str, packets: u64) {
    let report = scratch.ledger("report.json");
    let expected =
        json!({"backend": backend, "lost": 0, "unplaced": 0, "outcomes": {"placed": packets}});
    assert_reports(&report, expected);
    assert!(report["copied"].as_u64().unwrap() < packets / 2, "{report}");
}

#[test]
fn a_stream_is_written_in_place_with_or_without_a_tag() {
    in_sim("--lossless --strict", || {
        let sized = format!("{LAYOUT} --payload-len 256");
        for (backend, address, layout, tag) in [
            ("mlx5", "sim0/0x88B5", LAYOUT, ""),
            ("mlx5", "sim0/0x88B5", &*sized, "--vlan 7"),
            ("mlx5", "sim0", "--format ecpri", "--vlan 7"),
            (
                "verbs",
                "sim0/0x22F0/91:e0:f0:00:fe:00",
                "--format avtp",
                "--vlan 2",
            ),
        ] {
            let (scratch, to) = (
                Scratch::new(),
                format!("eth://{address} --backend {backend} {layout}"),
            );
            scratch.write("in", &payloads(0..PACKETS, 256));
            let receiver =
                scratch.listen(&format!("{to} --ring 64 --window 64 --packets {PACKETS}"));
            let to = to.trim_end_matches(" --payload-len 256");
            // Slots that were made before a tag showed are replaced, and a thread registers those.
            let pace = if layout == sized {
                "--rate 400pps"
            } else {
                "--pace none"
            };
            let send = format!("send in {to} {tag} --payload-len 256 {pace}");
            scratch.run(&send).exits(0);
            receiver.finish().exits(0);
            scratch.assert_holds("out", &scratch.read("in"));
            assert_in_place(&scratch, backend, PACKETS);
        }
    });
}

#[test]
fn frames_with_another_tag_or_length_are_placed_and_a_stray_is_kept_whole() {
    in_sim("--lossless --strict", || {
        let scratch = Scratch::new();
        let len = |key| if key == 150 { 96 } else { 100 };
        // The untagged frame is as long as the others, and the short one as long as untagged ones.
        let of_key = |key| raw::usual((key != 100).then_some(7), LOCAL, &datagram(key, len(key)));
        let mut frames = Vec::from_iter((0..200).map(of_key));
        let stray = raw::usual(None, LOCAL, &datagram(120, 104));
        frames.insert(120, stray.clone());
        frames.insert(50, raw::usual(Some(7), LOCAL + 1, &datagram(50, 100)));
        scratch.write("in", &raw::pcap(&frames));
        let options = format!("{LAYOUT} --payload-len 100 --packets 200");
        let receiver = scratch.listen(&format!("eth://sim0/0x88B5 --vlan 7 {options}"));
        let mut any_tag = scratch.start(&format!("recv eth://sim0/0x88B5 {options} -o any"));
        any_tag.wait_for_line("listening");
        scratch.run("send in eth://sim0").exits(0);
        any_tag.finish().exits(0);
        let mut expected = payloads(0..200, 100);
        expected[15_000..15_100].copy_from_slice(&[&payload(150, 96)[..], &[0; 4]].concat());
        scratch.assert_holds("any", &expected);
        assert_eq!(raw::frames_in(&scratch, "any.unplaced.pcapng"), [stray]);

        receiver.signal("INT");
        receiver.finish().exits(0);
        expected[10_000..10_100].fill(0);
        scratch.assert_holds("out", &expected);
        assert_reports(
            &scratch.ledger("report.json"),
            json!({"received": 199, "lost": 1}),
        );
    });
}

#[test]
fn frames_with_two_tags_or_a_service_tag_are_taken() {
    in_sim("--lossless --strict", || {
        for backend in ["mlx5", "verbs"] {
            let scratch = Scratch::new();
            scratch.write("in", &raw::pcap(&raw::with_other_tags(400, 100)));
            let options = format!("{LAYOUT} --backend {backend} --ring 64 --packets 400");
            let receiver = scratch.listen(&format!("eth://sim0/0x88B5 {options}"));
            scratch.run("send in eth://sim0").exits(0);
            receiver.finish().exits(0);
            scratch.assert_holds("out", &payloads(0..400, 100));
        }
    });
}

#[test]
fn each_sender_gets_a_queue_of_its_own_by_its_mac_address() {
    in_sim("--strict", || {
        let layout = Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
        let builder = Receiver::builder(layout.source(SourceField::Sender)).window(64);
        let address = "eth://sim0/0x88B5/91:e0:f0:00:fe:00".parse().unwrap();
        let mut receiver = builder.ring(256).listen(address).unwrap();
        let (mut bytes, mut keys) = (Vec::new(), 0);
        // The queues are made on a thread, so the stream goes on until they are in use.
        wait_until("frames are written in place", || {
            for key in keys..keys + 8 {
                for from in [TALKER, [2, 0, 0, 0, 0, 0x0b]] {
                    nic::inject(&raw::frame(
                        [LISTENER, from],
                        Some(7),
                        LOCAL,
                        &datagram(key, 128),
                    ));
                }
            }
            keys += 8;
            while let Some(block) = receiver.recv_timeout(Duration::ZERO).unwrap() {
                block.write_to(&mut bytes).unwrap();
            }
            let report = receiver.report();
            report.outcomes.placed > report.copied + 200 && report.hit_rate > 0.1
        });
        receiver.stop();
        while let Some(block) = receiver.recv().unwrap() {
            block.write_to(&mut bytes).unwrap();
        }
        assert!(bytes == payloads((0..keys).flat_map(|key| [key; 2]), 128));
        let ids = Vec::from_iter(receiver.report().sources.iter().map(|one| &*one.id));
        assert_eq!(ids, ["02:00:00:00:00:0a", "02:00:00:00:00:0b"]);
    });
}

#[test]
fn a_carrier_that_begins_again_after_a_silence_makes_no_other_late() {
    in_sim("--lossless --strict", || {
        let scratch = Scratch::new();
        let of = |pc_id, key| raw::usual(None, 0xaefe, &raw::ecpri(0, pc_id, key, &[pc_id; 64]));
        let of_row = |row: u64| {
            let key = row + 100 * u64::from(row >= 400);
            let own = (!(300..400).contains(&row)).then(|| of(1, key));
            [of(0, row)].into_iter().chain(own)
        };
        scratch.write("in", &raw::pcap(&Vec::from_iter((0..900).flat_map(of_row))));
        let receiver = scratch.listen("eth://sim0 --format ecpri --flush-after 60s");
        scratch.run("send in eth://sim0 --pace none").exits(0);
        receiver.signal("INT");
        receiver.finish().exits(0);
        let report = scratch.ledger("report.json");
        assert_reports(&report["sources"][0], json!({"placed": 900}));
        assert!(report["unplaced"].as_u64().unwrap() <= 128, "{report}");
    });
}

#[test]
fn a_whole_interface_is_recorded_in_both_directions_and_the_kernel_keeps_its_traffic() {
    at_peer(|| {
        let socket = std::net::UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.send_to(b"question", "192.0.2.1:5000").unwrap();
        assert_eq!(receive_all(&socket, 1), [b"answer"]);
    });
    in_sim("--lossless --strict", || {
        let (scratch, socket) = (
            Scratch::new(),
            std::net::UdpSocket::bind("0.0.0.0:5000").unwrap(),
        );
        let mut recorder = scratch.start("recv eth://sim0 -o all.pcapng --report report.json");
        recorder.wait_for_line("listening");
        let peer = scratch.start_peer();
        socket
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let (_, asker) = socket.recv_from(&mut [0; 16]).unwrap();
        socket.send_to(b"answer", asker).unwrap();
        peer.finish().exits(0);
        recorder.signal("INT");
        recorder.finish().exits(0);
        let frames = raw::frames_in(&scratch, "all.pcapng");
        for word in [&b"question"[..], b"answer"] {
            let has_word = |frame: &&Vec<u8>| frame[42..].starts_with(word);
            assert_eq!(frames.iter().filter(has_word).count(), 1);
        }
        let expected = json!({"backend": "mlx5", "received": frames.len(), "unplaced": 0});
        assert_reports(&scratch.ledger("report.json"), expected);
    });
}

#[test]
fn frames_shorter_than_a_card_must_inline_are_padded() {
    in_sim("--lossless --strict --nic cx4", || {
        let scratch = Scratch::new();
        scratch.write("in", &payload(0, 201));
        let receiver = scratch.listen("eth://sim0/0x88B5 --unkeyed --packets 3");
        scratch
            .run("send in eth://sim0/0x88B5 --unkeyed --payload-len 100")
            .exits(0);
        receiver.finish().exits(0);
        scratch.assert_holds("out", &[&payload(0, 201)[..], &[0; 45]].concat());
    });
}
