// rawlane: zero-copy sequenced UDP streams. docs/c.md is the manual.
//
// - A function that fails gives a negative status, and rawlane_error() says why.
// - No pointer may be null, except `options`, `context` and the argument of a function that returns nothing.
// - `options` are written as on a command line: "--format rtp --packets 1000".
// - One thread at a time may use a handle. Any thread may read and release a block.
// - Structs that the library hands out may grow at their end, so never make one or step past one.
//
// Made by cbindgen. To change it, change the source and run `scripts/test-c --update-header`.

#ifndef RAWLANE_H
#define RAWLANE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Failures are negative. Later versions may add more of them.
typedef enum rawlane_status {
  RAWLANE_OK = 0,
  // The stream has ended, and every block has been delivered.
  RAWLANE_END = 1,
  // Nothing came in time.
  RAWLANE_TIMEOUT = 2,
  // An argument, an address or an option is wrong.
  RAWLANE_ERROR_INVALID = -1,
  // This host lacks a library, a device, a route, a privilege or memory.
  RAWLANE_ERROR_UNAVAILABLE = -2,
  // A file or a system call failed.
  RAWLANE_ERROR_IO = -3,
  // The card is gone, refused a command or stopped answering.
  RAWLANE_ERROR_DEVICE = -4,
  // The card stopped a queue, and packets may have been lost. It works again.
  RAWLANE_ERROR_RESET = -5,
  // Nothing can be sent until the link is up again.
  RAWLANE_ERROR_LINK_DOWN = -6,
  // A bug in rawlane. Close the handle.
  RAWLANE_ERROR_INTERNAL = -7,
} rawlane_status;

// Receives UDP for any number of addresses and groups, each on a lane with its own queue.
typedef struct rawlane_datagram_receiver rawlane_datagram_receiver;

// Sends UDP payloads from where they are in your memory.
typedef struct rawlane_datagram_sender rawlane_datagram_sender;

// Receives one sequenced stream as blocks, in key order.
typedef struct rawlane_receiver rawlane_receiver;

// Cuts buffers into payloads, and sends each behind a header whose key rises from 0.
typedef struct rawlane_sender rawlane_sender;

// The payloads of consecutive keys, back to back, with a slot for each key.
typedef struct rawlane_block {
  // `slots` times `payload_len` bytes. Lost packets and the ends of short ones hold the fill.
  const uint8_t *payload;
  size_t slots;
  size_t payload_len;
  // For each slot, whether its packet came.
  const bool *present;
  // It keeps rising where the stream's counter wraps.
  uint64_t first_key;
  // A block is whole rows: for each of `sources` in turn, `packets_per_frame` slots.
  // Both are 1 for a plain stream.
  size_t sources;
  size_t packets_per_frame;
  // For each slot, nanoseconds since 1970, or 0 if it was lost. Null without --timestamps.
  const uint64_t *timestamps;
} rawlane_block;

// Some bytes. Unlike the other structs, this one will never grow.
typedef struct rawlane_bytes {
  const uint8_t *data;
  size_t len;
} rawlane_bytes;

// Called once, with the context that came with it, on the thread that lets go last.
typedef void (*rawlane_release)(void *context);

// A run of lost keys. This struct will never grow.
typedef struct rawlane_gap {
  uint64_t first_key;
  uint64_t len;
} rawlane_gap;

// What a receiver has seen. docs/report.md explains each figure.
typedef struct rawlane_report {
  // The sum of the next eight.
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
  // -1 where it cannot be known.
  int64_t host_drops;
  uint64_t payload_bytes;
  uint64_t copied;
  // 0 without --share.
  uint64_t unconsumed;
  const char *backend;
  // A line for each, or empty.
  const char *warnings;
  // For "shm://NAME": the blocks that this consumer fell too far behind to get, and their packets.
  uint64_t missed_blocks;
  uint64_t missed_packets;
} rawlane_report;

// What a sender has done.
typedef struct rawlane_send_report {
  uint64_t sent;
  uint64_t payload_bytes;
  // Not known to have been sent. Their keys are used up.
  uint64_t failed;
  const char *backend;
  // A line for each, or empty.
  const char *warnings;
} rawlane_send_report;

