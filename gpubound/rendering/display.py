"""Render paragraphs, tables and the line of scores as text or HTML."""

import html
import re
import textwrap
from collections.abc import Sequence

from gpubound.rendering.score_line import ScoreLine
from gpubound.results.formatting import escape_control_characters

type Table = dict[str, list[str]]  # cells, by heading
type Block = str | Table | ScoreLine
_MAX_ROWS = 30
_WIDTH = 100  # of a terminal


def render_html(blocks: Sequence[Block], max_rows: int = _MAX_ROWS) -> str:
    def render_block(block: Block) -> str:
        if isinstance(block, str):
            return f"<p>{html.escape(escape_control_characters(block))}</p>"
        if isinstance(block, ScoreLine):
            return block.render_html()
        return _render_table(block, max_rows, is_html=True)

    return "".join(map(render_block, blocks))


def wrap_for_notebook(markup: str) -> str:
    """Disable MathJax, which would read text between two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def _render_text_block(block: Block) -> str:
    if isinstance(block, str):
        return _wrap_paragraph(escape_control_characters(block))
    return block.render_text() if isinstance(block, ScoreLine) else _render_table(block, _MAX_ROWS)


def _wrap_paragraph(text: str) -> str:
    """Wrap ``text``. In a long one each sentence starts a line, so that fewer phrases split."""
    sentences = re.split(r"(?<=\.) (?=[A-Z\d])", text) if len(text) > _WIDTH else [text]
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, sentences))


def _truncate_rows(table: Table, max_count: int) -> list[tuple[str, ...]]:
    rows = list(zip(*table.values(), strict=True))
    if (hidden := len(rows) - max_count) > 1:
        rows[max_count:] = [(f"and {hidden:,} more", *[""] * (len(table) - 1))]
    return [tuple(table), *rows]


def _render_table(table: Table, max_rows: int, *, is_html: bool = False) -> str:
    from tabulate import tabulate

    text: str = tabulate(
        _truncate_rows(table, max_rows),
        # In text the headings are an ordinary row, since tabulate would widen their columns.
        headers="firstrow" if is_html else (),
        tablefmt="html" if is_html else "plain",
        colalign=["left", *["right"] * (len(table) - 1)],
        disable_numparse=True,  # a cluster may be named "007"
        preserve_whitespace=True,
    )
    # tabulate gives left-aligned cells no style, and a notebook would align them to the right.
    return re.sub("<(t[dh])>", r'<\1 style="text-align: left">', text) if is_html else text


def render_text(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_render_text_block, blocks))
