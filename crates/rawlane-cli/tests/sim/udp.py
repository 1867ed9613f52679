"""One end of seqsend's stream on an ordinary socket: udp.py send|recv ADDRESS COUNT SIZE."""

import socket
import sys

PORT = 5000
mode, address, count, size = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])


def datagram(n):
    return n.to_bytes(8, "big") + bytes((n + i) % 251 for i in range(size))


sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
if mode == "send":
    for n in range(count):
        sock.sendto(datagram(n), (address, PORT))
else:
    sock.bind((address, PORT))
    if address.startswith("239."):
        membership = socket.inet_aton(address) + bytes(4)
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
    print("ready", flush=True)
    for n in range(count):
        assert sock.recv(65536) == datagram(n), f"datagram {n} is wrong"