// A UDP payload whose checksums are good, where the card put it.
typedef struct rawlane_datagram {
  const uint8_t *payload;
  size_t len;
  // As rawlane_datagram_receiver_join gave it.
  uint64_t lane;
  // Nanoseconds since 1970, or 0 without --timestamps.
  uint64_t timestamp;
  // The sender's IPv6 address, or its IPv4 address as ::ffff:a.b.c.d.
  uint8_t source_address[16];
  // In the host's byte order.
  uint16_t source_port;
} rawlane_datagram;

// What a datagram receiver has seen.
typedef struct rawlane_datagram_report {
  uint64_t delivered;
  uint64_t too_long;
  // With a wrong checksum or header, or a fragment.
  uint64_t malformed;
  // Still waiting when their lane was left or reset.
  uint64_t purged;
  // -1 where it cannot be known.
  int64_t host_drops;
  const char *backend;
  // A line for each, or empty.
  const char *warnings;
} rawlane_datagram_report;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, as in "0.1.0".
const char *rawlane_version(void);

// A slot's payload at its true length. Its data is null if the packet was lost.
enum rawlane_status rawlane_block_packet(const struct rawlane_block *block, size_t slot, struct rawlane_bytes *bytes);

// A slot's stream header, likewise.
enum rawlane_status rawlane_block_header(const struct rawlane_block *block, size_t slot, struct rawlane_bytes *bytes);

// An immediate item of the SPEAD heap that a slot is part of, or `UINT64_MAX` if there is none.
uint64_t rawlane_block_item(const struct rawlane_block *block, size_t slot, uint64_t id);

// Gives the block's memory back. A block may outlive its receiver.
void rawlane_block_release(const struct rawlane_block *block);

// Starts receiving from "udp://ADDR:PORT", a capture's path, or "shm://NAME".
//
// The options are those of `rawlane recv` but for its output, and --timestamps.
enum rawlane_status rawlane_receiver_open(const char *source, const char *options, struct rawlane_receiver **receiver);

// Likewise, with the blocks in your memory. Read it only through them, until the receiver is
// closed and all are released. Only a block whose packets are all lost lies elsewhere.
enum rawlane_status rawlane_receiver_open_in(const char *source,
                                             const char *options,
                                             void *memory,
                                             size_t len,
                                             struct rawlane_receiver **receiver);

// Has `release` called once the memory of rawlane_receiver_open_in may be freed: when the receiver
// is closed, its blocks are released, and the card is known to have stopped. If a card has failed
// and may still write there, it is never called.
enum rawlane_status rawlane_receiver_on_release(struct rawlane_receiver *receiver,
                                                rawlane_release release,
                                                void *context);

// Gives a block to release later, RAWLANE_END or RAWLANE_TIMEOUT. A time-out of 0 polls, and one
// of -1 waits for ever, signals or not. Packets move only during this call.
enum rawlane_status rawlane_receiver_next(struct rawlane_receiver *receiver,
                                          int timeout_ms,
                                          const struct rawlane_block **block);

// Takes no more packets. Go on until RAWLANE_END, to get those that have come.
enum rawlane_status rawlane_receiver_stop(struct rawlane_receiver *receiver);

// The account so far, which lasts until it is asked for again or the receiver is closed. Loss is
// final only at the end. Ask a few times a second, not for every block.
enum rawlane_status rawlane_receiver_report(struct rawlane_receiver *receiver, const struct rawlane_report **report);

// Likewise, as `rawlane recv --report` writes it, with each source and leg.
enum rawlane_status rawlane_receiver_report_json(struct rawlane_receiver *receiver, const char **json);

void rawlane_receiver_close(struct rawlane_receiver *receiver);

// Gets ready to send to "udp://ADDR:PORT". The options are those of `rawlane send` but for its input.
enum rawlane_status rawlane_sender_open(const char *destination, const char *options, struct rawlane_sender **sender);

