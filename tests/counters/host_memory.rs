//! When the host has no memory for something as large as a tensor, the call gives an error and the process lives.

use cltensor::{DType, Device, Error, Interpolation, Pool, Quantization, Resize, Result, Rng, Tensor, Weight};
use cltensor::{nn, value_and_grad};

use crate::allocator::refusing_after;
use crate::common::child::alone;

/// The elements of a large tensor of f32.
const COUNT: usize = 3 << 19;

type Call<'a> = &'a dyn Fn() -> Result<Tensor>;

/// Refuses each of the large requests of a call in turn.
fn refuse_each(name: &str, call: Call<'_>) {
    for passing in 0.. {
        println!("{name}: request {passing}");
        Device::cpu().empty_cache();
        let (outcome, was_refused) = refusing_after(passing, || call().and_then(|result| result.eval()));
        if !was_refused {
            assert!(passing > 0, "{name} needs nothing large");
            return outcome.unwrap();
        }
        assert!(matches!(outcome, Ok(()) | Err(Error::OutOfMemory { .. })), "{name}: {outcome:?}");
    }
}

fn ones(shape: [usize; 3]) -> Tensor {
    Tensor::ones(shape, DType::F32, &Device::cpu()).unwrap()
}

#[test]
fn each_large_request_may_be_refused() {
    let long = || ones([1, 1, COUNT + 1]);
    let deep = || ones([1, COUNT, 2]);
    let resized = |mode| Resize::to([1, 2]).mode(mode).antialias(true);
    let calls: [(&str, Call<'_>); 9] = [
        ("a padded average", &|| long().avg_pool1d(Pool::new(3).stride(1).padding(1).count_include_pad(false))),
        ("an adaptive average", &|| long().adaptive_avg_pool1d(2)),
        ("enlarging", &|| ones([1, 1, 2]).interpolate(Resize::to(COUNT).mode(Interpolation::Linear))),
        ("antialiasing", &|| long().unsqueeze(2)?.interpolate(resized(Interpolation::Bilinear))),
        ("an average of many channels", &|| deep().avg_pool1d(Pool::new(2))),
        ("a maximum of many channels", &|| Ok(deep().max_pool1d_with_indices(Pool::new(2))?.1)),
        ("the gradient of an average", &|| Ok(value_and_grad(&long(), |x| x.avg_pool1d(Pool::new(COUNT))?.sum(..))?.1)),
        ("reading", &|| long().gt(0)?.expand([4, 1, COUNT + 1])?.to_vec::<bool>().map(|_| ones([1; 3]))),
        ("quantising", &|| {
            Weight::quantize(&ones([1, 5 << 10, 1024]).select(0, 0)?, Quantization::Q8_0).map(|_| ones([1; 3]))
        }),
    ];
    alone(|| calls.iter().for_each(|(name, call)| refuse_each(name, *call)));
}

#[test]
fn a_recurrent_layer_refuses_more_steps_than_fit() {
    alone(|| {
        let rng = &mut Rng::new(1);
        let cpu = &Device::cpu();
        let options = nn::Recurrent::default();
        let gru = nn::Gru::new(1, 2, options, rng, cpu).unwrap();
        let lstm = nn::Lstm::new(1, 2, options, rng, cpu).unwrap();
        let steps = ones([1 << 50, 1, 1]);
        assert!(matches!(gru.forward(&steps, None), Err(Error::OutOfMemory { .. })));
        assert!(matches!(lstm.forward(&steps, None), Err(Error::OutOfMemory { .. })));
        let (outputs, state) = gru.forward(&ones([1 << 50, 0, 1]), None).unwrap();
        assert_eq!((outputs.shape(), state.shape()), (&[1 << 50, 0, 2][..], &[1, 0, 2][..]));
    });
}
