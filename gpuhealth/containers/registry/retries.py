"""When to ask a registry again."""

import random
import time
from email.utils import mktime_tz, parsedate_tz

from gpuhealth.core.errors import CannotRunError

ATTEMPTS = 5
LONGEST_WAIT_SECONDS = 60


class Unreachable(CannotRunError):
    """The registry is down or overloaded. It did not say that the image is missing or denied."""

    def __init__(self, message: str, retry_after: float = 0, hung_up: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.hung_up = hung_up


def parse_retry_after(header: str) -> float:
    """Seconds, from a number or a date. 0 if it is neither."""
    try:
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time() if date else float(int(header)))
    except (ValueError, OverflowError, IndexError):
        return 0


class Backoff:
    def __init__(self, timeout: float) -> None:
        self._first_wait = min(0.25, timeout / 100)
        self._failures = 0

    def note_progress(self) -> None:
        self._failures = 0

    def wait_or_raise(self, error: Unreachable) -> None:
        self._failures += 1
        if self._failures >= ATTEMPTS or error.retry_after > LONGEST_WAIT_SECONDS:
            raise error
        # The jitter keeps a job's nodes from all coming back at once.
        wait = self._first_wait * 2 ** (self._failures - 1) * random.uniform(0.5, 1.5)
        time.sleep(error.retry_after * random.uniform(1, 1.2) + wait)
