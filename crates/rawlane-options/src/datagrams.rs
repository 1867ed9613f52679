//! The options of the datagram and frame levels, which the command does not have. They are named like its own.

use rawlane::frames::Filter;
use rawlane::{Device, Endpoint, Error, Pattern, Pieces, Rate, Result, datagrams, frames};

use crate::network::SocketArgs;
use crate::receive::{KeySetupName, QueueName};
use crate::{Keywords, NetworkArgs, Optional, values};

/// What receivers of datagrams and of frames share.
#[derive(clap::Args)]
struct LaneArgs {
    #[command(flatten)]
    network: NetworkArgs,
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    ring: Option<usize>,
    #[arg(long, ignore_case = true)]
    rq: Option<QueueName>,
    #[arg(long, ignore_case = true, value_name = "HOW", requires = "rq")]
    key_setup: Option<KeySetupName>,
    #[arg(long)]
    timestamps: bool,
    #[arg(long, value_name = "LANES", value_parser = values::positive_count::<usize>)]
    share_completions: Option<usize>,
    #[arg(long)]
    wide_completions: bool,
}

#[derive(clap::Args)]
pub struct DatagramReceiveArgs {
    #[command(flatten)]
    lanes: LaneArgs,
    #[command(flatten)]
    socket: SocketArgs,
}

#[derive(clap::Args)]
pub struct FrameReceiveArgs {
    #[command(flatten)]
    lanes: LaneArgs,
    #[arg(long, value_name = "SIZE", value_parser = values::positive_size::<usize>)]
    max_frame_len: Option<usize>,
    #[arg(long, value_name = "PIECES")]
    pattern: Option<Pattern>,
}

/// Which frames a lane gets.
#[derive(clap::Args)]
pub struct FilterArgs {
    #[arg(long, value_name = "N", value_parser = values::count::<u16>)]
    ether_type: Option<u16>,
    #[arg(long, value_name = "MAC", value_parser = mac)]
    destination: Option<[u8; 6]>,
    #[arg(long, value_name = "udp://ADDR:PORT", value_parser = endpoint)]
    udp: Option<Endpoint>,
    #[arg(long)]
    all: bool,
    #[arg(long, value_name = "ID", value_parser = values::positive_count::<u16>)]
    vlan: Option<u16>,
    #[arg(long)]
    sniff: bool,
}

/// What senders of datagrams and of frames share.
#[derive(clap::Args)]
struct BurstArgs {
    #[command(flatten)]
    network: NetworkArgs,
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    depth: Option<usize>,
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    max_pieces: Option<usize>,
    #[arg(long, value_name = "RATE", value_parser = bit_rate)]
    rate_limit: Option<u64>,
    #[arg(long)]
    card_timing: bool,
}

#[derive(clap::Args)]
pub struct DatagramSendArgs {
    #[command(flatten)]
    bursts: BurstArgs,
    #[arg(long, value_name = "N", value_parser = values::ttl)]
    ttl: Option<u8>,
    #[arg(long)]
    software_checksums: bool,
}

#[derive(clap::Args)]
pub struct FrameSendArgs {
    #[command(flatten)]
    bursts: BurstArgs,
    #[arg(long, value_name = "SIZE", value_parser = values::size::<usize>)]
    max_inline: Option<usize>,
    #[arg(long)]
    fill_checksums: bool,
}

impl Keywords for DatagramReceiveArgs {}
impl Keywords for FrameReceiveArgs {}
impl Keywords for FilterArgs {}
impl Keywords for DatagramSendArgs {}
impl Keywords for FrameSendArgs {}
impl Optional for datagrams::ReceiverBuilder {}
impl Optional for frames::ReceiverBuilder {}
impl Optional for Filter {}
impl<P> Optional for datagrams::SenderBuilder<P> {}
impl<P> Optional for frames::SenderBuilder<P> {}

fn mac(text: &str) -> values::Parsed<[u8; 6]> {
    let byte = |digits: &str| {
        let is_hex = digits.len() == 2 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u8::from_str_radix(digits, 16).ok().filter(|_| is_hex)
    };
    let bytes: Option<Vec<u8>> = text.split([':', '-']).map(byte).collect();
    let address = bytes.and_then(|bytes| bytes.try_into().ok());
    Ok(address.ok_or("write six bytes, as in 02:00:00:00:00:01")?)
}

fn endpoint(text: &str) -> Result<Endpoint> {
    (values::destination(text).map(Into::into)).or_else(|_| text.parse())
}

fn bit_rate(text: &str) -> values::Parsed<u64> {
    match values::rate(text)? {
        Rate::BitsPerSecond(bits) => Ok(bits as u64),
        _ => Err("a card limits bits and not packets; write it as in 10G".into()),
    }
}

fn device(interface: &str, network: &NetworkArgs) -> Result<Device> {
    match network.interface {
        Some(_) => Err(Error::invalid(
            "the interface is an argument here; leave out --interface",
        )),
        None => Ok(Device::open(interface, network.backend())?),
    }
}

/// `fix` says where a frame's tag goes instead.
fn frame_device(interface: &str, network: &NetworkArgs, fix: &str) -> Result<Device> {
    match network.vlan {
        Some(_) => Err(Error::invalid(format!(
            "frames keep their own VLAN tags; leave out --vlan here, and {fix}"
        ))),
        None => device(interface, network),
    }
}

