//! What ops and passes both declare: attributes and examples.

use crate::ffi::Arena;
use crate::sys::*;
use crate::{Array, Attr, Context, Editor, Element, Result};

/// An attribute or an option in a schema.
pub(super) enum Declared {
    Defaulted(String, Attr),
    /// With an `FRL_ATTR_*` type, and the flag that says whether it is required.
    Bare(String, i32, i32),
}

pub(super) fn declare(attrs: &[Declared], arena: &mut Arena) -> Result<*const *const frl_attr> {
    let to_c = |attr: &Declared| match *attr {
        Declared::Defaulted(ref name, ref value) => value.to_c(name, arena),
        Declared::Bare(ref name, r#type, flag) => {
            Ok(frl_attr { name: arena.text(name)?, r#type: r#type.into(), flags: flag as u64, ..Default::default() })
        }
    };
    let raw: Result<_> = attrs.iter().map(to_c).collect();
    Ok(arena.structs(raw?))
}

/// Adds an example to an empty graph. The number is a seed for its data.
pub(super) type Example = Box<dyn Fn(Editor, u64) -> Result<()> + Send + Sync>;

type Make = dyn Fn(&Context, &mut u64) -> Result<Array> + Send + Sync;

/// An input of an op's example, which is made only when it is asked for.
pub struct Sample(pub(super) Box<Make>);

impl Sample {
    /// Of float32, uniform between -2 and 2.
    pub fn random(dims: &[usize]) -> Self {
        let dims = dims.to_vec();
        Self(Box::new(move |context, seed| {
            let draw = |_| {
                // Knuth's linear congruential generator.
                *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                (*seed >> 40) as f32 / (1 << 22) as f32 - 2.0
            };
            Array::from_vec(context, &dims, (0..dims.iter().product()).map(draw).collect())
        }))
    }

    /// With these elements.
    pub fn of<T: Element>(dims: &[usize], elements: &[T]) -> Self {
        let (dims, elements) = (dims.to_vec(), elements.to_vec());
        Self(Box::new(move |context, _| Array::from_slice(context, &dims, &elements)))
    }

    /// With these strings.
    pub fn strings(dims: &[usize], strings: &[&'static str]) -> Self {
        let (dims, strings) = (dims.to_vec(), strings.to_vec());
        Self(Box::new(move |context, _| Array::from_strings(context, &dims, &strings)))
    }
}
