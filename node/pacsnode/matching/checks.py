"""Whether the inputs that were found make a run, and what to say if they do not."""

from collections.abc import Mapping

from pacsnode.imaging.stack import Stack
from pacsnode.matching import placing
from pacsnode.matching.job import Binding
from pacsnode.matching.offer import Offer
from pacsnode.problems import Needs, Refused
from pacsnode.sdk.inputs import DrawnInput, MatrixInput, RegionInput, StackInput


def check_distinct(offer: Offer, stacks: Mapping[str, Stack]) -> None:
    """A person's choice can put the rest scan in the place of the stress scan."""
    marked = {name: each for name, each in stacks.items() if offer.stack_input(name).condition}
    if len({offer.stack_input(name).condition for name in marked}) > len(set(marked.values())):
        message = f"One series is taken for both {' and '.join(marked)}."
        raise Needs("one_series_twice", message, "Name each with --use.")


def check_complete(offer: Offer, binding: Binding) -> None:
    inputs, lacking, hints = offer.profile.inputs, [], []
    for name, spec in inputs.items():
        others = [other for other, each in inputs.items() if each.instead_of == name]
        if spec.optional or spec.instead_of or any(each in binding for each in (name, *others)):
            continue
        if isinstance(spec, MatrixInput) or name in offer.replaced():
            lacking.append(f"the matrix {offer.replaced().get(name, name)}")
        elif isinstance(spec, StackInput):
            lacking.append(f"a {placing.describe(spec)}")
            hints += offer.near_misses(name)
        elif isinstance(spec, DrawnInput):
            kind = "region" if isinstance(spec, RegionInput) else "landmark"
            named = "" if spec.labels == ("*",) else f" named {' or '.join(spec.labels)}"
            lacking.append(f"a {kind}{named} ({' or '.join([name, *others])})")
        else:
            lacking.append(f"the clinical value {name}")
    if lacking:
        raise Needs(
            "missing_input",
            " ".join([f"It waits for {' and '.join(lacking)}.", *hints]),
            "Send or import what is missing.",
        )
    for name, rows in binding.matrices.items():  # it may have been imported for another profile
        spec, shape = inputs[name], (len(rows), len(rows[0]))
        if isinstance(spec, MatrixInput) and shape not in spec.shapes:
            raise Refused("bad_matrix", f"The matrix {name} is {shape[0]} × {shape[1]}.")
