"""A child leaves no file and no process behind, and its log and memory are limited."""

import ast
import os
import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from pacsnode.child_process import Interrupted, Limits, isolated
from pacsnode.problems import Failed
from tests.support import plugins
from tests.support.studies import ct_study
from tests.support.tools import VENV_BIN, wait_for

_LITTERS = """
import os, pathlib, subprocess, tempfile, time
folder = pathlib.Path(tempfile.mkdtemp())
(folder / "patient.nii").write_text("an image")
folder.chmod(0o500)
subprocess.run('echo an image > "$TMPDIR/patient.dcm"', shell=True, check=True)
pids = [os.getpid(), subprocess.Popen(["sleep", "600"]).pid]
pids.append(subprocess.Popen(["sleep", "600"], start_new_session=True, env={{}}).pid)
reader, writer = os.pipe()
if os.fork() == 0:  # a daemon: it has a session of its own, and its parent is gone
    os.setsid()
    if os.fork() == 0:
        os.write(writer, str(os.getpid()).encode())
        os.closerange(0, 1024)
        time.sleep(600)
    os._exit(0)
pids.append(int(os.read(reader, 20)))
assert sorted(path.name for path in folder.parent.rglob("pat*")) == ["patient.dcm", "patient.nii"]
report = pathlib.Path({report!r})
report.with_suffix(".new").write_text(repr((os.path.realpath(folder.parent), str(folder), pids)))
report.with_suffix(".new").rename(report)
"""
_HOLDS_THE_GIL = "import ctypes; ctypes.PyDLL(None).sleep(600)"


class Litter:
    """The files and processes that the code above makes."""

    def __init__(self, folder):
        self._report = folder / "report"
        self.code = _LITTERS.format(report=str(self._report))

    def wait(self):
        wait_for(self._report.exists, "the child to start its processes")
        scratch, by_link, self.pids = ast.literal_eval(self._report.read_text())
        self.scratch, self.tmpdir = Path(scratch), Path(by_link).parent
        return self

    def left(self):
        return [
            *filter(is_running, self.pids),
            *filter(os.path.lexists, (self.scratch, self.tmpdir)),
        ]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def janitor_of(pid):
    children = psutil.Process(pid).children()
    (janitor,) = (child for child in children if "cleanup.py" in " ".join(child.cmdline()))
    return janitor


def code(text):
    return partial(exec, dedent(text), {})


@pytest.fixture
def short_folder():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def litter(tmp_path):
    return Litter(tmp_path)


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("pass", None),
        ("1 / 0", "error"),
        ("os.abort()", "crashed"),
        (_HOLDS_THE_GIL, "time_limit"),
        ("os.kill(os.getpid(), 9)", "interrupted"),
    ],
)
def test_nothing_is_left_however_the_child_ends(tmp_path, litter, ending, outcome):
    (workspace := tmp_path / "workspace").mkdir()
    limits = Limits(seconds=3 if outcome == "time_limit" else 60)
    try:
        found = isolated(code(litter.code + ending), limits, tmp_path / "log", workspace=workspace)
    except Failed as failure:
        found = failure.reason.code
    except Interrupted:
        found = "interrupted"
    assert found == outcome
    assert set(litter.wait().left()) <= {litter.pids[0]}  # the kernel may still be freeing it
    wait_for(lambda: not litter.left(), litter.left, 5)
    assert litter.scratch.parent == workspace


def test_the_end_of_one_child_spares_the_processes_of_another(litter):
    def run_another_then_stop():
        litter.wait()
        isolated(os.getpid, Limits())
        assert litter.left() == [*litter.pids, litter.scratch, litter.tmpdir]
        return True

    with pytest.raises(Interrupted):
        isolated(code(litter.code + "time.sleep(600)"), Limits(), None, run_another_then_stop)
    wait_for(lambda: not litter.left(), litter.left, 5)


def test_children_that_have_ended_hold_no_file_descriptors(tmp_path):
    def open_after(count):
        for _ in range(count):
            isolated(os.getpid, Limits(), tmp_path / "log")
        return psutil.Process().num_fds()

    assert open_after(1) + 10 > open_after(30)


