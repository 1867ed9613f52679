//! The file, or series of files, that a recording is appended to.

use std::fs::File;
use std::io::{self, IoSlice, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use rawlane::Segment;
use rustix::fs::{AtFlags, CWD, OFlags, StatxFlags, fcntl_getfl, fcntl_setfl, statx};

use super::names::Names;
use super::segments::Places;
use super::sigmf::remove_meta;
use crate::files::{self, Reserved, Roles, Series};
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
    /// Keeps an earlier file of the series locked. A command that looked only for the present one
    /// could miss it at the moment of a rotation.
    first: Option<Reserved>,
    names: Names,
    /// Whether the present file's name is still to get its time.
    lacks_time: bool,
    /// Runs before anything older is discarded.
    before_claim: Option<Box<dyn FnOnce() -> Result<()> + Send>>,
    is_regular: bool,
    may_be_direct: bool,
    /// The length of the present file.
    len: u64,
    written: Written,
    /// That a file was removed. The recording goes on, and fails at its end.
    removal: Result<()>,
    pub watch: Arc<Watch>,
}

/// What other threads see of the output.
#[derive(Default)]
pub struct Watch {
    written: Mutex<Written>,
    /// Held while a regular file is written.
    writing: Mutex<()>,
    pub places: Mutex<Places>,
    /// The other arrays', if this is the first of several.
    others: OnceLock<Vec<Arc<Watch>>>,
}

impl Watch {
    pub(super) fn include(&self, others: Vec<Arc<Self>>) {
        _ = self.others.set(others);
    }

    fn all(&self) -> impl Iterator<Item = &Self> {
        let others = self.others.get().into_iter().flatten();
        [self].into_iter().chain(others.map(Arc::as_ref))
    }

    pub fn written(&self) -> Written {
        let each = self.all().map(|one| *lock(&one.written));
        each.fold(Written::default(), |sum, one| Written {
            bytes: sum.bytes + one.bytes,
            direct_bytes: sum.direct_bytes + one.direct_bytes,
            in_place_bytes: sum.in_place_bytes + one.in_place_bytes,
            files: sum.files + one.files,
        })
    }

    /// Gives each array its place, in segments that [`Places::locate`] has made.
    pub fn locate_arrays(&self, segments: &mut [Segment]) {
        for (array, one) in self.all().enumerate() {
            lock(&one.places).locate_array(array, segments);
        }
    }

    /// Waits for a write that has begun, and allows no other.
    pub fn halt(&self) {
        (self.all()).for_each(|one| std::mem::forget(lock(&one.writing)));
    }
}

/// What has reached the output.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub bytes: u64,
    pub direct_bytes: u64,
    pub in_place_bytes: u64,
    pub files: u64,
}

pub struct Options {
    pub is_series: bool,
    pub names_times: bool,
    pub direct: bool,
    pub least_number: u64,
}

impl Output {
    pub fn open(path: &Path, options: &Options, roles: &Roles) -> Result<Self> {
        let is_stream = files::is_stream(path);
        if options.is_series && is_stream {
            return Err(usage(
                "only regular files can rotate or be split; give --output a name such as rec.bin",
            ));
        }
        let (names, file) = Names::reserve(path, options, roles)?;
        let name = files::output_name(file.path());
        Ok(Self {
            name,
            file,
            first: None,
            names,
            lacks_time: options.names_times,
            before_claim: None,
            is_regular: !is_stream,
            may_be_direct: options.direct && !is_stream,
            len: 0,
            written: Written::default(),
            removal: Ok(()),
            watch: Arc::default(),
        })
    }

