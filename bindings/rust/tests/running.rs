//! The side of a program: arrays, graphs, runs and states.
#![forbid(unsafe_code)]

use std::sync::atomic::AtomicI32;

use ferrule::*;

/// `sum = total + x * w`, where `w` is the constant [1, 2, 3].
fn accumulator(context: &Context) -> Result<Graph> {
    Graph::build(context, |graph| {
        let ty = Type::new(DType::FLOAT32, [graph.symbol("n")?, 3.into()]);
        let (x, total) = (graph.add_input("x", ty.clone())?, graph.add_input("total", ty)?);
        let w = graph.constant("w", &Array::from_slice(context, &[3], &[1f32, 2., 3.])?)?;
        graph.add_output("sum", (total + x * w)?)
    })
}

fn row(context: &Context, value: f32) -> Result<Array> {
    Array::from_vec(context, &[1, 3], vec![value; 3])
}

fn failure<T>(result: Result<T>) -> (ErrorKind, String) {
    result.err().map(|error| (error.kind(), error.to_string())).expect("it should fail")
}

#[test]
fn a_graph_can_be_read_and_survives_a_file() -> Result<()> {
    let context = Context::new()?;
    let path = format!("{}/modèle 1.onnx", env!("CARGO_TARGET_TMPDIR"));
    accumulator(&context)?.save(&path)?;
    for graph in [Graph::load(&context, &path)?, Graph::from_bytes(&context, &std::fs::read(&path)?)?] {
        assert_eq!(Vec::from_iter(graph.nodes().into_iter().map(Node::op)), ["Mul", "Add"]);
        assert_eq!(graph.output_names(), ["sum"]);
        let x = graph.inputs()[0];
        assert_eq!((x.name(), x.ty().to_string()), ("x".into(), "float32[n, 3]".into()));
        let product = x.users()[0];
        assert_eq!(product.input(1)?.constant().expect("w").as_slice::<f32>()?, [1., 2., 3.]);
        assert_eq!(graph.outputs()[0].producer().expect("Add").input(1)?, product.output(0)?);
        assert!(failure(x + 1.0).1.contains("cannot be changed"));
    }
    Ok(())
}

#[test]
fn handles_outlive_what_made_them_and_give_their_memory_back() -> Result<()> {
    let context = Context::new()?;
    let op = accumulator(&context)?.compile(&CompileOptions::default())?;
    let outputs = op.run(&[&row(&context, 2.)?, &row(&context, 1.)?])?;
    drop(op);
    assert_eq!((outputs[0].dims(), outputs[0].as_slice::<f32>()?), (&[1, 3][..], &[3., 5., 7.][..]));
    assert!(context.memory_in_use() > 0);
    drop(outputs);
    assert_eq!(context.memory_in_use(), 0);
    Ok(())
}

#[test]
fn buffers_can_be_reused_and_parameters_replaced() -> Result<()> {
    let context = Context::new()?;
    let op = accumulator(&context)?.compile(&CompileOptions { parameters: &["w"], ..Default::default() })?;
    let (mut x, zero) = (row(&context, 1.)?, row(&context, 0.)?);
    let mut outputs = op.run(&[&x, &zero])?;
    x.as_mut_slice()?.copy_from_slice(&[1f32, 10., 100.]);
    op.set_parameters(&[("w", &Array::from_slice(&context, &[3], &[4f32, 5., 6.])?)])?;
    op.run_into(RunOptions::default(), &[&x, &zero], &mut outputs)?;
    assert_eq!(outputs[0].as_slice::<f32>()?, [4., 50., 600.]);
    Ok(())
}

