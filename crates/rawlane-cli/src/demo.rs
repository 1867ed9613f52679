//! `rawlane demo`: the main job from end to end, on the software NIC.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, HumanCount};
use rawlane::{
    Backend, Block, Endpoint, Faults, Fill, Layout, Receiver, Report, SendReport, Sender,
};

use crate::ledger;
use crate::signals::PATIENCE;

const STREAM: &str = "udp://239.1.2.3:5000";
/// Naming the software NIC's interface keeps the stream off every real network.
const INTERFACE: &str = "sim0";
const PACKETS: u64 = 50_000;
const PAYLOAD_LEN: usize = 1024;
const FILL: u8 = 0;
/// The share of packets that each kind of fault hits.
const FAULT_SHARE: f64 = 0.0002;
const SEED: u64 = 1;
/// How long packets may be missing, once all are sent, before the demo fails.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// Given by the demo to itself, once it runs under the software NIC
    #[arg(long, hide = true)]
    inside_sim: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if !args.inside_sim {
        let rawlane = env::current_exe().context("cannot find the rawlane program")?;
        let mut sim = Command::new(&rawlane);
        sim.args(["sim", "--lossless", "--"])
            .arg(&rawlane)
            .args(["demo", "--inside-sim"]);
        return Err(sim.exec()).context("cannot start the software NIC");
    }

    let endpoint: Endpoint = STREAM.parse()?;
    let layout = Layout::new(8, "0:u64be".parse()?)?.payload_len(PAYLOAD_LEN);
    let mut receiver = Receiver::builder(layout.clone())
        .backend(Backend::Mlx5)
        .interface(INTERFACE)
        .fill(Fill::Byte(FILL))
        .listen(endpoint)?;
    show(&format!(
        "Sending {} numbered packets of {PAYLOAD_LEN} bytes to {STREAM}, some of them dropped,\n\
         late or doubled on purpose. Both ends use the mlx5 path, on a software ConnectX.\n",
        HumanCount(PACKETS)
    ))?;

    let mut checker = Checker::default();
    let sent = exchange(&mut receiver, &mut checker, layout, endpoint)?;
    let report = receiver.report();
    let lines = ledger_lines(&sent, report);
    show(&table(&lines))?;
    ensure!(
        lines.iter().all(|line| line.sender == line.receiver),
        "the receiver's ledger differs from what the sender did"
    );
    ensure!(
        (checker.next_key, checker.holes) == (PACKETS, report.lost),
        "the blocks hold {} positions and {} holes, which is not what the ledger says",
        checker.next_key,
        checker.holes
    );
    show(&format!(
        "OK: the two sides agree, and every byte of {} was checked and is in its place.\n\n\
         Next, put a file of your own through it:\n  \
         rawlane sim --lossless -- bash     # a shell that has the software NIC\n  \
         rawlane recv {STREAM} --header-len 8 --seq 0:u64be --idle-timeout 1s -o copy &\n  \
         sleep 1; rawlane send FILE {STREAM}",
        HumanBytes(PACKETS * PAYLOAD_LEN as u64)
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// Sends on a second thread, and receives until all that was sent has come.
fn exchange(
    receiver: &mut Receiver,
    checker: &mut Checker,
    layout: Layout,
    endpoint: Endpoint,
) -> Result<SendReport> {
    let sending = thread::Builder::new()
        .name("sender".into())
        .spawn(move || send(layout, endpoint));
    let sending = sending.context("cannot start a thread")?;
    let mut receive_some = |receiver: &mut Receiver| match receiver.recv_timeout(PATIENCE)? {
        Some(block) => checker.check(&block),
        None => Ok(()),
    };
    while !sending.is_finished() {
        receive_some(receiver)?;
    }
    let sent = sending
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    let deadline = Instant::now() + GIVE_UP_AFTER;
    while receiver.report().received < sent.sent && Instant::now() < deadline {
        receive_some(receiver)?;
    }
    receiver.stop();
    while !receiver.is_finished() {
        receive_some(receiver)?;
    }
    Ok(sent)
}

fn send(layout: Layout, endpoint: Endpoint) -> Result<SendReport> {
    let faults = Faults::new(SEED)
        .drop(FAULT_SHARE)
        .reorder(FAULT_SHARE)
        .duplicate(FAULT_SHARE);
    let mut sender = Sender::builder()
        .backend(Backend::Mlx5)
        .interface(INTERFACE)
        .layout(layout)
        .faults(faults)
        .connect(endpoint)?;
    let mut keys = 0..PACKETS;
    while !keys.is_empty() {
        let mut buffer = sender.buffer()?;
        let mut len = 0;
        for (payload, key) in buffer.chunks_exact_mut(PAYLOAD_LEN).zip(&mut keys) {
            write_payload(key, payload);
            len += PAYLOAD_LEN;
        }
        sender.send(buffer, len)?;
    }
    sender.flush()?;
    Ok(sender.report().clone())
}

/// No two payloads are alike, so one in the wrong place cannot pass.
fn write_payload(key: u64, payload: &mut [u8]) {
    fastrand::Rng::with_seed(key).fill(payload);
}

#[derive(Default)]
struct Checker {
    next_key: u64,
    holes: u64,
}

impl Checker {
    fn check(&mut self, block: &Block) -> Result<()> {
        let (first, next) = (block.first_key(), self.next_key);
        ensure!(
            first == next,
            "a block starts at key {first} instead of {next}"
        );
        let mut expected = [0; PAYLOAD_LEN];
        for (payload, &is_present) in block.payload().chunks(PAYLOAD_LEN).zip(block.present()) {
            if is_present {
                write_payload(self.next_key, &mut expected);
            } else {
                expected.fill(FILL);
                self.holes += 1;
            }
            ensure!(
                payload == expected,
                "the bytes at key {} are wrong",
                self.next_key
            );
            self.next_key += 1;
        }
        Ok(())
    }
}

/// One figure, as each side has counted it.
struct Line {
    name: &'static str,
    sender: u64,
    receiver: u64,
    meaning: String,
}

fn ledger_lines(sent: &SendReport, report: &Report) -> [Line; 5] {
    let line = |name, sender, receiver, meaning: &str| Line {
        name,
        sender,
        receiver,
        meaning: meaning.into(),
    };
    let outcomes = &report.outcomes;
    let lost = format!("filled with zeros{}", ledger::gaps(&report.gaps));
    [
        line(
            "received",
            sent.sent,
            report.received,
            "each packet has exactly one outcome:",
        ),
        line(
            "  placed",
            PACKETS - sent.dropped,
            outcomes.placed,
            "its payload is in the output, in key order",
        ),
        line(
            "  duplicate",
            sent.duplicated,
            outcomes.duplicate,
            "its key had already come",
        ),
        line(
            "reordered",
            sent.reordered,
            report.reordered,
            "came after a higher key, and was still placed",
        ),
        line("lost", sent.dropped, report.lost, &lost),
    ]
}

fn table(lines: &[Line]) -> String {
    let mut table = format!("{:11}{:>10}{:>10}\n", "", "sender", "receiver");
    for Line {
        name,
        sender,
        receiver,
        meaning,
    } in lines
    {
        let [sender, receiver] = [sender, receiver].map(|&count| HumanCount(count).to_string());
        table += &format!("{name:11}{sender:>10}{receiver:>10}   {meaning}\n");
    }
    table
}

fn show(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}
