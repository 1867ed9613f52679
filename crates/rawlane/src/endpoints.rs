//! The several addresses of one stream, written as lists and ranges.

mod range;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use self::range::Range;
use crate::endpoint::{self, Endpoint, SCHEME};
use crate::error::{Error, Result};
use crate::wire::{Address, parse_mac};

const RANGES: &str = "ADDR+N or PORT+N also takes the N that follow, and commas make a list";

/// The addresses of one stream, in the order in which they were given: at least one, all of one
/// family, and no two that take the same packets.
///
/// Commas make a list, in which only the first needs its `udp://`. `+N` after an address or a port
/// also takes the N that follow it; after both, each address has every port. An `eth://` address may be
/// followed by more MAC addresses. It reads as a slice of [`Endpoint`]s, and is cheap to clone.
///
/// ```
/// let groups: rawlane::Endpoints = "udp://239.10.0.0+15:7148".parse()?;
/// assert_eq!(groups.len(), 16);
/// assert_eq!(groups[15].to_string(), "udp://239.10.0.15:7148");
///
/// let ports: rawlane::Endpoints = "udp://192.0.2.1:50001,192.0.2.1:50002".parse()?;
/// assert_eq!(ports.to_string(), "udp://192.0.2.1:50001+1");
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoints {
    listed: Arc<[Endpoint]>,
    /// By address.
    sorted: Arc<[Endpoint]>,
}

impl Endpoints {
    /// The most addresses that one stream may have.
    pub const MAX: usize = 1024;

    /// Makes a list, or says why these cannot be one stream's addresses.
    pub fn new(endpoints: impl IntoIterator<Item = Endpoint>) -> Result<Self> {
        let listed: Arc<[Endpoint]> = endpoints.into_iter().take(Self::MAX + 1).collect();
        let Some(first) = listed.first() else {
            return Err(Error::invalid("a stream needs at least one address"));
        };
        if listed.len() > Self::MAX {
            return Err(too_many(first));
        }
        let kind = |one: &'_ Endpoint| (one.is_ethernet(), one.ether_type());
        let is_other =
            |one: &&Endpoint| kind(one) != kind(first) || one.interface() != first.interface();
        if let Some(other) = listed.iter().find(is_other) {
            return Err(Error::invalid(format!(
                "{first} and {other} cannot be one stream, whose eth:// addresses differ only in \
                 their MAC addresses; give each a stream of its own"
            )));
        }
        let is_ipv6 = first.address().is_ipv6();
        if let Some(other) = listed.iter().find(|e| e.address().is_ipv6() != is_ipv6) {
            return Err(Error::invalid(format!(
                "{first} and {other} mix IPv4 and IPv6; give each family a stream of its own"
            )));
        }
        // An endpoint that covers others then comes just before one of them.
        let mut sorted = listed.to_vec();
        sorted.sort_by_key(|one| (order(one.address()), one.sender(), one.mac()));
        if let Some([wide, narrow]) = sorted.windows(2).find(|pair| covers(pair[0], pair[1])) {
            return Err(Error::invalid(match wide == narrow {
                true => format!("{wide} is given twice; shorten the ranges so that none overlap"),
                false => format!("{wide} and {narrow} overlap; leave one of them out"),
            }));
        }
        let sorted = sorted.into();
        Ok(Self { listed, sorted })
    }

    /// Whether a datagram from `sender` to `destination` goes to one of these.
    pub fn takes(&self, sender: Address, destination: Address) -> bool {
        let sender = sender.udp().map(|sender| sender.ip());
        self.has_one(destination, |only| only.is_none() || only == sender)
    }

    /// Likewise, from some sender.
    #[doc(hidden)]
    pub fn may_take(&self, destination: Address) -> bool {
        self.has_one(destination, |_| true)
    }

