"""The page of polar maps, on scales that are the same for every patient."""

from matplotlib.figure import Figure

from pacsnode import sdk
from pacsnode.cardiac import aha, bullseye
from pacsnode.sdk import drawing
from pacsnode_mace import polar
from pacsnode_mace.report.quantities import Quantity

_COLOURS = "inferno"


def page(quantities: list[Quantity]) -> sdk.Page:
    """Draw a polar map of each quantity, beside its global and territorial means."""

    def paint(figure: Figure) -> None:
        for place, quantity in enumerate(quantities):
            left, bottom = place % 2 / 2, 0.5 - place // 2 / 2
            axes = figure.add_axes((left + 0.135, bottom, 0.315, 0.5))
            means = dict(enumerate(polar.by_segment(quantity.sectors).tolist(), start=1))
            scale = bullseye(axes, means, (0, quantity.highest), _COLOURS, sectors=quantity.sectors)
            bar = figure.add_axes((left + 0.455, bottom + 0.07, 0.01, 0.36))
            figure.colorbar(scale, bar, extend="max", ticks=range(int(quantity.highest) + 1))
            name, _, kind = quantity.title.partition(", ")
            unit = drawing.unit_name(quantity.unit)
            figure.text(left + 0.005, bottom + 0.45, name, size=22, weight="bold")
            colour = drawing.WARNING if kind == "uncorrected" else drawing.MUTED
            figure.text(left + 0.005, bottom + 0.418, kind, color=colour)
            figure.text(left + 0.005, bottom + 0.25, f"{quantity.sectors.mean():.2f}", size=36)
            figure.text(left + 0.005, bottom + 0.218, f"global {unit}", color=drawing.MUTED)
            for row, (territory, segments) in enumerate(aha.TERRITORIES.items()):
                height, mean = (
                    bottom + 0.15 - 0.036 * row,
                    polar.mean_over(quantity.sectors, segments),
                )
                figure.text(left + 0.005, height, territory, color=drawing.MUTED, size=18)
                figure.text(left + 0.045, height, f"{mean:.2f}", size=18)

    return sdk.Page.draw(
        "Polar maps of flow",
        paint,
        "Seen from the apex, on fixed scales, with the mean of each AHA segment. In each sector, "
        "reserve is stress ÷ rest and the radius is √(stress² + reserve²).",
    )
