import os

import pytest
from hypothesis import HealthCheck, settings

# Workers share the cores, and extra math threads only fight over them.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# The pytest runs that tests start get none of this run's options, and not the plugin of anyio,
# which takes a third of their start-up.
os.environ["PYTEST_ADDOPTS"] = "-p no:anyio"

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if "kit" in metafunc.fixturenames:
        from kits import KITS

        slow = [pytest.mark.slow] if metafunc.definition.get_closest_marker("slow_in_jax") else []
        kits = [pytest.param(it, id=it.name, marks=slow if it.name == "jax" else ()) for it in KITS]
        metafunc.parametrize("kit", kits)


@pytest.fixture
def fails():
    """Run a check that must raise `verdict`, and return its text."""
    import opvet

    def run(check, *args, verdict=opvet.Mismatch, kind=None, **options):
        with pytest.raises(verdict) as caught:
            check(*args, **options)
        if kind:
            assert {finding.kind for finding in caught.value.findings} == {kind}
        return str(caught.value)

    return run
