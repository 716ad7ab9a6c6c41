//! Declaring an operator.

use std::ffi::c_void;

use super::elementwise::{self, Bind};
use super::formula::{Term, Trace};
use super::kernel::{self, Kernel, Make, OpState};
use super::parts::{Declared, Example, declare};
use super::{Call, Gradient, Infer, Plugin, Prepare, Sample};
use crate::editor::handle;
use crate::ffi::{Arena, destroy, guard, hand_over, list_mut};
use crate::graph::Scope;
use crate::sys::*;
use crate::{Attr, DType, DTypes, Editor, Element, FromAttr, Node, Result, Value, ensure};

/// What an input or output accepts: a dense array of some dtypes. A dtype or a set of them converts to one.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    dtypes: DTypes,
    group: i32,
    flags: i32,
}

impl Port {
    /// For ports that all have the same one of `dtypes`, like ONNX's T.
    pub fn same(dtypes: impl Into<DTypes>) -> Self {
        Self::from(dtypes).group(1)
    }

    /// Ports with the same group, other than 0, have the same dtype.
    pub fn group(self, group: i32) -> Self {
        Self { group, ..self }
    }

    /// It may be left out.
    pub fn optional(self) -> Self {
        Self { flags: self.flags | FRL_PORT_OPTIONAL, ..self }
    }

    /// For the last port: it stands for one or more values.
    pub fn variadic(self) -> Self {
        Self { flags: self.flags | FRL_PORT_VARIADIC, ..self }
    }
}

impl<T: Into<DTypes>> From<T> for Port {
    fn from(dtypes: T) -> Self {
        Self { dtypes: dtypes.into(), group: 0, flags: 0 }
    }
}

type InferFn = dyn Fn(&Infer) -> Result<()> + Send + Sync;
type GradientFn = dyn for<'g> Fn(&Gradient<'g>) -> Result<Vec<Option<Value<'g>>>> + Send + Sync;
type DecomposeFn = dyn for<'g> Fn(Editor<'g>, Node<'g>) -> Result<Vec<Value<'g>>> + Send + Sync;
type StateFn = dyn Fn(Node) -> Result<Box<dyn OpState>> + Send + Sync;

/// The `user_data` of an op.
#[derive(Default)]
struct Rules {
    infer: Option<Box<InferFn>>,
    gradient: Option<Box<GradientFn>>,
    decompose: Option<Box<DecomposeFn>>,
    state: Option<Box<StateFn>>,
    examples: Vec<Example>,
}

/// An operator, for [`Plugin::add_op`].
#[derive(Default)]
#[must_use]
pub struct Op {
    domain: String,
    name: String,
    doc: String,
    version: i64,
    flags: i32,
    inputs: Vec<(String, Port)>,
    outputs: Vec<(String, Port)>,
    attrs: Vec<Declared>,
    kernels: Vec<(DTypes, Make)>,
    scalars: Vec<Scalar>,
    rules: Rules,
}

/// An elementwise function.
struct Scalar {
    dtype: DType,
    arity: usize,
    bind: Bind,
}

impl Op {
    /// A new op. ONNX's default domain is the empty one.
    pub fn new(domain: &str, name: &str) -> Self {
        Self { domain: domain.into(), name: name.into(), ..Self::default() }
    }

    /// For adding kernels, a gradient or a decomposition to another plugin's op. It has no ports or attributes.
    pub fn attach(domain: &str, name: &str) -> Self {
        Self { flags: FRL_OP_ATTACH, ..Self::new(domain, name) }
    }

    /// What it does.
    pub fn doc(self, doc: &str) -> Self {
        Self { doc: doc.into(), ..self }
    }

    /// The version of the domain that has this form first.
    pub fn version(self, version: i64) -> Self {
        Self { version, ..self }
    }

    /// Equal inputs give equal outputs, and nothing else happens. So its nodes may be merged, folded and removed.
    pub fn pure(self) -> Self {
        Self { flags: self.flags | FRL_OP_PURE, ..self }
    }

    /// It uses [`Call::random`].
    pub fn random(self) -> Self {
        Self { flags: self.flags | FRL_OP_RANDOM, ..self }
    }

    /// Swapping its two inputs changes nothing.
    pub fn commutative(self) -> Self {
        Self { flags: self.flags | FRL_OP_COMMUTATIVE, ..self }
    }

