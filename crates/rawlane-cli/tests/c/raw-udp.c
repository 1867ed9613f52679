/*
 * One end of a UDP stream on a raw QP, through plain libibverbs. Datagrams are seqsend's: an 8-byte
 * big-endian n, then SIZE bytes of which byte i is (n + i) % 251.
 *
 *   raw-udp send ADDRESS COUNT SIZE    from sim0's own addresses; exits at its last completion
 *   raw-udp recv ADDRESS COUNT SIZE    sleeps on a completion channel, and checks every byte
 *   raw-udp copy ADDRESS COUNT SIZE    as recv, but its flow lets the kernel have the packets too
 *   raw-udp hold ADDRESS COUNT SIZE    as recv, but posts no buffer until standard input ends
 *   raw-udp step ADDRESS COUNT SIZE    sends to itself and injects, under RAWLANE_SIM_MANUAL=1
 *
 * Receivers print "ready" once their flow exists. The port is 5000.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEPTH = 256, SLOT = 9216, HEADERS = 42, COUNTER = 8, PORT = 5000, PERIOD = 251, SIGNAL_EVERY = 32 };

#define MUST(ok) do { if (!(ok)) { fprintf(stderr, "raw-udp: %s: %s\n", #ok, strerror(errno)); exit(1); } } while (0)

struct end {
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *slots;
};

static struct in_addr address;
static uint64_t count;
static uint32_t size;
static uint8_t pattern[SLOT + PERIOD];

static uint8_t *slot(struct end *end, uint64_t n) { return end->slots + n % DEPTH * SLOT; }
static uint32_t frame_len(void) { return HEADERS + COUNTER + size; }

static struct end open_end(void)
{
	struct end end;
	struct ibv_device **devices;
	struct ibv_context *context;
	struct ibv_pd *pd;
	MUST((devices = ibv_get_device_list(NULL)) && (context = ibv_open_device(devices[0])));
	MUST((pd = ibv_alloc_pd(context)) && (end.slots = calloc(DEPTH, SLOT)));
	MUST(end.mr = ibv_reg_mr(pd, end.slots, DEPTH * SLOT, IBV_ACCESS_LOCAL_WRITE));
	MUST(end.channel = ibv_create_comp_channel(context));
	MUST(end.cq = ibv_create_cq(context, DEPTH, NULL, end.channel, 0));
	struct ibv_qp_init_attr init = { .send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_RAW_PACKET,
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1 } };
	MUST(end.qp = ibv_create_qp(pd, &init));
	struct ibv_qp_attr attr = { .port_num = 1 };
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		MUST(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | (attr.qp_state == IBV_QPS_INIT ? IBV_QP_PORT : 0)));
	MUST(!ibv_query_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_PORT, &init));
	MUST(attr.qp_state == IBV_QPS_RTS && attr.port_num == 1 && attr.cap.max_recv_wr == DEPTH);
	return end;
}

static struct ibv_flow *add_flow(struct end *end, uint32_t flags)
{
	struct { struct ibv_flow_attr attr; struct ibv_flow_spec_ipv4 ip; struct ibv_flow_spec_tcp_udp udp; } rule = {
		{ .size = sizeof rule, .num_of_specs = 2, .port = 1, .flags = flags },
		{ IBV_FLOW_SPEC_IPV4, sizeof rule.ip, .val.dst_ip = address.s_addr, .mask.dst_ip = ~0u },
		{ IBV_FLOW_SPEC_UDP, sizeof rule.udp, .val.dst_port = htons(PORT), .mask.dst_port = 0xffff } };
	struct ibv_flow *flow;
	MUST(flow = ibv_create_flow(end->qp, &rule.attr));
	return flow;
}

static struct ibv_wc next_completion(struct end *end)
{
	struct ibv_wc wc;
	while (!ibv_poll_cq(end->cq, 1, &wc)) {
		struct ibv_cq *cq;
		void *unused;
		MUST(!ibv_req_notify_cq(end->cq, 0));
		if (ibv_poll_cq(end->cq, 1, &wc))
			break;
		MUST(!ibv_get_cq_event(end->channel, &cq, &unused) && cq == end->cq);
		ibv_ack_cq_events(cq, 1);
	}
	MUST(wc.status == IBV_WC_SUCCESS);
	return wc;
}

/* The checksums are left to the card. */
static void build(uint8_t *frame, uint64_t n)
{
	const uint8_t *to = (const uint8_t *)&address;
	const uint8_t group_mac[] = { 1, 0, 0x5e, to[1] & 0x7f, to[2], to[3] };
	const uint16_t ip_len = frame_len() - 14, udp_len = ip_len - 20;
	const uint8_t headers[HEADERS] = { 2, 0, 0, 0, 0, to[3], 2, 0, 0, 0, 0, 1, 8, 0,
		0x45, 0, ip_len >> 8, ip_len, 0, 0, 0x40, 0, 64, 17, 0, 0, 192, 0, 2, 1, to[0], to[1], to[2], to[3],
		0x12, 0x34, PORT >> 8, PORT & 0xff, udp_len >> 8, udp_len, 0, 0 };
	const uint64_t counter = htobe64(n);
	memcpy(frame, headers, HEADERS);
	if (IN_MULTICAST(ntohl(address.s_addr)))
		memcpy(frame, group_mac, sizeof group_mac);
	memcpy(frame + HEADERS, &counter, COUNTER);
	memcpy(frame + HEADERS + COUNTER, pattern + n % PERIOD, size);
}

