"""Build the tests that call host code: tiling tests, and the host's part of kernel tests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from opvet.ascend.api import INCLUDE as KERNEL_INCLUDE
from opvet.ascend.host.building import (
    HostSteps,
    compile_host_code,
    remapping_flags,
    second_compiler,
)
from opvet.ascend.host.headers import builds_contexts, header_flags, includes_host_headers
from opvet.ascend.host.linking import link_host_code
from opvet.ascend.host.sources import HostSources
from opvet.toolchain.build import Built, build
from opvet.toolchain.cache import store
from opvet.toolchain.compiler import Compiler
from opvet.toolchain.gtest import link_tests
from opvet.toolchain.sources import SourceFile, with_includes
from opvet.toolchain.steps import Step

_NUMBERED_NAME = re.compile(r"(?m)^#define ((?:DT|FORMAT)_\w+) (\d+)$")


@dataclass(frozen=True)
class HostTest:
    """The part of a gtest file's build that concerns host code."""

    file: Path
    sources: HostSources
    own_folders: Sequence[Path]
    """The folders of the test's headers, and of those that the repository's tests share."""
    defines: Sequence[str]
    """The macros, each as a whole `-D` flag."""

    @property
    def uses_host(self) -> bool:
        return includes_host_headers(self._files)

    def kernel_test_flags(self, compiler: Compiler) -> list[str]:
        """Return the flags that a kernel test needs in order to include host headers too."""
        folders = [f"-I{folder}" for folder in self.sources.folders]
        return [*folders, *header_flags(), *remapping_flags(compiler, self._files)]

    def compile(self, compiler: Compiler) -> Step:
        """Return the step that compiles a test of the tiling alone."""
        return compile_host_code(compiler, self.file, self._folders, self.defines, "test_prelude.h")

    def link(self, compiler: Compiler, inputs: Sequence[str | Step]) -> Built:
        """Add the operator's host code and the shared helpers to the test's own inputs."""
        steps = HostSteps(compiler, self.sources, self.defines)
        objects = self._helpers(compiler)
        if builds_contexts(self._files):
            objects += [*steps.objects, steps.support("observing.cpp")]
        link = partial(_link_after, compiler, self.file.name, inputs)
        return link_host_code(steps, objects, link)

    def is_helper(self, source: Path) -> bool:
        """Return whether a shared source must be built as host code, and not as kernel code."""
        return includes_host_headers(with_includes(source, self.own_folders).values()) or any(
            each.name.startswith("nlohmann/") for each in with_includes(source)[source].includes
        )

    @property
    def _folders(self) -> list[Path]:
        return [*self.own_folders, *self.sources.folders]

    @property
    def _files(self) -> list[SourceFile]:
        return list(with_includes(self.file, self._folders).values())

    def _helpers(self, compiler: Compiler) -> list[Step]:
        """Return the steps for the sources beside the shared headers, if they build."""
        shared = [x for x in self.own_folders if not x.is_relative_to(self.sources.operator)]

        def with_source(header: Path) -> list[Path]:
            beside = header.with_suffix(".cpp")
            return [header, beside] if header.parent in shared and beside.is_file() else [header]

        included = with_includes(self.file, self._folders)
        found = with_includes(self.file, self._folders, with_source)
        sources = [x for x in found if x.suffix == ".cpp" and x not in included]
        flags = [f"-DBUILD_SOC_VERSION={self.sources.chip.family.lower()}"]
        steps = (_helper(compiler, x, shared, flags) for x in sources if self.is_helper(x))
        return [step for step in steps if step]


def _helper(
    compiler: Compiler, source: Path, folders: Sequence[Path], flags: Sequence[str]
) -> Step | None:
    """Compile one helper, with g++ if necessary, since objects of both compilers link together."""
    step = compile_host_code(compiler, source, folders, flags, "test_prelude.h")
    if (built := build([step])[step]).path:
        return step
    other = second_compiler(compiler, built.log)
    return _helper(other, source, folders, flags) if other else None


def _link_after(
    compiler: Compiler, title: str, first: Sequence[str | Step], rest: Sequence[str | Step]
) -> Step:
    return link_tests(compiler, title, [*first, *rest])


@cache
def both_sides() -> Path:
    """Return a header that reconciles the kernel's macros with the host's enumerators."""
    headers = sorted(KERNEL_INCLUDE.glob("opvet/ascend/*.h"))
    macros = _NUMBERED_NAME.findall("".join(path.read_text() for path in headers))
    lines = [
        *(f"#undef {name}" for name, _ in macros),
        '#include "opvet/host/beside_a_kernel.h"',
        *(f"using ge::{name};" for name, _ in macros),
        *(f"#define {name} OPVET_BOTH({name}, {number})" for name, number in macros),
    ]
    return store("opvet_both_sides.h", "\n".join([*lines, ""]).encode())
