//! How many launches a solver takes on a GPU, where each costs microseconds.

use cltensor::{DType, Result};

use crate::common;
use crate::common::child::{Child, role};
use crate::numerics::device;
use crate::numerics::factors::check_eigh;
use crate::numerics::matrices::{Batch, Form, Kind, lower_half};

/// It counts, so it has a process of its own. PoCL reports a core for each of its threads.
#[test]
fn eigh_at_256_takes_at_most_300_launches_of_gpu_style_kernels() -> Result<()> {
    if role().is_some() {
        let batch = Batch::new(&[Kind::Random], Form::Symmetric, [256; 2], DType::F32);
        let a = batch.upload(lower_half)?;
        // The first call also checks and tunes kernels.
        check_eigh(batch)?;
        let before = device().stats().launches;
        a.eigh()?.1.eval()?;
        let launches = device().stats().launches - before;
        common::say(&format!("eigh at 256 took {launches} launches on {} cores", device().info().compute_units));
        assert!(launches <= 300);
    } else if common::devices().len() == 1 {
        common::skip("there is no OpenCL device");
    } else if !common::is_too_slow() {
        for cores in ["2", "132"] {
            let child = Child::this_test().keeping_no_programs().role("gpu").env("CLTENSOR_KERNELS", "gpu");
            child.env("POCL_MAX_PTHREAD_COUNT", cores).run();
        }
    }
    Ok(())
}
