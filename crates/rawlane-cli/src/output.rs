//! The file that `recv` writes, on a thread of its own so that receiving never waits for it.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rawlane::Block;

use crate::files::{self, Identity, Reserved};
use crate::status::usage;

const BUFFER_LEN: usize = 256 << 10;
/// A wait for the output that is worth explaining.
const SLOW: Duration = Duration::from_secs(2);

/// The output. An older file of its name is intact until the first write.
pub struct Output {
    name: String,
    file: Reserved,
    written: u64,
}

impl Output {
    pub fn open(path: &Path, input: Option<Identity>, force: bool) -> Result<Self> {
        let name = if files::is_dash(path) {
            "standard output".into()
        } else {
            format!("{path:?}")
        };
        if input.is_some() && input == Identity::of_output(path) {
            return Err(usage(format!("{name} is the input; give -o another file")));
        }
        let file = Reserved::open(path).with_context(|| format!("cannot create {name}"))?;
        if file.would_replace() && !force {
            return Err(usage(format!("{name} exists; add --force to replace it")));
        }
        Ok(Self {
            name,
            file,
            written: 0,
        })
    }

    /// Discards an older file now. For a large one that takes longer than a live stream can wait.
    pub fn claim(&mut self) -> Result<()> {
        self.file
            .claim()
            .with_context(|| format!("cannot replace {}", self.name))?;
        Ok(())
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    fn write_blocks(&mut self, blocks: mpsc::Receiver<Block>) -> io::Result<()> {
        let mut buffered = BufWriter::with_capacity(BUFFER_LEN, self);
        for first in &blocks {
            for block in [first].into_iter().chain(blocks.try_iter()) {
                block.write_to(&mut buffered)?;
            }
            buffered.flush()?;
        }
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.claim()?.write(bytes)?;
        self.written += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The writing thread. Its queue needs no bound: the receiver has only so many blocks.
pub struct Writer {
    blocks: mpsc::Sender<Block>,
    /// Disconnects when the thread ends.
    has_ended: mpsc::Receiver<()>,
    thread: JoinHandle<(Output, io::Result<()>)>,
}

impl Writer {
    pub fn start(mut output: Output) -> Result<Self> {
        let (blocks, queue) = mpsc::channel();
        let (running, has_ended) = mpsc::channel();
        let write = move || {
            let _running = running;
            let result = output.write_blocks(queue);
            (output, result)
        };
        let thread = thread::Builder::new().name("writer".into()).spawn(write);
        let thread = thread.context("cannot start a thread")?;
        Ok(Self {
            blocks,
            has_ended,
            thread,
        })
    }

    pub fn write(&self, block: Block) {
        // After a failure the block has nowhere to go, and `finish` says why.
        let _ = self.blocks.send(block);
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until everything is written, or writing has failed.
    pub fn finish(self) -> (Output, Result<()>) {
        drop(self.blocks);
        if self.has_ended.recv_timeout(SLOW) == Err(mpsc::RecvTimeoutError::Timeout) {
            say!("waiting for the output to take the rest; two signals would give that up");
        }
        let (output, result) = self
            .thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let result = result.map_err(|cause| {
            let advice = match cause.kind() {
                io::ErrorKind::BrokenPipe => "its reader has gone, after",
                _ => "it keeps",
            };
            let (name, written) = (&output.name, output.written);
            anyhow!("cannot write {name}: {cause}; {advice} the first {written} bytes")
        });
        (output, result)
    }
}
