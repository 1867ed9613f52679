//! Memberships of more groups than one socket may join.

use std::collections::HashSet;

use socket2::Socket;

use super::{Interface, join, udp_socket};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};

/// Keeps groups coming to an interface for as long as it lives. Its sockets are not bound, so they
/// have nothing queued for them, and are in no receiver's way.
pub(crate) struct Memberships {
    _sockets: Vec<Socket>,
}

impl Memberships {
    /// Joins the groups among `endpoints`, with as few sockets as the kernel allows.
    pub(crate) fn new(endpoints: &[Endpoint], interface: &Interface) -> Result<Self> {
        let membership = |one: &Endpoint| (one.address().ip(), one.sender());
        let all: HashSet<_> = endpoints.iter().map(membership).collect();
        let (mut sockets, mut joined) = (Vec::<Socket>::new(), HashSet::new());
        for endpoint in endpoints {
            let (group, sender) = membership(endpoint);
            // On one socket, joining for a sender would end a membership for all senders.
            let sender = sender.filter(|_| !all.contains(&(group, None)));
            if !group.is_multicast() || !joined.insert((group, sender)) {
                continue;
            }
            match (sockets.last()).map(|socket| join(socket, group, sender, interface)) {
                Some(Ok(())) => {}
                Some(Err(error)) if !is_out_of_joins(&error) => return Err(error),
                _ => {
                    let socket = udp_socket(endpoint.address())?;
                    join(&socket, group, sender, interface)?;
                    sockets.push(socket);
                }
            }
        }
        Ok(Self { _sockets: sockets })
    }
}

/// Whether a socket has met `igmp_max_memberships`, `igmp_max_msf`, `mld_max_msf` or `optmem_max`.
pub(crate) fn is_out_of_joins(error: &Error) -> bool {
    matches!(error.errno(), Some(libc::ENOBUFS | libc::ENOMEM))
}
