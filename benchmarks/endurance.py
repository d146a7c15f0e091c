"""Whether a node's memory, file handles and threads stay flat over 1,000 studies.

Each study is received, matched and run. Drawing a result costs more than all the rest, so only one
in ten has one, which goes to Orthanc; the plugin refuses the others. An argument sets the count.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from pacsnode.store import lookup
from tests.faults.scanner import Scanner
from tests.support import plugins
from tests.support.peers import Orthanc
from tests.support.processes import NodeProcess
from tests.support.tools import wait_for

SAMPLES = 10
WARM_SAMPLE = 1  # by the second, caches and pools have filled
MOST_GROWTH = 0.05
SPARE_HANDLES = 10  # database connections and threads come and go
ONE_IN_TEN = """
    if case.primary.read().min() % 10:
        raise sdk.Refused("not_this_one", "Only every tenth study gets a result.")
"""


@dataclass(frozen=True)
class Usage:
    """Of the node and its fork server together, at rest."""

    memory_mb: float
    handles: int
    threads: int

    @classmethod
    def of(cls, node):
        parent = psutil.Process(node.process.pid)
        family = [parent, *parent.children(recursive=True)]
        return cls(
            sum(each.memory_info().rss for each in family) / 2**20,
            sum(each.num_fds() for each in family),
            sum(each.num_threads() for each in family),
        )


def usages(folder, studies):
    node, pacs, scanner = NodeProcess(folder / "node"), Orthanc(folder / "pacs"), Scanner(folder, 2)
    plugins.install(node.folder, node.env, "quick", ONE_IN_TEN)
    try:
        pacs.start()
        node.configure('[profiles.quick]\nsend_to = ["pacs"]', quiet=2, pacs=pacs.port).start()
        with node.store() as store:
            for _ in range(SAMPLES):
                for _ in range(studies // SAMPLES):
                    scanner.scan(1)
                    assert scanner.send(node.port), node.log  # an association for each study
                wait_for(lambda: lookup.is_idle(store), "the runs", 900, pause_s=1)
                yield len(scanner.studies), Usage.of(node)
        ends = [run["status"] for run in node.runs() if run["status"] != "superseded"]
        assert len(ends) == len(scanner.studies)
        assert ends.count("complete") == len(scanner.studies[::10]) <= len(pacs.results("SR"))
        assert set(ends) == {"complete", "refused"}
    finally:
        node.kill()
        pacs.stop()


if __name__ == "__main__":
    samples = []
    with TemporaryDirectory() as scratch:
        for count, now in usages(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1000):
            figures = f"{now.memory_mb:.1f} MB, {now.handles} handles, {now.threads} threads"
            print(f"after {count} studies: {figures}", flush=True)
            samples.append(now)
    warm, last = samples[WARM_SAMPLE], samples[-1]
    growth, more_handles = last.memory_mb / warm.memory_mb - 1, last.handles - warm.handles
    print(f"memory after warming up: {growth:+.1%} (target under {MOST_GROWTH:.0%})")
    print(f"file handles after warming up: {more_handles:+} (target under {SPARE_HANDLES})")
    sys.exit(growth >= MOST_GROWTH or more_handles >= SPARE_HANDLES)
