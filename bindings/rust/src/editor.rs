//! Building and editing graphs.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::ptr::null;

use crate::attr::attrs_to_c;
use crate::ffi::{Arena, api};
use crate::graph::Scope;
use crate::sys::*;
use crate::{Array, Attrs, Context, DType, Dim, Graph, Node, Result, Type, Value, ensure};

/// A graph that is being built or changed.
#[derive(Clone, Copy)]
pub struct Editor<'g>(pub(crate) Scope<'g>);

impl Graph {
    /// The graph that `body` builds.
    pub fn build(context: &Context, body: impl FnOnce(Editor) -> Result<()>) -> Result<Self> {
        struct Owner(*mut frl_editor);

        impl Drop for Owner {
            fn drop(&mut self) {
                // SAFETY: nothing that `body` borrowed from the editor can have outlived it.
                unsafe { (api().editor_release)(self.0) }
            }
        }

        let editor = Owner(get!(editor_create(context.raw, null(), 0))?);
        body(Editor(Scope::of(editor.0)))?;
        Ok(Self { raw: get!(editor_finish(editor.0))? })
    }
}

impl<'g> Editor<'g> {
    /// For making arrays. A plugin must not keep it, or it is never freed.
    pub fn context(self) -> Context {
        Context::share(info!(graph_get_info(self.graph())).context)
    }

    /// The graph's inputs.
    pub fn inputs(self) -> Vec<Value<'g>> {
        self.0.inputs(self.graph())
    }

    /// The graph's outputs.
    pub fn outputs(self) -> Vec<Value<'g>> {
        self.0.outputs(self.graph())
    }

    /// A snapshot, in running order but for those that were added.
    pub fn nodes(self) -> Vec<Node<'g>> {
        self.0.nodes(self.graph())
    }

    /// A new symbol, for the shape of an input.
    pub fn symbol(self, label: &str) -> Result<Dim<'g>> {
        let (mut arena, table) = (Arena::default(), get!(editor_get_dim_table(self.0.editor))?);
        Ok(Dim::new(get!(dim_create_symbol(table, arena.text(label)?))?, table))
    }

    /// Appends an input to the signature.
    pub fn add_input(self, name: &str, ty: Type<'g>) -> Result<Value<'g>> {
        let mut arena = Arena::default();
        get!(editor_add_input(self.0.editor, arena.text(name)?, &ty.to_c()?)).map(|raw| self.value(raw))
    }

    /// Appends an output to the signature.
    pub fn add_output(self, name: &str, value: Value<'g>) -> Result<()> {
        let mut arena = Arena::default();
        call!(editor_add_output(self.0.editor, arena.text(name)?, value.raw))
    }

    /// A constant, which shares the array's elements. `name` may be empty.
    pub fn constant(self, name: &str, array: &Array) -> Result<Value<'g>> {
        let mut arena = Arena::default();
        get!(editor_add_constant(self.0.editor, arena.text(name)?, array.for_keeping())).map(|raw| self.value(raw))
    }

    /// A constant int64 vector.
    pub fn ints(self, values: &[i64]) -> Result<Value<'g>> {
        self.constant("", &Array::from_slice(&self.context(), &[values.len()], values)?)
    }

    /// A scalar with the dtype of `like`.
    pub fn scalar(self, number: f64, like: Value<'g>) -> Result<Value<'g>> {
        let (context, dtype) = (self.context(), like.dtype());
        if dtype == DType::FLOAT32 {
            return self.constant("", &Array::from_slice(&context, &[], &[number as f32])?);
        }
        let wide = self.constant("", &Array::from_slice(&context, &[], &[number])?)?;
        if dtype == DType::FLOAT64 { Ok(wide) } else { self.op("CastLike", &[wide, like], &[]) }
    }

    /// Adds a node of an op such as `Relu` or `com.example::Swish`, and returns its first output.
    ///
    /// To leave an optional input out, pass a list of `Option`s.
    pub fn op(self, op: &str, inputs: &[impl Into<Option<Value<'g>>> + Copy], attrs: &Attrs) -> Result<Value<'g>> {
        self.add_node(op, inputs, attrs, 0)?.output(0)
    }

    /// Adds a node with `output_count` outputs, or if that is 0, with as many as its op requires.
    pub fn add_node(
        self,
        op: &str,
        inputs: &[impl Into<Option<Value<'g>>> + Copy],
        attrs: &Attrs,
        output_count: usize,
    ) -> Result<Node<'g>> {
        let mut arena = Arena::default();
        let desc = frl_node_desc { output_count: output_count as i64, ..node_desc(op, attrs, &mut arena)? };
        let handles = arena.list(inputs.iter().map(|&input| handle(input.into())));
        get!(editor_add_node(self.0.editor, &desc, handles, inputs.len() as i64)).map(|raw| self.0.node(raw))
    }

    /// Makes the graph's outputs and the users of `value` use `replacement`, except for the nodes that were added to
    /// compute that. So replacing `x` by `f(x)` inserts `f`.
    pub fn replace(self, value: Value<'g>, replacement: Value<'g>) -> Result<()> {
        call!(editor_replace(self.0.editor, value.raw, replacement.raw))
    }

    /// Changes one input of a node.
    pub fn set_input(self, node: Node<'g>, index: usize, value: Value<'g>) -> Result<()> {
        call!(editor_set_input(self.0.editor, node.raw, index as i64, value.raw))
    }

    /// Removes a node whose outputs nothing uses.
    pub fn remove(self, node: Node<'g>) -> Result<()> {
        call!(editor_remove_node(self.0.editor, node.raw))
    }

    pub(crate) fn graph(self) -> *const frl_graph {
        info!(editor_get_graph(self.0.editor))
    }

    pub(crate) fn value(self, raw: *const frl_value) -> Value<'g> {
        Value { raw, scope: self.0 }
    }
}

pub(crate) fn handle(value: Option<Value>) -> *const frl_value {
    value.map_or(null(), |value| value.raw)
}

pub(crate) fn node_desc(op: &str, attrs: &Attrs, arena: &mut Arena) -> Result<frl_node_desc> {
    let (domain, name) = op.rsplit_once("::").unwrap_or(("", op));
    Ok(frl_node_desc {
        domain: arena.text(domain)?,
        op_name: arena.text(name)?,
        attrs: attrs_to_c(attrs, arena)?,
        attr_count: attrs.len() as i64,
        ..Default::default()
    })
}

impl<'g> Value<'g> {
    /// Adds a node that has this value as its only input.
    pub fn apply(self, op: &str) -> Result<Self> {
        self.editor()?.op(op, &[self], &[])
    }

    fn editor(self) -> Result<Editor<'g>> {
        ensure!(!self.scope.editor.is_null(), "the graph of {self:?} cannot be changed here");
        Ok(Editor(self.scope))
    }
}

