"""Check that each load, store and atomic update stays inside its tensor."""

import ctypes
import gc
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from triton.runtime import interpreter

from opvet.compare.precision import Array
from opvet.findings import Finding, Mismatch
from opvet.frameworks.patching import patch
from opvet.frameworks.triton.places import kernel_places
from opvet.frameworks.triton.races import AccessLog, native

# Addresses have at most 48 bits. Those from this one up say which argument a pointer came from,
# and so follow each lane through arithmetic, `where` and reshaping.
_TAG_SHIFT = 52


@dataclass
class Memory:
    """This is the memory that one launch may touch.

    A pointer is held to the storage of its argument. That is wider than a view, since a launcher
    may pass `buffer[0]` to stand for the whole buffer. A pointer made from an integer has no
    argument, and may lie in any tensor that is alive.
    """

    kernel: str
    names: list[str] = field(default_factory=lambda: [""])
    spans: Array = field(default_factory=lambda: np.zeros((1, 3), np.int64))
    """Each tag has a row with the start of the storage, its end, and the argument's address."""
    others: set[tuple[int, int]] = field(default_factory=set)
    """These storages have been found for pointers that have no tag."""
    log: AccessLog = field(default_factory=AccessLog)

    def tagged(self, pointer: Array, name: str, storage: Any) -> Array:
        tag = np.uint64(len(self.names) << _TAG_SHIFT)
        self.names.append(name)
        self.spans = np.vstack([self.spans, [*_span(storage), int(pointer.item())]])
        return pointer + tag

    def checked(self, verb: str, pointers: Array, mask: Array | bool, itemsize: int) -> Array:
        """Return the plain addresses, or raise if one that is not masked off is out of bounds."""
        tags, addresses = _untagged(pointers)
        spans = self.spans[np.where((tags > 0) & (tags < len(self.spans)), tags, 0)]
        is_outside = (addresses < spans[..., 0]) | (addresses + itemsize > spans[..., 1])
        is_outside &= np.asarray(mask, bool)
        if is_outside.any():
            tags, strays = tags[is_outside], addresses[is_outside]
            is_stray = np.ones(strays.shape, bool)
            is_stray[tags == 0] = self._in_no_tensor(strays[tags == 0], itemsize)
            if is_stray.any():
                tag, address = int(tags[is_stray][0]), int(strays[is_stray][0])
                raise Mismatch(self._finding(verb, tag, address, itemsize, int(is_stray.sum())))
        return addresses.view(np.uint64)

    def element_text(self, address: int) -> str:
        """Describe an address that has been stored to, to start a sentence."""
        itemsize = next((it.after.itemsize for it in self.log.stores if address in it.addresses), 1)
        spans = zip(self.names, self.spans.tolist(), strict=True)
        places = [
            (address - at, name) for name, (start, end, at) in spans if start <= address < end
        ]
        if not places:
            return f"After kernel {self.kernel}, address {address:#x}"
        distance, name = min(places, key=lambda place: (place[0] < 0, abs(place[0])))
        return f"After kernel {self.kernel}, element {distance // itemsize} of {name}"

    def _in_no_tensor(self, addresses: Array, itemsize: int) -> Array:
        is_stray = np.ones(addresses.shape, bool)
        for generation in (None, 0, 1, 2):  # The young are few, and are the likeliest.
            if generation is not None and is_stray.any():
                self.others |= _live_spans(generation)
            for start, end in [*self.spans[:, :2], *self.others]:
                is_stray &= (addresses < start) | (addresses + itemsize > end)
        return is_stray

    def _finding(self, verb: str, tag: int, address: int, itemsize: int, lanes: int) -> Finding:
        name, what = "", f"address {address:#x}, which is in no tensor"
        if 0 < tag < len(self.names):
            start, end, origin = map(int, self.spans[tag])
            first, last = -((origin - start) // itemsize), (end - origin) // itemsize - 1
            extent = f"holds elements {first} to {last}" if last >= first else "is empty"
            name = self.names[tag]
            what = f"element {(address - origin) // itemsize} of {name}, whose memory {extent}"
        places = kernel_places()
        message = (
            f"Kernel {self.kernel} {verb} {what}\n"
            f"  at {places[0]}, in program {interpreter.interpreter_builder.grid_idx}\n"
            f"  lanes that are outside and not masked off: {lanes}"
        )
        return Finding("out-of-bounds", message, tensor=name, places=places)


launches: list[Memory] = []
"""Each launch that is running has its memory here. The last is the innermost."""


def _untagged(pointers: Array) -> tuple[Array, Array]:
    """Split pointers into tags and addresses. An offset may be negative, so tags are rounded."""
    signed = np.asarray(pointers).view(np.int64)
    tags = np.asarray((signed + (1 << _TAG_SHIFT - 1)) >> _TAG_SHIFT)
    return tags, np.asarray(signed - (tags << _TAG_SHIFT))


def _span(storage: Any) -> tuple[int, int]:
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _live_spans(generation: int) -> set[tuple[int, int]]:
    torch = sys.modules["torch"]
    kinds = (torch.Tensor, torch.nn.Parameter)
    tensors = [each for each in gc.get_objects(generation) if type(each) in kinds]
    dense = [each for each in tensors if each.is_cpu and torch._C._has_storage(each)]
    return {_span(tensor.untyped_storage()) for tensor in dense}


def patch_memory(undo: ExitStack) -> None:
    """Every access, by block pointer or descriptor too, ends in one of four native functions."""

    def load(pointers: Array, mask: Array, other: Array, dtype: np.dtype[Any]) -> Any:
        addresses = launches[-1].checked("loads", pointers, mask, dtype.itemsize)
        launches[-1].log.note_load(addresses, np.asarray(mask, bool))
        bits = np.dtype(f"u{dtype.itemsize}")  # The native code knows only NumPy's own types.
        return native.load(addresses, mask, np.asarray(other).view(bits), bits).view(dtype)

    def store(pointers: Array, values: Array, mask: Array) -> None:
        addresses = launches[-1].checked("stores to", pointers, mask, values.itemsize)
        bits = values.view(f"u{values.itemsize}")
        launches[-1].log.note_store(addresses, bits, np.asarray(mask, bool))
        native.store(addresses, bits, mask)

    def update(operation: Any, pointers: Array, values: Array, mask: Array, order: Any) -> Any:
        addresses = launches[-1].checked("updates", pointers, mask, values.itemsize)
        launches[-1].log.has_atomics = True
        if values.dtype == ml_dtypes.bfloat16 and operation == native.RMW_OP.FADD:
            return _add_atomically(addresses, values, mask)
        return native.atomic_rmw(operation, addresses, values, mask, order)

    def swap(pointers: Array, expected: Array, values: Array, order: Any) -> Any:
        addresses = launches[-1].checked("updates", pointers, True, values.itemsize)
        launches[-1].log.has_atomics = True
        bits = f"u{values.itemsize}"
        old = native.atomic_cas(addresses, expected.view(bits), values.view(bits), order)
        return old.view(values.dtype)

    def to_integer(builder: Any, pointer: Any, dtype: Any) -> Any:
        plain = interpreter.TensorHandle(_untagged(pointer.data)[1], pointer.dtype)
        return builder.create_bitcast(plain, dtype)

    patch(undo, interpreter._interpreter, load=load, store=store, atomic_rmw=update)
    patch(undo, interpreter._interpreter, atomic_cas=swap)
    patch(undo, interpreter.InterpreterBuilder, create_ptr_to_int=to_integer)


def _add_atomically(addresses: Array, values: Array, mask: Array) -> Array:
    old = np.zeros_like(values)
    for lane in zip(*np.nonzero(mask), strict=True):
        bits = (ctypes.c_uint16 * 1).from_address(int(addresses[lane]))
        cell = np.asarray(bits).view(values.dtype)
        old[lane] = cell[0]
        cell += values[lane]
    return old
