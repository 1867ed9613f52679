// With live.c and packets.c, it calls every function of rawlane.h, rightly and wrongly. It runs under `rawlane sim --lossless`.
// Usage: api BACKEND, or api removed to test a card that fails
#include "check.h"
#include <errno.h>

const char *backend;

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
    const uint64_t due = now_ns() + 20000000;
    REFUSES(rawlane_sender_schedule(sender, UINT64_MAX), "2261");
    SUCCEEDS(rawlane_sender_schedule(sender, due));
    SUCCEEDS(rawlane_sender_send(sender, PACKETS * LEN - LEN / 2));
    CHECK(now_ns() >= due);
    SUCCEEDS(rawlane_sender_flush(sender));
    SUCCEEDS(rawlane_sender_report(sender, &report));
    CHECK(report->failed == 0 && !strcmp(report->backend, backend) && !*report->warnings);
    CHECK(report->max_lag_ns <= now_ns() - due && report->lost_time_ns <= report->max_lag_ns);
    const uint64_t sent = report->sent;
    CHECK(sent + report->dropped == PACKETS);
    // Closing frees a buffer that was never sent.
    SUCCEEDS(rawlane_sender_buffer(sender, &buffer, &capacity));
    rawlane_sender_close(sender);
    return sent;
}

static int releases;

static void release(void *memory)
{
    free(memory);
    releases++;
}

static void heaps_leave_from_memory_of_ours(void)
{
    static uint8_t samples[6 * LEN];
    rawlane_sender *sender;
    const rawlane_send_report *report;
    const char *sdp;
    char options[100];
    snprintf(options, sizeof options, "--format spead --packets-per-frame 2 --payload-len %d --backend %s", LEN, backend);
    SUCCEEDS(rawlane_sender_open(GROUP, options, &sender));
    SUCCEEDS(rawlane_sender_sdp(sender, &sdp));
    CHECK(strstr(sdp, " udp spead\r\n"));
    REFUSES(rawlane_sender_send_memory(sender, samples, LEN), "rawlane_sender_register");
    SUCCEEDS(rawlane_sender_register(sender, samples, sizeof samples));
    REFUSES(rawlane_sender_send_memory(sender, samples + LEN, sizeof samples), "not within");
    SUCCEEDS(rawlane_sender_send_memory(sender, samples + LEN, 5 * LEN));
    SUCCEEDS(rawlane_sender_heartbeat(sender));
    REFUSES(rawlane_sender_finish(sender), "not whole frames");
    SUCCEEDS(rawlane_sender_report(sender, &report));
    CHECK(report->sent == 5 && report->control == 2);
    const int earlier = releases;
    SUCCEEDS(rawlane_sender_on_release(sender, release, NULL));
    REFUSES(rawlane_sender_on_release(sender, release, NULL), "given already");
    SUCCEEDS(rawlane_sender_unregister(sender, samples, release, NULL));
    REFUSES(rawlane_sender_send_memory(sender, samples, LEN), "not within");
    CHECK(releases == earlier + 1);
    rawlane_sender_close(sender);
    CHECK(releases == earlier + 2);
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
    uint64_t field;
    rawlane_context context;
    CHECK(!rawlane_block_field(block, 0, "no such field", &field) && !rawlane_block_field(NULL, 0, NULL, NULL));
    CHECK(!rawlane_block_context(block, 0, &context) && rawlane_block_stream_time(block, 0) == 0);
    return present;
}

