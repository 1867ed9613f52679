//! The faster ways of the mlx5 data path, and the variable that turns each off.

use std::env;

use crate::backend::verbs::sys;
use crate::error::{Error, Result};
use crate::host::{Avx2, suits_relaxed_ordering};

const VARIABLE: &str = "RAWLANE_WITHOUT";

/// Those that the card and the CPU have, and that the user has left on.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tunings {
    /// The formats of compressed completions.
    pub compression: u32,
    /// Enhanced multi-packet sends.
    pub empw: bool,
    pub avx2: Option<Avx2>,
    /// Of the card's reads and writes of packets, on either data path.
    pub relaxed_ordering: bool,
}

impl Tunings {
    pub(super) fn of(card: &sys::mlx5dv_context) -> Self {
        let empw = sys::MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED | sys::MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW;
        Self {
            compression: match card.compression_max_num {
                0 => 0,
                _ => card.compression_formats,
            },
            empw: card.flags & empw == empw,
            avx2: Avx2::detect(),
            relaxed_ordering: suits_relaxed_ordering(),
        }
    }

    pub(super) fn as_the_user_allows(self) -> Result<Self> {
        self.without(&env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())
    }

    fn without(mut self, names: &str) -> Result<Self> {
        for name in names.split(',').map(str::trim) {
            match &*name.to_ascii_lowercase() {
                "" => {}
                "compression" => self.compression = 0,
                "empw" => self.empw = false,
                "avx2" => self.avx2 = None,
                "relaxed-ordering" => self.relaxed_ordering = false,
                _ => {
                    return Err(Error::invalid(format!(
                        "{VARIABLE} names {name:?}; it takes compression, empw, avx2 and \
                         relaxed-ordering, with commas between them"
                    )));
                }
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_named_is_turned_off() {
        let all = Tunings {
            compression: 7,
            empw: true,
            avx2: Avx2::detect(),
            relaxed_ordering: true,
        };
        let left = |names| all.without(names).map(|left| (left.compression, left.empw));
        assert_eq!(left("").unwrap(), (7, true));
        assert_eq!(left("eMPW").unwrap(), (7, false));
        assert_eq!(left("avx2, compression,").unwrap(), (0, true));
        assert!(all.without("avx2").unwrap().avx2.is_none());
        assert!(!all.without("relaxed-ordering").unwrap().relaxed_ordering);
        assert!(left("mpw").unwrap_err().to_string().contains("\"mpw\""));
    }
}
