"""Small captures of our own, each with the right result under default settings. check.py runs them.

Payload bytes are never zero, so a zero in an output is fill or padding. Cases named ok_* guard what already works.
"""

import hashlib
import random
import struct

CASES = {}
T0 = 1_700_000_000 * 10**6


def case(f):
    CASES[f.__name__] = f
    return f


def data(tag, n):
    return bytes(b or 1 for b in hashlib.shake_128(repr(tag).encode()).digest(n))


def cat(parts):
    return b"".join(parts)


def csum(b):
    b += b"\0" * (len(b) % 2)
    s = sum(struct.unpack(f">{len(b) // 2}H", b))
    while s >> 16:
        s = (s & 0xFFFF) + (s >> 16)
    return ~s & 0xFFFF


def ipv4(body, proto=17, src=1, dst=bytes([239, 255, 0, 1]), ident=0, frag=0):
    h = (
        struct.pack(
            ">BBHHHBBH4B", 0x45, 0, 20 + len(body), ident, frag, 64, proto, 0, 192, 0, 2, src
        )
        + dst
    )
    return h[:10] + struct.pack(">H", csum(h)) + h[12:] + body


def udp(p, src=1):
    h = struct.pack(">HHH", 4000, 5000, 8 + len(p))
    pseudo = bytes([192, 0, 2, src, 239, 255, 0, 1, 0, 17]) + h[4:]
    return h + struct.pack(">H", csum(pseudo + h + p) or 0xFFFF) + p


def eth(body, kind=0x0800):
    return bytes.fromhex("01005e7f0001020000000001") + struct.pack(">H", kind) + body


def frame(p, src=1):
    return eth(ipv4(udp(p, src), src=src))


def pcap_of(frames, snap=262144):
    """frames: (microseconds, Ethernet frame)"""
    out = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap, 1)]
    for t, f in frames:
        out += [struct.pack("<IIII", *divmod(T0 + t, 10**6), min(len(f), snap), len(f)), f[:snap]]
    return cat(out)


def pcap(packets):
    """A packet is bytes, or (bytes, microseconds or None[, last byte of the sender])."""
    frames = []
    for i, p in enumerate(packets):
        p, t, src = (*p, 1)[:3] if isinstance(p, tuple) else (p, None, 1)
        frames.append((1000 * i if t is None else t, frame(p, src)))
    return pcap_of(frames)


def right(packets, args, want=None, lost=0, restarts=0, keep=(), aside=(), may_refuse=False):
    """args: the layout, or None for the command that `inspect` prints. A count of None is not judged.

    want: the output's exact bytes, its files joined. keep: payloads that must all be in it.
    aside: payloads that must be in it or in the capture of unplaced packets. may_refuse: status 1 or 2 is right too.
    """
    return {
        "file": packets if isinstance(packets, bytes) else pcap(packets),
        "args": args,
        "want": want,
        "lost": lost,
        "restarts": restarts,
        "keep": keep,
        "aside": aside,
        "may_refuse": may_refuse,
    }


# ---- a plain counter
SEQ = "--header-len 8 --seq 0:u64be"


def plain(k, p):
    return struct.pack(">Q", k) + p


def two_runs(a, b):
    keys = [*range(a), *range(b)]
    ps = [data(i, 32) for i in range(a + b)]
    return right(
        [
            (plain(k, p), 1000 * i + 5 * 10**6 * (i >= a))
            for i, (k, p) in enumerate(zip(keys, ps, strict=False))
        ],
        SEQ,
        cat(ps),
        restarts=1,
    )


@case
def restart_in_window():
    "Two runs of 100 packets from key 0, five seconds apart."
    return two_runs(100, 100)


@case
def restart_below_the_first_key():
    "Keys 1000 to 1019; two seconds later, 0 to 79."
    keys = [*range(1000, 1020), *range(80)]
    return right(
        [(plain(k, data(k, 32)), 1000 * i + 2 * 10**6 * (i >= 20)) for i, k in enumerate(keys)],
        SEQ,
        cat(data(k, 32) for k in keys),
        restarts=1,
    )


@case
def ok_restart_past_window():
    "A run of 2,200, then one of 100."
    return two_runs(2200, 100)


@case
def gap_above_max_fill():
    "8 KiB payloads; 8,200 lost in a row (64.06 MiB, 54 ms at 10 Gb/s)."
    keys = [*range(100), *range(8300, 8400)]
    return right(
        [(plain(k, data(k, 8192)), 7 * k) for k in keys],
        SEQ,
        cat(data(k, 8192) if k in keys else bytes(8192) for k in range(8400)),
        lost=8200,
    )


@case
def longer_payload():
    "Payloads grow from 32 to 48 bytes after 70 packets."
    ps = [data(k, 32 if k < 70 else 48) for k in range(140)]
    return right([plain(k, p) for k, p in enumerate(ps)], SEQ, cat(ps))


@case
def shorter_payload():
    "Payloads shrink from 48 to 32 bytes after 70 packets."
    ps = [data(k, 48 if k < 70 else 32) for k in range(140)]
    return right([plain(k, p) for k, p in enumerate(ps)], SEQ, cat(ps))


