/* Makes the stream.
 *
 * traffic write PAYLOAD HEAP_PACKETS FILE COUNT   the packets, back to back
 * traffic number PAYLOAD HEAP_PACKETS FILE COUNT  the same, with a plain key in the header's reserved bytes
 * traffic send PAYLOAD HEAP_PACKETS ADDRESS       as many more as each line of input asks for
 */
#include "stream.h"

#include <netinet/udp.h>
#include <sys/socket.h>

/* Fewer than veth's ring holds, so that the sender waits and nothing is lost. */
enum { IN_FLIGHT = 160, KERNEL_OVERHEAD = 500 };
enum { BURST = 64, LONGEST_MESSAGE = 65507 };

static uint8_t packets[BURST * (HEADER + LONGEST_PAYLOAD)];

static void write_stream(size_t payload, uint64_t heap_packets, const char *path, uint64_t count, int has_keys)
{
	FILE *file = fopen(path, "wb");
	require(file != NULL, path);
	setvbuf(file, NULL, _IOFBF, 1 << 20);
	for (uint64_t number = 0; number < count; number++) {
		make_packet(packets, number, payload, heap_packets);
		if (has_keys)
			memcpy(packets + 4, &(uint16_t){ htobe16(number) }, 2);
		require(fwrite_unlocked(packets, HEADER + payload, 1, file) == 1, path);
	}
	require(fclose(file) == 0, path);
}

/* Each try takes a cache line from the receiving core, as no sender across a wire could. */
static void stand_by(void)
{
	for (const long long until = nanoseconds(CLOCK_MONOTONIC) + 10000; nanoseconds(CLOCK_MONOTONIC) < until;)
		;
}

static void send_stream(size_t payload, uint64_t heap_packets, struct sockaddr_in to)
{
	/* The kernel doubles the buffer's size. */
	const int length = HEADER + payload, buffer = IN_FLIGHT * (length + KERNEL_OVERHEAD) / 2;
	const uint64_t segments = LONGEST_MESSAGE / length < BURST ? LONGEST_MESSAGE / length : BURST;
	int out = socket(AF_INET, SOCK_DGRAM, 0);
	require(setsockopt(out, SOL_SOCKET, SO_SNDBUFFORCE, &buffer, sizeof buffer) == 0, "SO_SNDBUFFORCE");
	require(setsockopt(out, SOL_UDP, UDP_SEGMENT, &length, sizeof length) == 0, "UDP_SEGMENT");
	require(connect(out, (struct sockaddr *)&to, sizeof to) == 0, "connect");
	ANSWER("{}");
	for (unsigned long long next = 0, count; scanf("%llu", &count) == 1;) {
		const long long start = nanoseconds(CLOCK_MONOTONIC);
		for (const uint64_t end = next + count; next < end;) {
			size_t size = 0;
			for (uint64_t i = 0; i < segments && next < end; i++, size += length)
				make_packet(packets + size, next++, payload, heap_packets);
			/* Spinning, as a wake-up would be charged to the receiver's core. */
			while (send(out, packets, size, MSG_DONTWAIT) < 0) {
				require(errno == EAGAIN, "send");
				stand_by();
			}
		}
		ANSWER("{\"sent\": %llu, \"wall_ns\": %lld}", next, nanoseconds(CLOCK_MONOTONIC) - start);
	}
}

int main(int count, char **arguments)
{
	require(count >= 5 && atol(arguments[3]) > 0, "the arguments at the top of traffic.c");
	const size_t payload = payload_length(arguments[2]);
	if (count == 6)
		write_stream(payload, atol(arguments[3]), arguments[4], atol(arguments[5]), !strcmp(arguments[1], "number"));
	else
		send_stream(payload, atol(arguments[3]), address_of(arguments[4]));
}
