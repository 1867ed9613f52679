//! `rawlane sim`: runs a command with a software ConnectX.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Context;
use rawlane_sim::{Nic, Simulator};

use crate::values;

const START_UP_OPTIONS: [&str; 8] = [
    "nic",
    "lossless",
    "tap",
    "memlock",
    "no_net_raw",
    "no_roce",
    "no_devx",
    "cqe_version",
];

/// Run a command with a software ConnectX, in a private network
///
/// The command and its children see the verbs device mlx5_0 and its interface sim0 (192.0.2.1/24,
/// 2001:db8::1/64, MTU 9000). No root is needed, and no traffic can leave. The exit status is the
/// command's.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The card to play
    #[arg(long, value_enum, default_value_t = Card::Cx5)]
    nic: Card,

    /// Make a packet that finds no buffer wait, rather than be dropped and counted
    #[arg(long)]
    lossless: bool,

    /// Write every frame on the wire to a capture
    #[arg(long, value_name = "FILE.pcap")]
    tap: Option<PathBuf>,

    /// Fault: limit each process's locked memory, as in 64K or 8MiB
    #[arg(long, value_name = "SIZE", value_parser = values::size::<u64>)]
    memlock: Option<u64>,

    /// Fault: refuse raw queue pairs, as the kernel does without CAP_NET_RAW
    #[arg(long)]
    no_net_raw: bool,

    /// Fault: leave the port without a GID, so that an RC queue pair cannot reach RTR
    #[arg(long)]
    no_roce: bool,

    /// Fault: refuse to open a context with DevX
    #[arg(long)]
    no_devx: bool,

    /// Fault: with 0, the kernel refuses raw queue pairs
    #[arg(long, value_name = "0|1", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=1))]
    cqe_version: u8,

    /// From inside a simulation: raise link-down, link-up or remove, and run no command
    #[arg(long, value_name = "NAME", exclusive = true)]
    fault: Option<String>,

    /// From inside a simulation: run a socket program on the second station, 192.0.2.2
    #[arg(long, conflicts_with_all = START_UP_OPTIONS)]
    peer: bool,

    /// A dynamically linked program, and its arguments
    #[arg(
        value_name = "COMMAND",
        required_unless_present = "fault",
        trailing_var_arg = true
    )]
    command: Vec<OsString>,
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

    let mut simulator = Simulator::new()
        .nic(match args.nic {
            Card::Cx4 => Nic::Cx4,
            Card::Cx5 => Nic::Cx5,
            Card::Cx7 => Nic::Cx7,
        })
        .lossless(args.lossless)
        .no_net_raw(args.no_net_raw)
        .no_roce(args.no_roce)
        .no_devx(args.no_devx)
        .only_cqe_version_0(args.cqe_version == 0);
    if let Some(path) = args.tap {
        simulator = simulator.tap(path);
    }
    if let Some(bytes) = args.memlock {
        simulator = simulator.memlock(bytes);
    }
    Ok(exit_code(simulator.run(command)?))
}

/// A command's status as a shell reports it: 128 more than the number of a fatal signal.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
}
