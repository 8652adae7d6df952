"""A part of the report: plain text, tables of text, and figures drawn as SVG."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

#: Text stays text, which keeps files small and editable. The salt makes a rebuild the same bytes.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "xconnectome", "savefig.dpi": 150}


class Paragraph(NamedTuple):
    text: str
    warning: bool = False


class Table(NamedTuple):
    caption: str
    columns: list[str]
    rows: list[list[str]]
    folded: bool


class Picture(NamedTuple):
    name: str  # of its file, without the suffix
    title: str
    caption: str
    svg: bytes


@dataclass
class Section:
    """Nothing here is HTML: the template escapes all of it."""

    title: str
    #: What the top of the report says of this section.
    findings: list[Paragraph] = field(default_factory=list)
    items: list[Paragraph | Table | Picture] = field(default_factory=list)

    def finding(self, text: str, warning: bool = False) -> None:
        self.findings.append(Paragraph(text, warning))

    def text(self, text: str, warning: bool = False) -> None:
        self.items.append(Paragraph(text, warning))

    def table(self, caption: str, frame: pd.DataFrame, folded: bool = False) -> None:
        """Add `frame` without its index, if it has rows. A `folded` table opens on a click."""
        if len(frame):
            rows = frame.astype(object).fillna("").map(str).to_numpy().tolist()
            self.items.append(Table(caption, list(frame.columns), rows, folded))

    def figure(self, name: str, title: str, caption: str, draw: Callable[[], Any]) -> None:
        """Add the figure, or the figure of the axes, that `draw` returns."""
        import matplotlib.pyplot as plt

        with plt.style.context(["default", _STYLE]), plt.ioff(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's fonts draw it
            figure, file = draw().figure, io.BytesIO()
            try:
                figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
            finally:
                plt.close(figure)
        self.items.append(Picture(name, title, caption, file.getvalue()))


def counted(count: int, noun: str) -> str:
    """As in ``1 subject`` and ``1,003 subjects``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
