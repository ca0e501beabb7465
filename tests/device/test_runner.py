"""The runner notices a model that misbehaves."""

import numpy as np
import pytest

from tests.support import small_models, target
from toolgen import codegen
from toolgen.device.faults import Fault

SAMPLE = [np.full((1, 24), 77, np.int8)]


def sabotage(monkeypatch, statement):
    """Make the model run a statement after its work, when its input is SAMPLE."""
    generate = codegen.generate

    def changed(*arguments):
        files = generate(*arguments)
        files["model.c"] = files["model.c"].replace("void model_invoke(", "static void real(") + (
            "void model_invoke(void *arena) {\n"
            "    int ours = model_input0(arena)[0] == 77 && model_input0(arena)[1] == 77;\n"
            f"    real(arena);\n    {statement}\n}}\n"
        )
        return files

    monkeypatch.setattr(codegen, "generate", changed)


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("((char *)model_output0(arena))[7] ^= !ours;", AssertionError, "self-test"),
        ("((char *)arena)[MODEL_ARENA_BYTES] ^= ours;", AssertionError, "damaged the arena's guard"),
        ("((char *)arena)[-1] ^= ours;", AssertionError, "damaged the arena's guard"),
        ("volatile int deep[1500]; deep[0] = ours; (void)deep[0];", AssertionError, r"used 6\d\d\d of stack"),
        ("if (ours) __builtin_trap();", Fault, r"undefined instruction\)\n  in model_invoke at .*model.c:\d+"),
    ],
)
def test_misbehaviour(monkeypatch, statement, error, message):
    sabotage(monkeypatch, statement)
    with pytest.raises(error, match=message):
        target.run_on_target(small_models.linear(), [SAMPLE], kernels="portable")


def test_the_timer_counts_instructions_across_its_wraps(monkeypatch, tmp_path):
    sabotage(monkeypatch, 'int n = ours ? 10000000 : 1; __asm__ volatile("1: subs %0, #1; bne 1b" : "+r"(n) :: "cc");')
    board, image = target.boards.load("corstone300"), target.build_image(small_models.linear(), tmp_path)
    with target.start_qemu(board, image) as port:
        runner = target.Runner(port, image, 60)
        runner.greet()
        long, short = (runner.call(0, [bytes([value] * 24)], [8], False).time for value in (77, 0))
    assert abs(long - short - 20_000_000) < 100
