//! A capture that is written in place of sending: a send queue whose wire is a pcapng file.

#![allow(unsafe_code)]

use std::fmt;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use crate::error::{Error, Result};
use crate::host::Poller;
use crate::queue::{Datagrams, Loss, Rows, Run, SendFailure, Sge, Span, TxAccount, TxQueue};
use crate::wire::{ethernet, pcapng};

const SOURCE_PORT: u16 = 49_152;

/// Clones share it, so that the packets of several queues lie in the order of their posting.
#[derive(Clone)]
pub(crate) struct CaptureFile(Arc<Mutex<Shared>>);

struct Shared {
    writer: Box<dyn Write + Send>,
    unwritten: Vec<u8>,
    /// A file that has failed may end within a record, so nothing more is added to it.
    failure: Option<Error>,
}

impl CaptureFile {
    /// Nothing is written before the first send.
    pub(crate) fn new(writer: Box<dyn Write + Send>) -> Self {
        let mut unwritten = Vec::new();
        pcapng::header(pcapng::ETHERNET, |bytes: &[u8]| unwritten.extend(bytes));
        Self(Arc::new(Mutex::new(Shared {
            writer,
            unwritten,
            failure: None,
        })))
    }

    pub(crate) fn queue(&self) -> Result<Box<dyn TxQueue>> {
        Ok(Box::new(FileQueue {
            file: self.clone(),
            time: None,
            poller: Poller::new()?,
        }))
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn flush(&self) -> Result<()> {
        let shared = &mut *self.lock();
        if shared.failure.is_none() && !shared.unwritten.is_empty() {
            let written = shared.writer.write_all(&shared.unwritten);
            let failure = written.and_then(|()| shared.writer.flush()).err();
            shared.failure = failure.map(|cause| Error::io("write the capture", cause));
        }
        shared.unwritten.clear();
        shared.failure.clone().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for CaptureFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CaptureFile")
    }
}

struct FileQueue {
    file: CaptureFile,
    /// Of the next packets. Without one, they have the time of their posting.
    time: Option<u64>,
    /// Never readable, as nothing has to be waited for.
    poller: Poller,
}

impl FileQueue {
    /// # Safety
    /// As for the methods of [`TxQueue`] that post.
    unsafe fn post(&mut self, frames: impl Iterator<Item: AsRef<[Sge]>>) {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let time = self.time.unwrap_or_else(|| now().as_nanos() as u64);
        let (unwritten, mut pieces) = (&mut self.file.lock().unwritten, Vec::new());
        for frame in frames {
            pieces.clear();
            // SAFETY: the caller vouches for them.
            pieces.extend(frame.as_ref().iter().map(|piece| unsafe { piece.bytes() }));
            let len = pieces.iter().map(|piece| piece.len()).sum();
            pcapng::packet(&pieces, len, time, |bytes: &[u8]| unwritten.extend(bytes));
        }
    }
}

impl TxQueue for FileQueue {
    fn min_frame_len(&self) -> usize {
        ethernet::HEADER_LEN
    }

    fn source_port(&self, _: bool) -> Option<Result<u16>> {
        Some(Ok(SOURCE_PORT))
    }

    fn check_ready(&self) -> Result<()> {
        self.file.lock().failure.clone().map_or(Ok(()), Err)
    }

    unsafe fn hold_until(&mut self, _: &TxAccount, time: u64) {
        self.time = Some(time);
    }

    unsafe fn post_rows(&mut self, _: &TxAccount, rows: &Rows<'_>) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(rows.packets()) };
    }

    unsafe fn post_run(&mut self, _: &TxAccount, run: &Run) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(run.packets()) };
    }

    unsafe fn post_datagrams(&mut self, _: &TxAccount, datagrams: &Datagrams<'_>) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(datagrams.packets()) };
    }

    unsafe fn post_spans(&mut self, _: &TxAccount, frames: &[Span], lkey: u32) -> bool {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(frames.iter().map(|frame| [frame.sge(lkey)])) };
        false
    }

    unsafe fn ring_doorbell(&mut self, _: &TxAccount) {}

    fn reap(&mut self, account: &mut TxAccount) -> Option<Loss> {
        match self.file.flush() {
            Ok(()) => {
                account.complete(account.rung() - account.completed());
                None
            }
            Err(error) => Some(self.abandon(account, error)),
        }
    }

    fn abandon(&mut self, account: &mut TxAccount, error: Error) -> Loss {
        account.write_off(SendFailure::Unknown, error)
    }

    fn arm(&mut self, _: &TxAccount) -> Result<bool> {
        Ok(false)
    }

    fn wait(&mut self, _: &TxAccount, _: Duration) -> Result<()> {
        Ok(())
    }
}

impl AsFd for FileQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
