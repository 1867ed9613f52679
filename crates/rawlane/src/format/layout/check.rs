//! Refusing layouts that no stream can have.

use super::items::MAX_ITEMS;
use super::sources::{ID_WORDS, MAX_SOURCE_FIELDS, MOST_SOURCES};
use super::{Key, Layout, SourceField};
use crate::error::{Error, Result};
use crate::format::field::Field;
use crate::format::preset::Keying;
use crate::wire::MAX_DATAGRAM;

const MAX_SPAN: u64 = 1 << 32;

fn refuse_if(is_wrong: bool, message: impl FnOnce() -> String) -> Result<()> {
    match is_wrong {
        true => Err(Error::invalid(message())),
        false => Ok(()),
    }
}

impl Layout {
    pub(crate) fn check(&self) -> Result<()> {
        self.check_header()?;
        self.check_items()?;
        self.check_payload()?;
        self.check_pattern()?;
        self.check_key()?;
        self.check_feed()?;
        self.check_sources()
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = Field> {
        let key = match self.key {
            Key::Field(field) => Some(field),
            _ => None,
        };
        let counters = [key, self.outer, self.count].into_iter().flatten();
        counters.chain(self.conditions())
    }

    /// The fields that say whose a packet is.
    pub(super) fn conditions(&self) -> impl Iterator<Item = Field> {
        let sources = self.source_fields.iter().filter_map(|field| match field {
            SourceField::Field(field) => Some(*field),
            _ => None,
        });
        sources.chain(self.matches.iter().map(|&(field, _)| field))
    }

    pub(super) fn check_header(&self) -> Result<()> {
        let len = self.least_header_len().saturating_add(self.trailer_len);
        refuse_if(len >= MAX_DATAGRAM, || {
            let (what, flags) = match self.trailer_len {
                0 => ("a header", "--header-len"),
                _ => ("a header and trailer", "--header-len or --trailer-len"),
            };
            format!(
                "{what} of {len} bytes leaves no room for a payload, as a UDP datagram holds at \
                 most {MAX_DATAGRAM}; give a smaller {flags}"
            )
        })?;
        let Some(bits) = self.bus_width else {
            return Ok(());
        };
        let is_used = self.protocol().has_bus_width;
        refuse_if(!is_used || ![64, 128, 256, 512].contains(&bits), || {
            "--bus-width is for --format chdr, and is 64, 128, 256 or 512".into()
        })
    }

    fn check_items(&self) -> Result<()> {
        let items = self.item_ids().count();
        refuse_if(
            items > 0 && self.protocol().frames.find_item.is_none(),
            || {
                "only SPEAD has items; give --format spead, or write the field as OFFSET:TYPE"
                    .into()
            },
        )?;
        refuse_if(items > MAX_ITEMS, || {
            format!("at most {MAX_ITEMS} fields can be items; give fewer --match")
        })
    }

    fn check_payload(&self) -> Result<()> {
        let Some(len) = self.payload_len else {
            return Ok(());
        };
        let around = self.least_header_len() + self.trailer_len;
        let most = MAX_DATAGRAM - around;
        refuse_if(len == 0 || len > most, || {
            format!(
                "a payload cannot be {len} bytes long; behind this header --payload-len is from 1 \
                 to {most}"
            )
        })?;
        let outside = self.fields().find(|field| field.end() > around + len);
        if let Some(field) = outside.filter(|_| self.fixed_header_len().is_some()) {
            return Err(Error::invalid(format!(
                "the field {field} ends past the {} bytes of header and payload; correct --seq or \
                 that field's option, --header-len or --payload-len",
                around + len
            )));
        }
        Ok(())
    }

    fn check_pattern(&self) -> Result<()> {
        let Some(pattern) = &self.pattern else {
            return Ok(());
        };
        let (own, most) = (
            pattern.len(),
            MAX_DATAGRAM - self.least_header_len() - self.trailer_len,
        );
        refuse_if(own == 0 || own > most, || {
            format!(
                "a payload cannot have the {own} bytes of --pattern; behind this header, give pieces \
                 that add up to between 1 and {most}"
            )
        })?;
        if let Some(len) = self.payload_len.filter(|len| !len.is_multiple_of(own)) {
            return Err(Error::invalid(format!(
                "--pattern takes {own} bytes, and a payload of {len} is no multiple of that; give \
                 pieces that add up to {len} or to a divisor of it, or correct --payload-len"
            )));
        }
        refuse_if(self.keeps_headers, || {
            "--pattern deals out payloads without their headers; leave out --keep-headers".into()
        })?;
        refuse_if(self.counts_messages(), || {
            "a feed of messages has no payloads of one size to deal out; leave out --pattern".into()
        })
    }

    fn check_key(&self) -> Result<()> {
        if let Key::Function(_, bits) = self.key {
            refuse_if(!(1..=64).contains(&bits), || {
                format!("a key cannot have {bits} bits; give from 1 to 64")
            })?;
        }
        let own = self.protocol().keying;
        let has_two_levels = matches!(own, Keying::Nested { .. } | Keying::Framed { .. });
        let has_no_inner = matches!(self.key, Key::OfFormat | Key::Arrival) && !has_two_levels;
        refuse_if(self.outer.is_some() && has_no_inner, || {
            "--seq-outer needs --seq, the counter that starts again at each of its values".into()
        })?;
        if let Some(span) = self.span {
            refuse_if(!(1..=MAX_SPAN).contains(&span), || {
                format!(
                    "{span} packets to a frame or a second cannot be; give from 1 to {MAX_SPAN}"
                )
            })?;
            let keying = self.keying();
            let is_used = matches!(keying, Keying::Nested { .. } | Keying::Framed { .. });
            refuse_if(!is_used && self.protocol().stamper.is_none(), || {
                "--packets-per-frame is for spead, sls and gvsp, and --frame-rate for vdif, vtp and \
                 codif; for another stream, give --seq-outer FIELD*N"
                    .into()
            })?;
        }
        let Some(step) = self.step else {
            return Ok(());
        };
        let most = match (self.keying(), &self.key) {
            (Keying::Plain { .. }, _) => 1,
            (Keying::Stepped { max } | Keying::Framed { max }, _) => max / 4,
            (Keying::Nested { .. }, Key::Field(inner)) => inner.max(),
            (Keying::Nested { .. } | Keying::Timed, _) => u64::MAX,
            (Keying::Halves | Keying::Arrival, _) => 1,
        };
        refuse_if(step == 0 || step > most.max(1), || {
            format!(
                "a step of {step} does not suit the key; give a --seq-step from 1 to {}, or a \
                 wider --seq",
                most.max(1)
            )
        })
    }

    fn check_feed(&self) -> Result<()> {
        let is_plain = matches!(self.keying(), Keying::Plain { .. }) && !self.has_sources();
        refuse_if(self.counts_messages() && !is_plain, || {
            "a key that counts messages goes with no --seq-step, --seq-outer or --source, and no \
             format that has those; to take one source, give --match"
                .into()
        })
    }

    fn check_sources(&self) -> Result<()> {
        for &(field, value) in &self.matches {
            refuse_if(value > field.max(), || {
                format!(
                    "no packet can match {field}={value}, as that field goes up to {}",
                    field.max()
                )
            })?;
        }
        let senders = self.source_fields.iter().filter(|field| field.is_sender());
        let is_too_long = self.source_fields.len() > MAX_SOURCE_FIELDS || senders.count() > 1;
        refuse_if(is_too_long, || {
            format!("give --source at most {MAX_SOURCE_FIELDS} times, and the sender only once")
        })?;
        let destinations =
            (self.source_fields.iter()).filter(|&&one| one == SourceField::Destination);
        let words: usize = self.source_fields.iter().map(SourceField::words).sum();
        refuse_if(destinations.count() > 1 || words > ID_WORDS, || {
            "give --source destination only once, with either the sender or fields beside it".into()
        })?;
        refuse_if(
            matches!(self.key, Key::Arrival) && self.has_sources(),
            || "sources need a key to be lined up by; give --seq or --format".into(),
        )?;
        refuse_if(!(1..=MOST_SOURCES).contains(&self.max_sources), || {
            format!("--max-sources is from 1 to {MOST_SOURCES}")
        })?;
        self.listed_sources().map(drop)
    }
}
