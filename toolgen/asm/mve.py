"""Helium's integer instructions."""

from toolgen.asm.opcode import PREDICATE, Opcode

_ELEMENT_BYTES = {"b": 1, "h": 2, "w": 4}

MVE = (
    *(
        Opcode(f"vldr{unit}", "=q mem", loads=True, step_unit=size, step_reach=127 * size)
        for unit, size in _ELEMENT_BYTES.items()
    ),
    *(
        Opcode(f"vstr{unit}", "q mem", stores=True, step_unit=size, step_reach=127 * size)
        for unit, size in _ELEMENT_BYTES.items()
    ),
    Opcode("vld40 vld41 vld42 vld43", "+list mem", loads=True),  # each fills a quarter of four vectors
    Opcode("vctp", "r", writes=(PREDICATE,)),
    Opcode("vmov.i", "=q #"),
    Opcode("vorr.i vbic.i", "+q #"),
    Opcode("vmov", "+lane +lane r r"),
    Opcode("vmov.32", "+lane r"),
    Opcode("vdup", "=q r"),
    Opcode("vidup", "=q +r #"),
    Opcode("vadd vsub vqadd vqsub", "=q q q|r"),
    Opcode("vand vbic vorr veor vmax vmin", "=q q q"),
    Opcode("vabs vqabs vneg vqneg vmvn vclz vmovlb vmovlt", "=q q"),
    Opcode("vshl vqshl", "=q q q|#"),
    Opcode("vshl vqshl", "+q r"),
    Opcode("vshr vqshlu", "=q q #"),
    Opcode("vsli vsri", "+q q #"),
    Opcode("vrshl", "=q q q"),
    Opcode("vrshl", "+q r"),
    Opcode("vrshr", "=q q #"),
    Opcode("vmovnb vmovnt vqmovnb vqmovnt", "+q q"),
    Opcode("vqrshrnb", "+q q #"),  # vqshrnb is left out, since binutils 2.40 encodes it as this one
    Opcode("vmaxv vminv", "+r q"),
    Opcode("vmul vqdmulh vqrdmulh", "=q q q|r"),
    Opcode("vmulh vrmulh vmullb vmullt", "=q q q"),
    Opcode("vmla vmlas vqdmlah vqrdmlah vqrdmlash", "+q q r"),
    Opcode("vmlav vmladavx", "=r q q"),
    Opcode("vmlava vmladavax", "+r q q"),
    Opcode("vmlaldav", "=r =r q q"),
    Opcode("vmlaldava", "+r +r q q"),
    Opcode("vaddv", "=r q"),
    Opcode("vaddva", "+r q"),
    Opcode("vaddlv", "=r =r q"),
    Opcode("vaddlva", "+r +r q"),
    Opcode("asrl lsll", "+r +r r|#"),
    Opcode("srshrl", "+r +r #"),
)
