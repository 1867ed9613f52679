//! The addresses of a packet that a layout goes by.

use super::sources::host_bits;
use super::{Layout, SourceField};
use crate::wire::Address;

/// An address that the layout does not go by is `None`, so that it sets no packets apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ends {
    pub sender: Option<Address>,
    pub destination: Option<Address>,
}

/// Which addresses a layout goes by: one at least.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WantedEnds {
    pub sender: bool,
    pub destination: bool,
}

impl Ends {
    /// Whether a datagram with this sender and destination has them.
    #[inline]
    pub(crate) fn are(&self, (sender, destination): (Address, Address)) -> bool {
        self.sender.is_none_or(|own| own == sender)
            && self.destination.is_none_or(|own| own == destination)
    }
}

impl WantedEnds {
    #[inline]
    pub(crate) fn of(self, (sender, destination): (Address, Address)) -> Ends {
        Ends {
            sender: self.sender.then_some(sender),
            destination: self.destination.then_some(destination),
        }
    }
}

impl Layout {
    pub(crate) fn wanted_ends(&self) -> Option<WantedEnds> {
        let fields = &self.source_fields;
        let sender = self.sender.is_some() || fields.iter().any(SourceField::is_sender);
        let destination = fields.contains(&SourceField::Destination);
        (sender || destination).then_some(WantedEnds {
            sender,
            destination,
        })
    }

    pub(crate) fn needs_addresses(&self) -> bool {
        self.wanted_ends().is_some()
    }

    #[inline]
    pub(crate) fn takes_sender(&self, ends: Option<&Ends>) -> bool {
        self.sender.is_none_or(|(host, port)| {
            ends.and_then(|ends| ends.sender).is_some_and(|sender| {
                host_bits(sender) == host
                    && port.is_none_or(|port| sender.udp().is_some_and(|own| own.port() == port))
            })
        })
    }
}
