/* Timestamps and rate limits. */
#include "nic.h"

enum { CX4 = 0x1013, CX7 = 0x1021 };
/* A conversion is off by a tick and a rounding at most. */
enum { SLACK_NS = 50 };

static struct ibv_device_attr_ex describe(struct nic *nic)
{
	struct ibv_device_attr_ex device;
	MUST(!ibv_query_device_ex(nic->context, NULL, &device));
	return device;
}

static struct ibv_cq_ex *stamp_completions(struct nic *rx, uint64_t flags)
{
	struct ibv_cq_ex *cq;
	MUST(cq = ibv_create_cq_ex(rx->context, &(struct ibv_cq_init_attr_ex){ .cqe = DEPTH, .wc_flags = flags }));
	MUST(rx->qp = create_raw_qp(rx->pd, ibv_cq_ex_to_cq(cq)));
	restart_qp(rx->qp);
	add_flow(rx->qp, PORT);
	return cq;
}

struct interval { uint64_t from, to; };

/* Leaves a poll open at the frame's completion, and returns when the frame came. */
static struct interval receive_one(struct nic *rx, struct ibv_cq_ex *cq)
{
	struct interval when = { nanoseconds(CLOCK_REALTIME) - SLACK_NS };
	int error;
	post_receive(rx, 0);
	inject(frame_of(100, 0), 100);
	when.to = nanoseconds(CLOCK_REALTIME) + SLACK_NS;
	AWAIT((error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) != EBUSY);
	MUST(!error && cq->status == IBV_WC_SUCCESS);
	return when;
}

static int is_within(struct interval when, uint64_t time) { return when.from <= time && time <= when.to; }

static void ticks(void)
{
	struct nic rx = open_nic();
	struct ibv_cq_ex *cq =
		stamp_completions(&rx, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
	struct mlx5dv_context card = { .comp_mask = MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE };
	struct mlx5dv_clock_info first, later;
	MUST(!mlx5dv_query_device(rx.context, &card) && card.max_clock_info_update_nsec > 2000000000);
	AWAIT(!mlx5dv_get_clock_info(rx.context, &first));
	for (int n = 0; n < 2; n++) {
		usleep(n * 1100000);
		const struct interval when = receive_one(&rx, cq);
		const uint64_t stamp = ibv_wc_read_completion_ts(cq);
		MUST(is_within(when, ibv_wc_read_completion_wallclock_ns(cq)) && is_within(when, mlx5dv_ts_to_ns(&first, stamp)));
		MUST(is_within(when, first.nsec + (stamp - first.last_cycles) * 1000000 / describe(&rx).hca_core_clock));
		ibv_end_poll(cq);
	}
	AWAIT(!mlx5dv_get_clock_info(rx.context, &later));
	MUST(later.nsec > first.nsec && describe(&rx).hca_core_clock != 1000000);
}

/* Where the card has the real-time format, libmlx5 asks for it and hands it over unconverted. */
static void wall_clock_alone(void)
{
	struct nic rx = open_nic();
	struct ibv_cq_ex *cq = stamp_completions(&rx, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
	const struct interval when = receive_one(&rx, cq);
	uint64_t time = ibv_wc_read_completion_wallclock_ns(cq);
	if (describe(&rx).orig_attr.vendor_part_id == CX7)
		time = (time >> 32) * 1000000000 + (uint32_t)time;
	MUST(is_within(when, time));
}

static int limit(struct nic *tx, uint32_t kbps, uint32_t burst)
{
	return ibv_modify_qp_rate_limit(tx->qp, &(struct ibv_qp_rate_limit_attr){ kbps, burst });
}

static void post_frames(struct nic *tx, int count)
{
	for (int n = 0; n < count; n++)
		post_send(tx, 1000, n);
}

static int completed_by_now(struct nic *tx)
{
	struct ibv_wc completions[DEPTH];
	settle();
	return ibv_poll_cq(tx->cq, DEPTH, completions);
}

static void pacing(void)
{
	enum { GAP_NS = 10000000, FRAMES = 50 };
	struct nic tx = open_sender();
	MUST(describe(&tx).packet_pacing_caps.supported_qpts == 1 << IBV_QPT_RAW_PACKET && !limit(&tx, 800, 0));
	/* Idle time earns nothing. */
	usleep(100000);
	const uint64_t start = nanoseconds(CLOCK_MONOTONIC);
	post_frames(&tx, FRAMES);
	for (uint64_t n = 0; n < FRAMES; n++) {
		COMPLETES(tx.cq, n, IBV_WC_SUCCESS);
		MUST(nanoseconds(CLOCK_MONOTONIC) - start >= n * GAP_NS);
	}
	MUST(nanoseconds(CLOCK_MONOTONIC) - start < 2 * FRAMES * GAP_NS);

	/* At 1 kbit/s the second frame waits for 8 seconds. */
	MUST(!limit(&tx, 1, 0));
	post_frames(&tx, 3);
	MUST(completed_by_now(&tx) == 1 && !limit(&tx, 0, 0) && completed_by_now(&tx) == 2);
	MUST(!limit(&tx, 1, 0));
	post_frames(&tx, 3);
	MUST(completed_by_now(&tx) == 1 && !move_qp(tx.qp, IBV_QPS_ERR) && completed_by_now(&tx) == 2);
	restart_qp(tx.qp);
	post_frames(&tx, 3);
	MUST(completed_by_now(&tx) == 3 && !limit(&tx, 800, 4000));
	usleep(100000);
	post_frames(&tx, 5);
	MUST(completed_by_now(&tx) == 5);
}

static void bad_limits(void)
{
	struct nic tx = open_sender();
	const struct ibv_device_attr_ex device = describe(&tx);
	if (device.orig_attr.vendor_part_id == CX4)
		MUST(!device.packet_pacing_caps.supported_qpts && limit(&tx, 1000, 0) == EOPNOTSUPP);
	else
		MUST(limit(&tx, device.packet_pacing_caps.qp_rate_limit_max + 1, 0) == EINVAL);
	MUST(!move_qp(tx.qp, IBV_QPS_RESET) && limit(&tx, 1000, 0) == EINVAL);
}

MAIN(CASE(ticks), CASE(wall_clock_alone), CASE(pacing), CASE(bad_limits))
