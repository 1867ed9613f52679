//! A software ConnectX that runs under the real libibverbs and libmlx5.
//!
//! [`Simulator`] runs a command in a private network, where it finds the verbs device `mlx5_0` and
//! its interface `sim0`:
//!
//! ```no_run
//! use rawlane_sim::{Nic, Simulator};
//!
//! let command = std::process::Command::new("ibv_devinfo");
//! let status = Simulator::new().nic(Nic::Cx4).run(command)?;
//! assert!(status.success());
//! # Ok::<(), rawlane_sim::Error>(())
//! ```

// The crate is compiled twice. With `--cfg preload` (see build.rs) it is the library that is loaded
// into the command, where `preload` hands system calls to `uverbs`, which plays the kernel, and
// `device` plays the card. Without, it is the launcher. The two halves meet on the `wire`.

mod brake;
mod config;
mod device;
mod dice;
mod fault;
#[cfg(not(preload))]
mod launch;
mod memory;
mod packet;
mod preload;
mod sys;
mod uverbs;
mod wire;

pub use config::{Feature, Nic, PortKind};
pub use dice::RandomFault;
#[cfg(not(preload))]
pub use launch::{Error, Simulator, exec_at_peer, is_tap, raise_fault};
