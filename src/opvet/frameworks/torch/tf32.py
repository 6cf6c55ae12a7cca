"""Turn off TF32, which is a setting of PyTorch's and not a fault of the operator."""

from contextlib import ExitStack, suppress

import torch

_CUDA_LEVELS = ("all", "matmul", "conv", "rnn")


def turn_off(stack: ExitStack) -> None:
    """Turn TF32 off until `stack` is closed."""
    get, put = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    # There are older switches too, which raise when read unless they agree with the newer ones.
    with suppress(RuntimeError):
        if get("cuda", "all") == "none" and torch.backends.cudnn.allow_tf32:
            stack.callback(torch._C._set_cudnn_allow_tf32, True)
            torch._C._set_cudnn_allow_tf32(False)
    with suppress(RuntimeError):
        if (matmul := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(put, "mkldnn", "matmul", get("mkldnn", "matmul"))
            stack.callback(torch.set_float32_matmul_precision, matmul)
            torch.set_float32_matmul_precision("highest")
    # Parents come first, so a level that only inherits its value is never written to.
    for backend, op in (("generic", "all"), *(("cuda", op) for op in _CUDA_LEVELS)):
        if get(backend, op) == "tf32":
            stack.callback(put, backend, op, "tf32")
            put(backend, op, "ieee")
