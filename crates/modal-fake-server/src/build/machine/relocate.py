"""Copies the interpreter that runs this into ROOT/usr/local, where Docker's Python images have it.

The copy has the standard library and pip, and none of the packages that were installed later.
This runs as `python -I -S -c SOURCE ROOT`, on Python 3.7 or later.
"""

from __future__ import annotations

import os
import re
import shutil
import stat
import struct
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

ROOT = Path(sys.argv[1])
PREFIX = Path("/usr/local")
OLD_PREFIX = Path(sys.base_prefix)
EXECUTABLE = Path(os.path.realpath(sys.executable))
OLD_STDLIB = Path(os.__file__).parent
# Such as `python3.12`, or `python3.14t`.
NAME = OLD_STDLIB.name
STDLIB = PREFIX / OLD_STDLIB.relative_to(OLD_PREFIX)
PACKAGES = PREFIX / "lib" / NAME / "site-packages"
IS_CONDA = (OLD_PREFIX / "conda-meta").is_dir()
LEFT_OUT = shutil.ignore_patterns(
    "site-packages", "dist-packages", "EXTERNALLY-MANAGED", "test", "*.a", "*.opt-?.pyc"
)
ELF_64 = b"\x7fELF\x02"
SHT_STRTAB, SHF_ALLOC = 3, 2
PIP = """#!/usr/local/bin/{name}
import sys
from pip._internal.cli.main import main
sys.exit(main())
"""


def inside(path: Path) -> Path:
    """Where a path of the image is on this machine. Its parent exists afterwards."""
    result = ROOT / path.relative_to("/")
    result.parent.mkdir(parents=True, exist_ok=True)
    return result


def rewrite_strings(binary: bytes, old: bytes, new: bytes) -> bytes:
    """Replaces text in C strings, and pads them so that every offset holds."""

    def padded(match: re.Match[bytes]) -> bytes:
        return match[0].replace(old, new).ljust(len(match[0]), b"\0")

    return re.sub(re.escape(old) + b"[^\0]*", padded, binary)


def relocate_binary(binary: bytes, old: bytes, new: bytes) -> bytes:
    if IS_CONDA:
        # Its builds are made for this. Its libraries move next to the modules.
        return rewrite_strings(rewrite_strings(binary, old, new), b"$ORIGIN/../..", b"$ORIGIN")
    # Other strings may share their ends, so only the loader's table, with its search path, changes.
    start, size, count = struct.unpack_from("=Q10xHH", binary, 0x28)
    for index in range(count):
        kind, flags, offset, length = struct.unpack_from("=4xIQ8xQQ", binary, start + index * size)
        if (kind, flags) == (SHT_STRTAB, SHF_ALLOC):
            end = offset + length
            return binary[:offset] + rewrite_strings(binary[offset:end], old, new) + binary[end:]
    return binary


def copy_file(source: Path, target: Path) -> None:
    content = source.read_bytes()
    old, new = bytes(OLD_PREFIX), bytes(PREFIX)
    # A shorter prefix is one such as /usr, which the image has too.
    if len(old) >= len(new):
        if content.startswith(ELF_64):
            content = relocate_binary(content, old, new)
        elif b"\0" not in content:
            content = content.replace(old, new)
    if "sysconfig" in (source.stem, source.parent.name) and source.suffix == ".py":
        # Debian and Fedora install below `local`, which is part of the prefix now.
        content = content.replace(b"base}/local", b"base}")
    target.write_bytes(content)
    found = os.stat(source)
    os.chmod(target, 0o755 if found.st_mode & stat.S_IXUSR else 0o644)
    # Compiled modules are valid only while their sources keep their times.
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


def copy_tree(source: Path, target: Path) -> None:
    names = os.listdir(source)
    inside(target).mkdir(exist_ok=True)
    for name in set(names) - LEFT_OUT(str(source), names):
        if (source / name).is_dir():
            copy_tree(source / name, target / name)
        elif (source / name).is_file():
            copy_file(source / name, inside(target / name))


def copy_libraries() -> None:
    """Copies the shared libraries that came with the interpreter, as conda's OpenSSL does."""
    if Path("/usr") == OLD_PREFIX:
        return
    modules = map(str, (OLD_STDLIB / "lib-dynload").glob("*.so"))
    listing = subprocess.run(["ldd", str(EXECUTABLE), *modules], capture_output=True, text=True)
    for found in set(re.findall(r"=> (/.*) \(0x", listing.stdout)):
        library = Path(os.path.normpath(found))
        if OLD_PREFIX not in library.parents:
            if not str(library).startswith(("/usr/", "/lib", "/opt/")):
                sys.exit(f"it needs {library}, which no image has")
            continue
        target = PREFIX / library.relative_to(OLD_PREFIX)
        # In /usr/local/lib, ldconfig would hand them to every other program too.
        if IS_CONDA and not library.name.startswith("libpython"):
            target = STDLIB / "lib-dynload" / library.name
        copy_file(library, inside(target))


def add_pip() -> None:
    directories = [OLD_STDLIB / "ensurepip/_bundled", sysconfig.get_config_var("WHEEL_PKG_DIR")]
    wheels = [wheel for it in directories if it for wheel in Path(it).glob("*.whl")]
    for wheel in wheels:
        if wheel.name.startswith("pip-") or sys.version_info < (3, 12):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(inside(PACKAGES))
    if not inside(PACKAGES / "pip").is_dir():
        # Debian has no wheel without python3-venv.
        for installed in (OLD_PREFIX / "lib/python3/dist-packages").glob("pip*"):
            if re.fullmatch(r"pip(-\d.*)?", installed.name):
                copy_tree(installed, PACKAGES / installed.name)
    for name in ["pip", "pip3", NAME.replace("python", "pip")]:
        script = inside(PREFIX / "bin" / name)
        script.write_text(PIP.format(name=NAME))
        script.chmod(0o755)


def link(path: Path, target: str) -> None:
    if not os.path.lexists(inside(path)):
        inside(path).symlink_to(target)


def hide_host_packages() -> None:
    """Marks as deleted what this machine itself has installed in the same directory."""
    for entry in PACKAGES.glob("*"):
        if not os.path.lexists(inside(entry)):
            os.mknod(inside(entry), stat.S_IFCHR, 0)


def main() -> None:
    os.umask(0o022)
    copy_file(EXECUTABLE, inside(PREFIX / "bin" / NAME))
    for name in ["python", "python3"]:
        link(PREFIX / "bin" / name, NAME)
    copy_tree(OLD_STDLIB, STDLIB)
    for headers in (OLD_PREFIX / "include").glob(NAME + "*"):
        copy_tree(headers, PREFIX / "include" / headers.name)
    copy_libraries()
    inside(PACKAGES).mkdir(exist_ok=True)
    add_pip()
    # Debian's Python installs there. The link also hides this machine's own.
    link(PACKAGES.with_name("dist-packages"), PACKAGES.name)
    if (OLD_PREFIX / "ssl/cert.pem").exists():
        link(PREFIX / "ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt")
    hide_host_packages()


main()
