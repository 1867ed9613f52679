//! The copies and fill that are due in device memory. They are collected, and made a batch at a time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;
use std::{fmt, io, slice};

use super::mover::{Mover, address};
use super::region::Region;
use crate::error::{Error, ErrorKind, Result};

/// Many of the longest payloads, and little enough to stay in a cache.
const STAGING_LEN: usize = 512 << 10;
const MOST_MOVES: usize = 1024;
/// The places that are tested at the start, and the most bytes of each kind of move at each.
const TESTED_PLACES: usize = 16;
const TESTED_LEN: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Source {
    /// At this offset.
    Staging(usize),
    Device(u64),
    Byte(u8),
}

#[derive(Debug, Clone, Copy)]
struct Move {
    to: u64,
    len: usize,
    source: Source,
}

/// A [`Mover`] that passes its calls on later. Only `read` and `flush` tell of a failure, and every
/// later one does too.
pub(super) struct Batch {
    /// `None` until there is a card.
    mover: Option<Box<dyn Mover>>,
    /// Unlike the card's own, the user's moves may overtake the packets that it has written.
    is_users: bool,
    moves: Vec<Move>,
    staging: Arc<Region>,
    staged: usize,
    failure: Option<Arc<io::Error>>,
}

pub(crate) struct Moves {
    batch: Mutex<Batch>,
    pub region: Arc<Region>,
    /// Every write comes from here.
    pub staging: Arc<Region>,
}

impl fmt::Debug for Moves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Moves").finish_non_exhaustive()
    }
}

impl Moves {
    pub(super) fn new(region: Region, users: Option<Box<dyn Mover>>) -> Result<Arc<Self>> {
        let staging = Arc::new(Region::new(STAGING_LEN)?);
        let moves = Arc::new(Self {
            batch: Mutex::new(Batch {
                is_users: users.is_some(),
                mover: users,
                moves: Vec::with_capacity(MOST_MOVES),
                staging: Arc::clone(&staging),
                staged: 0,
                failure: None,
            }),
            region: Arc::new(region),
            staging,
        });
        let part = moves.region.on_device().expect("device memory");
        part.moves.get_or_init(|| Arc::downgrade(&moves));
        Ok(moves)
    }

    /// Those of a region, if it is on a device and a receiver has it.
    pub(super) fn of(region: &Region) -> Option<Arc<Self>> {
        region.on_device()?.moves.get()?.upgrade()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Batch> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tests the memory, before any of it is lent. From then on the card moves payloads, if the
    /// user does not; only then is it needed.
    pub(crate) fn connect(&self, card: Result<impl Mover + 'static>) -> Result<()> {
        let mut batch = self.lock();
        let is_users = batch.is_users;
        match (batch.mover.as_deref_mut().filter(|_| is_users), card) {
            (None, card) => {
                let card = batch.mover.insert(Box::new(card?));
                self.test(&mut **card, None, "the card").map_err(|cause| {
                    cause.because(
                        "check that the GPU and the card may reach each other: an IOMMU \
                        must be off or in passthrough mode, and ACS off between them",
                    )
                })
            }
            (Some(users), card) => {
                let fix = "check that each of them works on the addresses that it is given";
                (self.test(users, None, "your functions")).map_err(|cause| cause.because(fix))?;
                let Ok(mut card) = card else { return Ok(()) };
                self.test(&mut card, Some(users), "the card")
                    .map_err(|cause| {
                        cause.because(
                            "check that the address and the offset name the same bytes, that \
                        an IOMMU is off or in passthrough mode, and that your flush works",
                        )
                    })
            }
        }
    }

    /// Has `writer` write, copy and fill at places from the start to the end, and reads them back.
    fn test(
        &self,
        writer: &mut dyn Mover,
        reader: Option<&mut dyn Mover>,
        name: &'static str,
    ) -> std::result::Result<(), Failed> {
        let failed = |cause| Failed { name, cause };
        let len = TESTED_LEN.min(self.region.len() / (3 * TESTED_PLACES));
        let Some(last) = (len > 0).then(|| self.region.len() - 3 * len) else {
            return Ok(());
        };
        let place = |nth: usize| {
            let offset = last as u128 * nth as u128 / (TESTED_PLACES as u128 - 1);
            address(self.region.at(offset as usize, 3 * len))
        };
        // What an earlier test has left must not pass.
        let mut state = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(1, |now| now.as_nanos() as u64);
        let mut next_byte = || {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 56) as u8
        };
        let all = TESTED_PLACES * len;
        // SAFETY: nothing is staged or lent yet, and the places lie apart within the region.
        unsafe {
            (slice::from_raw_parts_mut(self.staging.at(0, all), all)).fill_with(&mut next_byte);
            let patterns = slice::from_raw_parts(self.staging.at(0, all), all).chunks(len);
            for (pattern, to) in patterns.clone().zip((0..).map(place)) {
                writer.write(to, pattern).map_err(failed)?;
                writer.copy(to + len as u64, to, len).map_err(failed)?;
                (writer.fill(to + 2 * len as u64, len, 0xa5)).map_err(failed)?;
            }
            writer.flush().map_err(failed)?;
            let reader: &mut dyn Mover = match reader {
                Some(reader) => reader,
                None => writer,
            };
            reader.flush().map_err(failed)?;
            for (nth, pattern) in patterns.enumerate() {
                let mut found = vec![0; 3 * len];
                reader.read(place(nth), &mut found).map_err(failed)?;
                if found != [pattern, pattern, &vec![0xa5; len]].concat() {
                    let cause = format!("other bytes were read back at {:#x}", place(nth));
                    return Err(failed(io::Error::other(cause)));
                }
            }
        }
        Ok(())
    }

