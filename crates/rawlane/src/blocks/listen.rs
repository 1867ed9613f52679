//! Which source a live block receiver gets.

use std::sync::Arc;

use super::pump::Pumping;
use super::receiver::{Receiver, ReceiverBuilder};
use crate::backend::Legs;
use crate::backend::card::{LaneOptions, LentSource, ScatterSource, Sieve};
use crate::backend::verbs::Rule;
use crate::memory::Region;
use crate::place::{Placer, Supply};
use crate::{Device, Endpoint, Error, Pattern, Queue, Result};

impl ReceiverBuilder {
    /// Starts receiving from the network. The receiver is ready for traffic when this returns.
    pub fn listen(self, endpoint: Endpoint) -> Result<Receiver> {
        self.settings.check()?;
        if self.backup == Some((endpoint, self.interface.clone())) {
            return Err(Error::invalid(format!(
                "the backup leg is {endpoint} again; give it another address or interface"
            )));
        }
        let (device, sieve) = self.open(endpoint, self.interface.as_deref())?;
        let interface = Some(device.interface().into());
        let pump = if let Some((backup, named)) = self.backup.clone() {
            let second = self.open(backup, named.as_deref().or(self.interface.as_deref()))?;
            self.merge([(device, sieve), second], [endpoint, backup])?
        } else if self.queue == Queue::Striding || !self.can_land() {
            self.copy_from(device, sieve)?
        } else {
            self.scatter_from(device, sieve)?
        };
        Ok(Receiver { pump, interface })
    }

    fn open(&self, endpoint: Endpoint, interface: Option<&str>) -> Result<(Device, Sieve)> {
        let device = Device::receiving(endpoint.address().ip(), interface, self.backend)?;
        let sieve = Sieve::new(&device, Rule::udp(endpoint, self.vlan))?;
        device.check_fits(sieve.framing, self.settings.layout.least_datagram_len())?;
        Ok((device, sieve))
    }

    fn scatter_from(self, device: Device, sieve: Sieve) -> Result<Box<dyn Pumping>> {
        let pattern = self.settings.layout.pattern.as_ref();
        let pieces = pattern.map_or(1, Pattern::piece_count);
        let interleaved = (self.queue == Queue::Interleaved).then_some(self.key_setup);
        let mut source = ScatterSource::open(device, sieve, self.ring, pieces, interleaved)?;
        let supply = Supply {
            depth: source.depth(),
            prefix_len: sieve.framing.len(),
            max_datagram: sieve.max_datagram,
        };
        // Registering takes long enough to lose packets, so it cannot wait for their size.
        let region = Arc::new(Region::new(self.settings.memory_for_any(supply)?)?);
        source.register(&region)?;
        let mut placer = Placer::new(self.settings.clone(), supply, Some(region))?;
        placer.aim(&mut source)?;
        source.start()?;
        Ok(self.pump(source, placer))
    }

    fn lending(&self, device: Device, sieve: Sieve) -> Result<LentSource> {
        let options = LaneOptions {
            queue: self.queue,
            ring: self.ring,
            key_setup: self.key_setup,
            ..LaneOptions::default()
        };
        LentSource::open(device, sieve, options)
    }

    fn copying_placer(&self, max_datagram: usize) -> Result<Placer> {
        let supply = Supply::lent(max_datagram);
        self.settings.memory_for_any(supply)?;
        Placer::new(self.settings.clone(), supply, None)
    }

    fn copy_from(self, device: Device, sieve: Sieve) -> Result<Box<dyn Pumping>> {
        let mut source = self.lending(device, sieve)?;
        let placer = self.copying_placer(sieve.max_datagram)?;
        source.start()?;
        Ok(self.pump(source, placer))
    }

    fn merge(
        self,
        [main, backup]: [(Device, Sieve); 2],
        endpoints: [Endpoint; 2],
    ) -> Result<Box<dyn Pumping>> {
        let placer = self.copying_placer(main.1.max_datagram.max(backup.1.max_datagram))?;
        let names = [(endpoints[0], &main.0), (endpoints[1], &backup.0)]
            .map(|(endpoint, device)| format!("{endpoint} on {}", device.interface()));
        let mut sources = [
            self.lending(main.0, main.1)?,
            self.lending(backup.0, backup.1)?,
        ];
        sources.iter_mut().try_for_each(LentSource::start)?;
        Ok(self.pump(Legs::new(sources, names), placer))
    }
}
