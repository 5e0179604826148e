//! An index whose bounds the host knows needs no check on the device, and a wrong index never passes for such a one.

use cltensor::{DType, Device, Error, INFER, Loss, Order, Result, Rng, Tensor, s};

use super::waits::waits;
use super::{evaluated, normal, on_each_device};
use crate::common::{self, random::Random};

fn integers(values: &[i64], device: &Device) -> Result<Tensor> {
    Tensor::from_slice(values, [values.len()], device)
}

/// The same values, of which the host knows nothing.
fn unknown(index: &Tensor) -> Result<Tensor> {
    evaluated(index.to_dtype(DType::F32)?.to_dtype(index.dtype())?)
}

fn arange(end: usize, device: &Device) -> Result<Tensor> {
    Tensor::arange(0, end, 1, DType::I64, device)
}

#[test]
fn an_index_with_known_bounds_costs_one_launch_and_no_wait() -> Result<()> {
    let device = &common::own(&Device::cpu());
    let table = normal(&[10, 4], 1, device)?;
    let scores = normal(&[3, 10], 2, device)?;
    let host = integers(&[3, 9, 0], device)?;
    let wide = integers(&[70, 99, 0], device)?;
    let ignored = integers(&[-100, 9, 0], device)?;
    let from_end = integers(&[-10, 9, -1], device)?;
    let anything = unknown(&wide)?;
    let checked = unknown(&host)?;
    checked.embedding(&table).map(drop)?;
    let checked_part = unknown(&integers(&[1, 2, 500], device)?)?;
    checked_part.narrow(0, 0, 2)?.embedding(&table).map(drop)?;
    let mut assigned = Tensor::zeros([5], DType::I64, device)?;
    assigned.assign(s![1..4], &host)?;
    assigned.index_copy_(0, &integers(&[4], device)?, 7)?;
    let mut rng = Rng::new(1);

    let indices = [
        host.clone(),
        host.to_dtype(DType::U16)?.flip(0)?,
        Tensor::from_bytes(&[9, 0, 0, 0], [1], DType::I32, device)?,
        Tensor::from_slice(&[1, 500, 2, 600], [2, 2], device)?.select(1, 0)?,
        arange(10, device)?,
        scores.argmax(-1)?,
        scores.argmin(-1)?,
        scores.sort(-1, Order::Ascending)?.1.flatten(),
        scores.topk(2, -1, Order::Descending)?.1.flatten(),
        host.sort(0, Order::Descending)?.0,
        host.max(..)?,
        Tensor::cat(&[&host, &arange(4, device)?], 0)?,
        host.repeat([2])?.pad(0, 1, 1, 5)?,
        host.index_select(0, &integers(&[1, 1], device)?)?,
        wide.floor_divide(10)?,
        wide.bitwise_right_shift(4)?,
        &anything % 10,
        anything.try_bitand(7)?,
        anything.clamp(0, 9)?,
        arange(3, device)? * 2 + 5,
        host.gt(3)?.where_cond(&host, 1)?,
        ignored.masked_fill(&ignored.eq(-100)?, 0)?,
        from_end.lt(0)?.where_cond(&from_end + 10, &from_end)?,
        (scores.select(0, 0)?.gt(0)?.cumsum(0)? - 1).clamp(0, 100)?,
        rng.randint([4], 0..10, device)?,
        rng.permutation(10, device)?,
        rng.multinomial(&scores.select(0, 0)?.abs(), 2, true)?,
        checked,
        checked_part.narrow(0, 0, 2)?,
        assigned,
    ];
    for (number, index) in indices.iter().enumerate() {
        index.eval()?;
        let before = device.stats();
        table.index_select(0, index).map(drop)?;
        index.embedding(&table).map(drop)?;
        let after = device.stats();
        assert_eq!((after.launches - before.launches, after.waits - before.waits), (2, 0), "index {number}");
    }
    assert_eq!(waits(device, || arange(100, device)?.narrow(0, 2, 8)?.embedding(&table))?, 0);
    assert_eq!(waits(device, || unknown(&host)?.embedding(&table))?, 1);
    Ok(())
}

