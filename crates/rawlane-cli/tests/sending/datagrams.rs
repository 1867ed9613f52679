//! `datagrams::Sender`.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use rawlane::datagrams::Sender;
use rawlane::{Backend, Buffer, Device, ErrorKind, Gather};

use crate::common::*;
use crate::rig::*;

#[test]
fn headers_are_right_for_every_framing_and_either_kind_of_checksum() {
    on_every_path(|rig| {
        let mut pool = rig.device.pool(32, 9000).unwrap();
        for (vlan, in_software) in [
            (None, false),
            (None, true),
            (Some(7), false),
            (Some(4094), true),
        ] {
            let mut builder = Sender::builder(&rig.device).ttl(9);
            builder = vlan
                .into_iter()
                .fold(builder, |builder, id| builder.vlan(id));
            builder = if in_software {
                builder.software_checksums()
            } else {
                builder
            };
            let mut sender = builder.build().unwrap();
            for (address, longest) in [(OWN_V4, 8972), (OWN_V6, 8952)] {
                let to = sender.resolve(address.parse().unwrap()).unwrap();
                assert_eq!(to.max_payload_len(), longest);
                let mut packet = |lens: &[usize]| {
                    Many(
                        lens.iter()
                            .map(|&len| buffer_of(&mut pool, &payload(1, len)))
                            .collect(),
                    )
                };
                let refused = sender.send(&mut vec![packet(&[longest, 1])], &to);
                assert_fails(refused, ErrorKind::InvalidInput, "MTU");
                let refused = sender.send(&mut vec![packet(&[1; 5])], &to);
                assert_fails(refused, ErrorKind::InvalidInput, "more than 4 pieces");

                let shapes = [&[][..], &[0], &[1], &[3, 0, 5, 1, 1000], &[longest]];
                sender.send(&mut shapes.map(packet).into(), &to).unwrap();
                let wanted = shapes.map(|lens| Udp {
                    vlan,
                    ttl: 9,
                    source: to.source(),
                    destination: address.parse().unwrap(),
                    payload: lens.iter().flat_map(|&len| payload(1, len)).collect(),
                });
                assert_eq!(
                    rig.step()
                        .iter()
                        .map(|frame| parse(frame))
                        .collect::<Vec<_>>(),
                    wanted
                );
                assert_eq!(sender.reap(|_, outcome| outcome.unwrap()).unwrap(), 5);
            }
        }
    });
}

#[test]
fn one_burst_goes_to_several_destinations_without_allocating() {
    on_every_path(|rig| {
        let mut sender = Sender::builder(&rig.device).depth(100).build().unwrap();
        let addresses = [OWN_V4, OWN_V6, "192.0.2.1:6000"];
        let all = addresses.map(|address| sender.resolve(address.parse().unwrap()).unwrap());
        assert_eq!(all[0].source(), all[2].source());
        let mut pool = rig.device.pool(100, 1).unwrap();
        // Often enough to use every header slot again for another destination.
        for _ in 0..4 {
            let mut burst: Vec<_> = (0..100)
                .map(|number| buffer_of(&mut pool, &[number]))
                .collect();
            let choose = |payload: &Buffer| &all[usize::from(payload[0] % 3)];
            let send = || assert_eq!(sender.send_each(&mut burst, choose).unwrap(), 100);
            assert_eq!(nic::allocations_in(send), 0);
            let seen = rig.step().into_iter().map(|frame| parse(&frame));
            let wanted =
                (0..100).map(|number| (all[usize::from(number % 3)].address(), 64, vec![number]));
            assert!(
                seen.map(|udp| (udp.destination, udp.ttl, udp.payload))
                    .eq(wanted)
            );
            sender.reap(|_, outcome| outcome.unwrap()).unwrap();
        }
    });
}

