//! What the launcher and every process under it agree on.

/// The card to play.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nic {
    /// ConnectX-4, which needs the first 18 bytes of each frame inside the send descriptor.
    Cx4,
    /// ConnectX-5.
    #[default]
    Cx5,
    /// ConnectX-7.
    Cx7,
}

impl Nic {
    pub(crate) const ALL: [Self; 3] = [Self::Cx4, Self::Cx5, Self::Cx7];

    pub(crate) fn pci_device(self) -> u16 {
        match self {
            Self::Cx4 => 0x1013,
            Self::Cx5 => 0x1017,
            Self::Cx7 => 0x1021,
        }
    }

    /// Major, minor and sub-minor version. The major one tells the generation.
    pub(crate) fn firmware(self) -> [u16; 3] {
        match self {
            Self::Cx4 => [12, 28, 2006],
            Self::Cx5 => [16, 35, 3006],
            Self::Cx7 => [28, 39, 1002],
        }
    }

    pub(crate) fn min_inline(self) -> usize {
        if self == Self::Cx4 { 18 } else { 0 }
    }
}

/// The options that reach the device.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Config {
    pub nic: Nic,
    pub lossless: bool,
    pub tap: bool,
    pub no_net_raw: bool,
    pub memlock: Option<u64>,
}

pub(crate) const PCI_VENDOR: u16 = 0x15b3;
pub(crate) const NODE_GUID: u64 = 0x0200_00ff_fe00_0001;
pub(crate) const MTU: usize = 9000;
pub(crate) const HOST_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

// These lie on a tmpfs that exists only in the simulator's mount namespace.
pub(crate) const WIRE_PATH: &str = "/sys/class/rawlane_sim/wire";
pub(crate) const DROP_COUNTER_PATH: &str =
    "/sys/class/infiniband/mlx5_0/ports/1/hw_counters/out_of_buffer";
