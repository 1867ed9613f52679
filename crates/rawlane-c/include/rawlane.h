// rawlane: zero-copy sequenced UDP streams. docs/c.md is the manual.
//
// - A function that fails gives a negative status, and rawlane_error() says why.
// - No pointer may be null, except `options`, `context`, `mover`, the argument of a function that returns nothing,
//   and where a function says so.
// - `options` are written as on a command line: "--format rtp --packets 1000".
// - A `timeout_ms` of 0 polls, and one of -1 waits for ever. A signal does not end a wait.
// - One thread at a time may use a handle, and its callbacks may not, except where a function says so.
// - Any thread may read and release a block, or a datagram or frame that is held.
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

// What has become of some missing keys.
typedef enum rawlane_gap_state {
  // A later key or a heartbeat has come. Each of the keys is later filled or given up, once.
  RAWLANE_GAP_OPENED = 0,
  // They have come after all, or have turned out never to have been sent.
  RAWLANE_GAP_FILLED = 1,
  // They are lost.
  RAWLANE_GAP_GIVEN_UP = 2,
} rawlane_gap_state;

// Why a packet does not count as sent.
typedef enum rawlane_send_failure {
  // The card or the kernel met an error in this packet.
  RAWLANE_SEND_REJECTED = 0,
  // It was behind a rejected packet, and was not sent.
  RAWLANE_SEND_FLUSHED = 1,
  // The link went down. It may have been sent.
  RAWLANE_SEND_LINK_DOWN = 2,
  // The card did not say. It may have been sent.
  RAWLANE_SEND_UNKNOWN = 3,
} rawlane_send_failure;

typedef struct rawlane_datagram_receiver rawlane_datagram_receiver;

typedef struct rawlane_datagram_sender rawlane_datagram_sender;

typedef struct rawlane_frame_receiver rawlane_frame_receiver;

typedef struct rawlane_frame_sender rawlane_frame_sender;

typedef struct rawlane_receiver rawlane_receiver;

typedef struct rawlane_sender rawlane_sender;

// Your own copies and fill in device memory. Each function gives 0, or any other number to end the
// stream. Calls take effect in order, and only `read` and `flush` have to wait for them. They come
// from a thread that receives. This struct will never grow.
typedef struct rawlane_mover {
  void *context;
  // From the host. The bytes stay as they are until the next flush.
  int (*write)(void *context, uint64_t to, const void *from, size_t len);
  // The two ranges do not overlap.
  int (*copy)(void *context, uint64_t to, uint64_t from, size_t len);
  int (*fill)(void *context, uint64_t to, uint8_t byte, size_t len);
  // To the host.
  int (*read)(void *context, void *to, uint64_t from, size_t len);
  // It also makes what the card has written visible on the device.
  int (*flush)(void *context);
} rawlane_mover;

// Called once, with the context that came with it, on the thread that lets go last.
typedef void (*rawlane_release)(void *context);

// Gets a packet's Ethernet frame, which lasts for the call, and when it came, in nanoseconds since 1970.
typedef void (*rawlane_unplaced)(void *context, const uint8_t *frame, size_t len, uint64_t time);

// News of a run of one source's keys. A gap may be filled and given up in parts.
typedef struct rawlane_gap_event {
  enum rawlane_gap_state state;
  uint64_t first_key;
  uint64_t len;
  // An index into `sources` in the report's JSON, or 0.
  size_t source;
} rawlane_gap_event;

// The event lasts for the call.
typedef void (*rawlane_on_gap_event)(void *context, const struct rawlane_gap_event *event);

// The payloads of consecutive keys, back to back, with a slot for each key.
typedef struct rawlane_block {
  // `slots` times `payload_len` bytes. Lost packets and the ends of short ones hold the fill.
  // A longer payload is whole only in rawlane_block_packet and rawlane_block_write.
  // With a --pattern it is the first array.
  // In device memory it is the device's address, and not for the CPU to read.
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
  // Its index for rawlane_receiver_segment. All blocks of a segment have one shape.
  uint64_t segment;
  // How many arrays the --pattern has, and otherwise 1.
  size_t arrays;
  // For "shm://NAME": this consumer fell behind, and missed the blocks just before this one.
  bool follows_miss;
} rawlane_block;

// Some bytes. Unlike the other structs, this one will never grow.
typedef struct rawlane_bytes {
  const uint8_t *data;
  size_t len;
} rawlane_bytes;

