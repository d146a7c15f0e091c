import pytest

from pacsnode.config import load_config
from pacsnode.plugins.discovery import Plugin, discover
from pacsnode.plugins.profiles import resolve_profiles
from pacsnode.problems import UsageError


@pytest.fixture(scope="module")
def plugins() -> dict[str, Plugin]:
    return discover()


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "pacsnode.toml").write_bytes(text.encode(encoding))
    return load_config(tmp_path / "pacsnode.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[node]\nprot = 1", "node.prot is not a setting. Did you mean port?"),
        (
            "[node]\nport = 70000",
            "node.port is 70000, but it should be less than or equal to 65535",
        ),
        ('[node]\nae_title = "LONGER_THAN_SIXTEEN"', "node.ae_title is .* 1 to 16 ASCII"),
        ('[node]\nhost = "0.0.0.0"', "node.allowed_peers must list"),
        ('[node]\nallowed_peers = ["pacs"]', r"add a \[peers.pacs\] table"),
        ('[peers.pacs]\nhost = "localhost"', "peers.pacs.ae_title is missing"),
        ('[peers.a]\nae_title = "A"\nhots = "x"', "peers.a.hots .* Did you mean host?"),
        ("[node]\nquiet_seconds = 1,5", r"not valid TOML.*line 2"),
        ('[profiles.radiomics]\nsend_to = ["pacs"]', "profiles.radiomics.send_to names 'pacs'"),
        ('[profiles.radiomics]\nsend_to = "pacs"', "send_to should be a list"),
        ("[profiles.radiomix]", "profiles.radiomix .* Did you mean radiomics?"),
        (
            '[profiles.radiomics]\nreview = "yes"',
            "profiles.radiomics.review is 'yes', but .* or 'always'",
        ),
        (
            "[profiles.radiomics.inputs.region]",
            "inputs.region is not an input. Did you mean regions?",
        ),
        (
            "[profiles.radiomics.parameters.pet]\nbin_width = 0",
            "parameters.pet.bin_width is 0, but",
        ),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(tmp_path, plugins, text, message):
    with pytest.raises(UsageError, match=message):
        resolve_profiles(load(tmp_path, text), plugins)


def test_a_file_from_notepad_reads_as_a_clean_one(tmp_path):
    clean = load(tmp_path, '[node]\ninstitution = "Hôpital"\n')
    assert load(tmp_path, '[node]\r\ninstitution = "Hôpital"\r\n', "utf-8-sig") == clean
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load(tmp_path, "[node]", "utf-16")


def test_defaults_are_local(tmp_path):
    node = load(tmp_path, "").node
    assert (node.host, node.data_dir) == ("127.0.0.1", tmp_path / "data")


def test_a_second_profile_of_a_plugin_starts_from_the_shipped_one(tmp_path, plugins):
    text = '[profiles.liver]\nplugin = "radiomics"\ninputs.regions.labels = ["liver"]'
    regions = resolve_profiles(load(tmp_path, text), plugins)["liver"].inputs["regions"]
    assert regions.labels == ("liver",)
    assert "body" in regions.exclude
