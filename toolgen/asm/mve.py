"""Helium's integer instructions, with the Cortex-M55's pipes and latencies."""

from toolgen.asm.opcode import INTEGER, MEMORY, MULTIPLY, PREDICATE, Opcode

ALU, MULTIPLIER, BUS = ((INTEGER, 2),), ((MULTIPLY, 2),), ((MEMORY, 2),)
GATHER_LATENCY = 5
_ELEMENT_BYTES = {"b": 1, "h": 2, "w": 4}

MVE = (
    *(
        Opcode(f"vldr{unit}", "=q mem", BUS, loads=True, step_unit=size, step_reach=127 * size)
        for unit, size in _ELEMENT_BYTES.items()
    ),
    *(
        Opcode(f"vstr{unit}", "q mem", BUS, stores=True, step_unit=size, step_reach=127 * size)
        for unit, size in _ELEMENT_BYTES.items()
    ),
    Opcode("vctp", "r", writes=(PREDICATE,)),
    Opcode("vmov.i", "=q #", MULTIPLIER, 2),
    Opcode("vorr.i vbic.i", "+q #", ALU),
    Opcode("vmov", "+lane +lane r r", ((INTEGER, 1), (MULTIPLY, 1))),
    Opcode("vdup", "=q r", ALU),
    Opcode("vidup", "=q +r #", ALU),
    Opcode("vadd vsub vqadd vqsub", "=q q q|r", ALU),
    Opcode("vand vbic vorr veor vmax vmin", "=q q q", ALU),
    Opcode("vabs vqabs vneg vqneg vmvn vclz vmovlb vmovlt", "=q q", ALU),
    Opcode("vshl vqshl", "=q q q|#", ALU),
    Opcode("vshl vqshl", "+q r", ALU),
    Opcode("vshr", "=q q #", ALU),
    Opcode("vsli vsri", "+q q #", ALU),
    Opcode("vrshl", "=q q q", ALU, 2),
    Opcode("vrshl", "+q r", ALU, 2),
    Opcode("vrshr", "=q q #", ALU, 2),
    Opcode("vmovnb vmovnt vqmovnb vqmovnt", "+q q", ALU, 3),
    Opcode("vqrshrnb", "+q q #", ALU, 3),  # vqshrnb is left out, since binutils 2.40 encodes it as this one
    Opcode("vmaxv vminv", "+r q", ALU, 4),
    Opcode("vmul vqdmulh vqrdmulh", "=q q q|r", MULTIPLIER, 2),
    Opcode("vmulh vrmulh vmullb vmullt", "=q q q", MULTIPLIER, 2),
    Opcode("vmla vmlas vqdmlah vqrdmlah vqrdmlash", "+q q r", MULTIPLIER, 2),
    Opcode("vmlav", "=r q q", MULTIPLIER, 2),
    Opcode("vmlava", "+r q q", MULTIPLIER, 2),
    Opcode("vmlaldav", "=r =r q q", MULTIPLIER, 2),
    Opcode("vmlaldava", "+r +r q q", MULTIPLIER, 2),
    Opcode("vaddv", "=r q", MULTIPLIER, 2),
    Opcode("vaddva", "+r q", MULTIPLIER, 2),
    Opcode("vaddlv", "=r =r q", MULTIPLIER, 2),
    Opcode("vaddlva", "+r +r q", MULTIPLIER, 2),
    Opcode("asrl lsll", "+r +r r|#"),
    Opcode("srshrl", "+r +r #"),
)
