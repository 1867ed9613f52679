//! Findings about an interface's verbs device, and the two back ends that use it.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::link::lower_interfaces;
use super::privileges::grant_capabilities;
use super::{Finding, Severity, size};
use crate::backend::verbs::objects as verbs;
use crate::device::Device;
use crate::error::Result;
use crate::frames;
use crate::host::{
    Bond, Hardware, Interface, Privileges, VerbsPort, entries, name_of, quoted, read,
};
use crate::memory::Buffer;
use crate::queue::{Backend, Queue};

const TOPIC: &str = "card";
/// The default ring where locked memory is limited.
const SHORT_RING: u64 = 2048;

/// What a block receiver of the default sizes locks: its blocks, and a frame for each descriptor.
pub(super) fn receiver_memory(mtu: usize) -> u64 {
    (129 << 20) + SHORT_RING * (mtu as u64 + 128)
}

pub(super) fn examine(
    interface: &Interface,
    port: &Interface,
    privileges: &Privileges,
) -> Vec<Finding> {
    let hardware = Hardware::of(port);
    let bond = Bond::of(port);
    let found = (port.verbs_folder()).and_then(|folder| VerbsPort::find(&folder, &port.name));
    let Some(verbs_port) = found else {
        return vec![match bond.and_then(|bond| bond.advice(&port.name)) {
            Some(advice) => Finding::new(Severity::Note, TOPIC, advice),
            None => no_verbs_device(port, hardware.and_then(|card| card.driver())),
        }];
    };
    let card = Card {
        port: verbs_port,
        pci_address: hardware.and_then(|card| card.pci_address()),
    };
    let description = card.describe();
    let can_be_tried =
        description.severity == Severity::Ok && interface.is_up && verbs::has_libibverbs();
    let mut findings = vec![description];
    findings.extend(bond.map(|Bond { name, .. }| {
        let message = format!(
            "it is a port of {name}. Where the card bonds its own two ports, this verbs device \
             serves both, and a sender may get either"
        );
        Finding::new(Severity::Note, "bond", message)
    }));
    if can_be_tried {
        findings.extend(card.try_out(interface, privileges));
        findings.push(card.drop_counter());
    }
    findings
}

fn no_verbs_device(port: &Interface, driver: Option<String>) -> Finding {
    let module = match driver.as_deref() {
        Some("mlx5_core") => "mlx5_ib",
        Some("mlx4_core" | "mlx4_en") => "mlx4_ib",
        _ => {
            let message = match (driver, lower_interfaces(port).join(", ")) {
                (Some(driver), _) => format!("driver {driver}, with no verbs device"),
                (None, lower) if lower.is_empty() => "no verbs device".into(),
                (None, lower) => format!("no verbs device; to use a card, name its port: {lower}"),
            };
            return Finding::new(Severity::Note, TOPIC, message);
        }
    };
    let message = "a ConnectX with no verbs device";
    Finding::new(Severity::Problem, TOPIC, message).fix(format!("sudo modprobe {module}"))
}

struct Card {
    port: VerbsPort,
    pci_address: Option<String>,
}

impl Card {
    /// The name of the file in `/dev/infiniband` through which it is opened.
    fn access(&self) -> Option<String> {
        let is_ours =
            |entry: &PathBuf| read(entry.join("ibdev")) == Some(name_of(&self.port.folder));
        let mut all = entries("/sys/class/infiniband_verbs").into_iter();
        Some(name_of(&all.find(is_ours)?))
    }

    fn describe(&self) -> Finding {
        let mut message = format!("{} port {}", name_of(&self.port.folder), self.port.number);
        for (label, value) in [
            ("board", read(self.port.folder.join("board_id"))),
            ("firmware", read(self.port.folder.join("fw_ver"))),
            ("at", self.pci_address.clone()),
        ] {
            message.extend(value.map(|value| format!(", {label} {value}")));
        }
        let problem = |what| Finding::new(Severity::Problem, TOPIC, format!("{message}: {what}"));
        if self.port.is_infiniband() {
            let fix = self.pci_address.as_ref().map(|address| {
                // From ConnectX-4 on, each port is a PCI function of its own.
                let port = self.port.number.max(1 + u8::from(address.ends_with(".1")));
                format!("sudo mstconfig -d {address} set LINK_TYPE_P{port}=2")
            });
            return problem("the port is in InfiniBand mode; set Ethernet, and reboot").fix(fix);
        }
        if let Some(objection) = self.port.objection() {
            return Finding::new(Severity::Note, TOPIC, objection);
        }
        if self.access().is_none() {
            let fix = "sudo modprobe ib_uverbs".to_owned();
            return problem("the kernel does not offer it to programs").fix(fix);
        }
        Finding::new(Severity::Ok, TOPIC, message)
    }

