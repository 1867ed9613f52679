//! `rawlane doctor`: on made-up hosts, on the software NIC, and as an ordinary user.

mod common;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use common::{RAWLANE, Scratch, in_sim};
use serde_json::Value;

/// In a network with no way out.
const PORT: &str = "ip link add eth7 index 70 address 02:00:00:00:00:07 type veth peer other \
                    && ip link set other up && ip link set eth7 up \
                    && ip address add 192.0.2.7/24 dev eth7";
const PCI: &str = "sys/bus/pci/devices/0000:3b:00.1";
const VERBS: &str = "sys/class/infiniband/mlx5_1";

struct Diagnosis(Value);

impl Diagnosis {
    /// From a script that ends in a run of `doctor --json`, whose status must fit its findings.
    #[track_caller]
    fn of(scratch: &Scratch, script: &str) -> Self {
        let run = scratch.shell(script);
        let report: Value = serde_json::from_slice(&run.stdout).expect(&run.stderr);
        let findings = report["findings"].as_array().unwrap().iter();
        let problems = findings.filter(|one| one["severity"] == "problem").count();
        assert_eq!(report["problems"], problems);
        run.exits(i32::from(problems > 0));
        Self(report)
    }

    /// `subject` is a topic, or an interface and a topic.
    fn find(&self, subject: &str) -> Option<&Value> {
        let (interface, topic) = subject.split_once(' ').unzip();
        let mut findings = self.0["findings"].as_array().unwrap().iter();
        findings.find(|one| {
            one["interface"].as_str() == interface && one["topic"] == topic.unwrap_or(subject)
        })
    }

    /// Gives the fix, or nothing.
    #[track_caller]
    fn finds(&self, subject: &str, severity: &str, text: &str) -> &str {
        let finding = self.find(subject);
        let finding = finding.unwrap_or_else(|| panic!("no {subject} in {:#}", self.0));
        let message = finding["message"].as_str().unwrap();
        assert!(
            finding["severity"] == severity && message.contains(text),
            "{finding:#}"
        );
        finding["fix"].as_str().unwrap_or_default()
    }
}

/// Files that stand in for `/sys`, `/proc/sys` and `/etc/os-release`.
struct Host(Scratch);

impl Host {
    /// With a ConnectX behind `eth7`, though no verbs device yet.
    fn new() -> Self {
        let host = Self(Scratch::new());
        host.set("proc/net/core/rmem_max", "33554432");
        host.set("os-release", "ID=debian");
        host.set("sys/class/net/eth7/ifindex", "70");
        host.set("sys/class/net/eth7/address", "02:00:00:00:00:07");
        host.set(&format!("{PCI}/vendor"), "0x15b3");
        host.set(&format!("{PCI}/class"), "0x020000");
        host.link("sys/class/net/eth7/device", &format!("/{PCI}"));
        host.set_driver("mlx5_core");
        host
    }

    fn set(&self, file: &str, value: &str) {
        fs::create_dir_all(self.0.path(file).parent().unwrap()).unwrap();
        self.0.write(file, format!("{value}\n").as_bytes());
    }

    fn link(&self, file: &str, target: &str) {
        let _ = fs::remove_file(self.0.path(file));
        symlink(target, self.0.path(file)).unwrap();
    }

    fn set_driver(&self, name: &str) {
        self.link(&format!("{PCI}/driver"), &format!("../../drivers/{name}"));
    }

    /// `before` is shell text to put before the command.
    #[track_caller]
    fn examine_after(&self, before: &str) -> Diagnosis {
        let script = format!(
            "{PORT} && mount --bind sys /sys && mount --bind proc /proc/sys \
             && mount --bind os-release /etc/os-release && {before} rawlane doctor --json"
        );
        self.0.write("script", script.as_bytes());
        Diagnosis::of(&self.0, "unshare -Urnm sh script")
    }

    #[track_caller]
    fn examine(&self) -> Diagnosis {
        self.examine_after("")
    }
}

