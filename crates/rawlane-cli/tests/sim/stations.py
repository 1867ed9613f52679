"""IPv6 and VLAN traffic between the stations. Receivers print "ready" once they listen.

stations.py send6|recv6 ADDRESS
stations.py send-tagged|recv-tagged
"""

import socket
import struct
import sys

PAYLOAD = bytes(range(250)) * 32
# A full MTU after the tag: priority 5, VLAN 7, and an ethertype for experiments.
TAG = bytes.fromhex("8100a007")
MACS = bytes.fromhex("01005e010101020000000009")
REST = bytes.fromhex("88b5") + bytes(range(250)) * 36
ETH_P_ALL, SOL_PACKET, PACKET_AUXDATA = 3, 263, 8

index, interface = socket.if_nameindex()[-1]
mode = sys.argv[1]
socket.setdefaulttimeout(10)
if mode.endswith("6"):
    end = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
else:
    end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
    end.bind((interface, ETH_P_ALL))

if mode == "send6":
    end.sendto(PAYLOAD, (sys.argv[2], 5000))
elif mode == "recv6":
    end.bind((sys.argv[2], 5000))
    if sys.argv[2].startswith("ff"):
        group = socket.inet_pton(socket.AF_INET6, sys.argv[2])
        end.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group + struct.pack("I", index))
    print("ready", flush=True)
    assert end.recv(9000) == PAYLOAD
elif mode == "send-tagged":
    end.send(MACS + TAG + REST)
else:
    end.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    print("ready", flush=True)
    frame = b""
    while not frame.startswith(MACS):
        frame, notes, _, _ = end.recvmsg(10000, 64)
    # The kernel moves the tag out of the frame.
    control, protocol = struct.unpack_from("HH", notes[0][2], 16)
    assert (frame, struct.pack(">HH", protocol, control)) == (MACS + REST, TAG)
