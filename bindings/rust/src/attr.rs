//! Attributes of nodes, and options of passes.

use crate::error::invalid;
use crate::ffi::{Arena, list, text};
use crate::sys::*;
use crate::{Array, Graph, Node, Result};

/// The value of an attribute or an option. Make one with `into`, as in `("axis", 1.into())`.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Attr {
    Int(i64),
    Float(f64),
    String(String),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Strings(Vec<String>),
    Bytes(Vec<u8>),
    Array(Array),
    Graph(Graph),
}

/// Named values.
pub type Attrs<'a> = [(&'a str, Attr)];

/// A type that an attribute can be read as.
pub trait FromAttr: Sized {
    /// The `FRL_ATTR_*` type that it stands for.
    const TYPE: i32;

    /// Nothing, if the attribute has another type.
    fn from_attr(attr: Attr) -> Option<Self>;
}

macro_rules! conversions {
    ($($type:ty: $variant:ident = $code:ident;)*) => {
        $(impl From<$type> for Attr {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }

        impl FromAttr for $type {
            const TYPE: i32 = $code;

            fn from_attr(attr: Attr) -> Option<Self> {
                if let Attr::$variant(value) = attr { Some(value) } else { None }
            }
        })*

        impl Attr {
            fn code(&self) -> i32 {
                match self {
                    $(Self::$variant(_) => $code),*
                }
            }
        }
    };
}

conversions! {
    i64: Int = FRL_ATTR_INT;
    f64: Float = FRL_ATTR_FLOAT;
    String: String = FRL_ATTR_STRING;
    Vec<i64>: Ints = FRL_ATTR_INTS;
    Vec<f64>: Floats = FRL_ATTR_FLOATS;
    Vec<String>: Strings = FRL_ATTR_STRINGS;
    Vec<u8>: Bytes = FRL_ATTR_BYTES;
    Array: Array = FRL_ATTR_ARRAY;
    Graph: Graph = FRL_ATTR_GRAPH;
}

impl From<&str> for Attr {
    fn from(value: &str) -> Self {
        Self::String(value.into())
    }
}

impl<const N: usize> From<[i64; N]> for Attr {
    fn from(values: [i64; N]) -> Self {
        Self::Ints(values.into())
    }
}

impl FromAttr for f32 {
    const TYPE: i32 = FRL_ATTR_FLOAT;

    fn from_attr(attr: Attr) -> Option<Self> {
        f64::from_attr(attr).map(|value| value as f32)
    }
}

impl Attr {
    /// It borrows from `self` as well as from `arena`.
    pub(crate) fn to_c(&self, name: &str, arena: &mut Arena) -> Result<frl_attr> {
        let mut raw = frl_attr { name: arena.text(name)?, r#type: self.code().into(), ..Default::default() };
        match self {
            Self::Int(value) => raw.i = *value,
            Self::Float(value) => raw.f = *value,
            Self::String(value) => raw.s = arena.text(value)?,
            Self::Ints(values) => (raw.ints, raw.count) = (values.as_ptr(), values.len() as i64),
            Self::Floats(values) => (raw.floats, raw.count) = (values.as_ptr(), values.len() as i64),
            Self::Strings(values) => (raw.strings, raw.count) = (arena.texts(values)?, values.len() as i64),
            Self::Bytes(values) => (raw.s, raw.count) = (values.as_ptr().cast(), values.len() as i64),
            Self::Array(array) => raw.array = array.for_keeping(),
            Self::Graph(graph) => raw.graph = graph.raw,
        }
        Ok(raw)
    }

    unsafe fn from_c(raw: &frl_attr) -> Option<Self> {
        // SAFETY: the type says which fields hold the value.
        Some(unsafe {
            match raw.r#type as i32 {
                FRL_ATTR_INT => raw.i.into(),
                FRL_ATTR_FLOAT => raw.f.into(),
                FRL_ATTR_STRING => text(raw.s).into(),
                FRL_ATTR_INTS => Self::Ints(list(raw.ints, raw.count).into()),
                FRL_ATTR_FLOATS => Self::Floats(list(raw.floats, raw.count).into()),
                FRL_ATTR_STRINGS => Self::Strings(list(raw.strings, raw.count).iter().map(|&s| text(s)).collect()),
                FRL_ATTR_BYTES => Self::Bytes(list(raw.s.cast(), raw.count).into()),
                FRL_ATTR_ARRAY => Array::share(raw.array)?.into(),
                FRL_ATTR_GRAPH => Graph::share(raw.graph).into(),
                _ => return None,
            }
        })
    }
}

impl Node<'_> {
    /// An attribute, or its default.
    pub fn attr<T: FromAttr>(self, name: &str) -> Result<T> {
        self.optional_attr(name)?.ok_or_else(|| invalid(format!("the attribute {name} is not set")))
    }

    /// An attribute that has no default and may be left out.
    pub fn optional_attr<T: FromAttr>(self, name: &str) -> Result<Option<T>> {
        let info = self.info();
        // SAFETY: the list is fresh.
        unsafe { find_attr(list(info.attrs, info.attr_count), name) }
    }
}

pub(crate) fn attrs_to_c(attrs: &Attrs, arena: &mut Arena) -> Result<*const *const frl_attr> {
    let raw: Result<_> = attrs.iter().map(|(name, value)| value.to_c(name, arena)).collect();
    Ok(arena.structs(raw?))
}

/// Reads the one called `name` among the host's attributes, if it is there.
pub(crate) unsafe fn find_attr<T: FromAttr>(attrs: &[*const frl_attr], name: &str) -> Result<Option<T>> {
    // SAFETY: the caller's promise that they are live.
    let found = unsafe { attrs.iter().find(|&&attr| text((*attr).name) == name).map(|&attr| Attr::from_c(&*attr)) };
    let wrong_type = || invalid(format!("{name} cannot be read as {}", std::any::type_name::<T>()));
    found.map(|attr| attr.and_then(T::from_attr).ok_or_else(wrong_type)).transpose()
}
