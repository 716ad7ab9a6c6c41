//! Runs a model on arrays from files, and writes its outputs to one file such as out.npz.
//!
//!     cargo run --example run_model -- [--plugin LIB]... MODEL OUTPUT [INPUT]...
#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::process::ExitCode;

use ferrule::{Array, CompileOptions, Context, Graph, Result};

fn run(mut arguments: &[OsString]) -> Result<ExitCode> {
    let context = Context::new()?;
    while let [option, plugin, rest @ ..] = arguments
        && option == "--plugin"
    {
        context.load_plugin(plugin)?;
        arguments = rest;
    }
    let [model, output, inputs @ ..] = arguments else {
        eprintln!("usage: run_model [--plugin LIB]... MODEL OUTPUT [INPUT]...");
        return Ok(ExitCode::from(2));
    };

    let graph = Graph::load(&context, model)?;
    let inputs = inputs.iter().map(|path| Array::load(&context, path)).collect::<Result<Vec<_>>>()?;
    let outputs = graph.compile(&CompileOptions::default())?.run(&Vec::from_iter(&inputs))?;
    Array::save(&context, output, &Vec::from_iter(graph.output_names().into_iter().zip(&outputs)))?;
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(&Vec::from_iter(std::env::args_os().skip(1))).unwrap_or_else(|error| {
        eprintln!("run_model: {error}");
        ExitCode::FAILURE
    })
}
