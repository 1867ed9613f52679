// The card splits off each packet's header, and swaps the two halves of its payload, through an interleaved key.
// The payloads then lie back to back in key order. The CPU copies only the first few, which show where the count starts.
//
//   cc interleaved_key.c $(pkg-config --cflags --libs rawlane) -o interleaved_key
//   rawlane sim --lossless -- ./interleaved_key
#include <arpa/inet.h>
#include <err.h>
#include <rawlane.h>
#include <stdio.h>
#include <string.h>

enum { PACKETS = 1000, HEADER = 4, HALF = 512 };

static rawlane_status check(rawlane_status status)
{
    if (status < 0) errx(1, "%s", rawlane_error());
    return status;
}

static uint8_t sample(uint64_t key, size_t offset) { return (uint8_t)(key + offset % 251); }

// This stands for the instrument, which sends the second half of its samples first.
static void send_packets(void)
{
    const struct sockaddr_in group = { .sin_family = AF_INET, .sin_port = htons(5000), .sin_addr = { inet_addr("239.1.2.3") } };
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    for (uint32_t key = 0; key < PACKETS; key++) {
        uint8_t packet[HEADER + 2 * HALF];
        const uint32_t header = htonl(key);
        memcpy(packet, &header, HEADER);
        for (size_t i = 0; i < 2 * HALF; i++)
            packet[HEADER + i] = sample(key, (i + HALF) % (2 * HALF));
        if (sendto(fd, packet, sizeof packet, 0, (const struct sockaddr *)&group, sizeof group) < 0) err(1, "sendto");
    }
}

int main(void)
{
    // Each piece of the pattern is ARRAY:LEN@OFFSET, in the order of the wire.
    const char *options = "--header-len 4 --seq 0:u32be --payload-len 1024 --pattern 0:512@512,0:512@0 "
                          "--rq interleaved --ring 256 --packets 1000";
    rawlane_receiver *receiver;
    check(rawlane_receiver_open("udp://239.1.2.3:5000", options, &receiver));
    send_packets();

    const rawlane_block *block;
    uint32_t key = 0;
    while (check(rawlane_receiver_next(receiver, -1, &block)) == RAWLANE_OK) {
        for (size_t slot = 0; slot < block->slots; slot++, key++) {
            const uint32_t expected = htonl(key);
            rawlane_bytes header;
            check(rawlane_block_header(block, slot, &header));
            if (header.len != HEADER || memcmp(header.data, &expected, HEADER)) errx(1, "header %u is wrong", key);
            for (size_t i = 0; i < 2 * HALF; i++)
                if (block->payload[slot * 2 * HALF + i] != sample(key, i)) errx(1, "payload %u is wrong", key);
        }
        rawlane_block_release(block);
    }

    const rawlane_report *report;
    check(rawlane_receiver_report(receiver, &report));
    if (key != PACKETS || report->copied > PACKETS / 2)
        errx(1, "%u payloads came, and %d were copied", key, (int)report->copied);
    printf("the card put %u of %u payloads in place\n", key - (uint32_t)report->copied, key);
    rawlane_receiver_close(receiver);
}
