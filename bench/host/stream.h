/* The stream of every case: SPEAD packets whose payloads follow from their numbers.
 * With one packet to a heap, the heap's counter is a plain key at 10:u48be. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { HEADER = 40, LONGEST_PAYLOAD = 8192, PERIOD = 251, PORT = 9000 };

static uint8_t ramp[LONGEST_PAYLOAD + PERIOD];

__attribute__((constructor)) static void make_ramp(void)
{
	for (size_t i = 0; i < sizeof ramp; i++)
		ramp[i] = i % PERIOD;
}

static inline void require(int holds, const char *what)
{
	if (!holds) {
		fprintf(stderr, "failed: %s (%s)\n", what, strerror(errno));
		exit(1);
	}
}

static inline size_t payload_length(const char *text)
{
	size_t length = atol(text);
	require(length > 0 && length <= LONGEST_PAYLOAD, "a payload of 1 to 8192 bytes");
	return length;
}

static inline void make_packet(uint8_t *packet, uint64_t number, size_t payload, uint64_t heap_packets)
{
	/* The heap's counter and length, and the payload's offset and length. */
	const uint64_t items[] = { number / heap_packets, heap_packets * payload, number % heap_packets * payload, payload };
	uint64_t header[5] = { htobe64(0x5304020600000004) };
	for (uint64_t id = 1; id <= 4; id++)
		header[id] = htobe64(1ull << 63 | id << 48 | items[id - 1]);
	memcpy(packet, header, HEADER);
	memcpy(packet + HEADER, ramp + number % PERIOD, payload);
}

static inline uint64_t key_of(const uint8_t *packet)
{
	uint64_t item;
	memcpy(&item, packet + 8, sizeof item);
	return be64toh(item) & ((1ull << 48) - 1);
}

static inline int is_payload_of(const uint8_t *bytes, uint64_t number, size_t payload)
{
	return memcmp(bytes, ramp + number % PERIOD, payload) == 0;
}

/* On huge pages where the kernel has them, and already touched. */
static inline uint8_t *ready_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(memory != MAP_FAILED, "mmap");
	madvise(memory, size, MADV_HUGEPAGE);
	return memset(memory, 0, size);
}

static inline struct sockaddr_in address_of(const char *text)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	require(inet_pton(AF_INET, text, &address.sin_addr) == 1, "an IPv4 address");
	return address;
}

static inline long long nanoseconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ll + now.tv_nsec;
}

/* One line of JSON for the harness. */
#define ANSWER(...) (printf(__VA_ARGS__), putchar('\n'), fflush(stdout))
