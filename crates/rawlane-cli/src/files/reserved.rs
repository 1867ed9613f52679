//! One file that a command is to write: locked from the start, and unchanged until it is claimed.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;

use super::{Series, discard, is_dash, is_stream, unbuffered};

/// If it was made for the purpose and is still empty and unclaimed when dropped, it is removed.
pub struct Reserved {
    path: PathBuf,
    file: File,
    state: State,
    /// Holds the lock of a stream that leads to a regular file.
    stream_lock: Option<File>,
    /// Whether what it held gets a numbered name, and is not discarded.
    pub(super) keeps_older: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Created,
    Empty,
    /// It has contents that are not this command's.
    Older,
    Claimed,
    /// A pipe, a device or a descriptor that we were given. It is only ever appended to.
    Stream,
}

impl Reserved {
    /// The error is [`ResourceBusy`](io::ErrorKind::ResourceBusy) if another command has the file.
    pub fn open(path: &Path) -> io::Result<Self> {
        if is_stream(path) {
            return Self::stream(path);
        }
        match Self::create_new(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created,
        }
        let file = locked(File::options().write(true).open(path)?, path)?;
        let state = match file.metadata()?.len() {
            0 => State::Empty,
            _ => State::Older,
        };
        Ok(Self::new(path, file, state))
    }

    pub fn create_new(path: &Path) -> io::Result<Self> {
        let file = locked(File::create_new(path)?, path)?;
        Ok(Self::new(path, file, State::Created))
    }

    fn stream(path: &Path) -> io::Result<Self> {
        if is_dash(path) {
            return Ok(Self::new(path, unbuffered(io::stdout())?, State::Stream));
        }
        let file = File::options().write(true).open(path)?;
        // /dev/stdout and its like open a redirected file anew, at its start.
        if file.metadata()?.is_file() {
            fcntl_setfl(&file, fcntl_getfl(&file)? | OFlags::APPEND)?;
        }
        Ok(Self::new(path, file, State::Stream))
    }

    fn new(path: &Path, file: File, state: State) -> Self {
        let path = path.into();
        Self {
            path,
            file,
            state,
            stream_lock: None,
            keeps_older: false,
        }
    }

    /// Locks the regular file that a stream may lead to. Fails as [`open`](Self::open) does.
    pub fn lock_stream(&mut self, is_exclusive: bool) -> io::Result<()> {
        if !self.is_stream() || !self.file.metadata()?.is_file() {
            return Ok(());
        }
        // A lock on the descriptor that we were given would last for as long as our parent has it.
        let anew = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let file = (File::options().write(true).open(anew)).or_else(|_| self.file.try_clone())?;
        busy_if_held(match is_exclusive {
            true => file.try_lock(),
            false => file.try_lock_shared(),
        })?;
        self.stream_lock = Some(file);
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_stream(&self) -> bool {
        self.state == State::Stream
    }

    pub fn is_claimed(&self) -> bool {
        self.state == State::Claimed
    }

    /// Whether claiming the file would discard anything.
    pub fn would_replace(&self) -> bool {
        self.state == State::Older
    }

    /// `false` once somebody has removed or moved it.
    pub fn has_its_name(&self) -> bool {
        self.file
            .metadata()
            .is_ok_and(|file| is_at(&file, &self.path))
    }

    /// Fails if somebody has removed it, and with it all that is written to it.
    pub fn check_kept(&self) -> io::Result<()> {
        match !self.is_stream() && self.file.metadata()?.nlink() == 0 {
            true => Err(io::Error::other(
                "it was removed while it was being written",
            )),
            false => Ok(()),
        }
    }

    pub fn rename(&mut self, path: PathBuf) -> io::Result<()> {
        fs::rename(&self.path, &path)?;
        self.path = path;
        Ok(())
    }

    fn keep_older(&mut self) -> io::Result<()> {
        if self.keeps_older && self.would_replace() {
            let series = Series::new(&self.path);
            let next = series.existing()?.last().map_or(0, |(last, _)| last + 1);
            fs::rename(&self.path, series.first_free(next).1)?;
            *self = Self::create_new(&self.path)?;
        }
        Ok(())
    }

    /// The file, for good. The first call discards what it held.
    pub fn claim(&mut self) -> io::Result<&File> {
        self.keep_older()?;
        if self.would_replace() {
            match discard::is_worth_deferring(&self.file).then(|| self.exchange(b"", false)) {
                Some(Ok(older)) => discard::close_later(older),
                _ => self.file.set_len(0)?,
            }
        }
        if !self.is_stream() {
            self.state = State::Claimed;
        }
        Ok(&self.file)
    }

    /// Discards what the file held, and leaves none unless something is written to it.
    pub fn clear(&mut self) -> io::Result<()> {
        self.keep_older()?;
        if self.would_replace() {
            self.file.set_len(0)?;
            self.state = State::Created;
        }
        Ok(())
    }

    /// Keeps disk space for [`replace`](Self::replace), where the file system can.
    pub fn set_aside(&self, len: u64) {
        if !self.is_stream() && !self.would_replace() {
            let _ = fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, len);
        }
    }

