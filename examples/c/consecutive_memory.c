// Thirty datagrams of 4 KiB, which have no header and no key, become 120 KiB of consecutive memory with no copy.
//
//   cc consecutive_memory.c $(pkg-config --cflags --libs rawlane) -o consecutive_memory
//   rawlane sim --lossless -- ./consecutive_memory
#include <arpa/inet.h>
#include <err.h>
#include <rawlane.h>
#include <stdio.h>
#include <string.h>

enum { DATAGRAMS = 30, LEN = 4096 };

static uint8_t picture[DATAGRAMS * LEN];

static void check(rawlane_status status)
{
    if (status < 0) errx(1, "%s", rawlane_error());
}

// This stands for a camera.
static void send_picture(void)
{
    const struct sockaddr_in group = { .sin_family = AF_INET, .sin_port = htons(5000), .sin_addr = { inet_addr("239.1.2.3") } };
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    for (size_t i = 0; i < sizeof picture; i++)
        picture[i] = (uint8_t)(i % 251);
    for (size_t i = 0; i < DATAGRAMS; i++)
        if (sendto(fd, picture + i * LEN, LEN, 0, (const struct sockaddr *)&group, sizeof group) < 0) err(1, "sendto");
}

int main(void)
{
    // Because it is told the size, the card writes even the first payload to its place. Each block is one picture.
    const char *options = "--unkeyed --payload-len 4096 --block-packets 30 --flush-after 60s --ring 64";
    rawlane_receiver *receiver;
    check(rawlane_receiver_open("udp://239.1.2.3:5000", options, &receiver));
    send_picture();

    const rawlane_block *block;
    check(rawlane_receiver_next(receiver, 60000, &block));
    if (!block || block->slots != DATAGRAMS) errx(1, "no whole picture came");
    if (memcmp(block->payload, picture, sizeof picture)) errx(1, "the picture is wrong");
    rawlane_block_release(block);

    const rawlane_report *report;
    check(rawlane_receiver_report(receiver, &report));
    if (report->placed != DATAGRAMS || report->copied) errx(1, "%d payloads were copied", (int)report->copied);
    printf("%zu bytes came back to back\n", sizeof picture);
    rawlane_receiver_close(receiver);
}
