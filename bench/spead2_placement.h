#include <stddef.h>
#include <stdint.h>

/* The start of spead2's chunk_place_data, which it promises to keep. */
struct placement {
	const uint8_t *packet;
	size_t packet_size;
	const int64_t *items;
	int64_t chunk_id;
	size_t heap_index, heap_offset;
};
