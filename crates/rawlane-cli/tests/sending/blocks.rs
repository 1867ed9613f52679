//! The block `Sender`, and `rawlane send`.

use std::io::Write;
use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rawlane::{Error, ErrorKind, Layout, Rate, Sender, SenderBuilder};
use serde_json::json;

use crate::common::*;
use crate::rig::*;

const LEN: usize = 101;

fn builder(rig: &Rig) -> SenderBuilder {
    let layout = Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
    Sender::builder()
        .backend(rig.device.backend())
        .layout(layout.payload_len(LEN))
}

fn connect(builder: SenderBuilder, address: &str) -> Result<Sender, Error> {
    builder.connect(format!("udp://{address}").parse().unwrap())
}

fn send(sender: &mut Sender, keys: Range<u64>) -> Result<(), Error> {
    let (mut buffer, bytes) = (sender.buffer().unwrap(), payloads(keys, LEN));
    buffer[..bytes.len()].copy_from_slice(&bytes);
    sender.send(buffer, bytes.len())
}

fn datagrams(keys: Range<u64>) -> Vec<Vec<u8>> {
    keys.map(|key| datagram(key, LEN)).collect()
}

fn counts(sender: &Sender) -> (u64, u64) {
    let report = sender.report();
    assert_eq!(report.payload_bytes, report.sent * LEN as u64);
    (report.sent, report.failed)
}

/// The sender has a device of its own, which looks for news once a millisecond.
fn raise(fault: &str) {
    nic::fault(fault);
    std::thread::sleep(std::time::Duration::from_millis(2));
}

#[test]
fn every_framing_has_right_headers_and_either_kind_of_checksum() {
    on_every_path(|rig| {
        for address in [OWN_V4, OWN_V6] {
            let tagged = builder(rig).vlan(7);
            for (builder, vlan) in [
                (builder(rig), None),
                (tagged.clone(), Some(7)),
                (tagged.software_checksums(), Some(7)),
            ] {
                let mut sender = connect(builder, address).unwrap();
                send(&mut sender, 0..50).unwrap();
                let mut buffer = sender.buffer().unwrap();
                buffer[..5].copy_from_slice(&payload(51, 5));
                sender.send_packets(buffer, &[0, 5]).unwrap();
                let seen = rig.step();
                let wanted = [datagrams(0..50), vec![datagram(50, 0), datagram(51, 5)]];
                assert_eq!(payloads_of(&seen), wanted.concat());
                let first = parse(&seen[0]);
                assert_eq!(
                    (first.vlan, first.destination),
                    (vlan, address.parse().unwrap())
                );
                sender.flush().unwrap();
            }
        }
    });
}

#[test]
fn a_long_stream_allocates_nothing() {
    on_every_path(|rig| {
        let mut sender = connect(builder(rig), OWN_V4).unwrap();
        for first in (0..66_000).step_by(1000) {
            let allocations = nic::allocations_in(|| {
                let buffer = sender.buffer().unwrap();
                sender.send(buffer, 1000 * LEN).unwrap();
            });
            assert_eq!(allocations, 0);
            let keys = rig.step().into_iter().map(|frame| frame[42..50].to_vec());
            assert!(keys.eq((first..first + 1000).map(u64::to_be_bytes)));
        }
    });
}

#[test]
fn failures_are_counted_and_told_and_the_stream_goes_on() {
    on_every_path(|rig| {
        let mut sender = connect(builder(rig), OWN_V4).unwrap();
        nic::fault("send-error:41");
        send(&mut sender, 0..100).unwrap();
        assert_eq!(payloads_of(&rig.step()), datagrams(0..40));
        assert_fails(
            send(&mut sender, 100..200),
            ErrorKind::Reset,
            "60 packets failed",
        );
        assert_eq!(payloads_of(&rig.step()), datagrams(100..200));
        sender.flush().unwrap();
        assert_eq!(counts(&sender), (140, 60));

        send(&mut sender, 200..210).unwrap();
        raise("cq-overrun");
        assert_fails(sender.flush(), ErrorKind::Reset, "overran");
        rig.replace_witness();
        send(&mut sender, 210..220).unwrap();
        raise("link-down");
        assert_fails(send(&mut sender, 220..230), ErrorKind::LinkDown, "sim0");
        assert_eq!(counts(&sender), (140, 90));

        raise("link-up");
        send(&mut sender, 230..240).unwrap();
        assert_eq!(payloads_of(&rig.step()), datagrams(230..240));
        sender.flush().unwrap();
        assert_eq!(counts(&sender), (150, 90));
        let all = [(); 4].map(|()| sender.buffer());
        assert!(all.iter().all(Result::is_ok));
    });
}

