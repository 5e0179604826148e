//! Wrong arguments, and tensors with no elements or no axes.

use crate::model::configurations::device;
use cltensor::DType::{Bool, F32, F64, I8, I32, I64, U64};
use cltensor::{Device, Error, Order, Result, Tensor};

type Write = fn(&mut Tensor, usize, &Tensor, Tensor) -> Result<()>;
const WRITES: [Write; 4] = [Tensor::scatter_, Tensor::scatter_add_, Tensor::index_copy_, Tensor::index_add_];

fn ones(shape: &[usize], dtype: cltensor::DType) -> Tensor {
    Tensor::ones(shape, dtype, &Device::cpu()).unwrap()
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn an_index_out_of_range_is_named_and_changes_nothing() {
    let device = &device();
    let mut x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [3], device).unwrap();
    for wrong in [3, -1, i64::MIN, 1 << 32] {
        let index = Tensor::from_vec(vec![0, wrong, 2], [3], device).unwrap();
        let words = format!("index {wrong} is out of range for axis 0, of size 3");
        assert_says(x.gather(0, &index), &format!("gather: {words}"));
        assert!(matches!(x.index_select(0, &index), Err(Error::Index { op: "index_select", .. })));
        for write in WRITES {
            let source = x.zeros_like();
            assert_says(write(&mut x, 0, &index, source), &words);
        }
    }
    assert_eq!(x.to_vec::<f32>().unwrap(), [1.0, 2.0, 3.0]);
    let x = ones(&[300], F32);
    assert_says(x.gather(0, &(ones(&[1], I8) * -2)), "index -2 is out of range");
    assert_says(x.gather(0, &(ones(&[1], U64) * u64::MAX)), "index 18446744073709551615 is out of range");
    assert_says(ones(&[0, 2], F32).index_select(0, &ones(&[1], I32)), "of size 0");
}

#[test]
fn wrong_shapes_and_dtypes_are_named() {
    let mut x = ones(&[4, 3], F32);
    let index = ones(&[2], I64);
    assert_says(x.cumsum(2), "cumsum: axis 2 is out of range");
    assert_says(x.topk(4, 1, Order::Ascending), "k is 4, but axis 1 of the shape [4, 3] has only 3");
    assert_says(x.layer_norm(None, Some(&ones(&[4], F32)), 0.0), "the bias has the shape [4]");
    assert_says(x.rms_norm(None, f64::NAN), "eps must be zero or more");
    assert_says(ones(&[], F32).rms_norm(None, 0.0), "at least one axis");
    assert_says(x.index_select(0, &ones(&[2], Bool)), "an integer dtype, not bool");
    assert_says(x.index_select(0, &ones(&[2, 1], I64)), "must be a vector");
    assert_says(x.gather(0, &index), "as many axes");
    assert_says(x.gather(0, &ones(&[9, 4], I64)), "larger than the tensor [4, 3] along axis 1");
    assert_says(x.index_add_(0, &index, ones(&[2, 3], F64)), "the source is f64, but the tensor is f32");
    assert_says(x.index_copy_(0, &index, ones(&[3, 3], F32)), "need [2, 3]");
    assert_says(x.scatter_(0, &ones(&[2, 3], I64), ones(&[2, 2], F32)), "no smaller");
    assert_says(ones(&[3], I8).scatter_(0, &index, 300), "does not fit i8");
    assert_says(x.masked_select(&index), "the mask must be bool");
    assert_says(x.masked_select(&ones(&[2], Bool)), "cannot broadcast [4, 3] with the mask [2]");
    assert_says(x.masked_scatter_(&ones(&[2, 4, 3], Bool), &ones(&[24], F32)), "cannot broadcast the mask");
    assert_says(
        x.masked_scatter_(&ones(&[3], Bool), &ones(&[11], F32)),
        "12 true elements, but the source has only 11",
    );
    if device() != Device::cpu() {
        let elsewhere = Tensor::ones([2], I64, &device()).unwrap();
        assert!(matches!(x.index_select(0, &elsewhere), Err(Error::DeviceMismatch { .. })));
    }
    assert_eq!(x.to_vec::<f32>().unwrap(), [1.0; 12]);
}

#[test]
fn empty_tensors_give_empty_results() -> Result<()> {
    for shape in [[0, 3], [3, 0]] {
        let mut x = ones(&shape, F32);
        let results = [x.softmax(0)?, x.log_softmax(1)?, x.layer_norm(None, None, 0.0)?, x.cumprod(1)?];
        let (values, indices) = x.sort(0, Order::Ascending)?;
        assert!(
            results.iter().chain([&values, &indices, &x.gather(1, &indices)?]).all(|result| result.shape() == shape)
        );
        assert_eq!((x.nonzero()?.shape(), x.masked_select(&x.gt(0)?)?.shape()), (&[0, 2][..], &[0][..]));
        x.scatter_add_(0, &indices, 1)?;
        x.masked_scatter_(&ones(&[], Bool), &values)?;
    }
    assert_eq!(ones(&[2, 3], F32).topk(0, 1, Order::Descending)?.1.shape(), [2, 0]);
    Ok(())
}

#[test]
fn a_tensor_with_no_axes_passes_as_a_vector_of_one() -> Result<()> {
    let mut x = ones(&[], I32) * 5;
    let zero = ones(&[], I64) - 1;
    let (values, indices) = x.sort(-1, Order::Descending)?;
    let results = [x.softmax(0)?, x.cumsum(0)?, values, indices, x.gather(0, &zero)?, x.index_select(0, &zero)?];
    assert!(results.iter().all(|result| result.ndim() == 0));
    assert_eq!(results.map(|result| result.item::<f64>().unwrap()), [1.0, 5.0, 5.0, 0.0, 5.0, 5.0]);
    assert_eq!(x.nonzero()?.shape(), [1, 0]);
    x.index_add_(0, &zero, 2)?;
    x.scatter_add_(0, &zero.expand([3])?, 1)?;
    assert_eq!(x.masked_select(&x.gt(0)?)?.to_vec::<i32>()?, [10]);
    Ok(())
}
