import os
import sys

if os.environ.get("STAND_IN_FAULT"):
    sys.exit("error while loading shared libraries: libpython3.9.so.1.0")
settings = dict(word.split("=") for word in sys.argv if word.startswith("mps3_board."))
assert settings["mps3_board.telnetterminal0.mode"] == "raw", "telnet would alter bytes"
assert settings["mps3_board.telnetterminal0.start_telnet"] == "0", "a terminal window would take the port"
port = settings["mps3_board.telnetterminal0.start_port"]
print(f"telnetterminal0: Listening for serial connection on port {port}", flush=True)
qemu = ["qemu-system-arm", "-M", "mps3-an547", "-display", "none", "-kernel", sys.argv[sys.argv.index("-a") + 1]]
os.execvp(qemu[0], [*qemu, "-serial", f"tcp:127.0.0.1:{port},server=on,wait=off,nodelay=on"])
