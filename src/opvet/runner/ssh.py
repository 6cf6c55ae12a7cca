"""Run workers on other machines. Nothing is copied, so each is checked for the same sources."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import execnet
import pytest
import xdist.workermanage

from opvet.compare.structure import leaves
from opvet.files import SOURCES, files_under
from opvet.findings import UsageError
from opvet.runner.plan import SUITE_KEY, decoded, encoded
from opvet.runner.workers import Workers
from opvet.settings import FILE_NAME, Ssh, section, settings_file
from opvet.suite import PythonTests, Suite

_DESTINATION = re.compile(r"\w[\w.@:%-]*")
# No password can be typed, and a machine that has gone silent must not hold the run for ever.
_SSH_OPTIONS = ("-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=20")
# ssh exits with this status on its own errors. Any other status is the remote command's.
_SSH_FAILED = 255
_RELAY = f"import {__name__} as it; channel.send(it.answer(**channel.receive()))"
# Packaging leaves copies of the sources in these.
_GENERATED = ("build", "dist")
_LOCAL_VARIABLES = ("OPVET_CACHE_DIR", "OPVET_CXX")


class Machines(Workers):
    """This plugin starts `each` workers on every host."""

    def __init__(self, hosts: Sequence[str], each: int) -> None:
        for host in hosts:
            if not _DESTINATION.fullmatch(host):
                raise UsageError(
                    f"--ssh takes HOST or USER@HOST, not {host!r}. Ports and keys go in ssh's "
                    "own configuration."
                )
        self._hosts = list(dict.fromkeys(hosts))
        super().__init__(each, len(self._hosts))
        settings, home = section("ssh", Ssh), (settings_file() or Path(FILE_NAME)).parent
        self._python = settings.python or sys.executable
        self._folder = settings.folder.rstrip("/") or str(Path.cwd())
        config = str(home / Path(settings.config).expanduser())
        self._config = ["-F", config] if settings.config else []
        self._suites: dict[str, str] = {}

    def get_ready(self, work: Suite | PythonTests) -> None:
        """Check every machine, and prepare the suite on it."""
        if isinstance(work, Suite) and work.local_option():
            raise UsageError(f"{work.local_option()} cannot be used with --ssh. Use -n alone.")
        request = {
            "version": version("opvet"),
            "folder": self._folder,
            "variables": _variables(),
            "sources": {self._moved(str(path)): _digest(path) for path in _sources(work)},
            "suite": self._moved(encoded(work)) if isinstance(work, Suite) else "",
        }
        group, pool = execnet.Group(), ThreadPoolExecutor()
        try:
            answers = pool.map(lambda host: self._ask(host, group, request), self._hosts)
            self._suites = dict(zip(self._hosts, answers, strict=True))
        finally:
            group.terminate(1)

    @contextmanager
    def running(self) -> Iterator[None]:
        with pytest.MonkeyPatch.context() as patch:
            # xdist would copy pytest into the user's folder, and refuse paths outside its copies.
            patch.setattr(xdist.workermanage.NodeManager, "_getrsyncdirs", lambda _: [])
            patch.setattr(
                xdist.workermanage,
                "make_reltoroot",
                lambda _, arguments: list(map(self._moved, arguments)),
            )
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.tx = [f"ssh={host}" for host in self._hosts * self._each]

    def pytest_xdist_setupnodes(self, specs: Sequence[execnet.XSpec]) -> None:
        for spec in specs:
            self._aim(spec, str(spec.ssh))
            spec.chdir, spec.env = self._folder, dict(_variables())

    def pytest_configure_node(self, node: Any) -> None:
        super().pytest_configure_node(node)
        node.workerinput[SUITE_KEY] = self._suites[node.gateway.spec.host]

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """xdist replaces a dead worker on the same machine, which may be gone."""
        super().pytest_testnodedown(node, error)
        if not error:
            return
        spec = node.gateway.spec
        for host in sorted(self._hosts, key=lambda host: host != spec.host):
            if not self._obstacle(host):
                self._aim(spec, host)
                return
            self._hosts.remove(host)
        raise pytest.UsageError(f"The connection to {spec.host} was lost, and no machine is left.")

    def _aim(self, spec: execnet.XSpec, host: str) -> execnet.XSpec:
        """Point a spec at a host through its attributes, since its text cannot hold every path."""
        vars(spec).update(host=host, ssh=" ".join([*_SSH_OPTIONS, host]))
        spec.python = shlex.quote(self._python)
        spec.ssh_config = self._config[-1] if self._config else None
        return spec

    def _obstacle(self, host: str) -> str:
        """Say why a host cannot be used, if it cannot. Plain ssh gives the clearest reason."""
        command = shlex.join([self._python, "-c", "import opvet"])
        try:
            tried = subprocess.run(
                ["ssh", *self._config, *_SSH_OPTIONS, host, command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except FileNotFoundError:
            return "ssh is not installed here."
        said = tried.stderr.strip().rpartition("\n")[2]
        if tried.returncode == _SSH_FAILED:
            return f"{said}\n  `ssh {host}` must work without a password."
        advice = (
            f"Install opvet for {self._python} there, or set python under [ssh] in {FILE_NAME}."
        )
        return f"{said}\n  {advice}" if tried.returncode else ""

    def _ask(self, host: str, group: execnet.Group, request: dict[str, Any]) -> str:
        if obstacle := self._obstacle(host):
            raise UsageError(f"Cannot use {host}: {obstacle}")
        try:
            channel = group.makegateway(self._aim(execnet.XSpec("ssh"), host)).remote_exec(_RELAY)
            channel.send(request)
            suite, refusal = channel.receive()
        except (execnet.RemoteError, execnet.HostNotFound, EOFError, OSError) as error:
            suite, refusal = "", str(error)
        if refusal:
            raise UsageError(f"Cannot use {host}: {refusal}")
        return str(suite)

    def _moved(self, text: str) -> str:
        """Replace the working folder's path by that of its remote copy."""
        here = rf"(?<![\w/.]){re.escape(str(Path.cwd()))}(?=[/\"]|$)"
        return re.sub(here, lambda _: self._folder, text)


