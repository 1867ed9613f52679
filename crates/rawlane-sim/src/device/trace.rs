//! Descriptors in words, for `--trace`. They may be malformed in any way.

use super::keys::Pointer;
use super::wqe::{self, Control, Segment};
use super::{rdma, scatter, wait};

fn pointer(Pointer { len, key, address }: Pointer) -> String {
    format!("{len} bytes at {address:#x} lkey {key:#x}")
}

fn segment(segment: Segment) -> String {
    match segment {
        Segment::Pointer(at) => pointer(at),
        Segment::Inline(data) => format!("{} bytes inline", data.len()),
    }
}

pub fn opcode(opcode: u8) -> String {
    match opcode {
        wqe::NOP => "NOP".into(),
        wqe::SEND => "SEND".into(),
        wqe::RDMA_WRITE => "WRITE".into(),
        wqe::RDMA_READ => "READ".into(),
        wqe::WAIT => "WAIT".into(),
        wqe::UMR => "UMR".into(),
        wqe::EMPW => "eMPW".into(),
        _ => format!("opcode {opcode:#04x}"),
    }
}

pub fn send(wqe: &[u8]) -> String {
    let control = Control::decode(wqe);
    let signal = if wqe::is_signalled(wqe) {
        "signalled"
    } else {
        "unsignalled"
    };
    let mut parts = vec![
        opcode(control.opcode),
        format!("{} DS", control.segments),
        signal.into(),
    ];
    if control.opcode == wqe::WAIT {
        parts.extend(wait::describe(wqe));
    }
    if control.opcode == wqe::UMR {
        parts.push(format!("of lkey {:#x}", wqe::key_of_umr(wqe)));
    }
    if [wqe::SEND, wqe::EMPW].contains(&control.opcode)
        && let Ok((header, mut at)) = wqe::inline_header(wqe)
    {
        let asked = wqe::checksums(wqe)
            .into_iter()
            .zip(["L3 checksum", "L4 checksum"]);
        parts.extend(asked.filter(|asked| asked.0).map(|asked| asked.1.into()));
        if !header.is_empty() {
            parts.push(format!("{} header bytes inline", header.len()));
        }
        while let Ok(Some(segment)) = wqe::next_segment(wqe, &mut at) {
            parts.push(self::segment(segment));
        }
    }
    if [wqe::RDMA_WRITE, wqe::RDMA_READ].contains(&control.opcode)
        && let Some(Pointer { key, address, .. }) = rdma::remote(wqe)
    {
        parts.push(format!("remote {address:#x} rkey {key:#x}"));
        parts.extend(rdma::local(wqe).into_iter().flatten().map(segment));
    }
    parts.join(", ")
}

pub fn scatter_list(list: &[u8]) -> String {
    let parts: Vec<_> = scatter::pointers(list).map(pointer).collect();
    match parts.is_empty() {
        true => "no pointer".into(),
        false => parts.join(", "),
    }
}
