//! Adjacent addresses and ports, as `ADDR+N:PORT+N` writes them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::endpoint::{self, Endpoint, Mistake, SCHEME};

/// The address `steps` after `ip`, if its family has one.
fn after(ip: IpAddr, steps: usize) -> Option<IpAddr> {
    Some(match ip {
        IpAddr::V4(ip) => Ipv4Addr::from(ip.to_bits().checked_add(steps as u32)?).into(),
        IpAddr::V6(ip) => Ipv6Addr::from(ip.to_bits().checked_add(steps as u128)?).into(),
    })
}

/// One item of a list: `first`, and so many more addresses and ports.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Range {
    pub first: Endpoint,
    pub addresses: usize,
    pub ports: usize,
}

impl Range {
    /// Few ranges that hold these and no others, for a filter. In each, the addresses differ only in
    /// their last two bytes.
    pub(crate) fn cover(endpoints: impl IntoIterator<Item = Endpoint>) -> Vec<Self> {
        let front = |one: &Endpoint| match one.address().ip() {
            IpAddr::V4(ip) => u128::from(ip.to_bits()) >> 16,
            IpAddr::V6(ip) => ip.to_bits() >> 16,
        };
        let cover = |sorted: &[Endpoint]| -> Vec<_> {
            let alike = sorted.chunk_by(|one, next| front(one) == front(next));
            alike.flat_map(Self::all_of).collect()
        };
        let mut all = Vec::from_iter(endpoints);
        all.sort_by_key(|one| (one.sender(), one.address().ip(), one.address().port()));
        let by_address = cover(&all);
        all.sort_by_key(|one| (one.sender(), one.address().port()));
        std::cmp::min_by_key(by_address, cover(&all), Vec::len)
    }

    /// The ranges that make up `list`, in its order.
    pub(super) fn all_of(mut list: &[Endpoint]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let range = (!list.is_empty()).then(|| Self::starting(list))?;
            list = &list[range.len()..];
            Some(range)
        })
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Endpoint> {
        (0..self.len()).filter_map(move |index| self.nth(index))
    }

    pub(super) fn len(self) -> usize {
        (self.addresses.saturating_add(1)).saturating_mul(self.ports.saturating_add(1))
    }

    /// `None` is past the last address or port that there is.
    fn nth(self, index: usize) -> Option<Endpoint> {
        let (first, ports) = (self.first.address(), self.ports + 1);
        let ip = after(first.ip(), index / ports)?;
        let port = first.port().checked_add((index % ports) as u16)?;
        Some(self.first.with_address(SocketAddr::new(ip, port)))
    }

    /// The longest range that `list` starts with.
    fn starting(list: &[Endpoint]) -> Self {
        let matching = |range: Self| {
            let matches = |&(index, &endpoint): &(_, _)| range.nth(index) == Some(endpoint);
            let is_alike = |(_, endpoint): &(_, &Endpoint)| is_like(list[0], **endpoint);
            let items = list.iter().enumerate();
            items.take_while(matches).take_while(is_alike).count()
        };
        let mut range = Self {
            first: list[0],
            addresses: 0,
            ports: list.len(),
        };
        range.ports = matching(range).max(1) - 1;
        range.addresses = matching(range).max(1) / (range.ports + 1) - 1;
        range
    }

    pub(super) fn parse(text: &str) -> std::result::Result<Self, Mistake> {
        fn more(text: &str) -> std::result::Result<(&str, usize), Mistake> {
            match text.split_once('+') {
                None => Ok((text, 0)),
                Some((start, n)) if !n.is_empty() && n.bytes().all(|b| b.is_ascii_digit()) => {
                    Ok((start, n.parse().unwrap_or(usize::MAX)))
                }
                Some((_, n)) => Err(format!("has {n:?} after a +, where a count belongs")),
            }
        }
        let (before, port) = text.split_at(text.rfind(':').unwrap_or(text.len()));
        let ((before, addresses), (port, ports)) = (more(before)?, more(port)?);
        Ok(Self {
            first: endpoint::parse(&format!("{before}{port}"))?,
            addresses,
            ports,
        })
    }

    pub(super) fn check_end(self) -> std::result::Result<(), Mistake> {
        if usize::from(self.first.address().port()) + self.ports > usize::from(u16::MAX) {
            return Err("runs past port 65535".into());
        }
        match self.nth(self.len() - 1) {
            Some(last) if is_like(self.first, last) => Ok(()),
            _ => Err("runs on into addresses of another kind".into()),
        }
    }
}

/// Whether both are groups, or both one host's addresses, or both stand for any.
fn is_like(one: Endpoint, other: Endpoint) -> bool {
    let kind = |ip: IpAddr| (ip.is_multicast(), ip.is_unspecified());
    kind(one.address().ip()) == kind(other.address().ip())
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more = |n| match n {
            0 => String::new(),
            n => format!("+{n}"),
        };
        let first = self.first.to_string();
        let (before, port) = first[SCHEME.len()..].rsplit_once(':').ok_or(fmt::Error)?;
        let (addresses, ports) = (more(self.addresses), more(self.ports));
        write!(f, "{before}{addresses}:{port}{ports}")
    }
}
