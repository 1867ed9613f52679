// The part of the test that is about blocks in live use: gaps, event loops, other threads and patterns.
#include "check.h"

#define TINY "--header-len 1 --seq 0:u8 --payload-len 4 "

// Sends a packet of the layout TINY for each key. Its payload is "abc" and the key's digit.
static void send_keys(const char *keys)
{
    rawlane_sender *sender;
    uint8_t *buffer;
    size_t capacity, lengths[10], count = strlen(keys);
    uint64_t times[10];
    SUCCEEDS(rawlane_sender_open(GROUP, with_backend("--unkeyed"), &sender));
    SUCCEEDS(rawlane_sender_buffer(sender, &buffer, &capacity));
    for (size_t i = 0; i < count; i++) {
        memcpy(buffer + 5 * i, (char[]){ (char)(keys[i] - '0'), 'a', 'b', 'c', keys[i] }, lengths[i] = 5);
        times[i] = i * 1000000;
    }
    REFUSES(rawlane_sender_send_packets(sender, (size_t[]){ 1, SIZE_MAX }, NULL, 2), "cannot send");
    const uint64_t start = now_ns();
    SUCCEEDS(rawlane_sender_send_packets(sender, lengths, times, count));
    CHECK(now_ns() - start >= times[count - 1] / 2);
    rawlane_sender_close(sender);
}

struct gaps {
    rawlane_receiver *receiver;
    char events[100];
};

// Key 3 is sent again, and key 6 is not.
static void note_gap(void *context, const rawlane_gap_event *event)
{
    struct gaps *gaps = context;
    CHECK(event->len == 1 && event->source == 0 && strlen(gaps->events) < 90);
    sprintf(gaps->events + strlen(gaps->events), "%c%d ", "ofg"[event->state], (int)event->first_key);
    REFUSES(rawlane_receiver_stop(gaps->receiver), "in another call");
    if (event->state == RAWLANE_GAP_OPENED && event->first_key == 3)
        SUCCEEDS(rawlane_receiver_push_retransmission(gaps->receiver, (const uint8_t *)"\3abc3", 5));
}

static void an_event_loop_hears_of_gaps_and_fills_one(void)
{
    struct gaps gaps = { 0 };
    const rawlane_block *block;
    const rawlane_report *report;
    struct pollfd event = { .events = POLLIN };
    int file = memfd_create("out", 0);
    bool may_sleep;
    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend(TINY "--latency 60s --fill 0x2e --ring 64"), &gaps.receiver));
    SUCCEEDS(rawlane_receiver_on_gap_event(gaps.receiver, note_gap, &gaps));
    SUCCEEDS(rawlane_receiver_descriptor(gaps.receiver, &event.fd));
    send_keys("012457");
    for (rawlane_status status; (status = rawlane_receiver_next(gaps.receiver, 0, &block)) != RAWLANE_END;) {
        if (strstr(gaps.events, "f3") && strstr(gaps.events, "o6")) rawlane_receiver_request_stop(gaps.receiver);
        if (status == RAWLANE_TIMEOUT) {
            SUCCEEDS(rawlane_receiver_arm(gaps.receiver, &may_sleep));
            CHECK(!may_sleep || poll(&event, 1, PATIENCE_MS) == 1);
            continue;
        }
        SUCCEEDS(status);
        FAILS(rawlane_block_write(block, 9999), IO, "Bad file descriptor");
        SUCCEEDS(rawlane_block_write(block, file));
        rawlane_block_release(block);
    }
    char written[40] = "";
    CHECK(pread(file, written, 39, 0) == 32 && !strcmp(written, "abc0abc1abc2abc3abc4abc5....abc7"));
    CHECK(strlen(gaps.events) == 12 && !strncmp(gaps.events, "o3", 2) && !strcmp(gaps.events + 9, "g6 "));
    SUCCEEDS(rawlane_receiver_report(gaps.receiver, &report));
    CHECK(report->missing == 1 && report->unplaced == 0 && report->segment_count == 1 && report->complete);
    rawlane_receiver_close(gaps.receiver);
    REFUSES(rawlane_receiver_push_retransmission(gaps.receiver, NULL, 0), "has been closed");
    close(file);
}

