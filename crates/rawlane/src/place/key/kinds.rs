//! A sender's other kinds of payload, which either share the stream's count or have their own.

/// A kind shares the count if its first packet takes a free key within so many of the highest.
pub(in crate::place) const SHARED_WITHIN: u64 = 32;

#[derive(Debug, Default)]
pub(in crate::place) struct Kinds {
    /// A bit for each that shares it.
    shared: u128,
}

impl Kinds {
    /// A packet's `own` session, with the kind of the stream's `session` if it shares that count.
    /// Any other stays another session. `bits` hold the kind.
    #[cold]
    pub(in crate::place) fn session_of(
        &mut self,
        (own, session): (u64, u64),
        bits: u64,
        takes_free_key: bool,
    ) -> u64 {
        let kind = 1 << ((own & bits) >> bits.trailing_zeros());
        if takes_free_key && (own ^ session) & !bits == 0 {
            self.shared |= kind;
        }
        match self.shared & kind {
            0 => own,
            _ => own & !bits | session & bits,
        }
    }

    /// Whether no other kind of the same sender is commoner among `all` sessions.
    pub(in crate::place) fn is_main(
        own: u64,
        bits: u64,
        all: impl Iterator<Item = u64> + Clone,
    ) -> bool {
        let count = |session| all.clone().filter(|&other| other == session).count();
        let mut others = all
            .clone()
            .filter(|&other| other != own && (other ^ own) & !bits == 0);
        others.all(|other| count(other) <= count(own))
    }
}
