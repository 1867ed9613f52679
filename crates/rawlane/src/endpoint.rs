//! Where a stream goes, written as a `udp://` or an `eth://` address.

mod ethernet;

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use self::ethernet::Frames;
use crate::error::{Error, Result};
use crate::wire::Address;

pub(crate) const SCHEME: &str = "udp://";
const FORMS: &str = "write udp://ADDR:PORT, as in udp://239.1.2.3:5000 or udp://[ff15::1]:5000, \
                     or udp://SENDER@GROUP:PORT";

/// The destination of a stream: `udp://ADDR:PORT`, or `udp://SENDER@GROUP:PORT` for the packets
/// that one sender sends to a multicast group. IPv6 addresses go in brackets.
///
/// Raw Ethernet is `eth://INTERFACE` for every frame, `eth://INTERFACE/0xAEFE` for one EtherType, and
/// `eth://INTERFACE/0xAEFE/MAC` for one destination too. In a capture it needs no interface.
///
/// ```
/// let endpoint: rawlane::Endpoint = "udp://192.0.2.7@232.1.2.3:5000".parse()?;
/// assert_eq!(endpoint.address().port(), 5000);
/// assert!(endpoint.sender().is_some());
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Endpoint {
    address: SocketAddr,
    sender: Option<IpAddr>,
    frames: Option<Frames>,
}

impl Endpoint {
    /// The address and port that the packets are sent to. Raw Ethernet has `0.0.0.0:0`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The only sender that is listened to, for source-specific multicast.
    pub fn sender(&self) -> Option<IpAddr> {
        self.sender
    }

    /// Whether it is an `eth://` address.
    pub fn is_ethernet(&self) -> bool {
        self.frames.is_some()
    }

    /// The interface that an `eth://` address names.
    pub fn interface(&self) -> Option<&str> {
        self.frames.as_ref()?.interface.as_deref()
    }

    /// The EtherType that an `eth://` address names.
    pub fn ether_type(&self) -> Option<u16> {
        self.frames?.ether_type
    }

    /// The destination that an `eth://` address names.
    pub fn mac(&self) -> Option<[u8; 6]> {
        self.frames?.mac
    }

    /// The destination of all its packets. An `eth://` address without a MAC address has none.
    pub fn destination(&self) -> Option<Address> {
        match self.frames {
            None => Some(self.address.into()),
            Some(frames) => {
                let (ether_type, mac) = frames.ether_type.zip(frames.mac)?;
                Some(Address::Ethernet { ether_type, mac })
            }
        }
    }

    /// Whether it is a whole interface.
    pub(crate) fn is_every_frame(&self) -> bool {
        self.is_ethernet() && self.ether_type().is_none()
    }

    /// Fills in the parts that an `eth://` address leaves out.
    pub(crate) fn or(
        self,
        interface: Option<&str>,
        ether_type: Option<u16>,
        mac: Option<[u8; 6]>,
    ) -> Result<Self> {
        let Some(own) = self.frames else {
            return Ok(self);
        };
        let interface = (interface.map(ethernet::interface_name).transpose())
            .map_err(|mistake| Error::invalid(format!("{self} {mistake}; correct --interface")))?;
        let ether_type = own.ether_type.or(ether_type);
        Ok(Self::of_frames(Frames {
            interface: own.interface.or(interface),
            ether_type,
            mac: ether_type.and(own.mac.or(mac)),
        }))
    }

    pub(crate) fn with_mac(self, mac: [u8; 6]) -> Self {
        let (frames, mac) = (self.frames.unwrap_or_default(), Some(mac));
        Self::of_frames(Frames { mac, ..frames })
    }

    fn of_frames(frames: Frames) -> Self {
        Self {
            frames: Some(frames),
            ..Address::NO_UDP.into()
        }
    }

    pub(crate) fn with_address(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self {
            address,
            sender: None,
            frames: None,
        }
    }
}

impl From<Address> for Endpoint {
    fn from(destination: Address) -> Self {
        match destination {
            Address::Udp(address) => address.into(),
            Address::Ethernet { ether_type, mac } => Self::of_frames(Frames {
                interface: None,
                ether_type: Some(ether_type),
                mac: Some(mac),
            }),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(frames) = self.frames {
            return frames.fmt(f);
        }
        match self.sender {
            None => write!(f, "{SCHEME}{}", self.address),
            Some(IpAddr::V4(sender)) => write!(f, "{SCHEME}{sender}@{}", self.address),
            Some(IpAddr::V6(sender)) => write!(f, "{SCHEME}[{sender}]@{}", self.address),
        }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let forms = forms(text);
        if text.contains(['+', ',']) {
            return Err(Error::invalid(format!(
                "{text:?} is a range or a list, where one address belongs; {forms}"
            )));
        }
        parse(text).map_err(|mistake| Error::invalid(format!("{text:?} {mistake}; {forms}")))
    }
}

/// What is wrong with an address, as the rest of a sentence that starts with it.
pub(crate) type Mistake = String;

fn after_scheme<'a>(text: &'a str, scheme: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(scheme.len())?;
    start.eq_ignore_ascii_case(scheme).then_some(rest)
}

pub(crate) fn is_ethernet(text: &str) -> bool {
    after_scheme(text, ethernet::SCHEME).is_some()
}

/// How to write what `text` was meant to be.
pub(crate) fn forms(text: &str) -> &'static str {
    if is_ethernet(text) {
        ethernet::FORMS
    } else {
        FORMS
    }
}

