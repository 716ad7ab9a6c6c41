//! Declaring a graph pass.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ops::Deref;

use super::Plugin;
use super::parts::{Declared, Example, declare};
use crate::attr::find_attr;
use crate::editor::{handle, node_desc};
use crate::error::invalid;
use crate::ffi::{Arena, guard, hand_over, list, text};
use crate::graph::Scope;
use crate::sys::*;
use crate::{Attr, Attrs, Editor, FromAttr, Node, Result, Value};

/// One run of a pass on a copy of one graph, whose editor it dereferences to. Subgraphs get runs of their own.
#[derive(Clone, Copy)]
pub struct PassCall<'g> {
    raw: *mut frl_pass_call,
    editor: Editor<'g>,
}

impl<'g> PassCall<'g> {
    /// An option, or its default.
    pub fn option<T: FromAttr>(&self, name: &str) -> Result<T> {
        // SAFETY: they last for the call.
        let option = unsafe { find_attr(list((*self.raw).options, (*self.raw).option_count), name) }?;
        option.ok_or_else(|| invalid(format!("the option {name} is not set")))
    }

    /// Counts a change that `rewrite` or `partition` did not make.
    pub fn count_match(&self) {
        // SAFETY: it is there for the pass to raise.
        unsafe { (*self.raw).match_count += 1 };
    }

    /// Replaces each occurrence of a pattern such as `Mul(x, Sigmoid(x))` by what `replace` returns, if anything.
    ///
    /// The pattern language is in `<ferrule/pass.h>`.
    pub fn rewrite(
        &self,
        pattern: &str,
        mut replace: impl FnMut(&Match<'g>) -> Result<Option<Value<'g>>>,
    ) -> Result<()> {
        let mut arena = Arena::default();
        let pattern = arena.text(pattern)?;
        let mut callback = |raw: *mut frl_match| {
            // SAFETY: the host passes a match for this call to read and fill in.
            let found = unsafe { Match::new(*self, &*raw) };
            let replacement = replace(&found)?;
            // SAFETY: likewise, and `found` reads it no more.
            let raw = unsafe { &mut *raw };
            raw.replacement = handle(replacement);
            if let Some(reason) = found.reason.take() {
                raw.reason = arena.text(reason)?;
            }
            Ok(())
        };
        let mut callback: Callback<*mut frl_match> = &mut callback;
        call!(editor_rewrite(self.editor.0.editor, pattern, Some(relay_match), (&raw mut callback).cast()))
    }

    /// The same for a pattern with several roots. `replace` returns a value for each, or none to decline.
    #[cfg(feature = "abi2")]
    pub fn rewrite_roots(
        &self,
        pattern: &str,
        mut replace: impl FnMut(&Match<'g>) -> Result<Vec<Value<'g>>>,
    ) -> Result<()> {
        self.rewrite(pattern, |found| {
            let values = replace(found)?;
            // SAFETY: the match lasts for this call, and has one replacement for each root.
            let slots = unsafe { crate::ffi::list_mut((*found.raw).replacements, (*found.raw).root_count) };
            let (given, wanted) = (values.len(), slots.len());
            crate::ensure!(
                given == 0 || given == wanted,
                "the pattern has {wanted} roots, but the pass gave {given} values"
            );
            slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = value.raw);
            Ok(None)
        })
    }

    /// Turns each connected region of nodes that `supports` accepts into one node of `op`, with the region as its
    /// attribute `body`.
    ///
    /// `supports` is `Send` only so that it cannot hold the editor, and change the graph under the host's walk.
    pub fn partition(
        &self,
        op: &str,
        attrs: &Attrs,
        mut supports: impl FnMut(Node) -> Result<bool> + Send,
    ) -> Result<()> {
        let mut arena = Arena::default();
        let node = node_desc(op, attrs, &mut arena)?;
        let mut callback = |node| supports(Scope::READ_ONLY.node(node));
        let mut callback: Callback<*const frl_node, bool> = &mut callback;
        let user_data = (&raw mut callback).cast();
        let desc = frl_partition_desc { node: &node, supports: Some(relay_supports), user_data, ..Default::default() };
        call!(editor_partition(self.editor.0.editor, &desc))
    }
}

impl<'g> Deref for PassCall<'g> {
    type Target = Editor<'g>;

    fn deref(&self) -> &Editor<'g> {
        &self.editor
    }
}

type Callback<'a, Argument, Answer = ()> = &'a mut dyn FnMut(Argument) -> Result<Answer>;

unsafe extern "C" fn relay_match(callback: *mut c_void, raw: *mut frl_match) -> *mut frl_error {
    // SAFETY: the host passes what `rewrite` gave it, during that call.
    guard(|| unsafe { (*callback.cast::<Callback<*mut frl_match>>())(raw) })
}

unsafe extern "C" fn relay_supports(callback: *mut c_void, node: *const frl_node, answer: *mut i32) -> *mut frl_error {
    // SAFETY: the host passes what `partition` gave it, during that call.
    guard(|| unsafe { (*callback.cast::<Callback<*const frl_node, bool>>())(node).map(|yes| *answer = yes.into()) })
}

/// One occurrence of a pattern. It dereferences to the pass's call.
pub struct Match<'g> {
    /// The value that the replacement takes the place of.
    pub root: Value<'g>,
    /// The nodes that matched.
    pub nodes: Vec<Node<'g>>,
    #[cfg(feature = "abi2")]
    raw: *const frl_match,
    call: PassCall<'g>,
    named: Vec<(String, Option<Value<'g>>)>,
    reason: RefCell<Option<String>>,
}

