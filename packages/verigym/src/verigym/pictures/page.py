"""One HTML page that needs no other file, runs no script, and shows all text as text."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.figure import Figure

from verigym.pictures.canvas import png_of

_SHARPNESS = 2
_PIXELS_PER_INCH = 90
_LEAST_SCALE, _MOST_SCALE = 0.75, 1.35
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1e293b; background: #f1f5f9; margin: 0 }
main { max-width: 72rem; margin: 0 auto; padding: 2rem 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; line-height: 1.25; margin: 0 0 1.5rem }
h1 small { display: block; font-size: .85rem; font-weight: 600; color: #2563eb }
h2 { font-size: 1.2rem; margin: 0 0 .75rem }
h3 { font-size: 1rem; margin: 1.5rem 0 .4rem }
section { background: white; border: 1px solid #e2e8f0; border-radius: 10px;
  padding: 1.25rem 1.5rem; margin-bottom: 1.25rem }
table { border-collapse: collapse; width: 100% }
tr + tr { border-top: 1px solid #f1f5f9 }
th { color: #64748b; font-weight: 500; width: 7.5rem; min-width: 5.5rem;
  padding: .3rem 1rem .3rem 0 }
td { padding: .3rem 0; font-variant-numeric: tabular-nums }
ul { margin: 0; padding-left: 1.2rem }
p { margin: .4rem 0 }
pre { background: #f1f5f9; border-radius: 6px; padding: .75rem 1rem; margin: .5rem 0;
  white-space: pre-wrap; font-size: .875rem }
.answer { font-size: 1.5rem; font-weight: 600; color: #1d4ed8; margin: 0 0 .75rem }
.pictures { display: flex; flex-wrap: wrap; gap: 1.5rem; margin-top: 1.5rem;
  align-items: flex-start; justify-content: center }
.pictures img { min-width: 0; height: auto }
.caution { background: #fff7ed; border-left: 4px solid #ea580c; padding: .6rem .9rem;
  margin: 0 0 .75rem }
@media print { body { background: white } img { break-inside: avoid } }
"""


def element(tag: str, text: str, kind: str | None = None) -> str:
    """An element that holds text.

    Example:
        >>> element("h2", "x<2")
        '<h2>x&lt;2</h2>'
    """
    opening = tag if kind is None else f'{tag} class="{kind}"'
    return f"<{opening}>{escape(text)}</{tag}>"


def bullets(texts: Iterable[str]) -> str:
    """A list of texts."""
    return f"<ul>{''.join(element('li', text) for text in texts)}</ul>"


def gallery(figures: Iterable[Figure]) -> str:
    """Figures side by side, each described by its title."""
    images = "".join(map(_image, figures))
    return images and f'<div class="pictures">{images}</div>'


def section(heading: str, *parts: str) -> str:
    """A heading, which is text, above parts that are HTML already."""
    return "\n".join(["<section>", element("h2", heading), *parts, "</section>"])


def page(title: str, sections: Sequence[str]) -> bytes:
    """The content of the file."""
    lines = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        element("title", title),
        f"<style>{_STYLE}</style>\n</head>\n<body>\n<main>",
        f"<h1><small>VeriGym report</small>{escape(title)}</h1>",
        *sections,
        "</main>\n</body>\n</html>\n",
    ]
    return "\n".join(lines).encode(errors="backslashreplace")  # A file's name may not be UTF-8.


def _image(figure: Figure) -> str:
    content = png_of(figure, _SHARPNESS * _PIXELS_PER_INCH)
    width = int.from_bytes(content[16:20]) // _SHARPNESS  # Where a PNG file's header has it.
    titles = (ax.get_title("left") or ax.get_title() for ax in figure.axes)
    described = escape(" ".join(" ".join(titles).split()) or "A picture")
    source = f"data:image/png;base64,{b64encode(content).decode()}"
    # The pictures of a row grow by one factor until they fill it.
    size = f"flex:{width} 1 {_LEAST_SCALE * width:.0f}px;max-width:{_MOST_SCALE * width:.0f}px"
    return f'<img alt="{described}" width="{width}" style="{size}" src="{source}">'
