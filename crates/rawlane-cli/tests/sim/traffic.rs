//! Verbs programs, sockets and the second station on one wire. Receivers check every byte.

use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use super::{passes, sim};

#[test]
fn the_verbs_client_passes_on_every_card() {
    for (nic, frames) in [("cx4", 70_000), ("cx5", 70_000), ("cx7", 1000)] {
        let run = sim(&format!("--nic {nic}"), &format!("verbs-client {frames}"));
        assert!(run.stdout.starts_with("PASS"), "{}", run.stdout);
        assert!(run.stdout.contains("queue carried on"));
        // The client's two bad keys, and nothing else.
        let is_bad_key = |line: &str| line.starts_with("rawlane sim: QP") && line.contains("lkey");
        assert_eq!(
            run.stderr.lines().map(is_bad_key).collect::<Vec<_>>(),
            [true; 2]
        );
    }
}

#[test]
fn the_verbs_client_passes_with_inherited_descriptors_closed() {
    let script = "import subprocess; subprocess.run(['verbs-client', '1000'], close_fds=True)";
    let run = sim("", &format!("python3 -c \"{script}\""));
    assert!(run.stdout.starts_with("PASS"), "{}", run.stderr);
}

#[test]
fn frames_cross_between_processes_though_the_sender_has_gone() {
    passes(
        "--lossless",
        "start raw-udp recv 239.1.1.1 150000 8192
         start raw-udp recv 239.1.1.1 150000 8192
         raw-udp send 239.1.1.1 150000 8192
         finish",
    );
}

#[test]
fn multicast_passes_between_sockets_and_verbs_both_ways() {
    passes(
        "--loopback",
        "start $udp recv 239.1.1.1 8 8000
         start $peer $udp recv 239.1.1.1 8 8000
         raw-udp send 239.1.1.1 8 8000
         start raw-udp recv 239.1.1.2 100 1
         $udp send 239.1.1.2 100 1
         finish",
    );
}

#[test]
fn unicast_passes_to_and_from_the_second_station() {
    // Datagrams that wait for ARP can be overtaken, so one goes first.
    passes(
        "",
        "start $peer $udp recv 192.0.2.2 50 100; raw-udp send 192.0.2.2 50 100; finish
         start raw-udp recv 192.0.2.1 1 100; $peer $udp send 192.0.2.1 1 100; finish
         start raw-udp recv 192.0.2.1 50 100; $peer $udp send 192.0.2.1 50 100; finish
         start $peer $udp recv 192.0.2.2 1 100; $udp send 192.0.2.2 1 100; finish
         start $peer $udp recv 192.0.2.2 50 100; $udp send 192.0.2.2 50 100; finish
         grep -q '192.0.2.2 .* 02:00:00:00:00:02' /proc/net/arp",
    );
}

#[test]
fn a_flow_steals_from_the_kernel_unless_it_does_not_trap() {
    // Had the socket got the stolen datagrams, they would be of the wrong size.
    passes(
        "",
        "start $udp recv 192.0.2.1 20 200
         start raw-udp recv 192.0.2.1 20 100
         $peer $udp send 192.0.2.1 20 100
         wait $!; unset 'started[1]'
         start raw-udp copy 192.0.2.1 20 200
         $peer $udp send 192.0.2.1 20 200
         finish",
    );
}

#[test]
fn a_lossless_wire_keeps_up_with_either_station_at_full_speed() {
    passes(
        "--lossless --loopback",
        "start raw-udp recv 239.1.1.1 150000 8192
         seqsend -d 239.1.1.1 -p 5000 -n 150000 -s 8192
         start raw-udp recv 192.0.2.1 150000 1024
         $peer seqsend -g -d 192.0.2.1 -p 5000 -n 150000 -s 1024
         finish
         [ $(drops) = 0 ]",
    );
}

/// Sends 8 KiB packets to a receiver that posts no buffer until they have all been sent.
fn send_to_full_queue(count: u32) -> String {
    format!(
        "mkfifo hold; exec 3<>hold
         start sh -c 'exec raw-udp hold 239.1.1.1 {count} 8192 <hold 3>&-'
         $peer seqsend -d 239.1.1.1 -p 5000 -n {count} -s 8192 3>&-\n"
    )
}

#[test]
fn the_backlog_holds_what_a_receiver_is_not_ready_for() {
    passes(
        "--lossless",
        &(send_to_full_queue(30_000) + "exec 3>&-; finish"),
    );
}

#[test]
fn a_backlog_that_overflows_fails_loudly() {
    let run = sim("--lossless", &(send_to_full_queue(34_000) + "finish"));
    assert_eq!(run.code, Some(1));
    assert!(run.stderr.contains("256 MiB backlog"), "{}", run.stderr);
}

#[test]
fn without_lossless_drops_are_counted() {
    let wait = "until [ $(drops) -ge 1000 ]; do sleep 0.01; done; sleep 0.1; drops";
    let run = passes("", &(send_to_full_queue(1000) + wait));
    assert_eq!(run.stdout.lines().last(), Some("1000"));
}

