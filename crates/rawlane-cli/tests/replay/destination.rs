//! A capture in place of the network.

use etherparse::{SlicedPacket, TransportSlice};
use serde_json::json;

use super::*;

#[test]
fn packets_have_the_times_of_the_rate_and_nothing_waits() {
    in_empty_network(|| {
        let scratch = Scratch::new();
        scratch.write("in", &payloads(0..3000, 1024));
        let command = format!("send in out.pcapng --rate 3pps --start-at {START} --report r.json");
        scratch.run(&command).exits(0);
        let packets = written(&scratch, "out.pcapng");
        assert_eq!(packets.len(), 3000);
        for (key, (time, packet)) in (0..).zip(packets) {
            assert!(time.abs_diff(key * 1_000_000_000 / 3) <= 1, "{key}: {time}");
            assert_eq!(packet, datagram(key, 1024));
        }
        let expected = json!({"backend": "capture", "sent": 3000, "max_lag": 0.0});
        assert_reports(&scratch.json("r.json"), expected);
    });
}

#[test]
fn frames_have_the_address_and_sound_checksums() {
    let scratch = Scratch::new();
    scratch.write("in", b"abc");
    for (options, address) in [
        ("", "233.252.0.1:5000"),
        ("--dst [2001:db8::9]:7 --vlan 5", "[2001:db8::9]:7"),
    ] {
        scratch
            .run(&format!("send in out.pcapng --force {options}"))
            .exits(0);
        let mut capture = rawlane::Capture::open(scratch.path("out.pcapng")).unwrap();
        let destination = capture.next_packet().unwrap().unwrap().destination();
        assert_eq!(destination.to_string(), address);

        // The file's header and the record's come before the frame.
        let file = scratch.read("out.pcapng");
        let frame = SlicedPacket::from_ethernet(&file[60 + 28..]).unwrap();
        let (Some(TransportSlice::Udp(udp)), Some(net)) = (&frame.transport, &frame.net) else {
            panic!("{frame:?}");
        };
        let (header, payload) = (udp.to_header(), udp.payload());
        let sum = match (net.ipv4_ref(), net.ipv6_ref()) {
            (Some(ip), _) => header.calc_checksum_ipv4(&ip.header().to_header(), payload),
            (_, ip) => header.calc_checksum_ipv6(&ip.unwrap().header().to_header(), payload),
        };
        assert_eq!(header.checksum, sum.unwrap());
        assert_eq!(frame.vlan_ids().len(), usize::from(!options.is_empty()));
    }
}

#[test]
fn the_receiver_finds_the_faults_that_were_written() {
    let scratch = Scratch::new();
    scratch.write("in", &payloads(0..5000, 64));
    let faults = "--drop 1% --reorder 2% --duplicate 1% --seed 7 --payload-len 64";
    scratch
        .run(&format!("send in a.pcapng {faults} --report sent.json"))
        .exits(0);
    scratch
        .run(&format!(
            "recv a.pcapng {LAYOUT} -o out --report report.json"
        ))
        .exits(0);
    let sent = scratch.json("sent.json");
    assert!(sent["dropped"].as_u64().unwrap() > 10);
    assert_reports(
        &scratch.ledger("report.json"),
        json!({
            "received": sent["sent"], "lost": sent["dropped"], "reordered": sent["reordered"],
            "outcomes": {"duplicate": sent["duplicated"]},
        }),
    );
}

#[test]
fn no_file_is_lost_or_left_behind_by_a_mistake() {
    let scratch = Scratch::new();
    scratch.write("in", b"abc");
    scratch.write("old.pcapng", b"old");
    for (arguments, message) in [
        ("in old.pcapng", "add --force"),
        ("old.pcapng old.pcapng --force", "is the input"),
        ("in old.pcapng --force --report old.pcapng", "another file"),
        (
            "in old.pcapng --force --backend socket",
            "without a network",
        ),
        ("in new.pcapng --payload-len 70000", "--payload-len"),
        ("in new.pcapng --start-at 2300-01-01T00:00Z", "2261"),
        ("in new.pcap", "\"new.pcapng\""),
    ] {
        scratch
            .run(&format!("send {arguments}"))
            .exits(2)
            .says(message);
        scratch.assert_holds("old.pcapng", b"old");
        assert!(!scratch.path("new.pcapng").exists());
    }
}

#[test]
fn a_full_disk_fails_the_command() {
    let scratch = Scratch::new();
    scratch.write("in", &payloads(0..10, 1024));
    let script = "ln -s /dev/full full.pcapng; rawlane send in full.pcapng --report r.json";
    scratch.shell(script).exits(1).says("No space left");
    assert_reports(&scratch.json("r.json"), json!({"sent": 0, "failed": 10}));
}

#[test]
fn a_buffer_is_scheduled_and_its_packets_follow_at_the_rate() {
    let scratch = Scratch::new();
    let mut sender = rawlane::Sender::builder()
        .capture_to(std::fs::File::create(scratch.path("out.pcapng")).unwrap())
        .rate(rawlane::Rate::PacketsPerSecond(1e6))
        .connect(format!("udp://{GROUP}").parse().unwrap())
        .unwrap();
    for after in [5, 70_000] {
        let buffer = sender.buffer().unwrap();
        sender
            .schedule(SystemTime::UNIX_EPOCH + Duration::new(START, after))
            .unwrap();
        sender.send(buffer, 2048).unwrap();
    }
    let buffer = sender.buffer().unwrap();
    let times = [9, 9, 30].map(Duration::from_nanos);
    sender.send_packets_at(buffer, &[1, 2, 3], &times).unwrap();
    let times: Vec<_> = written(&scratch, "out.pcapng")
        .iter()
        .map(|packet| packet.0)
        .collect();
    assert_eq!(times, [5, 1005, 70_000, 71_000, 72_000, 72_000, 72_021]);
}