#[test]
fn each_step_from_a_pci_device_to_a_verbs_device_has_its_fix() {
    let host = Host::new();
    fs::remove_file(host.0.path(&format!("{PCI}/driver"))).unwrap();
    let found = host.examine();
    let fix = found.finds("driver", "warning", "0000:3b:00.1 has no driver");
    assert!(fix.starts_with("sudo modprobe mlx5_core"));
    host.set_driver("vfio-pci");
    let found = host.examine();
    assert!(found.finds("driver", "note", "vfio-pci").contains("unbind"));
    host.set_driver("ice");
    host.examine().finds("eth7 card", "note", "driver ice");

    host.set_driver("mlx5_core");
    let found = host.examine();
    assert_eq!(found.find("driver"), None);
    let fix = found.finds("eth7 card", "problem", "no verbs device");
    assert_eq!(fix, "sudo modprobe mlx5_ib");

    host.set(&format!("{VERBS}/ports/1/link_layer"), "InfiniBand");
    host.set(&format!("{VERBS}/fw_ver"), "16.35.2000");
    host.set(&format!("{PCI}/net/eth7/dev_port"), "0");
    host.link(&format!("{VERBS}/device"), &format!("/{PCI}"));
    assert_eq!(
        host.examine().finds("eth7 card", "problem", "InfiniBand"),
        "sudo mstconfig -d 0000:3b:00.1 set LINK_TYPE_P2=2"
    );
    host.set(&format!("{VERBS}/ports/1/link_layer"), "Ethernet");
    assert_eq!(
        host.examine().finds("eth7 card", "problem", "programs"),
        "sudo modprobe ib_uverbs"
    );

    host.set("sys/class/infiniband_verbs/uverbs4/ibdev", "mlx5_1");
    let found = host.examine();
    found.finds("eth7 card", "ok", "mlx5_1 port 1, firmware 16.35.2000");
    found.finds("eth7 mlx5", "problem", "/dev/infiniband/uverbs4");
    let fix = found.finds("eth7 roce", "note", "--key-setup devx");
    assert!(fix.contains("pci/0000:3b:00.1 name enable_roce"));
}

#[test]
fn bonds_and_representors_are_named_as_what_they_are() {
    let host = Host::new();
    host.set(&format!("{VERBS}/device/net/eth6/dev_port"), "0");
    host.set("sys/class/net/bond0/bonding/slaves", "eth6 eth7");
    host.link("sys/class/net/eth7/master", "../bond0");
    let found = host.examine();
    let fix = found.finds(
        "eth7 card",
        "note",
        "a port of bond0, whose verbs device is eth6's",
    );
    assert_eq!(fix, "");

    host.set(&format!("{VERBS}/device/net/eth7/dev_port"), "0");
    host.examine().finds("eth7 bond", "note", "a port of bond0");

    let scratch = Scratch::new();
    let on = |port| {
        Diagnosis::of(
            &scratch,
            &format!("rawlane sim --port {port} -- rawlane doctor sim0 --json"),
        )
    };
    let found = on("representor");
    found.finds("sim0 card", "note", "switchdev representor");
    assert_eq!(found.find("sim0 mlx5"), None);
    on("uplink").finds("sim0 drop-counter", "note", "switchdev");
    on("ethernet").finds("sim0 drop-counter", "ok", "reading it takes");
}

