//! Two hosts with no way out. A test runs on the near one, and reaches into the far one.

#![allow(unsafe_code)]

use std::fmt::Debug;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{process, thread};

use rawlane::{Backend, Block, Device, ErrorKind, Layout, Receiver};
use socket2::{Domain, Protocol, Socket, Type};

use crate::common::{Finished, Scratch, as_role, wait_until};

pub const HANG: Duration = Duration::from_secs(30);
pub const SIZES: [usize; 3] = [64, 1024, 8192];
pub const UNICAST: &str = "udp://192.0.2.1:5000";

/// A test for each back end, from a function that takes the network and the back end.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use rawlane::Backend;

            #[test]
            fn socket() {
                crate::network::as_anyone(|network| super::$test(network, Backend::Socket));
            }

            #[test]
            #[ignore = "XDP needs root"]
            fn xdp() {
                crate::network::as_root(|network| super::$test(network, Backend::Xdp));
            }
        }
    )*};
}

/// In a user namespace, where the host's limits hold and BPF is forbidden.
pub fn as_anyone(test: impl FnOnce(&Network)) {
    as_role("anyone", ["unshare", "-Urn"], || test(&Network::new()));
}

pub fn as_root(test: impl FnOnce(&Network)) {
    as_role("root", ["unshare", "-n"], || test(&Network::new()));
}

/// `near` is 192.0.2.1 and 2001:db8::1, as `sim0` is, and `far` ends in 9. Each has four queues.
pub struct Network {
    far_host: Child,
    pub scratch: Scratch,
}

impl Network {
    fn new() -> Self {
        let mut far_host = Command::new("unshare")
            .args(["-n", "sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(far_host.stdout.take().unwrap())
            .lines()
            .next();
        let network = Self {
            far_host,
            scratch: Scratch::new(),
        };
        let queues = "numrxqueues 4 numtxqueues 4 mtu 9000";
        network.far_shell(&format!(
            "ip link add far address 02:00:00:00:00:09 {queues} type veth \
             peer name near address 02:00:00:00:00:01 {queues} netns {}",
            process::id()
        ));
        let set_up = |name: &str, host: u8| {
            format!(
                "ip link set lo up && ip link set {name} addrgenmode none && ip link set {name} up &&
                 ip address add 192.0.2.{host}/24 dev {name} && ip route add default dev {name} &&
                 ip address add 2001:db8::{host}/64 dev {name} nodad &&
                 ip address add fe80::{host}/64 dev {name} nodad"
            )
        };
        network.near_shell(&set_up("near", 1));
        network.far_shell(&set_up("far", 9));
        // Packets pass, and IPv6 starts, only once the kernel has noticed the carrier.
        let ready = |name| {
            format!(
                "until ip link show {name} | grep -q 'state UP' &&
                 ip -6 route show table local | grep -q ff00; do sleep 0.02; done"
            )
        };
        network.near_shell(&ready("near"));
        network.far_shell(&ready("far"));
        network
    }

    #[track_caller]
    pub fn near_shell(&self, script: &str) -> String {
        String::from_utf8(self.scratch.shell(script).exits(0).stdout).unwrap()
    }

    /// The kernel lets go of a queue only some time after its AF_XDP socket has been closed.
    pub fn keep_two_queues(&self) {
        let shrink = || self.scratch.shell("ethtool -L near rx 2");
        wait_until("the queues are free", || shrink().status.success());
    }

    #[track_caller]
    pub fn far_shell(&self, script: &str) -> String {
        self.far(|| self.near_shell(script))
    }

    pub fn far_rawlane(&self, arguments: &str) -> Finished {
        self.far(|| self.scratch.run(arguments))
    }

    /// Does `work` on the far host. The sockets and processes that it makes stay there.
    pub fn far<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/proc/{}/ns/net", self.far_host.id())).unwrap();
        let enter = || {
            // SAFETY: it takes no address, and moves only this thread.
            let status = unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) };
            assert_eq!(status, 0);
            work()
        };
        let result = thread::scope(|scope| scope.spawn(enter).join());
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// The far end of the cable. It hears every frame from now on.
    pub fn cable(&self) -> Cable {
        self.far(|| {
            let every_protocol = (libc::ETH_P_ALL as u16).to_be();
            let socket = Socket::new(Domain::PACKET, Type::RAW, Some(Protocol::from(0))).unwrap();
            // SAFETY: the address is numbers, and the kernel only reads it and the name.
            let bound = unsafe {
                let address = libc::sockaddr_ll {
                    sll_family: libc::AF_PACKET as u16,
                    sll_protocol: every_protocol,
                    sll_ifindex: libc::if_nametoindex(c"far".as_ptr()) as i32,
                    ..std::mem::zeroed()
                };
                libc::bind(
                    socket.as_raw_fd(),
                    (&raw const address).cast(),
                    size_of_val(&address) as _,
                )
            };
            assert_eq!(bound, 0);
            socket.set_read_timeout(Some(HANG)).unwrap();
            socket.set_recv_buffer_size(4 << 20).unwrap();
            Cable(socket)
        })
    }

    pub fn set_mtu(&self, mtu: usize) {
        self.near_shell(&format!("ip link set near mtu {mtu}"));
        self.far_shell(&format!("ip link set far mtu {mtu}"));
    }

    pub fn has_filter(&self) -> bool {
        self.near_shell("ip link show near").contains("xdp")
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        drop(self.far_host.stdin.take());
        let _ = self.far_host.wait();
    }
}

pub struct Cable(Socket);

impl Cable {
    /// Tries again while the near end's ring is full.
    pub fn send(&self, frame: &[u8]) {
        wait_until("the cable takes a frame", || self.0.send(frame).is_ok());
    }

    /// The next frame from the near host that `is_wanted`.
    pub fn next(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let mut frame = vec![0; 1 << 16];
        loop {
            let len = (&self.0).read(&mut frame).unwrap();
            if frame[6..12] != [2, 0, 0, 0, 0, 9] && is_wanted(&frame[..len]) {
                return frame[..len].into();
            }
        }
    }
}

/// A thread that stays on one core cannot overtake itself in the kernel's queues.
pub fn stay_on_this_core() {
    // SAFETY: the set is numbers, and the kernel only reads it.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
    }
}

pub fn near(backend: Backend) -> Device {
    Device::open("near", backend).unwrap()
}

/// A header of 8 bytes, which is the key.
pub fn layout() -> Layout {
    Layout::new(8, "0:u64be".parse().unwrap()).unwrap()
}

pub fn key_of(datagram: &[u8]) -> u64 {
    u64::from_be_bytes(*datagram.first_chunk().unwrap())
}

/// Receives until so many packets have an outcome.
pub fn receive(receiver: &mut Receiver, packets: usize, mut each: impl FnMut(Block)) {
    wait_until("the packets have come", || {
        while let Some(block) = receiver.recv_timeout(Duration::ZERO).unwrap() {
            each(block);
        }
        receiver.report().received >= packets as u64
    });
}

pub fn finish(receiver: &mut Receiver, mut each: impl FnMut(Block)) {
    receiver.stop();
    while let Some(block) = receiver.recv().unwrap() {
        each(block);
    }
}

#[track_caller]
pub fn assert_fails(result: rawlane::Result<impl Debug>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{error:?}"
    );
}
