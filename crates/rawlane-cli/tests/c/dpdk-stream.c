/*
 * A numbered UDP stream through DPDK's port 0, checked byte by byte.
 *
 *   dpdk-stream EAL-OPTIONS -- send|recv COUNT SHORTEST LONGEST [hash]
 *   dpdk-stream EAL-OPTIONS -- timed COUNT SHORTEST LONGEST NANOSECONDS
 *   dpdk-stream write COUNT LENGTH      the same payloads, to standard output
 *
 * Each datagram goes to 239.1.2.3:5000, and is its big-endian 64-bit number and then a payload.
 * The first line of output names the driver's burst function. A receiver that is given "hash" checks
 * the Toeplitz hash too, and a sender varies the source address. "timed" has the card hold packet N
 * until so many nanoseconds since 1970, and N milliseconds; it posts them a little before that.
 */
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_mbuf_dyn.h>
#include <rte_thash.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define MUST(ok) do { if (!(ok)) { \
	fprintf(stderr, "%s:%d: %s (packet %lu)\n", __FILE__, __LINE__, #ok, (unsigned long)number); exit(1); } } while (0)

enum { BURST = 32, RING = 1024, BUFFERS = 8191, PORT = 5000 };

struct __rte_packed __rte_aligned(2) headers {
	struct rte_ether_hdr ethernet;
	struct rte_ipv4_hdr ip;
	struct rte_udp_hdr udp;
	rte_be64_t number;
};

static uint64_t number, count;
static uint32_t shortest, longest;
static int hashes, time_field;
static uint64_t start_time, time_flag;
static struct rte_mempool *pool;
static uint8_t hash_key[40] __rte_aligned(4) = "any forty bytes will do as the hash key";

static uint32_t payload_len(void) { return shortest + number * 37 % (longest - shortest + 1); }

static uint8_t *payload(void)
{
	static uint8_t bytes[9000];
	for (uint32_t i = 0, len = payload_len(); i < len; i++)
		bytes[i] = (number * 2654435761u + i * 40503u) >> 11;
	return bytes;
}

static void start_port(int sends)
{
	struct rte_eth_conf config = { .txmode.offloads = RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM,
		.rxmode.offloads = RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM };
	if (hashes) {
		config.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		config.rx_adv_conf.rss_conf = (struct rte_eth_rss_conf){ hash_key, sizeof hash_key, RTE_ETH_RSS_IP };
	}
	if (start_time) {
		config.txmode.offloads |= RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP;
		MUST(!rte_mbuf_dyn_tx_timestamp_register(&time_field, &time_flag));
	}
	struct rte_eth_burst_mode mode;
	MUST(rte_eth_dev_count_avail() == 1);
	MUST(pool = rte_pktmbuf_pool_create("pool", BUFFERS, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY));
	/* A sender with a receive queue would take frames from the receivers. */
	MUST(!rte_flow_isolate(0, sends, NULL));
	MUST(!rte_eth_dev_configure(0, 1, 1, &config));
	MUST(!rte_eth_rx_queue_setup(0, 0, RING, SOCKET_ID_ANY, NULL, pool));
	MUST(!rte_eth_tx_queue_setup(0, 0, RING, SOCKET_ID_ANY, NULL));
	MUST(!rte_eth_dev_start(0));
	MUST(sends || !rte_eth_promiscuous_enable(0));
	MUST(!(sends ? rte_eth_tx_burst_mode_get : rte_eth_rx_burst_mode_get)(0, 0, &mode));
	printf("%s\n", mode.info);
	fflush(stdout);
}

static struct rte_mbuf *build(void)
{
	const uint32_t udp_len = sizeof(struct rte_udp_hdr) + sizeof number + payload_len();
	struct rte_mbuf *packet = rte_pktmbuf_alloc(pool);
	struct headers *headers;
	MUST(packet && (headers = (void *)rte_pktmbuf_append(packet, sizeof *headers + payload_len())));
	*headers = (struct headers){
		.ethernet = { { { 1, 0, 0x5e, 1, 2, 3 } }, { { 2, 0, 0, 0, 0, 9 } }, RTE_BE16(RTE_ETHER_TYPE_IPV4) },
		.ip = { .version_ihl = RTE_IPV4_VHL_DEF, .total_length = rte_cpu_to_be_16(sizeof headers->ip + udp_len),
			.time_to_live = 1, .next_proto_id = IPPROTO_UDP, .dst_addr = RTE_BE32(RTE_IPV4(239, 1, 2, 3)),
			.src_addr = rte_cpu_to_be_32(RTE_IPV4(192, 0, 2, 9) + (hashes ? number % 200 : 0)) },
		.udp = { RTE_BE16(1234), RTE_BE16(PORT), rte_cpu_to_be_16(udp_len) },
		.number = rte_cpu_to_be_64(number) };
	memcpy(headers + 1, payload(), payload_len());
	packet->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_UDP_CKSUM;
	if (start_time) {
		packet->ol_flags |= time_flag;
		*RTE_MBUF_DYNFIELD(packet, time_field, uint64_t *) = start_time + number * 1000000;
	}
	packet->l2_len = sizeof headers->ethernet;
	packet->l3_len = sizeof headers->ip;
	return packet;
}

static void send_all(void)
{
	struct rte_mbuf *burst[BURST];
	clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &(struct timespec){ start_time / 1000000000 - !!start_time }, NULL);
	for (unsigned round = 0; number < count; round++) {
		unsigned len = 0, sent = 0;
		for (; len < 1 + round * 7 % BURST && number < count; number++)
			burst[len++] = build();
		while ((sent += rte_eth_tx_burst(0, 0, burst + sent, len - sent)) < len)
			usleep(50);
	}
	/* The driver never reports an unsignalled tail, so the caller says when the receivers have it all. */
	while (getchar() != EOF) {}
}

