//! `IoBinding`.

use ort::ErrorCode;
use ort::memory::MemoryInfo;
use ort::value::{Tensor, TensorRef};

use super::{arithmetic, assert_fails, read, rows};

#[test]
fn an_input_is_copied_when_it_is_bound_and_kept_between_runs() -> ort::Result<()> {
    let mut session = arithmetic();
    let mut binding = session.create_binding()?;
    let mut elements = [10.0_f32, 20.0];
    binding.bind_input("x", &*TensorRef::from_array_view(([1, 2], &elements[..]))?)?;
    elements.fill(f32::NAN);
    binding.bind_output_to_device("difference", &MemoryInfo::default())?;
    binding.bind_output_to_device("sum", &MemoryInfo::default())?;

    binding.bind_input("y", &rows(&[1.0, 2.0]))?;
    let first = session.run_binding(&binding)?.remove("sum").unwrap();
    binding.bind_input("y", &rows(&[1.0, 1.0, 3.0, 3.0]))?;
    let second = session.run_binding(&binding)?;
    assert_eq!(read::<f32>(&first).1, [11.0, 22.0]);
    assert_eq!(read::<f32>(&second["sum"]).1, [11.0, 21.0, 13.0, 23.0]);
    assert_eq!(read::<f32>(&second["difference"]).1, [9.0, 19.0, 7.0, 17.0]);
    Ok(())
}

#[test]
fn bound_outputs_are_written_in_place_or_not_at_all() -> ort::Result<()> {
    let mut session = arithmetic();
    let mut binding = session.create_binding()?;
    binding.bind_input("x", &rows(&[5.0, 7.0]))?;
    binding.bind_input("y", &rows(&[1.0, 2.0]))?;
    let mut sum = Tensor::<f32>::new(session.allocator(), [1_i64, 2])?;
    binding.bind_output("sum", &mut sum)?;

    binding.bind_output("difference", Tensor::<f32>::new(session.allocator(), [1_i64, 1])?)?;
    let words = ["\"difference\" is f32 [1, 2]", "f32 [1, 1]"];
    assert_fails(session.run_binding(&binding), ErrorCode::InvalidArgument, &words);
    assert_eq!(sum.extract_tensor().1, [0.0, 0.0]);

    binding.bind_output("difference", Tensor::<f32>::new(session.allocator(), [1_i64, 2])?)?;
    assert_eq!(read::<f32>(&session.run_binding(&binding)?["difference"]).1, [4.0, 5.0]);
    assert_eq!(sum.extract_tensor().1, [6.0, 9.0]);
    Ok(())
}

#[test]
fn a_wrong_name_is_refused_and_a_cleared_input_is_missing() -> ort::Result<()> {
    let mut session = arithmetic();
    let mut binding = session.create_binding()?;
    let invalid = ErrorCode::InvalidArgument;
    assert_fails(binding.bind_input("z", &rows(&[1.0, 2.0])), invalid, &["no input \"z\""]);
    assert_fails(binding.bind_output_to_device("z", &MemoryInfo::default()), invalid, &["no output \"z\""]);

    binding.bind_input("x", &rows(&[5.0, 7.0]))?;
    binding.bind_input("y", &rows(&[1.0, 2.0]))?;
    binding.bind_output_to_device("sum", &MemoryInfo::default())?;
    binding.clear_outputs();
    binding.bind_output_to_device("difference", &MemoryInfo::default())?;
    assert_eq!(read::<f32>(&session.run_binding(&binding)?[0]).1, [4.0, 5.0]);
    binding.clear_inputs();
    assert_fails(session.run_binding(&binding), invalid, &["RunWithBinding: "]);
    Ok(())
}
