/* Indirect keys, set up by libmlx5's UMRs and by DevX, and the DevX query of a receive queue. */
#include "wq.h"

/* Each cycle is a frame: its headers at a pitch of 64, and its payload packed. */
enum { PITCH = 64, PAYLOAD = 214, FRAME = HEADERS + PAYLOAD, CYCLES = 512, PAYLOADS = 1 << 18 };

struct configurer {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *ex;
	struct mlx5dv_qp_ex *dv;
};

/* In INIT. */
static struct configurer create_configurer(struct nic *nic)
{
	struct configurer rc;
	MUST(rc.cq = ibv_create_cq(nic->context, 16, NULL, NULL, 0));
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_RC, .send_cq = rc.cq, .recv_cq = rc.cq, .pd = nic->pd,
		.cap = { .max_send_wr = 4, .max_send_sge = 1, .max_recv_wr = 2, .max_recv_sge = 1, .max_inline_data = 256 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_LOCAL_INV };
	struct mlx5dv_qp_init_attr extra = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
		.send_ops_flags = MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MR_LIST };
	MUST(rc.qp = mlx5dv_create_qp(nic->context, &init, &extra));
	rc.dv = mlx5dv_qp_ex_from_ibv_qp_ex(rc.ex = ibv_qp_to_qp_ex(rc.qp));
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	MUST(!ibv_modify_qp(rc.qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS));
	return rc;
}

