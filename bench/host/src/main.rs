//! rawlane's side of the cases that need no card, all through the public API. `stream.h` describes
//! the packets. Answers are lines of JSON, and the first says that it is ready.

mod kept;
mod live;
mod memory;
mod pacing;
mod threads;
mod usage;

use std::io;

use anyhow::{Result, bail};
use rawlane::Layout;
use serde_json::{Value, json};

const USAGE: &str = "usage: rawlane-bench-host
  place FILE PAYLOAD KIND KEPT_BYTES           a pass for each line; KIND: key, spead or sources
  pauses FILE PAYLOAD                          likewise
  scale FILE PAYLOAD PASSES
  receive ADDRESS PAYLOAD KEPT_BYTES BACKEND   until its input ends
  drain PORT_OFFSET THREADS                    as many packets in all as each line says
  send ADDRESS PAYLOAD                         as many packets as each line asks for
  pace PAYLOAD BITS_PER_SECOND";
const HEADER_LEN: usize = 40;
const PORT: u16 = 9000;

/// The heap's counter, or those of its bits that `mask` has.
fn counter(mask: u64) -> Result<rawlane::Field> {
    Ok(format!("10:u48be&{mask}").parse()?)
}

fn plain_layout(payload_len: usize) -> Result<Layout> {
    Ok(Layout::new(HEADER_LEN, counter((1 << 48) - 1)?)?.payload_len(payload_len))
}

/// Says that it is ready, and then answers each line of input.
fn serve(mut answer: impl FnMut(&str) -> Result<Value>) -> Result<()> {
    println!("{}", json!({}));
    for line in io::stdin().lines() {
        println!("{}", answer(&line?)?);
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let load = |path, len: &str| memory::Packets::load(path, len.parse()?);
    match arguments[..] {
        ["place", path, len, kind, kept] => memory::place(load(path, len)?, kind, kept.parse()?),
        ["pauses", path, len] => memory::pauses(load(path, len)?),
        ["scale", path, len, passes] => memory::scale(load(path, len)?, passes.parse()?),
        ["receive", address, len, kept, backend] => {
            live::receive(address, len.parse()?, kept.parse()?, backend)
        }
        ["drain", offset, count] => threads::drain(offset.parse()?, count.parse()?),
        ["send", address, len] => live::send(address, len.parse()?),
        ["pace", len, rate] => pacing::run(len.parse()?, rate.parse()?),
        _ => bail!(USAGE),
    }
}
