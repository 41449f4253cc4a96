package ottla.delta;

import java.io.IOException;
import java.util.Iterator;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import ottla.storage.WholeFiles;

/** Delta's own store for S3 keeps apart only the commits of one JVM. */
public class ConditionalLogStore extends io.delta.storage.S3SingleDriverLogStore {
    public ConditionalLogStore(Configuration conf) { super(conf); }

    public void write(Path path, Iterator actions, Boolean overwrite, Configuration conf)
            throws IOException {
        if (overwrite.booleanValue()) {
            super.write(path, actions, overwrite, conf);
            return;
        }
        StringBuilder text = new StringBuilder();
        while (actions.hasNext()) text.append(actions.next()).append('\n');
        if (!WholeFiles.create(path.getFileSystem(conf), path, text.toString().getBytes("UTF-8")))
            throw new java.nio.file.FileAlreadyExistsException(path.toString());
    }
}
