"""The `aot_chain` logger.

Users' values appear only at the DEBUG level. A check's reason counts as a value, because it often
quotes one. Records at higher levels hold only schema paths, counts and failure codes.
"""

import logging
from collections.abc import Sequence

logger = logging.getLogger("aot_chain")
logger.addHandler(logging.NullHandler())

_MOST_PATHS = 50


def listed(paths: Sequence[str]) -> str:
    more = f", and {len(paths) - _MOST_PATHS} more" if len(paths) > _MOST_PATHS else ""
    return ", ".join(paths[:_MOST_PATHS]) + more
