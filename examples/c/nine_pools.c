// One burst of datagrams leaves from nine pools of memory, with no copy. One pool is unregistered, and is freed once its
// sends have ended. The other eight go on.
//
//   cc nine_pools.c $(pkg-config --cflags --libs rawlane) -o nine_pools
//   rawlane sim --lossless --loopback -- ./nine_pools
#define _DEFAULT_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <rawlane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POOLS = 9, LEN = 1000 };

static bool is_freed;

static void check(rawlane_status status)
{
    if (status < 0) errx(1, "%s", rawlane_error());
}

static void free_pool(void *pool)
{
    free(pool);
    is_freed = true;
}

// An ordinary socket checks what the card has sent.
static int listen_to_group(void)
{
    const struct sockaddr_in group = { .sin_family = AF_INET, .sin_port = htons(5000), .sin_addr = { inet_addr("239.1.2.3") } };
    const struct ip_mreq member = { .imr_multiaddr = group.sin_addr };
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(fd, (const struct sockaddr *)&group, sizeof group)) err(1, "bind");
    if (setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &member, sizeof member)) err(1, "join");
    return fd;
}

static void expect_pools(int fd, int count)
{
    for (int pool = 0; pool < count; pool++) {
        uint8_t received[LEN + 1], expected[LEN];
        memset(expected, 'a' + pool, LEN);
        if (recv(fd, received, sizeof received, 0) != LEN || memcmp(received, expected, LEN)) errx(1, "pool %d is wrong", pool);
    }
}

int main(void)
{
    const int listener = listen_to_group();
    rawlane_datagram_sender *sender;
    check(rawlane_datagram_sender_open("sim0", "udp://239.1.2.3:5000", NULL, &sender));

    // The sender finds each payload's registration by its address, so there are no lkeys to keep.
    uint8_t *pools[POOLS];
    rawlane_bytes burst[POOLS];
    for (int pool = 0; pool < POOLS; pool++) {
        if (!(pools[pool] = malloc(16 * LEN))) err(1, "malloc");
        check(rawlane_datagram_sender_register(sender, pools[pool], 16 * LEN));
        burst[pool] = (rawlane_bytes){ memset(pools[pool] + pool * LEN, 'a' + pool, LEN), LEN };
    }
    size_t taken;
    check(rawlane_datagram_sender_send(sender, burst, POOLS, &taken));
    if (taken != POOLS) errx(1, "the sender had no room");

    // The card may still be reading the last pool, so free_pool is called later, once its sends have ended.
    uint8_t *last = pools[POOLS - 1];
    check(rawlane_datagram_sender_unregister(sender, last, free_pool, last));
    if (is_freed) errx(1, "the pool was freed while it was being sent");
    if (rawlane_datagram_sender_flush(sender, 60000) != RAWLANE_OK || !is_freed) errx(1, "the sends did not end");
    expect_pools(listener, POOLS);

    // A burst that still points into that pool is refused whole.
    if (rawlane_datagram_sender_send(sender, burst, POOLS, &taken) != RAWLANE_ERROR_INVALID) errx(1, "freed memory was sent");
    printf("as it should be: %s\n", rawlane_error());
    check(rawlane_datagram_sender_send(sender, burst, POOLS - 1, &taken));
    check(rawlane_datagram_sender_flush(sender, -1));
    expect_pools(listener, POOLS - 1);

    rawlane_datagram_sender_close(sender);
    for (int pool = 0; pool < POOLS - 1; pool++)
        free(pools[pool]);
}
