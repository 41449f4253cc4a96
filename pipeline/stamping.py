"""Gets timestamps through Spark's Kafka sink, which has no column for them.

Each row carries its timestamp in a last header, and a producer interceptor moves it into place.
The interceptor is compiled by Janino, which Spark includes, so users need no JDK.
"""

from __future__ import annotations

import atexit
import functools
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import Column, SparkSession

INTERCEPTOR = "OttlaTimestamps"
_SOURCE = """
import java.util.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.header.Header;

public class OttlaTimestamps implements ProducerInterceptor {
    public ProducerRecord onSend(ProducerRecord record) {
        Header[] headers = record.headers().toArray();
        int last = headers.length - 1;
        long millis = Long.parseLong(new String(headers[last].value()));
        return new ProducerRecord(
            record.topic(), record.partition(), millis < 0 ? null : Long.valueOf(millis),
            record.key(), record.value(), Arrays.asList(headers).subList(0, last));
    }
    public void onAcknowledgement(RecordMetadata metadata, Exception exception) {}
    public void configure(Map settings) {}
    public void close() {}
}
"""


def headers_with_timestamp() -> Column:
    from pyspark.sql import functions as f

    return f.expr(
        "array_append(coalesce(headers, array()), "
        "named_struct('key', 'timestamp', 'value', binary(string(unix_millis(timestamp)))))"
    )


def install_interceptor(spark: SparkSession) -> None:
    session: Any = spark._jsparkSession
    session.addArtifact(str(_jar(spark._jvm)))


@functools.cache
def _jar(jvm: Any) -> Path:
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.setParentClassLoader(jvm.java.lang.Thread.currentThread().getContextClassLoader())
    compiler.cook(_SOURCE)
    folder = Path(tempfile.mkdtemp(prefix="ottla-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with zipfile.ZipFile(folder / "ottla-timestamps.jar", "w") as jar:
        jar.writestr(f"{INTERCEPTOR}.class", bytes(compiler.getBytecodes()[INTERCEPTOR]))
    return folder / "ottla-timestamps.jar"
