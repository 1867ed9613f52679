//! The capture of the packets that fit nowhere, so that a wrong judgement can be put right afterwards.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::Result;
use rawlane::{ReceiverBuilder, Tapped};

use super::frames::Frames;
use super::rotation::Rotation;
use super::spool::{self, Drain};
use crate::files::ExtraFile;
use crate::pcapng;
use crate::threads::{join, lock, spawn};

/// For packets that wait for the disk.
const MEMORY: usize = 8 << 20;
/// What a file that nobody has named may grow to.
const MAX_UNASKED_LEN: u64 = 1 << 30;
/// Follows the file's header, so that no other capture is taken for one of these.
const MARK_LEN: usize = 20;

fn start_of_file() -> Vec<u8> {
    let mut start = Vec::new();
    pcapng::header(pcapng::ETHERNET, |bytes: &[u8]| start.extend(bytes));
    pcapng::padding(MARK_LEN, |bytes: &[u8]| start.extend(bytes));
    start
}

pub fn is_unplaced(mut file: impl Read) -> bool {
    let mut start = [0; pcapng::HEADER_LEN + MARK_LEN];
    file.read_exact(&mut start).is_ok() && start[..] == start_of_file()
}

/// Writes until the packets end. Gives the file, if there were any.
fn write_all(file: &ExtraFile, drain: &Drain) -> Option<(PathBuf, io::Result<()>)> {
    let mut begun = None;
    drain.for_each(|mut bytes| {
        if begun.is_none() {
            bytes = &bytes[pcapng::HEADER_LEN..];
            begun = file.begin(|file| file.claim()?.write_all(&start_of_file()));
        }
        if let Some((_, state @ Ok(()))) = &mut begun {
            let written = file.file.with(|file| file.claim()?.write_all(bytes));
            *state = written.unwrap_or(Ok(()));
        }
    });
    begun.map(|(path, written)| (path, written.and(file.close())))
}

struct Keeper {
    frames: Frames,
    max_len: u64,
    kept: u64,
}

pub struct UnplacedWriter {
    /// Only the receiving thread takes the lock.
    keeper: Arc<Mutex<Option<Keeper>>>,
    thread: JoinHandle<Option<(PathBuf, io::Result<()>)>>,
}

impl UnplacedWriter {
    /// `None` if the file has no place.
    pub fn start(file: &ExtraFile, is_live: bool) -> Result<Option<Self>> {
        if !file.has_place() {
            return Ok(None);
        }
        let ((spool, drain), file) = (spool::spool(MEMORY)?, file.clone());
        let keeper = Keeper {
            frames: Frames {
                spool,
                rotation: Rotation::new(None, None),
                waits: !is_live,
                pads: false,
            },
            max_len: if file.is_named {
                u64::MAX
            } else {
                MAX_UNASKED_LEN
            },
            kept: 0,
        };
        Ok(Some(Self {
            keeper: Arc::new(Mutex::new(Some(keeper))),
            thread: spawn("unplaced", move || write_all(&file, &drain))?,
        }))
    }

    pub fn attach(&self, builder: ReceiverBuilder) -> ReceiverBuilder {
        let keeper = Arc::clone(&self.keeper);
        builder.on_unplaced(move |packet: Tapped<'_>| {
            if let Some(Keeper {
                frames,
                max_len,
                kept,
            }) = &mut *lock(&keeper)
            {
                let len = frames.spool.file_len()
                    + (MARK_LEN + pcapng::packet_len(packet.frame.len())) as u64;
                *kept += u64::from(
                    len <= *max_len && frames.record(packet.frame, packet.len, packet.time),
                );
            }
        })
    }

    /// Call it a few times a second, so that they reach the file.
    pub fn flush(&self) {
        lock(&self.keeper)
            .iter_mut()
            .for_each(|keeper| keeper.frames.flush());
    }

    /// The file if there is one, and how many packets it has or why it is not whole.
    pub fn finish(self) -> Option<(PathBuf, io::Result<u64>)> {
        let kept = lock(&self.keeper).take().map_or(0, |mut keeper| {
            keeper.frames.submit();
            keeper.kept
        });
        join(self.thread).map(|(path, written)| (path, written.map(|()| kept)))
    }
}
