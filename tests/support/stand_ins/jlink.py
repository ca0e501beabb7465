import os
import shutil
import sys
from pathlib import Path

FAULT, BOARD = os.environ.get("STAND_IN_FAULT"), Path(os.environ["BOARD_DIR"])
flags = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
script = Path(flags["-CommandFile"]).read_text().splitlines()
(BOARD / "jlink.txt").write_text(f"{flags['-device']} {flags['-if']} {flags.get('-USB')}: {'; '.join(script)}")
for line in script:
    if line == "ExitOnError 1":
        print("J-Link Commander will now exit on Error")
    elif line == "Connect":
        print(
            "Connecting to J-Link via USB..." + ("FAILED: Cannot connect to J-Link." if FAULT == "no probe" else "O.K.")
        )
        if FAULT == "no probe":
            sys.exit(1)
    elif line.startswith("LoadFile") and FAULT == "verify":
        print("****** Error: Verification failed")
    elif line.startswith("LoadFile"):
        file, address = line.split()[1].split(",")
        Path(shutil.copy(file, BOARD / "partial")).replace(BOARD / address)
        print(f"Downloading file [{file}]...\nO.K.")
print("Script processing completed.")
