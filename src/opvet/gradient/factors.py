"""Draw random factors in ±[0.5, 1]. None is near zero, so no element is left out by chance."""

import random
from collections.abc import Callable
from functools import cache

import numpy as np

from opvet.compare.device import beside
from opvet.compare.precision import Array, precision

# A bank of 512 KiB stays in the cache, and any half of it is one draw.
_BANK_BITS = 16
_TILE = 1 << (_BANK_BITS - 1)
# 2^64 over the golden ratio: multiplying by it carries every bit of a key into the top ones.
_MIXER = 0x9E3779B97F4A7C15


@cache
def _bank() -> Array:
    uniform = np.random.default_rng(0).uniform(-0.5, 0.5, 1 << _BANK_BITS)
    bank: Array = uniform + np.copysign(0.5, uniform)
    bank.flags.writeable = False
    return bank


class RandomFactors:
    """Cuts factors from a fixed bank at seeded offsets, which costs a copy at most."""

    def __init__(self, seed: int, like: Array | None = None) -> None:
        self._random = random.Random(seed)
        self._bank = np.asarray(_bank(), like=like)

    def factors(self, count: int) -> Array:
        if count > _TILE:
            sizes = [min(_TILE, count - start) for start in range(0, count, _TILE)]
            return np.concatenate([self.factors(size) for size in sizes])
        start = self._random.getrandbits(_BANK_BITS - 1)
        return self._bank[start : start + count]

    def like(self, array: Array) -> Array:
        """Draw factors of an array's shape and dtype, in memory of their own."""
        real = precision(array.dtype).real
        count = array.size * array.itemsize // real.itemsize
        if count <= _TILE:
            return self.factors(count).astype(real).view(array.dtype).reshape(array.shape)
        bank, factors = self._bank.astype(real), np.empty(count, real, like=beside(array))
        for start in range(0, count, _TILE):
            tile, first = factors[start : start + _TILE], self._random.getrandbits(_BANK_BITS - 1)
            tile[...] = bank[first : first + tile.size]
        return factors.view(array.dtype).reshape(array.shape)

    def keyed(self) -> Callable[[Array], Array]:
        """Return a function that gives equal factors for equal float64 keys."""
        mixer = np.uint64(_MIXER ^ self._random.getrandbits(63 - _BANK_BITS) << _BANK_BITS)

        def factors(keys: Array) -> Array:
            places = keys.view(np.uint64) * mixer
            places >>= np.uint64(64 - _BANK_BITS)
            return self._bank.take(places.view(np.int64))

        return factors
