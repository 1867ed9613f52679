"""Reading DLPack's capsules, and lending arrays that NumPy itself would call host memory."""

import ctypes
import math
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

Device: TypeAlias = tuple[int, int]
"""DLPack's type of device, and its number."""

CPU: Device = (1, 0)
# With those of CUDA's and ROCm's pinned memory.
HOST_TYPES = (1, 3, 11)

_VERSIONED = b"dltensor_versioned"
# Its version, context, deleter and flags come first.
_VERSIONED_TENSOR_OFFSET = 32

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Lender(Protocol):
    """An array with DLPack."""

    def __dlpack_device__(self) -> Device: ...


def is_on_device(array: object) -> bool:
    tell = getattr(array, "__dlpack_device__", None)
    return tell is not None and tell()[0] not in HOST_TYPES


class _Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    name = _name_of(capsule)
    offset = _VERSIONED_TENSOR_OFFSET if name == _VERSIONED else 0
    return _Tensor.from_address(_pointer_of(capsule, name) + offset)


@dataclass(frozen=True)
class Extent:
    """Where an array's bytes are. The capsule keeps them."""

    address: int
    size: int
    device: Device
    capsule: object

    def overlaps(self, other: "Extent") -> bool:
        return -other.size < other.address - self.address < self.size


def extent_of(array: Any) -> Extent:
    if not hasattr(array, "__dlpack__") or isinstance(array, np.ndarray):
        # As bytes, since DLPack lacks some of NumPy's types.
        view = memoryview(array)
        if view.readonly or not view.c_contiguous:
            raise ValueError("the memory must be writable, and in one piece in C order")
        if np.asarray(view).dtype.hasobject:
            raise ValueError("the memory holds Python objects; give an array of numbers")
        array = np.frombuffer(view, np.uint8)
    capsule = array.__dlpack__()
    tensor = _tensor_in(capsule)
    shape = tensor.shape[: tensor.ndim]
    for axis, stride in enumerate(tensor.strides[: tensor.ndim] if tensor.strides else ()):
        if shape[axis] > 1 and stride != math.prod(shape[axis + 1 :]):
            raise ValueError("the memory must be in one piece in C order; make it contiguous")
    size = math.prod(shape) * tensor.bits * tensor.lanes // 8
    if size == 0:
        raise ValueError("the memory has no bytes; give it its full size")
    device = (tensor.device_type, tensor.device_id)
    return Extent(tensor.data + tensor.byte_offset, size, device, capsule)


def moved_to(device: Device, capsule: Any) -> Any:
    """A new capsule of NumPy's, which from now on names this device."""
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = device
    return capsule


class _Interface:
    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self._owner, self.__array_interface__ = owner, interface


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Bytes of a block in device memory, for `from_dlpack` of CuPy, PyTorch and their like.

    What they make of it keeps the block. They do not enforce that it is read-only.
    """

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: Device
    _owner: object = field(repr=False)

    def __array__(self, *arguments: object, **keywords: object) -> Any:
        raise TypeError("the CPU cannot read device memory; use from_dlpack of CuPy or PyTorch")

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Device | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The bytes have been flushed, so no stream has to wait."""
        if copy or dl_device not in (None, self.device):
            raise BufferError("a block in device memory is only lent where it is; copy it there")
        # Before 1.0 there is no word for read-only.
        is_read_only = max_version is not None and max_version[0] >= 1
        interface = {
            "version": 3,
            "typestr": "|u1",
            "data": (self.address, is_read_only),
            "shape": self.shape,
            "strides": self.strides,
        }
        # NumPy makes the capsule and its deleter, and follows no pointer for that.
        lend = np.asarray(_Interface(self._owner, interface)).__dlpack__
        return moved_to(self.device, lend(max_version=max_version))

    def __dlpack_device__(self) -> Device:
        return self.device
