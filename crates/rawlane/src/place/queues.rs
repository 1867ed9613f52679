//! When the queues of a stream that has several were last found empty.

/// It outlasts a change of shape.
#[derive(Debug, Default)]
pub(super) struct Queues {
    pub are_several: bool,
    /// Whether a source has come on several addresses, which different threads may read.
    pub share_sources: bool,
    /// How many packets have come to wait, which gives each its ticket.
    pub tickets: u64,
    /// Each queue has been found empty since this ticket was given.
    pub emptied_at: u64,
}
