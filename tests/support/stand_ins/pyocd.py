import argparse
import os
import shutil
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("command", choices=["load"])
parser.add_argument("file")
parser.add_argument("--no-wait", action="store_true")
for flag in ("--pack", "-t", "-O", "-u", "-a"):
    parser.add_argument(flag)
given = parser.parse_args()
if os.environ.get("STAND_IN_FAULT") == "no probe":
    time.sleep(0 if given.no_wait else 600)
    sys.exit("No connected debug probes\n0000327 E No target device available [load_cmd]")
if not given.pack:
    sys.exit(f"0000412 C Target type {given.t} not recognized. [__main__]")
shutil.copy(given.file, Path(os.environ["BOARD_DIR"], given.a))
