//! The few instructions that our programs use, encoded as in RFC 9669.

use std::os::fd::{AsRawFd, BorrowedFd};

/// A call takes its arguments in `R1` to `R5`, and keeps only `R6` to `R9`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
}

/// A register, or a number.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Operand {
    source_bit: u8,
    register: u8,
    number: i32,
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self {
            source_bit: 0x08,
            register: register as u8,
            number: 0,
        }
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self {
            source_bit: 0,
            register: 0,
            number,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Op {
    Add = 0x00,
    Multiply = 0x20,
    Divide = 0x30,
    Or = 0x40,
    And = 0x50,
    ShiftRight = 0x70,
    Modulo = 0x90,
    Xor = 0xa0,
    Set = 0xb0,
}

/// Unsigned.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Test {
    Equal = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    SharesBits = 0x40,
    Differs = 0x50,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Width {
    U32 = 0x00,
    U16 = 0x08,
    U8 = 0x10,
}

/// A place to jump forward to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Label(usize);

const LOAD_WIDE: u8 = 0x18;
const LOAD: u8 = 0x61;
const ATOMIC_ADD: u8 = 0xdb;
const ARITHMETIC_32: u8 = 0x04;
const ARITHMETIC: u8 = 0x07;
const BIG_ENDIAN: u8 = 0xdc;
const JUMP: u8 = 0x05;
const JUMP_32: u8 = 0x06;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
/// What the number of a wide load is.
const MAP: u8 = 1;
const MAP_VALUE: u8 = 2;

/// `struct bpf_insn`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    number: i32,
}

#[derive(Default)]
pub(crate) struct Assembler {
    code: Vec<Instruction>,
    /// For each label, the jumps that wait for it to be placed.
    jumps: Vec<Vec<usize>>,
}

impl Assembler {
    fn emit(&mut self, opcode: u8, [destination, source]: [u8; 2], offset: i16, number: i32) {
        let registers = match cfg!(target_endian = "little") {
            true => source << 4 | destination,
            false => destination << 4 | source,
        };
        self.code.push(Instruction {
            opcode,
            registers,
            offset,
            number,
        });
    }

    fn emit_with(&mut self, opcode: u8, register: Register, operand: Operand) {
        let registers = [register as u8, operand.register];
        self.emit(opcode | operand.source_bit, registers, 0, operand.number);
    }

    pub(crate) fn op(&mut self, register: Register, op: Op, operand: impl Into<Operand>) {
        self.emit_with(ARITHMETIC | op as u8, register, operand.into());
    }

    /// As `op`, modulo 2^32.
    pub(crate) fn op32(&mut self, register: Register, op: Op, operand: impl Into<Operand>) {
        self.emit_with(ARITHMETIC_32 | op as u8, register, operand.into());
    }

    /// In the host's byte order.
    pub(crate) fn load(&mut self, to: Register, width: Width, base: Register, offset: i16) {
        self.emit(LOAD | width as u8, [to as u8, base as u8], offset, 0);
    }

    /// Between the host's byte order and the wire's. It clears the higher bits.
    pub(crate) fn swap_big_endian_u16(&mut self, register: Register) {
        self.emit(BIG_ENDIAN, [register as u8, 0], 0, 16);
    }

    /// To 64 bits.
    pub(crate) fn add_atomically(&mut self, base: Register, from: Register) {
        self.emit(ATOMIC_ADD, [base as u8, from as u8], 0, 0);
    }

    pub(crate) fn load_map(&mut self, to: Register, map: BorrowedFd<'_>) {
        self.emit(LOAD_WIDE, [to as u8, MAP], 0, map.as_raw_fd());
        self.emit(0, [0, 0], 0, 0);
    }

    /// The address of an array's only value.
    pub(crate) fn load_value_address(&mut self, to: Register, map: BorrowedFd<'_>) {
        self.emit(LOAD_WIDE, [to as u8, MAP_VALUE], 0, map.as_raw_fd());
        self.emit(0, [0, 0], 0, 0);
    }

    pub(crate) fn label(&mut self) -> Label {
        self.jumps.push(Vec::new());
        Label(self.jumps.len() - 1)
    }

    /// Makes the jumps to `label` come here.
    pub(crate) fn place(&mut self, label: Label) {
        for jump in std::mem::take(&mut self.jumps[label.0]) {
            let distance = self.code.len() - jump - 1;
            self.code[jump].offset = distance.try_into().expect("a short jump");
        }
    }

    pub(crate) fn jump(&mut self, to: Label) {
        self.jumps[to.0].push(self.code.len());
        self.emit(JUMP, [0, 0], 0, 0);
    }

    /// Compares 32 bits with a number.
    pub(crate) fn jump_if(&mut self, register: Register, test: Test, number: u32, to: Label) {
        self.jumps[to.0].push(self.code.len());
        self.emit_with(JUMP_32 | test as u8, register, (number as i32).into());
    }

    /// Jumps unless `len` bytes from `start` on lie before `end`. It overwrites `R0`.
    pub(crate) fn jump_if_short(&mut self, [start, end]: [Register; 2], len: i32, to: Label) {
        self.op(Register::R0, Op::Set, start);
        self.op(Register::R0, Op::Add, len);
        self.jumps[to.0].push(self.code.len());
        self.emit_with(JUMP | Test::Above as u8, Register::R0, end.into());
    }

    pub(crate) fn call(&mut self, helper: i32) {
        self.emit(CALL, [0, 0], 0, helper);
    }

    /// Ends the program with what is in `R0`.
    pub(crate) fn finish(&mut self) {
        self.emit(EXIT, [0, 0], 0, 0);
    }

    pub(crate) fn finish_with(&mut self, result: i32) {
        self.op32(Register::R0, Op::Set, result);
        self.finish();
    }

    pub(super) fn assemble(self) -> Vec<Instruction> {
        assert!(self.jumps.iter().all(Vec::is_empty), "a label has no place");
        self.code
    }
}
