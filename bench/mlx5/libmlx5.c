/*
 * The peer of `bench/run mlx5`: the same frames through libmlx5's own data path, with the software
 * NIC stepped by hand. It gets the lightest job: one prebuilt buffer a frame, so it splits, orders
 * and numbers nothing.
 *
 * Usage: libmlx5 WARM_UP_PACKETS MEASURED_PACKETS classic|extended
 *   classic:  ibv_post_send, ibv_poll_cq
 *   extended: ibv_wr_*, ibv_start_poll
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { RING = 1024, BURST = 32, RECEIVE_BURST = 64, PER_STEP = 256, HEADERS = 42 + 8, FRAME = HEADERS + 1024, SLOT = 1088 };

#define REQUIRE(ok) do { if (!(ok)) { fprintf(stderr, "libmlx5.c:%d: %s\n", __LINE__, #ok); exit(1); } } while (0)

static const uint8_t network_headers[42] = {
	2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x08, 0x00,
	0x45, 0, (FRAME - 14) >> 8, (FRAME - 14) & 0xff, 0, 0, 0x40, 0, 1, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 1,
	0x12, 0x34, 47000 >> 8, 47000 & 0xff, (FRAME - 34) >> 8, (FRAME - 34) & 0xff, 0, 0,
};

static struct end {
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	uint8_t *slots;
	struct ibv_sge pieces[RING];
	unsigned next;
} tx, rx;
static struct ibv_qp_ex *tx_builder;
static struct ibv_send_wr sends[RING];
static struct ibv_recv_wr receives[RING];
static int extended;
static uint64_t bursts_completed, bytes_received;

static void open_end(struct end *end, struct ibv_device *device, int is_sender)
{
	struct ibv_context *context = ibv_open_device(device);
	REQUIRE(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	end->slots = calloc(RING, SLOT);
	REQUIRE(pd && end->slots);
	struct ibv_mr *mr = ibv_reg_mr(pd, end->slots, RING * SLOT, IBV_ACCESS_LOCAL_WRITE);
	end->cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
		.cqe = RING, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED });
	REQUIRE(mr && end->cq);
	struct ibv_cq *cq = ibv_cq_ex_to_cq(end->cq);
	struct ibv_qp_init_attr_ex request = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET, .pd = pd, .comp_mask = IBV_QP_INIT_ATTR_PD,
		.cap = { .max_send_wr = RING, .max_recv_wr = RING, .max_send_sge = 1, .max_recv_sge = 1 } };
	if (is_sender && extended) {
		request.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		request.send_ops_flags = IBV_QP_EX_WITH_SEND;
	}
	REQUIRE(end->qp = ibv_create_qp_ex(context, &request));
	REQUIRE(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = 1 }, IBV_QP_STATE | IBV_QP_PORT));
	REQUIRE(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE));
	REQUIRE(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE));
	for (int i = 0; i < RING; i++)
		end->pieces[i] = (struct ibv_sge){ (uintptr_t)end->slots + i * SLOT, is_sender ? FRAME : SLOT, mr->lkey };
}

static void prepare(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	REQUIRE(devices && devices[0]);
	open_end(&tx, devices[0], 1);
	open_end(&rx, devices[0], 0);
	tx_builder = ibv_qp_to_qp_ex(tx.qp);
	for (int i = 0; i < RING; i++) {
		int is_last = i % BURST == BURST - 1;
		memcpy(tx.slots + i * SLOT, network_headers, sizeof network_headers);
		sends[i] = (struct ibv_send_wr){
			.next = is_last ? NULL : &sends[i + 1], .sg_list = &tx.pieces[i], .num_sge = 1,
			.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_IP_CSUM | (is_last ? IBV_SEND_SIGNALED : 0) };
		receives[i] = (struct ibv_recv_wr){
			.next = (i + 1) % RECEIVE_BURST ? &receives[i + 1] : NULL, .sg_list = &rx.pieces[i], .num_sge = 1 };
	}
	struct ibv_recv_wr *refused;
	for (int i = 0; i < RING; i += RECEIVE_BURST)
		REQUIRE(!ibv_post_recv(rx.qp, &receives[i], &refused));
	struct { struct ibv_flow_attr attributes; struct ibv_flow_spec_eth ethernet; } rule = {
		{ .size = sizeof rule, .num_of_specs = 1, .port = 1 }, { .type = IBV_FLOW_SPEC_ETH, .size = sizeof rule.ethernet } };
	memcpy(rule.ethernet.val.dst_mac, network_headers, 6);
	memset(rule.ethernet.mask.dst_mac, 0xff, 6);
	REQUIRE(ibv_create_flow(rx.qp, &rule.attributes));
}

static void reclaim_sends(void)
{
	struct ibv_wc done[PER_STEP / BURST];
	int count = ibv_poll_cq(ibv_cq_ex_to_cq(tx.cq), PER_STEP / BURST, done);
	for (int i = 0; i < count; i++)
		bursts_completed += done[i].status == IBV_WC_SUCCESS;
}

static void send_step(void)
{
	reclaim_sends();
	for (int burst = 0; burst < PER_STEP / BURST; burst++, tx.next = (tx.next + BURST) % RING) {
		struct ibv_send_wr *refused;
		if (!extended) {
			REQUIRE(!ibv_post_send(tx.qp, &sends[tx.next], &refused));
			continue;
		}
		struct ibv_qp_ex *qp = tx_builder;
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_IP_CSUM;
		for (struct ibv_sge *piece = &tx.pieces[tx.next], *last = piece + BURST - 1; piece <= last; piece++) {
			if (piece == last)
				qp->wr_flags |= IBV_SEND_SIGNALED;
			ibv_wr_send(qp);
			ibv_wr_set_sge(qp, piece->lkey, piece->addr, FRAME);
		}
		REQUIRE(!ibv_wr_complete(qp));
	}
}

static void receive_step(void)
{
	for (int burst = 0; burst < PER_STEP / RECEIVE_BURST; burst++, rx.next = (rx.next + RECEIVE_BURST) % RING) {
		uint64_t bytes = 0;
		if (extended) {
			struct ibv_cq_ex *cq = rx.cq;
			REQUIRE(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
			for (int left = RECEIVE_BURST; cq->status == IBV_WC_SUCCESS;) {
				bytes += ibv_wc_read_byte_len(cq);
				if (!--left || ibv_next_poll(cq))
					break;
			}
			ibv_end_poll(cq);
		} else {
			struct ibv_wc done[RECEIVE_BURST];
			int count = ibv_poll_cq(ibv_cq_ex_to_cq(rx.cq), RECEIVE_BURST, done);
			for (int i = 0; i < count && done[i].status == IBV_WC_SUCCESS; i++)
				bytes += done[i].byte_len;
		}
		bytes_received += bytes;
		struct ibv_recv_wr *refused;
		REQUIRE(!ibv_post_recv(rx.qp, &receives[rx.next], &refused));
	}
}

/* callgrind counts what runs inside these two. */
__attribute__((noipa)) static void measured_send(void) { send_step(); __asm__ volatile(""); }
__attribute__((noipa)) static void measured_receive(void) { receive_step(); __asm__ volatile(""); }

