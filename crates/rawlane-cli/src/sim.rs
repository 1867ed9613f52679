//! `rawlane sim`: runs a command with a software ConnectX.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Context;
use rawlane_sim::{Nic, Simulator};

/// Run a command with a software ConnectX, in a private network
///
/// The command and its children see the verbs device mlx5_0 and its interface sim0 (192.0.2.1/24,
/// MTU 9000). No root is needed, and no traffic can leave. The exit status is the command's.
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
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memlock: Option<u64>,

    /// Fault: refuse raw queue pairs, as the kernel does without CAP_NET_RAW
    #[arg(long)]
    no_net_raw: bool,

    /// From inside a simulation: run a socket program on the second station, 192.0.2.2
    #[arg(long, conflicts_with_all = ["nic", "lossless", "tap", "memlock", "no_net_raw"])]
    peer: bool,

    /// A dynamically linked program, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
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
        .no_net_raw(args.no_net_raw);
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

fn parse_size(text: &str) -> Result<u64, String> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count = text[..text.len() - unit.len()].parse::<u64>().ok();
    let scale = match unit.trim().to_ascii_uppercase().as_str() {
        "" | "B" => Some(1),
        "K" | "KIB" => Some(1 << 10),
        "M" | "MIB" => Some(1 << 20),
        "G" | "GIB" => Some(1 << 30),
        _ => None,
    };
    (count.zip(scale))
        .and_then(|(count, scale)| count.checked_mul(scale))
        .ok_or_else(|| "give a size such as 65536, 64K or 8MiB".into())
}
