"""`python -m bench.sweep cmsis_nn=DIR`: no layer of the grid in shapes.py may be slower than on CMSIS-NN."""

import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from bench.building import ROOT, Options, main, on_each_kernel_set
from toolgen import meter
from toolgen.report.table import table


def sweep(options: Options) -> list[str]:
    builds = on_each_kernel_set(ROOT / "bench/shapes.py", options | {"profile": "1", "kernels": "cmsis-nn"})
    ours, theirs = (_cycles(*built) for built in builds.values())
    (facts,) = builds["cmsis-nn"][1]["models"].values()
    served = {layer["name"] for layer in facts["layers"] if layer["kernel"].startswith("arm_")}
    families = defaultdict(list)
    for name in served:
        families[name.split()[0]].append((theirs[name] / ours[name], name))
    rows = []
    for family, results in sorted(families.items()):
        ratios = [ratio for ratio, _ in results]
        spread = (f"{pick(ratios):.2f}" for pick in (min, statistics.median, max))
        rows.append([family, len(results), *spread, min(results)[1]])
    print("Speed-up over CMSIS-NN, in modelled cycles:\n")
    print(table(("Layers", "Shapes", "Least", "Median", "Most", "The least is"), rows))
    print(f"\nLeft out: {len(ours.keys() - served)} shapes that the library does not serve.")
    return [f"{name}: {ours[name]:,} against {theirs[name]:,}" for name in sorted(served) if ours[name] > theirs[name]]


def _cycles(image: Path, report: dict[str, Any]) -> Counter[str]:
    ((name, model),) = report["models"].items()
    cycles: Counter[str] = Counter()
    for step, cost in zip(model["steps"], meter.measure(image, name), strict=True):
        cycles[step["name"]] += cost.cycles
    return cycles


if __name__ == "__main__":
    main(sweep)
