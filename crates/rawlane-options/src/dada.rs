//! The options of a PSRDADA ring as the output.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rawlane::{Dada, Error, Result};

use crate::values::Parsed;

/// A recording may serve as the header's file, as its header ends at the first zero.
const MOST_READ: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "A PSRDADA ring")]
pub struct DadaArgs {
    /// Write the stream into the ring with this hexadecimal key. -o dada://KEY does the same
    #[arg(long, value_name = "KEY")]
    pub dada: Option<Dada>,

    /// A text file of lines for the ring's header
    #[arg(long, value_name = "FILE")]
    dada_header: Option<PathBuf>,

    /// One more line for that header, as in NBIT=8. May be repeated
    #[arg(long = "dada-line", value_name = "NAME=VALUE", value_parser = line)]
    dada_lines: Vec<(String, String)>,
}

fn line(text: &str) -> Parsed<(String, String)> {
    match text.trim().split_once(['=', ' ']) {
        Some((name, value)) if !name.is_empty() => {
            Ok((name.into(), value.trim_start_matches(['=', ' ']).into()))
        }
        _ => Err("write NAME=VALUE, as in NBIT=8".into()),
    }
}

impl DadaArgs {
    pub fn header_file(&self) -> Option<&Path> {
        self.dada_header.as_deref()
    }

    pub(crate) fn ring(&self) -> Result<Option<Dada>> {
        let Some(mut ring) = self.dada.clone() else {
            return match self.dada_header.is_some() || !self.dada_lines.is_empty() {
                true => Err(Error::invalid(
                    "a PSRDADA header needs a ring; give --dada KEY, or leave the header out",
                )),
                false => Ok(None),
            };
        };
        if let Some(path) = &self.dada_header {
            let mut bytes = Vec::new();
            (File::open(path).and_then(|file| file.take(MOST_READ).read_to_end(&mut bytes)))
                .map_err(|cause| Error::io(format_args!("read {path:?}"), cause))?;
            ring = ring.header(&String::from_utf8_lossy(&bytes));
        }
        let add = |ring: Dada, (name, value): &(String, String)| ring.line(name, value);
        Ok(Some(self.dada_lines.iter().fold(ring, add)))
    }
}