#[test]
fn a_receiver_that_is_killed_wedges_nobody() {
    passes(
        "--lossless",
        "start raw-udp recv 239.1.1.1 1000 8192
         victim=$!; started=(); disown; kill -STOP $victim
         start raw-udp recv 239.1.1.1 5000 8192
         raw-udp send 239.1.1.1 5000 8192 & started+=($!)
         sleep 0.2; kill -KILL $victim
         finish",
    );
}

/// More of them than the wire has places for, so each must have been cleared away.
#[test]
fn processes_that_are_killed_leave_no_place_taken_and_no_flow() {
    passes(
        "--lossless",
        "for round in $(seq 260); do
             start raw-udp recv 192.0.2.1 1000000 8000; receiver=$!; disown
             if ((round % 10 == 0)); then
                 raw-udp send 192.0.2.1 1000000 8000 & disown
                 sleep 0.0$((round % 7)); kill -KILL $!
                 while [ -e /proc/$! ]; do sleep 0.001; done
             fi
             kill -KILL $receiver
             while [ -e /proc/$receiver ]; do sleep 0.001; done
         done
         started=()
         start raw-udp recv 239.1.1.1 3000 8000; raw-udp send 239.1.1.1 3000 8000; finish
         # A flow that had outlived its process would keep these from the socket.
         start $udp recv 192.0.2.1 20 100; $peer $udp send 192.0.2.1 20 100; finish",
    );
}

#[test]
fn the_tap_has_every_frame_with_its_checksum_finished() {
    let run = passes(
        "--tap wire.pcap",
        "raw-udp send 239.1.1.1 3 1
         seqsend -g -d 239.1.1.2 -p 5000 -n 5 -s 1000
         $peer seqsend -d 239.1.1.3 -p 5000 -n 2 -s 1",
    );
    let capture = std::fs::read(run.folder.path().join("wire.pcap")).unwrap();
    assert_eq!(capture[..8], [0xd4, 0xc3, 0xb2, 0xa1, 2, 0, 4, 0]);
    let (mut rest, mut seen) = (&capture[24..], Vec::new());
    while !rest.is_empty() {
        let len = u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize;
        let packet = SlicedPacket::from_ethernet(&rest[16..][..len]).unwrap();
        let (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Udp(udp))) =
            (packet.net, packet.transport)
        else {
            panic!("the wire has chatter");
        };
        let (ip, header) = (ip.header().to_header(), udp.to_header());
        assert_eq!(
            header.calc_checksum_ipv4(&ip, udp.payload()),
            Ok(header.checksum)
        );
        seen.push((ip.destination[3], len));
        rest = &rest[16 + len..];
    }
    seen.sort();
    assert_eq!(
        seen,
        [&[(1, 60); 3][..], &[(2, 1050); 5], &[(3, 60); 2]].concat()
    );
}

#[test]
fn the_device_can_be_stepped_by_hand() {
    passes("", "RAWLANE_SIM_MANUAL=1 raw-udp step 239.1.1.1 1000 100");
}

#[test]
fn an_idle_device_leaves_the_cores_alone() {
    let script = "start raw-udp recv 239.1.1.1 1 1; sleep 1; cut -d' ' -f14,15 /proc/$!/stat";
    let run = passes("", script);
    let hundredths = run
        .stdout
        .split_whitespace()
        .map(|n| n.parse::<u32>().unwrap());
    assert!(hundredths.sum::<u32>() < 20, "{}", run.stdout);
}

#[test]
fn injected_faults_give_the_kernels_errors() {
    let run = sim("--memlock 64K", "ulimit -l; raw-udp send 239.1.1.1 1 1");
    assert_eq!(run.stdout, "64\n");
    assert!(run.stderr.contains("ibv_reg_mr") && run.stderr.contains("Cannot allocate memory"));
    let run = sim("--no-net-raw", "raw-udp send 239.1.1.1 1 1");
    assert!(run.stderr.contains("ibv_create_qp") && run.stderr.contains("not permitted"));
}

#[test]
fn ipv6_passes_between_the_stations() {
    passes(
        "",
        "net=\"python3 $TESTS/sim/stations.py\"
         start $peer $net recv6 2001:db8::2; $net send6 2001:db8::2; finish
         start $net recv6 2001:db8::1; $peer $net send6 2001:db8::1; finish
         start $peer $net recv6 ff3e::1234; $net send6 ff3e::1234; finish
         start $net recv6 ff3e::1234; $peer $net send6 ff3e::1234; finish
         ip -6 neighbour | grep -q '2001:db8::2 .* 02:00:00:00:00:02'
         ip -6 route | grep -q '^default dev sim0'",
    );
}

#[test]
fn tagged_frames_pass_unchanged_between_the_stations() {
    passes(
        "--loopback",
        "net=\"python3 $TESTS/sim/stations.py\"
         start $peer $net recv-tagged; $net send-tagged; finish
         start $net recv-tagged; $peer $net send-tagged; finish
         # The flow keeps the frame from sim0, which gets only the echo.
         start tagged echo; start $net recv-tagged; $peer $net send-tagged; finish",
    );
}
