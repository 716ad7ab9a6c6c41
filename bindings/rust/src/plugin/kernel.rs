//! A kernel's two phases: it is prepared once for each plan, and then run.

use std::any::{Any, type_name};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::c_void;
use std::ops::{Deref, Range};
use std::sync::{Mutex, OnceLock};

use crate::error::{catch, invalid};
use crate::ffi::{guard, hand_over, list, list_mut};
use crate::graph::Scope;
use crate::sys::*;
use crate::{Array, Context, Element, Error, Node, Result, View, ensure};

/// The making of a kernel for one node, to which it dereferences, and for one plan, in which shapes are numbers.
pub struct Prepare<'g> {
    node: Node<'g>,
    scratch_size: Cell<usize>,
}

impl Prepare<'_> {
    /// The shape of an input.
    pub fn dims(&self, input: usize) -> Result<Vec<usize>> {
        self.node.input(input)?.dims()
    }

    /// Asks for this many elements of [scratch memory](Call::scratch) in each run.
    pub fn scratch<T: Element>(&self, count: usize) {
        self.scratch_size.set(count.saturating_mul(size_of::<T>()));
    }
}

impl<'g> Deref for Prepare<'g> {
    type Target = Node<'g>;

    fn deref(&self) -> &Node<'g> {
        &self.node
    }
}

/// What an op keeps between calls, whatever its type.
pub(super) trait OpState: Send {
    fn duplicate(&self) -> Box<dyn OpState>;
    fn as_any(&mut self) -> &mut dyn Any;
}

impl<S: Clone + Send + 'static> OpState for S {
    fn duplicate(&self) -> Box<dyn OpState> {
        Box::new(self.clone())
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}

pub(super) type Run = Box<dyn Fn(&Call) -> Result<()> + Send + Sync>;
pub(super) type Make = Box<dyn Fn(&Prepare) -> Result<Run> + Send + Sync>;

/// The `user_data` of a kernel.
pub(super) struct Kernel {
    pub make: Make,
    /// Whether the op's state is an [`OpState`], and not another plugin's.
    pub has_state: bool,
}

/// The `data` of a step of a plan.
struct Step {
    run: Run,
    scratch_size: usize,
    has_state: bool,
}

pub(super) unsafe extern "C" fn prepare(kernel: *mut c_void, raw: *mut frl_prepare) -> *mut frl_error {
    // SAFETY: the host passes the kernel's `user_data`, and a struct for this call to fill in.
    let (kernel, raw) = unsafe { (&*kernel.cast::<Kernel>(), &mut *raw) };
    guard(|| {
        let prepare = Prepare { node: Scope::READ_ONLY.node(raw.node), scratch_size: Cell::new(0) };
        let step = Step {
            run: (kernel.make)(&prepare)?,
            scratch_size: prepare.scratch_size.get(),
            has_state: kernel.has_state,
        };
        raw.scratch_size = step.scratch_size.try_into().map_err(|_| invalid("the scratch memory is too large"))?;
        raw.run = Some(run);
        (raw.data, raw.destroy_data) = hand_over(step);
        Ok(())
    })
}

unsafe extern "C" fn run(step: *mut c_void, raw: *const frl_call) -> *mut frl_error {
    // SAFETY: the host passes what `prepare` set, and a call that outlives this one.
    let (step, raw) = unsafe { (&*step.cast::<Step>(), &*raw) };
    let call = Call {
        raw,
        lent: RefCell::default(),
        scratch_size: Cell::new(step.scratch_size),
        has_state: Cell::new(step.has_state),
    };
    guard(|| (step.run)(&call))
}

/// A set of indices that allocates only for large ones.
#[derive(Default)]
struct Indices(u64, BTreeSet<usize>);

impl Indices {
    /// Returns whether it is new.
    fn insert(&mut self, index: usize) -> bool {
        if index < 64 {
            let before = self.0;
            self.0 |= 1 << index;
            return self.0 != before;
        }
        self.1.insert(index)
    }
}

/// One run of a kernel.
///
/// It lends out each output, the scratch memory and the state once, so all of them can be written at the same time.
pub struct Call<'c> {
    pub(super) raw: &'c frl_call,
    lent: RefCell<Indices>,
    scratch_size: Cell<usize>,
    has_state: Cell<bool>,
}

impl<'c> Call<'c> {
    /// For making arrays. A plugin must not keep it, or it is never freed.
    pub fn context(&self) -> Context {
        Context::share(self.raw.context)
    }