#[test]
fn the_card_paces_a_stream_or_refuses() {
    on_every_path(|rig| {
        assert_fails(
            connect(builder(rig).card_pacing(), OWN_V4),
            ErrorKind::InvalidInput,
            "rate()",
        );
        let layout = Layout::rtp().payload_len(8000);
        let paced = builder(rig)
            .layout(layout)
            .rate(Rate::BitsPerSecond(1000.0))
            .card_pacing();
        if rig.card == "cx4" {
            return assert_fails(
                connect(paced, OWN_V4),
                ErrorKind::Unavailable,
                "cannot pace",
            );
        }
        let mut sender = connect(paced, OWN_V4).unwrap();
        let buffer = sender.buffer().unwrap();
        // The second is not due for a minute, and the call does not wait for it.
        sender.send(buffer, 16_000).unwrap();
        assert!(rig.step().len() < 2);
        raise("link-down");
        assert_fails(sender.flush(), ErrorKind::LinkDown, "went down");
        raise("link-up");
    });
}

#[test]
fn the_command_takes_either_back_end_ipv6_vlans_and_card_pacing() {
    in_sim("--lossless", || {
        let scratch = Scratch::new();
        scratch.write("in", &payloads(0..3000, 1024));
        for (stream, backend, pacing) in [
            ("'udp://[ff05::1234]:5000' --vlan 7", "verbs", ""),
            (
                "udp://239.1.2.3:5000 --vlan 9",
                "mlx5",
                "--rate 1G --card-pacing",
            ),
        ] {
            let running = scratch.listen(&format!("{stream} {LAYOUT} --packets 3000 --force"));
            let options = format!("--backend {backend} {pacing} --report sent.json");
            scratch.run(&format!("send in {stream} {options}")).exits(0);
            running.finish().exits(0);
            scratch.assert_holds("out", &payloads(0..3000, 1024));
            let expected = json!({"backend": backend, "sent": 3000, "failed": 0});
            assert_reports(&scratch.json("sent.json"), expected);
        }
        scratch
            .run(&format!("send in udp://{GROUP} --card-pacing"))
            .exits(2)
            .says("--rate");
    });
}

#[test]
fn the_command_fails_when_the_link_or_the_card_goes() {
    in_sim("--loopback", || {
        let (scratch, socket) = (Scratch::new(), UdpSocket::bind(GROUP).unwrap());
        (socket.join_multicast_v4(&Ipv4Addr::new(239, 1, 2, 3), &Ipv4Addr::new(192, 0, 2, 1)))
            .unwrap();
        for (fault, text) in [
            ("link-down", "the link of sim0"),
            ("remove", "has been removed"),
        ] {
            scratch.run("sim --fault link-up").exits(0);
            let mut running = scratch.start(&format!(
                "send - udp://{GROUP} --backend mlx5 --report sent.json"
            ));
            let mut pipe = running.stdin();
            pipe.write_all(&payload(0, 1024)).unwrap();
            assert_eq!(receive_all(&socket, 1), [datagram(0, 1024)]);
            scratch.run(&format!("sim --fault {fault}")).exits(0);
            pipe.write_all(&payload(1, 1024)).unwrap();
            drop(pipe);
            running.finish().exits(1).says(text).says(" failed");
            let report = scratch.json("sent.json");
            let [sent, failed] = ["sent", "failed"].map(|name| report[name].as_u64().unwrap());
            assert!(sent + failed == 2 && failed > 0, "{report}");
        }
    });
}

#[test]
fn a_buffer_in_flight_is_not_given_out_again() {
    on_every_path(|rig| {
        let mut sender = connect(builder(rig), OWN_V4).unwrap();
        // With two of the four kept back, the last one to be freed is the next to be taken.
        let _kept = [sender.buffer().unwrap(), sender.buffer().unwrap()];
        let (mut first, spare) = (sender.buffer().unwrap(), sender.buffer().unwrap());
        first[..LEN].copy_from_slice(&payload(0, LEN));
        drop(spare);
        sender.send(first, LEN).unwrap();
        send(&mut sender, 1..2).unwrap();
        assert_eq!(payloads_of(&rig.step()), datagrams(0..2));
    });
}

