//! The launcher: builds the private network, runs the command in it, and joins its kernel to the wire.

mod error;
mod hub;
mod namespaces;
mod netlink;
mod network;
mod os;
mod packet_socket;
mod pci;
mod supervise;
mod sysfs;
mod tap;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::{env, io, panic, thread};

pub use error::Error;
pub use tap::is_tap;

use crate::brake::Brake;
use crate::config::{Config, DROP_COUNTER_PATH, Feature, Nic, PortKind, WIRE_PATH};
use crate::device::MAX_COMPRESSED;
use crate::dice::RandomFault;
use crate::fault::{self, Named};
use crate::sys;
use crate::wire::{Impairer, Tally, Wire};
use error::Doing;
use hub::Hub;
use network::Network;
use tap::Tap;

/// The ring for kernel senders when frames may be dropped. It rides out a late device thread.
const LOSSY_RING_LEN: usize = 64 << 20;

/// Runs a command with a software ConnectX.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Simulator {
    config: Config,
    tap: Option<PathBuf>,
    strict: bool,
    dpdk: bool,
}

impl Simulator {
    /// A ConnectX-5 that drops a packet which finds no buffer.
    pub fn new() -> Self {
        Self::default()
    }

    /// The card to play.
    pub fn nic(mut self, nic: Nic) -> Self {
        self.config.nic = nic;
        self
    }

    /// What `sim0` is to its verbs device.
    pub fn port(mut self, kind: PortKind) -> Self {
        self.config.port = kind;
        self
    }

    /// Joins the sockets of `sim0` to verbs programs both ways, which a real host does not.
    pub fn loopback(mut self, is_always_on: bool) -> Self {
        self.config.loopback = is_always_on;
        self
    }

    /// Makes a packet that finds no buffer wait for one.
    pub fn lossless(mut self, lossless: bool) -> Self {
        self.config.lossless = lossless;
        self
    }

    /// Writes every frame on the wire to this pcap file.
    pub fn tap(mut self, path: impl Into<PathBuf>) -> Self {
        self.tap = Some(path.into());
        self.config.tap = true;
        self
    }

    /// Decodes every descriptor and completion on standard error.
    pub fn trace(mut self, trace: bool) -> Self {
        self.config.trace = trace;
        self
    }

    /// Ends with a line on standard error that counts frames, faults and broken rules.
    pub fn summary(mut self, summary: bool) -> Self {
        self.config.summary = summary;
        self
    }