static int to_rtr(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.ah_attr = { .is_global = 1, .port_num = 1 } };
	MUST(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	return ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

static struct configurer open_configurer(struct nic *nic)
{
	struct configurer rc = create_configurer(nic);
	MUST(!to_rtr(rc.qp));
	MUST(!ibv_modify_qp(rc.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE | IBV_QP_TIMEOUT |
			    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
	return rc;
}

static struct mlx5dv_mkey *create_key(struct nic *nic)
{
	return mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){ nic->pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4 });
}

static void begin(struct configurer *rc)
{
	ibv_wr_start(rc->ex);
	rc->ex->wr_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
}

static enum ibv_wc_status finish(struct configurer *rc)
{
	MUST(!ibv_wr_complete(rc->ex));
	return next_completion(rc->cq).status;
}

static void add_split(struct configurer *rc, struct mlx5dv_mkey *key, struct nic *nic, uint32_t payload_key)
{
	struct mlx5dv_mr_interleaved pieces[] = { { (uintptr_t)nic->memory, HEADERS, PITCH - HEADERS, nic->mr->lkey },
		{ (uintptr_t)nic->memory + PAYLOADS, PAYLOAD, 0, payload_key } };
	begin(rc);
	mlx5dv_wr_mr_interleaved(rc->dv, key, IBV_ACCESS_LOCAL_WRITE, CYCLES, COUNT(pieces), pieces);
}

static struct mlx5dv_mkey *split_key(struct configurer *rc, struct nic *nic, uint32_t payload_key)
{
	struct mlx5dv_mkey *key;
	MUST(key = create_key(nic));
	add_split(rc, key, nic, payload_key);
	MUST(finish(rc) == IBV_WC_SUCCESS);
	return key;
}

static enum ibv_wc_status invalidate(struct configurer *rc, struct mlx5dv_mkey *key)
{
	begin(rc);
	ibv_wr_local_inv(rc->ex, key->lkey);
	return finish(rc);
}

static int is_split(struct nic *nic, uint32_t cycle, uint32_t len)
{
	const uint8_t *headers = nic->memory + cycle * PITCH, *payload = nic->memory + PAYLOADS + cycle * PAYLOAD;
	return !memcmp(headers, frame_of(len, cycle), HEADERS) && !headers[HEADERS] &&
	       !memcmp(payload, frame_of(len, cycle) + HEADERS, len - HEADERS) && !payload[len - HEADERS];
}

static enum ibv_wc_status receive_at(struct nic *rx, uint32_t key, uint64_t address, uint32_t len, uint32_t n)
{
	restart_qp(rx->qp);
	post_receive_of(rx, n, (struct ibv_sge){ address, FRAME, key });
	inject(frame_of(len, n), len);
	return next_completion(rx->cq).status;
}

static void receives_split(struct nic *rx, uint32_t key)
{
	for (uint32_t n = 0; n < CYCLES; n++) {
		const uint32_t len = n % 5 ? FRAME : 60;
		MUST(receive_at(rx, key, n * FRAME, len, n) == IBV_WC_SUCCESS && is_split(rx, n, len));
	}
}

static void interleaved(void)
{
	struct nic nic = open_receiver(), other = open_receiver();
	struct configurer rc = open_configurer(&nic);
	struct mlx5dv_mkey *key = split_key(&rc, &nic, nic.mr->lkey);
	receives_split(&nic, key->lkey);

	post_receive(&other, 0);
	post_send_of(&nic, 0, (struct ibv_sge){ 7 * FRAME, FRAME, key->lkey });
	COMPLETES(nic.cq, 0, IBV_WC_SUCCESS);
	COMPLETES(other.cq, 0, IBV_WC_SUCCESS);
	MUST(!memcmp(other.memory, frame_of(FRAME, 7), FRAME));

	/* Often enough for descriptors to wrap round the ring. */
	for (uint32_t n = 1; n < 100; n++) {
		uint8_t *first = nic.memory + 5000 + n, *second = nic.memory + n;
		struct ibv_sge list[] = { { (uintptr_t)first, n, nic.mr->lkey }, { (uintptr_t)second, FRAME - n, nic.mr->lkey } };
		MUST(n % 2 || invalidate(&rc, key) == IBV_WC_SUCCESS);
		begin(&rc);
		mlx5dv_wr_mr_list(rc.dv, key, IBV_ACCESS_LOCAL_WRITE, COUNT(list), list);
		MUST(finish(&rc) == IBV_WC_SUCCESS && receive_at(&nic, key->lkey, 0, FRAME, n) == IBV_WC_SUCCESS);
		MUST(!memcmp(first, frame_of(FRAME, n), n) && !memcmp(second, frame_of(FRAME, n) + n, FRAME - n));
	}
	MUST(!mlx5dv_destroy_mkey(key) && !ibv_destroy_qp(rc.qp));
}

static void striding(void)
{
	struct nic rx = open_nic();
	struct configurer rc = open_configurer(&rx);
	struct ring ring = open_ring(&rx, 8, 9, 0);
	post_strides(&ring, CYCLES * FRAME, split_key(&rc, &rx, rx.mr->lkey)->lkey, 0);
	for (uint32_t n = 0; n < CYCLES; n++) {
		inject(frame_of(FRAME, n), FRAME);
		MUST(be32toh(next_cqe(&ring).byte_cnt) == (1 << 16 | FRAME) && is_split(&rx, n, FRAME));
	}
}

static void bad_dma(void)
{
	struct nic rx = open_receiver();
	struct configurer rc = open_configurer(&rx);
	struct ibv_mr *payloads = ibv_reg_mr(rx.pd, rx.memory + PAYLOADS, 2 * PAYLOAD, IBV_ACCESS_LOCAL_WRITE);
	struct mlx5dv_mkey *key = split_key(&rc, &rx, payloads->lkey);
	const uint32_t number = key->lkey;
	MUST(receive_at(&rx, create_key(&rx)->lkey, 0, FRAME, 0) == IBV_WC_LOC_PROT_ERR);
	MUST(receive_at(&rx, number, (uintptr_t)rx.memory, FRAME, 0) == IBV_WC_LOC_PROT_ERR);
	MUST(receive_at(&rx, number, FRAME, FRAME, 0) == IBV_WC_SUCCESS);
	MUST(receive_at(&rx, number, 2 * FRAME, FRAME, 0) == IBV_WC_LOC_PROT_ERR);
	MUST(!ibv_dereg_mr(payloads) && receive_at(&rx, number, 0, FRAME, 0) == IBV_WC_LOC_PROT_ERR);
	MUST(invalidate(&rc, key) == IBV_WC_SUCCESS && receive_at(&rx, number, 0, FRAME, 0) == IBV_WC_LOC_PROT_ERR);
	begin(&rc);
	mlx5dv_wr_mr_list(rc.dv, key, IBV_ACCESS_LOCAL_WRITE, 1, &(struct ibv_sge){ 0, FRAME, number });
	MUST(finish(&rc) == IBV_WC_SUCCESS && receive_at(&rx, number, 0, FRAME, 0) == IBV_WC_LOC_PROT_ERR);
	MUST(!mlx5dv_destroy_mkey(key) && receive_at(&rx, number, 0, FRAME, 0) == IBV_WC_LOC_PROT_ERR);
}

static void refuses_pieces(struct nic *nic, uint16_t count, uint32_t len, uint32_t skip)
{
	struct configurer rc = open_configurer(nic);
	struct mlx5dv_mr_interleaved piece = { (uintptr_t)nic->memory, len, skip, nic->mr->lkey };
	struct mlx5dv_mkey *key = create_key(nic);
	begin(&rc);
	mlx5dv_wr_mr_interleaved(rc.dv, key, 0, 2, count, (struct mlx5dv_mr_interleaved[]){ piece, piece, piece, piece });
	MUST(finish(&rc) == IBV_WC_MW_BIND_ERR && state_of(rc.qp) == IBV_QPS_ERR);
}

static void bad_umrs(void)
{
	struct nic nic = open_nic();
	refuses_pieces(&nic, 4, 64, 0);
	refuses_pieces(&nic, 1, 65536 + 64, 0);
	refuses_pieces(&nic, 1, 1024, 65000);

	/* libmlx5 never asks that the key be free, so ask in its descriptor before it rings. */
	struct configurer rc = open_configurer(&nic), strict = open_configurer(&nic);
	struct mlx5dv_mkey *key = split_key(&rc, &nic, nic.mr->lkey);
	struct mlx5dv_qp rings = { 0 };
	MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { strict.qp, &rings } }, MLX5DV_OBJ_QP));
	MUST(invalidate(&rc, key) == IBV_WC_SUCCESS);
	for (int n = 0; n < 2; n++) {
		struct mlx5_wqe_umr_ctrl_seg *umr = rings.sq.buf + n * 3 * MLX5_SEND_WQE_BB + sizeof(struct mlx5_wqe_ctrl_seg);
		add_split(&strict, key, &nic, nic.mr->lkey);
		umr->flags |= MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE;
		MUST(finish(&strict) == (n ? IBV_WC_MW_BIND_ERR : IBV_WC_SUCCESS));
	}
}