#[test]
fn packets_that_a_stalled_card_never_sends_count_as_failed() {
    on_every_path(|rig| {
        let cancel = Arc::new(AtomicBool::new(false));
        let mut sender = connect(builder(rig).cancel_on(Arc::clone(&cancel)), OWN_V4).unwrap();
        send(&mut sender, 0..40).unwrap();
        // The card is not stepped. Cancelling shortens the wait to a second.
        cancel.store(true, Ordering::Relaxed);
        let error = sender.flush().unwrap_err();
        assert!(error.to_string().contains("has sent nothing"), "{error}");
        assert_eq!(counts(&sender), (0, 40));

        cancel.store(false, Ordering::Relaxed);
        send(&mut sender, 40..50).unwrap();
        assert_eq!(payloads_of(&rig.step()), datagrams(40..50));
        sender.flush().unwrap();
        assert_eq!(counts(&sender), (10, 40));
    });
}

#[test]
fn a_short_packets_header_is_right_for_the_next_packet_that_uses_it() {
    on_every_path(|rig| {
        let mut sender = connect(builder(rig), OWN_V4).unwrap();
        for (first, short) in [(0, 5), (1024, LEN), (2048, 0)] {
            let mut buffer = sender.buffer().unwrap();
            buffer[..short].copy_from_slice(&payload(first, short));
            sender.send_packets(buffer, &[short]).unwrap();
            send(&mut sender, first + 1..first + 1024).unwrap();
            let wanted = [
                vec![datagram(first, short)],
                datagrams(first + 1..first + 1024),
            ];
            assert!(payloads_of(&rig.step()) == wanted.concat(), "from {first}");
        }
    });
}

#[test]
fn the_card_reads_the_users_memory_where_it_is_and_both_legs_keep_it_until_then() {
    on_every_path(|rig| {
        let backup: rawlane::Endpoint = format!("udp://{OWN_V6}").parse().unwrap();
        let both = builder(rig).backup(backup, None).dscp(46).source_port(7000);
        let mut sender = connect(both, OWN_V4).unwrap();
        let bytes: Arc<[u8]> = payloads(0..41, LEN).into();
        let memory = sender.register(Arc::clone(&bytes)).unwrap();
        let mut other = connect(builder(rig), OWN_V4).unwrap();
        assert_fails(
            other.send_memory(&memory),
            ErrorKind::InvalidInput,
            "another sender's",
        );
        sender
            .send_memory(&memory.slice(..40 * LEN).unwrap())
            .unwrap();
        drop(memory);
        assert_eq!(Arc::strong_count(&bytes), 2);
        let (v6, v4): (Vec<_>, Vec<_>) =
            rig.step().into_iter().partition(|frame| frame[12] == 0x86);
        assert_eq!(
            [payloads_of(&v4), payloads_of(&v6)],
            [datagrams(0..40), datagrams(0..40)]
        );
        assert_eq!((v4[0][15], &v6[0][14..16]), (0xb8, &[0x6b, 0x80][..]));
        assert_eq!(
            [&v4[0], &v6[0]].map(|frame| parse(frame).source.port()),
            [7000; 2]
        );
        sender.flush().unwrap();
        assert_eq!((counts(&sender), Arc::strong_count(&bytes)), ((80, 0), 1));
    });
}

#[test]
fn one_leg_goes_on_when_the_other_fails() {
    on_every_path(|rig| {
        let backup: rawlane::Endpoint = format!("udp://{OWN_V6}").parse().unwrap();
        let mut sender = connect(builder(rig).backup(backup, None), OWN_V4).unwrap();
        nic::fault("send-error:1");
        send(&mut sender, 0..10).unwrap();
        assert_eq!(payloads_of(&rig.step()), datagrams(0..10));
        sender.flush().unwrap();
        assert_eq!(counts(&sender), (10, 10));
        assert!(
            sender
                .report()
                .warnings
                .concat()
                .contains("the other goes on")
        );
    });
}

#[test]
fn payloads_leave_from_memory_that_the_cpu_cannot_touch() {
    on_every_path(|rig| {
        let gpu = gpu::Gpu::new(40 * LEN);
        gpu.put(gpu.address, &payloads(0..40, LEN));
        let mut sender = connect(builder(rig), OWN_V4).unwrap();
        let memory = sender.register_device_memory(gpu.memory(false)).unwrap();
        sender.send_device_memory(&memory).unwrap();
        assert_eq!(payloads_of(&rig.step()), datagrams(0..40));
        let feed = builder(rig).layout(Layout::preset(rawlane::Format::MoldUdp64));
        for (builder, cause) in [
            (builder(rig).software_checksums(), "checksums"),
            (feed, "cannot read"),
        ] {
            let mut sender = connect(builder, OWN_V4).unwrap();
            let memory = sender.register_device_memory(gpu.memory(false)).unwrap();
            assert_fails(
                sender.send_device_memory(&memory),
                ErrorKind::InvalidInput,
                cause,
            );
        }
    });
}
