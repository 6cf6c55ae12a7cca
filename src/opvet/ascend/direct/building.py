"""Build each scenario of each sample."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opvet.ascend.api import INCLUDE as KERNEL_INCLUDE
from opvet.ascend.building import KernelSteps
from opvet.ascend.direct.commands import Commands, commands_of, script_in
from opvet.ascend.direct.layout import Sample, Scenario
from opvet.ascend.host.building import SUPPORT as HOST_SUPPORT
from opvet.ascend.host.building import compile_host_code
from opvet.ascend.host.headers import header_flags, includes_host_headers
from opvet.ascend.host.messages import host_build_verdict
from opvet.ascend.host.server import platform_setting
from opvet.ascend.host.tests import both_sides
from opvet.ascend.running import KernelOptions
from opvet.ascend.scratch import named_data
from opvet.files import shown
from opvet.findings import Finding, Inconclusive, UsageError, Verdict
from opvet.suite import Share
from opvet.toolchain.build import build
from opvet.toolchain.compiler import Compiler, find_compiler
from opvet.toolchain.diagnostics import first_errors, read_errors
from opvet.toolchain.lexer import string_literals
from opvet.toolchain.sources import SourceFile, with_includes
from opvet.toolchain.steps import Step, compile_source, link, support_object

_INCLUDE, _SUPPORT = Path(__file__).with_name("include"), Path(__file__).with_name("support")

# A feature is recognised by a name that the compiler lacks, or by a compiler option.
_NOT_MODELLED = {
    "register-based programming": r"__simd_\w+|(AscendC::)?(Reg|MicroAPI)|asc_vf_call",
    "SIMT programming": r"--enable-simt|__simt_\w+|simt_api/.*|(AscendC::)?Simt|(thread|block)Idx",
    "the C API": r"c_api/.*|asc_\w+",
    "the AI CPU": r"__aicpu__|aicpu_api\.h",
    "the graph engine": r"(ge/)?ge_api\.h|graph\.h|graph/custom_op\.h",
    "this part of the library": r"AscendC::(Std|tiling)::\w+|tensor_api/.*|utils/.*|CustomBufPool"
    r"|(BatchNorm|GroupNorm|ConfusionTranspose)Tiling",
    "this part of the runtime": r"acl[a-zA-Z]\w+|ACL_\w+|acl/.*",
}


@dataclass(frozen=True)
class BuiltScenario:
    file: str
    case: str
    program: str = ""
    """The path of the executable. It is empty if the scenario was skipped or did not build."""
    log: str = ""
    skipped: str = ""
    unsupported: str = ""
    commands: Commands = field(default_factory=Commands)
    data: dict[str, str] = field(default_factory=dict)
    """The file or folder to copy to each place in the scratch folder."""
    environment: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def build_samples(
    samples: Sequence[Sample], request: KernelOptions, share: Share | None = None
) -> list[BuiltScenario]:
    request.require_folders()
    ours = (share or Share()).of(samples, lambda sample: sample.files[0].name)
    scenarios = [each for sample in ours for each in _named(sample, request)]
    if not scenarios:
        return []
    compiler = find_compiler()
    plans = [_plan(compiler, each, request) for each in scenarios]
    built = build(step for _, step in plans if step)
    return [
        replace(plan, program=str(built[step].path or ""), log=built[step].log) if step else plan
        for plan, step in plans
    ]


def sample_build_verdict(log: str) -> Verdict:
    """Return the verdict on a failed build, which is `Inconclusive` if opvet lacks a feature."""
    errors = read_errors(log)
    if not (errors and (lacking := _lacking(errors[0].name))):
        return host_build_verdict(log)
    places = host_build_verdict(log).findings[0].places
    return Inconclusive(Finding("unsupported", f"{lacking}\n{first_errors(log, 3)}", places=places))


def _lacking(name: str) -> str:
    kinds = (kind for kind, names in _NOT_MODELLED.items() if re.fullmatch(names, name))
    return next((f"opvet does not model {kind}: {name}." for kind in kinds), "")


def _named(sample: Sample, request: KernelOptions) -> list[Scenario]:
    """Return the scenarios that the paths name, as in `add.asc::SCENARIO_NUM-2`, or else all."""
    scenarios = sample.scenarios(request)
    own = {sample.folder, *sample.files, *(each.file for each in scenarios)}
    parts = (path.partition("::") for path in request.paths)
    named = {case for path, _, case in parts if case and Path(path).resolve() in own}
    if unknown := named - {each.case for each in scenarios}:
        cases = ", ".join(each.case for each in scenarios)
        raise UsageError(f"{shown(sample.files[0])} has no case {unknown.pop()}. It has {cases}.")
    return [each for each in scenarios if each.case in named or not named]


def _plan(
    compiler: Compiler, scenario: Scenario, request: KernelOptions
) -> tuple[BuiltScenario, Step | None]:
    plan, target = BuiltScenario(str(scenario.file), scenario.case), scenario.target
    if scenario.is_for_another_chip:
        return replace(plan, skipped=scenario.refusal), None
    if lacking := scenario.refusal or next(filter(None, map(_lacking, target.flags)), ""):
        return replace(plan, unsupported=lacking), None
    folders = [*request.folders, *target.folders]
    files = {source: list(with_includes(source, folders).values()) for source in target.sources}
    try:
        commands = commands_of(scenario.folder, scenario.name, scenario.settings, scenario.number)
    except Inconclusive as refusal:
        return replace(plan, unsupported=str(refusal)), None
    data = _data(scenario.folder, commands, [x for each in files.values() for x in each])
    environment, notes = platform_setting(scenario.chip), list(scenario.notes)
    plan = replace(plan, commands=commands, data=data, environment=environment, notes=notes)
    defines = [each for each in target.flags if each.startswith(("-D", "-U"))]
    prelude = str(_SUPPORT / "prelude.h")
    steps = KernelSteps(
        compiler, scenario.chip, prelude, folders, defines, [], for_device=True, runtime=_INCLUDE
    )
    return plan, link(compiler, scenario.file.name, _inputs(steps, files))


def _inputs(steps: KernelSteps, files: dict[Path, list[SourceFile]]) -> list[str | Step]:
    """Return the linker's inputs.

    A source that calls the tiling library gets the host's headers.
    """
    compiler, with_host = steps.compiler, replace(steps, forced=[both_sides()])
    hosts = [source for source, read in files.items() if includes_host_headers(read)]
    inputs: list[str | Step] = [
        with_host.compile(source, *header_flags()) if source in hosts else steps.compile(source)
        for source in files
    ]
    if hosts:
        inputs.append(compile_host_code(compiler, HOST_SUPPORT / "runtime.cpp"))
    flags = ["-std=c++17", f"-I{KERNEL_INCLUDE}", f"-I{_INCLUDE}", "-DOPVET_LINKED_MODEL"]
    runtime = compile_source(compiler, _SUPPORT / "runtime.cpp", flags)
    return [*inputs, runtime, *steps.model, support_object(compiler, "events.cpp"), "-ldl"]


def _data(folder: Path, commands: Commands, files: Sequence[SourceFile]) -> dict[str, str]:
    """Return the copies to make: the scripts, their neighbours, and the files that are named."""
    scripts = [*commands.before, *commands.after]
    texts = [*commands.arguments, *(word for script in scripts for word in script)]
    texts += [text for file in files for text in string_literals(file.code)]
    for path in (script_in(folder, script[0]) for script in scripts):
        texts += re.findall(r"""["']([\w./-]+)["']""", path.read_text(errors="replace"))
    texts += [f"../{each.name}" for each in folder.glob("*.py")]
    return {place: str(source) for place, source in named_data(folder, folder, texts).items()}
