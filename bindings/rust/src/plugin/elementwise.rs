//! What is behind [`Op::elementwise`](super::Op::elementwise): a scalar function, as a kernel and in fused loops.

use std::array::from_fn;
use std::ffi::c_void;
use std::sync::Arc;

use super::kernel::{Run, Shared};
use super::{Infer, Prepare};
use crate::ffi::{guard, hand_over, list};
use crate::graph::Scope;
use crate::sys::*;
use crate::{DType, Element, Node, Result, broadcast};

/// A node's function of a run of elements.
pub(super) trait Tile: Send + Sync {
    /// Each pointer must be to `count` elements of the node's dtype. The output may be one of the inputs.
    unsafe fn map(&self, inputs: *const *const c_void, output: *mut c_void, count: usize);

    /// The whole kernel, for a plan.
    fn into_kernel(self: Box<Self>, prepare: &Prepare) -> Result<Run>;
}

/// Makes the tile of a node of one dtype.
pub(super) type Bind = Arc<dyn Fn(Node) -> Result<Box<dyn Tile>> + Send + Sync>;

pub(super) fn bind<T: Element, const N: usize, F>(make: impl Fn(Node) -> Result<F> + Send + Sync + 'static) -> Bind
where
    F: Fn([T; N]) -> T + Send + Sync + 'static,
{
    Arc::new(move |node| Ok(Box::new(Scalar::<T, N, F> { function: make(node)?, zero: T::default() })))
}

struct Scalar<T, const N: usize, F> {
    function: F,
    zero: T,
}

impl<T: Element, const N: usize, F: Fn([T; N]) -> T> Scalar<T, N, F> {
    /// As [`Tile::map`], on a CPU that has AVX2.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn map_with_avx2(&self, inputs: *const *const c_void, output: *mut c_void, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.map_blocks(inputs, output, count) }
    }

    /// As [`Tile::map`].
    #[inline(always)]
    unsafe fn map_blocks(&self, inputs: *const *const c_void, output: *mut c_void, count: usize) {
        // A block that is read before any of it is written vectorises, even though the output may be an input.
        const BLOCK: usize = 16;
        let (output, whole) = (output.cast::<T>(), count - count % BLOCK);
        // SAFETY: the caller's promise. No reference to the elements is made, so they may alias.
        unsafe {
            let inputs = *inputs.cast::<[*const T; N]>();
            let at = |index: usize| (self.function)(from_fn(|input| *inputs[input].add(index)));
            for first in (0..whole).step_by(BLOCK) {
                *output.add(first).cast::<[T; BLOCK]>() = from_fn(|offset| at(first + offset));
            }
            for index in whole..count {
                *output.add(index) = at(index);
            }
        }
    }
}

impl<T: Element, const N: usize, F: Fn([T; N]) -> T + Send + Sync + 'static> Tile for Scalar<T, N, F> {
    unsafe fn map(&self, inputs: *const *const c_void, output: *mut c_void, count: usize) {
        // SAFETY: the caller's promise, and the CPU's.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") {
                return self.map_with_avx2(inputs, output, count);
            }
            self.map_blocks(inputs, output, count)
        }
    }

    fn into_kernel(self: Box<Self>, prepare: &Prepare) -> Result<Run> {
        const TILE: usize = 512;
        let dims = prepare.output(0)?.dims()?;
        let count = dims.iter().product();
        let spreads: Vec<_> =
            (0..N).map(|input| Ok(Spread::new(&prepare.dims(input)?, &dims))).collect::<Result<_>>()?;
        Ok(Box::new(move |call| {
            let shared = Shared(call.raw);
            call.parallel_for(count, 1 << 14, |range| {
                let mut buffers = [[self.zero; TILE]; N];
                for first in range.clone().step_by(TILE) {
                    let (raw, length) = (shared.get(), TILE.min(range.end - first));
                    // SAFETY: the schema gives every view this dtype, and the plan these shapes. Tasks write disjoint
                    // ranges, and an input that shares the output's memory is not broadcast.
                    unsafe {
                        let inputs: [*const T; N] = from_fn(|input| {
                            let view = &**raw.inputs.add(input);
                            let elements = view.data.cast_const().cast::<T>();
                            let Some(spread) = &spreads[input] else { return elements.add(first) };
                            spread.gather(list(elements, view.element_count), first, &mut buffers[input][..length]);
                            buffers[input].as_ptr()
                        });
                        self.map(inputs.as_ptr().cast(), (**raw.outputs).data.cast::<T>().add(first).cast(), length);
                    }
                }
                Ok(())
            })
        }))
    }
}

