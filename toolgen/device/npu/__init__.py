"""An Ethos-U55 for QEMU, which has none. The firmware is the one that a board would get."""
