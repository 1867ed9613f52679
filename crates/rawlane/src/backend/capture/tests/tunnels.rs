use super::*;

const BRIDGED: [u8; 2] = [0x65, 0x58];
const VXLAN: [u8; 8] = [8, 0, 0, 0, 0, 0, 42, 0];

fn ethernet(ether_type: [u8; 2], body: &[u8]) -> Vec<u8> {
    [&[2; 12][..], &ether_type, body].concat()
}

fn framed(packet: &[u8]) -> Vec<u8> {
    ethernet([8, 0], packet)
}

fn ip(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let [high, low] = (20 + body.len() as u16).to_be_bytes();
    let header = [0x45, 0, high, low, 0, 0, 0, 0, 9, protocol, 0, 0];
    [&header[..], &[192, 0, 2, 7, 192, 0, 2, 8], &body].concat()
}

fn vxlan(packet: &[u8]) -> Vec<u8> {
    ipv4(4789, &[&VXLAN[..], &framed(packet)].concat())
}

type Wrap = fn(&[u8]) -> Vec<u8>;

const ERSPAN_3: [u8; 18] = [
    0x10, 0, 0x22, 0xeb, 0, 0, 0, 1, 0x20, 0, 0, 1, 9, 9, 9, 9, 0, 0,
];
const TUNNELS: [Wrap; 14] = [
    |p| ip(4, &[p]),
    |p| ip(47, &[&[0, 0, 8, 0], p]),
    |p| ip(47, &[&[0xb0, 0, 8, 0], &[7; 12], p]),
    |p| ip(47, &[&[0x20, 0], &BRIDGED, &[7; 4], &framed(p)]),
    |p| ip(47, &[&[0, 0, 0x88, 0xbe], &framed(p)]),
    |p| {
        ip(
            47,
            &[&[0x10, 0, 0x88, 0xbe], &[0x10; 12], &framed(p), &[0xfc; 4]],
        )
    },
    |p| ip(47, &[&ERSPAN_3, &[0, 0], &framed(p)]),
    |p| ip(47, &[&ERSPAN_3, &[0x80, 1], &[7; 8], &framed(p)]),
    |p| ip(47, &[&ERSPAN_3, &[2 << 2, 0], p]),
    |p| ip(47, &[&[0, 0, 0x88, 0x47], &[0, 1, 0, 9, 0, 2, 1, 9], p]),
    vxlan,
    |p| {
        ipv4(
            8472,
            &[&VXLAN[..], &ethernet([0x81, 0], &[0, 7, 8, 0]), p].concat(),
        )
    },
    |p| {
        ipv4(
            6081,
            &[&[1, 0][..], &BRIDGED, &[0, 0, 1, 0], &[7; 4], &framed(p)].concat(),
        )
    },
    |p| ip(47, &[&[0, 0, 0x88, 0xbe], &framed(&vxlan(p))]),
];

#[test]
fn every_tunnel_is_opened_with_fragments_outside_and_inside() {
    let payload: Vec<u8> = (0..=255).collect();
    let packet = ipv4(5000, &payload);
    for wrap in TUNNELS {
        assert_reads(&pcap(&[wrap(&packet)]), &[&payload], "");
        let mut frames = Vec::new();
        for (id, inner) in (1..).zip(fragments(&packet, 1, 240)) {
            frames.extend(fragments(&wrap(&inner), id, 200));
        }
        assert_reads(&pcap(&frames), &[&payload], "");
        frames.extend(fragments(&wrap(&packet), 9, 200).drain(1..));
        assert_reads(&pcap(&frames), &[&payload], "missing from 1 of");

        let cut = snapped_pcap(200, &[wrap(&packet)]);
        assert_reads(&cut, &[], "snap length cut 1 of");
    }
    assert_reads(&pcap(&[ip(41, &[&ipv6(b"six")])]), &[b"six"], "");
}

#[test]
fn a_stream_on_a_tunnel_s_port_is_a_stream() {
    // Key 8 has the bytes of a VXLAN header.
    let payload = |key: u64| [&key.to_le_bytes()[..], &[8, 0].repeat(30)].concat();
    let payloads: Vec<_> = (0..300).map(payload).collect();
    for port in [4789, 6081] {
        let packets: Vec<_> = payloads.iter().map(|bytes| ipv4(port, bytes)).collect();
        let wrapped: Vec<_> = packets.iter().map(|packet| ip(4, &[packet])).collect();
        for frames in [packets, wrapped] {
            assert_eq!(
                read(from_file(&pcap(&frames))),
                (payloads.clone(), "".into())
            );
        }
    }
    let tunnel = vxlan(&ipv4(5000, b"a"));
    let chosen = from_file(&pcap(std::slice::from_ref(&tunnel)));
    let chosen = chosen.destination(([239, 1, 2, 3], 4789).into());
    assert_eq!(read(chosen).0, [&tunnel[28..]]);
}

#[test]
fn an_ip_length_of_0_stands_for_the_rest_of_the_frame() {
    for (mut packet, at) in [(ipv4(5000, &[5; 90]), 2), (ipv6(&[5; 90]), 4)] {
        packet[at..at + 2].fill(0);
        let padded = [[&packet[..], &[0xfc; 4]].concat()];
        assert_reads(&pcap(&padded), &[&[5; 90]], "");
        assert_reads(&snapped_pcap(60, &padded), &[], "snap length cut 1 of");
        assert_reads(&pcap(&[packet[..60].into()]), &[], "headers are damaged");
    }
}

#[test]
fn what_is_skipped_is_counted_and_named() {
    let in_vxlan = |frame: Vec<u8>| ipv4(4789, &[&VXLAN[..], &frame].concat());
    let frames = [
        in_vxlan(ethernet([8, 6], &[0, 1, 8, 0, 6, 4, 0, 1])),
        in_vxlan(ethernet([0x88, 0xb5], b"other")),
        vxlan(&ipv4(5000, b"a")),
        ip(6, &[&[0; 20]]),
        ip(6, &[&[0; 20]]),
        ip(50, &[&[0; 20]]),
        ip(47, &[&[0x30, 1, 0x88, 0x0b], &[0; 20]]),
        (0..5).fold(ipv4(5000, b"b"), |packet, _| ip(4, &[&packet])),
    ];
    assert_reads(
        &pcap(&frames),
        &[b"a"],
        "7 of the capture's packets are passed over, as they show no UDP: TCP (2), ARP (1), \
         EtherType 0x88b5 (1), GRE of another kind (1), IPsec (1), more than 4 tunnels deep (1)",
    );
}