static void check(struct rte_mbuf *packet)
{
	const struct headers *headers = rte_pktmbuf_mtod(packet, struct headers *);
	/* The kernel's own frames come too. */
	if (headers->ethernet.ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV4) || headers->ip.next_proto_id != IPPROTO_UDP)
		return;
	MUST(rte_be_to_cpu_64(headers->number) == number);
	MUST(packet->pkt_len == sizeof *headers + payload_len() && packet->data_len == packet->pkt_len);
	MUST(!memcmp(headers + 1, payload(), payload_len()));
	MUST((packet->packet_type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_UDP && RTE_ETH_IS_IPV4_HDR(packet->packet_type));
	MUST((packet->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD);
	MUST((packet->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD);
	uint32_t addresses[] = { rte_be_to_cpu_32(headers->ip.src_addr), rte_be_to_cpu_32(headers->ip.dst_addr) };
	MUST(!hashes || packet->hash.rss == rte_softrss(addresses, RTE_DIM(addresses), hash_key));
	number++;
}

static void receive_all(void)
{
	struct rte_mbuf *burst[BURST];
	while (number < count) {
		const unsigned len = rte_eth_rx_burst(0, 0, burst, BURST);
		for (unsigned i = 0; i < len; i++)
			check(burst[i]);
		rte_pktmbuf_free_bulk(burst, len);
		if (!len)
			usleep(50);
	}
}

int main(int argc, char **argv)
{
	if (argc == 4 && !strcmp(argv[1], "write")) {
		for (count = atol(argv[2]), shortest = longest = atoi(argv[3]); number < count; number++)
			MUST(fwrite(payload(), longest, 1, stdout) == 1);
		return 0;
	}
	const int used = rte_eal_init(argc, argv);
	MUST(used >= 0 && argc - used >= 5);
	argv += used;
	count = atol(argv[2]), shortest = atoi(argv[3]), longest = atoi(argv[4]);
	if (!strcmp(argv[1], "timed"))
		start_time = atol(argv[5]);
	hashes = !start_time && argv[5];
	const int sends = strcmp(argv[1], "recv");
	start_port(sends);
	(sends ? send_all : receive_all)();
	MUST(!rte_eth_dev_stop(0) && !rte_eth_dev_close(0) && !rte_eal_cleanup());
}
