"""What a developer's computer may lack, and CI must not."""

import os

import pytest


def skip_or_fail(reason):
    if os.environ.get("CAPYARD_TEST_REQUIRE_ALL"):
        pytest.fail(f"No test may be skipped here, and {reason}", pytrace=False)
    pytest.skip(reason)
