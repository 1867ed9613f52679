//! `--metrics`: the report's counts for Prometheus, served by a thread of their own.

mod families;
mod server;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rawlane::{Block, Receiver, Report, Result};

pub use self::families::{Families, OutputCounts};
pub use self::server::MetricsServer;
use crate::ReceiveArgs;

impl ReceiveArgs {
    /// Serves what `read` gives at each scrape, if `--metrics` asks for that.
    pub fn serve_metrics(
        &self,
        mut read: impl FnMut() -> Families + Send + 'static,
    ) -> Result<Option<MetricsServer>> {
        let mut last = Families::default();
        let page = move || {
            last = read().no_lower_than(&last);
            last.page()
        };
        (self
            .metrics
            .map(|address| MetricsServer::start(address, page)))
        .transpose()
    }
}

/// The metrics of a receiver that has no output, as in Python and C.
pub struct ReceiverMetrics {
    latest: Arc<Mutex<Report>>,
    noted: Instant,
    _server: MetricsServer,
}

impl ReceiverMetrics {
    /// How often [`note`](Self::note) takes new figures.
    const EVERY: Duration = Duration::from_millis(250);

    pub fn start(args: &ReceiveArgs) -> Result<Option<Self>> {
        let latest = Arc::<Mutex<Report>>::default();
        let theirs = Arc::clone(&latest);
        let read =
            move || Families::of(&theirs.lock().unwrap_or_else(PoisonError::into_inner), None);
        Ok(args.serve_metrics(read)?.map(|server| Self {
            latest,
            noted: Instant::now(),
            _server: server,
        }))
    }

    /// Receives, and keeps the metrics current however long that takes.
    pub fn recv(
        &mut self,
        receiver: &mut Receiver,
        timeout: Option<Duration>,
    ) -> Result<Option<Block>> {
        self.during(receiver, timeout, Receiver::recv_timeout)
    }

    /// Likewise for another way to `receive`.
    pub fn during<T>(
        &mut self,
        receiver: &mut Receiver,
        timeout: Option<Duration>,
        mut receive: impl FnMut(&mut Receiver, Duration) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut left = timeout.unwrap_or(Duration::MAX);
        loop {
            let received = receive(receiver, left.min(Self::EVERY));
            self.note(receiver);
            left = left.saturating_sub(Self::EVERY);
            if !matches!(received, Ok(None)) || left.is_zero() || receiver.is_finished() {
                return received;
            }
        }
    }

    /// For the receiving thread, between its calls. It waits for a scrape only at the stream's end.
    pub fn note(&mut self, receiver: &mut Receiver) {
        let latest = match receiver.is_finished() {
            true => self.latest.lock().ok(),
            false if self.noted.elapsed() >= Self::EVERY => self.latest.try_lock().ok(),
            false => None,
        };
        if let Some(mut latest) = latest {
            latest.catch_up_with(receiver.report());
            self.noted = Instant::now();
        }
    }
}
