//! The XDP program that picks our frames, assembled from the rules in force.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use crate::backend::bpf::Register::{self, R0, R1, R2, R3, R4, R5, R6, R7, R8, R9};
use crate::backend::bpf::{Assembler, Label, Op, Test, Width};
use crate::endpoints::Range;
use crate::queue::Rule;
use crate::wire::ethernet;

const DROP: i32 = 1;
/// What a program returns to leave a frame to the kernel.
const PASS: i32 = 2;
/// The kernel too takes a tag with this number for none.
pub(super) const UNTAGGED: u16 = 0;
/// The kernel's function, by its number in `linux/bpf.h`.
const REDIRECT_MAP: i32 = 51;
const UDP: u32 = 17;
/// In a register, for a field that the frame lacks.
const ABSENT: i32 = 1 << 16;

// The fields of `struct xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const QUEUE: i16 = 16;

// What the registers hold once the headers are parsed. Fields stay in the wire's byte order.
const FRAME: Register = R2;
const END: Register = R3;
const ETHER_TYPE: Register = R4;
const VLAN: Register = R5;
const CONTEXT: Register = R6;
const IP: Register = R7;
const PORT: Register = R8;
const SOURCE_PORT: Register = R9;

/// A lane's rules, and the sockets that their frames go to.
#[derive(Debug, Clone)]
pub(super) struct Steering {
    /// Several differ only in their UDP addresses.
    pub rules: Vec<Rule>,
    /// The socket map has a row for each lane, with a socket for each queue.
    pub first_row: usize,
    /// Over how many rows the senders are spread.
    pub rows: usize,
}

/// The first rule that matches takes the frame. Every other frame goes to the kernel.
pub(super) fn assemble(rules: &[Steering], sockets: BorrowedFd<'_>, queues: usize) -> Assembler {
    let mut code = Assembler::default();
    parse(&mut code, queues);
    for steering in rules {
        let ranges = Range::cover(Rule::endpoints(&steering.rules));
        for rule in &steering.rules {
            // A range is compared as a whole, in place of its first rule.
            let range = ranges.iter().find(|range| Some(range.first) == rule.udp);
            if range.is_some() || rule.udp.is_none() {
                let next = code.label();
                compare(&mut code, rule, range, next);
                deliver(&mut code, steering, sockets, queues);
                code.place(next);
            }
        }
    }
    code.finish_with(PASS);
    code
}

/// A number as a load of its two bytes on the wire gives it.
fn on_wire(number: u16) -> u32 {
    number.to_be().into()
}

