//! How a packet's bytes are dealt out to arrays.

use std::sync::Arc;

use crate::error::{Error, Result};

/// What fits in the request that sets up an interleaved key, with room to spare.
pub(crate) const MAX_PIECES: usize = 48;

/// How to deal each packet's bytes out to several arrays: each polarisation to its own, say.
///
/// Every packet gives each array one row, made of that array's pieces in their order.
///
/// ```
/// // X and Y take turns, 256 bytes at a time. Each gets rows of 512.
/// let pattern = rawlane::Pattern::new([(0, 256), (1, 256), (0, 256), (1, 256)])?;
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pattern {
    pieces: Arc<[Piece]>,
    row_lens: Arc<[usize]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Piece {
    pub array: usize,
    /// In the row.
    pub offset: usize,
    pub len: usize,
}

impl Pattern {
    /// From each piece's array and length, in the order of the packet.
    ///
    /// There are at most 48 pieces, arrays are numbered from 0 with none left out, and a row has at
    /// most 65,535 bytes. The default pattern has no pieces.
    pub fn new(pieces: impl IntoIterator<Item = (usize, usize)>) -> Result<Self> {
        let refuse = |cause: &str| Err(Error::invalid(format!("this is no pattern: {cause}")));
        let (mut list, mut row_lens) = (Vec::new(), Vec::new());
        for (array, len) in pieces {
            if list.len() == MAX_PIECES || array >= MAX_PIECES {
                return refuse("it may have 48 pieces and arrays; join neighbouring pieces");
            }
            row_lens.resize(row_lens.len().max(array + 1), 0);
            let offset = row_lens[array];
            if len == 0 || len > usize::from(u16::MAX) - offset {
                return refuse(&format!(
                    "a piece of {len} bytes does not fit array {array}; a card counts in 16 bits, \
                     so pieces and rows have from 1 to 65,535 bytes"
                ));
            }
            row_lens[array] += len;
            list.push(Piece { array, offset, len });
        }
        if let Some(unused) = row_lens.iter().position(|&len| len == 0) {
            return refuse(&format!(
                "array {unused} has no piece; number the arrays from 0 up"
            ));
        }
        Ok(Self {
            pieces: list.into(),
            row_lens: row_lens.into(),
        })
    }

    /// One piece.
    pub(crate) fn whole(len: usize) -> Self {
        let (array, offset) = (0, 0);
        Self {
            pieces: [Piece { array, offset, len }].into(),
            row_lens: [len].into(),
        }
    }

    /// The bytes that it takes of a packet.
    pub(crate) fn len(&self) -> usize {
        self.row_lens.iter().sum()
    }

    pub(crate) fn piece_count(&self) -> usize {
        self.pieces.len()
    }

    pub(crate) fn row_lens(&self) -> &[usize] {
        &self.row_lens
    }

    /// What [`new`](Self::new) makes it from.
    pub(crate) fn recipe(&self) -> impl Iterator<Item = (usize, usize)> {
        self.pieces.iter().map(|piece| (piece.array, piece.len))
    }

    pub(super) fn pieces(&self) -> &[Piece] {
        &self.pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_card_would_cut_short_is_refused() {
        let refusal = |pieces: &[_]| Pattern::new(pieces.to_vec()).unwrap_err().to_string();
        assert!(refusal(&[(0, 65_536)]).contains("16 bits"));
        assert!(refusal(&[(0, 40_000), (1, 8), (0, 25_536)]).contains("16 bits"));
        assert!(refusal(&[(0, usize::MAX)]).contains("16 bits"));
        assert!(refusal(&[(0, 0)]).contains("from 1"));
        assert!(refusal(&[(0, 8), (2, 8)]).contains("array 1 has no piece"));
        assert!(refusal(&[(0, 8); 49]).contains("48 pieces"));
        assert!(refusal(&[(usize::MAX, 8)]).contains("48 pieces"));
        let widest = Pattern::new([(1, 40_000), (0, 8), (1, 25_535)]).unwrap();
        assert_eq!(widest.row_lens(), [8, 65_535]);
    }
}
