//! The frame level, which XDP has and sockets lack.

use std::time::Duration;

use rawlane::frames::{Filter, Receiver, Sender};
use rawlane::{Backend, Buffer, Device, ErrorKind, Lane, Pattern};

use crate::common::{nic, payload};
use crate::network::*;
use crate::traffic::{Path, deal, patterns};

const OURS: u16 = 0x88b5;

fn frame(to: [u8; 6], from: u8, types: &[u16], len: usize) -> Vec<u8> {
    let types = types.iter().flat_map(|word| word.to_be_bytes());
    let header = to.into_iter().chain([2, 0, 0, 0, 0, from]).chain(types);
    header.chain(payload(len as u64, len)).take(len).collect()
}

fn next(receiver: &mut Receiver) -> (Lane, Vec<u8>) {
    let batch = receiver.recv_timeout(HANG).unwrap().unwrap();
    assert_eq!(batch.len(), 1);
    (batch.lane(), batch.iter().next().unwrap().bytes().into())
}

#[test]
fn a_socket_refuses_frames() {
    as_anyone(|_| {
        let (device, kind) = (near(Backend::Socket), ErrorKind::InvalidInput);
        assert_fails(Receiver::builder(&device).build(), kind, "Backend::Xdp");
        assert_fails(
            Sender::<Buffer>::builder(&device).build(),
            kind,
            "Backend::Xdp",
        );
    });
}

#[test]
#[ignore = "XDP needs root"]
fn each_filter_picks_its_frames() {
    as_root(|network| {
        let (cable, udp, other_mac) = (network.cable(), Path::unicast(5000), [2, 0, 0, 0, 0, 7]);
        let mut receiver = Receiver::builder(&near(Backend::Auto)).build().unwrap();
        let tagged_udp = Path {
            vlan: Some(7),
            ..Path::unicast(5002)
        };
        // The vaguer filters first, to show that order does not matter.
        let cases = [
            (Filter::ether_type(0x0800), Path::unicast(5001).keyed(1, 64)),
            (Filter::ether_type(OURS), frame(nic::MAC, 9, &[OURS], 9014)),
            (
                Filter::ether_type(OURS).vlan(7),
                frame(nic::MAC, 9, &[0x8100, 0xe007, OURS], 60),
            ),
            (
                Filter::destination(other_mac),
                frame(other_mac, 9, &[0x88b6], 14),
            ),
            (Filter::udp(udp.endpoint()), udp.keyed(2, 8192)),
            (
                Filter::udp(tagged_udp.endpoint()).vlan(7),
                tagged_udp.keyed(3, 64),
            ),
        ];
        let lanes = cases
            .each_ref()
            .map(|(filter, _)| receiver.join(*filter).unwrap());
        for ((_, sent), lane) in cases.iter().zip(lanes) {
            cable.send(&frame(nic::MAC, 9, &[0x88b6], 100));
            cable.send(sent);
            assert!(next(&mut receiver) == (lane, sent.clone()), "{lane:?}");
        }
        cable.send(&frame(nic::MAC, 9, &[0x8100, 8, OURS], 60));
        assert_eq!(next(&mut receiver).0, lanes[1]);

        assert_fails(
            receiver.join(Filter::all()),
            ErrorKind::Unavailable,
            "sniff",
        );
        assert_fails(
            receiver.join(cases[1].0),
            ErrorKind::InvalidInput,
            "overlaps",
        );
        assert_eq!(receiver.lanes().collect::<Vec<_>>(), lanes);
        drop(receiver);
        assert!(!network.has_filter());
    });
}

