//! Arrays and their views.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::invalid;
use crate::ffi::{Arena, api, hand_over, list, list_mut};
use crate::sys::*;
use crate::{Context, DType, Element, Result, Type, ensure};

/// DLPack's `kDLCPU`.
const CPU: i32 = 1;

/// A look at the elements of an [`Array`], or of a kernel's input.
#[repr(transparent)]
pub struct View(pub(crate) frl_view);

// SAFETY: it only reads, and nothing writes the elements while it is borrowed.
unsafe impl Sync for View {}

impl View {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype)
    }

    /// Its shape.
    pub fn dims(&self) -> &[usize] {
        const { assert!(size_of::<usize>() == size_of::<i64>(), "Ferrule needs a 64-bit target") };
        // SAFETY: they live as long as the view, and are not negative.
        unsafe { list(self.0.dims.cast(), self.0.rank) }
    }

    /// The elements in row-major order. It is an error if they are not of type `T`, or not dense and on the CPU.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        // SAFETY: `elements` checks them, and they live as long as the view.
        Ok(unsafe { list(self.elements()?, self.0.element_count) })
    }

    /// The elements of an array of strings.
    pub fn strings(&self) -> Result<Vec<&str>> {
        self.expect(DType::STRING)?;
        // SAFETY: the parts of strings are offsets and bytes, in host memory, that live as long as the view.
        let parts = unsafe { list(self.0.parts, self.0.part_count) };
        let [offsets, bytes] = [parts[0], parts[1]].map(|part| info!(array_get_view(part)));
        // SAFETY: as above.
        let (offsets, bytes) = unsafe {
            (list(offsets.data.cast::<usize>(), offsets.element_count), list(bytes.data.cast(), bytes.element_count))
        };
        let decode = |ends: &[usize]| std::str::from_utf8(&bytes[ends[0]..ends[1]]);
        offsets.windows(2).map(|ends| decode(ends).map_err(|_| invalid("a string is not UTF-8"))).collect()
    }

    fn expect(&self, dtype: DType) -> Result<()> {
        ensure!(self.dtype() == dtype, "expected {dtype} elements, not {}", self.dtype());
        ensure!(self.0.kind == FRL_KIND_DENSE, "expected a dense array");
        Ok(())
    }

    pub(crate) fn elements<T: Element>(&self) -> Result<*mut T> {
        self.expect(T::DTYPE)?;
        let first = self.0.data.cast::<T>();
        let usable = self.0.strides.is_null() && self.0.device_type == CPU && first.is_aligned();
        ensure!(usable, "the array is not contiguous and aligned in host memory, as a copy of it would be");
        Ok(first)
    }
}

impl fmt::Debug for View {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{:?}", self.dtype(), self.dims())
    }
}

/// An array, which dereferences to its [`View`].
///
/// It can be written until it is shared with a graph, as a constant or an attribute. After that only a
/// [copy](Array::copy) can.
pub struct Array {
    pub(crate) raw: *mut frl_array,
    view: View,
    shared: AtomicBool,
}

owned_handle!(Array, array_release);

impl Array {
    /// An array with a copy of `elements`.
    pub fn from_slice<T: Element>(context: &Context, dims: &[usize], elements: &[T]) -> Result<Self> {
        check_count(dims, elements.len())?;
        let (first, rank) = (dims.as_ptr().cast(), dims.len() as i64);
        get!(array_create(context.raw, T::DTYPE.0, first, rank, elements.as_ptr().cast())).map(Self::adopt)
    }

    /// An array that takes over `elements`, with no copy.
    pub fn from_vec<T: Element>(context: &Context, dims: &[usize], mut elements: Vec<T>) -> Result<Self> {
        check_count(dims, elements.len())?;
        let view = frl_view {
            data: elements.as_mut_ptr().cast(),
            rank: dims.len() as i64,
            dims: dims.as_ptr().cast(),
            dtype: T::DTYPE.0,
            ..Default::default()
        };
        let (user_data, destroy) = hand_over(elements);
        get!(array_wrap(context.raw, &view, user_data, destroy)).map(Self::adopt)
    }

    /// An array of strings.
    pub fn from_strings(context: &Context, dims: &[usize], strings: &[impl AsRef<str>]) -> Result<Self> {
        check_count(dims, strings.len())?;
        let (mut offsets, mut bytes) = (vec![0], Vec::new());
        for text in strings {
            bytes.extend_from_slice(text.as_ref().as_bytes());
            offsets.push(bytes.len() as i64);
        }
        let offsets = Self::from_vec(context, &[offsets.len()], offsets)?;
        let bytes = Self::from_vec(context, &[bytes.len()], bytes)?;
        let whole = Type::new(DType::STRING, dims.iter().copied()).to_c()?;
        get!(array_compose(context.raw, &whole, [offsets.raw, bytes.raw].as_ptr(), 2)).map(Self::adopt)
    }

    /// The only array of a file such as a `.npy`.
    pub fn load(context: &Context, path: impl AsRef<Path>) -> Result<Self> {
        let mut arena = Arena::default();
        // What the host gives may point into the file, which another program could change.
        get!(array_load(context.raw, arena.text(path.as_ref())?, null(), null())).map(Self::adopt)?.copy(context)
    }

    /// Writes named arrays, in the format that the path's suffix names.
    pub fn save(context: &Context, path: impl AsRef<Path>, arrays: &[(impl AsRef<str>, &Array)]) -> Result<()> {
        let mut arena = Arena::default();
        let names = arena.texts(arrays.iter().map(|(name, _)| name.as_ref()))?;
        let handles = arena.list(arrays.iter().map(|(_, array)| array.raw));
        call!(array_save(context.raw, arena.text(path.as_ref())?, names, handles, arrays.len() as i64, null()))
    }

    /// A contiguous, writable copy on the CPU.
    pub fn copy(&self, context: &Context) -> Result<Self> {
        get!(array_copy(context.raw, self.raw, null())).map(Self::adopt)
    }

    /// The elements, for writing.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.for_writing()?;
        // SAFETY: `elements` checks them, and nothing else has the array.
        Ok(unsafe { list_mut(self.elements()?, self.view.0.element_count) })
    }

    /// Takes over a new array, whose elements nothing else has.
    pub(crate) fn adopt(raw: *mut frl_array) -> Self {
        Self { raw, view: View(info!(array_get_view(raw))), shared: AtomicBool::new(false) }
    }

    /// Another reference to an array of the host's, if there is one.
    pub(crate) fn share(raw: *mut frl_array) -> Option<Self> {
        let array = (!raw.is_null()).then(|| Self::adopt(raw))?;
        // SAFETY: the handle is live.
        unsafe { (api().array_retain)(array.for_keeping()) };
        Some(array)
    }

    /// The handle, for the host to keep.
    pub(crate) fn for_keeping(&self) -> *mut frl_array {
        self.shared.store(true, Relaxed);
        self.raw
    }

    /// The handle, for the host to write to.
    pub(crate) fn for_writing(&mut self) -> Result<*mut frl_array> {
        ensure!(!*self.shared.get_mut(), "the array is shared with a graph, so only a copy of it can be written");
        Ok(self.raw)
    }
}

impl Deref for Array {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(formatter)
    }
}

fn check_count(dims: &[usize], count: usize) -> Result<()> {
    let size = dims.iter().try_fold(1usize, |size, &dim| size.checked_mul(dim));
    ensure!(size == Some(count), "{count} elements do not fill the shape {dims:?}");
    Ok(())
}
