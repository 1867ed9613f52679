// Programs that were built with the last release's header keep working: this compiles only while its numbers, the
// places and types of its fields, and its functions are the same. Add to it at each release.
#include <rawlane.h>

#define SAME(name, field) _Static_assert( \
    offsetof(struct released_##name, field) == offsetof(rawlane_##name, field) && __builtin_types_compatible_p( \
        __typeof__(((struct released_##name *)0)->field), __typeof__(((rawlane_##name *)0)->field)), #name "." #field)
#define NEVER_GROWS(name) _Static_assert(sizeof(struct released_##name) == sizeof(rawlane_##name), #name)

_Static_assert(RAWLANE_OK == 0, "RAWLANE_OK");
_Static_assert(RAWLANE_END == 1, "RAWLANE_END");
_Static_assert(RAWLANE_TIMEOUT == 2, "RAWLANE_TIMEOUT");
_Static_assert(RAWLANE_ERROR_INVALID == -1, "RAWLANE_ERROR_INVALID");
_Static_assert(RAWLANE_ERROR_UNAVAILABLE == -2, "RAWLANE_ERROR_UNAVAILABLE");
_Static_assert(RAWLANE_ERROR_IO == -3, "RAWLANE_ERROR_IO");
_Static_assert(RAWLANE_ERROR_DEVICE == -4, "RAWLANE_ERROR_DEVICE");
_Static_assert(RAWLANE_ERROR_RESET == -5, "RAWLANE_ERROR_RESET");
_Static_assert(RAWLANE_ERROR_LINK_DOWN == -6, "RAWLANE_ERROR_LINK_DOWN");
_Static_assert(RAWLANE_ERROR_INTERNAL == -7, "RAWLANE_ERROR_INTERNAL");

struct released_block {
    const uint8_t *payload;
    size_t slots;
    size_t payload_len;
    const bool *present;
    uint64_t first_key;
    size_t sources;
    size_t packets_per_frame;
    const uint64_t *timestamps;
};
SAME(block, payload); SAME(block, slots); SAME(block, payload_len); SAME(block, present); SAME(block, first_key);
SAME(block, sources); SAME(block, packets_per_frame); SAME(block, timestamps);

struct released_bytes {
    const uint8_t *data;
    size_t len;
};
SAME(bytes, data); SAME(bytes, len);
NEVER_GROWS(bytes);

struct released_gap {
    uint64_t first_key;
    uint64_t len;
};
SAME(gap, first_key); SAME(gap, len);
NEVER_GROWS(gap);

struct released_report {
    uint64_t received;
    uint64_t placed;
    uint64_t duplicate;
    uint64_t late;
    uint64_t stray;
    uint64_t malformed;
    uint64_t foreign;
    uint64_t control;
    uint64_t overrun;
    uint64_t lost;
    const struct rawlane_gap *gaps;
    size_t gap_count;
    uint64_t reordered;
    uint64_t restarts;
    int64_t host_drops;
    uint64_t payload_bytes;
    uint64_t copied;
    uint64_t unconsumed;
    const char *backend;
    const char *warnings;
};
SAME(report, received); SAME(report, placed); SAME(report, duplicate); SAME(report, late); SAME(report, stray);
SAME(report, malformed); SAME(report, foreign); SAME(report, control); SAME(report, overrun); SAME(report, lost);
SAME(report, gaps); SAME(report, gap_count); SAME(report, reordered); SAME(report, restarts); SAME(report, host_drops);
SAME(report, payload_bytes); SAME(report, copied); SAME(report, unconsumed); SAME(report, backend);
SAME(report, warnings);

struct released_send_report {
    uint64_t sent;
    uint64_t payload_bytes;
    uint64_t failed;
    const char *backend;
    const char *warnings;
};
SAME(send_report, sent); SAME(send_report, payload_bytes); SAME(send_report, failed); SAME(send_report, backend);
SAME(send_report, warnings);

struct released_datagram {
    const uint8_t *payload;
    size_t len;
    uint64_t lane;
    uint64_t timestamp;
    uint8_t source_address[16];
    uint16_t source_port;
};
SAME(datagram, payload); SAME(datagram, len); SAME(datagram, lane); SAME(datagram, timestamp);
SAME(datagram, source_address); SAME(datagram, source_port);

struct released_datagram_report {
    uint64_t delivered;
    uint64_t too_long;
    uint64_t malformed;
    uint64_t purged;
    int64_t host_drops;
    const char *backend;
    const char *warnings;
};
SAME(datagram_report, delivered); SAME(datagram_report, too_long); SAME(datagram_report, malformed);
SAME(datagram_report, purged); SAME(datagram_report, host_drops); SAME(datagram_report, backend);
SAME(datagram_report, warnings);

const char *rawlane_version(void);
rawlane_status rawlane_block_packet(const rawlane_block *block, size_t slot, rawlane_bytes *bytes);
rawlane_status rawlane_block_header(const rawlane_block *block, size_t slot, rawlane_bytes *bytes);
void rawlane_block_release(const rawlane_block *block);
rawlane_status rawlane_receiver_open(const char *source, const char *options, rawlane_receiver **receiver);
rawlane_status rawlane_receiver_open_in(const char *source, const char *options, void *memory, size_t len, rawlane_receiver **receiver);
rawlane_status rawlane_receiver_next(rawlane_receiver *receiver, int timeout_ms, const rawlane_block **block);
rawlane_status rawlane_receiver_stop(rawlane_receiver *receiver);
rawlane_status rawlane_receiver_report(rawlane_receiver *receiver, const rawlane_report **report);
rawlane_status rawlane_receiver_report_json(rawlane_receiver *receiver, const char **json);
void rawlane_receiver_close(rawlane_receiver *receiver);
rawlane_status rawlane_sender_open(const char *destination, const char *options, rawlane_sender **sender);
rawlane_status rawlane_sender_buffer(rawlane_sender *sender, uint8_t **buffer, size_t *capacity);
rawlane_status rawlane_sender_send(rawlane_sender *sender, size_t len);
rawlane_status rawlane_sender_flush(rawlane_sender *sender);
rawlane_status rawlane_sender_report(rawlane_sender *sender, const rawlane_send_report **report);
void rawlane_sender_close(rawlane_sender *sender);
const char *rawlane_error(void);
rawlane_status rawlane_datagram_receiver_open(const char *interface, const char *options, rawlane_datagram_receiver **receiver);
rawlane_status rawlane_datagram_receiver_join(rawlane_datagram_receiver *receiver, const char *address, uint64_t *lane);
rawlane_status rawlane_datagram_receiver_leave(rawlane_datagram_receiver *receiver, uint64_t lane);
rawlane_status rawlane_datagram_receiver_next(rawlane_datagram_receiver *receiver, int timeout_ms, const rawlane_datagram *const **datagrams, size_t *count);
rawlane_status rawlane_datagram_receiver_report(rawlane_datagram_receiver *receiver, const rawlane_datagram_report **report);
void rawlane_datagram_receiver_close(rawlane_datagram_receiver *receiver);
rawlane_status rawlane_datagram_sender_open(const char *interface, const char *destination, const char *options, rawlane_datagram_sender **sender);
rawlane_status rawlane_datagram_sender_register(rawlane_datagram_sender *sender, const void *memory, size_t len);
rawlane_status rawlane_datagram_sender_send(rawlane_datagram_sender *sender, const rawlane_bytes *payloads, size_t count, size_t *taken);
rawlane_status rawlane_datagram_sender_wait(rawlane_datagram_sender *sender, int timeout_ms, size_t *in_flight);
void rawlane_datagram_sender_close(rawlane_datagram_sender *sender);
