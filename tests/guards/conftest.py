from unittest import mock

import pytest

from tracejit.execution.backends import compilation


@pytest.fixture(autouse=True, scope="module")
def code_stays_loaded():
    """Most of these tests trace to the same few Programs, which then compile once."""
    with mock.patch.object(compilation, "_loaded", {}):
        yield
