"""Every example runs, and prints what its story says."""

import pytest

from support import PATIENCE
from support.paths import CHECKOUT

EXAMPLES = CHECKOUT / "examples"
OUTPUT = {
    "asyncio_service": [
        "1000 quotes came to 1498500",
        "the quote for a unicorn took too long",
    ],
    "durable_jobs": [
        "2 squared is 4",
        "12 squared is 144",
        "seven was set aside: too_many_deliveries",
    ],
    "frames": [
        "the viewer never fell behind: it saw the last frame, and skipped some",
        "each frame was a (480, 640, 3) array of uint8, read in place",
    ],
    "worker_pool": [
        "a worker dies holding 6, and another takes it over",
        "factorials: [1, 2, 6, 24, 120, 720, 5040, 40320]",
    ],
    "orders": [
        "the chair must wait: the office holds two orders already",
        "kettle: delivered",
        "lamp: cancelled",
        "chair: delivered",
        "clock: delivered",
    ],
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(path, children):
    program = children.python(
        "import runpy, sys; runpy.run_path(sys.argv[1], None, '__main__')", path
    )
    output, errors = program.communicate(timeout=PATIENCE)
    assert program.returncode == 0, errors
    assert output.splitlines() == OUTPUT[path.stem]
