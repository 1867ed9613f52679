// Calls every function of rawlane.h, rightly and wrongly. It runs under `rawlane sim --lossless`.
// Usage: api BACKEND, or api removed to test a card that fails
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rawlane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(ok) do { if (!(ok)) { \
    fprintf(stderr, "api.c:%d: %s (last error: %s)\n", __LINE__, #ok, rawlane_error()); exit(1); } } while (0)
#define SUCCEEDS(call) CHECK((call) == RAWLANE_OK)
#define FAILS(call, status, words) CHECK((call) == RAWLANE_ERROR_##status && strstr(rawlane_error(), words))
#define REFUSES(call, words) FAILS(call, INVALID, words)

#define GROUP "udp://239.1.2.3:5000"
#define OTHER_GROUP "udp://239.1.2.4:5001"
#define LAYOUT "--header-len 8 --seq=0:u64be --payload-len 1000 "

enum { LEN = 1000, PACKETS = 300, PATIENCE_MS = 30000 };

static const char *backend;

// It lasts until the next call.
static const char *with_backend(const char *options)
{
    static char all[300];
    snprintf(all, sizeof all, "%s --backend %s", options, backend);
    return all;
}

static uint8_t byte_at(uint64_t key, size_t offset) { return (uint8_t)(key * 7 + offset % 251); }

static void fill(uint8_t *payload, uint64_t key, size_t len)
{
    for (size_t offset = 0; offset < len; offset++)
        payload[offset] = byte_at(key, offset);
}

static bool holds(const uint8_t *payload, uint64_t key, size_t len)
{
    uint8_t expected[LEN];
    fill(expected, key, len);
    return len <= LEN && !memcmp(payload, expected, len);
}

static bool is_recent(uint64_t nanoseconds) { return llabs((long long)(nanoseconds / 1000000000) - time(NULL)) < 600; }

// The last payload is half as long. Gives how many went.
static uint64_t send_stream(const char *faults)
{
    rawlane_sender *sender;
    const rawlane_send_report *report;
    uint8_t *buffer, *again;
    size_t capacity;
    SUCCEEDS(rawlane_sender_open(GROUP, with_backend(faults), &sender));
    REFUSES(rawlane_sender_send(sender, 1), "rawlane_sender_buffer");
    SUCCEEDS(rawlane_sender_buffer(sender, &buffer, &capacity));
    CHECK(capacity >= PACKETS * LEN && capacity % LEN == 0);
    for (uint64_t key = 0; key < PACKETS; key++)
        fill(buffer + key * LEN, key, LEN);
    REFUSES(rawlane_sender_send(sender, capacity + 1), "cannot send");
    SUCCEEDS(rawlane_sender_buffer(sender, &again, &capacity));
    CHECK(again == buffer);
    SUCCEEDS(rawlane_sender_send(sender, PACKETS * LEN - LEN / 2));
    SUCCEEDS(rawlane_sender_flush(sender));
    SUCCEEDS(rawlane_sender_report(sender, &report));
    CHECK(report->failed == 0 && !strcmp(report->backend, backend) && !*report->warnings);
    const uint64_t sent = report->sent;
    // Closing frees a buffer that was never sent.
    SUCCEEDS(rawlane_sender_buffer(sender, &buffer, &capacity));
    rawlane_sender_close(sender);
    return sent;
}

// Gives how many packets it has.
static uint64_t check_block(const rawlane_block *block)
{
    uint64_t present = 0;
    rawlane_bytes packet, header;
    CHECK(block->payload_len == LEN && block->sources == 1 && block->packets_per_frame == 1);
    for (size_t slot = 0; slot < block->slots; slot++) {
        const uint64_t key = block->first_key + slot;
        SUCCEEDS(rawlane_block_packet(block, slot, &packet));
        SUCCEEDS(rawlane_block_header(block, slot, &header));
        if (!block->present[slot]) {
            CHECK(!packet.data && !header.data && block->payload[slot * LEN] == 0xee);
            continue;
        }
        CHECK(packet.data == block->payload + slot * LEN && packet.len == (key == PACKETS - 1 ? LEN / 2 : LEN));
        CHECK(holds(packet.data, key, packet.len) && header.len == 8 && header.data[7] == key % 256);
        CHECK(!block->timestamps || is_recent(block->timestamps[slot]));
        present++;
    }
    REFUSES(rawlane_block_packet(block, block->slots, &packet), "no slot");
    CHECK(rawlane_block_item(block, 0, 1) == UINT64_MAX && rawlane_block_item(NULL, 0, 1) == UINT64_MAX);
    return present;
}

static int releases;

static void release(void *memory)
{
    free(memory);
    releases++;
}

static void blocks_land_in_our_memory_and_loss_is_reported(void)
{
    const size_t size = 64 << 20;
    uint8_t *memory = (uint8_t *)aligned_alloc(4096, size);
    rawlane_receiver *receiver;
    const rawlane_block *block;
    const rawlane_report *report;
    const char *json;
    SUCCEEDS(rawlane_receiver_open_in(GROUP, with_backend(LAYOUT "--fill 0xee --timestamps --idle-timeout '200ms'"),
                                      memory, size, &receiver));
    CHECK(rawlane_receiver_next(receiver, 0, &block) == RAWLANE_TIMEOUT && !block);
    const uint64_t sent = send_stream(LAYOUT "--drop 5%");
    CHECK(sent < PACKETS);

    SUCCEEDS(rawlane_receiver_next(receiver, -1, &block));
    const rawlane_block *kept = block;
    CHECK(kept->payload >= memory && kept->payload < memory + size && kept->timestamps);
    uint64_t present = check_block(kept), slots = kept->slots;
    rawlane_status status;
    while ((status = rawlane_receiver_next(receiver, PATIENCE_MS, &block)) == RAWLANE_OK) {
        present += check_block(block);
        slots += block->slots;
        rawlane_block_release(block);
    }
    CHECK(status == RAWLANE_END && present == sent);

    SUCCEEDS(rawlane_receiver_report(receiver, &report));
    CHECK(report->placed == sent && report->received == sent && report->lost == slots - sent);
    CHECK(!strcmp(report->backend, backend) && report->gap_count > 0);
    CHECK(!kept->present[report->gaps[0].first_key - kept->first_key]);
    uint64_t in_gaps = 0;
    for (size_t gap = 0; gap < report->gap_count; gap++)
        in_gaps += report->gaps[gap].len;
    CHECK(in_gaps == report->lost);
    char expected[40];
    snprintf(expected, sizeof expected, "\"lost\":%d,", (int)report->lost);
    SUCCEEDS(rawlane_receiver_report_json(receiver, &json));
    CHECK(strstr(json, expected));

    REFUSES(rawlane_receiver_on_release(receiver, NULL, memory), "`release` is null");
    SUCCEEDS(rawlane_receiver_on_release(receiver, release, memory));
    rawlane_receiver_close(receiver);
    check_block(kept);
    CHECK(releases == 0);
    rawlane_block_release(kept);
    CHECK(releases == 1);
}

static uint64_t drain(rawlane_receiver *receiver)
{
    uint64_t present = 0;
    const rawlane_block *block;
    rawlane_status status;
    while ((status = rawlane_receiver_next(receiver, PATIENCE_MS, &block)) == RAWLANE_OK) {
        CHECK(!block->timestamps);
        present += check_block(block);
        rawlane_block_release(block);
    }
    CHECK(status == RAWLANE_END);
    rawlane_receiver_close(receiver);
    return present;
}

static void shared_blocks_reach_a_consumer_that_has_not_stopped(void)
{
    rawlane_receiver *receiver, *consumer, *stopped;
    FAILS(rawlane_receiver_open("shm://beam", NULL, &consumer), UNAVAILABLE, "--share beam");
    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend(LAYOUT "--packets 300 --memory 64MiB --share beam"), &receiver));
    REFUSES(rawlane_receiver_open("shm://beam", "--window 8", &consumer), "no options");
    SUCCEEDS(rawlane_receiver_open("shm://beam", "", &consumer));
    SUCCEEDS(rawlane_receiver_open("shm://beam", NULL, &stopped));
    SUCCEEDS(rawlane_receiver_stop(stopped));
    CHECK(send_stream(LAYOUT) == PACKETS);
    CHECK(drain(receiver) == PACKETS && drain(consumer) == PACKETS && drain(stopped) == 0);
}

static void datagrams_go_from_our_memory_to_their_lane(void)
{
    static const uint8_t source[16] = { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1 };
    uint8_t *memory = (uint8_t *)malloc(PACKETS * LEN);
    rawlane_datagram_receiver *receiver;
    rawlane_datagram_sender *sender;
    const rawlane_datagram *const *datagrams;
    const rawlane_datagram_report *report;
    rawlane_bytes payloads[PACKETS];
    uint64_t lane, other_lane;
    size_t count, in_flight;
    SUCCEEDS(rawlane_datagram_receiver_open("sim0", with_backend("--timestamps --ring 512"), &receiver));
    SUCCEEDS(rawlane_datagram_receiver_join(receiver, OTHER_GROUP, &other_lane));
    SUCCEEDS(rawlane_datagram_receiver_join(receiver, GROUP, &lane));
    SUCCEEDS(rawlane_datagram_receiver_leave(receiver, other_lane));
    REFUSES(rawlane_datagram_receiver_leave(receiver, other_lane), "not joined");
    REFUSES(rawlane_datagram_receiver_join(receiver, "nowhere", &other_lane), "nowhere");
    CHECK(lane == 1 && rawlane_datagram_receiver_next(receiver, 1, &datagrams, &count) == RAWLANE_TIMEOUT && !count);

    SUCCEEDS(rawlane_datagram_sender_open("sim0", GROUP, with_backend("--ttl 3"), &sender));
    for (size_t key = 0; key < PACKETS; key++) {
        payloads[key].data = memory + key * LEN;
        payloads[key].len = key;
    }
    memset(memory, 0, PACKETS * LEN);
    REFUSES(rawlane_datagram_sender_send(sender, payloads, PACKETS, &count), "regist");
    REFUSES(rawlane_datagram_sender_register(sender, memory, 0), "no bytes");
    REFUSES(rawlane_datagram_sender_register(sender, memory, SIZE_MAX), "cannot be");
    REFUSES(rawlane_datagram_sender_send(sender, NULL, 1, &count), "`payloads` is null");
    SUCCEEDS(rawlane_datagram_sender_register(sender, memory, PACKETS * LEN));
    for (size_t key = 0; key < PACKETS; key++)
        fill(memory + key * LEN, key, key);
    SUCCEEDS(rawlane_datagram_sender_send(sender, payloads, PACKETS, &count));
    CHECK(count == PACKETS);
    do
        SUCCEEDS(rawlane_datagram_sender_wait(sender, -1, &in_flight));
    while (in_flight);
    SUCCEEDS(rawlane_datagram_sender_on_release(sender, release, memory));
    rawlane_datagram_sender_close(sender);
    CHECK(releases == 2);

    for (size_t key = 0; key < PACKETS;) {
        SUCCEEDS(rawlane_datagram_receiver_next(receiver, key ? PATIENCE_MS : -1, &datagrams, &count));
        for (size_t i = 0; i < count; i++, key++) {
            const rawlane_datagram *one = datagrams[i];
            CHECK(one->len == key && holds(one->payload, key, key) && one->lane == lane && is_recent(one->timestamp));
            CHECK(!memcmp(one->source_address, source, sizeof source) && one->source_port);
        }
    }
    SUCCEEDS(rawlane_datagram_receiver_report(receiver, &report));
    CHECK(report->delivered == PACKETS && report->malformed == 0 && !strcmp(report->backend, backend));
    rawlane_datagram_receiver_close(receiver);
}

static void wrong_options_say_what_is_wrong(void)
{
    rawlane_receiver *receiver = (rawlane_receiver *)&receiver;
    rawlane_sender *sender;
    rawlane_datagram_receiver *datagram_receiver;
    rawlane_datagram_sender *datagram_sender;
    char little[100];
    REFUSES(rawlane_receiver_open(GROUP, NULL, &receiver), "--format or --seq");
    CHECK(!receiver);
    REFUSES(rawlane_receiver_open(GROUP, "rtp", &receiver), "as on a command line");
    REFUSES(rawlane_receiver_open(GROUP, "--formt rtp", &receiver), "did you mean");
    REFUSES(rawlane_receiver_open(GROUP, "--format", &receiver), "--format");
    REFUSES(rawlane_receiver_open(GROUP, "--format 'rtp", &receiver), "quote");
    REFUSES(rawlane_receiver_open(GROUP, "--format \xff", &receiver), "UTF-8");
    REFUSES(rawlane_receiver_open("udp://239.1.2.3", LAYOUT, &receiver), "port");
    FAILS(rawlane_receiver_open("/no/such.pcap", LAYOUT, &receiver), IO, "/no/such.pcap");
    REFUSES(rawlane_receiver_open_in(GROUP, with_backend(LAYOUT), little, sizeof little, &receiver), "more memory");
    REFUSES(rawlane_sender_open(GROUP, "--rate fast", &sender), "--rate");
    REFUSES(rawlane_datagram_receiver_open("sim0", "--interface lo", &datagram_receiver), "leave out");
    FAILS(rawlane_datagram_receiver_open("nic9", NULL, &datagram_receiver), UNAVAILABLE, "nic9");
    REFUSES(rawlane_datagram_sender_open("sim0", "there", NULL, &datagram_sender), "ADDR:PORT");
}

static void null_is_an_error(void)
{
    rawlane_receiver *receiver;
    rawlane_sender *sender;
    rawlane_datagram_receiver *datagram_receiver;
    rawlane_datagram_sender *datagram_sender;
    const rawlane_block *block;
    const rawlane_report *report;
    const rawlane_send_report *send_report;
    const rawlane_datagram_report *datagram_report;
    const rawlane_datagram *const *datagrams;
    const char *json;
    rawlane_bytes bytes;
    uint8_t *buffer;
    uint64_t lane;
    size_t count;
    REFUSES(rawlane_receiver_open(NULL, LAYOUT, &receiver), "`source` is null");
    REFUSES(rawlane_receiver_open(GROUP, LAYOUT, NULL), "`receiver` is null");
    REFUSES(rawlane_receiver_open_in(GROUP, LAYOUT, NULL, 1 << 30, &receiver), "`memory` is null");
    REFUSES(rawlane_receiver_next(NULL, 0, &block), "`receiver` is null");
    REFUSES(rawlane_receiver_next(NULL, 0, NULL), "`block` is null");
    REFUSES(rawlane_receiver_stop(NULL), "`receiver` is null");
    REFUSES(rawlane_receiver_report(NULL, &report), "`receiver` is null");
    REFUSES(rawlane_receiver_report_json(NULL, &json), "`receiver` is null");
    REFUSES(rawlane_block_packet(NULL, 0, &bytes), "`block` is null");
    REFUSES(rawlane_block_header(NULL, 0, NULL), "`bytes` is null");
    REFUSES(rawlane_sender_open(NULL, NULL, &sender), "`destination` is null");
    REFUSES(rawlane_sender_buffer(NULL, &buffer, &count), "`sender` is null");
    REFUSES(rawlane_sender_send(NULL, 0), "`sender` is null");
    REFUSES(rawlane_sender_flush(NULL), "`sender` is null");
    REFUSES(rawlane_sender_report(NULL, &send_report), "`sender` is null");
    REFUSES(rawlane_datagram_receiver_open(NULL, NULL, &datagram_receiver), "`interface` is null");
    REFUSES(rawlane_datagram_receiver_join(NULL, GROUP, &lane), "`receiver` is null");
    REFUSES(rawlane_datagram_receiver_leave(NULL, 0), "`receiver` is null");
    REFUSES(rawlane_datagram_receiver_next(NULL, 0, &datagrams, &count), "`receiver` is null");
    REFUSES(rawlane_datagram_receiver_report(NULL, &datagram_report), "`receiver` is null");
    REFUSES(rawlane_datagram_sender_open("sim0", NULL, NULL, &datagram_sender), "`destination` is null");
    REFUSES(rawlane_datagram_sender_register(NULL, &count, 1), "`sender` is null");
    REFUSES(rawlane_datagram_sender_send(NULL, &bytes, 1, &count), "`sender` is null");
    REFUSES(rawlane_datagram_sender_wait(NULL, 0, &count), "`sender` is null");
    rawlane_block_release(NULL);
    rawlane_receiver_close(NULL);
    rawlane_sender_close(NULL);
    rawlane_datagram_receiver_close(NULL);
    rawlane_datagram_sender_close(NULL);
}

static void memory_that_a_failed_card_may_write_is_not_released(void)
{
    const size_t size = 64 << 20;
    void *memory = aligned_alloc(4096, size);
    int (*raise_fault)(const char *);
    rawlane_receiver *receiver;
    *(void **)&raise_fault = dlsym(RTLD_DEFAULT, "rawlane_sim_fault");
    SUCCEEDS(rawlane_receiver_open_in(GROUP, LAYOUT "--backend mlx5", memory, size, &receiver));
    SUCCEEDS(rawlane_receiver_on_release(receiver, release, memory));
    CHECK(raise_fault && raise_fault("remove") == 0);
    rawlane_receiver_close(receiver);
    CHECK(releases == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2 && !*rawlane_error() && !strcmp(rawlane_version(), VERSION));
    backend = argv[1];
    if (!strcmp(backend, "removed")) {
        memory_that_a_failed_card_may_write_is_not_released();
        return 0;
    }
    null_is_an_error();
    wrong_options_say_what_is_wrong();
    blocks_land_in_our_memory_and_loss_is_reported();
    shared_blocks_reach_a_consumer_that_has_not_stopped();
    datagrams_go_from_our_memory_to_their_lane();
    return 0;
}