#[test]
fn missing_libraries_matter_only_with_a_card_and_the_fix_fits_the_distribution() {
    let host = Host::new();
    host.examine().finds("libraries", "ok", "load");
    let examine = || host.examine_after("RAWLANE_LIBMLX5=/nowhere");
    let found = examine();
    let fix = found.finds("libraries", "problem", "libmlx5");
    assert!(fix.starts_with("sudo apt-get install"));
    host.set(&format!("{PCI}/vendor"), "0x8086");
    host.set("os-release", "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"");
    let found = examine();
    let fix = found.finds("libraries", "note", "libmlx5");
    assert_eq!(fix, "sudo dnf install libibverbs");
}

#[test]
fn the_kernels_settings_are_judged() {
    let host = Host::new();
    let pages = "sys/kernel/mm/transparent_hugepage/enabled";
    let restriction = "proc/kernel/apparmor_restrict_unprivileged_userns";
    let examine = || host.examine_after("setpriv --bounding-set -all");
    host.set(pages, "always [madvise] never");
    host.set(restriction, "0");
    host.set("proc/net/ipv4/conf/all/rp_filter", "1");
    host.set("proc/net/ipv4/conf/eth7/rp_filter", "2");
    let found = examine();
    for subject in [
        "huge-pages",
        "socket-buffers",
        "software-nic",
        "eth7 socket",
    ] {
        assert_eq!(found.finds(subject, "ok", ""), "");
    }

    host.set(pages, "always madvise [never]");
    host.set(restriction, "1");
    host.set("proc/net/core/rmem_max", "212992");
    host.set("proc/net/ipv4/conf/eth7/rp_filter", "0");
    let found = examine();
    assert_eq!(
        [
            found.finds("huge-pages", "warning", "off"),
            found.finds("socket-buffers", "warning", "208 KiB of the 32 MiB"),
            found.finds("software-nic", "note", "user namespaces"),
            found.finds("eth7 socket", "warning", "rp_filter"),
        ],
        [
            "echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled",
            "sudo sysctl -w net.core.rmem_max=33554432",
            "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0",
            "sudo sysctl -w net/ipv4/conf/eth7/rp_filter=2",
        ]
    );
    assert_eq!(found.0["warnings"], 3);
}

#[test]
fn a_far_card_and_a_slow_slot_are_found() {
    let host = Host::new();
    host.set(&format!("{PCI}/numa_node"), "-1");
    host.set("sys/devices/system/node/has_cpu", "0");
    host.set("sys/class/net/eth7/speed", "100000");
    host.set(&format!("{PCI}/current_link_speed"), "8.0 GT/s PCIe");
    host.set(&format!("{PCI}/current_link_width"), "16");
    let found = host.examine();
    found.finds("eth7 numa", "ok", "one node");
    found.finds("eth7 link", "ok", "100 Gb/s");
    found.finds("eth7 pcie", "ok", "126 Gb/s");

    host.set("sys/devices/system/node/has_cpu", "0-3");
    host.set(&format!("{PCI}/current_link_width"), "8");
    let found = host.examine();
    found.finds("eth7 numa", "note", "which of 4 nodes");
    found.finds("eth7 pcie", "warning", "63 Gb/s");

    host.set(&format!("{PCI}/numa_node"), "3");
    host.set("sys/devices/system/node/node3/cpulist", "8000-8007");
    assert_eq!(
        host.examine().finds("eth7 numa", "warning", "node 3"),
        "taskset --cpu-list --pid 8000-8007 $$"
    );
    host.set("sys/devices/system/node/node3/cpulist", "0-8007");
    host.examine().finds("eth7 numa", "ok", "cores 0-8007");
}

#[test]
fn another_namespaces_sysfs_and_nonsense_in_files_mislead_nothing() {
    let host = Host::new();
    for file in ["numa_node", "current_link_speed", "current_link_width"] {
        host.set(&format!("{PCI}/{file}"), "Unknown 99999999999999999999");
    }
    host.set("proc/net/core/rmem_max", "");
    let found = host.examine();
    assert_eq!(found.find("eth7 pcie"), None);
    found.finds("socket-buffers", "note", "outside this namespace");

    host.set("sys/class/net/eth7/address", "02:00:00:00:00:08");
    let found = host.examine();
    found.finds("eth7 card", "note", "no verbs device");
    assert_eq!(found.find("eth7 numa"), None);
}

#[test]
fn the_fixes_for_a_link_work_as_they_are_written() {
    common::in_empty_network(|| {
        let scratch = Scratch::new();
        scratch
            .shell("ip link add 'a;b' type veth peer other")
            .exits(0);
        let examine = || Diagnosis::of(&scratch, "rawlane doctor 'a;b' --json");
        let apply = |fix: &str| scratch.shell(&fix.replace("sudo ", "")).exits(0);
        apply(examine().finds("a;b link", "problem", "down"));
        examine().finds("a;b link", "problem", "no carrier");
        scratch.shell("ip link set other up").exits(0);
        apply(examine().finds("a;b mtu", "note", "1500, for up to 1472 bytes"));
        let found = examine();
        found.finds("a;b link", "ok", "up");
        found.finds("a;b mtu", "ok", "9000");
        // No `setcap` helps in a user namespace.
        assert_eq!(found.finds("a;b xdp", "note", "user namespace"), "");
    });
}

#[test]
fn a_spare_port_is_no_problem_and_a_wrong_name_is_refused() {
    let found = Host::new().examine_after("ip link set eth7 down &&");
    found.finds("eth7 link", "note", "down");
    found.finds("interfaces", "ok", "lo, other");
    assert_eq!(found.0["problems"], 0);
    let run = Scratch::new().run("doctor nothing0");
    run.exits(2).says("no interface \"nothing0\"").says("lo");
}

#[test]
fn the_software_nic_is_in_order_and_nothing_is_sent() {
    let scratch = Scratch::new();
    let found = Diagnosis::of(&scratch, "rawlane sim --tap wire -- rawlane doctor --json");
    found.finds("sim0 card", "ok", "mlx5_0 port 1");
    found.finds("sim0 mlx5", "ok", "with the striding queue");
    found.finds("sim0 verbs", "ok", "works");
    found.finds("sim0 locked-memory", "ok", "enough");
    assert_eq!(
        (found.find("sim0 roce"), &found.0["problems"]),
        (None, &0.into())
    );
    assert_eq!(scratch.read("wire").len(), 24, "only the capture's header");

    let run = scratch.run("sim --without striding --no-roce -- rawlane doctor sim0");
    let table = String::from_utf8(run.exits(0).stdout).unwrap();
    for text in [
        "This host\n",
        "without the striding",
        "note     roce",
        "0 problems",
    ] {
        assert!(table.contains(text), "{table}");
    }
}

#[test]
fn what_stops_a_card_is_a_problem() {
    let scratch = Scratch::new();
    let examine = |fault| {
        let script = format!("rawlane sim {fault} -- rawlane doctor sim0 --json");
        Diagnosis::of(&scratch, &script)
    };
    let found = examine("--no-net-raw");
    let fix = found.finds("sim0 mlx5", "problem", "CAP_NET_RAW");
    assert!(fix.starts_with("sudo setcap cap_net_raw,") && fix.contains(RAWLANE));
    examine("--cqe-version 0").finds("sim0 mlx5", "problem", "firmware");
    let found = examine("--memlock 0");
    assert_ne!(found.finds("sim0 mlx5", "problem", "locked memory"), "");
    let found = examine("--memlock 4M");
    found.finds("sim0 mlx5", "ok", "works");
    let fix = found.finds(
        "sim0 locked-memory",
        "problem",
        "4 MiB is less than the 146 MiB",
    );
    assert!(fix.contains("ulimit -l") || fix.contains("prlimit"));

    // The figure is no promise unless a receiver gets by with it.
    let recv = "rawlane recv udp://239.1.2.3:5000 --format rtp --duration 1ms -o /dev/null";
    scratch
        .run(&format!("sim --memlock 147M -- {recv} --backend mlx5"))
        .exits(0);
}

#[test]
fn a_card_without_a_link_is_a_problem() {
    in_sim("", || {
        let scratch = Scratch::new();
        scratch.run("sim --fault link-down").exits(0);
        let found = Diagnosis::of(&scratch, "rawlane doctor sim0 --json");
        found.finds("sim0 link", "problem", "no carrier");
    });
}

/// A copy of the program that any user can run, and the start of a command that runs it as one.
fn ordinary_user(scratch: &Scratch) -> &'static str {
    fs::set_permissions(scratch.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(RAWLANE, scratch.path("raw lane")).unwrap();
    match &scratch.shell("id -u").stdout[..] {
        b"0\n" => "prlimit --memlock=65536 setpriv --reuid 65534 './raw lane'",
        _ => "prlimit --memlock=65536 './raw lane'",
    }
}

#[test]
fn an_ordinary_user_is_told_what_is_lacking() {
    let scratch = Scratch::new();
    let rawlane = ordinary_user(&scratch);
    let found = Diagnosis::of(&scratch, &format!("{rawlane} doctor lo --json"));
    let fix = found.finds("capabilities", "note", "CAP_NET_RAW");
    assert!(fix.ends_with("/raw lane'"), "{fix}");
    let fix = found.finds("locked-memory", "note", "64 KiB");
    assert_eq!(fix, "sudo prlimit --memlock=unlimited --pid $$");
}

#[test]
#[ignore = "needs root"]
fn the_capabilities_that_it_names_make_xdp_work_and_the_link_is_not_touched() {
    let scratch = Scratch::new();
    let rawlane = ordinary_user(&scratch);
    // Each change of a link, such as a filter's coming and going, is a message to the monitor.
    let script = format!(
        "{PORT} && until ip link show eth7 | grep -q 'state UP'; do sleep 0.01; done
         mark() {{ until grep -q $1 changes; do ip link add $1 type veth; ip link del $1; done; }}
         : > changes
         timeout 100 ip -oneline monitor link >> changes & trap \"kill $!\" EXIT
         mark before; {rawlane} doctor eth7 --json; mark after"
    );
    scratch.write("script", script.as_bytes());
    let examine = || Diagnosis::of(&scratch, "unshare -n sh script");
    let found = examine();
    let fix = found.finds("eth7 xdp", "note", "may not");
    scratch.shell(&fix.replace("sudo ", "")).exits(0);

    let found = examine();
    found.finds("eth7 xdp", "ok", "works");
    for topic in ["capabilities", "locked-memory", "socket-buffers"] {
        found.finds(topic, "ok", "");
    }
    let changes = String::from_utf8(scratch.read("changes")).unwrap();
    assert!(!changes.contains("eth7@"), "{changes}");
}