    /// Appends an input.
    pub fn input(mut self, name: &str, port: impl Into<Port>) -> Self {
        self.inputs.push((name.into(), port.into()));
        self
    }

    /// Appends an output.
    pub fn output(mut self, name: &str, port: impl Into<Port>) -> Self {
        self.outputs.push((name.into(), port.into()));
        self
    }

    /// An attribute with a default, which gives its type.
    pub fn attr(mut self, name: &str, default: impl Into<Attr>) -> Self {
        self.attrs.push(Declared::Defaulted(name.into(), default.into()));
        self
    }

    /// An attribute that every node must have.
    pub fn required_attr<T: FromAttr>(mut self, name: &str) -> Self {
        self.attrs.push(Declared::Bare(name.into(), T::TYPE, FRL_ATTR_REQUIRED));
        self
    }

    /// An attribute that has no default and may be left out.
    pub fn optional_attr<T: FromAttr>(mut self, name: &str) -> Self {
        self.attrs.push(Declared::Bare(name.into(), T::TYPE, FRL_ATTR_OPTIONAL));
        self
    }

    /// Gives the types of the outputs, on a symbolic graph and again for each plan.
    pub fn infer(mut self, infer: impl Fn(&Infer) -> Result<()> + Send + Sync + 'static) -> Self {
        self.rules.infer = Some(Box::new(infer));
        self
    }

    /// Adds a kernel for these dtypes of the first input. `prepare` runs once for each plan, and returns what runs on
    /// each call.
    pub fn kernel<P, R>(mut self, dtypes: impl Into<DTypes>, prepare: P) -> Self
    where
        P: Fn(&Prepare) -> Result<R> + Send + Sync + 'static,
        R: Fn(&Call) -> Result<()> + Send + Sync + 'static,
    {
        self.kernels.push((dtypes.into(), Box::new(move |context| Ok(Box::new(prepare(context)?)))));
        self
    }

    /// Makes this a pure op that broadcasts its `N` inputs and maps each element, by the function that `bind` returns
    /// for a node.
    ///
    /// That gives it ports, inference, a threaded kernel and a place in fused loops. Call it once for each dtype.
    pub fn elementwise<T: Element, const N: usize, F>(
        mut self,
        bind: impl Fn(Node) -> Result<F> + Send + Sync + 'static,
    ) -> Self
    where
        F: Fn([T; N]) -> T + Send + Sync + 'static,
    {
        self.scalars.push(Scalar { dtype: T::DTYPE, arity: N, bind: elementwise::bind(bind) });
        self
    }

