//! What a card's port has dropped before any queue or rule saw it, as `ethtool -S` shows.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use socket2::{Domain, Socket, Type};
use zerocopy::IntoBytes;

// From linux/ethtool.h.
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_INFO: u32 = 0x37;
const STATISTICS: u32 = 1;
const NAME_LEN: usize = 32;
/// The kernel writes as many counters as the driver has at that moment, whatever it said before.
/// This is several times what a ConnectX has with the most channels.
const ROOM: usize = 1 << 18;

pub(crate) const OVERSIZE: &str = "rx_oversize_pkts_phy";
pub(crate) const DISCARDS: &str = "rx_discards_phy";

pub(crate) struct PortCounters {
    socket: Socket,
    port: String,
    /// Where [`OVERSIZE`] and [`DISCARDS`] are, which is before the counters of each channel.
    places: [usize; 2],
    at_start: [u64; 2],
}

impl PortCounters {
    /// `None` if the driver lacks them, as it does on a virtual function.
    pub(crate) fn new(port: &str) -> Option<Self> {
        let mut counters = Self {
            socket: Socket::new(Domain::IPV4, Type::DGRAM, None).ok()?,
            port: port.into(),
            places: [0; 2],
            at_start: [0; 2],
        };
        let sets: [u32; 2] = zerocopy::transmute!(1_u64 << STATISTICS);
        let count = counters.ask(&[GET_SET_INFO, 0, sets[0], sets[1]], 1).ok()?[4] as usize;
        if count > ROOM / 2 {
            return None;
        }
        let names = counters
            .ask(&[GET_STRINGS, STATISTICS, 0], ROOM * NAME_LEN / 4)
            .ok()?;
        let place = |wanted: &str| {
            let mut names = names[3..].as_bytes().chunks(NAME_LEN).take(count);
            names.position(|name| name.split(|&byte| byte == 0).next() == Some(wanted.as_bytes()))
        };
        counters.places = [place(OVERSIZE)?, place(DISCARDS)?];
        counters.at_start = counters.read()?;
        Some(counters)
    }

    /// How far [`OVERSIZE`] and [`DISCARDS`] have risen. This waits for the card's firmware.
    pub(crate) fn read(&self) -> Option<[u64; 2]> {
        let words = self.ask(&[GET_STATISTICS, 0], 2 * ROOM).ok()?;
        let values = words[2..].as_chunks::<2>().0;
        let value = |place: usize| -> u64 { zerocopy::transmute!(values[place]) };
        Some([0, 1].map(|one| value(self.places[one]).saturating_sub(self.at_start[one])))
    }

    /// Gives the question's words, as the kernel leaves them, and then the answer's.
    fn ask(&self, question: &[u32], answer_words: usize) -> io::Result<Vec<u32>> {
        // Pages that the answer does not reach are never touched.
        let mut words = vec![0; question.len() + answer_words];
        words[..question.len()].copy_from_slice(question);
        let mut request = libc::ifreq {
            ifr_name: [0; libc::IFNAMSIZ],
            ifr_ifru: libc::__c_anonymous_ifr_ifru {
                ifru_data: words.as_mut_ptr().cast(),
            },
        };
        let name = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut();
        name.zip(self.port.bytes())
            .for_each(|(place, byte)| *place = byte as _);
        // SAFETY: the name ends in a zero, and each of our three questions comes with room for its answer.
        match unsafe {
            libc::ioctl(
                self.socket.as_raw_fd(),
                libc::SIOCETHTOOL as _,
                &mut request,
            )
        } {
            0 => Ok(words),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