@case
def fill_turns_to_skip():
    "Three short payloads at the start; key 100 of the 32-byte ones that follow is lost."
    ps = [data(k, 16 if k < 3 else 32) for k in range(140)]
    return right(
        [plain(k, p) for k, p in enumerate(ps) if k != 100],
        SEQ,
        cat(bytes(32) if k == 100 else p for k, p in enumerate(ps)),
        lost=1,
    )


@case
def two_senders_one_counter():
    "Two hosts send to one group, both counting from 0."
    ps = [(plain(k, data((s, k), 32)), None, s) for k in range(80) for s in (1, 2)]
    return right(ps, SEQ, aside=[p[0][8:] for p in ps], restarts=None)


@case
def count_overlap():
    "A feed under --count loses messages 30-32; the retransmission holds 28-32."

    def pk(first, n):
        return struct.pack(">QH", first, n) + cat(data(m, 8) for m in range(first, first + n))

    ps = [pk(m, 3) for m in range(0, 90, 3) if m != 30]
    ps.insert(14, pk(28, 5))
    return right(
        ps,
        "--header-len 10 --seq 0:u64be --count 8:u16be",
        aside=[data(m, 8) for m in range(90)],
        lost=None,
    )


# ---- RTP
def rtp(seq, p, ts=0, ssrc=0x11223344, mark=0, pt=96, first=0x80):
    return struct.pack(">BBHII", first, mark << 7 | pt, seq & 0xFFFF, ts & 0xFFFFFFFF, ssrc) + p


def audio(lens, drop=()):
    ps, want, ts = [], [], 0
    for k, n in enumerate(lens):
        want.append(bytes(n) if k in drop else data(k, n))
        if k not in drop:
            ps.append(rtp(k, data(k, n), ts))
        ts += n // 4
    return right(ps, "--format rtp", cat(want), lost=len(drop))


@case
def rtp_short_payload_padded():
    "L16 stereo as GStreamer's rtpL16pay cuts it: a short packet ends each input buffer. No loss."
    return audio(([1388] * 47 + [300]) * 2 + [1388] * 4)


@case
def rtp_audio_loss_shifts():
    "L16 stereo as ffmpeg cuts it (two full packets, one shorter); one is lost. Timestamps give its size."
    return audio([146 * 4, 146 * 4, 117 * 4] * 30, drop={70})


@case
def rtp_padding_only():
    "Packet 80 is all padding (a bandwidth probe)."
    ps = [
        rtp(k, bytes(15) + b"\x10", first=0xA0) if k == 80 else rtp(k, data(k, 64))
        for k in range(120)
    ]
    return right(ps, "--format rtp", cat(data(k, 64) for k in range(120) if k != 80))


@case
def rtp_failover_with_overlap():
    "A new SSRC overlaps the old for 10 packets, then sends 600 alone."
    a = [rtp(k, data(("a", k), 16)) for k in range(100)]
    b = [rtp(30000 + k, data(("b", k), 16), ssrc=0x55667788) for k in range(610)]
    ps = a[:90] + [p for pair in zip(b[:10], a[90:], strict=False) for p in pair] + b[10:]
    return right(ps, "--format rtp", keep=[p[12:] for p in a + b[10:]], restarts=1)


def rtp_outage(n):
    keys = [*range(2200), *range(2200 + n, 4400 + n)]
    have = set(keys)
    return right(
        [(rtp(k, data(k, 8), 2 * k), 8 * k) for k in keys],
        "--format rtp",
        cat(data(k, 8) if k in have else bytes(8) for k in range(4400 + n)),
        lost=n,
    )


@case
def rtp_outage_40000():
    "40,000 lost (0.32 s at 125 kpps). RTP timestamps and arrival times both show it."
    return rtp_outage(40000)


@case
def rtp_restart_forward():
    "The sender restarts with the same SSRC, a new random sequence number and timestamp, 2 ms later."
    ps = [rtp(k, data(k, 64), 16 * k) for k in range(100)] + [
        rtp(20000 + k, data(k + 100, 64), 0x9000_0000 + 16 * k) for k in range(100)
    ]
    return right(ps, "--format rtp", cat(p[12:] for p in ps), restarts=1)


