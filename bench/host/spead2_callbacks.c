/* The compiled half of spead2_peer.py. */
#include "stream.h"
#include "../spead2_placement.h"

size_t heap_bytes, chunk_heaps;

void place(struct placement *heap, size_t size)
{
	(void)size;
	heap->chunk_id = heap->items[0] / chunk_heaps;
	heap->heap_index = heap->items[0] % chunk_heaps;
	heap->heap_offset = heap->heap_index * heap_bytes;
}

size_t count_right(const uint8_t *payloads, size_t first, size_t count, size_t payload)
{
	size_t right = 0;
	for (size_t i = 0; i < count; i++)
		right += is_payload_of(payloads + i * payload, first + i, payload);
	return right;
}
