/*
 * The same frames through DPDK's mlx5 driver, with libmlx5 at the far end.
 *
 * Usage: dpdk WARM_UP_PACKETS MEASURED_PACKETS send|receive BURST_FUNCTION
 * It fails unless the name of the burst function that the driver chose starts with the last argument.
 */
#include "station.h"

#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>
#include <sys/mman.h>

enum { BUFFERS = 4095, POOL_BYTES = 16 << 20, HUGE_PAGE = 2 << 20 };

static struct rte_mempool *pool;
static struct rte_mbuf *packets[PER_STEP];
static uint64_t flags_seen;

static void start_eal(char *program)
{
	/* One core, whichever this process may use. */
	cpu_set_t allowed;
	REQUIRE(!sched_getaffinity(0, sizeof allowed, &allowed));
	int core = 0;
	while (!CPU_ISSET(core, &allowed))
		core++;
	char *line, *words[32] = { program };
	REQUIRE(getenv("RAWLANE_SIM_EAL"));
	REQUIRE(asprintf(&line, "--lcores 0@%d --log-level *:critical %s", core, getenv("RAWLANE_SIM_EAL")) > 0);
	const int count = rte_strsplit(line, strlen(line), words + 1, RTE_DIM(words) - 2, ' ');
	REQUIRE(rte_eal_init(1 + count, words) >= 0 && rte_eth_dev_count_avail() == 1);
	REQUIRE(!sched_setaffinity(0, sizeof allowed, &allowed));
}

/*
 * Without hugetlbfs DPDK gives each buffer a page of its own, so that all fall in the same cache
 * sets. This lays them out as it would with it, on transparent huge pages like rawlane's.
 */
static void make_packed_pool(void)
{
	struct rte_pktmbuf_pool_private sizes = { .mbuf_data_room_size = RTE_MBUF_DEFAULT_BUF_SIZE };
	REQUIRE(pool = rte_mempool_create_empty("pool", BUFFERS, sizeof(struct rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE,
						RTE_MEMPOOL_CACHE_MAX_SIZE, sizeof sizes, SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_IOVA_CONTIG));
	REQUIRE(!rte_mempool_set_ops_byname(pool, "ring_sp_sc", NULL));
	rte_pktmbuf_pool_init(pool, &sizes);
	char *memory = rte_malloc(NULL, POOL_BYTES, HUGE_PAGE);
	REQUIRE(memory);
	REQUIRE(mmap(memory, POOL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == memory);
	madvise(memory, POOL_BYTES, MADV_HUGEPAGE);
	REQUIRE(rte_mempool_populate_iova(pool, memory, RTE_BAD_IOVA, POOL_BYTES, NULL, NULL) == BUFFERS);
	pool->flags &= ~RTE_MEMPOOL_F_NON_IO;
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
}

static void start_port(int is_sender, const char *burst_function)
{
	const struct rte_eth_conf config = {
		/* Checksum offload, which rawlane uses, would cost it its leanest send function. */
		.txmode.offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE,
		.rxmode.offloads = RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM };
	struct rte_eth_burst_mode mode;
	REQUIRE(!rte_eth_dev_configure(0, !is_sender, 1, &config));
	REQUIRE(is_sender || !rte_eth_rx_queue_setup(0, 0, RING, SOCKET_ID_ANY, NULL, pool));
	REQUIRE(!rte_eth_tx_queue_setup(0, 0, RING, SOCKET_ID_ANY, NULL));
	REQUIRE(!rte_eth_dev_start(0));
	REQUIRE(!(is_sender ? rte_eth_tx_burst_mode_get : rte_eth_rx_burst_mode_get)(0, 0, &mode));
	if (strncmp(mode.info, burst_function, strlen(burst_function))) {
		fprintf(stderr, "DPDK chose \"%s\", not \"%s\"\n", mode.info, burst_function);
		exit(1);
	}
}

static void allocate_bursts(void)
{
	for (struct rte_mbuf **burst = packets; burst < packets + PER_STEP; burst += BURST)
		REQUIRE(!rte_pktmbuf_alloc_bulk(pool, burst, BURST));
}

/* The driver reclaims earlier bursts on the way. */
static void send_bursts(void)
{
	for (struct rte_mbuf **burst = packets; burst < packets + PER_STEP; burst += BURST)
		REQUIRE(rte_eth_tx_burst(0, 0, burst, BURST) == BURST);
}

static void receive_bursts(void)
{
	uint64_t bytes = 0, flags = 0;
	for (unsigned received = 0, count; received < PER_STEP; received += count) {
		struct rte_mbuf **burst = packets + received;
		REQUIRE(count = rte_eth_rx_burst(0, 0, burst, BURST));
		for (unsigned i = 0; i < count; i++) {
			bytes += burst[i]->data_len;
			flags |= burst[i]->ol_flags;
		}
		rte_pktmbuf_free_bulk(burst, count);
	}
	bytes_received += bytes;
	flags_seen |= flags;
}

static void send_one_step(uint64_t first_key, int is_warm, struct tally *tally)
{
	tally->send_ns += measure(measured_send, is_warm, allocate_bursts);
	for (int i = 0; i < PER_STEP; i++) {
		uint8_t *frame = (uint8_t *)rte_pktmbuf_append(packets[i], FRAME);
		struct rte_ipv4_hdr *ip = (void *)(frame + RTE_ETHER_HDR_LEN);
		write_frame(frame, first_key + i);
		ip->hdr_checksum = rte_ipv4_cksum(ip);
	}
	tally->send_ns += measure(measured_send, is_warm, send_bursts);
	step();
	receive_step();
	tally->verified += verify_step(first_key);
}

static void receive_one_step(uint64_t first_key, int is_warm, struct tally *tally)
{
	write_step(first_key);
	send_step();
	step();
	tally->receive_ns += measure(measured_receive, is_warm, receive_bursts);
	/* The buffers are free again, but nothing writes them before the next step. */
	for (int i = 0; i < PER_STEP; i++)
		tally->verified += is_frame_of((uint8_t *)packets[i]->buf_addr + RTE_PKTMBUF_HEADROOM, first_key + i);
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 5);
	const uint64_t warm_up = strtoull(argv[1], NULL, 10), total = warm_up + strtoull(argv[2], NULL, 10);
	const int is_sender = !strcmp(argv[3], "send");
	struct tally tally = { 0 };
	start_eal(argv[0]);
	make_packed_pool();
	start_port(is_sender, argv[4]);
	if (is_sender)
		open_receiver();
	else
		open_sender(0);
	for (; tally.sent < total; tally.sent += PER_STEP)
		(is_sender ? send_one_step : receive_one_step)(tally.sent, tally.sent >= warm_up, &tally);
	REQUIRE(bytes_received == total * FRAME);
	REQUIRE(is_sender || (flags_seen & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD);
	print_tally(tally);
	REQUIRE(!rte_eth_dev_stop(0) && !rte_eth_dev_close(0) && !rte_eal_cleanup());
	return 0;
}
