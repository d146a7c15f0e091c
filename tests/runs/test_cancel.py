"""Dismissing runs that have no result."""

from dataclasses import replace

import pytest
from typer.testing import CliRunner

from pacsnode import sdk
from pacsnode.cli import app
from pacsnode.problems import UsageError
from pacsnode.service.node import follow_settings
from tests.support.studies import ct_study


def command(site, *words):
    words = [*map(str, words), "--config", str(site.folder / "pacsnode.toml")]
    return CliRunner().invoke(app, words, catch_exceptions=False).output


@pytest.fixture
def waiting(site):
    """Two studies, for each of which both profiles wait for a region."""
    site.set("second")
    inputs = {"ct": sdk.StackInput(roles=["ct"]), "regions": sdk.RegionInput(on="ct")}
    site.profiles.update({name: replace(p, inputs=inputs) for name, p in site.profiles.items()})
    return site.arrive(slice(-1)).work().receive(ct_study(1, with_region=False)).work()


def test_a_cancelled_run_stays_away_until_it_can_run(waiting):
    assert "Cancelled 2 runs: 1, 2." in command(waiting, "cancel", 1, 2)
    assert "Cancelled 0 runs." in command(waiting, "cancel", 1)
    assert waiting.arrive().work().statuses() == ["cancelled"] * 2 + ["waiting"] * 2
    assert waiting.draw(slices=3).work().statuses()[4:] == ["complete"] * 2


def test_many_are_cancelled_by_profile_or_state_and_retry_takes_one_up(waiting):
    command(waiting, "cancel", "--profile", "second")
    assert waiting.statuses() == ["waiting", "cancelled"] * 2
    command(waiting, "cancel", "--status", "waiting")
    command(waiting, "retry", 1)
    assert waiting.work().statuses() == ["cancelled"] * 4 + ["waiting"]


def test_a_queued_run_that_is_cancelled_never_starts(site):
    command(site.arrive().work("match"), "cancel", 1)
    assert site.work().statuses() == ["cancelled"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Say which runs"),
        ([3, "--profile", "gauge"], "Say which runs"),
        (["--profile", "secnod"], "No run is of a profile secnod"),
        ([3, 99], "no run 99"),
        ([3, 1], "Run 1 is complete"),
        (["--status", "held"], "reject it"),
    ],
)
def test_a_mistake_cancels_nothing(waiting, words, message):
    waiting.draw(slices=3).work()
    with pytest.raises(UsageError, match=message):
        command(waiting, "cancel", *words)
    assert "cancelled" not in waiting.statuses()


def test_waiting_runs_end_with_their_profile(waiting):
    del waiting.profiles["second"]
    follow_settings(waiting.context)
    assert waiting.statuses() == ["waiting", "cancelled"] * 2
