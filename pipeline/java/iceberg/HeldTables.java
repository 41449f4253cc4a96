package ottla.iceberg;

import java.io.IOException;
import java.lang.ref.WeakReference;
import java.util.*;
import org.apache.iceberg.*;
import org.apache.iceberg.catalog.*;
import org.apache.iceberg.io.CloseableIterable;

/** A catalog of objects, through which Spark reads one version or writes without committing. */
public class HeldTables implements Catalog {
    static final Map HELD = new HashMap();

    /** Returns its name, which lasts as long as the object. */
    public static synchronized String hold(Table table) {
        for (Iterator each = HELD.values().iterator(); each.hasNext(); )
            if (((WeakReference) each.next()).get() == null) each.remove();
        String name = "t" + UUID.randomUUID().toString().replace("-", "");
        HELD.put(name, new WeakReference(table));
        return name;
    }

    static synchronized Table held(String name) {
        WeakReference found = (WeakReference) HELD.get(name);
        if (found == null || found.get() == null)
            throw new org.apache.iceberg.exceptions.NoSuchTableException(name, new Object[0]);
        return (Table) found.get();
    }

    public Table loadTable(TableIdentifier identifier) { return held(identifier.name()); }
    public List listTables(Namespace namespace) { return new ArrayList(); }
    public boolean dropTable(TableIdentifier identifier, boolean purge) { return false; }
    public void renameTable(TableIdentifier from, TableIdentifier to) {
        throw new UnsupportedOperationException();
    }

    /** The data files with these paths, or else those below this size. */
    public static List files(Table table, Set paths, long belowBytes) throws IOException {
        List found = new ArrayList();
        CloseableIterable tasks = ((Scan) table.newScan()).planFiles();
        try {
            for (Iterator each = ((Iterable) tasks).iterator(); each.hasNext(); ) {
                ContentFile file = ((ContentScanTask) each.next()).file();
                if (paths.contains(file.location()) || file.fileSizeInBytes() < belowBytes)
                    found.add(file);
            }
        } finally {
            tasks.close();
        }
        return found;
    }
}