static void post_send(struct end *end, uint64_t n, int signalled)
{
	struct ibv_sge sge = { (uintptr_t)slot(end, n), frame_len(), end->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_IP_CSUM | (signalled ? IBV_SEND_SIGNALED : 0) };
	build(slot(end, n), n);
	MUST(!ibv_post_send(end->qp, &wr, &bad));
}

static void post_receive(struct end *end, uint64_t n)
{
	struct ibv_sge sge = { (uintptr_t)slot(end, n), SLOT, end->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = n, .sg_list = &sge, .num_sge = 1 };
	MUST(!ibv_post_recv(end->qp, &wr, &bad));
}

static void check(struct end *end, struct ibv_wc wc, uint64_t n, int checksums_ok)
{
	const uint8_t *payload = slot(end, wc.wr_id) + HEADERS;
	const uint64_t counter = htobe64(n);
	MUST(wc.byte_len == (frame_len() < 60 ? 60 : frame_len()));
	MUST(!!(wc.wc_flags & IBV_WC_IP_CSUM_OK) == checksums_ok);
	MUST(!memcmp(payload, &counter, COUNTER) && !memcmp(payload + COUNTER, pattern + n % PERIOD, size));
}

static void send_all(void)
{
	struct end end = open_end();
	for (uint64_t n = 0; n < count; n++) {
		int signalled = (n + 1) % SIGNAL_EVERY == 0 || n + 1 == count;
		post_send(&end, n, signalled);
		if (signalled)
			next_completion(&end);
	}
}

static void receive_all(uint32_t flow_flags, int hold)
{
	struct end end = open_end();
	for (uint64_t n = 0; n < DEPTH && !hold; n++)
		post_receive(&end, n);
	struct ibv_flow *flow = add_flow(&end, flow_flags);
	MUST(puts("ready") >= 0 && !fflush(stdout));
	while (hold && getchar() != EOF) {}
	for (uint64_t n = 0; n < DEPTH && hold; n++)
		post_receive(&end, n);
	for (uint64_t n = 0; n < count; n++) {
		check(&end, next_completion(&end), n, 1);
		post_receive(&end, n + DEPTH);
	}
	MUST(!ibv_destroy_flow(flow) && !ibv_destroy_qp(end.qp) && !ibv_destroy_cq(end.cq));
}

static void step_by_hand(void)
{
	void (*step)(void) = dlsym(RTLD_DEFAULT, "rawlane_sim_step");
	void (*inject)(const uint8_t *, size_t) = dlsym(RTLD_DEFAULT, "rawlane_sim_inject");
	struct end tx = open_end(), rx = open_end();
	struct ibv_wc wc;
	MUST(step && inject && add_flow(&rx, 0));
	for (uint64_t n = 0; n < count; n++) {
		post_receive(&rx, 2 * n);
		post_receive(&rx, 2 * n + 1);
		post_send(&tx, n, 1);
		usleep(n ? 0 : 50000);
		MUST(!ibv_poll_cq(tx.cq, 1, &wc));
		step();
		MUST(ibv_poll_cq(tx.cq, 1, &wc) == 1 && ibv_poll_cq(rx.cq, 1, &wc) == 1);
		check(&rx, wc, n, 1);
		inject(slot(&tx, n), frame_len());
		MUST(ibv_poll_cq(rx.cq, 1, &wc) == 1);
		check(&rx, wc, n, 0);
	}
}

int main(int argc, char **argv)
{
	MUST(argc == 5 && inet_aton(argv[2], &address));
	count = strtoull(argv[3], NULL, 10);
	size = atoi(argv[4]);
	MUST(frame_len() <= SLOT);
	for (size_t i = 0; i < sizeof pattern; i++)
		pattern[i] = i % PERIOD;
	if (!strcmp(argv[1], "send"))
		send_all();
	else if (!strcmp(argv[1], "step"))
		step_by_hand();
	else
		receive_all(strcmp(argv[1], "copy") ? 0 : IBV_FLOW_ATTR_FLAGS_DONT_TRAP, !strcmp(argv[1], "hold"));
	return 0;
}
