/*
 * The same frames through libmlx5's own data path. It gets the lightest job: one prebuilt buffer a
 * frame, so it splits, orders and numbers nothing.
 *
 * Usage: libmlx5 WARM_UP_PACKETS MEASURED_PACKETS classic|extended|latency
 *   classic:  ibv_post_send, ibv_poll_cq
 *   extended: ibv_wr_*, ibv_start_poll
 *   latency:  ibv_start_poll, for one packet at a time
 */
#include "station.h"

static struct ibv_qp_ex *builder;

static void send_extended(void)
{
	struct ibv_qp_ex *qp = builder;
	reclaim_sends();
	for (int burst = 0; burst < PER_STEP / BURST; burst++, tx.next = (tx.next + BURST) % RING) {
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

static void receive_extended(void)
{
	struct ibv_cq_ex *cq = rx.cq;
	for (int burst = 0; burst < PER_STEP / BURST; burst++) {
		uint64_t bytes = 0;
		REQUIRE(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
		for (int left = BURST; cq->status == IBV_WC_SUCCESS;) {
			bytes += ibv_wc_read_byte_len(cq);
			if (!--left || ibv_next_poll(cq))
				break;
		}
		ibv_end_poll(cq);
		bytes_received += bytes;
		post_receives();
	}
}

static void receive_one(void)
{
	REQUIRE(!ibv_start_poll(rx.cq, &(struct ibv_poll_cq_attr){ 0 }));
	bytes_received += rx.cq->status == IBV_WC_SUCCESS ? ibv_wc_read_byte_len(rx.cq) : 0;
	ibv_end_poll(rx.cq);
}

static int by_size(const void *one, const void *other)
{
	return (*(const uint64_t *)one > *(const uint64_t *)other) - (*(const uint64_t *)one < *(const uint64_t *)other);
}

static void one_at_a_time(uint64_t warm_up, uint64_t total)
{
	uint64_t *times = calloc(total, sizeof *times), verified = 0;
	REQUIRE(times);
	for (uint64_t key = 0; key < total; key++) {
		struct ibv_send_wr alone = sends[key % RING], *refused;
		alone.next = NULL;
		write_frame(slot(&tx, key), key);
		REQUIRE(!ibv_post_send(tx.qp, &alone, &refused));
		step();
		times[key] = measure(measured_receive, key >= warm_up, receive_one);
		verified += is_frame_of(slot(&rx, key), key);
		if (key % BURST == BURST - 1) {
			post_receives();
			reclaim_sends();
		}
	}
	REQUIRE(bytes_received == total * FRAME);
	const uint64_t count = total - warm_up;
	qsort(times + warm_up, count, sizeof *times, by_size);
	printf("{\"sent\": %lu, \"dropped\": 0, \"verified\": %lu, \"median_ns\": %lu, \"p99_ns\": %lu}\n",
	       frames_sent, verified, times[warm_up + count / 2], times[warm_up + count * 99 / 100]);
	free(times);
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 4);
	const uint64_t warm_up = strtoull(argv[1], NULL, 10), total = warm_up + strtoull(argv[2], NULL, 10);
	const int is_extended = !strcmp(argv[3], "extended");
	struct tally tally = { 0 };
	open_sender(is_extended ? IBV_QP_EX_WITH_SEND : 0);
	open_receiver();
	if (!strcmp(argv[3], "latency")) {
		one_at_a_time(warm_up, total);
		return 0;
	}
	builder = ibv_qp_to_qp_ex(tx.qp);
	for (uint64_t first = 0; first < total; first += PER_STEP) {
		write_step(first);
		tally.send_ns += measure(measured_send, first >= warm_up, is_extended ? send_extended : send_step);
		step();
		tally.receive_ns += measure(measured_receive, first >= warm_up, is_extended ? receive_extended : receive_step);
		tally.verified += verify_step(first);
	}
	reclaim_sends();
	REQUIRE(bytes_received == total * FRAME);
	tally.sent = frames_sent;
	print_tally(tally);
	return 0;
}
