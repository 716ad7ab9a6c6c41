"""The Rust crate: its own tests, its declarations, and plugins that are built with it."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import ferrule
from support import ROOT, assert_close, check, check_op, const, load, make_model, node, one_node, run, run_command

CRATE = ROOT / "bindings" / "rust"


def test_the_crates_own_tests_pass(tool):
    assert "running 0 tests" not in tool("cargo", "test", "--features=abi2", "--test", "*", cwd=CRATE).stdout
    tool("cargo", "test", "--doc", cwd=CRATE)


def test_the_declarations_agree_with_the_headers(tool, tmp_path):
    """Each compiler prints the offset and type of every field, and every constant. The headers may have more."""
    source = (CRATE / "src" / "sys.rs").read_text()
    structs = re.findall(r"^pub struct (\w+) {(.*?)^}", source, re.M | re.S)
    fields = [(struct, field) for struct, body in structs for field in re.findall(r"pub ([\w#]+):", body)]
    opaque = re.findall(r"\w+", re.search(r"^opaque!\((.*?)\)", source, re.M | re.S)[1])
    constants = re.findall(r"^pub const (\w+): (\S+)", source, re.M)
    assert {("frl_api", "cached_op_run"), ("frl_attr", "r#type")} < set(fields)

    rust = [
        f'println!("{s}.{f.removeprefix("r#")} {{}} {{}}", offset_of!({s}, {f}), name(|s: {s}| s.{f}));'
        for s, f in fields
    ]
    rust += [f'println!("{name} {{:?}}", {name});' for name, _ in constants]
    (tmp_path / "print.rs").write_text(f"""
        #[path = "{CRATE}/src/sys.rs"] mod sys;
        use {{std::mem::offset_of, sys::*}};
        fn name<S, T>(_: fn(S) -> T) -> &'static str {{ std::any::type_name::<T>() }}
        fn main() {{ {" ".join(rust)} }}""")
    tool("rustc", "--edition=2024", "--cfg", 'feature="abi2"', "print.rs", "-o", "from_rust", cwd=tmp_path)

    names = [f'SPELL({name}, "{name}");' for name in [*dict(structs), *opaque]]
    c = [f"FIELD({struct}, {field.removeprefix('r#')});" for struct, field in fields]
    c += [f"{'TEXT' if 'CStr' in kind else 'NUMBER'}({name});" for name, kind in constants]
    (tmp_path / "print.cpp").write_text(
        f'#include "rust_spelling.hpp"\n{" ".join(names)} int main() {{ {" ".join(c)} }}'
    )
    includes = [f"-I{Path(__file__).parent}", *shlex.split(tool("pkg-config", "--cflags", "ferrule").stdout)]
    tool("c++", "-std=c++20", "-DFRL_TARGET_ABI=2", *includes, "print.cpp", "-o", "from_c", cwd=tmp_path)

    # Without paths, and without the Option around a function pointer that may be null.
    from_rust = re.sub(r"\w+::|Option<|(?<!-)>", "", tool(tmp_path / "from_rust").stdout)
    assert from_rust.splitlines() == tool(tmp_path / "from_c").stdout.splitlines(), "run tools/generate_rust.py"


@pytest.mark.parametrize("kind", ["op", "pass"])
def test_a_new_project_builds_offline_and_passes_the_checker(kind, tool, tmp_path):
    hint = run_command("new", tmp_path / "first" / "my-plugin", "--lang", "rust", "--kind", kind).stdout.splitlines()[
        -1
    ]
    project = (tmp_path / "first").rename(tmp_path / "moved") / "my-plugin"
    tool("cargo", "fmt", "--check", cwd=project)
    result = tool("sh", "-c", hint, cwd=project, CARGO_TARGET_DIR="target", CARGO_HOME=str(tmp_path / "no-crates"))
    assert {"op": "op my_plugin::ScaledSquare: ok", "pass": "pass my_plugin: ok"}[kind] in result.stdout
    assert "warning" not in result.stdout + result.stderr
    assert "@" not in (project / "README.md").read_text()


@pytest.fixture
def tour(context, rust_examples):
    context.load_plugin(rust_examples / "libtour.so")
    return context


def test_the_example_plugin_passes_the_checker(rust_examples):
    report = run_command("check", rust_examples / "libtour.so").stdout
    assert len(re.findall(r"^(op|pass) \S+: ok", report, re.M)) == 9


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shapes", [((), ()), ((37,), ()), ((1,), (1, 1)), ((3, 1, 700), (5, 1)), ((40_001,), (2, 1)), ((0, 3), (3,))]
)
def test_an_elementwise_op_broadcasts(shapes, dtype, tour, rng):
    a, b = (rng.normal(size=shape).astype(dtype) for shape in shapes)
    check_op("tour::Hypot", a, b, reference=[np.hypot(a, b)], context=tour)


def test_an_elementwise_op_joins_fused_loops_and_a_pass_finds_it(tour, rng):
    feeds = {name: rng.normal(size=50_001).astype(np.float32) for name in "ab"}
    squares = [node("Mul", "a a", "aa"), node("Mul", "b b", "bb"), node("Add", "aa bb", "sum")]
    model = make_model([*squares, node("Sqrt", "sum", "length"), node("Tanh", "length", "y")], feeds, "y")
    assert [n.op for n in load(model, tour).optimize(["fuse_hypot"]).nodes] == ["tour::Hypot", "Tanh"]
    assert len(ferrule.compile(load(model, tour), passes=["fuse_hypot"]).graph.nodes) == 1
    check(model, feeds, context=tour, passes=["fuse_hypot"])


def test_the_other_example_ops_agree_with_numpy(tour, rng):
    x, y = rng.normal(size=(2, 900, 50)).astype(np.float32)
    check_op("tour::NormalizeRows", x, reference=[x / np.linalg.norm(x, axis=1, keepdims=True)], context=tour)
    check_op("tour::Positives", x, reference=[x[x > 0]], context=tour)
    check_op("tour::Ramp", np.int64(5), reference=[np.arange(5)], context=tour)
    check_op("tour::Shout", np.array([["straße", ""]], object), reference=[np.array([["STRASSE", ""]])], context=tour)
    check_op("tour::Lerp", x, y, reference=[(x + y) / 2], context=tour)
    check_op("tour::Lerp", x, y, const(np.float32(0.25)), reference=[0.75 * x + 0.25 * y], context=tour)
    (flips,) = run(*one_node("tour::CoinFlips", count=100_000), context=tour, seed=1)
    assert (set(flips), flips.mean()) == ({0, 1}, pytest.approx(0.5, abs=0.01))

    op = ferrule.compile(load(one_node("tour::RunningSum", x[0])[0], tour))
    state = op.create_state()
    assert_close(np.stack([op(row, state=state).numpy() for row in x[:3]]), x[:3].sum(axis=1).cumsum())
    with pytest.raises(ferrule.Error, match=r"NormalizeRows\): expected a matrix, not \[50\]"):
        load(one_node("tour::NormalizeRows", x[0])[0], tour)


def use_every_callback(context, library):
    context.load_plugin(library)
    x = np.ones(64, np.float32)
    run(*one_node("panics::Decomposed", x), context=context)
    model = make_model([node("Relu", "x", "r"), node("panics::Elementwise", "r", "y")], {"x": x}, "y")
    run(ferrule.grad(load(model, context), of="y", wrt=["x"]), {"x": x}, passes=["panics"])
    op = ferrule.compile(load(one_node("panics::Stateful", x)[0], context), threads=2)
    op(x, state=(state := op.create_state()))
    return op(x, state=state.clone()).numpy()


@pytest.mark.parametrize(
    "place",
    ["register", "infer", "decompose", "gradient", "rewrite", "element", "prepare", "state", "run", "task", "clone"],
)
def test_a_panic_reaches_the_caller_as_an_error_with_its_message(place, context, rust_examples, monkeypatch):
    monkeypatch.setenv("PANIC_IN", place)
    with pytest.raises(ferrule.Error, match=f"panicked: planted in {place}"):
        use_every_callback(context, rust_examples / "libpanics.so")
    monkeypatch.delenv("PANIC_IN")
    assert use_every_callback(context, rust_examples / "libpanics.so").all()


def test_a_panic_in_a_destructor_does_not_end_the_host(context, rust_examples, monkeypatch, capfd):
    monkeypatch.setenv("PANIC_IN", "drop")
    assert use_every_callback(context, rust_examples / "libpanics.so").all()
    assert "planted in drop" in capfd.readouterr().err


def test_a_plugin_that_would_abort_does_not_compile(tool, tmp_path):
    run_command("new", tmp_path / "aborts", "--lang", "rust")
    variables = {"CARGO_PROFILE_DEV_PANIC": "abort", "CARGO_TARGET_DIR": "target"}
    assert "would end its host" in tool("cargo", "check", cwd=tmp_path / "aborts", status=101, **variables).stderr
