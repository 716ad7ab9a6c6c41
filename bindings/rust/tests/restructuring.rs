//! The jobs of a pass that need ABI 2.
#![cfg(feature = "abi2")]
#![forbid(unsafe_code)]

use ferrule::plugin::{Pass, Register};
use ferrule::*;

/// Gives `-|x|` and `LeakyRelu(x)`.
fn two_results(context: &Context) -> Result<Graph> {
    Graph::build(context, |graph| {
        let x = graph.add_input("x", Type::new(DType::FLOAT32, [2]))?;
        graph.add_output("low", graph.op("Neg", &[graph.op("Abs", &[x], &[])?], &[])?)?;
        graph.add_output("leaky", graph.op("LeakyRelu", &[x], &[])?)
    })
}

/// Runs the plugin's pass "edit" on that graph, and then the result on `[3, -4]`.
fn edited(register: Register) -> Result<(Graph, Vec<Vec<f32>>)> {
    let context = Context::new()?;
    context.add_plugin("test", register)?;
    let graph = two_results(&context)?.optimize(&[("edit", &[])])?;
    let outputs =
        graph.compile(&CompileOptions::default())?.run(&[&Array::from_slice(&context, &[2], &[3f32, -4.])?])?;
    let numbers = outputs.iter().map(|output| Ok(output.as_slice()?.to_vec())).collect::<Result<_>>()?;
    Ok((graph, numbers))
}

#[test]
fn several_roots_are_found_and_replaced() -> Result<()> {
    const PATTERN: &str = "Neg(Abs(x)), LeakyRelu(x)";
    let graph = two_results(&Context::new()?)?;
    let found = graph.find(PATTERN)?;
    assert_eq!((found.len(), found[0].roots.len(), found[0].nodes.len()), (1, 2, 3));
    assert_eq!(found[0].values["x"].name(), "x");

    let (_, results) = edited(|plugin| {
        plugin.add_pass(Pass::new("edit").run(|pass| {
            pass.rewrite_roots(PATTERN, |m| {
                Ok(vec![m.op("Relu", &[m.value("x")?], &[])?, m.op("Sign", &[m.value("x")?], &[])?])
            })
        }))
    })?;
    assert_eq!(results, [[3., 0.], [1., -1.]]);
    Ok(())
}

#[test]
fn a_signature_and_an_attribute_are_changed() -> Result<()> {
    let (graph, results) = edited(|plugin| {
        plugin.add_pass(Pass::new("edit").changes_signature().run(|pass| {
            let (x, leaky) = (pass.inputs()[0], &pass.find("LeakyRelu(x)")?[0]);
            pass.rename_input(x, "signal")?;
            pass.retype_input(x, Type::new(DType::FLOAT32, [pass.symbol("n")?]))?;
            pass.set_inputs(&[x])?;
            pass.set_attrs(leaky.nodes[0], &[("alpha", 0.5.into())])?;
            pass.set_outputs(&[("only", leaky.roots[0])])
        }))
    })?;
    assert_eq!((graph.inputs()[0].name(), graph.output_names()), ("signal".into(), vec!["only".to_string()]));
    assert!(graph.inputs()[0].dims().is_err());
    assert_eq!(results, [[3., -2.]]);
    Ok(())
}

#[test]
fn a_graph_is_inlined_and_a_part_is_cut_out() -> Result<()> {
    let (graph, results) = edited(|plugin| {
        plugin.add_pass(Pass::new("edit").changes_signature().run(|pass| {
            let low = pass.outputs()[0];
            let again = pass.add_graph(&two_results(&pass.context())?, &[low])?;
            pass.cut(&[low], &again[..1])
        }))
    })?;
    assert_eq!((graph.nodes().len(), results), (2, vec![vec![-3., -4.]]));
    Ok(())
}
