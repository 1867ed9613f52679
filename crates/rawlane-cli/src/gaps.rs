//! The whole gap list, streamed to a file by a thread of its own.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use rawlane::Gap;

use crate::files::ExtraFile;
use crate::threads::{join, spawn};

const HEADING: &[u8] = b"first_key,length,source,start_time,end_time\n";
/// So many gaps are in the report.
const IN_REPORT: usize = 1 << 18;
/// Gaps on their way to the thread. Only with this many does receiving wait for it.
const QUEUE_LEN: usize = 65_536;
/// The most gaps in one write.
const BATCH: usize = 1024;
/// The thread looks this often. Waking it for each gap would cost the receiver a system call.
const POLL: Duration = Duration::from_millis(10);

pub fn is_gap_list(mut file: impl Read) -> bool {
    let mut start = [0; HEADING.len()];
    file.read_exact(&mut start).is_ok() && start == HEADING
}

pub struct GapWriter {
    /// `None` is the end.
    queue: SyncSender<Option<Gap>>,
    thread: JoinHandle<List>,
}

impl GapWriter {
    /// `watch` sees every gap, off the receiving thread.
    pub fn start(file: ExtraFile, mut watch: impl FnMut(&Gap) + Send + 'static) -> Result<Self> {
        let (queue, gaps) = mpsc::sync_channel(QUEUE_LEN);
        let thread = spawn("gaps", move || {
            let mut list = List {
                file,
                held: Vec::new(),
                begun: None,
            };
            loop {
                match gaps.try_recv() {
                    Ok(Some(gap)) => {
                        watch(&gap);
                        list.held.push(gap);
                        if list.held.len() >= BATCH {
                            list.write();
                        }
                    }
                    Err(TryRecvError::Empty) => {
                        list.write();
                        thread::park_timeout(POLL);
                    }
                    Ok(None) | Err(TryRecvError::Disconnected) => return list,
                }
            }
        })?;
        Ok(Self { queue, thread })
    }

    /// What the receiver calls.
    pub fn sink(&self) -> impl FnMut(Gap) + Send + 'static {
        let queue = self.queue.clone();
        // It fails only once the list is finished.
        move |gap| _ = queue.send(Some(gap))
    }

    /// The file, if there is one.
    pub fn finish(self) -> (Option<PathBuf>, Result<()>) {
        let _ = self.queue.send(None);
        self.thread.thread().unpark();
        let mut list = join(self.thread);
        list.write();
        let closed = list.file.close();
        let Some((path, written)) = list.begun else {
            return (None, Ok(()));
        };
        let written = written.and(closed).with_context(|| failure(&path));
        (Some(path), written)
    }
}

struct List {
    file: ExtraFile,
    held: Vec<Gap>,
    /// After a failure the recording goes on, and fails at its end.
    begun: Option<(PathBuf, io::Result<()>)>,
}

impl List {
    /// Writes the gaps that it holds, if there is or should now be a file.
    fn write(&mut self) {
        // Without `--gaps`, a list is made once the report's own is full.
        let is_wanted = self.file.is_named || self.held.len() > IN_REPORT;
        if self.begun.is_none() && is_wanted && self.file.is_claimed() {
            self.begun = self.file.begin(|file| file.append_lines(HEADING));
        }
        let Some((_, state)) = &mut self.begun else {
            return;
        };
        for batch in self.held.chunks(BATCH) {
            if state.is_ok() {
                let lines: Vec<u8> = batch.iter().flat_map(line).collect();
                let written = self.file.file.with(|file| file.append_lines(&lines));
                *state = written.unwrap_or(Ok(()));
            }
        }
        self.held.clear();
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write the gap list {path:?}")
}

fn line(gap: &Gap) -> Vec<u8> {
    const SECOND: u64 = 1_000_000_000;
    let mut line = format!("{},{},{}", gap.key, gap.len, gap.source).into_bytes();
    for time in [gap.start_time, gap.end_time] {
        line.push(b',');
        if time > 0 {
            let _ = write!(line, "{}.{:09}", time / SECOND, time % SECOND);
        }
    }
    line.push(b'\n');
    line
}
