// Multicast comes as payloads alone, with no copy, in a loop that sleeps in poll(). One group is joined and left while
// the other runs, and one datagram is held past its batch.
//
//   cc payload_multicast.c $(pkg-config --cflags --libs rawlane) -o payload_multicast
//   rawlane sim --lossless -- ./payload_multicast
#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <rawlane.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static rawlane_status check(rawlane_status status)
{
    if (status < 0) errx(1, "%s", rawlane_error());
    return status;
}

// This stands for an exchange.
static void publish(const char *address, const char *text)
{
    const struct sockaddr_in group = { .sin_family = AF_INET, .sin_port = htons(5000), .sin_addr = { inet_addr(address) } };
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (sendto(fd, text, strlen(text), 0, (const struct sockaddr *)&group, sizeof group) < 0) err(1, "sendto");
    close(fd);
}

// Here each batch has one datagram. It is lent until the receiver is next asked.
static const rawlane_datagram *receive(rawlane_datagram_receiver *receiver)
{
    const rawlane_datagram *const *batch;
    size_t count;
    struct pollfd event = { .events = POLLIN };
    check(rawlane_datagram_receiver_descriptor(receiver, &event.fd));
    while (check(rawlane_datagram_receiver_next(receiver, 0, &batch, &count)) == RAWLANE_TIMEOUT) {
        bool may_sleep;
        check(rawlane_datagram_receiver_arm(receiver, &may_sleep));
        if (may_sleep && poll(&event, 1, 60000) == 0) errx(1, "no datagram came");
    }
    if (count != 1) errx(1, "%zu datagrams came at once", count);
    return batch[0];
}

static void expect(const rawlane_datagram *datagram, uint64_t lane, const char *text)
{
    if (datagram->lane != lane || datagram->len != strlen(text) || memcmp(datagram->payload, text, datagram->len))
        errx(1, "\"%s\" did not come", text);
    printf("lane %d: %.*s\n", (int)lane, (int)datagram->len, datagram->payload);
}

int main(void)
{
    rawlane_datagram_receiver *receiver;
    uint64_t trades, quotes;
    check(rawlane_datagram_receiver_open("sim0", NULL, &receiver));
    check(rawlane_datagram_receiver_join(receiver, "udp://239.1.2.3:5000", &trades));

    const rawlane_datagram *held;
    publish("239.1.2.3", "first trade");
    expect(receive(receiver), trades, "first trade");
    check(rawlane_datagram_receiver_hold(receiver, 0, &held));

    // This lane takes only one sender's packets to its group.
    check(rawlane_datagram_receiver_join(receiver, "udp://192.0.2.1@232.1.2.4:5000", &quotes));
    publish("232.1.2.4", "a quote");
    expect(receive(receiver), quotes, "a quote");

    check(rawlane_datagram_receiver_leave(receiver, quotes));
    publish("232.1.2.4", "nobody hears this");
    publish("239.1.2.3", "second trade");
    expect(receive(receiver), trades, "second trade");

    expect(held, trades, "first trade");
    check(rawlane_datagram_release(held));
    rawlane_datagram_receiver_close(receiver);
}
