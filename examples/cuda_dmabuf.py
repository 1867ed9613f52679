"""A dma-buf of CUDA memory, for `cupy_power.py` and `torch_power.py`."""

import ctypes
import mmap

SYNC_MEMOPS = 6
DMA_BUF_FD = 1


def export(address: int, size: int) -> tuple[int, int]:
    """The descriptor, and the offset of `address` in it. The thread needs its CUDA context."""
    cuda = ctypes.CDLL("libcuda.so.1")
    offset = address % mmap.PAGESIZE
    pages = -(-(offset + size) // mmap.PAGESIZE)
    on, descriptor = ctypes.c_uint(1), ctypes.c_int()
    status = cuda.cuPointerSetAttribute(ctypes.byref(on), SYNC_MEMOPS, ctypes.c_uint64(address))
    status = status or cuda.cuMemGetHandleForAddressRange(
        ctypes.byref(descriptor),
        ctypes.c_uint64(address - offset),
        ctypes.c_size_t(pages * mmap.PAGESIZE),
        DMA_BUF_FD,
        ctypes.c_uint64(0),
    )
    if status:
        raise OSError(f"CUDA error {status}; a dma-buf needs NVIDIA's open kernel driver")
    return descriptor.value, offset
