//! Graphs, and borrowed handles to their nodes and values.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};

use crate::error::invalid;
use crate::ffi::{Arena, list, text};
use crate::sys::*;
use crate::{Array, Context, DType, Dim, Result, Type};

/// An immutable graph. A clone is the same graph.
#[derive(Debug)]
pub struct Graph {
    pub(crate) raw: *mut frl_graph,
}

owned_handle!(Graph, graph_retain, graph_release);

impl Graph {
    /// Reads a model. That never loads code, and succeeds though some of its ops are missing.
    pub fn load(context: &Context, path: impl AsRef<Path>) -> Result<Self> {
        let mut arena = Arena::default();
        Ok(Self { raw: get!(graph_load(context.raw, arena.text(path.as_ref())?, null()))? })
    }

    /// The same from memory.
    pub fn from_bytes(context: &Context, bytes: &[u8]) -> Result<Self> {
        Ok(Self { raw: get!(graph_load_bytes(context.raw, bytes.as_ptr().cast(), bytes.len() as i64, null()))? })
    }

    /// Writes it in the format that the path's suffix names.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut arena = Arena::default();
        call!(graph_save(self.raw, arena.text(path.as_ref())?, null()))
    }

    /// In the order in which a run takes them.
    pub fn inputs(&self) -> Vec<Value<'_>> {
        Scope::READ_ONLY.inputs(self.raw)
    }

    /// In the order in which a run gives them.
    pub fn outputs(&self) -> Vec<Value<'_>> {
        Scope::READ_ONLY.outputs(self.raw)
    }

    /// One value can be several outputs, so outputs have names of their own.
    pub fn output_names(&self) -> Vec<String> {
        let info = info!(graph_get_info(self.raw));
        // SAFETY: they live as long as the graph.
        unsafe { list(info.output_names, info.output_count).iter().map(|&name| text(name)).collect() }
    }

    /// In running order.
    pub fn nodes(&self) -> Vec<Node<'_>> {
        Scope::READ_ONLY.nodes(self.raw)
    }

    /// Another reference to a live graph.
    pub(crate) fn share(raw: *mut frl_graph) -> Self {
        Self::clone(&ManuallyDrop::new(Self { raw }))
    }
}

/// How long nodes and values live, and the editor through which they may be built on, if any.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Scope<'g> {
    pub editor: *mut frl_editor,
    graph: PhantomData<&'g ()>,
}

impl<'g> Scope<'g> {
    pub const READ_ONLY: Self = Self::of(null_mut());

    pub const fn of(editor: *mut frl_editor) -> Self {
        Self { editor, graph: PhantomData }
    }

    pub fn node(self, raw: *const frl_node) -> Node<'g> {
        Node { raw, scope: self }
    }

    /// Nothing for a null handle.
    pub fn value(self, raw: *const frl_value) -> Option<Value<'g>> {
        (!raw.is_null()).then_some(Value { raw, scope: self })
    }

    // An edit ends the life of the lists in an info struct, so these copy them.
    pub unsafe fn value_list(self, first: *const *const frl_value, count: i64) -> Vec<Option<Value<'g>>> {
        // SAFETY: the caller's promise.
        unsafe { list(first, count) }.iter().map(|&raw| self.value(raw)).collect()
    }

    pub unsafe fn node_list(self, first: *const *const frl_node, count: i64) -> Vec<Node<'g>> {
        // SAFETY: the caller's promise.
        unsafe { list(first, count) }.iter().map(|&raw| self.node(raw)).collect()
    }

    pub fn inputs(self, graph: *const frl_graph) -> Vec<Value<'g>> {
        let info = info!(graph_get_info(graph));
        // SAFETY: the list is fresh.
        unsafe { self.value_list(info.inputs, info.input_count) }.into_iter().flatten().collect()
    }

    pub fn outputs(self, graph: *const frl_graph) -> Vec<Value<'g>> {
        let info = info!(graph_get_info(graph));
        // SAFETY: the list is fresh.
        unsafe { self.value_list(info.outputs, info.output_count) }.into_iter().flatten().collect()
    }

    pub fn nodes(self, graph: *const frl_graph) -> Vec<Node<'g>> {
        let info = info!(graph_get_info(graph));
        // SAFETY: the list is fresh.
        let mut nodes = unsafe { self.node_list(info.nodes, info.node_count) };
        nodes.retain(|node| !node.has(FRL_NODE_REMOVED));
        nodes
    }
}