// The messages of one packet of a feed.
typedef struct rawlane_messages {
  // The number of the first message.
  uint64_t first_key;
  // As a block's. A new session begins a new segment.
  uint64_t segment;
  struct rawlane_bytes header;
  // The messages, without any that an earlier packet has brought.
  struct rawlane_bytes payload;
} rawlane_messages;

// The messages last for the call.
typedef void (*rawlane_on_messages)(void *context, const struct rawlane_messages *messages);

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
  // Packets that may have held data and are in no block.
  uint64_t unplaced;
  // All that is known to be missing from the blocks, for any reason. It is what --max-loss counts.
  uint64_t missing;
  uint64_t passed_over;
  uint64_t truncated;
  // How many rawlane_receiver_segment can give.
  size_t segment_count;
  // The stream has ended with no failure, and a capture was read to its end.
  bool complete;
} rawlane_report;

// A stretch of a stream with one shape and one rising count. A time that is not known is 0.
typedef struct rawlane_segment {
  // Why it began, as in "start" or "restart". docs/report.md lists the causes.
  const char *cause;
  uint64_t first_key;
  // How many keys it spans so far, lost ones included.
  uint64_t keys;
  // 0 where the payloads' sizes vary.
  uint64_t payload_len;
  uint64_t packets_per_frame;
  // A line for the id of each source, in the order of a row, or empty.
  const char *sources;
  // When its first packet came, in nanoseconds since 1970.
  uint64_t start_time;
  // The time of its first key by the stream's own clock, likewise.
  uint64_t stream_time;
  // Where its gaps begin among the report's.
  size_t first_gap;
} rawlane_segment;

// What a DIFI or VITA 49 source says of its samples. Frequencies are in hertz, and a number that
// it has not stated is NaN. This struct will never grow.
typedef struct rawlane_context {
  uint32_t stream_id;
  double sample_rate;
  double frequency;
  double if_frequency;
  double band_offset;
  double bandwidth;
  // As in "ci16_be", or empty.
  char sample_format[32];
} rawlane_context;

// What a sender has done.
typedef struct rawlane_send_report {
  uint64_t sent;
  uint64_t payload_bytes;
  // Not known to have been sent. Their keys are used up.
  uint64_t failed;
  const char *backend;
  // A line for each, or empty.
  const char *warnings;
  // The furthest that a paced or timed sender has been behind its schedule.
  uint64_t max_lag_ns;
  // The lag that it has not made up.
  uint64_t lost_time_ns;
  // The format's packets without data, which `sent` does not count.
  uint64_t control;
  // What --drop, --reorder and --duplicate have done.
  uint64_t dropped;
  uint64_t reordered;
  uint64_t duplicated;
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
  // How often the card has stopped a queue.
  uint64_t resets;
  bool is_link_up;
} rawlane_datagram_report;

// A datagram's payload or a frame, to be gathered from its pieces. This struct will never grow.
typedef struct rawlane_packet {
  const struct rawlane_bytes *pieces;
  size_t piece_count;
  // For a datagram, as rawlane_datagram_sender_resolve gave it, or 0 for the sender's own. For a frame, 0.
  size_t destination;
} rawlane_packet;

// `packet` counts the packets that the sender has taken, from 0.
typedef void (*rawlane_on_failure)(void *context, uint64_t packet, enum rawlane_send_failure failure);

// What a sender of datagrams or of frames has done, and the interface that it is on.
typedef struct rawlane_burst_report {
  // These two count the packets that had finished at the last send, wait or flush.
  uint64_t sent;
  uint64_t failed;
  size_t in_flight;
  // How many more it takes before some have finished.
  size_t room;
  // The most by which a burst with a time was late.
  uint64_t max_lag_ns;
  const char *backend;
  size_t mtu;
  // The interface's Ethernet address.
  uint8_t mac[6];
  bool is_link_up;
} rawlane_burst_report;

// An Ethernet frame without its FCS, where the card put it.
typedef struct rawlane_frame {
  // The frame, less what the receiver's pattern took from its start.
  const uint8_t *data;
  size_t len;
  // The length of the whole frame.
  size_t wire_len;
  // As rawlane_frame_receiver_join gave it.
  uint64_t lane;
  // Nanoseconds since 1970, or 0 without --timestamps.
  uint64_t timestamp;
  // The card found the checksums of IP and UDP good. If it is false, they may not have been checked.
  bool has_good_checksums;
} rawlane_frame;

// What a frame receiver has seen. None of its frames is `malformed`.
typedef struct rawlane_datagram_report rawlane_frame_report;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, as in "0.1.0".
const char *rawlane_version(void);

