package ottla.iceberg;

import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.iceberg.hadoop.*;

/** The commits of a table that is in no catalog. */
public class PathOperations extends HadoopTableOperations {
    public PathOperations(String location, Configuration conf) {
        super(new Path(location), new HadoopFileIO(conf), conf,
            org.apache.iceberg.util.LockManagers.defaultLockManager());
    }

    public FileSystem getFileSystem(Path path, Configuration conf) {
        return new CommittingFileSystem(super.getFileSystem(path, conf));
    }
}
