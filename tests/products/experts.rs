//! Weights with a matrix for each expert. `tests/model` has those of floats on views of every kind.

use cltensor::Quantization::{self, *};
use cltensor::{DType, Device, Order, Parameters, Result, Routing, Tensor, Weight};

use super::quantised::{assert_product, doubles, matrix, normal, random_blocks};
use crate::common::child::{Child, role};
use crate::common::random::Random;
use crate::common::{self, devices_that_build_quickly};

fn stacked(format: Quantization, [experts, outputs, inputs]: [usize; 3], device: &Device) -> (Weight, Vec<f64>) {
    let (blocks, values) = random_blocks(format, experts * outputs * inputs);
    let expert = |blocks| Weight::from_blocks(blocks, [outputs, inputs], format, device).unwrap();
    let matrices = Vec::from_iter(blocks.chunks(blocks.len() / experts).map(expert));
    (Weight::stack(&Vec::from_iter(&matrices)).unwrap(), values)
}

/// Each token chooses one expert, and none chooses expert 1.
#[track_caller]
fn assert_routed(weight: &Weight, values: &[f64], tokens: usize) {
    let &[experts, outputs, inputs] = weight.shape() else { panic!("three axes") };
    let device = weight.device();
    let mut random = Random(tokens as u64);
    let chosen = Vec::from_iter((0..tokens).map(|_| ((2 + random.below(experts - 1)) % experts) as i64));
    let routing = Routing::new(&Tensor::from_slice(&chosen, [tokens, 1], device).unwrap(), experts).unwrap();
    let x = normal(&[tokens, inputs], DType::F32, device);
    let rows = routing.dispatch(&x).unwrap().expert_linear(weight, &routing).unwrap();
    let got = routing.combine(&rows, &Tensor::ones([tokens, 1], DType::F32, device).unwrap()).unwrap();
    let got = got.to_device(&Device::cpu()).unwrap();
    for (token, (row, expert)) in doubles(&x).chunks(inputs).zip(chosen).enumerate() {
        let matrix = values.chunks(outputs * inputs).nth(expert as usize).unwrap();
        assert_product(&got.select(0, token).unwrap(), row, matrix, inputs, &[]);
    }
}

#[test]
fn quantised_experts_multiply_the_rows_that_chose_them() {
    for device in devices_that_build_quickly() {
        let formats = if device == Device::cpu() { Quantization::ALL } else { &[Q5_K] };
        for &format in formats {
            let (weight, values) = stacked(format, [5, 19, 256], &device);
            assert!(doubles(&weight.to_tensor(DType::F32).unwrap()) == values, "{format} on {device}");
            [1, 2, 9, 150].into_iter().for_each(|tokens| assert_routed(&weight, &values, tokens));
        }
    }
}