# ---- ST 2110-20 / RFC 4175, 8-bit 4:2:2
def video(frames, w, h, room, block=False, seq=0, high=True):
    """Gives (packet, offset in the file, pixels). room: bytes for line headers and pixels, or with block, for pixels."""
    line, out = 2 * w, []
    for f in range(frames):
        pic, at = data(("pic", f), line * h), 0
        while at < len(pic):
            left, segs, start = room, [], at
            while at < len(pic) and left >= (4 if block else 10):
                left -= 0 if block else 6
                n = min(left // 4 * 4, line - at % line)
                segs.append((n, at // line, at % line // 2))
                at, left = at + n, left - n
            hdr = cat(
                struct.pack(">HHH", n, y, x | 0x8000 * (i + 1 < len(segs)))
                for i, (n, y, x) in enumerate(segs)
            )
            px = pic[start:at]
            body = px.ljust(room, b"\0") if block == "pad" else px
            out.append(
                (
                    rtp(
                        seq,
                        struct.pack(">H", seq >> 16 if high else 0) + hdr + body,
                        3600 * f,
                        mark=at == len(pic),
                    ),
                    f * len(pic) + start,
                    px,
                )
            )
            seq += 1
    return out, frames * line * h


def picture(sent, size, drop=(), lost=None):
    want = bytearray(size)
    kept = [s for i, s in enumerate(sent) if i not in drop]
    for _, at, px in kept:
        want[at : at + len(px)] = px
    return right(
        [s[0] for s in kept],
        "--format st2110-20",
        bytes(want),
        lost=len(drop) if lost is None else lost,
    )


@case
def ok_st2110_whole():
    "General packing with lines split across packets, as ffmpeg and GStreamer send. No loss."
    return picture(*video(5, 64, 24, 100, seq=65500))


@case
def st2110_loss_shifts_picture():
    "The same with one packet lost."
    return picture(*video(5, 64, 24, 100), drop={80})


@case
def st2110_padded_last_packet():
    "Block packing, with each frame's last packet padded past its stated length. No loss."
    return picture(*video(4, 100, 32, 180, block="pad"))


@case
def st2110_joined_mid_frame():
    "Reception starts at a frame's 11th packet, as it does live. No loss after that."
    sent, size = video(4, 90, 32, 180, block=True)
    r = picture(sent, size, drop=set(range(10)))
    r.update(lost=None)
    return r


# ---- VITA 49 and DIFI
def vrt(n, p, sid=1, sec=None, frac=None, tsf=2, kind=1, pad=None):
    body = struct.pack(">I", sid)
    if pad is not None:
        body += struct.pack(">II", pad << 27 | 0x6A621E, 0)
    body += (b"" if sec is None else struct.pack(">I", sec)) + (
        b"" if frac is None else struct.pack(">Q", frac)
    )
    flags = (sec is not None) << 6 | (0 if frac is None else tsf << 4) | n % 16
    return (
        struct.pack(
            ">BBH", kind << 4 | (pad is not None) << 3, flags, 1 + (len(body) + len(p)) // 4
        )
        + body
        + p
    )


def difi(n, ps, p, sid=1, pad=0):
    return vrt(n, p, sid, 1_700_000_000 + ps // 10**12, ps % 10**12, pad=pad)


def timed(steps, fmt="difi"):
    t, ps = 0, []
    for k, step in enumerate(steps):
        ps.append(difi(k, t, data(k, 32)))
        t += step
    return right(ps, "--format " + fmt, cat(p[28:] for p in ps), restarts=None)


@case
def difi_rate_halves():
    "The sample rate halves after 100 packets; the packet count runs on. No loss."
    return timed([10**9] * 100 + [2 * 10**9] * 100)


@case
def difi_two_rates():
    "Stream 1 at four times the packet rate of stream 2. No loss."
    ps = sorted(
        [(k * 10**9, 1, k) for k in range(200)] + [(4 * k * 10**9, 2, k) for k in range(50)]
    )
    ps = [difi(k, t, data((s, k), 32), s) for t, s, k in ps]
    return right(ps, "--format difi", aside=[p[28:] for p in ps])


@case
def difi_two_sizes():
    "Two stream ids in step, with 32- and 64-byte payloads; stream 2 loses packet 80."
    ps = [
        difi(k, k * 10**9, data((s, k), 32 * s), s)
        for k in range(120)
        for s in (1, 2)
        if (s, k) != (2, 80)
    ]
    return right(ps, "--format difi", aside=[p[28:] for p in ps], lost=None)


def count_only(n):
    keys = [*range(100), *range(100 + n, 200)]
    return right(
        [(vrt(k, data(k, 32)), 1000 * k) for k in keys],
        "--format vita49",
        cat(data(k, 32) if k in keys else bytes(32) for k in range(200)),
        lost=n,
    )


@case
def ok_vita49_count_lose_10():
    "No timestamps; 10 lost."
    return count_only(10)


@case
def vita49_count_lose_11():
    "No timestamps; 11 lost."
    return count_only(11)


@case
def vita49_extension_data():
    "Every 25th signal packet is followed by an extension data packet (type 3) with the same stream id and its own count."
    ps = []
    for k in range(200):
        ps.append(vrt(k, data(k, 32)))
        if k % 25 == 24:
            ps.append(vrt(k // 25, data(("x", k), 32), kind=3))
    return right(ps, "--format vita49", cat(data(k, 32) for k in range(200)))


@case
def vita49_context_then_data():
    "One datagram holds a context packet and then a data packet."
    ps = [(vrt(0, bytes(4), kind=4) if k == 80 else b"") + vrt(k, data(k, 32)) for k in range(120)]
    return right(ps, "--format vita49", cat(data(k, 32) for k in range(120)))


@case
def vita49_vrl():
    "Each packet is in a VITA 49.1 (VRL) frame."
    ps = [vrt(k, data(k, 32)) for k in range(80)]
    return right(
        [
            b"VRLP" + struct.pack(">I", k << 20 | len(p) // 4 + 3) + p + b"VEND"
            for k, p in enumerate(ps)
        ],
        "--format vita49",
        cat(p[8:] for p in ps),
        may_refuse=True,
    )


# ---- SPEAD 64-48
def heap(cnt, body=b"", imm=(), addr=((0x3300, 0),), room=64, repeat=True):
    out = []
    for at in range(0, max(len(body), 1), room):
        part = body[at : at + room]
        items = [
            1 << 63 | i << 48 | v for i, v in ((1, cnt), (2, len(body)), (3, at), (4, len(part)))
        ]
        if repeat or at == 0:
            items += [1 << 63 | i << 48 | v for i, v in imm] + [i << 48 | v for i, v in addr]
        out.append(struct.pack(f">4BHH{len(items)}Q", 0x53, 4, 2, 6, 0, len(items), *items) + part)
    return out


def descriptors(cnt):
    return heap(cnt, data("descriptor", 48), addr=((5, 0),))


def control(cnt, what):
    return heap(cnt, b"\0", imm=((6, what),), addr=((0, 0),))


SPEAD = "--format spead"


def engines(present, desc):
    cnt, ps, want = list(range(4)), [], []
    for k in range(30):
        for a in present:
            if desc and k == 5 + 3 * a:
                ps += descriptors(cnt[a])
                cnt[a] += 4
            ps += heap(cnt[a], data((a, k), 128), [(0x1600, 4096 * k), (0x4101, a)])
            cnt[a] += 4
            want.append(data((a, k), 128))
    return right(ps, None, cat(want))


@case
def spead_engines_with_descriptors():
    "Four F-engines count id + 4n, as katgpucbf does, and each spends one number on descriptors at its own time."
    return engines(range(4), True)


@case
def spead_last_heap_lost():
    "The heap before the stop heap is lost."
    ps = control(1, 0) + [p for k in range(19) for p in heap(2 + k, data(k, 128))] + control(22, 2)
    return right(ps, SPEAD, cat(data(k, 128) for k in range(19)) + bytes(128), lost=2)


@case
def spead_second_run():
    "Start, 20 heaps, stop; then the same again with other data."
    ps = [
        p
        for r in range(2)
        for p in control(1, 0)
        + [p for k in range(20) for p in heap(2 + k, data((r, k), 128))]
        + control(22, 2)
    ]
    return right(ps, SPEAD, cat(data((r, k), 128) for r in range(2) for k in range(20)), restarts=1)


def heaps_of(sizes):
    return right(
        [p for k, n in enumerate(sizes) for p in heap(1 + k, data(k, n), room=16)],
        SPEAD,
        cat(data(k, n) for k, n in enumerate(sizes)),
    )


@case
def spead_heap_grows():
    "After the first window, five heaps are twice as large. Each packet states its heap's size."
    return heaps_of([128] * 260 + [256] * 5)


@case
def spead_immediates_only():
    "Every heap carries its value as an immediate item."
    return right(
        [
            p
            for k in range(20)
            for p in heap(1 + k, b"\0", [(0x1600, 0x010101010101 + k)], ((0, 0),))
        ],
        SPEAD,
        keep=[(0x010101010101 + k).to_bytes(6, "big") for k in range(20)],
        may_refuse=True,
    )


# ---- VDIF, VTP, CODIF
def vdif(sec, n, p, thread=0, station=1, epoch=46, invalid=0):
    return (
        struct.pack(
            "<8I",
            invalid << 31 | sec,
            epoch << 24 | n,
            (32 + len(p)) // 8,
            1 << 26 | thread << 16 | station,
            0,
            0,
            0,
            0,
        )
        + p
    )


def vdif_stream(rate, keys, args="--format vdif", sec=1000, vtp=False):
    ps = [
        (
            (struct.pack("<Q", k) if vtp else b"") + vdif(sec + k // rate, k % rate, data(k, 64)),
            k * 10**6 // rate,
        )
        for k in keys
    ]
    have, span = set(keys), range(min(keys), max(keys) + 1)
    return right(
        ps,
        args,
        cat(data(k, 64) if k in have else bytes(64) for k in span),
        lost=len(span) - len(have),
    )


@case
def ok_vdif_rate_from_later_seconds():
    "100 frames/s for 3 s; frames 95-99 are lost."
    return vdif_stream(100, [k for k in range(300) if not 95 <= k < 100])


@case
def ok_vdif_first_second_cut():
    "2,500 frames/s for 3 s; the first second's last 100 are lost. It must be right live too."
    return vdif_stream(2500, [k for k in range(7500) if not 2400 <= k < 2500])


@case
def vdif_vtp_second_equals_length():
    "VTP prefix, 104-byte datagrams, seconds 10 to 15. In second 13 the seconds field reads as the datagram's length."
    return vdif_stream(50, range(300), sec=10, vtp=True)


@case
def ok_vdif_vtp_other_seconds():
    "The same, from second 20."
    return vdif_stream(50, range(300), sec=20, vtp=True)


@case
def vdif_late_thread():
    "Thread 1 starts 2,100 frames after thread 0."
    ps = [
        vdif(1000 + k // 100, k % 100, data((t, k), 8), t)
        for k in range(2400)
        for t in (0, 1)
        if t == 0 or k >= 2100
    ]
    return right(ps, "--format vdif", keep=[p[32:] for p in ps], lost=None)


@case
def vdif_two_epochs():
    "Two stations at the same instant, one counting from the epoch before (181 days earlier)."
    ps = [
        vdif(
            1000 + k // 50 + 181 * 86400 * (s - 1),
            k % 50,
            data((s, k), 32),
            station=s,
            epoch=48 - s,
        )
        for k in range(150)
        for s in (1, 2)
    ]
    return right(ps, "--format vdif", cat(p[32:] for p in ps))


@case
def vdif_invalid_frames():
    "The sender marks frames 70-79 invalid. With the headers stripped, only fill can say so."
    ps = [vdif(1000 + k // 50, k % 50, data(k, 32), invalid=70 <= k < 80) for k in range(150)]
    return right(
        ps,
        "--format vdif",
        cat(bytes(32) if 70 <= k < 80 else data(k, 32) for k in range(150)),
        lost=None,
    )


@case
def vtp_two_senders():
    "Two back ends, a thread each, send to one port with counters of their own."
    ps = [
        (struct.pack("<Q", k) + vdif(1000 + k // 50, k % 50, data((t, k), 32), t), None, 1 + t)
        for k in range(100)
        for t in (0, 1)
    ]
    return right(ps, "--format vtp", aside=[p[0][40:] for p in ps], restarts=None)


def codif(k, p, per, period=27, order="<"):
    words = struct.pack(
        "<IIBBBBHH4HHHIQI20x",
        k % per,
        period * (1000 + k // per),
        3,
        8,
        0,
        0,
        0,
        period,
        0,
        0,
        0,
        1,
        1,
        1,
        len(p) // 8,
        per * len(p),
        0xFEEDCAFE,
    )
    return (words if order == "<" else struct.pack(">8Q", *struct.unpack("<8Q", words))) + p


def codif_stream(keys, per, **more):
    have, span = set(keys), range(min(keys), max(keys) + 1)
    return right(
        [codif(k, data(k, 32), per, **more) for k in keys],
        "--format codif",
        cat(data(k, 32) if k in have else bytes(32) for k in span),
        lost=len(span) - len(have),
    )


@case
def ok_codif():
    "Three periods of 90 frames; two lost in the middle."
    return codif_stream([k for k in range(270) if k not in (100, 101)], 90)


@case
def codif_period_end_lost():
    "The header gives 90 frames a period; frames 80-89 are lost."
    return codif_stream([k for k in range(150) if not 80 <= k < 90], 90)


@case
def codif_big_endian():
    "Big-endian header words."
    r = codif_stream(range(100), 90, order=">")
    return {**r, "may_refuse": True}


# ---- MoldUDP64
def msg(tag):
    return b"\0\x0a" + data(tag, 10)


def mold(first, ms, count=None, session=b"SESSION001"):
    return session + struct.pack(">QH", first, len(ms) if count is None else count) + cat(ms)


def feed(tag, n, **more):
    return [mold(m, [msg((tag, m + i)) for i in range(3)], **more) for m in range(1, n, 3)]


@case
def ok_mold_overlap_and_end():
    "An overlapping retransmission, and an end of session that reveals three lost messages."
    ps = feed(0, 300)
    got = (
        ps[:30]
        + ps[31:40]
        + [mold(89, [msg((0, m)) for m in range(89, 96)])]
        + ps[40:-1]
        + [mold(301, [], 0xFFFF)]
    )
    return right(got, "--format moldudp64", cat(p[20:] for p in ps[:-1]), lost=3)


@case
def mold_restart_same_name():
    "End of session, then the feed starts again from 1 under the same name."
    a, b = feed(0, 300), feed(1, 300)
    return right(
        a + [mold(301, [], 0xFFFF)] + b,
        "--format moldudp64",
        cat(p[20:] for p in a + b),
        restarts=1,
    )


@case
def mold_wrong_message_length():
    "Packet 80's last message is cut: its length says 10, and 4 bytes follow."
    ps = feed(0, 300)
    return right(
        ps[:80] + [ps[80][:-6]] + ps[81:],
        "--format moldudp64",
        cat(p[20:] for p in ps[:80] + ps[81:]),
        lost=3,
    )


# ---- SLS
def sls(f, n, p, module=0, kind=3):
    return struct.pack("<QIIQQHHHHIHBB", f, 0, n, 0, 0, module, 0, 0, 0, 0, 0, kind, 2) + p


@case
def ok_sls():
    "Two modules, 16 packets a frame, one lost."
    all_ = [(f, m, n) for f in range(1, 7) for m in (0, 1) for n in range(16)]
    return right(
        [sls(f, n, data((f, m, n), 16), m) for f, m, n in all_ if (f, m, n) != (3, 1, 15)],
        "--format sls",
        cat(bytes(16) if k == (3, 1, 15) else data(k, 16) for k in all_),
        lost=1,
    )


@case
def sls_partial_readout():
    "Jungfrau with readnrows 128: packets 48-79 of each frame, as the vendor's simulator sends. No loss."
    ps = [sls(f, n, data((f, n), 16)) for f in range(1, 7) for n in range(48, 80)]
    return right(ps, "--format sls", cat(p[48:] for p in ps))


@case
def sls_round_robin():
    "The detector deals frames to two receivers; this one gets the odd ones. No loss."
    ps = [sls(f, n, data((f, n), 16)) for f in range(1, 20, 2) for n in range(8)]
    return right(ps, "--format sls", cat(p[48:] for p in ps))


# ---- CHDR
def chdr(k, ticks, p, bus=64, eob=0, epid=2):
    hlen = max(16, bus // 8)
    return (
        struct.pack("<HHHBBQ", epid, hlen + len(p), k & 0xFFFF, 7 << 5, eob << 1, ticks).ljust(
            hlen, b"\0"
        )
        + p
    )


@case
def ok_chdr():
    "Timestamped data over the count's wrap, one lost, and a short end of burst."
    ps = [data(k, 64 if k < 99 else 20) for k in range(100)]
    return right(
        [chdr(65500 + k, 16 * k, p, eob=k == 99) for k, p in enumerate(ps) if k != 70],
        "--format chdr",
        cat(bytes(64) if k == 70 else p for k, p in enumerate(ps)),
        lost=1,
    )


@case
def chdr_wide_bus():
    "A 512-bit bus: 48 bytes of header padding follow the timestamp. Timestamps rise by 64 samples of 4 bytes."
    return right(
        [chdr(k, 64 * k, data(k, 256), 512) for k in range(80)],
        "--format chdr",
        cat(data(k, 256) for k in range(80)),
        may_refuse=True,
    )


@case
def chdr_overflow():
    "An overflow: the count runs on, and the timestamps jump by 50 packets."
    return right(
        [chdr(k, 16 * (k + 50 * (k >= 80)), data(k, 64)) for k in range(160)],
        "--format chdr",
        cat(data(k, 64) for k in range(80))
        + bytes(50 * 64)
        + cat(data(k, 64) for k in range(80, 160)),
        lost=50,
    )


# ---- GVSP
def image(block, w, h, tag=None, room=100, long=False, pad=False, upto=None):
    def hdr(kind, n):
        return (
            struct.pack(">HHB3xQI", 0, 0, 0x80 | kind, block, n)
            if long
            else struct.pack(">HHI", 0, block, kind << 24 | n)
        )

    px = data(block if tag is None else tag, w * h)
    parts = [px[at : at + room] for at in range(0, len(px), room)][:upto]
    ps = [
        hdr(1, 0)
        + struct.pack(
            ">HHQIIIIIHH",
            0,
            1,
            1000 * (block if tag is None else tag),
            0x01080001,
            w,
            h,
            0,
            0,
            0,
            0,
        )
    ]
    ps += [hdr(3, 1 + i) + (p.ljust(room, b"\0") if pad else p) for i, p in enumerate(parts)]
    return ps + [hdr(2, 1 + len(parts)) + struct.pack(">HHI", 0, 1, h)], px


def images(ims, **more):
    return right(
        [p for ps, _ in ims for p in ps], "--format gvsp", cat(px for _, px in ims), **more
    )


@case
def ok_gvsp_long_header():
    "The 20-byte header, block ids across 2^32, and one lost short last packet."
    ims = [image(2**32 - 3 + i, 32, 20, long=True) for i in range(8)]
    ims[5] = (ims[5][0][:-2] + ims[5][0][-1:], ims[5][1][:600] + bytes(40))
    return images(ims, lost=1)


@case
def ok_gvsp_wrap():
    "The short block id goes from 65,535 to 1."
    return images([image(b, 32, 20) for b in (65532, 65533, 65534, 65535, 1, 2, 3)])


@case
def gvsp_single_shots():
    "Five one-image acquisitions, all block 1."
    return images([image(1, 32, 20, tag=i) for i in range(5)], restarts=4)


@case
def gvsp_restart_from_high_id():
    "Block 40,005, then a new acquisition from 1."
    return images([image(b, 32, 20) for b in (*range(40000, 40006), *range(1, 7))], restarts=1)


@case
def gvsp_image_grows():
    "After the first window the region of interest doubles. Each leader states the size."
    return images([image(1 + i, 32, 100 if i < 66 else 200) for i in range(70)])


@case
def gvsp_padded_last_packet():
    "The camera pads each image's last packet to full size."
    return images([image(1 + i, 32, 20, pad=True) for i in range(8)])


@case
def gvsp_multipart():
    "Multi-part data packets (format 7), one part."
    ims = [image(1 + i, 32, 20, long=True) for i in range(8)]

    def part(p):
        at = 100 * (int.from_bytes(p[16:20], "big") - 1)
        return (
            p[:4] + b"\x87" + p[5:20] + struct.pack(">BBHI", 0, 0, 0, at) + p[20:]
            if p[4] == 0x83
            else p
        )

    return images([([part(p) for p in ps], px) for ps, px in ims], may_refuse=True)


# ---- captures
def frames(n=100, size=32):
    return [(1000 * k, frame(plain(k, data(k, size)))) for k in range(n)]


def payloads(n=100, size=32):
    return cat(data(k, size) for k in range(n))


@case
def capture_damaged_length():
    "Record 50's captured length has one bit flipped (1 MiB more), above both the snap length and its own wire length."
    b = bytearray(pcap_of(frames()))
    b[24 + 50 * (16 + 82) + 10] ^= 0x10
    return right(bytes(b), SEQ, payloads(), may_refuse=True)


@case
def capture_bad_checksum_wins():
    "All checksums are right but one. That packet is followed by a good copy."
    fs = frames()
    fs.insert(70, (fs[70][0], fs[70][1][:-1] + bytes([fs[70][1][-1] ^ 0x55])))
    return right(pcap_of(fs), SEQ, payloads())


@case
def capture_gso():
    "Captured on a host with UDP segmentation or GRO: each record is eight datagrams under one UDP header."
    return right(
        [cat(plain(k, data(k, 32)) for k in range(b, b + 8)) for b in range(0, 640, 8)],
        SEQ,
        payloads(640),
    )


@case
def capture_snap_length():
    "Payloads of 200 bytes under a snap length of 96."
    return right(
        pcap_of(frames(size=200), snap=96),
        SEQ,
        cat(data(k, 200)[:46].ljust(200, b"\0") for k in range(100)),
    )


@case
def capture_erspan():
    "The stream as a switch mirrors it, in GRE/ERSPAN II."
    fs = [
        (
            t,
            eth(
                ipv4(
                    struct.pack(">HHIII", 0x1000, 0x88BE, k, 0x10000001, 0) + f,
                    47,
                    9,
                    bytes([192, 0, 2, 10]),
                )
            ),
        )
        for k, (t, f) in enumerate(frames())
    ]
    return right(pcap_of(fs), SEQ, payloads())


# ---- odd sources, replays and restarts
SOURCES = "--header-len 9 --seq 0:u64be --source 8:u8"


def sourced(k, s, p):
    return struct.pack(">QB", k, s) + p


@case
def replayed_burst():
    "300 old packets come again, far behind the window; then the count goes on where it stopped."
    return right(
        [plain(k, data(k, 16)) for k in (*range(6000), *range(1000, 1300), *range(6000, 7000))],
        SEQ,
        payloads(7000, 16),
    )


@case
def wrong_clock_is_heard_first():
    "Of four listed sources, the one that is heard first is a million keys ahead."
    ps = [sourced(k + 10**6 * (s == 0), s, data((s, k), 16)) for k in range(3000) for s in range(4)]
    return right(
        ps,
        SOURCES + " --sources 0-3",
        cat(data((s, k), 16) if s else bytes(16) for k in range(3000) for s in range(4)),
        lost=3000,
    )


@case
def one_source_jumps_ahead():
    "One of four sources jumps a million keys ahead, and sends the capture's last packet."
    ps = [
        sourced(k + 10**6 * (s == 3 and k >= 2500), s, data((s, k), 16))
        for k in range(5000)
        for s in range(4)
    ]
    return right(
        ps,
        SOURCES,
        cat(
            bytes(16) if s == 3 and k >= 2500 else data((s, k), 16)
            for k in range(5000)
            for s in range(4)
        ),
        lost=2500,
    )


@case
def sources_half_a_step_apart():
    "One source counts 0, 16, 32 and the other 8, 24, 40. No loss."
    ps = [sourced(16 * k + 8 * s, s, data((s, k), 16)) for k in range(500) for s in (0, 1)]
    return right(ps, SOURCES + " --seq-step 16", cat(p[9:] for p in ps))


@case
def backup_is_another_stream():
    "The backup leg carries other data, 700 keys ahead. The main leg is whole."
    other = lambda p: eth(ipv4(udp(p)[:6] + bytes(2) + p, dst=bytes([239, 255, 0, 2])))
    fs = [
        (1000 * k, f)
        for k in range(2000)
        for f in (frame(plain(k, data(k, 16))), other(plain(k + 700, data(("b", k), 16))))
    ]
    return right(
        pcap_of(fs),
        SEQ + " --dst 239.255.0.1:5000 --backup 239.255.0.2:5000",
        keep=[data(k, 16) for k in range(2000)],
        lost=None,
        restarts=None,
        may_refuse=True,
    )


@case
def backup_given_twice():
    "Three legs, each 20 packets after the one before. Each key comes on just one or two of them."
    fs = []
    for leg in range(3):
        to = bytes([239, 255, 0, 1 + leg])
        for k in range(300):
            if k // 30 % 3 == leg or k % 7 == leg:
                p = plain(k, data(k, 32))
                fs.append((1000 * (k + 20 * leg), eth(ipv4(udp(p)[:6] + bytes(2) + p, dst=to))))
    legs = " --dst 239.255.0.1:5000 --backup 239.255.0.2:5000 --backup 239.255.0.3:5000"
    return right(pcap_of(sorted(fs)), SEQ + legs, payloads(300))


@case
def clock_starts_again_each_hour():
    "A lidar's only key is a microsecond clock, which returns to 0 at 3,600,000,000."
    ps = [spin(i, 3_599_500_000) for i in range(800)]
    return right(ps, "--seq 1200:u32le --seq-step 1327", cat(ps), restarts=None)


@case
def capture_ip_length_zero():
    "Segmentation offload left the IP length at 0."
    return right(pcap_of([(t, f[:16] + bytes(2) + f[18:]) for t, f in frames()]), SEQ, payloads())


# ---- through `rawlane inspect`, and the command that it prints
def spin(i, start=1_000_000):
    "A spinning lidar's packet: 12 blocks with an azimuth each, and a clock at byte 1,200."
    blocks = cat(
        b"\xff\xee"
        + struct.pack("<H", int((12 * i + b) * 39.81 + data((i, b), 1)[0] / 256) % 36000)
        + data((i, b), 96)
        for b in range(12)
    )
    return blocks + struct.pack("<I", int(start + i * 1327.104) % 3_600_000_000) + b"\x37\x22"


def exchange_feed(counts):
    "A 40-byte header with a message count at 14, a byte offset at 16, the message number at 24 and a time at 32."
    ps, number, offset, now, chance = [], 1, 0, T0 * 1000, random.Random(1)
    for n in counts:
        now += chance.randrange(10**5, 10**8) if n else 10**9 + chance.randrange(10**6)
        body = cat(struct.pack("<HBBQ", 42, 0x51, 0, now) + data(number + m, 32) for m in range(n))
        ps.append(
            struct.pack("<BBHIIHHQQQ", 1, 0, 0x8003, 1, 77, len(body), n, offset, number, now)
            + body
        )
        number, offset = number + n, offset + len(body)
    return right(ps, None, keep=[data(m, 32) for m in range(1, number)])


def ouster(frames, gone):
    "64 packets a turn, of 16 columns. gone(frame, packet) says which are lost."
    ps, want, chance = [], [], random.Random(1)
    for f in frames:
        for n in range(64):
            start = 10**11 + (64 * f + n) * 1_562_500 + chance.randrange(-1500, 1500)
            columns = cat(
                struct.pack("<QHH", start + 97_656 * c, 16 * n + c, 1) + data((f, n, c), 64)
                for c in range(16)
            )
            want.append(bytes(len(columns)) if gone(f, n) else columns)
            if not gone(f, n):
                ps.append(
                    (
                        struct.pack("<HH", 1, f)
                        + b"\x11\x22\x33\x01\x02\x03\x04\x05"
                        + bytes(20)
                        + columns
                        + bytes(32),
                        start // 1000,
                    )
                )
    return right(ps, None, cat(want), lost=len(want) - len(ps))


@case
def inspect_feed_of_mostly_one_message():
    "Nearly every packet has one message of one size. No loss."
    return exchange_feed(
        [0 if i % 200 == 199 else 2 + i // 100 % 3 if i % 100 == 50 else 1 for i in range(3000)]
    )


@case
def inspect_lidar_azimuth_is_no_counter():
    "No loss."
    return right(
        [spin(i) for i in range(1000)], None, keep=[data((i, 11), 96) for i in range(1000)]
    )


@case
def inspect_counter_in_the_tail():
    "Ten blocks with an azimuth each; the counter is the packet's last four bytes, and wraps. Four are lost."
    kept = [i for i in range(1500) if not 900 <= i < 904]
    ps = [
        cat(
            b"\xff\xee" + struct.pack("<H", (10 * i + b) * 20 % 36000) + data((i, b), 120)
            for b in range(10)
        )
        + bytes(8)
        + struct.pack(
            "<HIBB6BI", 600, i * 555 % 10**6, 0x37, 0x42, 24, 1, 1, 0, 0, 0, (i - 700) % 2**32
        )
        for i in kept
    ]
    return right(ps, None, keep=[data((i, 0), 120) for i in kept], lost=4)


@case
def inspect_ouster_outage():
    "44 turns are lost."
    return ouster(range(100, 150), lambda f, n: 103 <= f < 147)


@case
def inspect_ancillary_is_not_video():
    "ST 2110-40, whose payload header resembles ST 2110-20's."
    bodies = [
        struct.pack(">HHB3x", 0, n, n > 0) + (b"\0\x90\0\0" + data(i, n - 4) if n else b"")
        for i, n in enumerate((32, 104, 32, 0, 32, 0) * 15)
    ]
    return right(
        [rtp(i, b, i // 3 * 1501, mark=len(b) == 8, pt=100) for i, b in enumerate(bodies)],
        None,
        cat(bodies),
    )


@case
def inspect_new_ssrc_in_each_packet():
    "As one subtitle sender has it. No loss."
    bodies = [data(i, 215 if i % 4 == 3 else 1204) for i in range(12)]
    return right(
        [
            rtp(41587 + i, b, i // 4 * 1003, int.from_bytes(data(("s", i), 4), "big"), i % 4 == 3)
            for i, b in enumerate(bodies)
        ],
        None,
        keep=bodies,
        restarts=None,
    )


@case
def inspect_fec_on_the_same_port():
    "Every tenth packet is followed by FEC with the same SSRC, another payload type and its own count."
    bodies = [cat(b"\x47" + data((i, j), 187) for j in range(7)) for i in range(400)]
    ps = [
        p
        for i, b in enumerate(bodies)
        for p in [rtp(100 + i, b, 90 * i, pt=33), rtp(20000 + i // 10, data(("f", i), 1332))][
            : 1 + (i % 10 == 9)
        ]
    ]
    return right(ps, None, cat(bodies))


@case
def inspect_transport_stream_without_rtp():
    "There is no packet counter; the payloads are wanted as they came."
    ps = [
        cat(bytes([0x47, 1, 0, 0x10 | (7 * i + j) % 16]) + data((i, j), 184) for j in range(7))
        for i in range(50)
    ]
    return right(ps, None, cat(ps))