    /// Makes this a whole op of floats from one expression, whose arguments are the inputs, broadcast, and then the
    /// attributes, which are floats and must be declared first.
    ///
    /// The closure runs once, and is recorded as the op's decomposition. So the op runs on the host's vector kernels,
    /// joins fused loops and epilogues, works on every device, and has gradients of any order.
    ///
    /// ```
    /// # use ferrule::plugin::Op;
    /// let snake = Op::new("audio", "Snake").formula(|[x, a]| {
    ///     let sine = (a * x).sin();
    ///     x + sine * sine / a
    /// });
    /// ```
    pub fn formula<const N: usize>(mut self, formula: impl for<'f> FnOnce([Term<'f>; N]) -> Term<'f>) -> Self {
        let attrs: Vec<String> =
            self.attrs.iter().map(|(Declared::Defaulted(name, _) | Declared::Bare(name, ..))| name.clone()).collect();
        let (trace, port) = (Trace::of(formula), Port::same(DTypes::FLOAT));
        self.inputs = elementwise_inputs(N.saturating_sub(attrs.len()), port);
        let expand = self.output("Y", port).pure().infer(elementwise::infer);
        expand.decompose(move |editor, node| Ok(vec![trace.expand(editor, node, &attrs)?]))
    }

    /// `rule` adds nodes that compute the gradient of each input, and returns them in order. A missing one is zero.
    pub fn gradient<F>(mut self, rule: F) -> Self
    where
        F: for<'g> Fn(&Gradient<'g>) -> Result<Vec<Option<Value<'g>>>> + Send + Sync + 'static,
    {
        self.rules.gradient = Some(Box::new(rule));
        self
    }

    /// `expand` adds nodes of other ops that stand for this one, and returns its outputs, or none to decline.
    ///
    /// That alone gives the op inference, a gradient and every device.
    pub fn decompose<F>(mut self, expand: F) -> Self
    where
        F: for<'g> Fn(Editor<'g>, Node<'g>) -> Result<Vec<Value<'g>>> + Send + Sync + 'static,
    {
        self.rules.decompose = Some(Box::new(expand));
        self
    }

    /// Keeps what `create` returns between calls, for [`Call::state`].
    pub fn state<S: Clone + Send + 'static>(
        mut self,
        create: impl Fn(Node) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        self.rules.state = Some(Box::new(move |node| Ok(Box::new(create(node)?))));
        self
    }

    /// Valid inputs and attributes, for `ferrule check`.
    pub fn example(mut self, inputs: Vec<Sample>, attrs: Vec<(&'static str, Attr)>) -> Self {
        let op = format!("{}::{}", self.domain, self.name);
        self.rules.examples.push(Box::new(move |editor, mut seed| {
            let add = |sample: &Sample| editor.constant("", &sample.0(&editor.context(), &mut seed)?);
            editor.add_node(&op, &inputs.iter().map(add).collect::<Result<Vec<_>>>()?, &attrs, 0).map(drop)
        }));
        self
    }

    /// Declares what the elementwise functions imply. They rely on it for their safety, so nothing may contradict it.
    fn with_scalar_schema(mut self) -> Result<Self> {
        let Some(arity) = self.scalars.first().map(|scalar| scalar.arity) else { return Ok(self) };
        let blank = self.inputs.is_empty() && self.outputs.is_empty() && self.rules.infer.is_none();
        ensure!(
            blank && self.flags & FRL_OP_ATTACH == 0,
            "{} is elementwise, which declares its ports and inference",
            self.name
        );
        let agree = arity > 0 && self.scalars.iter().all(|scalar| scalar.arity == arity);
        ensure!(agree, "the elementwise functions of {} must take the same number of inputs, and some", self.name);
        let port = Port::same(self.scalars.iter().fold(DTypes(0), |dtypes, scalar| dtypes | scalar.dtype));
        self.inputs = elementwise_inputs(arity, port);
        Ok(self.output("Y", port).pure().infer(elementwise::infer))
    }
}

fn elementwise_inputs(count: usize, port: Port) -> Vec<(String, Port)> {
    (0..count).map(|index| (if count == 1 { "X".into() } else { format!("X{index}") }, port)).collect()
}

fn declare_ports(ports: &[(String, Port)], arena: &mut Arena) -> Result<*const *const frl_port> {
    let mut raw = Vec::new();
    for (name, port) in ports {
        let (name, dtypes, flags) = (arena.text(name)?, port.dtypes.0, port.flags as u64);
        raw.push(frl_port { name, dtypes, dtype_group: port.group.into(), flags, ..Default::default() });
    }
    Ok(arena.structs(raw))
}

impl Plugin {
    /// Registers an op.
    pub fn add_op(&self, op: Op) -> Result<()> {
        let op = op.with_scalar_schema()?;
        let (mut arena, rules) = (Arena::default(), op.rules);
        let has_state = rules.state.is_some();
        ensure!(!has_state || op.flags & FRL_OP_ATTACH == 0, "only the owner of {} can give it state", op.name);
        let mut desc = frl_op_desc {
            domain: arena.text(&op.domain)?,
            name: arena.text(&op.name)?,
            version: op.version,
            doc: arena.text(&op.doc)?,
            inputs: declare_ports(&op.inputs, &mut arena)?,
            input_count: op.inputs.len() as i64,
            outputs: declare_ports(&op.outputs, &mut arena)?,
            output_count: op.outputs.len() as i64,
            attrs: declare(&op.attrs, &mut arena)?,
            attr_count: op.attrs.len() as i64,
            flags: op.flags as u64,
            infer: rules.infer.is_some().then_some(infer),
            gradient: rules.gradient.is_some().then_some(gradient),
            decompose: rules.decompose.is_some().then_some(decompose),
            create_state: has_state.then_some(create_state),
            destroy_state: has_state.then_some(destroy_state),
            example: Some(example),
            example_count: rules.examples.len() as i64,
            ..Default::default()
        };

        // Nothing fails from here on, so the host gets, and destroys, all that is handed over.
        let describe = |dtypes: DTypes, make, in_place| {
            let (user_data, destroy) = hand_over(Kernel { make, has_state });
            let prepare = Some(kernel::prepare as _);
            frl_kernel_desc { prepare, dtypes: dtypes.0, in_place, user_data, destroy, ..Default::default() }
        };
        let mut kernels = Vec::from_iter(op.kernels.into_iter().map(|(dtypes, make)| describe(dtypes, make, 0)));
        for scalar in &op.scalars {
            let bind = scalar.bind.clone();
            let any_input = u64::MAX >> 64usize.saturating_sub(scalar.arity);
            kernels.push(describe(scalar.dtype.into(), Box::new(move |at| bind(**at)?.into_kernel(at)), any_input));
        }
        (desc.kernel_count, desc.kernels) = (kernels.len() as i64, arena.structs(kernels));
        if !op.scalars.is_empty() {
            let binds = op.scalars.into_iter().map(|scalar| (scalar.dtype, scalar.bind)).collect();
            (desc.interface_count, desc.interfaces) = (1, arena.structs(vec![elementwise::interface(binds)]));
        }
        (desc.user_data, desc.destroy) = hand_over(rules);
        call!(registrar_add_op(self.registrar, &desc))
    }
}

