//! Loading, options, and what a session says of its model.

use ort::ErrorCode;
use ort::ep::{CPU, ExecutionProvider};
use ort::session::builder::{GqaValueLayout, GraphOptimizationLevel, PrepackedWeights};
use ort::value::{Outlet, TensorElementType, ValueType};

use super::{arithmetic, assert_fails, builder, environment, models, read, rows};

fn describe(outlet: &Outlet) -> (&str, Vec<i64>, Vec<&str>) {
    let ValueType::Tensor { ty: TensorElementType::Float32, shape, dimension_symbols } = outlet.dtype() else {
        panic!("{outlet:?} is no tensor of f32");
    };
    (outlet.name(), shape.to_vec(), dimension_symbols.iter().map(String::as_str).collect())
}

#[test]
fn inputs_and_outputs_have_their_names_sizes_and_symbols_in_the_order_of_the_file() {
    let session = arithmetic();
    assert_eq!(
        session.inputs().iter().map(describe).collect::<Vec<_>>(),
        [("x", vec![-1, 2], vec!["batch", ""]), ("y", vec![-1, 2], vec!["", ""])]
    );
    assert_eq!(
        session.outputs().iter().map(describe).collect::<Vec<_>>(),
        [("sum", vec![-1, 2], vec!["batch", ""]), ("difference", vec![-1, 2], vec!["batch", ""])]
    );
    assert!(session.overridable_initializers().is_empty());
}

#[test]
fn the_metadata_is_that_of_the_file() {
    let session = arithmetic();
    let metadata = session.metadata().unwrap();
    assert_eq!(metadata.name().unwrap(), "arithmetic");
    assert_eq!(metadata.producer().unwrap(), "by hand");
    assert_eq!(metadata.domain().unwrap(), "org.example");
    assert_eq!(metadata.description().unwrap(), "of the model");
    assert_eq!(metadata.graph_description().unwrap(), "of the graph");
    assert_eq!(metadata.version(), Some(7));
    assert_eq!(metadata.custom_keys().unwrap(), ["labels", "rate"]);
    assert_eq!(metadata.custom("rate").unwrap(), "16000");
    assert_eq!(metadata.custom("absent"), None);

    let bare = builder().commit_from_memory(&models::unary_f32("Relu")).unwrap();
    assert!(bare.metadata().unwrap().custom_keys().unwrap().is_empty());
}

#[test]
fn options_that_only_tune_are_accepted_for_a_file_and_for_memory() -> ort::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("größe.onnx");
    let bytes = models::arithmetic();
    std::fs::write(&path, &bytes).unwrap();

    let mut tuned = builder()
        .with_optimization_level(GraphOptimizationLevel::Level3)?
        .with_intra_threads(2)?
        .with_inter_threads(2)?
        .with_parallel_execution(true)?
        .with_memory_pattern(false)?
        .with_deterministic_compute(true)?
        .with_intra_op_spinning(false)?
        .with_prepacking(false)?
        .with_approximate_gelu()?
        .with_gqa_value_layout(GqaValueLayout::BNSH)?
        .with_execution_providers([CPU::default().build().error_on_failure()])?;
    let mut sharing = tuned.clone().with_prepacked_weights(&PrepackedWeights::new())?;
    for builder in [&mut tuned, &mut sharing] {
        for mut session in [builder.commit_from_file(&path)?, builder.commit_from_memory(&bytes)?] {
            let outputs = session.run(ort::inputs![rows(&[1.0, 2.0]), rows(&[10.0, 30.0])])?;
            assert_eq!(read::<f32>(&outputs["sum"]).1, [11.0, 32.0]);
        }
    }
    assert_eq!(tuned.commit_from_memory_directly(&bytes)?.inputs().len(), 2);
    Ok(())
}

#[test]
fn options_that_would_change_the_outcome_are_refused_by_name() {
    let refused = ErrorCode::NotImplemented;
    assert_fails(builder().with_optimized_model_path("saved.onnx"), refused, &["SetOptimizedModelFilePath"]);
    assert_fails(builder().with_profiling("profile"), refused, &["EnableProfiling"]);
    assert_fails(builder().with_extensions(), refused, &["EnableOrtCustomOps"]);
    assert_fails(builder().with_initializer("x", rows(&[1.0, 2.0]).into_dyn()), refused, &["AddInitializer"]);
    assert_fails(builder().with_gqa_value_layout(GqaValueLayout::BNHS), refused, &["gqa_value_layout", "BNHS"]);
    assert_fails(builder().with_config_entry("session.new", "1"), refused, &["AddSessionConfigEntry", "session.new"]);
}

#[test]
fn a_fixed_axis_is_reported_and_enforced() -> ort::Result<()> {
    let mut session =
        builder().with_dimension_override("batch", 1)?.clone().commit_from_memory(&models::arithmetic())?;
    assert_eq!(describe(&session.inputs()[0]).1, [1, 2]);
    assert_eq!(describe(&session.inputs()[1]).1, [-1, 2]);
    assert_eq!(describe(&session.outputs()[0]).1, [1, 2]);
    session.run(ort::inputs![rows(&[0.0; 2]), rows(&[0.0; 2])])?;
    let too_many = ort::inputs![rows(&[0.0; 4]), rows(&[0.0; 4])];
    assert_fails(session.run(too_many), ErrorCode::InvalidArgument, &["\"x\"", "\"batch\" was fixed at 1"]);
    Ok(())
}

#[test]
fn a_model_that_cannot_be_loaded_is_an_error_that_says_why() {
    let unknown = models::unary_f32("Frobnicate");
    assert_fails(builder().commit_from_memory(&unknown), ErrorCode::NotImplemented, &["Frobnicate"]);

    let cut_off = &models::arithmetic()[..40];
    assert_fails(builder().commit_from_memory(cut_off), ErrorCode::InvalidGraph, &["CreateSessionFromArray"]);
    assert_fails(builder().commit_from_memory(&[]), ErrorCode::InvalidGraph, &["CreateSessionFromArray"]);

    // It has the length of the model that `ort` copies tensors with, and a dtype in the same places.
    let mut other_format = [1; 1032];
    other_format[4..8].copy_from_slice(b"ORTM");
    assert_fails(builder().commit_from_memory(&other_format), ErrorCode::NotImplemented, &[".ort format"]);
}

#[test]
fn a_canceled_load_fails() {
    let mut builder = builder();
    builder.canceler().cancel().unwrap();
    assert_fails(builder.commit_from_memory(&models::arithmetic()), ErrorCode::ModelLoadCanceled, &["canceled"]);
}

#[test]
fn the_environment_names_this_crate_and_offers_only_the_default_provider() {
    assert_eq!(environment().devices().count(), 0);
    assert!(ort::info().starts_with("cltensor-ort "));
    assert!(CPU::is_available().unwrap());
}
