//! The guest's network: four cables, from the tests' namespace to the one called `far`.

use std::sync::OnceLock;
use std::{env, fs};

use serde_json::Value;

use crate::common::*;

/// Few enough for every card's ring.
pub const PACKETS: u64 = 200;

/// On cable N, this end is 10.N.0.1 and 2001:db8:N::1, the far end ends in 9, and the groups are
/// 239.N.0.0/16. Both ends have the card's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Card {
    /// It runs the filter, and leaves VLAN tags in frames.
    Virtio,
    /// On Linux 6.12 it runs the filter, and resets the link for it.
    Vmxnet3,
    /// It runs no filter, and removes VLAN tags.
    E1000e,
    Veth,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum User {
    Root,
    /// An ordinary user, with a program that has had the manual's `setcap` line.
    Capable,
}

impl User {
    fn rawlane(self) -> &'static str {
        static GRANTED: OnceLock<()> = OnceLock::new();
        if self == Self::Root {
            return "rawlane";
        }
        GRANTED.get_or_init(|| {
            let manual = include_str!("../../../../docs/host.md");
            let mut lines = manual.lines().filter(|line| line.contains("cap_bpf"));
            let line = lines.find_map(|line| line.strip_prefix("sudo ")).unwrap();
            fs::copy(RAWLANE, "/tmp/rawlane").unwrap();
            let grant = line.replace("PROGRAM", "/tmp/rawlane");
            Scratch::new().shell(&grant).exits(0);
        });
        "setpriv --reuid 1000 --regid 1000 --clear-groups /tmp/rawlane"
    }
}

pub fn is_linux_6_1() -> bool {
    (fs::read_to_string("/proc/sys/kernel/osrelease").unwrap()).starts_with("6.1.")
}

/// One cable. What a test has changed on it is undone at the end.
pub struct Rig {
    pub name: String,
    pub scratch: Scratch,
    number: u8,
    undo: Vec<String>,
}

impl Rig {
    pub fn on(card: Card) -> Self {
        let is_guest = env::var_os("RAWLANE_GUEST").is_some();
        assert!(is_guest, "only scripts/test-kernels can run this");
        let rig = Self {
            name: format!("{card:?}").to_lowercase(),
            scratch: Scratch::new(),
            number: card as u8,
            undo: Vec::new(),
        };
        rig.shell("chmod a+rwx .");
        rig.wait_for_link();
        rig
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        String::from_utf8(self.scratch.shell(script).exits(0).stdout).unwrap()
    }

    fn wait_for_link(&self) {
        self.shell(&format!(
            "until ping -c 1 -W 1 10.{}.0.9; do sleep 0.1; done",
            self.number
        ));
    }

    /// Runs a command now, and another at the end. In both, NAME is the interface.
    pub fn change(&mut self, now: &str, later: &str) {
        self.undo.push(later.replace("NAME", &self.name));
        self.shell(&now.replace("NAME", &self.name));
        self.wait_for_link();
    }

    pub fn set_mtu(&mut self, mtu: usize) {
        let set = |mtu| {
            format!("ip link set dev NAME mtu {mtu} && ip -n far link set dev NAME mtu {mtu}")
        };
        self.change(&set(mtu), &set(1500));
    }

    /// It is called `tagged`, and its ends are 10.7.0.1 and 10.7.0.9.
    pub fn add_vlan(&mut self) {
        for (ip, end) in [("ip", 1), ("ip -n far", 9)] {
            let add = format!(
                "{ip} link add link NAME name tagged up type vlan id 7 &&
                 {ip} address add 10.7.0.{end}/24 dev tagged"
            );
            self.change(&add, &format!("{ip} link delete tagged"));
        }
    }

    pub fn carrier_changes(&self) -> String {
        fs::read_to_string(format!("/sys/class/net/{}/carrier_changes", self.name)).unwrap()
    }

    pub fn unicast(&self) -> String {
        format!("udp://10.{}.0.1:5000", self.number)
    }

    pub fn ipv6(&self) -> String {
        format!("udp://[2001:db8:{}::1]:5000", self.number)
    }

    pub fn group(&self) -> String {
        format!("udp://239.{}.0.1:5000", self.number)
    }

    pub fn start(&self, user: User, arguments: &str) -> Running {
        (self.scratch).start_shell(&format!("exec {} {arguments}", user.rawlane()))
    }

    /// Starts `recv` into `output`, with its report in that name and `.json`.
    pub fn listen(&self, user: User, output: &str, options: &str) -> Running {
        let files = format!("-o {output} --report {output}.json");
        let end = format!("--packets {PACKETS} --idle-timeout 3s --duration 20s");
        let mut running = self.start(user, &format!("recv {options} {LAYOUT} {files} {end}"));
        running.wait_for_line("listening");
        running
    }

    pub fn send(&self, user: User, len: usize, options: &str) {
        self.scratch.write("in", &payloads(0..PACKETS, len));
        let rawlane = user.rawlane();
        self.shell(&format!(
            "exec nsenter --net=/run/netns/far {rawlane} send in {options} --payload-len {len} --rate 2kpps"
        ));
    }

    /// Checks that all has come, removes it, and gives the report.
    #[track_caller]
    pub fn finish(&self, receiver: Running, output: &str, len: usize) -> Value {
        let stderr = receiver.finish().exits(0).stderr;
        let report = self.scratch.ledger(&format!("{output}.json"));
        assert!(
            self.scratch.read(output) == payloads(0..PACKETS, len),
            "{stderr}{report}"
        );
        if let Some(mode) = report["xdp_mode"].as_str() {
            assert!(
                stderr.contains(&format!("XDP runs in {mode} mode")),
                "{stderr}"
            );
        }
        for name in [output, &format!("{output}.json")] {
            fs::remove_file(self.scratch.path(name)).unwrap();
        }
        report
    }

    /// A stream with the same user and back end at both ends.
    #[track_caller]
    pub fn transfer(&self, user: User, backend: &str, address: &str, len: usize) -> Value {
        let options = format!("{address} --backend {backend}");
        let receiver = self.listen(user, "out", &format!("{options} --payload-len {len}"));
        self.wait_for_link();
        self.send(user, len, &options);
        self.finish(receiver, "out", len)
    }

    /// What `doctor` finds about XDP on an interface.
    pub fn diagnosis(&self, user: User, interface: &str) -> Value {
        let stdout = self
            .start(user, &format!("doctor {interface} --json"))
            .finish()
            .stdout;
        let all: Value = serde_json::from_slice(&stdout).unwrap();
        let mut findings = all["findings"].as_array().unwrap().iter();
        findings.find(|one| one["topic"] == "xdp").unwrap().clone()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for script in self.undo.iter().rev() {
            self.scratch.shell(script);
        }
    }
}
