//! What people type on the command line.

use rawlane::{Endpoint, Endpoints, Field, Format, SourceField, SourceList};
use rawlane_options::values;

pub fn run(input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    let upper = &*text.to_ascii_uppercase();
    assert_eq!(values::count::<u64>(text), values::count(upper));
    assert_eq!(values::size::<u64>(text), values::size(upper));
    assert_eq!(values::duration(text), values::duration(upper));
    assert_eq!(values::fill(text), values::fill(upper));
    let field = text
        .parse::<Field>()
        .inspect(|field| assert_eq!(field.to_string().parse().ok(), Some(*field)));
    let endpoint = text
        .parse::<Endpoint>()
        .inspect(|to| assert_eq!(to.to_string().parse().ok(), Some(*to)));
    let endpoints = text
        .parse::<Endpoints>()
        .inspect(|to| assert_eq!(to.to_string().parse().ok().as_ref(), Some(to)));
    let probability =
        values::probability(text).inspect(|share| assert!((0.0..=1.0).contains(share)));
    [
        field.is_ok(),
        endpoint.is_ok(),
        endpoints.is_ok(),
        probability.is_ok(),
        values::size::<u64>(text).is_ok(),
        values::duration(text).is_ok(),
        values::fill(text).is_ok(),
        values::rate(text).is_ok(),
        values::destinations(text).is_ok(),
        text.parse::<Format>().is_ok(),
        text.parse::<SourceField>().is_ok(),
        // A long range is sound, and only slow.
        text.bytes().filter(u8::is_ascii_hexdigit).count() < 8
            && text.parse::<SourceList>().is_ok(),
    ]
    .contains(&true)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = "10G 2.5Gbps 250kpps 1.5s 500ms 0xFF 64MiB 1e6 1_000 1% skip 2:u16be 14:u16le&0x03ff \
                 udp://192.0.2.7@232.1.2.3:5000 udp://[ff15::1]:5000 239.1.2.3:5000 st2110-20 \
                 sender-ip 0,1,8-15 1.2.3.4/0-1 udp://239.1.2.3+3:5000+1,239.1.3.0:7 1.2.3.4+1:5";
    seeds.split(' ').map(Into::into).collect()
}
