//! Files named on the command line, where `-` stands for a standard stream.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use rawlane_options::is_dash;
use rustix::fs::{FallocateFlags, fallocate};

use crate::status::usage;

/// Whether this is a pipe or a device, rather than a regular file or a name for a new one.
pub fn is_stream(path: &Path) -> bool {
    is_dash(path)
        || path.starts_with("/dev/fd")
        || path == Path::new("/dev/stdout")
        || path.exists() && !path.is_file()
}

/// A standard stream as a file, without the buffer that `std` puts in front of it.
pub fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// What messages call a file that is written.
pub fn output_name(path: &Path) -> String {
    if is_dash(path) {
        "standard output".into()
    } else {
        format!("{path:?}")
    }
}

/// Tells a regular file from all others, by whatever name or link it is reached.
fn identity(path: &Path, role: Role) -> Option<(u64, u64)> {
    let metadata = match role {
        _ if !is_dash(path) => fs::metadata(path),
        Role::Input => unbuffered(io::stdin()).ok()?.metadata(),
        _ => unbuffered(io::stdout()).ok()?.metadata(),
    };
    let metadata = metadata.ok().filter(Metadata::is_file)?;
    Some((metadata.dev(), metadata.ino()))
}

/// What a command does with a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Output,
    Report,
    Plot,
    Gaps,
}

impl Role {
    /// Its name, and the option that gives it.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Input => ("input", "the input"),
            Self::Output => ("output", "-o"),
            Self::Report => ("report", "--report"),
            Self::Plot => ("plot", "--plot"),
            Self::Gaps => ("gap list", "--gaps"),
        }
    }
}

/// All the files of one command, so that none is written over another.
#[derive(Default)]
pub struct Roles(Vec<(PathBuf, Role)>);

impl Roles {
    pub fn with(mut self, path: Option<&Path>, role: Role) -> Self {
        self.0.extend(path.map(|path| (path.into(), role)));
        self
    }

    /// Makes sure, before any work is done, that a file can be written and harms no other.
    pub fn reserve(&self, path: &Path, role: Role) -> Result<Reserved> {
        // An input that cannot be written is still better refused as the input.
        self.check(path, role)?;
        let file = Reserved::open(path)
            .with_context(|| format!("cannot create the {} {path:?}", role.words().0))?;
        // Now that it exists, another name for it can be recognised.
        self.check(path, role)?;
        Ok(file)
    }

    /// Refuses a file that has another role.
    pub fn check(&self, path: &Path, role: Role) -> Result<()> {
        let file = identity(path, role);
        let clashes = |(other_path, other): &&(PathBuf, Role)| {
            let share_a_stream = is_dash(path) && is_dash(other_path) && *other != Role::Input;
            *other != role
                && (share_a_stream || file.is_some() && file == identity(other_path, *other))
        };
        match self.0.iter().find(clashes) {
            None => Ok(()),
            Some((_, other)) => Err(usage(format!(
                "{} is the {}; give {} another file",
                output_name(path),
                other.words().0,
                role.words().1
            ))),
        }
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

    /// A file that must not exist yet, and stays.
    pub fn create_new(path: &Path) -> io::Result<Self> {
        let (file, state) = (File::create_new(path)?, State::Ready);
        Ok(Self { file, state })
    }

    /// Sets disk space aside for [`replace`](Self::replace), where the file system can.
    pub fn set_aside(&self, len: u64) {
        if !matches!(self.state, State::Ready) {
            let _ = fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, len);
        }
    }

    /// Gives the file these contents, in the disk space that it has.
    pub fn replace(mut self, contents: &[u8]) -> io::Result<()> {
        let is_regular = !matches!(
            std::mem::replace(&mut self.state, State::Ready),
            State::Ready
        );
        let written = self.file.write_all(contents);
        if is_regular {
            // Half a report is worse than none.
            self.file.set_len(if written.is_ok() {
                contents.len() as u64
            } else {
                0
            })?;
        }
        written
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
