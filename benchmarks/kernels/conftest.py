"""Runs each line with three checks and two dtypes. Without a GPU, kernels are interpreted."""

import os
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from unittest import mock
from zlib import crc32

import pytest
import torch

import opvet

if torch.cuda.is_available():
    torch.set_default_device("cuda")
else:
    os.environ["TRITON_INTERPRET"] = "1"
    # One of Liger's test files asks for this when it is imported.
    torch.cpu.get_device_properties = lambda _: SimpleNamespace(total_memory=0)


@pytest.fixture(params=["output", "grad", "sweep"])
def check(request):
    def check_output(*args, wrt=None, **options):
        opvet.check_output(*args, **options)

    checks = {"output": check_output, "grad": opvet.check_grad, "sweep": opvet.check}
    return checks.get(request.param, partial(opvet.check, order=0))


@pytest.fixture(params=["float32", "bfloat16"])
def dtype(request):
    return getattr(torch, request.param)


@pytest.fixture
def randn(dtype):
    torch.use_deterministic_algorithms(False)  # Liger's tests turn this on when imported.
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape).to(dtype)


def import_flag_gems_without_a_gpu():
    """FlagGems asks for a GPU on import, and caches compiled kernels. Its kernels are untouched."""
    import triton
    from triton.runtime.interpreter import InterpretedFunction

    os.environ.update(GEMS_VENDOR="nvidia", FLAGGEMS_ENABLE_DISK_CACHE="0")
    torch.cuda.device = type("device", (nullcontext,), {})
    torch.cuda.get_device_name = lambda *_: "CPU"
    torch.cuda.get_device_capability = lambda *_: (8, 0)
    torch.cuda.get_device_properties = lambda *_: SimpleNamespace(multi_processor_count=4)
    InterpretedFunction.params, InterpretedFunction.signature = [], None
    InterpretedFunction.__globals__ = property(lambda kernel: kernel.fn.__globals__)
    InterpretedFunction.src = property(lambda kernel: triton.JITFunction(kernel.fn).src)
    InterpretedFunction.cache_key = property(lambda kernel: str(crc32(kernel.src.encode())))
    with (
        mock.patch("triton.runtime.JITFunction", InterpretedFunction),
        mock.patch("triton.runtime.jit.JITFunction", InterpretedFunction),
    ):
        from flag_gems.utils.codegen_config_utils import get_codegen_config
        from flag_gems.utils.libentry import LibEntry, LibTuner

    get_codegen_config().prefer_block_pointer = False  # Its use of them needs an older Triton.
    LibEntry.__init__ = lambda entry, fn: vars(entry).update(fn=fn, arg_names=fn.arg_names)
    LibEntry.run = lambda entry, /, *args, **kwargs: entry.fn.run(*args, **kwargs)
    LibTuner.run = triton.runtime.Autotuner.run


if find_spec("flag_gems") and not torch.cuda.is_available():
    import_flag_gems_without_a_gpu()
