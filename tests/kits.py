"""One spelling for the three frameworks, so that each test is written once and run on all."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import paddle
import torch


def as_dtype(values, dtype):
    return np.asarray(values).astype(getattr(ml_dtypes, dtype, dtype))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


class Torch:
    name, ops, nn, device = "torch", torch, torch.nn.functional, "cpu"

    def tensor(self, values, dtype="float64"):
        return torch.tensor(np.asarray(values)).to(self.device, getattr(torch, dtype))

    def cast(self, tensor, dtype):
        return tensor.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)

    def erf(self, x):
        return jax.lax.erf(x) if self.name == "jax" else x.erf()

    def softmax(self, x):
        return self.nn.softmax(x, -1)

    def sort(self, x):
        return torch.sort(x).values

    def custom(self, forward, backward):
        """An operator of one input, whose gradient is `backward(x, cotangent)`."""

        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return forward(x)

            @staticmethod
            def backward(ctx, grad):
                return backward(*ctx.saved_tensors, grad)

        return lambda x: Custom.apply(x)


class Paddle(Torch):
    name, ops, nn = "paddle", paddle, paddle.nn.functional

    def tensor(self, values, dtype="float64"):
        return paddle.to_tensor(np.asarray(values)).astype(dtype)

    def cast(self, tensor, dtype):
        return tensor.astype(dtype)

    def sort(self, x):
        return paddle.sort(x)

    def custom(self, forward, backward):
        class Custom(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return forward(x)

            @staticmethod
            def backward(ctx, grad):
                return backward(*ctx.saved_tensor(), grad)

        return lambda x: Custom.apply(x)


class Jax(Paddle):
    name, ops, nn = "jax", jnp, jax.nn

    def tensor(self, values, dtype="float64"):
        with jax.enable_x64(True):
            return jnp.asarray(as_dtype(values, dtype))

    def sort(self, x):
        return jnp.sort(x)

    def custom(self, forward, backward):
        op = jax.custom_vjp(forward)
        op.defvjp(lambda x: (forward(x), x), lambda x, grad: (backward(x, grad),))
        return lambda x: op(x)


class Cuda(Torch):
    name, device = "cuda", "cuda"


KITS = [Torch(), Paddle(), Jax(), *([Cuda()] if torch.cuda.is_available() else [])]


def only(kit, dtype, fn):
    """`fn` as a kernel that exists for one dtype."""

    def kernel(x, *rest):
        if str(x.dtype).rpartition(".")[2] != dtype:
            raise TypeError(f"this kernel takes {dtype}")
        return fn(x, *rest)

    return kernel


def with_gradient_times(kit, factors):
    """The identity, whose backward multiplies by `factors`."""
    scale = kit.tensor(factors)

    def backward(x, grad):
        wide = "float32" if grad.itemsize == 2 else grad.dtype  # Paddle cannot multiply halves.
        return kit.cast(kit.cast(grad, wide) * kit.cast(scale, wide), grad.dtype)

    return kit.custom(lambda x: x * 1, backward)