/* One DIFI context packet and 20 of data, a millisecond apart, from a capture. */
static void described_stream(void)
{
    static const uint32_t head[] = {0xa1b2c3d4, 0x00040002, 0, 0, 65535, 101};
    FILE *file = fopen("difi.pcap", "wb");
    CHECK(file && fwrite(head, sizeof head, 1, file) == 1);
    for (uint32_t tag = 0; tag <= 20; tag++) {
        uint64_t picoseconds = tag * 1000000000ull;
        uint32_t record[] = {0, 0, 68, 68};
        uint32_t words[] = {0x45000044, 0, 0x01110000, 0xc0000201, 0xc0000202, 0x13881388, 0x00300000,
                            tag ? 0x18e0000a | (tag & 15) << 16 : 0x49e0000a, 7, 0, 0, 1000, picoseconds >> 32, (uint32_t)picoseconds,
                            0x08000000, 0x5f5e, 0x10000000};
        for (size_t word = 0; word < 17; word++) words[word] = __builtin_bswap32(words[word]);
        CHECK(fwrite(record, sizeof record, 1, file) == 1 && fwrite(words, sizeof words, 1, file) == 1);
    }
    CHECK(fclose(file) == 0);
    rawlane_receiver *receiver;
    const rawlane_block *block;
    rawlane_context context;
    rawlane_bytes control;
    uint64_t id;
    CHECK(rawlane_receiver_open("difi.pcap", "--format difi --control --metrics 127.0.0.1:0", &receiver) == RAWLANE_OK);
    CHECK(rawlane_receiver_next(receiver, -1, &block) == RAWLANE_OK && block->segment == 0);
    CHECK(rawlane_block_field(block, 1, "stream_id", &id) && id == 7);
    CHECK(rawlane_block_stream_time(block, 1) == 1000002000000);
    CHECK(rawlane_block_context(block, 0, &context) && context.frequency == 1e8 && !context.sample_format[0]);
    CHECK(rawlane_receiver_control(receiver, &control) == RAWLANE_OK && control.len == 40);
    CHECK(rawlane_format_field("difi", control.data, control.len, "stream_id", &id) && id == 7);
    CHECK(!rawlane_format_field("mpeg", control.data, control.len, "stream_id", &id));
    CHECK(rawlane_receiver_control(receiver, &control) == RAWLANE_OK && !control.data);
    rawlane_block_release(block);
    rawlane_receiver_close(receiver);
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

static void count_unplaced(void *count, const uint8_t *frame, size_t len, uint64_t time)
{
    CHECK(len > LEN / 2 && is_recent(time));
    CHECK(holds(frame + len - LEN, frame[len - LEN - 1] + 256 * frame[len - LEN - 2], LEN));
    ++*(uint64_t *)count;
}

// Counts the payloads of each segment, and gives their bytes.
static size_t count_by_segment(rawlane_receiver *receiver, uint64_t counts[2])
{
    const rawlane_block *block;
    rawlane_bytes packet;
    size_t bytes = 0;
    while (rawlane_receiver_next(receiver, PATIENCE_MS, &block) == RAWLANE_OK) {
        CHECK(block->segment < 2);
        for (size_t slot = 0; slot < block->slots; slot++) {
            SUCCEEDS(rawlane_block_packet(block, slot, &packet));
            counts[block->segment] += block->present[slot];
            bytes += packet.len;
        }
        rawlane_block_release(block);
    }
    const rawlane_segment *segment;
    REFUSES(rawlane_receiver_segment(receiver, 2, &segment), "no segment 2");
    SUCCEEDS(rawlane_receiver_segment(receiver, counts[1] > 0, &segment));
    CHECK(!strcmp(segment->cause, counts[1] ? "restart" : "start") && segment->keys == counts[counts[1] > 0]);
    rawlane_receiver_close(receiver);
    return bytes;
}

static void nothing_that_came_is_out_of_reach(void)
{
    rawlane_receiver *receiver;
    uint64_t unplaced = 0, stated[2] = {0}, unkeyed[2] = {0}, twice[2] = {0};
    // Only the short last payload fits.
    SUCCEEDS(rawlane_receiver_open(
        GROUP, with_backend("--header-len 8 --seq 0:u64be --payload-len 500 --idle-timeout 200ms"), &receiver));
    REFUSES(rawlane_receiver_on_unplaced(receiver, NULL, NULL), "`unplaced` is null");
    SUCCEEDS(rawlane_receiver_on_unplaced(receiver, count_unplaced, &unplaced));
    REFUSES(rawlane_receiver_on_unplaced(receiver, count_unplaced, NULL), "only one");
    send_stream(LAYOUT);
    CHECK(count_by_segment(receiver, stated) == LEN / 2 && unplaced == PACKETS - 1);

    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend("--unkeyed --idle-timeout 200ms"), &receiver));
    send_stream(LAYOUT);
    CHECK(count_by_segment(receiver, unkeyed) == PACKETS * (8 + LEN) - LEN / 2 && unkeyed[0] == PACKETS);

    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend(LAYOUT "--window 16 --idle-timeout 200ms"), &receiver));
    send_stream(LAYOUT);
    send_stream(LAYOUT);
    count_by_segment(receiver, twice);
    CHECK(twice[0] == PACKETS && twice[1] == PACKETS);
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
    FAILS(rawlane_receiver_open("shm://beam", NULL, &consumer), UNAVAILABLE, "--share \"beam\"");
    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend(LAYOUT "--packets 300 --memory 64MiB --share beam"), &receiver));
    REFUSES(rawlane_receiver_open("shm://beam", "--window 8", &consumer), "no options");
    SUCCEEDS(rawlane_receiver_open("shm://beam", "", &consumer));
    SUCCEEDS(rawlane_receiver_open("shm://beam", NULL, &stopped));
    SUCCEEDS(rawlane_receiver_stop(stopped));
    CHECK(send_stream(LAYOUT) == PACKETS);
    CHECK(drain(receiver) == PACKETS && drain(consumer) == PACKETS && drain(stopped) == 0);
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
    REFUSES(rawlane_receiver_open(GROUP, "--formt rtp", &receiver), "did you mean --format?");
    CHECK(errno == EINVAL);
    REFUSES(rawlane_receiver_open(GROUP, "--format", &receiver), "--format");
    REFUSES(rawlane_receiver_open(GROUP, "--format 'rtp", &receiver), "quote");
    REFUSES(rawlane_receiver_open(GROUP, "--format \xff", &receiver), "UTF-8");
    REFUSES(rawlane_receiver_open("udp://239.1.2.3", LAYOUT, &receiver), "port");
    FAILS(rawlane_receiver_open("/no/such.pcap", LAYOUT, &receiver), IO, "/no/such.pcap");
    CHECK(errno == ENOENT);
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
    REFUSES(rawlane_sender_schedule(NULL, 0), "`sender` is null");
    REFUSES(rawlane_sender_register(NULL, &count, 1), "`sender` is null");
    REFUSES(rawlane_sender_send_memory(NULL, &count, 1), "`sender` is null");
    REFUSES(rawlane_sender_heartbeat(NULL), "`sender` is null");
    REFUSES(rawlane_sender_finish(NULL), "`sender` is null");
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
    rawlane_receiver_request_stop(NULL);
    rawlane_sender_cancel(NULL);
    REFUSES(rawlane_receiver_push_retransmission(NULL, NULL, 0), "`receiver` is null");
    REFUSES(rawlane_frame_receiver_open("sim0", NULL, NULL), "`receiver` is null");
    REFUSES(rawlane_frame_row(NULL, 0, &bytes), "`held` is null");
    REFUSES(rawlane_frame_sender_flush(NULL, 0), "`sender` is null");
}

