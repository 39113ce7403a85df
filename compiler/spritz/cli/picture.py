"""A schedule as an SVG picture: regions are nested boxes, and kernels are the bars inside them."""

from __future__ import annotations

from dataclasses import dataclass, field
from xml.sax.saxutils import escape

_ROW, _GAP, _INSET, _GLYPH, _LONGEST = 22, 4, 12, 7.3, 120
_FILLS = {"kernel": "#cfe3f5", "loop": "#fdf0d5", "parallel": "#fdf0d5", "if": "#e2f2df", "else": "#e2f2df"}
_FILLS |= {"barrier": "#f3c9c5", "check": "#ececec", "call": "#e6dcf3", "main": "#ffffff", "function": "#ffffff"}


@dataclass
class _Box:
    text: str
    indent: int
    children: list[_Box] = field(default_factory=list)

    @property
    def width(self) -> float:
        return max([len(self.text) * _GLYPH, *(child.width for child in self.children)]) + 2 * _INSET

    def draw(self, x: float, y: float, width: float, shapes: list[str]) -> float:
        """Returns where the box ends."""
        place, bottom = len(shapes), y + _ROW
        for child in self.children:
            bottom = child.draw(x + _INSET, bottom, width - 2 * _INSET, shapes) + _GAP
        fill = _FILLS.get(self.text.partition(" ")[0].rstrip(":"))
        frame = f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{bottom - y}" rx="4" fill="{fill}" stroke="#667"/>'
        caption = f'<text x="{x + _INSET}" y="{y + 15}">{escape(self.text)}</text>'
        shapes.insert(place, frame + caption if fill else caption)
        return bottom


def draw(schedule: str) -> str:
    """`schedule` is an executable's explanation, in which indentation is nesting."""
    path = [_Box("", -1)]
    for line in schedule.splitlines():
        text = "".join(filter(str.isprintable, line.strip()))
        box = _Box(text[:_LONGEST], len(line) - len(line.lstrip()))
        while path[-1].indent >= box.indent:
            path.pop()
        path[-1].children.append(box)
        path.append(box)
    shapes: list[str] = []
    width = path[0].width
    height = path[0].draw(0, _INSET - _ROW, width, shapes) + _INSET
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-family="monospace"'
    return "\n".join(
        [f'{head} font-size="12">', '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"]
    )
