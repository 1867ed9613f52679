//! Seeded senders on a bad network, captured on a host that joins their datagrams at random.

use fastrand::Rng;

use super::offloads::{Header, datagrams, read_as, streams};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Host {
    /// Every checksum is unfinished.
    Gso,
    /// Those of joined records are.
    Gro,
    /// A joined record has its first datagram's.
    GroList,
}

#[derive(Debug)]
struct Case {
    host: Host,
    len: usize,
    /// In a hundred datagrams.
    lost: u8,
    swapped: u8,
    short: u8,
    restarts: u8,
    /// The share of records that are joined, in a hundred, and their most datagrams.
    joined: u8,
    most: usize,
    is_silent: bool,
}

impl Case {
    fn new(rng: &mut Rng) -> Self {
        let mut one_of = |all: &[u8]| all[rng.usize(..all.len())];
        Self {
            host: [Host::Gso, Host::Gro, Host::GroList][usize::from(one_of(&[0, 1, 2]))],
            len: 8 * usize::from(one_of(&[8, 25, 100, 175])),
            lost: one_of(&[0, 2, 20]),
            swapped: one_of(&[0, 0, 10]),
            short: one_of(&[0, 3, 15]),
            restarts: one_of(&[0, 0, 3]),
            joined: one_of(&[0, 10, 50, 100]),
            most: one_of(&[2, 4, 12]).into(),
            is_silent: one_of(&[0, 0, 0, 1]) == 1,
        }
    }

    /// One sender's datagrams, record by record.
    fn records(&self, header: Header, rng: &mut Rng) -> Vec<Vec<Vec<u8>>> {
        let start = |rng: &mut Rng| [0, 65_500, rng.u64(..1 << 22)][rng.usize(..3)];
        let (mut sent, mut key) = (Vec::new(), start(rng));
        while sent.len() < 100 {
            let len = match rng.u8(..100) < self.short {
                true => 8 * rng.usize(1..self.len / 8),
                false => self.len,
            };
            if rng.u8(..100) >= self.lost {
                sent.extend(datagrams(header, key..key + 1, len, self.is_silent));
            }
            if let ([.., before, last], true) = (&mut sent[..], rng.u8(..100) < self.swapped) {
                std::mem::swap(before, last);
            }
            key = if rng.u8(..100) < self.restarts {
                start(rng)
            } else {
                key + 1
            };
        }
        let (mut records, mut rest) = (Vec::new(), &sent[..]);
        while let Some(first) = rest.first() {
            let wanted = if rng.u8(..100) < self.joined {
                rng.usize(2..=self.most)
            } else {
                1
            };
            // Only the last may be shorter.
            let alike = rest
                .iter()
                .take_while(|one| one.len() == first.len())
                .count();
            let has_short = rest.get(alike).is_some_and(|one| one.len() < first.len());
            let count = wanted.min(alike + usize::from(has_short));
            records.extend(rest.split_off(..count).map(<[_]>::to_vec));
        }
        records
    }

    fn frame(&self, sender: u16, record: &[Vec<u8>]) -> Vec<u8> {
        let finished = |payload: &[u8]| {
            let builder = etherparse::PacketBuilder::ipv4([192, 0, 2, 1], [239, 1, 2, 3], 9);
            let mut frame = Vec::new();
            (builder.udp(1000 + sender, 5000).write(&mut frame, payload)).unwrap();
            frame
        };
        let mut frame = finished(&record.concat());
        match (self.host, record) {
            (Host::Gro, [_]) => {}
            (Host::GroList, _) => frame[26..28].copy_from_slice(&finished(&record[0])[26..28]),
            _ => super::offloads::unfinish(&mut frame),
        }
        frame
    }
}

#[test]
fn no_record_is_split_wrongly_and_hardly_any_is_missed() {
    let (streams, mut joined, mut missed) = (streams(), 0, Vec::new());
    for seed in 0..180 {
        let mut rng = Rng::with_seed(seed).fork();
        let (layout, header, is_found) = &streams[seed as usize % streams.len()];
        let case = Case::new(&mut rng);
        // Two sources with one key look just like a payload that repeats its key.
        if layout.has_sources() && layout.format().is_none() && (case.joined, case.most) == (100, 2)
        {
            continue;
        }
        let senders = (0..rng.usize(1..=3)).map(|_| case.records(*header, &mut rng).into_iter());
        let (mut senders, mut records) = (Vec::from_iter(senders), Vec::new());
        while senders.iter().any(|own| own.len() > 0) {
            let sender = rng.usize(..senders.len());
            records.extend(senders[sender].next().map(|one| (sender as u16, one)));
        }
        let frames = Vec::from_iter(records.iter().map(|(sender, one)| case.frame(*sender, one)));
        // Short records of an unknown format may as well be datagrams with numbered parts.
        let is_found = *is_found && (layout.format().is_some() || case.len >= 800);
        for given in [Some(layout)].into_iter().chain(is_found.then_some(None)) {
            let found = read_as(given, &frames).0;
            let mut rest = &found[..];
            for (_, record) in &records {
                joined += usize::from(record.len() > 1);
                if rest.starts_with(record) {
                    rest = &rest[record.len()..];
                    continue;
                }
                let (whole, lens) = (record.concat(), Vec::from_iter(record.iter().map(Vec::len)));
                let fault = format!("seed {seed}, {lens:?}, with a layout: {}", given.is_some());
                match rest.first().filter(|first| whole.starts_with(first)) {
                    Some(first) if *first == whole => rest = &rest[1..],
                    // Its checksum is then wrong, so it is left out with a warning.
                    None if case.host == Host::GroList && record.len() > 1 => {}
                    first => panic!("{fault}, is cut at {:?}", first.map(Vec::len)),
                }
                missed.push(fault);
            }
        }
    }
    assert!(1000 * missed.len() < joined, "of {joined}: {missed:?}");
}
