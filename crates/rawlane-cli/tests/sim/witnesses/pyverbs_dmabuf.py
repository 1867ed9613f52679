"""A memfd as a dma-buf, and RDMA on a queue pair that is connected to itself, through pyverbs."""

import os
import random

import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR, DmaBufMR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

LOCAL = e.IBV_ACCESS_LOCAL_WRITE
REMOTE = e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ
# pyverbs gives the part the addresses from its offset on, where nothing is mapped.
START, LENGTH, SIZE = 8192, 65536, 5000

context = Context(name="mlx5_0")
pd, cq = PD(context), CQ(context, 16)
memfd = os.memfd_create("gpu")
os.truncate(memfd, START + LENGTH)
device = DmaBufMR(pd, LENGTH, LOCAL | REMOTE, dmabuf=memfd, offset=START)
host = MR(pd, SIZE, LOCAL)


def connected(access=REMOTE, reads=1):
    attributes = QPAttr()
    route = GlobalRoute(dgid=context.query_gid(1, 0), sgid_index=0)
    attributes.ah_attr = AHAttr(gr=route, is_global=1, port_num=1)
    qp = QP(pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(max_send_wr=8)))
    attributes.dest_qp_num, attributes.qp_access_flags = qp.qp_num, access
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = reads
    qp.to_rts(attributes)
    return qp


def run(qp, opcode, local, remote, rkey=device.rkey):
    request = SendWR(opcode=opcode, num_sge=1, sg=[local])
    request.set_wr_rdma(rkey, remote)
    qp.post_send(request)
    while not (done := cq.poll()[1]):
        pass
    return done[0].status


WRITE, READ = e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ
data, on_host, qp = random.randbytes(SIZE), SGE(host.buf, SIZE, host.lkey), connected()
host.write(data, SIZE)
assert run(qp, WRITE, on_host, START + 100) == e.IBV_WC_SUCCESS
assert run(qp, WRITE, SGE(START + 100, SIZE, device.lkey), START + 30000) == e.IBV_WC_SUCCESS
host.write(bytes(SIZE), SIZE)
assert run(qp, READ, on_host, START + 30000) == e.IBV_WC_SUCCESS
assert host.read(SIZE, 0) == data
assert os.pread(memfd, SIZE, START + 100) == os.pread(memfd, SIZE, START + 30000) == data

for refused in [
    run(connected(), WRITE, on_host, START + LENGTH - 1),
    run(connected(), WRITE, on_host, host.buf, host.rkey),
    run(connected(access=e.IBV_ACCESS_REMOTE_READ), WRITE, on_host, START),
    run(connected(reads=0), READ, on_host, START),
]:
    assert refused == e.IBV_WC_REM_ACCESS_ERR
try:
    DmaBufMR(pd, LENGTH + 1, LOCAL, dmabuf=memfd, offset=START)
except PyverbsRDMAError:
    print("done")
