/* What the software NIC lacks, asked for through the libraries' own calls. */
#include "nic.h"
#include <fcntl.h>
#include <rdma/rdma_user_cm.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

static void requests(void)
{
	struct nic nic = open_nic();
	uint8_t query_vport[16] = { 0x07, 0x54 }, response[272];
	MUST(!ibv_create_srq(nic.pd, &(struct ibv_srq_init_attr){ .attr = { 8, 1 } }));
	MUST(!mlx5dv_devx_umem_reg(nic.context, nic.memory, 4096, IBV_ACCESS_LOCAL_WRITE));
	MUST(mlx5dv_devx_general_cmd(nic.context, query_vport, sizeof query_vport, response, sizeof response));
	MUST(write(nic.context->cmd_fd, response, 16) < 0);
	const struct rdma_ucm_cmd_hdr listen = { RDMA_USER_CM_CMD_LISTEN };
	MUST(write(open("/dev/infiniband/rdma_cm", O_RDWR), &listen, sizeof listen) < 0 && errno == EOPNOTSUPP);
}

/* The kernel answers these with an error, where a careless hook would crash. */
static void bad_arguments(void)
{
	struct nic nic = open_nic();
	const int fd = nic.context->cmd_fd, cm = open("/dev/infiniband/rdma_cm", O_RDWR);
	struct { struct ib_uverbs_ioctl_hdr header; } command = { { .length = sizeof command, .num_attrs = 60000 } };
	MUST(ioctl(fd, RDMA_VERBS_IOCTL, NULL) < 0 && errno == EFAULT);
	MUST(ioctl(fd, RDMA_VERBS_IOCTL, &command) < 0 && errno == EINVAL);
	MUST(mmap(NULL, 1 << 24, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED && errno == EINVAL);
	const struct { struct rdma_ucm_cmd_hdr header; struct rdma_ucm_create_id id; } nowhere = {
		{ RDMA_USER_CM_CMD_CREATE_ID, sizeof nowhere.id, 4 } };
	MUST(write(cm, &nowhere, sizeof nowhere) < 0 && errno == EFAULT);
}

/* Prints what the card says that it has. */
static void features(void)
{
	struct nic nic = open_nic();
	struct ibv_device_attr_ex device;
	struct mlx5dv_context card = { .comp_mask = MLX5DV_CONTEXT_MASK_STRIDING_RQ | MLX5DV_CONTEXT_MASK_CQE_COMPRESION };
	MUST(!ibv_query_device_ex(nic.context, NULL, &device) && !mlx5dv_query_device(nic.context, &card));
	const struct { const char *name; int is_there; } all[] = {
		{ "checksums", !!(device.device_cap_flags_ex & IBV_DEVICE_RAW_IP_CSUM) },
		{ "compression", card.cqe_comp_caps.max_num },
		{ "empw", !!(card.flags & MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW) },
		{ "indirect-keys", !!mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){ nic.pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 4 }) },
		{ "rate-limits", device.packet_pacing_caps.supported_qpts },
		{ "striding", card.striding_rq_caps.supported_qpts },
	};
	for (size_t i = 0; i < COUNT(all); i++)
		if (all[i].is_there)
			puts(all[i].name);
}

MAIN(CASE(requests), CASE(bad_arguments), CASE(features))