#[test]
fn gathers_scatters_and_losses_do_not_wait_for_labels_from_the_host() {
    on_each_device(|device| {
        let scores = normal(&[3, 10], 1, device)?;
        let labels = integers(&[3, 9, 0], device)?;
        let column = labels.unsqueeze(1)?;
        let work = || {
            scores.gather(1, &column).map(drop)?;
            scores.take_along_dim(&(&column - 5), 1).map(drop)?;
            scores.clone().scatter_(1, &column, 1.0)?;
            scores.clone().index_add_(1, &labels, 1.0)?;
            labels.one_hot(10).map(drop)?;
            scores.nll_loss(&labels, Loss::default()).map(drop)?;
            scores.cross_entropy(&integers(&[-100, 9, 0], device)?, Loss::default()).map(drop)?;
            scores.cross_entropy(&integers(&[2, 255, 0], device)?, Loss::default().ignore_index(255))
        };
        assert_eq!(waits(device, work)?, 0);

        let labels = unknown(&integers(&[-100, 9, 0], device)?)?;
        let loss = || scores.cross_entropy(&labels, Loss::default());
        assert_eq!([waits(device, loss)?, waits(device, loss)?], [1, 0]);
        assert!(matches!(scores.index_select(1, &labels), Err(Error::Index { .. })));
        for wrong in [[-100, -99, 0], [-100, 10, 0]] {
            let loss = scores.cross_entropy(&integers(&wrong, device)?, Loss::default());
            assert!(loss.unwrap_err().to_string().contains(&format!("the label {} is out of range", wrong[1])));
        }
        Ok(())
    });
}

#[test]
fn a_beam_search_waits_only_to_read_its_result() {
    const BATCH: usize = 2;
    const BEAMS: usize = 4;
    const VOCABULARY: usize = 50;
    const STEPS: usize = 32;
    on_each_device(|device| {
        let embeddings = normal(&[VOCABULARY, 8], 1, device)?;
        let search = || {
            let first_beams = (arange(BATCH, device)? * BEAMS).unsqueeze(1)?;
            let mut tokens = integers(&[1; BATCH * BEAMS], device)?.unsqueeze(1)?;
            let mut state = Tensor::zeros([BATCH * BEAMS, 8], DType::F32, device)?;
            let mut scores = Tensor::zeros([BATCH * BEAMS, 1], DType::F32, device)?;
            for _ in 0..STEPS {
                state = (state + tokens.select(1, -1)?.embedding(&embeddings)?).tanh();
                let candidates = state.linear(&embeddings, None)?.log_softmax(-1)? + scores;
                let (best, index) = candidates.reshape([BATCH, INFER])?.topk(BEAMS, -1, Order::Descending)?;
                let beams = (index.floor_divide(VOCABULARY)? + &first_beams).flatten();
                let next = (index % VOCABULARY).reshape([INFER, 1])?;
                tokens = Tensor::cat(&[tokens.index_select(0, &beams)?, next], 1)?;
                state = state.index_select(0, &beams)?;
                scores = best.reshape([INFER, 1])?;
            }
            tokens.to_vec::<i64>()
        };
        device.synchronize()?;
        assert_eq!(waits(device, search)?, 1);
        Ok(())
    });
}

/// Fails if an index passes for an axis that is too short for it.
#[track_caller]
fn assert_bounds_hold(index: &Tensor, history: &str) -> Result<()> {
    let values = index.to_dtype(DType::F64)?.to_vec::<f64>()?;
    let table = |rows: f64| Tensor::zeros([1], DType::U8, index.device())?.expand([rows as usize]);
    let largest = values.iter().copied().fold(0.0, f64::max);
    let rows = if values.iter().any(|&value| value < 0.0) { 1e15 } else { largest.min(1e15) };
    // What a check finds is remembered. So it runs on a copy, and the caller goes on with inferred bounds.
    let outcome = table(rows)?.index_select(0, &(index + 0));
    assert!(matches!(outcome, Err(Error::Index { .. })), "{values:?} passed for {rows} rows after{history}");
    Ok(())
}

