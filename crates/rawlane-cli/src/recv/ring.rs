//! `-o dada://KEY`. The library writes the ring, so the command's own output gets nothing.

use anyhow::Result;

use super::Args;
use crate::status::usage;

impl Args {
    /// Makes such an output the option `--dada`.
    pub(super) fn find_ring(&mut self) -> Result<()> {
        let output = self.output.to_string_lossy();
        if output.to_ascii_lowercase().starts_with("dada:") {
            self.receive.ring.dada = Some(output.parse()?);
            self.output = "/dev/null".into();
        }
        let is_about_files = self.files.is_series() || self.files.resume || self.plot.is_some();
        if self.has_ring() && is_about_files {
            return Err(usage(
                "a PSRDADA ring's reader makes the files; leave out --plot, --resume, --split and rotation",
            ));
        }
        Ok(())
    }

    pub(super) fn has_ring(&self) -> bool {
        self.receive.ring.dada.is_some()
    }
}
