//! The few instructions that our programs use, encoded as in RFC 9669.

#[derive(Debug, Clone, Copy)]
pub(crate) enum Register {
    R0,
}

#[derive(Default)]
pub(crate) struct Assembler {
    code: Vec<u64>,
}

impl Assembler {
    /// Ends the program with this result.
    pub(crate) fn finish_with(&mut self, result: i32) {
        self.code
            .push(0xb7 | (Register::R0 as u64) << 8 | (result as u64) << 32);
        self.code.push(0x95);
    }

    pub(super) fn assemble(self) -> Vec<u64> {
        self.code
    }
}
