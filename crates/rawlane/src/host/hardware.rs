//! The card behind an interface, as sysfs describes it.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Cores, Interface};

/// The one value in a file of `/sys` or `/proc`.
pub(crate) fn read<T: FromStr>(file: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// What is in a folder, in order.
pub(crate) fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

impl Interface {
    /// Its folder in sysfs, unless that is of another network namespace's interface of this name.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        let folder = Path::new("/sys/class/net").join(&self.name);
        let mac = self.mac.map(|byte| format!("{byte:02x}")).join(":");
        let is_ours = read(folder.join("ifindex")) == Some(self.index)
            && (!self.is_ethernet || read(folder.join("address")) == Some(mac));
        is_ours.then_some(folder)
    }

    /// The folder of the verbs device that has it as a port.
    pub(crate) fn verbs_folder(&self) -> Option<PathBuf> {
        let has_port = |card: &PathBuf| card.join("device/net").join(&self.name).is_dir();
        entries("/sys/class/infiniband").into_iter().find(has_port)
    }
}

/// A device's folder.
pub(crate) struct Hardware(pub PathBuf);

impl Hardware {
    /// `None` for an interface that is only software.
    pub(crate) fn of(port: &Interface) -> Option<Self> {
        let folders = [port.folder(), port.verbs_folder()].into_iter().flatten();
        let mut devices = folders.map(|folder| folder.join("device"));
        devices.find(|device| device.is_dir()).map(Self)
    }

    pub(crate) fn value<T: FromStr>(&self, name: &str) -> Option<T> {
        // A virtio device, or a card's subfunction, lies within the PCI device that has these.
        read(self.0.join(name)).or_else(|| read(self.0.join("..").join(name)))
    }

    /// The kernel writes -1 where it does not know.
    pub(crate) fn node(&self) -> Option<u16> {
        self.value("numa_node")
    }

    /// Those of its NUMA node, if that has any.
    pub(crate) fn cores(&self) -> Option<Cores> {
        let node = self.node()?;
        read(format!("/sys/devices/system/node/node{node}/cpulist"))
    }

    pub(crate) fn driver(&self) -> Option<String> {
        Some(name_of(&fs::read_link(self.0.join("driver")).ok()?))
    }

    /// As in 0000:3b:00.0.
    pub(crate) fn pci_address(&self) -> Option<String> {
        Some(name_of(&self.0.canonicalize().ok()?)).filter(|name| name.contains(':'))
    }
}
