//! The context and its plugins.

use std::ffi::OsStr;
use std::mem::ManuallyDrop;
use std::ptr::null;

use crate::Result;
use crate::ffi::{Arena, open_library, text};
use crate::sys::*;

/// The owner of the registry, the thread pool and the limits. A clone is the same context.
#[derive(Debug)]
pub struct Context {
    pub(crate) raw: *mut frl_context,
}

owned_handle!(Context, context_retain, context_release);

/// See [`Context::with_options`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ContextOptions {
    /// For a run, the caller included. 0: one for each CPU.
    pub threads: usize,
    /// Bytes of arrays and arenas, beyond which calls fail. 0: none.
    pub memory_limit: usize,
}

impl Context {
    /// A context with the built-in ops, passes and formats.
    pub fn new() -> Result<Self> {
        Self::with_options(ContextOptions::default())
    }

    /// The same, with limits.
    pub fn with_options(options: ContextOptions) -> Result<Self> {
        open_library(std::env::var_os("FERRULE_LIBRARY").unwrap_or("libferrule.so.1".into()))?;
        let options = frl_context_options {
            threads: options.threads as i64,
            memory_limit: options.memory_limit.try_into().unwrap_or(0),
            ..Default::default()
        };
        Ok(Self { raw: get!(context_create(&options))? })
    }

    /// Another reference to a live context.
    pub(crate) fn share(raw: *mut frl_context) -> Self {
        Self::clone(&ManuallyDrop::new(Self { raw }))
    }

    /// Loads a plugin by its path, or by a name on `FERRULE_PLUGIN_PATH`, and returns the name that it gives itself.
    ///
    /// A plugin is trusted code, as any library that a program links is.
    pub fn load_plugin(&self, library: impl AsRef<OsStr>) -> Result<String> {
        let mut arena = Arena::default();
        let name = get!(context_load_plugin(self.raw, arena.text(library)?, null()))?;
        // SAFETY: it lives as long as the context.
        Ok(unsafe { text(name) })
    }

    /// Removes a plugin's names. Graphs and cached ops that use it keep working.
    pub fn unload_plugin(&self, name: &str) -> Result<()> {
        let mut arena = Arena::default();
        call!(context_unload_plugin(self.raw, arena.text(name)?))
    }

    /// The bytes that arrays, arenas and packed weights now take.
    pub fn memory_in_use(&self) -> usize {
        info!(context_get_info(self.raw)).memory_in_use as usize
    }
}
