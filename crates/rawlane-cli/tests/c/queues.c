/* Striding rings, work queues and RSS. MLX5_CQE_SIZE chooses the size of completions. */
#include "wq.h"

enum { STRIDE = 64, BUFFER = STRIDE * STRIDES };

static void post_buffer(struct ring *ring, struct nic *nic)
{
	post_strides(ring, BUFFER, nic->mr->lkey, (uintptr_t)nic->memory + ring->posted % WQES * BUFFER);
}

static void expect_error(struct ring *ring, uint8_t syndrome, uint16_t wqe)
{
	union { struct mlx5_cqe64 cqe; struct mlx5_err_cqe error; } entry = { next_cqe(ring) };
	MUST(mlx5dv_get_cqe_opcode(&entry.cqe) == MLX5_CQE_RESP_ERR);
	MUST(entry.error.syndrome == syndrome && be16toh(entry.cqe.wqe_id) == wqe);
}

static void strides(void)
{
	struct nic tx = open_sender(), rx = open_nic();
	struct ring ring = open_ring(&rx, 6, 9, 0);
	uint32_t wqe = 0, stride = 0, fillers = 0, exact_ends = 0;
	MUST(ring.cq.cqe_size == atoi(getenv("MLX5_CQE_SIZE")));
	while (ring.posted < WQES)
		post_buffer(&ring, &rx);
	for (uint32_t n = 0; n < 3000; n++) {
		const uint32_t len = n < STRIDES ? 64 : 60 + n * 37 % 1900, needed = (len + STRIDE - 1) / STRIDE;
		post_send(&tx, len, n);
		COMPLETES(tx.cq, n, IBV_WC_SUCCESS);
		for (int is_filler = 1; is_filler;) {
			struct mlx5_cqe64 cqe = next_cqe(&ring);
			MUST(mlx5dv_get_cqe_opcode(&cqe) == MLX5_CQE_RESP_SEND);
			MUST(be16toh(cqe.wqe_id) == wqe && be16toh(cqe.wqe_counter) == stride);
			if ((is_filler = stride + needed > STRIDES)) {
				MUST(be32toh(cqe.byte_cnt) == (1u << 31 | (STRIDES - stride) << 16));
				fillers++;
			} else {
				MUST(be32toh(cqe.byte_cnt) == (needed << 16 | len));
				MUST(!memcmp(rx.memory + wqe % WQES * BUFFER + stride * STRIDE, frame_of(len, n), len));
				exact_ends += stride + needed == STRIDES;
			}
			if ((stride += needed) >= STRIDES) {
				stride = 0;
				wqe++;
				post_buffer(&ring, &rx);
			}
		}
	}
	MUST(fillers > 10 && exact_ends > 0);
}

/* Under --lossless, the frame that needed the filler waits for the next descriptor. */
static void filler_then_nothing(void)
{
	struct nic rx = open_nic();
	struct ring ring = open_ring(&rx, 6, 9, 0);
	post_buffer(&ring, &rx);
	for (int n = 0; n < 4; n++)
		inject(frame_of(9000, n), 9000);
	for (int n = 0; n < 4; n++)
		MUST(be32toh(next_cqe(&ring).byte_cnt) >> 31 == (n == 3));
	post_buffer(&ring, &rx);
	MUST(be16toh(next_cqe(&ring).wqe_id) == 1 && !memcmp(rx.memory + BUFFER, frame_of(9000, 3), 9000));
}

static void longer_than_a_descriptor(void)
{
	struct nic rx = open_nic();
	struct ring ring = open_ring(&rx, 6, 3, 0);
	post_buffer(&ring, &rx);
	post_buffer(&ring, &rx);
	inject(frame_of(513, 0), 513);
	inject(frame_of(512, 1), 512);
	expect_error(&ring, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, 0);
	MUST(be32toh(next_cqe(&ring).byte_cnt) == (8 << 16 | 512) && !rx.memory[0]);
}

