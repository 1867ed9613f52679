//! The table and the report. Neither holds an address or the host's name.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    rawlane: &'static str,
    kernel: Option<String>,
    architecture: &'static str,
    pub interface: String,
    pub mtu: Option<usize>,
    pub card: Option<Card>,
    pub passed: bool,
    error: Option<String>,
    pub frames_sent: u64,
    pub compressed_completions: u64,
    seconds: f64,
    pub checks: Vec<Row>,
}

#[derive(Serialize)]
pub struct Card {
    device: String,
    pci_id: Option<String>,
    board: Option<String>,
    firmware: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Absent,
    Fail,
}

#[derive(Serialize)]
pub struct Outcome {
    result: Verdict,
    detail: String,
}

#[derive(Serialize)]
pub struct Row {
    name: &'static str,
    pub result: Verdict,
    mlx5: Option<Outcome>,
    verbs: Outcome,
    seconds: f64,
}

fn read(file: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().into())
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1e3
}

impl Card {
    pub fn of(interface: &str) -> Option<Self> {
        let mut cards = fs::read_dir("/sys/class/infiniband").ok()?.flatten();
        let card = cards.find(|card| card.path().join("device/net").join(interface).is_dir())?;
        let value = |name| read(card.path().join(name));
        let ids = value("device/vendor").zip(value("device/device"));
        Some(Self {
            device: card.file_name().to_string_lossy().into(),
            pci_id: ids.map(|(vendor, device)| format!("{vendor}:{device}").replace("0x", "")),
            board: value("board_id"),
            firmware: value("fw_ver"),
        })
    }

    pub fn is_software(&self) -> bool {
        self.board.as_deref() == Some("RAWLANE_SIM")
    }
}

impl Report {
    pub fn new(interface: &str) -> Self {
        Self {
            rawlane: env!("CARGO_PKG_VERSION"),
            kernel: read("/proc/sys/kernel/osrelease"),
            architecture: std::env::consts::ARCH,
            interface: interface.into(),
            mtu: None,
            card: Card::of(interface),
            passed: false,
            error: None,
            frames_sent: 0,
            compressed_completions: 0,
            seconds: 0.0,
            checks: Vec::new(),
        }
    }

    pub fn finish(&mut self, time: Duration, error: Option<&anyhow::Error>) {
        self.seconds = seconds(time);
        self.error = error.map(crate::text::described);
        self.passed = error.is_none() && self.count(Verdict::Fail) == 0;
    }

    fn count(&self, verdict: Verdict) -> usize {
        let rows = self.checks.iter();
        rows.filter(|row| row.result == verdict).count()
    }

    pub fn heading(&self) -> String {
        let card = match &self.card {
            Some(card) if card.is_software() => ": the software NIC".into(),
            Some(card) => {
                let [id, firmware] = [&card.pci_id, &card.firmware]
                    .map(|value| value.as_deref().unwrap_or("unknown"));
                format!(": {}, PCI id {id}, firmware {firmware}", card.device)
            }
            None => String::new(),
        };
        let (name, check) = (&self.interface, Row::start("check"));
        format!("{name}{card}\n\n{check}{:8}verbs", "mlx5")
    }

    pub fn summary(&self) -> String {
        let [passed, failed, absent] =
            [Verdict::Pass, Verdict::Fail, Verdict::Absent].map(|verdict| self.count(verdict));
        format!(
            "{}: {passed} passed, {failed} failed, {absent} absent here; {} frames in {:.1} s",
            if self.passed { "OK" } else { "FAILED" },
            self.frames_sent,
            self.seconds
        )
    }
}

impl Outcome {
    pub fn new(result: Verdict, detail: String) -> Self {
        Self { result, detail }
    }

    fn word(&self) -> &'static str {
        match self.result {
            Verdict::Pass => "pass",
            Verdict::Absent => "absent",
            Verdict::Fail => "FAIL",
        }
    }
}

impl Row {
    pub fn new(name: &'static str, mlx5: Option<Outcome>, verbs: Outcome, time: Duration) -> Self {
        let result = match &mlx5 {
            Some(mlx5) if verbs.result != Verdict::Fail => mlx5.result,
            _ => verbs.result,
        };
        Self {
            name,
            result,
            mlx5,
            verbs,
            seconds: seconds(time),
        }
    }

    pub fn start(name: &str) -> String {
        format!("{name:20}")
    }

    pub fn rest(&self) -> String {
        let detail = match &self.mlx5 {
            Some(mlx5) if mlx5.result == self.result => mlx5.detail.clone(),
            Some(_) => format!("verbs: {}", self.verbs.detail),
            None => self.verbs.detail.clone(),
        };
        let mlx5 = self.mlx5.as_ref().map_or("", Outcome::word);
        format!("{mlx5:8}{:8}{detail}", self.verbs.word())
    }
}
