"""Installing as a user does: outside the checkout, with only the system's tools on the PATH."""

import platform
import shutil
import subprocess

import pytest

from bare import Bare
from create_environment import Packages, create
from installed import packaged, run_model_and_plugin
from package import python_of
from support import ROOT


@pytest.mark.parametrize(
    ("package", "tag", "expected"),
    [
        ("python=3.11", "cp311-cp311", "Python 3.11, NumPy 2, GIL on"),
        ("python=3.12", "cp312-abi3", "Python 3.12, NumPy 2, GIL on"),
        ("python=3.13", "cp312-abi3", "Python 3.13, NumPy 2, GIL on"),
        ("python=3.14=*_cp314", "cp312-abi3", "Python 3.14, NumPy 2, GIL on"),
        ("python-freethreading=3.14", "cp314-cp314t", "Python 3.14, NumPy 2, GIL off"),
    ],
)
def test_each_python_has_a_wheel(package, tag, expected, tmp_path, rng):
    bare = Bare(tmp_path / "bare", python_of(package))
    bare.install(packaged(f"-{tag}-manylinux_2_28_{platform.machine()}.whl"))
    assert run_model_and_plugin(bare, rng) == expected


def test_the_last_commit_installs_from_its_git_url(tmp_path, rng):
    """This Python has no headers, like Debian's without python3-dev, so the build has to fetch those too."""
    create(Packages(["python=3.13"]), tmp_path / "python")
    shutil.rmtree(tmp_path / "python" / "include")
    bare = Bare(tmp_path / "bare", tmp_path / "python" / "bin" / "python")
    bare.install(f"git+file://{ROOT}")
    assert run_model_and_plugin(bare, rng) == "Python 3.13, NumPy 2, GIL on"
    bare.assert_self_contained(bare.python("print(ferrule._native.__file__)"), bare.folder)


def test_the_source_distribution_has_every_file_of_the_checkout():
    """So it builds as the git URL does."""
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    listed = subprocess.check_output(["tar", "--list", "--file", packaged(".tar.gz")], text=True).splitlines()
    assert {name for name in tracked if (ROOT / name).exists()} <= {name.partition("/")[2] for name in listed}
