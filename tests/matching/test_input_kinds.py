"""One class is enough to add a kind of input."""

import pytest

from pacsnode import sdk, testing
from pacsnode.matching.inputs.base import KINDS, InputKind
from pacsnode.sdk.inputs import Input
from tests.support.studies import ct_study


class HeaderInput(Input):
    keyword: str


@pytest.fixture
def header_kind():
    class HeaderKind(InputKind, declared_by=HeaderInput):
        def is_present(self, candidates):
            return bool(candidates.study.stacks[0].tags.text(self.spec.keyword))

        def bind(self, candidates, draft):
            if text := draft.stacks["ct"].tags.text(self.spec.keyword):
                draft.binding.clinical[self.name] = text

        @classmethod
        def open(cls, binding, files):
            return {}

        def as_missing(self):
            return f"images with a {self.spec.keyword}"

        def as_absent(self):
            return self.spec.keyword

        def add_options(self, options, overview, choices):
            pass

    yield
    del KINDS[HeaderInput]


def test_a_new_kind_is_bound_or_waited_for(tmp_path, header_kind):
    def analyze(keyword):
        analysis = sdk.Analysis(
            name="echo",
            version="1",
            title="Echo",
            inputs={"ct": sdk.StackInput(roles=["ct"]), "text": HeaderInput(keyword=keyword)},
            measure=lambda case, _: sdk.Findings(summary=[case.clinical["text"]]),
        )
        return testing.analyze(analysis, ct_study(), tmp_path / keyword)

    assert analyze("PatientBirthDate")[0].findings.summary == ["19640301"]
    with pytest.raises(sdk.Needs, match="It waits for images with a StationName"):
        analyze("StationName")
