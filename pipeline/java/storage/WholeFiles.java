package ottla.storage;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.*;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/**
 * Writes of a whole small file, as one step, on any Hadoop file system.
 *
 * S3 has no atomic rename, and Hadoop's create looks first and writes later. So a new file is put
 * there with If-None-Match, which the store itself refuses if the name is taken.
 */
public class WholeFiles {
    static final String IF_ABSENT = "fs.option.create.conditional.overwrite";

    public static byte[] read(FileSystem fs, Path path) throws IOException {
        FSDataInputStream in = fs.open(path);
        try { return in.readAllBytes(); } finally { in.close(); }
    }

    /** Returns false if the name is taken. */
    public static boolean create(FileSystem fs, Path path, byte[] bytes) throws IOException {
        if (isS3(fs)) {
            FSDataOutputStreamBuilder builder = fs.createFile(path);
            builder.must(IF_ABSENT, true);
            try {
                write((OutputStream) builder.build(), bytes);
                return true;
            } catch (IOException failure) {
                if (!fs.exists(path)) throw failure;
                // The client repeats a request whose answer was lost, and finds its own file.
                return java.util.Arrays.equals(read(fs, path), bytes);
            }
        }
        Path draft = draft(fs, path, bytes);
        try {
            if (!isLocal(fs)) return !fs.exists(path) && fs.rename(draft, path);
            Files.createLink(local(path), local(draft));
            return true;
        } catch (java.nio.file.FileAlreadyExistsException taken) {
            return false;
        } finally {
            fs.delete(draft, false);
        }
    }

    public static void replace(FileSystem fs, Path path, byte[] bytes) throws IOException {
        if (isLocal(fs)) {
            // Hadoop's checksum would be of the old content.
            Files.deleteIfExists(local(((LocalFileSystem) fs).getChecksumFile(path)));
            CopyOption[] atomic = {StandardCopyOption.ATOMIC_MOVE};
            Files.move(local(draft(fs, path, bytes)), local(path), atomic);
            return;
        }
        FileContext context = isS3(fs) ? null : context(fs);
        if (context == null) {
            write(fs.create(path, true), bytes);  // An object appears whole.
        } else {
            Options.Rename[] overwrite = {Options.Rename.OVERWRITE};
            context.rename(draft(fs, path, bytes), path, overwrite);
        }
    }

    static FileContext context(FileSystem fs) {
        try {
            return FileContext.getFileContext(fs.getUri(), fs.getConf());
        } catch (UnsupportedFileSystemException unsupported) {
            return null;
        }
    }

    static Path draft(FileSystem fs, Path path, byte[] bytes) throws IOException {
        Path draft = new Path(path.getParent(), "." + java.util.UUID.randomUUID() + ".tmp");
        if (isLocal(fs)) {
            OpenOption[] durably = {StandardOpenOption.CREATE_NEW, StandardOpenOption.SYNC};
            fs.mkdirs(path.getParent());
            Files.write(local(draft), bytes, durably);
        } else {
            write(fs.create(draft, false), bytes);
        }
        return draft;
    }

    static void write(OutputStream out, byte[] bytes) throws IOException {
        try { out.write(bytes); } finally { out.close(); }
    }

    public static boolean isS3(FileSystem fs) {
        return fs.getClass().getName().contains(".s3a.");
    }

    static boolean isLocal(FileSystem fs) { return fs instanceof LocalFileSystem; }
    static java.nio.file.Path local(Path path) {
        return new java.io.File(path.toUri().getPath()).toPath();
    }
}
