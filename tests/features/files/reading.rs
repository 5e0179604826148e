//! What NumPy and PyTorch ordinarily write.

use cltensor::{DType, Result, bf16};
use zip::CompressionMethod::{Deflated, Stored};

use super::Format::{Npy, Npz, Safetensors};
use super::{npy, npy_with_header, npz, safetensors};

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
    let (names, member) = (["a", "b", "c", "d", "e", "f"], npy("'>u4'", &format!("({},)", SIZE / 4), &vec![1; SIZE]));
    let (members, shape) = (names.map(|name| (name, &member[..])), format!("[{SIZE}]"));
    let files = [
        (Npz, npz(Stored, &members)),
        (Npz, npz(Deflated, &members)),
        (Safetensors, safetensors(&names.map(|name| (name, "U8", &shape[..], SIZE)), &vec![1; 6 * SIZE])),
    ];
    for (format, bytes) in files {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        std::io::Write::write_all(&mut file, &bytes).unwrap();
        for device in crate::common::devices() {
            let mut tensors = None;
            let memory = allocation_counter::measure(|| tensors = Some(format.read(file.path(), &device)));
            assert_eq!(tensors.unwrap()?.len(), 6);
            // What is still held afterwards is the tensors themselves, on the plain-Rust backend.
            let passing = memory.bytes_max as i64 - memory.bytes_current;
            assert!(passing < 5 * SIZE as i64 / 2, "{format:?} on {device} held {passing} bytes");
        }
    }
    Ok(())
}
