//! Findings about the whole host.

use super::{Finding, Severity, card, size};
use crate::backend::verbs::objects as verbs;
use crate::host::{Capability, Hardware, Privileges, entries, name_of, read};

const MELLANOX: &str = "0x15b3";
const NETWORK_CLASS: &str = "0x02";
const SOCKET_BUFFER: u64 = crate::queue::DEFAULT_BUFFER as u64;
const TRANSPARENT_PAGES: &str = "/sys/kernel/mm/transparent_hugepage/enabled";

pub(super) fn examine(privileges: &Privileges) -> Vec<Finding> {
    let cards = connectx_cards();
    let has_card = !cards.is_empty() || !entries("/sys/class/infiniband").is_empty();
    let mut findings = vec![libraries(has_card)];
    findings.extend(cards.iter().filter_map(wrong_driver));
    findings.extend([
        privileges.capabilities(),
        privileges.locked_memory(card::receiver_memory(9000)),
        huge_pages(),
        socket_buffers(privileges),
        software_nic(privileges),
    ]);
    findings
}

fn connectx_cards() -> Vec<Hardware> {
    let is_connectx = |device: &Hardware| {
        let value = |name| device.value::<String>(name).unwrap_or_default();
        value("vendor") == MELLANOX && value("class").starts_with(NETWORK_CLASS)
    };
    let devices = entries("/sys/bus/pci/devices").into_iter().map(Hardware);
    devices.filter(is_connectx).collect()
}

fn libraries(has_card: bool) -> Finding {
    let finding = |severity, message: String| Finding::new(severity, "libraries", message);
    let Err(error) = verbs::load_libraries() else {
        return finding(Severity::Ok, "libibverbs and libmlx5 load".into());
    };
    let error = error.to_string();
    let cause = error.split("; ").next().unwrap_or_default();
    let message = format!("{cause}; only cards and the software NIC need rdma-core");
    let severity = if has_card {
        Severity::Problem
    } else {
        Severity::Note
    };
    finding(severity, message).fix(install_rdma_core())
}

fn install_rdma_core() -> Option<String> {
    let release: String = read("/etc/os-release")?;
    let value = |key| release.lines().find_map(|line| line.strip_prefix(key));
    let names = [value("ID="), value("ID_LIKE=")].into_iter().flatten();
    let mut names = names.flat_map(|names| names.trim_matches(['"', '\'']).split(' '));
    let command = names.find_map(|name| match name {
        "debian" | "ubuntu" => Some("apt-get install libibverbs1 ibverbs-providers"),
        "fedora" | "rhel" => Some("dnf install libibverbs"),
        "suse" => Some("zypper install libibverbs1 libmlx5-1"),
        "arch" => Some("pacman -S rdma-core"),
        _ => None,
    })?;
    Some(format!("sudo {command}"))
}

/// Such a card has no interface to be found by.
fn wrong_driver(card: &Hardware) -> Option<Finding> {
    let address = name_of(&card.0);
    let finding = |severity, state: &str| {
        let message = format!("the ConnectX at {address} {state}");
        Finding::new(severity, "driver", message)
    };
    let probe = format!("echo {address} | sudo tee /sys/bus/pci/drivers_probe");
    match card.driver().as_deref() {
        Some("mlx5_core" | "mlx4_core") => None,
        // These two are often meant, as for a virtual machine's function.
        None => Some(
            finding(Severity::Warning, "has no driver")
                .fix(format!("sudo modprobe mlx5_core && {probe}")),
        ),
        Some(other) => {
            let device = card.0.display();
            let state = format!("is bound to {other}, and rawlane needs mlx5_core");
            Some(finding(Severity::Note, &state).fix(format!(
                "echo | sudo tee {device}/driver_override && echo {address} | sudo tee \
                 {device}/driver/unbind && {probe}"
            )))
        }
    }
}

fn huge_pages() -> Finding {
    let finding = |severity, message: &str| Finding::new(severity, "huge-pages", message);
    match read::<String>(TRANSPARENT_PAGES) {
        Some(modes) if modes.contains("[never]") => finding(
            Severity::Warning,
            "transparent ones are off, so packet memory costs more TLB misses",
        )
        .fix(format!("echo madvise | sudo tee {TRANSPARENT_PAGES}")),
        Some(_) => finding(
            Severity::Ok,
            "transparent ones are on, and none need be reserved",
        ),
        None => finding(Severity::Note, "this kernel shows no transparent ones"),
    }
}

fn socket_buffers(privileges: &Privileges) -> Finding {
    let finding = |severity, message| Finding::new(severity, "socket-buffers", message);
    let wanted = size(SOCKET_BUFFER);
    let raise = format!("sudo sysctl -w net.core.rmem_max={SOCKET_BUFFER}");
    match read::<u64>("/proc/sys/net/core/rmem_max") {
        Some(limit) if limit >= SOCKET_BUFFER => {
            finding(Severity::Ok, format!("up to {}", size(limit)))
        }
        _ if privileges.has_on_host(Capability::NetAdmin) => {
            finding(Severity::Ok, "CAP_NET_ADMIN lifts the limit".into())
        }
        Some(limit) => {
            let limit = size(limit);
            let message = format!("a socket gets {limit} of the {wanted} that rawlane asks for");
            finding(Severity::Warning, message).fix(raise)
        }
        None => {
            let message = format!("the limit shows only outside this namespace; {wanted} is best");
            finding(Severity::Note, message).fix(raise)
        }
    }
}

fn software_nic(privileges: &Privileges) -> Finding {
    // Each setting, the value that forbids user namespaces, and one that allows them.
    let settings = [
        ("user.max_user_namespaces", 0, 15_000),
        ("kernel.unprivileged_userns_clone", 0, 1),
        ("kernel.apparmor_restrict_unprivileged_userns", 1, 0),
    ];
    let changes = settings.into_iter().filter_map(|(name, forbids, allows)| {
        let value = read::<u64>(format!("/proc/sys/{}", name.replace('.', "/")))?;
        (value == forbids).then(|| format!("{name}={allows}"))
    });
    let changes: Vec<_> = changes.collect();
    let finding = |severity, message| Finding::new(severity, "software-nic", message);
    if changes.is_empty() || privileges.has(Capability::SysAdmin) {
        return finding(Severity::Ok, "no sysctl forbids its namespaces");
    }
    let message = "`rawlane sim` needs user namespaces, which are forbidden";
    finding(Severity::Note, message).fix(format!("sudo sysctl -w {}", changes.join(" ")))
}
