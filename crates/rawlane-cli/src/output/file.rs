//! The file, or series of files, that a recording is appended to.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use super::segments::Places;
use super::series::Series;
use crate::files::{self, Reserved, Role, Roles};
use crate::status::usage;
use crate::threads::lock;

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
    /// Keeps the series' first file locked. A command that looked only for the present one could
    /// miss it at the moment of a rotation.
    first: Option<Reserved>,
    series: Option<Series>,
    /// The numbers of older files that bear the series' names.
    older: BTreeSet<u64>,
    /// Runs before anything older is discarded.
    before_claim: Option<Box<dyn FnOnce() -> Result<()> + Send>>,
    is_regular: bool,
    may_be_direct: bool,
    /// The length of the present file.
    len: u64,
    written: Written,
    pub watch: Arc<Watch>,
}

/// What other threads see of the output.
#[derive(Default)]
pub struct Watch {
    written: Mutex<Written>,
    /// Held while a regular file is written.
    writing: Mutex<()>,
    pub places: Mutex<Places>,
}

impl Watch {
    pub fn written(&self) -> Written {
        *lock(&self.written)
    }

    /// Waits for a write that has begun, and allows no other.
    pub fn halt(&self) {
        std::mem::forget(lock(&self.writing));
    }
}

/// What has reached the output.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub bytes: u64,
    pub direct_bytes: u64,
    pub files: u64,
}

pub struct Options {
    pub rotates: bool,
    pub direct: bool,
}

impl Output {
    pub fn open(path: &Path, options: &Options, roles: &Roles) -> Result<Self> {
        let is_stream = files::is_stream(path);
        if options.rotates && is_stream {
            return Err(usage(
                "only regular files can rotate or be split; give -o a name such as rec.bin",
            ));
        }
        let series = options.rotates.then(|| Series::new(path));
        let path = series.as_ref().map_or(path.into(), |series| series.path(0));
        let name = files::output_name(&path);
        let older = (series.as_ref()).map_or(Ok(BTreeSet::new()), Series::existing);
        let mut older = older.with_context(|| format!("cannot create {name}"))?;
        older.remove(&0);
        let others = || (series.iter()).flat_map(|all| older.iter().map(|&index| all.path(index)));
        for other in others().filter(|other| other.is_file()) {
            roles.check(&other, Role::Output)?;
            files::check_unlocked(&other).map_err(|cause| Role::Output.refusal(&other, cause))?;
        }
        let file = roles.reserve(&path, Role::Output)?;
        if let Some(other) = others().next().filter(|_| !roles.is_forced()) {
            return Err(usage(format!(
                "{other:?} exists; give -o another name, or add --force to replace it should the \
                 recording come to its number"
            )));
        }
        Ok(Self {
            name,
            file,
            first: None,
            series,
            older,
            before_claim: None,
            is_regular: !is_stream,
            may_be_direct: options.direct && !is_stream,
            len: 0,
            written: Written::default(),
            watch: Arc::default(),
        })
    }

    /// Whether a reader may be waiting at the other end.
    pub fn is_stream(&self) -> bool {
        !self.is_regular
    }

    pub fn before_claim(&mut self, hook: impl FnOnce() -> Result<()> + Send + 'static) {
        self.before_claim = Some(Box::new(hook));
    }

    pub fn would_replace(&self) -> bool {
        self.file.would_replace()
    }

    /// Discards older files now.
    pub fn claim(&mut self) -> Result<()> {
        if self.written.files > 0 {
            return Ok(());
        }
        self.before_claim.take().map_or(Ok(()), |hook| hook())?;
        // Only what follows an older first file can be taken for the rest of its series.
        if self.file.would_replace() {
            self.remove_older(1..)?;
        }
        (self.file.claim()).with_context(|| format!("cannot replace {}", self.name))?;
        self.written.files = 1;
        self.note_file();
        self.publish();
        Ok(())
    }

    /// Removes older files, as long as their numbers follow each other.
    fn remove_older(&mut self, numbers: impl Iterator<Item = u64>) -> Result<()> {
        let Some(series) = &self.series else {
            return Ok(());
        };
        for index in numbers.take_while(|index| self.older.remove(index)) {
            let path = series.path(index);
            match files::remove(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                removed => removed.with_context(|| format!("cannot remove {path:?}"))?,
            }
        }
        Ok(())
    }

    /// Names the older files that were left alone, as a wildcard would take them for ours.
    pub fn warning(&self) -> Option<String> {
        let first = self.series.as_ref()?.path(*self.older.first()?);
        let more = match self.older.len() - 1 {
            0 => "is".into(),
            more => format!("and {more} more with such names are"),
        };
        (self.written.files > 0).then(|| format!("{first:?} {more} not part of this recording"))
    }

    fn note_file(&self) {
        let path = self.is_regular.then(|| self.file.path().into());
        lock(&self.watch.places).files.extend(path);
    }

    /// Appends zeros without writing them.
    pub fn skip(&mut self, len: u64) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        self.claim()?;
        let end = self.len + len;
        let extend = |mut file: &File| {
            file.set_len(end)
                .and_then(|()| file.seek(io::SeekFrom::End(0)))
        };
        (self.file.claim().and_then(extend)).map_err(|cause| self.failure(&cause))?;
        (self.len, self.written.bytes) = (end, self.written.bytes + len);
        Ok(())
    }

    fn publish(&self) {
        *lock(&self.watch.written) = self.written;
    }

    /// Appends `bytes`. Their whole pages go past the page cache, if they lie in memory as they
    /// will in the file. After a failure, `whole` says how many of those written are of any use.
    pub fn append(&mut self, bytes: &[u8], whole: fn(&[u8]) -> usize) -> Result<()> {
        self.claim()?;
        let watch = Arc::clone(&self.watch);
        let _writing = self.is_regular.then(|| lock(&watch.writing));
        let appended = self.write_whole(bytes, whole);
        self.publish();
        appended
    }

    fn write_whole(&mut self, bytes: &[u8], whole: fn(&[u8]) -> usize) -> Result<()> {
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

    /// Goes on in the next file.
    pub fn rotate(&mut self) -> Result<()> {
        self.claim()?;
        self.sync()?;
        let path = match &self.series {
            Some(series) => series.path(self.written.files),
            // Nobody asked for more files, so they replace none.
            None => {
                let series = Series::new(self.first.as_ref().unwrap_or(&self.file).path());
                let mut paths = (self.written.files..).map(|index| series.path(index));
                paths
                    .find(|path| !path.exists())
                    .expect("the names never end")
            }
        };
        self.name = files::output_name(&path);
        self.remove_older(std::iter::once(self.written.files))?;
        let next = Reserved::create_new(&path).map_err(|cause| self.failure(&cause))?;
        let ended = std::mem::replace(&mut self.file, next);
        self.first.get_or_insert(ended);
        self.len = 0;
        self.written.files += 1;
        self.note_file();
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

/// Whether there is a file at the output's name, or at one of its series'.
pub fn exists(path: &Path, rotates: bool) -> bool {
    match rotates {
        _ if files::is_stream(path) => false,
        true => (Series::new(path).existing()).is_ok_and(|older| !older.is_empty()),
        false => path.exists(),
    }
}