/// How an input is broadcast: the output's dims, innermost first, each with the input's stride.
struct Spread(Vec<(usize, usize)>);

impl Spread {
    /// Nothing if the input has as many elements as the output.
    fn new(input: &[usize], output: &[usize]) -> Option<Self> {
        let own = input.iter().rev().copied().chain(std::iter::repeat(1));
        let mut size = 1;
        let axes = output.iter().rev().zip(own).map(|(&dim, own)| {
            let stride = if own == 1 { 0 } else { size };
            size *= own;
            (dim, stride)
        });
        let spread = Self(axes.collect());
        (size != output.iter().product()).then_some(spread)
    }

    /// Fills `buffer` with the elements that meet the output's from position `first` on.
    fn gather<T: Copy>(&self, elements: &[T], mut first: usize, mut buffer: &mut [T]) {
        let (width, step) = self.0[0];
        while !buffer.is_empty() {
            let (offset, _) =
                self.0.iter().fold((0, first), |(at, rest), (dim, stride)| (at + rest % dim * stride, rest / dim));
            let length = buffer.len().min(width - first % width);
            let row;
            (row, buffer) = buffer.split_at_mut(length);
            if step == 0 {
                row.fill(elements[offset]);
            } else {
                row.copy_from_slice(&elements[offset..][..length]);
            }
            first += length;
        }
    }
}

pub(super) fn infer(infer: &Infer) -> Result<()> {
    let shape =
        (0..infer.inputs().len()).try_fold(Vec::new(), |shape, input| broadcast(&shape, &infer.shape(input)?))?;
    infer.set_shape(0, shape)
}

/// The interface through which the op joins fused loops.
pub(super) fn interface(binds: Vec<(DType, Bind)>) -> frl_interface {
    static TABLE: frl_elementwise_v1 =
        frl_elementwise_v1 { struct_size: size_of::<frl_elementwise_v1>() as u64, bind: Some(bind_tile) };
    let (user_data, destroy) = hand_over(binds);
    frl_interface {
        name: FRL_ELEMENTWISE_V1.as_ptr(),
        table: (&raw const TABLE).cast(),
        user_data,
        destroy,
        ..Default::default()
    }
}

unsafe extern "C" fn bind_tile(binds: *mut c_void, node: *const frl_node, tile: *mut frl_tile) -> *mut frl_error {
    // SAFETY: the host passes the interface's `user_data`, and a struct for this call to fill in.
    let (binds, tile) = unsafe { (&*binds.cast::<Vec<(DType, Bind)>>(), &mut *tile) };
    guard(|| {
        let node = Scope::READ_ONLY.node(node);
        let dtype = node.input(0)?.dtype();
        if let Some((_, bind)) = binds.iter().find(|(own, _)| *own == dtype) {
            (tile.data, tile.destroy_data) = hand_over(bind(node)?);
            tile.run = Some(run_tile);
        }
        Ok(())
    })
}

unsafe extern "C" fn run_tile(
    tile: *mut c_void,
    inputs: *const *const c_void,
    output: *mut c_void,
    count: i64,
) -> *mut frl_error {
    guard(|| {
        // SAFETY: the host passes what `bind_tile` set, and elements of that node.
        unsafe { (*tile.cast::<Box<dyn Tile>>()).map(inputs, output, count as usize) };
        Ok(())
    })
}