fn parse(code: &mut Assembler, queues: usize) {
    let [pass, untagged, not_v4, not_ip, udp, parsed] = [(); 6].map(|()| code.label());
    code.op(CONTEXT, Op::Set, R1);
    code.load(R0, Width::U32, CONTEXT, QUEUE);
    code.jump_if(R0, Test::AtLeast, queues as u32, pass);
    code.load(FRAME, Width::U32, CONTEXT, DATA);
    code.load(END, Width::U32, CONTEXT, DATA_END);
    code.op(VLAN, Op::Set, i32::from(UNTAGGED));
    for register in [PORT, SOURCE_PORT] {
        code.op(register, Op::Set, ABSENT);
    }

    code.jump_if_short([FRAME, END], 14, pass);
    code.load(ETHER_TYPE, Width::U16, FRAME, 12);
    code.op(IP, Op::Set, FRAME);
    code.op(IP, Op::Add, 14);
    code.jump_if(ETHER_TYPE, Test::Differs, on_wire(ethernet::VLAN), untagged);
    code.jump_if_short([IP, END], 4, pass);
    code.load(VLAN, Width::U16, IP, 0);
    code.op(VLAN, Op::And, on_wire(0x0fff) as i32);
    code.load(ETHER_TYPE, Width::U16, IP, 2);
    code.op(IP, Op::Add, 4);
    code.place(untagged);

    code.jump_if(ETHER_TYPE, Test::Differs, on_wire(ethernet::IPV4), not_v4);
    code.jump_if_short([IP, END], 20, parsed);
    code.load(R0, Width::U8, IP, 9);
    code.jump_if(R0, Test::Differs, UDP, parsed);
    // Fragments are left to the kernel, as only the first shows its port.
    code.load(R0, Width::U16, IP, 6);
    code.jump_if(R0, Test::SharesBits, on_wire(0x3fff), parsed);
    code.load(R0, Width::U8, IP, 0);
    code.op(R0, Op::And, 0x0f);
    // Without CAP_PERFMON, the verifier lets a program add only constants to a pointer.
    for words in 5..16 {
        let longer = code.label();
        code.jump_if(R0, Test::Differs, words, longer);
        code.op(R1, Op::Set, IP);
        code.op(R1, Op::Add, 4 * words as i32);
        code.jump(udp);
        code.place(longer);
    }
    code.jump(parsed);

    code.place(not_v4);
    code.jump_if(ETHER_TYPE, Test::Differs, on_wire(ethernet::IPV6), not_ip);
    code.jump_if_short([IP, END], 40, parsed);
    code.load(R0, Width::U8, IP, 6);
    code.jump_if(R0, Test::Differs, UDP, parsed);
    code.op(R1, Op::Set, IP);
    code.op(R1, Op::Add, 40);

    code.place(udp);
    code.jump_if_short([R1, END], 8, parsed);
    code.load(SOURCE_PORT, Width::U16, R1, 0);
    code.load(PORT, Width::U16, R1, 2);
    code.jump(parsed);

    code.place(not_ip);
    parse_other_tags(code, pass, parsed);

    code.place(pass);
    code.finish_with(PASS);
    code.place(parsed);
}

/// Finds the EtherType behind an 802.1ad tag or a second tag. UDP there is another interface's, so
/// it gets no port.
fn parse_other_tags(code: &mut Assembler, pass: Label, parsed: Label) {
    let jump_unless_tag = |code: &mut Assembler| {
        let is_tag = code.label();
        for tag in ethernet::VLAN_TAGS {
            code.jump_if(ETHER_TYPE, Test::Equal, on_wire(tag), is_tag);
        }
        code.jump(parsed);
        code.place(is_tag);
    };
    jump_unless_tag(code);
    code.jump_if_short([FRAME, END], 18, pass);
    code.load(VLAN, Width::U16, FRAME, 14);
    code.op(VLAN, Op::And, on_wire(0x0fff) as i32);
    code.load(ETHER_TYPE, Width::U16, FRAME, 16);
    jump_unless_tag(code);
    code.jump_if_short([FRAME, END], 22, pass);
    code.load(ETHER_TYPE, Width::U16, FRAME, 20);
    code.jump(parsed);
}

/// The length of an IP header, and where its source and destination are.
fn ip_layout(rule: &Rule) -> (i32, i16, i16) {
    if rule.is_ipv6() {
        (40, 8, 24)
    } else {
        (20, 12, 16)
    }
}

