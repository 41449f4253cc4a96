package ottla.iceberg;

import java.io.IOException;
import java.util.regex.*;
import org.apache.hadoop.fs.*;
import ottla.storage.WholeFiles;

/**
 * Iceberg commits by renaming, which on S3 and on a local disk overwrites another writer's commit.
 * And it deletes the version hint before it renames the new one, which fails readers meanwhile.
 */
public class CommittingFileSystem extends FilterFileSystem {
    static final String HINT = "version-hint.text";
    static final Pattern VERSION = Pattern.compile("v([0-9]+)[.].*");

    CommittingFileSystem(FileSystem inner) { super(inner); }

    public boolean delete(Path path, boolean recursive) throws IOException {
        return path.getName().equals(HINT) || fs.delete(path, recursive);
    }

    public boolean rename(Path from, Path to) throws IOException {
        byte[] bytes = WholeFiles.read(fs, from);
        if (to.getName().equals(HINT)) {
            WholeFiles.replace(fs, to, bytes);
        } else if (!WholeFiles.create(fs, to, bytes)) {
            return false;
        } else if (isExpired(to)) {
            fs.delete(to, false);
            return false;
        }
        try {
            fs.delete(from, false);
        } catch (IOException leftOver) {
            // The commit stands.
        }
        return true;
    }

    /** Whether the name was free only because the table is far beyond that version. */
    boolean isExpired(Path path) throws IOException {
        Matcher name = VERSION.matcher(path.getName());
        Path hint = new Path(path.getParent(), HINT);
        if (!name.matches() || !fs.exists(hint)) return false;
        long version = Long.parseLong(name.group(1));
        String before = "v" + (version - 1);
        return !fs.exists(new Path(path.getParent(), before + ".metadata.json"))
            && !fs.exists(new Path(path.getParent(), before + ".gz.metadata.json"))
            && Long.parseLong(new String(WholeFiles.read(fs, hint)).trim()) > version;
    }
}
