"""A running node with a user of each role, as the console's tests share it."""

import io
import zipfile

import requests

from pacsnode.store import accounts
from tests.support.tools import wait_for

PASSWORD = "correct horse battery"
NAMES = {"sender": "The PACS", "viewer": "Vi Ewer", "reviewer": "Ada Ng", "administrator": "Root"}
PLUGIN = """
from pacsnode import sdk

def measure(case, parameters):
    value = case.primary.read().mean()
    return sdk.Findings([sdk.Measurement("mean", value, "1", "=1+1", shown="headline")])

def train(samples, settings):
    means = [each.measurements["=1+1"]["mean"] for each in samples]
    return sdk.Trained(values={}, used=samples, population=f"{len(samples)} patients",
                       validation={"AUC": "0.9"}, sections=[],
                       scores={"score": [2 * m for m in means]})

def score(case, findings, model):
    value = 2 * findings.measurements[0].value
    return findings + sdk.Findings([sdk.Measurement("score", value, "1", "global")])

@sdk.hookimpl
def pacsnode_analyses():
    return [sdk.Analysis(name="risk", version="1", title="Risk", measure=measure, train=train,
                         score=score, inputs={"image": sdk.StackInput(roles=["t2_weighted"])})]
"""


class Site:
    def __init__(self, node, pacs):
        self.node, self.pacs, self.url = node, pacs, f"http://127.0.0.1:{node.http_port}"
        self.tokens = {}
        with node.store() as store:
            for role, name in NAMES.items():
                accounts.add(store, accounts.Account(role, name, role), PASSWORD, "test")
                self.tokens[role] = accounts.new_token(store, role, "test")

    def client(self, role=None):
        http = requests.Session()
        http.trust_env = False
        if role:
            http.headers["Authorization"] = f"Bearer {self.tokens[role]}"
        return http

    def call(self, method, path, role="administrator", status=200, **options):
        with self.client(role) as http:
            response = http.request(method, self.url + path, allow_redirects=False, **options)
        assert status in (None, response.status_code), response.text
        return response

    def get(self, path, **options):
        return self.call("GET", path, **options).json()

    def post(self, path, **options):
        return self.call("POST", path, **options).json()

    def upload(self, phantom):
        """The study, once nothing of it is left to do."""
        done = self.post("/api/studies?name=study.zip", data=zipped(phantom))
        return self.settled(int(done["next"].rpartition("/")[2]))

    def settled(self, study_id):
        def study():
            found = self.get(f"/api/studies/{study_id}")
            runs = [run for run in found["runs"] if run["is_current"]]
            states = {each["state"] for run in runs for each in run["deliveries"]}
            states |= {run["status"] for run in runs}
            is_busy = states & {"queued", "running", "pending"} or not found["is_matched"]
            return not is_busy and found | {"runs": runs}

        return wait_for(study, lambda: self.node.log)


def zipped(phantom):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number, dataset in enumerate(phantom.instances):
            dataset.save_as(content := io.BytesIO(), enforce_file_format=True)
            archive.writestr(f"export/{number}", content.getvalue())
    return buffer.getvalue()


def changed(phantom, **values):
    for dataset in phantom.instances:
        dataset.update(values)
    return phantom