#[test]
fn threads_share_an_op_and_each_has_its_own_state() -> Result<()> {
    let context = Context::new()?;
    let op = accumulator(&context)?.compile(&CompileOptions::default())?;
    let stream = |step: f32| -> Result<()> {
        let (mut state, x) = (op.create_state()?, row(&context, step)?);
        state.tie("sum", "total", &row(&context, 0.)?)?;
        for _ in 0..100 {
            op.run_with(RunOptions { state: Some(&mut state), ..Default::default() }, &[Some(&x), None])?;
        }
        let mut clone = state.try_clone()?;
        state.reset()?;
        assert_eq!(clone.get("total")?.as_slice::<f32>()?, [100. * step, 200. * step, 300. * step]);
        assert_eq!(state.get("total")?.as_slice::<f32>()?, [0.; 3]);
        state.set("total", &x)?;
        assert_eq!(state.get("total")?.as_slice::<f32>()?, [step; 3]);
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [1., 2., 3., 4.].map(|step| scope.spawn(move || stream(step)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
    })
}

#[test]
fn a_seed_repeats_a_run() -> Result<()> {
    let context = Context::new()?;
    let noise = |graph: Editor| graph.add_output("y", graph.op("RandomUniform", &[None; 0], &[("shape", [8].into())])?);
    let op = Graph::build(&context, noise)?.compile(&CompileOptions::default())?;
    let draw = |seed| -> Result<Vec<f32>> {
        Ok(op.run_with(RunOptions { seed, ..Default::default() }, &[None; 0])?[0].as_slice()?.to_vec())
    };
    assert_eq!(draw(Some(0))?, draw(Some(0))?);
    assert_ne!(draw(Some(0))?, draw(Some(1))?);
    assert_ne!(draw(None)?, draw(None)?);
    Ok(())
}

#[test]
fn an_array_that_a_graph_shares_cannot_be_written() -> Result<()> {
    let context = Context::new()?;
    let mut weights = row(&context, 1.)?;
    let graph = Graph::build(&context, |graph| graph.add_output("w", graph.constant("", &weights)?))?;
    let mut seen = graph.outputs()[0].constant().expect("it is one");
    assert!(failure(weights.as_mut_slice::<f32>()).1.contains("shared"));
    assert!(failure(seen.as_mut_slice::<f32>()).1.contains("shared"));
    seen.copy(&context)?.as_mut_slice::<f32>()?.fill(2.);

    let op = graph.compile(&CompileOptions::default())?;
    op.run(&[])?[0].as_mut_slice::<f32>()?.fill(3.);
    assert!(failure(op.run_into(RunOptions::default(), &[None; 0], &mut [seen])).1.contains("shared"));
    assert_eq!(weights.as_slice::<f32>()?, [1.; 3]);
    Ok(())
}

#[test]
fn strings_and_empty_arrays_come_back_as_they_went() -> Result<()> {
    let context = Context::new()?;
    assert_eq!(Array::from_strings(&context, &[3], &["é", "", "a\0b"])?.strings()?, ["é", "", "a\0b"]);
    assert!(Array::from_strings(&context, &[0], &[""; 0])?.strings()?.is_empty());
    assert!(Array::from_vec::<f64>(&context, &[0, 4], vec![])?.as_mut_slice::<f64>()?.is_empty());
    assert_eq!(Array::from_slice(&context, &[], &[7u8])?.as_slice::<u8>()?, [7]);
    Ok(())
}

#[test]
fn errors_have_a_kind_and_name_their_cause() -> Result<()> {
    use ErrorKind::*;
    let context = Context::new()?;
    let op = accumulator(&context)?.compile(&CompileOptions::default())?;
    let (x, wide) = (row(&context, 1.)?, Array::from_slice(&context, &[1, 3], &[1f64; 3])?);
    let cancelled = RunOptions { cancel: Some(&AtomicI32::new(1)), ..Default::default() };
    let small = Context::with_options(ContextOptions { memory_limit: 1000, ..Default::default() })?;
    for ((kind, message), expected, cause) in [
        (failure(op.run(&[&wide, &x])), InvalidArgument, "\"x\" must be float32[n,3], not float64[1,3]"),
        (failure(op.run(&[&x])), InvalidArgument, "2 inputs"),
        (failure(op.run_with(cancelled, &[&x, &x])), Cancelled, "cancelled"),
        (failure(x.as_slice::<i32>()), InvalidArgument, "expected int32 elements, not float32"),
        (failure(x.strings()), InvalidArgument, "not float32"),
        (failure(Array::from_slice(&context, &[2, 2], &[1u8])), InvalidArgument, "do not fill the shape [2, 2]"),
        (failure(Array::from_slice(&context, &[1 << 32, 1 << 32], &[0u8; 0])), InvalidArgument, "do not fill"),
        (failure(Array::from_slice(&context, &[usize::MAX, 0], &[0u8; 0])), InvalidArgument, "negative"),
        (failure(Array::from_slice(&small, &[2000], &[0u8; 2000])), OutOfMemory, "limit"),
        (failure(context.load_plugin("absent")), NotFound, "absent"),
        (failure(context.load_plugin("a\0b")), InvalidArgument, "NUL"),
        (failure(Graph::load(&context, "absent.onnx")), NotFound, "absent.onnx"),
        (failure(accumulator(&context)?.optimize(&[("absent", &[])])), NotFound, "absent"),
    ] {
        assert!(kind == expected && message.contains(cause), "{kind:?}: {message}");
    }
    Ok(())
}
