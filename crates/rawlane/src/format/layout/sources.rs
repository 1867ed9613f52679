//! What tells a stream's sources apart, and their ids.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::{Ends, Layout};
use crate::endpoint::Endpoint;
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::format::field::{Field, number};
use crate::format::reading::{Prefix, Reading, Reject};
use crate::wire::{Address, parse_mac};

pub(super) const MAX_SOURCE_FIELDS: usize = 4;
pub(super) const MOST_SOURCES: usize = 1 << 20;
/// Room for an address, which takes three, and all the other fields.
pub(super) const ID_WORDS: usize = MAX_SOURCE_FIELDS + 2;

/// One part of what tells sources apart. It parses from `sender`, `sender-ip`, `destination` or a
/// [`Field`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceField {
    /// A number in each packet.
    Field(Field),
    /// The sender's address and port, or in raw Ethernet its MAC address.
    Sender,
    /// The sender's address, whatever the port.
    SenderIp,
    /// The address and port, or the MAC address, that the packet was sent to. On its own, it makes a source of each
    /// address that is received.
    Destination,
}

impl SourceField {
    pub(super) fn is_sender(&self) -> bool {
        matches!(self, Self::Sender | Self::SenderIp)
    }

    /// How much of an id it takes.
    pub(super) fn words(&self) -> usize {
        if matches!(self, Self::Field(_)) { 1 } else { 3 }
    }
}

impl From<Field> for SourceField {
    fn from(field: Field) -> Self {
        Self::Field(field)
    }
}

impl FromStr for SourceField {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "sender" => Ok(Self::Sender),
            "sender-ip" => Ok(Self::SenderIp),
            "destination" => Ok(Self::Destination),
            _ => text.parse().map(Self::Field).map_err(|error: Error| {
                Error::invalid(format!(
                    "{error}; or write sender, sender-ip or destination"
                ))
            }),
        }
    }
}

/// The ids of a stream's sources.
///
/// It is collected from numbers, or parsed from ids with commas between them: `0,1,8-15`. An id has
/// a part for each [`SourceField`], with slashes between them: `192.0.2.7/0-1`. Parts at the end,
/// and an address's port, may be left out of all ids, and then tell nothing apart. Addresses take
/// the ranges of [`Endpoints`], and a destination may be just its port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SourceList(Vec<Vec<Part>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    Number(u64),
    /// As [`host_bits`] gives it, and its port.
    Address(u128, Option<u16>),
}

impl FromIterator<u64> for SourceList {
    fn from_iter<T: IntoIterator<Item = u64>>(ids: T) -> Self {
        let ids = ids.into_iter().take(MOST_SOURCES + 1);
        Self(ids.map(|id| vec![Part::Number(id)]).collect())
    }
}

impl FromStr for SourceList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut all = Vec::new();
        for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
            let mut ids = vec![Vec::new()];
            for part in entry.split('/').take(MAX_SOURCE_FIELDS + 1) {
                let choices = parse_part(part.trim())?;
                if all.len() + ids.len().saturating_mul(choices.len()) > MOST_SOURCES {
                    return Err(too_many());
                }
                let longer = |id: &Vec<Part>| -> Vec<_> {
                    let with = |&part| [&id[..], &[part]].concat();
                    choices.iter().map(with).collect()
                };
                ids = ids.iter().flat_map(longer).collect();
            }
            all.append(&mut ids);
        }
        Ok(Self(all))
    }
}

fn too_many() -> Error {
    Error::invalid(format!("a stream has at most {MOST_SOURCES} sources"))
}

fn parse_part(text: &str) -> Result<Vec<Part>> {
    let lower = text.to_ascii_lowercase();
    let (first, last) = lower.split_once('-').unwrap_or((&lower, &lower));
    if let Ok(sender) = text.parse::<SocketAddr>() {
        Ok(vec![Part::Address(
            ip_bits(sender.ip()),
            Some(sender.port()),
        )])
    } else if let Ok(ip) = text.trim_matches(['[', ']']).parse() {
        Ok(vec![Part::Address(ip_bits(ip), None)])
    } else if let Some(mac) = parse_mac(text) {
        Ok(vec![Part::Address(mac_bits(mac), None)])
    } else if text.contains('+') {
        parse_addresses(text)
    } else if let Some((first, last)) = number(first).zip(number(last))
        && first <= last
    {
        if last - first >= MOST_SOURCES as u64 {
            return Err(too_many());
        }
        Ok((first..=last).map(Part::Number).collect())
    } else {
        Err(Error::invalid(format!(
            "{text:?} is no source; write a number, a range such as 0-15, or an address, \
             with commas between sources and slashes between the parts of one"
        )))
    }
}