static void before_rts(void)
{
	struct nic nic = open_nic();
	struct configurer rc = create_configurer(&nic);
	MUST(move_qp(rc.qp, IBV_QPS_RTR) == EINVAL && !to_rtr(rc.qp));
	/* libmlx5 posts nothing in this state, so ring by hand. */
	struct mlx5dv_qp rings = { 0 };
	MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { rc.qp, &rings } }, MLX5DV_OBJ_QP));
	mlx5dv_set_ctrl_seg(rings.sq.buf, 0, MLX5_OPCODE_NOP, 0, rc.qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, 1, 0, 0);
	rings.dbrec[MLX5_SND_DBR] = htobe32(1);
	uint64_t doorbell;
	memcpy(&doorbell, rings.sq.buf, sizeof doorbell);
	__atomic_store_n((uint64_t *)rings.bf.reg, doorbell, __ATOMIC_RELEASE);
	MUST(stays_empty(rc.cq));
}

/* CREATE_MKEY with the repeat block in the command. Returns the key, or 0. */
static uint32_t split_by_command(struct nic *nic, uint64_t len)
{
	enum { TAG = 0x5a, MODE_KLM = 2 };
	struct mlx5dv_pd pd;
	uint32_t out[4];
	MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .pd = { nic->pd, &pd } }, MLX5DV_OBJ_PD));
	struct {
		uint32_t head[4];
		struct mlx5_wqe_mkey_context_seg context;
		uint32_t reserved[4], entries, more_reserved[43];
		struct mlx5_wqe_umr_repeat_block_seg block;
		struct mlx5_wqe_umr_repeat_ent_seg pieces[3];
	} in = { { htobe32(0x200 << 16) },
		{ .access_flags = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE | MODE_KLM, .qpn_mkey = htobe32(0xffffff00 | TAG),
		  .flags_pd = htobe32(pd.pdn), .len = htobe64(len), .translations_octword_size = htobe32(4) },
		.entries = htobe32(4),
		.block = { htobe32(FRAME), htobe32(0x400), htobe32(CYCLES), 0, htobe16(2) },
		.pieces = { { htobe16(PITCH), htobe16(HEADERS), htobe32(nic->mr->lkey), htobe64((uintptr_t)nic->memory) },
			{ htobe16(PAYLOAD), htobe16(PAYLOAD), htobe32(nic->mr->lkey), htobe64((uintptr_t)nic->memory + PAYLOADS) } } };
	return mlx5dv_devx_obj_create(nic->context, &in, sizeof in, out, sizeof out) ? be32toh(out[2]) << 8 | TAG : 0;
}

