/* Work queues and hash QPs. libmlx5 makes them, but cannot post to or poll a striding ring. */
#include "nic.h"

/* The key of Microsoft's "Verifying the RSS Hash Calculation". */
static uint8_t hash_key[40] = { 0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
	0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c,
	0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa };

enum { WQES = 4, STRIDES = 512 };

static inline int move_wq(struct ibv_wq *wq, enum ibv_wq_state state)
{
	return ibv_modify_wq(wq, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state });
}

/* Plain if `log_strides` is 0. */
static inline struct ibv_wq *create_wq(struct nic *nic, uint32_t wqes, uint32_t log_stride_len, uint32_t log_strides)
{
	struct ibv_wq_init_attr init = { .wq_type = IBV_WQT_RQ, .max_wr = wqes, .max_sge = 1, .pd = nic->pd, .cq = nic->cq };
	struct mlx5dv_wq_init_attr striding = { MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ, { log_stride_len, log_strides } };
	return mlx5dv_create_wq(nic->context, &init, log_strides ? &striding : NULL);
}

static inline struct ibv_rwq_ind_table *create_table(struct nic *nic, struct ibv_wq **wqs, uint32_t log_len)
{
	struct ibv_rwq_ind_table *table;
	MUST(table = ibv_create_rwq_ind_table(nic->context, &(struct ibv_rwq_ind_table_init_attr){ log_len, wqs }));
	return table;
}

static inline struct ibv_qp *create_hash_qp(struct nic *nic, struct ibv_rwq_ind_table *table, uint64_t fields)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_RAW_PACKET, .pd = nic->pd, .rwq_ind_tbl = table,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof hash_key, hash_key, fields } };
	return ibv_create_qp_ex(nic->context, &init);
}

/* A WQ and its CQ, driven through the layouts of <infiniband/mlx5dv.h>. */
struct ring {
	struct ibv_wq *wq;
	struct mlx5dv_rwq rwq;
	struct mlx5dv_cq cq;
	uint32_t posted, polled;
};

static inline struct ring open_ring(struct nic *nic, uint32_t log_stride_len, uint32_t log_strides, uint64_t fields)
{
	struct ring ring = { 0 };
	MUST((ring.wq = create_wq(nic, WQES, log_stride_len, log_strides)) && !move_wq(ring.wq, IBV_WQS_RDY));
	struct mlx5dv_obj objects = { .rwq = { ring.wq, &ring.rwq }, .cq = { nic->cq, &ring.cq } };
	MUST(!mlx5dv_init_obj(&objects, MLX5DV_OBJ_RWQ | MLX5DV_OBJ_CQ));
	MUST(nic->qp = create_hash_qp(nic, create_table(nic, &ring.wq, 0), fields));
	add_flow(nic->qp, PORT);
	return ring;
}

static inline void post_strides(struct ring *ring, uint32_t len, uint32_t key, uintptr_t address)
{
	struct mlx5_mprq_wqe *wqe = ring->rwq.buf + ring->posted++ % ring->rwq.wqe_cnt * ring->rwq.stride;
	mlx5dv_set_data_seg(&wqe->dseg, len, key, address);
	__atomic_store_n(ring->rwq.dbrec, htobe32(ring->posted & 0xffff), __ATOMIC_RELEASE);
}

static inline int is_ours(struct mlx5_cqe64 *cqe, int lap)
{
	uint8_t op_own = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);
	return op_own >> 4 != MLX5_CQE_INVALID && (op_own & MLX5_CQE_OWNER_MASK) == lap % 2;
}

static inline struct mlx5_cqe64 next_cqe(struct ring *ring)
{
	struct mlx5_cqe64 copy, *cqe = ring->cq.buf + (ring->polled % ring->cq.cqe_cnt + 1) * ring->cq.cqe_size - 64;
	AWAIT(is_ours(cqe, ring->polled / ring->cq.cqe_cnt));
	copy = *cqe;
	__atomic_store_n(ring->cq.dbrec, htobe32(++ring->polled & 0xffffff), __ATOMIC_RELEASE);
	return copy;
}