static void memory_that_a_failed_card_may_write_is_not_released(void)
{
    const size_t size = 64 << 20;
    void *memory = aligned_alloc(4096, size);
    rawlane_receiver *receiver;
    SUCCEEDS(rawlane_receiver_open_in(GROUP, LAYOUT "--backend mlx5", memory, size, &receiver));
    SUCCEEDS(rawlane_receiver_on_release(receiver, release, memory));
    raise_fault("remove");
    rawlane_receiver_close(receiver);
    CHECK(releases == 0);
}

// A memfd for a dma-buf. Its part starts at an address that is not mapped.
enum { GPU_OFFSET = 4096, GPU_LEN = 8 << 20 };
static const uint64_t gpu_address = 0x7000000000000000;
static int gpu, moves;

static off_t in_gpu(uint64_t address, size_t len)
{
    CHECK(address >= gpu_address && address + len <= gpu_address + GPU_LEN);
    return (off_t)(address - gpu_address + GPU_OFFSET);
}

static int gpu_write(void *count, uint64_t to, const void *from, size_t len)
{
    ++*(int *)count;
    return pwrite(gpu, from, len, in_gpu(to, len)) != (ssize_t)len;
}

static int gpu_read(void *count, void *to, uint64_t from, size_t len)
{
    (void)count;
    return pread(gpu, to, len, in_gpu(from, len)) != (ssize_t)len;
}

