import subprocess

import pytest

from toolgen.asm import Code, Pointer, Routine, UnknownInstruction, isa, m7


def scheduled(*lines, **options):
    code = Code(**options)
    for line in lines:
        code(line[0], when=line[1]) if isinstance(line, tuple) else code(line)
    return [line.split()[0] for line in Routine(code).text.splitlines()[1:-1]]


def test_a_store_waits_for_both_halves_of_a_long_sum():
    order = scheduled("vmlaldava.s16 r4, r5, q0, q1", "vmlaldava.s16 r4, r5, q2, q3", "str r5, [r0]")
    assert order == ["vmlaldava.s16", "vmlaldava.s16", "str"]


def test_an_independent_instruction_fills_a_stall():
    assert scheduled("vmlava.s8 r4, q0, q1", "vmlava.s8 r6, q2, q3", "str r5, [r0]", "str r7, [r1]")[1] == "str"


@pytest.mark.parametrize("lines", [
    ["ldr r2, [r0]", "adds r2, r2, r1", "adc r3, r3, #0"],
    ["ldr r2, [r0]", "ssub8 r3, r2, r1", "sel r4, r1, r5"],
    ["ldr r2, [r1]", "str r2, [r0]", "ldrb r3, [r0]"],
])  # fmt: skip
def test_flags_and_memory_keep_their_order(lines):
    assert scheduled(*lines, isa=isa.DSP) == [line.split()[0] for line in lines]


def test_a_conditional_instruction_follows_its_comparison():
    order = scheduled("ldr r2, [r0]", "cmp r2, #0", ("mov r3, #1", "lt"), isa=isa.DSP)
    assert order == ["ldr", "cmp", "it", "movlt"]


@pytest.mark.parametrize("line", ["vfoo.s8 q0, q1, q2", "vmlava.s8 q0, q1, q2", "add r0", "ldr r0, r1"])
def test_what_the_table_lacks_is_refused(line):
    with pytest.raises(UnknownInstruction, match=line.split()[0]):
        scheduled(line)


def test_a_core_without_helium_refuses_it():
    with pytest.raises(UnknownInstruction, match="Thumb-2"):
        scheduled("vadd.i32 q0, q1, q2", isa=isa.DSP)


def test_a_dsp_loop_assembles_for_the_cortex_m4(tmp_path):
    code, left, right = Code(isa=isa.DSP), Pointer("r0"), Pointer("r1")
    total = code.temporary(0)
    with code.loop(8, {left: 4, right: 4}):
        code(f"smlad {total}, {code.load('ldr', left)}, {code.load('ldr', right)}, {total}")
    code.store("str", total, Pointer("r2"))
    text = Routine(code).text
    assert "bne" in text and "le " not in text
    (tmp_path / "dot.s").write_text(f".syntax unified\n.thumb\n{text}\n")
    subprocess.run(["arm-none-eabi-as", "-mcpu=cortex-m4", "dot.s"], cwd=tmp_path, check=True)


def test_scalar_cores_get_offsets_and_one_step_a_loop():
    """Their loads overlap only if none of them moves its pointer."""
    code, source = Code(isa=isa.DSP), Pointer("r0")
    with code.stack_loop(10, {source: 8}):
        code.load("ldr", source, "r1")
        code.load("ldr", source + 4, "r2")
    code.load("ldr", source + 9000, "r1")
    routine = Routine(code)
    lines = [" ".join(line.split()) for line in routine.text.splitlines() if "r0" in line]
    assert lines == [
        "ldr r1, [r0]", "ldr r2, [r0, #4]", "add r0, r0, #8", "add r0, r0, #728", "add r0, r0, #8192", "ldr r1, [r0]",
    ]  # fmt: skip
    assert routine.cycles == 2 + 10 * (4 + 2 + 1 + 3) - 2 + 2 + 2  # the last branch is not taken


def paired(*lines):
    return m7.paired("\n".join([*lines, "pop {pc}"])).splitlines()[:-1]


def test_the_cortex_m7_gets_a_load_beside_a_product():
    products = ["smlad r4, r2, r3, r4", "smlad r5, r2, r6, r5", "smlad r7, r8, r3, r7"]
    assert paired(*products, "ldr r9, [r0]").index("ldr r9, [r0]") < 2


@pytest.mark.parametrize("lines", [
    ["mul r2, r2, r2", "str r2, [r0]", "ldr r3, [r1]"],  # the pointers may meet
    ["mul r2, r2, r2", "cmp r2, #0", "it lt", "movlt r3, #1", "mov r4, #2"],
    ["mul r2, r2, r2", "mul r3, r2, r5", "mov r5, #1"],
])  # fmt: skip
def test_pairing_keeps_what_depends_on_the_order(lines):
    assert paired(*lines) == lines
