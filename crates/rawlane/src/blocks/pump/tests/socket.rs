//! A model of a socket with a backlog, for a thread to read.

use super::*;
use crate::memory::SliceList;
use crate::queue::{Lent, Origin, Origins};

/// A socket. One that has never had a packet does not end.
#[derive(Default)]
pub(super) struct Socket {
    pub packets: Vec<Vec<u8>>,
    pub read: usize,
    pub before_read: Option<fn()>,
}

impl Origins for Socket {
    fn origin(&self, _index: usize) -> Origin<'_> {
        Origin::Frame(&[])
    }
}

impl Source for Socket {
    const IS_LIVE: bool = true;
    const IS_IN_KERNEL: bool = true;

    fn name(&self) -> &'static str {
        "model"
    }

    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        self.before_read.inspect(|hook| hook());
        let next = self.read..self.packets.len().min(self.read + most);
        self.read = next.end;
        self.packets[next.clone()]
            .iter()
            .for_each(|one| datagrams.push(one));
        Ok((!next.is_empty()).then(|| Arrival::Lent(Lent::from(&*self))))
    }

    fn stop(&mut self) -> Result<()> {
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.read > 0 && self.read == self.packets.len()
    }
}