#[test]
#[ignore = "XDP needs root"]
fn patterns_limits_and_holding() {
    as_root(|network| {
        let builder = Receiver::builder(&near(Backend::Xdp)).max_frame_len(5000);
        let (mut receiver, cable) = (builder.build().unwrap(), network.cable());
        receiver.join(Filter::ether_type(OURS)).unwrap();
        stay_on_this_core();
        let mut held = Vec::new();
        for pieces in [Vec::new()].into_iter().chain(patterns()) {
            receiver
                .set_pattern(Pattern::new(pieces.clone()).unwrap())
                .unwrap();
            for len in [60, 192, 1500, 5000] {
                let sent = frame(nic::MAC, 9, &[OURS], len);
                cable.send(&frame(nic::MAC, 9, &[OURS], 5001));
                cable.send(&sent);
                let batch = receiver.recv_timeout(HANG).unwrap().unwrap();
                let taken = batch.iter().next().unwrap();
                assert_eq!((batch.len(), taken.wire_len()), (1, len));
                let rest = sent
                    .get(if pieces.is_empty() { 0 } else { 192 }..)
                    .unwrap_or(&[]);
                held.push((taken.hold(), deal(&pieces, &sent), rest.to_vec()));
            }
        }
        for (frame, rows, rest) in &held {
            assert!(frame.bytes() == rest && (0..).map_while(|array| frame.row(array)).eq(rows));
        }
        assert_eq!(receiver.counts().too_long, 12);
        let too_wide = Pattern::new([(0, 5001)]).unwrap();
        assert_fails(
            receiver.set_pattern(too_wide),
            ErrorKind::InvalidInput,
            "pattern",
        );
    });
}

#[test]
fn xdp_sends_frames_as_they_are() {
    as_anyone(|network| {
        let (device, cable) = (near(Backend::Xdp), network.cable());
        let ours = |len| frame([2, 0, 0, 0, 0, 9], 1, &[OURS], len);
        let is_ours = |frame: &[u8]| frame[12..14] == OURS.to_be_bytes();
        let mut sender = Sender::builder(&device).build().unwrap();
        stay_on_this_core();
        // Enough to go round the memory several times.
        for len in [14, 60, 4096, 4097, 9014].into_iter().cycle().take(2000) {
            sender
                .send(&mut vec![device.register(ours(len)).unwrap()])
                .unwrap();
            sender.flush(HANG, |_, result| result.unwrap()).unwrap();
            assert!(cable.next(is_ours) == ours(len));
        }
        // An array moves with its packet, so it has to be copied at once.
        let mut inline = Sender::<[u8; 70]>::builder(&device).build().unwrap();
        inline
            .send_inline(&mut vec![ours(70).try_into().unwrap()])
            .unwrap();
        inline.flush(HANG, |_, result| result.unwrap()).unwrap();
        assert_eq!(cable.next(is_ours), ours(70));

        let long = device.register(ours(9015)).unwrap();
        assert_fails(sender.send(&mut vec![long]), ErrorKind::InvalidInput, "MTU");
        let checksums = Sender::<Buffer>::builder(&device).fill_checksums().build();
        assert_fails(checksums, ErrorKind::Unavailable, "checksums");
    });
}

#[test]
fn frames_that_the_driver_keeps_dropping_fail() {
    as_anyone(|network| {
        network.far_shell("ip link set far mtu 1500");
        let device = near(Backend::Xdp);
        let mut sender = Sender::builder(&device).build().unwrap();
        let ours = |len| {
            vec![
                device
                    .register(frame([2, 0, 0, 0, 0, 9], 1, &[OURS], len))
                    .unwrap(),
            ]
        };
        sender.send(&mut ours(3000)).unwrap();
        let flushed = sender.flush(HANG, |_, result| assert!(result.is_err()));
        assert_fails(flushed, ErrorKind::Io, "keeps dropping");
        sender.send(&mut ours(1000)).unwrap();
        sender.flush(HANG, |_, result| result.unwrap()).unwrap();
    });
}

#[test]
#[ignore = "XDP needs root"]
fn one_process_sends_and_receives_on_an_interface() {
    as_root(|network| {
        let open = |name| {
            let device = Device::open(name, Backend::Xdp).unwrap();
            let sender = Sender::builder(&device).build().unwrap();
            let mut receiver = Receiver::builder(&Device::open(name, Backend::Xdp).unwrap())
                .build()
                .unwrap();
            receiver.join(Filter::ether_type(OURS)).unwrap();
            (device, sender, receiver)
        };
        let mut ends = [open("near"), network.far(|| open("far"))];
        for len in [60, 9000, 1500, 61] {
            let ([(device, sender, own), (_, _, receiver)], sent) =
                (&mut ends, frame([0xff; 6], 5, &[OURS], len));
            sender
                .send(&mut vec![device.register(sent.clone()).unwrap()])
                .unwrap();
            sender.flush(HANG, |_, result| result.unwrap()).unwrap();
            assert!(
                next(receiver).1 == sent && own.recv_timeout(Duration::ZERO).unwrap().is_none()
            );
            ends.reverse();
        }
    });
}
