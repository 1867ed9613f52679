/* What most people write: recvmmsg, a bitmap against duplicates, and memcpy to the key's place.
 *
 * plain_receiver ADDRESS PAYLOAD KEPT_BYTES    until its input ends
 */
#include "stream.h"

#include <poll.h>
#include <sys/socket.h>

enum { BATCH = 64, MOST_KEYS = 1 << 28 };

static int listen_at(struct sockaddr_in address)
{
	const int in = socket(AF_INET, SOCK_DGRAM, 0), buffer = 32 << 20;
	const struct timeval silence = { .tv_usec = 100000 };
	require(setsockopt(in, SOL_SOCKET, SO_RCVBUFFORCE, &buffer, sizeof buffer) == 0, "SO_RCVBUFFORCE");
	require(setsockopt(in, SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof silence) == 0, "SO_RCVTIMEO");
	require(bind(in, (struct sockaddr *)&address, sizeof address) == 0, "bind");
	return in;
}

int main(int count, char **arguments)
{
	require(count == 4, "the arguments at the top of plain_receiver.c");
	const size_t payload = payload_length(arguments[2]), slots = atol(arguments[3]) / payload;
	const size_t length = HEADER + payload, stride = (length + 63) / 64 * 64;
	uint8_t *block = ready_memory(slots * payload), *seen = ready_memory(MOST_KEYS / 8);
	uint8_t *inbox = ready_memory(BATCH * stride);
	struct iovec rooms[BATCH];
	struct mmsghdr messages[BATCH];
	for (size_t i = 0; i < BATCH; i++) {
		rooms[i] = (struct iovec){ inbox + i * stride, length };
		messages[i] = (struct mmsghdr){ .msg_hdr = { .msg_iov = rooms + i, .msg_iovlen = 1 } };
	}
	const int in = listen_at(address_of(arguments[1]));
	ANSWER("{}");

	size_t received = 0, verified = 0;
	for (struct pollfd input = { .events = POLLIN };;) {
		const int got = recvmmsg(in, messages, BATCH, MSG_WAITFORONE | MSG_TRUNC, NULL);
		if (got < 0 && poll(&input, 1, 0) > 0)
			break;
		for (int i = 0; i < got; i++) {
			const uint8_t *packet = inbox + i * stride;
			const uint64_t key = key_of(packet);
			if (messages[i].msg_len != length || key >= MOST_KEYS || seen[key / 8] & 1 << key % 8)
				continue;
			seen[key / 8] |= 1 << key % 8;
			memcpy(block + key % slots * payload, packet + HEADER, payload);
			received++;
		}
	}
	for (size_t key = received > slots ? received - slots : 0; key < received; key++)
		verified += is_payload_of(block + key % slots * payload, key, payload);
	ANSWER("{\"received\": %zu, \"verified\": %zu}", received, verified);
}
