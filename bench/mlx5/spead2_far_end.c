/* The compiled half of spead2_chunks.py: its traffic, and the callback that places each heap. */
enum { POINTERS = 4 };
#define STREAM_HEADER (8 + 8 * POINTERS)
#include "station.h"
#include "../spead2_placement.h"

#include <valgrind/callgrind.h>

enum { HEAP_COUNTER = 1, HEAP_LENGTH, HEAP_OFFSET, PAYLOAD_LENGTH };

static uint64_t heap_packets, chunk_heaps;

void place(struct placement *heap, size_t size)
{
	(void)size;
	heap->chunk_id = heap->items[0] / chunk_heaps;
	heap->heap_index = heap->items[0] % chunk_heaps;
	heap->heap_offset = heap->heap_index * heap_packets * PAYLOAD;
}

void open_far_end(uint64_t packets_in_heap, uint64_t heaps_in_chunk)
{
	heap_packets = packets_in_heap;
	chunk_heaps = heaps_in_chunk;
	open_sender(0);
}

static uint64_t immediate(uint64_t id, uint64_t value) { return __builtin_bswap64(1ull << 63 | id << 48 | value); }

/* Gives the number of packets sent so far. */
uint64_t send_step_from(uint64_t first_key)
{
	for (uint64_t key = first_key; key < first_key + PER_STEP; key++) {
		/* SPEAD-64-48. */
		const uint64_t header[1 + POINTERS] = {
			__builtin_bswap64(0x5304020600000000 | POINTERS),
			immediate(HEAP_COUNTER, key / heap_packets), immediate(HEAP_LENGTH, heap_packets * PAYLOAD),
			immediate(HEAP_OFFSET, key % heap_packets * PAYLOAD), immediate(PAYLOAD_LENGTH, PAYLOAD) };
		write_frame(slot(&tx, key), key);
		memcpy(slot(&tx, key) + NETWORK_HEADERS, header, sizeof header);
	}
	send_step();
	step();
	reclaim_sends();
	return frames_sent;
}

uint64_t verify(const uint8_t *payloads, uint64_t first_key, uint64_t count)
{
	uint64_t verified = 0;
	for (uint64_t i = 0; i < count; i++)
		verified += is_payload_of(payloads + i * PAYLOAD, first_key + i);
	return verified;
}

void start_counting(void) { CALLGRIND_START_INSTRUMENTATION; }
void stop_counting(void) { CALLGRIND_STOP_INSTRUMENTATION; }
