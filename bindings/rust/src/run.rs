//! Optimising, compiling and running.

use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicI32;

use crate::attr::attrs_to_c;
use crate::ffi::Arena;
use crate::sys::*;
use crate::{Array, Attrs, Graph, Result};

/// The name of a pass, and its options.
pub type PassRequest<'a> = (&'a str, &'a Attrs<'a>);

/// See [`Graph::compile`].
#[derive(Clone, Copy, Debug, Default)]
pub struct CompileOptions<'a> {
    /// Such as `cuda:1`. By default, the CPU.
    pub device: Option<&'a str>,
    /// 0: the context's.
    pub threads: usize,
    /// These run in order, after the clean-up.
    pub passes: &'a [PassRequest<'a>],
    /// Constants that [`CachedOp::set_parameters`] can replace.
    pub parameters: &'a [&'a str],
}

fn optimize_options(passes: &[PassRequest], parameters: &[&str], arena: &mut Arena) -> Result<frl_optimize_options> {
    let mut requests = Vec::new();
    for (name, options) in passes {
        requests.push(frl_pass_request {
            name: arena.text(name)?,
            options: attrs_to_c(options, arena)?,
            option_count: options.len() as i64,
            ..Default::default()
        });
    }
    Ok(frl_optimize_options {
        passes: arena.structs(requests),
        pass_count: passes.len() as i64,
        parameters: arena.texts(parameters)?,
        parameter_count: parameters.len() as i64,
        ..Default::default()
    })
}

impl Graph {
    /// The graph after the clean-up passes and then these.
    pub fn optimize(&self, passes: &[PassRequest]) -> Result<Self> {
        let mut arena = Arena::default();
        Ok(Self { raw: get!(graph_optimize(self.raw, &optimize_options(passes, &[], &mut arena)?))? })
    }

    /// Optimises it for running. The error lists every op that no plugin provides.
    pub fn compile(&self, options: &CompileOptions) -> Result<CachedOp> {
        let mut arena = Arena::default();
        let optimize = optimize_options(options.passes, options.parameters, &mut arena)?;
        let options = frl_compile_options {
            device: options.device.map_or(Ok(null()), |device| arena.text(device))?,
            threads: options.threads as i64,
            optimize: &optimize,
            ..Default::default()
        };
        Ok(CachedOp { raw: get!(graph_compile(self.raw, &options))? })
    }
}

/// A compiled graph, which keeps a plan for each signature of inputs. Any number of threads may run it at once.
#[derive(Debug)]
pub struct CachedOp {
    raw: *mut frl_cached_op,
}

owned_handle!(CachedOp, cached_op_retain, cached_op_release);

/// See [`CachedOp::run_with`].
#[derive(Debug, Default)]
pub struct RunOptions<'a> {
    /// Without one, the run starts from a fresh state.
    pub state: Option<&'a mut State>,
    /// Makes random ops repeatable.
    pub seed: Option<u64>,
    /// Once another thread stores anything but 0 in it, the run ends with an error.
    pub cancel: Option<&'a AtomicI32>,
    /// After so long, the run ends with an error.
    pub timeout: Option<std::time::Duration>,
}

impl CachedOp {
    /// The graph after all passes, whose signature is the op's.
    pub fn graph(&self) -> Graph {
        Graph::share(info!(cached_op_get_info(self.raw)).graph)
    }

    /// Takes inputs and gives outputs in the order of the graph's signature.
    pub fn run(&self, inputs: &[&Array]) -> Result<Vec<Array>> {
        self.run_with(RunOptions::default(), inputs)
    }

    /// The same with options. To leave out an input that the state feeds, pass a list of `Option`s.
    pub fn run_with<'a>(
        &self,
        options: RunOptions,
        inputs: &[impl Into<Option<&'a Array>> + Copy],
    ) -> Result<Vec<Array>> {
        let mut outputs = vec![null_mut(); info!(graph_get_info(self.graph().raw)).output_count as usize];
        self.run_raw(options, inputs, &mut outputs)?;
        Ok(outputs.into_iter().map(Array::adopt).collect())
    }

    /// Writes into arrays of the results' types, such as those that an earlier run gave.
    pub fn run_into<'a>(
        &self,
        options: RunOptions,
        inputs: &[impl Into<Option<&'a Array>> + Copy],
        outputs: &mut [Array],
    ) -> Result<()> {
        let outputs: Result<Vec<_>> = outputs.iter_mut().map(Array::for_writing).collect();
        self.run_raw(options, inputs, &mut outputs?)
    }

    /// Replaces parameters, all or none, by copies of these arrays. Calls that are running keep the old values.
    pub fn set_parameters(&self, parameters: &[(&str, &Array)]) -> Result<()> {
        let mut arena = Arena::default();
        let names = arena.texts(parameters.iter().map(|(name, _)| name))?;
        let arrays = arena.list(parameters.iter().map(|(_, array)| array.raw));
        call!(cached_op_set_parameters(self.raw, names, arrays, parameters.len() as i64))
    }

    /// A fresh state for its runs.
    pub fn create_state(&self) -> Result<State> {
        Ok(State { raw: get!(state_create(self.raw))? })
    }

    fn run_raw<'a>(
        &self,
        options: RunOptions,
        inputs: &[impl Into<Option<&'a Array>> + Copy],
        outputs: &mut [*mut frl_array],
    ) -> Result<()> {
        let options = frl_run_options {
            state: options.state.map_or(null_mut(), |state| state.raw),
            seed: options.seed.unwrap_or(0),
            cancel: options.cancel.map_or(null(), |cancel| cancel.as_ptr()),
            timeout_ns: options.timeout.map_or(0, |timeout| timeout.as_nanos().clamp(1, i64::MAX as u128) as i64),
            flags: options.seed.map_or(0, |_| FRL_RUN_SEEDED as u64),
            ..Default::default()
        };
        let inputs = Vec::from_iter(inputs.iter().map(|&input| input.into().map_or(null_mut(), |array| array.raw)));
        let (input_count, output_count) = (inputs.len() as i64, outputs.len() as i64);
        call!(cached_op_run(self.raw, &options, inputs.as_ptr(), input_count, outputs.as_mut_ptr(), output_count))
    }
}

/// What lasts between the runs of one stream: the state of ops, tied inputs, and weights that are being trained.
#[derive(Debug)]
pub struct State {
    raw: *mut frl_state,
}

owned_handle!(State, state_release);

impl State {
    /// Feeds an output of each run to an input of the next, starting from a copy of `initial`.
    pub fn tie(&mut self, output: &str, input: &str, initial: &Array) -> Result<()> {
        let mut arena = Arena::default();
        call!(state_tie(self.raw, arena.text(output)?, arena.text(input)?, initial.raw))
    }

    /// A copy of a tied input or of an updated parameter.
    pub fn get(&mut self, name: &str) -> Result<Array> {
        let mut arena = Arena::default();
        get!(state_get_value(self.raw, arena.text(name)?)).map(Array::adopt)
    }

    /// Copies an array into a tied input or an updated parameter.
    pub fn set(&mut self, name: &str, array: &Array) -> Result<()> {
        let mut arena = Arena::default();
        call!(state_set_value(self.raw, arena.text(name)?, array.raw))
    }

    /// Goes back to how it started.
    pub fn reset(&mut self) -> Result<()> {
        call!(state_reset(self.raw))
    }

    /// A state that goes on independently from where this one is.
    pub fn try_clone(&mut self) -> Result<Self> {
        Ok(Self { raw: get!(state_clone(self.raw))? })
    }
}
