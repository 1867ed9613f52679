//! The network options that `recv` and `send` share.

use clap::ValueEnum;
use rawlane::{Backend, ReceiverBuilder};

use crate::{Optional, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct NetworkArgs {
    /// The network interface [default: by route]
    #[arg(long, value_name = "NAME")]
    pub interface: Option<String>,

    /// auto takes the fastest back end that works; a named one never falls back
    #[arg(long, ignore_case = true, default_value = "auto")]
    backend: BackendName,

    /// The 802.1Q VLAN of the packets [default: the interface's, if it has one]
    #[arg(long, value_name = "ID", value_parser = values::positive_count::<u16>)]
    pub vlan: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BackendName {
    Auto,
    Mlx5,
    Verbs,
    Xdp,
    Socket,
}

impl NetworkArgs {
    pub fn is_empty(&self) -> bool {
        self.interface.is_none() && self.vlan.is_none() && self.backend == BackendName::Auto
    }

    pub fn backend(&self) -> Backend {
        match self.backend {
            BackendName::Auto => Backend::Auto,
            BackendName::Mlx5 => Backend::Mlx5,
            BackendName::Verbs => Backend::Verbs,
            BackendName::Xdp => Backend::Xdp,
            BackendName::Socket => Backend::Socket,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sockets")]
pub(crate) struct SocketArgs {
    /// The receive buffer to ask the kernel for [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size::<usize>)]
    pub(crate) socket_buffer: Option<usize>,

    /// Take packets one by one: slower, but host_drops is exact without any privilege
    #[arg(long)]
    pub(crate) no_gro: bool,
}

impl SocketArgs {
    pub(crate) fn apply(&self, builder: ReceiverBuilder) -> ReceiverBuilder {
        builder
            .optional(self.socket_buffer, ReceiverBuilder::socket_buffer)
            .switch(self.no_gro, ReceiverBuilder::without_gro)
    }
}
