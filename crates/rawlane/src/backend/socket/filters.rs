//! The programs that a receiving socket may run on each datagram. It has one at a time.

use std::io;
use std::os::fd::AsFd;

use libc::{BPF_ABS, BPF_ALU, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_X};
use socket2::{SockFilter, Socket};

use crate::backend::SPREADING_FACTOR;
use crate::backend::bpf::Register::{R1, R2, R3};
use crate::backend::bpf::{Assembler, Counter, Kind, Op, Program, Test, Width};

const WHOLE: u32 = u32::MAX;

fn step(code: u32, number: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, number)
}

pub(super) fn take_nothing(socket: &Socket) -> io::Result<()> {
    socket.attach_filter(&[step(BPF_RET, 0)])
}

/// The kernel gives a group's datagrams to every member. This takes one share of the senders.
pub(super) fn take_share(
    socket: &Socket,
    is_ipv6: bool,
    share: usize,
    of: usize,
) -> io::Result<()> {
    const SET_X: u32 = libc::BPF_MISC;
    let end_of_source = libc::SKF_NET_OFF + if is_ipv6 { 22 } else { 14 };
    socket.attach_filter(&[
        step(BPF_LD | BPF_H | BPF_ABS, 0),
        step(SET_X, 0),
        step(BPF_LD | BPF_H | BPF_ABS, end_of_source as u32),
        step(BPF_ALU | libc::BPF_MUL, 31),
        step(BPF_ALU | libc::BPF_XOR | BPF_X, 0),
        step(BPF_ALU | libc::BPF_MUL, SPREADING_FACTOR),
        step(BPF_ALU | libc::BPF_RSH, 16),
        step(BPF_ALU | libc::BPF_MOD, of as u32),
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, share as u32),
        step(BPF_RET, WHOLE),
        step(BPF_RET, 0),
    ])
}

/// Counts the datagrams that arrive merged behind another, before the buffer can drop them. The
/// kernel counts a dropped run as one. This takes `CAP_BPF` on most hosts.
pub(super) fn count_merged(socket: &Socket) -> io::Result<Counter> {
    // In `struct __sk_buff`. The length is that of one UDP header and all the payloads.
    const LEN: i16 = 0;
    const SEGMENT_LEN: i16 = 176;
    let counter = Counter::new()?;
    let mut code = Assembler::default();
    let done = code.label();
    code.load(R2, Width::U32, R1, SEGMENT_LEN);
    code.jump_if(R2, Test::Equal, 0, done);
    code.load(R3, Width::U32, R1, LEN);
    code.op32(R3, Op::Add, -9);
    code.op32(R3, Op::Divide, R2);
    code.load_value_address(R1, counter.as_fd());
    code.add_atomically(R1, R3);
    code.place(done);
    code.finish_with(WHOLE as i32);
    Program::load(Kind::SocketFilter, code)?.filter(socket)?;
    Ok(counter)
}
