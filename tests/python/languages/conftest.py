import os
import subprocess

import pytest

from support import BUILD, ROOT

TOOLCHAINS = ROOT / ".dev" / "languages" / "bin"
PROGRAMS = {"cargo", "rustc", "go", "java", "javac", "luajit"}
ENVIRONMENT = {
    "PATH": f"{TOOLCHAINS}:{os.environ['PATH']}",
    "FERRULE_LIBRARY": str(BUILD / "lib" / "libferrule.so"),
    "CARGO_NET_OFFLINE": "true",
    "CARGO_TARGET_DIR": str(BUILD / "cargo"),
    "CGO_ENABLED": "1",
    "LC_ALL": "C.UTF-8",
}


def require_toolchain(program):
    if not (TOOLCHAINS / program).exists():
        stop = pytest.fail if "FERRULE_REQUIRE_LANGUAGES" in os.environ else pytest.skip
        stop(f"{program} is not in .dev/languages: `./dev languages ./dev test` installs it")


@pytest.fixture(scope="session")
def tool():
    """Runs a command with the other languages on PATH, checks its exit status, and returns the process."""
    environment = os.environ | ENVIRONMENT

    def run(*command, status=0, cwd=None, **variables):
        if command[0] in PROGRAMS:
            require_toolchain(command[0])
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, cwd=cwd, env=environment | variables
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def rust_examples(tool):
    """The folder that the crate's examples are built into."""
    tool("cargo", "build", "--examples", cwd=ROOT / "bindings" / "rust")
    return BUILD / "cargo" / "debug" / "examples"
