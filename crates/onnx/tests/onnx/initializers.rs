//! The forms in which a file stores a tensor.

use cltensor::{DType, Tensor};

use crate::proto::*;
use crate::support::*;

/// A model whose output is its initialiser `w`.
fn giving(element_type: i64) -> Message {
    graph_with(&[], [], &[port("w", element_type)])
}

fn stored(graph: Message) -> Tensor {
    load(model(graph)).unwrap().run::<&str>([]).unwrap().remove("w").unwrap()
}

fn as_f64(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().to_vec().unwrap()
}

#[test]
fn integers_and_halves_may_be_listed_packed_or_one_by_one() {
    // The element type, the field that lists it, its dtype, the numbers in the list and what they stand for.
    let lists = [
        (2, 5, DType::U8, [0, 255], [0.0, 255.0]),
        (3, 5, DType::I8, [-128, 127], [-128.0, 127.0]),
        (4, 5, DType::U16, [1, 65535], [1.0, 65535.0]),
        (5, 5, DType::I16, [-300, 300], [-300.0, 300.0]),
        (6, 5, DType::I32, [i32::MIN.into(), 5], [i32::MIN.into(), 5.0]),
        (7, 7, DType::I64, [i64::MIN, 1 << 40], [i64::MIN as f64, (1u64 << 40) as f64]),
        (9, 5, DType::Bool, [1, 0], [1.0, 0.0]),
        (10, 5, DType::F16, [0x3c00, 0xc100], [1.0, -2.5]),
        (12, 11, DType::U32, [u32::MAX.into(), 2], [u32::MAX.into(), 2.0]),
        (13, 11, DType::U64, [-1, 2], [u64::MAX as f64, 2.0]),
        (16, 5, DType::BF16, [0x3f80, 0xc020], [1.0, -2.5]),
    ];
    for (element_type, field, dtype, numbers, expected) in lists {
        let empty = tensor("w", element_type, &[2]);
        for listed in [empty.clone().packed(field, &numbers), empty.ints(field, &numbers)] {
            let found = stored(giving(element_type).initializer(listed));
            assert_eq!((found.dtype(), as_f64(&found)), (dtype, expected.to_vec()));
        }
    }
}

#[test]
fn floats_may_be_listed_packed_or_one_by_one() {
    let single = tensor("w", FLOAT, &[2]);
    let packed = single.clone().bytes(4, float_bytes(&[1.5, -2.0]));
    // Some writers leave an empty `raw_data` after the list.
    for listed in [single.float(4, 1.5).float(4, -2.0), packed.clone(), packed.bytes(9, "")] {
        assert_eq!(as_f64(&stored(giving(FLOAT).initializer(listed))), [1.5, -2.0]);
    }
    let double = tensor("w", DOUBLE, &[]);
    for listed in [double.clone().bytes(10, 0.1f64.to_le_bytes()), double.field(10, 1, &0.1f64.to_le_bytes())] {
        assert_eq!(as_f64(&stored(giving(DOUBLE).initializer(listed))), [0.1]);
    }
}

#[test]
fn a_list_of_the_wrong_length_or_type_is_refused() {
    let refused = |tensor, reason| assert_refused(model(giving(INT64).initializer(tensor)), &["\"w\"", reason]);
    refused(integers("w", &[2], &[1, 2, 3]), "needs 16 bytes, but the file has 24");
    refused(tensor("w", INT64, &[1]).bytes(4, float_bytes(&[1.0, 2.0])), "the file has 0");
    refused(tensor("w", INT64, &[1]).bytes(7, [1, 0x80]), "damaged");
}

#[test]
fn a_bool_is_any_byte_but_zero() {
    let found = stored(giving(BOOL).initializer(tensor("w", BOOL, &[3]).bytes(9, [0, 1, 255])));
    assert_eq!(as_f64(&found), [0.0, 1.0, 1.0]);
}

#[test]
fn a_large_tensor_is_read_in_pieces_and_never_held_twice() {
    // Four pieces of 16 MiB, and a short one.
    let count = (16 << 20) + 3;
    let period = float_bytes(&Vec::from_iter((0..1001).map(|index| index as f32)));
    let mut elements = period.repeat(count / 1001 + 1);
    elements.truncate(4 * count);
    let bytes = model(giving(FLOAT).initializer(tensor("w", FLOAT, &[1, count as i64]).bytes(9, &elements)));
    let model = within(120 * MIB, || load(&bytes)).unwrap();
    let found = &model.run::<&str>([]).unwrap()["w"];
    assert_eq!(found.shape(), [1, count]);
    assert!(found.to_bytes().unwrap() == elements);
}

fn sparse(dims: &[i64], indices: Message) -> Message {
    let sparse = Message::default().bytes(1, floats("w", &[2], &[5.0, 7.0])).bytes(2, indices).ints(3, dims);
    giving(FLOAT).bytes(15, sparse)
}

#[test]
fn a_sparse_tensor_has_positions_or_coordinates() {
    for indices in [integers("", &[2], &[1, 5]), integers("", &[2, 2], &[0, 1, 1, 2])] {
        let found = stored(sparse(&[2, 3], indices));
        assert_eq!((found.shape(), as_f64(&found)), (&[2, 3][..], vec![0.0, 5.0, 0.0, 0.0, 0.0, 7.0]));
    }
}

#[test]
fn a_sparse_tensor_that_is_absurd_or_misindexed_is_refused() {
    let refused = |dims: &[i64], indices, reason| assert_refused(model(sparse(dims, indices)), &["\"w\"", reason]);
    refused(&[1 << 40], integers("", &[2], &[0, 1]), "16 times as large");
    refused(&[2, 3], integers("", &[2], &[0, 6]), "[6] is outside [6]");
    refused(&[2, 3], integers("", &[2], &[-1, 0]), "[-1] is outside");
    refused(&[2, 3], integers("", &[2, 2], &[0, 0, 0, 4]), "[0, 4] is outside [2, 3]");
    refused(&[2, 3], integers("", &[3], &[0, 1, 2]), "i64 [3], for 2 values");
    refused(&[], integers("", &[2, 0], &[]), "i64 [2, 0]");
    refused(&[2, 3], floats("", &[2], &[0.0, 1.0]), "f32 [2]");
}

#[test]
fn an_initializer_may_be_listed_as_an_input_and_may_be_repeated() {
    let graph = graph("w x", [node("y = Add x w")], "y");
    let model = load(model(graph.initializer(floats("w", &[], &[1.0])).initializer(floats("w", &[], &[2.0])))).unwrap();
    assert_eq!(Vec::from_iter(model.inputs().iter().map(|port| port.name())), ["x"]);
    assert_eq!(apply(&model, &[1.0]), [3.0]);
}
