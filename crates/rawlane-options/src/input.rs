//! The file or pipe that is read.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rawlane::{Capture, Error, Result, StopHandle};

const CHUNK_LEN: usize = 256 << 10;
/// The longest that a silent pipe keeps a stop from being noticed.
const PATIENCE: Duration = Duration::from_millis(50);

/// Whether the path stands for standard input or output.
pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// When to stop waiting for a pipe that stays open.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub duration: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

pub struct Input {
    name: String,
    /// Bytes that were looked at, and are still to be read.
    peeked: Cursor<Vec<u8>>,
    rest: Box<dyn Read + Send>,
    /// Where to open it again, if it is a regular file.
    regular_path: Option<PathBuf>,
    /// Whether a read of a silent pipe comes back each second.
    wakes: Arc<AtomicBool>,
}

impl Input {
    pub fn open(path: &Path, stop: &StopHandle, limits: Limits) -> Result<Self> {
        let (name, file, path) = if is_dash(path) {
            (
                "standard input".into(),
                io::stdin().as_fd().try_clone_to_owned().map(File::from),
                Path::new("/dev/stdin"),
            )
        } else {
            (format!("{path:?}"), File::open(path), path)
        };
        let failed = |cause| Error::io(format_args!("open {name}"), cause);
        let mut file = file.map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(Error::invalid(format!(
                "{name} is a directory; name a file"
            )));
        }
        let is_regular = metadata.is_file() && matches!(file.stream_position(), Ok(0));
        let wakes = Arc::default();
        Ok(Self {
            name,
            peeked: Cursor::default(),
            rest: if is_regular {
                Box::new(file)
            } else {
                Box::new(Pipe::new(file, stop, limits, &wakes)?)
            },
            regular_path: is_regular.then(|| path.into()),
            wakes,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether a read may have to wait for another program.
    pub fn is_pipe(&self) -> bool {
        self.regular_path.is_none()
    }

    /// Where to open it again, if it is a regular file.
    pub fn path(&self) -> Option<&Path> {
        self.regular_path.as_deref()
    }

    /// Starts a regular file again. Tells whether there is anything to read.
    pub fn rewind(&mut self) -> Result<bool> {
        let Some((file, 1..)) = self.reopen()? else {
            return Ok(false);
        };
        (self.peeked, self.rest) = (Cursor::default(), Box::new(file));
        Ok(true)
    }

    /// The same bytes once more, and their length, if it is a regular file.
    pub fn reopen(&self) -> Result<Option<(File, u64)>> {
        let open = |path| File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let opened = self.regular_path.as_ref().map(open).transpose();
        let opened =
            opened.map_err(|cause| Error::io(format_args!("open {}", self.name), cause))?;
        Ok(opened.map(|(len, file)| (file, len)))
    }

    /// From now on, a read fails with `WouldBlock` once a pipe has been silent for a second.
    pub fn wake_each_second(&self) {
        self.wakes.store(true, Ordering::Relaxed);
    }

    pub fn is_capture(&mut self) -> Result<bool> {
        self.peek(12)?;
        let start = self.peeked.get_ref();
        self.peek(Capture::signature_len(start).saturating_sub(start.len()) as u64)?;
        Ok(Capture::recognizes(self.peeked.get_ref()))
    }

    pub fn into_capture(self) -> Result<Capture> {
        // A capture that is opened by name lists its streams before it gives any payload.
        Ok(match &self.regular_path {
            Some(path) => Capture::open(path)?,
            None => Capture::from_reader(self)?,
        })
    }

    fn peek(&mut self, more: u64) -> Result<usize> {
        let read = self
            .rest
            .by_ref()
            .take(more)
            .read_to_end(self.peeked.get_mut());
        read.map_err(|cause| Error::io(format_args!("read {}", self.name), cause))
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.peeked.read(buffer)? {
            0 => self.rest.read(buffer),
            len => Ok(len),
        }
    }
}

/// Reads on a thread of its own, so that a silent pipe cannot hold up a stop. A stop looks like
/// the end of the input.
struct Pipe {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    stop: StopHandle,
    limits: Limits,
    opened: Instant,
    has_spoken: bool,
    wakes: Arc<AtomicBool>,
}

impl Pipe {
    fn new(
        mut file: File,
        stop: &StopHandle,
        limits: Limits,
        wakes: &Arc<AtomicBool>,
    ) -> Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(4);
        let pump = move || {
            let mut buffer = vec![0; CHUNK_LEN];
            loop {
                let chunk = match file.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    result => result.map(|len| buffer[..len].to_vec()),
                };
                let has_failed = chunk.is_err();
                if sender.send(chunk).is_err() || has_failed {
                    return;
                }
            }
        };
        rawlane::spawn(("input", "read the input"), pump)?;
        Ok(Self {
            chunks,
            current: Cursor::default(),
            stop: stop.clone(),
            limits,
            opened: Instant::now(),
            has_spoken: false,
            wakes: Arc::clone(wakes),
        })
    }

    fn should_give_up(&self, waiting_since: Instant) -> bool {
        let is_past = |limit: Option<Duration>, since: Instant| {
            limit.is_some_and(|limit| since.elapsed() >= limit)
        };
        self.stop.is_stopped()
            || is_past(self.limits.duration, self.opened)
            || self.has_spoken && is_past(self.limits.idle_timeout, waiting_since)
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let waiting_since = Instant::now();
        while self.current.position() == self.current.get_ref().len() as u64 {
            match self.chunks.recv_timeout(PATIENCE) {
                Ok(chunk) => (self.current, self.has_spoken) = (Cursor::new(chunk?), true),
                Err(RecvTimeoutError::Timeout) if !self.should_give_up(waiting_since) => {
                    if self.wakes.load(Ordering::Relaxed) && waiting_since.elapsed().as_secs() > 0 {
                        return Err(io::ErrorKind::WouldBlock.into());
                    }
                }
                Err(_) => return Ok(0),
            }
        }
        self.current.read(buffer)
    }
}