// The cause and the fix of this thread's last failure. It is never null, and lasts until the next.
const char *rawlane_error(void);

// Starts receiving one stream as blocks, in key order. The source is "udp://ADDR:PORT",
// "eth://INTERFACE/ETHERTYPE", the path of a capture or an SDP file, or "shm://NAME".
// Addresses may be a list with commas, or a range such as "udp://239.10.0.0+15:7148".
//
// The options are those of `rawlane recv` but for its output, --timestamps and --control.
enum rawlane_status rawlane_receiver_open(const char *source, const char *options, struct rawlane_receiver **receiver);

// Likewise, with the blocks in your memory. Read it only through them, until the receiver is
// closed and all are released. Only a block whose packets are all lost lies elsewhere.
enum rawlane_status rawlane_receiver_open_in(const char *source,
                                             const char *options,
                                             void *memory,
                                             size_t len,
                                             struct rawlane_receiver **receiver);

// Likewise for a live stream on a card, with the payloads of every block, fill included, in `len`
// bytes of a dma-buf from `offset` on. A block's `payload` is `address` plus their offset into that
// part. `address` is a multiple of 64, and equal to `offset` modulo the page size. The descriptor
// can be closed at once. docs/gpu.md has the rules.
enum rawlane_status rawlane_receiver_open_dmabuf(const char *source,
                                                 const char *options,
                                                 int fd,
                                                 uint64_t offset,
                                                 size_t len,
                                                 uint64_t address,
                                                 struct rawlane_receiver **receiver);

// Likewise. With an `fd` of -1, `address` is a pointer that nvidia-peermem knows. With a `mover`,
// your functions copy, fill and flush, and not the card.
enum rawlane_status rawlane_receiver_open_device(const char *source,
                                                 const char *options,
                                                 int fd,
                                                 uint64_t offset,
                                                 size_t len,
                                                 uint64_t address,
                                                 const struct rawlane_mover *mover,
                                                 struct rawlane_receiver **receiver);

// Has `release` called once the memory that the receiver was opened with may be freed: when the receiver
// is closed, its blocks are released, and the card is known to have stopped. If a card has failed
// and may still write there, it is never called. Give it once.
enum rawlane_status rawlane_receiver_on_release(struct rawlane_receiver *receiver,
                                                rawlane_release release,
                                                void *context);

// Has `unplaced` called for each packet that fits nowhere, from within rawlane_receiver_next, or with
// --threads on those threads. Give it once, straight after opening. It must not wait.
enum rawlane_status rawlane_receiver_on_unplaced(struct rawlane_receiver *receiver,
                                                 rawlane_unplaced unplaced,
                                                 void *context);

// Likewise has `function` called when keys turn out to be missing, and again when they come or are
// given up. It hears of every gap, however many the report lists.
enum rawlane_status rawlane_receiver_on_gap_event(struct rawlane_receiver *receiver,
                                                  rawlane_on_gap_event function,
                                                  void *context);

// Copies in a UDP payload that you have asked the sender for again, and wakes the receiver. It fills
// a gap that is still open. Any thread may call this at any time, and so may a gap event's function.
enum rawlane_status rawlane_receiver_push_retransmission(struct rawlane_receiver *receiver,
                                                         const uint8_t *payload,
                                                         size_t len);

// Gives a block to release later, RAWLANE_END or RAWLANE_TIMEOUT. Packets move only during this
// call, unless the receiver has --threads.
enum rawlane_status rawlane_receiver_next(struct rawlane_receiver *receiver,
                                          int timeout_ms,
                                          const struct rawlane_block **block);

// The quickest way to a feed: calls `function` with the messages of its next packet, or gives
// RAWLANE_END or RAWLANE_TIMEOUT. Use it from the first call on, in place of rawlane_receiver_next.
enum rawlane_status rawlane_receiver_next_messages(struct rawlane_receiver *receiver,
                                                   int timeout_ms,
                                                   rawlane_on_messages function,
                                                   void *context);

// The descriptor to sleep on in poll or epoll, once it is armed. It stays the same until the handle
// is closed. Never read or close it.
enum rawlane_status rawlane_receiver_descriptor(struct rawlane_receiver *receiver, int *fd);

// Makes the descriptor readable when there is next something to do. Call it each time that receiving
// with a time-out of 0 has given RAWLANE_TIMEOUT. If `may_sleep` is false, receive again first.
enum rawlane_status rawlane_receiver_arm(struct rawlane_receiver *receiver, bool *may_sleep);

