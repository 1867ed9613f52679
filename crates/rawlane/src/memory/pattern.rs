//! How a packet's bytes are dealt out to arrays.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use crate::error::{Error, Result};

/// What fits in the request that sets up an interleaved key, with room to spare.
pub(crate) const MAX_PIECES: usize = 48;
/// Of a list that spells its repeats out.
const MAX_LISTED: usize = 16_384;
const MAX_ROW_LEN: usize = u16::MAX as usize;

/// How to deal each packet's bytes out to arrays: each polarisation to its own, say.
///
/// Every packet gives each array one row. A block receiver repeats a pattern that is shorter than
/// the payload, and each such *turn* goes on in the row where the last one ended.
///
/// As text it is `ARRAY:LEN[@OFFSET]` for each piece, separated by commas.
///
/// ```
/// use rawlane::Pattern;
///
/// // X and Y take turns, 64 bytes at a time.
/// assert_eq!(Pattern::new([(0, 64), (1, 64)])?, "0:64,1:64".parse()?);
/// // The halves change places.
/// let swapped = Pattern::with_offsets([(0, 512, 512), (0, 512, 0)])?;
/// assert_eq!(swapped, "0:512@512,0:512@0".parse()?);
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pattern {
    pieces: Arc<[Piece]>,
    row_lens: Arc<[usize]>,
    /// The bytes of the pattern that the user gave, of which this may be several turns.
    turn_len: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Piece {
    pub array: usize,
    /// In the row.
    pub offset: usize,
    pub len: usize,
}

/// The pieces from the first of these to the pattern's end are these again and again, and together
/// they fill their arrays' rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Repetition {
    pub pieces: Range<usize>,
    pub times: usize,
}

fn refusal(cause: impl fmt::Display) -> Error {
    Error::invalid(format!("this is no pattern: {cause}"))
}

impl Pattern {
    /// From each piece's array and length, in the order of the packet. A piece follows the last one
    /// of its array.
    ///
    /// Arrays are numbered from 0 with none left out, and a row has at most 65,535 bytes. There are at
    /// most 48 pieces, not counting repeats. The default pattern has none.
    pub fn new(pieces: impl IntoIterator<Item = (usize, usize)>) -> Result<Self> {
        Self::of(pieces.into_iter().map(|(array, len)| (array, len, None)))
    }

    /// As [`new`](Self::new), with each piece's offset in its array's row as the third number. The
    /// pieces of an array have to fill its row exactly.
    pub fn with_offsets(pieces: impl IntoIterator<Item = (usize, usize, usize)>) -> Result<Self> {
        Self::of((pieces.into_iter()).map(|(array, len, offset)| (array, len, Some(offset))))
    }

    fn of(pieces: impl Iterator<Item = (usize, usize, Option<usize>)>) -> Result<Self> {
        let too_many = || {
            refusal(format_args!(
                "a card takes {MAX_PIECES} pieces and arrays, not counting repeats; join \
                 neighbouring pieces, or give only the part that repeats"
            ))
        };
        let (mut list, mut ends) = (Vec::new(), Vec::new());
        for (array, len, offset) in pieces {
            if list.len() == MAX_LISTED || array >= MAX_PIECES {
                return Err(too_many());
            }
            ends.resize(ends.len().max(array + 1), 0);
            let offset = offset.unwrap_or(ends[array]);
            if len == 0 || offset.saturating_add(len) > MAX_ROW_LEN {
                return Err(refusal(format_args!(
                    "a piece of {len} bytes at {offset} does not fit array {array}; a card counts \
                     in 16 bits, so give pieces and rows from 1 to 65,535 bytes"
                )));
            }
            ends[array] = offset + len;
            list.push(Piece { array, offset, len });
        }
        let row_lens = (0..ends.len()).map(|array| row_len(&list, array));
        let row_lens: Arc<[usize]> = row_lens.collect::<Result<_>>()?;
        let pattern = Self {
            pieces: list.into(),
            turn_len: row_lens.iter().sum(),
            row_lens,
        };
        match pattern.piece_count() <= MAX_PIECES || pattern.repetition().is_some() {
            true => Ok(pattern),
            false => Err(too_many()),
        }
    }

