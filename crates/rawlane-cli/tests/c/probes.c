/* What common programs ask of a card, through the libraries' own calls. */
#include "nic.h"

enum { LEN = 100 };

static struct ibv_flow *special_flow(struct nic *nic, enum ibv_flow_attr_type type)
{
	struct ibv_flow_attr attr = { .type = type, .size = sizeof attr, .port = 1 };
	return ibv_create_flow(nic->qp, &attr);
}

static struct nic open_special(enum ibv_flow_attr_type type)
{
	struct nic nic = open_sender();
	MUST(special_flow(&nic, type));
	for (int n = 0; n < 8; n++)
		post_receive(&nic, 32 + n);
	return nic;
}

/* Empties the CQ. */
static int received(struct nic *nic)
{
	struct ibv_wc wc;
	int count = 0;
	settle();
	while (ibv_poll_cq(nic->cq, 1, &wc) == 1)
		count += wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV;
	return count;
}

static void sniffer(void)
{
	struct nic rx = open_receiver(), spy = open_special(IBV_FLOW_ATTR_SNIFFER);
	post_receive(&rx, 0);
	post_receive(&rx, 1);
	inject(frame_of(LEN, 0), LEN);
	MUST(received(&spy) == 1 && received(&rx) == 1);
	post_send(&spy, LEN, 1);
	MUST(received(&spy) == 1 && received(&rx) == 1);
}

static void defaults(void)
{
	struct nic rx = open_receiver(), all = open_special(IBV_FLOW_ATTR_ALL_DEFAULT),
		   groups = open_special(IBV_FLOW_ATTR_MC_DEFAULT);
	const struct { uint8_t mac[6]; int is_for_flow, all, groups; } frames[] = {
		{ { 2, 0, 0, 0, 0, 7 }, 0, 1, 0 },
		{ { 2, 0, 0, 0, 0, 7 }, 1, 0, 0 },
		{ { 1, 0, 0x5e, 1, 2, 3 }, 0, 1, 1 },
		/* The kernel's: its own address, and the group of all hosts. */
		{ { 2, 0, 0, 0, 0, 1 }, 0, 0, 0 },
		{ { 1, 0, 0x5e, 0, 0, 1 }, 0, 0, 0 },
	};
	post_receive(&rx, 0);
	for (size_t i = 0; i < COUNT(frames); i++) {
		uint8_t *frame = memcpy(frame_of(LEN, i), frames[i].mac, 6);
		frame[37] += !frames[i].is_for_flow;
		inject(frame, LEN);
		MUST(received(&rx) == frames[i].is_for_flow);
		MUST(received(&all) == frames[i].all && received(&groups) == frames[i].groups);
	}
}

static uint64_t ticks(struct nic *nic)
{
	struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };
	MUST(!ibv_query_rt_values_ex(nic->context, &values));
	return values.raw_clock.tv_nsec;
}

/* A receiver whose completions have these fields. */
static struct ibv_cq_ex *open_extended(struct nic *nic, uint64_t fields, uint32_t create_flags)
{
	struct ibv_cq_ex *cq;
	*nic = open_nic();
	MUST(cq = ibv_create_cq_ex(nic->context, &(struct ibv_cq_init_attr_ex){ .cqe = DEPTH, .wc_flags = fields }));
	struct ibv_qp_init_attr_ex init = { .send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq),
		.qp_type = IBV_QPT_RAW_PACKET, .cap = { .max_recv_wr = DEPTH, .max_recv_sge = 1 }, .pd = nic->pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS, .create_flags = create_flags };
	MUST(nic->qp = ibv_create_qp_ex(nic->context, &init));
	restart_qp(nic->qp);
	add_flow(nic->qp, PORT);
	post_receive(nic, 0);
	return cq;
}

