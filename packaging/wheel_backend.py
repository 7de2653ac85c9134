"""Turns an installed tree into a wheel, and is the build backend for pip.

The wheel has no Python in it. It puts bin/vacate and lib/libvacate.so under the environment's prefix,
where each finds the other as in any install; meson-python would move the library into site-packages.

Usage: wheel_backend.py TREE PLATFORM OUTPUT_FOLDER
"""

import base64
import hashlib
import re
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class UnsupportedOperation(Exception):
    pass


def project_version() -> str:
    return str(re.findall(r"\bversion: '([^']+)'", (ROOT / "meson.build").read_text())[0])


def wheel_contents(tree: Path, stem: str, tag: str) -> dict[str, bytes]:
    contents = {}
    for path in sorted(path for path in tree.rglob("*") if path.is_file()):
        inner = f"scripts/{path.name}" if path.parent == tree / "bin" else f"data/{path.relative_to(tree)}"
        contents[f"{stem}.data/{inner}"] = path.read_bytes()
    contents[f"{stem}.dist-info/LICENSE"] = (ROOT / "LICENSE").read_bytes()
    contents[f"{stem}.dist-info/METADATA"] = (
        f"Metadata-Version: 2.1\nName: vacate\nVersion: {project_version()}\n"
        "Summary: Makes unmodified CUDA servers give GPU memory back\nLicense: MIT\n"
    ).encode()
    contents[f"{stem}.dist-info/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: vacate\nRoot-Is-Purelib: false\nTag: {tag}\n"
    ).encode()
    record = ""
    for name, data in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(data)}\n"
    contents[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    return contents


def write_wheel(tree: Path, platform: str, folder: Path) -> str:
    stem, tag = f"vacate-{project_version()}", f"py3-none-{platform}"
    name = f"{stem}-{tag}.whl"
    with zipfile.ZipFile(folder / name, "w") as wheel:
        for inner, data in wheel_contents(tree, stem, tag).items():
            entry = zipfile.ZipInfo(inner)
            entry.external_attr = (stat.S_IFREG | (0o755 if data.startswith(b"\x7fELF") else 0o644)) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def downloaded_headers() -> list[str]:
    folders = [path.parent for entry in sys.path for path in Path(entry).glob("nvidia/*/include/cuda.h")]
    return [f"-Dtoolkit_include={folder}" for folder in folders[:1]]


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        build, tree = Path(scratch, "build"), Path(scratch, "tree")
        settings = ["--prefix=/", "--libdir=lib", "-Dcommand=enabled", "-Dpkgconfig.relocatable=true"]
        subprocess.run(
            ["meson", "setup", str(build), str(ROOT), *settings, *downloaded_headers()], check=True
        )
        subprocess.run(["meson", "install", "-C", str(build), "--strip", f"--destdir={tree}"], check=True)
        return write_wheel(tree, "linux_x86_64", Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("'meson dist' makes the source archive")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    write_wheel(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
