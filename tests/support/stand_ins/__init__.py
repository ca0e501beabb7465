"""Programs that act as vendors' tools are documented to. STAND_IN_FAULT picks a failure; results go to BOARD_DIR."""

import sys
from pathlib import Path

_SCRIPTS = {"JLinkExe": "jlink", "pyocd": "pyocd", "FVP_Corstone_SSE-300_Ethos-U55": "fvp"}


def install(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        source = Path(__file__).with_name(f"{_SCRIPTS.get(name, 'setools')}.py").read_text()
        (folder / name).write_text(f"#!/bin/sh\n''':'\nexec \"{sys.executable}\" -S \"$0\" \"$@\"\n'''\n{source}")
        (folder / name).chmod(0o755)
    return folder


def install_setools(root, suffix=""):
    (root / "build/config").mkdir(parents=True)
    (root / "build/config/app-device-config.json").write_text("{}")
    return install(root, *(name + suffix for name in ("tools-config", "app-gen-toc", "app-write-mram")))
