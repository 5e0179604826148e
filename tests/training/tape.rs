//! What is recorded, and for how long; and that a gradient is never dropped in silence.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cltensor::{DType, Device, Frozen, Kernel, Loss, Result, Tensor, checkpoint, custom_grad, s};
use cltensor::{value_and_grad, value_and_grad_mut};

use crate::common;
use crate::training::{assert_close, assert_refused, bits, normal, numbers, vector};

#[test]
fn a_loss_must_be_one_float() {
    let x = vector(&[1.0, 2.0]);
    assert_refused(value_and_grad(&x, |x| Ok(x * 2.0)), &["value_and_grad", "one element", "[2]"]);
    assert_refused(value_and_grad(&x, |x| x.argmax(0)), &["must be a float", "i64"]);
    assert_eq!(numbers(&value_and_grad(&x, |x| x.sum(..)?.reshape([1, 1])).unwrap().1), [1.0, 1.0]);
}

#[test]
fn what_the_loss_does_not_reach_gets_zeros() -> Result<()> {
    let x = vector(&[1.5, 2.0]);
    let count = Tensor::from_vec(vec![3, 4], [2], &Device::cpu())?;
    let at = ([x.clone(), x.clone(), x.clone(), x.clone(), x.clone()], Frozen(x.clone()), count);
    let (_, (floats, frozen, count)) = value_and_grad(&at, |([used, _, detached, compared, read], frozen, count)| {
        let constants = detached.detach() * compared.gt(0)? * read.sum(..)?.item::<f32>()? * compared.floor();
        (used * &frozen.0 * count * constants).sum(..)
    })?;
    assert_eq!(numbers(&floats[0]), [1.5 * 3.0 * 1.5 * 3.5, 2.0 * 4.0 * 2.0 * 3.5 * 2.0]);
    assert!(floats[1..].iter().chain([&frozen.0, &count]).all(|zeros| numbers(zeros) == [0.0, 0.0]));
    assert_eq!(numbers(&value_and_grad(&x, |_| vector(&[7.0]).sum(..))?.1), [0.0, 0.0]);
    assert_eq!(numbers(&value_and_grad(&vector(&[7.0]), |x| Ok(x.clone()))?.1), [1.0]);
    Ok(())
}

#[test]
fn a_tensor_that_outlives_its_call_is_an_ordinary_value() -> Result<()> {
    let x = vector(&[3.0]);
    let mut kept = None;
    value_and_grad(&x, |x| Ok(kept.insert(x * 2.0).square())).map(drop)?;
    let kept = kept.unwrap();
    assert_eq!(numbers(&value_and_grad(&x, |x| Ok(x * &kept))?.1), [6.0]);
    assert_eq!(numbers(&value_and_grad(&kept, |kept| Ok(kept.square()))?.1), [12.0]);
    Ok(())
}

#[test]
fn work_on_other_threads_is_recorded() -> Result<()> {
    let (_, slope) = value_and_grad(&vector(&[2.0]), |x| {
        let term = |power: i32| (1..power).fold(x.clone(), |product, _| product * x);
        std::thread::scope(|scope| {
            let threads: Vec<_> = (1..=8).map(|power| scope.spawn(move || term(power))).collect();
            Ok(threads.into_iter().map(|thread| thread.join().unwrap()).reduce(|sum, term| sum + term).unwrap())
        })
    })?;
    assert_eq!(numbers(&slope), [(1..=8).map(|power| f64::from(power << (power - 1))).sum::<f64>()]);
    Ok(())
}

#[test]
fn nested_calls_keep_their_variables_apart() -> Result<()> {
    // d/dx (x * d/dy (x + y)) is 1. Where the two are confused, it comes out as 2.
    let (_, slope) = value_and_grad(&vector(&[5.0]), |x| Ok(x * value_and_grad(x, |y| Ok(x + y))?.1))?;
    assert_eq!(numbers(&slope), [1.0]);
    let (_, mixed) =
        value_and_grad(&vector(&[5.0]), |x| Ok(value_and_grad(&vector(&[3.0]), |y| Ok(x * x * y * y))?.1))?;
    assert_eq!(numbers(&mixed), [60.0]);
    let first = |x: &Tensor| Ok(value_and_grad(x, |x| x.pow(4))?.1);
    let (_, third) = value_and_grad(&vector(&[2.0]), |x| Ok(value_and_grad(x, first)?.1))?;
    assert_eq!(numbers(&third), [48.0]);
    Ok(())
}

