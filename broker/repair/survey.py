"""Looks over a data folder and its store, changing nothing."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ottla.broker.log.folder_names import partition_folders
from ottla.broker.repair import files, folders, restoring
from ottla.broker.repair.finding import Finding
from ottla.broker.repair.holdings import Holdings
from ottla.broker.repair.site import Site
from ottla.broker.repair.stored import Stored

LOG_CHECKS: list[Callable[[Path], Iterable[Finding]]] = []
"""Each is given every partition's folder."""


async def survey(site: Site) -> list[Finding]:
    """One kind of fault can hide the next, so look again once these are fixed."""
    if found := files.check_meta(site):
        return found
    if site.cluster_id is None and not partition_folders(site.path):
        return []  # Its broker has never joined a cluster.
    if found := files.check_store_file(site):
        return found
    async with site.read_store() as store:
        stored = Stored(store)
        await stored.load(site.node_id)
    holdings = Holdings(site.path)
    return (
        restoring.check_cluster(site, stored)
        or list(folders.check_nameless(stored, holdings))
        or restoring.check_topics(site, stored, holdings)
        or list(folders.check_places(site, stored, holdings))
        or [*folders.check_losses(site, stored, holdings), *_check_logs(site.path)]
    )


def _check_logs(path: Path) -> list[Finding]:
    return [
        finding
        for folder in partition_folders(path)
        for check in LOG_CHECKS
        for finding in check(folder)
    ]
