//! Where each leg goes, and from which senders (RFC 4570).

use std::net::IpAddr;

use rawlane::Endpoints;
use sdp_types::{Connection, Media, Session};

use super::{Description, Mistake, duplicates, groups, id, values};

type Result<T> = std::result::Result<T, Mistake>;

impl Description {
    pub(super) fn add_legs(&mut self, session: &Session, legs: &[&Media]) -> Result<()> {
        let mut unicast_senders = Vec::new();
        for media in self.legs_in_use(session, legs) {
            let connections = connections(session, media);
            if connections.is_empty() || connections.len() > Endpoints::MAX {
                return Err(format!(
                    "its stream needs from 1 to {} addresses; give each a line such as \
                     `c=IN IP4 239.1.2.3/64`",
                    Endpoints::MAX
                ));
            }
            let mut items = Vec::new();
            for connection in connections {
                let (ip, count) = address(connection)?;
                let to = range(media, ip, count)?;
                let senders = self.senders(session, media, ip)?;
                if ip.is_multicast() && !senders.is_empty() {
                    let from = |&sender| format!("udp://{}@{to}", bracketed(sender));
                    items.extend(senders.iter().take(Endpoints::MAX + 1).map(from));
                } else {
                    items.push(format!("udp://{to}"));
                }
                if !ip.is_multicast() {
                    unicast_senders.push(senders);
                }
                items.truncate(Endpoints::MAX + 1);
            }
            // One medium then has all the legs, from several senders or to several addresses.
            if duplicates(&media.attributes, "ssrc-group").next().is_none() {
                items = vec![items.join(",")];
            }
            for item in items {
                let leg = item.parse().map_err(|error| format!("{error}"))?;
                if self.legs.contains(&leg) {
                    self.notes.push(format!(
                        "two legs go to {leg}; for the second, give it as --backup with its --backup-interface"
                    ));
                } else {
                    self.legs.push(leg);
                }
            }
        }
        unicast_senders.dedup();
        match &unicast_senders[..] {
            [only] if only.len() == 1 => self.sender = Some(only[0]),
            all if all.iter().all(Vec::is_empty) => {}
            _ => self.notes.push(
                "the SDP file names several senders to this host, so any sender is taken".into(),
            ),
        }
        Ok(())
    }

    /// A device that sends one leg may still describe both.
    fn legs_in_use<'a>(&mut self, session: &Session, legs: &[&'a Media]) -> Vec<&'a Media> {
        let is_any =
            |one: &Connection| ip(&one.connection_address).is_ok_and(|ip| ip.is_unspecified());
        let (unused, used): (Vec<&Media>, Vec<_>) = legs.iter().partition(|media| {
            media.has_attribute("inactive") || connections(session, media).iter().any(is_any)
        });
        if used.is_empty() {
            return unused;
        }
        let is_described = |name: &&str| session.medias.iter().any(|one| id(one) == Some(name));
        let is_own = |name: &&str| legs.iter().any(|leg| id(leg) == Some(name));
        let members = groups(session).filter(|members| members.iter().any(is_own));
        let absent = members.flatten().filter(|name| !is_described(name));
        for name in unused.into_iter().filter_map(id).chain(absent).take(16) {
            self.notes.push(format!(
                "the SDP file's leg {name:?} is inactive or has no address, so it is left out; \
                 --backup gives one"
            ));
        }
        used
    }

    /// Each of these has some of every leg's addresses.
    pub(super) fn add_parts(&mut self, session: &Session, parts: &[Vec<&Media>]) -> Result<()> {
        let mut legs: Vec<Vec<_>> = Vec::new();
        for part in parts {
            self.add_legs(session, part)?;
            legs.resize(legs.len().max(self.legs.len()), Vec::new());
            (legs.iter_mut().zip(self.legs.drain(..)))
                .for_each(|(all, own)| all.extend(own.iter()));
        }
        let legs = legs.into_iter().map(Endpoints::new);
        self.legs = (legs.collect::<rawlane::Result<_>>()).map_err(|error| error.to_string())?;
        Ok(())
    }

    /// Those that may send to `destination`. A medium's own filters replace the session's.
    fn senders(
        &mut self,
        session: &Session,
        media: &Media,
        destination: IpAddr,
    ) -> Result<Vec<IpAddr>> {
        const NAME: &str = "source-filter";
        let all = match media.has_attribute(NAME) {
            true => &media.attributes,
            false => &session.attributes,
        };
        let mut senders = Vec::new();
        let is_mode = |word: &str| ["incl", "excl"].contains(&&*word.to_ascii_lowercase());
        for words in values(all, NAME) {
            let (is_included, to, from) = match &words[..] {
                [mode, _, _, to, from @ ..] if is_mode(mode) && !from.is_empty() => {
                    (mode.eq_ignore_ascii_case("incl"), *to, from)
                }
                _ => {
                    return Err(format!(
                        "{:?} is no source filter; write `a=source-filter: incl IN IP4 GROUP SENDER`",
                        words.join(" ")
                    ));
                }
            };
            if to != "*" && ip(to)? != destination {
                continue;
            }
            if !is_included {
                let note = "the SDP file excludes senders, but they are taken too; to choose one, \
                            give --match sender=ADDR";
                self.notes.push(note.into());
                self.notes.dedup();
                continue;
            }
            for sender in from {
                senders.push(ip(sender)?);
            }
        }
        // Some devices write 0.0.0.0 for any sender.
        senders.retain(|one| !one.is_unspecified() && one.is_ipv4() == destination.is_ipv4());
        senders.sort();
        senders.dedup();
        Ok(senders)
    }
}

fn connections<'a>(session: &'a Session, media: &'a Media) -> &'a [Connection] {
    match &media.connections[..] {
        [] => session.connection.as_slice(),
        own => own,
    }
}

/// It may have a time to live after it.
fn ip(text: &str) -> Result<IpAddr> {
    let bare = text.split('/').next().unwrap_or_default();
    (bare.trim_matches(['[', ']']).parse()).map_err(|_| {
        format!("it has {text:?} where an IP address belongs; host names are not looked up")
    })
}

/// The first address, and how many there are. IPv4 has a time to live before the count.
fn address(connection: &Connection) -> Result<(IpAddr, u16)> {
    let text = &connection.connection_address;
    let first = ip(text)?;
    let count = text.split('/').nth(if first.is_ipv4() { 2 } else { 1 });
    match count.map(str::parse) {
        None => Ok((first, 1)),
        Some(Ok(count @ 1..)) => Ok((first, count)),
        Some(_) => Err(format!(
            "{text:?} does not end with a count of addresses; write ADDR/TTL or ADDR/TTL/COUNT"
        )),
    }
}

fn bracketed(ip: IpAddr) -> String {
    match ip {
        IpAddr::V4(_) => ip.to_string(),
        IpAddr::V6(_) => format!("[{ip}]"),
    }
}

/// As [`Endpoints`] spells it.
fn range(media: &Media, ip: IpAddr, addresses: u16) -> Result<String> {
    let is_rtp = media.proto.to_ascii_uppercase().starts_with("RTP");
    let more = |count: u16| match count {
        0 | 1 => String::new(),
        _ => format!("+{}", count - 1),
    };
    let ports = media.num_ports.unwrap_or(1);
    // Each of those is an RTP session with a count of its own.
    if ports > 1 && (is_rtp || addresses > 1) {
        return Err(format!(
            "its stream has layers on {ports} ports; name one layer's udp:// address instead"
        ));
    }
    let (ip, port) = (bracketed(ip), media.port);
    Ok(format!("{ip}{}:{port}{}", more(addresses), more(ports)))
}