#[test]
fn no_sequence_of_operations_and_writes_lets_a_wrong_index_pass() -> Result<()> {
    let device = &Device::cpu();
    let dtypes = [DType::U8, DType::I8, DType::I16, DType::U32, DType::I32, DType::U64, DType::I64];
    for seed in 0..400 {
        let mut random = Random(seed);
        let dtype = dtypes[random.below(dtypes.len())];
        let spread = [4, 12, 300, 1 << 31][random.below(4)];
        let lowest = [0, 0, 1, -100][random.below(4)];
        let mut upload = || integers(&[(); 4].map(|()| lowest + random.below(spread) as i64), device)?.to_dtype(dtype);
        let mut held = [upload()?, upload()?];
        let mut history = format!(" seed {seed}:");
        for _ in 0..8 {
            let [mut x, y] = held;
            let number = random.below(9) as i64;
            let choice = random.below(28);
            history += &format!(" {choice}");
            x = match choice {
                0 => x + &y,
                1 => x - &y,
                2 => x * &y,
                3 => x.floor_divide(&y)?,
                4 => x % &y,
                5 => x.fmod(number)?,
                6 => x.minimum(&y)?,
                7 => x.maximum(number)?,
                8 => x & &y,
                9 => x ^ &y,
                10 => x.bitwise_left_shift(&y)?,
                11 => x.bitwise_right_shift(number)?,
                12 => (-x).abs(),
                13 => x.to_dtype(dtypes[random.below(dtypes.len())])?.to_dtype(dtype)?,
                14 => x.lt(number)?.where_cond(&x + 100, &x)?,
                15 => x.ge(number)?.where_cond(x.flip(0)?, &x - 1)?,
                16 => x.masked_fill(&x.ne(number)?, &y)?,
                17 => x.le(number)?.flip(0)?.where_cond(&x, 1)?,
                18 => x.cumsum(0)?.to_dtype(dtype)?,
                19 => x.sum(..)?.expand([4])?.to_dtype(dtype)?,
                20 => Tensor::cat(&[x.narrow(0, 1, 2)?, y.narrow(0, 0, 2)?], 0)?,
                21 => x.narrow(0, 2, 2)?.pad(0, 1, 1, number)?,
                22 => x.assign(s![1..3], y.narrow(0, 0, 2)?).map(|()| x)?,
                23 => x.assign(s![..], &y).map(|()| x)?,
                24 => x.index_copy_(0, &integers(&[3], device)?, 120).map(|()| x)?,
                25 => x.index_add_(0, &integers(&[0, 0, 1, 0], device)?, &y).map(|()| x)?,
                26 => x.argmax(0)?.to_dtype(dtype)? + x.sort(0, Order::Ascending)?.0,
                _ => evaluated(x - number)?,
            };
            assert_bounds_hold(&x.narrow(0, random.below(3), 2)?, &history)?;
            assert_bounds_hold(&x, &history)?;
            held = if random.below(3) == 0 { [y, x] } else { [x, y] };
        }
    }
    Ok(())
}

#[test]
fn padding_and_long_uploads_keep_their_bounds() -> Result<()> {
    let device = &Device::cpu();
    // So much padding is filled first, and the tensor is then written into it.
    assert_bounds_hold(&integers(&[7], device)?.pad(0, 1 << 16, 0, 0)?, " padding")?;
    for (position, wrong) in [(0, -1), (4000, -99), (9999, 10)] {
        let mut labels: Vec<i64> =
            (0..10_000).map(|position| if position % 7 == 0 { -100 } else { position % 10 }).collect();
        labels[position] = wrong;
        let scores = Tensor::zeros([10_000, 10], DType::F32, device)?;
        assert!(matches!(scores.nll_loss(&integers(&labels, device)?, Loss::default()), Err(Error::Index { .. })));
    }
    Ok(())
}
