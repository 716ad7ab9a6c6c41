"""A model and its external data never part ways, and are never more open than what they replace."""

import ctypes
import itertools
import os
import signal
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from support import load, make_model, node, run, run_onnxruntime, run_reference

X = np.zeros(1000, np.float32)
LIBC = ctypes.CDLL(None, use_errno=True)
PTRACE_TRACEME, PTRACE_SYSCALL = 0, 24
NOBODY = 65534


@pytest.fixture(autouse=True)
def in_open_folder(tmp_path, monkeypatch):
    """A umask of 0 shows any file that relies on it."""
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)
    before = os.umask(0)
    yield
    os.umask(before)


def version(number):
    """Gives 101 * number, of which the graph holds one part and the external data the other."""
    constants = {"in_data": X + number, "in_graph": np.float32(100 * number)}
    return load(make_model([node("Add", "x in_data", "a"), node("Add", "a in_graph", "y")], {"x": X}, "y", constants))


def save(graph, path="m.onnx"):
    graph.save(path, external_data_threshold=1)


def version_at(path="m.onnx", runner=run):
    (values,) = set(runner(path, {"x": X})[0].tolist())
    assert values % 101 == 0, "the graph and the weights are of different versions"
    return values // 101


def files(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def mode_of(path):
    return Path(path).stat().st_mode & 0o777


def in_child(action):
    """Returns the id of a process that does `action`, and exits with 0 if that succeeds."""
    if (child := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def is_killed_at(call, action):
    """Kills a process that does `action` on its way into that system call. False if it makes too few."""

    def traced():
        if LIBC.ptrace(PTRACE_TRACEME, 0, None, None) == 0:
            os.kill(os.getpid(), signal.SIGSTOP)
            action()

    child = in_child(traced)
    if not os.WIFSTOPPED(os.waitpid(child, 0)[1]):
        pytest.skip("this system does not let a process trace its child")
    for _ in range(2 * call + 1):  # The child stops on its way into each call, and on its way out.
        assert LIBC.ptrace(PTRACE_SYSCALL, child, None, None) == 0
        if not os.WIFSTOPPED(status := os.waitpid(child, 0)[1]):
            assert status == 0
            return False
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return True


def as_ordinary_user(action):
    def demoted():
        if os.geteuid() == 0:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        action()

    assert os.waitpid(in_child(demoted), 0)[1] == 0


@pytest.mark.parametrize("name", ["store/m.onnx", "link.onnx"])
def test_a_save_that_is_killed_at_any_system_call_leaves_a_private_model_with_its_own_weights(name):
    old, new, found = version(1), version(2), []
    Path("store").mkdir()
    Path("link.onnx").symlink_to("store/m.onnx")
    for call in itertools.count():
        for path in Path("store").iterdir():
            path.unlink()
        save(old, "store/m.onnx")
        Path("store/m.onnx").chmod(0o600)
        Path("store/m.onnx.data").chmod(0o600)
        killed = is_killed_at(call, lambda: save(new, name))
        found.append(version_at(name))
        assert version_at("store/m.onnx", run_onnxruntime) == found[-1]
        assert version_at(onnx.load("store/m.onnx"), run_reference) == found[-1]
        assert {mode_of(path) for path in Path("store").iterdir()} == {0o600}
        if not killed:
            break
    assert found == sorted(found) and (found[0], found[-2], found[-1]) == (1, 2, 2)
    assert files("store") == ["m.onnx", "m.onnx.data"]


def test_a_first_save_that_is_killed_leaves_no_model_or_a_whole_one():
    new, found = version(2), set()
    for call in itertools.count():
        Path("m.onnx").unlink(missing_ok=True)
        Path("m.onnx.data").write_bytes(bytes(X.nbytes))
        if not is_killed_at(call, lambda: save(new)):
            break
        found.add(version_at() if Path("m.onnx").exists() else None)
    assert found == {None, 2}


def test_saves_that_are_killed_one_after_another_keep_a_whole_model_and_the_next_tidies_up():
    save(version(0))
    for call in itertools.count():
        new = version(call + 1)
        if not is_killed_at(call, lambda new=new: save(new)):
            break
        assert version_at() <= call + 1
    assert [name for name in files() if not name.startswith(".")] == ["m.onnx", "m.onnx.data"]


def test_saves_and_loads_at_the_same_time_never_mix_versions():
    save(version(1))
    done = threading.Event()

    def keep_loading():
        while not done.is_set():
            version_at()

    def keep_saving(graph):
        for _ in range(30):
            save(graph)

    with ThreadPoolExecutor(4) as pool:
        reader = pool.submit(keep_loading)
        try:
            list(pool.map(keep_saving, map(version, (2, 3, 4))))
        finally:
            done.set()
        reader.result()
    assert version_at() in (2, 3, 4)
    assert files() == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("target_exists", [True, False])
def test_a_save_through_links_puts_both_files_at_the_target(target_exists):
    for folder in ("here", "there"):
        Path(folder).mkdir()
    if target_exists:
        save(version(1), "there/real.onnx")
    Path("here/m.onnx").symlink_to("../hop")
    Path("hop").symlink_to("there/real.onnx")
    save(version(2), "here/m.onnx")
    assert version_at("here/m.onnx") == version_at("there/real.onnx") == 2
    assert (files("here"), files("there")) == (["m.onnx"], ["real.onnx", "real.onnx.data"])
    assert Path("here/m.onnx").is_symlink() and Path("hop").is_symlink()


def test_other_data_beside_a_link_is_never_taken_for_the_targets():
    Path("there").mkdir()
    save(version(1), "there/m.onnx")
    Path("m.onnx").symlink_to("there/m.onnx")
    Path("m.onnx.data").write_bytes(bytes(X.nbytes))
    with pytest.raises(ferrule.AlreadyExistsError, match=r'"m\.onnx\.data" would be read in place of "there/'):
        save(version(2))
    assert version_at("there/m.onnx") == 1

    Path("m.onnx.data").unlink()
    Path("m.onnx.data").symlink_to("there/m.onnx.data")
    save(version(2))
    assert version_at() == 2


def test_a_loop_of_links_is_an_error():
    Path("m.onnx").symlink_to("m.onnx")
    with pytest.raises(ferrule.FileError, match="Too many levels of symbolic links"):
        save(version(1))


@pytest.mark.parametrize("protected", ["m.onnx", "m.onnx.data"])
def test_a_read_only_file_is_not_replaced(protected):
    save(version(1))
    Path(protected).chmod(0o444)
    new = version(2)

    def refused():
        with pytest.raises(ferrule.FileError, match=f'"{protected}": Permission denied'):
            save(new)

    as_ordinary_user(refused)
    assert version_at() == 1
    assert files() == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize(("old_data", "new_data"), [(None, 0o640), (0o666, 0o640), (0o600, 0o600)])
def test_the_data_is_no_more_open_than_the_model_or_the_old_data(old_data, new_data):
    Path("m.onnx").touch(0o640)
    if old_data:
        Path("m.onnx.data").touch(old_data)
    save(version(1))
    assert (mode_of("m.onnx"), mode_of("m.onnx.data")) == (0o640, new_data)


def test_a_new_file_follows_the_umask():
    os.umask(0o027)
    save(version(1))
    assert (mode_of("m.onnx"), mode_of("m.onnx.data")) == (0o640, 0o640)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make files of other users")
def test_the_owner_and_group_are_kept_or_else_no_other_group_gains():
    Path("m.onnx").touch(0o640)
    os.chown("m.onnx", NOBODY, 1234)
    graph = version(1)
    save(graph)
    for name in files():
        assert (Path(name).stat().st_uid, Path(name).stat().st_gid, mode_of(name)) == (NOBODY, 1234, 0o640)
    as_ordinary_user(lambda: save(graph))
    assert [(Path(name).stat().st_gid, mode_of(name)) for name in files()] == [(NOBODY, 0o600)] * 2


def acl_for(reader):
    """The owner may write and one other user may read. The layout is that of linux/posix_acl_xattr.h."""
    entries = [(0x01, 6, -1), (0x02, 4, reader), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_an_access_control_list_is_kept_and_the_folders_is_not_inherited():
    for name in ("plain.onnx", "listed.onnx"):
        Path(name).touch(0o640)
    try:
        os.setxattr("listed.onnx", "system.posix_acl_access", acl_for(1234))
    except OSError:
        pytest.skip("the temporary folder's file system has no access control lists")
    os.setxattr(".", "system.posix_acl_default", acl_for(4321))
    for name in ("plain.onnx", "listed.onnx"):
        save(version(1), name)
    for suffix in ("", ".data"):
        assert os.getxattr(f"listed.onnx{suffix}", "system.posix_acl_access") == acl_for(1234)
        assert "system.posix_acl_access" not in os.listxattr(f"plain.onnx{suffix}")
