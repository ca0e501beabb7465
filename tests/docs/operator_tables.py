"""Write the tables of docs/operators.md from the front end's rules and the kernel sets."""

from collections import defaultdict

import toolgen.importers.torch.rules  # noqa: F401  registers them
from tests.support.project import ROOT
from toolgen.backends import sets
from toolgen.importers.torch.tracing import ANY_POINTWISE, RULES
from toolgen.ir import ops

PAGE, START = ROOT / "docs/operators.md", "## Rules\n"
KERNEL_SETS = {"Helium": sets.HELIUM, "CMSIS-NN": sets.CMSIS_NN, "Portable": sets.PORTABLE}
NEEDS_NO_KERNEL = {ops.Op, ops.Reshape, ops.Rearrangement}


def rules():
    families = defaultdict(set)
    for name, functions in RULES.items():
        for function in functions:
            families[function.__module__.rpartition(".")[2]].add(name)
    yield from ("| Family | ATen operators |", "|---|---|")
    for family in sorted(families):
        names = sorted(name for name in families[family] if not name.startswith("_"))
        yield f"| {family} | {', '.join(name if name == ANY_POINTWISE else f'`{name}`' for name in names)} |"


def kernels():
    yield from (f"| Device operator | {' | '.join(KERNEL_SETS)} |", "|---" * (len(KERNEL_SETS) + 1) + "|")
    for kind in (getattr(ops, name) for name in ops.__all__):
        served = [any(issubclass(kind, kernel.serves) for kernel in each) for each in KERNEL_SETS.values()]
        if issubclass(kind, ops.Op) and kind not in NEEDS_NO_KERNEL and any(served):
            yield f"| {kind.__name__} | {' | '.join('yes' if it else '' for it in served)} |"


def page():
    return "\n".join(
        [
            PAGE.read_text().partition(START)[0] + START,
            *rules(),
            "\n## Kernels\n",
            "A layer takes the first kernel that accepts it: CMSIS-NN's if that set is chosen, then Helium's",
            "where the core has it, then the portable one. `kernels=portable` uses only those. The report names",
            "each layer's kernel.\n",
            *kernels(),
            "",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
