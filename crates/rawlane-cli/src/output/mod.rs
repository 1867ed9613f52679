//! What `recv` writes, on threads of its own so that receiving never waits for the disk.
//!
//! `payloads` turns blocks into bytes on one thread, or `frames` takes packets as they come. Either
//! fills the `spool`, which a second thread drains into the `file`.

mod arrays;
mod file;
mod frames;
mod names;
mod payloads;
mod rotation;
mod segments;
mod sigmf;
mod spool;
mod unplaced;

use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use rawlane::{Block, ReceiverBuilder, Segment, Tapped};

pub use self::arrays::{Outputs, Writers};
use self::file::{Options, Output};
pub use self::file::{Watch, exists};
use self::frames::Frames;
use self::payloads::Payloads;
pub use self::rotation::Rotation;
use self::sigmf::Sigmf;
pub use self::sigmf::{SigmfArgs, is_meta, is_sigmf};
use self::spool::Drain;
pub use self::unplaced::{UnplacedWriter, is_unplaced};
use crate::files::Roles;
use crate::pcapng;
use crate::threads::{Periodic, join, lock, spawn};

/// A wait for the output that is worth explaining.
const SLOW: Duration = Duration::from_secs(2);
/// For live frames that wait for the disk. Payloads wait in the receiver's blocks.
const FRAME_MEMORY: usize = 128 << 20;
/// For samples that wait for the context packet that tells their type.
const WAITING_MEMORY: usize = 32 << 20;

pub fn is_pcapng(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("pcapng"))
}

pub struct Settings {
    pub direct: bool,
    pub rotation: Rotation,
    pub splits: bool,
    /// Whether the first file has a number too.
    pub is_series: bool,
    pub names_times: bool,
    pub sigmf: SigmfArgs,
    pub is_live: bool,
    /// Whether the blocks are another process's, and so only part of what its report lists.
    pub is_attached: bool,
    pub memory: Option<usize>,
    /// Which of several arrays it gets, and the number that their files resume at.
    pub array: Option<usize>,
    pub least_number: u64,
}

/// Only the receiving thread takes the lock: in the receiver's tap, and between its calls.
#[derive(Clone)]
struct SharedFrames(Arc<Mutex<Option<Frames>>>);

impl SharedFrames {
    fn with<T>(&self, action: impl FnOnce(&mut Option<Frames>) -> T) -> T {
        action(&mut lock(&self.0))
    }
}

/// An output that is known to be writable, and is not touched yet.
struct Prepared {
    output: Output,
    drain: Drain,
    payloads: Option<Payloads>,
    frames: Option<SharedFrames>,
    is_live: bool,
}

impl Prepared {
    pub fn open(path: &Path, settings: &Settings, roles: &Roles) -> Result<Self> {
        let &Settings {
            direct,
            rotation,
            splits,
            is_series,
            names_times,
            ref sigmf,
            is_live,
            is_attached,
            memory,
            array,
            least_number,
        } = settings;
        let options = Options {
            is_series,
            names_times,
            direct,
            least_number,
        };
        let output = Output::open(path, &options, roles)?;
        let open_sigmf =
            || Sigmf::open(output.path(), sigmf, Arc::clone(&output.watch), roles).map(Arc::new);
        let sigmf = (is_sigmf(path) && !output.is_stream())
            .then(open_sigmf)
            .transpose()?;
        let (spool, drain) = spool::spool(match is_live && is_pcapng(path) {
            true => memory.unwrap_or(FRAME_MEMORY),
            false => spool::USUAL_MEMORY.min(memory.unwrap_or(usize::MAX)),
        })?;
        let (payloads, frames) = if is_pcapng(path) {
            let (waits, pads) = (!is_live, direct && !output.is_stream());
            let frames = Frames {
                spool,
                rotation,
                waits,
                pads,
            };
            (None, Some(SharedFrames(Arc::new(Mutex::new(Some(frames))))))
        } else {
            (
                Some(Payloads {
                    spool,
                    rotation,
                    is_stream: output.is_stream(),
                    alignment: output.alignment(),
                    // Another process's blocks cannot be kept waiting.
                    room_to_wait: memory.map_or(WAITING_MEMORY, |memory| memory / 8)
                        * usize::from(
                            !is_attached && sigmf.as_ref().is_some_and(|one| one.needs_context()),
                        ),
                    conversion: None,
                    sigmf,
                    splits,
                    is_attached,
                    array,
                    watch: Arc::clone(&output.watch),
                    last: None,
                    file: 0,
                }),
                None,
            )
        };
        Ok(Self {
            output,
            drain,
            payloads,
            frames,
            is_live,
        })
    }

