//! A plugin with one small op or pass for each thing that the crate offers.
//!
//!     cargo build --release --example tour && ferrule check target/release/examples/libtour.so
#![forbid(unsafe_code)]

use ferrule::plugin::{Call, Op, Pass, Plugin, Port, Sample};
use ferrule::{Array, DType, DTypes, Dim, Result, Type, ensure};

ferrule::plugin!("tour", register);

fn register(plugin: &Plugin) -> Result<()> {
    for op in [hypot(), normalize_rows(), ramp(), positives(), running_sum(), coin_flips(), shout(), lerp()] {
        plugin.add_op(op)?;
    }
    plugin.add_pass(fuse_hypot())
}

/// An elementwise op in two dtypes, with a gradient.
fn hypot() -> Op {
    Op::new("tour", "Hypot")
        .doc("The length of the vector (a, b).")
        .elementwise(|_| Ok(|[a, b]: [f32; 2]| (a * a + b * b).sqrt()))
        .elementwise(|_| Ok(|[a, b]: [f64; 2]| (a * a + b * b).sqrt()))
        .commutative()
        .gradient(|g| {
            let slope = (g.output_grad(0)? / g.output(0)?)?;
            g.inputs().into_iter().flatten().map(|x| g.unbroadcast((slope * x)?, x).map(Some)).collect()
        })
        .example(vec![Sample::random(&[2, 1, 3]), Sample::random(&[4, 1])], vec![])
}

/// Inference, an attribute, and a kernel on several threads.
fn normalize_rows() -> Op {
    Op::new("tour", "NormalizeRows")
        .doc("Scales each row of a matrix to a length of 1.")
        .input("X", DType::FLOAT32)
        .output("Y", DType::FLOAT32)
        .attr("epsilon", 1e-12)
        .pure()
        .infer(|infer| {
            let shape = infer.shape(0)?;
            ensure!(shape.len() == 2, "expected a matrix, not {shape:?}");
            infer.set_shape(0, shape)
        })
        .kernel(DType::FLOAT32, |prepare| {
            let (epsilon, width): (f32, _) = (prepare.attr("epsilon")?, prepare.dims(0)?[1].max(1));
            let chunk = width * 16_384usize.div_ceil(width);
            Ok(move |call: &Call| {
                let x = call.input::<f32>(0)?;
                call.for_each_chunk(call.output::<f32>(0)?, chunk, |index, y| {
                    for (y, x) in y.chunks_mut(width).zip(x[index * chunk..].chunks(width)) {
                        let length = x.iter().map(|x| x * x).sum::<f32>().sqrt().max(epsilon);
                        y.iter_mut().zip(x).for_each(|(y, x)| *y = x / length);
                    }
                    Ok(())
                })
            })
        })
        .example(vec![Sample::random(&[3, 5])], vec![])
}

/// A shape that follows from the contents of an input.
fn ramp() -> Op {
    Op::new("tour", "Ramp")
        .doc("The integers from 0 up to `count`.")
        .input("count", DType::INT64)
        .output("Y", DType::INT64)
        .pure()
        .infer(|infer| {
            let Some(count) = infer.require(0)? else { return infer.set_shape(0, [Dim::UNKNOWN]) };
            let count = count.as_slice::<i64>()?;
            ensure!(count.len() == 1 && count[0] >= 0, "expected one count that is not negative, not {count:?}");
            infer.set_shape(0, [count[0] as usize])
        })
        .kernel(DType::INT64, |_| {
            Ok(|call: &Call| {
                call.output::<i64>(0)?.iter_mut().zip(0..).for_each(|(y, index)| *y = index);
                Ok(())
            })
        })
        .example(vec![Sample::of(&[], &[4i64])], vec![])
}

/// A size that depends on data, and scratch memory.
fn positives() -> Op {
    Op::new("tour", "Positives")
        .doc("The elements above zero.")
        .input("X", DType::FLOAT32)
        .output("Y", DType::FLOAT32)
        .pure()
        .infer(|infer| infer.set_shape(0, [Dim::UNKNOWN]))
        .kernel(DType::FLOAT32, |prepare| {
            prepare.scratch::<f32>(prepare.dims(0)?.iter().product());
            Ok(|call: &Call| {
                let (kept, mut count) = (call.scratch(), 0);
                for &x in call.input::<f32>(0)?.iter().filter(|&&x| x > 0.0) {
                    kept[count] = x;
                    count += 1;
                }
                call.allocate(0, &[count])?.copy_from_slice(&kept[..count]);
                Ok(())
            })
        })
}