#[test]
fn a_rule_with_no_derivative_of_its_own_says_so_when_it_is_reached() {
    let x = vector(&[1.0, 0.0, 3.0]);
    let inner = |x: &Tensor| value_and_grad(x, |x| x.cumprod(0)?.sum(..));
    assert_refused(value_and_grad(&x, |x| inner(x)?.1.sum(..)), &["cumprod", "no second derivative"]);
    assert_eq!(numbers(&value_and_grad(&x, |x| Ok(inner(x)?.0)).unwrap().1), [1.0, 4.0, 0.0]);
}

#[test]
fn a_write_leaves_alone_what_a_rule_has_saved() -> Result<()> {
    let (_, slope) = value_and_grad(&vector(&[0.0, 1.0]), |x| {
        let mut y = x.exp();
        y.eval()?;
        y.assign(s![0], 100.0)?;
        y *= 2.0;
        y.square().sum(..)
    })?;
    assert_close(&slope, &vector(&[0.0, 8.0 * 2f32.exp()]), 1e-6, "the slope");
    Ok(())
}

#[test]
fn a_failed_write_keeps_its_tensor_on_the_tape() -> Result<()> {
    let (_, slope) = value_and_grad(&vector(&[3.0]), |x| {
        let mut vast = x.expand([1 << 50])?;
        assert_refused(vast.assign(s![0], 1.0), &["out of memory"]);
        assert_refused(checkpoint(&(), move |()| vast.select(0, 0)), &["needs a gradient"]);
        let mut y = x * 2.0;
        assert_refused(y.scatter_(0, &Tensor::from_vec(vec![1], [1], x.device())?, x), &["out of range"]);
        Ok(y)
    })?;
    assert_eq!(numbers(&slope), [2.0]);
    Ok(())
}

#[test]
fn gradients_cross_dtypes_and_devices() -> Result<()> {
    let device = common::devices().remove(0);
    let x = vector(&[1.0, 2.0]).to_dtype(DType::BF16)?;
    let (_, slope) =
        value_and_grad(&x, |x| x.to_dtype(DType::F32)?.to_device(&device)?.to_device(x.device())?.square().sum(..))?;
    assert_eq!((slope.dtype(), slope.device(), numbers(&slope)), (DType::BF16, x.device(), vec![2.0, 4.0]));
    let (_, slope) =
        value_and_grad(&vector(&[1.0, 2.0]).to_device(&device)?, |y| (y.to_device(x.device())? * &x).sum(..))?;
    assert_eq!((slope.device(), numbers(&slope)), (&device, vec![1.0, 2.0]));

    // An f32 input reads narrow weights where they lie, and a wider pair converts them.
    for (of_input, of_weight) in [(DType::F32, DType::BF16), (DType::F64, DType::F32), (DType::F16, DType::F32)] {
        let at = (vector(&[1.0, 2.0]).to_dtype(of_input)?, vector(&[3.0, 4.0]).to_dtype(of_weight)?.reshape([1, 2])?);
        let (_, (input, weight)) = value_and_grad(&at, |(input, weight)| input.linear(weight, None))?;
        assert_eq!((input.dtype(), numbers(&input)), (of_input, vec![3.0, 4.0]));
        assert_eq!((weight.dtype(), numbers(&weight)), (of_weight, vec![1.0, 2.0]));
    }
    Ok(())
}

#[test]
fn state_changes_only_if_the_whole_call_succeeds() -> Result<()> {
    let mut model = (vector(&[2.0]), Frozen(vector(&[10.0])));
    let update = |(weight, mean): &mut (Tensor, Frozen<Tensor>)| {
        let sum = weight.sum(..)? + mean.sum(..)?;
        mean.assign(s![0], sum)?;
        Ok(weight.square())
    };
    let before = bits(&model);
    assert_refused(value_and_grad_mut(&mut model, |model| update(model)?.reshape([5])), &["reshape"]);
    assert_refused(value_and_grad_mut(&mut model, |model| update(model)?.expand([5])), &["one element"]);
    let panics = || value_and_grad_mut(&mut model, |model| Ok(update(model)?.expand([2])? + vector(&[0.0; 3])));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert_eq!(bits(&model), before);

    let (_, gradients) = value_and_grad_mut(&mut model, update)?;
    assert_eq!([&model.1.0, &gradients.0, &gradients.1.0].map(numbers), [[12.0], [4.0], [0.0]]);
    Ok(())
}

