//! The layout that each stream of a capture seems to have, for a command that was given none.

use anyhow::Result;
use clap::Parser;
use rawlane::{Address, Capture, Endpoints, Format, Layout};
use rawlane_options::ReceiveArgs;

use super::guess::{Guess, Key, guess};
use super::survey::{Stream, Survey};
use super::{legs, signatures, together};
use crate::signals::Stop;
use crate::text::quoted;

/// So much is enough to find a counter, and quick to search.
const SAMPLE: usize = 1 << 20;
const MOST_PACKETS: usize = 1 << 20;
const MOST_STREAMS: usize = 256;

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Words {
    #[command(flatten)]
    receive: ReceiveArgs,
}

/// The addresses that carry one count, as legs do and a range may, and the layout that was found.
pub struct Counted {
    pub addresses: Vec<Address>,
    /// With its options, as they would be typed.
    pub layout: Option<(Layout, String)>,
}

/// The busiest first. Of the `chosen` addresses, which are one stream, only one is searched.
pub fn layouts(
    capture: &mut Capture,
    chosen: Option<&Endpoints>,
    stop: &Stop,
) -> Result<Vec<Counted>> {
    let mut left = 0..MOST_PACKETS;
    let survey = Survey::new(capture, None, SAMPLE, || {
        !stop.is_requested() && left.next().is_some()
    });
    let mut streams = survey.streams;
    streams.retain(|stream| {
        let is_chosen = |all: &Endpoints| {
            (stream.senders.iter()).any(|&sender| all.takes(sender, stream.destination))
        };
        !stream.sample.is_empty() && chosen.is_none_or(is_chosen)
    });
    streams.truncate(chosen.map_or(MOST_STREAMS, |_| 1));

    let mut found: Vec<Counted> = Vec::new();
    let ranges = together::neighbours(&streams);
    for range in ranges.iter().take_while(|_| !stop.is_requested()) {
        if let Some(guess) = range.guess()? {
            found.push(Counted {
                addresses: range.streams.iter().map(|one| one.destination).collect(),
                layout: layout_of(&guess.options)?,
            });
        }
    }
    let place = |found: &[Counted], stream: &Stream| {
        (found.iter()).position(|one| one.addresses.contains(&stream.destination))
    };
    let with_partners = streams.iter().zip(legs::partners(&streams));
    for (stream, partner) in with_partners.take_while(|_| !stop.is_requested()) {
        let other_leg = partner.and_then(|partner| place(&found, &streams[partner]));
        match (place(&found, stream), other_leg) {
            (Some(own), Some(other)) if own != other => {
                let addresses = found.remove(own.max(other)).addresses;
                found[own.min(other)].addresses.extend(addresses);
            }
            (Some(_), _) => {}
            (None, Some(other)) => found[other].addresses.push(stream.destination),
            (None, None) => found.push(Counted {
                addresses: vec![stream.destination],
                layout: layout_of(&options_for(stream)?)?,
            }),
        }
    }
    Ok(found)
}

/// A key that restarts may be no count at all, and a loop would then spoil what it is. A format's
/// own counters are safe to move on, even where its sources are not understood.
fn options_for(stream: &Stream) -> Result<Vec<String>> {
    let recognised = signatures::formats(&stream.sample).first().copied();
    // SPEAD's mark is beyond doubt, and its fields have no fixed offsets.
    let has_items = recognised.is_some_and(Format::has_items);
    let found = guess(stream.destination, &stream.sample)?;
    let format = match found.filter(|guess| !has_items || matches!(guess.key, Key::Preset(_))) {
        Some(Guess { trial, options, .. }) if trial.report.restarts == 0 => return Ok(options),
        Some(guess) => match guess.key {
            Key::Preset(format) => Some(format),
            Key::Counter(_) => None,
        },
        None => recognised,
    };
    Ok(format.map_or_else(Vec::new, |format| {
        vec!["--format".into(), format.to_string()]
    }))
}

fn layout_of(options: &[String]) -> Result<Option<(Layout, String)>> {
    let layout = Words::try_parse_from(options)?
        .receive
        .layout
        .for_receiving();
    let words = Vec::from_iter(options.iter().map(|word| quoted(word.as_ref())));
    Ok(layout.ok().map(|layout| (layout, words.join(" "))))
}
