//! How a plugin is described to a context, and how the context calls the plugin's function.

use std::ffi::{c_char, c_void};
use std::ptr::null;

use crate::ffi::{API, Arena, guard};
use crate::sys::*;
use crate::{Context, Result};

/// What a plugin adds its ops and passes to. If its function fails, none of them stays.
pub struct Plugin {
    pub(super) registrar: *mut frl_registrar,
}

/// A plugin's function, which runs once for each context that loads it.
pub type Register = fn(&Plugin) -> Result<()>;

impl Context {
    /// Adds a plugin that is part of the program.
    pub fn add_plugin(&self, name: &str, register: Register) -> Result<()> {
        let mut arena = Arena::default();
        let descriptor = Descriptor::from_pointers(arena.text(name)?, null(), register);
        call!(context_add_plugin(self.raw, &descriptor.0, null()))
    }
}

#[doc(hidden)]
#[repr(transparent)]
pub struct Descriptor(frl_plugin_desc);

// SAFETY: it points only at constants and code.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    pub const fn new(name: &'static str, version: &'static str, register: Register) -> Self {
        assert!(matches!((name.as_bytes(), version.as_bytes()), ([.., 0], [.., 0])));
        Self::from_pointers(name.as_ptr().cast(), version.as_ptr().cast(), register)
    }

    const fn from_pointers(name: *const c_char, version: *const c_char, register: Register) -> Self {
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