/// A node of a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node<'g> {
    pub(crate) raw: *const frl_node,
    scope: Scope<'g>,
}

impl<'g> Node<'g> {
    /// For messages; it may be empty.
    pub fn name(self) -> String {
        // SAFETY: the info is fresh.
        unsafe { text(self.info().name) }
    }

    /// Such as `Relu` or `com.example::Swish`.
    pub fn op(self) -> String {
        let info = self.info();
        // SAFETY: the info is fresh.
        let (domain, name) = unsafe { (text(info.domain), text(info.op_name)) };
        if domain.is_empty() { name } else { format!("{domain}::{name}") }
    }

    /// Whether it is a node of `op`, with that op's usual meaning.
    pub fn is(self, op: &str) -> bool {
        self.op() == op && !self.info().op.is_null() && !self.has(FRL_NODE_OVERRIDDEN)
    }

    /// Whether it may be merged, folded or removed.
    pub fn is_pure(self) -> bool {
        self.has(FRL_NODE_PURE)
    }

    /// With nothing for an optional one that is left out.
    pub fn inputs(self) -> Vec<Option<Value<'g>>> {
        let info = self.info();
        // SAFETY: the list is fresh.
        unsafe { self.scope.value_list(info.inputs, info.input_count) }
    }

    /// With nothing for an optional one that is left out.
    pub fn outputs(self) -> Vec<Option<Value<'g>>> {
        let info = self.info();
        // SAFETY: the list is fresh.
        unsafe { self.scope.value_list(info.outputs, info.output_count) }
    }

    /// An error if it is left out.
    pub fn input(self, index: usize) -> Result<Value<'g>> {
        self.inputs().get(index).copied().flatten().ok_or_else(|| invalid(format!("input {index} is left out")))
    }

    /// An error if it is left out.
    pub fn output(self, index: usize) -> Result<Value<'g>> {
        self.outputs().get(index).copied().flatten().ok_or_else(|| invalid(format!("output {index} is left out")))
    }

    pub(crate) fn info(self) -> frl_node_info {
        info!(node_get_info(self.raw))
    }

    fn has(self, flag: i32) -> bool {
        self.info().flags & flag as u64 != 0
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "node {:?} ({})", self.name(), self.op())
    }
}

/// A value of a graph.
///
/// In an [`Editor`](crate::Editor), arithmetic on it adds a node and gives a [`Result`]. A number takes the dtype of the
/// other operand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'g> {
    pub(crate) raw: *const frl_value,
    pub(crate) scope: Scope<'g>,
}

impl<'g> Value<'g> {
    /// Unique within a finished graph.
    pub fn name(self) -> String {
        // SAFETY: the info is fresh.
        unsafe { text(self.info().name) }
    }

    /// What inference knows of it.
    pub fn ty(self) -> Type<'g> {
        Type::from_c(&info!(value_get_type(self.raw)), info!(graph_get_info(self.info().graph)).dim_table)
    }

    /// The type of its elements.
    pub fn dtype(self) -> DType {
        DType(info!(value_get_type(self.raw)).dtype)
    }

    /// An error while its rank is unknown.
    pub fn shape(self) -> Result<Vec<Dim<'g>>> {
        self.ty().shape.ok_or_else(|| invalid(format!("the rank of {:?} is not known", self.name())))
    }

    /// Its shape as numbers, which that of an input is in a plan.
    pub fn dims(self) -> Result<Vec<usize>> {
        let dims: Option<_> = self.shape()?.into_iter().map(Dim::get).collect();
        dims.ok_or_else(|| invalid(format!("the shape of {self:?} is not known yet")))
    }

    /// Its contents, if they are the same on every call.
    pub fn constant(self) -> Option<Array> {
        Array::share(self.info().constant)
    }

    /// Nothing for an input or a constant.
    pub fn producer(self) -> Option<Node<'g>> {
        Some(self.info().producer).filter(|raw| !raw.is_null()).map(|raw| self.scope.node(raw))
    }

    /// One entry for each use.
    pub fn users(self) -> Vec<Node<'g>> {
        let info = self.info();
        // SAFETY: the list is fresh.
        unsafe { self.scope.node_list(info.users, info.user_count) }
    }

    /// Whether it is an output of the graph.
    pub fn is_output(self) -> bool {
        self.info().flags & FRL_VALUE_OUTPUT as u64 != 0
    }

    fn info(self) -> frl_value_info {
        info!(value_get_info(self.raw))
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.name(), self.ty())
    }
}
