//! What the command's tests share: running it, private networks, and streams with known bytes.

// Each test file uses its own part of this.
#![allow(dead_code)]

pub mod gpu;
pub mod nic;
pub mod raw;

use std::io::{BufRead, BufReader, Read};
use std::net::UdpSocket;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use etherparse::PacketBuilder;
use serde_json::Value;
use tempfile::TempDir;

pub const RAWLANE: &str = env!("CARGO_BIN_EXE_rawlane");
pub const GROUP: &str = "239.1.2.3:5000";
/// The layout of [`datagram`].
pub const LAYOUT: &str = "--header-len 8 --seq 0:u64be";
/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(60);
/// Tells a test that has been started again which part it plays.
const ROLE: &str = "RAWLANE_TEST_ROLE";
const EXPECTED: &str = "the test expects: ";

/// A directory of its own in which a test runs the command.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Compares without printing megabytes.
    #[track_caller]
    pub fn assert_holds(&self, name: &str, expected: &[u8]) {
        let actual = self.read(name);
        if actual != expected {
            let same = actual
                .iter()
                .zip(expected)
                .take_while(|(a, b)| a == b)
                .count();
            let (len, expected_len) = (actual.len(), expected.len());
            panic!("{name} has {len} bytes of {expected_len}, and differs at byte {same}");
        }
    }

    /// A report of `recv`, whose outcomes must add up.
    pub fn ledger(&self, name: &str) -> Value {
        let report = self.json(name);
        let outcomes = report["outcomes"].as_object().unwrap().values();
        let sum: u64 = outcomes.map(|count| count.as_u64().unwrap()).sum();
        assert_eq!(report["received"], sum, "{report}");
        report
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// Runs a shell command in which `rawlane` is the program under test.
    pub fn shell(&self, script: &str) -> Finished {
        self.start_shell(script).finish()
    }

    /// Runs `rawlane` with arguments, and redirections, as a shell reads them.
    pub fn run(&self, arguments: &str) -> Finished {
        self.start(arguments).finish()
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.start_shell(&format!("exec rawlane {arguments}"))
    }

    /// Starts a live `recv` into `out` and `report.json`, and waits until it is ready.
    pub fn listen(&self, arguments: &str) -> Running {
        let mut running = self.start(&format!("recv {arguments} -o out --report report.json"));
        running.wait_for_line("listening");
        running
    }

    pub fn start_shell(&self, script: &str) -> Running {
        let directory = PathBuf::from(RAWLANE).with_file_name("");
        let path = format!(
            "{}:{}:/usr/sbin:/sbin",
            directory.display(),
            env::var("PATH").unwrap()
        );
        let mut child = Command::new("sh")
            .args(["-c", script])
            .current_dir(self.0.path())
            .env("PATH", path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, lines) = mpsc::channel();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let mut stdout = child.stdout.take().unwrap();
        let stdout = thread::spawn(move || {
            let mut bytes = Vec::new();
            stdout.read_to_end(&mut bytes).unwrap();
            bytes
        });
        Running {
            child,
            lines,
            stderr: String::new(),
            stdout: Some(stdout),
        }
    }
}

pub struct Running {
    child: Child,
    lines: mpsc::Receiver<String>,
    stderr: String,
    stdout: Option<thread::JoinHandle<Vec<u8>>>,
}

impl Running {
    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    /// The lines that have been waited for.
    pub fn stderr(&self) -> &str {
        &self.stderr
    }

    /// Gives the rest of that line.
    pub fn line_after(&mut self, start: &str) -> String {
        self.wait_for_line(start);
        self.stderr.lines().last().unwrap()[start.len()..].into()
    }

