"""Plugins and programs built as their authors would, outside this project's build."""

import shlex
import shutil
import subprocess
import tomllib

import numpy as np
import pytest

import ferrule
from support import BUILD, ROOT, assert_close, make_model, node, run

EXTENSIONS = ROOT / "examples" / "extensions"


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(compiler, source, library, *flags):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    includes = shlex.split(call("pkg-config", "--cflags", "ferrule"))
    call(compiler, *flags, "-shared", "-fPIC", *includes, source, "-o", library)
    return library


def test_the_c_example_needs_only_the_include_paths(context, tmp_path):
    context.load_plugin(build("cc", EXTENSIONS / "cube" / "cube.c", tmp_path / "cube.so", "-std=c99"))
    feeds = {"x": np.float32([2, -3])}
    model = make_model([node("example::Cube", "x", "y")], feeds, "y")
    assert_close(run(model, feeds, context=context), [np.float32([8, -27])])


def test_plugins_of_different_compilers_and_string_abis_run_in_one_host(context, tmp_path):
    toolchains = {
        "cube/cube.c": ["tcc"],
        "softshrink/softshrink.cpp": ["g++-12", "-std=c++20"],
        "fuse_swish/fuse_swish.cpp": ["clang++", "-std=c++20"],
        "streaming_filter/streaming_filter.cpp": ["g++", "-std=c++20", "-D_GLIBCXX_USE_CXX11_ABI=0"],
    }
    for source, (compiler, *flags) in toolchains.items():
        context.load_plugin(build(compiler, EXTENSIONS / source, tmp_path / f"{compiler}.so", *flags))
    nodes = [
        node("example::Cube", "x", "c"),
        node("example::SoftShrink", "c", "s"),
        node("Sigmoid", "s", "gate"),
        node("Mul", "s gate", "gated"),
        node("example::StreamingFilter", "gated", "y", taps=[2.0]),
    ]
    feeds = {"x": np.float32([[2, -1]])}
    shrunk = np.float32([[7.5, -0.5]])
    results = run(make_model(nodes, feeds, "y"), feeds, context=context, passes=["fuse_swish"])
    assert_close(results, [2 * shrunk / (1 + np.exp(-shrunk))])

    # The exception of a plugin with its own idea of std::string becomes an ordinary error.
    with pytest.raises(Exception, match="the signal must be"):
        run(make_model(nodes, {"x": feeds["x"][0]}, "y"), {"x": feeds["x"][0]}, context=context)


def test_the_rust_crate_has_the_librarys_version():
    crate = tomllib.loads((ROOT / "bindings" / "rust" / "Cargo.toml").read_text())
    assert crate["package"]["version"] == ferrule.__version__


@pytest.mark.parametrize(("wanted", "is_found"), [("0.1", True), ("0.1.0", True), ("0.2", True), ("99", False)])
def test_cmake_accepts_this_release_for_any_earlier_one(wanted, is_found, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(outside C)
        find_package(Ferrule {wanted} QUIET PATHS "{BUILD}" NO_DEFAULT_PATH)
        message(STATUS "found: ${{Ferrule_FOUND}}, version: ${{Ferrule_VERSION}}.")
    """)
    expected = f"found: 1, version: {ferrule.__version__}." if is_found else "found: 0, version: ."
    assert expected in call("cmake", "-S", tmp_path, "-B", tmp_path / "build")


def test_an_installation_can_be_moved_and_built_against(tmp_path):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    (package,) = prefix.glob("lib*/cmake/Ferrule")

    call("cmake", "-S", EXTENSIONS / "cube", "-B", tmp_path / "cube", f"-DFerrule_DIR={package}")
    call("cmake", "--build", tmp_path / "cube")
    assert "example::Cube: ok" in call(prefix / "bin" / "ferrule", "check", tmp_path / "cube" / "cube.so")

    flags = call("pkg-config", "--cflags", "--libs", package.parents[1] / "pkgconfig" / "ferrule.pc")
    assert str(ROOT / "include") not in flags
    call("cc", ROOT / "examples" / "clients" / "run_model.c", *shlex.split(flags), "-o", tmp_path / "run_model")
    assert str(prefix) in call("ldd", tmp_path / "run_model")
