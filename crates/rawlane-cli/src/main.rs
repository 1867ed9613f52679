//! The `rawlane` command.

mod sim;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Zero-copy UDP on mlx5 Raw Packet queue pairs
#[derive(Parser)]
#[command(name = "rawlane", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Sim(sim::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Sim(args) => sim::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("rawlane: {error:#}");
        ExitCode::FAILURE
    })
}
