from itertools import count

import pytest

from tests.node.nodes import QuickNode
from tests.support.tools import free_port

_SEEDS = count(100)


@pytest.fixture
def node(tmp_path):
    """Configured, and not yet started."""
    process = QuickNode(tmp_path / "node")
    yield process
    process.kill()


@pytest.fixture(scope="module")
def module_node(tmp_path_factory):
    """The same, for the tests of a module to share."""
    process = QuickNode(tmp_path_factory.mktemp("shared") / "node")
    yield process
    process.kill()


@pytest.fixture(scope="module")
def _sending(module_node):
    module_node.pacs_port = free_port()
    profile = '[profiles.radiomics]\nsend_to = ["pacs"]'
    return module_node.configure(profile, quiet=1, pacs=module_node.pacs_port).start()


@pytest.fixture
def shared(_sending):
    """A running node that sends radiomics to whatever listens on its `pacs_port`."""
    return _sending.for_next_test()


@pytest.fixture
def seed():
    """For studies that no other test has sent to a shared node."""
    return next(_SEEDS)
