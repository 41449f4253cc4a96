"""The failures that a command reports as one line."""

from collections.abc import Iterator


class ExplainedError(Exception):
    """Its text names the cause and, where there is one, the remedy."""

    exit_status = 1


def explain(failure: BaseException) -> str | None:
    """None for a fault of ottla's own, which deserves its traceback."""
    causes = [_cause_of(error) for error in _leaves(failure)]
    return None if None in causes else causes[0]


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _cause_of(error: BaseException) -> str | None:
    if isinstance(error, OSError):
        return f"Cannot use {error.filename or 'the data folder'}: {error.strerror}."
    return str(error) if isinstance(error, ExplainedError) else None