    /// One piece.
    pub(crate) fn whole(len: usize) -> Self {
        let (array, offset) = (0, 0);
        Self {
            pieces: [Piece { array, offset, len }].into(),
            row_lens: [len].into(),
            turn_len: 1,
        }
    }

    /// As many turns of it as take `len` bytes, which are [whole turns](Self::whole_turns).
    pub(crate) fn repeated_to(&self, len: usize) -> Self {
        if self.piece_count() == 1 {
            return Self::whole(len);
        }
        let turns = len / self.len();
        let in_turn = |turn: usize| {
            self.pieces.iter().map(move |piece| Piece {
                offset: turn * self.row_lens[piece.array] + piece.offset,
                ..*piece
            })
        };
        Self {
            pieces: (0..turns).flat_map(in_turn).collect(),
            row_lens: self.row_lens.iter().map(|len| turns * len).collect(),
            turn_len: self.turn_len,
        }
    }

    /// The number of arrays.
    pub fn arrays(&self) -> usize {
        self.row_lens.len()
    }

    /// The bytes that it gives each array.
    pub fn row_lens(&self) -> &[usize] {
        &self.row_lens
    }

    /// The bytes that it takes of a packet.
    #[allow(clippy::len_without_is_empty, reason = "`arrays` tells that")]
    pub fn len(&self) -> usize {
        self.row_lens.iter().sum()
    }

    /// Puts dealt bytes back in the order of the packets. `into` is whole turns of the pattern, and
    /// each of the `arrays` has its bytes of just as many.
    pub fn gather(&self, arrays: &[&[u8]], into: &mut [u8]) -> Result<()> {
        let len = self.gathered_len(arrays)?;
        if len != into.len() {
            return Err(Error::invalid(format!(
                "the arrays make {len} bytes, and not {}; give room for just as many",
                into.len()
            )));
        }
        for (turn, mut rest) in into.chunks_mut(self.len().max(1)).enumerate() {
            for piece in self.pieces.iter() {
                let start = turn * self.row_lens[piece.array] + piece.offset;
                let own;
                (own, rest) = rest.split_at_mut(piece.len);
                own.copy_from_slice(&arrays[piece.array][start..][..piece.len]);
            }
        }
        Ok(())
    }

    pub(crate) fn gathered_len(&self, arrays: &[&[u8]]) -> Result<usize> {
        let lens = arrays.iter().map(|array| array.len() as u64);
        Ok(self.turns_in(lens)? as usize * self.len())
    }

    /// How many turns of it arrays of these lengths hold. It refuses any that end elsewhere.
    #[doc(hidden)]
    pub fn turns_in(&self, lens: impl ExactSizeIterator<Item = u64>) -> Result<u64> {
        if lens.len() != self.arrays() {
            return Err(Error::invalid(format!(
                "--pattern has {} arrays, and not {}; give the bytes of each",
                self.arrays(),
                lens.len()
            )));
        }
        let mut first = None;
        for (array, (len, &row_len)) in lens.zip(self.row_lens.iter()).enumerate() {
            let turns = *first.get_or_insert(len / row_len as u64);
            let due = turns.saturating_mul(row_len as u64);
            if len != due {
                return Err(Error::invalid(format!(
                    "array {array} has {len} bytes, where {turns} turns of --pattern take {due}; \
                     give every array the same number of whole turns, or correct --pattern"
                )));
            }
        }
        Ok(first.unwrap_or(0))
    }

    /// The least length from `len` on at which a turn ends.
    pub(crate) fn whole_turns(&self, len: usize) -> usize {
        len.next_multiple_of(self.turn_len)
    }

