//! The layers for images and for attention, beside PyTorch's from the same `state_dict`.

use cltensor::nn::{self, KvCache};
use cltensor::{
    Attention, Conv, DType, Device, Parameters, Pool, Resize, Result, Rng, Tensor, value_and_grad, value_and_grad_mut,
};

use crate::training::layers::check;
use crate::training::{ANSWERS, answers, assert_close, assert_refused, bits, devices, normal, numbers};

#[test]
fn layers_give_pytorch_s_outputs_and_gradients() -> Result<()> {
    let rng = &mut Rng::new(1);
    let cpu = &Device::cpu();
    let options = Conv::default().stride(2).groups(2);
    let conv = nn::Conv2d::new(4, 6, [2, 3], options.clone().padding(1), rng, cpu)?;
    check("conv", conv, |conv, inputs| Ok(vec![conv.forward(&inputs[0])?]))?;
    let transposed = nn::ConvTranspose1d::new(4, 6, 3, options.output_padding(1), rng, cpu)?;
    check("transposed conv", transposed, |conv, inputs| Ok(vec![conv.forward(&inputs[0])?]))?;
    check("group norm", nn::GroupNorm::new(2, 4, cpu)?, |norm, inputs| Ok(vec![norm.forward(&inputs[0])?]))?;
    check("attention", nn::MultiheadAttention::new(6, 2, rng, cpu)?, |layer, inputs| {
        Ok(vec![layer.forward(&inputs[0], &inputs[1], &inputs[2], Attention::default())?])
    })
}

#[test]
fn batch_norm_keeps_pytorch_s_running_statistics_and_a_failed_pass_keeps_none() -> Result<()> {
    for device in devices() {
        let (mut norm, batches) = (nn::BatchNorm::new(3, &device)?, ANSWERS["batch norm.batches"].to_device(&device)?);
        let mut outputs = Vec::new();
        for batch in 0..2 {
            let (_, gradients) = value_and_grad_mut(&mut norm, |norm| {
                outputs.push(norm.forward_training(&batches.select(0, batch)?)?);
                outputs[batch].sum(..)
            })?;
            assert_eq!((numbers(&gradients.bias), numbers(&gradients.running_var)), (vec![8.0; 3], vec![0.0; 3]));
        }
        outputs.push(norm.forward(&batches.select(0, 2)?)?);
        assert_close(&Tensor::stack(&outputs, 0)?, &ANSWERS["batch norm.outputs"], 1e-5, "the outputs");
        let state = norm.state_dict()?;
        let expected = answers("batch norm.end");
        let before = bits(&norm);
        assert!(state.keys().eq(expected.keys()));
        state.iter().for_each(|(name, got)| assert_close(got, &expected[name], 1e-6, name));

        assert_refused(norm.forward_training(&normal(&[1, 3], 1, &device)), &["more than one value", "[1, 3]"]);
        assert_refused(
            value_and_grad_mut(&mut norm, |norm| norm.forward_training(&batches.select(0, 0)?)),
            &["one element"],
        );
        assert_eq!(bits(&norm), before);
    }
    Ok(())
}

#[test]
fn layers_start_as_pytorch_s_do() -> Result<()> {
    let rng = &mut Rng::new(1);
    let cpu = &Device::cpu();
    let grouped = Conv::default().groups(2);
    let bounded = [
        (nn::Conv2d::new(8, 64, 2, grouped.clone(), rng, cpu)?.weight, vec![64, 4, 2, 2], 0.25),
        (nn::ConvTranspose3d::new(64, 4, 2, grouped, rng, cpu)?.weight, vec![64, 2, 2, 2, 2], 0.25),
        (nn::MultiheadAttention::new(24, 2, rng, cpu)?.in_proj_weight, vec![72, 24], 0.25),
    ];
    for (weight, shape, bound) in bounded {
        assert_eq!(weight.shape(), shape);
        assert!((0.98 * bound..=bound).contains(&weight.abs().max(..)?.item::<f64>()?));
    }
    Ok(())
}

