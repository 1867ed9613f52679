//! The file, or series of files, that a recording is appended to.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use super::series::Series;
use crate::files::{self, Reserved, Role, Roles};
use crate::status::usage;

/// Direct I/O takes whole pages, of the file and of memory.
pub const PAGE: usize = 4096;
/// Less than this goes through the page cache, where it need not wait for the disk.
pub const LEAST_DIRECT: usize = 256 << 10;

/// The output. Older files of its name are intact until it is claimed or written.
///
/// It only ever appends, one write at a time, so whenever the process dies the file is a prefix of
/// the recording.
pub struct Output {
    /// Of the present file.
    name: String,
    file: Reserved,
    series: Option<Series>,
    /// Files of an older series, to be removed.
    stale: Vec<PathBuf>,
    is_regular: bool,
    may_be_direct: bool,
    /// The length of the present file.
    len: u64,
    pub written: Written,
}

/// What has reached the output.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub bytes: u64,
    pub direct_bytes: u64,
    pub files: u64,
}

pub struct Options {
    pub force: bool,
    pub rotates: bool,
    pub direct: bool,
}

impl Output {
    pub fn open(path: &Path, options: &Options, roles: &Roles) -> Result<Self> {
        let is_stream = files::is_stream(path);
        if options.rotates && is_stream {
            return Err(usage(
                "only regular files can rotate; give -o a name such as rec.bin",
            ));
        }
        let series = options.rotates.then(|| Series::new(path));
        let path = series.as_ref().map_or(path.into(), |series| series.path(0));
        let name = files::output_name(&path);
        let stale = series.as_ref().map_or(Ok(Vec::new()), Series::existing);
        let mut stale = stale.with_context(|| format!("cannot create {name}"))?;
        stale.retain(|older| *older != path);
        for older in &stale {
            roles.check(older, Role::Output)?;
        }
        let file = roles.reserve(&path, Role::Output)?;
        let replaced = file.would_replace().then_some(&path).or(stale.first());
        if let Some(older) = replaced.filter(|_| !options.force) {
            return Err(usage(format!(
                "{older:?} exists; add --force to replace it"
            )));
        }
        Ok(Self {
            name,
            file,
            series,
            stale,
            is_regular: !is_stream,
            may_be_direct: options.direct && !is_stream,
            len: 0,
            written: Written::default(),
        })
    }

    /// Whether a reader may be waiting at the other end.
    pub fn is_stream(&self) -> bool {
        !self.is_regular
    }

    /// Discards older files now. For large ones that takes longer than a live stream can wait.
    pub fn claim(&mut self) -> Result<()> {
        for older in self.stale.drain(..) {
            fs::remove_file(&older).with_context(|| format!("cannot remove {older:?}"))?;
        }
        (self.file.claim()).with_context(|| format!("cannot replace {}", self.name))?;
        self.written.files = self.written.files.max(1);
        Ok(())
    }

    /// Appends `bytes`. Their whole pages go past the page cache, if they lie in memory as they
    /// will in the file. After a failure, `whole` says how many of those written are of any use.
    pub fn append(&mut self, bytes: &[u8], whole: fn(&[u8]) -> usize) -> Result<()> {
        self.claim()?;
        let before = self.len;
        let Err(cause) = self.write_in_parts(bytes) else {
            return Ok(());
        };
        let kept = before + whole(&bytes[..(self.len - before) as usize]) as u64;
        if self.is_regular
            && self
                .file
                .claim()
                .and_then(|file| file.set_len(kept))
                .is_ok()
        {
            self.written.bytes -= self.len - kept;
            self.len = kept;
        }
        Err(self.failure(&cause))
    }

    fn write_in_parts(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = self.len;
        if self.may_be_direct && bytes.len() >= LEAST_DIRECT {
            let (head, rest) = bytes.split_at(start.wrapping_neg() as usize % PAGE);
            self.write_all(head)?;
            // If the file system refuses, the page cache takes over. If the disk has failed, the
            // next write says so.
            let pages_start = self.len;
            self.may_be_direct = self.write_direct(&rest[..rest.len() / PAGE * PAGE]).is_ok();
            self.written.direct_bytes += self.len - pages_start;
            set_direct(self.file.claim()?, false)?;
        }
        self.write_all(&bytes[(self.len - start) as usize..])
    }

    fn write_direct(&mut self, pages: &[u8]) -> io::Result<()> {
        set_direct(self.file.claim()?, true)?;
        self.write_all(pages)
    }

    /// Goes on in the series' next file.
    pub fn rotate(&mut self) -> Result<()> {
        self.claim()?;
        self.sync()?;
        let Some(series) = &self.series else {
            return Ok(());
        };
        let path = series.path(self.written.files);
        self.name = files::output_name(&path);
        self.file = Reserved::create_new(&path).map_err(|cause| self.failure(&cause))?;
        self.len = 0;
        self.written.files += 1;
        Ok(())
    }

    /// Waits until the disk has it all. Some file systems only now admit that they are full.
    pub fn sync(&mut self) -> Result<()> {
        if !self.is_regular || self.len == 0 {
            return Ok(());
        }
        match self.file.claim().and_then(File::sync_data) {
            Err(cause) if cause.kind() != io::ErrorKind::InvalidInput => Err(anyhow!(
                "cannot finish writing {}: {cause}; some of it may not be on the disk",
                self.name
            )),
            _ => Ok(()),
        }
    }

    fn failure(&self, cause: &io::Error) -> anyhow::Error {
        let advice = match cause.kind() {
            io::ErrorKind::BrokenPipe => "its reader has gone, after",
            _ if self.series.is_some() => "the files keep",
            _ => "it keeps",
        };
        let (name, written) = (&self.name, self.written.bytes);
        anyhow!("cannot write {name}: {cause}; {advice} the first {written} bytes")
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.claim()?.write(bytes)?;
        self.len += len as u64;
        self.written.bytes += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn set_direct(file: &File, is_direct: bool) -> io::Result<()> {
    let mut flags = fcntl_getfl(file)?;
    flags.set(OFlags::DIRECT, is_direct);
    Ok(fcntl_setfl(file, flags)?)
}
