//! The fields of a packet that run on as its stream does: its counters and timestamps.

use super::field::Field;

/// Two of the format's, and the layout's own key.
pub(super) const MOST_COUNTERS: usize = 3;

#[derive(Debug, Default)]
pub(crate) struct Counts {
    /// Each has the same place in all of a stream's packets.
    pub(super) counters: [Option<Counter>; MOST_COUNTERS],
    /// Whether the packet ends the stream.
    pub(super) is_end: bool,
}

impl<const N: usize> From<[Option<Counter>; N]> for Counts {
    fn from(counters: [Option<Counter>; N]) -> Self {
        const { assert!(N < MOST_COUNTERS, "the layout's own key needs a place too") };
        Self {
            counters: std::array::from_fn(|place| *counters.get(place)?),
            is_end: false,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Counter {
    pub field: Field,
    /// What it starts again at when it wraps.
    pub first: u64,
    /// From one packet, or frame, to the next. Without it, the stream has to show that.
    pub step: Option<u64>,
    /// The values that this packet takes up. With none, it only names a place in the count.
    pub len: u64,
    /// A slower counter, and by how much that rises each time that this one starts again.
    pub outer: Option<(Field, u64)>,
    /// After how many values it does, where that is known.
    pub period: Option<u64>,
    /// Packets of one group share the count, and those of one source follow one another in it.
    pub group: u64,
    pub source: u64,
}

impl Counter {
    /// One that rises by 1.
    pub(super) const fn new(field: Field) -> Self {
        Self {
            step: Some(1),
            ..Self::stepped(field)
        }
    }

    pub(super) const fn stepped(field: Field) -> Self {
        Self {
            field,
            first: 0,
            step: None,
            len: 1,
            outer: None,
            period: None,
            group: 0,
            source: 0,
        }
    }

    pub(super) const fn within(self, outer: Field, period: Option<u64>) -> Self {
        let outer = Some((outer, 1));
        Self {
            outer,
            period,
            ..self
        }
    }

    /// With a count of that source's own.
    pub(super) const fn of(self, source: u64) -> Self {
        Self {
            group: source,
            source,
            ..self
        }
    }

    /// How many values its field goes through.
    pub(super) fn range(&self) -> i128 {
        i128::from(self.field.max()) + 1 - i128::from(self.first)
    }

    /// The slower counter or 0, and how far this one is past its first value.
    pub(super) fn read(&self, payload: &[u8]) -> Option<(u64, u64)> {
        let outer = (self.outer).map_or(Some(0), |(outer, _)| outer.read(payload))?;
        Some((outer, self.field.read(payload)?.checked_sub(self.first)?))
    }
}
