//! A plugin that panics in whichever callback the variable `PANIC_IN` names.
#![forbid(unsafe_code)]

use ferrule::plugin::{Call, Op, Pass, Plugin};
use ferrule::{DType, Result};

ferrule::plugin!("panics", register);

fn reach(place: &str) {
    assert!(!std::env::var("PANIC_IN").is_ok_and(|chosen| chosen == place), "planted in {place}");
}

struct Fragile;

impl Clone for Fragile {
    fn clone(&self) -> Self {
        reach("clone");
        Self
    }
}

impl Drop for Fragile {
    fn drop(&mut self) {
        reach("drop");
    }
}

fn register(plugin: &Plugin) -> Result<()> {
    let float = |name| Op::new("panics", name).input("X", DType::FLOAT32).output("Y", DType::FLOAT32);
    plugin.add_op(
        float("Stateful")
            .infer(|infer| {
                reach("infer");
                infer.set_shape(0, infer.shape(0)?)
            })
            .state(|_| {
                reach("state");
                Ok(Fragile)
            })
            .kernel(DType::FLOAT32, |_| {
                reach("prepare");
                Ok(|call: &Call| {
                    reach("run");
                    call.for_each_chunk(call.output::<f32>(0)?, 1, |_, y| {
                        reach("task");
                        y.fill(1.0);
                        Ok(())
                    })
                })
            }),
    )?;
    plugin.add_op(float("Decomposed").pure().decompose(|_, node| {
        reach("decompose");
        Ok(vec![(-node.input(0)?)?])
    }))?;
    let halve = |[x]: [f32; 1]| {
        reach("element");
        x / 2.0
    };
    plugin.add_op(Op::new("panics", "Elementwise").elementwise(move |_| Ok(halve)).gradient(|g| {
        reach("gradient");
        Ok(vec![Some((g.output_grad(0)? / 2.0)?)])
    }))?;
    plugin.add_pass(Pass::new("panics").rewrite("Relu(x)", |_| {
        reach("rewrite");
        Ok(None)
    }))?;
    reach("register");
    Ok(())
}
