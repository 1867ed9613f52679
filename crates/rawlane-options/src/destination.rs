//! Where a sender's packets go: to an address, into a capture, or out as whole frames.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};

use rawlane::{Endpoints, Error, Result, Sender, SenderBuilder};

/// A group that is kept for examples (RFC 6676).
const ADDRESS_IN_CAPTURE: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(233, 252, 0, 1), 5000));

#[derive(Clone)]
pub enum Destination {
    Stream(Endpoints),
    /// The file, and the address that its packets have.
    Capture(PathBuf, Endpoints),
    /// Through this interface, or into this file.
    Frames(String, Option<PathBuf>),
}

impl Destination {
    /// `dst` is the address that a capture's packets are to have.
    pub fn new(text: &Path, dst: Option<Endpoints>) -> Result<Self> {
        let has_extension = |wanted| {
            (text.extension()).is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
        };
        let words = text.to_string_lossy();
        if words.contains("://") {
            Ok(Self::Stream(words.parse()?))
        } else if has_extension("pcapng") {
            let address = dst.unwrap_or(ADDRESS_IN_CAPTURE.into());
            Ok(Self::Capture(text.into(), address))
        } else if has_extension("pcap") {
            Err(Error::invalid(format!(
                "captures are written as pcapng; name the file {:?}",
                text.with_extension("pcapng")
            )))
        } else {
            Ok(Self::Stream(words.parse()?))
        }
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Capture(path, _) | Self::Frames(_, Some(path)) => Some(path),
            _ => None,
        }
    }

    pub fn addresses(&self) -> Option<&Endpoints> {
        match self {
            Self::Stream(addresses) | Self::Capture(_, addresses) => Some(addresses),
            Self::Frames(..) => None,
        }
    }

    /// For a capture's packets: a whole interface then gets the frames as they are.
    pub fn for_capture(self) -> Self {
        let Self::Stream(to) = &self else {
            return self;
        };
        match (to[0].interface(), to[0].ether_type()) {
            (Some(interface), None) => Self::Frames(interface.into(), None),
            _ => self,
        }
    }

    /// For all that a capture holds: a file then gets the frames, so that the streams stay apart.
    pub fn for_all_streams(self) -> Self {
        match self {
            Self::Capture(path, _) => Self::Frames(String::new(), Some(path)),
            other => other,
        }
    }

    /// For a builder that has been given the [`file`](Self::file), if there is one.
    pub fn connect(&self, builder: SenderBuilder) -> Result<Sender> {
        match self {
            Self::Frames(interface, _) => builder.connect_frames(interface),
            Self::Stream(address) | Self::Capture(_, address) => {
                builder.connect_to(address.clone())
            }
        }
    }

    /// For the bindings: also makes the file, but replaces none that has contents.
    pub fn open(&self, mut builder: SenderBuilder) -> Result<Sender> {
        if let Some(path) = self.file() {
            let failed = |cause| Error::io(format_args!("create {path:?}"), cause);
            let file = (File::options().append(true).create(true).open(path)).map_err(failed)?;
            if file.metadata().map_err(failed)?.len() > 0 {
                return Err(Error::invalid(format!(
                    "{path:?} exists; remove it first, or name another file"
                )));
            }
            builder = builder.capture_to(file);
        }
        self.connect(builder)
    }
}
