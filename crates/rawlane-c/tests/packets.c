// The part of the test that is about datagrams and frames.
#include "check.h"

static void count_release(void *count) { ++*(int *)count; }

static void sleep_on(int fd)
{
    CHECK(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, PATIENCE_MS) == 1);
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
    int released = 0;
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
    SUCCEEDS(rawlane_datagram_sender_send(sender, payloads, PACKETS - 9, &count));
    CHECK(count == PACKETS - 9);
    const uint64_t due = now_ns() + 20000000;
    SUCCEEDS(rawlane_datagram_sender_send_at(sender, payloads + count, 9, due, &count));
    CHECK(count == 9 && now_ns() >= due);
    do
        SUCCEEDS(rawlane_datagram_sender_wait(sender, -1, &in_flight));
    while (in_flight);
    SUCCEEDS(rawlane_datagram_sender_on_release(sender, count_release, &released));
    rawlane_datagram_sender_close(sender);
    CHECK(released == 1);
    free(memory);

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

static void gathered_datagrams_go_each_to_its_destination(void)
{
    static uint8_t front[LEN], back[LEN];
    rawlane_datagram_receiver *receiver;
    rawlane_datagram_sender *sender;
    const rawlane_datagram *const *datagrams;
    const rawlane_burst_report *report;
    uint64_t lane;
    size_t other, again, count;
    int released = 0, fd;
    bool may_sleep;
    fill(front, 3, LEN);
    fill(back, 3, LEN);
    SUCCEEDS(rawlane_datagram_receiver_open("sim0", with_backend("--ring 16"), &receiver));
    SUCCEEDS(rawlane_datagram_receiver_join(receiver, GROUP, &lane));
    SUCCEEDS(rawlane_datagram_receiver_join(receiver, OTHER_GROUP, &lane));
    SUCCEEDS(rawlane_datagram_sender_open("sim0", GROUP, with_backend("--depth 4 --max-pieces 2"), &sender));
    SUCCEEDS(rawlane_datagram_sender_resolve(sender, OTHER_GROUP, &other));
    SUCCEEDS(rawlane_datagram_sender_resolve(sender, OTHER_GROUP, &again));
    CHECK(other == 1 && again == 1);
    REFUSES(rawlane_datagram_sender_resolve(sender, "there", &again), "ADDR:PORT");
    SUCCEEDS(rawlane_datagram_sender_register(sender, front, LEN));
    SUCCEEDS(rawlane_datagram_sender_register(sender, back, LEN));
    SUCCEEDS(rawlane_datagram_sender_register(sender, back, LEN / 2));

    const rawlane_bytes pieces[] = { { front, 7 }, { back + 7, 93 }, { front + 100, 1 } };
    const rawlane_packet own = { pieces, 1, 0 }, others = { pieces, 2, other };
    const rawlane_packet packets[] = { own, own, others, own, others };
    REFUSES(rawlane_datagram_sender_send_packets(sender, (rawlane_packet[]){ own, { pieces, 1, 2 } }, 2, 0, &count),
            "packet 1 of the burst cannot be sent, so none was: this sender has no destination 2");
    REFUSES(rawlane_datagram_sender_send_packets(sender, &(rawlane_packet){ pieces, 3, 0 }, 1, 0, &count), "more than 2 pieces");
    REFUSES(rawlane_datagram_sender_send_packets(sender, &(rawlane_packet){ pieces, SIZE_MAX, 0 }, 1, 0, &count), "16 are the most");
    REFUSES(rawlane_datagram_sender_send_packets(sender, &(rawlane_packet){ NULL, 1, 0 }, 1, 0, &count), "`pieces` is null");
    SUCCEEDS(rawlane_datagram_sender_send_packets(sender, packets, 5, now_ns(), &count));
    CHECK(count == 2);
    SUCCEEDS(rawlane_datagram_sender_flush(sender, PATIENCE_MS));
    SUCCEEDS(rawlane_datagram_sender_send_packets(sender, packets, 5, 0, &count));
    CHECK(count == 4);

    REFUSES(rawlane_datagram_sender_unregister(sender, back + 1, NULL, NULL), "no memory of this sender starts at");
    SUCCEEDS(rawlane_datagram_sender_unregister(sender, back, count_release, &released));
    CHECK(released == 0);
    SUCCEEDS(rawlane_datagram_sender_descriptor(sender, &fd));
    for (;;) {
        SUCCEEDS(rawlane_datagram_sender_wait(sender, 0, &count));
        if (!count) break;
        SUCCEEDS(rawlane_datagram_sender_arm(sender, &may_sleep));
        if (may_sleep) sleep_on(fd);
    }
    CHECK(released == 1);
    REFUSES(rawlane_datagram_sender_send_packets(sender, &others, 1, 0, &count), "regist");
    REFUSES(rawlane_datagram_sender_unregister(sender, back, NULL, NULL), "no memory");
    SUCCEEDS(rawlane_datagram_sender_unregister(sender, front, count_release, &released));
    SUCCEEDS(rawlane_datagram_sender_report(sender, &report));
    CHECK(released == 2 && report->sent == 6 && !report->failed && report->room == 4 && report->mtu == 9000);
    rawlane_datagram_sender_close(sender);

    size_t on_lane[2] = { 0 };
    SUCCEEDS(rawlane_datagram_receiver_descriptor(receiver, &fd));
    while (on_lane[0] + on_lane[1] < 6) {
        if (rawlane_datagram_receiver_next(receiver, 0, &datagrams, &count) == RAWLANE_TIMEOUT) {
            SUCCEEDS(rawlane_datagram_receiver_arm(receiver, &may_sleep));
            if (may_sleep) sleep_on(fd);
            continue;
        }
        CHECK(count > 0);
        for (size_t i = 0; i < count; i++) {
            CHECK(datagrams[i]->len == (datagrams[i]->lane ? 100 : 7) && holds(datagrams[i]->payload, 3, datagrams[i]->len));
            on_lane[datagrams[i]->lane]++;
        }
    }
    CHECK(on_lane[1] == 1);
    rawlane_datagram_receiver_close(receiver);
}