static void *wait_for_the_end(void *receiver)
{
    const rawlane_block *block;
    CHECK(rawlane_receiver_next(receiver, PATIENCE_MS, &block) == RAWLANE_END);
    return NULL;
}

static rawlane_receiver *to_stop;

static void on_signal(int number)
{
    (void)number;
    rawlane_receiver_request_stop(to_stop);
}

static void a_signal_on_one_thread_stops_the_receiver_of_another(void)
{
    pthread_t thread;
    const rawlane_block *block;
    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend(TINY "--ring 64"), &to_stop));
    signal(SIGUSR1, on_signal);
    CHECK(!pthread_create(&thread, NULL, wait_for_the_end, to_stop));
    // It mostly sleeps by then, and the result is the same if it does not.
    usleep(20000);
    CHECK(!raise(SIGUSR1) && !pthread_join(thread, NULL));
    rawlane_receiver_close(to_stop);
    CHECK(!raise(SIGUSR1));
    REFUSES(rawlane_receiver_next(to_stop, 0, &block), "has been closed");
    rawlane_receiver_close(to_stop);
}

// As a child does whose signal and exit handlers are still its parent's.
static void a_child_leaves_its_parents_receiver_alone(void)
{
    rawlane_receiver *receiver;
    const rawlane_block *block;
    int status;
    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend(TINY "--packets 3 --flush-after 60s --ring 64"), &receiver));
    const pid_t child = fork();
    if (!child) {
        rawlane_receiver_request_stop(receiver);
        rawlane_receiver_close(receiver);
        REFUSES(rawlane_receiver_next(receiver, 0, &block), "before a fork");
        REFUSES(rawlane_receiver_push_retransmission(receiver, NULL, 0), "before a fork");
        // An exit would have valgrind look for leaks among the threads that the child lacks.
        execlp("true", "true", (char *)NULL);
        _exit(1);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    send_keys("012");
    SUCCEEDS(rawlane_receiver_next(receiver, PATIENCE_MS, &block));
    CHECK(block->slots == 3 && !memcmp(block->payload, "abc0abc1abc2", 12));
    rawlane_block_release(block);
    rawlane_receiver_close(receiver);
}

static void raw_ethernet_is_a_stream(void)
{
    static uint8_t payloads[3 * LEN];
    rawlane_receiver *receiver;
    rawlane_sender *sender;
    const rawlane_block *block;
    for (size_t key = 0; key < 3; key++)
        fill(payloads + key * LEN, key, LEN);
    REFUSES(rawlane_receiver_open("eth://sim0/0x0800", LAYOUT, &receiver), "own network");
    SUCCEEDS(rawlane_receiver_open("eth://sim0/0x88b5", with_backend(LAYOUT "--packets 3 --flush-after 60s --ring 64"), &receiver));
    SUCCEEDS(rawlane_sender_open("eth://sim0/0x88b5", LAYOUT, &sender));
    SUCCEEDS(rawlane_sender_register(sender, payloads, sizeof payloads));
    SUCCEEDS(rawlane_sender_send_memory(sender, payloads, sizeof payloads));
    rawlane_sender_close(sender);
    SUCCEEDS(rawlane_receiver_next(receiver, PATIENCE_MS, &block));
    CHECK(block->slots == 3 && !memcmp(block->payload, payloads, sizeof payloads));
    rawlane_block_release(block);
    rawlane_receiver_close(receiver);
}

