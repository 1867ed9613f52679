//! Files named on the command line, where `-` stands for a standard stream.

mod beside;
mod discard;
mod reserved;
mod series;

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rawlane::Pattern;
pub use rawlane_options::is_dash;

pub use self::beside::{Beside, ExtraFile};
pub use self::discard::remove;
pub use self::reserved::{Reserved, check_unlocked};
pub use self::series::Series;
use crate::status::usage;
use crate::threads::lock;
use crate::{gaps, output, plot, report};

/// Whether this is a pipe or a device, rather than a regular file or a name for a new one.
pub fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/fd", "/proc/self/fd", "/dev/stdout", "/dev/stderr"];
    is_dash(path)
        || descriptors.iter().any(|start| path.starts_with(start))
        || path.exists() && !path.is_file()
}

/// The files that a name stands for: `rec.0.bin`, `rec.1.bin` and so on for `rec.bin`, where a pattern
/// has several arrays. A pipe or a device stands for itself.
pub fn of_arrays(path: &Path, pattern: Option<&Pattern>) -> Vec<PathBuf> {
    match pattern.map_or(1, Pattern::arrays) {
        arrays @ 2.. if !is_stream(path) => {
            (0..arrays).map(|array| of_array(path, array)).collect()
        }
        _ => vec![path.into()],
    }
}

fn of_array(path: &Path, array: usize) -> PathBuf {
    let mut ending = OsString::from(array.to_string());
    ending.extend((path.extension().into_iter()).flat_map(|end| [".".as_ref(), end]));
    path.with_extension(ending)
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
    SendReport,
    Plot,
    Gaps,
    Unplaced,
    Meta,
    Tap,
    /// What `send` writes in place of sending.
    Destination,
    Sdp,
}

impl Role {
    /// Its name, and the option that gives it.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Input => ("input", "the input"),
            Self::Output => ("output", "--output"),
            Self::Report | Self::SendReport => ("report", "--report"),
            Self::Plot => ("plot", "--plot"),
            Self::Gaps => ("gap list", "--gaps"),
            Self::Unplaced => ("capture of unplaced packets", "--unplaced"),
            Self::Meta => ("SigMF description", "--output"),
            Self::Tap => ("capture", "--tap"),
            Self::Destination => ("capture", "the destination"),
            Self::Sdp => ("description", "--sdp"),
        }
    }

    /// Whether the file is an earlier one of this role, which is replaced without `--force`.
    pub fn recognises(self, path: &Path) -> bool {
        File::open(path).is_ok_and(|file| match self {
            Self::Report => report::is_report(file, "received"),
            Self::SendReport => report::is_report(file, "sent"),
            Self::Plot => plot::is_plot(file),
            Self::Gaps => gaps::is_gap_list(file),
            Self::Unplaced => output::is_unplaced(file),
            Self::Meta => output::is_meta(file),
            Self::Tap => rawlane_sim::is_tap(file),
            Self::Sdp => {
                let lines = io::BufReader::new(file.take(1024)).lines();
                lines
                    .map_while(io::Result::ok)
                    .any(|line| line == "s=rawlane")
            }
            Self::Input | Self::Output | Self::Destination => false,
        })
    }

    /// Why a file cannot be had for this role.
    pub fn refusal(self, path: &Path, cause: io::Error) -> anyhow::Error {
        let (name, option) = self.words();
        match cause.kind() {
            io::ErrorKind::ResourceBusy => usage(format!(
                "{} is being written by another command; wait for its end, or give {option} \
                 another file",
                output_name(path)
            )),
            _ => anyhow::Error::new(cause).context(format!("cannot create the {name} {path:?}")),
        }
    }
}

/// All the files of one command, so that none is written over another.
pub struct Roles {
    files: Vec<(PathBuf, Role)>,
    force: bool,
    resumes: bool,
}

