//! The card's files in `/sys/class`, and the simulator's own beside them.
//!
//! They lie on a tmpfs that covers `/sys/class` in our mount namespace. So they need no temporary
//! directory and vanish however the simulation ends, and any real card is hidden.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::os;
use crate::brake;
use crate::config::{
    Config, DROP_COUNTER_PATH, GID_TABLE_LEN, HOST_INTERFACE, NODE_GUID, Nic, PCI_VENDOR, PortKind,
    WIRE_PATH,
};

const CLASSES: &str = "/sys/class";
const PORT: &str = "infiniband/mlx5_0/ports/1";
pub const LIBRARY_PATH: &str = "/sys/class/rawlane_sim/librawlane_sim.so";
pub const PEER_PATH: &str = "/sys/class/rawlane_sim/peer";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librawlane_sim.so"));

/// Call this in the host station's network namespace.
pub fn install(config: &Config, peer_namespace: &File) -> io::Result<()> {
    cover_classes()?;
    describe_card(config.nic)?;
    describe_port(config.port)?;
    describe_gids(config)?;
    describe_link(true)?;
    write(LIBRARY_PATH, LIBRARY)?;
    write(PEER_PATH, "")?;
    bind(&path_of(peer_namespace), Path::new(PEER_PATH))?;
    // Any user may use a card, and the command may change its user.
    for shared in [WIRE_PATH, DROP_COUNTER_PATH, brake::PATH] {
        write(shared, [0])?;
        fs::set_permissions(shared, Permissions::from_mode(0o666))?;
    }
    let counters = Path::new(CLASSES).join(PORT).join("hw_counters");
    fs::create_dir(&counters)?;
    match config.port {
        PortKind::Uplink | PortKind::Representor => write(counters.join("out_of_buffer"), "0\n")?,
        _ => fs::hard_link(DROP_COUNTER_PATH, counters.join("out_of_buffer"))?,
    }
    // Some containers allow no new sysfs. `/sys/class/net` then shows the outside's interfaces.
    let _ = show_own_interfaces();
    Ok(())
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    os::mount(source, target, c"", libc::MS_BIND | libc::MS_REC)
}

fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let path = Path::new(CLASSES).join(path);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, contents)
}

/// Makes `/sys/class` writable, with every class but RDMA's still in it.
fn cover_classes() -> io::Result<()> {
    let covered = File::open(CLASSES)?;
    os::mount(Path::new("rawlane-sim"), Path::new(CLASSES), c"tmpfs", 0)?;
    for class in fs::read_dir(path_of(&covered))? {
        let class = class?;
        let name = class.file_name().to_string_lossy().into_owned();
        if class.path().is_dir() && !name.starts_with("infiniband") && name != "rawlane_sim" {
            let target = Path::new(CLASSES).join(name);
            fs::create_dir(&target)?;
            bind(&class.path(), &target)?;
        }
    }
    Ok(())
}

/// A sysfs shows the interfaces of the namespace in which it was mounted.
fn show_own_interfaces() -> io::Result<()> {
    let fresh = Path::new("/sys/class/rawlane_sim/sys");
    fs::create_dir(fresh)?;
    let flags = libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
    os::mount(Path::new("sysfs"), fresh, c"sysfs", flags)?;
    ["devices/virtual/net", "class/net"]
        .iter()
        .try_for_each(|part| bind(&fresh.join(part), &Path::new("/sys").join(part)))
}

fn describe_card(nic: Nic) -> io::Result<()> {
    for (name, value) in [
        ("abi_version", "6"),
        ("uverbs0/abi_version", "1"),
        ("uverbs0/ibdev", "mlx5_0"),
        // That of /dev/null, which stands in for the device.
        ("uverbs0/dev", "1:3"),
    ] {
        write(format!("infiniband_verbs/{name}"), format!("{value}\n"))?;
    }

    let (vendor, device) = (PCI_VENDOR, nic.pci_device());
    let modalias = format!("pci:v{vendor:08X}d{device:08X}sv{vendor:08X}sd00000001bc02sc00i00");
    let guid = [48, 32, 16, 0].map(|shift| format!("{:04x}", (NODE_GUID >> shift) as u16));
    let firmware = nic.firmware().map(|part| part.to_string());
    for (name, value) in [
        ("node_type", "1: CA"),
        ("node_guid", &guid.join(":")),
        ("sys_image_guid", &guid.join(":")),
        ("board_id", "RAWLANE_SIM"),
        ("fw_ver", &firmware.join(".")),
        ("device/modalias", &modalias),
        ("device/vendor", &format!("{vendor:#06x}")),
        ("device/device", &format!("{device:#06x}")),
        ("device/numa_node", "-1"),
    ] {
        write(format!("infiniband/mlx5_0/{name}"), format!("{value}\n"))?;
    }
    Ok(())
}

fn describe_port(kind: PortKind) -> io::Result<()> {
    // Each interface of the card, with the name of its port on the card's switch.
    let (link_layer, interfaces): (_, &[_]) = match kind {
        PortKind::Ethernet => ("Ethernet", &[(HOST_INTERFACE, Some("p0"))]),
        PortKind::Infiniband => ("InfiniBand", &[(HOST_INTERFACE, None)]),
        PortKind::Representor => (
            "Ethernet",
            &[(HOST_INTERFACE, Some("pf0vf0")), ("uplink0", Some("p0"))],
        ),
        PortKind::Uplink => (
            "Ethernet",
            &[(HOST_INTERFACE, Some("p0")), ("rep0", Some("pf0vf0"))],
        ),
    };
    for (name, on_switch) in interfaces {
        let folder = format!("infiniband/mlx5_0/device/net/{name}");
        write(format!("{folder}/dev_port"), "0\n")?;
        if let Some(port) = on_switch {
            write(format!("{folder}/phys_port_name"), format!("{port}\n"))?;
        }
    }
    write(format!("{PORT}/link_layer"), format!("{link_layer}\n"))
}

fn describe_gids(config: &Config) -> io::Result<()> {
    for index in 0..GID_TABLE_LEN {
        let gid = config.gid(index);
        let groups = gid.unwrap_or(Ipv6Addr::UNSPECIFIED).segments();
        let text = groups.map(|group| format!("{group:04x}")).join(":");
        write(format!("{PORT}/gids/{index}"), text + "\n")?;
        // libibverbs wants a type even for an empty entry, whose file a kernel refuses to read.
        let kind = ["IB/RoCE v1\n", "RoCE v2\n"][usize::from(index % 2)];
        write(format!("{PORT}/gid_attrs/types/{index}"), kind)?;
        if gid.is_some() {
            write(
                format!("{PORT}/gid_attrs/ndevs/{index}"),
                format!("{HOST_INTERFACE}\n"),
            )?;
        }
    }
    Ok(())
}

pub fn describe_link(is_up: bool) -> io::Result<()> {
    let values = match is_up {
        true => ["4: ACTIVE\n", "5: LinkUp\n"],
        false => ["1: DOWN\n", "3: Disabled\n"],
    };
    // By renaming, so that no reader finds a file empty.
    let classes = Path::new(CLASSES);
    let draft = classes.join("rawlane_sim/draft");
    for (name, value) in ["state", "phys_state"].into_iter().zip(values) {
        write(&draft, value)?;
        fs::rename(&draft, classes.join(PORT).join(name))?;
    }
    Ok(())
}

pub fn remove_card() -> io::Result<()> {
    ["infiniband_verbs/uverbs0", "infiniband/mlx5_0"]
        .iter()
        .try_for_each(|folder| fs::remove_dir_all(Path::new(CLASSES).join(folder)))
}
