//! `rawlane sim`: runs a command with a software ConnectX.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Context;
use rawlane_options::values;
use rawlane_sim::{Feature, Nic, PortKind, RandomFault, Simulator};

use crate::files::{Role, Roles};

/// Run a command with a software ConnectX, in a private network
///
/// The command and its children see the verbs device mlx5_0 and its interface sim0 (192.0.2.1/24,
/// 2001:db8::1/64, MTU 9000). No root is needed, and no traffic can leave. The exit status is the
/// command's.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// From inside a simulation: raise link-down, link-up, link-flap, remove or discard:N, and run no command
    #[arg(long, value_name = "NAME", exclusive = true)]
    fault: Option<String>,

    /// From inside a simulation: run a socket program on the second station, 192.0.2.2
    #[arg(long, conflicts_with_all = ["Setup", "Shortages", "Chances"])]
    peer: bool,

    /// A dynamically linked program, and its arguments
    #[arg(
        value_name = "COMMAND",
        required_unless_present = "fault",
        trailing_var_arg = true
    )]
    command: Vec<OsString>,

    #[command(flatten)]
    setup: Setup,

    #[command(flatten)]
    shortages: Shortages,

    #[command(flatten)]
    chances: Chances,
}

#[derive(Debug, clap::Args)]
struct Setup {
    /// The card to play
    #[arg(long, value_enum, default_value_t = Card::Cx5)]
    nic: Card,

    /// What sim0 is to the card
    #[arg(long, value_enum, value_name = "KIND", default_value_t = Port::Ethernet)]
    port: Port,

    /// Make a packet that finds no buffer wait, rather than be dropped and counted
    #[arg(long)]
    lossless: bool,

    /// Join sim0's sockets to verbs programs both ways, which a real host does not
    #[arg(long)]
    loopback: bool,

    /// Show the card to DPDK as the only PCI device; pass $RAWLANE_SIM_EAL to the program
    #[arg(long)]
    dpdk: bool,

    /// Exit with 1 if the command succeeds but has broken one of the card's rules
    #[arg(long)]
    strict: bool,

    /// Write every frame on the wire to a capture
    #[arg(long, value_name = "FILE.pcap")]
    tap: Option<PathBuf>,

    /// Let --tap replace a file that is no earlier capture of its own
    #[arg(long, requires = "tap")]
    force: bool,

    /// Decode every descriptor and completion on standard error
    #[arg(long)]
    trace: bool,

    /// End with a line that counts frames, faults and broken rules
    #[arg(long)]
    summary: bool,

    /// Completions in a compressed block, from 1 (no compression) to 64 [default: random]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    cqe_block: Option<u8>,

    /// Let compressed blocks run across the end of their ring
    #[arg(long)]
    wrap_cqe_blocks: bool,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Things to take away")]
struct Shortages {
    /// Features that the card lacks, separated by commas
    #[arg(long, value_enum, value_name = "FEATURE", value_delimiter = ',')]
    without: Vec<Missing>,

    /// Limit each process's locked memory, as in 64K or 8MiB
    #[arg(long, value_name = "SIZE", value_parser = values::size::<u64>)]
    memlock: Option<u64>,

    /// Refuse raw queue pairs, as the kernel does without CAP_NET_RAW
    #[arg(long)]
    no_net_raw: bool,

    /// Leave the port without a GID, so that an RC queue pair cannot reach RTR
    #[arg(long)]
    no_roce: bool,

    /// Refuse to open a context with DevX
    #[arg(long)]
    no_devx: bool,

    /// Refuse every flow rule
    #[arg(long)]
    no_steering: bool,

    /// With 0, the kernel refuses raw queue pairs
    #[arg(long, value_name = "0|1", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=1))]
    cqe_version: u8,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Random faults, each for a share of the frames, as in 0.01 or 1%")]
struct Chances {
    /// Lose the frame
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    drop: Option<f64>,

    /// Let up to eight later frames pass it
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    reorder: Option<f64>,

    /// Deliver it twice
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    duplicate: Option<f64>,

    /// Flip one bit of its payload
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    corrupt: Option<f64>,

    /// Hold back its completion, and those behind it
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    delay: Option<f64>,