static void raw_clock(void)
{
	struct nic rx;
	struct ibv_cq_ex *cq = open_extended(&rx, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 0);
	const uint64_t before = ticks(&rx);
	usleep(1000);
	inject(frame_of(LEN, 0), LEN);
	MUST(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	const uint64_t stamp = ibv_wc_read_completion_ts(cq), after = ticks(&rx);
	MUST(before < stamp && stamp <= after && after - before < 60 * 156250000ull);
	AWAIT(ticks(&rx) > after);
}

static void thread_domains(void)
{
	struct nic rx = open_receiver(), tx = open_nic();
	struct ibv_qp *qps[6];
	struct ibv_pd *parent;
	for (int n = 0; n < 6; n++) {
		struct ibv_parent_domain_init_attr domain = { .pd = tx.pd };
		if (n % 2 == 0) {
			MUST(domain.td = ibv_alloc_td(tx.context, &(struct ibv_td_init_attr){ 0 }));
			MUST(parent = ibv_alloc_parent_domain(tx.context, &domain));
		}
		MUST(qps[n] = create_raw_qp(parent, tx.cq));
		restart_qp(qps[n]);
	}
	for (int n = 0; n < 18; n++) {
		post_receive(&rx, n);
		tx.qp = qps[n % 6];
		post_send(&tx, LEN, n);
	}
	for (int n = 0; n < 18; n++) {
		MUST(next_completion(tx.cq).status == IBV_WC_SUCCESS);
		COMPLETES(rx.cq, n, IBV_WC_SUCCESS);
	}
}

static void moderation(void)
{
	struct nic rx = open_receiver();
	struct ibv_device_attr_ex device;
	MUST(!ibv_query_device_ex(rx.context, NULL, &device));
	const uint16_t period = device.cq_mod_caps.max_cq_period;
	MUST(period && !ibv_modify_cq(rx.cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { 2, period } }));
	post_receive(&rx, 0);
	MUST(!ibv_req_notify_cq(rx.cq, 0));
	const uint64_t start = nanoseconds(CLOCK_MONOTONIC);
	inject(frame_of(LEN, 0), LEN);
	AWAIT(is_readable(rx.channel->fd));
	MUST(nanoseconds(CLOCK_MONOTONIC) - start >= period * 1000ull);
}

static void counters(void)
{
	struct nic rx = open_sender();
	struct ibv_counters *set;
	struct ibv_flow *flow;
	uint64_t values[3];
	MUST(set = ibv_create_counters(rx.context, &(struct ibv_counters_init_attr){ 0 }));
	MUST(!ibv_attach_counters_point_flow(set, &(struct ibv_counter_attach_attr){ IBV_COUNTER_BYTES, 0 }, NULL));
	MUST(!ibv_attach_counters_point_flow(set, &(struct ibv_counter_attach_attr){ IBV_COUNTER_PACKETS, 2 }, NULL));
	MUST(ibv_read_counters(set, values, 3, 0) == EINVAL);
	struct __attribute__((packed, aligned(4))) {
		struct ibv_flow_attr attr; struct ibv_flow_spec_tcp_udp udp; struct ibv_flow_spec_counter_action count;
	} rule = { { .size = sizeof rule, .num_of_specs = 2, .port = 1 },
		{ IBV_FLOW_SPEC_UDP, sizeof rule.udp, .val.dst_port = htons(PORT), .mask.dst_port = 0xffff },
		{ IBV_FLOW_SPEC_ACTION_COUNT, sizeof rule.count, set } };
	MUST(flow = ibv_create_flow(rx.qp, (void *)&rule));
	for (int n = 0; n < 4; n++) {
		uint8_t *frame = frame_of(LEN, n);
		frame[37] += n == 3;
		post_receive(&rx, n);
		inject(frame, LEN);
	}
	MUST(!ibv_read_counters(set, values, 3, 0) && values[0] == 3 * LEN && values[1] == 0 && values[2] == 3);
	MUST(ibv_destroy_counters(set) == EBUSY);
	MUST(!ibv_destroy_flow(flow) && !ibv_destroy_counters(set));
}

static void stripping(void)
{
	struct nic rx;
	struct ibv_cq_ex *cq = open_extended(&rx, IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_CVLAN,
					     IBV_QP_CREATE_CVLAN_STRIPPING);
	uint8_t tagged[LEN + 4] = { [12] = 0x81, 0, 0x20, 7 };
	const uint8_t *plain = frame_of(LEN, 0);
	memcpy(tagged, plain, 12);
	memcpy(tagged + 16, plain + 12, LEN - 12);
	inject(tagged, sizeof tagged);
	MUST(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	MUST(ibv_wc_read_cvlan(cq) == 0x2007 && ibv_wc_read_byte_len(cq) == LEN && !memcmp(slot(&rx, 0), plain, LEN));
}

static void no_steering(void)
{
	struct nic rx = open_sender();
	MUST(!special_flow(&rx, IBV_FLOW_ATTR_NORMAL) && errno == EOPNOTSUPP);
}

MAIN(CASE(sniffer), CASE(defaults), CASE(raw_clock), CASE(thread_domains), CASE(moderation), CASE(counters),
     CASE(stripping), CASE(no_steering))