// About 1 MiB to fill, a whole number of payloads. It is the same until it has been sent. Waits
// while the card has all four buffers.
enum rawlane_status rawlane_sender_buffer(struct rawlane_sender *sender, uint8_t **buffer, size_t *capacity);

// Sends the buffer's first `len` bytes from where they are, so leave it alone from now on. The last
// payload may be short.
enum rawlane_status rawlane_sender_send(struct rawlane_sender *sender, size_t len);

// Waits until the card is done with everything, and tells of any failure.
enum rawlane_status rawlane_sender_flush(struct rawlane_sender *sender);

// The account so far, which lasts until it is asked for again or the sender is closed.
enum rawlane_status rawlane_sender_report(struct rawlane_sender *sender, const struct rawlane_send_report **report);

// It waits for the packets in flight.
void rawlane_sender_close(struct rawlane_sender *sender);

// The cause and the fix of this thread's last failure. It is never null, and lasts until the next.
const char *rawlane_error(void);

// Opens a network interface. The options are --backend, --vlan, --ring, --rq, --socket-buffer and
// --no-gro, as for `rawlane recv`, and --timestamps.
enum rawlane_status rawlane_datagram_receiver_open(const char *interface,
                                                   const char *options,
                                                   struct rawlane_datagram_receiver **receiver);

// Starts receiving what is sent to "udp://ADDR:PORT" or "udp://SENDER@GROUP:PORT". Lanes are
// numbered from 0.
enum rawlane_status rawlane_datagram_receiver_join(struct rawlane_datagram_receiver *receiver,
                                                   const char *address,
                                                   uint64_t *lane);

enum rawlane_status rawlane_datagram_receiver_leave(struct rawlane_datagram_receiver *receiver, uint64_t lane);

// Gives pointers to some datagrams of one lane in the order of the wire, or RAWLANE_TIMEOUT. They
// are lent until the receiver's next call. A time-out of 0 polls, and one of -1 waits for ever.
enum rawlane_status rawlane_datagram_receiver_next(struct rawlane_datagram_receiver *receiver,
                                                   int timeout_ms,
                                                   const struct rawlane_datagram *const **datagrams,
                                                   size_t *count);

// The account so far, which lasts until it is asked for again or the receiver is closed.
enum rawlane_status rawlane_datagram_receiver_report(struct rawlane_datagram_receiver *receiver,
                                                     const struct rawlane_datagram_report **report);

void rawlane_datagram_receiver_close(struct rawlane_datagram_receiver *receiver);

// Gets ready to send to "udp://ADDR:PORT" through an interface. The options are --backend, --vlan
// and --ttl, as for `rawlane send`.
enum rawlane_status rawlane_datagram_sender_open(const char *interface,
                                                 const char *destination,
                                                 const char *options,
                                                 struct rawlane_datagram_sender **sender);

// Lets payloads lie in this memory. Keep it until the sender is closed.
enum rawlane_status rawlane_datagram_sender_register(struct rawlane_datagram_sender *sender,
                                                     const void *memory,
                                                     size_t len);

// Has `release` called once all registered memory may be freed: when the sender is closed, and
// the card is known to have stopped. If a card has failed and may still read there, it is never called.
enum rawlane_status rawlane_datagram_sender_on_release(struct rawlane_datagram_sender *sender,
                                                       rawlane_release release,
                                                       void *context);

// Takes as many of the first payloads as there is room for, up to 1,024 in flight. It never waits,
// and takes none if it fails. Leave a payload's bytes alone while it is in flight.
enum rawlane_status rawlane_datagram_sender_send(struct rawlane_datagram_sender *sender,
                                                 const struct rawlane_bytes *payloads,
                                                 size_t count,
                                                 size_t *taken);

// Tells how many payloads are still in flight, which are the last ones taken. If none has finished
// since the last call, it first waits for one, for up to the time-out; -1 is for ever.
enum rawlane_status rawlane_datagram_sender_wait(struct rawlane_datagram_sender *sender,
                                                 int timeout_ms,
                                                 size_t *in_flight);

// It waits up to a second for the payloads in flight.
void rawlane_datagram_sender_close(struct rawlane_datagram_sender *sender);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RAWLANE_H */