static void bad_descriptors(void)
{
	struct nic rx = open_nic();
	struct ring ring = open_ring(&rx, 6, 9, 0);
	struct ibv_sge sge = { (uintptr_t)rx.memory, BUFFER, rx.mr->lkey };
	/* libmlx5 leaves the ring as malloc gave it. */
	memset(ring.rwq.buf, 0, ring.rwq.stride);
	MUST(!ibv_post_wq_recv(ring.wq, &(struct ibv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, &(struct ibv_recv_wr *){ 0 }));
	inject(frame_of(100, 0), 100);
	expect_error(&ring, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, 0);

	MUST(move_wq(ring.wq, IBV_WQS_RDY) == EINVAL);
	MUST(!move_wq(ring.wq, IBV_WQS_RESET) && !move_wq(ring.wq, IBV_WQS_RDY));
	post_strides(&ring, BUFFER - 1, rx.mr->lkey, (uintptr_t)rx.memory);
	post_buffer(&ring, &rx);
	inject(frame_of(100, 0), 100);
	expect_error(&ring, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, 0);
	expect_error(&ring, MLX5_CQE_SYNDROME_WR_FLUSH_ERR, 1);

	MUST(!move_wq(ring.wq, IBV_WQS_RESET));
	post_buffer(&ring, &rx);
	settle();
	MUST(!move_wq(ring.wq, IBV_WQS_RDY));
	inject(frame_of(100, 0), 100);
	MUST(!rx.memory[0] && !rx.memory[2 * BUFFER]);
}

static void post_to_wq(struct nic *nic, struct ibv_wq *wq, uint64_t n)
{
	struct ibv_sge sge = { (uintptr_t)slot(nic, n), SLOT, nic->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = n, .sg_list = &sge, .num_sge = 1 };
	MUST(!ibv_post_wq_recv(wq, &wr, &bad));
}

/* Three of Microsoft's examples, with the hash of the addresses and that of addresses and ports. */
static const struct example {
	int family;
	const char *from, *to;
	uint16_t from_port, to_port;
	uint32_t hashes[2];
} examples[] = {
	{ AF_INET, "66.9.149.187", "161.142.100.80", 2794, 1766, { 0x323e8fc2, 0x51ccc178 } },
	{ AF_INET, "199.92.111.2", "65.69.140.83", 14230, 4739, { 0xd718262a, 0xc626b0ea } },
	{ AF_INET6, "3ffe:2501:200:1fff::7", "3ffe:2501:200:3::1", 2794, 1766, { 0x2cc18cd5, 0x40207d3d } },
};

static void inject_example(const struct example *example)
{
	const int v6 = example->family == AF_INET6;
	const uint16_t ports[] = { htons(example->from_port), htons(example->to_port) };
	uint8_t *frame = frame_of(100, 0);
	if (v6)
		memcpy(frame + 12, (uint8_t[]){ 0x86, 0xdd, 0x60, 0, 0, 0, 0, 46, 17, 64 }, 10);
	MUST(inet_pton(example->family, example->from, frame + (v6 ? 22 : 26)));
	MUST(inet_pton(example->family, example->to, frame + (v6 ? 38 : 30)));
	memcpy(frame + (v6 ? 54 : 34), ports, sizeof ports);
	inject(frame, 100);
}

/* libmlx5 finds each completion's queue by its user index, and wr_id shows which it found. */
static void spreading(void)
{
	enum { QUEUES = 8, HASH_OFFSET = 12 };
	struct nic rx = open_nic();
	struct ibv_wq *wqs[QUEUES];
	struct mlx5dv_cq cq = { 0 };
	uint32_t polled = 0;
	for (int q = 0; q < QUEUES; q++) {
		MUST((wqs[q] = create_wq(&rx, DEPTH, 0, 0)) && !move_wq(wqs[q], IBV_WQS_RDY));
		post_to_wq(&rx, wqs[q], q);
	}
	MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { rx.cq, &cq } }, MLX5DV_OBJ_CQ));
	struct ibv_rwq_ind_table *table = create_table(&rx, wqs, 3);
	for (size_t i = 0; i < 2 * COUNT(examples); i++) {
		const struct example *example = &examples[i / 2];
		const uint32_t hash = example->hashes[i % 2];
		uint64_t fields = example->family == AF_INET ? IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4
							     : IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6;
		fields |= i % 2 ? IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP : 0;
		MUST(rx.qp = create_hash_qp(&rx, table, fields));
		struct ibv_flow *flow = add_flow(rx.qp, example->to_port);
		inject_example(example);
		COMPLETES(rx.cq, hash % QUEUES, IBV_WC_SUCCESS);
		MUST(be32toh(*(uint32_t *)(cq.buf + ++polled * cq.cqe_size - 64 + HASH_OFFSET)) == hash);
		post_to_wq(&rx, wqs[hash % QUEUES], hash % QUEUES);
		MUST(!ibv_destroy_flow(flow) && !ibv_destroy_qp(rx.qp));
	}
	MUST(!move_wq(wqs[5], IBV_WQS_ERR));
	COMPLETES(rx.cq, 5, IBV_WC_WR_FLUSH_ERR);
	MUST(stays_empty(rx.cq) && !ibv_destroy_rwq_ind_table(table));
	for (int q = 1; q < QUEUES; q++)
		MUST(!ibv_destroy_wq(wqs[q]));
	MUST(!fault("cq-overrun"));
	next_event(&rx, IBV_EVENT_CQ_ERR);
	MUST(next_event(&rx, IBV_EVENT_WQ_FATAL).element.wq == wqs[0]);
	MUST(!ibv_destroy_wq(wqs[0]) && !ibv_destroy_cq(rx.cq));
}

