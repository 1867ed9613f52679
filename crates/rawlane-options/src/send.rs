//! The options of a sender.

use std::time::SystemTime;

use rawlane::{
    Content, Encoding, Endpoints, Error, Faults, Layout, Rate, Result, Sender, SenderBuilder,
};

use crate::values::Parsed;
use crate::{Destination, LayoutArgs, NetworkArgs, Optional, values};

// All of `rawlane send` but the input and the destination.
#[derive(clap::Args)]
pub struct SendArgs {
    /// Payload bits a second (10G) or packets a second (250kpps) [default: as fast as possible]
    #[arg(long, value_parser = values::rate)]
    rate: Option<Rate>,

    /// Have the card keep to --rate, and not the CPU. No card has confirmed it
    #[arg(long, requires = "rate")]
    card_pacing: bool,

    /// Whose timing to keep, in place of --rate [default: format for PCM and st2110-20, or else none]
    #[arg(long, ignore_case = true, conflicts_with = "rate")]
    pub pace: Option<Pace>,

    /// Send at this multiple of the capture's or the format's own pace
    #[arg(long, value_name = "X", conflicts_with = "rate", value_parser = speed)]
    pub speed: Option<f64>,

    /// When the first packet leaves: 2030-01-31T12:00:00Z, +5s, or seconds since 1970
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    start_at: Option<SystemTime>,

    /// Have the card hold packets until their times, and not the CPU. No card has confirmed it
    #[arg(long)]
    card_timing: bool,

    /// The stream to send from a capture that holds several, and its address in FILE.pcapng
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destinations)]
    pub dst: Option<Endpoints>,

    /// No key: send the payloads alone
    #[arg(long, help_heading = "Layout", conflicts_with_all = ["format", "seq", "first_key"])]
    unkeyed: bool,

    /// Where the count starts [default: 0, or as the format's own senders do]
    #[arg(long, help_heading = "Layout", value_name = "N", value_parser = values::count::<u64>)]
    first_key: Option<u64>,

    #[command(flatten)]
    pub layout: LayoutArgs,
    #[command(flatten)]
    content: ContentArgs,
    #[command(flatten)]
    network: NetworkArgs,

    /// The packets' time to live
    #[arg(long, value_name = "N", value_parser = values::ttl)]
    ttl: Option<u8>,

    /// The packets' class of service, from 0 to 63
    #[arg(long, value_name = "N", value_parser = values::count::<u8>)]
    dscp: Option<u8>,

    /// The priority in the frames' VLAN tag, from 0 to 7
    #[arg(long, value_name = "N", value_parser = values::count::<u8>)]
    vlan_priority: Option<u8>,

    /// The UDP port that packets leave from [default: a free one]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u16>)]
    source_port: Option<u16>,

    /// Send every packet here too, as a backup leg
    #[arg(long, value_name = "DESTINATION", value_parser = addresses)]
    backup: Option<Endpoints>,

    /// The backup's network interface [default: --interface, or by route]
    #[arg(long, value_name = "NAME", requires = "backup")]
    backup_interface: Option<String>,

    #[command(flatten)]
    faults: FaultArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Content (what a format's headers say of the payloads)")]
struct ContentArgs {
    /// mp2t, L16 or L24 for rtp; yuv422 or rgb for st2110-20; mono or rgb for gvsp
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,

    /// RTP's payload type [default: 33 for mp2t, or else 96]
    #[arg(long, value_name = "N", value_parser = values::count::<u8>)]
    payload_type: Option<u8>,

    /// A channel's samples in a second, as in 48k or 30.72M
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    sample_rate: Option<u64>,

    /// The radio frequency of difi or vita49 in hertz, as in 1420.4M [default: 0]
    #[arg(long, value_name = "N", value_parser = values::hertz)]
    frequency: Option<u64>,

    /// The bits in a real sample, in each half of a complex one, or in each colour of a pixel
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u8>)]
    sample_bits: Option<u8>,

    /// The channels of audio, avtp, vdif or codif
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u16>)]
    channels: Option<u16>,

    /// The pictures of st2110-20 or gvsp, as in 1920x1080
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = image_size)]
    image_size: Option<(u16, u16)>,

    /// Pictures in a second, as in 25 or 30000/1001
    #[arg(long, value_name = "N[/D]", value_parser = fps)]
    fps: Option<(u32, u32)>,
}

