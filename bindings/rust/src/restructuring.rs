//! Finding patterns, inlining graphs and changing signatures, which need ABI 2.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null;

use crate::attr::attrs_to_c;
use crate::ffi::{Arena, guard, list, text};
use crate::graph::Scope;
use crate::sys::*;
use crate::{Attrs, Editor, Graph, Node, Result, Type, Value};

/// Where a pattern fits a graph.
pub struct Occurrence<'g> {
    /// The value of each root of the pattern.
    pub roots: Vec<Value<'g>>,
    /// The nodes that matched.
    pub nodes: Vec<Node<'g>>,
    /// By their names in the pattern, without those in a part that was not used.
    pub values: BTreeMap<String, Value<'g>>,
}

fn find<'g>(scope: Scope<'g>, graph: *const frl_graph, pattern: &str) -> Result<Vec<Occurrence<'g>>> {
    type Search<'g> = (Scope<'g>, Vec<Occurrence<'g>>);

    unsafe extern "C" fn keep(search: *mut c_void, raw: *const frl_match) -> *mut frl_error {
        guard(|| {
            // SAFETY: the host passes what `find` gave it, and a match that lasts for this call.
            unsafe {
                let ((scope, found), raw) = (&mut *search.cast::<Search>(), &*raw);
                let named = list(raw.names, raw.name_count).iter().zip(scope.value_list(raw.values, raw.name_count));
                found.push(Occurrence {
                    roots: scope.value_list(raw.roots, raw.root_count).into_iter().flatten().collect(),
                    nodes: scope.node_list(raw.nodes, raw.node_count),
                    values: named.filter_map(|(&name, value)| Some((text(name), value?))).collect(),
                });
            }
            Ok(())
        })
    }

    let (mut arena, mut search): (_, Search) = (Arena::default(), (scope, Vec::new()));
    call!(graph_find(graph, arena.text(pattern)?, Some(keep), (&raw mut search).cast()))?;
    Ok(search.1)
}

fn handles(values: &[Value], arena: &mut Arena) -> *const *const frl_value {
    arena.list(values.iter().map(|value| value.raw))
}

impl Graph {
    /// The occurrences of a pattern, in running order, and then those in subgraphs.
    pub fn find(&self, pattern: &str) -> Result<Vec<Occurrence<'_>>> {
        find(Scope::READ_ONLY, self.raw, pattern)
    }
}

/// A pass that changes the inputs or outputs must say so, with [`Pass::changes_signature`](crate::plugin::Pass).
impl<'g> Editor<'g> {
    /// The occurrences of a pattern, in running order.
    pub fn find(self, pattern: &str) -> Result<Vec<Occurrence<'g>>> {
        find(self.0, self.graph(), pattern)
    }

    /// Gives a node these attributes, in the place of all that it was given.
    pub fn set_attrs(self, node: Node<'g>, attrs: &Attrs) -> Result<()> {
        let mut arena = Arena::default();
        call!(editor_set_attrs(self.0.editor, node.raw, attrs_to_c(attrs, &mut arena)?, attrs.len() as i64))
    }

    /// Inlines `graph` on these inputs, and returns what stands for its outputs.
    pub fn add_graph(self, graph: &Graph, inputs: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        let (mut arena, mut outputs) = (Arena::default(), vec![null(); graph.outputs().len()]);
        let given = handles(inputs, &mut arena);
        call!(editor_add_graph(self.0.editor, graph.raw, given, inputs.len() as i64, outputs.as_mut_ptr()))?;
        Ok(outputs.into_iter().map(|raw| self.value(raw)).collect())
    }

    /// Gives an input another name.
    pub fn rename_input(self, input: Value<'g>, name: &str) -> Result<()> {
        let mut arena = Arena::default();
        call!(editor_change_input(self.0.editor, input.raw, arena.text(name)?, null()))
    }

    /// Gives an input another type.
    pub fn retype_input(self, input: Value<'g>, ty: Type<'g>) -> Result<()> {
        call!(editor_change_input(self.0.editor, input.raw, null(), &ty.to_c()?))
    }

    /// Keeps only these of the inputs, in this order.
    pub fn set_inputs(self, inputs: &[Value<'g>]) -> Result<()> {
        let mut arena = Arena::default();
        call!(editor_set_inputs(self.0.editor, handles(inputs, &mut arena), inputs.len() as i64))
    }

    /// Replaces all outputs by these, with their names.
    pub fn set_outputs(self, outputs: &[(&str, Value<'g>)]) -> Result<()> {
        let mut arena = Arena::default();
        let names = arena.texts(outputs.iter().map(|(name, _)| name))?;
        let values = arena.list(outputs.iter().map(|(_, value)| value.raw));
        call!(editor_set_outputs(self.0.editor, names, values, outputs.len() as i64))
    }

    /// Keeps only the part that computes `outputs` from `inputs`, which may be any values.
    pub fn cut(self, inputs: &[Value<'g>], outputs: &[Value<'g>]) -> Result<()> {
        let mut arena = Arena::default();
        let (first, last) = (handles(inputs, &mut arena), handles(outputs, &mut arena));
        call!(editor_cut(self.0.editor, first, inputs.len() as i64, last, outputs.len() as i64))
    }
}
