//! What the launcher and every process under it agree on.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::dice::RandomFault;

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

    /// The base-2 logarithm of the fewest strides in a descriptor.
    pub(crate) fn min_log_strides(self) -> u32 {
        if self == Self::Cx7 { 3 } else { 9 }
    }

    pub(crate) fn has_real_time_clock(self) -> bool {
        self == Self::Cx7
    }

    pub(crate) fn min_inline(self) -> usize {
        if self == Self::Cx4 { 18 } else { 0 }
    }
}

/// What `sim0` is to its verbs device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortKind {
    /// Its Ethernet port.
    #[default]
    Ethernet,
    /// An IPoIB interface. Raw queues can be made, and carry nothing.
    Infiniband,
    /// A virtual function's representor in switchdev mode. Raw queues are made on the uplink, so
    /// they carry none of its traffic.
    Representor,
    /// The uplink in switchdev mode, whose `out_of_buffer` stays 0.
    Uplink,
}

impl PortKind {
    const ALL: [Self; 4] = [
        Self::Ethernet,
        Self::Infiniband,
        Self::Representor,
        Self::Uplink,
    ];

    pub(crate) fn has_raw_queues(self) -> bool {
        matches!(self, Self::Ethernet | Self::Uplink)
    }
}

/// Something that a card may lack. A ConnectX-4 has no eMPW, indirect keys or rate limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// Checking and filling in IP, UDP and TCP checksums.
    Checksums,
    /// Compressed completions.
    Compression,
    /// Enhanced multi-packet sends.
    Empw,
    /// Indirect and interleaved memory keys.
    IndirectKeys,
    /// Rate limits on send queues.
    RateLimits,
    /// The striding receive ring.
    Striding,
    /// Descriptors that wait for a time, which only a ConnectX-7 has.
    WaitOnTime,
}

/// The options that reach the device.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Config {
    pub nic: Nic,
    pub port: PortKind,
    /// One bit for each [`Feature`] that is taken away.
    pub missing: u64,
    pub memlock: Option<u64>,
    /// The length of compressed blocks, or 0 for random ones.
    pub block_len: u64,
    pub seed: u64,
    /// By [`RandomFault`].
    pub chances: [f64; RandomFault::COUNT],
    pub lossless: bool,
    /// The port's loopback is on, whoever has the device open.
    pub loopback: bool,
    pub tap: bool,
    pub trace: bool,
    pub summary: bool,
    pub wrap_blocks: bool,
    pub no_net_raw: bool,
    pub no_roce: bool,
    pub no_devx: bool,
    pub no_steering: bool,
    pub only_cqe_version_0: bool,
}

impl Config {
    fn switches(&mut self) -> [&mut bool; 11] {
        [
            &mut self.lossless,
            &mut self.loopback,
            &mut self.tap,
            &mut self.trace,
            &mut self.summary,
            &mut self.wrap_blocks,
            &mut self.no_net_raw,
            &mut self.no_roce,
            &mut self.no_devx,
            &mut self.no_steering,
            &mut self.only_cqe_version_0,
        ]
    }

    /// As the launcher passes it on.
    pub fn to_words(mut self) -> Vec<u64> {
        let memlock = self.memlock.unwrap_or(u64::MAX);
        let mut words = vec![
            self.nic as u64,
            self.port as u64,
            self.missing,
            memlock,
            self.block_len,
            self.seed,
        ];
        words.extend(self.chances.map(f64::to_bits));
        words.extend(self.switches().map(|is_on| u64::from(*is_on)));
        words
    }

    pub fn from_words(mut words: impl Iterator<Item = u64>) -> Self {
        let mut next = || words.next().unwrap_or(0);
        let mut config = Self {
            nic: Nic::ALL[next() as usize % Nic::ALL.len()],
            port: PortKind::ALL[next() as usize % PortKind::ALL.len()],
            missing: next(),
            memlock: Some(next()).filter(|&limit| limit != u64::MAX),
            block_len: next(),
            seed: next(),
            chances: std::array::from_fn(|_| f64::from_bits(next())),
            ..Self::default()
        };
        for is_on in config.switches() {
            *is_on = next() != 0;
        }
        config
    }

    pub fn has(&self, feature: Feature) -> bool {
        let is_recent = matches!(
            feature,
            Feature::Empw | Feature::IndirectKeys | Feature::RateLimits
        );
        let is_too_old = self.nic == Nic::Cx4 && is_recent
            || feature == Feature::WaitOnTime && self.nic != Nic::Cx7;
        self.missing & 1 << feature as u64 == 0 && !is_too_old
    }

    /// An entry of the GID table. Each address is there twice: for RoCE v1, and then for v2.
    pub fn gid(&self, index: u8) -> Option<Ipv6Addr> {
        let addresses = [link_local(HOST_MAC), HOST_ADDRESS.to_ipv6_mapped()];
        let address = addresses.get(usize::from(index / 2));
        address.copied().filter(|_| !self.no_roce)
    }
}

/// The address that RFC 4291 derives from a MAC address.
pub(crate) fn link_local([a, b, c, d, e, f]: [u8; 6]) -> Ipv6Addr {
    [
        0xfe,
        0x80,
        0,
        0,
        0,
        0,
        0,
        0,
        a ^ 2,
        b,
        c,
        0xff,
        0xfe,
        d,
        e,
        f,
    ]
    .into()
}

pub(crate) const GID_TABLE_LEN: u8 = 8;
pub(crate) const HOST_INTERFACE: &str = "sim0";
pub(crate) const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub(crate) const PCI_VENDOR: u16 = 0x15b3;
pub(crate) const NODE_GUID: u64 = 0x0200_00ff_fe00_0001;
pub(crate) const MTU: usize = 9000;
pub(crate) const HOST_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

// These lie on a tmpfs that exists only in the simulator's mount namespace.
pub(crate) const WIRE_PATH: &str = "/sys/class/rawlane_sim/wire";
/// The card's `out_of_buffer` is another name for this, which outlives the card's removal.
pub(crate) const DROP_COUNTER_PATH: &str = "/sys/class/rawlane_sim/drops";
