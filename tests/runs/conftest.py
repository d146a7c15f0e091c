import pytest

from tests.runs.site import Site, without_children


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    with site.store, without_children():
        yield site
