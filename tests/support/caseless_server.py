"""A FUSE file system that shows a folder as APFS would: it ignores case, but preserves it.

    python caseless_server.py BACKING MOUNTPOINT

It prints a line once it is mounted, and unmounts on SIGTERM. A file that is replaced under
another spelling keeps its old one. Unicode is not normalised. GNU `mv` refuses to change only the
case of a name, as on any such file system; `git mv` and `os.rename` do it.
"""

import errno
import os
import sys
import time

import mfusepy

STATUS = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks")
TIMES = ("st_atime", "st_mtime", "st_ctime")
UTIME_NOW, UTIME_OMIT = 2**30 - 1, 2**30 - 2


def spelled(folder, name):
    """The path of `name` in `folder`, as it is spelled there if it exists."""
    if not os.path.lexists(path := f"{folder}/{name}"):
        for entry in os.listdir(folder):
            if entry.casefold() == name.casefold():
                return f"{folder}/{entry}"
    return path


def forwarded(function):
    """An operation that is `function` on the backing path."""
    return lambda self, path, *arguments: function(self.real(path), *arguments)


class Caseless(mfusepy.Operations):
    use_ns = True

    def __init__(self, backing):
        self.backing = backing

    def real(self, path):
        if path is None:  # an open file that was deleted
            raise OSError(errno.ENOENT, "deleted")
        if os.path.lexists(found := self.backing + path.rstrip("/")):
            return found
        found = self.backing
        for name in filter(None, path.split("/")):
            found = spelled(found, name)
        return found

    chmod = forwarded(os.chmod)
    chown = forwarded(os.lchown)
    mkdir = forwarded(os.mkdir)
    mknod = forwarded(os.mknod)
    open = forwarded(os.open)
    readlink = forwarded(os.readlink)
    rmdir = forwarded(os.rmdir)
    unlink = forwarded(os.unlink)

    def init(self, path):
        print("mounted", flush=True)

    def getattr(self, path, fh=None):
        status = os.fstat(fh) if path is None else os.lstat(self.real(path))
        times = {name: getattr(status, f"{name}_ns") for name in TIMES}
        return {name: getattr(status, name) for name in STATUS} | times

    def readdir(self, path, fh):
        with os.scandir(self.real(path)) as entries:
            return [(each.name, {"st_ino": each.inode()}, 0) for each in entries]

    def create(self, path, mode, flags):
        return os.open(self.real(path), flags, mode)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def truncate(self, path, length, fh=None):
        os.truncate(self.real(path), length)

    def release(self, path, fh):
        os.close(fh)

    def utimens(self, path, times):
        status, now = os.lstat(path := self.real(path)), time.time_ns()
        olds = status.st_atime_ns, status.st_mtime_ns
        pairs = zip(times, olds, strict=True)
        times = tuple({UTIME_NOW: now, UTIME_OMIT: old}.get(new, new) for new, old in pairs)
        os.utime(path, ns=times, follow_symlinks=False)

    def symlink(self, path, target):
        os.symlink(target, self.real(path))

    def link(self, path, source):
        os.link(self.real(source), self.real(path), follow_symlinks=False)

    def rename(self, old, new):
        source, target = self.real(old), self.real(new)
        if source == target:  # only the spelling changes
            target = f"{os.path.dirname(target)}/{os.path.basename(new)}"
        os.rename(source, target)


if __name__ == "__main__":
    os.umask(0)  # the kernel has applied the caller's
    # The kernel takes two spellings for two files, so it may remember nothing about either.
    uncached = {"entry_timeout": 0, "attr_timeout": 0, "negative_timeout": 0}
    options = {"foreground": True, "nothreads": True, "use_ino": True, "hard_remove": True}
    mfusepy.FUSE(Caseless(sys.argv[1]), sys.argv[2], **uncached, **options)