#[test]
fn a_step_of_a_mixture_never_waits_and_reads_only_the_chosen_experts() -> Result<()> {
    for device in devices_that_build_quickly().iter().map(common::own) {
        let (weight, _) = stacked(Q5_K, [64, 16, 256], &device);
        let router = normal(&[64, 256], DType::F32, &device);
        for tokens in [1, 50] {
            let x = normal(&[tokens, 256], DType::F32, &device);
            let step = || {
                let (scores, chosen) = x.linear(&router, None)?.topk(2, 1, Order::Descending)?;
                let routing = Routing::new(&chosen, 64)?;
                routing.combine(&routing.dispatch(&x)?.expert_linear(&weight, &routing)?, &scores)?.eval()
            };
            step()?;
            let waits = device.stats().waits;
            step()?;
            assert_eq!(device.stats().waits, waits, "{tokens} tokens on {device}");
            let (_, profile) = device.profile(step)?;
            let rows = profile.rows();
            let products =
                Vec::from_iter(rows.iter().filter(|row| row.name.contains("Q5_K") || row.name.contains("experts")));
            if tokens == 1 {
                assert!(matches!(products[..], [row] if row.calls == 1), "{profile}");
                assert!(products[0].bytes < weight.bytes() as u64 / 16, "{profile}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_stack_beyond_the_largest_buffer_is_split_between_experts() {
    if common::is_too_slow() {
        return;
    }
    if role().is_some() {
        let device = Device::open("opencl").unwrap();
        let (weight, values) = stacked(Q8_0, [7, 300, 1024], &Device::cpu());
        let floats = Weight::from(stacked(Q8_0, [7, 100, 1024], &Device::cpu()).0.to_tensor(DType::F32).unwrap());
        let [weight, floats] = [weight, floats].to_device(&device).unwrap();
        for weight in [weight, floats] {
            assert!(weight.state_dict().unwrap().len() >= 3);
            [1, 3, 30].into_iter().for_each(|tokens| assert_routed(&weight, &values, tokens));
        }
    } else if Device::open("opencl").is_ok() && common::shim::shim_path().is_some() {
        Child::this_test().with_shim(&[("max_allocation", 1 << 20)]).keeping_no_programs().run();
    } else {
        common::skip("there is no OpenCL device, or no C compiler for the shim");
    }
}

#[test]
fn three_axes_are_quantised_a_matrix_at_a_time_and_keep_their_state() -> Result<()> {
    let floats = normal(&[3, 5, 64], DType::F32, &Device::cpu());
    let weight = Weight::quantize(&floats, Q4_0)?;
    let as_matrix = Weight::quantize(&floats.reshape([15, 64])?, Q4_0)?;
    assert_eq!(doubles(&weight.to_tensor(DType::F32)?), doubles(&as_matrix.to_tensor(DType::F32)?));
    let mut restored = Weight::quantize(&floats.zeros_like(), Q4_0)?;
    restored.load_state_dict(weight.state_dict()?)?;
    assert_routed(&restored, &doubles(&as_matrix.to_tensor(DType::F32)?), 4);
    Ok(())
}

#[test]
fn bad_arguments_are_errors() -> Result<()> {
    fn refusal<T>(outcome: Result<T>, words: &str) {
        let message = outcome.err().expect(words).to_string();
        assert!(message.contains(words), "{message}");
    }
    let host = Device::cpu();
    let chosen = |numbers: &[i64], shape: &[usize]| Tensor::from_slice(numbers, shape, &host);
    refusal(Routing::new(&chosen(&[0, 3], &[1, 2])?, 3), "expert 3 is out of range");
    refusal(Routing::new(&chosen(&[0, -1], &[1, 2])?, 3), "expert -1 is out of range");
    refusal(Routing::new(&chosen(&[0, 1], &[2])?, 3), "[tokens, choices]");
    refusal(Routing::new(&chosen(&[0], &[1, 1])?, usize::MAX), "the limit is");
    let routing = Routing::new(&chosen(&[0, 2], &[1, 2])?, 3)?;
    let (weight, _) = stacked(Q8_0, [3, 4, 32], &host);
    let of = |shape: &[usize]| normal(shape, DType::F32, &host);
    refusal(routing.dispatch(&of(&[2, 32])), "a matrix of 1 rows");
    refusal(of(&[1, 32]).expert_linear(&weight, &routing), "a matrix of 2 rows");
    refusal(of(&[2, 64]).expert_linear(&weight, &routing), "must be [3, outputs, 64]");
    refusal(of(&[2, 32]).expert_linear(of(&[4, 4, 32]), &routing), "must be [3, outputs, 32]");
    refusal(routing.combine(&of(&[2, 4]), &of(&[1, 3])), "each of 2 choices");
    refusal(of(&[2, 32]).linear(&weight, None), "[3, 4, 32]");
    refusal(Weight::cat(&[&weight, &weight]), "[3, 4, 32]");
    refusal(Weight::stack(&[&weight]), "needs matrices");
    refusal(Weight::stack(&[&of(&[2, 32]).into(), &of(&[3, 32]).into()]), "one shape");
    refusal(Weight::stack(&[&of(&[4, 32]).into(), &matrix(Q8_0, [4, 32], &host).0]), "one format");
    Ok(())
}
