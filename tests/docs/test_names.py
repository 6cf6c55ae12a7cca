"""The options, signatures and settings that the manual shows are the ones that opvet has."""

import inspect
import re
import tomllib

import typer
from docs.walk import PAGES, blocks

import opvet
from opvet.ascend.sweep.forms import OperatorSettings
from opvet.catalog.suite import CatalogSettings
from opvet.cli.main import app
from opvet.cppdiff.backends import DiffSettings
from opvet.native import Kernel
from opvet.settings import Known, Ssh, converted

MANUAL = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
OPTIONS = {
    name: {option for parameter in command.params for option in parameter.opts}
    for name, command in typer.main.get_command(app).commands.items()
}
SECTIONS = {
    "known": list[Known],
    "ssh": Ssh,
    "diff": DiffSettings,
    "catalog": CatalogSettings,
    "kernel": dict[str, OperatorSettings],
}


def test_each_command_line_has_only_options_of_its_command():
    lines = re.findall(rf"\bopvet ({'|'.join(OPTIONS)}) ([^`\n#)]*)", MANUAL)
    used = {
        (command, option)
        for command, rest in lines
        for option in re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", rest.partition(" -- ")[0])
    }
    assert ("kernel", "--sweep") in used
    assert {
        (command, option) for command, option in used if option not in OPTIONS[command]
    } == set()


def test_each_option_is_in_the_manual():
    missing = [
        (name, parameter.opts)
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        if parameter.opts[0].startswith("-")
        and not any(re.search(rf"[` \[]{option}\b", MANUAL) for option in parameter.opts)
    ]
    assert missing == []


def test_the_signatures_have_the_real_parameters_and_defaults():
    functions = {name: getattr(opvet, name) for name in opvet.__all__} | {"Kernel": Kernel}
    shown = re.findall(rf"^`({'|'.join(functions)})\((.*?)\)`", MANUAL, re.M)
    assert len(shown) >= 5
    for name, parameters in shown:
        written = inspect.signature(eval(f"lambda {parameters}: None")).parameters
        real = inspect.signature(functions[name]).parameters
        assert [(it.name, it.default) for it in written.values()] == [
            (it.name, it.default) for it in real.values()
        ]


def test_each_example_of_settings_is_valid():
    examples = [it.text for page in PAGES for it in blocks(page) if it.language == "toml"]
    tables = [pair for text in examples for pair in tomllib.loads(text).items()]
    assert {name for name, _ in tables} >= SECTIONS.keys()
    for name, table in tables:
        if name in SECTIONS:
            converted(table, SECTIONS[name], name)
