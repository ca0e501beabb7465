"""Where the portable kernels' C lies."""

from pathlib import Path

C = Path(__file__).with_name("c")
