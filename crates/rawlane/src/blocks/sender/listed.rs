//! Packets that come one by one, as a capture's do: each with its own time and address, or as whole frames.

use std::iter;
use std::time::Duration;

use super::{SendBuffer, Sender, check_len};
use crate::error::{Error, Result};
use crate::io::send::Payloads;
use crate::wire::ethernet::{HEADER_LEN, TAG_LEN, VLAN_TAGS};

impl Sender {
    /// Sends payloads of these lengths, which lie back to back from the buffer's start.
    pub fn send_packets(&mut self, buffer: SendBuffer, lengths: &[usize]) -> Result<()> {
        self.send_each(buffer, lengths, &[], &[])
    }

    /// As [`send_packets`](Self::send_packets), with a time for each packet in place of the pace.
    ///
    /// The times may count from any moment, as a capture's do, but from the same one in every
    /// call. The first packet leaves at once, or when it is [scheduled](Self::schedule). One whose
    /// time is before that of the last follows it directly.
    pub fn send_packets_at(
        &mut self,
        buffer: SendBuffer,
        lengths: &[usize],
        times: &[Duration],
    ) -> Result<()> {
        check_count("times", times, lengths)?;
        self.send_each(buffer, lengths, &[], times)
    }

    /// Likewise, with or without times, for a sender that adds no header. Each packet goes to the
    /// address that has this place among the sender's.
    #[doc(hidden)]
    pub fn send_packets_to(
        &mut self,
        buffer: SendBuffer,
        lengths: &[usize],
        addresses: &[usize],
        times: Option<&[Duration]>,
    ) -> Result<()> {
        check_count("addresses", addresses, lengths)?;
        times.map_or(Ok(()), |times| check_count("times", times, lengths))?;
        let count = self.legs[0].stream.addresses().max(1);
        if self.writer.header_len() > 0 || addresses.iter().any(|&to| to >= count) {
            return Err(Error::invalid(format!(
                "a packet's address can be chosen only without a layout, and by a number below {count}"
            )));
        }
        self.send_each(buffer, lengths, addresses, times.unwrap_or_default())
    }

    fn send_each(
        &mut self,
        buffer: SendBuffer,
        lengths: &[usize],
        addresses: &[usize],
        times: &[Duration],
    ) -> Result<()> {
        self.refuse_reordering("packets with lengths of their own")?;
        self.check_fits(lengths.iter().copied().max().unwrap_or(0))?;
        check_len(
            &buffer,
            lengths.iter().fold(0, |sum, &len| len.saturating_add(sum)),
        )?;
        if self.legs[0].link.framing.is_none() {
            let mut rest = &buffer[..];
            (lengths.iter())
                .try_for_each(|&len| self.check_frame(rest.split_off(..len).unwrap_or_default()))?;
        }
        self.plan.timing.list(times);
        let sent = self.send_listed(Payloads::Own(buffer.0), lengths, addresses);
        self.plan.timing.list(&[]);
        sent
    }

    /// Refuses a frame that a sender of [whole frames](crate::SenderBuilder::connect_frames) cannot send.
    #[doc(hidden)]
    pub fn check_frame(&self, frame: &[u8]) -> Result<()> {
        let (device, stream) = (&self.legs[0].link.device, &self.legs[0].stream);
        let is_tagged = matches!(frame.get(12..14), Some(&[high, low]) if VLAN_TAGS.contains(&u16::from_be_bytes([high, low])));
        let (len, least) = (frame.len(), stream.queue().min_frame_len());
        let needed = len.saturating_sub(HEADER_LEN + usize::from(is_tagged) * TAG_LEN);
        let (name, mtu) = (device.interface(), device.mtu());
        Err(Error::invalid(if len < least {
            format!("a frame of {len} bytes is shorter than the {least} that {name} needs; pad it")
        } else if len > u16::MAX.into() {
            format!("a frame of {len} bytes is too long for any link")
        } else if needed > mtu {
            format!(
                "a frame of {len} bytes does not fit {name}'s MTU of {mtu}; raise it with `sudo ip \
                 link set {name} mtu {needed}`"
            )
        } else {
            return Ok(());
        }))
    }

    /// The lengths of the packets in these bytes, for a sender that [keeps headers](Self::keeps_headers).
    #[doc(hidden)]
    pub fn lengths_in(&self, bytes: &[u8]) -> Result<Vec<usize>> {
        if !self.writer.reads_payloads() {
            return Ok(bytes.chunks(self.payload_len()).map(<[u8]>::len).collect());
        }
        let mut lengths = Vec::new();
        (self.writer).measure_all((bytes, 0), |(len, _), count| {
            lengths.extend(iter::repeat_n(len, count))
        })?;
        Ok(lengths)
    }
}

fn check_count<T>(name: &str, each: &[T], lengths: &[usize]) -> Result<()> {
    match each.len() == lengths.len() {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "there are {} {name} for {} packets; give one for each",
            each.len(),
            lengths.len()
        ))),
    }
}