static uint8_t in_transit[GPU_LEN];

static int gpu_copy(void *count, uint64_t to, uint64_t from, size_t len)
{
    return gpu_read(count, in_transit, from, len) || gpu_write(count, to, in_transit, len);
}

static int gpu_fill(void *count, uint64_t to, uint8_t byte, size_t len)
{
    return gpu_write(count, to, memset(in_transit, byte, len), len);
}

static int gpu_flush(void *count)
{
    void (*flush)(void);
    (void)count;
    *(void **)&flush = dlsym(RTLD_DEFAULT, "rawlane_sim_flush");
    flush();
    return 0;
}

// Takes the stream, closes the receiver, and gives how many packets came.
static uint64_t check_on_gpu(rawlane_receiver *receiver)
{
    const rawlane_block *block;
    rawlane_status status;
    rawlane_bytes packet;
    uint64_t present = 0;
    uint8_t slot_bytes[LEN], lost[LEN];
    memset(lost, 0xee, LEN);
    while ((status = rawlane_receiver_next(receiver, PATIENCE_MS, &block)) == RAWLANE_OK) {
        for (size_t slot = 0; slot < block->slots; slot++) {
            const uint64_t address = (uintptr_t)block->payload + slot * LEN;
            CHECK(!gpu_read(NULL, slot_bytes, address, LEN));
            SUCCEEDS(rawlane_block_packet(block, slot, &packet));
            CHECK((uintptr_t)packet.data == (block->present[slot] ? address : 0));
            CHECK(holds(slot_bytes, block->first_key + slot, packet.len) && !memcmp(slot_bytes + packet.len, lost, LEN - packet.len));
            present += block->present[slot];
        }
        rawlane_block_release(block);
    }
    CHECK(status == RAWLANE_END);
    rawlane_receiver_close(receiver);
    return present;
}

