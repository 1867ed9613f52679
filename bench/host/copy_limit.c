/* Copies each payload of a file of packets to its place, and looks at nothing.
 *
 * copy_limit FILE PAYLOAD    one pass for each line of input: "cached" or "streamed"
 */
#include "stream.h"

#include <sys/stat.h>

#ifdef __x86_64__
#include <immintrin.h>

__attribute__((target("avx"))) static void copy_streamed(uint8_t *to, const uint8_t *from, size_t count, size_t payload)
{
	for (; count > 0; count--, from += HEADER + payload, to += payload)
		for (size_t line = 0; line < payload; line += 64) {
			_mm_prefetch(from + HEADER + line + 1024, _MM_HINT_T0);
#pragma GCC unroll 4
			for (size_t at = line; at < line + 64; at += 32)
				_mm256_stream_si256((__m256i *)(to + at), _mm256_loadu_si256((const __m256i *)(from + HEADER + at)));
		}
	_mm_sfence();
}
#else
#define copy_streamed copy_cached
#endif

static void copy_cached(uint8_t *to, const uint8_t *from, size_t count, size_t payload)
{
	for (; count > 0; count--, from += HEADER + payload, to += payload)
		memcpy(to, from + HEADER, payload);
}

int main(int argument_count, char **arguments)
{
	require(argument_count == 3, "the arguments at the top of copy_limit.c");
	const size_t payload = payload_length(arguments[2]);
	FILE *file = fopen(arguments[1], "rb");
	struct stat facts;
	require(file && fstat(fileno(file), &facts) == 0 && payload % 64 == 0, "a file with payloads of whole cache lines");
	const size_t count = facts.st_size / (HEADER + payload);
	uint8_t *packets = ready_memory(facts.st_size), *block = ready_memory(count * payload);
	require(fread(packets, facts.st_size, 1, file) == 1, arguments[1]);
	ANSWER("{}");
	for (char way[16]; scanf("%15s", way) == 1;) {
		const long long start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
		(strcmp(way, "streamed") == 0 ? copy_streamed : copy_cached)(block, packets, count, payload);
		const long long spent = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start;
		size_t verified = 0;
		for (size_t number = 0; number < count; number++)
			verified += is_payload_of(block + number * payload, number, payload);
		memset(block, 0, count * payload);
		ANSWER("{\"cpu_ns\": %lld, \"packets\": %zu, \"verified\": %zu}", spent, count, verified);
	}
}