    /// Gives the file these contents in one step. Where that cannot be done, as on a full disk or
    /// for a file that is a mount point, they are written in the space that the file has.
    /// Only what `is_final` waits for the disk.
    pub fn replace(&mut self, contents: &[u8], is_final: bool) -> io::Result<()> {
        if self.is_stream() {
            return self.file.write_all(contents);
        }
        // Somebody has moved or removed it.
        if let Ok(anew) = Self::create_new(&self.path) {
            *self = anew;
        }
        self.keep_older()?;
        (self.exchange(contents, is_final).map(drop)).or_else(|_| self.overwrite(contents))?;
        self.state = State::Claimed;
        Ok(())
    }

    /// Gives the file that has lost its name.
    fn exchange(&mut self, contents: &[u8], syncs: bool) -> io::Result<File> {
        // A symbolic link stays one.
        let target = fs::canonicalize(&self.path)?;
        let mut builder = tempfile::Builder::new();
        let mut new = (builder.prefix(".rawlane-")).tempfile_in(target.with_file_name(""))?;
        let older = self.file.metadata()?;
        // Only root may give a file away, and only root needs to.
        let _ = std::os::unix::fs::fchown(&new, Some(older.uid()), Some(older.gid()));
        new.as_file().set_permissions(older.permissions())?;
        new.write_all(contents)?;
        if syncs {
            new.as_file().sync_data()?;
        }
        lock(new.as_file())?;
        Ok(std::mem::replace(&mut self.file, new.persist(target)?))
    }

    fn overwrite(&mut self, contents: &[u8]) -> io::Result<()> {
        let len = contents.len() as u64;
        let room = fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, len);
        if let Err(shortage @ (Errno::NOSPC | Errno::DQUOT)) = room {
            return Err(shortage.into());
        }
        let written = self.file.write_all_at(contents, 0);
        // Half a file is worse than none. Cutting one also gives up the space that was set aside.
        if written.is_err() {
            self.file.set_len(0)?;
        } else if self.file.metadata()?.len() > len {
            self.file.set_len(len)?;
        }
        written
    }

    /// After a failure the file still ends with a whole line.
    pub fn append_lines(&mut self, lines: &[u8]) -> io::Result<()> {
        let is_stream = self.is_stream();
        let mut file = self.claim()?;
        if is_stream {
            return file.write_all(lines);
        }
        let before = file.metadata()?.len();
        let Err(cause) = file.write_all(lines) else {
            return Ok(());
        };
        let written = file.metadata()?.len().saturating_sub(before) as usize;
        let last_end = lines.iter().take(written).rposition(|&byte| byte == b'\n');
        file.set_len(before + last_end.map_or(0, |end| end as u64 + 1))?;
        Err(cause)
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        let is_unused = |file: Metadata| file.len() == 0 && is_at(&file, &self.path);
        if self.state == State::Created && self.file.metadata().is_ok_and(is_unused) {
            // The failure that led here is the one to report.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn is_at(file: &Metadata, path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|there| (there.dev(), there.ino()) == (file.dev(), file.ino()))
}

fn locked(file: File, path: &Path) -> io::Result<File> {
    lock(&file)?;
    // Whoever had the lock may have put a new file in this one's place meanwhile.
    match is_at(&file.metadata()?, path) {
        true => Ok(file),
        false => Err(io::ErrorKind::ResourceBusy.into()),
    }
}

fn lock(file: &File) -> io::Result<()> {
    busy_if_held(file.try_lock())
}

fn busy_if_held(attempt: Result<(), TryLockError>) -> io::Result<()> {
    match attempt {
        Err(TryLockError::WouldBlock) => Err(io::ErrorKind::ResourceBusy.into()),
        // A file system without locks can still take a recording.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

/// Fails as [`Reserved::open`] does if another command has the file, but needs no leave to write it.
pub fn check_unlocked(path: &Path) -> io::Result<()> {
    match File::open(path).map(|file| file.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => Err(io::ErrorKind::ResourceBusy.into()),
        _ => Ok(()),
    }
}
