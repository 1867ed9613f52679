//! The ways in which XDP brings frames.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How frames reach the `xdp` back end, from the fastest way to the slowest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum XdpMode {
    /// The card writes them to rawlane's memory.
    ZeroCopy,
    /// The driver runs the filter, and copies them.
    Copy,
    /// The kernel runs the filter after the driver has done its usual work, which gains little.
    Generic,
}

impl fmt::Display for XdpMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ZeroCopy => "zero-copy",
            Self::Copy => "copy",
            Self::Generic => "generic",
        })
    }
}
