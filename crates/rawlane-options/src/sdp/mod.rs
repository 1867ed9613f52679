//! A stream's addresses, legs and format, from a session description (RFC 8866).

mod addresses;
#[cfg(test)]
mod tests;
mod text;

use std::net::IpAddr;
use std::path::Path;

use rawlane::{Endpoints, Error, Format, Result};
use sdp_types::{Attribute, Media, Session};

/// What is wrong with a description, and the fix.
type Mistake = String;

pub fn is_sdp(source: &Path) -> bool {
    !source.to_string_lossy().contains("://")
        && (source.extension()).is_some_and(|end| end.eq_ignore_ascii_case("sdp"))
}

/// One stream of an SDP file.
#[derive(Debug, Clone, PartialEq)]
pub struct Description {
    /// The main leg comes first.
    pub legs: Vec<Endpoints>,
    /// `None` for bare UDP in a format that has no preset.
    pub format: Option<Format>,
    /// Whether it is a transport stream in bare UDP, which has no key.
    pub is_unkeyed: bool,
    /// The one sender of a stream to this host's own address. A group's are in `legs`.
    pub sender: Option<IpAddr>,
    /// What a person should be told.
    pub notes: Vec<String>,
}

impl Description {
    /// Reads the stream that `--media` chooses, or else the first. A source that is no SDP file has
    /// none.
    pub fn of(source: &Path, media: Option<&str>) -> Result<Option<Self>> {
        match (is_sdp(source), media) {
            (false, None) => Ok(None),
            (false, Some(_)) => Err(Error::invalid(
                "--media chooses a stream of an SDP file; leave it out for this source",
            )),
            (true, _) => Self::parse(&text::read(source)?, media)
                .map(Some)
                .map_err(|mistake| Error::invalid(format!("cannot use {source:?}: {mistake}"))),
        }
    }

    fn parse(bytes: &[u8], choice: Option<&str>) -> std::result::Result<Self, Mistake> {
        let session = text::parse(bytes)?;
        let streams = streams(&session)?;
        let listed = || {
            let name = |(legs, number): (&Vec<&Media>, usize)| format!("{number} ({})", name(legs));
            let names = streams.iter().zip(1..).take(16).map(name);
            names.collect::<Vec<_>>().join(", ")
        };
        let is_chosen = |(legs, number): &(&Vec<&Media>, usize)| {
            choice.is_none_or(|choice| match choice.parse::<usize>() {
                Ok(chosen) => chosen == *number,
                Err(_) => legs.iter().any(|leg| is_named(leg, choice)),
            })
        };
        let Some((legs, number)) = streams.iter().zip(1..).find(is_chosen) else {
            return Err(format!(
                "it has no such stream; give --media one of {}",
                listed()
            ));
        };
        let (format, is_unkeyed) = format(legs[0])?;
        let mut description = Self {
            legs: Vec::new(),
            format,
            is_unkeyed,
            sender: None,
            notes: Vec::new(),
        };
        if choice.is_none() && session.has_attribute("x-one-stream") {
            description.add_parts(&session, &streams)?;
            return Ok(description);
        } else if streams.len() > 1 && choice.is_none() {
            description.notes.push(format!(
                "the SDP file has the streams {}; taking only {number}, as no --media chooses another",
                listed()
            ));
        }
        description.add_legs(&session, legs)?;
        Ok(description)
    }
}

/// The words of each attribute with this name.
fn values<'a>(all: &'a [Attribute], name: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    let named = all
        .iter()
        .filter(move |one| one.attribute.trim().eq_ignore_ascii_case(name));
    named.map(|one| (one.value.iter().flat_map(|value| value.split_whitespace())).collect())
}

/// The members of each group of duplicates (RFC 7104).
fn duplicates<'a>(all: &'a [Attribute], name: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    values(all, name).filter_map(|words| {
        let (kind, members) = words.split_first()?;
        kind.eq_ignore_ascii_case("DUP").then(|| members.to_vec())
    })
}

