"""Set up a private environment in this folder, then run the demo, the tests or the linters.

python3 run.py demo [options of `bayesnorm demo`]
python3 run.py test [options of pytest]
python3 run.py lint
python3.11 run.py lowest [options of pytest]    the tests, at the lowest declared versions

The tests run in up to four processes. With the option `-n 0` they run in one.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
LOWEST = sys.argv[1:2] == ["lowest"]
ENVIRONMENT = ROOT / (".venv-lowest" if LOWEST else ".venv-{}.{}".format(*sys.version_info))
PYTHON = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"
# Each process takes a run of neighbouring tests, which share their fits, and then helps the others.
PYTEST = ["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
# Each task's extra dependencies, and its commands.
TASKS = {
    "demo": ("", [["bayesnorm", "demo"]]),
    "test": ("[test]", [PYTEST]),
    # Old releases use what the newest of their own dependencies deprecate.
    "lowest": ("[test]", [[*PYTEST, "-W", "ignore::DeprecationWarning"]]),
    "lint": ("[lint]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]]),
}


def run(*module_and_arguments, folder=ROOT):
    if status := subprocess.call([PYTHON, "-m", *module_and_arguments], cwd=folder):
        sys.exit(status)


def install(task, extras):
    """Install what the task needs, unless that was done since pyproject.toml last changed."""
    stamp, wanted = ENVIRONMENT / f"{task}.installed", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {ENVIRONMENT.name}. This takes a few minutes, once.", file=sys.stderr)
    if not (ENVIRONMENT / "pyvenv.cfg").exists():
        venv.create(ENVIRONMENT, with_pip=True)
    installer = ["pip", "install"]
    if LOWEST:  # pip has no such mode
        run(*installer, "--quiet", "uv")
        installer = ["uv", *installer, "--resolution", "lowest-direct", "--upgrade", "--compile"]
    run(*installer, "--quiet", "--editable", f".{extras}")
    stamp.write_bytes(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("bayesnorm needs Python 3.11 or later.")
    if LOWEST and sys.version_info[:2] != (3, 11):
        sys.exit("Run this with Python 3.11, the lowest declared version.")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    task, *arguments = sys.argv[1:]
    extras, commands = TASKS[task]
    install(task, extras)
    if extras == "[test]":  # the processes fill the cores already
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for command in commands:
        run(*command, *arguments, folder=None if task == "demo" else ROOT)
