"""Values that people type, in options and board files. A parser raises ValueError with what it expected."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any

Parser = Callable[[Any], Any]
_SIZE = re.compile(r"(0x[0-9a-f]+|\d+(?:\.\d+)?) ?(?:([km])i?b?|b|bytes)?", re.IGNORECASE)
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20}


def parse_size(value: object) -> int:
    """A size or an address: 4096, 0x1000, 4K or 1.5M, where K is 1,024."""
    match = _SIZE.fullmatch(str(value).strip().replace("_", ""))
    if not match or ("." in match[1] and not match[2]):
        raise ValueError("a whole number such as 4096, 0x1000, 4K or 1M")
    number = int(match[1], 16) if match[1].lower().startswith("0x") else float(match[1])
    if (size := number * _UNITS[match[2] and match[2].lower()]) > 1 << 32:
        raise ValueError("a number that fits 32 bits")
    return int(size)


def parse_range(value: object) -> range:
    start, plus, size = str(value).partition("+")
    if not plus:
        raise ValueError("ADDRESS+SIZE, such as 0x80000000+32K")
    return range(parse_size(start), parse_size(start) + parse_size(size))


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"another word. {suggest(value, choices)}")
        return value

    return parse


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about a word that is not among the known ones."""
    names = sorted(known)
    close = difflib.get_close_matches(str(word).lower(), names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names) or 'nothing'}."