static void a_pattern_fills_several_arrays(void)
{
    rawlane_receiver *receiver;
    const rawlane_block *block;
    rawlane_sender *sender;
    rawlane_bytes rows, arrays[] = { { (const uint8_t *)"abcdefghi", 9 }, { (const uint8_t *)"012", 3 } };
    char written[8] = "";
    const int file = memfd_create("array", 0);
    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend(TINY "--pattern 0:3,1:1 --packets 3 --flush-after 60s --ring 64"), &receiver));
    SUCCEEDS(rawlane_sender_open(GROUP, with_backend(TINY "--pattern 0:3,1:1"), &sender));
    REFUSES(rawlane_sender_send_arrays(sender, arrays, 1), "array");
    SUCCEEDS(rawlane_sender_send_arrays(sender, arrays, 2));
    rawlane_sender_close(sender);
    SUCCEEDS(rawlane_receiver_next(receiver, PATIENCE_MS, &block));
    CHECK(block->arrays == 2 && block->payload_len == 3 && !memcmp(block->payload, "abcdefghi", 9) && !block->follows_miss);
    SUCCEEDS(rawlane_block_array(block, 1, &rows));
    CHECK(rows.len == 3 && !memcmp(rows.data, "012", 3));
    REFUSES(rawlane_block_array(block, 2, &rows), "no array 2");
    REFUSES(rawlane_block_write_array(block, 2, file), "no array 2");
    SUCCEEDS(rawlane_block_write_array(block, 1, file));
    CHECK(pread(file, written, 7, 0) == 3 && !strcmp(written, "012") && !close(file));
    rawlane_block_release(block);
    rawlane_block_release(block);
    CHECK(strstr(rawlane_error(), "has been released") && !block->payload);
    REFUSES(rawlane_block_array(block, 0, &rows), "has been released");
    rawlane_receiver_close(receiver);
}

static void collect(void *text, const rawlane_messages *messages)
{
    CHECK(messages->header.len == 20 && messages->segment == 0 && messages->first_key == 1 + strlen(text) / 3);
    for (size_t at = 0; at < messages->payload.len; at += 5)
        strncat(text, (const char *)messages->payload.data + at + 2, 3);
}

static void a_feed_shows_its_messages(const char *options)
{
    char text[20] = "";
    rawlane_receiver *receiver;
    rawlane_sender *sender;
    rawlane_status status;
    uint8_t *buffer;
    size_t capacity;
    SUCCEEDS(rawlane_receiver_open(GROUP, with_backend(options), &receiver));
    REFUSES(rawlane_receiver_next_messages(receiver, 0, NULL, NULL), "`function` is null");
    CHECK(rawlane_receiver_next_messages(receiver, 0, collect, text) == RAWLANE_TIMEOUT);
    SUCCEEDS(rawlane_sender_open(GROUP, with_backend("--format moldudp64 --payload-len 10 --first-key 1"), &sender));
    SUCCEEDS(rawlane_sender_buffer(sender, &buffer, &capacity));
    memcpy(buffer, "\0\3one\0\3two\0\3six", 15);
    SUCCEEDS(rawlane_sender_send(sender, 15));
    rawlane_sender_close(sender);
    while ((status = rawlane_receiver_next_messages(receiver, PATIENCE_MS, collect, text)) == RAWLANE_OK)
        if (strlen(text) == 9) SUCCEEDS(rawlane_receiver_stop(receiver));
    CHECK(status == RAWLANE_END && !strcmp(text, "onetwosix"));
    rawlane_receiver_close(receiver);
}

static void a_cancelled_sender_sends_no_more(void)
{
    rawlane_sender *sender;
    const rawlane_send_report *report;
    uint8_t *buffer;
    size_t capacity;
    SUCCEEDS(rawlane_sender_open(GROUP, with_backend(LAYOUT "--rate 1pps"), &sender));
    SUCCEEDS(rawlane_sender_buffer(sender, &buffer, &capacity));
    rawlane_sender_cancel(sender);
    SUCCEEDS(rawlane_sender_send(sender, capacity));
    SUCCEEDS(rawlane_sender_report(sender, &report));
    CHECK(report->sent == 0);
    rawlane_sender_close(sender);
}

void test_live_use(void)
{
    an_event_loop_hears_of_gaps_and_fills_one();
    a_signal_on_one_thread_stops_the_receiver_of_another();
    a_child_leaves_its_parents_receiver_alone();
    if (strcmp(backend, "socket")) raw_ethernet_is_a_stream();
    a_pattern_fills_several_arrays();
    a_feed_shows_its_messages("--format moldudp64");
    a_feed_shows_its_messages("--format moldudp64 --metrics 127.0.0.1:0");
    a_cancelled_sender_sends_no_more();
}
