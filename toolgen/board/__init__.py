"""The facts about a board, read from its folder."""

from toolgen.board.facts import Board, Console, Cpu, Memory
from toolgen.board.load import bundled_boards, load

__all__ = ["Board", "Console", "Cpu", "Memory", "bundled_boards", "load"]