    /// Complete its descriptor with an error that stops the queue
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    error: Option<f64>,

    /// Take the link down for some 50 ms
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    flap: Option<f64>,

    /// Remove the card
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    remove: Option<f64>,

    /// The same seed gives the same faults
    #[arg(long, value_name = "N", default_value = "0", value_parser = values::count::<u64>)]
    seed: u64,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Card {
    /// ConnectX-4, which needs the 18-byte inline header
    Cx4,
    /// ConnectX-5
    Cx5,
    /// ConnectX-7
    Cx7,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Port {
    /// Its Ethernet port
    Ethernet,
    /// An IPoIB interface, on which raw queues carry nothing
    Infiniband,
    /// A representor in switchdev mode, whose traffic raw queues do not carry
    Representor,
    /// The uplink in switchdev mode, whose drop counter stays 0
    Uplink,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Missing {
    Checksums,
    Compression,
    Empw,
    IndirectKeys,
    RateLimits,
    Striding,
    WaitOnTime,
}

impl Setup {
    fn simulator(self) -> Simulator {
        let mut simulator = Simulator::new()
            .nic(match self.nic {
                Card::Cx4 => Nic::Cx4,
                Card::Cx5 => Nic::Cx5,
                Card::Cx7 => Nic::Cx7,
            })
            .port(match self.port {
                Port::Ethernet => PortKind::Ethernet,
                Port::Infiniband => PortKind::Infiniband,
                Port::Representor => PortKind::Representor,
                Port::Uplink => PortKind::Uplink,
            })
            .lossless(self.lossless)
            .loopback(self.loopback)
            .dpdk(self.dpdk)
            .strict(self.strict)
            .trace(self.trace)
            .summary(self.summary)
            .wrap_compressed_blocks(self.wrap_cqe_blocks);
        if let Some(path) = self.tap {
            simulator = simulator.tap(path);
        }
        if let Some(len) = self.cqe_block {
            simulator = simulator.compressed_block_len(len.into());
        }
        simulator
    }
}

impl Shortages {
    fn apply(self, mut simulator: Simulator) -> Simulator {
        for missing in self.without {
            simulator = simulator.without(match missing {
                Missing::Checksums => Feature::Checksums,
                Missing::Compression => Feature::Compression,
                Missing::Empw => Feature::Empw,
                Missing::IndirectKeys => Feature::IndirectKeys,
                Missing::RateLimits => Feature::RateLimits,
                Missing::Striding => Feature::Striding,
                Missing::WaitOnTime => Feature::WaitOnTime,
            });
        }
        if let Some(bytes) = self.memlock {
            simulator = simulator.memlock(bytes);
        }
        simulator
            .no_net_raw(self.no_net_raw)
            .no_roce(self.no_roce)
            .no_devx(self.no_devx)
            .no_steering(self.no_steering)
            .only_cqe_version_0(self.cqe_version == 0)
    }
}

impl Chances {
    fn apply(self, mut simulator: Simulator) -> Simulator {
        for (fault, share) in [
            (RandomFault::Drop, self.drop),
            (RandomFault::Reorder, self.reorder),
            (RandomFault::Duplicate, self.duplicate),
            (RandomFault::Corrupt, self.corrupt),
            (RandomFault::Delay, self.delay),
            (RandomFault::Error, self.error),
            (RandomFault::Flap, self.flap),
            (RandomFault::Remove, self.remove),
        ] {
            simulator = simulator.random_fault(fault, share.unwrap_or_default());
        }
        simulator.seed(self.seed)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(name) = &args.fault {
        rawlane_sim::raise_fault(name)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (program, arguments) = args.command.split_first().context("name a command")?;
    let mut command = Command::new(program);
    command.args(arguments);
    if args.peer {
        return Err(rawlane_sim::exec_at_peer(command).into());
    }

    let roles = Roles::new(args.setup.force);
    let _locked = roles.side_file(args.setup.tap.as_deref(), Role::Tap)?;
    let simulator = args
        .chances
        .apply(args.shortages.apply(args.setup.simulator()));
    Ok(exit_code(simulator.run(command)?))
}

/// A command's status as a shell reports it: 128 more than the number of a fatal signal.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
}
