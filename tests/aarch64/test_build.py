"""The C++ tests of the aarch64 build, and the programs that were frozen with each release."""

import pytest

from freeze_abi import RELEASES, Headers, output_of

every_release = pytest.mark.parametrize("release", sorted(RELEASES.glob("v[0-9]*")), ids=lambda folder: folder.name)


@pytest.mark.parametrize("program", ["api_tests", "runtime_tests", "device_tests", "concurrency_tests"])
def test_the_programs_tests_pass(arm, program):
    # qemu itself fails an assertion when the forked child of this test starts a thread.
    arm.run(arm.build / "tests" / program, "--gtest_brief=1", "--gtest_filter=-CachedOps.ThreadsWorkInAForkedChild")


@every_release
def test_every_struct_is_laid_out_as_on_x86_64(arm, release):
    pins = f'-DPINS="{release / "pins.def"}"'
    output_of(arm.cc, "-std=gnu11", "-fsyntax-only", *Headers().flags, pins, RELEASES / "pins.c")


@every_release
def test_the_programs_of_a_release_run(arm, release, tmp_path):
    compiler = [arm.cc, "-std=c99", "-D_POSIX_C_SOURCE=200112L", *Headers(release / "include").flags]
    folders = f"{arm.build}/lib:{arm.libraries}/lib"
    link = [f"-L{arm.build}/lib", f"-Wl,-rpath,{folders},-rpath-link,{folders}", "-lferrule"]
    output_of(*compiler, release / "programs" / "client.c", *link, "-o", tmp_path / "client")
    plugins = []
    for source in sorted(release.glob("programs/*.c")):
        if source.stem != "client":
            plugins.append(tmp_path / f"{source.stem}.so")
            output_of(*compiler, "-shared", "-fPIC", source, "-o", plugins[-1])
    expected = f"host: {Headers().version}\n" + (release / "programs" / "expected.txt").read_text()
    assert arm.run(tmp_path / "client", *plugins, cwd=tmp_path).stdout == expected