#[test]
fn attention_through_a_cache_is_attention_over_the_whole_text() -> Result<()> {
    let cpu = &Device::cpu();
    let mut cache = KvCache::default();
    let layer = nn::MultiheadAttention::new(8, 2, &mut Rng::new(1), cpu)?;
    let x = normal(&[2, 150, 8], 2, cpu);
    let whole = layer.forward(&x, &x, &x, Attention::default().causal(0))?;
    // It doubles twice, and is taken back once.
    for (start, count) in [(0, 60), (60, 1), (61, 9), (65, 0), (65, 85)] {
        cache.truncate(start);
        let part = layer.forward_cached(&x.narrow(1, start, count)?, &mut cache)?;
        assert_close(&part, &whole.narrow(1, start, count)?, 1e-5, "a part");
    }
    let other = normal(&[2, 2, 1, 5], 3, cpu);
    assert_refused(cache.append(&other, &other), &["[2, 2, 150, 4]", "[2, 2, 1, 5]"]);
    assert_refused(cache.append(&other, &other.t()), &["the same positions"]);
    assert_eq!(cache.len(), 150);
    cache.truncate(0);
    assert_close(&cache.append(&other, &other)?.1, &other, 0.0, "an emptied cache takes any shape");
    Ok(())
}

#[test]
fn what_cannot_work_is_refused_with_its_sizes() -> Result<()> {
    let rng = &mut Rng::new(1);
    let cpu = &Device::cpu();
    let plain = Conv::default;
    let x = normal(&[1, 4, 5, 5], 1, cpu);
    let weight = normal(&[6, 2, 3, 3], 2, cpu);
    let huge = usize::MAX;
    assert_refused(x.conv2d(&weight, None, plain()), &["[6, 2, 3, 3]", "takes 2 channels", "has 4"]);
    assert_refused(x.conv2d(&weight, None, plain().groups(4)), &["4 groups", "[6, 2, 3, 3]"]);
    let grouped = || plain().groups(2);
    assert_refused(x.conv2d(&weight, None, grouped().dilation(3)), &["[7, 7]", "[5, 5]"]);
    assert_refused(x.conv2d(&weight, None, grouped().stride([1, 0])), &["stride", "[1, 0]"]);
    assert_refused(x.conv2d(&weight, None, grouped().stride([1, 1, 1])), &["stride", "2 axes"]);
    assert_refused(x.conv2d(&weight, None, grouped().padding(huge)), &["limit"]);
    assert_refused(x.conv_transpose2d(&weight.narrow(0, 0, 4)?, None, plain().stride(huge).dilation(huge)), &["limit"]);
    assert_refused(x.to_dtype(DType::I32)?.conv2d(&weight, None, grouped()), &["float", "i32"]);
    assert_eq!(x.conv2d(&weight, None, grouped().stride(huge))?.sum(..)?.shape(), [0usize; 0]);
    assert_refused(x.max_pool2d(Pool::new(huge).padding(huge / 2)), &["limit"]);
    let channels = x.flatten().narrow(0, 0, 1)?.expand([(1 << 30) + 4, 1])?;
    assert_refused(channels.max_pool1d(Pool::new(1)), &["1073741828 channels", "limit"]);
    assert_refused(x.interpolate(Resize::by(-1.0)), &["-1.0", "above 0"]);
    assert_refused(x.flatten().narrow(0, 0, 1)?.expand([1, 1 << 34])?.adaptive_avg_pool1d(7), &["17179869184"]);
    assert_refused(x.scaled_dot_product_attention(&x, &x, Attention::default().scale(1e300)), &["scale", "f32"]);
    assert_refused(x.avg_pool2d(Pool::new(2).dilation(2)), &["dilation"]);
    assert_refused(nn::MultiheadAttention::new(10, 4, rng, cpu), &["4 heads", "width 10"]);
    assert_refused(nn::Conv1d::new(3, 4, 1, grouped(), rng, cpu), &["2 groups"]);
    assert_refused(
        x.scaled_dot_product_attention(&x.narrow(1, 0, 3)?, &x.narrow(1, 0, 3)?, Attention::default()),
        &["3 heads", "4 heads"],
    );
    let slope = |x: &Tensor| value_and_grad(x, |x| x.max_pool2d(Pool::new(2))?.square().sum(..))?.1.sum(..);
    assert_refused(value_and_grad(&x, slope), &["max_pool", "second derivative"]);
    Ok(())
}