def test_nothing_is_left_when_the_node_is_killed(tmp_path, node, litter):
    plugins.install(tmp_path, node.env, "untidy", litter.code + _HOLDS_THE_GIL)
    node.configure("[profiles.untidy]").start()
    janitor_of(node.process.pid).kill()  # the node must replace it
    node.send(*ct_study().save(tmp_path / "study"))
    litter.wait()
    with node.store() as store:
        assert litter.scratch.is_relative_to(store.executor_folders()[node.name])
    node.kill()
    wait_for(lambda: not litter.left(), litter.left, 10)


@pytest.mark.parametrize("janitor_dies_too", [False, True])
def test_nothing_is_left_when_analyze_is_killed(tmp_path, short_folder, litter, janitor_dies_too):
    env = os.environ | {"TMPDIR": str(short_folder)}
    ending = "time.sleep(600)" if janitor_dies_too else _HOLDS_THE_GIL
    plugins.install(tmp_path, env, "untidy", litter.code + ending)
    with zipfile.ZipFile(tmp_path / "study.zip", "w") as archive:
        for path in ct_study().save(tmp_path / "study"):
            archive.write(path, path.name)
    command = [VENV_BIN / "pacsnode", "analyze", "study.zip", "--profile=untidy", "--out=out"]
    with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True) as analyze:
        try:
            litter.wait()
            assert len(list(short_folder.glob("pacsnode-*"))) == 3  # images, findings, scratch
            if janitor_dies_too:
                janitor_of(analyze.pid).kill()
        finally:
            os.killpg(analyze.pid, 9)
    wait_for(lambda: not litter.left(), litter.left, 10)
    if not janitor_dies_too:
        wait_for(lambda: not list(short_folder.glob("pacsnode-*")), "the unpacked images to go", 10)


def test_multiprocessing_works_in_a_workspace_with_a_long_path(tmp_path):
    (workspace := tmp_path / ("long" * 40)).mkdir()
    uses_sockets = """
        import multiprocessing, os
        with multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
            assert manager.address.startswith(os.environ["TMPDIR"])
            assert pool.map(abs, manager.list([-1, -2])) == [1, 2]
        print(os.path.realpath(os.environ["TMPDIR"]))
    """
    isolated(code(uses_sockets), Limits(), tmp_path / "log", workspace=workspace)
    assert Path((tmp_path / "log").read_text().strip()).parent == workspace
    assert not any(workspace.iterdir())


@pytest.mark.parametrize("size", [0, 700_000, 2**20 - 11, 2**20 - 10, 50_000_000])
def test_the_log_keeps_its_start_and_its_end(tmp_path, size):
    chatters = f"""
        import os, subprocess
        print("first")
        subprocess.run("seq 9999999 | head -c {size} >&2", shell=True)
        print("last")
        os._exit(3)
    """
    with pytest.raises(Failed):
        isolated(code(chatters), Limits(), log := tmp_path / "log")
    numbers = subprocess.check_output(f"seq 9999999 | head -c {size}", shell=True)
    whole, half = b"first\n" + numbers + b"last\n", 2**19
    gap = f"\n[{len(whole) - 2**20:,} bytes of output are left out here.]\n".encode()
    assert log.read_bytes() == (whole[:half] + gap + whole[-half:] if whole[2**20 :] else whole)
    assert log.stat().st_mode & 0o777 == 0o600


def test_a_log_on_a_full_disk_does_not_stop_the_child():
    assert isolated(partial(os.system, "seq 500000"), Limits(seconds=30), Path("/dev/full")) == 0


def test_memory_that_processes_share_counts_once():
    shares = """
        import os, time
        kept = b"x" * 200_000_000
        for _ in range(5):
            if os.fork() == 0:
                time.sleep(600)
        time.sleep(1)
        assert len(kept) == 200_000_000
    """
    isolated(code(shares), Limits(memory_mb=600))  # the resident sizes add up to over 1,200 MB


def test_the_memory_of_a_daemon_counts():
    hoard = "import time; kept = b'x' * 600_000_000; time.sleep(600)"
    starts = f"""
        import subprocess, time
        subprocess.run(["setsid", "--fork", {sys.executable!r}, "-c", {hoard!r}])
        time.sleep(600)
    """
    with pytest.raises(Failed) as failure:
        isolated(code(starts), Limits(seconds=60, memory_mb=500))
    assert failure.value.reason.code == "memory_limit"
