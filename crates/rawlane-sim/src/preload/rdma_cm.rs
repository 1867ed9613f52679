//! As much of `/dev/infiniband/rdma_cm` as a program needs to find the card by an address.
//!
//! The structures are those of `<rdma/rdma_user_cm.h>`.

use std::collections::BTreeMap;
use std::net::{IpAddr, UdpSocket};

use crate::config::NODE_GUID;
use crate::device::PORT_NUMBER;
use crate::sys::{EINVAL, EOPNOTSUPP, Errno};
use crate::uverbs::fields::{Reader, Writer};

const CREATE_ID: u32 = 0;
const DESTROY_ID: u32 = 1;
const BIND_IP: u32 = 2;
const QUERY_ROUTE: u32 = 5;
const BIND: u32 = 20;
const NAMES: [&str; 23] = [
    "CREATE_ID",
    "DESTROY_ID",
    "BIND_IP",
    "RESOLVE_IP",
    "RESOLVE_ROUTE",
    "QUERY_ROUTE",
    "CONNECT",
    "LISTEN",
    "ACCEPT",
    "REJECT",
    "DISCONNECT",
    "INIT_QP_ATTR",
    "GET_EVENT",
    "GET_OPTION",
    "SET_OPTION",
    "NOTIFY",
    "JOIN_IP_MCAST",
    "LEAVE_MCAST",
    "MIGRATE_ID",
    "QUERY",
    "BIND",
    "RESOLVE_ADDR",
    "JOIN_MCAST",
];

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
/// A `sockaddr_in6`, which may hold a `sockaddr_in`.
type Address = [u8; 28];
const PATH_RECORDS_LEN: usize = 2 * 64;

/// What to write, and where in the caller's memory.
pub struct Response {
    pub address: u64,
    pub bytes: Vec<u8>,
}

pub enum Refusal {
    Failed(Errno),
    Unsupported(String),
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

/// A process's ids, each with the address that it is bound to.
pub struct Ids {
    bound: BTreeMap<u32, Option<Address>>,
    last: u32,
}

fn ip_of(address: &Address) -> Option<IpAddr> {
    let mut fields = Reader(address);
    match fields.u16() {
        AF_INET => Some(fields.skip(2).bytes::<4>().into()),
        AF_INET6 => Some(fields.skip(6).bytes::<16>().into()),
        _ => None,
    }
}

impl Ids {
    pub const fn new() -> Self {
        Self {
            bound: BTreeMap::new(),
            last: 0,
        }
    }

    pub fn execute(&mut self, command: &[u8]) -> Result<Response, Refusal> {
        let mut fields = Reader(command);
        let (command, _len, room) = (fields.u32(), fields.u16(), fields.u16());
        let mut out = Writer::default();
        let address = match command {
            CREATE_ID => {
                self.last += 1;
                self.bound.insert(self.last, None);
                out.u32(self.last);
                fields.skip(8).u64() // uid
            }
            DESTROY_ID => {
                let response = fields.u64();
                self.bound.remove(&fields.u32()).ok_or(EINVAL)?;
                out.u32(0); // events_reported
                response
            }
            BIND_IP => {
                let address = fields.skip(8).bytes(); // response
                let bound = self
                    .bound
                    .get_mut(&fields.u32())
                    .filter(|bound| bound.is_none());
                let bound = bound.ok_or(EINVAL)?;
                // The kernel knows whether the address is this station's.
                UdpSocket::bind((ip_of(&address).ok_or(EINVAL)?, 0)).map_err(Errno::from)?;
                *bound = Some(address);
                0
            }
            QUERY_ROUTE => {
                let response = fields.u64();
                let source = self
                    .bound
                    .get(&fields.u32())
                    .ok_or(EINVAL)?
                    .unwrap_or_default();
                let on_card =
                    ip_of(&source).is_some_and(|ip| !ip.is_loopback() && !ip.is_unspecified());
                out.u64(if on_card { NODE_GUID.to_be() } else { 0 })
                    .zeros(PATH_RECORDS_LEN)
                    .bytes(&source)
                    .zeros(size_of::<Address>())
                    .u32(0) // num_paths
                    .u8(if on_card { PORT_NUMBER } else { 0 })
                    .zeros(3)
                    .u32(!0); // ibdev_index, which only RDMA netlink would know
                response
            }
            // Without a line: librdmacm tries it once, and then uses BIND_IP.
            BIND => return Err(EOPNOTSUPP.into()),
            _ => {
                let name = NAMES.get(command as usize).unwrap_or(&"unknown");
                return Err(Refusal::Unsupported(format!(
                    "rdma_cm command {command}, {name},"
                )));
            }
        };
        out.0.truncate(room.into());
        Ok(Response {
            address,
            bytes: out.0,
        })
    }
}
