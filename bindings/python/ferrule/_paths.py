"""Where the parts of the installation are."""

from pathlib import Path

from ferrule import _native
from ferrule._errors import NotFoundError

# A wheel has the whole installation inside the package. In a build tree the package is in python/.
_PACKAGE = Path(_native.__file__).parent
PREFIX = _PACKAGE if (_PACKAGE / "lib").is_dir() else _PACKAGE.parents[1]


def cmake_dir() -> Path:
    """The folder of FerruleConfig.cmake, for `-DFerrule_DIR=`."""
    return PREFIX / "lib" / "cmake" / "Ferrule"


def pkg_config(field: str) -> str:
    """A field of ferrule.pc, as `pkg-config` would print it."""
    folder = PREFIX / "lib" / "pkgconfig"
    lines = (folder / "ferrule.pc").read_text().splitlines()
    value = next(line for line in lines if line.startswith(f"{field}: ")).removeprefix(f"{field}: ")
    return value.replace("${libdir}", "${pcfiledir}/..").replace("${pcfiledir}", str(folder).replace(" ", "\\ "))


def onnxruntime_library() -> str:
    """The custom-op library that offers the ops of plugins to ONNX Runtime, for `register_custom_ops_library`."""
    path = PREFIX / "lib" / "libferrule_onnxruntime.so"
    if not path.is_file():
        raise NotFoundError("this build of Ferrule has no library for ONNX Runtime, whose headers it did not find")
    return str(path)
