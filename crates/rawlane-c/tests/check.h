// What the parts of the test share.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <rawlane.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(ok) do { if (!(ok)) { \
    fprintf(stderr, "%s:%d: %s (last error: %s)\n", __FILE__, __LINE__, #ok, rawlane_error()); exit(1); } } while (0)
#define SUCCEEDS(call) CHECK((call) == RAWLANE_OK)
#define FAILS(call, status, words) CHECK((call) == RAWLANE_ERROR_##status && strstr(rawlane_error(), words))
#define REFUSES(call, words) FAILS(call, INVALID, words)

#define GROUP "udp://239.1.2.3:5000"
#define OTHER_GROUP "udp://239.1.2.4:5001"
#define LAYOUT "--header-len 8 --seq=0:u64be --payload-len 1000 "

enum { LEN = 1000, PACKETS = 300, PATIENCE_MS = 30000 };

extern const char *backend;

void test_live_use(void);
void test_packets(void);

// It lasts until the next call.
static inline const char *with_backend(const char *options)
{
    static char all[300];
    snprintf(all, sizeof all, "%s --backend %s", options, backend);
    return all;
}

static inline uint8_t byte_at(uint64_t key, size_t offset) { return (uint8_t)(key * 7 + offset % 251); }

static inline void fill(uint8_t *payload, uint64_t key, size_t len)
{
    for (size_t offset = 0; offset < len; offset++)
        payload[offset] = byte_at(key, offset);
}

static inline bool holds(const uint8_t *payload, uint64_t key, size_t len)
{
    uint8_t expected[LEN];
    fill(expected, key, len);
    return len <= LEN && !memcmp(payload, expected, len);
}

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline bool is_recent(uint64_t nanoseconds) { return llabs((long long)(nanoseconds / 1000000000) - time(NULL)) < 600; }

static inline void raise_fault(const char *name)
{
    int (*fault)(const char *);
    *(void **)&fault = dlsym(RTLD_DEFAULT, "rawlane_sim_fault");
    CHECK(fault && fault(name) == 0);
}
