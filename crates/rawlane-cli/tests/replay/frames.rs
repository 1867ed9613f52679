//! A capture's whole frames. The captures are made up here, and the networks have no way out.

use etherparse::PacketBuilder;
use rawlane::frames::{Filter, Receiver};
use rawlane::{Backend, Device};
use serde_json::json;

use super::raw::{frames_in, pcap};
use super::*;

const TO: [u8; 6] = [2, 0, 0, 0, 0, 0x77];

fn udp(port: u16, key: u64) -> Vec<u8> {
    let mut frame = Vec::new();
    let ip = PacketBuilder::ethernet2([2; 6], TO).ipv4([192, 0, 2, 9], [198, 51, 100, 7], 9);
    ip.udp(1234, port)
        .write(&mut frame, &[&key.to_be_bytes()[..], &[5; 30]].concat())
        .unwrap();
    frame
}

fn other(len: usize) -> Vec<u8> {
    [&TO[..], &[2; 6], &[0x88, 0xb5], &vec![7; len - 14]].concat()
}

/// A fragment of the datagram with this id. The first one has the port.
fn fragment(id: u8, port: u16, is_first: bool) -> Vec<u8> {
    let mut frame = udp(port, 0);
    frame[19..22].copy_from_slice(&[id, u8::from(is_first) << 5, u8::from(!is_first) * 5]);
    frame
}

#[test]
fn every_frame_goes_as_it_is_on_either_card_and_counts_go_on_under_right_checksums() {
    for card in ["cx4", "cx7"] {
        in_sim(&format!("--lossless --nic {card}"), || {
            let (scratch, device) = (
                Scratch::new(),
                Device::open("sim0", Backend::Verbs).unwrap(),
            );
            let mut wire = Receiver::builder(&device).build().unwrap();
            wire.join(Filter::destination(TO)).unwrap();
            let round = |key| {
                [
                    udp(1, key),
                    other(60),
                    udp(2, 50 + key / 2),
                    udp(1, key + 1),
                ]
            };
            scratch.write("in", &pcap(&round(0)));
            let timing = if card == "cx7" { "--card-timing" } else { "" };
            scratch
                .run(&format!(
                    "send in eth://sim0 --pace capture --loop 2 {LAYOUT} {timing}"
                ))
                .exits(0);
            let mut seen = Vec::new();
            while seen.len() < 8 {
                let batch = wire.recv_timeout(Duration::from_secs(30)).unwrap().unwrap();
                seen.extend(batch.iter().map(|frame| frame.bytes().to_vec()));
            }
            assert_eq!(seen, [round(0), round(2)].concat());
        });
    }
}

#[test]
fn frames_cross_a_veth_unless_one_of_them_is_too_long() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        scratch.shell(
            "echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
             ip link add near type veth peer name far && ip link set near up && ip link set far up &&
             until ip link show near | grep -q 'state UP'; do sleep 0.02; done",
        ).exits(0);
        let crossed = || {
            let link = scratch.shell("ip -json -statistics link show far").stdout;
            let link: serde_json::Value = serde_json::from_slice(&link).unwrap();
            link[0]["stats64"]["rx"]["bytes"].as_u64().unwrap()
        };
        scratch.write("in", &pcap(&[udp(1, 0), other(1515)]));
        scratch.run("send in eth://near").exits(2).says("mtu 1501");
        assert_eq!(crossed(), 0);

        scratch.write("in", &pcap(&[udp(1, 0), other(1514)]));
        scratch
            .run("send in eth://near --duplicate 1 --report r.json")
            .exits(0);
        assert_reports(
            &scratch.json("r.json"),
            json!({"backend": "xdp", "sent": 4}),
        );
        assert_eq!(crossed(), 2 * (80 + 1514));
    });
}

#[test]
fn one_streams_frames_include_its_fragments() {
    let frames = [
        udp(1, 0),
        other(60),
        udp(2, 0),
        fragment(8, 1, true),
        fragment(9, 2, true),
        fragment(9, 1, false),
        fragment(8, 2, false),
    ];
    let file = std::io::Cursor::new(pcap(&frames));
    let capture = rawlane::Capture::from_reader(file).unwrap();
    let mut capture = capture.destination("198.51.100.7:1".parse().unwrap());
    let chosen: Vec<_> =
        std::iter::from_fn(|| Some(capture.next_frame().unwrap()?.bytes().to_vec())).collect();
    assert_eq!(chosen, [0, 3, 6].map(|nth| frames[nth].clone()));
}

#[test]
fn a_checksum_that_was_left_to_the_card_is_finished_and_a_wrong_one_stays() {
    let with_checksum = |checksum: u16| {
        let mut frame = udp(1, 0);
        frame[40..42].copy_from_slice(&checksum.to_be_bytes());
        frame
    };
    // The sum of the addresses, the protocol and the length.
    let unfinished = (0xc000 + 0x0209 + 0xc633 + 0x6407 + 17 + 46) % 0xffff_u32;
    let scratch = Scratch::new();
    scratch.write(
        "in",
        &pcap(&[unfinished as u16, 0x1234, 0].map(with_checksum)),
    );
    scratch.run("send in out.pcapng --all-streams").exits(0);
    assert_eq!(
        frames_in(&scratch, "out.pcapng"),
        [udp(1, 0), with_checksum(0x1234), with_checksum(0)]
    );
}

#[test]
fn a_capture_without_ethernet_headers_is_refused() {
    let (scratch, mut file) = (Scratch::new(), pcap(&[udp(1, 0)[14..].to_vec()]));
    file[20] = 101;
    scratch.write("in", &file);
    scratch
        .run("send in out.pcapng --all-streams")
        .exits(2)
        .says("udp://ADDR:PORT");
}
