"""Plugins and an application that are built from older or newer headers than the host."""

import os
import re
import subprocess

import pytest

from freeze_abi import CC, RELEASES, Headers, output_of
from support import BUILD

PRESENT = Headers().version
FLAGS = ["-std=c99", "-pedantic-errors", "-Wall", "-Werror", "-D_POSIX_C_SOURCE=200112L", "-fstack-protector-all"]


def build_plugin(source, headers, folder):
    library = folder / f"{source.stem}.so"
    output_of(CC, *FLAGS, *headers.flags, "-shared", "-fPIC", "-Wl,--no-undefined", source, "-o", library)
    return library


def build_plugins(release, headers, folder):
    sources = [source for source in sorted(release.glob("programs/*.c")) if source.stem != "client"]
    return [build_plugin(source, headers, folder) for source in sources]


def build_client(release, headers, folder):
    link = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lferrule"]
    output_of(CC, *FLAGS, *headers.flags, release / "programs" / "client.c", *link, "-o", folder / "client")
    return folder / "client"


@pytest.fixture
def run(next_build, tmp_path):
    """Runs a program with the host of that version."""

    def run(host, *command):
        preload = {"LD_PRELOAD": str(next_build / "libferrule.so")} if host > PRESENT else {}
        return subprocess.run(command, cwd=tmp_path, env=os.environ | preload, capture_output=True, text=True)

    return run


@pytest.fixture
def check(release, run):
    """Runs the release's client, which must print what it always has."""

    def check(host, *command):
        result = run(host, *command)
        expected = f"host: {host}\n" + (release / "programs" / "expected.txt").read_text()
        assert (result.stderr, result.stdout, result.returncode) == ("", expected, 0)

    return check


def test_programs_of_a_release_run_on_this_host_and_the_next(release, check, tmp_path):
    frozen = Headers(release / "include")
    command = build_client(release, frozen, tmp_path), *build_plugins(release, frozen, tmp_path)
    check(PRESENT, *command)
    check(PRESENT + 1, *command)


def test_the_programs_of_a_later_release_name_all_that_it_added(release):
    def pinned_names(folder):
        """A field counts together with its struct."""
        return set(re.findall(r"^(?:FIELD\((\w+), |\w+\()(\w+)", (folder / "pins.def").read_text(), re.MULTILINE))

    number = int(release.name[1:])
    added = pinned_names(release) - pinned_names(RELEASES / f"v{max(number - 1, 1)}")
    code = "".join(source.read_text() for source in release.glob("programs/*.[ch]"))
    code = re.sub(r'/\*.*?\*/|"[^"\n]*"', "", code, flags=re.DOTALL)
    patterns = {rf"(\.|->){name}\b" if struct else rf"\b(frl_)?{name}\b" for struct, name in added}
    assert not [pattern for pattern in patterns if not re.search(pattern, code) and "struct_size" not in pattern]


def test_programs_from_the_next_headers_run_on_this_host_if_they_need_nothing_new(release, check, next_build, tmp_path):
    # The client's structs are longer than the host's, with zero in what that does not know.
    client = build_client(release, Headers(next_build / "include", PRESENT + 1), tmp_path)
    check(PRESENT, client, *build_plugins(release, Headers(next_build / "include", PRESENT), tmp_path))


def test_plugins_that_need_the_next_host_run_there_and_are_refused_here(release, check, run, next_build, tmp_path):
    newer = Headers(next_build / "include", PRESENT + 1)
    client = build_client(release, Headers(release / "include"), tmp_path)
    plugin = build_plugin(RELEASES / "next" / "newer_plugin.c", newer, tmp_path)
    check(PRESENT + 1, client, plugin, *build_plugins(release, newer, tmp_path))

    refusal = run(PRESENT, client, plugin)
    assert refusal.returncode == 1
    assert f"it needs ABI {PRESENT + 1}, but this version of Ferrule has ABI {PRESENT}" in refusal.stderr


def test_the_target_hides_what_is_newer(next_build, tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        build_plugin(RELEASES / "next" / "newer_plugin.c", Headers(next_build / "include", PRESENT), tmp_path)
    assert "appended" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("program", "tests"),
    [
        # These two set a field just beyond the present version's, which the next host knows.
        ("api_tests", "-Boundary.AnUnknownFieldIs*:Misuse.EveryFunction*"),
        ("device_tests", "*"),
        ("allocation_tests", "WarmCall.*"),
    ],
)
def test_the_tests_of_this_version_and_its_builtins_pass_on_the_next_host(run, program, tests):
    result = run(PRESENT + 1, BUILD / "tests" / program, "--gtest_brief=1", f"--gtest_filter={tests}")
    assert result.returncode == 0, result.stdout + result.stderr
