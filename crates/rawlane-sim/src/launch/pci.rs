//! The card as a PCI device, which is how DPDK finds it.
//!
//! DPDK takes over whatever it can see, so every bus is covered, and so are the kernel's modules,
//! by which it would find VFIO and UIO.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::os;
use crate::config::{Config, Feature, Nic, PCI_VENDOR};

/// In a domain that no machine has.
const ADDRESS: &str = "f00d:01:00.0";
/// Without huge pages, shared files or sockets, and with flows through verbs.
const EAL_OPTIONS: &str = "--no-huge -m 256 --no-shconf --no-telemetry";
const DRIVER_OPTIONS: &str = "dv_flow_en=0";
/// In place of `/var/run`, where DPDK would leave a folder.
const RUNTIME_FOLDER: &str = "/sys/class/rawlane_sim/run";

/// Call this after the card's files are in `/sys/class`.
pub fn install(nic: Nic) -> io::Result<()> {
    for covered in ["/sys/bus", "/sys/module"].map(Path::new) {
        if covered.exists() {
            os::mount(Path::new("rawlane-sim"), covered, c"tmpfs", 0)?;
        }
    }
    let device = Path::new("/sys/bus/pci/devices").join(ADDRESS);
    fs::create_dir_all(&device)?;
    fs::create_dir_all("/sys/bus/pci/drivers/mlx5_core")?;
    symlink("../../drivers/mlx5_core", device.join("driver"))?;
    for (name, value) in [
        ("vendor", format!("{PCI_VENDOR:#06x}\n")),
        ("device", format!("{:#06x}\n", nic.pci_device())),
        ("subsystem_vendor", format!("{PCI_VENDOR:#06x}\n")),
        ("subsystem_device", "0x0001\n".into()),
        ("class", "0x020000\n".into()),
        ("numa_node", "0\n".into()),
        ("resource", "0x0 0x0 0x0\n".repeat(7)),
    ] {
        fs::write(device.join(name), value)?;
    }
    let uevent = format!("DRIVER=mlx5_core\nPCI_SLOT_NAME={ADDRESS}\n");
    fs::write("/sys/class/infiniband/mlx5_0/device/uevent", uevent)?;
    fs::create_dir(RUNTIME_FOLDER)
}

/// Gives the command the options that DPDK needs here. The driver's come last, so that more can follow.
pub fn describe_to(command: &mut Command, config: &Config) {
    let mut options = format!("{EAL_OPTIONS} -a {ADDRESS},{DRIVER_OPTIONS}");
    if !config.has(Feature::Compression) {
        // The driver asks for it without looking.
        options += ",rxq_cqe_comp_en=0";
    }
    command
        .env("RAWLANE_SIM_EAL", options)
        .env("RUNTIME_DIRECTORY", RUNTIME_FOLDER)
        .env_remove("SYSFS_PCI_DEVICES");
}
