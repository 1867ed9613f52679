/* Each fault of the software NIC, as libibverbs shows it. */
#include "nic.h"
#include <net/if.h>
#include <sys/ioctl.h>

static void passes_a_frame(struct nic *tx, struct nic *rx, uint32_t n)
{
	post_receive(rx, n);
	post_send(tx, 100, n);
	COMPLETES(tx->cq, n, IBV_WC_SUCCESS);
	COMPLETES(rx->cq, n, IBV_WC_SUCCESS);
	MUST(!memcmp(slot(rx, n), frame_of(100, n), 100));
}

static void link_is(struct nic *nic, int up)
{
	struct ibv_port_attr port;
	struct ifreq request = { .ifr_name = "sim0" };
	MUST(!ibv_query_port(nic->context, 1, &port) && port.state == (up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN));
	MUST(!system(up ? "grep -q ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state"
			: "grep -q DOWN /sys/class/infiniband/mlx5_0/ports/1/state"));
	MUST(!ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFFLAGS, &request));
	MUST((request.ifr_flags & (IFF_UP | IFF_RUNNING)) == (up ? IFF_UP | IFF_RUNNING : IFF_UP));
}

static void link_flap(void)
{
	struct nic tx = open_sender(), rx = open_receiver();
	MUST(!fault("link-up") && !fault("link-down") && !fault("link-down"));
	MUST(next_event(&tx, IBV_EVENT_PORT_ERR).element.port_num == 1);
	next_event(&rx, IBV_EVENT_PORT_ERR);
	link_is(&tx, 0);
	post_receive(&rx, 1);
	post_send(&tx, 100, 0);
	COMPLETES(tx.cq, 0, IBV_WC_SUCCESS);
	MUST(!system("seqsend -d 239.1.1.1 -p 5000 -n 3 -s 100 >/dev/null"));
	MUST(!system("$RAWLANE sim --peer -- seqsend -d 192.0.2.1 -p 5000 -n 3 -s 100 >/dev/null"));
	MUST(!system("$RAWLANE sim --fault link-up"));
	next_event(&tx, IBV_EVENT_PORT_ACTIVE);
	next_event(&rx, IBV_EVENT_PORT_ACTIVE);
	link_is(&tx, 1);
	MUST(stays_empty(rx.cq) && !is_readable(rx.context->async_fd));
	MUST(!system("seqsend -d 239.1.1.1 -p 5000 -n 1 -s 100 >/dev/null"));
	COMPLETES(rx.cq, 1, IBV_WC_SUCCESS);
	passes_a_frame(&tx, &rx, 2);
}

static void removal(void)
{
	struct nic tx = open_sender(), rx = open_receiver();
	struct ibv_port_attr port;
	struct ibv_cq *cq;
	void *unused;
	int devices;
	post_receive(&rx, 0);
	MUST(!fault("remove"));
	/* The program has not heard yet, so arming is no mistake. */
	MUST(!ibv_req_notify_cq(tx.cq, 0));
	settle();
	next_event(&tx, IBV_EVENT_DEVICE_FATAL);
	next_event(&rx, IBV_EVENT_DEVICE_FATAL);
	post_send(&tx, 100, 0);
	inject(frame_of(100, 0), 100);
	MUST(stays_empty(tx.cq) && stays_empty(rx.cq) && !rx.memory[0]);
	MUST(ibv_get_cq_event(rx.channel, &cq, &unused) == -1);
	MUST(ibv_query_port(tx.context, 1, &port) == EIO && move_qp(tx.qp, IBV_QPS_RESET) == EIO);
	MUST(ibv_destroy_qp(tx.qp) == EIO && ibv_dereg_mr(tx.mr) == EIO);
	MUST(!ibv_open_device(tx.context->device));
	MUST(!ibv_close_device(tx.context) && ibv_get_device_list(&devices) && devices == 0);
	MUST(!fault("link-down") && !is_readable(rx.context->async_fd));
}

static void send_error(void)
{
	struct nic tx = open_sender(), rx = open_receiver();
	MUST(!fault("send-error:3"));
	for (int n = 0; n < 5; n++) {
		post_receive(&rx, n);
		post_send(&tx, 100, n);
	}
	for (int n = 0; n < 5; n++)
		COMPLETES(tx.cq, n, n < 2 ? IBV_WC_SUCCESS : n == 2 ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR);
	COMPLETES(rx.cq, 0, IBV_WC_SUCCESS);
	COMPLETES(rx.cq, 1, IBV_WC_SUCCESS);
	MUST(stays_empty(rx.cq) && state_of(tx.qp) == IBV_QPS_SQE);
	restart_qp(tx.qp);
	restart_qp(rx.qp);
	passes_a_frame(&tx, &rx, 5);
}

static void receive_error(void)
{
	struct nic tx = open_sender(), rx = open_receiver();
	MUST(!fault("receive-error"));
	post_receive(&rx, 0);
	post_receive(&rx, 1);
	inject(frame_of(100, 0), 100);
	COMPLETES(rx.cq, 0, IBV_WC_LOC_PROT_ERR);
	COMPLETES(rx.cq, 1, IBV_WC_WR_FLUSH_ERR);
	MUST(!rx.memory[0] && state_of(rx.qp) == IBV_QPS_ERR);
	restart_qp(rx.qp);
	passes_a_frame(&tx, &rx, 2);
}

static void cq_overrun(void)
{
	struct nic tx = open_sender(), rx = open_receiver();
	MUST(!fault("cq-overrun"));
	MUST(next_event(&rx, IBV_EVENT_CQ_ERR).element.cq == rx.cq);
	MUST(next_event(&rx, IBV_EVENT_QP_FATAL).element.qp == rx.qp);
	post_send(&tx, 100, 0);
	MUST(stays_empty(tx.cq) && state_of(tx.qp) == IBV_QPS_ERR);
	/* Events that were never read go with their objects. */
	MUST(!ibv_destroy_qp(tx.qp) && !ibv_destroy_cq(tx.cq) && !is_readable(tx.context->async_fd));
	tx = open_sender();
	rx = open_receiver();
	passes_a_frame(&tx, &rx, 1);
}

static void unknown_names(void)
{
	const char *names[] = { "", "fire", "remove:1", "send-error:0", "send-error:", "send-error:x", "\xff", NULL };
	MUST(fault("send-error") == -1 && errno == ENODEV);
	open_nic();
	for (size_t i = 0; i < COUNT(names); i++)
		MUST(fault(names[i]) == -1 && errno == EINVAL);
}

static void old_cqes(void)
{
	struct nic nic = open_nic();
	struct mlx5dv_context card = { 0 };
	MUST(!mlx5dv_query_device(nic.context, &card) && !(card.flags & MLX5DV_CONTEXT_FLAGS_CQE_V1));
	MUST(!create_raw_qp(nic.pd, nic.cq) && errno == EINVAL);
}

static void no_devx(void)
{
	struct mlx5dv_context_attr attr = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };
	MUST(!mlx5dv_open_device(open_sender().context->device, &attr));
}

static void no_roce(void)
{
	union ibv_gid gid, zero = { 0 };
	MUST(!ibv_query_gid(open_sender().context, 1, 0, &gid) && !memcmp(&gid, &zero, sizeof gid));
}

MAIN(CASE(link_flap), CASE(removal), CASE(send_error), CASE(receive_error), CASE(cq_overrun), CASE(unknown_names),
     CASE(old_cqes), CASE(no_devx), CASE(no_roce))
