/* The compiled half of spead2_chunks.py and spead2_sender.py: their far ends, and the callback that
 * places each heap. */
/* The longest, with seven items. */
#define STREAM_HEADER 64
#include "station.h"
#include "../spead2_placement.h"

#include <valgrind/callgrind.h>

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

/* Sends a step's worth of the frames, which lie back to back. Gives the number sent so far. */
uint64_t send_step_from(uint64_t first_key, const uint8_t *frames, uint64_t frame_len)
{
	REQUIRE(frame_len <= FRAME);
	for (uint64_t key = first_key; key < first_key + PER_STEP; key++) {
		memcpy(slot(&tx, key), frames + key * frame_len, frame_len);
		tx.pieces[key % RING].length = frame_len;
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

void open_receiving_end(void)
{
	open_receiver();
	/* 239.1.2.3 */
	struct { struct ibv_flow_attr attributes; struct ibv_flow_spec_eth ethernet; } rule = {
		{ .size = sizeof rule, .num_of_specs = 1, .port = 1 },
		{ .type = IBV_FLOW_SPEC_ETH, .size = sizeof rule.ethernet, .val.dst_mac = { 1, 0, 0x5e, 1, 2, 3 } } };
	memset(rule.ethernet.mask.dst_mac, 0xff, 6);
	REQUIRE(ibv_create_flow(rx.qp, &rule.attributes));
}

/* Lets the card work. Gives how many packets have come with the right payload so far. */
uint64_t step_and_verify(void)
{
	static uint64_t received, verified;
	struct ibv_wc done;
	step();
	while (ibv_poll_cq(ibv_cq_ex_to_cq(rx.cq), 1, &done) == 1 && done.status == IBV_WC_SUCCESS) {
		verified += is_payload_of(slot(&rx, received) + done.byte_len - PAYLOAD, received);
		if (++received % BURST == 0)
			post_receives();
	}
	return verified;
}

void start_counting(void) { CALLGRIND_START_INSTRUMENTATION; }
void stop_counting(void) { CALLGRIND_STOP_INSTRUMENTATION; }
