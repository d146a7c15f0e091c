"""What the faults befall: a node, perhaps a worker, a PACS and a scanner."""

from contextlib import contextmanager, suppress

import psutil

from tests.faults.scanner import Scanner
from tests.support import plugins
from tests.support.peers import Orthanc
from tests.support.processes import NodeProcess
from tests.support.tools import wait_for

PATIENCE_S = 300
_WAITS_AT_THE_GATE = """
    with open(__file__):  # by this the harness knows the child
        while pathlib.Path("../gate").exists():
            time.sleep(0.02)
"""
_PROFILE = """
[profiles.quick]
send_to = ["pacs"]

[peers.pacs]
ae_title = "ORTHANC"
host = "127.0.0.1"
port = {port}
timeout_seconds = 3
"""


class Site:
    def __init__(self, folder, database_url=None, disk=None):
        """With a database, a worker does the analyses. With a disk, the data directory is on it."""
        self.folder, self.disk = folder, disk
        self.pacs, self.scanner = Orthanc(folder / "pacs"), Scanner(folder)
        self._earlier_logs = ""
        self.data_dir = (disk.folder if disk else folder) / "data"
        shared = f'data_dir = "{self.data_dir}"\n'
        if database_url:
            shared += f'database_url = "{database_url}"\nworker_timeout_seconds = 10\n'
            self.node = self._process("node", f"{shared}workers = 0")
            self.analyst = self._process("worker", shared)
        else:
            self.node = self.analyst = self._process("node", shared)
        self.verbs = {self.analyst: "worker", self.node: "serve"}

    def _process(self, name, settings):
        process = NodeProcess(self.folder / name)
        plugins.install(process.folder, process.env, "quick", _WAITS_AT_THE_GATE)
        # With no floor, writes meet the full disk itself.
        profile = _PROFILE.format(port=self.pacs.port)
        return process.configure(profile, quiet=2, settings=settings, min_free_mb=0)

    @contextmanager
    def running(self):
        try:
            self.start_pacs()
            for process, verb in self.verbs.items():
                process.start(verb)
            yield self
        finally:
            for process in self.verbs:
                process.kill()
            self.pacs.stop()

    def start_pacs(self):
        self.pacs.start(MaximumPduLength=2**17)  # the default makes sending a page slow

    def restart(self, process):
        self._earlier_logs += process.log
        process.start(self.verbs[process])

    @property
    def log(self):
        return self._earlier_logs + "".join(process.log for process in self.verbs)

    def wait_for(self, condition, what, pause_s=0.2):
        return wait_for(condition, lambda: f"{what}\n{self.log[-8000:]}", PATIENCE_S, pause_s)

    def send_the_rest(self):
        self.wait_for(lambda: self.scanner.send(self.node.port), "the node to take every instance")

    def descendants(self, process):
        """Its fork server, and the children that match and analyse."""
        return psutil.Process(process.process.pid).children(recursive=True)

    @contextmanager
    def analysis_held(self):
        """The block's value is a child that has a run, and cannot finish it within the block."""
        (gate := self.folder / "gate").touch()
        try:
            self.send_the_rest()
            self.scanner.scan(1)
            self.send_the_rest()
            yield self.wait_for(self._analysis, "an analysis to start")
        finally:
            gate.unlink()

    def _analysis(self):
        for child in self.descendants(self.analyst):
            with suppress(psutil.NoSuchProcess):
                if any(each.path.endswith("/plugin_quick.py") for each in child.open_files()):
                    return child
        return None


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