    fn has_one(&self, destination: Address, fits: impl Fn(Option<IpAddr>) -> bool) -> bool {
        let destination = match (destination, self.is_ethernet()) {
            (Address::Udp(address), false) => address,
            (Address::Ethernet { ether_type, mac }, true) => {
                return self[0].ether_type().is_none_or(|own| own == ether_type)
                    && (self.iter()).any(|one| one.mac().is_none_or(|own| own == mac));
            }
            _ => return false,
        };
        let sent_to = |ip: IpAddr| {
            let wanted = (destination.port(), ip);
            let start = (self.sorted).partition_point(|e| order(e.address()) < wanted);
            let same = self.sorted[start..].iter();
            same.take_while(|e| order(e.address()) == wanted)
                .any(|e| fits(e.sender()))
        };
        let any = match destination {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        sent_to(destination.ip()) || sent_to(any)
    }

    /// The ranges that it prints as.
    #[doc(hidden)]
    pub fn ranges(&self) -> Vec<Self> {
        if self.is_ethernet() {
            return vec![self.clone()];
        }
        let ranges = Range::all_of(self);
        ranges
            .filter_map(|one| Self::new(one.iter()).ok())
            .collect()
    }

    /// As it prints, without `udp://` or `eth://`.
    #[doc(hidden)]
    pub fn without_scheme(&self) -> String {
        self.to_string().split_off(SCHEME.len())
    }

    /// Whether they are `eth://` addresses.
    pub fn is_ethernet(&self) -> bool {
        self.listed[0].is_ethernet()
    }

    /// As [`Endpoint::or`], for each.
    pub(crate) fn or(
        &self,
        interface: Option<&str>,
        ether_type: Option<u16>,
        mac: Option<[u8; 6]>,
    ) -> Result<Self> {
        let all = self.iter().map(|one| one.or(interface, ether_type, mac));
        Self::new(all.collect::<Result<Vec<_>>>()?)
    }

    /// Refuses an option that names another interface than the address does.
    pub(crate) fn check_interface(&self, named: Option<&str>) -> Result<()> {
        match self[0].interface().zip(named) {
            Some((own, named)) if own != named => Err(Error::invalid(format!(
                "{self} is not on {named}; leave out --interface or --backup-interface, as the \
                 address names its own"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the addresses are IPv6.
    pub fn is_ipv6(&self) -> bool {
        self.listed[0].address().is_ipv6()
    }
}

fn order(address: SocketAddr) -> (u16, IpAddr) {
    (address.port(), address.ip())
}

fn covers(wide: Endpoint, narrow: Endpoint) -> bool {
    let (to, also_to) = (wide.address(), narrow.address());
    to.port() == also_to.port()
        && (to.ip().is_unspecified() || to.ip() == also_to.ip())
        && (wide.sender().is_none() || wide.sender() == narrow.sender())
        && (wide.mac().is_none() || wide.mac() == narrow.mac())
}

fn too_many(first: impl fmt::Display) -> Error {
    Error::invalid(format!(
        "{first} starts more than {} addresses, which is the most for one stream; shorten the \
         ranges, where +N counts the addresses after the first",
        Endpoints::MAX
    ))
}

impl Deref for Endpoints {
    type Target = [Endpoint];

    fn deref(&self) -> &[Endpoint] {
        &self.listed
    }
}

impl<'a> IntoIterator for &'a Endpoints {
    type Item = &'a Endpoint;
    type IntoIter = std::slice::Iter<'a, Endpoint>;

    fn into_iter(self) -> Self::IntoIter {
        self.listed.iter()
    }
}

impl From<Endpoint> for Endpoints {
    fn from(endpoint: Endpoint) -> Self {
        let listed: Arc<[Endpoint]> = [endpoint].into();
        let sorted = listed.clone();
        Self { listed, sorted }
    }
}

impl From<SocketAddr> for Endpoints {
    fn from(address: SocketAddr) -> Self {
        Endpoint::from(address).into()
    }
}

impl From<Address> for Endpoints {
    fn from(destination: Address) -> Self {
        Endpoint::from(destination).into()
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_ethernet() {
            let mut others = self[1..].iter().filter_map(Endpoint::mac);
            write!(f, "{}", self[0])?;
            return others.try_for_each(|mac| write!(f, ",{}", Address::of_mac(mac)));
        }
        for (index, range) in Range::all_of(self).enumerate() {
            write!(f, "{}{range}", if index == 0 { SCHEME } else { "," })?;
        }
        Ok(())
    }
}

impl fmt::Debug for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoints({self})")
    }
}

impl FromStr for Endpoints {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut listed: Vec<Endpoint> = Vec::new();
        for item in text.split(',').map(str::trim) {
            let with_type = listed.first().filter(|first| first.ether_type().is_some());
            if let Some((first, mac)) = with_type.zip(parse_mac(item)) {
                listed.push(first.with_mac(mac));
                continue;
            } else if endpoint::is_ethernet(item) || with_type.is_some() {
                listed.push(item.parse()?);
                continue;
            }
            let range = match listed.is_empty() || item.contains("://") {
                true => Range::parse(item),
                false => Range::parse(&format!("{SCHEME}{item}")),
            };
            let range = range.map_err(|mistake| {
                let forms = endpoint::forms(item);
                Error::invalid(format!("{item:?} {mistake}; {forms}; {RANGES}"))
            })?;
            if range.len() > Self::MAX.saturating_sub(listed.len()) {
                return Err(too_many(listed.first().unwrap_or(&range.first)));
            }
            range.check_end().map_err(|mistake| {
                Error::invalid(format!("{item:?} {mistake}; shorten the range"))
            })?;
            listed.extend(range.iter());
        }
        Self::new(listed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    fn parsed(text: &str) -> Endpoints {
        text.parse().unwrap()
    }

    #[test]
    fn each_form_prints_as_it_is_written() {
        for (text, len) in [
            ("udp://192.0.2.1:1", 1),
            ("udp://239.10.0.0+15:7148", 16),
            ("udp://239.10.0.200+1023:7148", 1024),
            ("udp://0.0.0.0:50001+1", 2),
            ("udp://239.1.1.1+2:65534+1", 6),
            ("udp://[ff15::fffe]+3:5000", 4),
            (
                "udp://192.0.2.7@232.1.2.3+1:5000,192.0.2.8@232.1.2.3:5000",
                3,
            ),
            ("udp://[2001:db8::7]@[ff35::1]+1:5000+1", 4),
            ("udp://239.1.1.9:5000,239.1.1.1+1:5000+1,239.1.1.3:5000", 6),
            ("udp://239.255.255.255:1,240.0.0.0:1", 2),
            ("eth://eth2/0x22F0/91:e0:f0:00:00:02,91:e0:f0:00:00:01", 2),
        ] {
            let endpoints = parsed(text);
            assert_eq!((endpoints.to_string(), endpoints.len()), (text.into(), len));
        }
    }

    #[test]
    fn a_list_keeps_its_order_and_prints_as_ranges() {
        let list = parsed("udp://239.0.0.255:7, udp://239.0.0.255:8,239.0.1.0:7+1");
        assert_eq!(list, parsed("udp://239.0.0.255+1:7+1"));
        assert_eq!(list.to_string(), "udp://239.0.0.255+1:7+1");
        assert_eq!(list[2].to_string(), "udp://239.0.1.0:7");
    }

    #[test]
    fn a_datagram_is_taken_only_where_it_is_listed() {
        let list =
            parsed("udp://239.0.0.4+1:7,0.0.0.0:8,192.0.2.1@232.0.0.1:7,192.0.2.3@232.0.0.1:7");
        for (sender, destination, is_taken) in [
            ("192.0.2.9", "239.0.0.5:7", true),
            ("192.0.2.9", "239.0.0.6:7", false),
            ("192.0.2.9", "239.0.0.5:9", false),
            ("192.0.2.9", "192.0.2.5:8", true),
            ("192.0.2.3", "232.0.0.1:7", true),
            ("192.0.2.2", "232.0.0.1:7", false),
            ("2001:db8::1", "[2001:db8::2]:8", false),
        ] {
            let from = SocketAddr::new(sender.parse().unwrap(), 1);
            let takes = list.takes(from.into(), destination.parse().unwrap());
            assert_eq!(takes, is_taken, "{sender} to {destination}");
        }
    }

    #[test]
    fn a_filter_gets_few_ranges_that_differ_only_in_two_bytes() {
        for (text, ranges) in [
            ("udp://239.0.0.2:7,239.0.0.0+1:7", &["239.0.0.0+2:7"][..]),
            ("udp://239.0.0.0+7:7+3", &["239.0.0.0+7:7+3"]),
            (
                "udp://239.0.0.0+7:9,239.0.0.0+7:7",
                &["239.0.0.0+7:7", "239.0.0.0+7:9"],
            ),
            (
                "udp://239.0.255.254+3:7",
                &["239.0.255.254+1:7", "239.1.0.0+1:7"],
            ),
        ] {
            let found = Range::cover(parsed(text).iter().copied());
            assert_eq!(Vec::from_iter(found.iter().map(Range::to_string)), ranges);
        }
    }

    #[test]
    fn each_mistake_is_named_with_its_fix() {
        for (text, mistake, fix) in [
            ("", "does not start with", "udp://ADDR:PORT"),
            ("udp://239.0.0.1:5,", "no port", "udp://ADDR:PORT"),
            ("udp://239.0.0.1+3", "no port", "ADDR+N"),
            ("udp://239.0.0.1+:5", "count belongs", "ADDR+N"),
            ("udp://239.0.0.1:5+-1", "count belongs", "PORT+N"),
            ("udp://[ff15::1+3]:5", "count belongs", "ADDR+N"),
            (
                "udp://239.0.0.0+3:5,239.0.0.3+3:5",
                "0.3:5 is given twice",
                "shorten",
            ),
            ("udp://239.0.0.1:5,0.0.0.0:5", "overlap", "leave one"),
            ("eth://a/0x88b5,02:00:00:00:00:01", "overlap", "leave one"),
            ("eth://a/0x88b5,eth://b/0x88b5", "one stream", "its own"),
            ("udp://239.0.0.1:5,eth://a", "one stream", "its own"),
            (
                "udp://192.0.2.1@232.0.0.1:5,232.0.0.1:5",
                "overlap",
                "leave one",
            ),
            (
                "udp://239.0.0.1:5,[ff15::1]:5",
                "mix IPv4 and IPv6",
                "each family",
            ),
            ("udp://239.0.0.0+1024:5", "more than 1024", "shorten"),
            ("udp://239.0.0.0+32:5+31", "more than 1024", "shorten"),
            (
                "udp://239.0.0.0+1023:5,239.0.0.0:6",
                "more than 1024",
                "shorten",
            ),
            (
                "udp://[ff15::]+99999999999999999999999:5",
                "more than 1024",
                "shorten",
            ),
            ("udp://239.0.0.1:65535+1", "past port 65535", "shorten"),
            ("udp://239.255.255.255+1:5", "another kind", "shorten"),
            ("udp://255.255.255.255+1:5", "another kind", "shorten"),
            ("udp://0.0.0.0+1:5", "another kind", "shorten"),
        ] {
            let error = text.parse::<Endpoints>().unwrap_err();
            let message = error.to_string();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(
                message.contains(mistake) && message.contains(fix),
                "{text}: {message}"
            );
        }
    }
}