static void a_region_inside_another_is_released_after_its_packets(void)
{
    static uint8_t memory[3 * LEN];
    const rawlane_bytes before = { memory, LEN }, inside = { memory + LEN, LEN };
    rawlane_datagram_sender *sender;
    size_t count;
    int inner = 0, outer = 0;
    SUCCEEDS(rawlane_datagram_sender_open("sim0", GROUP, with_backend("--depth 4"), &sender));
    SUCCEEDS(rawlane_datagram_sender_register(sender, memory, sizeof memory));
    SUCCEEDS(rawlane_datagram_sender_register(sender, inside.data, LEN));
    SUCCEEDS(rawlane_datagram_sender_send(sender, &inside, 1, &count));
    SUCCEEDS(rawlane_datagram_sender_unregister(sender, inside.data, count_release, &inner));
    CHECK(inner == 0);
    SUCCEEDS(rawlane_datagram_sender_flush(sender, PATIENCE_MS));
    CHECK(inner == 1);

    SUCCEEDS(rawlane_datagram_sender_register(sender, inside.data, LEN));
    SUCCEEDS(rawlane_datagram_sender_unregister(sender, memory, count_release, &outer));
    REFUSES(rawlane_datagram_sender_send(sender, &before, 1, &count), "regist");
    SUCCEEDS(rawlane_datagram_sender_send(sender, &inside, 1, &count));
    SUCCEEDS(rawlane_datagram_sender_flush(sender, PATIENCE_MS));
    CHECK(outer == 0);
    SUCCEEDS(rawlane_datagram_sender_unregister(sender, inside.data, NULL, NULL));
    CHECK(outer == 1);
    rawlane_datagram_sender_close(sender);
}

