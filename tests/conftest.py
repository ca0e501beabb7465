from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The quick tier, `pytest -m "not slow"`: every room, and each back end on an emulator, but few exports and builds.
QUICK = """
    accuracy api/test_squeeze.py asm backends/test_formulas.py backends/test_means.py backends/test_soft_float.py board
    cli/test_inspect.py codegen/test_interface.py codegen/test_sources.py data_readers device/test_runner.py
    firmware/test_accesses.py frontend/test_compensation.py frontend/test_float_folding.py frontend/test_int16.py
    frontend/test_norms.py frontend/test_port_names.py frontend/test_simulation.py
    hil/test_baseline.py hil/test_clipping.py hil/test_host.py
    image/test_link.py image/test_placement.py ir meter npu/test_interpreter.py onnx/test_operators.py
    onnx/test_runtime.py
    plan/test_arena.py plan/test_channels.py plan/test_streams.py pte/test_executorch.py pte/test_lossless.py
    test_sconsw.py tflite/test_file.py tflite/test_importer.py tflite/test_int4.py tflite/test_mixed.py
    tflite/test_operators.py
"""


def pytest_collection_modifyitems(items):
    quick = [Path(__file__).parent / name for name in QUICK.split()]
    assert all(path.exists() for path in quick), "QUICK names tests that have gone"
    for item in items:
        if not any(item.path.is_relative_to(path) for path in quick):
            item.add_marker(pytest.mark.slow)
