"""Measures the time and peak memory of a whole Python process."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Measurement(NamedTuple):
    output: str  # the process's stdout
    seconds: float
    cpu_seconds: float
    megabytes: float  # peak resident memory

    def __str__(self):
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), peak {self.megabytes:,.0f} MB"


def measure(*arguments):
    """Run `python ARGUMENTS`. On Linux the peak is at least the caller's own, so keep the caller small."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(output, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)
