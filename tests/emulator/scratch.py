"""A scratch copy of the source with its own build, and the tests that use the emulator there."""

import contextlib
import inspect
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INHERITED_OPTIONS = r"MPDIST_WERROR|CMAKE_C_COMPILER_LAUNCHER|EMULATOR_\w+_HEADERS"


@dataclass(eq=False)
class Test:
    name: str
    command: list
    variables: dict = field(default_factory=dict)


@dataclass
class Outcome:
    passed: bool
    seconds: float
    output: str


def source_files():
    """Tracked or not, but not ignored, as paths from the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return sorted({name for name in names.split("\0") if (ROOT / name).is_file()})


def kill_tree(pid):
    """mpirun gives each rank a process group of its own, so one signal to a group would miss them."""
    children = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, file.read_text().split())
    for child in children:
        kill_tree(child)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def each_test(suite):
    for item in suite:
        yield from each_test(item) if isinstance(item, unittest.TestSuite) else [item]


class Scratch:
    """It lies in build/NAME and is kept, so that a second run compiles only what has changed."""

    def __init__(self, name, options=(), changed=None):
        """`changed` holds the text of files that are to differ from the source, or to be added to it."""
        self.source = ROOT / "build" / name
        self.build = self.source / "build"
        self.environment = {**os.environ, "MPDIST": str(self.build / "bin/mpdist")}
        print(f"Building in {self.source}", flush=True)
        self.copy(changed or {})
        self.compile(options)

    def copy(self, changed):
        names = {*source_files(), *changed}
        for name in names:
            content = changed[name].encode() if name in changed else (ROOT / name).read_bytes()
            copy = self.source / name
            if not copy.exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
            if name not in changed:
                shutil.copymode(ROOT / name, copy)
        for folder in set(self.source.iterdir()) - {self.build}:
            for copy in list(folder.rglob("*")):
                if copy.is_file() and str(copy.relative_to(self.source)) not in names:
                    copy.unlink()

    def compile(self, options):
        cache = ROOT / "build/CMakeCache.txt"
        settings = cache.read_text() if cache.exists() else ""
        inherited = re.findall(rf"^(?:{INHERITED_OPTIONS}):.*", settings, re.MULTILINE)
        options = [f"-D{option}" for option in ["MPDIST_TESTS=ON", "MPDIST_CUDA=OFF", *inherited, *options]]
        for command in (
            ["cmake", "-S", self.source, "-B", self.build, "-G", "Ninja", *options],
            ["ninja", "-C", self.build, f"-j{len(os.sched_getaffinity(0))}"],
        ):
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode:
                sys.exit(result.stdout + result.stderr)
        if not (self.build / "bin/emulator").exists():
            sys.exit("There is no emulator. It needs the headers of the CUDA Toolkit and NCCL.")

    def op_tests(self):
        """The op cases of emulator/kernels, one test for each kernel."""
        kernels = re.findall(r"\{OF\((\w+)\)", (self.source / "kernels/check/cases.c").read_text())
        command = [self.source / "tests/emulate", self.build / "bin/test_kernels", "cuda"]
        return [
            Test(f"op cases of {name}", command, {"TEST_KERNEL": name}) for name in dict.fromkeys(kernels)
        ]

    def program_tests(self):
        """The other tests in C, with the engine's over MPI, and then those of the command line."""
        pattern = "^emulator/|^ranks/test_engine/4"
        command = ["ctest", "--test-dir", self.build, "--show-only=json-v1", "-R", pattern]
        listed = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["tests"]
        in_c = [Test(test["name"], test["command"]) for test in listed if test["name"] != "emulator/kernels"]
        return in_c + self.cli_tests()

    def cli_tests(self):
        """Those whose class uses tests/emulate. Those built on test_emulator.py run changed modules."""
        folder = self.source / "tests/cli"
        os.environ["MPDIST"] = self.environment["MPDIST"]
        loader = unittest.TestLoader()
        tests = list(each_test(loader.discover(folder)))
        if loader.errors:
            sys.exit("\n".join(loader.errors))
        found = []
        for test in tests:
            module, name = test.id().split(".", 1)
            classes = [base for base in type(test).__mro__ if base.__module__.startswith("test_")]
            text = "".join(map(inspect.getsource, classes))
            plants_faults = any(base.__module__ == "test_emulator" for base in classes)
            if not plants_faults and re.search(r"tests/emulate|\bEMULATE\b", text):
                found.append(Test(test.id(), [sys.executable, "-B", folder / f"{module}.py", "-f", name]))
        return found

    def run(self, test, limit_seconds=3600, **variables):
        """The test is ended as soon as it reports a failed op case, or has run out of time."""
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="mpdist-") as folder:
            log = Path(folder) / "output"
            environment = {**self.environment, **test.variables, **variables, "TMPDIR": folder}
            with log.open("w") as output:
                job = subprocess.Popen(
                    test.command,
                    cwd=self.source,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            while job.poll() is None:
                if b"FAILED cuda" in log.read_bytes() or time.monotonic() > started + limit_seconds:
                    kill_tree(job.pid)
                time.sleep(0.05)
            return Outcome(job.returncode == 0, time.monotonic() - started, log.read_text(errors="replace"))
