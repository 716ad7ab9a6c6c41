//! The side of a plugin, where that takes more than the examples have: misuse, attaching, and editing by hand.
#![forbid(unsafe_code)]

use ferrule::plugin::{Call, Op, Pass, Plugin, Port, Register};
use ferrule::*;

fn context_with(register: Register) -> Result<Context> {
    let context = Context::new()?;
    context.add_plugin("test", register)?;
    Ok(context)
}

/// A graph that applies these ops in turn to a float32 vector of 2.
fn chain(context: &Context, ops: &[&str], attrs: &Attrs) -> Result<Graph> {
    Graph::build(context, |graph| {
        let x = graph.add_input("x", Type::new(DType::FLOAT32, [2]))?;
        graph.add_output("y", ops.iter().try_fold(x, |value, op| graph.op(op, &[value], attrs))?)
    })
}

fn run(context: &Context, graph: &Graph) -> Result<Vec<Array>> {
    graph.compile(&CompileOptions::default())?.run(&[&Array::from_slice(context, &[2], &[3f32, -4.])?])
}

fn unary(name: &str) -> Op {
    let op = Op::new("test", name).input("X", DType::FLOAT32).output("Y", DType::FLOAT32);
    op.infer(|infer| infer.set_shape(0, infer.shape(0)?))
}

fn ops_of(graph: &Graph) -> Vec<String> {
    graph.nodes().into_iter().map(Node::op).collect()
}

#[test]
fn a_kernel_cannot_reach_memory_in_a_wrong_way() -> Result<()> {
    type Misuse = fn(&Call) -> Result<()>;
    const MISUSES: [(Misuse, &str); 9] = [
        (|call| call.input::<f64>(0).map(drop), "expected float64 elements, not float32"),
        (|call| call.input::<f32>(1).map(drop), "input 1 is left out"),
        (|call| call.output::<f64>(0).map(drop), "expected float64 elements, not float32"),
        (|call| call.output::<f32>(70).map(drop), "output 70 is left out"),
        (|call| call.output::<f32>(0).and(call.output::<f32>(0)).map(drop), "taken already"),
        (|call| call.output::<f32>(0).and(call.allocate::<f32>(0, &[2])).map(drop), "taken already"),
        (|call| call.allocate::<f32>(0, &[3]).map(drop), "inference says"),
        (|call| call.state::<u8>().map(drop), "the state is no u8"),
        (|call| call.state::<i64>().and(call.state::<i64>()).map(drop), "taken it already"),
    ];
    let context = context_with(|plugin| {
        let op = unary("Misuse").required_attr::<i64>("which").state(|_| Ok(0i64));
        plugin.add_op(op.kernel(DType::FLOAT32, |prepare| Ok(MISUSES[prepare.attr::<i64>("which")? as usize].0)))
    })?;
    for (which, (_, cause)) in (0..).zip(MISUSES) {
        let error =
            run(&context, &chain(&context, &["test::Misuse"], &[("which", Attr::Int(which))])?).expect_err(cause);
        assert!(error.to_string().contains(cause) && error.to_string().contains("test::Misuse"), "{error}");
    }
    Ok(())
}

#[test]
fn each_of_many_outputs_is_lent_once() -> Result<()> {
    let context = context_with(|plugin| {
        let op = Op::new("test", "Many").input("X", DType::FLOAT32).output("Y", Port::from(DType::INT64).variadic());
        let op = op.infer(|infer| (0..infer.outputs().len()).try_for_each(|output| infer.set_shape(output, [1])));
        plugin.add_op(op.kernel(DType::FLOAT32, |_| {
            Ok(|call: &Call| {
                for output in (0..).take_while(|&output| call.has_output(output)) {
                    call.output(output)?[0] = output as i64;
                    assert!(call.output::<i64>(output).is_err());
                }
                Ok(())
            })
        }))
    })?;
    let graph = Graph::build(&context, |graph| {
        let x = graph.add_input("x", Type::new(DType::FLOAT32, [2]))?;
        graph.add_output("last", graph.add_node("test::Many", &[x], &[], 70)?.output(69)?)
    })?;
    assert_eq!(run(&context, &graph)?[0].as_slice::<i64>()?, [69]);
    Ok(())
}

#[test]
fn every_type_of_attribute_arrives() -> Result<()> {
    let context = context_with(|plugin| {
        let op = unary("Attrs").attr("i", 1).attr("f", 1.5).attr("s", "é").attr("ints", [1, 2]);
        let op = op.attr("floats", vec![0.5]).attr("strings", vec![String::from("a")]).attr("bytes", vec![0u8, 255]);
        plugin.add_op(op.optional_attr::<Array>("array").optional_attr::<Graph>("graph"))
    })?;
    let array = Array::from_slice(&context, &[1], &[5i8])?;
    let graph = chain(&context, &["test::Attrs"], &[("f", 2.into()), ("array", array.into())])?;
    let node = graph.nodes()[0];
    assert_eq!((node.attr("i")?, node.attr("f")?, node.attr("s")?), (1i64, 2f32, String::from("é")));
    assert_eq!(
        (node.attr("ints")?, node.attr("floats")?, node.attr("bytes")?),
        (vec![1i64, 2], vec![0.5], vec![0u8, 255])
    );
    assert_eq!(node.attr::<Vec<String>>("strings")?, ["a"]);
    assert_eq!(node.attr::<Array>("array")?.as_slice::<i8>()?, [5]);
    assert!(node.optional_attr::<Graph>("graph")?.is_none());
    assert_eq!(node.attr::<i64>("s").expect_err("a string").to_string(), "s cannot be read as i64");
    Ok(())
}

