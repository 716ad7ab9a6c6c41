"""What `./dev package` wrote to dist/, used with nothing but the system's Python, compiler and CMake."""

import json
import platform
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ferrule
from bare import SYSTEM, Bare
from installed import packaged, run_model_and_plugin
from package import python_of
from support import ROOT, make_model, node

X = np.float32([2, -3])

# In strict mode, a comment that ignores an error which is not there is an error itself.
USER = """
import ferrule

op = ferrule.compile(ferrule.trace(lambda x: ferrule.ops.Relu(x), ferrule.Type("float32", (2,))))
try:
    print(op.run([[-1, 2]], timeout=60.0)[0].tolist())
except ferrule.TimedOutError:
    op([-1, 2], timeout="never")  # type: ignore[arg-type]
    ferrule.ops.Softmax([1.0], axes=0)  # type: ignore[call-arg]
"""


PLATFORM = f"manylinux_2_28_{platform.machine()}"
WHEEL, STABLE_WHEEL = f"-cp311-cp311-{PLATFORM}.whl", f"-cp312-abi3-{PLATFORM}.whl"
SDK = f"-linux-{platform.machine()}.tar.gz"


def audited_glibc(wheel):
    """The minor version of the oldest glibc on which auditwheel says that the wheel works. MPI is the user's own."""
    with tempfile.TemporaryDirectory() as folder:
        SYSTEM.run(sys.executable, "-m", "wheel", "unpack", wheel, "--dest", folder)
        (unpacked,) = Path(folder).iterdir()
        (unpacked / "ferrule/lib/ferrule/mpi.so").unlink(missing_ok=True)
        SYSTEM.run(sys.executable, "-m", "wheel", "pack", unpacked, "--dest-dir", folder)
        report = SYSTEM.run(sys.executable, "-m", "auditwheel", "show", *Path(folder).glob("*.whl"))
    return int(re.search(r'platform tag: "manylinux_2_(\d+)_', " ".join(report.split()))[1])


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    bare = Bare(tmp_path_factory.mktemp("wheel") / "some where")
    bare.install(packaged(WHEEL))
    return bare


def save_model(folder, op):
    (folder / "model.onnx").write_bytes(make_model([node(op, "x", "y")], {"x": X}, "y").SerializeToString())
    np.save(folder / "x.npy", X)


def test_the_wheel_runs_a_model_with_a_plugin_that_is_built_against_it(installed):
    flags = shlex.split(installed.run("python", "-m", "ferrule", "--cflags"))
    installed.run("cc", "-shared", "-fPIC", *flags, ROOT / "examples/extensions/cube/cube.c", "-o", "cube.so")
    save_model(installed.folder, "example::Cube")
    code = 'ferrule.load_plugin("./cube.so"); print(ferrule.compile(ferrule.load("model.onnx"))([2, -3]).tolist())'
    assert installed.python(code) == "[8.0, -27.0]"
    assert "example::Cube: ok" in installed.run("ferrule", "check", "./cube.so")


@pytest.mark.parametrize("wheel", [WHEEL, STABLE_WHEEL])
def test_auditwheel_accepts_the_wheels_tag(wheel):
    assert audited_glibc(packaged(wheel)) <= 28


def test_the_wheel_for_the_stable_abi_works_with_numpy_1(tmp_path, rng):
    bare = Bare(tmp_path / "bare", python_of("python=3.12"))
    bare.install(packaged(STABLE_WHEEL), "numpy==1.26.*")
    assert run_model_and_plugin(bare, rng) == "Python 3.12, NumPy 1, GIL on"


def test_the_wheel_decodes_an_image_with_its_own_codecs(installed):
    pixels = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    Image.fromarray(pixels).save(installed.folder / "image.tiff", compression="tiff_lzw")
    code = """import numpy; ferrule.load_plugin("images")
print(ferrule.ops.ImageDecoder(numpy.fromfile("image.tiff", "u1")).tolist())"""
    assert installed.python(code) == str(pixels.tolist())


def test_pip_downloads_a_toolchain_only_where_the_libraries_are_missing():
    code = """import sys; sys.path.append("tools/build_backend")
import ferrule_backend; print(ferrule_backend.get_requires_for_build_wheel())"""
    assert "rattler" in SYSTEM.run(sys.executable, "-c", code, cwd=ROOT)
    assert "rattler" not in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)


def test_the_wheel_stands_in_for_onnx_runtime_and_loads_its_own_plugins(installed):
    save_model(installed.folder, "ai.onnx.ml::Binarizer")
    code = 'import ferrule.ort; print(ferrule.ort.InferenceSession("model.onnx").run(None, {"x": [2, -3]})[0].tolist())'
    assert installed.python(code) == "[1.0, 0.0]"


def test_the_wheel_needs_only_the_systems_libraries(installed):
    package = installed.folder / installed.python("print(ferrule.__path__[0])")
    binaries = [path for path in package.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]
    assert {"ferrule", "libferrule.so.1", "libferrule_onnxruntime.so"} < {path.name for path in binaries}
    for binary in binaries:
        installed.assert_self_contained(binary, package)
    assert (package / "lib" / "libferrule.so.1").stat().st_size < 12_000_000