#[test]
fn a_kernel_needs_custom_grad() -> Result<()> {
    let Some(device) = common::devices().into_iter().find(|device| device.raw_queue().is_some()) else {
        common::skip("there is no OpenCL device");
        return Ok(());
    };
    let source = "kernel void times(global const float* x, global const float* y, global float* z) {
        const size_t i = get_global_id(0);
        z[i] = x[i] * y[i];
    }";
    let kernel = Kernel::build(source, "times", &device)?;
    #[allow(unsafe_code)]
    let times = move |x: &Tensor, y: &Tensor| {
        let mut z = x.zeros_like();
        // SAFETY: there is one work-item for each element of three tensors of one size.
        unsafe { kernel.args().input(x).input(y).output(&mut z).launch(&[x.numel()], None) }.map(|()| z)
    };
    let x = vector(&[3.0]).to_device(&device)?;
    assert_refused(value_and_grad(&x, |x| times(x, x)), &["custom_grad"]);
    assert_refused(value_and_grad(&x, |x| x.clone().raw_buffer().map(|_| x.clone())), &["raw_buffer", "detach"]);

    let again = times.clone();
    let backward =
        move |(x, y): &(Tensor, Tensor), _: &Tensor, gradient: &Tensor| Ok((again(gradient, y)?, again(gradient, x)?));
    let at = (x, vector(&[5.0]).to_device(&device)?);
    let (product, slopes) = value_and_grad(&at, |at| custom_grad(at, |(x, y)| times(x, y), backward))?;
    assert_eq!([&product, &slopes.0, &slopes.1].map(numbers), [[15.0], [5.0], [3.0]]);
    Ok(())
}

#[test]
fn a_custom_function_may_hide_no_input_and_give_no_misshapen_gradient() {
    let x = vector(&[1.0, 2.0]);
    let hides = |x: &Tensor| custom_grad(&x.detach(), |y| Ok(y * x), |_, _, gradient| Ok(gradient.clone()))?.sum(..);
    assert_refused(value_and_grad(&x, hides), &["custom_grad", "make that an input"]);
    let hides = |x: &Tensor| {
        checkpoint(x, {
            let x = x.clone();
            move |y| Ok(y * &x)
        })?
        .sum(..)
    };
    assert_refused(value_and_grad(&x, hides), &["checkpoint", "make that an input"]);
    let misshapen = |x: &Tensor| custom_grad(x, |x| x.sum(..), |_, _, gradient| Ok(gradient.clone()));
    assert_refused(value_and_grad(&x, misshapen), &["custom_grad", "misshapen", "is [], not [2]"]);
}

#[test]
fn losses_refuse_what_they_cannot_mean() -> Result<()> {
    let cpu = Device::cpu();
    let plain = Loss::default;
    let x = normal(&[2, 3], 1, &cpu);
    let labels = Tensor::from_vec(vec![0, 3], [2], &cpu)?;
    assert_refused(x.cross_entropy(&labels, plain()), &["cross_entropy", "label 3", "3 classes"]);
    assert_refused(x.cross_entropy(&labels.unsqueeze(1)?, plain()), &["labels are [2], not [2, 1]"]);
    assert_refused(x.cross_entropy(&labels.to_dtype(DType::F32)?, plain()), &["labels need an integer dtype"]);
    assert_refused(x.cross_entropy(&x, plain().ignore_index(1)), &["ignore_index needs labels"]);
    assert_refused(x.cross_entropy(&x, plain().label_smoothing(1.5)), &["between 0 and 1"]);
    assert_refused(x.cross_entropy(&labels, plain().weight(&vector(&[1.0]))), &["weight", "3 classes"]);
    assert_refused(x.nll_loss(&labels.gt(0)?, plain()), &["integer dtype, not bool"]);
    assert_refused(x.sum(..)?.nll_loss(&labels, plain()), &["no classes"]);
    assert_refused(x.mse_loss(&x, plain().delta(2.0)), &["mse_loss: has no option delta"]);
    assert_refused(x.l1_loss(&labels, plain()), &["l1_loss", "cannot broadcast"]);
    let row = vector(&[1.0, 2.0, 3.0]);
    for loss in [Tensor::mse_loss, Tensor::l1_loss, Tensor::huber_loss] {
        assert_refused(loss(&row.unsqueeze(1)?, &row, plain()), &["[3, 1]", "[3]", "every pair"]);
        assert_refused(loss(&row, &row.unsqueeze(1)?, plain()), &["every pair"]);
        assert_eq!(numbers(&loss(&row.expand([2, 3])?, &row, plain())?), [0.0]);
    }
    assert_refused(x.huber_loss(&x, plain().delta(0.0)), &["above zero"]);
    assert_refused(x.binary_cross_entropy_with_logits(&x.t(), plain()), &["[3, 2]", "[2, 3]"]);
    assert_refused(x.binary_cross_entropy_with_logits(&x, plain().pos_weight(&labels)), &["pos_weight [2]"]);
    assert_refused(labels.embedding(vector(&[1.0])), &["must be a matrix"]);
    assert_refused(x.embedding(&x), &["embedding", "integer dtype"]);
    Ok(())
}
