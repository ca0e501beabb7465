import json
import os
import shutil
import sys
import time
from pathlib import Path

FAULT, BOARD = os.environ.get("STAND_IN_FAULT"), Path(os.environ["BOARD_DIR"])
KEYS = {"binary", "version", "signed", "cpu_id", "mramAddress", "loadAddress", "flags"}
PACKAGE, CONFIGURATION = Path("build/AppTocPackage.bin"), Path("configuration")


def value(flag):
    return sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else None


def tools_config():
    CONFIGURATION.write_text(f"{value('-p')} {value('-r')}")


def app_gen_toc():
    if FAULT == "no cryptography":
        raise ModuleNotFoundError("No module named 'cryptography'")
    table = json.loads(Path(value("-f")).read_text())
    for name, entry in table.items():
        folder = "build/config" if name == "DEVICE" else "build/images"
        if set(entry) - KEYS or not Path(folder, entry["binary"]).exists():
            sys.exit(f"[ERROR] bad entry {name}")
    if FAULT != "no package":
        PACKAGE.write_text(json.dumps(table).ljust(6 << 20 if FAULT == "huge package" else 4096))
    print("Done!")


def app_write_mram():
    if not value("-c") or FAULT == "port prompt":
        print("Enter port name:", sys.stdin.read())
        return
    if CONFIGURATION.read_text() != f"E8 (AE822FA0E5597LS0) - 5.5 MRAM / 9.75 SRAM {'A0' if FAULT == 'A0' else 'A1'}":
        input("Connected target is not the default Revision. Do you want to set it as default? (y/n): ")
    if FAULT in ("Target did not respond", "openSerial failed"):
        sys.exit(FAULT)
    if FAULT == "hang":
        time.sleep(600)
    table = json.loads(PACKAGE.read_text())
    for entry in (entry for entry in table.values() if "mramAddress" in entry):
        image = Path("build/images", entry["binary"])
        if image.stat().st_size % 16 or int(entry["mramAddress"], 16) % 16:
            sys.exit("NOT multiple of 16")
        if FAULT == "lost block":
            print("\x1b[31m[ERROR] No response\x1b[0m")
        else:
            shutil.copy(image, BOARD / entry["mramAddress"])
    (BOARD / "atoc.json").write_text(json.dumps(table))
    print("Done")


globals()[Path(sys.argv[0]).stem.replace("-", "_")]()
