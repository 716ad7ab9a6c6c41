//! Element types, and sets of them.

use std::fmt;
use std::ops::BitOr;

use crate::ffi::{API, text};
use crate::sys::*;

/// An element type, numbered as in ONNX. Those with no constant here are `DType(sys::FRL_DTYPE_...)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DType(pub i32);

impl DType {
    /// Of a value whose dtype inference has not found yet.
    pub const UNKNOWN: Self = Self(FRL_DTYPE_UNKNOWN);
    /// UTF-8 text.
    pub const STRING: Self = Self(FRL_DTYPE_STRING);
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: any number may be asked for, and a name is static.
        let name = API.get().map(|api| unsafe { (api.dtype_name)(self.0) }).filter(|name| !name.is_null());
        // SAFETY: as above.
        formatter.write_str(&name.map_or_else(|| format!("dtype {}", self.0), |name| unsafe { text(name) }))
    }
}

/// A Rust type that an array can hold.
///
/// # Safety
///
/// It must have the size of `DTYPE`'s elements and no greater alignment, and every pattern of bits must be valid.
pub unsafe trait Element: Copy + Default + Send + Sync + 'static {
    /// Its dtype.
    const DTYPE: DType;
}

/// A bool as a byte, since nothing stops other code from storing more than 0 and 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bool(pub u8);

/// The bits of a float16.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Float16(pub u16);

/// The bits of a bfloat16.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct BFloat16(pub u16);

macro_rules! elements {
    ($($type:ty: $name:ident = $code:ident;)*) => {$(
        impl DType {
            #[doc = concat!("The dtype of [`", stringify!($type), "`].")]
            pub const $name: Self = Self($code);
        }

        // SAFETY: each is a plain number.
        unsafe impl Element for $type {
            const DTYPE: DType = DType::$name;
        }
    )*};
}

elements! {
    Bool: BOOL = FRL_DTYPE_BOOL;
    i8: INT8 = FRL_DTYPE_INT8;
    i16: INT16 = FRL_DTYPE_INT16;
    i32: INT32 = FRL_DTYPE_INT32;
    i64: INT64 = FRL_DTYPE_INT64;
    u8: UINT8 = FRL_DTYPE_UINT8;
    u16: UINT16 = FRL_DTYPE_UINT16;
    u32: UINT32 = FRL_DTYPE_UINT32;
    u64: UINT64 = FRL_DTYPE_UINT64;
    Float16: FLOAT16 = FRL_DTYPE_FLOAT16;
    BFloat16: BFLOAT16 = FRL_DTYPE_BFLOAT16;
    f32: FLOAT32 = FRL_DTYPE_FLOAT32;
    f64: FLOAT64 = FRL_DTYPE_FLOAT64;
}

/// A set of dtypes, such as `DType::FLOAT32 | DType::FLOAT64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DTypes(pub(crate) u64);

impl DTypes {
    /// float16, bfloat16, float32 and float64.
    pub const FLOAT: Self = Self(FRL_DTYPES_FLOAT);
    /// Signed and unsigned, of 8 to 64 bits.
    pub const INTEGER: Self = Self(FRL_DTYPES_INTEGER);
}

impl From<DType> for DTypes {
    fn from(dtype: DType) -> Self {
        Self(1 << dtype.0)
    }
}

impl<T: Into<DTypes>> BitOr<T> for DTypes {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<T: Into<DTypes>> BitOr<T> for DType {
    type Output = DTypes;

    fn bitor(self, other: T) -> DTypes {
        DTypes::from(self) | other
    }
}