// They are many rings' worth, so the first stay in place and the later ones are copied.
static void held_datagrams_outlast_their_ring_and_receiver(void)
{
    enum { HELD = 100 };
    static uint8_t payload[LEN];
    const rawlane_datagram *held[HELD], *none, *const *datagrams;
    rawlane_datagram_receiver *receiver;
    rawlane_datagram_sender *sender;
    uint64_t lane;
    size_t count;
    SUCCEEDS(rawlane_datagram_receiver_open("sim0", with_backend("--ring 16"), &receiver));
    SUCCEEDS(rawlane_datagram_receiver_join(receiver, GROUP, &lane));
    SUCCEEDS(rawlane_datagram_sender_open("sim0", GROUP, with_backend("--depth 4"), &sender));
    SUCCEEDS(rawlane_datagram_sender_register(sender, payload, LEN));
    for (size_t key = 0; key < HELD; key++) {
        fill(payload, key, LEN);
        SUCCEEDS(rawlane_datagram_sender_send(sender, &(rawlane_bytes){ payload, LEN }, 1, &count));
        SUCCEEDS(rawlane_datagram_receiver_next(receiver, PATIENCE_MS, &datagrams, &count));
        SUCCEEDS(rawlane_datagram_sender_flush(sender, PATIENCE_MS));
        SUCCEEDS(rawlane_datagram_receiver_hold(receiver, 0, &held[key]));
        CHECK(key > 0 || held[key]->payload == datagrams[0]->payload);
    }
    REFUSES(rawlane_datagram_receiver_hold(receiver, 1, &none), "no packet 1");
    REFUSES(rawlane_datagram_release(datagrams[0]), "not held");
    SUCCEEDS(rawlane_datagram_release(held[0]));
    REFUSES(rawlane_datagram_release(held[0]), "has been released");
    SUCCEEDS(rawlane_datagram_receiver_leave(receiver, lane));
    REFUSES(rawlane_datagram_receiver_hold(receiver, 0, &none), "no batch");
    rawlane_datagram_sender_close(sender);
    rawlane_datagram_receiver_close(receiver);
    REFUSES(rawlane_datagram_receiver_leave(receiver, lane), "has been closed");
    for (size_t key = 1; key < HELD; key++) {
        CHECK(held[key]->len == LEN && holds(held[key]->payload, key, LEN) && held[key]->source_port);
        SUCCEEDS(rawlane_datagram_release(held[key]));
    }
    SUCCEEDS(rawlane_datagram_release(NULL));
}

enum { FRAME_LEN = 114 };
static uint8_t frame[FRAME_LEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0, 9, 0x88, 0xb5 };
static const rawlane_bytes whole = { frame, FRAME_LEN };

