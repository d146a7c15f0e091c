"""Built-in plugins ship their profiles through the hook, and the wheel holds the files."""

from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

from pacsnode.plugins.discovery import discover
from pacsnode.plugins.profiles import shipped_profiles
from tests.support import REPOSITORY


def test_profiles_come_from_the_hook_and_the_wheel_holds_them(tmp_path):
    plugins = discover(["radfit", "radiomics"])
    profiles = shipped_profiles(plugins)
    assert profiles["radfit"]["inputs"]["lesion"]["max_count"] == 8
    assert profiles["radiomics"]["inputs"]["regions"]["max_count"] == 12

    (wheel,) = WheelBuilder(str(REPOSITORY)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as archive:
        for name, plugin in plugins.items():
            (path,) = plugin.profiles
            assert archive.read(f"pacsnode_{name}/{name}.toml") == path.read_bytes()


def test_an_analysis_without_a_file_gets_a_plain_profile():
    assert shipped_profiles(discover(["myocardium"])) == {"myocardium": {"plugin": "myocardium"}}