// With --control: the UDP payload of the next control packet that has come, or null data if none
// waits. It lasts until the next is asked for. Up to 4,096 wait, and further ones are only counted.
enum rawlane_status rawlane_receiver_control(struct rawlane_receiver *receiver, struct rawlane_bytes *bytes);

// Takes no more packets. Go on until RAWLANE_END, to get those that have come.
enum rawlane_status rawlane_receiver_stop(struct rawlane_receiver *receiver);

// Has the receiver stop likewise, within its present or its next call, and wakes it if it sleeps. Any
// thread may call this at any time, and so may a signal handler.
void rawlane_receiver_request_stop(struct rawlane_receiver *receiver);

// The account so far, which lasts until it is asked for again or the receiver is closed. Loss is
// final only at the end. Ask a few times a second, not for every block.
enum rawlane_status rawlane_receiver_report(struct rawlane_receiver *receiver,
                                            const struct rawlane_report **report);

// Likewise, as `rawlane recv --report` writes it, with each source and leg.
enum rawlane_status rawlane_receiver_report_json(struct rawlane_receiver *receiver, const char **json);

// Likewise one of the stream's segments. Ask when a block's `segment` has changed.
enum rawlane_status rawlane_receiver_segment(struct rawlane_receiver *receiver,
                                             uint64_t index,
                                             const struct rawlane_segment **segment);

void rawlane_receiver_close(struct rawlane_receiver *receiver);

// A slot's payload at its true length. Its data is null if the packet was lost. In device memory
// it is the device's address, unless the payload is longer than `payload_len`.
enum rawlane_status rawlane_block_packet(const struct rawlane_block *block, size_t slot, struct rawlane_bytes *bytes);

// A slot's stream header, likewise.
enum rawlane_status rawlane_block_header(const struct rawlane_block *block, size_t slot, struct rawlane_bytes *bytes);

// One of the --pattern's arrays, with a row for each slot, back to back. In device memory its data
// is the device's address.
enum rawlane_status rawlane_block_array(const struct rawlane_block *block, size_t array, struct rawlane_bytes *rows);

// Writes the block's part of the stream to a blocking descriptor. Called on every block in turn, it
// gives the file that `rawlane recv` writes, in which payloads have their true lengths.
enum rawlane_status rawlane_block_write(const struct rawlane_block *block, int fd);

// Likewise for the file of one of the --pattern's arrays.
enum rawlane_status rawlane_block_write_array(const struct rawlane_block *block, size_t array, int fd);

// An immediate item of the SPEAD heap that a slot is part of, or `UINT64_MAX` if there is none.
uint64_t rawlane_block_item(const struct rawlane_block *block, size_t slot, uint64_t id);

// Sets `value` to the field with this name in a slot's header, as docs/formats.md lists them.
// It is false if the packet was lost or has no such field.
bool rawlane_block_field(const struct rawlane_block *block, size_t slot, const char *name, uint64_t *value);

// Likewise for a whole UDP payload of a format such as "difi": a control packet, or a datagram.
bool rawlane_format_field(const char *format, const uint8_t *payload, size_t len, const char *name, uint64_t *value);

// A slot's time by the stream's own clock, in nanoseconds since 1970, or 0 if it has none.
uint64_t rawlane_block_stream_time(const struct rawlane_block *block, size_t slot);

// Sets `context` to the block's with this index, in the order of their stream ids. It is false if
// the block has no more.
bool rawlane_block_context(const struct rawlane_block *block, size_t index, struct rawlane_context *context);

// Gives the block's memory back. A block may outlive its receiver. A GPU's work on it must be done.
void rawlane_block_release(const struct rawlane_block *block);

// Gets ready to cut buffers into payloads, and to send them as a stream. The destination is
// "udp://ADDR:PORT", "eth://INTERFACE/ETHERTYPE" or "FILE.pcapng". The options are those of
// `rawlane send` but for its input.
enum rawlane_status rawlane_sender_open(const char *destination, const char *options, struct rawlane_sender **sender);

// About 1 MiB to fill, a whole number of payloads. It is the same until it has been sent. Waits
// while the card has all four buffers.
enum rawlane_status rawlane_sender_buffer(struct rawlane_sender *sender, uint8_t **buffer, size_t *capacity);

// Sends the buffer's first `len` bytes from where they are, so leave it alone from now on, even if
// this fails. The last payload may be short.
enum rawlane_status rawlane_sender_send(struct rawlane_sender *sender, size_t len);

