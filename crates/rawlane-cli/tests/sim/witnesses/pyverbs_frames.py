"""Frames from one context to another, through rdma-core's own Python bindings."""

import random
import time

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.spec import EthSpec
from pyverbs.wr import SGE, RecvWR, SendWR

MAC = "02:00:00:00:00:07"
HEADER = bytes.fromhex(MAC.replace(":", "") + "020000000009" + "88b5")
SLOT = 9014


class End:
    def __init__(self):
        self.context = Context(name="mlx5_0")
        self.pd = PD(self.context)
        self.cq = CQ(self.context, 16)
        self.mr = MR(self.pd, SLOT, e.IBV_ACCESS_LOCAL_WRITE)
        cap = QPCap(max_send_wr=8, max_recv_wr=8)
        init = QPInitAttr(qp_type=e.IBV_QPT_RAW_PACKET, scq=self.cq, rcq=self.cq, cap=cap)
        self.qp = QP(self.pd, init, QPAttr())

    def pointers(self, length):
        return {"num_sge": 1, "sg": [SGE(self.mr.buf, length, self.mr.lkey)]}

    def completion(self):
        while not (done := self.cq.poll()[1]):
            time.sleep(0.0001)
        assert done[0].status == e.IBV_WC_SUCCESS
        return done[0]


sender, receiver = End(), End()
rule = FlowAttr(num_of_specs=1)
rule.specs.append(EthSpec(dst_mac=MAC, dst_mac_mask="ff:ff:ff:ff:ff:ff"))
flow = Flow(receiver.qp, rule)
lengths = range(60, SLOT + 1, 37)
for length in lengths:
    frame = HEADER + random.Random(length).randbytes(length - len(HEADER))
    sender.mr.write(frame, length)
    receiver.qp.post_recv(RecvWR(**receiver.pointers(SLOT)))
    sender.qp.post_send(SendWR(**sender.pointers(length)))
    sender.completion()
    assert receiver.mr.read(receiver.completion().byte_len, 0) == frame
print(len(lengths), "frames")
