"""The console's list and search with 100,000 studies in the index, as whole pages over HTTP."""

import statistics
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

from benchmarks._index import accession, fill, study_uid
from pacsnode.config import load_config
from pacsnode.console.server import serving
from pacsnode.runs.context import Context
from pacsnode.store import Store, accounts
from tests.support.tools import free_port

PAGES = {
    "the list": "/",
    "an accession number": f"/?q={accession(7)}",
    "a name": "/?q=phantom+1234",
    "nobody": "/?q=M%C3%BCller",
    "a UID": f"/?q={study_uid(7)}",
    "a day": "/?day=2001-01-01",
    **{f"state {each}": f"/?state={each}" for each in ("failed", "complete", "waiting", "no_run")},
    "a study": "/studies/7",
}

if __name__ == "__main__":
    with TemporaryDirectory() as scratch, requests.Session() as http:
        (path := Path(scratch, "pacsnode.toml")).write_text(f"[console]\nport = {free_port()}")
        config = load_config(path)
        with Store.of(config.node) as store:
            fill(store, 100_000)
            accounts.add(store, accounts.Account("vi", "Vi", "viewer"), None, "benchmark")
            http.trust_env = False
            http.headers["Authorization"] = f"Bearer {accounts.new_token(store, 'vi', 'benchmark')}"
            with serving(Context(config, store, {}, threading.Event())) as url:
                for what, page in PAGES.items():
                    times = []
                    for _ in range(5):
                        start = time.perf_counter()
                        http.get(url + page).raise_for_status()
                        times.append(time.perf_counter() - start)
                    print(f"{what}: {1000 * statistics.median(times):.0f} ms (target 300)")
