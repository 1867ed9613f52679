//! Opening a lane's sockets, and emptying them.

use super::lanes::{Entry, KernelLanes};
use crate::backend::socket::{self, InStep, Inbox, Listeners, Sharing};
use crate::backend::xdp::RxSockets;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::host::{self, PacketSocket};
use crate::queue::{Lane, Level, Link, Rule};

/// Refuses a lane on XDP whose port is taken.
pub(crate) fn check_port(link: &Link, rules: &[Rule], level: Level) -> Result<()> {
    match (&Rule::endpoints(rules)[..], level) {
        (all @ [_, ..], Level::Datagrams) => {
            Listeners::check_free(link, all, Sharing::BehindFilter)
        }
        ([udp], _) if !udp.address().ip().is_multicast() => {
            host::hold_port(udp.address(), udp.sender(), &link.interface).map(drop)
        }
        _ => Ok(()),
    }
}

impl KernelLanes {
    /// Gives each receiver a lane, and shares the rule's packets between those by sender.
    pub(crate) fn spread(all: &mut [Self], rule: Rule) -> Result<()> {
        let entries = all[0].open(&[rule], Some(all.len()))?;
        (all.iter_mut().zip(entries)).try_for_each(|(lanes, entry)| lanes.insert(entry).map(drop))
    }

    /// One lane, or so many to spread the rules over.
    pub(super) fn open(&self, rules: &[Rule], spread: Option<usize>) -> Result<Vec<Entry>> {
        let (link, count) = (&self.link, spread.unwrap_or(1));
        let (rule, endpoints) = (rules[0], Rule::endpoints(rules));
        let options = (self.options.socket, self.options.timestamps);
        let listen = |sharing| Listeners::open(link, &endpoints, options, sharing);
        let entry = |xsks, listeners: Option<Listeners>, port| {
            let several = listeners.as_ref().filter(|some| some.all().len() > 1);
            Ok(Entry {
                rule,
                xsks,
                in_step: several.map(InStep::new).transpose()?,
                listeners,
                _port: port,
            })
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
                check_port(link, rules, level)?;
                // The socket comes second, so that a running stream never reaches it.
                let all_xsks = reader.open_sockets(link, rules, count)?;
                let (mut listeners, port) = match (udp, &self.inbox) {
                    (Some(_), Some(_)) => (Some(listen(Sharing::BehindFilter)?), None),
                    (Some(udp), None) => (None, Some(hold(udp)?)),
                    // The NIC would drop the frames for other addresses before the filter.
                    (None, _) => (
                        None,
                        Some(PacketSocket::new(&link.interface)?.promiscuous()?.socket),
                    ),
                };
                // Each keeps the group or the port, as the receivers may be dropped in any order.
                let listening = listeners.as_ref().map(|some| some.all()[0].socket());
                let kept = port.as_ref().or(listening);
                let keep = |_| kept.map(host::duplicate).transpose();
                let ports = (0..count).map(keep).collect::<std::io::Result<Vec<_>>>();
                let ports = ports.map_err(|cause| Error::io("share a socket", cause))?;
                let lanes = all_xsks.into_iter().zip(ports);
                lanes
                    .map(|(xsks, port)| entry(Some(xsks), listeners.take(), port))
                    .collect()
            }
            (None, None) => {
                let listeners = Listeners::of_frames(link, rules, options)?;
                Ok(vec![entry(None, Some(listeners), None)?])
            }
            (None, Some(udp)) => {
                socket::check_vlan(link, rule.vlan)?;
                if spread.is_some() && !udp.address().ip().is_multicast() {
                    // Sockets that share a port would let another program's in unnoticed.
                    hold(udp)?;
                }
                let sharing =
                    |share| spread.map_or(Sharing::Usual, |of| Sharing::Spread { share, of });
                let open = |share| entry(None, Some(listen(sharing(share))?), None);
                (0..count).map(open).collect()
            }
        }
    }

    pub(super) fn insert(&mut self, entry: Entry) -> Result<Lane> {
        let lane = self.table.vacant();
        for socket in entry.sockets() {
            self.poller.watch_reading(socket, lane.place as usize)?;
        }
        if entry.in_step.is_some() {
            self.in_step_places.push(lane.place as usize);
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
        for listener in (entry.listeners()).filter(|one| host::has_datagram(one.socket())) {
            // Ours may still hold another lane's datagrams.
            let mut inbox = Inbox::new()?;
            while inbox.read(listener)? {
                self.counts.purged += inbox.discard();
            }
        }
        Ok(())
    }
}
