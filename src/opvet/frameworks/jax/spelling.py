"""Spell JAX in source text."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import ClassVar

from opvet.compare.precision import Array
from opvet.frameworks.protocol import Tensor
from opvet.frameworks.spelling import Derivative, Spelling


class _JaxSpelling(Spelling):
    package = "jax"
    homes = ("jax.numpy", "jax.nn", "jax.lax", "jax.scipy.special", "jax.numpy.linalg", "jax")
    nicknames: ClassVar[Mapping[str, str]] = {"jnp": "jax.numpy", "lax": "jax.lax"}
    aliases: ClassVar[Mapping[str, str]] = {
        **nicknames,
        "jax": "jax",
        "F": "jax.nn",
        "sp": "jax.scipy.special",
    }
    from_numpy = "jax.numpy.asarray({})"
    cast = "{tensor}.astype({dtype!r})"
    conversion = "with jax.enable_x64(True):\n    return jax.numpy.asarray(value, dtype)"
    view = ""
    compiled = "jax.jit({})"

    def tensor_of(self, array: Array) -> Tensor:
        with import_module("jax").enable_x64(True):
            return super().tensor_of(array)

    def settings(self, arrays: Sequence[Array]) -> list[str]:
        is_wide = any(array.dtype.name.endswith(("64", "128")) for array in arrays)
        return ['jax.config.update("jax_enable_x64", True)'] if is_wide else []

    def derivative(self, wanted: Derivative) -> Iterator[str]:
        """JAX's cotangents and gradients are the conjugates of the other frameworks'."""
        sources = ", ".join(wanted.sources)
        pull = "[g.conj() for g in jax.vjp({}, {})[1]([c.conj() for c in {}])]"
        yield f"\n\ndef ends({sources}):\n    out = run({', '.join(wanted.inputs)})"
        yield f"    return [{wanted.ends}]"
        yield f"\n\ndef backward({sources}):"
        yield f"    return {pull.format('ends', sources, 'cotangents')}\n\n"
        twice = pull.format("backward", sources, "second")
        yield f"grads = {twice if wanted.is_second else f'backward({sources})'}"


SPELLING = _JaxSpelling()
