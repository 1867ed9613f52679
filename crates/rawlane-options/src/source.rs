//! Where packets come from: an address or a capture.

use std::path::{Path, PathBuf};

use rawlane::{Capture, Error, Result, StopHandle};

use crate::{Input, Limits, Optional, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Limits on captures")]
pub struct CaptureArgs {
    /// A longer record is taken for damage [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::positive_size::<usize>)]
    max_record: Option<usize>,

    /// Memory for datagrams that still lack an IP fragment [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::positive_size::<usize>)]
    fragment_memory: Option<usize>,
}

impl CaptureArgs {
    pub fn open(&self, path: &Path, stop: &StopHandle, limits: Limits) -> Result<Capture> {
        Ok(Input::open(path, stop, limits)?
            .into_capture()?
            .optional(self.max_record, Capture::max_record)
            .optional(self.fragment_memory, Capture::fragment_memory))
    }

    /// The options that were given, for another command line.
    pub fn words(&self) -> Vec<String> {
        let options = [
            ("--max-record", self.max_record),
            ("--fragment-memory", self.fragment_memory),
        ];
        let given = options
            .into_iter()
            .filter_map(|(flag, bytes)| Some([flag.into(), bytes?.to_string()]));
        given.flatten().collect()
    }
}

/// The name in `shm://NAME`, for [`Receiver::attach`](rawlane::Receiver::attach).
pub fn attached_name(source: &Path, has_options: bool) -> Result<Option<&str>> {
    match source.to_str().and_then(|text| text.strip_prefix("shm://")) {
        Some(_) if has_options => Err(Error::invalid(
            "shared blocks take no options; give those to the receiver that shares them",
        )),
        name => Ok(name),
    }
}

/// Several sources as one, which is a list of addresses.
pub fn joined(sources: &[PathBuf]) -> Result<PathBuf> {
    let is_other = |one: &&PathBuf| as_file(one).is_some() || one.starts_with("shm://");
    match (sources, sources.iter().find(is_other)) {
        ([only], _) => Ok(only.clone()),
        (_, Some(file)) => Err(Error::invalid(format!(
            "only addresses make a stream together, and {file:?} is none; give one capture, \
             which `mergecap` can make of several"
        ))),
        (_, None) => {
            let texts = Vec::from_iter(sources.iter().map(|source| source.to_string_lossy()));
            Ok(texts.join(",").into())
        }
    }
}

/// The source as a file, unless it is meant as an address. A mistyped address deserves a better
/// answer than "no such file".
pub fn as_file(source: &Path) -> Option<&Path> {
    let text = source.to_string_lossy();
    let resembles_address = text.to_lowercase().starts_with("udp:")
        || text.contains("://")
        || text.parse::<std::net::IpAddr>().is_ok()
        || (text.rsplit_once(':'))
            .is_some_and(|(_, ports)| ports.split('+').all(|part| part.parse::<u32>().is_ok()));
    (!resembles_address || source.exists()).then_some(source)
}
