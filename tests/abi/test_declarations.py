"""The headers and the library against what each released ABI was frozen as."""

import re
import shutil
import subprocess

import pytest

from freeze_abi import CC, RELEASES, Headers, output_of, vocabulary
from support import BUILD

LIBRARY = BUILD / "lib" / "libferrule.so"


def complaints_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    return "" if result.returncode == 0 else result.stdout + result.stderr or f"status {result.returncode}"


def broken_pins(include, release):
    """With every addition in view, none of which may have displaced anything."""
    pins = f'-DPINS="{release / "pins.def"}"'
    return complaints_of(CC, "-std=gnu11", "-fsyntax-only", *Headers(include).flags, pins, RELEASES / "pins.c")


def differences(include, release, folder):
    """Code that targets the release must see exactly what it saw then: additions are hidden from it."""
    if not shutil.which("abidiff"):
        pytest.skip("libabigail is not installed")
    (folder / "now.abi").write_text(Headers(include, release.name[1:]).baseline())
    return complaints_of("abidiff", "--leaf-changes-only", release / "baseline.abi", folder / "now.abi")


def test_libabigail_finds_no_difference(release, tmp_path):
    assert differences(Headers().include, release, tmp_path) == ""


def test_every_constant_type_field_and_slot_is_as_pinned(release):
    assert broken_pins(Headers().include, release) == ""


def test_the_pins_and_the_baseline_are_those_of_the_frozen_headers(release, tmp_path):
    assert list(Headers(release / "include").pins()) == (release / "pins.def").read_text().splitlines()
    assert differences(release / "include", release, tmp_path) == ""
    assert not re.search(r"='[^']*/", (release / "baseline.abi").read_text()), "it has a path"


def test_appending_is_no_break(release, next_build, tmp_path):
    assert broken_pins(next_build / "include", release) == ""
    assert differences(next_build / "include", release, tmp_path) == ""


RESET, CLONE = r"  frl_error\* \(\*state_reset\).*\n", r"  frl_error\* \(\*state_clone\).*\n"

# An edit of the headers, and what libabigail and the pins then say. None: that one does not notice.
BREAKS = {
    "narrower field": ("int64_t max_plans", "int32_t max_plans", "max_plans", "max_plans has another type"),
    "inserted field": ("  uint64_t seed;", "  int64_t more;\n  uint64_t seed;", "more", "seed has moved"),
    "unguarded field": ("  int64_t memory_peak;", "  int64_t memory_peak, more;", "more", None),
    "renamed field": (" memory_peak;", " peak;", None, "memory_peak"),
    "swapped slots": (f"({RESET})({CLONE})", r"\2\1", "state_clone", "state_clone has moved"),
    "changed parameter": ("axis, int64_t capacity", "axis, int32_t capacity", "state_reserve", "state_reserve has"),
    "changed callback": ("end, int32_t worker", "end, int64_t worker", "parallel_for|task_fn", "frl_task_fn has"),
    "removed function": (r"FRL_EXPORT .* frl_state_reset\(.*", "", "frl_state_reset", "frl_state_reset"),
    "changed constant": ("FRL_ERROR_IO = 7", "FRL_ERROR_IO = 12", None, "FRL_ERROR_IO has another value"),
    "changed name": ("ferrule.device/1", "ferrule.device/2", None, "FRL_DEVICE_V1 has another value"),
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_noticed(name, tmp_path):
    pattern, replacement, *expected = BREAKS[name]
    release = RELEASES / "v1"
    include = shutil.copytree(release / "include", tmp_path / "include")
    for header in include.glob("ferrule/*.h"):
        header.write_text(re.sub(pattern, replacement, header.read_text()))
    reports = differences(include, release, tmp_path), broken_pins(include, release)
    for wanted, report in zip(expected, reports, strict=True):
        assert wanted is None or re.search(wanted, report)


def test_the_library_exports_the_declared_functions_and_nothing_else(release):
    exported = set(output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY).split())
    assert exported == Headers().functions.keys() - {"frl_plugin_init"}
    assert exported >= Headers(release / "include").functions.keys() - {"frl_plugin_init"}
    assert "soname: [libferrule.so.1]" in output_of("readelf", "--dynamic", LIBRARY)


@pytest.mark.parametrize("compiler", [CC, "clang"], ids=["gcc", "clang"])
@pytest.mark.parametrize("standard", ["c99", "c++11", "c++20"])
def test_each_header_is_strictly_valid_alone_and_has_no_padding(compiler, standard, tmp_path):
    headers = Headers()
    for header in headers.include.glob("ferrule/*.h"):
        (tmp_path / header.stem).write_text(f"#include <ferrule/{header.name}>\n")
    strict = ["-pedantic-errors", "-Wall", "-Wextra", "-Wpadded", "-Wundef", "-Werror", "-fsyntax-only"]
    language = ["-xc++"] if "++" in standard else ["-xc", "-Wstrict-prototypes"]
    assert complaints_of(compiler, f"-std={standard}", *strict, *headers.flags, *language, *tmp_path.iterdir()) == ""


def test_every_struct_starts_with_its_size():
    firsts = {next(iter(fields.items())) for fields in Headers().structs.values()}
    assert firsts == {("struct_size", "uint64_t")}


def test_ops_passes_and_formats_have_only_gained(release):
    now = vocabulary()
    for name, *facts in map(str.split, (release / "vocabulary.txt").read_text().splitlines()):
        assert name in now and set(facts) <= set(now[name]), name
        demands = [fact for fact in now[name] if re.fullmatch(r".*!|in\d+=[^?]*", fact)]
        assert set(demands) <= set(facts), f"{name} requires more than it did"
