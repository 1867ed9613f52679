//! The faults that a test can raise while the simulation runs.

/// A fault that every process sees. The launcher carries it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortFault {
    LinkDown = 1,
    LinkUp,
    /// Down, and up again a little later.
    LinkFlap,
    Remove,
}

impl PortFault {
    pub const ALL: [Self; 4] = [Self::LinkDown, Self::LinkUp, Self::LinkFlap, Self::Remove];
}

/// A fault in the queues of the process that raises it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueFault {
    /// Each counts from 1, which is the next.
    SendError(u64),
    ReceiveError(u64),
    LostCompletion(u64),
    CqOverrun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    Port(PortFault),
    Queue(QueueFault),
    /// The port discards so many of the next frames from the cable.
    Discard(u32),
}

pub fn parse(name: &str) -> Option<Named> {
    let (kind, count) = name.split_once(':').unwrap_or((name, "1"));
    let count = count.parse().ok().filter(|&count| count > 0)?;
    Some(match (name, kind) {
        ("link-down", _) => Named::Port(PortFault::LinkDown),
        ("link-up", _) => Named::Port(PortFault::LinkUp),
        ("link-flap", _) => Named::Port(PortFault::LinkFlap),
        ("remove", _) => Named::Port(PortFault::Remove),
        ("cq-overrun", _) => Named::Queue(QueueFault::CqOverrun),
        (_, "send-error") => Named::Queue(QueueFault::SendError(count)),
        (_, "receive-error") => Named::Queue(QueueFault::ReceiveError(count)),
        (_, "lost-completion") => Named::Queue(QueueFault::LostCompletion(count)),
        (_, "discard") => Named::Discard(count.try_into().ok()?),
        _ => return None,
    })
}

/// Counts down to the operation that is to fail. Zero is off.
#[derive(Default)]
pub struct Countdown(pub u64);

impl Countdown {
    pub fn strikes(&mut self) -> bool {
        let is_due = self.0 == 1;
        self.0 = self.0.saturating_sub(1);
        is_due
    }
}
