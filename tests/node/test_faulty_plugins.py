"""A plugin harms only its own runs, and a stop harms none."""

import psutil
import pytest

from tests.support import plugins
from tests.support.studies import ct_study
from tests.support.tools import pacsnode, wait_for

_BLOCKS_ONCE = """
    mark = pathlib.Path({mark!r})
    if not mark.exists():
        mark.with_suffix(".new").write_text(str(os.getpid()))
        mark.with_suffix(".new").rename(mark)
        time.sleep(600)
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_kind_of_fault_fails_its_own_run_only(tmp_path, node):
    bodies = {
        "raises": "print(case.primary.tags['PatientID']); 1 / 0",
        "segfaults": "ctypes.string_at(0)",
        "exits": "os._exit(3)",
        "hangs": "time.sleep(600)",
        "hoards": "kept = b'x' * 900_000_000; time.sleep(600)",
        "misbehaves": "return {'mean': 1}",
        "refuses": "raise sdk.Refused('too_dark', 'It is too dark.')",
        "doubts": "checks.append(sdk.Check('fit', False, 'The fit is poor.'))",
    }
    for name, body in bodies.items():
        plugins.install(tmp_path, node.env, name, body)
    plugins.install(tmp_path, node.env, "unimportable", source="import no_such_module")
    plugins.install(tmp_path, node.env, "fatal", source="import ctypes; ctypes.string_at(0)")
    limits = {"hangs": "time_limit_seconds = 2", "hoards": "memory_limit_mb = 600"}
    names = [*bodies, "unimportable", "fatal", "radiomics"]
    node.configure(
        "\n".join(f"[profiles.{each}]\n{limits.get(each, '')}" for each in names)
    ).start()
    node.send(*ct_study().save(tmp_path / "study"))

    runs = {run["profile"]: run for run in node.settle()}
    assert {k: (run["status"], (run["reason"] or {}).get("code")) for k, run in runs.items()} == {
        "raises": ("failed", "error"),
        "segfaults": ("failed", "crashed"),
        "exits": ("failed", "crashed"),
        "hangs": ("failed", "time_limit"),
        "hoards": ("failed", "memory_limit"),
        "misbehaves": ("failed", "bad_findings"),
        "refuses": ("refused", "too_dark"),
        "doubts": ("held", "quality_check"),
        "unimportable": ("failed", "plugin_broken"),
        "fatal": ("failed", "plugin_broken"),
        "radiomics": ("complete", None),
    }
    assert "PHANTOM" not in node.log
    assert "no_such_module" in pacsnode("plugins", env=node.env).stdout

    assert node.stop() == 0
    plugins.install(tmp_path, node.env, "unimportable")
    plugins.install(tmp_path, node.env, "raises")
    node.command("retry", runs["raises"]["id"])
    latest = {run["profile"]: run["status"] for run in node.start().settle()}
    assert (latest["unimportable"], latest["raises"]) == ("complete", "complete")


@pytest.mark.parametrize("ending", ["sigterm to all", "sigkill", "child killed", "upgrade"])
def test_an_interrupted_run_is_carried_out_again(tmp_path, node, ending):
    mark = tmp_path / "started"
    plugins.install(tmp_path, node.env, "slow", _BLOCKS_ONCE.format(mark=str(mark)))
    node.configure("[profiles.slow]").start().send(*ct_study().save(tmp_path / "study"))
    wait_for(mark.exists, "the analysis to start")
    child = int(mark.read_text())

    if ending == "child killed":
        psutil.Process(child).kill()
    else:
        if ending == "sigterm to all":  # as systemd stops a service
            for each in psutil.Process(node.process.pid).children():
                each.terminate()
            assert node.stop() == 0
        node.kill()
        wait_for(lambda: is_gone(child), "the child to end with its parent", 10)
        if ending == "upgrade":
            plugins.install(tmp_path, node.env, "slow", version="2")
        node.start()
    expected = ["superseded", "complete"] if ending == "upgrade" else ["complete"]
    assert node.statuses() == expected


def test_a_run_that_is_always_killed_is_given_up(tmp_path, node):
    plugins.install(tmp_path, node.env, "doomed", "os.kill(os.getpid(), 9)")
    node.configure("[profiles.doomed]").start().send(*ct_study().save(tmp_path / "study"))
    (run,) = node.settle()
    assert (run["status"], run["reason"]["code"]) == ("failed", "interrupted")