/// The `a=mid` of each stream's legs. Devices write a group before the media, or among them.
fn groups(session: &Session) -> impl Iterator<Item = Vec<&str>> {
    let lists = (session.medias.iter().map(|media| &media.attributes)).chain([&session.attributes]);
    lists.flat_map(|all| duplicates(all, "group"))
}

fn id(media: &Media) -> Option<&str> {
    values(&media.attributes, "mid").next()?.first().copied()
}

fn is_named(media: &Media, name: &str) -> bool {
    media.media.eq_ignore_ascii_case(name) || id(media) == Some(name)
}

/// The legs of each stream. A port of 0 switches a medium off.
fn streams(session: &Session) -> std::result::Result<Vec<Vec<&Media>>, Mistake> {
    const MOST: usize = 1024;
    let groups: Vec<_> = groups(session).collect();
    if session.medias.len().max(groups.iter().map(Vec::len).sum()) > MOST {
        return Err(format!(
            "it has more than {MOST} media; keep only those that you need"
        ));
    }
    let mut streams: Vec<(Option<usize>, Vec<_>)> = Vec::new();
    for media in session.medias.iter().filter(|media| media.port != 0) {
        let id = id(media);
        let rank = |members: &Vec<&str>| members.iter().position(|&member| Some(member) == id);
        let (group, rank) = (groups.iter().enumerate())
            .find_map(|(group, members)| Some((group, rank(members)?)))
            .unzip();
        match (streams.iter_mut()).find(|(known, _)| group.is_some() && *known == group) {
            Some((_, legs)) => legs.push((rank, media)),
            None => streams.push((group, vec![(rank, media)])),
        }
    }
    if streams.is_empty() {
        return Err(
            "it has no `m=` line with a port; a description from RTSP has none until that \
             protocol sets the stream up, so name the stream's udp:// address instead"
                .into(),
        );
    }
    let in_order = |(_, mut legs): (_, Vec<(Option<usize>, _)>)| {
        legs.sort_by_key(|(rank, _)| *rank);
        legs.into_iter().map(|(_, media)| media).collect()
    };
    Ok(streams.into_iter().map(in_order).collect())
}

/// Of the medium's first format, as in `raw` or `L24`.
fn encoding(media: &Media) -> &str {
    let first = media.fmt.split(' ').next().unwrap_or_default();
    let mapped = values(&media.attributes, "rtpmap").find_map(|words| match words[..] {
        [number, encoding, ..] if number == first => encoding.split('/').next(),
        _ => None,
    });
    mapped.unwrap_or(first)
}

fn name(legs: &[&Media]) -> String {
    let name = format!(
        "{} {}, port {}",
        legs[0].media,
        encoding(legs[0]),
        legs[0].port
    );
    name.escape_debug().to_string()
}

/// The preset, and whether the stream has no key.
fn format(media: &Media) -> std::result::Result<(Option<Format>, bool), Mistake> {
    let encoding = encoding(media).to_ascii_lowercase();
    match &*media.proto.to_ascii_uppercase() {
        "RTP/AVP" | "RTP/AVPF" | "RTP/AVP/UDP" => {
            let is_raster = encoding == "raw" && media.media.eq_ignore_ascii_case("video");
            let name = if is_raster { "st2110-20" } else { "rtp" };
            Ok((name.parse().ok(), false))
        }
        "UDP" | "RAW/RAW/UDP" | "MP2T/H2221/UDP" => {
            let is_transport_stream = ["33", "mp2t", "mpeg"].contains(&&*encoding);
            Ok((encoding.parse().ok(), is_transport_stream))
        }
        other if other.contains("SAVP") => Err(format!(
            "its stream is encrypted ({other:?}); have the sender use RTP/AVP"
        )),
        other => Err(format!(
            "its stream is sent by {other:?}; have the sender use RTP/AVP or udp"
        )),
    }
}
