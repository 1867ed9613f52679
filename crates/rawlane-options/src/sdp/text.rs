//! From an SDP file as people save it to a parsed session.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rawlane::{Error, Result};
use sdp_types::Session;

use super::Mistake;

const MAX_LEN: u64 = 1 << 20;

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(MAX_LEN + 1).read_to_end(&mut bytes)))
        .map_err(|cause| Error::io(format_args!("read {path:?}"), cause))?;
    Ok(bytes)
}

pub(super) fn parse(bytes: &[u8]) -> std::result::Result<Session, Mistake> {
    if bytes.len() as u64 > MAX_LEN {
        return Err("it is larger than 1 MiB, so it is no session description".into());
    }
    let text = decode(bytes).replace("\r\r\n", "\n").replace("\r\n", "\n");
    let (mut has_begun, mut is_wrapped) = (false, false);
    // What is left out stays as an empty line, so that the parser's line numbers are the file's.
    let tidy = |line: &str| {
        let line = respelled(line);
        // ffmpeg prints "SDP:" first, and a saved HTTP or RTSP answer has its own headers.
        has_begun |= line.starts_with("v=");
        let is_unused = match line.as_bytes() {
            [kind, b'=', ..] => !b"vmca".contains(kind),
            [b'#' | b';', ..] => true,
            _ => is_wrapped,
        };
        // A page or a mail folds a long list of parameters.
        if !line.is_empty() {
            let is_list = line.starts_with("a=fmtp:") || (is_wrapped && is_unused);
            is_wrapped = is_list && line.ends_with(';');
        }
        (Some(line).filter(|_| has_begun && !is_unused)).unwrap_or_default() + "\n"
    };
    let tidied: String = text.split(['\n', '\r']).map(tidy).collect();
    if !has_begun {
        return Err("it has no line `v=0`, so it is no session description".into());
    }
    Session::parse(tidied.as_bytes()).map_err(|mistake| {
        format!("{mistake}; compare that line with the description that the sender gives")
    })
}

/// With single spaces, and its type as in `c=IN` where a hand has written `C = IN`.
fn respelled(line: &str) -> String {
    let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.split_once('=') {
        Some((kind, value)) if kind.trim().len() == 1 => {
            format!("{}={}", kind.trim().to_ascii_lowercase(), value.trim())
        }
        _ => line,
    }
}

/// Windows' programs save UTF-8 or UTF-16 behind a byte order mark. Names may be in any encoding.
fn decode(bytes: &[u8]) -> String {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => wide(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(bytes, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into(),
    };
    let text = text.trim_end_matches(['\r', '\n']);
    text.trim_matches(['\u{feff}', '\0', '\u{1a}']).into()
}
