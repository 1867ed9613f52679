//! Which back end `auto` takes, and why not a faster one. `bench/run kernel` measures it.

use crate::backend::verbs::objects::Cards;
use crate::backend::xdp::{self, SINGLE_BUFFER_LEN, XdpSupport};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{self, Interface};
use crate::queue::{Backend, XdpMode};
use crate::spelling::spelled;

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
    /// A stream of raw frames, either way.
    Ethernet,
    Sending,
    /// To a receiver on this host that is not known to use the card.
    SendingHere,
    /// Whatever the user of a device does.
    Any,
}

pub(crate) struct Requirements<'a> {
    pub backend: Backend,
    pub job: Job,
    /// Those that the packets take. `None` if they take no particular one.
    pub interfaces: Option<&'a [Interface]>,
    /// Whether an option was given that would mean nothing without the card.
    pub needs_card: bool,
}

/// What `open` gave.
pub(crate) struct Choice<T> {
    pub opened: T,
    /// For `auto`: why not a faster one.
    pub reason: Option<String>,
    /// For the report, if a card is there and could not be used.
    pub warning: Option<String>,
}

/// Calls `open` with the named back end, or for `auto` with each in turn until one works. There,
/// [`Backend::Auto`] stands for the card's best.
pub(crate) fn choose<T>(
    requirements: Requirements<'_>,
    mut open: impl FnMut(Backend) -> Result<(T, Backend)>,
) -> Result<Choice<T>> {
    let choice = |opened, reason| {
        Ok(Choice {
            opened,
            reason,
            warning: None,
        })
    };
    if requirements.backend != Backend::Auto {
        return choice(open(requirements.backend)?.0, None);
    }
    let Some(interfaces) = requirements.interfaces else {
        let reason = "no other listens on all interfaces".into();
        return choice(open(Backend::Socket)?.0, Some(reason));
    };
    if let Some(loopback) = interfaces.iter().find(|interface| interface.is_loopback) {
        let reason = format!("no other works on {}", loopback.name);
        return choice(open(Backend::Socket)?.0, Some(reason));
    }
    let (not_card, is_card_there) = match interfaces.iter().find_map(lack_of_card) {
        Some(lack) => (lack, interfaces.iter().any(is_on_card)),
        None if matches!(requirements.job, Job::SendingHere) && !requirements.needs_card => {
            let reason = "no other reaches a socket on this host".into();
            return choice(open(Backend::Socket)?.0, Some(reason));
        }
        None => match open(Backend::Auto) {
            Ok((opened, Backend::Mlx5)) => return choice(opened, Some("none is faster".into())),
            Ok((opened, _)) => {
                let lack = Cards::list(Backend::Mlx5).err();
                let lack = lack.map_or("the card is no ConnectX".into(), |error| cause(&error));
                return choice(opened, Some(format!("not mlx5, as {lack}")));
            }
            Err(error) if leaves_others(&error) && !requirements.needs_card => {
                (error.to_string(), true)
            }
            Err(error) => return Err(error),
        },
    };
    let not_card = without_socket_advice(&not_card);
    let mut reason = format!("not mlx5 or verbs, as {not_card}");
    let (opened, backend) = match try_xdp(interfaces, requirements.job, &mut open)? {
        Ok(opened) => (opened, Backend::Xdp),
        Err(not_xdp) => {
            reason += &format!("; not xdp, as {}", without_socket_advice(&spelled(not_xdp)));
            open(Backend::Socket)?
        }
    };
    let name = backend.name();
    Ok(Choice {
        opened,
        reason: Some(reason),
        warning: is_card_there.then(|| {
            format!("the slower {name} back end is used in place of the card, as {not_card}")
        }),
    })
}

/// Whether another back end might work where one failed to start like this. A card refuses a
/// queue or a flow rule with an error of the device.
fn leaves_others(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Device)
}

/// `auto` goes on to sockets by itself.
fn without_socket_advice(message: &str) -> &str {
    (message.trim_end_matches(&spelled("; use --backend socket")))
        .trim_end_matches(&spelled(", or use --backend socket"))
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

/// Also where rdma-core or the kernel's verbs driver is missing.
fn is_on_card(interface: &Interface) -> bool {
    host::interface(interface.port_name()).is_ok_and(|port| {
        port.verbs_folder().is_some() || host::driver_name(&port).as_deref() == Some("mlx5_core")
    })
}

/// What was opened, or else why XDP is not to be used.
fn try_xdp<T>(
    interfaces: &[Interface],
    job: Job,
    open: impl FnOnce(Backend) -> Result<(T, Backend)>,
) -> Result<std::result::Result<T, String>> {
    if let Some(objection) = (interfaces.iter()).find_map(|one| objection_to_xdp(one, job)) {
        return Ok(Err(objection));
    }
    let opened = match open(Backend::Xdp) {
        Ok((opened, _)) => opened,
        Err(error) if leaves_others(&error) => return Ok(Err(error.to_string())),
        Err(error) => return Err(error),
    };
    // A driver may refuse the filter whatever it claims. Only copy mode has been measured.
    let mut modes = interfaces.iter().filter_map(xdp::mode);
    Ok(match modes.find(|&mode| mode != XdpMode::Copy) {
        Some(mode) => Err(format!("it would run in {mode} mode")),
        None => Ok(opened),
    })
}

fn objection_to_xdp(interface: &Interface, job: Job) -> Option<String> {
    let port = match host::interface(interface.port_name()) {
        Ok(port) if port.is_ethernet => port,
        Ok(port) => return Some(format!("{} is not Ethernet", port.name)),
        Err(error) => return Some(cause(&error)),
    };
    let frame_len = match job {
        Job::Sending | Job::SendingHere => {
            return Some("a socket with segmentation offload sends faster".into());
        }
        Job::Ethernet => {
            return Some("only a packet socket shares the interface with others".into());
        }
        Job::Receiving {
            is_everywhere: true,
            ..
        } => return Some("the address names no interface".into()),
        Job::Receiving { is_group: true, .. } | Job::Any => {
            return Some("only sockets can share a group".into());
        }
        Job::Receiving { frame_len, .. } => frame_len,
    };
    let longest = interface.max_frame_len();
    let objection = match frame_len {
        _ if !XdpSupport::of(&port).attaches_quietly => "attaching its filter may reset the link",
        // The tag may be gone by the time that the filter sees a frame.
        _ if xdp::carries_vlans(&port) => "it may mistake one VLAN's packets for another's",
        Some(len) if len > longest => "the packets come as IP fragments",
        Some(len) if len > SINGLE_BUFFER_LEN => "a socket takes packets of this size faster",
        None if longest > SINGLE_BUFFER_LEN => {
            "the MTU allows jumbo frames, which a socket takes faster"
        }
        None => "without --payload-len the packets may be fragments, which it takes out of order",
        Some(_) if host::has_gro(&port) => "a socket with GRO is faster than its copy mode",
        Some(_) => return None,
    };
    Some(objection.into())
}
