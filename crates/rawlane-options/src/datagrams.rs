//! The options of the datagram level, which the command does not have. They are named like its own.

use rawlane::{Device, Error, Pieces, Result, datagrams};

use crate::network::SocketArgs;
use crate::receive::QueueName;
use crate::{Keywords, NetworkArgs, Optional, values};

#[derive(clap::Args)]
pub struct DatagramReceiveArgs {
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    socket: SocketArgs,
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    ring: Option<usize>,
    #[arg(long, ignore_case = true)]
    rq: Option<QueueName>,
    #[arg(long)]
    timestamps: bool,
}

#[derive(clap::Args)]
pub struct DatagramSendArgs {
    #[command(flatten)]
    network: NetworkArgs,
    #[arg(long, value_name = "N", value_parser = values::ttl)]
    ttl: Option<u8>,
}

impl Keywords for DatagramReceiveArgs {}
impl Keywords for DatagramSendArgs {}
impl Optional for datagrams::ReceiverBuilder {}
impl<P> Optional for datagrams::SenderBuilder<P> {}

fn device(interface: &str, network: &NetworkArgs) -> Result<Device> {
    match network.interface {
        Some(_) => Err(Error::invalid(
            "the interface is an argument here; leave out --interface",
        )),
        None => Ok(Device::open(interface, network.backend())?),
    }
}

impl DatagramReceiveArgs {
    pub fn open(&self, interface: &str) -> Result<(Device, datagrams::Receiver)> {
        use datagrams::ReceiverBuilder as Builder;
        let device = device(interface, &self.network)?;
        let receiver = datagrams::Receiver::builder(&device)
            .optional(self.network.vlan, Builder::vlan)
            .optional(self.ring, Builder::ring)
            .optional(self.rq.map(Into::into), Builder::queue)
            .optional(self.socket.socket_buffer, Builder::socket_buffer)
            .optional(self.socket.no_gro.then_some(()), |one, ()| {
                one.without_gro()
            })
            .timestamps(self.timestamps)
            .build()?;
        Ok((device, receiver))
    }
}

impl DatagramSendArgs {
    pub fn open<P: Pieces>(&self, interface: &str) -> Result<(Device, datagrams::Sender<P>)> {
        let device = device(interface, &self.network)?;
        let sender = datagrams::Sender::builder(&device)
            .optional(self.network.vlan, datagrams::SenderBuilder::vlan)
            .optional(self.ttl, datagrams::SenderBuilder::ttl)
            .build()?;
        Ok((device, sender))
    }
}
