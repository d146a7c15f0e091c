"""Spelling out the characters that a font lacks. As boxes they would all look alike."""

from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryFormatter
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.table import Cell
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, FuncFormatter


def spelt_out(text: str, font: FontProperties) -> str:
    """Give the text with a code point in place of each character that the font lacks."""
    if text.isascii():
        return text
    has = get_font(findfont(font)).get_char_index
    return "".join(c if c.isascii() or has(ord(c)) else f"[U+{ord(c):04X}]" for c in text)


def spell_out(artist: Artist) -> None:
    """Spell out the missing characters in all text of a figure, or of a part of one."""
    if isinstance(artist, Text):
        artist.set_text(spelt_out(artist.get_text(), artist.get_fontproperties()))
    elif isinstance(artist, Cell):
        spell_out(artist.get_text())
    elif isinstance(artist, Axis):
        spell_out(artist.label)
        _spell_out_ticks(artist)
    else:
        for child in artist.get_children():
            spell_out(child)


def _spell_out_ticks(axis: Axis) -> None:
    """Wrap the formatter of an axis, because tick labels are written anew when they are drawn."""
    label = axis.get_major_formatter()
    if isinstance(label, FixedFormatter | FuncFormatter | StrCategoryFormatter):
        font = axis.get_major_ticks(1)[0].label1.get_fontproperties()
        axis.set_major_formatter(FuncFormatter(lambda *tick: spelt_out(str(label(*tick)), font)))
