//! Writes what crosses the wire to a pcap file.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use super::error::{Doing, Error};

const MAGIC_MICROSECONDS: u32 = 0xa1b2_c3d4;
/// 2.4, as two little-endian 16-bit numbers.
const VERSION: u32 = 2 | 4 << 16;
/// Above any frame, and no other program's, so that it tells our captures from those of a network.
const SNAP_LEN: u32 = 65_600;
const LINKTYPE_ETHERNET: u32 = 1;
const HEADER: [u32; 6] = [
    MAGIC_MICROSECONDS,
    VERSION,
    0,
    0,
    SNAP_LEN,
    LINKTYPE_ETHERNET,
];

/// Whether this is a capture that a simulation wrote.
pub fn is_tap(mut file: impl Read) -> bool {
    let mut start = [[0; 4]; HEADER.len()];
    file.read_exact(start.as_flattened_mut()).is_ok() && start.map(u32::from_le_bytes) == HEADER
}

pub struct Tap {
    path: PathBuf,
    file: Mutex<BufWriter<File>>,
}

fn write_words(file: &mut impl Write, words: &[u32]) -> io::Result<()> {
    words
        .iter()
        .try_for_each(|word| file.write_all(&word.to_le_bytes()))
}

impl Tap {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file = File::create(path).doing(format!("create the capture {}", path.display()))?;
        let tap = Self {
            path: path.into(),
            file: Mutex::new(BufWriter::with_capacity(1 << 18, file)),
        };
        tap.with(|file| write_words(file, &HEADER))?;
        Ok(tap)
    }

    fn with(
        &self,
        action: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), Error> {
        match action(&mut self.file.lock().unwrap_or_else(PoisonError::into_inner)) {
            Ok(()) => Ok(()),
            failure => failure.doing(format!("write the capture {}", self.path.display())),
        }
    }

    pub fn record(&self, frame: &[u8]) -> Result<(), Error> {
        self.with(|file| {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let len = frame.len() as u32;
            write_words(
                file,
                &[time.as_secs() as u32, time.subsec_micros(), len, len],
            )?;
            file.write_all(frame)
        })
    }

    pub fn flush(&self) -> Result<(), Error> {
        self.with(|file| file.flush())
    }
}
