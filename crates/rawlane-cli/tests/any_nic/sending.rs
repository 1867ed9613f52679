//! Sending datagrams and blocks, to the kernel's own sockets. Neither back end needs root for it.

use std::net::UdpSocket;
use std::time::Duration;

use rawlane::datagrams::Sender;
use rawlane::{Backend, Buffer, ErrorKind, Gather, Memory, SendFailure};

use crate::common::{datagram, nic, payload, payloads, receive_all, wait_until};
use crate::network::*;

const FAR: &str = "192.0.2.9:5000";

fn with_each(test: impl Fn(&Network, Backend)) {
    as_anyone(|network| {
        stay_on_this_core();
        for backend in [Backend::Socket, Backend::Xdp] {
            println!("{backend:?}");
            test(network, backend);
        }
    });
}

fn far_socket(network: &Network, address: &str) -> UdpSocket {
    network.far(|| UdpSocket::bind(address).unwrap())
}

/// Only runs of one length to one address may be merged, and each may end in a shorter one.
#[test]
fn a_burst_keeps_its_lengths_destinations_and_order() {
    with_each(|network, backend| {
        let addresses = [FAR, "192.0.2.9:5002", "[2001:db8::9]:5000"];
        let sockets = addresses.map(|address| far_socket(network, address));
        let device = near(backend);
        let mut sender = Sender::builder(&device).build().unwrap();
        let destinations =
            addresses.map(|address| sender.resolve(address.parse().unwrap()).unwrap());
        let memory = device.register(payload(1, 10_000)).unwrap();
        let lens = [100, 100, 100, 40, 40, 100, 0, 0, 100, 101, 8952, 8952, 1];
        let targets = [0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 2, 2, 2, 0, 1, 1];
        let plan = lens.into_iter().cycle().zip(targets.into_iter().cycle());
        let plan: Vec<_> = plan.take(60).chain([(10, 0); 70]).enumerate().collect();
        let piece = |start: usize, len: usize| memory.slice(start..start + len).unwrap();
        let packet = |&(at, (len, _)): &(usize, (usize, usize))| {
            Gather(piece(at, len / 3), piece(at + len / 3, len - len / 3))
        };
        let mut burst: Vec<Gather<Memory, Memory>> = plan.iter().map(packet).collect();
        let mut order = plan.iter().map(|&(_, (_, target))| &destinations[target]);
        assert_eq!(
            sender
                .send_each(&mut burst, |_| order.next().unwrap())
                .unwrap(),
            130
        );
        sender.flush(HANG, |_, result| result.unwrap()).unwrap();
        for (index, socket) in sockets.iter().enumerate() {
            let ours = plan.iter().filter(|&&(_, (_, target))| target == index);
            let expected: Vec<_> = ours
                .map(|&(at, (len, _))| memory[at..at + len].to_vec())
                .collect();
            socket.set_read_timeout(Some(HANG)).unwrap();
            assert_eq!(
                socket.peek_from(&mut []).unwrap().1,
                destinations[index].source()
            );
            assert!(receive_all(socket, expected.len()) == expected);
        }
    });
}

#[test]
fn what_a_card_would_refuse_is_refused() {
    with_each(|_, backend| {
        let device = near(backend);
        let mut sender = Sender::<Vec<u8>>::builder(&device).build().unwrap();
        let to = sender.resolve(FAR.parse().unwrap()).unwrap();
        assert_eq!(to.max_payload_len(), 8972);
        assert_fails(
            sender.send(&mut vec![vec![0; 8]], &to),
            ErrorKind::InvalidInput,
            "registered",
        );
        let mut sender = Sender::builder(&device).build().unwrap();
        let long = device.register(vec![0; 8973]).unwrap();
        assert_fails(
            sender.send(&mut vec![long], &to),
            ErrorKind::InvalidInput,
            "MTU",
        );
        let paced = Sender::<Buffer>::builder(&device)
            .rate_limit(1_000_000)
            .build();
        assert_fails(paced, ErrorKind::Unavailable, "ConnectX");
    });
}

