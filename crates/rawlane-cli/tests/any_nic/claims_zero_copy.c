// Preloaded, this makes every driver seem to claim zero-copy XDP for frames of one buffer, as mlx5 does.
#define _GNU_SOURCE
#include <linux/genetlink.h>
#include <stddef.h>
#include <sys/socket.h>

enum { XDP_FEATURES = 3, ZERO_COPY = 1 << 3 };

ssize_t recv(int fd, void *buffer, size_t room, int flags) {
    ssize_t len = recvfrom(fd, buffer, room, flags, NULL, NULL);
    int domain = 0, protocol = 0;
    socklen_t size = sizeof(int);
    ssize_t at = NLMSG_HDRLEN + GENL_HDRLEN;
    if (len <= at)
        return len;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
    if (domain != AF_NETLINK || protocol != NETLINK_GENERIC || ((struct nlmsghdr *)buffer)->nlmsg_type <= GENL_ID_CTRL)
        return len;
    while (at < len) {
        struct nlattr *attribute = (struct nlattr *)((char *)buffer + at);
        if (attribute->nla_type == XDP_FEATURES)
            ((char *)attribute)[NLA_HDRLEN] |= ZERO_COPY;
        at += NLA_ALIGN(attribute->nla_len);
    }
    return len;
}