impl Roles {
    /// With `force`, a file is replaced whatever it holds.
    pub fn new(force: bool) -> Self {
        let files = Vec::new();
        Self {
            files,
            force,
            resumes: false,
        }
    }

    /// If the command `resumes`, what an earlier one has left is kept.
    pub fn resuming(mut self, resumes: bool) -> Self {
        self.resumes = resumes;
        self
    }

    pub fn resumes(&self) -> bool {
        self.resumes
    }

    pub fn with(mut self, path: Option<&Path>, role: Role) -> Self {
        self.files.extend(path.map(|path| (path.into(), role)));
        self
    }

    pub fn with_all(mut self, paths: Vec<PathBuf>, role: Role) -> Self {
        self.files
            .extend(paths.into_iter().map(|path| (path, role)));
        self
    }

    /// Whether the file has contents, or the first array's if that is what the name stands for.
    fn has_older(&self, path: &Path) -> bool {
        let first = of_array(path, 0);
        let is_divided = self.files.contains(&(first.clone(), Role::Output));
        let path = if is_divided { &first } else { path };
        path.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// Makes sure, before any work is done, that a file can be written and that no harm is done.
    pub fn reserve(&self, path: &Path, role: Role) -> Result<Reserved> {
        // An input that cannot be written is still better refused as the input.
        self.check(path, role)?;
        let mut file = Reserved::open(path).map_err(|cause| role.refusal(path, cause))?;
        // Several commands may append their reports to one log.
        (file.lock_stream(role == Role::Output)).map_err(|cause| role.refusal(path, cause))?;
        // Now that it exists, another name for it can be recognised.
        self.check(path, role)?;
        if file.would_replace() && !role.recognises(path) {
            self.check_forced(path, role)?;
        }
        file.keeps_older = self.resumes;
        Ok(file)
    }

    /// As [`reserve`](Self::reserve), for a file that may not have been asked for.
    pub fn side_file(&self, path: Option<&Path>, role: Role) -> Result<SideFile> {
        let file = path.map(|path| self.reserve(path, role)).transpose()?;
        Ok(SideFile(Arc::new(Mutex::new(file))))
    }

    pub fn is_forced(&self) -> bool {
        self.force
    }

    /// Refuses to replace a file without `--force`.
    fn check_forced(&self, path: &Path, role: Role) -> Result<()> {
        let (name, option) = role.words();
        match role {
            _ if self.force => Ok(()),
            Role::Report
            | Role::SendReport
            | Role::Plot
            | Role::Gaps
            | Role::Unplaced
            | Role::Meta
            | Role::Sdp => Err(usage(format!(
                "{path:?} exists and is no earlier {name} of this command; give {option} another \
                 file, or add --force to replace it"
            ))),
            Role::Output => Err(usage(format!(
                "{path:?} exists; add --resume to go on after it, or add --force to replace it"
            ))),
            _ => Err(usage(format!("{path:?} exists; add --force to replace it"))),
        }
    }

    /// Refuses a file that has another role.
    pub fn check(&self, path: &Path, role: Role) -> Result<()> {
        let file = identity(path, role);
        let clashes = |(other_path, other): &&(PathBuf, Role)| {
            let share_a_stream = is_dash(path) && is_dash(other_path) && *other != Role::Input;
            *other != role
                && (share_a_stream || file.is_some() && file == identity(other_path, *other))
        };
        match self.files.iter().find(clashes) {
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

/// A report, plot or gap list, which several threads may write. It does nothing while it has no file.
#[derive(Clone)]
pub struct SideFile(Arc<Mutex<Option<Reserved>>>);

impl SideFile {
    pub fn set(&self, file: Reserved) {
        *lock(&self.0) = Some(file);
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut Reserved) -> T) -> Option<T> {
        lock(&self.0).as_mut().map(action)
    }

    pub fn close_after<T>(&self, action: impl FnOnce(&mut Reserved) -> T) -> Option<T> {
        let mut slot = lock(&self.0);
        slot.take().as_mut().map(action)
    }
}
