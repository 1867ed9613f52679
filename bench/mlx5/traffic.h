/* What the peers' programs share with ours in src/: the traffic, the sizes and the measuring. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The stream's own header is a key, unless the includer's protocol needs another. */
#ifndef STREAM_HEADER
#define STREAM_HEADER 8
#endif

enum { RING = 1024, BURST = 32, PER_STEP = 256, PAYLOAD = 1024 };
enum { NETWORK_HEADERS = 42, HEADERS = NETWORK_HEADERS + STREAM_HEADER, FRAME = HEADERS + PAYLOAD };

#define REQUIRE(ok) do { if (!(ok)) { fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #ok); exit(1); } } while (0)

/* To the card's own address. Multicast would also go to the second station, which a step cannot hurry. */
static const uint8_t network_headers[NETWORK_HEADERS] = {
	2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x08, 0x00,
	0x45, 0, (FRAME - 14) >> 8, (FRAME - 14) & 0xff, 0, 0, 0x40, 0, 1, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 1,
	47000 >> 8, 47000 & 0xff, 47000 >> 8, 47000 & 0xff, (FRAME - 34) >> 8, (FRAME - 34) & 0xff, 0, 0,
};

static inline void write_frame(uint8_t *frame, uint64_t key)
{
	const uint64_t big_endian = __builtin_bswap64(key);
	memcpy(frame, network_headers, NETWORK_HEADERS);
	memcpy(frame + NETWORK_HEADERS, &big_endian, sizeof big_endian);
	memset(frame + HEADERS, key % 251, PAYLOAD);
}

static inline int is_payload_of(const uint8_t *payload, uint64_t key)
{
	return payload[0] == key % 251 && !memcmp(payload, payload + 1, PAYLOAD - 1);
}

static inline int is_frame_of(const uint8_t *frame, uint64_t key)
{
	const uint64_t big_endian = __builtin_bswap64(key);
	return !memcmp(frame + NETWORK_HEADERS, &big_endian, sizeof big_endian) && is_payload_of(frame + HEADERS, key);
}

/* Has the software NIC do all its pending work. */
static inline void step(void)
{
	static void (*found)(void);
	REQUIRE(found || (found = dlsym(RTLD_DEFAULT, "rawlane_sim_step")));
	found();
}

/* callgrind counts what runs inside these two. */
__attribute__((noipa, unused)) static void measured_send(void (*work)(void)) { work(); __asm__ volatile(""); }
__attribute__((noipa, unused)) static void measured_receive(void (*work)(void)) { work(); __asm__ volatile(""); }

/* Does the work, and gives the nanoseconds that count. */
static inline uint64_t measure(void (*measured)(void (*)(void)), int is_warm, void (*work)(void))
{
	struct timespec start, end;
	if (!is_warm) {
		work();
		return 0;
	}
	clock_gettime(CLOCK_MONOTONIC, &start);
	measured(work);
	clock_gettime(CLOCK_MONOTONIC, &end);
	return (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
}

struct tally {
	uint64_t sent, verified, send_ns, receive_ns;
};

static inline void print_tally(struct tally tally)
{
	printf("{\"sent\": %lu, \"dropped\": 0, \"verified\": %lu, \"send_ns\": %lu, \"receive_ns\": %lu}\n",
	       tally.sent, tally.verified, tally.send_ns, tally.receive_ns);
}
