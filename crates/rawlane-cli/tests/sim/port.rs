//! What a host and a port do to frames before any flow sees them.

use super::passes;

#[test]
fn a_socket_reaches_a_queue_only_while_a_second_context_is_open() {
    let run = passes(
        "",
        "start raw-udp recv 239.1.1.1 10 200
         start $peer $udp recv 239.1.1.1 10 100
         # The peer's end shows that these have passed. The queue would fail on their size.
         $udp send 239.1.1.1 10 100; wait $!
         start raw-udp recv 239.1.1.2 1 1
         $udp send 239.1.1.1 10 200; wait ${started[0]}",
    );
    assert!(run.remarks.contains("loopback is off"), "{}", run.remarks);
}

#[test]
fn the_hosts_kernel_discards_what_comes_from_its_own_address() {
    // Had the socket got the card's datagrams, they would be of the wrong size.
    passes(
        "",
        "start raw-udp recv 239.1.1.2 1 1; started=()
         start $udp recv 239.1.1.1 10 200
         raw-udp send 239.1.1.1 10 100; $peer $udp send 239.1.1.1 10 200; finish",
    );
}

#[test]
fn the_port_drops_and_counts_what_exceeds_the_interfaces_mtu() {
    let run = passes(
        "",
        "PATH=$PATH:/usr/sbin:/sbin; ip link set sim0 mtu 1500
         start raw-udp recv 192.0.2.1 5 1464
         $RAWLANE sim --fault discard:3
         $peer $udp send 192.0.2.1 7 1465; $peer $udp send 192.0.2.1 3 1; $peer $udp send 192.0.2.1 5 1464
         finish; ethtool -S sim0; drops",
    );
    assert_eq!(
        run.stdout.split_whitespace().skip(2).collect::<Vec<_>>(),
        ["rx_oversize_pkts_phy:", "7", "rx_discards_phy:", "3", "0"]
    );
}
