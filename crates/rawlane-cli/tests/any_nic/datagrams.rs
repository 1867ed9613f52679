//! Receiving at the datagram level.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use rawlane::datagrams::{Datagram, Receiver};
use rawlane::{Backend, ErrorKind, Lane};

use crate::common::{datagram, nic, payloads, wait_until};
use crate::network::*;
use crate::traffic::{Path, Quirk};

on_both!(
    each_lane_gets_its_own_with_sender_and_time,
    merged_datagrams_come_apart_and_can_be_held,
    leaving_purges_one_lane_only,
    one_sender_of_a_group_can_be_chosen,
    senders_are_spread_over_receivers,
    a_runtime_is_woken,
    receiving_allocates_nothing,
);

/// Waits for so many datagrams.
fn take<T>(
    receiver: &mut Receiver,
    count: usize,
    mut each: impl FnMut(Lane, Datagram) -> T,
) -> Vec<T> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let batch = receiver.recv_timeout(HANG).unwrap().unwrap();
        taken.extend(batch.iter().map(|datagram| each(batch.lane(), datagram)));
    }
    taken
}

fn keys(receiver: &mut Receiver, count: usize) -> Vec<u64> {
    take(receiver, count, |_, datagram| key_of(datagram.payload()))
}

fn joined(backend: Backend) -> Receiver {
    let mut receiver = Receiver::builder(&near(backend)).build().unwrap();
    receiver.join(UNICAST.parse().unwrap()).unwrap();
    receiver
}

fn each_lane_gets_its_own_with_sender_and_time(network: &Network, backend: Backend) {
    let mut receiver = Receiver::builder(&near(backend))
        .timestamps(true)
        .build()
        .unwrap();
    let paths = [
        Path::unicast(5000),
        Path::new("192.0.2.8:99", "239.1.2.3:5000"),
        Path::new("192.0.2.8:99", "239.1.2.4:5000"),
        Path::new("[2001:db8::9]:1234", "[2001:db8::1]:5000"),
        Path::new("[fe80::9]:1234", "[ff15::1]:5000"),
    ];
    let lanes = paths.map(|path| receiver.join(path.endpoint()).unwrap());
    let cable = network.cable();
    // The kernel takes a moment to start stamping. XDP stamps only when it reads.
    wait_until("a stamp is older than its reading", || {
        cable.send(&paths[0].keyed(0, 0));
        std::thread::sleep(Duration::from_millis(5));
        let before_reading = SystemTime::now();
        take(&mut receiver, 1, |_, datagram| {
            datagram.timestamp().unwrap()
        })[0]
            < before_reading
            || backend == Backend::Xdp
    });
    for (path, lane) in paths.into_iter().zip(lanes) {
        for len in [0, 1, 64, 1024, 3800, 8192, 8952] {
            let (payload, before) = (payloads([len as u64], len), SystemTime::now());
            cable.send(&path.frame(&payload, Quirk::None));
            take(&mut receiver, 1, |on, datagram| {
                assert_eq!((on, datagram.source()), (lane, path.source));
                assert!(datagram.payload() == payload);
                let time = datagram.timestamp().unwrap();
                assert!(time >= before && time <= SystemTime::now());
            });
        }
    }
}

fn merged_datagrams_come_apart_and_can_be_held(network: &Network, backend: Backend) {
    let mut receiver = joined(backend);
    let builder = rawlane::Sender::builder()
        .backend(Backend::Socket)
        .layout(layout().payload_len(100));
    let mut sender = network.far(|| builder.connect(UNICAST.parse().unwrap()).unwrap());
    stay_on_this_core();
    let mut held = Vec::new();
    for round in 0..12 {
        let mut buffer = sender.buffer().unwrap();
        buffer[..15_000].copy_from_slice(&payloads(150 * round..150 * (round + 1), 100));
        sender.send(buffer, 14_933).unwrap();
        held.extend(take(&mut receiver, 150, |_, datagram| datagram.hold()));
    }
    for (key, held) in (0..).zip(&held) {
        let len = if key % 150 == 149 { 33 } else { 100 };
        assert_eq!(held.payload(), &datagram(key, 100)[..8 + len]);
    }
    assert_eq!(receiver.counts().delivered, 1800);
}

