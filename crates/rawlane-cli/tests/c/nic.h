/*
 * What the programs that vouch for the software NIC share. Each is a list of cases, of which its
 * first argument names one. They run with the device thread or under RAWLANE_SIM_MANUAL=1.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(ok) do { if (!(ok)) { \
	fprintf(stderr, "%s:%d: %s (errno: %s)\n", __FILE__, __LINE__, #ok, strerror(errno)); exit(1); } } while (0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { DEPTH = 64, SLOT = 2048, MEMORY = 1 << 20, HEADERS = 42, PORT = 5000 };

static void (*step_hook)(void);
static void (*inject)(const uint8_t *, size_t);
static int (*fault)(const char *);
static int manual;

struct nic {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	uint8_t *memory;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

static inline uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* Gives the device a turn, in a loop that waits for it. Fails ten seconds after `start`. */
static inline void wait_since(uint64_t start)
{
	MUST(nanoseconds(CLOCK_MONOTONIC) - start < 10000000000ull);
	if (manual)
		step_hook();
	else
		usleep(20);
}

#define AWAIT(done) for (uint64_t start_ = nanoseconds(CLOCK_MONOTONIC); !(done);) wait_since(start_)

/* Lets the device do all that it is going to do. */
static inline void settle(void) { step_hook(); }

static inline struct nic open_nic(void)
{
	struct nic nic = { 0 };
	struct ibv_device **devices;
	MUST((devices = ibv_get_device_list(NULL)) && devices[0] && (nic.context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	MUST((nic.pd = ibv_alloc_pd(nic.context)) && (nic.memory = calloc(1, MEMORY)));
	MUST(nic.mr = ibv_reg_mr(nic.pd, nic.memory, MEMORY, IBV_ACCESS_LOCAL_WRITE));
	MUST(nic.channel = ibv_create_comp_channel(nic.context));
	MUST(nic.cq = ibv_create_cq(nic.context, 4 * DEPTH, NULL, nic.channel, 0));
	return nic;
}

static inline int move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = 1 };
	return ibv_modify_qp(qp, &attr, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

static inline void restart_qp(struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++)
		MUST(!move_qp(qp, state));
}

static inline enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	MUST(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

static inline struct ibv_qp *create_raw_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET,
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1 } };
	return ibv_create_qp(pd, &init);
}

/* Takes UDP to a port, over either version of IP. */
static inline struct ibv_flow *add_flow(struct ibv_qp *qp, uint16_t port)
{
	struct { struct ibv_flow_attr attr; struct ibv_flow_spec_tcp_udp udp; } rule = {
		{ .size = sizeof rule, .num_of_specs = 1, .port = 1 },
		{ IBV_FLOW_SPEC_UDP, sizeof rule.udp, .val.dst_port = htons(port), .mask.dst_port = 0xffff } };
	struct ibv_flow *flow;
	MUST(flow = ibv_create_flow(qp, &rule.attr));
	return flow;
}

static inline struct nic open_sender(void)
{
	struct nic nic = open_nic();
	MUST(nic.qp = create_raw_qp(nic.pd, nic.cq));
	restart_qp(nic.qp);
	return nic;
}

static inline struct nic open_receiver(void)
{
	struct nic nic = open_sender();
	add_flow(nic.qp, PORT);
	return nic;
}

/* Writes a UDP frame of `len` bytes to sim0's own addresses, with a payload that depends on `n`. */
static inline uint8_t *build(uint8_t *frame, uint32_t len, uint32_t n)
{
	const uint16_t ip_len = len - 14, udp_len = ip_len - 20;
	const uint8_t headers[HEADERS] = { 2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 9, 8, 0,
		0x45, 0, ip_len >> 8, ip_len, n >> 8, n, 0x40, 0, 64, 17, 0, 0, 192, 0, 2, 9, 192, 0, 2, 1,
		0x12, 0x34, PORT >> 8, PORT & 0xff, udp_len >> 8, udp_len, 0, 0 };
	memcpy(frame, headers, HEADERS);
	for (uint32_t i = HEADERS; i < len; i++)
		frame[i] = 1 + (n + i) % 251;
	return frame;
}

/* The same frame, valid until the next call. */
static inline uint8_t *frame_of(uint32_t len, uint32_t n)
{
	static uint8_t frame[9216];
	return build(frame, len, n);
}

static inline void post_send_of(struct nic *nic, uint64_t id, struct ibv_sge sge)
{
	struct ibv_send_wr *bad, wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED };
	MUST(!ibv_post_send(nic->qp, &wr, &bad));
}

static inline uint8_t *slot(struct nic *nic, uint64_t n) { return nic->memory + n % DEPTH * SLOT; }

static inline void post_send(struct nic *nic, uint32_t len, uint32_t n)
{
	post_send_of(nic, n, (struct ibv_sge){ (uintptr_t)build(slot(nic, n), len, n), len, nic->mr->lkey });
}

static inline void post_receive_of(struct nic *nic, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };
	MUST(!ibv_post_recv(nic->qp, &wr, &bad));
}

static inline void post_receive(struct nic *nic, uint64_t n)
{
	post_receive_of(nic, n, (struct ibv_sge){ (uintptr_t)slot(nic, n), SLOT, nic->mr->lkey });
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int polled;
	AWAIT(polled = ibv_poll_cq(cq, 1, &wc));
	MUST(polled == 1);
	return wc;
}

#define COMPLETES(cq, id, expected) do { \
	struct ibv_wc wc_ = next_completion(cq); MUST(wc_.wr_id == (id)); MUST(wc_.status == (expected)); } while (0)

static inline int stays_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	settle();
	return ibv_poll_cq(cq, 1, &wc) == 0;
}

static inline int is_readable(int fd) { return poll(&(struct pollfd){ fd, POLLIN }, 1, 0) == 1; }

static inline struct ibv_async_event next_event(struct nic *nic, enum ibv_event_type expected)
{
	struct ibv_async_event event;
	AWAIT(is_readable(nic->context->async_fd));
	MUST(!ibv_get_async_event(nic->context, &event) && event.event_type == expected);
	ibv_ack_async_event(&event);
	return event;
}

struct test_case { const char *name; void (*run)(void); };
#define CASE(name) { #name, name }

static inline int run_case(const char *name, const struct test_case *cases, size_t count)
{
	const char *setting = getenv("RAWLANE_SIM_MANUAL");
	manual = setting && !strcmp(setting, "1");
	MUST(step_hook = dlsym(RTLD_DEFAULT, "rawlane_sim_step"));
	MUST(inject = dlsym(RTLD_DEFAULT, "rawlane_sim_inject"));
	MUST(fault = dlsym(RTLD_DEFAULT, "rawlane_sim_fault"));
	for (size_t i = 0; i < count; i++)
		if (name && !strcmp(name, cases[i].name))
			return cases[i].run(), 0;
	MUST(!"the argument names a case");
}

#define MAIN(...) int main(int argc, char **argv) { \
	const struct test_case cases[] = { __VA_ARGS__ }; return run_case(argv[1], cases, COUNT(cases)); }