    /// An error if the input is left out.
    pub fn view(&self, input: usize) -> Result<&'c View> {
        self.views().nth(input).flatten().ok_or_else(|| invalid(format!("input {input} is left out")))
    }

    /// Every input, with nothing for one that is left out.
    pub fn views(&self) -> impl ExactSizeIterator<Item = Option<&'c View>> + use<'c> {
        // SAFETY: each is null, or a view that lasts for the call.
        unsafe { list(self.raw.inputs, self.raw.input_count).iter().map(|view| view.cast::<View>().as_ref()) }
    }

    /// The elements of an input.
    pub fn input<T: Element>(&self, input: usize) -> Result<&'c [T]> {
        self.view(input)?.as_slice()
    }

    /// Whether the node has this output.
    pub fn has_output(&self, output: usize) -> bool {
        self.output_view(output).is_some()
    }

    /// The elements of an output, all of which the kernel must write.
    pub fn output<T: Element>(&self, output: usize) -> Result<&'c mut [T]> {
        self.lend(output)?;
        self.elements(output)
    }

    /// The same for an output whose shape depends on data.
    pub fn allocate<T: Element>(&self, output: usize, dims: &[usize]) -> Result<&'c mut [T]> {
        self.lend(output)?;
        call!(call_allocate(self.raw, output as i64, T::DTYPE.0, dims.as_ptr().cast(), dims.len() as i64))?;
        self.elements(output)
    }

    /// Gives an output as an array, as one of strings must be.
    pub fn set_output(&self, output: usize, array: Array) -> Result<()> {
        self.lend(output)?;
        call!(call_set_output(self.raw, output as i64, array.raw))
    }

    /// What [`Prepare::scratch`] asked for, with any contents. A second call gives nothing.
    pub fn scratch<T: Element>(&self) -> &'c mut [T] {
        // SAFETY: it has that size, is aligned to 64, and is lent once.
        unsafe { list_mut(self.raw.scratch.cast(), (self.scratch_size.take() / size_of::<T>()) as i64) }
    }

    /// What [`Op::state`](super::Op::state) made for this node.
    pub fn state<S: 'static>(&self) -> Result<&'c mut S> {
        ensure!(self.has_state.take(), "the op has no state, or has taken it already");
        // SAFETY: the op made it, a state handle serves one call at a time, and it is lent once.
        let state: &mut dyn OpState = unsafe { &mut **self.raw.state.cast::<Box<dyn OpState>>() };
        state.as_any().downcast_mut().ok_or_else(|| invalid(format!("the state is no {}", type_name::<S>())))
    }

    /// The call's random stream, for an op that is declared [random](super::Op::random).
    pub fn random(&self) -> Random<'c> {
        Random(Shared(self.raw))
    }

    /// An error if the caller has cancelled the run. A long kernel polls it.
    pub fn check_cancelled(&self) -> Result<()> {
        call!(call_check_cancelled(self.raw))
    }

    /// Runs `task(range)` on the host's threads, over ranges that cover `count` items.
    ///
    /// `grain` is the fewest items that are worth another thread. It returns a task's error or panic, if any has one.
    pub fn parallel_for<F>(&self, count: usize, grain: usize, task: F) -> Result<()>
    where
        F: Fn(Range<usize>) -> Result<()> + Sync,
    {
        type Job<F> = (F, OnceLock<Error>);

        unsafe extern "C" fn relay<F: Fn(Range<usize>) -> Result<()>>(job: *mut c_void, begin: i64, end: i64, _: i32) {
            // SAFETY: the job outlives its tasks.
            let (task, failure) = unsafe { &*job.cast::<Job<F>>() };
            if let Err(error) = catch(|| task(begin as usize..end as usize)) {
                failure.get_or_init(|| error);
            }
        }

        let job: Job<F> = (task, OnceLock::new());
        let data = (&raw const job).cast_mut().cast();
        call!(call_parallel_for(self.raw, count as i64, grain.max(1) as i64, Some(relay::<F>), data))?;
        job.1.into_inner().map_or(Ok(()), Err)
    }

    /// Runs `task(index, chunk)` on the host's threads, for each chunk of `size` items; the last may be shorter.
    ///
    /// A chunk should be worth a thread. Cancellation is polled before each.
    pub fn for_each_chunk<T, F>(&self, items: &mut [T], size: usize, task: F) -> Result<()>
    where
        T: Send,
        F: Fn(usize, &mut [T]) -> Result<()> + Sync,
    {
        let chunks = items.chunks_mut(size.max(1)).enumerate();
        let (count, chunks, call) = (chunks.len(), Mutex::new(chunks), Shared(self.raw));
        self.parallel_for(count, 1, |share| {
            for _ in share {
                let next = chunks.lock().expect("no task runs under the lock").next();
                call!(call_check_cancelled(call.get()))?;
                next.map_or(Ok(()), |(index, chunk)| task(index, chunk))?;
            }
            Ok(())
        })
    }

    fn output_view(&self, output: usize) -> Option<&View> {
        // SAFETY: each is null or a view, which only `allocate` and `set_output` change.
        unsafe { list(self.raw.outputs, self.raw.output_count).get(output)?.cast::<View>().as_ref() }
    }

    fn lend(&self, output: usize) -> Result<()> {
        ensure!(self.has_output(output), "output {output} is left out");
        ensure!(self.lent.borrow_mut().insert(output), "output {output} has been taken already");
        Ok(())
    }

    fn elements<T: Element>(&self, output: usize) -> Result<&'c mut [T]> {
        let view = self.output_view(output).expect("it has been lent");
        ensure!(view.0.rank >= 0, "inference left the shape of output {output} open, so it must be allocated");
        let (first, count) = (view.elements::<T>()?, view.0.element_count);
        // Only another plugin's op, which a kernel is attached to, can say that an output mutates an input.
        let mut inputs = self.views().flatten();
        let aliased = count > 0 && inputs.any(|input| input.0.element_count > 0 && input.0.data == first.cast());
        ensure!(!aliased, "output {output} is in the memory of an input");
        // SAFETY: they last for the call, are lent once, and belong to no input.
        Ok(unsafe { list_mut(first, count) })
    }
}

/// A call, for the functions that any of its tasks may use.
#[derive(Clone, Copy)]
pub(super) struct Shared<'c>(pub &'c frl_call);

// SAFETY: the host does not change the struct while tasks run.
unsafe impl Sync for Shared<'_> {}

impl<'c> Shared<'c> {
    /// A closure that used the field would capture only that, which is not `Sync`.
    pub fn get(&self) -> &'c frl_call {
        self.0
    }
}

/// A stream of random words that depends only on the run's seed, so tasks may draw their parts in any order.
#[derive(Clone, Copy)]
pub struct Random<'c>(Shared<'c>);

impl Random<'_> {
    /// Writes the words from position `first` on.
    pub fn fill(&self, first: usize, words: &mut [u32]) -> Result<()> {
        call!(call_random(self.0.get(), first as i64, words.len() as i64, words.as_mut_ptr()))
    }
}