pub(crate) fn parse(text: &str) -> std::result::Result<Endpoint, Mistake> {
    if let Some(rest) = after_scheme(text, ethernet::SCHEME) {
        return Frames::parse(rest).map(Endpoint::of_frames);
    }
    let rest = after_scheme(text, SCHEME)
        .ok_or_else(|| format!("does not start with {SCHEME} or {}", ethernet::SCHEME))?;
    // Media players write a group with no sender as udp://@GROUP:PORT.
    let (sender, destination) = rest.split_once('@').unwrap_or(("", rest));
    let address = parse_address(destination)?;
    if sender.is_empty() {
        return Ok(address.into());
    }

    let (sender, group) = (parse_ip(sender)?, address.ip());
    if !group.is_multicast() {
        Err(format!(
            "names a sender, but {group} is not a multicast group"
        ))
    } else if sender.is_multicast() || sender.is_unspecified() {
        Err(format!(
            "has {sender} as its sender, which is no host's address"
        ))
    } else if sender.is_ipv4() != group.is_ipv4() {
        Err("mixes IPv4 and IPv6".into())
    } else {
        Ok(Endpoint {
            sender: Some(sender),
            ..address.into()
        })
    }
}

fn parse_address(text: &str) -> std::result::Result<SocketAddr, Mistake> {
    let unbracketed = || "has an IPv6 address without brackets".into();
    if text.parse::<Ipv6Addr>().is_ok() {
        return Err(unbracketed());
    }
    let (ip, port) = match text.rsplit_once(':') {
        Some((ip, port)) if !port.is_empty() && !port.ends_with(']') => (ip, port),
        _ => return Err("has no port".into()),
    };
    if ip.parse::<Ipv6Addr>().is_ok() {
        return Err(unbracketed());
    }
    let ip = parse_ip(ip)?;
    match port.parse() {
        Ok(0) | Err(_) => Err(format!("has the port {port:?}, not one from 1 to 65535")),
        Ok(port) => Ok(SocketAddr::new(ip, port)),
    }
}

fn parse_ip(text: &str) -> std::result::Result<IpAddr, Mistake> {
    let parsed = match text.strip_prefix('[').and_then(|t| t.strip_suffix(']')) {
        Some(inner) => inner.parse().map(IpAddr::V6),
        None => text.parse(),
    };
    parsed.map_err(|_| match text {
        "" => "has no address (0.0.0.0 stands for all of this host's)".into(),
        _ => format!("has {text:?} where an IP address belongs (host names are not looked up)"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn each_form_prints_as_it_is_written() {
        for text in [
            "udp://192.0.2.1:1",
            "udp://0.0.0.0:65535",
            "udp://[ff15::1]:5000",
            "udp://192.0.2.7@232.1.2.3:5000",
            "udp://[2001:db8::7]@[ff35::1]:5000",
            "eth://eth2",
            "eth://eth2.7/0xAEFE",
            "eth://eth2/0x22F0/91:e0:f0:00:fe:00",
            "eth://0x88B5",
        ] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn letter_case_and_an_empty_sender_are_accepted() {
        let endpoint: Endpoint = "UDP://@239.1.2.3:5000".parse().unwrap();
        assert_eq!(endpoint.to_string(), "udp://239.1.2.3:5000");
    }

    #[test]
    fn each_mistake_of_ethernet_is_named_beside_the_right_form() {
        for (text, mistake) in [
            ("eth://", "no interface"),
            ("eth://sixteen-letters!", "no name is so long"),
            ("eth://eth2/aefe", "where an EtherType belongs"),
            ("eth://eth2/0x1aefe", "where an EtherType belongs"),
            ("eth://eth2/0x05dc", "a length"),
            ("eth://eth2/0x0800", "udp://ADDR:PORT"),
            ("eth://eth2/0x8100", "a VLAN tag"),
            ("eth://eth2/0xaefe/02:00:00:00:00", "where a MAC address"),
            ("eth://eth2/0xaefe/02:00:00:00:00:01/7", "after its MAC"),
        ] {
            let message = text.parse::<Endpoint>().unwrap_err().to_string();
            assert!(message.contains(mistake), "{message}");
            assert!(message.contains("eth://INTERFACE/0xAEFE"), "{message}");
        }
    }

    #[test]
    fn each_mistake_is_named_beside_the_right_form() {
        for (text, mistake) in [
            ("", "does not start with"),
            ("udp:/é", "does not start with"),
            ("239.1.2.3:5000", "does not start with"),
            ("tcp://239.1.2.3:5000", "does not start with"),
            ("udp://239.1.2.3", "no port"),
            ("udp://239.1.2.3:", "no port"),
            ("udp://[ff15::1]", "no port"),
            ("udp://239.1.2.3:0", "1 to 65535"),
            ("udp://239.1.2.3:65536", "1 to 65535"),
            ("udp://:5000", "no address"),
            ("udp://localhost:5000", "host names"),
            ("udp://239.1.2.300:5000", "IP address"),
            ("udp://ff15::1:5000", "brackets"),
            ("udp://192.0.2.7@192.0.2.1:5000", "not a multicast group"),
            ("udp://232.1.2.3@232.1.2.3:5000", "no host's address"),
            ("udp://192.0.2.7@[ff35::1]:5000", "mixes"),
            ("udp://239.1.2.3+1:5000", "one address"),
        ] {
            let error = text.parse::<Endpoint>().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            let message = error.to_string();
            assert!(message.contains(mistake), "{message}");
            assert!(message.contains("udp://ADDR:PORT"), "{message}");
        }
    }
}
