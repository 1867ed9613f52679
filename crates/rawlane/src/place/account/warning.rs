//! What a user is told about packets that were not placed. The text carries no running count, so
//! it stays the same from one report to the next.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Warning {
    Runt { len: usize, needed: usize },
    Oversize { len: usize, expected: usize },
    Padded { len: usize, expected: usize },
    PaddedForPattern { len: usize, expected: usize },
    LongerThanSlot { len: usize, slot_len: usize },
    PartOfTurn { len: usize },
    MayBePadding,
    WrongLength { len: usize, stated: usize },
    PastFrame { part: u64, parts: usize },
    PastSecond { frame: u64, rate: u64 },
    HeadlessHeap,
    PartOfHeap,
    NoItem { id: u64 },
    MarkedInvalid,
    Unsupported(&'static str),
    Overlaps,
    OtherKind,
    TicksJump,
    LongerThanMtu,
    BadChecksum,
    BadHeaders,
    Fragment,
    OtherDestination,
    OtherProtocol,
    OtherSource { id: u64 },
    NewSource { id: u64 },
    OtherSession,
    NothingMatched,
    OnlyControl,
    ControlWithData,
    Differs,
    OtherLeg,
    SizesVary { len: usize, expected: usize },
    TooManySegments,
    StepLearned { step: u64 },
    RateGuessed { used: u64 },
    FirstRate { frames: u64 },
    SpanTooShort { inner: u64, span: u64 },
    TimeJumps,
    SecondGuessed,
    MayHaveWrapped { period: u64 },
    MayBeOutage { period: u64 },
    MayBeStray,
    GivenUpForStray,
    EndsEarlier { is_frame: bool },
    SourcesApart,
    MayHaveJoined,
    NoPicture,
    NotFilled,
    PartOfFrame,
    CutPicture,
    OddPicture,
    UnknownPicture,
    UnknownFrame,
    UnknownPadding,
    Late,
    Stray,
    Overrun,
    Unfilled { first_key: u64, len: u64 },
    PastStart { first_key: u64 },
    BeforeStop { keys: u64 },
    TooManyGaps { listed: usize },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Runt { len, needed } => write!(
                f,
                "a packet of {len} bytes is malformed, as its header and key need {needed}; if \
                 many are, check --header-len and --seq"
            ),
            Self::Oversize { len, expected } => write!(
                f,
                "a payload of {len} bytes is malformed, as --payload-len is {expected}; to keep \
                 payloads of any length, leave that out"
            ),
            Self::PaddedForPattern { len, expected } => write!(
                f,
                "a payload of {len} bytes is padded to {expected}, so that the rows of --pattern \
                 have one size; to join payloads as they are, leave that out"
            ),
            Self::LongerThanSlot { len, slot_len } => write!(
                f,
                "a payload of {len} bytes is longer than its slot, so its block's array has only the \
                 first {slot_len}; take that packet by itself, have the block write its bytes, or \
                 give the longest size with --payload-len"
            ),
            Self::PartOfTurn { len } => write!(
                f,
                "a payload of {len} bytes is padded, as it ends within a turn of --pattern; if all \
                 are that long, give pieces that add up to {len} or to a divisor of it"
            ),
            Self::Padded { len, expected } => write!(
                f,
                "a payload of {len} bytes is padded to the {expected} of --payload-len; to join \
                 payloads as they are, leave that out"
            ),
            Self::MayBePadding => f.write_str(
                "a frame of Ethernet's least size ends in zeros, which are written although they \
                 may be padding; if all payloads are that short, give --payload-len",
            ),
            Self::SizesVary { len, expected } => write!(
                f,
                "a payload of {len} bytes is written as it came, so it moves all later sources and \
                 frames; to keep each in its place, give --payload-len {expected}"
            ),
            Self::OtherLeg => f.write_str(
                "a backup leg carries other data than the main one, and is foreign from now on; \
                 check --backup",
            ),
            Self::TooManySegments => f.write_str("the later segments are too many to be listed"),
            Self::WrongLength { len, stated } => write!(
                f,
                "a packet of {len} bytes is malformed, as its header says that it has {stated}; if \
                 many are, check --format"
            ),
            Self::PastFrame { part, parts } => write!(
                f,
                "a frame of {} packets or more is cut off, and the rest are malformed, as the first \
                 frames had {parts}; give the most with --packets-per-frame",
                part.saturating_add(1)
            ),
            Self::PastSecond { frame, rate } => write!(
                f,
                "frame {frame} of a second is malformed, as the seconds so far had {rate}; if many \
                 are, give --frame-rate"
            ),
            Self::SecondGuessed => f.write_str(
                "the timestamps count samples, and nothing confirms how many a second has, so loss \
                 at the end of the first second may be counted too low",
            ),
            Self::HeadlessHeap => f.write_str(
                "the packets of a heap of an unusual size are malformed, as its first one, which \
                 tells data from descriptors, is lost",
            ),
            Self::PartOfHeap => f.write_str(
                "some packets of a heap of an unusual size are malformed, as their data shares a \
                 slot with that of a lost one",
            ),
            Self::NoItem { id } => write!(
                f,
                "a packet is malformed, as it lacks the immediate item {id:#x}, and no first packet \
                 of its heap has come with it; if many are, check the item's id"
            ),
            Self::MarkedInvalid => f.write_str(
                "a frame that its sender marks as invalid is malformed, and its key is lost; to write \
                 such frames with their marks, give --keep-headers",
            ),
            Self::Unsupported(text) => f.write_str(text),
            Self::Overlaps => f.write_str(
                "a packet that repeats some messages and adds others is malformed, as --count does \
                 not show where they end; to write it whole, give --keep-headers",
            ),
            Self::OtherKind => f.write_str(
                "extension data is foreign, as it is counted apart from the signal data; to take it \
                 instead, give --match '0:u8&0x20=1'",
            ),
            Self::TicksJump => f.write_str(
                "the timestamps skip samples where the count goes on, as after a radio's overflow, \
                 and those count as lost; to join timed bursts instead, \
                 give --seq 4:u16le",
            ),
            Self::OtherSession => f.write_str(
                "a packet of another session is foreign, as the stream's own went on after it",
            ),
            Self::NothingMatched => {
                f.write_str("no data packet has the values that --match asks for; check them")
            }
            Self::OnlyControl => f.write_str(
                "the stream has only control packets and no data; check --format and the port",
            ),
            Self::ControlWithData => f.write_str(
                "some control packets hold values, as a heap of immediate items alone does; they \
                 have no place in the output, and count as unplaced",
            ),
            Self::Differs => f.write_str(
                "a duplicate is not written, though its key has other bytes; if several senders share \
                 the counter, tell them apart with --source",
            ),
            Self::StepLearned { step } => write!(
                f,
                "the number of each heap or frame rises by {step}, which is taken as its step; if \
                 those between are lost, give --seq-step 1"
            ),
            Self::RateGuessed { used } => write!(
                f,
                "the first second was taken to have {used} frames, which the packets do not bear \
                 out, so its loss may be miscounted; give --frame-rate"
            ),
            Self::FirstRate { frames } => write!(
                f,
                "the first second ends after {frames} frames and the next has more, which is taken \
                 as a change of rate; if the rest were lost, give --frame-rate"
            ),
            Self::SpanTooShort { inner, span } => write!(
                f,
                "the inner counter reaches {inner}, but each outer value is to span only {span} \
                 packets, so keys collide; correct --frame-rate or the N of --seq-outer"
            ),
            Self::TimeJumps => f.write_str(
                "the timestamps jump by more packets than the packet count does, and those count \
                 as lost; if the sender paused or changed its rate, give --seq '1:u8&0x0f'",
            ),
            Self::LongerThanMtu => f.write_str(
                "a frame longer than the interface's MTU is malformed; raise the MTU, then start \
                 the receiver again",
            ),
            Self::BadChecksum => f.write_str(
                "a packet with a wrong IP or UDP checksum is malformed; check the sender and the \
                 link",
            ),
            Self::BadHeaders => f.write_str(
                "a packet whose IP or UDP header does not match its length is malformed; check the \
                 sender",
            ),
            Self::Fragment => f.write_str(
                "an IP fragment is malformed, as the card does not reassemble them; raise the MTU \
                 along the path, or send smaller packets",
            ),
            Self::OtherDestination => {
                f.write_str("a frame that is not UDP to the stream's address and port is foreign")
            }
            Self::OtherProtocol => f.write_str(
                "a packet that is not of the stream's format is foreign; if many are, check \
                 --format",
            ),
            Self::OtherSource { id } => write!(
                f,
                "a packet from another source ({:#010x}) is foreign, as is another payload type with \
                 a count of its own; to pick one sender, receive from udp://SENDER@GROUP:PORT",
                id as u32
            ),
            Self::NewSource { id } => write!(
                f,
                "another source ({:#010x}) took over from the stream's, which counts as a \
                 restart; to pick one sender, receive from udp://SENDER@GROUP:PORT",
                id as u32
            ),
            Self::PartOfFrame => f.write_str(
                "the stream starts or ends within a frame, whose other part is filled and does not \
                 count as lost",
            ),
            Self::CutPicture => f.write_str(
                "a picture lacks a part though no sequence number is missing; that part is filled \
                 and does not count as lost",
            ),
            Self::OddPicture => f.write_str(
                "a picture of another size than its segment's is written as it came, so it is \
                 uncertain where the segment's later pictures start",
            ),
            Self::UnknownPicture => f.write_str(
                "the fill of a gap is uncertain, as the packets after it are of another picture \
                 size and do not show which",
            ),
            Self::UnknownPadding => f.write_str(
                "the last image before a change of size is uncertain, as the leader that tells its \
                 pixels from its padding is lost",
            ),
            Self::UnknownFrame => f.write_str(
                "the loss and its fill are uncertain, as frames differ in size, and one has lost its \
                 end and every packet that states its size",
            ),
            Self::MayHaveWrapped { period } => write!(
                f,
                "the loss is uncertain, as the counter comes round after {period} keys, and nothing \
                 shows how often it did in a gap or a pause"
            ),
            Self::MayBeOutage { period } => write!(
                f,
                "a restart is uncertain, as the counter comes round after {period} keys, so a loss of \
                 more than half of those would look the same"
            ),
            Self::MayBeStray => write!(
                f,
                "the last gap is uncertain, as only the feed's last packet shows it, and that may be a stray"
            ),
            Self::GivenUpForStray => f.write_str(
                "a gap was given up for one packet that has proved a stray; its keys count as lost, \
                 but those that came later begin the next segment",
            ),
            Self::EndsEarlier { is_frame } => write!(
                f,
                "several {} in a row end at the same earlier packet, which is taken as their new \
                 size; if the rest were lost, give {}",
                if is_frame { "frames" } else { "seconds" },
                if is_frame { "--packets-per-frame" } else { "--frame-rate" },
            ),
            Self::SourcesApart => f.write_str(
                "the sources begin at different keys, and the fill before a source's first packet \
                 does not count as lost; to have it counted, list them with --sources",
            ),
            Self::MayHaveJoined => f.write_str(
                "a source's first few keys count as lost, which is uncertain, as it may have joined \
                 after them",
            ),
            Self::NoPicture => f.write_str(
                "the first packets do not show the picture's size, so it is uncertain where frames \
                 start in the output; they may be too few, cut by a snap length, or have no marker",
            ),
            Self::NotFilled => f.write_str(
                "lost packets are not filled, because the first payloads differ in size; to keep \
                 later data in its place, give --payload-len",
            ),
            Self::Late => f.write_str(
                "a packet came after its key had been given up; to wait longer, raise --window, \
                 and for a live stream --latency or --flush-after",
            ),
            Self::Stray => f.write_str(
                "a packet far from the stream's count is stray, and is not written; if packets can \
                 be that far out of order, raise --window",
            ),
            Self::Overrun => f.write_str(
                "packets were discarded as overrun, because the consumer held all the blocks; use \
                 a faster disk or consumer, or raise --memory",
            ),
            Self::Unfilled { first_key, len } => write!(
                f,
                "the gap of {len} packets at key {first_key} is larger than --max-fill; such gaps \
                 are listed but not filled"
            ),
            Self::PastStart { first_key } => write!(
                f,
                "the stream was already past the start of the scan, and is taken from key {first_key} on"
            ),
            Self::BeforeStop { keys } => write!(
                f,
                "the stream has ended before the stop of the scan, whose last {keys} keys are missing"
            ),
            Self::TooManyGaps { listed } => write!(
                f,
                "only the first {listed} gaps are listed; `lost` counts them all"
            ),
        }
    }
}