/// Long enough for several parts, of which some see no key and most see only some.
#[test]
fn attention_in_parts_has_the_gradients_of_its_formula() -> Result<()> {
    let cpu = &Device::cpu();
    let count = 700;
    let keys = 420;
    let shapes: [&[usize]; 4] = [&[2, 4, count, 3], &[2, 2, keys, 3], &[2, 2, keys, 2], &[count, keys]];
    let at = [0, 1, 2, 3].map(|input| normal(shapes[input], input as u64, cpu).to_dtype(DType::F64).unwrap());
    let ahead =
        Tensor::arange(0, keys, 1, DType::I64, cpu)? - Tensor::arange(0, count, 1, DType::I64, cpu)?.unsqueeze(1)?;
    let hidden = ahead.gt(9)? | ahead.le(9 - 150)?;
    let (fused, found) = value_and_grad(&at, |[q, k, v, mask]| {
        q.scaled_dot_product_attention(k, v, Attention::default().causal(9).window(150).mask(mask).scale(0.5))?
            .sin()
            .sum(..)
    })?;
    let (written_out, expected) = value_and_grad(&at, |[q, k, v, mask]| {
        let scores = q.reshape([2, 2, 2, count, 3])?.matmul(&k.unsqueeze(2)?.t())? * 0.5 + mask;
        scores
            .masked_fill(&hidden, -1e300)?
            .softmax(-1)?
            .masked_fill(&hidden, 0)?
            .matmul(&v.unsqueeze(2)?)?
            .sin()
            .sum(..)
    })?;
    assert_close(&fused, &written_out, 1e-12, "the loss");
    found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected, 1e-12, "a gradient"));
    Ok(())
}

/// The frames overlap, so two of their axes have a stride of 1.
#[test]
fn frames_of_a_filtered_signal_give_a_weight_the_gradient_that_their_copy_does() -> Result<()> {
    let cpu = &Device::cpu();
    let signal = normal(&[1, 2, 12], 1, cpu);
    let at = [normal(&[1, 2, 3], 2, cpu), normal(&[3, 4], 3, cpu)];
    let gradient = |arrange: fn(&Tensor) -> Tensor| {
        value_and_grad(&at, |[filter, weight]| {
            let frames = arrange(&signal.conv1d(filter, None, Conv::default())?.unfold(2, 4, 1)?);
            frames.gelu().linear(weight, None)?.sin().sum(..)
        })
    };
    assert_close(&gradient(Tensor::clone)?.1[1], &gradient(Tensor::contiguous)?.1[1], 1e-6, "the gradient");
    Ok(())
}

#[test]
fn a_cache_keeps_its_last_positions_and_leaves_earlier_views_alone() -> Result<()> {
    for device in crate::common::devices_that_build_quickly() {
        let numbers = Tensor::arange(0, 10, 1, DType::F32, &device)?.reshape([2, 5, 1])?;
        let mut cache = KvCache::default();
        let (before, _) = cache.append(&numbers, &-&numbers)?;
        cache.keep_last(9)?;
        assert_eq!(cache.len(), 5);
        cache.keep_last(2)?;
        let first = numbers.narrow(1, 0, 1)?;
        let (keys, values) = cache.append(&first, &first)?;
        assert_eq!(keys.to_vec::<f32>()?, [3.0, 4.0, 0.0, 8.0, 9.0, 5.0]);
        assert_eq!(values.to_vec::<f32>()?, [-3.0, -4.0, 0.0, -8.0, -9.0, 5.0]);
        assert_eq!(before.to_vec::<f32>()?, numbers.to_vec::<f32>()?);
        cache.keep_last(0)?;
        assert_eq!(cache.append(&first, &first)?.0.to_vec::<f32>()?, [0.0, 5.0]);
    }
    Ok(())
}
