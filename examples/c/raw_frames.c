// Ethernet frames of a private protocol are sent and received. The card gathers one from a header and a body that lie
// apart, and takes the other from its descriptor.
//
//   cc raw_frames.c $(pkg-config --cflags --libs rawlane) -o raw_frames
//   rawlane sim --lossless -- ./raw_frames
#include <err.h>
#include <rawlane.h>
#include <stdio.h>
#include <string.h>

enum { HEADER = 14, LONG_BODY = 1400, SHORT_BODY = 50 };

// The frames are broadcast. IEEE 802 keeps the EtherType 0x88b5 for experiments.
static uint8_t header[HEADER] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0x88, 0xb5 };
static uint8_t body[LONG_BODY];

static rawlane_status check(rawlane_status status)
{
    if (status < 0) errx(1, "%s", rawlane_error());
    return status;
}

static void send_frames(void)
{
    rawlane_frame_sender *sender;
    const rawlane_burst_report *report;
    size_t taken;
    check(rawlane_frame_sender_open("sim0", NULL, &sender));
    check(rawlane_frame_sender_report(sender, &report));
    memcpy(header + 6, report->mac, 6);
    for (size_t i = 0; i < LONG_BODY; i++)
        body[i] = (uint8_t)(i % 251);

    check(rawlane_frame_sender_register(sender, header, sizeof header));
    check(rawlane_frame_sender_register(sender, body, sizeof body));
    const rawlane_bytes pieces[] = { { header, HEADER }, { body, LONG_BODY } };
    const rawlane_packet gathered = { .pieces = pieces, .piece_count = 2 };
    check(rawlane_frame_sender_send_packets(sender, &gathered, 1, 0, &taken));

    // A short frame can be sent inline, from memory that is not registered.
    uint8_t bytes[HEADER + SHORT_BODY];
    memcpy(bytes, header, HEADER);
    memcpy(bytes + HEADER, body, SHORT_BODY);
    check(rawlane_frame_sender_send_inline(sender, &(rawlane_bytes){ bytes, sizeof bytes }, 1, &taken));

    check(rawlane_frame_sender_flush(sender, -1));
    rawlane_frame_sender_close(sender);
}

int main(void)
{
    rawlane_frame_receiver *receiver;
    uint64_t lane;
    check(rawlane_frame_receiver_open("sim0", NULL, &receiver));
    check(rawlane_frame_receiver_join(receiver, "--ether-type 0x88b5", &lane));
    send_frames();

    for (size_t received = 0; received < 2;) {
        const rawlane_frame *const *batch;
        size_t count;
        if (check(rawlane_frame_receiver_next(receiver, 60000, &batch, &count)) == RAWLANE_TIMEOUT) errx(1, "no frame came");
        for (size_t i = 0; i < count; i++, received++) {
            const rawlane_frame *frame = batch[i];
            const size_t len = received == 0 ? LONG_BODY : SHORT_BODY;
            if (frame->len != HEADER + len || memcmp(frame->data, header, HEADER) || memcmp(frame->data + HEADER, body, len))
                errx(1, "frame %zu is wrong", received);
            printf("a frame of %zu bytes came\n", frame->len);
        }
    }
    rawlane_frame_receiver_close(receiver);
}
