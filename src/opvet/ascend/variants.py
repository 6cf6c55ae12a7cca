"""Build an operator's kernel as CANN does, once for each set of dtypes and template arguments."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from opvet.ascend.building import KernelSteps
from opvet.ascend.chips import Chip
from opvet.ascend.entry import PRELUDE, launcher_program
from opvet.ascend.host import Host, Tiling
from opvet.ascend.launcher import Launch, Launched, Launcher
from opvet.ascend.layout import (
    SUFFIXES,
    include_tree,
    is_for_another_chip,
    kernel_signatures,
    repository_of,
)
from opvet.ascend.messages import build_verdict
from opvet.files import shown
from opvet.findings import UsageError
from opvet.toolchain.build import build
from opvet.toolchain.cache import store
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.sources import read_source, with_includes

_KEY_IN_A_CONDITION = re.compile(r"(?m)^\s*#\s*(el)?if\b(.*\\\n)*.*\bTILING_KEY_VAR\b")
# CANN's build defines the macro of one mode, and by default the first.
_MODES = "HIGH_PERFORMANCE", "HIGH_PRECISION"


class Variants:
    """The builds of one kernel. Each is made at its first launch, and one at a time is running."""

    def __init__(
        self,
        folder: Path,
        host: Host,
        chip: Chip,
        includes: Sequence[Path],
        defines: Sequence[str],
        timeout: float,
    ) -> None:
        self._host, self._chip, self._defines, self._timeout = host, chip, defines, timeout
        self._source, self._function = _entry_function(folder, host, chip)
        self._folders = [*includes, *include_tree(folder, repository_of(self._source))]
        files = with_includes(self._source, self._folders).values()
        self._code = "".join(file.code for file in files)
        self._words = set(re.findall(r"\w+", " ".join([self._code, *defines])))
        template = rf"\btemplate\s*<[^;{{}}]*\b__global__\b[^;{{}}]*\b{self._function}\s*\("
        self._is_template = bool(re.search(template, read_source(self._source).bare_code))
        self._key_is_macro = bool(_KEY_IN_A_CONDITION.search(self._code))
        self._compiler, self._tiling_header = find_compiler(), cache(host.tiling_header)
        self._built: dict[tuple[object, ...], tuple[Path | None, str]] = {}
        self._running: tuple[Path, Launcher] | None = None

    def launch(self, combination: int, tiling: Tiling, launch: Launch) -> Launched:
        """Launch the variant for this tiling, or raise the verdict if it does not build."""
        __tracebackhide__ = True
        path, log = self._program(combination, tiling)
        if path is None:
            raise build_verdict(log)
        if not (self._running and self._running[0] == path):
            self.close()
            self._running = path, Launcher(path, self._function, self._timeout)
        try:
            return self._running[1].launch(launch)
        except KeyboardInterrupt:  # Its answer would be taken for that of the next launch.
            self.close()
            raise

    def close(self) -> None:
        if self._running:
            self._running[1].close()
        self._running = None

    def _program(self, combination: int, tiling: Tiling) -> tuple[Path | None, str]:
        # Dtypes share a build if the kernel never names the macros that tell them apart.
        macros = self._host.definition.kernel_defines(combination)
        if not any(each.startswith(_MODES) for each in self._defines):
            macros = [*macros, f"{_MODES[0]}=1"]
        named = [each for each in macros if each.partition("=")[0] in self._words]
        defines = [f"-D{each}" for each in (*named, *self._defines)]
        forced = self._tiling_header(tiling.key)
        if self._key_is_macro:
            constant = f"#undef TILING_KEY_VAR\n#define TILING_KEY_VAR {tiling.key}ULL\n"
            forced = [*forced, store("tiling_key.h", constant.encode())]
        function = self._function
        if self._is_template and tiling.template_arguments:
            function += f"<{', '.join(tiling.template_arguments)}>"
        variant = function, *defines, *forced
        if variant not in self._built:
            steps = KernelSteps(
                self._compiler, self._chip, PRELUDE, self._folders, defines, forced, for_device=True
            )
            step = launcher_program(steps, self._source, function)
            built = build([step])[step]
            self._built[variant] = built.path, built.log
        return self._built[variant]


def _entry_function(folder: Path, host: Host, chip: Chip) -> tuple[Path, str]:
    """Return the file and function that the definition names, or those named like the operator."""
    settings, kernels = host.definition.settings, folder / "op_kernel"
    usual = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", host.definition.name).lower()
    stems = settings.get("opFile.value"), folder.name, usual
    names = settings.get("opInterface.value"), usual, folder.name
    files = [*sorted(kernels.glob("*")), *sorted(kernels.glob("arch*/*"))]
    sources = [each for each in files if each.suffix in SUFFIXES]
    found = [(each, name) for each in sources for name in kernel_signatures([read_source(each)])]
    if not found:
        raise UsageError(f"No file in {shown(kernels)} defines a __global__ function.")

    def rank(entry: tuple[Path, str]) -> tuple[bool, ...]:
        source, function = entry
        elsewhere = is_for_another_chip(source, chip)
        return elsewhere, *(source.stem != x for x in stems), *(function != x for x in names)

    return min(found, key=rank)
