"""What a test does when a tool or a data file that it needs is not there."""
import os

import pytest


def require(is_present, message):
    """Skips the test, or under TESTS_REQUIRE_TOOLS, which CI sets, fails it.

    For a lack of privileges or of a kernel feature, which no install mends, use pytest.skip.
    """
    if is_present:
        return
    if os.environ.get("TESTS_REQUIRE_TOOLS"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)
