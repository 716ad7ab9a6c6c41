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
mod registration;
mod rules;

pub use formula::{Condition, Operand, Term};
pub use kernel::{Call, Prepare, Random};
pub use op::{Op, Port};
pub use parts::Sample;
pub use pass::{Match, Pass, PassCall};
#[doc(hidden)]
pub use registration::Descriptor;
pub use registration::{Plugin, Register};
pub use rules::{Gradient, Infer};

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
