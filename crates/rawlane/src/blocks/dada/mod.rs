//! A PSRDADA ring as a stream's output. `docs/dada.md` has the rules.
//!
//! `ring` speaks the protocol, `transfers` turns blocks into its steps, and `writing` runs those
//! beside the receiver. The blocks' homes in the ring are `place::store`'s.

mod header;
mod ring;
mod transfers;
mod unwritten;
mod writing;

use std::fmt;
use std::str::FromStr;

use self::header::Header;
pub(super) use self::transfers::Transfers;
pub(super) use self::writing::Writing;
use super::ReceiverBuilder;
use crate::error::{Error, Result};

/// A PSRDADA ring that `dada_db` has made, and the header for its readers.
///
/// ```no_run
/// use rawlane::{Dada, Layout, Receiver};
///
/// let ring = Dada::new(0xdada).header("NBIT 8\nNPOL 2").line("SOURCE", "J0437-4715");
/// let mut receiver = Receiver::builder(Layout::new(8, "0:u64be".parse()?)?)
///     .dada(ring)?
///     .listen("udp://239.1.2.3:5000".parse()?)?;
/// // The blocks go to the ring, so this returns when the stream has ended.
/// receiver.recv()?;
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Dada {
    key: u32,
    header: Header,
}

impl Dada {
    /// The key is that of `dada_db -k`.
    pub fn new(key: u32) -> Self {
        let header = Header::default();
        Self { key, header }
    }

    /// Adds lines of the form `NAME value` to the header. A name that is there already is replaced.
    pub fn header(mut self, text: &str) -> Self {
        self.header.add(text);
        self
    }

    /// Adds one such line.
    pub fn line(self, name: &str, value: impl fmt::Display) -> Self {
        self.header(&format!("{name} {value}"))
    }
}

/// Reads `dada://KEY`, or the key alone. It is hexadecimal.
impl FromStr for Dada {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let key = lower.strip_prefix("dada://").unwrap_or(&lower);
        match u32::from_str_radix(key.strip_prefix("0x").unwrap_or(key), 16) {
            // Key 0 is nobody's, and the header's ring has the next one.
            Ok(key) if (1..u32::MAX).contains(&key) => Ok(Self::new(key)),
            _ => Err(Error::invalid(format!(
                "{text:?} names no PSRDADA ring; give the hexadecimal key of `dada_db -k`, as in \
                 dada://dada"
            ))),
        }
    }
}

impl ReceiverBuilder {
    /// Writes the stream into a PSRDADA ring, whose writer's lock is taken at once. Where the ring
    /// suits the stream, a card writes the payloads straight into it.
    ///
    /// The receiver then gives no blocks. It works while [`recv`](crate::Receiver::recv) or
    /// [`recv_timeout`](crate::Receiver::recv_timeout) is called, and ends when all is in the ring.
    pub fn dada(mut self, ring: Dada) -> Result<Self> {
        let transfers = Transfers::open(ring)?;
        self.settings.backing.ring = Some(transfers.memory());
        self.dada = Some(transfers);
        Ok(self)
    }
}
