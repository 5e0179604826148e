//! What is composed from other operations: the copies, `rope` and `from_expr`.

use super::checker::{Checker, Tolerance::Exact, sample};
use crate::{DType, Edge, Pairs, Tensor};

pub(super) fn all(checker: &mut Checker) {
    let side = checker.size(259, 19);
    checker.compare("f32", |device| {
        let x = sample(&[side, side + 2], DType::F32, 4, device)?;
        let angles = x.narrow(1, 3, 9)?;
        Ok(vec![
            ("cat".into(), Exact, Tensor::cat(&[&x, &x.narrow(1, 1, 5)?, &x], 1)?),
            ("stack".into(), Exact, Tensor::stack(&[&x, &x.flip(0)?], 1)?),
            ("cat of many rows".into(), Exact, Tensor::cat(&(&x * 2.0).narrow(0, 1, 18)?.chunk(18, 0)?, 0)?),
            ("repeat".into(), Exact, x.repeat([2, 1, 2])?),
            ("roll".into(), Exact, x.roll(-7, 1)?),
            ("pad".into(), Exact, x.pad(1, 3, 2, -1.5)?),
            ("reflected pad_with".into(), Exact, (&x * 2.0).pad_with(&[[1, 2], [3, -1]], Edge::Reflect)?),
            ("circular pad_with".into(), Exact, (&x + 1.0).pad_with(&[[2, 1], [0, 2]], Edge::Circular)?),
            ("rope".into(), Exact, x.narrow(1, 1, 18)?.rope(&angles, &angles.flip(0)?, Pairs::Neighbours)?),
            ("tril".into(), Exact, x.tril(1)?),
            ("triu".into(), Exact, x.triu(-2)?),
            ("clamp".into(), Exact, x.clamp(-0.5, 1)?),
            ("masked_fill".into(), Exact, x.masked_fill(&x.lt(0)?, 7)?),
            ("from_expr".into(), Exact, Tensor::from_expr("x > 0 ? x * (1 / 4) : floor(-x)", &[("x", &x)])?),
        ])
    });
    let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2], &checker.device);
    checker.expect("roll and pad", x.and_then(|x| x.roll(1, 1)?.pad(1, 1, 0, 9)), &[9, 2, 1, 9, 4, 3], Exact);
}
