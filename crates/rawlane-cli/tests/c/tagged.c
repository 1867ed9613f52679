/* Takes one frame of VLAN 7 from the wire, and sends it back. Prints "ready" once its flow exists. */
#include "nic.h"

static void echo(void)
{
	struct nic nic = open_sender();
	struct { struct ibv_flow_attr attr; struct ibv_flow_spec_eth eth; } rule = {
		{ .size = sizeof rule, .num_of_specs = 1, .port = 1 },
		{ IBV_FLOW_SPEC_ETH, sizeof rule.eth, .val.vlan_tag = htons(7), .mask.vlan_tag = htons(0xfff) } };
	struct ibv_sge buffer = { (uintptr_t)nic.memory, MEMORY, nic.mr->lkey };
	post_receive_of(&nic, 0, buffer);
	MUST(ibv_create_flow(nic.qp, &rule.attr) && puts("ready") >= 0 && !fflush(stdout));
	buffer.length = next_completion(nic.cq).byte_len;
	post_send_of(&nic, 1, buffer);
	COMPLETES(nic.cq, 1, IBV_WC_SUCCESS);
}

MAIN(CASE(echo))