// Likewise for payloads of these lengths, which lie back to back from the buffer's start. `times_ns`
// may be null, or gives each a time in place of the pace, counted from any one moment.
enum rawlane_status rawlane_sender_send_packets(struct rawlane_sender *sender,
                                                const size_t *lengths,
                                                const uint64_t *times_ns,
                                                size_t count);

// Sends the arrays of the --pattern, so that a receiver with the same options gives them back. They
// are copied, and each has the bytes of the same packets.
enum rawlane_status rawlane_sender_send_arrays(struct rawlane_sender *sender,
                                               const struct rawlane_bytes *arrays,
                                               size_t count);

// Lets the card read `len` bytes of yours where they are. Keep them until they have been released,
// or the sender is closed.
enum rawlane_status rawlane_sender_register(struct rawlane_sender *sender, const void *memory, size_t len);

// Likewise for device memory, which is named as for rawlane_receiver_open_device.
enum rawlane_status rawlane_sender_register_device(struct rawlane_sender *sender,
                                                   int fd,
                                                   uint64_t offset,
                                                   size_t len,
                                                   uint64_t address);

// As rawlane_datagram_sender_unregister.
enum rawlane_status rawlane_sender_unregister(struct rawlane_sender *sender,
                                              const void *memory,
                                              rawlane_release release,
                                              void *context);

// As rawlane_datagram_sender_on_release.
enum rawlane_status rawlane_sender_on_release(struct rawlane_sender *sender,
                                              rawlane_release release,
                                              void *context);

// Sends `len` bytes of registered memory from where they are, so leave them alone until the next
// `rawlane_sender_flush` has returned.
enum rawlane_status rawlane_sender_send_memory(struct rawlane_sender *sender, const void *bytes, size_t len);

// The stream's description for its receivers. It lasts until it is asked for again or the sender
// is closed.
enum rawlane_status rawlane_sender_sdp(struct rawlane_sender *sender, const char **sdp);

// Tells receivers that the stream is alive, where the format has a packet for that, as MoldUDP64 does.
enum rawlane_status rawlane_sender_heartbeat(struct rawlane_sender *sender);

// Ends the stream, with the format's last packet if it has one, and flushes. It fails if a frame or
// a row was left incomplete.
enum rawlane_status rawlane_sender_finish(struct rawlane_sender *sender);

// Has the next packet leave at this time since 1970, or at once if it has passed. Those after it
// follow at the sender's pace. The next send waits for that.
enum rawlane_status rawlane_sender_schedule(struct rawlane_sender *sender, uint64_t time_ns);

// Waits until the card is done with everything, and tells of any failure.
enum rawlane_status rawlane_sender_flush(struct rawlane_sender *sender);

// Has the present send and all later ones return soon, and leave the rest of their bytes unsent. Any
// thread may call this at any time, and so may a signal handler.
void rawlane_sender_cancel(struct rawlane_sender *sender);

// The account so far, which lasts until it is asked for again or the sender is closed.
enum rawlane_status rawlane_sender_report(struct rawlane_sender *sender,
                                          const struct rawlane_send_report **report);

// It ends the stream, and waits for the packets in flight.
void rawlane_sender_close(struct rawlane_sender *sender);

// Opens a network interface to receive UDP for any number of addresses and groups, each on a lane
// with its own queue. docs/c.md lists the options.
enum rawlane_status rawlane_datagram_receiver_open(const char *interface,
                                                   const char *options,
                                                   struct rawlane_datagram_receiver **receiver);

// Opens up to 64 receivers, one for each thread, over which the card spreads what is sent to
// `address`. All packets of one sender come to the same receiver, on lane 0, which cannot be left.
enum rawlane_status rawlane_datagram_receiver_open_spread(const char *interface,
                                                          const char *address,
                                                          const char *options,
                                                          struct rawlane_datagram_receiver **receivers,
                                                          size_t count);

// Starts receiving what is sent to "udp://ADDR:PORT" or "udp://SENDER@GROUP:PORT". Lanes are
// numbered from 0.
enum rawlane_status rawlane_datagram_receiver_join(struct rawlane_datagram_receiver *receiver,
                                                   const char *address,
                                                   uint64_t *lane);

// Ends a lane. The datagrams that wait on it are counted as `purged`.
enum rawlane_status rawlane_datagram_receiver_leave(struct rawlane_datagram_receiver *receiver, uint64_t lane);

