//! Runs models with Ferrule, and writes [plugins](mod@plugin) for it.
//!
//! ```no_run
//! use ferrule::{Array, CompileOptions, Context, Graph};
//!
//! let context = Context::new()?;
//! context.load_plugin("softshrink")?;
//! let op = Graph::load(&context, "model.onnx")?.compile(&CompileOptions::default())?;
//! let x = Array::from_slice(&context, &[1, 3], &[1.0f32, 2.0, 3.0])?;
//! println!("{:?}", op.run(&[&x])?[0].as_slice::<f32>()?);
//! # Ok::<(), ferrule::Error>(())
//! ```
//!
//! Nothing is linked. A plugin gets Ferrule's functions from its host, and a program opens the library when it makes
//! its first [`Context`].

#[macro_use]
mod ffi;

mod array;
mod attr;
mod context;
mod dtype;
mod editor;
mod error;
mod graph;
#[cfg(feature = "abi2")]
mod restructuring;
mod run;
mod shape;

pub mod plugin;
pub mod sys;

pub use array::{Array, View};
pub use attr::{Attr, Attrs, FromAttr};
pub use context::{Context, ContextOptions};
pub use dtype::{BFloat16, Bool, DType, DTypes, Element, Float16};
pub use editor::Editor;
pub use error::{Error, ErrorKind, Result};
pub use ffi::open_library;
pub use graph::{Graph, Node, Value};
#[cfg(feature = "abi2")]
pub use restructuring::Occurrence;
pub use run::{CachedOp, CompileOptions, PassRequest, RunOptions, State};
pub use shape::{Dim, Type, broadcast};
