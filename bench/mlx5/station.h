/*
 * A sender and a receiver on libmlx5's own data path, each in a context of its own. They are a peer
 * in libmlx5.c, and the unmeasured far end for the other peers.
 */
#include "traffic.h"

#include <infiniband/verbs.h>

enum { SLOT = (FRAME + 63) / 64 * 64 };

static struct end {
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	uint8_t *slots;
	struct ibv_sge pieces[RING];
	unsigned next;
} tx, rx;
static struct ibv_send_wr sends[RING];
static struct ibv_recv_wr receives[RING];
static uint64_t frames_sent, bytes_received;

static inline uint8_t *slot(const struct end *end, uint64_t key) { return end->slots + key % RING * SLOT; }

static inline void open_end(struct end *end, uint32_t piece_len, uint64_t send_ops)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	REQUIRE(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	REQUIRE(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	end->slots = aligned_alloc(4096, RING * SLOT);
	REQUIRE(pd && end->slots);
	struct ibv_mr *mr = ibv_reg_mr(pd, end->slots, RING * SLOT, IBV_ACCESS_LOCAL_WRITE);
	end->cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
		.cqe = RING, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED });
	REQUIRE(mr && end->cq);
	struct ibv_cq *cq = ibv_cq_ex_to_cq(end->cq);
	REQUIRE(end->qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET, .pd = pd, .send_ops_flags = send_ops,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.cap = { .max_send_wr = RING, .max_recv_wr = RING, .max_send_sge = 1, .max_recv_sge = 1 } }));
	REQUIRE(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_INIT, .port_num = 1 }, IBV_QP_STATE | IBV_QP_PORT));
	REQUIRE(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE));
	REQUIRE(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE));
	for (int i = 0; i < RING; i++)
		end->pieces[i] = (struct ibv_sge){ (uintptr_t)slot(end, i), piece_len, mr->lkey };
}

/* `send_ops` are those that ibv_wr_* will be used for. */
static inline void open_sender(uint64_t send_ops)
{
	open_end(&tx, FRAME, send_ops);
	for (int i = 0; i < RING; i++) {
		const int is_last = i % BURST == BURST - 1;
		sends[i] = (struct ibv_send_wr){
			.next = is_last ? NULL : &sends[i + 1], .sg_list = &tx.pieces[i], .num_sge = 1,
			.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_IP_CSUM | (is_last ? IBV_SEND_SIGNALED : 0) };
	}
}

static inline void post_receives(void)
{
	struct ibv_recv_wr *refused;
	REQUIRE(!ibv_post_recv(rx.qp, &receives[rx.next], &refused));
	rx.next = (rx.next + BURST) % RING;
}

static inline void open_receiver(void)
{
	open_end(&rx, SLOT, 0);
	for (int i = 0; i < RING; i++)
		receives[i] = (struct ibv_recv_wr){
			.next = (i + 1) % BURST ? &receives[i + 1] : NULL, .sg_list = &rx.pieces[i], .num_sge = 1 };
	for (int i = 0; i < RING; i += BURST)
		post_receives();
	struct { struct ibv_flow_attr attributes; struct ibv_flow_spec_eth ethernet; } rule = {
		{ .size = sizeof rule, .num_of_specs = 1, .port = 1 }, { .type = IBV_FLOW_SPEC_ETH, .size = sizeof rule.ethernet } };
	memcpy(rule.ethernet.val.dst_mac, network_headers, 6);
	memset(rule.ethernet.mask.dst_mac, 0xff, 6);
	REQUIRE(ibv_create_flow(rx.qp, &rule.attributes));
}

static inline void reclaim_sends(void)
{
	struct ibv_wc done[PER_STEP / BURST];
	const int count = ibv_poll_cq(ibv_cq_ex_to_cq(tx.cq), PER_STEP / BURST, done);
	for (int i = 0; i < count; i++)
		frames_sent += done[i].status == IBV_WC_SUCCESS ? BURST : 0;
}

static inline void post_sends(void)
{
	struct ibv_send_wr *refused;
	REQUIRE(!ibv_post_send(tx.qp, &sends[tx.next], &refused));
	tx.next = (tx.next + BURST) % RING;
}

static inline void write_step(uint64_t first_key)
{
	for (uint64_t key = first_key; key < first_key + PER_STEP; key++)
		write_frame(slot(&tx, key), key);
}

static inline void send_step(void)
{
	reclaim_sends();
	for (int burst = 0; burst < PER_STEP / BURST; burst++)
		post_sends();
}

static inline void receive_step(void)
{
	for (int burst = 0; burst < PER_STEP / BURST; burst++) {
		struct ibv_wc done[BURST];
		const int count = ibv_poll_cq(ibv_cq_ex_to_cq(rx.cq), BURST, done);
		uint64_t bytes = 0;
		for (int i = 0; i < count && done[i].status == IBV_WC_SUCCESS; i++)
			bytes += done[i].byte_len;
		bytes_received += bytes;
		post_receives();
	}
}

/* The slots are posted again by now, but nothing writes them before the next step. */
static inline uint64_t verify_step(uint64_t first_key)
{
	uint64_t verified = 0;
	for (uint64_t key = first_key; key < first_key + PER_STEP; key++)
		verified += is_frame_of(slot(&rx, key), key);
	return verified;
}
