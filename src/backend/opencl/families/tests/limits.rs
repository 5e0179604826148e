//! What needs a limit that no driver can be given from outside.

use crate::backend::opencl::KernelStyle;
use crate::{Device, Result, Tensor, s};

#[test]
fn positions_past_32_bits_work_with_arguments_in_a_buffer() -> Result<()> {
    for style in [KernelStyle::Gpu, KernelStyle::Cpu] {
        let Some(device) = Device::for_tests_with(style, |info| info.max_parameter_size = 64) else {
            println!("skipped: there is no OpenCL device");
            break;
        };
        let all = Tensor::positions(&[1 << 20, 1 << 20], &device);
        let far = all.slice(s![-3.., -37..])?;
        let expected = |row: i64| (0..37).map(move |column| (1 << 40) - ((2 - row) << 20) - 37 + column);
        assert_eq!(far.to_vec::<i64>()?, (0..3).flat_map(expected).collect::<Vec<_>>());
        assert_eq!(far.t().sum(..)?.item::<i64>()?, (0..3).flat_map(expected).sum::<i64>());
    }
    Ok(())
}
