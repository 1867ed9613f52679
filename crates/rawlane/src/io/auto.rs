//! Which back end `auto` takes, and why not a faster one. `bench/run kernel` measures it.

use crate::backend::verbs::objects::Cards;
use crate::backend::xdp::{SINGLE_BUFFER_LEN, XdpSupport};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{self, Interface};
use crate::queue::Backend;

/// What a back end is wanted for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Job {
    Receiving {
        /// If it is known.
        frame_len: Option<usize>,
        is_group: bool,
        /// On every interface, as a socket would.
        is_everywhere: bool,
    },
    Sending,
    /// Whatever the user of a device does.
    Any,
}

pub(crate) struct Demand<'a> {
    pub backend: Backend,
    pub job: Job,
    /// Those that the packets take. `None` if they take no particular one.
    pub interfaces: Option<&'a [Interface]>,
    /// Whether an option was given that would mean nothing without the card.
    pub needs_card: bool,
}

/// What `open` gave, and for `auto` why it was not a faster one.
pub(crate) struct Choice<T> {
    pub opened: T,
    pub reason: Option<String>,
}

/// Calls `open` with the named back end, or for `auto` with each in turn until one works. There,
/// [`Backend::Auto`] stands for the card's best.
pub(crate) fn choose<T>(
    demand: Demand<'_>,
    mut open: impl FnMut(Backend) -> Result<(T, Backend)>,
) -> Result<Choice<T>> {
    let choice = |opened, reason| Ok(Choice { opened, reason });
    if demand.backend != Backend::Auto {
        return choice(open(demand.backend)?.0, None);
    }
    let Some(interfaces) = demand.interfaces else {
        let reason = "no other listens on all interfaces".into();
        return choice(open(Backend::Socket)?.0, Some(reason));
    };
    if let Some(loopback) = interfaces.iter().find(|interface| interface.is_loopback) {
        let reason = format!("no other works on {}", loopback.name);
        return choice(open(Backend::Socket)?.0, Some(reason));
    }
    let is_shortage = |error: &Error| error.kind() == ErrorKind::Unavailable;
    let not_card = match interfaces.iter().find_map(lack_of_card) {
        Some(lack) => lack,
        None => match open(Backend::Auto) {
            Ok((opened, Backend::Mlx5)) => return choice(opened, Some("none is faster".into())),
            Ok((opened, _)) => {
                let lack = Cards::list(Backend::Mlx5).err();
                let lack = lack.map_or("the card is no ConnectX".into(), |error| cause(&error));
                return choice(opened, Some(format!("not mlx5, as {lack}")));
            }
            Err(error) if is_shortage(&error) && !demand.needs_card => error.to_string(),
            Err(error) => return Err(error),
        },
    };
    let not_card = format!("not mlx5 or verbs, as {not_card}");
    let objection =
        (interfaces.iter()).find_map(|interface| objection_to_xdp(interface, demand.job));
    let not_xdp = match objection {
        Some(objection) => objection,
        None => match open(Backend::Xdp) {
            Ok((opened, _)) => return choice(opened, Some(not_card)),
            Err(error) if is_shortage(&error) => error.to_string(),
            Err(error) => return Err(error),
        },
    };
    // That advice is being followed.
    let not_xdp = (not_xdp.trim_end_matches("; use --backend socket"))
        .trim_end_matches(", or use --backend socket");
    let reason = format!("{not_card}; not xdp, as {not_xdp}");
    choice(open(Backend::Socket)?.0, Some(reason))
}

/// The message without its remedy.
fn cause(error: &Error) -> String {
    let message = error.to_string();
    message.split("; ").next().unwrap_or_default().into()
}

fn lack_of_card(interface: &Interface) -> Option<String> {
    match Cards::list(Backend::Auto) {
        Ok(cards) if cards.has(interface.port_name()) => None,
        Ok(_) => Some(format!("{} has no verbs device", interface.name)),
        Err(error) => Some(cause(&error)),
    }
}

fn objection_to_xdp(interface: &Interface, job: Job) -> Option<String> {
    let port = match host::interface(interface.port_name()) {
        Ok(port) if port.is_ethernet => port,
        Ok(port) => return Some(format!("{} is not Ethernet", port.name)),
        Err(error) => return Some(cause(&error)),
    };
    let facts = Facts {
        support: XdpSupport::of(&port),
        has_gro: host::has_gro(&port),
        mtu: interface.mtu,
    };
    facts.objection(job).map(Into::into)
}

struct Facts {
    support: XdpSupport,
    has_gro: bool,
    mtu: usize,
}

impl Facts {
    fn objection(&self, job: Job) -> Option<&'static str> {
        let (frame_len, is_group) = match job {
            Job::Sending => return Some("a socket with segmentation offload sends faster"),
            Job::Receiving {
                is_everywhere: true,
                ..
            } => return Some("the address names no interface"),
            Job::Receiving {
                frame_len,
                is_group,
                ..
            } => (frame_len, is_group),
            Job::Any => (None, true),
        };
        let longest = self.mtu + 22;
        Some(match frame_len {
            _ if self.support.native != Some(true) => "the driver is not known to support it",
            Some(len) if len > longest => "the packets come as IP fragments",
            Some(len) if len > SINGLE_BUFFER_LEN => "a socket takes packets of this size faster",
            None if longest > SINGLE_BUFFER_LEN => {
                "the MTU allows jumbo frames, which a socket takes faster"
            }
            None if matches!(job, Job::Receiving { .. }) => {
                "without --payload-len the packets may be fragments, which it takes out of order"
            }
            _ if self.support.zero_copy == Some(true) => return None,
            _ if self.has_gro => {
                "the driver has no zero-copy mode, and a socket with GRO is faster"
            }
            _ if is_group => "the driver has no zero-copy mode, and only sockets can share a group",
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No interface that a test can make has a zero-copy mode.
    #[test]
    fn zero_copy_wins_for_frames_that_fit_one_buffer() {
        let facts = |native, zero_copy, mtu| Facts {
            support: XdpSupport {
                native,
                zero_copy,
                multi_buffer: native,
                queues: 8,
            },
            has_gro: true,
            mtu,
        };
        let receiving = |frame_len| Job::Receiving {
            frame_len,
            is_group: true,
            is_everywhere: false,
        };
        let (yes, no) = (Some(true), Some(false));
        for (facts, job, objection) in [
            (facts(yes, yes, 1500), Job::Any, None),
            (
                facts(yes, yes, 1500),
                receiving(None),
                Some("--payload-len"),
            ),
            (facts(yes, yes, 9000), receiving(Some(1074)), None),
            (facts(yes, yes, 9000), receiving(None), Some("jumbo")),
            (
                facts(yes, yes, 9000),
                receiving(Some(8242)),
                Some("this size"),
            ),
            (
                facts(yes, yes, 1500),
                receiving(Some(2000)),
                Some("fragments"),
            ),
            (facts(yes, yes, 1500), Job::Sending, Some("segmentation")),
            (facts(yes, no, 1500), Job::Any, Some("GRO")),
            (facts(None, None, 1500), Job::Any, Some("driver")),
        ] {
            let found = facts.objection(job);
            assert_eq!(found.is_some(), objection.is_some(), "{job:?}: {found:?}");
            assert!(
                found.unwrap_or("").contains(objection.unwrap_or("")),
                "{found:?}"
            );
        }
    }
}