def answer(**request: Any) -> tuple[str, str]:
    """On the other machine, return the prepared suite or the reason for refusing."""
    try:
        _require_same(request["version"], request["folder"], request["sources"])
        os.chdir(request["folder"])
        os.environ.update(request["variables"])
        if not request["suite"]:
            return "", ""
        suite = decoded(request["suite"])
        suite.prepare()
        return encoded(suite), ""
    except UsageError as error:
        return "", str(error)


def _require_same(release: str, folder: str, sources: dict[str, str]) -> None:
    if version("opvet") != release:
        raise UsageError(f"it has opvet {version('opvet')}, and this machine has {release}.")
    if not Path(folder).is_dir():
        raise UsageError(
            f"it has no folder {folder}. Copy this one there, or set folder under [ssh] in "
            f"{FILE_NAME}."
        )
    if stale := [path for path, digest in sources.items() if _digest(Path(path)) != digest]:
        more = f" and {len(stale) - 1} more" if stale[1:] else ""
        raise UsageError(
            f"{stale[0]}{more} would be missing or different there, so other code would be "
            "tested. Bring its copy up to date, with git or rsync."
        )


def _variables() -> dict[str, str]:
    chosen = (name for name in os.environ if name.startswith("OPVET_"))
    return {name: os.environ[name] for name in chosen if name not in _LOCAL_VARIABLES}


def _digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return ""


def _sources(work: Suite | PythonTests) -> set[Path]:
    """Find the source files under the working folder, and under each path of the command."""
    named = [each for _, each in leaves(work)]
    roots = {Path(each.partition("::")[0]).resolve() for each in named if isinstance(each, str)}
    existing = filter(os.path.exists, {Path.cwd(), *roots})
    walks = (files_under(root, SOURCES, lambda at: at.name in _GENERATED) for root in existing)
    return {file for walk in walks for file in walk}
