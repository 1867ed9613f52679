//! A stream's description for its receivers (RFC 8866).

use std::net::IpAddr;

use super::Sender;
use crate::wire::UdpHeader;

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv6() { "IP6" } else { "IP4" }
}

fn connection(header: &UdpHeader) -> String {
    let address = header.destination.ip();
    let ttl = match address.is_ipv4() && address.is_multicast() {
        true => format!("/{}", header.ttl),
        false => String::new(),
    };
    format!("c=IN {} {address}{ttl}", family(address))
}

impl Sender {
    /// The stream's addresses and format, as an SDP file for ffmpeg, GStreamer or `rawlane recv`.
    /// Raw Ethernet has none, so it is then empty. It states no more of the layout than its preset.
    pub fn sdp(&self) -> String {
        let headers = Vec::from_iter(self.legs.iter().map(|leg| leg.stream.udp_headers()));
        if headers.iter().any(Vec::is_empty) {
            return String::new();
        }
        let (media, source) = (self.writer.media(), headers[0][0].source.ip());
        let mut lines = vec![
            "v=0".to_owned(),
            format!(
                "o=- {} 0 IN {} {source}",
                self.plan.start.as_secs(),
                family(source)
            ),
            "s=rawlane".into(),
            // ffmpeg finds a transport stream's address only here.
            connection(headers[0][0]),
            "t=0 0".into(),
        ];
        let (addresses, has_backup) = (self.legs[0].stream.addresses(), self.legs.len() > 1);
        // Other programs take each medium for a stream of its own.
        lines.extend((addresses > 1).then(|| "a=x-one-stream".into()));
        if has_backup {
            lines.extend((0..addresses).map(|to| format!("a=group:DUP main{to} backup{to}")));
        }
        for (leg, name) in headers.iter().zip(["main", "backup"]) {
            for (to, header) in leg.iter().enumerate() {
                let port = header.destination.port();
                lines.push(format!("m={} {port} {}", media.kind, media.protocol));
                lines.push(connection(header));
                lines.extend(media.attributes.iter().map(|one| format!("a={one}")));
                lines.extend(has_backup.then(|| format!("a=mid:{name}{to}")));
            }
        }
        lines.join("\r\n") + "\r\n"
    }
}
