"""Jinja, set up alike for C, linker scripts and HTML."""

from pathlib import Path

import jinja2


def templates_beside(module: str, autoescape: bool = False) -> jinja2.Environment:
    """`module` is a `__file__`, with a folder `templates` next to it."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(module).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        autoescape=autoescape,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
