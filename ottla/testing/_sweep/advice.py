"""Which client setting or habit is the likely cause, going by what the client sent."""

from collections.abc import Iterator, Sequence

from ottla.testing._journal import Request
from ottla.testing._sweep.cases import Case, Kind, batches_in
from ottla.testing._sweep.evidence import Difference

_COMMIT_LAST = (
    "Commit after the work is done, and flush what it produced first. If the client commits by "
    "itself, set enable.auto.commit=false."
)


def advise(
    case: Case, requests: Sequence[Request], struck: int, changes: Sequence[Difference]
) -> Iterator[str]:
    has_loss, has_doubles = any(c.has_loss for c in changes), any(c.doubled for c in changes)
    if case.api == "Produce":
        yield from _for_a_write(case, requests, struck, changes)
    elif case.api == "OffsetCommit":
        yield _for_a_commit(case, requests, has_loss, has_doubles)
    elif case.kind is Kind.REBALANCE:
        yield (
            "When sending the offsets fails, abort the transaction, and seek the consumer back to "
            "its committed offsets."
        )
    elif case.api == "Fetch":
        yield "The client reconnects by itself. Keep polling after an error that is not fatal."
    else:
        yield (
            "After a retriable error or a timeout, make the same call again. The transaction may "
            "have been committed, so abort and redo it only when the error says to abort."
        )
    aborts = any(each.api == "EndTxn" and not each.fields["committed"] for each in requests)
    fetches = (each for each in requests if each.api == "Fetch")
    if aborts and any(not each.fields.get("isolation_level") for each in fetches):
        yield (
            "A transaction was aborted, and a consumer reads aborted records too. "
            "Set isolation.level=read_committed."
        )


def _for_a_write(
    case: Case, requests: Sequence[Request], struck: int, changes: Sequence[Difference]
) -> Iterator[str]:
    write, acks = requests[struck], requests[struck].fields["acks"]
    has_loss, has_doubles = any(c.has_loss for c in changes), any(c.doubled for c in changes)
    is_idempotent = any(batch["producer_id"] >= 0 for batch in batches_in(write))
    if has_loss and (acks == 0 or (acks == 1 and case.kind is Kind.BROKER_DIES)):
        yield f"With acks={acks}, a write counts as done before it is safe. Set acks=all."
    elif has_loss:
        yield (
            "The write was not repeated. Leave retries at its default, flush before the program "
            "ends, and check the result of each write."
        )
        if any(each.api == "OffsetCommit" for each in requests[:struck]):
            yield _COMMIT_LAST
    elif not is_idempotent:
        harm = "be written twice, or after later records"
        yield (
            f"The producer is not idempotent, so a retry can {harm}. Set enable.idempotence=true, "
            "and leave retries to the client."
        )
    elif has_doubles:
        yield (
            "The producer is idempotent, but that covers only its own retries. Do not send again "
            "after a timeout: raise delivery.timeout.ms, or use a transaction."
        )
    else:
        yield "The client retries by itself. Give it time, and go on after a passing error."


def _for_a_commit(
    case: Case, requests: Sequence[Request], has_loss: bool, has_doubles: bool
) -> str:
    apis = {each.api for each in requests}
    if has_loss or (case.kind is Kind.CUT_OFF and not has_doubles):
        return (
            "A commit that seems to fail may have been stored, and then its records never come "
            f"again. {_COMMIT_LAST}"
        )
    if "EndTxn" in apis and "TxnOffsetCommit" not in apis:
        return (
            "The offsets are committed outside the transaction, so one can succeed without the "
            "other. Use send_offsets_to_transaction, and set enable.auto.commit=false."
        )
    if case.kind is Kind.REBALANCE or has_doubles:
        return (
            "A commit can fail in a rebalance, and its records then come again. Catch that error "
            "and keep polling. Commit after the work, and make the work safe to repeat or do it in "
            "a transaction (transactional.id). If repeats are fine, let the test allow them."
        )
    return "Commit again after a retriable error, and wait for the last commit before closing."