#[test]
fn bursts_of_mixed_lengths_get_their_own_headers_wherever_the_slots_wrap() {
    on_every_path(|rig| {
        let mut sender = Sender::builder(&rig.device).depth(128).build().unwrap();
        let both = [OWN_V4, OWN_V6].map(|to| sender.resolve(to.parse().unwrap()).unwrap());
        let mut pool = rig.device.pool(128, 300).unwrap();
        for (round, count) in [100, 100, 1, 128, 65, 7, 111, 128].into_iter().enumerate() {
            // One burst has an empty payload, and so is not of the usual kind.
            let len = |nth: usize| nth * 37 % 299 + usize::from(round != 6);
            let wanted: Vec<_> = (0..count).map(|nth| vec![nth as u8; len(nth)]).collect();
            let mut burst: Vec<_> = wanted
                .iter()
                .map(|bytes| buffer_of(&mut pool, bytes))
                .collect();
            let to = &both[round % 2];
            let send = || assert_eq!(sender.send(&mut burst, to).unwrap(), count);
            assert_eq!(nic::allocations_in(send), 0);
            let seen = rig.step().into_iter().map(|frame| parse(&frame));
            let wanted = wanted.into_iter().map(|payload| (to.address(), payload));
            assert!(seen.map(|udp| (udp.destination, udp.payload)).eq(wanted));
            assert_eq!(sender.reap(|_, outcome| outcome.unwrap()).unwrap(), count);
        }
    });
}

/// Sends three datagrams to each address, from each back end.
fn send_to(addresses: &[&str]) {
    for backend in BACKENDS {
        let device = Device::open("sim0", backend).unwrap();
        let mut sender = Sender::builder(&device).build().unwrap();
        let (mut keys, body) = (
            device.pool(3, 8).unwrap(),
            device.register(payload(0, 900)).unwrap(),
        );
        for address in addresses {
            let to = sender.resolve(address.parse().unwrap()).unwrap();
            let packet = |key: u64| Gather(buffer_of(&mut keys, &key.to_be_bytes()), body.clone());
            sender.send(&mut (0..3).map(packet).collect(), &to).unwrap();
            sender
                .flush(Duration::from_secs(60), |_, outcome| outcome.unwrap())
                .unwrap();
        }
    }
}

fn assert_hears(socket: &UdpSocket) {
    let wanted =
        [0, 1, 2, 0, 1, 2].map(|key: u64| [&key.to_be_bytes()[..], &payload(0, 900)].concat());
    assert_eq!(receive_all(socket, 6), wanted);
}

#[test]
fn kernel_sockets_hear_groups() {
    for card in CARDS {
        in_sim(&format!("--loopback --nic {card}"), || {
            let v4 = UdpSocket::bind(GROUP).unwrap();
            v4.join_multicast_v4(&Ipv4Addr::new(239, 1, 2, 3), &Ipv4Addr::new(192, 0, 2, 1))
                .unwrap();
            let v6 = UdpSocket::bind("[::]:5001").unwrap();
            v6.join_multicast_v6(&"ff05::1234".parse().unwrap(), 0)
                .unwrap();
            send_to(&[GROUP, "[ff05::1234]:5001"]);
            [v4, v6].iter().for_each(assert_hears);
        });
    }
}

#[test]
fn a_neighbour_is_resolved() {
    const PEER: [&str; 2] = ["192.0.2.2:5000", "[2001:db8::2]:5000"];
    at_peer(|| {
        let sockets = PEER.map(|address| UdpSocket::bind(address).unwrap());
        eprintln!("bound");
        sockets.iter().for_each(assert_hears);
    });
    in_sim("", || {
        let scratch = Scratch::new();
        let mut peer = scratch.start_peer();
        peer.wait_for_line("bound");
        send_to(&PEER);
        peer.finish().exits(0);
    });
}

#[test]
fn impossible_destinations_are_refused() {
    in_manual_sim("", || {
        let builder = Sender::<Buffer>::builder(&Device::open("sim0", Backend::Auto).unwrap());
        assert_fails(
            builder.clone().vlan(4095).build(),
            ErrorKind::InvalidInput,
            "no VLAN 4095",
        );
        let mut sender = builder.build().unwrap();
        for (address, text) in [
            ("192.0.2.1:0", "port 0"),
            ("0.0.0.0:5000", "name the receiver"),
        ] {
            assert_fails(
                sender.resolve(address.parse().unwrap()),
                ErrorKind::InvalidInput,
                text,
            );
        }
    });
}