static void payloads_go_to_a_gpu_and_leave_from_there(void)
{
    rawlane_mover mover = { &moves, gpu_write, gpu_copy, gpu_fill, gpu_read, gpu_flush };
    rawlane_receiver *receiver;
    const char *options = with_backend(LAYOUT "--fill 0xee --window 64 --ring 64 --idle-timeout 200ms");
    gpu = memfd_create("gpu", 0);
    CHECK(!ftruncate(gpu, GPU_OFFSET + GPU_LEN));
    REFUSES(rawlane_receiver_open_dmabuf(GROUP, options, -1, 0, GPU_LEN, gpu_address, &receiver), "no descriptor");
    REFUSES(rawlane_receiver_open_dmabuf(GROUP, options, gpu, 2 * GPU_OFFSET, GPU_LEN, gpu_address, &receiver), "too small");
    REFUSES(rawlane_receiver_open_dmabuf(GROUP, options, gpu, GPU_OFFSET, GPU_LEN, gpu_address + 64, &receiver), "misaligned");
    if (!strcmp(backend, "socket")) {
        REFUSES(rawlane_receiver_open_dmabuf(GROUP, options, gpu, GPU_OFFSET, GPU_LEN, gpu_address, &receiver), "socket back end");
        return;
    }
    FAILS(rawlane_receiver_open_device(GROUP, options, -1, 0, GPU_LEN, gpu_address, NULL, &receiver), UNAVAILABLE, "nvidia-peermem");

    char kept[300];
    options = strcpy(kept, options);
    SUCCEEDS(rawlane_receiver_open_dmabuf(GROUP, options, gpu, GPU_OFFSET, GPU_LEN, gpu_address, &receiver));
    SUCCEEDS(rawlane_receiver_on_release(receiver, release, NULL));
    const int earlier = releases;
    uint64_t sent = send_stream(LAYOUT "--drop 5%");
    CHECK(check_on_gpu(receiver) == sent && releases == earlier + 1 && moves == 0);

    SUCCEEDS(rawlane_receiver_open_device(GROUP, options, gpu, GPU_OFFSET, GPU_LEN, gpu_address, &mover, &receiver));
    sent = send_stream(LAYOUT "--drop 5%");
    CHECK(check_on_gpu(receiver) == sent && moves > 0);
    mover.fill = NULL;
    REFUSES(rawlane_receiver_open_device(GROUP, options, gpu, GPU_OFFSET, GPU_LEN, gpu_address, &mover, &receiver), "`fill` is null");

    rawlane_datagram_receiver *listener;
    rawlane_datagram_sender *sender;
    const rawlane_datagram *const *datagrams;
    uint64_t lane;
    size_t count;
    fill(in_transit, 9, LEN);
    CHECK(!gpu_write(&moves, gpu_address + GPU_LEN - LEN, in_transit, LEN));
    rawlane_bytes last = { (const uint8_t *)(uintptr_t)(gpu_address + GPU_LEN - LEN), LEN + 1 };
    SUCCEEDS(rawlane_datagram_receiver_open("sim0", with_backend("--ring 64"), &listener));
    SUCCEEDS(rawlane_datagram_receiver_join(listener, GROUP, &lane));
    SUCCEEDS(rawlane_datagram_sender_open("sim0", GROUP, with_backend(""), &sender));
    SUCCEEDS(rawlane_datagram_sender_register_device(sender, gpu, GPU_OFFSET, GPU_LEN, gpu_address));
    REFUSES(rawlane_datagram_sender_send(sender, &last, 1, &count), "pass the end");
    last.len = LEN;
    SUCCEEDS(rawlane_datagram_sender_send(sender, &last, 1, &count));
    SUCCEEDS(rawlane_datagram_receiver_next(listener, PATIENCE_MS, &datagrams, &count));
    CHECK(count == 1 && datagrams[0]->len == LEN && holds(datagrams[0]->payload, 9, LEN));
    rawlane_datagram_sender_close(sender);

    rawlane_sender *stream;
    SUCCEEDS(rawlane_sender_open(GROUP, with_backend(LAYOUT), &stream));
    SUCCEEDS(rawlane_sender_register_device(stream, gpu, GPU_OFFSET, GPU_LEN, gpu_address));
    SUCCEEDS(rawlane_sender_send_memory(stream, last.data, LEN));
    SUCCEEDS(rawlane_datagram_receiver_next(listener, PATIENCE_MS, &datagrams, &count));
    CHECK(count == 1 && datagrams[0]->len == 8 + LEN && holds(datagrams[0]->payload + 8, 9, LEN));
    rawlane_sender_close(stream);
    rawlane_datagram_receiver_close(listener);
}

int main(int argc, char **argv)
{
    described_stream();
    CHECK(argc == 2 && !*rawlane_error() && !strcmp(rawlane_version(), VERSION));
    backend = argv[1];
    if (!strcmp(backend, "removed")) {
        memory_that_a_failed_card_may_write_is_not_released();
        return 0;
    }
    null_is_an_error();
    wrong_options_say_what_is_wrong();
    blocks_land_in_our_memory_and_loss_is_reported();
    nothing_that_came_is_out_of_reach();
    shared_blocks_reach_a_consumer_that_has_not_stopped();
    heaps_leave_from_memory_of_ours();
    test_live_use();
    test_packets();
    payloads_go_to_a_gpu_and_leave_from_there();
    return 0;
}
