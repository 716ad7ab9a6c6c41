//! Symbolic dims, and the types of values.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Sub};
use std::ptr::null_mut;

use crate::sys::*;
use crate::{DType, Result, ensure};

/// A size: a number, or an expression in the symbols of a graph.
///
/// Arithmetic on it gives a [`Result`], since it is checked for overflow. Division rounds down.
#[derive(Clone, Copy)]
pub struct Dim<'g> {
    raw: frl_dim,
    table: *const frl_dim_table,
    graph: PhantomData<&'g ()>,
}

impl<'g> Dim<'g> {
    /// A size that is known only at run time.
    pub const UNKNOWN: Self = Self::new(FRL_DIM_UNKNOWN, std::ptr::null());

    pub(crate) const fn new(raw: frl_dim, table: *const frl_dim_table) -> Self {
        Self { raw, table, graph: PhantomData }
    }

    /// The number, if it is one. In a plan, every dim of every input is.
    pub fn get(self) -> Option<usize> {
        self.raw.try_into().ok()
    }

    /// Whether the two are sure to differ.
    pub fn conflicts(self, other: impl Into<Self>) -> bool {
        self.get().zip(other.into().get()).is_some_and(|(a, b)| a != b)
    }

    /// The lesser of the two.
    pub fn min(self, other: impl Into<Self>) -> Result<Self> {
        self.apply(FRL_DIM_MIN, other.into())
    }

    /// The greater of the two.
    pub fn max(self, other: impl Into<Self>) -> Result<Self> {
        self.apply(FRL_DIM_MAX, other.into())
    }

    fn apply(self, operation: i32, other: Self) -> Result<Self> {
        let table = if self.table.is_null() { other.table } else { self.table };
        // The host refuses to add to the table of a finished graph.
        Ok(Self::new(get!(dim_apply(table.cast_mut(), operation, self.raw, other.raw))?, table))
    }
}

impl From<usize> for Dim<'_> {
    fn from(size: usize) -> Self {
        // Wrapped around, it could pass for a symbol.
        Self::new(size.try_into().unwrap_or(i64::MAX), std::ptr::null())
    }
}

/// Whether the two are sure to be equal. So `a != b` means only that they may differ: see [`Dim::conflicts`].
impl PartialEq for Dim<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw && self.raw != FRL_DIM_UNKNOWN
    }
}

macro_rules! arithmetic {
    ($($trait:ident::$method:ident = $operation:ident;)*) => {$(
        impl<'g, T: Into<Dim<'g>>> $trait<T> for Dim<'g> {
            type Output = Result<Self>;

            fn $method(self, other: T) -> Result<Self> {
                self.apply($operation, other.into())
            }
        }
    )*};
}

arithmetic! {
    Add::add = FRL_DIM_ADD;
    Sub::sub = FRL_DIM_SUBTRACT;
    Mul::mul = FRL_DIM_MULTIPLY;
    Div::div = FRL_DIM_DIVIDE;
}

impl fmt::Display for Dim<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.table.is_null() && self.raw == FRL_DIM_UNKNOWN {
            return formatter.write_str("?");
        } else if self.table.is_null() {
            return self.raw.fmt(formatter);
        }
        let length = get!(dim_format(self.table, self.raw, null_mut(), 0)).map_err(|_| fmt::Error)?;
        let mut bytes = vec![0u8; length as usize + 1];
        get!(dim_format(self.table, self.raw, bytes.as_mut_ptr().cast(), length + 1)).map_err(|_| fmt::Error)?;
        formatter.write_str(&String::from_utf8_lossy(&bytes[..length as usize]))
    }
}

impl fmt::Debug for Dim<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast<'g>(a: &[Dim<'g>], b: &[Dim<'g>]) -> Result<Vec<Dim<'g>>> {
    let (mut longer, shorter) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    for (dim, &other) in longer.iter_mut().rev().zip(shorter.iter().rev()) {
        let fits = !dim.conflicts(other) || dim.get() == Some(1) || other.get() == Some(1);
        ensure!(fits, "shapes {a:?} and {b:?} do not broadcast");
        *dim = dim.apply(FRL_DIM_BROADCAST, other)?;
    }
    Ok(longer)
}

/// What is known of a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Type<'g> {
    /// The type of its elements.
    pub dtype: DType,
    /// Nothing while its rank is unknown.
    pub shape: Option<Vec<Dim<'g>>>,
    /// How it is stored: one of `FRL_KIND_*`.
    pub kind: i32,
}

impl<'g> Type<'g> {
    /// The type of a dense array.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item: Into<Dim<'g>>>) -> Self {
        Self { dtype, shape: Some(shape.into_iter().map(Into::into).collect()), kind: FRL_KIND_DENSE }
    }

    pub(crate) fn from_c(raw: &frl_type, table: *const frl_dim_table) -> Self {
        let shape = |rank: usize| raw.dims[..rank].iter().map(|&dim| Dim::new(dim, table)).collect();
        Self { dtype: DType(raw.dtype), shape: raw.rank.try_into().ok().map(shape), kind: raw.kind }
    }

    pub(crate) fn to_c(&self) -> Result<frl_type> {
        let mut raw = frl_type { dtype: self.dtype.0, kind: self.kind, ..Default::default() };
        raw.rank = self.shape.as_ref().map_or(FRL_RANK_UNKNOWN.into(), |shape| shape.len() as i64);
        ensure!(raw.rank <= FRL_MAX_RANK.into(), "rank {} is above the limit of {FRL_MAX_RANK}", raw.rank);
        for (slot, dim) in raw.dims.iter_mut().zip(self.shape.iter().flatten()) {
            *slot = dim.raw;
        }
        Ok(raw)
    }
}

/// Such as `float32[batch, 3]`.
impl fmt::Display for Type<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shape {
            Some(shape) => write!(formatter, "{}{shape:?}", self.dtype),
            None => write!(formatter, "{}[...]", self.dtype),
        }
    }
}