#[test]
fn the_time_to_live_is_set() {
    with_each(|network, backend| {
        for (to, ttl, expected) in [
            (FAR, None, 64),
            (FAR, Some(5), 5),
            ("239.1.2.3:5000", None, 1),
            ("[ff15::1]:5000", Some(7), 7),
        ] {
            let (device, cable) = (near(backend), network.cable());
            let builder = ttl
                .into_iter()
                .fold(Sender::builder(&device), |builder, ttl| builder.ttl(ttl));
            let mut sender = builder.build().unwrap();
            let destination = sender.resolve(to.parse().unwrap()).unwrap();
            sender
                .send(
                    &mut vec![device.register(*b"marker").unwrap()],
                    &destination,
                )
                .unwrap();
            let frame = cable.next(|frame| {
                frame.ends_with(b"marker") && (frame.len() == 48 || frame.len() == 68)
            });
            assert_eq!(frame[if to.starts_with('[') { 21 } else { 22 }], expected);
        }
    });
}

#[test]
fn a_dead_link_is_an_error_until_it_is_up_again() {
    with_each(|network, backend| {
        let device = near(backend);
        let mut sender = Sender::builder(&device).build().unwrap();
        let (to, memory) = (
            sender.resolve(FAR.parse().unwrap()).unwrap(),
            device.register([7; 64]).unwrap(),
        );
        let mut send = || {
            sender
                .send(&mut vec![memory.clone()], &to)
                .and_then(|_| sender.flush(HANG, |_, _| {}))
        };
        network.far_shell("ip link set far down");
        assert!(!device.is_link_up());
        wait_until("it is noticed", || {
            send().is_err_and(|error| error.kind() == ErrorKind::LinkDown)
        });
        network.far_shell("ip link set far up");
        let socket = far_socket(network, FAR);
        socket
            .set_read_timeout(Some(Duration::from_millis(10)))
            .unwrap();
        wait_until("it works again", || {
            send().is_ok() && socket.recv(&mut [0; 64]).is_ok()
        });
    });
}

#[test]
fn the_kernel_s_refusal_fails_the_packets() {
    as_anyone(|network| {
        let device = rawlane::Device::open("lo", Backend::Socket).unwrap();
        network.near_shell("ip address add 198.51.100.1/32 dev lo");
        let mut sender = Sender::builder(&device).build().unwrap();
        let [good, bad] = ["127.0.0.1:5000", "198.51.100.1:5000"]
            .map(|to| sender.resolve(to.parse().unwrap()).unwrap());
        network.near_shell(
            "ip address del 198.51.100.1/32 dev lo; ip route add prohibit 198.51.100.1",
        );
        let mut order = [&good, &bad, &good].into_iter();
        let mut burst = vec![device.register([7; 64]).unwrap(); 3];
        sender
            .send_each(&mut burst, |_| order.next().unwrap())
            .unwrap();
        let mut results = Vec::new();
        assert_fails(
            sender.flush(HANG, |_, result| results.push(result)),
            ErrorKind::Io,
            "cannot send through lo",
        );
        assert_eq!(
            results,
            [
                Ok(()),
                Err(SendFailure::Rejected),
                Err(SendFailure::Flushed)
            ]
        );
    });
}

#[test]
fn a_slow_link_holds_a_socket_back_and_loses_nothing() {
    as_anyone(|network| {
        network.near_shell("tc qdisc add dev near root tbf rate 20mbit burst 20k limit 10m");
        let socket = far_socket(network, FAR);
        socket2::SockRef::from(&socket)
            .set_recv_buffer_size(4 << 20)
            .unwrap();
        let builder = rawlane::Sender::builder()
            .backend(Backend::Socket)
            .layout(layout());
        let mut sender = builder
            .connect(format!("udp://{FAR}").parse().unwrap())
            .unwrap();
        let mut received = std::thread::scope(|scope| {
            let receiving = scope.spawn(|| receive_all(&socket, 1024));
            let mut buffer = sender.buffer().unwrap();
            buffer.copy_from_slice(&payloads(0..1024, 1024));
            // No later call is needed for the last packets to leave.
            sender.send(buffer, 1 << 20).unwrap();
            receiving.join().unwrap()
        });
        // The queue's timer may run on either core.
        received.sort();
        assert!(
            received
                .into_iter()
                .eq((0..1024).map(|key| datagram(key, 1024)))
        );
    });
}

#[test]
fn sending_allocates_nothing() {
    with_each(|network, backend| {
        let _socket = far_socket(network, FAR);
        let builder = rawlane::Sender::builder().backend(backend).layout(layout());
        let mut sender = builder
            .connect(format!("udp://{FAR}").parse().unwrap())
            .unwrap();
        let allocations = nic::allocations_in(|| {
            for _ in 0..3 {
                let buffer = sender.buffer().unwrap();
                sender.send(buffer, 1 << 20).unwrap();
            }
        });
        assert_eq!((allocations, sender.report().sent), (0, 3072));
    });
}
