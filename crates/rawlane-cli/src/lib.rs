//! The `rawlane` command. It is a library only so that the Python package can carry it.

#[macro_use]
mod terminal;

mod demo;
mod doctor;
mod files;
mod gaps;
mod inspect;
mod ledger;
mod manual;
mod output;
mod plot;
mod recv;
mod report;
mod selftest;
mod send;
mod signals;
mod sim;
mod status;
mod text;
mod threads;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use rawlane::pcapng;

#[doc(hidden)]
pub use recv::{Args as RecordArgs, Failure, Recording};

/// Receives and sends fast streams of UDP or raw Ethernet, and accounts for every packet
#[derive(Parser)]
#[command(name = "rawlane", version, max_term_width = 100)]
#[command(after_help = "Start with `rawlane demo`. It needs no card and no root.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but loss was above --max-loss.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Command {
    /// Receive a stream, or read it from a capture, and write its payloads in key order
    Recv(recv::Args),
    /// List the streams of a capture or an address, each with the recv command that records it
    Inspect(inspect::Args),
    /// Send a file as a stream, or replay a capture
    Send(send::Args),
    /// Send a faulty stream through the software NIC, check every byte and show the counts
    Demo(demo::Args),
    /// Say what will work on this host, and the command that fixes what will not
    Doctor(doctor::Args),
    /// Run each feature of the mlx5 back end on a card, and compare it with plain verbs
    Selftest(selftest::Args),
    Sim(sim::Args),
    /// Print a shell's completions for this command
    Completions(manual::CompletionsArgs),
    /// Print a man page, or write them all
    Man(manual::ManArgs),
}

/// Runs the command as the whole work of this process, which must have one thread.
///
/// `launcher` is the words that start it again, if this process's own program does not.
#[doc(hidden)]
pub fn run(launcher: Option<&[OsString]>, arguments: impl Iterator<Item = OsString>) -> ExitCode {
    rawlane::Spelling::Flags.choose();
    let words = ["rawlane".into()].into_iter().chain(arguments);
    let command = Cli::parse_from(words).command;
    rawlane::share_heap_if_limited();
    let room = rawlane::check_room().context("there is too little memory to start");
    let result = room.and_then(|()| match command {
        Command::Recv(mut args) => args.describe().and_then(|()| recv::run(&args)),
        Command::Inspect(mut args) => args.describe().and_then(|()| inspect::run(&args)),
        Command::Send(args) => send::run(&args),
        Command::Demo(args) => demo::run(&args, launcher),
        Command::Doctor(args) => doctor::run(&args),
        Command::Selftest(args) => selftest::run(&args),
        Command::Sim(args) => sim::run(args),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man(args) => manual::man(&args, Cli::command()),
    });
    result.unwrap_or_else(|error| {
        say!("error: {}", text::described(&error));
        status::of_failure(&error)
    })
}