/// State between calls.
fn running_sum() -> Op {
    Op::new("tour", "RunningSum")
        .doc("The sum of all elements of this call and of those before it.")
        .input("X", DType::FLOAT32)
        .output("sum", DType::FLOAT32)
        .infer(|infer| infer.set_shape(0, [0; 0]))
        .state(|_| Ok(0f32))
        .kernel(DType::FLOAT32, |_| {
            Ok(|call: &Call| {
                let sum = call.state::<f32>()?;
                *sum += call.input::<f32>(0)?.iter().sum::<f32>();
                call.output(0)?[0] = *sum;
                Ok(())
            })
        })
}

/// Random numbers, and no inputs.
fn coin_flips() -> Op {
    Op::new("tour", "CoinFlips")
        .doc("Zeros and ones at random.")
        .output("flips", DType::UINT32)
        .required_attr::<i64>("count")
        .random()
        .infer(|infer| infer.set_shape(0, [infer.attr::<i64>("count")?.max(0) as usize]))
        .kernel(DType::UINT32, |_| {
            Ok(|call: &Call| {
                const CHUNK: usize = 4096;
                let random = call.random();
                call.for_each_chunk(call.output(0)?, CHUNK, |index, flips| {
                    random.fill(index * CHUNK, flips)?;
                    flips.iter_mut().for_each(|flip| *flip &= 1);
                    Ok(())
                })
            })
        })
        .example(vec![], vec![("count", 100.into())])
}

/// Strings.
fn shout() -> Op {
    Op::new("tour", "Shout")
        .doc("Each string in capitals.")
        .input("X", DType::STRING)
        .output("Y", DType::STRING)
        .pure()
        .infer(|infer| infer.set_shape(0, infer.shape(0)?))
        .kernel(DType::STRING, |_| {
            Ok(|call: &Call| {
                let x = call.view(0)?;
                let loud = Vec::from_iter(x.strings()?.into_iter().map(str::to_uppercase));
                call.set_output(0, Array::from_strings(&call.context(), x.dims(), &loud)?)
            })
        })
        .example(vec![Sample::strings(&[2], &["straße", ""])], vec![])
}

/// An op that is only a decomposition, with an optional input.
fn lerp() -> Op {
    let float = Port::same(DTypes::FLOAT);
    Op::new("tour", "Lerp")
        .doc("Goes the share `t` of the way from a to b, by default half.")
        .input("a", float)
        .input("b", float)
        .input("t", float.optional())
        .output("Y", float)
        .pure()
        .decompose(|editor, node| {
            let (a, b) = (node.input(0)?, node.input(1)?);
            let t = node.input(2).or_else(|_| editor.scalar(0.5, a))?;
            Ok(vec![(a + (b - a) * t)?])
        })
}

/// A pass with an option.
fn fuse_hypot() -> Pass {
    Pass::new("fuse_hypot")
        .doc("Replaces sqrt(a * a + b * b) by Hypot.")
        .option("float64", 1)
        .rewrite("Sqrt(Add(Mul(a, a), Mul(b, b)))", |found| {
            let dtype = found.root.dtype();
            if dtype != DType::FLOAT32 && (dtype != DType::FLOAT64 || found.option::<i64>("float64")? == 0) {
                return found.decline(format!("it is of {dtype}"));
            }
            found.op("tour::Hypot", &[found.value("a")?, found.value("b")?], &[]).map(Some)
        })
        .example(|graph, _seed| {
            let a = graph.add_input("a", Type::new(DType::FLOAT32, [graph.symbol("n")?, 3.into()]))?;
            let b = graph.add_input("b", Type::new(DType::FLOAT32, [3]))?;
            graph.add_output("y", (a * a + (b * b)?)?.apply("Sqrt")?)
        })
}
