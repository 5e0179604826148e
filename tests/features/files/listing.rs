//! `io::Safetensors` and `io::Npz`, which list a file and read one tensor of it.

use cltensor::io::{self, Entry};
use cltensor::{DType, Device, Result};

use super::Packing::{Deflated, Stored};
use super::{LITTLE_MEMORY, assert_fails, byte, file_of, npy, npz, safetensors};

fn row(entry: &Entry) -> (&str, &[usize], Option<DType>, &str) {
    assert_eq!(entry.problem().is_some(), entry.dtype().is_none());
    (entry.name(), entry.shape(), entry.dtype(), entry.stored_dtype())
}

#[test]
fn an_unsupported_tensor_is_listed_and_blocks_only_itself() -> Result<()> {
    let deep = format!("{:?}", [1; 17]);
    let tensors = [
        ("new", "F3_FUTURE", "[5]", 2),
        ("fine", "I8", "[2]", 2),
        ("complex", "C64", "[]", 8),
        ("deep", "U8", &deep, 1),
        ("small", "F8_E4M3", "[1]", 1),
    ];
    let file = file_of(&safetensors(&tensors, &Vec::from_iter(0..14)));
    let device = Device::cpu();
    let file = io::Safetensors::open(&file)?;
    let expected = [
        ("complex", &[][..], None, "C64"),
        ("deep", &[1; 17], None, "U8"),
        ("fine", &[2], Some(DType::I8), "I8"),
        ("new", &[5], None, "F3_FUTURE"),
        ("small", &[1], Some(DType::BF16), "F8_E4M3"),
    ];
    assert_eq!(Vec::from_iter(file.entries().map(row)), expected);
    assert_eq!((file.entry("fine").map(row), file.entry("absent").map(row)), (Some(expected[2]), None));
    assert_fails(file.tensor("complex", &device), "\"complex\": complex tensors");
    assert_fails(file.tensor("deep", &device), "has 17 axes");
    assert_fails(file.tensor("absent", &device), "\"absent\": no tensor has this name");
    assert_eq!(file.tensor("fine", &device)?.to_vec::<i8>()?, [2, 3]);
    Ok(())
}

#[test]
fn an_unsupported_or_damaged_member_is_listed_and_blocks_only_itself() -> Result<()> {
    let members = [
        ("labels.npy", &npy("'<U3'", "(2,)", &[0; 24])[..]),
        ("fine.npy", &npy("'>i2'", "(1, 2)", &[0, 1, 0, 2])),
        ("table.npy", &npy("[('a', '<f4')]", "(1,)", &[0; 4])),
        ("short.npy", &npy("'|u1'", "(9,)", &[0])),
        ("notes.txt", b"hi"),
    ];
    for method in [Stored, Deflated] {
        let file = file_of(&npz(method, &members));
        let device = Device::cpu();
        let file = io::Npz::open(&file)?;
        let expected = [
            ("fine", &[1, 2][..], Some(DType::I16), ">i2"),
            ("labels", &[2], None, "<U3"),
            ("notes.txt", &[], None, ""),
            ("short", &[], None, ""),
            ("table", &[1], None, "[('a', '<f4')]"),
        ];
        assert_eq!(Vec::from_iter(file.entries().map(row)), expected);
        assert_eq!(file.entry("notes.txt").and_then(Entry::problem), Some("it is not in the .npy format"));
        assert_fails(file.tensor("labels", &device), "\"labels\": string arrays");
        assert_fails(file.tensor("short", &device), "needs 9 bytes");
        assert_eq!(file.tensor("fine", &device)?.to_vec::<i16>()?, [1, 2]);
    }
    Ok(())
}

#[test]
fn opening_and_reading_one_tensor_leave_the_others_on_disk() {
    const SIZE: usize = 1 << 21;
    let data = vec![7; SIZE + 1];
    let device = Device::cpu();
    let flat = file_of(&safetensors(&[("large", "U8", &format!("[{SIZE}]"), SIZE), ("small", "U8", "[]", 1)], &data));
    let [large, small] = [npy("'|u1'", &format!("({SIZE},)"), &data[1..]), npy("'|u1'", "()", &[7])];
    let archive = file_of(&npz(Stored, &[("large.npy", &large), ("small.npy", &small)]));
    let memory = crate::allocator::measure(|| {
        let first = io::Safetensors::open(&flat).and_then(|file| file.tensor("small", &device)?.item::<u8>());
        let second = io::Npz::open(&archive).and_then(|file| file.tensor("small", &device)?.item::<u8>());
        assert_eq!((first.unwrap(), second.unwrap()), (7, 7));
    });
    assert!(memory.peak < LITTLE_MEMORY, "{} bytes", memory.peak);
}

#[test]
fn threads_share_an_open_file_which_outlives_its_name() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let device = &Device::cpu();
    let path = folder.path().join("file");
    let tensors = [0, 1, 2, 3].map(|value| (value.to_string(), byte(value)));
    let named = || tensors.iter().map(|(name, x)| (name, x));
    let flat = &io::write_safetensors(&path, named()).and_then(|()| io::Safetensors::open(&path))?;
    let archive = &io::write_npz(&path, named()).and_then(|()| io::Npz::open(&path))?;
    io::write_npy(&path, &byte(9))?;
    std::thread::scope(|scope| {
        for (value, (name, _)) in (0u8..).zip(&tensors) {
            scope.spawn(move || {
                for read in (0..200).flat_map(|_| [flat.tensor(name, device), archive.tensor(name, device)]) {
                    assert_eq!(read.unwrap().item::<u8>().unwrap(), value);
                }
            });
        }
    });
    Ok(())
}

#[test]
fn metadata_reads_back_and_its_order_does_not_matter() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let x = byte(1);
    let [path, copy] = ["file", "copy"].map(|name| folder.path().join(name));
    let metadata = [("著者", "\"},\\\n\0"), ("format", "pt"), ("", "")];
    io::Safetensors::write(&path, [("x", &x)], metadata)?;
    let file = io::Safetensors::open(&path)?;
    assert_eq!(*file.metadata(), metadata.map(|(key, value)| (key.into(), value.into())).into());
    io::Safetensors::write(&copy, [("x", &file.tensor("x", &Device::cpu())?)], file.metadata())?;
    assert_eq!(std::fs::read(&path).unwrap(), std::fs::read(&copy).unwrap());
    assert!(io::Safetensors::write(&path, [("x", &x)], [("k", "1"), ("k", "2")]).is_err());
    Ok(())
}
