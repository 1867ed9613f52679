//! Which frames a lane gets.

use crate::endpoint::Endpoint;
use crate::queue::Rule;

/// Which frames the card steers to a lane. They no longer reach the kernel, unless they are
/// [sniffed](Self::sniff).
///
/// ```
/// let ptp_on_vlan_7 = rawlane::frames::Filter::ether_type(0x88f7).vlan(7);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Filter(pub(crate) Rule);

impl Filter {
    /// A copy of every frame that the port receives.
    pub fn all() -> Self {
        Self(Rule::default()).sniff()
    }

    /// Frames of this EtherType, behind a VLAN tag or not.
    pub fn ether_type(ether_type: u16) -> Self {
        Self(Rule {
            ether_type: Some(ether_type),
            ..Rule::default()
        })
    }

    /// Frames to this Ethernet address.
    pub fn destination(mac: [u8; 6]) -> Self {
        Self(Rule {
            destination_mac: Some(mac),
            ..Rule::default()
        })
    }

    /// UDP to this address and port. A group is joined for as long as the lane lives.
    pub fn udp(endpoint: Endpoint) -> Self {
        Self(Rule::of(endpoint, None))
    }

    /// Only frames with this VLAN tag, which stays in them.
    pub fn vlan(mut self, id: u16) -> Self {
        self.0.vlan = Some(id);
        self
    }

    /// Leaves the frames to the kernel and to other programs as well. XDP cannot do that.
    pub fn sniff(mut self) -> Self {
        self.0.is_copy = true;
        self
    }
}
