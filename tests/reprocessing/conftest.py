import pytest

from pacsnode.config import Config
from pacsnode.plugins.discovery import discover
from pacsnode.plugins.profiles import resolve_profiles
from tests.reprocessing.rig import Rig
from tests.support import plugins

BREAKS_ON_REQUEST = """
if pathlib.Path(__file__).with_name("broken").exists():
    raise RuntimeError("broken")
"""


@pytest.fixture(scope="session")
def gauge(tmp_path_factory):
    """A test plugin's profile, and the folder that the plugin is installed in."""
    folder = tmp_path_factory.mktemp("gauge")
    plugins.install(folder, {}, "gauge", BREAKS_ON_REQUEST)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        profiles = resolve_profiles(Config(profiles={"gauge": {}}), discover(["gauge"]))
    return profiles["gauge"], folder / "site"


@pytest.fixture
def rig(tmp_path, gauge, monkeypatch):
    monkeypatch.syspath_prepend(gauge[1])
    node = Rig(tmp_path / "rig", gauge[0])
    node.breakage = gauge[1] / "broken"
    with node.store:
        yield node
    node.breakage.unlink(missing_ok=True)