static void frames_are_split_by_a_pattern_that_can_change(void)
{
    rawlane_frame_receiver *receiver;
    rawlane_frame_sender *sender;
    const rawlane_frame *held, *const *frames;
    const rawlane_frame_report *report;
    rawlane_bytes rows;
    uint64_t lane;
    size_t count;
    int fd;
    bool may_sleep;
    fill(frame + 14, 5, 100);
    REFUSES(rawlane_frame_receiver_open("sim0", "--vlan 7", &receiver), "filter");
    SUCCEEDS(rawlane_frame_receiver_open("sim0", "--pattern 0:14,1:60 --timestamps --ring 16 --max-frame-len 200", &receiver));
    REFUSES(rawlane_frame_receiver_join(receiver, NULL, &lane), "--ether-type");
    SUCCEEDS(rawlane_frame_receiver_join(receiver, "--ether-type 0x88b5", &lane));
    SUCCEEDS(rawlane_frame_receiver_descriptor(receiver, &fd));
    SUCCEEDS(rawlane_frame_receiver_arm(receiver, &may_sleep));
    CHECK(may_sleep);
    REFUSES(rawlane_frame_receiver_array(receiver, 0, &rows), "no batch");

    SUCCEEDS(rawlane_frame_sender_open("sim0", "--depth 4", &sender));
    REFUSES(rawlane_frame_sender_send(sender, &whole, 1, &count), "regist");
    REFUSES(rawlane_frame_sender_send_inline(sender, &(rawlane_bytes){ frame, 13 }, 1, &count), "pad it");
    REFUSES(rawlane_frame_sender_send_packets(sender, &(rawlane_packet){ &whole, 1, 1 }, 1, 0, &count), "no destination 1");
    SUCCEEDS(rawlane_frame_sender_send_inline(sender, &whole, 1, &count));
    sleep_on(fd);
    SUCCEEDS(rawlane_frame_receiver_next(receiver, PATIENCE_MS, &frames, &count));
    CHECK(count == 1 && frames[0]->wire_len == FRAME_LEN && frames[0]->lane == lane && is_recent(frames[0]->timestamp));
    CHECK(frames[0]->len == 40 && !memcmp(frames[0]->data, frame + 74, 40) && !frames[0]->has_good_checksums);
    SUCCEEDS(rawlane_frame_receiver_array(receiver, 1, &rows));
    CHECK(rows.len == 60 && holds(rows.data, 5, 60));
    REFUSES(rawlane_frame_receiver_array(receiver, 2, &rows), "no array 2");
    REFUSES(rawlane_frame_row(frames[0], 0, &rows), "not held");
    SUCCEEDS(rawlane_frame_receiver_hold(receiver, 0, &held));

    REFUSES(rawlane_frame_receiver_set_pattern(receiver, "1:8"), "array 0");
    SUCCEEDS(rawlane_frame_receiver_set_pattern(receiver, ""));
    SUCCEEDS(rawlane_frame_receiver_reset(receiver, lane));
    SUCCEEDS(rawlane_frame_sender_register(sender, frame, FRAME_LEN));
    const uint64_t due = now_ns() + 20000000;
    SUCCEEDS(rawlane_frame_sender_send_at(sender, &whole, 1, due, &count));
    CHECK(now_ns() >= due);
    SUCCEEDS(rawlane_frame_receiver_next(receiver, PATIENCE_MS, &frames, &count));
    CHECK(count == 1 && frames[0]->len == FRAME_LEN && !memcmp(frames[0]->data, frame, FRAME_LEN));
    SUCCEEDS(rawlane_frame_receiver_report(receiver, &report));
    CHECK(report->delivered == 2 && report->is_link_up);
    SUCCEEDS(rawlane_frame_receiver_leave(receiver, lane));
    REFUSES(rawlane_frame_receiver_reset(receiver, lane), "not joined");
    rawlane_frame_receiver_close(receiver);
    rawlane_frame_sender_close(sender);

    SUCCEEDS(rawlane_frame_row(held, 0, &rows));
    CHECK(rows.len == 14 && !memcmp(rows.data, frame, 14) && !memcmp(held->data, frame + 74, 40));
    SUCCEEDS(rawlane_frame_release(held));
}

static void note_failure(void *failures, uint64_t packet, rawlane_send_failure failure)
{
    CHECK(packet < 4);
    ((char *)failures)[packet] = failure == RAWLANE_SEND_REJECTED ? 'r' : failure == RAWLANE_SEND_FLUSHED ? 'f' : '?';
}