// Gives a batch of pointers to datagrams of one lane, in the order of the wire, or RAWLANE_TIMEOUT.
// The batch is lent until the next call that receives, arms or changes the receiver.
enum rawlane_status rawlane_datagram_receiver_next(struct rawlane_datagram_receiver *receiver,
                                                   int timeout_ms,
                                                   const struct rawlane_datagram *const **datagrams,
                                                   size_t *count);

// Keeps the batch's datagram with this index until `held` is released, even past the receiver's
// end. It stays where it is while the receiver has spare memory, and is otherwise copied.
enum rawlane_status rawlane_datagram_receiver_hold(struct rawlane_datagram_receiver *receiver,
                                                   size_t index,
                                                   const struct rawlane_datagram **held);

// Gives back a held datagram, on any thread. Null is allowed.
enum rawlane_status rawlane_datagram_release(const struct rawlane_datagram *held);

// As rawlane_receiver_descriptor.
enum rawlane_status rawlane_datagram_receiver_descriptor(struct rawlane_datagram_receiver *receiver, int *fd);

// As rawlane_receiver_arm. Call it again after a change of lanes.
enum rawlane_status rawlane_datagram_receiver_arm(struct rawlane_datagram_receiver *receiver, bool *may_sleep);

// The account so far, which lasts until it is asked for again or the receiver is closed. A card may
// take a millisecond to give its count of drops.
enum rawlane_status rawlane_datagram_receiver_report(struct rawlane_datagram_receiver *receiver,
                                                     const struct rawlane_datagram_report **report);

void rawlane_datagram_receiver_close(struct rawlane_datagram_receiver *receiver);

// Gets ready to send UDP payloads through an interface. "udp://ADDR:PORT" becomes the sender's own
// destination, whose number is 0. docs/c.md lists the options.
enum rawlane_status rawlane_datagram_sender_open(const char *interface,
                                                 const char *destination,
                                                 const char *options,
                                                 struct rawlane_datagram_sender **sender);

// Finds the way to one more "udp://ADDR:PORT", which may take 3 s for an unknown neighbour. An address
// that is resolved again keeps its number, and gets its present Ethernet address.
enum rawlane_status rawlane_datagram_sender_resolve(struct rawlane_datagram_sender *sender,
                                                    const char *address,
                                                    size_t *destination);

// Lets packets lie in this memory. Keep it until it has been released, or the sender is closed.
enum rawlane_status rawlane_datagram_sender_register(struct rawlane_datagram_sender *sender,
                                                     const void *memory,
                                                     size_t len);

// Likewise for device memory, which is named as for rawlane_receiver_open_device. A piece whose
// `data` is among its addresses is sent from there.
enum rawlane_status rawlane_datagram_sender_register_device(struct rawlane_datagram_sender *sender,
                                                            int fd,
                                                            uint64_t offset,
                                                            size_t len,
                                                            uint64_t address);

// Ends the registration that starts at `memory`, and never waits. Once the packets that are in flight
// now have finished, the card lets go of the memory and `release` is called, which may be null. That
// happens within this call, or within a later one that sends, waits, flushes or closes.
enum rawlane_status rawlane_datagram_sender_unregister(struct rawlane_datagram_sender *sender,
                                                       const void *memory,
                                                       rawlane_release release,
                                                       void *context);

// Has `release` called once all registered memory may be freed: when the sender is closed, and
// the card is known to have stopped. If a card has failed and may still read there, it is never called.
// Give it once.
enum rawlane_status rawlane_datagram_sender_on_release(struct rawlane_datagram_sender *sender,
                                                       rawlane_release release,
                                                       void *context);

// Sends to the sender's own destination. It takes as many of the first payloads as --depth has room for,
// and none if it fails. It never waits. Leave a payload's bytes alone while it is in flight.
enum rawlane_status rawlane_datagram_sender_send(struct rawlane_datagram_sender *sender,
                                                 const struct rawlane_bytes *payloads,
                                                 size_t count,
                                                 size_t *taken);

// Likewise, but they leave at this time since 1970, or at once if it has passed. It waits for the time,
// or with --card-timing until a tenth of a second before.
enum rawlane_status rawlane_datagram_sender_send_at(struct rawlane_datagram_sender *sender,
                                                    const struct rawlane_bytes *payloads,
                                                    size_t count,
                                                    uint64_t time_ns,
                                                    size_t *taken);

