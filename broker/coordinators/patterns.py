"""Clients' regular expressions, which are RE2's, as Kafka's are. A match takes linear time."""

from collections.abc import Iterable
from typing import Any

import trio

from ottla.protocol.errors import ErrorCode, KafkaError

_MAX_PATTERN_CHARACTERS = 10_000
_MAX_MEMORY_BYTES = 1 << 20
# The parser spells each of them out before that bound applies.
_MAX_UNICODE_CLASSES = 100
# A step is one instruction of the pattern for one character: at worst, this is a few milliseconds.
_STEPS_PER_SLICE = 200_000
_STEPS_PER_CALL = 500


class Patterns:
    """No compiled pattern outlives a call, so groups that keep one hold no memory for it."""

    def __init__(self) -> None:
        self._thread = trio.CapacityLimiter(1)

    async def select(self, pattern: str, texts: Iterable[str]) -> list[str]:
        """Those that match as a whole. Raises KafkaError for a bad pattern."""
        compiled, matching = compile_pattern(pattern), []
        size, steps_taken = compiled.programsize, 0
        for text in texts:
            steps = _STEPS_PER_CALL + size * len(text)
            if steps > _STEPS_PER_SLICE:
                # RE2 lets go of the GIL.
                match = await trio.to_thread.run_sync(
                    compiled.fullmatch, text.encode(), limiter=self._thread, abandon_on_cancel=True
                )
            else:
                match = compiled.fullmatch(text.encode())
            if match:
                matching.append(text)
            if (steps_taken := steps_taken + steps) > _STEPS_PER_SLICE:
                steps_taken = 0
                await trio.lowlevel.checkpoint()
        return matching


def compile_pattern(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.max_mem, options.never_capture, options.log_errors = _MAX_MEMORY_BYTES, True, False
    if len(pattern) > _MAX_PATTERN_CHARACTERS:
        reason = f"it has more than {_MAX_PATTERN_CHARACTERS} characters"
    elif pattern.lower().count(r"\p") > _MAX_UNICODE_CLASSES:
        reason = f"it has more than {_MAX_UNICODE_CLASSES} Unicode classes"
    else:
        try:
            return re2.compile(pattern.encode(), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
        finally:
            re2.purge()
    message = f"The pattern is not a valid regular expression: {reason}."
    raise KafkaError(ErrorCode.INVALID_REGULAR_EXPRESSION, message)
