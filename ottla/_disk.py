"""The one way in which ottla asks for data to be on the disk."""

import errno
import fcntl
import os


def sync(handle: int) -> None:
    """Blocks until a power cut can no longer undo what was written to the file or folder."""
    # On macOS, fsync stops at the drive's own cache.
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(handle, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise  # Those three are from a file system that has no such call, as a share.
    os.fsync(handle)