fn compare(code: &mut Assembler, rule: &Rule, range: Option<&Range>, unlike: Label) {
    if let Some(range) = range {
        let udp = range.first;
        let (header_len, source, destination) = ip_layout(rule);
        let ether_type = [ethernet::IPV4, ethernet::IPV6][usize::from(rule.is_ipv6())];
        if range.ports == 0 {
            code.jump_if(PORT, Test::Differs, on_wire(udp.address().port()), unlike);
        } else {
            code.jump_if(PORT, Test::Equal, ABSENT as u32, unlike);
            code.op32(R0, Op::Set, PORT);
            compare_span(code, udp.address().port(), range.ports, unlike);
        }
        code.jump_if(ETHER_TYPE, Test::Differs, on_wire(ether_type), unlike);
        // Never so, but the verifier also follows the branches that a CPU might guess.
        code.jump_if_short([IP, END], header_len, unlike);
        let wanted = Some(udp.address().ip()).filter(|address| !address.is_unspecified());
        if let Some(ip) = wanted {
            compare_address(code, destination, (ip, range.addresses), unlike);
        }
        if let Some(ip) = udp.sender() {
            compare_address(code, source, (ip, 0), unlike);
        }
    }
    for (register, wanted) in [(ETHER_TYPE, rule.ether_type), (VLAN, rule.vlan)] {
        if let Some(wanted) = wanted {
            code.jump_if(register, Test::Differs, on_wire(wanted), unlike);
        }
    }
    if let Some(mac) = rule.destination_mac {
        // A group's Ethernet address ends as the group does.
        let is_groups =
            |range: &Range| range.addresses > 0 && range.first.address().ip().is_multicast();
        let len = if range.is_some_and(is_groups) { 4 } else { 6 };
        compare_bytes(code, FRAME, 0, &mac[..len], unlike);
    }
}

/// Whether the address at `offset` is `first`, or one of so many `more` after it.
fn compare_address(
    code: &mut Assembler,
    offset: i16,
    (first, more): (IpAddr, usize),
    unlike: Label,
) {
    let bytes = match first {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    match bytes.split_last_chunk() {
        Some((front, &last)) if more > 0 => {
            compare_bytes(code, IP, offset, front, unlike);
            code.load(R0, Width::U16, IP, offset + front.len() as i16);
            compare_span(code, u16::from_be_bytes(last), more, unlike);
        }
        _ => compare_bytes(code, IP, offset, &bytes, unlike),
    }
}

/// Whether the two bytes in `R0`, in the wire's order, are `first` or one of so many `more`.
fn compare_span(code: &mut Assembler, first: u16, more: usize, unlike: Label) {
    code.swap_big_endian_u16(R0);
    code.op32(R0, Op::Add, -i32::from(first));
    code.jump_if(R0, Test::Above, more as u32, unlike);
}

/// Two bytes at a time, as that is all the alignment that a frame has. It has one branch, as the
/// verifier keeps at most 8,192 of them waiting.
fn compare_bytes(code: &mut Assembler, base: Register, offset: i16, bytes: &[u8], unlike: Label) {
    let difference = R1;
    code.op32(difference, Op::Set, 0);
    for (&pair, offset) in bytes.as_chunks().0.iter().zip((offset..).step_by(2)) {
        code.load(R0, Width::U16, base, offset);
        code.op32(R0, Op::Xor, i32::from(u16::from_ne_bytes(pair)));
        code.op32(difference, Op::Or, R0);
    }
    code.jump_if(difference, Test::Differs, 0, unlike);
}

fn deliver(code: &mut Assembler, steering: &Steering, sockets: BorrowedFd<'_>, queues: usize) {
    let index = R8;
    code.load(index, Width::U32, CONTEXT, QUEUE);
    code.op32(index, Op::Add, (steering.first_row * queues) as i32);
    if steering.rows > 1 {
        let (_, _, after_source) = ip_layout(&steering.rules[0]);
        code.load(R0, Width::U16, IP, after_source - 2);
        code.op32(R0, Op::Multiply, 31);
        code.op32(R0, Op::Xor, SOURCE_PORT);
        code.op32(R0, Op::Multiply, crate::backend::SPREADING_FACTOR as i32);
        code.op32(R0, Op::ShiftRight, 16);
        code.op32(R0, Op::Modulo, steering.rows as i32);
        code.op32(R0, Op::Multiply, queues as i32);
        code.op32(index, Op::Add, R0);
    }
    code.load_map(R1, sockets);
    code.op(R2, Op::Set, index);
    // What to do if the socket is gone. One receiver's share must not turn up at another.
    code.op(R3, Op::Set, if steering.rows > 1 { DROP } else { PASS });
    code.call(REDIRECT_MAP);
    code.finish();
}