    /// Makes the moves that are due, so that their slots can be the card's again.
    #[inline(never)]
    pub(super) fn finish(&self) {
        let mut batch = self.lock();
        if !batch.moves.is_empty() {
            batch.run();
        }
    }

    /// Makes them, and makes all payloads visible on the device. The error is the cause alone.
    pub(crate) fn flush(&self) -> io::Result<()> {
        self.lock().flush()
    }
}

struct Failed {
    name: &'static str,
    cause: io::Error,
}

impl Failed {
    fn because(self, fix: &str) -> Error {
        let Self { name, cause } = self;
        let message =
            format!("{name} failed to write a test pattern to the device memory: {cause}; {fix}");
        Error::caused(ErrorKind::Device, message, cause)
    }
}

impl Batch {
    fn push(&mut self, to: u64, len: usize, source: Source) {
        // Neighbouring copies stay apart, as together they might overlap.
        let goes_on = |last: &&mut Move| {
            last.to + last.len as u64 == to
                && match last.source {
                    Source::Staging(start) => source == Source::Staging(start + last.len),
                    Source::Byte(_) => source == last.source,
                    Source::Device(_) => false,
                }
        };
        match self.moves.last_mut().filter(goes_on) {
            Some(last) => last.len += len,
            None if len == 0 => {}
            None => self.moves.push(Move { to, len, source }),
        }
        if self.moves.len() == MOST_MOVES {
            self.run();
        }
    }

    fn run(&mut self) {
        let is_users = self.is_users;
        self.attempt(|mover, moves, staging| {
            if is_users && !moves.is_empty() {
                mover.flush()?;
            }
            for &Move { to, len, source } in moves {
                // SAFETY: those who asked for the moves have vouched for them. The staged bytes are
                // not written again until after the flush, or ever if that fails.
                unsafe {
                    match source {
                        Source::Staging(start) => {
                            mover.write(to, slice::from_raw_parts(staging.at(start, len), len))
                        }
                        Source::Device(from) => mover.copy(to, from, len),
                        Source::Byte(byte) => mover.fill(to, len, byte),
                    }?;
                }
            }
            mover.flush()
        });
        self.moves.clear();
        self.staged = 0;
    }

    fn attempt(&mut self, work: impl FnOnce(&mut dyn Mover, &[Move], &Region) -> io::Result<()>) {
        if self.failure.is_none() {
            // It stays so if the user's function panics.
            self.failure = Some(Arc::new(io::Error::other("a move was cut short")));
            let mover = self.mover.as_deref_mut().expect("connected memory");
            let outcome = work(mover, &self.moves, &self.staging);
            self.failure = outcome.err().map(Arc::new);
        }
    }

    fn outcome(&self) -> io::Result<()> {
        (self.failure.clone()).map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }
}

impl Mover for Batch {
    unsafe fn write(&mut self, to: u64, bytes: &[u8]) -> io::Result<()> {
        if self.staged + bytes.len() > STAGING_LEN {
            self.run();
        }
        if self.failure.is_none() {
            let (start, len) = (self.staged, bytes.len());
            // SAFETY: no move reads these bytes of the staging yet.
            unsafe { (self.staging.at(start, len)).copy_from_nonoverlapping(bytes.as_ptr(), len) };
            self.staged += len;
            self.push(to, len, Source::Staging(start));
        }
        Ok(())
    }

    unsafe fn copy(&mut self, to: u64, from: u64, len: usize) -> io::Result<()> {
        self.push(to, len, Source::Device(from));
        Ok(())
    }

    unsafe fn fill(&mut self, to: u64, len: usize, byte: u8) -> io::Result<()> {
        self.push(to, len, Source::Byte(byte));
        Ok(())
    }

    unsafe fn read(&mut self, from: u64, into: &mut [u8]) -> io::Result<()> {
        if self.is_users || !self.moves.is_empty() {
            self.run();
        }
        // SAFETY: the caller's.
        self.attempt(|mover, _, _| unsafe { mover.read(from, into) });
        self.outcome()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.run();
        self.outcome()
    }
}
