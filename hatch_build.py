"""With NACRE_COMPILE=1, a wheel also holds the path of a request as machine code.

mypyc makes it from the same source, which stays in the wheel. It needs a C compiler and Python's
headers. Nothing is written beside the source, where a compiled module would hide later edits.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# A class and those that extend it must be compiled together, or not at all. A run with no traffic
# loads none of these: that would slow its start.
COMPILED = """
    _audit/ocsf
    _policy/barred _policy/decide _policy/learning _policy/requests
    _providers/inject _providers/scrub
    _supervisor/exchange _supervisor/inquiry _supervisor/leg _supervisor/message _supervisor/own
    _supervisor/outbox _supervisor/pipeline _supervisor/replies _supervisor/service
    _supervisor/traces _supervisor/turn _supervisor/upstream
    _supervisor/http1/client _supervisor/http1/reader _supervisor/http1/server
    _supervisor/http1/writer
"""


class Compile(BuildHookInterface):
    @property
    def wanted(self):
        answer = os.environ.get("NACRE_COMPILE") or "0"
        if answer not in ("0", "1"):
            raise ValueError("NACRE_COMPILE must be 0 or 1")
        return answer == "1"

    def dependencies(self):
        if not self.wanted:
            return []
        pins = Path(self.root, "constraints.txt").read_text().split()
        return ["setuptools", *(pin for pin in pins if pin.startswith("mypy=="))]

    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable" or not self.wanted:
            return
        folder = Path(self._scratch.name)
        shutil.copytree(Path(self.root, "src/nacre"), folder / "nacre")
        subprocess.run([sys.executable, __file__], cwd=folder, check=True)
        for library in folder.glob("nacre/**/*.so"):
            build_data["force_include"][str(library)] = str(library.relative_to(folder))
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()


def compile_here():
    from mypyc.build import mypycify
    from setuptools import setup

    # The types of other packages are left out, so the result is the same wherever it is built.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    files = [f"nacre/{name}.py" for name in COMPILED.split()]
    modules = mypycify([*options, *files], debug_level="0", group_name="nacre._compiled")
    for module in modules:
        module.extra_compile_args += ["-fvisibility=hidden"]
    setup(packages=[], ext_modules=modules, script_args=["--quiet", "build_ext", "--inplace"])


if __name__ == "__main__":
    compile_here()
