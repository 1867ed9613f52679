//! `rawlane demo`: the main job from end to end, on the software NIC or else on loopback.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{HumanBytes, HumanCount};
use rawlane::{
    Backend, Block, Device, Endpoint, Faults, Fill, Layout, Receiver, Report, SendReport, Sender,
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
/// A socket's sender sends this many and lets the receiver catch up, which works on any kernel. Two
/// such rounds fit the smallest buffer that hosts usually allow.
const ROUND: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// Given by the demo to itself, once it runs under the software NIC
    #[arg(long, hide = true)]
    inside_sim: bool,

    /// Likewise, to learn whether the card can be opened there
    #[arg(long, hide = true)]
    probe: bool,
}

pub fn run(args: &Args, launcher: Option<&[OsString]>) -> Result<ExitCode> {
    if args.probe {
        Device::open(INTERFACE, Backend::Mlx5)?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.inside_sim {
        return demonstrate(Way {
            backend: Backend::Mlx5,
            interface: INTERFACE,
            endpoint: STREAM.parse()?,
            description: "the mlx5 path, on a software ConnectX".into(),
            preparation: "rawlane sim --lossless -- bash     # a shell that has the software NIC\n  ",
        });
    }
    let rawlane = match launcher {
        Some(words) => words.to_vec(),
        None => vec![
            env::current_exe()
                .context("cannot find the rawlane program")?
                .into(),
        ],
    };
    let Err(obstacle) = try_software_nic(&rawlane) else {
        let failure = in_sim(&rawlane, "--inside-sim").exec();
        return Err(failure).context("cannot start the software NIC");
    };
    let free_port =
        UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr());
    demonstrate(Way {
        backend: Backend::Socket,
        interface: "lo",
        endpoint: free_port
            .context("cannot find a free port on loopback")?
            .into(),
        description: format!(
            "the socket back end, on loopback.\nThe software ConnectX does not run here: {obstacle:#}"
        ),
        preparation: "",
    })
}

fn in_sim(rawlane: &[OsString], option: &str) -> Command {
    let mut sim = Command::new(&rawlane[0]);
    sim.args(&rawlane[1..])
        .args(["sim", "--lossless", "--"])
        .args(rawlane)
        .args(["demo", option]);
    sim
}

fn try_software_nic(rawlane: &[OsString]) -> Result<()> {
    let probe = in_sim(rawlane, "--probe").stdin(Stdio::null()).output()?;
    if probe.status.success() {
        return Ok(());
    }
    match String::from_utf8_lossy(&probe.stderr).lines().last() {
        Some(line) => bail!("{}", line.trim_start_matches("error: ")),
        None => bail!("it ended with {}", probe.status),
    }
}

/// What carries the stream.
struct Way {
    backend: Backend,
    interface: &'static str,
    endpoint: Endpoint,
    description: String,
    /// What the user's own commands need there.
    preparation: &'static str,
}

fn demonstrate(way: Way) -> Result<ExitCode> {
    let Way {
        endpoint,
        preparation,
        ..
    } = way;
    let layout = Layout::new(8, "0:u64be".parse()?)?.payload_len(PAYLOAD_LEN);
    let mut receiver = Receiver::builder(layout.clone())
        .backend(way.backend)
        .interface(way.interface)
        .fill(Fill::Byte(FILL))
        .listen(endpoint)?;
    let faults = Faults::new(SEED)
        .drop(FAULT_SHARE)
        .reorder(FAULT_SHARE)
        .duplicate(FAULT_SHARE);
    let sender = Sender::builder()
        .backend(way.backend)
        .interface(way.interface)
        .layout(layout)
        .faults(faults)
        .connect(endpoint)?;
    show(&format!(
        "Sending {} numbered packets of {PAYLOAD_LEN} bytes to {endpoint}, some of them dropped,\n\
         late or doubled on purpose. Both ends use {}.\n",
        HumanCount(PACKETS),
        way.description
    ))?;

    let mut checker = Checker::default();
    let sent = match way.backend {
        Backend::Socket => take_turns(sender, &mut receiver, &mut checker)?,
        _ => run_side_by_side(sender, &mut receiver, &mut checker)?,
    };
    checker.receive_until(&mut receiver, sent.sent)?;
    receiver.stop();
    while !receiver.is_finished() {
        checker.receive(&mut receiver, PATIENCE)?;
    }
    let report = receiver.report();
    let lines = ledger_lines(&sent, report);
    show(&table(&lines))?;
    ensure!(
        lines.iter().all(|line| line.sender == line.receiver),
        "the receiver's counts differ from what the sender did"
    );
    ensure!(
        (checker.next_key, checker.holes) == (PACKETS, report.lost),
        "the blocks hold {} keys and lack {} packets, which is not what the report says",
        checker.next_key,
        checker.holes
    );
    show(&format!(
        "OK: the two sides agree, and every byte of {} was checked and is in its place.\n\n\
         Next, put a file of your own through it:\n  \
         {preparation}rawlane recv {endpoint} --header-len 8 --seq 0:u64be --idle-timeout 1s -o copy &\n  \
         sleep 1; rawlane send FILE {endpoint}",
        HumanBytes(PACKETS * PAYLOAD_LEN as u64)
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// The software NIC holds its sender back while the receiver is busy.
fn run_side_by_side(
    sender: Sender,
    receiver: &mut Receiver,
    checker: &mut Checker,
) -> Result<SendReport> {
    let sending = thread::Builder::new()
        .name("sender".into())
        .spawn(move || send(sender, usize::MAX, |_| Ok(())));
    let sending = sending.context("cannot start a thread")?;
    while !sending.is_finished() {
        checker.receive(receiver, PATIENCE)?;
    }
    (sending.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn take_turns(
    sender: Sender,
    receiver: &mut Receiver,
    checker: &mut Checker,
) -> Result<SendReport> {
    send(sender, ROUND, |sent| {
        checker.receive_until(receiver, sent.saturating_sub(ROUND as u64))
    })
}

/// `after_each` buffer of up to `most` packets is told how many have been sent.
fn send(
    mut sender: Sender,
    most: usize,
    mut after_each: impl FnMut(u64) -> Result<()>,
) -> Result<SendReport> {
    let mut keys = 0..PACKETS;
    while !keys.is_empty() {
        let mut buffer = sender.buffer()?;
        let mut len = 0;
        for (payload, key) in buffer
            .chunks_exact_mut(PAYLOAD_LEN)
            .take(most)
            .zip(&mut keys)
        {
            write_payload(key, payload);
            len += PAYLOAD_LEN;
        }
        sender.send(buffer, len)?;
        after_each(sender.report().sent)?;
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
    fn receive(&mut self, receiver: &mut Receiver, timeout: Duration) -> Result<()> {
        (receiver.recv_timeout(timeout)?).map_or(Ok(()), |block| self.check(&block))
    }

    fn receive_until(&mut self, receiver: &mut Receiver, packets: u64) -> Result<()> {
        let deadline = Instant::now() + GIVE_UP_AFTER;
        while receiver.report().received < packets {
            let missing = packets - receiver.report().received;
            ensure!(
                Instant::now() < deadline,
                "{missing} packets have not arrived"
            );
            self.receive(receiver, Duration::ZERO)?;
            thread::yield_now();
        }
        Ok(())
    }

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