/// A range of addresses, with ports or without.
fn parse_addresses(text: &str) -> Result<Vec<Part>> {
    let has_port = (text.rsplit(']').next()).is_some_and(|end| end.contains(':'));
    let range: Endpoints = format!("udp://{text}{}", if has_port { "" } else { ":1" }).parse()?;
    let addresses = range.iter().map(|endpoint| endpoint.address());
    let part = |one: SocketAddr| Part::Address(ip_bits(one.ip()), has_port.then_some(one.port()));
    Ok(addresses.map(part).collect())
}

/// A source's parts as words, which sort as the parts do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SourceId([u64; ID_WORDS]);

impl SourceId {
    #[inline]
    pub(crate) fn masked(self, mask: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & mask.0[word]))
    }

    /// The mask that leaves nothing out.
    pub(crate) const WHOLE: Self = Self([u64::MAX; ID_WORDS]);

    fn of_words(words: impl IntoIterator<Item = u64>) -> Self {
        let mut id = Self::default();
        (id.0.iter_mut().zip(words)).for_each(|(place, word)| *place = word);
        id
    }
}

/// Above a MAC address in an id. No IPv6 address that is in use starts so.
const MAC_MARK: u128 = u128::MAX << 48;

#[inline]
pub(super) fn ip_bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

pub(super) fn mac_bits(mac: [u8; 6]) -> u128 {
    (mac.into_iter()).fold(u128::MAX, |bits, byte| bits << 8 | u128::from(byte))
}

/// An IP address or a MAC address, as one number.
#[inline]
pub(super) fn host_bits(address: Address) -> u128 {
    match address {
        Address::Udp(address) => ip_bits(address.ip()),
        Address::Ethernet { mac, .. } => mac_bits(mac),
    }
}

#[inline]
fn address_words(address: Address) -> [u64; 3] {
    let (bits, port) = (
        host_bits(address),
        address.udp().map_or(0, |udp| udp.port()),
    );
    [(bits >> 64) as u64, bits as u64, port.into()]
}

impl Layout {
    /// Whether the stream may have several sources.
    pub(crate) fn has_sources(&self) -> bool {
        self.source_parts().next().is_some()
    }

    /// Where only the destination tells sources apart, the stream's addresses list them.
    pub(crate) fn note_destinations(&mut self, endpoints: &Endpoints) {
        let id = |one: &Endpoint| {
            let address = one.destination()?;
            let port = address.udp().map(|udp| udp.port());
            let is_any = address.udp().is_some_and(|udp| udp.ip().is_unspecified());
            (!is_any).then(|| vec![Part::Address(host_bits(address), port)])
        };
        if self.source_fields == [SourceField::Destination] && self.listed.is_none() {
            let ids: Option<_> = endpoints.iter().map(id).collect();
            self.listed = ids.map(SourceList);
        }
    }

    /// The user's fields, or else a `None` for each of the format's own numbers.
    fn source_parts(&self) -> impl Iterator<Item = Option<SourceField>> {
        let own = self.protocol().stream_parts * usize::from(self.source_fields.is_empty());
        let own = std::iter::repeat_n(None, own);
        self.source_fields.iter().copied().map(Some).chain(own)
    }

    #[inline]
    pub(crate) fn source_id(
        &self,
        prefix: Prefix<'_>,
        (reading, items): (&Reading, &[(u64, u64)]),
        ends: Option<&Ends>,
    ) -> std::result::Result<SourceId, Reject> {
        if self.source_fields.is_empty() {
            return Ok(SourceId::of_words(reading.stream.map(u64::from)));
        }
        let (mut id, mut at) = (SourceId::default(), 0);
        for &field in &self.source_fields {
            if let SourceField::Field(field) = field {
                id.0[at] = field.value(prefix, items)?;
                at += 1;
            } else {
                let address = ends.and_then(|ends| match field {
                    SourceField::Destination => ends.destination,
                    _ => ends.sender,
                });
                let mut words = address.map_or([0; 3], address_words);
                words[2] *= u64::from(field != SourceField::SenderIp);
                id.0[at..at + 3].copy_from_slice(&words);
                at += 3;
            }
        }
        Ok(id)
    }

