"""The `run` command."""

from pathlib import Path

from toolgen.accuracy import samples as sample_files
from toolgen.device.console import run_application
from toolgen.device.options import Connection
from toolgen.hil.build import Build
from toolgen.hil.target import connect, timeout_for
from toolgen.hil.trial import Trial, Workload
from toolgen.support.errors import ToolgenError

USUAL_CALLS = 4


def run(
    image: Path,
    connection: Connection,
    inputs: Path | None = None,
    outputs: Path | None = None,
    only: str | None = None,
    samples: int | None = None,
) -> None:
    build = Build(image)
    if not build.facts["runner"] and not inputs and not outputs:
        run_application(image, build.board, connection, timeout_for(build, connection))
        return
    if outputs and (outputs == inputs or outputs.is_dir()):
        raise ToolgenError(f"outputs={outputs} must name a file of its own")
    models = [build.single(only)] if inputs or outputs else build.chosen(only)
    workloads = [Workload.of(model, inputs, samples, USUAL_CALLS) for model in models]
    with connect(build, connection) as target:
        for workload in workloads:
            name, trial = workload.model.name, Trial.run(target, workload)
            if trial.guard_failures:
                raise ToolgenError(f"{name} wrote outside its arena on sample {trial.guard_failures[0]}")
            place = f"{build.board.name} ({target.runner.link.port.name})"
            print(f"\n{name} on {place}: self-test {target.self_tests[name]}, {workload.count:,} inferences")
            print("\n".join(trial.describe(target.time_unit)))
    print(f"  memory    flash {build.facts['flash_bytes']:,} bytes, RAM {build.facts['ram_bytes']:,} bytes")
    if outputs:
        sample_files.write_outputs(outputs, trial.outputs())
        print(f"wrote {outputs}")