fn leaving_purges_one_lane_only(network: &Network, backend: Backend) {
    let device = near(backend);
    let mut receiver = Receiver::builder(&device).ring(2048).build().unwrap();
    let (cable, kept, left) = (network.cable(), Path::unicast(5000), Path::unicast(5002));
    receiver.join(kept.endpoint()).unwrap();
    stay_on_this_core();
    for round in 1..=3 {
        let lane = receiver.join(left.endpoint()).unwrap();
        (0..20).for_each(|key| cable.send(&left.keyed(key, 1024)));
        (0..3).for_each(|key| cable.send(&kept.keyed(key, 1024)));
        // Behind them in the same queue.
        let marker = UdpSocket::bind("192.0.2.1:5004").unwrap();
        cable.send(&Path::unicast(5004).keyed(0, 1));
        crate::common::receive_all(&marker, 1);
        receiver.leave(lane).unwrap();
        assert_fails(
            receiver.leave(lane),
            ErrorKind::InvalidInput,
            "has been left",
        );
        assert_eq!(keys(&mut receiver, 3), [0, 1, 2]);
        assert_eq!(
            (receiver.counts().purged, device.host_drops()),
            (20 * round, Some(0))
        );
    }
    UdpSocket::bind("192.0.2.1:5002").unwrap();
}

fn one_sender_of_a_group_can_be_chosen(network: &Network, backend: Backend) {
    let cable = network.cable();
    for (senders, group) in [
        (
            ["192.0.2.7:1", "192.0.2.8:1", "192.0.2.9:1"],
            "232.1.2.3:5000",
        ),
        (
            ["[2001:db8::7]:1", "[2001:db8::8]:1", "[2001:db8::9]:1"],
            "[ff35::1]:5000",
        ),
    ] {
        let mut receiver = Receiver::builder(&near(backend)).build().unwrap();
        let paths = senders.map(|sender| Path::new(sender, group));
        let lanes = [1, 2].map(|index| receiver.join(paths[index].source_specific()).unwrap());
        (0..3).for_each(|key| cable.send(&paths[key as usize].keyed(key, 64)));
        let mut taken = take(&mut receiver, 2, |lane, datagram| {
            (key_of(datagram.payload()), lane)
        });
        taken.sort_by_key(|&(key, _)| key);
        assert_eq!(taken, [(1, lanes[0]), (2, lanes[1])]);
        assert!(receiver.recv_timeout(Duration::ZERO).unwrap().is_none());
    }
}

fn senders_are_spread_over_receivers(network: &Network, backend: Backend) {
    let cable = network.cable();
    for (sender, destination) in [
        ("192.0.2.9", "192.0.2.1:5000"),
        ("192.0.2.9", "239.1.2.3:5000"),
        ("[2001:db8::9]", "[ff15::1]:5000"),
    ] {
        let path = |port: u64| Path::new(&format!("{sender}:{}", 1000 + port), destination);
        let spread = Receiver::builder(&near(backend)).spread(path(0).endpoint(), 3);
        let mut receivers = spread.unwrap();
        (0..120).for_each(|key| cable.send(&path(key % 60).keyed(key, 64)));
        let mut owners = BTreeMap::<SocketAddr, Vec<usize>>::new();
        wait_until("all have come", || {
            for (index, receiver) in receivers.iter_mut().enumerate() {
                while let Some(batch) = receiver.recv_timeout(Duration::ZERO).unwrap() {
                    batch
                        .iter()
                        .for_each(|one| owners.entry(one.source()).or_default().push(index));
                }
            }
            owners.values().map(Vec::len).sum::<usize>() >= 120
        });
        assert!(
            owners
                .values()
                .all(|two| two.len() == 2 && two[0] == two[1]),
            "{owners:?}"
        );
        assert!(
            receivers
                .iter()
                .all(|receiver| receiver.counts().delivered > 0),
            "{owners:?}"
        );
    }
}

fn a_runtime_is_woken(network: &Network, backend: Backend) {
    let (mut receiver, cable) = (joined(backend), network.cable());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(async {
        let descriptor = receiver.as_fd().try_clone_to_owned().unwrap();
        // SAFETY: it owns the descriptor, which nothing else closes or replaces.
        #[allow(unsafe_code)]
        let descriptor = unsafe { tokio::io::unix::AsyncFd::register(descriptor) }.unwrap();
        for key in 0..5 {
            assert!(
                receiver.recv_timeout(Duration::ZERO).unwrap().is_none() && receiver.arm().unwrap()
            );
            cable.send(&Path::unicast(5000).keyed(key, 64));
            let woken = tokio::time::timeout(HANG, descriptor.readable()).await;
            woken.unwrap().unwrap().clear_ready();
            assert_eq!(keys(&mut receiver, 1), [key]);
        }
    });
}

/// More packets than XDP's memory holds, so that each chunk has to come back.
fn receiving_allocates_nothing(network: &Network, backend: Backend) {
    let (mut receiver, cable) = (joined(backend), network.cable());
    let frames = [64, 8192].map(|len| Path::unicast(5000).keyed(7, len));
    stay_on_this_core();
    let allocations = nic::allocations_in(|| {
        for _ in 0..1500 {
            frames
                .iter()
                .cycle()
                .take(8)
                .for_each(|frame| cable.send(frame));
            let mut left = 8;
            while left > 0 {
                left -= receiver.recv_timeout(HANG).unwrap().unwrap().len();
            }
        }
    });
    assert_eq!(allocations, 0);
}