    /// The listed ids in order, and the mask of what they state.
    pub(crate) fn listed_sources(&self) -> Result<Option<(Vec<SourceId>, SourceId)>> {
        let Some(SourceList(list)) = &self.listed else {
            return Ok(None);
        };
        let refuse = |cause: &str| Err(Error::invalid(format!("--sources {cause}")));
        if !self.has_sources() {
            return refuse("needs --source, to say where a packet names its source");
        }
        let (mut ids, mut masks) = (Vec::new(), Vec::new());
        for parts in list {
            if parts.len() > self.source_parts().count() {
                return refuse("has an id with more parts than there are --source fields");
            }
            let mut words = Vec::new();
            for (&part, field) in parts.iter().zip(self.source_parts()) {
                match (part, field) {
                    (Part::Number(id), Some(SourceField::Field(field))) if id > field.max() => {
                        return refuse(&format!("has {id}, which the field {field} cannot hold"));
                    }
                    (Part::Number(id), None | Some(SourceField::Field(_))) => words.push(Some(id)),
                    (Part::Number(port @ 1..=0xffff), Some(SourceField::Destination)) => {
                        words.extend([None, None, Some(port)]);
                    }
                    (
                        Part::Address(bits, port),
                        Some(SourceField::Sender | SourceField::Destination),
                    )
                    | (Part::Address(bits, port @ None), Some(SourceField::SenderIp)) => {
                        let (high, low) = ((bits >> 64) as u64, bits as u64);
                        words.extend([Some(high), Some(low), port.map(u64::from)]);
                    }
                    _ => {
                        return refuse(
                            "does not fit --source; a field takes numbers, sender takes ADDR or \
                             ADDR:PORT, sender-ip takes ADDR, and destination ADDR, PORT or both",
                        );
                    }
                }
            }
            let stated = words.iter().map(|word| word.map_or(0, |_| u64::MAX));
            masks.push(SourceId::of_words(stated));
            masks.dedup();
            ids.push(SourceId::of_words(
                words.iter().map(|word| word.unwrap_or(0)),
            ));
        }
        ids.sort_unstable();
        ids.dedup();
        match masks[..] {
            [] => refuse("is empty; list the sources' ids, as in 0,1,8-15"),
            [_] if ids.len() > self.max_sources => refuse(&format!(
                "lists {} sources, and the limit is {}; raise --max-sources",
                ids.len(),
                self.max_sources
            )),
            [mask] => Ok(Some((ids, mask))),
            _ => refuse("mixes ids of different forms; give them all the same parts"),
        }
    }

    /// An id's number in each of its parts that is one, as far as `mask` states them.
    pub(super) fn numbers_of(&self, id: &SourceId, mask: &SourceId) -> Vec<Option<u64>> {
        let mut at = 0;
        let number = |part: Option<SourceField>| {
            let (words, start) = (part.map_or(1, |part| part.words()), at);
            at += words;
            (words == 1 && mask.0[start] != 0).then(|| id.0[start])
        };
        self.source_parts().map(number).collect()
    }

    /// Whether the id, as far as `mask` states it, has this destination.
    pub(super) fn is_sent_to(&self, (id, mask): (&SourceId, &SourceId), address: Address) -> bool {
        let before =
            (self.source_fields.iter()).take_while(|&&part| part != SourceField::Destination);
        let words = (before.map(SourceField::words).sum()..).zip(address_words(address));
        words
            .into_iter()
            .all(|(at, word): (usize, u64)| word & mask.0[at] == id.0[at])
    }

    /// An id as `--sources` takes it.
    pub(crate) fn source_name(&self, id: &SourceId, mask: &SourceId) -> String {
        let mut words = id.0.into_iter().zip(mask.0);
        let mut next = || {
            words
                .next()
                .filter(|&(_, mask)| mask != 0)
                .map(|(word, _)| word)
        };
        let name = |field: Option<SourceField>| {
            if field.is_none_or(|field| field.words() == 1) {
                return Some(next()?.to_string());
            }
            let bits =
                (next().zip(next())).map(|(high, low)| u128::from(high) << 64 | u128::from(low));
            let port = next().filter(|_| field != Some(SourceField::SenderIp));
            if let Some(bits @ MAC_MARK..) = bits {
                return Some(Address::of_mac(*bits.to_be_bytes().last_chunk()?).to_string());
            }
            let ip = bits.map(|bits| Ipv6Addr::from_bits(bits).to_canonical());
            match (ip, port) {
                (Some(ip), Some(port)) => Some(SocketAddr::new(ip, port as u16).to_string()),
                (Some(ip), None) => Some(ip.to_string()),
                (None, port) => Some(port?.to_string()),
            }
        };
        let parts: Vec<_> = self.source_parts().map_while(name).collect();
        parts.join("/")
    }

    /// Makes a kept header that of another source, as far as the header tells them apart.
    pub(crate) fn set_source(&self, header: &mut [u8], id: &SourceId, mask: &SourceId) {
        let protocol = self.protocol();
        if let (Some(stamper), []) = (&protocol.stamper, &self.source_fields[..]) {
            let stated = mask.0.iter().take_while(|&&word| word != 0).count();
            (stamper.set_stream)(header, &id.0[..stated.min(protocol.stream_parts)]);
        }
        let mut at = 0;
        for field in &self.source_fields {
            match field {
                SourceField::Field(field) if mask.0[at] != 0 => field.write(header, id.0[at]),
                _ => {}
            }
            at += field.words();
        }
    }
}
