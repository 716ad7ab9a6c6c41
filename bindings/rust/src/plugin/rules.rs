//! The arguments of an op's inference and of its gradient rule.

use std::ops::Deref;

use crate::error::invalid;
use crate::ffi::list;
use crate::graph::Scope;
use crate::sys::*;
use crate::{Array, DType, Dim, Editor, Node, Result, Type, Value};

/// One inference of a node, to which it dereferences.
///
/// The dtype and rank of each input are known, but its dims may be symbolic. Whatever is not set stays unknown, and is
/// the kernel's to [allocate](super::Call::allocate) if it still is in a plan.
pub struct Infer<'g> {
    raw: *mut frl_infer,
    node: Node<'g>,
}

impl<'g> Infer<'g> {
    pub(super) unsafe fn new(raw: *mut frl_infer) -> Self {
        // SAFETY: the caller's promise.
        Self { raw, node: Scope::READ_ONLY.node(unsafe { (*raw).node }) }
    }

    /// The shape of an input.
    pub fn shape(&self, input: usize) -> Result<Vec<Dim<'g>>> {
        self.node.input(input)?.shape()
    }

    /// The contents of an input that the outputs' shapes depend on, if they are known yet. They are in a plan.
    pub fn require(&self, input: usize) -> Result<Option<Array>> {
        get!(infer_require(self.raw, input as i64)).map(Array::share)
    }

    /// Gives an output the dtype that the schema implies, and this shape.
    pub fn set_shape(&self, output: usize, shape: impl IntoIterator<Item: Into<Dim<'g>>>) -> Result<()> {
        // SAFETY: the host has filled it in.
        let implied = self.slot(output).map_or(DType::UNKNOWN, |slot| DType(unsafe { (*slot).dtype }));
        self.set_type(output, Type::new(implied, shape))
    }

    /// An output that the node does not have is passed over.
    pub fn set_type(&self, output: usize, ty: Type<'g>) -> Result<()> {
        if let Some(slot) = self.slot(output) {
            // SAFETY: it is there to be written.
            unsafe { *slot = ty.to_c()? };
        }
        Ok(())
    }

    fn slot(&self, output: usize) -> Option<*mut frl_type> {
        // SAFETY: the list lives as long as the callback.
        unsafe { list((*self.raw).outputs, (*self.raw).output_count) }.get(output).copied()
    }
}

impl<'g> Deref for Infer<'g> {
    type Target = Node<'g>;

    fn deref(&self) -> &Node<'g> {
        &self.node
    }
}

/// One application of a gradient rule to a node, to which it dereferences.
pub struct Gradient<'g> {
    /// Where the rule adds its nodes.
    pub editor: Editor<'g>,
    /// One for each output; nothing is zero.
    pub output_grads: Vec<Option<Value<'g>>>,
    /// For each input, whether its gradient is needed.
    pub wanted: Vec<bool>,
    node: Node<'g>,
}

impl<'g> Gradient<'g> {
    pub(super) unsafe fn new(raw: &frl_gradient) -> Self {
        let scope = Scope::of(raw.editor);
        let node = scope.node(raw.node);
        // SAFETY: the lists are as long as the node's.
        let (output_grads, wanted) = unsafe {
            (
                scope.value_list(raw.output_grads, node.outputs().len() as i64),
                list(raw.wanted, node.inputs().len() as i64),
            )
        };
        Self { editor: Editor(scope), output_grads, wanted: wanted.iter().map(|&flag| flag != 0).collect(), node }
    }

    /// An error if it is zero, which that of an op's only output never is.
    pub fn output_grad(&self, output: usize) -> Result<Value<'g>> {
        self.output_grads
            .get(output)
            .copied()
            .flatten()
            .ok_or_else(|| invalid(format!("output {output} has no gradient")))
    }

    /// Sums `grad` over the axes along which `like` was broadcast.
    pub fn unbroadcast(&self, grad: Value<'g>, like: Value<'g>) -> Result<Value<'g>> {
        self.editor.op("ferrule::SumToShape", &[grad, like.apply("Shape")?], &[])
    }
}

impl<'g> Deref for Gradient<'g> {
    type Target = Node<'g>;

    fn deref(&self) -> &Node<'g> {
        &self.node
    }
}
