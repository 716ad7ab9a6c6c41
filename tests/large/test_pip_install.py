"""`pip install` from a git URL, in the build environment."""

import os
import subprocess
import sys

from bare import Bare
from support import ROOT


def test_the_last_commit_installs_from_git_and_then_needs_no_conda(tmp_path):
    bare = Bare(tmp_path / "bare")
    # With the checkout's relative paths and flags, ccache serves all but what includes the other Python's headers.
    environment = os.environ | {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    del environment["PYTHONPATH"]
    command = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        bare.folder / "venv/bin/python",
        "install",
        f"git+file://{ROOT}",
    ]
    subprocess.run([*command, "-C", "cmake.define.FERRULE_WERROR=ON"], env=environment, check=True)
    assert bare.python("print(ferrule.ops.Relu([-1, 2]).tolist())") == "[0, 2]"
    bare.assert_self_contained(bare.python("print(ferrule._native.__file__)"), bare.folder)
