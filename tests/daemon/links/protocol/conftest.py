import logging

import pytest


@pytest.fixture(autouse=True)
def quiet(caplog):
    """Every refusal is logged, and keeping them all would take longer than the runs."""
    caplog.set_level(logging.ERROR, "ipcrt.links")