#[test]
fn dims_are_symbolic_and_checked() -> Result<()> {
    let build = |graph: Editor| {
        let n = graph.symbol("n")?;
        assert_eq!((n + 5)?.to_string(), "n+5");
        assert_eq!(((n * 6)? / 3)?, (n + n)?);
        assert_eq!((Dim::from(7) / 2)?.max(2)?.min(5)?.get(), Some(3));
        assert!(!n.conflicts(3) && Dim::from(2).conflicts(3) && Dim::UNKNOWN != Dim::UNKNOWN);
        assert!((Dim::from(1 << 40) * (1 << 40)).is_err());
        assert_eq!(broadcast(&[n, 1.into()], &[4.into()])?, [n, 4.into()]);
        assert_eq!(
            broadcast(&[n, 2.into()], &[3.into()]).expect_err("2, 3").to_string(),
            "shapes [n, 2] and [3] do not broadcast"
        );
        assert!(graph.add_input("deep", Type::new(DType::FLOAT32, [1; 65])).is_err());
        graph.add_output("y", graph.add_input("x", Type::new(DType::FLOAT32, [n]))?)
    };
    Graph::build(&Context::new()?, build).map(drop)
}

#[test]
fn an_attached_kernel_takes_over_until_its_plugin_is_unloaded() -> Result<()> {
    let context = context_with(|plugin| {
        let sevens = |call: &Call| call.output::<f32>(0).map(|y| y.fill(7.));
        plugin.add_op(Op::attach("", "Hardmax").kernel(DType::FLOAT32, move |_| Ok(sevens)))
    })?;
    assert_eq!(run(&context, &chain(&context, &["Hardmax"], &[])?)?[0].as_slice::<f32>()?, [7., 7.]);
    context.unload_plugin("test")?;
    assert_eq!(run(&context, &chain(&context, &["Hardmax"], &[])?)?[0].as_slice::<f32>()?, [1., 0.]);
    Ok(())
}

#[test]
fn an_elementwise_op_cannot_contradict_its_function() {
    fn negate() -> Op {
        Op::new("test", "Negate").elementwise(|_| Ok(|[x]: [f32; 1]| -x))
    }
    for register in [
        (|plugin| plugin.add_op(negate().input("X", DType::INT8))) as Register,
        |plugin| plugin.add_op(negate().infer(|infer| infer.set_shape(0, [1000]))),
        |plugin| plugin.add_op(negate().elementwise(|_| Ok(|[a, b]: [f64; 2]| a - b))),
    ] {
        assert!(context_with(register).expect_err("refused").to_string().contains("elementwise"));
    }
}

#[test]
fn a_pass_can_walk_and_edit_the_graph() -> Result<()> {
    fn register(plugin: &Plugin) -> Result<()> {
        plugin.add_pass(Pass::new("swap").required_option::<String>("to").run(|pass| {
            for node in pass.nodes().into_iter().filter(|node| node.is("Relu")) {
                pass.replace(node.output(0)?, node.input(0)?.apply(&pass.option::<String>("to")?)?)?;
                pass.remove(node)?;
                pass.count_match();
            }
            let last = pass.outputs()[0].producer().expect("Sin");
            pass.set_input(last, 0, (2.0 * last.input(0)?)?)
        }))
    }
    let context = context_with(register)?;
    let graph = chain(&context, &["Relu", "Sin"], &[])?;
    assert_eq!(ops_of(&graph.optimize(&[("swap", &[("to", "Abs".into())])])?), ["Abs", "Mul", "Sin"]);
    assert!(graph.optimize(&[("swap", &[])]).expect_err("no option").to_string().contains("\"to\""));
    Ok(())
}

#[test]
fn a_pass_can_partition_the_graph() -> Result<()> {
    let context = context_with(|plugin| {
        let region = Op::new("test", "Region").output("Y", DType::FLOAT32).pure();
        plugin.add_op(region.required_attr::<Graph>("body").infer(|_| Ok(())))?;
        plugin.add_pass(Pass::new("cut").run(|pass| pass.partition("test::Region", &[], |node| Ok(!node.is("Relu")))))
    })?;
    let graph = chain(&context, &["Relu", "Sin", "Cos"], &[])?.optimize(&[("cut", &[])])?;
    assert_eq!(ops_of(&graph), ["Relu", "test::Region"]);
    assert_eq!(ops_of(&graph.nodes()[1].attr("body")?), ["Sin", "Cos"]);
    Ok(())
}

#[test]
fn a_formula_is_a_whole_op() -> Result<()> {
    let context = context_with(|plugin| {
        let op = Op::new("test", "Bend").attr("edge", 1.0);
        plugin.add_op(op.formula(|[x, edge]| (x.gt(edge) & !x.equals(9.0)).select(2.0 * x.sqrt(), -x / 8.0)))
    })?;
    let bent = |attrs: &Attrs| -> Result<Vec<f32>> {
        Ok(run(&context, &chain(&context, &["test::Bend"], attrs)?)?[0].as_slice::<f32>()?.to_vec())
    };
    assert_eq!(bent(&[])?, [2.0 * 3f32.sqrt(), 0.5]);
    assert_eq!(bent(&[("edge", 5.0.into())])?, [-0.375, 0.5]);
    Ok(())
}