static uint64_t nanoseconds_of(void (*work)(void))
{
	struct timespec start, end;
	clock_gettime(CLOCK_MONOTONIC, &start);
	work();
	clock_gettime(CLOCK_MONOTONIC, &end);
	return (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
}

int main(int argc, char **argv)
{
	void (*step)(void) = dlsym(RTLD_DEFAULT, "rawlane_sim_step");
	REQUIRE(argc == 4 && step);
	uint64_t warm_up = strtoull(argv[1], NULL, 10), total = warm_up + strtoull(argv[2], NULL, 10);
	uint64_t send_ns = 0, receive_ns = 0, verified = 0;
	extended = !strcmp(argv[3], "extended");
	prepare();
	for (uint64_t first = 0; first < total; first += PER_STEP) {
		for (uint64_t n = first; n < first + PER_STEP; n++)
			memset(tx.slots + n % RING * SLOT + HEADERS, n % 251, FRAME - HEADERS);
		if (first < warm_up)
			send_step();
		else
			send_ns += nanoseconds_of(measured_send);
		step();
		if (first < warm_up)
			receive_step();
		else
			receive_ns += nanoseconds_of(measured_receive);
		/* The slots are posted again, but nothing writes them before the next step. */
		for (uint64_t n = first; n < first + PER_STEP; n++)
			verified += !memcmp(tx.slots + n % RING * SLOT + HEADERS, rx.slots + n % RING * SLOT + HEADERS, FRAME - HEADERS);
	}
	reclaim_sends();
	REQUIRE(bytes_received == total * FRAME);
	printf("{\"sent\": %lu, \"dropped\": 0, \"verified\": %lu, \"send_ns\": %lu, \"receive_ns\": %lu}\n",
	       bursts_completed * BURST, verified, send_ns, receive_ns);
	return 0;
}
