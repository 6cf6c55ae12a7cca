"""Convert between the three names of a data type: CANN's, NumPy's and the kernel's."""

_RENAMED = {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_BF16": "bfloat16"}
_IN_A_KERNEL = {
    "bool": "bool",
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "complex32": "complex32",
    "complex64": "complex64",
    "int4": "int4b_t",
    "uint1": "uint8_t",
    "float8_e4m3fn": "fp8_e4m3fn_t",
    "float8_e5m2": "fp8_e5m2_t",
}


def dtype_named(enumerator: str) -> str:
    """Return NumPy's name for an enumerator, or CANN's name in lower case if NumPy has none."""
    return _RENAMED.get(enumerator, enumerator.removeprefix("DT_").lower())


def enumerator_of(dtype: str) -> str:
    return next((x for x, name in _RENAMED.items() if name == dtype), f"DT_{dtype.upper()}")


def kernel_type(dtype: str) -> str:
    return _IN_A_KERNEL.get(dtype, f"{dtype}_t")
