//! One question to the kernel's routing service, and its answers.

use std::io::{self, Read};

use netlink_packet_core::{
    DecodeError, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload,
};
use netlink_packet_route::RouteNetlinkMessage;
use socket2::{Domain, Protocol, Socket, Type};

/// The kernel fills at most 32 KiB of a dump into one datagram.
const DATAGRAM_LEN: usize = 64 << 10;

/// Asks for one object.
pub(super) fn get<T: NetlinkDeserializable>(question: RouteNetlinkMessage) -> io::Result<T> {
    let answer = exchange(question, false)?.pop();
    answer.ok_or_else(|| io::Error::other("the kernel gave no answer"))
}

/// Asks for every object of a kind.
pub(super) fn dump<T: NetlinkDeserializable>(question: RouteNetlinkMessage) -> io::Result<Vec<T>> {
    exchange(question, true)
}

fn exchange<T: NetlinkDeserializable>(
    question: RouteNetlinkMessage,
    is_dump: bool,
) -> io::Result<Vec<T>> {
    let mut request = NetlinkMessage::new(NetlinkHeader::default(), question.into());
    request.header.flags = NLM_F_REQUEST | if is_dump { NLM_F_DUMP } else { 0 };
    request.finalize();
    let mut buffer = vec![0; DATAGRAM_LEN];
    let request_bytes = &mut buffer[..request.buffer_len()];
    request.serialize(request_bytes);

    // A socket of its own for each question leaves no stale answers to tell apart.
    let protocol = Protocol::from(libc::NETLINK_ROUTE);
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(protocol))?;
    socket.send(request_bytes)?;

    let mut answers = Vec::new();
    loop {
        let mut unread = match socket.read(&mut buffer) {
            Ok(len) => &buffer[..len],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        while !unread.is_empty() {
            let message = NetlinkMessage::<T>::deserialize(unread).map_err(undecodable)?;
            let len = (message.header.length as usize).next_multiple_of(4);
            unread = unread.get(len..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(answer) => answers.push(answer),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Done(_) => return Ok(answers),
                _ => {}
            }
        }
        if !is_dump {
            return Ok(answers);
        }
    }
}

fn undecodable(error: DecodeError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}
