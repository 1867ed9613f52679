/*
 * arrivals PORT COUNT: when the kernel got each of COUNT datagrams, which start with their numbers.
 *
 * It prints {} when it is ready, and then one object: each number's nanoseconds after the first
 * arrival. It reads only now and then, so that no sender pays for waking it.
 */
#include <endian.h>
#include <err.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER = 256 << 20, PAUSE_US = 500000, MOST_SILENT_PAUSES = 20 };

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "give a port and a count");
	const struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(atoi(argv[1])) };
	const uint64_t count = atol(argv[2]);
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0), on = 1, buffer = BUFFER;
	int64_t *times = calloc(count, sizeof *times);
	if (!times || setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &buffer, sizeof buffer) ||
	    bind(fd, (const struct sockaddr *)&address, sizeof address))
		err(1, "cannot listen");
	puts("{}");
	fflush(stdout);

	for (uint64_t seen = 0, silent = 0; seen < count;) {
		uint64_t number;
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec))];
		struct msghdr message = { .msg_iov = &(struct iovec){ &number, sizeof number }, .msg_iovlen = 1,
			.msg_control = control, .msg_controllen = sizeof control };
		if (recvmsg(fd, &message, 0) < 0) {
			if (++silent > MOST_SILENT_PAUSES)
				errx(1, "only %lu of %lu datagrams came", (unsigned long)seen, (unsigned long)count);
			usleep(PAUSE_US);
			continue;
		}
		number = be64toh(number);
		if (number >= count || times[number] || !CMSG_FIRSTHDR(&message))
			errx(1, "datagram %lu is out of place, or has no time", (unsigned long)number);
		struct timespec time;
		memcpy(&time, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof time);
		times[number] = time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
		seen++, silent = 0;
	}
	for (uint64_t number = 0; number < count; number++)
		printf("%s\"%lu\":%ld", number ? "," : "{", (unsigned long)number, (long)(times[number] - times[0]));
	puts("}");
}
