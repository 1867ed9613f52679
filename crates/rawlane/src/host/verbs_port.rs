//! What an interface is to the verbs device that it hangs under, as sysfs tells.

use std::path::{Path, PathBuf};

use super::{Interface, entries, name_of, read};

/// One of the interfaces of a verbs device's PCI function.
pub(crate) struct VerbsPort {
    /// The verbs device's.
    pub folder: PathBuf,
    /// From 1.
    pub number: u8,
    interface: PathBuf,
}

impl VerbsPort {
    /// `folder` is a verbs device's.
    pub(crate) fn find(folder: &Path, interface: &str) -> Option<Self> {
        let interface = folder.join("device/net").join(interface);
        Some(Self {
            folder: folder.into(),
            number: read::<u8>(interface.join("dev_port"))?.checked_add(1)?,
            interface,
        })
    }

    /// A file of the verbs device's port.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.join(format!("ports/{}/{name}", self.number))
    }

    pub(crate) fn is_infiniband(&self) -> bool {
        read::<String>(self.file("link_layer")).is_some_and(|layer| layer == "InfiniBand")
    }

    /// Whether it stands for another function on the card's switch. Such an interface hangs under
    /// the uplink's verbs device, and claims the uplink's port.
    pub(crate) fn is_representor(&self) -> bool {
        is_representor(&self.interface)
    }

    /// In switchdev mode the kernel does not ask the card for `out_of_buffer`, which stays 0.
    pub(crate) fn counts_drops(&self) -> bool {
        let interfaces = entries(self.folder.join("device/net"));
        !interfaces.iter().any(|interface| is_representor(interface))
    }

    /// Why raw queues on this port would not carry the interface's traffic, and what to do.
    pub(crate) fn objection(&self) -> Option<String> {
        let (name, card) = (name_of(&self.interface), name_of(&self.folder));
        if self.is_infiniband() {
            return Some(format!(
                "{name} is an IPoIB interface, and raw packet queues need Ethernet; set the port \
                 to Ethernet, or use --backend socket"
            ));
        }
        self.is_representor().then(|| {
            format!(
                "{name} is a switchdev representor, and {card}'s queues carry only the uplink's \
                 traffic; name the virtual function's own interface, or use --backend socket"
            )
        })
    }
}

/// A physical port is p0 or p1. Representors are pf0vf1, pf0sf1 or c1pf0, or on old kernels a number.
fn is_representor(interface: &Path) -> bool {
    read::<String>(interface.join("phys_port_name"))
        .is_some_and(|name| name.contains("pf") || name.parse::<u32>().is_ok())
}

/// A bond that an interface is, or is a port of.
pub(crate) struct Bond {
    pub name: String,
    /// The first of its ports that has a verbs device. Bonding both ports of a ConnectX leaves one
    /// device, which serves both.
    pub verbs_port: Option<String>,
}

impl Bond {
    pub(crate) fn of(interface: &Interface) -> Option<Self> {
        let own = interface.folder()?;
        let folder = own.join("master").canonicalize().unwrap_or(own);
        let ports: String = read(folder.join("bonding/slaves"))?;
        let cards = entries("/sys/class/infiniband");
        let has_card = |port: &&str| {
            cards
                .iter()
                .any(|card| VerbsPort::find(card, port).is_some())
        };
        Some(Self {
            name: name_of(&folder),
            verbs_port: ports.split_whitespace().find(has_card).map(Into::into),
        })
    }

    /// For an interface that has no verbs device of its own.
    pub(crate) fn advice(&self, interface: &str) -> Option<String> {
        let (bond, port) = (&self.name, self.verbs_port.as_ref()?);
        let what = match interface == bond {
            true => format!("{bond} is a bond, and its"),
            false => format!("{interface} is a port of {bond}, whose"),
        };
        Some(format!(
            "{what} verbs device is {port}'s; to use the card, give --interface {port}"
        ))
    }
}
