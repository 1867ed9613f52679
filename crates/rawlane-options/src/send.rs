//! The options of a sender.

use rawlane::{Faults, Rate, Sender, SenderBuilder};

use crate::{LayoutArgs, NetworkArgs, Optional, values};

// All of `rawlane send` but the input and the destination.
#[derive(clap::Args)]
pub struct SendArgs {
    /// Payload bits a second (10G) or packets a second (250kpps) [default: as fast as possible]
    #[arg(long, value_parser = values::rate)]
    rate: Option<Rate>,

    /// Have the card keep to --rate, and not the CPU. No card has confirmed it
    #[arg(long, requires = "rate")]
    card_pacing: bool,

    #[command(flatten)]
    pub layout: LayoutArgs,
    #[command(flatten)]
    network: NetworkArgs,

    /// The packets' time to live
    #[arg(long, value_name = "N", value_parser = values::ttl)]
    ttl: Option<u8>,

    #[command(flatten)]
    faults: FaultArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Faults (each a share of the packets, as in 0.01 or 1%)")]
struct FaultArgs {
    /// Leave packets out
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    drop: Option<f64>,

    /// Send packets late
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    reorder: Option<f64>,

    /// Send packets twice
    #[arg(long, value_name = "SHARE", value_parser = values::probability)]
    duplicate: Option<f64>,

    /// The same seed gives the same faults
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count::<u64>)]
    seed: u64,
}

impl FaultArgs {
    fn faults(&self) -> Option<Faults> {
        self.drop.or(self.reorder).or(self.duplicate)?;
        let [drop, reorder, duplicate] =
            [self.drop, self.reorder, self.duplicate].map(Option::unwrap_or_default);
        Some(
            Faults::new(self.seed)
                .drop(drop)
                .reorder(reorder)
                .duplicate(duplicate),
        )
    }
}

impl SendArgs {
    /// A builder with every option but the layout, which [`LayoutArgs::for_sending`] gives.
    pub fn builder(&self) -> SenderBuilder {
        Sender::builder()
            .backend(self.network.backend())
            .optional(self.network.interface.as_deref(), SenderBuilder::interface)
            .optional(self.rate, SenderBuilder::rate)
            .optional(self.card_pacing.then_some(()), |builder, ()| {
                builder.card_pacing()
            })
            .optional(self.network.vlan, SenderBuilder::vlan)
            .optional(self.ttl, SenderBuilder::ttl)
            .optional(self.faults.faults(), SenderBuilder::faults)
    }
}
