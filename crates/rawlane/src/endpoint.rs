//! Where a stream goes, written as a `udp://` address.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use crate::error::{Error, Result};

const SCHEME: &str = "udp://";
const FORMS: &str = "write udp://ADDR:PORT, as in udp://239.1.2.3:5000 or udp://[ff15::1]:5000, \
                     or udp://SENDER@GROUP:PORT";

/// The destination of a stream: `udp://ADDR:PORT`, or `udp://SENDER@GROUP:PORT` for the packets
/// that one sender sends to a multicast group. IPv6 addresses go in brackets.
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
}

impl Endpoint {
    /// The address and port that the packets are sent to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The only sender that is listened to, for source-specific multicast.
    pub fn sender(&self) -> Option<IpAddr> {
        self.sender
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self {
            address,
            sender: None,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        parse(text).map_err(|mistake| Error::invalid(format!("{text:?} {mistake}; {FORMS}")))
    }
}

/// What is wrong with an address, as the rest of a sentence that starts with it.
type Mistake = String;

fn parse(text: &str) -> std::result::Result<Endpoint, Mistake> {
    let rest = match text.split_at_checked(SCHEME.len()) {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case(SCHEME) => rest,
        _ => return Err(format!("does not start with {SCHEME}")),
    };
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
            address,
            sender: Some(sender),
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
        ] {
            let error = text.parse::<Endpoint>().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            let message = error.to_string();
            assert!(message.contains(mistake), "{message}");
            assert!(message.contains("udp://ADDR:PORT"), "{message}");
        }
    }
}
