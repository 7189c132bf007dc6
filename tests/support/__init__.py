"""What the tests share: real systems, child processes and bounded waits."""

from support.children import Child, Children, needs_root, tell
from support.ports import HeldPort
from support.system import System
from support.waiting import PATIENCE, Background, wait_until

__all__ = [
    "PATIENCE",
    "Background",
    "Child",
    "Children",
    "HeldPort",
    "System",
    "needs_root",
    "tell",
    "wait_until",
]
