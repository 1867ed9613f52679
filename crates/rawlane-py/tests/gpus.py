"""What stands for a GPU: a memfd at addresses that are not mapped, and DLPack read with ctypes.

The offsets are those of dlpack.h on a 64-bit host, and not taken from the package.
"""

import ctypes
import mmap
import os
import struct
import sys
import threading
from types import SimpleNamespace

import numpy as np

CUDA, PINNED = (2, 3), (3, 0)
OFFSET = 512

api = ctypes.PyDLL(None)
api.PyCapsule_GetName.restype, api.PyCapsule_GetName.argtypes = ctypes.c_char_p, [ctypes.py_object]
api.PyCapsule_GetPointer.restype = ctypes.c_void_p
api.PyCapsule_GetPointer.argtypes = [ctypes.py_object, ctypes.c_char_p]


def pointer_in(capsule):
    name = api.PyCapsule_GetName(capsule)
    return api.PyCapsule_GetPointer(capsule, name), {b"dltensor": 0, b"dltensor_versioned": 32}[
        name
    ]


def described(capsule):
    """`flags` is None before DLPack 1.0."""
    managed, skip = pointer_in(capsule)
    data, kind, number, ndim, *dtype, shape, strides, offset = struct.unpack(
        "QiiiBBHQQQ", ctypes.string_at(managed + skip, 48)
    )
    assert dtype == [1, 8, 1]
    shape, strides = [
        at and struct.unpack(f"{ndim}q", ctypes.string_at(at, 8 * ndim)) for at in (shape, strides)
    ]
    flags = ctypes.c_uint64.from_address(managed + 24).value if skip else None
    return SimpleNamespace(
        address=data + offset, device=(kind, number), shape=shape, strides=strides, flags=flags
    )


class Array:
    """Host memory that says that it is on `device`."""

    def __init__(self, array, device):
        self.array, self.device = array, device

    def __dlpack__(self):
        capsule = self.array.__dlpack__()
        ctypes.memmove(pointer_in(capsule)[0] + 8, struct.pack("ii", *self.device), 8)
        return capsule

    def __dlpack_device__(self):
        return self.device


class Gpu(Array):
    def __init__(self, size=8 << 20):
        self.fd, self.nbytes = os.memfd_create("gpu"), size
        os.truncate(self.fd, size + mmap.PAGESIZE)
        super().__init__(np.frombuffer(mmap.mmap(-1, OFFSET + size), np.uint8)[OFFSET:], CUDA)
        self.address = self.array.ctypes.data
        self.data = SimpleNamespace(ptr=self.address)
        assert api.mprotect(ctypes.c_size_t(self.address - OFFSET), ctypes.c_size_t(size), 0) == 0

    def data_ptr(self):
        return self.address

    def take(self, lender):
        """What a kernel would see."""
        assert lender.__dlpack_device__() == CUDA
        tensor = described(lender.__dlpack__(stream=1, max_version=(1, 0)))
        assert (tensor.device, tensor.flags) == (CUDA, 1)
        rest = self.read(tensor.address, min(self.address + self.nbytes - tensor.address, 4 << 20))
        return np.ndarray(tensor.shape, np.uint8, rest, strides=tensor.strides or None)

    def at(self, address, size):
        assert self.address <= address <= self.address + self.nbytes - size
        return address - self.address + OFFSET

    def read(self, source, size):
        return os.pread(self.fd, size, self.at(source, size))

    def write(self, to, data):
        os.pwrite(self.fd, data, self.at(to, len(data)))

    def copy(self, to, source, size):
        self.write(to, self.read(source, size))

    def fill(self, to, byte, size):
        self.write(to, bytes([byte]) * size)

    def flush(self):
        ctypes.CDLL(None).rawlane_sim_flush()


class Stream:
    """Its events pass while `is_idle` is set."""

    def __init__(self):
        self.is_idle, self.events = threading.Event(), 0
        self.is_idle.set()

    def record(self):
        self.events += 1
        return SimpleNamespace(synchronize=self.is_idle.wait)

    record_event = record

    def __enter__(self):
        pass

    def __exit__(self, *exception):
        pass


class Tensor(np.ndarray):
    def to(self, device, non_blocking):
        return self

    def float(self):
        return self.astype(np.float32)

    def square(self):
        return self * self


def stand_in_for_the_libraries():
    """Just what the examples call of CuPy, PyTorch and CUDA, with NumPy for the arithmetic."""
    gpu, stream, load = Gpu(128 << 20), Stream(), ctypes.CDLL

    def empty(size, dtype, device=None, pin_memory=False):
        assert (size, dtype) == (gpu.nbytes, np.uint8)
        return np.frombuffer(mmap.mmap(-1, size), dtype) if pin_memory else gpu

    def export(descriptor, start, size, kind, flags):
        whole = (gpu.address - OFFSET, os.fstat(gpu.fd).st_size, 1)
        descriptor._obj.value = os.dup(gpu.fd)
        return (start.value, size.value, kind) != whole

    def from_dlpack(block):
        is_on_host = block.__dlpack_device__() == (1, 0)
        return (np.from_dlpack(block) if is_on_host else gpu.take(block)).view(Tensor)

    def view(tensor, kind):
        return np.ndarray.view(tensor, dtype=kind)

    Tensor.view = view
    sys.modules["cupy"] = sys.modules["torch"] = SimpleNamespace(
        **{name: getattr(np, name) for name in ["uint8", "int8", "float32", "float64", "square"]},
        cuda=SimpleNamespace(Stream=lambda: stream, current_stream=lambda: stream),
        zeros=lambda shape, dtype, device=None: np.zeros(shape, dtype),
        empty=empty,
        from_dlpack=from_dlpack,
    )
    cuda = SimpleNamespace(cuPointerSetAttribute=lambda *_: 0, cuMemGetHandleForAddressRange=export)
    ctypes.CDLL = lambda name: cuda if name == "libcuda.so.1" else load(name)
    return stream