static void refusals(void)
{
	struct nic rx = open_nic();
	struct ibv_wq *wq = create_wq(&rx, WQES, 0, 0);
	struct ibv_rwq_ind_table *table = create_table(&rx, (struct ibv_wq *[]){ wq, wq }, 1);
	MUST(move_wq(wq, IBV_WQS_ERR) == EINVAL);
	MUST(!create_hash_qp(&rx, table, 0) && errno == EINVAL);
	MUST(!create_hash_qp(&rx, table, IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_SRC_IPV6) && errno == EINVAL);
	MUST(create_hash_qp(&rx, table, IBV_RX_HASH_SRC_IPV4));
	MUST(ibv_destroy_rwq_ind_table(table) == EBUSY && ibv_destroy_wq(wq) == EBUSY && ibv_destroy_cq(rx.cq) == EBUSY);
}

static void capabilities(void)
{
	struct nic rx = open_nic();
	struct ibv_device_attr_ex device;
	struct mlx5dv_context card = { .comp_mask = MLX5DV_CONTEXT_MASK_STRIDING_RQ };
	MUST(!ibv_query_device_ex(rx.context, NULL, &device) && !mlx5dv_query_device(rx.context, &card));
	MUST(device.rss_caps.supported_qpts == 1 << IBV_QPT_RAW_PACKET && device.rss_caps.rx_hash_fields_mask == 0xff);
	MUST(device.rss_caps.rx_hash_function == IBV_RX_HASH_FUNC_TOEPLITZ);
	MUST(card.striding_rq_caps.supported_qpts == 1 << IBV_QPT_RAW_PACKET);
	MUST(create_wq(&rx, WQES, 13, 16) && !create_wq(&rx, WQES, 14, 9) && !create_wq(&rx, WQES, 6, 2));
}

/* Past the wrap of a CQ's 24-bit index. */
static void index_wrap(void)
{
	struct nic tx = open_sender(), rx = open_receiver();
	const struct ibv_sge frame = { (uintptr_t)build(tx.memory, 64, 0), 64, tx.mr->lkey };
	struct ibv_wc done[DEPTH];
	for (uint64_t sent = 0; sent < (1 << 24) + 1024; sent += DEPTH) {
		for (uint64_t n = sent; n < sent + DEPTH; n++) {
			post_receive(&rx, n);
			post_send_of(&tx, n, frame);
		}
		settle();
		MUST(ibv_poll_cq(tx.cq, DEPTH, done) == DEPTH && ibv_poll_cq(rx.cq, DEPTH, done) == DEPTH);
		for (int i = 0; i < DEPTH; i++)
			MUST(done[i].status == IBV_WC_SUCCESS && done[i].wr_id == sent + i);
	}
}

MAIN(CASE(strides), CASE(filler_then_nothing), CASE(longer_than_a_descriptor), CASE(bad_descriptors), CASE(spreading),
     CASE(refusals), CASE(capabilities), CASE(index_wrap))
