"""The throughput of two workers against that of one, each held to a core of its own.

The runs are queued first, and starting up is left out. The node and PostgreSQL share those cores
if the machine has no others. An argument sets how many runs of each worker are timed.
"""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from pacsnode.store.index.tables import Run
from tests.support.postgres import Postgres
from tests.support.processes import NodeProcess
from tests.support.studies import ct_study

PROFILES = 4  # on each study, so that there is little to receive and match
SPARE_RUNS = 16  # for the time that the second worker takes to start


def finished_at(store, worker, since=0):
    query = select(Run.finished_at).filter_by(worker=worker, status="complete")
    with store.reading() as session:
        return sorted(session.scalars(query.where(Run.finished_at > since)))


def wait_for(condition):
    """It looks seldom, so as to take little from the workers."""
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "the runs did not finish; are there too few?"
        time.sleep(0.5)


def runs_per_minute(store, names, count):
    wait_for(lambda: all(finished_at(store, name) for name in names))
    since = time.time()
    wait_for(lambda: all(len(finished_at(store, name, since)) > count for name in names))
    times = [finished_at(store, name, since) for name in names]
    return sum(60 * count / (each[count] - each[0]) for each in times)


def measure(folder, url, count, stack):
    profiles = "".join(f'[profiles.p{n}]\nplugin = "radiomics"\n' for n in range(PROFILES))
    cores = os.sched_getaffinity(0)

    def start(name, verb, capacity, on_cores):
        settings = f'data_dir = "../data"\ndatabase_url = "{url}"\nworkers = {capacity}'
        process = NodeProcess(folder / name).configure(profiles, settings=settings)
        stack.callback(process.kill)
        os.sched_setaffinity(0, on_cores)  # which the process and its children inherit
        process.start(verb)
        os.sched_setaffinity(0, cores)
        return process

    node = start("node", "serve", 0, cores)
    studies = (3 * (count + 2) + SPARE_RUNS) // PROFILES + 1
    for seed in range(studies):
        node.send(*ct_study(seed).save(folder / f"study-{seed}"))
    store = stack.enter_context(node.store())
    wait_for(lambda: len(node.runs()) >= studies * PROFILES)
    names = []
    for core in sorted(cores)[:2]:
        names.append(start(f"worker-{core}", "worker", 1, {core}).name)
        yield runs_per_minute(store, names, count)


if __name__ == "__main__":
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("This needs two cores.")
    with TemporaryDirectory() as scratch, Postgres() as server, ExitStack() as processes:
        timed = int(sys.argv[1]) if len(sys.argv) > 1 else 12
        one, two = measure(Path(scratch), server.new_database(), timed, processes)
    print(f"radiomics runs a minute: {one:.1f} with one worker, {two:.1f} with two")
    print(f"two workers against one: {two / one:.2f} times (target 1.7)")
