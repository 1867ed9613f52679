//! The figures so far, which the receiving thread leaves for the report, the log and the metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rawlane::Report;
use rawlane_options::{Families, OutputCounts, ReceiveReport};

use crate::output::Watch;
use crate::threads::lock;

pub struct Latest {
    ledger: Mutex<Report>,
    /// How often the receiving thread has come by.
    turns: AtomicU64,
    pub output: Arc<Watch>,
}

impl Latest {
    pub fn new(output: Arc<Watch>) -> Self {
        Self {
            ledger: Mutex::default(),
            turns: AtomicU64::new(0),
            output,
        }
    }

    /// For the receiving thread, which waits for no reader. It will be back soon.
    pub fn offer(&self, ledger: &Report) {
        self.turns.fetch_add(1, Relaxed);
        if let Ok(mut latest) = self.ledger.try_lock() {
            latest.catch_up_with(ledger);
        }
    }

    /// Before the first packet, and after the last.
    pub fn set(&self, ledger: &Report) {
        lock(&self.ledger).clone_from(ledger);
    }

    pub fn turns(&self) -> u64 {
        self.turns.load(Relaxed)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Report) -> T) -> T {
        look(&lock(&self.ledger))
    }

    pub fn metrics(&self) -> Families {
        let written = self.output.written();
        let (bytes, files) = (written.bytes, written.files);
        self.read(|ledger| Families::of(ledger, Some(OutputCounts { bytes, files })))
    }

    /// With what has become of the output.
    pub fn figures(&self) -> ReceiveReport {
        let mut figures = ReceiveReport::from(self.read(Report::clone));
        if figures.ledger.dada_bytes.is_some() {
            return figures;
        }
        let (written, places) = (self.output.written(), lock(&self.output.places).clone());
        (figures.written_bytes, figures.files) = (written.bytes, written.files);
        (figures.direct_bytes, figures.in_place_bytes) =
            (written.direct_bytes, written.in_place_bytes);
        figures.ledger.warnings.extend(places.warning());
        figures.ledger.segments = places.locate(&figures.ledger.segments);
        self.output.locate_arrays(&mut figures.ledger.segments);
        figures
    }
}
