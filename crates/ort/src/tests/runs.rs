//! Running a session, with and without options.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use ort::ErrorCode;
use ort::logging::LogLevel;
use ort::session::{OutputSelector, RunOptions};
use ort::value::Tensor;

use super::{arithmetic, assert_fails, environment, read, rows};

fn block_on<F: Future>(future: F) -> F::Output {
    struct Waker(mpsc::Sender<()>);
    impl Wake for Waker {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let (sender, woken) = mpsc::channel();
    let waker = Arc::new(Waker(sender)).into();
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.recv_timeout(Duration::from_secs(300)).expect("the callback is called"),
        }
    }
}

#[test]
fn inputs_are_matched_by_name_and_outputs_come_in_the_order_of_the_file() -> ort::Result<()> {
    let mut session = arithmetic();
    let outputs = session.run(ort::inputs!["y" => rows(&[1.0, 2.0]), "x" => rows(&[10.0, 20.0, 30.0, 40.0])])?;
    assert_eq!(read::<f32>(&outputs[0]), (vec![2, 2], vec![11.0, 22.0, 31.0, 42.0]));
    assert_eq!(read::<f32>(&outputs[1]), (vec![2, 2], vec![9.0, 18.0, 29.0, 38.0]));
    Ok(())
}

#[test]
fn an_empty_batch_gives_empty_outputs() -> ort::Result<()> {
    let mut session = arithmetic();
    let empty = Tensor::<f32>::new(session.allocator(), [0_i64, 2])?;
    let outputs = session.run(ort::inputs![&empty, &empty])?;
    assert_eq!(read::<f32>(&outputs["sum"]), (vec![0, 2], vec![]));
    Ok(())
}

#[test]
fn an_output_outlives_its_session_and_can_be_changed_and_fed_back() -> ort::Result<()> {
    let mut sum = arithmetic().run(ort::inputs![rows(&[1.0, 2.0]), rows(&[1.0, 2.0])])?.remove("sum").unwrap();
    sum.try_extract_tensor_mut::<f32>()?.1[0] = 5.0;
    assert_eq!(read::<f32>(&arithmetic().run(ort::inputs![&sum, &sum])?["sum"]).1, [10.0, 8.0]);
    Ok(())
}

#[test]
fn a_wrong_input_is_named() {
    let mut session = arithmetic();
    let invalid = ErrorCode::InvalidArgument;
    let good = rows(&[1.0, 2.0]);
    assert_fails(session.run(ort::inputs!["x" => &good]), invalid, &["Run: ", "y"]);
    assert_fails(session.run(ort::inputs!["x" => &good, "y" => &good, "extra" => &good]), invalid, &["extra"]);
    let wide = Tensor::from_array(([1, 3], vec![0.0_f32; 3])).unwrap();
    assert_fails(session.run(ort::inputs![&good, wide]), invalid, &["[1, 3]"]);
    let integers = Tensor::from_array(([1, 2], vec![0_i64; 2])).unwrap();
    assert_fails(session.run(ort::inputs![&good, integers]), invalid, &["i64"]);
}

#[test]
fn only_the_selected_outputs_are_given() -> ort::Result<()> {
    let mut session = arithmetic();
    let select = |name| RunOptions::new().unwrap().with_outputs(OutputSelector::no_default().with(name));
    let inputs = || ort::inputs![rows(&[5.0, 7.0]), rows(&[1.0, 2.0])];

    let options = select("difference");
    let outputs = session.run_with_options(inputs(), &options)?;
    assert_eq!(outputs.keys().collect::<Vec<_>>(), ["difference"]);
    assert_eq!(read::<f32>(&outputs[0]).1, [4.0, 5.0]);
    drop(outputs);

    let words = ["no output \"product\"", "\"sum\""];
    assert_fails(session.run_with_options(inputs(), &select("product")), ErrorCode::InvalidArgument, &words);
    Ok(())
}

#[test]
fn a_preallocated_output_is_written_in_place() -> ort::Result<()> {
    let mut session = arithmetic();
    let destination = Tensor::<f32>::new(session.allocator(), [1_i64, 2])?;
    let address = destination.data_ptr();
    let options = RunOptions::new()?.with_outputs(OutputSelector::default().preallocate("sum", destination));
    let outputs = session.run_with_options(ort::inputs![rows(&[5.0, 7.0]), rows(&[1.0, 2.0])], &options)?;
    let sum = outputs["sum"].try_extract_tensor::<f32>()?.1;
    assert_eq!((sum.as_ptr().cast(), sum), (address, &[6.0, 9.0][..]));
    assert_eq!(read::<f32>(&outputs["difference"]).1, [4.0, 5.0]);
    Ok(())
}

#[test]
fn terminated_options_fail_every_run_until_they_are_restored() -> ort::Result<()> {
    let mut session = arithmetic();
    let inputs = || ort::inputs![rows(&[5.0, 7.0]), rows(&[1.0, 2.0])];
    let options = RunOptions::new()?;
    options.terminate()?;
    assert_fails(session.run_with_options(inputs(), &options), ErrorCode::GenericFailure, &["terminate flag"]);
    options.unterminate()?;
    assert_eq!(read::<f32>(&session.run_with_options(inputs(), &options)?["sum"]).1, [6.0, 9.0]);
    Ok(())
}

#[test]
fn run_options_read_back_what_was_set() -> ort::Result<()> {
    environment();
    let mut options = RunOptions::new()?.with_tag("first")?;
    assert_eq!(options.tag()?, "first");
    assert_eq!(options.log_level()?, LogLevel::Warning);
    options.set_log_level(LogLevel::Error)?;
    options.set_log_verbosity(3)?;
    assert_eq!((options.log_level()?, options.log_verbosity()?), (LogLevel::Error, 3));
    assert_eq!(options.get("gpu_graph_id"), None);
    options.set("gpu_graph_id", "-1")?;
    assert_eq!(options.get("gpu_graph_id").as_deref(), Some("-1"));
    assert_fails(options.set("unheard_of", "1"), ErrorCode::NotImplemented, &["AddRunConfigEntry", "unheard_of"]);
    Ok(())
}

#[test]
fn an_async_run_gives_its_outputs_or_its_error() -> ort::Result<()> {
    let mut session = arithmetic();
    let options = RunOptions::new()?;
    let outputs = block_on(session.run_async(ort::inputs![rows(&[5.0, 7.0]), rows(&[1.0, 2.0])], &options)?)?;
    assert_eq!(read::<f32>(&outputs["sum"]).1, [6.0, 9.0]);
    assert_eq!(read::<f32>(&outputs["difference"]).1, [4.0, 5.0]);
    drop(outputs);

    let lacking_y = session.run_async(ort::inputs![rows(&[5.0, 7.0])], &options)?;
    assert_fails(block_on(lacking_y), ErrorCode::InvalidArgument, &["RunAsync: "]);
    Ok(())
}