static void senders_tell_which_packets_failed(void)
{
    char failures[] = "....";
    const rawlane_bytes halves[] = { { frame, 60 }, { frame + 60, 54 } };
    const rawlane_packet one = { halves, 2, 0 }, packets[] = { one, one, one };
    rawlane_frame_sender *sender;
    const rawlane_burst_report *report;
    size_t count;
    int fd, released = 0;
    bool may_sleep;
    SUCCEEDS(rawlane_frame_sender_open("sim0", "--depth 4", &sender));
    SUCCEEDS(rawlane_frame_sender_register(sender, frame, FRAME_LEN));
    SUCCEEDS(rawlane_frame_sender_on_failure(sender, note_failure, failures));
    SUCCEEDS(rawlane_frame_sender_on_release(sender, count_release, &released));
    SUCCEEDS(rawlane_frame_sender_send(sender, &whole, 1, &count));
    SUCCEEDS(rawlane_frame_sender_descriptor(sender, &fd));
    SUCCEEDS(rawlane_frame_sender_arm(sender, &may_sleep));
    if (may_sleep) sleep_on(fd);
    SUCCEEDS(rawlane_frame_sender_flush(sender, PATIENCE_MS));
    raise_fault("send-error");
    SUCCEEDS(rawlane_frame_sender_send_packets(sender, packets, 1, 0, &count));
    FAILS(rawlane_frame_sender_flush(sender, PATIENCE_MS), RESET, "reset");
    SUCCEEDS(rawlane_frame_sender_wait(sender, 0, &count));
    SUCCEEDS(rawlane_frame_sender_report(sender, &report));
    CHECK(!strcmp(failures, ".r..") && !count && report->sent == 1 && report->failed == 1 && report->mac[0] == 2);
    FAILS(rawlane_frame_sender_register_device(sender, -1, 0, 4096, 1 << 20), UNAVAILABLE, "nvidia-peermem");
    SUCCEEDS(rawlane_frame_sender_unregister(sender, frame, NULL, NULL));
    CHECK(released == 0);
    rawlane_frame_sender_close(sender);
    CHECK(released == 1);

    rawlane_datagram_sender *datagram_sender;
    SUCCEEDS(rawlane_datagram_sender_open("sim0", GROUP, with_backend("--depth 4"), &datagram_sender));
    SUCCEEDS(rawlane_datagram_sender_register(datagram_sender, frame, FRAME_LEN));
    SUCCEEDS(rawlane_datagram_sender_on_failure(datagram_sender, note_failure, memset(failures, '.', 4)));
    raise_fault("send-error:2");
    SUCCEEDS(rawlane_datagram_sender_send_packets(datagram_sender, packets, 3, 0, &count));
    FAILS(rawlane_datagram_sender_flush(datagram_sender, PATIENCE_MS), RESET, "reset");
    CHECK(!strcmp(failures, ".rf."));
    rawlane_datagram_sender_close(datagram_sender);
}

static void spread_receivers_share_one_address(void)
{
    rawlane_datagram_receiver *receivers[2];
    rawlane_frame_receiver *frame_receivers[2];
    rawlane_datagram_sender *sender;
    const rawlane_datagram *const *datagrams;
    const rawlane_frame *const *frames;
    size_t count, other;
    REFUSES(rawlane_datagram_receiver_open_spread("sim0", GROUP, NULL, NULL, 2), "`receivers` is null");
    SUCCEEDS(rawlane_datagram_receiver_open_spread("sim0", GROUP, "--ring 16", receivers, 2));
    SUCCEEDS(rawlane_frame_receiver_open_spread("sim0", "--udp " OTHER_GROUP, "--ring 16", frame_receivers, 2));
    SUCCEEDS(rawlane_datagram_sender_open("sim0", GROUP, with_backend("--depth 4"), &sender));
    SUCCEEDS(rawlane_datagram_sender_resolve(sender, OTHER_GROUP, &other));
    SUCCEEDS(rawlane_datagram_sender_register(sender, frame, FRAME_LEN));
    SUCCEEDS(rawlane_datagram_sender_send_packets(sender, (rawlane_packet[]){ { &whole, 1, 0 }, { &whole, 1, other } }, 2, 0, &count));
    rawlane_datagram_sender_close(sender);
    for (size_t turn = 0; rawlane_datagram_receiver_next(receivers[turn % 2], 10, &datagrams, &count) == RAWLANE_TIMEOUT;)
        CHECK(++turn < PATIENCE_MS / 10);
    CHECK(count == 1 && datagrams[0]->lane == 0 && datagrams[0]->len == FRAME_LEN);
    for (size_t turn = 0; rawlane_frame_receiver_next(frame_receivers[turn % 2], 10, &frames, &count) == RAWLANE_TIMEOUT;)
        CHECK(++turn < PATIENCE_MS / 10);
    CHECK(count == 1 && frames[0]->len == 42 + FRAME_LEN && frames[0]->has_good_checksums);
    for (size_t i = 0; i < 2; i++) {
        rawlane_datagram_receiver_close(receivers[i]);
        rawlane_frame_receiver_close(frame_receivers[i]);
    }
}

void test_packets(void)
{
    datagrams_go_from_our_memory_to_their_lane();
    gathered_datagrams_go_each_to_its_destination();
    a_region_inside_another_is_released_after_its_packets();
    held_datagrams_outlast_their_ring_and_receiver();
    if (!strcmp(backend, "socket")) return;
    frames_are_split_by_a_pattern_that_can_change();
    senders_tell_which_packets_failed();
    spread_receivers_share_one_address();
}
