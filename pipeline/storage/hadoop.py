"""A folder on S3, HDFS or another Hadoop file system, reached through Spark's JVM.

Its lock is a lease: a file that the holder rewrites every few seconds, and that another job may
take once it has stood still. A job can be paused for longer than that, so the lease only turns
a second job away early. What keeps a table right is that each commit is conditional.
"""

from __future__ import annotations

import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ottla.pipeline import files, java
from ottla.pipeline.errors import PipelineError, SparkFailedError, explaining
from ottla.pipeline.spark import jars
from ottla.pipeline.storage.folder import Folder

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

LEASE_S = 20
_RENEWAL_S = 2


def hadoop_conf(spark: SparkSession) -> Any:
    session: Any = spark._jsparkSession
    return session.sessionState().newHadoopConf()


class HadoopFolder(Folder):
    def __init__(self, spark: SparkSession, url: str) -> None:
        self._jvm: Any = spark._jvm
        self._is_taken_over = False
        conf, (scheme, _, rest) = hadoop_conf(spark), url.partition("://")
        scheme = scheme.lower()
        if scheme == "s3" and not conf.get("fs.s3.impl"):
            scheme = "s3a"
        if scheme == "s3a":
            if not rest.partition("/")[0]:
                raise PipelineError(f"{url} names no bucket. Write s3a://BUCKET/FOLDER.")
            jars.require(spark, jars.S3A)
        self.location = f"{scheme}://{rest}".rstrip("/")
        self._whole = java.package(spark, "storage").WholeFiles
        try:
            with explaining():
                self._fs = self._path("").getFileSystem(conf)
                self.location = self._fs.makeQualified(self._path("")).toString().rstrip("/")
                self.names()
        except SparkFailedError as error:
            cause = str(error).removeprefix("Spark failed: ")
            advice = "Check the address, and the spark.hadoop.fs.* settings."
            if cause.startswith(("UnsupportedFileSystem", "ClassNotFound")):
                advice = "Name that file system's jars in the Spark setting spark.jars.packages."
            raise PipelineError(f"Cannot reach {url}: {cause.rstrip('.')}. {advice}") from None
        if scheme in ("s3", "s3n") and not self._whole.isS3(self._fs):
            raise PipelineError(
                f"{url} is not served by Hadoop's S3A, whose conditional writes keep a second "
                "writer out. Write s3a:// instead."
            )

    def __str__(self) -> str:
        return self.location

    def names(self, within: str = "") -> list[str]:
        with _unless_absent():
            return sorted(
                each.getPath().getName() for each in self._fs.listStatus(self._path(within))
            )
        return []

    def read(self, name: str) -> str | None:
        with _unless_absent():
            return bytes(self._whole.read(self._fs, self._path(name))).decode(errors="replace")
        return None

    def replace(self, name: str, text: str) -> None:
        self._whole.replace(self._fs, self._path(name), text.encode())

    def remove(self, name: str) -> None:
        self._fs.delete(self._path(name), True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        holder, done = uuid.uuid4().hex, threading.Event()
        if not self._create_lock(holder):
            self._outwait_holder()
            self.remove(files.LOCK_FILE)
            if not self._create_lock(holder):
                raise files.in_use(self)
        if self._create_lock("a second holder"):
            self.remove(files.LOCK_FILE)
            raise PipelineError(
                f"The store of {self} ignores conditional writes (If-None-Match), so two jobs "
                "could lose each other's commits. Upgrade it, or use another store."
            )
        renewing = threading.Thread(target=self._renew, args=(holder, done), daemon=True)
        renewing.start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
            with suppress(PipelineError), explaining():  # Then it runs out.
                if self._is_held_by(holder):
                    self.remove(files.LOCK_FILE)

    def require_lock(self) -> None:
        if self._is_taken_over:
            raise files.in_use(self)

    def _create_lock(self, holder: str) -> bool:
        return bool(self._whole.create(self._fs, self._path(files.LOCK_FILE), holder.encode()))

    def _outwait_holder(self) -> None:
        """Raises if it is alive. Times are the store's, as this machine's clock may differ."""
        probe = f"{files.LOCK_FILE}.{uuid.uuid4().hex}"
        self.replace(probe, "")
        now_s, renewed_s = self._modified_s(probe), self._modified_s(files.LOCK_FILE)
        self.remove(probe)
        deadline = time.monotonic() + min(LEASE_S - (now_s - renewed_s), LEASE_S)
        while time.monotonic() < deadline:
            time.sleep(_RENEWAL_S / 4)
            if not (latest_s := self._modified_s(files.LOCK_FILE)):
                return
            if latest_s != renewed_s:
                raise files.in_use(self)

    def _renew(self, holder: str, done: threading.Event) -> None:
        for count in itertools.count():
            if done.wait(_RENEWAL_S):
                return
            with suppress(PipelineError), explaining():  # The store may be back in time.
                if not self._is_held_by(holder):
                    self._is_taken_over = True
                    return
                self.replace(files.LOCK_FILE, f"{holder} {count}")

    def _is_held_by(self, holder: str) -> bool:
        return (self.read(files.LOCK_FILE) or holder).startswith(holder)

    def _modified_s(self, name: str) -> float:
        with _unless_absent():
            return float(self._fs.getFileStatus(self._path(name)).getModificationTime() / 1000)
        return 0

    def _path(self, name: str) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path(f"{self.location}/{name}")


@contextmanager
def _unless_absent() -> Iterator[None]:
    from py4j.protocol import Py4JJavaError

    try:
        yield
    except Py4JJavaError as error:
        if error.java_exception.getClass().getSimpleName() != "FileNotFoundException":
            raise
