"""Print the folder that holds cuda.h: the one given, or else that of an installed toolkit."""

import os
import shutil
import sys
from pathlib import Path


def toolkit_folders() -> list[Path]:
    roots = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    if nvcc := shutil.which("nvcc"):
        roots.append(Path(nvcc).resolve().parent.parent)
    roots += [Path("/usr/local/cuda"), Path("/opt/cuda"), Path("/usr")]
    return [root / "include" for root in roots]


def main(given: str) -> None:
    folders = [Path(given)] if given else toolkit_folders()
    for folder in folders:
        if (folder / "cuda.h").is_file():
            print(folder.resolve())
            return
    sys.exit(
        f"no cuda.h in {', '.join(map(str, folders))}: pass -Dtoolkit_include=FOLDER, "
        "or run scripts/build, which downloads NVIDIA's headers"
    )


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "")
