"""Shows one folder at another, and ignores the case and Unicode form of names as APFS does."""
import os
import sys
import unicodedata

from fusepy import FUSE, Operations

TOP, MOUNT = sys.argv[1:]


def fold(name):
    return unicodedata.normalize("NFC", name).lower()


def stored(path):
    found = TOP
    for name in filter(None, path.split("/")):
        if not os.path.lexists(f"{found}/{name}"):
            name = next((one for one in os.listdir(found) if fold(one) == fold(name)), name)
        found += f"/{name}"
    return found


def on_stored(call):
    return lambda self, path, *args: call(stored(path), *args)


class LooseNames(Operations):
    use_ns = True
    chmod, chown, mkdir, mknod, open, readlink, rmdir, symlink, unlink = map(
        on_stored,
        [os.chmod, os.lchown, os.mkdir, os.mknod, os.open, os.readlink, os.rmdir, lambda a, b: os.symlink(b, a), os.unlink],
    )

    def init(self, path):
        print("mounted", flush=True)

    def getattr(self, path, fh=None):
        stats = os.lstat(stored(path))
        fields = {key: getattr(stats, key) for key in ["st_ino", "st_mode", "st_nlink", "st_uid", "st_gid", "st_size"]}
        return fields | {key: getattr(stats, f"{key}_ns") for key in ["st_atime", "st_mtime", "st_ctime"]}

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(stored(path))]

    def rename(self, old, new):
        source, target = stored(old), stored(new)
        if source == target:
            target = f"{os.path.dirname(target)}/{os.path.basename(new)}"
        os.rename(source, target)

    def link(self, new, old):
        os.link(stored(old), stored(new))

    def utimens(self, path, times=None):
        os.utime(stored(path), **({"ns": times} if times else {}), follow_symlinks=False)

    def truncate(self, path, length, fh=None):
        os.truncate(stored(path) if fh is None else fh, length)

    def create(self, path, mode, fi=None):
        return os.open(stored(path), os.O_RDWR | os.O_CREAT, mode)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        os.close(fh)


# The kernel must not cache names, because it takes two spellings for two files.
FUSE(LooseNames(), MOUNT, foreground=True, nothreads=True, use_ino=True, entry_timeout=0, attr_timeout=0)
