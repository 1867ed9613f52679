/* What the software NIC itself costs. Each case prints a figure in nanoseconds of this process's CPU time. */
#include "../../crates/rawlane-cli/tests/c/nic.h"
#include <sys/mman.h>

/* Passes 64-byte frames between two contexts, and returns the time for each, libmlx5's share included. */
static uint64_t pass_frames(struct nic *tx, struct nic *rx, uint64_t count, struct ibv_mr **regions, size_t region_count)
{
	const uint64_t start = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
	struct ibv_wc completions[DEPTH];
	MUST(manual);
	for (size_t i = 0; i < region_count; i++)
		build(regions[i]->addr, 64, 0);
	for (uint64_t sent = 0; sent < count; sent += DEPTH) {
		for (uint64_t n = sent; n < sent + DEPTH; n++) {
			const struct ibv_mr *region = regions[n % region_count];
			post_receive(rx, n);
			post_send_of(tx, n, (struct ibv_sge){ (uintptr_t)region->addr, 64, region->lkey });
		}
		settle();
		MUST(ibv_poll_cq(tx->cq, DEPTH, completions) == DEPTH && ibv_poll_cq(rx->cq, DEPTH, completions) == DEPTH);
		for (int i = 0; i < DEPTH; i++)
			MUST(completions[i].status == IBV_WC_SUCCESS && completions[i].wr_id == sent + i);
	}
	MUST(!memcmp(rx->memory, frame_of(64, 0), 64));
	return (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - start) / count;
}

static void frames(void)
{
	struct nic tx = open_sender(), rx = open_receiver();
	printf("%lu\n", pass_frames(&tx, &rx, 1 << 20, &tx.mr, 1));
}

/* The time to register a region, and then that for a frame from any of them. */
static void regions(void)
{
	static struct ibv_mr *regions[4000];
	struct nic tx = open_sender(), rx = open_receiver();
	const uint64_t start = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
	for (size_t i = 0; i < COUNT(regions); i++) {
		/* Shared, so that the kernel cannot merge them into one mapping. */
		void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		MUST(regions[i] = ibv_reg_mr(tx.pd, page, 4096, IBV_ACCESS_LOCAL_WRITE));
	}
	printf("%lu\n", (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - start) / COUNT(regions));
	printf("%lu\n", pass_frames(&tx, &rx, 1 << 20, regions, COUNT(regions)));
	for (size_t i = 0; i < COUNT(regions); i++)
		MUST(!ibv_dereg_mr(regions[i]));
}

MAIN(CASE(frames), CASE(regions))
