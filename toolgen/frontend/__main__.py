"""The child process of `toolgen.export.process`: SOURCE PTE OPTIONS in, one JSON message a line out."""

import gc
import json
import os
import sys
from pathlib import Path

from toolgen.accuracy import samples
from toolgen.export.options import ExportOptions
from toolgen.export.process import products
from toolgen.frontend.reads import Reads
from toolgen.support.errors import ToolgenError
from toolgen.support.files import write_atomically, write_json

YOUNG_OBJECTS = 100_000  # between collections


def main() -> int:
    source, options = Path(sys.argv[1]), ExportOptions.from_json(sys.argv[3])
    pte_path, samples_path, reads_path = products(Path(sys.argv[2]).absolute())
    del sys.argv[1:]  # a model source may parse arguments of its own
    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def tell(kind: str, text: str) -> None:
        print(json.dumps([kind, text]), file=parent, flush=True)

    try:
        tell("progress", "loading PyTorch")
        gc.disable()  # it would walk through torch's million objects again and again
        from toolgen.frontend.pipeline import export

        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS)
        gc.enable()
        sys.dont_write_bytecode = True  # it would count as a file that the export wrote
        reads = Reads(source, options.calibration_data, options.validation_data)
        pte, made = export(source, options, lambda text: tell("progress", text))
        record = reads.finish()
        samples.write(samples_path, made)
        write_atomically(pte_path, pte)
        write_json(reads_path, record)
    except ToolgenError as error:
        tell("error", str(error))
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # tearing torch down takes most of a second
