"""A small assembler's assistant. Templates write plain instructions on named values and byte offsets; it steps the
pointers, assigns the registers, and orders each block so that the core's three vector pipes overlap."""

from toolgen.asm.code import Code, Pointer
from toolgen.asm.registers import OutOfRegisters
from toolgen.asm.routine import Routine

__all__ = ["Code", "OutOfRegisters", "Pointer", "Routine"]
