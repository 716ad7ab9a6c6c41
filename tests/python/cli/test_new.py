"""`ferrule new`."""

import subprocess
import tomllib
from pathlib import Path

import pytest

from support import run_command


@pytest.mark.parametrize("kind", ["op", "pass"])
@pytest.mark.parametrize("language", ["c", "cpp"])
def test_a_new_project_builds_and_passes_its_test(language, kind):
    run_command("new", "my-plugin/", "--lang", language, "--kind", kind)
    flags = f"-DCMAKE_{'C' if language == 'c' else 'CXX'}_FLAGS=-Wall -Wextra -Wno-missing-field-initializers -Werror"
    for command in [
        ["cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=Debug", flags],
        ["cmake", "--build", "build"],
        ["ctest", "--test-dir", "build", "--output-on-failure", "--no-tests=error"],
    ]:
        subprocess.run(command, cwd="my-plugin", check=True)
    report = run_command("check", "my-plugin/build/my_plugin.so").stdout
    assert {"op": "op my_plugin::ScaledSquare: ok", "pass": "pass my_plugin: ok"}[kind] in report
    assert "warning" not in report
    assert "@" not in Path("my-plugin/README.md").read_text()
    assert Path("my-plugin/.gitignore").exists()


def test_a_new_projects_wheel_accepts_every_later_ferrule():
    run_command("new", "my-plugin")
    assert tomllib.loads(Path("my-plugin/pyproject.toml").read_text())["project"]["dependencies"] == ["ferrule"]


def test_an_empty_folder_is_used_and_any_other_refused():
    Path("here").mkdir()
    run_command("new", ".", cwd="here")
    Path("here/here.cpp").write_text("mine")
    assert "not an empty folder" in run_command("new", "here", status=1).stderr
    assert Path("here/here.cpp").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["project", "--lang", "cuda", "--kind", "pass"], "--lang cuda is not available for --kind pass"),
        (["3d"], "start with a letter"),
        (["builtin"], "Ferrule's own"),
    ],
)
def test_a_refusal_leaves_nothing_behind(arguments, message):
    assert message in run_command("new", *arguments, status=1).stderr
    assert not list(Path().iterdir())
