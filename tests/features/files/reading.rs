//! What NumPy and PyTorch ordinarily write.

use cltensor::{DType, Result, bf16};

use super::Format::{Npy, Npz, Safetensors};
use super::Packing::{Deflated, Stored};
use super::{file_of, npy, npy_with_header, npz, safetensors};

#[test]
fn every_version_order_and_byte_order_of_npy_reads() -> Result<()> {
    for version in 1..=3 {
        for (descr, bytes) in [("<i2", i16::to_le_bytes as fn(i16) -> [u8; 2]), (">i2", i16::to_be_bytes)] {
            for (fortran, stored) in [("False", [1, 2, 3, 4, 5, -300]), ("True", [1, 4, 2, 5, 3, -300])] {
                let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': (2, 1, 3), }}   ");
                let x = &Npy.parse(&npy_with_header(version, &header, stored.map(bytes).as_flattened()))?["x"];
                assert_eq!((x.shape(), x.to_vec::<i16>()?), (&[2, 1, 3][..], vec![1, 2, 3, 4, 5, -300]), "{header}");
            }
        }
    }
    Ok(())
}

#[test]
fn npy_of_no_axes_no_elements_bf16_and_other_writers_reads() -> Result<()> {
    let read = |bytes: Vec<u8>| Npy.parse(&bytes).map(|tensors| tensors["x"].clone());
    let scalar = read(npy("'>f8'", "()", &1.5f64.to_be_bytes()))?;
    assert_eq!((scalar.ndim(), scalar.to_vec::<f64>()?), (0, vec![1.5]));
    let empty = read(npy("'<u4'", "(3, 0)", &[]))?;
    assert_eq!((empty.shape(), empty.dtype()), (&[3, 0][..], DType::U32));
    assert_eq!(read(npy("'|b1'", "(3,)", &[0, 1, 2]))?.to_vec::<bool>()?, [false, true, true]);
    for descr in ["'<V2'", "'|V2'"] {
        assert_eq!(read(npy(descr, "(1,)", &[0xC0, 0x3F]))?.to_vec::<bf16>()?, [bf16::from_f32(1.5)]);
    }
    assert_eq!(read(npy("'|u1'", "(1L, 2L)", &[7, 8]))?.shape(), [1, 2], "as Python 2 wrote it");
    let reordered = npy_with_header(1, r#"{"shape":(1,),"fortran_order":False,"descr":"i1"}"#, &[0xFF]);
    assert_eq!(read(reordered)?.to_vec::<i8>()?, [-1]);
    let appended = [npy("'|u1'", "(1,)", &[7]), npy("'|u1'", "(1,)", &[8])].concat();
    assert_eq!(read(appended)?.to_vec::<u8>()?, [7], "the first array, as numpy.load gives");
    Ok(())
}

#[test]
fn dtypes_read_in_the_other_spellings_that_numpy_takes() -> Result<()> {
    let spellings = [
        (DType::Bool, &["'?'", "'|?'", "'bool'", "'b1'"][..]),
        (DType::I8, &["'b'", "'int8'", "'byte'"]),
        (DType::U16, &["'<H'", "'uint16'", "'=u2'"]),
        (DType::U64, &["'u8'", "'Q'"]),
        (DType::F16, &["'e'", "'half'"]),
        (DType::F32, &["'float32'", "u'<f4'", "\"f\"", "'single'"]),
        (DType::F64, &["'<d'", "'float'", "'double'", "'float64'"]),
    ];
    for (dtype, spellings) in spellings {
        for descr in spellings {
            assert_eq!(Npy.parse(&npy(descr, "()", &[0; 8]))?["x"].dtype(), dtype, "{descr}");
        }
    }
    assert_eq!(Npy.parse(&npy("'>d'", "()", &1.5f64.to_be_bytes()))?["x"].item::<f64>()?, 1.5);
    let spaced = "{ u'descr' : u'|u1',\r\n u'fortran_order': False, 'note': 'it\\'s ({,', u'shape': ( 1 , 2 ) }";
    assert_eq!(Npy.parse(&npy_with_header(1, spaced, &[7, 8]))?["x"].shape(), [1, 2]);
    Ok(())
}

/// `.ci/files` compares all 256 values of each with `ml_dtypes`.
#[test]
fn floats_of_8_bits_widen_exactly() -> Result<()> {
    let bytes = [0x00, 0x01, 0x38, 0x7C, 0x7E, 0x7F, 0x80, 0xFC, 0xFF];
    let nan = f64::NAN;
    let inf = f64::INFINITY;
    let two_to = |power: i32| f64::from_bits(((1023 + power) as u64) << 52);
    let kinds = [
        ("F8_E4M3", [0.0, two_to(-9), 1.0, 384.0, 448.0, nan, -0.0, -384.0, nan]),
        ("F8_E5M2", [0.0, two_to(-16), 0.5, inf, nan, nan, -0.0, -inf, nan]),
        ("F8_E4M3FNUZ", [0.0, two_to(-10), 0.5, 192.0, 224.0, 240.0, nan, -192.0, -240.0]),
        ("F8_E5M2FNUZ", [0.0, two_to(-17), 0.25, 32768.0, 49152.0, 57344.0, nan, -32768.0, -57344.0]),
        ("F8_E8M0", [two_to(-127), two_to(-126), two_to(-71), 0.125, 0.5, 1.0, 2.0, two_to(125), nan]),
    ];
    for (kind, expected) in kinds {
        let x = &Safetensors.parse(&safetensors(&[("x", kind, "[3,3]", 9)], &bytes))?["x"];
        let found = Vec::from_iter(x.to_vec::<bf16>()?.into_iter().map(bf16::to_f64));
        assert_eq!((x.shape(), format!("{found:?}")), (&[3, 3][..], format!("{expected:?}")), "{kind}");
    }
    assert_eq!(Npy.parse(&npy("'<f1'", "()", &[0x3E]))?["x"].item::<bf16>()?.to_f32(), 1.5);
    Ok(())
}

#[test]
fn archives_read_compressed_or_not_with_names_in_any_script() -> Result<()> {
    let [one, two] = [1, 2].map(|value| npy("'|u1'", "(1,)", &[value]));
    for method in [Stored, Deflated] {
        let members = [("重み.npy", &one[..]), ("слой/", &[]), ("слой/0.npy", &two), ("__MACOSX/._x.npy", b"notes")];
        let tensors = Npz.parse(&npz(method, &members))?;
        assert_eq!(Vec::from_iter(tensors.keys()), ["слой/0", "重み"]);
        assert_eq!((tensors["重み"].item::<u8>()?, tensors["слой/0"].item::<u8>()?), (1, 2));
        assert!(Npz.parse(&npz(method, &[]))?.is_empty());
    }
    Ok(())
}

#[test]
fn safetensors_read_unaligned_with_names_in_any_script() -> Result<()> {
    let entries = [("وزن", "U8", "[]", 1), ("none", "F32", "[0,2]", 0), (r"\u91cd", "BF16", "[1]", 2)];
    let tensors = Safetensors.parse(&safetensors(&entries, &[7, 0xC0, 0x3F]))?;
    assert_eq!((tensors["وزن"].ndim(), tensors["وزن"].to_vec::<u8>()?), (0, vec![7]));
    assert_eq!(tensors["none"].shape(), [0, 2]);
    assert_eq!(tensors["重"].to_vec::<bf16>()?, [bf16::from_f32(1.5)]);
    Ok(())
}

#[test]
fn loading_holds_one_tensor_at_a_time_on_the_host() -> Result<()> {
    const SIZE: usize = 1 << 20;
    let names = ["a", "b", "c", "d", "e", "f"];
    let member = npy("'>u4'", &format!("({},)", SIZE / 4), &vec![1; SIZE]);
    let members = names.map(|name| (name, &member[..]));
    let shape = format!("[{SIZE}]");
    let files = [
        (Npz, npz(Stored, &members)),
        (Npz, npz(Deflated, &members)),
        (Safetensors, safetensors(&names.map(|name| (name, "U8", &shape[..], SIZE)), &vec![1; 6 * SIZE])),
    ];
    for (format, bytes) in files {
        let file = file_of(&bytes);
        for device in crate::common::devices() {
            let mut tensors = None;
            let memory = crate::allocator::measure(|| tensors = Some(format.read(file.path(), &device)));
            assert_eq!(tensors.unwrap()?.len(), 6);
            // What is still held afterwards is the tensors themselves, on the plain-Rust backend.
            let passing = memory.peak as i64 - memory.held;
            assert!(passing < 5 * SIZE as i64 / 2, "{format:?} on {device} held {passing} bytes");
        }
    }
    Ok(())
}
