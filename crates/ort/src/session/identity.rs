//! `ort` clones and copies a tensor by running a model of one `Identity` node. That model is in ONNX Runtime's own
//! format, which cltensor does not read. It is always the same but for its dtype, so it is recognised whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use cltensor::{DType, Tensor};

use super::{Graph, Loaded, Outlet, Session};
use crate::dtype;
use crate::error::{Error, Result};
use crate::type_info::TensorType;

const LENGTH: usize = 1032;
/// The bytes that hold the dtypes of the input and the output.
const DTYPE_OFFSETS: [usize; 2] = [544, 604];
/// The FNV-1a hash of the other bytes.
const HASH: u64 = 0xc96f_79aa_216b_cd4e;

const INPUT: &str = "input";
const OUTPUT: &str = "output";

/// The dtype that the model copies, if these bytes are that model.
pub fn recognize(bytes: &[u8]) -> Option<DType> {
    if bytes.len() != LENGTH {
        return None;
    }
    let others = bytes.iter().enumerate().filter(|(offset, _)| !DTYPE_OFFSETS.contains(offset));
    if fnv1a(others.map(|(_, &byte)| byte)) != HASH {
        return None;
    }
    dtype::from_number(bytes[DTYPE_OFFSETS[0]].into())
}

fn fnv1a(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

pub fn session(dtype: DType) -> Result<Session> {
    let tensor_type = TensorType::new(dtype, &[])?;
    Ok(Session(Arc::new(Loaded {
        graph: Graph::Identity,
        inputs: vec![Outlet { name: INPUT.into(), tensor_type: tensor_type.clone() }],
        outputs: vec![Outlet { name: OUTPUT.into(), tensor_type }],
    })))
}

pub fn run(inputs: Vec<(String, Tensor)>) -> Result<BTreeMap<String, Tensor>> {
    match inputs.as_slice() {
        [(name, tensor)] if name == INPUT => Ok(BTreeMap::from([(OUTPUT.into(), tensor.clone())])),
        _ => Err(Error::invalid(format_args!("the model takes one input, {INPUT:?}"))),
    }
}
