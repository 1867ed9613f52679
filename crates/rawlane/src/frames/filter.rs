//! Which frames a lane gets.

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::queue::Rule;
use crate::wire::ethernet::{LEAST_TYPE, VLAN_TAGS};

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

    /// Refuses a number that no frame has as its EtherType.
    pub(super) fn check(&self) -> Result<()> {
        Err(Error::invalid(match self.0.ether_type {
            Some(len @ ..LEAST_TYPE) => format!(
                "{len:#06X} is a length and no EtherType; give one from {LEAST_TYPE:#06X} on"
            ),
            Some(tag) if VLAN_TAGS.contains(&tag) => format!(
                "{tag:#06X} is a VLAN tag; name the EtherType behind it, and give the VLAN's number"
            ),
            _ => return Ok(()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_or_a_tag_is_no_ether_type() {
        let refusal = |number| {
            Filter::ether_type(number)
                .check()
                .map_err(|one| one.to_string())
        };
        assert!(refusal(0x10).unwrap_err().contains("is a length"));
        assert!(refusal(0x8100).unwrap_err().contains("is a VLAN tag"));
        assert_eq!([0x0600, 0x0800].map(refusal), [Ok(()), Ok(())]);
    }
}