    /// What an array gets of a packet's first `len` bytes, if the last turn is completed.
    pub(crate) fn share_of(&self, array: usize, len: usize) -> usize {
        len.div_ceil(self.turn_len) * (self.row_lens[array] / self.turns())
    }

    /// Whether it deals a payload out as `turn` does.
    pub(crate) fn is_repeat_of(&self, turn: &Self) -> bool {
        let len = self.len();
        len.is_multiple_of(turn.len()) && turn.repeated_to(len).pieces == self.pieces
    }

    pub(crate) fn turns(&self) -> usize {
        self.len() / self.turn_len
    }

    /// Deals the first turn's worth of `bytes` out to one array's `row`, and leaves what they lack.
    pub(crate) fn deal_turn(&self, mut bytes: &[u8], array: usize, row: &mut [u8]) {
        for piece in self.first_turn() {
            let own;
            (own, bytes) = bytes.split_at(piece.len.min(bytes.len()));
            if piece.array == array {
                row[piece.offset..][..own.len()].copy_from_slice(own);
            }
        }
    }

    fn first_turn(&self) -> &[Piece] {
        &self.pieces[..self.piece_count().div_ceil(self.turns())]
    }

    pub(crate) fn piece_count(&self) -> usize {
        self.pieces.len()
    }

    /// What [`with_offsets`](Self::with_offsets) makes one turn of it from.
    pub(crate) fn recipe(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        (self.first_turn().iter()).map(|piece| (piece.array, piece.len, piece.offset))
    }

    pub(super) fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// One that an interleaved key has room for, with the pieces before it.
    pub(super) fn repetition(&self) -> Option<Repetition> {
        let repeats = |first: usize, len: usize| {
            let rest = &self.pieces[first..];
            let times = rest.len() / len;
            let follows = |(piece, next): (&Piece, &Piece)| {
                (next.array, next.len) == (piece.array, piece.len)
                    && (next.offset.checked_sub(piece.offset))
                        .is_some_and(|step| step * times == self.row_lens[piece.array])
            };
            let is_regular = times > 1
                && rest.len().is_multiple_of(len)
                && rest.iter().zip(&rest[len..]).all(follows);
            let pieces = first..first + len;
            is_regular.then_some(Repetition { pieces, times })
        };
        (0..MAX_PIECES.min(self.piece_count()))
            .find_map(|first| (1..=MAX_PIECES).find_map(|len| repeats(first, len)))
    }
}

