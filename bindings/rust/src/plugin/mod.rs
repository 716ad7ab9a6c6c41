//! Writing ops and passes.
//!
//! A plugin is a crate of type `cdylib` that uses [`plugin!`](crate::plugin!):
//!
//! ```
//! use ferrule::Result;
//! use ferrule::plugin::{Op, Plugin};
//!
//! ferrule::plugin!("softshrink", register);
//!
//! fn register(plugin: &Plugin) -> Result<()> {
//!     plugin.add_op(Op::new("example", "SoftShrink").attr("lambda", 0.5).elementwise(|node| {
//!         let lambda: f32 = node.attr("lambda")?;
//!         Ok(move |[x]: [f32; 1]| x - x.clamp(-lambda, lambda))
//!     }))
//! }
//! ```
//!
//! An error or a panic in any callback reaches the host's caller as an error with its message.

mod elementwise;
mod formula;
mod kernel;
mod op;
mod parts;
mod pass;
mod rules;

use std::ffi::{c_char, c_void};

use crate::Result;
use crate::error::guard;
use crate::ffi::API;
use crate::sys::*;

pub use formula::{Condition, Operand, Term};
pub use kernel::{Call, Prepare, Random};
pub use op::{Op, Port};
pub use parts::Sample;
pub use pass::{Match, Pass, PassCall};
pub use rules::{Gradient, Infer};

/// What a plugin adds its ops and passes to. If its function fails, none of them stays.
pub struct Plugin {
    registrar: *mut frl_registrar,
}

/// A plugin's function, which runs once for each context that loads it.
pub type Register = fn(&Plugin) -> Result<()>;

/// Exports a plugin with this name and [function](Register), and with the crate's version.
#[macro_export]
macro_rules! plugin {
    ($name:literal, $register:expr) => {
        #[cfg(not(panic = "unwind"))]
        compile_error!("a panic in a plugin would end its host: build with panic = \"unwind\"");

        #[unsafe(no_mangle)]
        extern "C" fn frl_plugin_init() -> &'static $crate::plugin::Descriptor {
            static DESCRIPTOR: $crate::plugin::Descriptor = $crate::plugin::Descriptor::new(
                concat!($name, "\0"),
                concat!(env!("CARGO_PKG_VERSION"), "\0"),
                $register,
            );
            &DESCRIPTOR
        }
    };
}

#[doc(hidden)]
#[repr(transparent)]
pub struct Descriptor(pub(crate) frl_plugin_desc);

// SAFETY: it points only at constants and code.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    pub const fn new(name: &'static str, version: &'static str, register: Register) -> Self {
        assert!(matches!((name.as_bytes(), version.as_bytes()), ([.., 0], [.., 0])));
        Self::from_pointers(name.as_ptr().cast(), version.as_ptr().cast(), register)
    }

    pub(crate) const fn from_pointers(name: *const c_char, version: *const c_char, register: Register) -> Self {
        Self(frl_plugin_desc {
            struct_size: size_of::<frl_plugin_desc>() as u64,
            min_abi: FRL_TARGET_ABI,
            name,
            version,
            create: Some(create),
            user_data: register as *mut c_void,
            // SAFETY: zero is the default of every field.
            ..unsafe { std::mem::zeroed() }
        })
    }
}

unsafe extern "C" fn create(
    api: *const frl_api,
    registrar: *mut frl_registrar,
    data: *mut *mut c_void,
) -> *mut frl_error {
    // SAFETY: the table lives as long as the process, and `data` starts as the descriptor's `user_data`.
    let (api, register) = unsafe { (&*api, std::mem::transmute::<*mut c_void, Register>(*data)) };
    API.get_or_init(|| api);
    guard(|| register(&Plugin { registrar }))
}
