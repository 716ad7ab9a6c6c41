"""`python -m ferrule`, which says how to build against this package, and the `ferrule` command of a wheel."""

import argparse
import os
import sys
from typing import NoReturn

from ferrule import _context, _functions, _paths
from ferrule._errors import Error


def run_command() -> NoReturn:
    """Becomes the native command, which then also finds the plugins that wheels have installed."""
    first_party = str(_paths.PREFIX / "lib" / "ferrule")  # Before the wheels, as in `load_plugin`.
    folders = filter(None, [os.environ.get("FERRULE_PLUGIN_PATH"), first_party, *_context.wheel_plugin_folders()])
    environment = os.environ | {"FERRULE_PLUGIN_PATH": ":".join(folders)}
    os.execve(_paths.PREFIX / "bin" / "ferrule", ["ferrule", *sys.argv[1:]], environment)


def main() -> None:
    if sys.argv[1:] and not sys.argv[1].startswith("-"):
        run_command()
    parser = argparse.ArgumentParser("python -m ferrule", epilog="Other arguments go to the ferrule command.")
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("--cflags", action="store_true", help="the compiler's flags, which are all that a plugin needs")
    group.add_argument("--libs", action="store_true", help="the linker's flags, for an application")
    group.add_argument("--cmake-dir", action="store_true", help="the value for CMake's Ferrule_DIR")
    group.add_argument("--onnxruntime-library", action="store_true", help="the custom-op library for ONNX Runtime")
    group.add_argument(
        "--stubs", nargs="*", metavar="PLUGIN", help="type stubs for ferrule.ops, with these plugins' ops"
    )
    arguments = parser.parse_args()
    try:
        if arguments.cflags or arguments.libs:
            print(_paths.pkg_config("Cflags" if arguments.cflags else "Libs"))
        elif arguments.stubs is None:
            print(_paths.cmake_dir() if arguments.cmake_dir else _paths.onnxruntime_library())
        else:
            for plugin in arguments.stubs:
                _context.load_plugin(plugin)
            print(_functions.stubs(), end="")
    except Error as error:
        sys.exit(f"ferrule: {error}")


if __name__ == "__main__":
    main()
