import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.CRC32;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.utils.internals.BufferSupplier;

/** Reads each file as the consumer reads a fetched batch, and prints its content's CRC or "-". */
public class Judge {
    public static void main(String[] paths) throws Exception {
        for (String path : paths) {
            try {
                System.out.println(checksum(ByteBuffer.wrap(Files.readAllBytes(Path.of(path)))));
            } catch (Throwable error) {
                System.out.println("-");
            }
        }
    }

    static long checksum(ByteBuffer bytes) {
        CRC32 values = new CRC32();
        for (var batch : MemoryRecords.readableRecords(bytes).batches()) {
            batch.ensureValid();
            try (var records = batch.streamingIterator(BufferSupplier.create())) {
                while (records.hasNext()) {
                    var record = records.next();
                    values.update(record.value());
                    String separator = "";
                    for (var header : record.headers()) {
                        String value = header.value() == null ? "NULL" : new String(header.value());
                        values.update((separator + header.key() + "=" + value).getBytes());
                        separator = ",";
                    }
                }
            }
        }
        return values.getValue();
    }
}