    /// Has the receiver hand over its frames, if those are what is recorded.
    pub fn attach(&self, builder: ReceiverBuilder) -> ReceiverBuilder {
        let Some(frames) = self.frames.clone() else {
            return builder;
        };
        builder.tap(move |packet: Tapped<'_>| {
            let record = |frames: &mut Frames| frames.record(packet.frame, packet.len, packet.time);
            frames.with(|frames| frames.as_mut().is_some_and(record))
        })
    }

    pub fn watch(&self) -> Arc<Watch> {
        Arc::clone(&self.output.watch)
    }

    /// Starts the threads. `watch` sees every block, off the receiving thread. `before_claim` runs
    /// before the output is first touched, which is with its first bytes. A live stream that
    /// replaces no output begins now.
    pub fn start(
        self,
        mut watch: impl FnMut(&Block) + Send + 'static,
        before_claim: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<Writer> {
        let Self {
            mut output,
            drain,
            payloads,
            frames,
            is_live,
        } = self;
        output.before_claim(before_claim);
        let sigmf = payloads
            .as_ref()
            .and_then(|payloads| payloads.sigmf.clone());
        let sigmf = sigmf
            .map(|sigmf| sigmf.start().map(|thread| (sigmf, thread)))
            .transpose()?;
        let whole = if frames.is_some() {
            pcapng::whole_len
        } else {
            <[u8]>::len
        };
        let (running, has_ended) = mpsc::channel();
        let (hand_over, handed) = mpsc::channel();
        let disk = spawn("disk", move || {
            let _running = running;
            let mut output = handed.recv().ok()?;
            let result = drain.run(&mut output, whole);
            Some((output, result))
        })?;
        // The queue needs no bound: the receiver has only so many blocks.
        let (blocks, queue) = mpsc::channel();
        let copier = spawn("copier", move || match payloads {
            // It fails only after the disk's thread, which says why.
            Some(mut payloads) => {
                if is_live && !payloads.is_stream {
                    payloads.spool.populate();
                }
                drop(payloads.run(&queue, watch));
            }
            None => queue.iter().for_each(|block| watch(&block)),
        })?;
        // An earlier output stays until then, as the first packets may yet be refused.
        let begins = is_live && !output.would_replace();
        if begins {
            output.claim()?;
        }
        let _ = hand_over.send(output);
        let writer = Writer {
            blocks,
            frames,
            has_ended,
            sigmf,
            copier,
            disk,
        };
        if begins {
            writer.with_frames(|frames| _ = frames.begin());
            writer.flush();
        }
        Ok(writer)
    }
}

struct Writer {
    blocks: mpsc::Sender<Arc<Block>>,
    frames: Option<SharedFrames>,
    /// Disconnects when the disk's thread ends.
    has_ended: mpsc::Receiver<()>,
    sigmf: Option<(Arc<Sigmf>, Periodic)>,
    copier: JoinHandle<()>,
    disk: JoinHandle<Option<(Output, Result<()>)>>,
}

impl Writer {
    pub fn write(&self, block: Arc<Block>) {
        // After a failure the block has nowhere to go, and `finish` says why.
        let _ = self.blocks.send(block);
    }

    /// Call it a few times a second, so that a slow stream's frames reach the file.
    pub fn flush(&self) {
        self.with_frames(Frames::flush);
    }

    pub fn has_failed(&self) -> bool {
        self.disk.is_finished()
    }

    /// Waits until everything is written, or writing has failed. A stream that `is_complete` gives
    /// its file even with nothing in it. The text is a warning. The `last` segment may have
    /// context that came after its blocks.
    pub fn finish(self, is_complete: bool, last: Option<&Segment>) -> (Option<String>, Result<()>) {
        if let Some(mut frames) = self.frames.and_then(|frames| frames.with(Option::take)) {
            frames.waits = true;
            if is_complete && frames.spool.file_len() == 0 {
                frames.begin();
            }
            frames.submit();
        }
        drop(self.blocks);
        if self.has_ended.recv_timeout(SLOW) == Err(mpsc::RecvTimeoutError::Timeout) {
            say!("waiting for the output to take the rest; two signals would give that up");
        }
        join(self.copier);
        let (mut output, mut result) = join(self.disk).expect("it was handed the output");
        if is_complete && result.is_ok() {
            result = output.claim();
        }
        if let Some((sigmf, thread)) = self.sigmf {
            drop(thread);
            result = crate::status::all([result, sigmf.finish(last)]);
        }
        (output.warning(), result)
    }

    fn with_frames(&self, action: impl FnOnce(&mut Frames)) {
        if let Some(frames) = &self.frames {
            frames.with(|frames| frames.as_mut().map(action));
        }
    }
}
