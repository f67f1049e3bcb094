import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A shell's background job ignores SIGINT, which the tests of Ctrl-C send."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.fixture(scope="session")
def real_data():
    """The folder of published benchmark results, which lies beside the checkout."""
    if not REAL_DATA.is_dir():
        reason = "the real data sets are not in ../shared/data"
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason)
    return REAL_DATA


@pytest.fixture(scope="session")
def real_cube(real_data):
    """A function from a data set's name (dysts, gift_eval, sbibm) to its cube."""
    import rpx_xr as rx

    return lambda name: rx.read(
        real_data / name / "records.csv", protocol=real_data / name / "protocol.toml"
    )
