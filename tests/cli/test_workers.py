"""Several workers, here and over SSH."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from commands import OPVET, call, is_gone, results, toy, wait_until, write

from opvet.process.cores import usable_cores

IDS = ["c::pass", "c::fail", "a::skip", "a::pass", "a::pass", "b::doubt", "d::pass"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")


def statuses():
    return {case["id"]: case["status"] for case in results("r.json")}


def pids(prefix):
    return {int(path.suffix[1:]) for path in Path().glob(f"{prefix}.*")}


def stop(command, waiting, number, send=os.kill):
    process = subprocess.Popen([*command, "--json", "r.json"], start_new_session=True)
    wait_until(lambda: len(pids("waiting")) == waiting or process.poll() is not None)
    send(process.pid, number)
    code = process.wait(60)
    wait_until(lambda: all(map(is_gone, pids("waiting"))))
    return code


def test_workers_give_the_serial_runs_results_in_its_order():
    assert call(*toy(), *IDS, "--json", "serial.json").returncode == 1
    assert call(*toy(), *IDS, "--json", "r.json", "-n", "2").returncode == 1
    assert results("r.json") == results("serial.json")
    assert len(results("r.json")) == len(IDS)


@pytest.mark.parametrize(("variables", "processes"), [({}, 1), ({"ALONE": "1"}, 2)])
def test_a_group_is_split_only_if_its_cases_stand_alone(variables, processes, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    call(*toy(), "a::process1", "a::process2", "-n2", "--json=r.json", env=os.environ | variables)
    assert len({case["details"]["process"] for case in results("r.json")}) == processes
    assert results("r.json")[0]["details"]["threads"] == str(max(1, usable_cores() // 2))


def test_a_killed_worker_loses_no_other_case():
    ids = ["a::pass1", "a::kill", "a::pass2", "b::pass", "c::kill"]
    assert call(*toy(), *ids, "-n", "2", "--json", "r.json").returncode == 1
    found = [(case["id"], [it["kind"] for it in case["findings"]]) for case in results("r.json")]
    assert found == [(id, ["crash"] * ("kill" in id)) for id in ids]


def test_a_message_that_is_not_text_costs_no_worker():
    call(*toy(), "a::garble", "a::pass", "-n", "2", "--json", "r.json")
    assert statuses() == {"a::garble": "failed", "a::pass": "passed"}


def test_workers_that_cannot_start_are_not_replaced_for_ever():
    done = call(*toy(), "collect::kill", "-n", "2")
    assert done.returncode == 2
    assert "Workers keep dying" in done.stderr


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)]
)
def test_stopping_leaves_a_partial_report_and_no_process(number, send):
    ids = ["a::pass", "a::wait", "a::pass2", "b::fail", "b::wait", "b::pass"]
    assert stop([*toy(), *ids, "-n", "2", "--html", "r.html"], 2, number, send) == 130
    assert statuses() == {"a::pass": "passed", "b::fail": "failed"}
    assert json.loads(Path("r.json").read_text())["complete"] is False
    assert "cut short" in Path("r.html").read_text()
    assert pids("closed") == pids("waiting")


def test_forks_of_workers_end_even_if_the_command_is_killed():
    for name in "ab":
        write(f"test_{name}.py", "import toy_suite\ndef test_waits(): toy_suite.wait()")
    toy()
    assert stop([*OPVET, "run", ".", "-n", "2"], 2, signal.SIGKILL) == -signal.SIGKILL


def test_stopping_a_build_leaves_a_report_that_no_merge_takes_for_a_pass():
    assert stop([*toy(), "prepare::wait"], 1, signal.SIGINT) == 130
    assert statuses() == {}
    assert call(*OPVET, "merge", "r.json").returncode == 1


@pytest.fixture(scope="module")
def ssh_config(tmp_path_factory):
    """Machines `one` and `two`, both an sshd on loopback; `off`, whose key it refuses."""
    sshd = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")
    if not (sshd and shutil.which("ssh")):
        pytest.skip("OpenSSH's server is not installed")
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    home = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {home}/host
        AuthorizedKeysFile {home}/user.pub
        AuthenticationMethods publickey
        PidFile {home}/pid
        StrictModes no
        AcceptEnv MACHINE
        SetEnv HOME={home}
    """
    client = f"""
        Host one
          SetEnv MACHINE=one
        Host one two
          IdentityFile {home}/user
          SetEnv MACHINE=two
        Host *
          HostName 127.0.0.1
          Port {port}
          User {getpass.getuser()}
          IdentitiesOnly yes
          IdentityAgent none
          IdentityFile {home}/host
          KexAlgorithms curve25519-sha256
          UserKnownHostsFile {home}/known
    """
    write(home / "known", f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    process = subprocess.Popen([sshd, "-D", "-f", write(home / "sshd_config", server)])
    wait_until(lambda: (home / "pid").exists() or process.poll() is not None)
    yield write(home / "config", client)
    process.terminate()
    process.wait()


@pytest.fixture
def machines(ssh_config):
    def set_up(**settings):
        lines = [f"{key} = '{value}'" for key, value in {"config": ssh_config, **settings}.items()]
        write("opvet.toml", "\n".join(["[ssh]", *lines]))
        return ["--ssh", "one", "--ssh", "two"]

    return set_up


def test_python_files_give_the_same_results_over_ssh(machines):
    write("tests/test_a.py", "def test_a(): assert 1 == 2\ndef test_b(): pass")
    write("tests/test_b.py", "import os\ndef test_c(): assert os.environ['OPVET_DEVICE'] == 'cpu'")
    command = [*OPVET, "run", "tests", "--device", "cpu", "--json"]
    assert call(*command, "serial.json").returncode == 1
    assert call(*command, "r.json", *machines(), "--junit", "r.xml").returncode == 1
    assert results("r.json") == results("serial.json")
    assert 'tests="3"' in Path("r.xml").read_text()
    left = {path.name for path in Path().iterdir()} - {"__pycache__", ".pytest_cache"}
    assert left == {"tests", "opvet.toml", "serial.json", "r.json", "r.xml"}


def test_a_suite_is_prepared_in_the_remote_copy_unless_that_is_stale(machines, tmp_path):
    copy = tmp_path / "copy"
    command = [*toy(), "a::where", "--json", "r.json", *machines(folder=copy)[:2]]
    assert f"no folder {copy}" in call(*command).stderr
    shutil.copytree(".", copy)
    assert call(*command).returncode == 0
    assert results("r.json")[0]["details"] == {"folder": str(copy), "remote": True}
    write("kernels/add.h", "// edited")
    done = call(*command)
    assert done.returncode == 2
    assert "kernels/add.h would be missing or different" in done.stderr


def test_a_lost_machine_costs_one_case(machines):
    python = f"""\
        #!/bin/sh
        [ "$(cat '{Path.cwd()}/unplugged' 2>/dev/null)" = "$MACHINE" ] && exit 255
        exec '{sys.executable}' "$@"
    """
    Path(write("python", python)).chmod(0o755)
    options = machines(python=Path("python").resolve())
    ids = ["a::unplug", "a::pass", "b::pass"]
    assert call(*toy(), *ids, "--json", "r.json", *options).returncode == 1
    assert statuses() == {"a::unplug": "failed", "a::pass": "passed", "b::pass": "passed"}


def test_ctrl_c_reaches_remote_workers(machines):
    command = [*toy(), "a::pass", "a::wait", *machines()[:2]]
    assert stop(command, 1, signal.SIGINT, os.killpg) == 130
    assert statuses() == {"a::pass": "passed"}
    assert pids("closed") == pids("waiting")


@pytest.mark.parametrize(
    ("host", "settings", "words"),
    [
        ("off", {}, "`ssh off` must work without a password"),
        ("one", {"python": "/no/python"}, "Install opvet for /no/python there"),
        ("-oProxyCommand=true", {}, "--ssh takes HOST"),
    ],
)
def test_a_machine_that_cannot_be_used_is_named(machines, host, settings, words):
    machines(**settings)
    done = call(*toy(), "a::pass", f"--ssh={host}")
    assert done.returncode == 2
    assert words in done.stderr