/// Runs the body of a callback on the op's `user_data`.
unsafe fn with_rules(rules: *mut c_void, body: impl FnOnce(&Rules) -> Option<Result<()>>) -> *mut frl_error {
    // SAFETY: the caller's promise.
    guard(|| body(unsafe { &*rules.cast() }).expect("the host calls only what the op has"))
}

/// Writes the values that a rule returned to the host's `count` slots.
unsafe fn deliver(values: Vec<Option<Value>>, slots: *mut *const frl_value, count: usize) -> Result<()> {
    ensure!(values.len() <= count, "the rule returned {} values, where the node has {count}", values.len());
    // SAFETY: the caller's promise.
    for (slot, value) in unsafe { list_mut(slots, count as i64) }.iter_mut().zip(values) {
        *slot = handle(value);
    }
    Ok(())
}

unsafe extern "C" fn infer(rules: *mut c_void, raw: *mut frl_infer) -> *mut frl_error {
    // SAFETY: in each of these callbacks, the host passes the op's `user_data` and arguments that outlive the call.
    unsafe { with_rules(rules, |rules| rules.infer.as_ref().map(|infer| infer(&Infer::new(raw)))) }
}

unsafe extern "C" fn gradient(rules: *mut c_void, raw: *const frl_gradient) -> *mut frl_error {
    // SAFETY: as above.
    unsafe {
        with_rules(rules, |rules| {
            let (rule, gradient) = (rules.gradient.as_ref()?, Gradient::new(&*raw));
            Some(rule(&gradient).and_then(|grads| deliver(grads, (*raw).input_grads, gradient.wanted.len())))
        })
    }
}

unsafe extern "C" fn decompose(rules: *mut c_void, raw: *const frl_decomposition) -> *mut frl_error {
    // SAFETY: as above.
    unsafe {
        with_rules(rules, |rules| {
            let scope = Scope::of((*raw).editor);
            let node = scope.node((*raw).node);
            let count = node.outputs().len();
            // An op may have optional outputs that this node lacks.
            let own = |values: Vec<_>| values.into_iter().take(count).map(Some).collect();
            Some(
                rules.decompose.as_ref()?(Editor(scope), node)
                    .and_then(|values| deliver(own(values), (*raw).outputs, count)),
            )
        })
    }
}

unsafe extern "C" fn create_state(
    rules: *mut c_void,
    node: *const frl_node,
    source: *const c_void,
    out_state: *mut *mut c_void,
) -> *mut frl_error {
    // SAFETY: as above, and `source` is null or a state that this made.
    unsafe {
        with_rules(rules, |rules| {
            let state = match source.cast::<Box<dyn OpState>>().as_ref() {
                Some(source) => Ok(source.as_ref().duplicate()),
                None => rules.state.as_ref()?(Scope::READ_ONLY.node(node)),
            };
            Some(state.map(|state| *out_state = hand_over(state).0))
        })
    }
}

unsafe extern "C" fn destroy_state(_: *mut c_void, state: *mut c_void) {
    // SAFETY: `create_state` made it.
    unsafe { destroy::<Box<dyn OpState>>(state) }
}

unsafe extern "C" fn example(rules: *mut c_void, editor: *mut frl_editor, index: i64, seed: u64) -> *mut frl_error {
    // SAFETY: as above.
    unsafe { with_rules(rules, |rules| Some(rules.examples.get(index as usize)?(Editor(Scope::of(editor)), seed))) }
}
