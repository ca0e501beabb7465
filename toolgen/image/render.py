"""Fill in the templates beside this file."""

from typing import Any

from toolgen.support.templating import templates_beside

_TEMPLATES = templates_beside(__file__)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)
