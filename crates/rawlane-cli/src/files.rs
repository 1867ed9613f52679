//! Files named on the command line, where `-` stands for a standard stream.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// A standard stream as a file, without the buffer that `std` puts in front of it.
pub fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// Tells a regular file from all others, by whatever name or link it is reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity(u64, u64);

impl Identity {
    pub fn of_input(path: &Path) -> Option<Self> {
        Self::of(path, io::stdin())
    }

    pub fn of_output(path: &Path) -> Option<Self> {
        Self::of(path, io::stdout())
    }

    fn of(path: &Path, dash: impl AsFd) -> Option<Self> {
        let metadata = if is_dash(path) {
            unbuffered(dash).ok()?.metadata()
        } else {
            fs::metadata(path)
        };
        let metadata = metadata.ok().filter(Metadata::is_file)?;
        Some(Self(metadata.dev(), metadata.ino()))
    }
}

/// A file that is known to be writable, and is as it was until it is [claimed](Self::claim).
/// If it was made for the purpose and is never claimed, it is removed again.
pub struct Reserved {
    file: File,
    state: State,
}

enum State {
    Created(PathBuf),
    /// A regular file with older contents.
    Existing,
    /// Claimed, or else a stream or a device, which has nothing to preserve.
    Ready,
}

impl Reserved {
    pub fn open(path: &Path) -> io::Result<Self> {
        if is_dash(path) {
            let (file, state) = (unbuffered(io::stdout())?, State::Ready);
            return Ok(Self { file, state });
        }
        let (file, state) = match File::create_new(path) {
            Ok(file) => (file, State::Created(path.into())),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let file = File::options().write(true).open(path)?;
                let is_regular = file.metadata()?.is_file();
                (
                    file,
                    if is_regular {
                        State::Existing
                    } else {
                        State::Ready
                    },
                )
            }
            Err(error) => return Err(error),
        };
        Ok(Self { file, state })
    }

    /// Whether claiming the file would discard an older one.
    pub fn would_replace(&self) -> bool {
        matches!(self.state, State::Existing)
    }

    /// The file, for good. The first call discards what it held.
    pub fn claim(&mut self) -> io::Result<&File> {
        if self.would_replace() {
            self.file.set_len(0)?;
        }
        self.state = State::Ready;
        Ok(&self.file)
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        if let State::Created(path) = &self.state {
            // The failure that led here is the one to report.
            let _ = fs::remove_file(path);
        }
    }
}