    fn try_out(&self, interface: &Interface, privileges: &Privileges) -> Vec<Finding> {
        let is_connectx = name_of(&self.port.folder).starts_with("mlx5")
            || Hardware(self.port.folder.join("device"))
                .driver()
                .as_deref()
                == Some("mlx5_core");
        let backends = [("mlx5", Backend::Mlx5), ("verbs", Backend::Verbs)];
        // Many other cards have a verbs device only for RDMA.
        let severity = match is_connectx {
            true => Severity::Problem,
            false => Severity::Note,
        };
        let needed = receiver_memory(interface.mtu);
        let (mut findings, mut working) = (Vec::new(), None);
        for (topic, backend) in backends.into_iter().skip(usize::from(!is_connectx)) {
            findings.push(match open(&interface.name, backend) {
                Ok(device) => {
                    let message = describe_works(&device);
                    working = Some(device);
                    Finding::new(Severity::Ok, topic, message)
                }
                Err(error) => {
                    let finding = Finding::of_error(severity, topic, &error);
                    self.with_better_fix(finding, privileges, needed)
                }
            });
        }
        findings.extend(working.map(|device| locked_memory(&device, privileges, needed)));
        findings.extend(self.roce().filter(|_| is_connectx));
        findings
    }

    fn with_better_fix(&self, finding: Finding, privileges: &Privileges, needed: u64) -> Finding {
        let cause = finding.message.split("; ").next().unwrap_or_default();
        let node = Path::new("/dev/infiniband").join(self.access().unwrap_or_default());
        let fix = if cause.contains("CAP_NET_RAW") {
            grant_capabilities()
        } else if cause.contains("locked memory") {
            privileges.raise_lock_limit(needed)
        } else if cause.contains("Permission denied") && node.exists() {
            format!("sudo chmod a+rw {}", node.display())
        } else if cause.contains("no mlx5 verbs device") || cause.contains("no verbs device") {
            // The kernel has it, so `modprobe` is no help.
            let message = format!(
                "libibverbs cannot use the device; it needs the card's provider library, and {}, \
                 which a container gets with `--device`",
                node.display()
            );
            return Finding::new(finding.severity, finding.topic, message);
        } else {
            return finding;
        };
        Finding::new(finding.severity, finding.topic, cause).fix(fix)
    }

    fn drop_counter(&self) -> Finding {
        let finding = |severity, message: &str| Finding::new(severity, "drop-counter", message);
        if !self.port.counts_drops() {
            let message =
                "in switchdev mode the kernel reports no drops, so `host_drops` is unknown";
            return finding(Severity::Note, message);
        }
        // The kernel keeps a value for 10 ms, and then asks the firmware again.
        std::thread::sleep(std::time::Duration::from_millis(15));
        let start = Instant::now();
        if read::<u64>(self.port.file("hw_counters/out_of_buffer")).is_none() {
            return finding(
                Severity::Note,
                "the port has none, so `host_drops` is unknown",
            );
        }
        let message = format!("reading it takes {} µs", start.elapsed().as_micros());
        finding(Severity::Ok, &message)
    }

    fn roce(&self) -> Option<Finding> {
        let is_blank = |gid: String| gid.chars().all(|digit| "0:".contains(digit));
        if !read(self.port.file("gids/0")).is_none_or(is_blank) {
            return None;
        }
        let fix = self.pci_address.as_ref().map(|address| {
            format!(
                "sudo devlink dev param set pci/{address} name enable_roce value true cmode \
                 driverinit && sudo devlink dev reload pci/{address}"
            )
        });
        let message = "the port has no GID, so --rq interleaved needs --key-setup devx";
        Some(Finding::new(Severity::Note, "roce", message).fix(fix))
    }
}

/// Makes a raw queue, which no rule feeds and which is given nothing to send.
fn open(interface: &str, backend: Backend) -> Result<Device> {
    let device = Device::open(interface, backend)?;
    let sender = frames::Sender::<Buffer>::builder(&device).depth(1);
    sender.build()?;
    Ok(device)
}

fn describe_works(device: &Device) -> String {
    if device.backend() != Backend::Mlx5 {
        return "works".into();
    }
    let striding = frames::Receiver::builder(device).queue(Queue::Striding);
    format!(
        "works, {} the striding queue; `rawlane selftest {}` tries each feature",
        striding.build().map_or("without", |_| "with"),
        quoted(device.interface())
    )
}

fn locked_memory(device: &Device, privileges: &Privileges, needed: u64) -> Finding {
    let finding = |severity, message| Finding::new(severity, "locked-memory", message);
    let taken = format!("the {} that a receiver needs by default", size(needed));
    // Whether a low limit holds for this process is best found out by trying.
    let low_limit = privileges.lock_limit.filter(|&limit| limit < needed);
    match low_limit.filter(|_| device.pool(1, needed as usize).is_err()) {
        None => finding(Severity::Ok, format!("enough for {taken}")),
        Some(limit) => finding(
            Severity::Problem,
            format!("{} is less than {taken}", size(limit)),
        )
        .fix(privileges.raise_lock_limit(needed)),
    }
}
