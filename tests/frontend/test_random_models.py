import pytest

from tests.frontend.random_models import FLOOR_DB, try_model


@pytest.mark.parametrize("seed", range(16))
def test_a_random_model_is_exact_on_the_target_and_close_to_float(seed):
    assert try_model(seed) >= FLOOR_DB
