"""The left ventricle on short-axis cine, AHA segments and bullseyes, for every cardiac plugin."""

from pacsnode.cardiac import aha, phantom
from pacsnode.cardiac.bullseyes import bullseye
from pacsnode.cardiac.inputs import INPUTS, ContourParameters
from pacsnode.cardiac.orientation import Orientation, to_apex
from pacsnode.cardiac.rings import Ring
from pacsnode.cardiac.ventricle import (
    CAVITY_COLOUR,
    DENSITY_G_ML,
    MASS,
    WALL_COLOUR,
    LeftVentricle,
    as_supplied,
    left_ventricle,
)

__all__ = [
    "CAVITY_COLOUR",
    "DENSITY_G_ML",
    "INPUTS",
    "MASS",
    "WALL_COLOUR",
    "ContourParameters",
    "LeftVentricle",
    "Orientation",
    "Ring",
    "aha",
    "as_supplied",
    "bullseye",
    "left_ventricle",
    "phantom",
    "to_apex",
]