    /// Whether a reader may be waiting at the other end.
    pub fn is_stream(&self) -> bool {
        !self.is_regular
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn before_claim(&mut self, hook: impl FnOnce() -> Result<()> + Send + 'static) {
        self.before_claim = Some(Box::new(hook));
    }

    pub fn would_replace(&self) -> bool {
        self.file.would_replace() || self.names.has_older_first()
    }

    /// What an address has to be a multiple of, for whole pages to be written from there.
    pub fn alignment(&self) -> usize {
        let stated = statx(
            CWD,
            self.file.path(),
            AtFlags::empty(),
            StatxFlags::DIOALIGN,
        );
        match stated.map_or(0, |file| file.stx_dio_mem_align) {
            _ if !self.may_be_direct => 1,
            // Before Linux 6.1, and on some file systems, it is not stated.
            0 => PAGE,
            alignment => alignment as usize,
        }
    }

    /// Discards older files now.
    pub fn claim(&mut self) -> Result<()> {
        if self.written.files > 0 {
            return Ok(());
        }
        self.before_claim.take().map_or(Ok(()), |hook| hook())?;
        // Only what follows an older first file can be taken for the rest of its series.
        if self.would_replace() {
            self.names.remove_older_series()?;
            remove_meta(self.file.path()).map_err(|cause| self.failure(&cause))?;
        }
        (self.file.claim()).with_context(|| format!("cannot replace {}", self.name))?;
        self.written.files = 1;
        self.note_file();
        self.publish();
        Ok(())
    }

    pub fn warning(&self) -> Option<String> {
        self.names.warning().filter(|_| self.written.files > 0)
    }

    fn note_file(&mut self) {
        self.name = files::output_name(self.file.path());
        if self.is_regular {
            let index = self.written.files as usize - 1;
            lock(&self.watch.places).name(index, self.file.path().into());
        }
    }

    /// A file may be begun before its first packet has come.
    pub fn note_time(&mut self, time: Option<u64>) -> Result<()> {
        if self.lacks_time && time.is_some() {
            self.claim()?;
            (self.file.rename(self.names.present(time))).map_err(|cause| self.failure(&cause))?;
            self.lacks_time = false;
            self.note_file();
        }
        Ok(())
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

    /// Appends bytes of the spool, and then whole pages that lie `in_place`. Whole pages go past the
    /// page cache. After a failure, `whole` says how many of the spool's that were written are of
    /// any use.
    pub fn append(&mut self, parts: [&[u8]; 2], whole: fn(&[u8]) -> usize) -> Result<()> {
        self.claim()?;
        let watch = Arc::clone(&self.watch);
        let _writing = self.is_regular.then(|| lock(&watch.writing));
        let appended = self.write_whole(parts, whole);
        self.publish();
        appended
    }

    fn write_whole(
        &mut self,
        [bytes, in_place]: [&[u8]; 2],
        whole: fn(&[u8]) -> usize,
    ) -> Result<()> {
        let before = self.len;
        let outcome = self.write_in_parts(bytes, in_place);
        let done = (self.len - before) as usize;
        self.written.in_place_bytes += done.saturating_sub(bytes.len()) as u64;
        let Err(cause) = outcome else {
            return Ok(());
        };
        let kept = before + bytes.get(..done).map_or(done, whole) as u64;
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

    fn write_in_parts(&mut self, bytes: &[u8], in_place: &[u8]) -> io::Result<()> {
        let start = self.len;
        if self.may_be_direct && bytes.len() + in_place.len() >= LEAST_DIRECT {
            let (head, rest) = bytes.split_at(start.wrapping_neg() as usize % PAGE);
            self.write_all([head, &[]], 0)?;
            // If the file system refuses, the page cache takes over. If the disk has failed, the
            // next write says so.
            let pages_start = self.len;
            let pages = &rest[..rest.len() / PAGE * PAGE];
            self.may_be_direct = self.write_direct([pages, in_place]).is_ok();
            self.written.direct_bytes += self.len - pages_start;
            set_direct(self.file.claim()?, false)?;
        }
        self.write_all([bytes, in_place], (self.len - start) as usize)
    }

    fn write_direct(&mut self, pages: [&[u8]; 2]) -> io::Result<()> {
        set_direct(self.file.claim()?, true)?;
        self.write_all(pages, 0)
    }

    /// All but the first bytes, which are `done`.
    fn write_all(&mut self, parts: [&[u8]; 2], done: usize) -> io::Result<()> {
        let mut rest = &mut parts.map(IoSlice::new)[..];
        IoSlice::advance_slices(&mut rest, done);
        while !rest.is_empty() {
            let len = match self.file.claim()?.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => 0,
                written => written?,
            };
            self.len += len as u64;
            self.written.bytes += len as u64;
            IoSlice::advance_slices(&mut rest, len);
        }
        Ok(())
    }

    /// Goes on in the next file, whose first packet has this time.
    pub fn rotate(&mut self, time: Option<u64>) -> Result<()> {
        self.claim()?;
        self.sync()?;
        let path = self.names.next(time)?;
        self.name = files::output_name(&path);
        let next = Reserved::create_new(&path).map_err(|cause| self.failure(&cause))?;
        let ended = std::mem::replace(&mut self.file, next);
        // A file that has been removed takes its space for as long as it is open.
        self.first.take_if(|first| !first.has_its_name());
        self.first.get_or_insert(ended);
        (self.len, self.lacks_time) = (0, self.names.has_times && time.is_none());
        self.written.files += 1;
        self.note_file();
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.sync()?;
        std::mem::replace(&mut self.removal, Ok(()))
    }

    /// Waits until the disk has it all. Some file systems only now admit that they are full.
    fn sync(&mut self) -> Result<()> {
        if !self.is_regular || self.len == 0 {
            return Ok(());
        }
        if self.removal.is_ok() {
            let lost = || format!("the {} bytes of {} are lost", self.len, self.name);
            self.removal = self.file.check_kept().with_context(lost);
        }
        match self.file.claim().and_then(File::sync_data) {
            Err(cause) if cause.kind() != io::ErrorKind::InvalidInput => {
                let name = &self.name;
                let message = format!(
                    "cannot finish writing {name}: {cause}; some of it may not be on the disk"
                );
                Err(rawlane::Error::io_with_message(message, &cause).into())
            }
            _ => Ok(()),
        }
    }

    fn failure(&self, cause: &io::Error) -> anyhow::Error {
        let advice = match cause.kind() {
            io::ErrorKind::BrokenPipe => "its reader has gone, after",
            _ if self.names.is_series || self.written.files > 1 => "the files keep",
            _ => "it keeps",
        };
        let (name, written) = (&self.name, self.written.bytes);
        let message = format!("cannot write {name}: {cause}; {advice} the first {written} bytes");
        rawlane::Error::io_with_message(message, cause).into()
    }
}

fn set_direct(file: &File, is_direct: bool) -> io::Result<()> {
    let mut flags = fcntl_getfl(file)?;
    flags.set(OFlags::DIRECT, is_direct);
    Ok(fcntl_setfl(file, flags)?)
}

/// Whether there is a file at the output's name, or at one of its series'.
pub fn exists(path: &Path, is_series: bool) -> bool {
    match is_series {
        _ if files::is_stream(path) => false,
        true => (Series::new(path).existing()).is_ok_and(|older| !older.is_empty()),
        false => path.exists(),
    }
}