static void without_roce(void)
{
	struct nic rx = open_receiver();
	MUST(mlx5dv_open_device(rx.context->device, &(struct mlx5dv_context_attr){ MLX5DV_CONTEXT_FLAGS_DEVX }));
	MUST(to_rtr(create_configurer(&rx).qp) == EINVAL);
	receives_split(&rx, split_by_command(&rx, CYCLES * FRAME));
	MUST(!split_by_command(&rx, CYCLES * FRAME + 1) && errno == EREMOTEIO);
}

static void unavailable(void)
{
	struct nic nic = open_nic();
	MUST(!create_key(&nic) && !split_by_command(&nic, FRAME));
}

static void user_index(void)
{
	enum { CONTEXT = 8 };
	struct nic rx = open_nic(), plain = rx;
	uint32_t in[4] = { htobe32(0x90b << 16) }, out[68];
	struct mlx5dv_qp handles = { .comp_mask = MLX5DV_QP_MASK_RAW_QP_HANDLES };
	/* libmlx5 counts user indices from 0, which would prove nothing. */
	MUST(create_raw_qp(rx.pd, rx.cq) && (plain.qp = create_raw_qp(rx.pd, rx.cq)));
	struct ring ring = open_ring(&rx, 6, 9, 0);
	restart_qp(plain.qp);
	post_receive(&plain, 0);
	post_strides(&ring, MEMORY, rx.mr->lkey, (uintptr_t)rx.memory);

	MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { plain.qp, &handles } }, MLX5DV_OBJ_QP));
	MUST(handles.sqn == plain.qp->qp_num);
	in[2] = htobe32(plain.qp->qp_num);
	MUST(mlx5dv_devx_qp_query(plain.qp, in, sizeof in, out, sizeof out) == EINVAL);
	in[2] = htobe32(handles.rqn);
	MUST(!mlx5dv_devx_qp_query(plain.qp, in, sizeof in, out, sizeof out) && !move_qp(plain.qp, IBV_QPS_ERR));
	MUST(be32toh(out[CONTEXT + 1]) == 1 && next_cqe(&ring).srqn_uidx == out[CONTEXT + 1]);

	in[2] = htobe32(ring.wq->wq_num);
	MUST(!mlx5dv_devx_wq_query(ring.wq, in, sizeof in, out, sizeof out));
	inject(frame_of(100, 0), 100);
	MUST(be32toh(out[CONTEXT + 1]) == 2 && next_cqe(&ring).srqn_uidx == out[CONTEXT + 1]);
	MUST(be32toh(out[CONTEXT + 2]) == ring.cq.cqn);
}

static void old_cqes(void)
{
	struct nic nic = open_nic();
	struct configurer rc = open_configurer(&nic);
	MUST(invalidate(&rc, split_key(&rc, &nic, nic.mr->lkey)) == IBV_WC_SUCCESS);
}

MAIN(CASE(interleaved), CASE(striding), CASE(bad_dma), CASE(bad_umrs), CASE(before_rts), CASE(without_roce),
     CASE(unavailable), CASE(user_index), CASE(old_cqes))
