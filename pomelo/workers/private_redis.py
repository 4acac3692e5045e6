"""Mends the tail of the private Redis's append-only file, and then becomes that Redis.

After a power cut the file can end in half a write, or in zeros where the disk had not stored it yet. Redis refuses to
start on most such files.

Usage: python -m pomelo.workers.private_redis HOME PROGRAM
"""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from pomelo.core.errors import PomeloError
from pomelo.core.settings import Home

END_OF_A_COMMIT = b"*1\r\n$4\r\nEXEC\r\n"


def newest_file(folder: Path) -> Path | None:
    """Return the file to which Redis appends, if any. Since Redis 7 a manifest lists several, and that one last."""
    manifest = folder / "appendonlydir" / "appendonly.aof.manifest"
    if manifest.exists():
        names = re.findall(r"^file (\S+) seq \d+ type i", manifest.read_text(), re.MULTILINE)
        found = [manifest.with_name(name) for name in names]
    else:
        found = [folder / "appendonly.aof"]
    if found and found[-1].exists():
        return found[-1]
    return None


def sound_length(program: str, path: Path) -> int | None:
    """Return how many of the file's first bytes are whole writes, or None if Redis's checker does not say."""
    # The server is also the checker, and goes by the name that it is called by.
    checked = subprocess.run(
        ["redis-check-aof", str(path)], executable=program, stdin=subprocess.DEVNULL, capture_output=True
    )
    found = re.search(rb"ok_up_to=(\d+)", checked.stdout)
    if found is None:
        return None
    return int(found[1])


def mend(program: str, folder: Path) -> Path | None:
    """Cut a damaged tail off, and return the path of a copy of the file as it was. Return None if it was sound."""
    path = newest_file(folder)
    if path is None:
        return None
    length = sound_length(program, path)
    if length is None or length >= path.stat().st_size:
        return None
    with path.open("rb") as file:
        file.seek(length)
        if END_OF_A_COMMIT in file.read():
            raise PomeloError(
                f"{path} is damaged at byte {length}, and whole changes follow, so it was left as it is. Restore it "
                f"from a backup, or copy it and give those changes up with `truncate -s {length} {path}`"
            )
    copy = folder / f"{path.name}.damaged-{time.time_ns()}"
    try:
        shutil.copyfile(path, copy)
    except OSError:
        copy.unlink(missing_ok=True)  # half a copy for each try would fill the disk
        raise
    os.truncate(path, length)
    return copy


def main(home: Home, program: str) -> None:
    folder = home.path / "redis"
    folder.mkdir(exist_ok=True)
    copy = mend(program, folder)
    if copy:
        print(f"Cut the damaged tail off the append-only file. The file as it was is kept as {copy}", flush=True)
    options = ["--port", "0", "--unixsocket", home.socket("redis"), "--unixsocketperm", "700", "--save", ""]
    options += ["--set-proc-title", "no"]  # the title would overwrite its environment, by which it can be found
    os.execv(program, [program, *options, "--appendonly", "yes", "--dir", str(folder)])


if __name__ == "__main__":
    try:
        main(Home(sys.argv[1]), sys.argv[2])
    except (PomeloError, OSError) as error:
        sys.exit(f"Redis cannot start: {error}")
