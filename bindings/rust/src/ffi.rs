//! The function table, and arguments, results and errors in their C form.

use std::any::Any;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::OnceLock;

use crate::error::catch;
use crate::sys::*;
use crate::{Error, ErrorKind, Result, ensure};

/// Calls a function of the table that can fail. The host refuses a wrong handle, index or dim, so what is left to the
/// caller is that each pointer is live: a handle by its wrapper's lifetime, and anything else by an [`Arena`].
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: as above.
        unsafe { $crate::ffi::check(($crate::ffi::api().$function)($($argument),*)) }
    }};
}

/// The same for a function that writes its result through one more parameter.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = $crate::ffi::Blank::blank();
        call!($function($($argument,)* &mut result)).map(|()| result)
    }};
}

/// The same for a function that fails only for a wrong handle.
macro_rules! info {
    ($function:ident($handle:expr)) => {
        get!($function($handle)).expect("the handle is live")
    };
}

/// Makes a wrapper the owner of one reference to a handle that any thread may use.
macro_rules! owned_handle {
    ($wrapper:ident, $release:ident) => {
        impl Drop for $wrapper {
            fn drop(&mut self) {
                // SAFETY: this gives up the wrapper's own reference.
                unsafe { ($crate::ffi::api().$release)(self.raw) }
            }
        }
        // SAFETY: the ABI's functions are thread-safe, and those that need a handle to themselves take `&mut self`.
        unsafe impl Send for $wrapper {}
        // SAFETY: likewise.
        unsafe impl Sync for $wrapper {}
    };
    ($wrapper:ident, $retain:ident, $release:ident) => {
        owned_handle!($wrapper, $release);

        impl Clone for $wrapper {
            fn clone(&self) -> Self {
                // SAFETY: the handle is live.
                unsafe { ($crate::ffi::api().$retain)(self.raw) };
                Self { raw: self.raw }
            }
        }
    };
}

/// What an out parameter starts as.
pub(crate) trait Blank {
    fn blank() -> Self;
}

impl<T> Blank for *const T {
    fn blank() -> Self {
        std::ptr::null()
    }
}

impl<T> Blank for *mut T {
    fn blank() -> Self {
        std::ptr::null_mut()
    }
}

macro_rules! blank_by_default {
    ($($type:ty),*) => {$(
        impl Blank for $type {
            fn blank() -> Self {
                Self::default()
            }
        }
    )*};
}

blank_by_default!(i64, frl_type, frl_view, frl_context_info, frl_graph_info, frl_node_info, frl_value_info);
blank_by_default!(frl_cached_op_info);

pub(crate) static API: OnceLock<&'static frl_api> = OnceLock::new();

pub(crate) fn api() -> &'static frl_api {
    API.get().expect("a context has been made, or a host has loaded this plugin")
}

/// Takes the result of a C call.
pub(crate) unsafe fn check(error: *mut frl_error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller hands over the error.
    unsafe {
        let taken = Error::new(ErrorKind::from_code((api().error_code)(error)), text((api().error_message)(error)));
        (api().error_release)(error);
        Err(taken)
    }
}

/// Runs the body of a C callback, and gives the callback's result.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> *mut frl_error {
    let Err(error) = catch(body) else { return null_mut() };
    let message = error.to_string().replace('\0', "\\0") + "\0";
    // SAFETY: the message ends with a NUL, and is copied.
    unsafe { (api().error_create)(error.kind() as i32, message.as_ptr().cast(), null_mut()) }
}

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
}

/// Opens Ferrule's library for good, unless one is open already.
///
/// Without this, the first [`Context`](crate::Context) opens the file that `FERRULE_LIBRARY` names, or else the
/// `libferrule.so.1` that the dynamic loader finds.
pub fn open_library(path: impl AsRef<OsStr>) -> Result<()> {
    const RTLD_NOW: c_int = 2;
    if API.get().is_some() {
        return Ok(());
    }
    let mut arena = Arena::default();
    // SAFETY: the strings end with a NUL, and `frl_get_api` has this type and returns a static table.
    let table = unsafe {
        let library = dlopen(arena.text(path)?, RTLD_NOW);
        let symbol = if library.is_null() { library } else { dlsym(library, c"frl_get_api".as_ptr()) };
        if symbol.is_null() {
            let message = format!("cannot open Ferrule's library: {}; set FERRULE_LIBRARY to it", text(dlerror()));
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let table = std::mem::transmute::<*mut c_void, unsafe extern "C" fn() -> *const frl_api>(symbol)();
        ensure!((*table).struct_size >= size_of::<frl_api>() as u64, "Ferrule's library is older than this crate");
        &*table
    };
    API.get_or_init(|| table);
    Ok(())
}

/// Keeps the C form of a call's arguments alive.
#[derive(Default)]
pub(crate) struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    pub fn list<T: 'static>(&mut self, items: impl IntoIterator<Item = T>) -> *const T {
        let items = Vec::from_iter(items);
        let first = items.as_ptr();
        self.0.push(Box::new(items));
        first
    }

    /// The ABI's form of a list of structs, which is a list of pointers.
    pub fn structs<T: 'static>(&mut self, items: Vec<T>) -> *const *const T {
        let (count, first) = (items.len(), self.list(items));
        self.list((0..count).map(|index| first.wrapping_add(index)))
    }

    pub fn text(&mut self, text: impl AsRef<OsStr>) -> Result<*const c_char> {
        let text = text.as_ref();
        ensure!(!text.as_bytes().contains(&0), "{text:?} has a NUL in it");
        Ok(self.list(text.as_bytes().iter().copied().chain([0])).cast())
    }

    pub fn texts(&mut self, texts: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<*const *const c_char> {
        let pointers: Result<Vec<_>> = texts.into_iter().map(|text| self.text(text)).collect();
        Ok(self.list(pointers?))
    }
}

/// A copy of a C string.
pub(crate) unsafe fn text(raw: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(raw) }.to_string_lossy().into_owned()
}

/// A C list, whose pointer may be anything if it is empty.
pub(crate) unsafe fn list<'a, T>(first: *const T, count: i64) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { std::slice::from_raw_parts(first, count as usize) } } else { &[] }
}

/// The same for writing.
pub(crate) unsafe fn list_mut<'a, T>(first: *mut T, count: i64) -> &'a mut [T] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { std::slice::from_raw_parts_mut(first, count as usize) } } else { &mut [] }
}

/// A `user_data` for the host to keep, and its `destroy`.
pub(crate) fn hand_over<T: Send + 'static>(value: T) -> (*mut c_void, frl_destroy_fn) {
    (Box::into_raw(Box::new(value)).cast(), Some(destroy::<T>))
}

pub(crate) unsafe extern "C" fn destroy<T>(user_data: *mut c_void) {
    // A destructor has no way to fail, so the panic hook's report is all that comes of a panic.
    let _ = catch(|| {
        // SAFETY: the host calls this once, on what `hand_over` made.
        drop(unsafe { Box::from_raw(user_data.cast::<T>()) });
        Ok(())
    });
}