impl<'g> Match<'g> {
    unsafe fn new(call: PassCall<'g>, raw: &frl_match) -> Self {
        let scope = call.editor.0;
        // SAFETY: the caller's promise that the match is live.
        let (nodes, named) = unsafe {
            let names = list(raw.names, raw.name_count).iter().map(|&name| text(name));
            (
                scope.node_list(raw.nodes, raw.node_count),
                names.zip(scope.value_list(raw.values, raw.name_count)).collect(),
            )
        };
        Self {
            root: Value { raw: raw.root, scope },
            nodes,
            #[cfg(feature = "abi2")]
            raw,
            call,
            named,
            reason: RefCell::default(),
        }
    }

    /// The value that has this name in the pattern.
    pub fn value(&self, name: &str) -> Result<Value<'g>> {
        self.optional_value(name)?
            .ok_or_else(|| invalid(format!("{name} is in a part of the pattern that was not used")))
    }

    /// The same for a name in a part that may not have been used.
    pub fn optional_value(&self, name: &str) -> Result<Option<Value<'g>>> {
        let found = self.named.iter().find(|(own, _)| own == name);
        found.map(|&(_, value)| value).ok_or_else(|| invalid(format!("the pattern has no name {name:?}")))
    }

    /// To be returned in place of a replacement. `ferrule optimize --explain` shows the reason.
    pub fn decline(&self, reason: impl Into<String>) -> Result<Option<Value<'g>>> {
        self.reason.replace(Some(reason.into()));
        Ok(None)
    }
}

impl<'g> Deref for Match<'g> {
    type Target = PassCall<'g>;

    fn deref(&self) -> &PassCall<'g> {
        &self.call
    }
}

type Step = Box<dyn Fn(PassCall) -> Result<()> + Send + Sync>;

/// A graph pass, for [`Plugin::add_pass`]. It runs when the user asks for it.
#[derive(Default)]
#[must_use]
pub struct Pass {
    name: String,
    doc: String,
    flags: u64,
    options: Vec<Declared>,
    steps: Vec<Step>,
    examples: Vec<Example>,
}

impl Pass {
    /// A pass with no steps yet.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// What it does.
    pub fn doc(self, doc: &str) -> Self {
        Self { doc: doc.into(), ..self }
    }

    /// An option with a default, which gives its type.
    pub fn option(mut self, name: &str, default: impl Into<Attr>) -> Self {
        self.options.push(Declared::Defaulted(name.into(), default.into()));
        self
    }

    /// An option that the user must give.
    pub fn required_option<T: FromAttr>(mut self, name: &str) -> Self {
        self.options.push(Declared::Bare(name.into(), T::TYPE, FRL_ATTR_REQUIRED));
        self
    }

    /// Lets the pass add, remove, rename, reorder and retype the inputs and outputs of the main graph.
    #[cfg(feature = "abi2")]
    pub fn changes_signature(self) -> Self {
        Self { flags: FRL_PASS_CHANGES_SIGNATURE as u64, ..self }
    }

    /// Appends a step.
    pub fn run(mut self, step: impl Fn(PassCall) -> Result<()> + Send + Sync + 'static) -> Self {
        self.steps.push(Box::new(step));
        self
    }

    /// Appends a step that is one [`PassCall::rewrite`].
    pub fn rewrite<F>(self, pattern: &str, replace: F) -> Self
    where
        F: for<'g> Fn(&Match<'g>) -> Result<Option<Value<'g>>> + Send + Sync + 'static,
    {
        let pattern = pattern.to_owned();
        self.run(move |call| call.rewrite(&pattern, &replace))
    }

    /// `build` makes a graph that the pass changes, for `ferrule check`. The number is a seed for its data.
    pub fn example(mut self, build: impl Fn(Editor, u64) -> Result<()> + Send + Sync + 'static) -> Self {
        self.examples.push(Box::new(build));
        self
    }
}

impl Plugin {
    /// Registers a pass.
    pub fn add_pass(&self, pass: Pass) -> Result<()> {
        let mut arena = Arena::default();
        let mut desc = frl_pass_desc {
            name: arena.text(&pass.name)?,
            doc: arena.text(&pass.doc)?,
            flags: pass.flags,
            run: Some(run),
            options: declare(&pass.options, &mut arena)?,
            option_count: pass.options.len() as i64,
            example: Some(example),
            example_count: pass.examples.len() as i64,
            ..Default::default()
        };
        (desc.user_data, desc.destroy) = hand_over(pass);
        call!(registrar_add_pass(self.registrar, &desc))
    }
}

unsafe extern "C" fn run(pass: *mut c_void, raw: *mut frl_pass_call) -> *mut frl_error {
    // SAFETY: the host passes the pass's `user_data`, and a call that outlives this one.
    let (pass, editor) = unsafe { (&*pass.cast::<Pass>(), Editor(Scope::of((*raw).editor))) };
    guard(|| pass.steps.iter().try_for_each(|step| step(PassCall { raw, editor })))
}

unsafe extern "C" fn example(pass: *mut c_void, editor: *mut frl_editor, index: i64, seed: u64) -> *mut frl_error {
    // SAFETY: likewise.
    let pass = unsafe { &*pass.cast::<Pass>() };
    guard(|| pass.examples[index as usize](Editor(Scope::of(editor)), seed))
}
