//! All that the rest of the library knows of a format. Each file in `presets/` fills one in.

use std::ops::Range;

use super::counter::Counts;
use super::dialect::Dialect;
use super::field::Field;
use super::outline::Outline;
use super::reading::{Prefix, Reading, Reject};
use super::signal::Describe;
use super::spacing::Places;
use super::time::Time;
use super::writer::Writing;

/// A function of a datagram's start, which fails where that is too short.
pub(crate) type Probe<T> = fn(Prefix<'_>) -> Result<T, Reject>;

#[derive(Debug)]
pub(crate) struct Preset {
    /// On the command line.
    pub name: &'static str,
    /// Where it is also sent as raw Ethernet.
    pub ether_type: Option<u16>,
    pub keying: Keying,
    /// Of the simplest header.
    pub header_len: usize,
    /// Whether a block keeps just that much of every header.
    pub keeps_one_header_len: bool,
    /// How many numbers of [`Reading::stream`] tell its sources apart.
    pub stream_parts: usize,
    /// Whether each of those may count from a number of its own.
    pub counts_apart: bool,
    /// Whether `read` needs the device's bus width.
    pub has_bus_width: bool,
    /// Whether a plain counter has a timestamp beside it: the minor counter, where `count` is 1.
    pub has_ticks: bool,
    pub read: fn(Prefix<'_>, &Dialect) -> Result<Reading, Reject>,
    pub control_has_data: ControlHasData,
    pub learn: Option<Learn>,
    /// Lists the bits that `read` has used of a data packet. `None` if packets like this one have
    /// to be read one by one.
    pub outline: fn(Prefix<'_>, &Reading, &mut Outline) -> Option<()>,
    /// Lists the counters and timestamps of a packet of any kind, for playing a capture in a loop.
    pub counts: fn(Prefix<'_>) -> Option<Counts>,
    pub signature: Signature,
    /// What the maker's own receiver writes for a lost packet, if that is not zeros.
    pub usual_fill: Option<u8>,
    pub frames: Frames,
    /// The frames in a second, where a frame states them.
    pub stated_rate: fn(&[u8]) -> Option<u64>,
    pub timestamps: Option<Timestamps>,
    pub sessions: Option<Sessions>,
    /// The header's byte, and its bits, that mark a packet as sent again.
    pub resent_mark: Option<(usize, u8)>,
    pub places: Option<Places>,
    /// Where the key counts messages: what follows the first so many of a payload.
    pub skip_messages: Option<SkipMessages>,
    /// The number of the first message in each of a feed's sessions.
    pub first_message: Option<u64>,
    pub stamper: Option<Stamper>,
    /// Where a header has the fields that users may ask for.
    pub fields: fn(Prefix<'_>) -> Option<Named>,
    /// Reads the stream's own clock from a data packet's header.
    pub time: Option<fn(Prefix<'_>) -> Option<Time>>,
    /// Where the stream has context packets.
    pub describe: Option<Describe>,
    pub writing: Writing,
}

pub(crate) type Named = Vec<(&'static str, Field)>;

/// Settles the dialect, from the first packets that could be read without it.
pub(crate) type Learn = fn(&[Prefix<'_>], &mut Dialect);

/// Whether a control packet holds values of the sender's own. The function tells whether the layout
/// reads some of these bytes, which then only say whose packet it is.
pub(crate) type ControlHasData = fn(Prefix<'_>, &dyn Fn(Range<usize>) -> bool) -> bool;

pub(crate) type SkipMessages = fn(&[u8], u64) -> Option<&[u8]>;

impl Preset {
    /// A header that means nothing by itself. A layout that is spelled out has this preset, and the
    /// others take from it what they leave out.
    pub(super) const NONE: Self = Self {
        name: "",
        ether_type: None,
        keying: Keying::Arrival,
        header_len: 0,
        keeps_one_header_len: false,
        stream_parts: 0,
        counts_apart: false,
        has_bus_width: false,
        has_ticks: false,
        control_has_data: |_, _| false,
        learn: None,
        read: |prefix, _| Ok(Reading::new(prefix, 0, 0)),
        outline: |_, _, outline| {
            outline.allows_any_len = true;
            Some(())
        },
        counts: |_| None,
        signature: Signature {
            rank: 0,
            fits: |_| Ok(false),
            counter: None,
        },
        usual_fill: None,
        frames: Frames::WHOLE,
        stated_rate: |_| None,
        timestamps: None,
        sessions: None,
        resent_mark: None,
        places: None,
        skip_messages: None,
        first_message: None,
        stamper: None,
        fields: |_| None,
        time: None,
        describe: None,
        writing: Writing::NONE,
    };
}

/// How counters become keys. `max` is the highest value of the major counter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keying {
    /// The major counter is the key.
    Plain { max: u64 },
    /// It rises by a step.
    Stepped { max: u64 },
    /// It has 32 bits, unless the sender leaves the high half at 0.
    Halves,
    /// The minor counter starts again at each of its values.
    Nested { max: u64 },
    /// It numbers frames, which are delivered whole, and the minor one their packets.
    Framed { max: u64 },
    /// It counts seconds, and the minor one their fraction.
    Timed,
    /// There is none, and packets are numbered as they come.
    Arrival,
}

/// How a format shows itself among unknown packets.
#[derive(Debug)]
pub(crate) struct Signature {
    /// The lower, the less likely that other packets fit by chance.
    pub rank: u8,
    pub fits: Probe<bool>,
    /// Where few bits are fixed: a source's id, and a number that has to count as well.
    pub counter: Option<Probe<(u64, u64)>>,
}

#[derive(Debug)]
pub(crate) struct Frames {
    /// What the format's users call one.
    pub noun: &'static str,
    /// The highest frame number, if this packet shows that it has fewer than 64 bits.
    pub highest: fn(Prefix<'_>) -> Option<u64>,
    /// Where frames are heaps, whose packets give a byte offset in place of a number.
    pub heap_data: Option<HeapData>,
    pub find_item: Option<FindItem>,
    /// What a packet without data says of the sender's run.
    pub mark: fn(Prefix<'_>) -> Option<Mark>,
    /// Whether a receiver may be sent only every so many frames.
    pub may_step: bool,
    /// Whether a sender may leave out the same first packets of every frame.
    pub may_start_late: bool,
}

impl Frames {
    /// Every frame is sent, from its packet 0.
    pub(super) const WHOLE: Self = Self {
        noun: "frame",
        highest: |_| None,
        heap_data: None,
        find_item: None,
        mark: |_| None,
        may_step: false,
        may_start_late: false,
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    Start,
    Stop,
}

/// Where a packet has the value of the immediate item with this id.
pub(crate) type FindItem = fn(Prefix<'_>, u64) -> Option<Field>;

/// Which bytes of a heap of this size are data, by its first packet.
pub(crate) type HeapData = fn(Prefix<'_>, u64) -> Vec<Range<u64>>;

#[derive(Debug)]
pub(crate) struct Timestamps {
    /// `None` where this packet's timestamp cannot order packets.
    pub fraction: fn(Prefix<'_>) -> Option<Fraction>,
    /// Whether they number the packets even where the packet count disagrees.
    pub overrule_count: bool,
}

/// What a timestamp's fraction of a second counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fraction {
    Picoseconds,
    /// Samples or ticks, which may start again each second.
    Ticks,
}

/// For a format whose senders choose their session at random, and so may differ between legs.
#[derive(Debug)]
pub(crate) struct Sessions {
    /// The session under which this one's packets are sent again.
    pub resent_as: fn(u64) -> u64,
    /// The seven bits of a session that tell a sender's kinds of payload apart. Kinds may share a count.
    pub kind_bits: u64,
    /// A clock of 32 bits, which each session starts at random too.
    pub timestamp: Field,
}

/// Reads and writes the headers of a format whose files keep them. Each is a whole valid header.
#[derive(Debug)]
pub(crate) struct Stamper {
    /// Of such a file's name.
    pub ending: &'static str,
    /// The second, or period, and the frame within it.
    pub time: fn(&[u8]) -> (u64, u64),
    /// Whether the frame is marked as invalid, and has zeros for its time.
    pub lacks_time: fn(&[u8]) -> bool,
    /// Sets the time, and marks the frame as invalid.
    pub invalidate: fn(&mut [u8], (u64, u64)),
    /// Sets the leading numbers of the source.
    pub set_stream: fn(&mut [u8], &[u64]),
    /// Whether the key runs across the threads, which take turns, rather than being a time.
    pub threads_take_turns: bool,
}
