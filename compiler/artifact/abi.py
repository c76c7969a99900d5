"""The numbers of the C interface, which are the same in every library."""

from enum import IntEnum

MAX_RANK = 8
MAX_WINDOW_RANK = 4
MAX_THREADS = 1024
FIRST_REQUIREMENT = 100
"""The status of a library's first run-time requirement. The others follow it."""
FIRST_FAULT = 100
"""The status of a model's first check for bad data. The others follow it."""
MAIN_ENTRY = "run"
"""The name of a model that has a library to itself."""
ARENA_PORT, STATE_PORT = -1, -2
"""In place of the number of the port that holds a tensor."""
CACHE_OUTCOMES = ("unused", "hit", "miss", "unsaved")


class Status(IntEnum):
    OK = 0
    ERROR_UNSUPPORTED = 1
    ERROR_NULL = 2
    ERROR_ALIGNMENT = 3
    ERROR_SIZE = 4
    ERROR_TOO_LARGE = 5
    ERROR_LAYOUT = 6
    ERROR_OVERLAP = 7
    ERROR_WINDOW = 8
    ERROR_WORKSPACE = 9
    ERROR_BUFFER = 10
    ERROR_PACKED = 11
    ERROR_NO_WEIGHTS = 12
    ERROR_RANGE = 13
    ERROR_RESOURCES = 14
    ERROR_NO_OPENCL = 15
    ERROR_WEIGHTS_FILE = 16
    ERROR_WEIGHTS_SHORT = 17
    ERROR_WEIGHTS_DAMAGED = 18
    ERROR_WEIGHTS_FOREIGN = 19