// Likewise for payloads that each have their own pieces and destination. A `time_ns` of 0 is at once.
// With another time, it takes no more than the first ones that share a destination. The arrays of
// packets and pieces are yours again when it returns.
enum rawlane_status rawlane_datagram_sender_send_packets(struct rawlane_datagram_sender *sender,
                                                         const struct rawlane_packet *packets,
                                                         size_t count,
                                                         uint64_t time_ns,
                                                         size_t *taken);

// Tells how many packets are still in flight, which are the last ones taken. If none has finished
// since the last call, it first waits for one, for up to the time-out.
enum rawlane_status rawlane_datagram_sender_wait(struct rawlane_datagram_sender *sender,
                                                 int timeout_ms,
                                                 size_t *in_flight);

// Waits until no packet is in flight, or gives RAWLANE_TIMEOUT. It returns at once when packets fail,
// and later ones may then still be in flight.
enum rawlane_status rawlane_datagram_sender_flush(struct rawlane_datagram_sender *sender, int timeout_ms);

// Has `failed` called for each packet that does not count as sent, from within the call that sends,
// waits or flushes and then gives their cause as its error. Give it once.
enum rawlane_status rawlane_datagram_sender_on_failure(struct rawlane_datagram_sender *sender,
                                                       rawlane_on_failure failed,
                                                       void *context);

// As rawlane_receiver_descriptor.
enum rawlane_status rawlane_datagram_sender_descriptor(struct rawlane_datagram_sender *sender, int *fd);

// Makes the descriptor readable when a packet finishes or the link changes. Call it after a wait with
// a time-out of 0. `may_sleep` is false if there is news already.
enum rawlane_status rawlane_datagram_sender_arm(struct rawlane_datagram_sender *sender, bool *may_sleep);

// The account so far, which lasts until it is asked for again or the sender is closed.
enum rawlane_status rawlane_datagram_sender_report(struct rawlane_datagram_sender *sender,
                                                   const struct rawlane_burst_report **report);

// It waits up to a second for the packets in flight.
void rawlane_datagram_sender_close(struct rawlane_datagram_sender *sender);

// Opens a network interface to receive the frames of any number of filters, each on a lane with
// its own queue. docs/c.md lists the options.
enum rawlane_status rawlane_frame_receiver_open(const char *interface,
                                                const char *options,
                                                struct rawlane_frame_receiver **receiver);

// As rawlane_datagram_receiver_open_spread, for a filter with --udp.
enum rawlane_status rawlane_frame_receiver_open_spread(const char *interface,
                                                       const char *filter,
                                                       const char *options,
                                                       struct rawlane_frame_receiver **receivers,
                                                       size_t count);

// Starts receiving what the filter picks: "--ether-type 0x88b5", "--destination MAC",
// "--udp ADDR:PORT" or "--all". It may also have "--vlan ID". The kernel no longer gets those frames,
// unless the filter has --sniff or --all. Lanes are numbered from 0.
enum rawlane_status rawlane_frame_receiver_join(struct rawlane_frame_receiver *receiver,
                                                const char *filter,
                                                uint64_t *lane);

// Ends a lane. The frames that wait on it are counted as `purged`.
enum rawlane_status rawlane_frame_receiver_leave(struct rawlane_frame_receiver *receiver, uint64_t lane);

// Purges a lane likewise, but it then goes on with the frames that come next.
enum rawlane_status rawlane_frame_receiver_reset(struct rawlane_frame_receiver *receiver, uint64_t lane);

// Replaces the --pattern, or with "" removes it. This resets every lane. A pattern that is refused
// changes nothing.
enum rawlane_status rawlane_frame_receiver_set_pattern(struct rawlane_frame_receiver *receiver,
                                                       const char *pattern);

// As rawlane_datagram_receiver_next.
enum rawlane_status rawlane_frame_receiver_next(struct rawlane_frame_receiver *receiver,
                                                int timeout_ms,
                                                const struct rawlane_frame *const **frames,
                                                size_t *count);

// One of the pattern's arrays, with a row for each frame of the batch, back to back. What a short
// frame lacks is zeros. The rows are lent with the batch.
enum rawlane_status rawlane_frame_receiver_array(struct rawlane_frame_receiver *receiver,
                                                 size_t array,
                                                 struct rawlane_bytes *rows);

// As rawlane_datagram_receiver_hold. The frame's rows are held too.
enum rawlane_status rawlane_frame_receiver_hold(struct rawlane_frame_receiver *receiver,
                                                size_t index,
                                                const struct rawlane_frame **held);

