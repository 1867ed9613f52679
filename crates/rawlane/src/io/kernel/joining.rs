//! Opening a lane's sockets, and emptying them.

use super::lanes::{Entry, KernelLanes};
use crate::backend::socket::{self, Inbox, Listener, Sharing};
use crate::backend::xdp::RxSockets;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::host;
use crate::queue::{Lane, Level, Link, Rule};

/// Refuses a lane on XDP whose port is taken.
pub(crate) fn check_port(link: &Link, rule: Rule, level: Level) -> Result<()> {
    match (rule.udp, level) {
        (Some(udp), Level::Datagrams) => Listener::check_free(link, udp, Sharing::BehindFilter),
        (Some(udp), _) if !udp.address().ip().is_multicast() => {
            host::hold_port(udp.address(), udp.sender(), &link.interface).map(drop)
        }
        _ => Ok(()),
    }
}

impl KernelLanes {
    /// Gives each receiver a lane, and shares the rule's packets between those by sender.
    pub(crate) fn spread(all: &mut [Self], rule: Rule) -> Result<()> {
        let entries = all[0].open(rule, Some(all.len()))?;
        (all.iter_mut().zip(entries)).try_for_each(|(lanes, entry)| lanes.insert(entry).map(drop))
    }

    /// One lane, or so many to spread the rule over.
    pub(super) fn open(&self, rule: Rule, spread: Option<usize>) -> Result<Vec<Entry>> {
        let (link, count) = (&self.link, spread.unwrap_or(1));
        let listen = |endpoint, sharing| {
            let options = (self.options.socket, self.options.timestamps);
            Listener::open(link, endpoint, options, sharing)
        };
        let entry = |xsks, listener, port| Entry {
            rule,
            xsks,
            listener,
            _port: port,
        };
        let hold = |udp: Endpoint| host::hold_port(udp.address(), udp.sender(), &link.interface);
        match (&self.reader, rule.udp) {
            (Some(_), _) if rule.is_copy => Err(Error::unavailable(
                "XDP cannot leave a frame to the kernel as well; use a filter without `sniff`, or a \
                 card with verbs",
            )),
            (Some(reader), udp) => {
                // A start that will be refused must take nobody else's packets meanwhile.
                let level = (self.inbox.as_ref()).map_or(Level::Frames, |_| Level::Datagrams);
                check_port(link, rule, level)?;
                // The socket comes second, so that a running stream never reaches it.
                let all_xsks = reader.open_sockets(link, rule, count)?;
                let (mut listener, port) = match (udp, &self.inbox) {
                    (Some(udp), Some(_)) => (Some(listen(udp, Sharing::BehindFilter)?), None),
                    (udp, _) => (None, udp.map(hold).transpose()?),
                };
                // Each keeps the group or the port, as the receivers may be dropped in any order.
                let kept = port.as_ref().or(listener.as_ref().map(Listener::socket));
                let keep = |_| kept.map(host::duplicate).transpose();
                let ports = (0..count).map(keep).collect::<std::io::Result<Vec<_>>>();
                let ports = ports.map_err(|cause| Error::io("share a socket", cause))?;
                let lanes = all_xsks.into_iter().zip(ports);
                Ok(lanes
                    .map(|(xsks, port)| entry(Some(xsks), listener.take(), port))
                    .collect())
            }
            (None, udp) => {
                let udp = udp.expect("a lane of datagrams");
                socket::check_vlan(link, rule.vlan)?;
                if spread.is_some() && !udp.address().ip().is_multicast() {
                    // Sockets that share a port would let another program's in unnoticed.
                    hold(udp)?;
                }
                let sharing =
                    |share| spread.map_or(Sharing::Usual, |of| Sharing::Spread { share, of });
                let open = |share| Ok(entry(None, Some(listen(udp, sharing(share))?), None));
                (0..count).map(open).collect()
            }
        }
    }

    pub(super) fn insert(&mut self, entry: Entry) -> Result<Lane> {
        let lane = self.table.vacant();
        for socket in entry.sockets() {
            self.poller.watch_reading(socket, lane.place as usize)?;
        }
        self.table.insert(lane, entry);
        Ok(lane)
    }

    /// Empties a lane of frames, or one that takes no more.
    pub(super) fn purge(&mut self, place: usize) -> Result<()> {
        let Some(entry) = self.table.get_mut(place) else {
            return Ok(());
        };
        self.counts.purged += entry.xsks.as_mut().map_or(0, RxSockets::purge);
        if let Some(listener) =
            (entry.listener.as_ref()).filter(|one| host::has_datagram(one.socket()))
        {
            // Ours may still hold another lane's datagrams.
            let mut inbox = Inbox::new()?;
            while inbox.read(listener)? {
                self.counts.purged += inbox.discard();
            }
        }
        Ok(())
    }
}
