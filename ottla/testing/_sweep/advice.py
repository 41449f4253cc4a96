"""Which client setting or habit is the likely cause, going by what the client sent."""

from collections.abc import Iterator

from ottla.testing._sweep.cases import FETCHES, Kind, batches_in
from ottla.testing._sweep.evidence import Incident

_COMMIT_LAST = (
    "Commit after the work is done, and flush what it produced first. If the client commits by "
    "itself, set enable.auto.commit=false."
)


def advise(incident: Incident) -> Iterator[str]:
    case, requests = incident.case, incident.requests
    if incident.reused_topics:
        yield (
            f"The cluster is shared, and {', '.join(incident.reused_topics)} still held what the "
            "earlier runs wrote. Unless the test allows for that, the fault is not to blame: use "
            "kafka_topic or create_topic(), which are new in each run."
        )
        if not incident.changes:
            return
    if case.api == "Produce":
        yield from _for_a_write(incident)
    elif case.api == "OffsetCommit":
        yield _for_a_commit(incident)
    elif case.api == "ShareAcknowledge":
        yield _for_an_acknowledgement(incident)
    elif case.kind is Kind.REBALANCE:
        yield (
            "When sending the offsets fails, abort the transaction, and seek the consumer back to "
            "its committed offsets."
        )
    elif case.api in FETCHES:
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


def _for_a_write(incident: Incident) -> Iterator[str]:
    acks = incident.request.fields["acks"]
    is_idempotent = any(batch["producer_id"] >= 0 for batch in batches_in(incident.request))
    if incident.is_unreplicated or (acks == 0 and incident.has_loss):
        yield f"With acks={acks}, a write counts as done before it is safe. Set acks=all."
    elif incident.has_loss:
        yield (
            "The write was not repeated. Leave retries at its default, flush before the program "
            "ends, and check the result of each write."
        )
        if any(each.api == "OffsetCommit" for each in incident.requests[: incident.struck]):
            yield _COMMIT_LAST
    elif not is_idempotent:
        harm = "be written twice, or after later records"
        yield (
            f"The producer is not idempotent, so a retry can {harm}. Set enable.idempotence=true, "
            "and leave retries to the client."
        )
    elif incident.has_doubles:
        yield (
            "The producer is idempotent, but that covers only its own retries. Do not send again "
            "after a timeout: raise delivery.timeout.ms, or use a transaction."
        )
    else:
        yield "The client retries by itself. Give it time, and go on after a passing error."


def _for_an_acknowledgement(incident: Incident) -> str:
    if incident.has_loss:
        return (
            "An acknowledgement that seems to fail may have been stored, and then its records "
            "never come again. Acknowledge after the work, and flush what it produced first."
        )
    return (
        "A share group delivers a record again when its lock runs out or its leader changes, even "
        "if the work was done. Keep polling after a failed acknowledgement, and make the work safe "
        "to repeat. If repeats are fine, let the test allow them."
    )


def _for_a_commit(incident: Incident) -> str:
    apis, kind = {each.api for each in incident.requests}, incident.case.kind
    if incident.has_loss or (kind is Kind.CUT_OFF and not incident.has_doubles):
        return (
            "A commit that seems to fail may have been stored, and then its records never come "
            f"again. {_COMMIT_LAST}"
        )
    if "EndTxn" in apis and "TxnOffsetCommit" not in apis:
        return (
            "The offsets are committed outside the transaction, so one can succeed without the "
            "other. Use send_offsets_to_transaction, and set enable.auto.commit=false."
        )
    if kind is Kind.REBALANCE or incident.has_doubles:
        return (
            "A commit can fail in a rebalance, and its records then come again. Catch that error "
            "and keep polling. Commit after the work, and make the work safe to repeat or do it in "
            "a transaction (transactional.id). If repeats are fine, let the test allow them."
        )
    return "Commit again after a retriable error, and wait for the last commit before closing."
