//! Cores and NUMA nodes. One node is enough: the kernel tells each mapping's policy.

#![allow(unsafe_code)]

mod common;

use std::fs;

use common::in_sim;
use rawlane::{Backend, Cores, Device, Layout, Receiver};

fn put_card_on_node(node: &str) {
    fs::write("/sys/class/infiniband/mlx5_0/device/numa_node", node).unwrap();
}

/// Each mapping's address and policy.
fn mappings() -> Vec<(usize, String)> {
    let text = fs::read_to_string("/proc/thread-self/numa_maps").unwrap();
    let mapping = |line: &str| {
        let mut words = line.split(' ');
        let address = usize::from_str_radix(words.next().unwrap(), 16).unwrap();
        (address, words.next().unwrap().to_owned())
    };
    text.lines().map(mapping).collect()
}

fn policy_of(bytes: &[u8]) -> String {
    let mut all = mappings().into_iter();
    all.rfind(|mapping| mapping.0 <= bytes.as_ptr().addr())
        .unwrap()
        .1
}

fn policy_of_a_pool() -> String {
    let device = Device::open("sim0", Backend::Mlx5).unwrap();
    policy_of(&device.pool(1, 4096).unwrap().take().unwrap())
}

#[test]
fn our_memory_prefers_the_cards_node_and_the_users_is_left_alone() {
    in_sim("", || {
        assert_eq!(policy_of_a_pool(), "default");
        put_card_on_node("1000");
        assert_eq!(policy_of_a_pool(), "default");
        put_card_on_node("0");
        assert_eq!(policy_of_a_pool(), "prefer:0");

        let layout = Layout::new(8, "0:u64be".parse().unwrap()).unwrap();
        let builder = Receiver::builder(layout).backend(Backend::Mlx5).packets(1);
        let mut receiver = builder
            .listen("udp://239.1.2.3:5000".parse().unwrap())
            .unwrap();
        common::send_all(
            common::GROUP,
            (0..100).map(|key| common::datagram(key, 100)),
        );
        let block = receiver.recv().unwrap().unwrap();
        assert_eq!(policy_of(block.payload()), "prefer:0");

        let device = Device::open("sim0", Backend::Mlx5).unwrap();
        let own = memmap2::MmapMut::map_anon(4096).unwrap();
        let mut own = device.pool_in(own, 4096).unwrap();
        assert_eq!(policy_of(&own.take().unwrap()), "default");

        // SAFETY: the mask is one word, as is said.
        let status = unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &1_u64, 64) };
        assert_eq!(status, 0);
        assert_eq!(policy_of_a_pool(), "bind:0");
    });
}

#[test]
fn the_cores_near_a_card_are_those_of_its_node_that_the_thread_has() {
    in_sim("", || {
        let ours = Cores::of_this_thread().unwrap();
        assert_eq!(Cores::near("sim0").unwrap(), ours);
        assert!(Cores::near("nothing0").is_err());

        let (last, scratch) = (ours.iter().last().unwrap(), common::Scratch::new());
        let nodes = "cd /sys/devices/system && mount -t tmpfs nodes node && cd node";
        let lists = format!("echo {last},8000 > node0/cpulist && echo 8001-8003 > node1/cpulist");
        scratch
            .shell(&format!("{nodes} && mkdir node0 node1 && {lists}"))
            .exits(0);
        put_card_on_node("0");
        assert!(Cores::near("sim0").unwrap().iter().eq([last]));
        put_card_on_node("1");
        let refusal = Cores::near("sim0").unwrap_err().to_string();
        assert!(refusal.contains("taskset -c 8001-8003"), "{refusal}");
    });
}

#[test]
fn recv_pins_its_receiving_thread_and_no_other() {
    in_sim("", || {
        let (all, scratch) = (Cores::of_this_thread().unwrap(), common::Scratch::new());
        let last = all.iter().last().unwrap();
        let recv = format!("rawlane recv udp://{} --format rtp", common::GROUP);
        let script = format!(
            "{recv} --cores {last} -o out 2> log & until grep -qs listening log; do sleep 0.01; done
             cd /proc/$!/task; grep -h Cpus_allowed_list $!/status $(ls | grep -vx $! | sed 's|$|/status|')
             kill $!; wait $!"
        );
        let lists = String::from_utf8(scratch.shell(&script).exits(0).stdout).unwrap();
        let lists: Vec<_> = lists.split_whitespace().skip(1).step_by(2).collect();
        assert_eq!(lists[0], last.to_string());
        assert!(lists.len() > 1 && lists[1..].iter().all(|list| *list == all.to_string()));

        let run = scratch.shell(&format!("{recv} --cores near --duration 1ms -o /dev/null"));
        run.exits(0).says(&format!("receiving on cores {all}"));
        scratch.write("out", b"precious");
        let run = scratch.shell(&format!("{recv} --cores 8191 -o out --force"));
        run.exits(1).says("choose from");
        scratch.assert_holds("out", b"precious");
        let run = scratch.shell(&format!("{recv} --cores 3-1 -o new"));
        run.exits(2).says("not a list of cores");
        scratch.write("in.pcap", &common::capture_of_keys(0..3, 100));
        let run = scratch.run("recv in.pcap --seq 0:u64be --cores near -o new");
        run.exits(2).says("needs a live stream");
    });
}