impl DatagramReceiveArgs {
    pub fn builder(&self, interface: &str) -> Result<(Device, datagrams::ReceiverBuilder)> {
        use datagrams::ReceiverBuilder as Builder;
        let lanes = &self.lanes;
        let device = device(interface, &lanes.network)?;
        let builder = datagrams::Receiver::builder(&device)
            .optional(lanes.network.vlan, Builder::vlan)
            .optional(lanes.ring, Builder::ring)
            .optional(lanes.rq.map(Into::into), Builder::queue)
            .optional(lanes.key_setup.map(Into::into), Builder::key_setup)
            .optional(lanes.share_completions, Builder::share_completions)
            .switch(lanes.wide_completions, Builder::wide_completions)
            .optional(self.socket.socket_buffer, Builder::socket_buffer)
            .switch(self.socket.no_gro, Builder::without_gro)
            .timestamps(lanes.timestamps);
        Ok((device, builder))
    }

    pub fn open(&self, interface: &str) -> Result<(Device, datagrams::Receiver)> {
        let (device, builder) = self.builder(interface)?;
        Ok((device, builder.build()?))
    }
}

impl FrameReceiveArgs {
    pub fn builder(&self, interface: &str) -> Result<(Device, frames::ReceiverBuilder)> {
        use frames::ReceiverBuilder as Builder;
        let lanes = &self.lanes;
        let device = frame_device(interface, &lanes.network, "give it with a lane's filter")?;
        let builder = frames::Receiver::builder(&device)
            .optional(lanes.ring, Builder::ring)
            .optional(lanes.rq.map(Into::into), Builder::queue)
            .optional(lanes.key_setup.map(Into::into), Builder::key_setup)
            .optional(lanes.share_completions, Builder::share_completions)
            .switch(lanes.wide_completions, Builder::wide_completions)
            .optional(self.max_frame_len, Builder::max_frame_len)
            .optional(self.pattern.clone(), Builder::pattern)
            .timestamps(lanes.timestamps);
        Ok((device, builder))
    }

    pub fn open(&self, interface: &str) -> Result<(Device, frames::Receiver)> {
        let (device, builder) = self.builder(interface)?;
        Ok((device, builder.build()?))
    }
}

impl FilterArgs {
    pub fn filter(&self) -> Result<Filter> {
        let given = [
            self.ether_type.map(Filter::ether_type),
            self.destination.map(Filter::destination),
            self.udp.map(Filter::udp),
            self.all.then(Filter::all),
        ];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(filter), None) => {
                Ok((filter.optional(self.vlan, Filter::vlan)).switch(self.sniff, Filter::sniff))
            }
            _ => Err(Error::invalid(
                "a filter picks frames in one way; give one of --ether-type, --destination, --udp and --all",
            )),
        }
    }
}

impl DatagramSendArgs {
    pub fn open<P: Pieces>(&self, interface: &str) -> Result<(Device, datagrams::Sender<P>)> {
        use datagrams::SenderBuilder as Builder;
        let bursts = &self.bursts;
        let device = device(interface, &bursts.network)?;
        let sender = datagrams::Sender::builder(&device)
            .optional(bursts.network.vlan, Builder::vlan)
            .optional(bursts.depth, Builder::depth)
            .optional(bursts.max_pieces, Builder::max_pieces)
            .optional(bursts.rate_limit, Builder::rate_limit)
            .switch(bursts.card_timing, Builder::card_timing)
            .optional(self.ttl, Builder::ttl)
            .switch(self.software_checksums, Builder::software_checksums)
            .build()?;
        Ok((device, sender))
    }
}

impl FrameSendArgs {
    pub fn open<P: Pieces>(&self, interface: &str) -> Result<(Device, frames::Sender<P>)> {
        use frames::SenderBuilder as Builder;
        let bursts = &self.bursts;
        let device = frame_device(interface, &bursts.network, "write the tag into each frame")?;
        let sender = frames::Sender::builder(&device)
            .optional(bursts.depth, Builder::depth)
            .optional(bursts.max_pieces, Builder::max_pieces)
            .optional(bursts.rate_limit, Builder::rate_limit)
            .switch(bursts.card_timing, Builder::card_timing)
            .optional(self.max_inline, Builder::max_inline)
            .switch(self.fill_checksums, Builder::fill_checksums)
            .build()?;
        Ok((device, sender))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(keywords: &[(&str, &str)]) -> Result<Filter> {
        FilterArgs::from_keywords(keywords.iter().copied())?.filter()
    }

    #[test]
    fn a_filter_picks_frames_in_one_way() {
        let tagged = filter(&[("ether-type", "0x88b5"), ("vlan", "7"), ("sniff", "")]);
        assert_eq!(tagged.unwrap(), Filter::ether_type(0x88b5).vlan(7).sniff());
        let addressed = filter(&[("destination", "02:00:00:00:0A:ff")]);
        assert_eq!(
            addressed.unwrap(),
            Filter::destination([2, 0, 0, 0, 10, 255])
        );
        for address in ["udp://239.1.2.3:5000", "239.1.2.3:5000"] {
            let group = Filter::udp("udp://239.1.2.3:5000".parse().unwrap());
            assert_eq!(filter(&[("udp", address)]).unwrap(), group);
        }
        for (keywords, fix) in [
            (&[("vlan", "7")][..], "in one way"),
            (&[("all", ""), ("ether-type", "0x88b5")], "in one way"),
            (&[("destination", "02:00:00:00:00")], "six bytes"),
            (&[("destination", "02:00:00:00:00:+1")], "six bytes"),
        ] {
            let message = filter(keywords).unwrap_err().to_string();
            assert!(message.contains(fix), "{message}");
        }
    }
}