/// Refuses pieces that do not fill the array's row exactly.
fn row_len(pieces: &[Piece], array: usize) -> Result<usize> {
    let mut own = Vec::from_iter(pieces.iter().filter(|piece| piece.array == array));
    own.sort_by_key(|piece| piece.offset);
    let mut end = 0;
    for &Piece { offset, len, .. } in own {
        if offset != end {
            let fault = match offset < end {
                true => format!("overlaps another, which ends at {end}"),
                false => format!("leaves a hole of {} bytes before it", offset - end),
            };
            return Err(refusal(format_args!(
                "the piece {array}:{len}@{offset} {fault}; give it the offset {end}, so that the \
                 pieces of array {array} lie back to back from 0"
            )));
        }
        end += len;
    }
    match end {
        0 => Err(refusal(format_args!(
            "array {array} has no piece; number the arrays from 0 up"
        ))),
        _ => Ok(end),
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let piece = |text: &str| {
            let number = |text: &str| text.trim().parse().ok();
            let (array, rest) = text.split_once(':')?;
            Some(match rest.split_once('@') {
                Some((len, offset)) => (number(array)?, number(len)?, Some(number(offset)?)),
                None => (number(array)?, number(rest)?, None),
            })
        };
        let pieces = text.split(',').map(|text| {
            piece(text).ok_or_else(|| {
                refusal(format_args!(
                    "{text:?} is no piece; write ARRAY:LEN or ARRAY:LEN@OFFSET, in bytes and \
                     separated by commas, as in 0:64,1:64 or 0:512@512,0:512@0"
                ))
            })
        });
        Self::of(pieces.collect::<Result<Vec<_>>>()?.into_iter())
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ends = vec![0; self.arrays()];
        for (index, &Piece { array, offset, len }) in self.pieces.iter().enumerate() {
            write!(f, "{}{array}:{len}", if index > 0 { "," } else { "" })?;
            if std::mem::replace(&mut ends[array], offset + len) != offset {
                write!(f, "@{offset}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn what_a_card_would_cut_short_is_refused() {
        let refusal = |pieces: &[_]| Pattern::new(pieces.to_vec()).unwrap_err().to_string();
        assert!(refusal(&[(0, 65_536)]).contains("16 bits"));
        assert!(refusal(&[(0, 40_000), (1, 8), (0, 25_536)]).contains("16 bits"));
        assert!(refusal(&[(0, usize::MAX)]).contains("16 bits"));
        assert!(refusal(&[(0, 0)]).contains("from 1"));
        assert!(refusal(&[(0, 8), (2, 8)]).contains("array 1 has no piece"));
        assert!(refusal(&Vec::from_iter((1..50).map(|len| (0, len)))).contains("48 pieces"));
        assert!(refusal(&[(usize::MAX, 8)]).contains("48 pieces"));
        let widest = Pattern::new([(1, 40_000), (0, 8), (1, 25_535)]).unwrap();
        assert_eq!(widest.row_lens(), [8, 65_535]);
    }

    #[test]
    fn text_is_read_and_written_or_refused_with_the_fix() {
        for text in ["0:64,1:64", "0:512@512,0:512@0", "1:3@1,0:2,1:1@0"] {
            assert_eq!(parsed(text).to_string(), text);
        }
        assert_eq!(parsed(" 0 : 8 @ 0 , 0:8"), parsed("0:8,0:8@8"));
        for (text, words) in [
            (
                "0:512,0:512@256",
                "0:512@256 overlaps another, which ends at 512; give it the offset 512",
            ),
            ("0:8@0,0:8@0", "overlaps"),
            (
                "0:512@1024,0:512@0",
                "hole of 512 bytes before it; give it the offset 512",
            ),
            ("0:8,1:8@1", "give it the offset 0"),
            ("0:8@18446744073709551615", "16 bits"),
            ("", "write ARRAY:LEN"),
            ("0:8,", "\"\" is no piece"),
            ("0:8@", "is no piece"),
            ("x:8", "is no piece"),
            ("0:-8", "is no piece"),
        ] {
            let message = text.parse::<Pattern>().unwrap_err().to_string();
            assert!(message.contains(words), "{text}: {message}");
        }
    }

    #[test]
    fn repeats_are_found_only_where_they_run_on_from_row_to_row() {
        let found = |pattern: &Pattern| pattern.repetition().map(|all| (all.pieces, all.times));
        let turns = parsed("0:8@8,1:4,0:8@0").repeated_to(2000);
        assert_eq!(found(&turns), Some((0..3, 100)));
        let led_by = |array| {
            [(array, 42)]
                .into_iter()
                .chain([(0, 64), (1, 64)].repeat(32))
        };
        assert_eq!(found(&Pattern::new(led_by(2)).unwrap()), Some((1..3, 32)));
        // The next row's first turn would not follow this row's last.
        assert!(Pattern::new(led_by(0)).is_err());
    }

    #[test]
    fn gathering_undoes_the_dealing() {
        let (pattern, mut bytes) = (parsed("0:1@2,1:1,0:2@0"), [0; 8]);
        pattern.gather(&[b"cdaghe", b"bf"], &mut bytes).unwrap();
        assert_eq!(&bytes, b"abcdefgh");
        let refusal = pattern.gather(&[b"cdaghe", b"b"], &mut bytes).unwrap_err();
        assert!(refusal.to_string().contains("array 1 has 1 bytes"));
        assert!(pattern.gather(&[b"cdaghe"], &mut bytes).is_err());
        assert!(pattern.gather(&[b"cda", b"b"], &mut bytes).is_err());
    }
}