fn addresses(text: &str) -> Parsed<Endpoints> {
    let scheme = if text.contains("://") { "" } else { "udp://" };
    (format!("{scheme}{text}").parse()).map_err(|error: Error| error.to_string())
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Pace {
    /// The times at which a capture's packets came
    Capture,
    /// The rate that the format's headers state
    Format,
    /// As fast as possible
    None,
}

fn speed(text: &str) -> Parsed<f64> {
    let speed = text.trim().trim_end_matches(['x', 'X']).parse().ok();
    let speed = speed.filter(|speed| (1e-6..=1e6).contains(speed));
    Ok(speed.ok_or("write a factor from 0.000001 to 1000000, as in 0.5 or 2")?)
}

fn image_size(text: &str) -> Parsed<(u16, u16)> {
    let (width, height) =
        (text.split_once(['x', 'X'])).ok_or("write WIDTHxHEIGHT, as in 1920x1080")?;
    Ok((
        values::positive_count(width)?,
        values::positive_count(height)?,
    ))
}

fn fps(text: &str) -> Parsed<(u32, u32)> {
    let (frames, seconds) = text.split_once('/').unwrap_or((text, "1"));
    let whole = |part| {
        values::positive_count(part)
            .map_err(|_| "write a whole number or a fraction, as in 25 or 30000/1001".to_owned())
    };
    Ok((whole(frames)?, whole(seconds)?))
}

impl ContentArgs {
    fn content(&self) -> Content {
        Content::default()
            .optional(self.encoding, Content::encoding)
            .optional(self.payload_type, Content::payload_type)
            .optional(self.sample_rate, Content::sample_rate)
            .optional(self.frequency, Content::frequency)
            .optional(self.sample_bits, Content::sample_bits)
            .optional(self.channels, Content::channels)
            .optional(self.image_size, |all, (width, height)| {
                all.image_size(width, height)
            })
            .optional(self.fps, |all, (frames, seconds)| all.fps(frames, seconds))
    }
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
    /// For the bindings, which have no capture to choose a stream from.
    pub fn destination(&self, text: &str) -> Result<Destination> {
        let destination = Destination::new(text.as_ref(), self.dst.clone())?;
        if self.pace == Some(Pace::Capture) {
            return Err(Error::invalid(
                "--pace capture replays a capture, which `rawlane send` does; give --rate or \
                 --pace format",
            ));
        }
        self.check_pace()?;
        if self.dst.is_some() && destination.file().is_none() {
            return Err(Error::invalid(
                "--dst is the address of the packets in FILE.pcapng; leave it out",
            ));
        }
        Ok(destination)
    }

    /// The layout to give the [`builder`](Self::builder), unless packets go as they were captured.
    pub fn layout(&self) -> Result<Layout> {
        let layout = match self.unkeyed {
            true => self.layout.without_key(),
            false => self.layout.for_sending(),
        };
        Ok(layout?.optional(self.layout.len_for_pattern(), Layout::payload_len))
    }

    /// What a person may not expect of that.
    pub fn layout_note(&self) -> Option<&'static str> {
        (!self.unkeyed && !self.layout.has_key())
            .then_some("no layout was given: using --header-len 8 --seq 0:u64be")
    }

    /// The words that `recv` needs besides the stream's SDP file, which states only a format.
    pub fn options_beside_sdp(&self, keeps_headers: bool) -> Vec<String> {
        self.layout.beside_sdp(self.unkeyed, keeps_headers)
    }

    /// An option that was given, and that only a sender of headers of its own has a use for.
    pub fn header_option(&self) -> Option<&'static str> {
        let has_content = self.content.content() != Content::default();
        (self.first_key.map(|_| "--first-key"))
            .or(self.layout.pattern().map(|_| "--pattern"))
            .or(has_content.then_some("an option such as --encoding or --sample-rate"))
    }

    pub fn reorders(&self) -> bool {
        self.faults.reorder.is_some_and(|share| share > 0.0)
    }

    pub fn check_pace(&self) -> Result<()> {
        match (self.pace, self.speed) {
            (Some(Pace::None), Some(_)) => Err(Error::invalid(
                "--speed is a multiple of a pace; leave it out, or leave out --pace none",
            )),
            _ => Ok(()),
        }
    }

    /// A builder with every option but the layout.
    pub fn builder(&self) -> SenderBuilder {
        let builder = match (self.pace, self.speed) {
            (None, None) => Sender::builder(),
            (Some(Pace::None), _) => Sender::builder().unpaced(),
            (_, speed) => Sender::builder().own_pace(speed.unwrap_or(1.0)),
        };
        builder
            .backend(self.network.backend())
            .optional(self.network.interface.as_deref(), SenderBuilder::interface)
            .optional(self.rate, SenderBuilder::rate)
            .optional(self.card_pacing.then_some(()), |builder, ()| {
                builder.card_pacing()
            })
            .optional(self.start_at, SenderBuilder::start_at)
            .optional(self.card_timing.then_some(()), |builder, ()| {
                builder.card_timing()
            })
            .content(self.content.content())
            .optional(self.first_key, SenderBuilder::first_key)
            .optional(self.dscp, SenderBuilder::dscp)
            .optional(self.source_port, SenderBuilder::source_port)
            .optional(self.backup.clone(), |builder, backup| {
                builder.backup(backup, self.backup_interface.as_deref())
            })
            .optional(self.network.vlan, SenderBuilder::vlan)
            .optional(self.vlan_priority, SenderBuilder::vlan_priority)
            .optional(self.ttl, SenderBuilder::ttl)
            .optional(self.faults.faults(), SenderBuilder::faults)
    }
}
