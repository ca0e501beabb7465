"""Find the line in the user's own code that a layer, or an exception, comes from."""

from __future__ import annotations

import os
import re
import site
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from toolgen.support import files
from toolgen.support.errors import ToolgenError

Place = tuple[str, int]
MAX_MESSAGE = 400

_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[2]))
)


def users_place(places: Iterable[Place]) -> Place | None:
    """The innermost place that lies in no library. They come outermost first."""
    own = [(file, line) for file, line in places if not file.startswith(("<", *_LIBRARIES))]
    return next((place for place in reversed(own) if "site-packages" not in Path(place[0]).parts), None)


def places_in(stack_trace: str) -> list[Place]:
    return [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', stack_trace)]


def describe(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip().split("\n\n")[0]
    text = " ".join(text.split())
    return f"{type(error).__name__}: {text[:MAX_MESSAGE]}".removesuffix(": ")


def where(error: BaseException, otherwise: str) -> str:
    frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    caught = next((i for i, (file, _) in enumerate(frames) if file != __file__), 0)
    place = users_place(frames[caught:])
    return shown(place) if place else otherwise


def shown(place: Place) -> str:
    return f"{files.shown(Path(place[0]))}:{place[1]}"


@contextmanager
def blaming(otherwise: str, what: str, advice: str = "") -> Iterator[None]:
    """Turn whatever the user's code raises into a message that points at its line."""
    try:
        yield
    except ToolgenError:
        raise
    except (Exception, SystemExit) as error:
        message = f"{where(error, otherwise)}: {what} raised {describe(error)}"
        if isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename or "/")):
            advice = (
                "A relative path starts at the SConstruct; for a file beside the source, use Path(__file__).parent."
            )
        raise ToolgenError(f"{message.rstrip('.')}. {advice}" if advice else message) from None
