//! The whole gap list, streamed to a file by a thread of its own.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use rawlane::Gap;

use crate::files::{Reserved, Role, Roles};
use crate::output::{join, spawn};

/// So many gaps are in the report.
const IN_REPORT: usize = 1 << 18;
/// Gaps on their way to the thread. Only with this many does receiving wait for it.
const QUEUE_LEN: usize = 65_536;
/// The thread looks this often. Waking it for each gap would cost the receiver a system call.
const POLL: Duration = Duration::from_millis(10);

/// Where the gaps go.
pub enum GapFile {
    Named(PathBuf, Reserved),
    /// Made only once the report's own list is full. The name is the start of the file's.
    Overflow(PathBuf),
}

impl GapFile {
    /// `others` are the files that an overflow would lie beside, the best first.
    pub fn open(path: Option<&Path>, others: [Option<&Path>; 2], roles: &Roles) -> Result<Self> {
        if let Some(path) = path {
            return Ok(Self::Named(path.into(), roles.reserve(path, Role::Gaps)?));
        }
        let beside = others
            .into_iter()
            .flatten()
            .find(|path| !crate::files::is_stream(path));
        Ok(Self::Overflow(beside.unwrap_or("rawlane".as_ref()).into()))
    }
}

pub struct GapWriter {
    /// `None` is the end.
    queue: SyncSender<Option<Gap>>,
    thread: JoinHandle<List>,
}

impl GapWriter {
    /// `watch` sees every gap, off the receiving thread.
    pub fn start(file: GapFile, mut watch: impl FnMut(&Gap) + Send + 'static) -> Result<Self> {
        let (queue, gaps) = mpsc::sync_channel(QUEUE_LEN);
        let thread = spawn("gaps", move || {
            let mut list = List {
                file,
                held: Vec::new(),
                opened: None,
            };
            loop {
                match gaps.try_recv() {
                    Ok(Some(gap)) => {
                        watch(&gap);
                        list.add(gap);
                    }
                    Err(TryRecvError::Empty) => {
                        list.write(Write::flush);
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

    /// The file, if there is one. A stream that `is_complete` gives a named one even with no gaps.
    pub fn finish(self, is_complete: bool) -> (Option<PathBuf>, Result<()>) {
        let _ = self.queue.send(None);
        self.thread.thread().unpark();
        let mut list = join(self.thread);
        if is_complete && matches!(list.file, GapFile::Named(..)) {
            list.open();
        }
        list.write(Write::flush);
        let Some((path, file)) = list.opened else {
            return (None, Ok(()));
        };
        let written = file
            .map(drop)
            .with_context(|| format!("cannot write the gap list {path:?}"));
        (Some(path), written)
    }
}

struct List {
    file: GapFile,
    held: Vec<Gap>,
    /// After a failure the recording goes on, and fails at its end.
    opened: Option<(PathBuf, io::Result<BufWriter<File>>)>,
}

impl List {
    fn add(&mut self, gap: Gap) {
        self.held.push(gap);
        let fits = matches!(self.file, GapFile::Overflow(_)) && self.held.len() <= IN_REPORT;
        if self.opened.is_some() || !fits {
            self.open();
            let mut held = std::mem::take(&mut self.held);
            self.write(|file| held.iter().try_for_each(|gap| write_line(file, gap)));
            held.clear();
            self.held = held;
        }
    }

    fn open(&mut self) {
        if self.opened.is_some() {
            return;
        }
        let (path, file) = match &mut self.file {
            GapFile::Named(path, file) => (path.clone(), file.claim().and_then(File::try_clone)),
            GapFile::Overflow(beside) => create_beside(beside),
        };
        self.opened = Some((path, file.map(BufWriter::new)));
        self.write(|file| writeln!(file, "first_key,length,source,start_time,end_time"));
    }

    fn write(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Some((_, state)) = &mut self.opened
            && let Ok(Err(error)) = state.as_mut().map(write)
        {
            *state = Err(error);
        }
    }
}

/// Nobody asked for this file, so it replaces none.
fn create_beside(other: &Path) -> (PathBuf, io::Result<File>) {
    let mut path = other.with_extension("gaps.csv");
    for attempt in 2.. {
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return (path, file),
        }
        path = other.with_extension(format!("gaps-{attempt}.csv"));
    }
    (path, Err(io::ErrorKind::AlreadyExists.into()))
}

fn write_line(file: &mut impl Write, gap: &Gap) -> io::Result<()> {
    write!(file, "{},{},{}", gap.key, gap.len, gap.source)?;
    for time in [gap.start_time, gap.end_time] {
        match time {
            0 => write!(file, ",")?,
            _ => write!(
                file,
                ",{}.{:09}",
                time / 1_000_000_000,
                time % 1_000_000_000
            )?,
        }
    }
    writeln!(file)
}