impl Neg for Value<'_> {
    type Output = Result<Self>;

    fn neg(self) -> Result<Self> {
        self.apply("Neg")
    }
}

macro_rules! arithmetic {
    ($($op:ident::$method:ident),*) => {$(
        impl $op for Value<'_> {
            type Output = Result<Self>;

            fn $method(self, other: Self) -> Result<Self> {
                self.editor()?.op(stringify!($op), &[self, other], &[])
            }
        }

        impl $op<f64> for Value<'_> {
            type Output = Result<Self>;

            fn $method(self, number: f64) -> Result<Self> {
                self.$method(self.editor()?.scalar(number, self)?)
            }
        }

        impl<'g> $op<Value<'g>> for f64 {
            type Output = Result<Value<'g>>;

            fn $method(self, value: Value<'g>) -> Self::Output {
                value.editor()?.scalar(self, value)?.$method(value)
            }
        }

        // So that `a * b + c` needs no `?` in the middle.
        impl<'g> $op<Value<'g>> for Result<Value<'g>> {
            type Output = Self;

            fn $method(self, other: Value<'g>) -> Self {
                self?.$method(other)
            }
        }

        impl $op<Result<Self>> for Value<'_> {
            type Output = Result<Self>;

            fn $method(self, other: Result<Self>) -> Result<Self> {
                self.$method(other?)
            }
        }
    )*};
}

// Rust's traits have the names of ONNX's ops.
arithmetic!(Add::add, Sub::sub, Mul::mul, Div::div);
