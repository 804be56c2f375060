import signal

import pytest

pytest.register_assert_rewrite("lab")

from lab.lab import Lab  # noqa: E402
from lab.registries import Registries  # noqa: E402


@pytest.fixture(scope="session")
def whole_lab():
    # A shell has its background jobs ignore this, and what we start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return Lab()


@pytest.fixture
def lab(whole_lab):
    yield whole_lab
    whole_lab.reset()


@pytest.fixture
def real_root(lab):
    if not lab.has_users:
        pytest.skip("needs real root; run the tests with sudo")


@pytest.fixture
def registries(lab):
    return Registries(lab.web)