    pub fn wait_for_line(&mut self, start: &str) {
        loop {
            let Ok(line) = self.lines.recv_timeout(HANG) else {
                panic!("no line starts with {start:?}:\n{}", self.stderr);
            };
            self.stderr += &format!("{line}\n");
            if line.starts_with(start) {
                return;
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Keeps the command from running meanwhile, so that it sees no pause in what is sent to it.
    pub fn while_stopped(&self, work: impl FnOnce()) {
        self.signal("STOP");
        wait_until("every thread has stopped", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
            let mut states = threads.flat_map(|one| fs::read_to_string(one?.path().join("stat")));
            states.all(|state| state.contains(") T "))
        });
        work();
        self.signal("CONT");
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        wait_until("the command ends", || self.has_ended());
        self.stderr
            .extend(self.lines.iter().map(|line| line + "\n"));
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        if env::var_os(ROLE).is_some() {
            assert_no_rule_is_broken(&self.stderr);
        }
        Finished {
            status: self.child.wait().unwrap(),
            stdout: self.stdout.take().unwrap().join().unwrap(),
            stderr: self.stderr.clone(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status.code(), Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "{text:?} is not in:\n{}",
            self.stderr
        );
        self
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + HANG;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Asserts that every field of `expected`, at any depth, has that value in `report`.
/// Of the placed packets, at most so many were not predicted.
#[track_caller]
pub fn assert_read_in_full(report: &Value, most: u64) {
    let count = |value: &Value| value.as_u64().unwrap();
    let in_full = count(&report["outcomes"]["placed"]) - count(&report["predicted"]);
    assert!(in_full <= most, "{in_full} were read in full: {report}");
}

#[track_caller]
pub fn assert_reports(report: &Value, expected: Value) {
    fn matches(actual: &Value, expected: &Value) -> bool {
        match expected.as_object() {
            Some(fields) => fields
                .iter()
                .all(|(name, value)| actual.get(name).is_some_and(|field| matches(field, value))),
            None => actual == expected,
        }
    }
    assert!(
        matches(report, &expected),
        "expected {expected}\nin {report}"
    );
}

/// Runs `test` under `rawlane sim` with `options`, by starting the calling test again there.
/// A test may call this several times, with different options.
pub fn in_sim(options: &str, test: impl FnOnce()) {
    let launcher = [RAWLANE, "sim"]
        .into_iter()
        .chain(options.split_whitespace())
        .chain(["--"]);
    as_role(&format!("sim {options}"), launcher, test);
}

/// As [`in_sim`], with a card that works only when [`nic::step`] is called.
pub fn in_manual_sim(options: &str, test: impl FnOnce()) {
    let launcher = [RAWLANE, "sim"]
        .into_iter()
        .chain(options.split_whitespace());
    let launcher = launcher.chain(["--", "env", "RAWLANE_SIM_MANUAL=1"]);
    as_role(&format!("manual {options}"), launcher, test);
}

/// Runs `test` in a network that has only a loopback interface, and no software NIC.
pub fn in_empty_network(test: impl FnOnce()) {
    as_role("empty", ["unshare", "-Urn"], || {
        Scratch::new().shell("ip link set lo up").exits(0);
        test();
    });
}

/// Runs `test` behind `launcher`, by starting the calling test again there.
pub fn as_role<'a>(role: &str, launcher: impl IntoIterator<Item = &'a str>, test: impl FnOnce()) {
    match env::var(ROLE) {
        Ok(playing) if playing == role => test(),
        Ok(_) => {}
        Err(_) => {
            let mut launcher = launcher.into_iter();
            let output = Command::new(launcher.next().unwrap())
                .args(launcher)
                .arg(env::current_exe().unwrap())
                .args([
                    "--include-ignored",
                    "--exact",
                    thread::current().name().unwrap(),
                ])
                .env(ROLE, role)
                .output()
                .unwrap();
            let stdout = String::from_utf8_lossy(&output.stdout);
            let stderr = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.success() && stdout.contains("ok. 1 passed"),
                "{role}:\n{stdout}{stderr}"
            );
            assert_no_rule_is_broken(&stderr);
        }
    }
}

/// The software NIC names each mistake of its driver, even one that the driver gets over.
#[track_caller]
fn assert_no_rule_is_broken(stderr: &str) {
    let expected: Vec<_> = stderr
        .lines()
        .filter_map(|line| line.strip_prefix(EXPECTED))
        .collect();
    let is_expected = |line: &str| expected.iter().any(|text| line.contains(text));
    let mut complaints = stderr.lines().filter(|line| line.contains("rawlane sim: "));
    assert!(complaints.all(is_expected), "{stderr}");
}

/// From inside a simulation: lets the software NIC's lines that contain `text` pass.
pub fn expect_complaint(text: &str) {
    // Past the harness, which keeps what `eprintln!` writes.
    let line = format!("{EXPECTED}{text}\n");
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}

/// The second station's part of a test. Call it first: in that part's process it runs `part`,
/// and everywhere else it does nothing. [`Scratch::start_peer`] starts that process.
pub fn at_peer(part: impl FnOnce()) {
    if env::var(ROLE).is_ok_and(|role| role == "peer") {
        part();
    }
}

impl Scratch {
    pub fn start_peer(&self) -> Running {
        let (program, current) = (env::current_exe().unwrap(), thread::current());
        let (program, name) = (program.display(), current.name().unwrap());
        self.start_shell(&format!(
            "{ROLE}=peer exec rawlane sim --peer -- '{program}' --nocapture --exact {name}"
        ))
    }
}

/// Sends through an ordinary socket. Only for use in a private network.
pub fn send_all(destination: &str, datagrams: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    assert!(
        env::var_os(ROLE).is_some(),
        "tests send only in a private network"
    );
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    for datagram in datagrams {
        socket.send_to(datagram.as_ref(), destination).unwrap();
    }
}

/// A socket with a time-out is interrupted even by a signal that has no handler.
pub fn uninterrupted<T>(mut call: impl FnMut() -> std::io::Result<T>) -> T {
    loop {
        match call() {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            result => return result.unwrap(),
        }
    }
}

pub fn receive_all(socket: &UdpSocket, count: usize) -> Vec<Vec<u8>> {
    socket.set_read_timeout(Some(HANG)).unwrap();
    let mut buffer = [0; 65_536];
    let mut receive = |_| {
        let len = uninterrupted(|| socket.recv(&mut buffer));
        buffer[..len].to_vec()
    };
    (0..count).map(&mut receive).collect()
}

/// Bytes that differ for every key.
pub fn payload(key: u64, len: usize) -> Vec<u8> {
    let mut payload = vec![0; len];
    fastrand::Rng::with_seed(key).fill(&mut payload);
    payload
}

pub fn payloads(keys: impl IntoIterator<Item = u64>, len: usize) -> Vec<u8> {
    keys.into_iter()
        .map(|key| payload(key, len))
        .collect::<Vec<_>>()
        .concat()
}

/// A payload behind its key.
pub fn datagram(key: u64, len: usize) -> Vec<u8> {
    [&key.to_be_bytes()[..], &payload(key, len)].concat()
}

pub fn rtp(sequence: u16, ssrc: u32, payload: &[u8]) -> Vec<u8> {
    [
        &[0x80, 96][..],
        &sequence.to_be_bytes(),
        &[0; 4],
        &ssrc.to_be_bytes(),
        payload,
    ]
    .concat()
}

/// An Ethernet capture of datagrams to the given ports of [`GROUP`]'s address.
pub fn capture_of_ports(
    datagrams: impl IntoIterator<Item = (u16, Vec<u8>)>,
    snap_len: usize,
) -> Vec<u8> {
    let words = |words: &[u32]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let mut file = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, snap_len as u32, 1]);
    for (port, datagram) in datagrams {
        let mut frame = Vec::new();
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([192, 0, 2, 9], [239, 1, 2, 3], 9);
        ip.udp(1234, port).write(&mut frame, &datagram).unwrap();
        let kept = frame.len().min(snap_len);
        file.extend(words(&[0, 0, kept as u32, frame.len() as u32]));
        file.extend(&frame[..kept]);
    }
    file
}

pub fn capture(datagrams: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    capture_of_ports(
        datagrams.into_iter().map(|datagram| (5000, datagram)),
        65_535,
    )
}

/// A capture of [`datagram`]s with these keys.
pub fn capture_of_keys(keys: impl IntoIterator<Item = u64>, len: usize) -> Vec<u8> {
    capture(keys.into_iter().map(|key| datagram(key, len)))
}

/// As [`capture_of_ports`], with each datagram's time in microseconds after [`EPOCH`] in front.
pub fn timed_capture(datagrams: impl IntoIterator<Item = (u64, u16, Vec<u8>)>) -> Vec<u8> {
    let mut file = capture([]);
    for (time, port, datagram) in datagrams {
        let record = capture_of_ports([(port, datagram)], 65_535);
        file.extend(((EPOCH + time / 1_000_000) as u32).to_le_bytes());
        file.extend(((time % 1_000_000) as u32).to_le_bytes());
        file.extend(&record[32..]);
    }
    file
}

/// 2023-11-14 22:13:20 UTC.
pub const EPOCH: u64 = 1_700_000_000;

/// A directory that holds these bytes as `in.pcap`.
pub fn with_capture(bytes: &[u8]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in.pcap", bytes);
    scratch
}

/// Runs `recv` on that capture, with its report in `report.json`.
pub fn recv(scratch: &Scratch, options: &str) -> Finished {
    scratch.run(&format!(
        "recv in.pcap {LAYOUT} --report report.json {options}"
    ))
}