    /// Makes [`run`](Self::run) fail if the command succeeds but has broken a rule.
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }

    /// Shows the card as the only PCI device, and sets `RAWLANE_SIM_EAL` to the
    /// options that a DPDK program needs.
    pub fn dpdk(mut self, dpdk: bool) -> Self {
        self.dpdk = dpdk;
        self
    }

    /// Puts this many completions in each compressed block where it can, rather than a random number.
    /// It is held between 1, which compresses nothing, and 64.
    pub fn compressed_block_len(mut self, len: usize) -> Self {
        self.config.block_len = len.clamp(1, MAX_COMPRESSED) as u64;
        self
    }

    /// Lets compressed blocks run across the end of their ring, which DPDK's vector code cannot read.
    pub fn wrap_compressed_blocks(mut self, wrap: bool) -> Self {
        self.config.wrap_blocks = wrap;
        self
    }

    /// Decides which frames the random faults strike, and the lengths of compressed blocks.
    pub fn seed(mut self, seed: u64) -> Self {
        self.config.seed = seed;
        self
    }

    /// Has a fault strike this share of the frames, from 0 to 1.
    pub fn random_fault(mut self, fault: RandomFault, share: f64) -> Self {
        self.config.chances[fault as usize] = share;
        self
    }

    /// A fault: the card lacks a feature, and does not advertise it.
    pub fn without(mut self, feature: Feature) -> Self {
        self.config.missing |= 1 << feature as u64;
        self
    }

    /// A fault: each process may lock only this many bytes for its regions and rings.
    pub fn memlock(mut self, bytes: u64) -> Self {
        self.config.memlock = Some(bytes);
        self
    }

    /// A fault: raw queue pairs are refused, as they are without `CAP_NET_RAW`.
    pub fn no_net_raw(mut self, refuse: bool) -> Self {
        self.config.no_net_raw = refuse;
        self
    }

    /// A fault: the port has no GID, so an RC queue pair cannot reach RTR.
    pub fn no_roce(mut self, disable: bool) -> Self {
        self.config.no_roce = disable;
        self
    }

    /// A fault: no context can be opened with DevX.
    pub fn no_devx(mut self, refuse: bool) -> Self {
        self.config.no_devx = refuse;
        self
    }

    /// A fault: every flow is refused, as on a function that has no steering.
    pub fn no_steering(mut self, refuse: bool) -> Self {
        self.config.no_steering = refuse;
        self
    }

    /// A fault: the card has only CQE version 0, under which raw queue pairs are refused.
    pub fn only_cqe_version_0(mut self, is_old: bool) -> Self {
        self.config.only_cqe_version_0 = is_old;
        self
    }

    /// Runs the command to its end, passing on SIGINT, SIGTERM, SIGHUP and SIGQUIT.
    ///
    /// This takes the calling process over, so make it the last thing that the process does. It must
    /// have one thread; it stays in the private network afterwards; and once the command has ended,
    /// all its other children are ended too.
    pub fn run(mut self, mut command: Command) -> Result<ExitStatus, Error> {
        if self.dpdk {
            // DPDK needs DevX only to learn that the card can wait for a time.
            self.config.no_devx |= !self.config.has(Feature::WaitOnTime);
            pci::describe_to(&mut command, &self.config);
        }
        let tap = self.tap.as_deref().map(Tap::create).transpose()?;
        let hub = self.build_hub(tap)?;
        let inbox = hub.wire.claim_inbox();
        let inbox = (inbox.ok_or(io::ErrorKind::OutOfMemory.into())).doing("join the wire")?;
        os::limit_locked_memory(self.config.memlock.unwrap_or(libc::RLIM_INFINITY))
            .doing("set the limit on locked memory")?;
        let preloads = preloads(&command);
        command
            .env("SYSFS_PATH", "/sys")
            .env("LD_PRELOAD", preloads);

        let signals = supervise::hold_signals();
        let status = thread::scope(|scope| {
            let links = [
                scope.spawn(|| hub.run_uplink()),
                scope.spawn(|| hub.run_downlink(inbox)),
            ];
            let has_failed = || links.iter().any(|link| link.is_finished());
            let status = supervise::run(command, &signals, has_failed);
            hub.stop();
            for link in links {
                link.join().unwrap_or_else(|p| panic::resume_unwind(p))?;
            }
            status
        })?;
        hub.tap.as_ref().map_or(Ok(()), Tap::flush)?;
        if self.config.summary {
            sys::say_as(" summary", hub.wire.summary());
        }
        let status = status.expect("a link ends early only with an error");
        match hub.wire.total(Tally::BrokenRules) {
            count @ 1.. if self.strict && status.success() => Err(Error::BrokenRules(count)),
            _ => Ok(status),
        }
    }

    fn build_hub(&self, tap: Option<Tap>) -> Result<Hub, Error> {
        namespaces::enter()?;
        let network = Network::build(match self.config.lossless {
            true => hub::BACKLOG_LEN,
            false => LOSSY_RING_LEN,
        })?;
        network::accept_own_address(self.config.loopback).doing("set accept_local")?;
        sysfs::install(&self.config, &network.peer.namespace)
            .doing("put the card's files in /sys/class, which must be mounted")?;
        if self.dpdk {
            pci::install(self.config.nic).doing("put the card in /sys/bus/pci")?;
        }
        let wire = Wire::create(
            Path::new(WIRE_PATH),
            Path::new(DROP_COUNTER_PATH),
            self.config,
        );
        Ok(Hub {
            wire: Arc::new(wire.doing("create the wire")?),
            brake: Brake::open().doing("map the senders' brake")?,
            network,
            // Far from the streams that queues get.
            impairers: [u64::MAX, u64::MAX - 1]
                .map(|stream| Impairer::new(&self.config, stream).map(Mutex::new)),
            tap,
            stopping: false.into(),
        })
    }
}

/// The command's `LD_PRELOAD`, with our library last: a sanitizer's insists on coming first.
fn preloads(command: &Command) -> OsString {
    let mut list = match command.get_envs().find(|(name, _)| *name == "LD_PRELOAD") {
        Some((_, value)) => value.map(OsStr::to_owned),
        None => env::var_os("LD_PRELOAD"),
    }
    .unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(sysfs::LIBRARY_PATH);
    list
}

/// Replaces this process, which must be inside a simulation, with the command on the second
/// station, 192.0.2.2. Returns only if that fails.
pub fn exec_at_peer(mut command: Command) -> Error {
    let Ok(namespace) = File::open(sysfs::PEER_PATH) else {
        return Error::NotInside;
    };
    if let Err(error) = os::enter_network(&namespace).doing("enter the second station") {
        return error;
    }
    let cause = command.exec();
    let program = command.get_program().into();
    Error::Command { program, cause }
}

/// Raises `link-down`, `link-up`, `link-flap`, `remove` or `discard:N` in the simulation that this
/// process is inside, and returns once it has happened.
pub fn raise_fault(name: &str) -> Result<(), Error> {
    let raise: &dyn Fn(Wire) -> io::Result<()> = match fault::parse(name) {
        Some(Named::Port(fault)) => &move |wire| wire.request(fault),
        Some(Named::Discard(count)) => &move |wire| {
            wire.discard_next(count);
            Ok(())
        },
        _ => return Err(Error::UnknownFault(name.into())),
    };
    if !Path::new(WIRE_PATH).exists() {
        return Err(Error::NotInside);
    }
    Wire::join_simulation()
        .and_then(raise)
        .doing("raise the fault")
}
