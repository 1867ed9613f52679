//! The JSON that `--report` writes. `docs/report.md` describes it.

use rawlane::Report;
use serde::Serialize;

/// A receiver's ledger, and what became of the output. Without one, those figures are 0.
#[derive(Clone, Default, Serialize)]
pub struct ReceiveReport {
    #[serde(flatten)]
    pub ledger: Report,
    pub written_bytes: u64,
    pub direct_bytes: u64,
    pub in_place_bytes: u64,
    pub files: u64,
    pub gaps_file: Option<String>,
    pub unplaced_file: Option<String>,
}

impl From<Report> for ReceiveReport {
    fn from(ledger: Report) -> Self {
        Self {
            written_bytes: ledger.dada_bytes.unwrap_or(0),
            ledger,
            ..Self::default()
        }
    }
}

/// A [`ReceiveReport`] or a [`SendReport`](rawlane::SendReport) on one line, with why the job
/// failed if it did.
pub fn report_json(figures: &impl Serialize, error: Option<&str>) -> String {
    #[derive(Serialize)]
    struct Contents<'a, T> {
        #[serde(flatten)]
        figures: &'a T,
        error: Option<&'a str>,
    }
    serde_json::to_string(&Contents { figures, error }).expect("a report is a map with text keys")
}

/// A block's context, as the report's segments have it.
pub fn context_json(context: &[rawlane::Context]) -> String {
    serde_json::to_string(context).expect("it has only numbers and text")
}