// A held frame's row in one of the pattern's arrays.
enum rawlane_status rawlane_frame_row(const struct rawlane_frame *held, size_t array, struct rawlane_bytes *row);

// Gives back a held frame, on any thread. Null is allowed.
enum rawlane_status rawlane_frame_release(const struct rawlane_frame *held);

// As rawlane_receiver_descriptor.
enum rawlane_status rawlane_frame_receiver_descriptor(struct rawlane_frame_receiver *receiver, int *fd);

// As rawlane_datagram_receiver_arm.
enum rawlane_status rawlane_frame_receiver_arm(struct rawlane_frame_receiver *receiver, bool *may_sleep);

// As rawlane_datagram_receiver_report.
enum rawlane_status rawlane_frame_receiver_report(struct rawlane_frame_receiver *receiver,
                                                  const rawlane_frame_report **report);

void rawlane_frame_receiver_close(struct rawlane_frame_receiver *receiver);

// Gets ready to send whole Ethernet frames through an interface. docs/c.md lists the options.
enum rawlane_status rawlane_frame_sender_open(const char *interface,
                                              const char *options,
                                              struct rawlane_frame_sender **sender);

// As rawlane_datagram_sender_register.
enum rawlane_status rawlane_frame_sender_register(struct rawlane_frame_sender *sender,
                                                  const void *memory,
                                                  size_t len);

// As rawlane_datagram_sender_register_device.
enum rawlane_status rawlane_frame_sender_register_device(struct rawlane_frame_sender *sender,
                                                         int fd,
                                                         uint64_t offset,
                                                         size_t len,
                                                         uint64_t address);

// As rawlane_datagram_sender_unregister.
enum rawlane_status rawlane_frame_sender_unregister(struct rawlane_frame_sender *sender,
                                                    const void *memory,
                                                    rawlane_release release,
                                                    void *context);

// As rawlane_datagram_sender_on_release.
enum rawlane_status rawlane_frame_sender_on_release(struct rawlane_frame_sender *sender,
                                                    rawlane_release release,
                                                    void *context);

// As rawlane_datagram_sender_send. A frame has no FCS, and at least 14 bytes, or 18 on some cards.
enum rawlane_status rawlane_frame_sender_send(struct rawlane_frame_sender *sender,
                                              const struct rawlane_bytes *frames,
                                              size_t count,
                                              size_t *taken);

// Likewise for frames of up to --max-inline bytes, which are copied and need not be in registered
// memory. On XDP the copy may be made later, so leave these alone too while they are in flight.
enum rawlane_status rawlane_frame_sender_send_inline(struct rawlane_frame_sender *sender,
                                                     const struct rawlane_bytes *frames,
                                                     size_t count,
                                                     size_t *taken);

// As rawlane_datagram_sender_send_at.
enum rawlane_status rawlane_frame_sender_send_at(struct rawlane_frame_sender *sender,
                                                 const struct rawlane_bytes *frames,
                                                 size_t count,
                                                 uint64_t time_ns,
                                                 size_t *taken);

// As rawlane_datagram_sender_send_packets.
enum rawlane_status rawlane_frame_sender_send_packets(struct rawlane_frame_sender *sender,
                                                      const struct rawlane_packet *packets,
                                                      size_t count,
                                                      uint64_t time_ns,
                                                      size_t *taken);

// As rawlane_datagram_sender_wait.
enum rawlane_status rawlane_frame_sender_wait(struct rawlane_frame_sender *sender,
                                              int timeout_ms,
                                              size_t *in_flight);

// As rawlane_datagram_sender_flush.
enum rawlane_status rawlane_frame_sender_flush(struct rawlane_frame_sender *sender, int timeout_ms);

// As rawlane_datagram_sender_on_failure.
enum rawlane_status rawlane_frame_sender_on_failure(struct rawlane_frame_sender *sender,
                                                    rawlane_on_failure failed,
                                                    void *context);

// As rawlane_datagram_sender_descriptor.
enum rawlane_status rawlane_frame_sender_descriptor(struct rawlane_frame_sender *sender, int *fd);

// As rawlane_datagram_sender_arm.
enum rawlane_status rawlane_frame_sender_arm(struct rawlane_frame_sender *sender, bool *may_sleep);

// As rawlane_datagram_sender_report.
enum rawlane_status rawlane_frame_sender_report(struct rawlane_frame_sender *sender,
                                                const struct rawlane_burst_report **report);

// It waits up to a second for the packets in flight.
void rawlane_frame_sender_close(struct rawlane_frame_sender *sender);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RAWLANE_H */
