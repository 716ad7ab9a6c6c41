"""Writes bindings/rust/src/sys.rs from the C headers. It needs rustfmt: run it under `./dev languages`."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ROOT / "include" / "c_api" / "ferrule"
OUTPUT = ROOT / "bindings" / "rust" / "src" / "sys.rs"
LEFT_OUT = {"device.h", "cuda_expression.h"}  # Interfaces that only a device has a use for.
SCALARS = {"void": "c_void", "char": "c_char", "double": "f64"}
NEW_FIELD = '#[cfg(feature = "abi2")]\n'
FUNCTION = re.compile(r"(.+?) ?\(\*(\w+)\)\((.*)\)")

PRELUDE = """\
//! The C ABI, which its headers document. Generated from them by tools/generate_rust.py.
//!
//! The `Default` of a struct is zero, with `struct_size` set. Functions are the fields of [`frl_api`].
#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{c_char, c_void};

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0], std::marker::PhantomData<(*mut u8, std::marker::PhantomPinned)>);
    )*};
}

macro_rules! sized {
    ($($name:ident),*) => {$(
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is made of numbers, raw pointers or optional functions.
                Self { struct_size: size_of::<Self>() as u64, ..unsafe { std::mem::zeroed() } }
            }
        }
    )*};
}

pub const FRL_TARGET_ABI: i32 = if cfg!(feature = "abi2") { 2 } else { 1 };
"""


def rust_type(text: str) -> str:
    pointee, *pointers = text.split("*")
    (base,) = set(pointee.split()) - {"const", "volatile"}
    result = SCALARS.get(base) or re.sub(r"^(?:(u)int|(i)nt)(\d+)_t$", r"\1\2\3", base)
    for qualifiers in [pointee, *pointers][:-1]:
        result = f"*{'const' if 'const' in qualifiers else 'mut'} {result}"
    return result


def declaration(text: str, *, nullable: bool = True) -> tuple[str, str]:
    """The name and the Rust type of a field, a parameter or a typedef."""
    if function := FUNCTION.fullmatch(text):
        result, name, listed = function.groups()
        # A comma inside parentheses belongs to a callback's own parameters.
        parameters = [] if listed == "void" else re.split(r", (?![^(]*\))", listed)
        kind = f'unsafe extern "C" fn({", ".join(": ".join(declaration(each)) for each in parameters)})'
        kind += "" if result == "void" else f" -> {rust_type(result)}"
        return name, f"Option<{kind}>" if nullable else kind
    ((kind, name, length),) = re.findall(r"^(.+[ *])(\w+)(?:\[(\w+)\])?$", text)
    name = f"r#{name}" if name in {"type", "match"} else name
    return name, f"[{rust_type(kind)}; {length} as usize]" if length else rust_type(kind)


def constants(header: str) -> list[str]:
    enumerators = [
        pair for body in re.findall(r"enum {(.*?)}", header, re.S) for pair in re.findall(r"(\w+) = (-?\d+)", body)
    ]
    typed = [(name, "i32", value) for name, value in enumerators]
    for name, value in re.findall(r"^#define (FRL_\w+) (.+?) *$", header, re.M):
        if wide := re.fullmatch(r"\(?(-?)(U?)INT64_C\((\w+)\)\)?", value):
            typed.append((name, "u64" if wide[2] else "i64", wide[1] + wide[3]))
        elif value.isdigit():
            typed.append((name, "i32", value))
        elif value.startswith('"'):
            typed.append((name, "&std::ffi::CStr", f"c{value}"))
    return [f"pub const {name}: {kind} = {value};" for name, kind, value in typed]


def structs_in(text: str) -> dict[str, list[str]]:
    return {name: body.split("; ") for name, body in re.findall(r"struct (\w+) { (.*?); }", " ".join(text.split()))}


def render() -> str:
    text = "".join(path.read_text() for path in sorted(HEADERS.glob("*.h")) if path.name not in LEFT_OUT)
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    first_structs = structs_in(re.sub(r"#if FRL_TARGET_ABI.*?#endif", "", text, flags=re.S))
    text = re.sub(r"#if FRL_TARGET_ABI.*|#endif|#define FRL_TARGET_ABI 1", "", text)
    code, structs = " ".join(text.split()), structs_in(text)
    opaque = sorted(
        set(re.findall(r"typedef struct (\w+) \w+;", code) + re.findall(r"\bDLManaged\w+", code)) - structs.keys()
    )
    aliases = [declaration(each) for each in re.findall(r"typedef (?!struct)([^;]+);", code)]

    parts = [PRELUDE, *constants(text), "", *(f"pub type {name} = {kind};" for name, kind in aliases)]
    parts += [
        f"\nopaque!({', '.join(opaque)});",
        f"\nsized!({', '.join(name for name in structs if name != 'frl_api')});",
    ]
    for name, body in structs.items():
        fields = [declaration(field, nullable=name != "frl_api") for field in body]
        old_count = len(first_structs.get(name, body))
        parts += [
            f"\n#[repr(C)]\n#[derive(Clone, Copy)]\npub struct {name} {{",
            *(f"{NEW_FIELD * (i >= old_count)}pub {field}: {kind}," for i, (field, kind) in enumerate(fields)),
            "}",
        ]
    return "\n".join(parts)


if __name__ == "__main__":
    OUTPUT.write_text(render())
    subprocess.run(["rustfmt", OUTPUT], check=True)
