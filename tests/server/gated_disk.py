"""Runs ottla so that a test can watch, hold up or fail the syncs of its segments.

In the working folder, `synced` lists each finished sync's size. While `hold` exists syncs wait,
having created `held`. While `fail` exists they fail.
"""

import errno
import os
import sys
import time
from pathlib import Path

from ottla.cli.main import main

real_fsync = os.fsync


def fsync(handle):
    handle = handle if isinstance(handle, int) else handle.fileno()
    if not os.readlink(f"/proc/self/fd/{handle}").endswith(".log"):
        return real_fsync(handle)
    size = os.fstat(handle).st_size
    while Path("hold").exists():
        Path("held").touch()
        time.sleep(0.005)
    if Path("fail").exists():
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    real_fsync(handle)
    with open("synced", "a") as journal:
        return journal.write(f"{size}\n")


if __name__ == "__main__":
    os.fsync = fsync
    sys.exit(main())
