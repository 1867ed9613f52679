//! What a service of `Type=notify` tells systemd. Anywhere else, nothing is sent.
//!
//! A message waits for as long as nobody reads it, so all are sent by a thread that is not joined.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use sd_notify::{NotifyState, notify, watchdog_enabled};

use super::latest::Latest;
use super::log;
use crate::threads::spawn;

const STATUS_EVERY: Duration = Duration::from_secs(1);
/// How long the command's end waits for the last message to be taken.
const PATIENCE: Duration = Duration::from_secs(2);

enum News {
    Ready { is_live: bool },
    Stopping,
    Ended,
}

pub struct Service {
    news: mpsc::Sender<News>,
    /// Disconnects when the thread ends.
    has_ended: mpsc::Receiver<()>,
}

impl Service {
    pub fn start(latest: Arc<Latest>) -> Result<Self> {
        let ((news, heard), (running, has_ended)) = (mpsc::channel(), mpsc::channel());
        spawn("systemd", move || {
            let _running = running;
            tell(&heard, &latest);
        })?;
        Ok(Self { news, has_ended })
    }

    /// A capture's pipe may be silent for any time, so only a live stream is watched.
    pub fn ready(&self, is_live: bool) {
        let _ = self.news.send(News::Ready { is_live });
    }

    /// The stream has ended, and the output may take long over the rest.
    pub fn stopping(&self) {
        let _ = self.news.send(News::Stopping);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.news.send(News::Ended);
        let _ = self.has_ended.recv_timeout(PATIENCE);
    }
}

fn tell(news: &mpsc::Receiver<News>, latest: &Latest) {
    let period = watchdog_enabled().map_or(STATUS_EVERY, |limit| STATUS_EVERY.min(limit / 4));
    let (mut is_watched, mut turns) = (false, latest.turns());
    loop {
        match news.recv_timeout(period) {
            Ok(News::Ready { is_live }) => {
                is_watched = is_live;
                if let Err(cause) = notify(&[NotifyState::Ready]) {
                    say!("warning: cannot tell systemd that the service is ready: {cause}");
                }
            }
            Ok(News::Stopping) => {
                is_watched = false;
                let _ = notify(&[NotifyState::Stopping]);
            }
            Ok(News::Ended) | Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                let has_turned = std::mem::replace(&mut turns, latest.turns()) != turns;
                // systemd acts on the silence.
                if has_turned || !is_watched {
                    let status = log::status(latest);
                    let _ = notify(&[NotifyState::Watchdog, NotifyState::Status(&status)]);
                }
            }
        }
    }
}
