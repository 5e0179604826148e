//! NumPy's complex arrays.

use cltensor::io::{self, Npz, NumpyArray};
use cltensor::{Complex, DType, Device};

use super::{file_of, npy, npy_with_header};

fn parts(z: &Complex) -> [Vec<f64>; 2] {
    [&z.re, &z.im].map(|part| part.to_dtype(DType::F64).unwrap().to_vec().unwrap())
}

#[test]
fn each_part_is_swapped_alone_and_fortran_order_is_turned() {
    let data = Vec::from_iter((1..=12).flat_map(|value| f64::from(value).to_be_bytes()));
    let file = file_of(&npy_with_header(1, "{'descr': '>c16', 'fortran_order': True, 'shape': (2, 3)}", &data));
    let z = io::read_npy_complex(file.path(), &Device::cpu()).unwrap();
    assert_eq!((z.shape(), z.dtype()), (&[2, 3][..], DType::F64));
    assert_eq!(parts(&z), [[1.0, 5.0, 9.0, 3.0, 7.0, 11.0], [2.0, 6.0, 10.0, 4.0, 8.0, 12.0]]);
    assert!(io::read_npy(file.path(), &Device::cpu()).unwrap_err().to_string().contains("use read_npy_complex"));

    io::write_npy_complex(file.path(), &z.select(0, 1).unwrap().to_dtype(DType::F16).unwrap()).unwrap();
    let written = std::fs::read(file.path()).unwrap();
    assert!(String::from_utf8_lossy(&written).contains("'descr': '<c8', 'fortran_order': False, 'shape': (3,)"));
    assert!(written.ends_with(&[3f32, 4.0, 7.0, 8.0, 11.0, 12.0].map(f32::to_le_bytes).concat()));
}

#[test]
fn an_archive_holds_both_kinds() {
    let file = file_of(&npy("'<c8'", "()", &[1f32, -2.0].map(f32::to_le_bytes).concat()));
    let device = Device::cpu();
    let z = io::read_npy_complex(file.path(), &device).unwrap();
    io::write_npz_complex(file.path(), [("z", NumpyArray::from(&z)), ("x", NumpyArray::from(&z.im))]).unwrap();
    let archive = Npz::open(file.path()).unwrap();
    let dtypes = Vec::from_iter(archive.entries().map(|entry| (entry.dtype(), entry.complex_dtype())));
    assert_eq!(dtypes, [(Some(DType::F32), None), (None, Some(DType::F32))]);
    assert_eq!(
        ["z", "x"].map(|name| parts(&archive.complex(name, &device).unwrap())),
        [[[1.0], [-2.0]], [[-2.0], [0.0]]]
    );
    assert!(archive.tensor("z", &device).unwrap_err().to_string().contains("Npz::complex"));
}

#[test]
fn a_file_that_lacks_half_its_parts_or_has_wider_ones_is_refused() {
    let cases = [("'<c8'", "(2,)", "cut off"), ("'<c16'", "(1000000000000,)", "cut off"), ("'<c32'", "(0,)", "astype")];
    for (descr, shape, words) in cases {
        let error = io::read_npy_complex(file_of(&npy(descr, shape, &[0; 8])).path(), &Device::cpu()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}