def test_both_packages_have_each_first_party_plugin_that_was_built(installed):
    built = {path.name for path in (ferrule.cmake_dir().parents[1] / "ferrule").iterdir()}
    assert {"contrib.so", "contrib.ops", "mxnet.so"} <= built
    with zipfile.ZipFile(packaged(WHEEL)) as wheel, tarfile.open(packaged(SDK)) as sdk:
        for names in (wheel.namelist(), sdk.getnames()):
            assert {name.rpartition("/")[2] for name in names if "/lib/ferrule/" in name} == built
    for name in (name.removesuffix(".so") for name in built if name.endswith(".so")):
        assert installed.python(f'print(ferrule.load_plugin("{name}"))') == name


def test_the_wheel_runs_an_mxnet_symbol_with_an_extension_library(installed):
    installed.run("c++", "-shared", "-fPIC", "-DABI=11", ROOT / "tests/python/mxnet/stand_in.cpp", "-o", "libcount.so")
    nodes = [{"op": "null", "name": "x", "inputs": []}, {"op": "count", "name": "y", "inputs": [[0, 0]]}]
    (installed.folder / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[1, 0]]}))
    np.save(installed.folder / "x.npy", X)
    plugins = ["--plugin", "mxnet", "--plugin", "./libcount.so"]
    installed.run("ferrule", "run", "m-symbol.json", *plugins, "--input", "x=x.npy", "--output", "y.npy")
    assert np.load(installed.folder / "y.npy").tolist() == [3, -2]


def test_a_type_checker_reads_the_wheels_stubs(installed):
    (installed.folder / "user.py").write_text(USER)
    python = installed.folder / "venv/bin/python"
    installed.run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "user.py")
    assert installed.run("python", "user.py") == "[0.0, 2.0]"


def test_a_program_links_against_the_wheel(installed):
    flags = [
        flag for part in ("--cflags", "--libs") for flag in shlex.split(installed.run("python", "-m", "ferrule", part))
    ]
    installed.run("cc", ROOT / "examples/clients/run_model.c", *flags, "-o", "run_model")
    installed.assert_self_contained(installed.folder / "run_model", installed.folder)


@pytest.mark.parametrize(("language", "isolated"), [("c", True), ("cpp", False)])
def test_a_new_project_makes_a_wheel_that_is_found_by_name(installed, language, isolated):
    name = f"in_{language}"
    installed.run("ferrule", "new", name, "--lang", language)
    if not isolated:
        installed.install("scikit-build-core")
    installed.pip(
        "wheel", f"./{name}", "--no-deps", "--wheel-dir", f"{name}/dist", *["--no-build-isolation"] * (not isolated)
    )
    (wheel,) = (installed.folder / name / "dist").iterdir()
    assert "-py3-none-" in wheel.name
    assert audited_glibc(wheel) <= int(platform.libc_ver()[1].split(".")[1])
    installed.install(wheel)
    code = f'ferrule.load_plugin("{name}"); print(ferrule.ops.{name}.ScaledSquare([3.0], scale=2).tolist())'
    assert installed.python(code) == "[18.0]"
    assert "Requires: ferrule" in installed.pip("show", f"ferrule_{name}")
    # The native command knows nothing of Python, and neither does the library for ONNX Runtime.
    native = installed.folder / installed.python("print(ferrule.__path__[0])") / "bin" / "ferrule"
    assert "ScaledSquare" in installed.run(native, "inspect", name)


def test_a_new_project_finds_the_installed_wheel_by_itself(installed):
    installed.run("ferrule", "new", "my_pass", "--kind", "pass")
    installed.run("cmake", "-S", "my_pass", "-B", "my_pass/build")
    installed.run("cmake", "--build", "my_pass/build")
    report = installed.run("ferrule", "check", "my_pass/build/my_pass.so")
    assert " 0 failed" in report
    assert "libstdc++" not in report


def test_a_rust_project_makes_a_wheel_too(installed, monkeypatch):
    toolchains = ROOT / ".dev" / "languages" / "bin"
    if not (toolchains / "cargo").exists():
        pytest.skip("cargo is not in .dev/languages: `./dev languages ./dev test-package` installs it")
    monkeypatch.setattr(installed, "path", f"{installed.path}:{toolchains}")
    installed.run("ferrule", "new", "in_rust", "--lang", "rust")
    installed.install("./in_rust")
    code = 'ferrule.load_plugin("in_rust"); print(ferrule.ops.in_rust.ScaledSquare([3.0], scale=2).tolist())'
    assert installed.python(code) == "[18.0]"


def test_a_cmake_project_builds_against_the_sdk(tmp_path):
    with tarfile.open(packaged(SDK)) as archive:
        archive.extractall(tmp_path, filter="data")
    (sdk,) = tmp_path.iterdir()
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(outside C CXX)
        find_package(Ferrule 0.1 REQUIRED)
        add_executable(run_model "{ROOT}/examples/clients/run_model.c")
        target_link_libraries(run_model Ferrule::ferrule)
        add_library(softshrink MODULE "{ROOT}/examples/extensions/softshrink/softshrink.cpp")
        target_link_libraries(softshrink Ferrule::plugin)
    """)
    SYSTEM.run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={sdk}", cwd=tmp_path)
    SYSTEM.run("cmake", "--build", "build", cwd=tmp_path)
    save_model(tmp_path, "example::SoftShrink")
    SYSTEM.run("build/run_model", "--plugin", "build/libsoftshrink.so", "model.onnx", "y.npy", "x.npy", cwd=tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [1.5, -2.5]
    for binary in (tmp_path / "build" / "run_model", sdk / "bin" / "ferrule"):
        SYSTEM.assert_self_contained(binary, sdk)
