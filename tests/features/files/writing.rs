//! What is written reads back, and a write that fails leaves the old file whole.

use std::fs;

use cltensor::{DType, Device, Error, Result, Tensor};

use super::Format::{Npy, Npz, Safetensors};
use super::{FORMATS, byte};

#[test]
fn every_dtype_and_view_reads_back() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let device = Device::cpu();
    let path = folder.path().join("名前");
    for &dtype in DType::ALL {
        let x = Tensor::arange(0, 6, 1, DType::U8, &device)?.to_dtype(dtype)?.reshape([2, 3])?;
        for x in [x.t().flip(0)?, x.select(0, 1)?.select(0, 2)?, x.narrow(1, 0, 0)?] {
            for format in FORMATS {
                format.write(&path, &[("重み", &byte(1)), ("x", &x)])?;
                let tensors = format.read(&path, &device)?;
                let y = &tensors["x"];
                assert_eq!((y.dtype(), y.shape(), y.to_bytes()?), (dtype, x.shape(), x.to_bytes()?), "{format:?}");
                assert!(format == Npy || tensors["重み"].item::<u8>()? == 1);
            }
        }
    }
    Ok(())
}

#[test]
fn every_name_reads_back_as_it_was_given() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let x = byte(1);
    let long = "n".repeat(65_531);
    let mut names = ["", "a", "a.npy", "a/", "/a", "../é", "é\\\"\n", "__MACOSX/._a", ".DS_Store", "!/data.pkl", &long];
    names.sort();
    for (format, first) in [(Npz, 0), (Npz, 1), (Safetensors, 0)] {
        let path = folder.path().join("file");
        format.write(&path, &names.map(|name| (name, &x))[first..])?;
        assert_eq!(Vec::from_iter(format.read(&path, &Device::cpu())?.into_keys()), names[first..]);
    }
    Ok(())
}

#[test]
fn elements_are_aligned_and_the_order_given_does_not_matter() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let wide = Tensor::full([], u64::MAX, DType::U64, &Device::cpu())?;
    let path = folder.path().join("file");
    for (format, alignment) in [(Npy, 64), (Npz, 1), (Safetensors, 8)] {
        format.write(&path, &[("a", &byte(1)), ("b", &byte(2)), ("c", &wide)])?;
        let bytes = fs::read(&path).unwrap();
        assert_eq!(bytes.windows(8).position(|word| word == [0xFF; 8]).unwrap() % alignment, 0);
        format.write(&path, &[("b", &byte(2)), ("a", &byte(1)), ("c", &wide)])?;
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
    Ok(())
}

#[test]
fn a_failed_write_leaves_the_old_file_whole_and_nothing_else() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let x = byte(1);
    fs::write(&path, "old").unwrap();
    // It fails only when its turn comes, after the file has been begun.
    let too_large = Tensor::zeros([1 << 56], DType::U8, &Device::cpu())?;
    for format in FORMATS {
        assert!(matches!(format.write(&path, &[("a", &x), ("b", &too_large)]), Err(Error::OutOfMemory { .. })));
        assert!(matches!(format.write(&folder.path().join("missing/file"), &[("a", &x)]), Err(Error::File { .. })));
        assert!(matches!(format.write(folder.path(), &[("a", &x)]), Err(Error::File { .. })));
    }
    let long = "x".repeat(1 << 16);
    for (format, name) in [(Npz, "a"), (Npz, "\0"), (Npz, &long), (Safetensors, "a"), (Safetensors, "__metadata__")] {
        assert!(matches!(format.write(&path, &[("a", &x), (name, &x)]), Err(Error::InvalidArgument { .. })));
    }
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    Ok(())
}

#[cfg(unix)]
#[test]
fn links_and_permissions_are_as_after_a_write_in_place() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [plain, path, link] = ["plain", "file", "link"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    Npy.write(&path, &[("x", &byte(1))])?;
    assert_eq!(mode(&path), mode(&plain));

    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();
    Npy.write(&link, &[("x", &byte(2))])?;
    assert_eq!((link.is_symlink(), mode(&path)), (true, 0o640));

    let [dangling, circular] = ["dangling", "circular"].map(|name| folder.path().join(name));
    symlink("new", &dangling).and_then(|()| symlink("circular", &circular)).unwrap();
    Npy.write(&dangling, &[("x", &byte(4))])?;
    assert!(dangling.is_symlink() && folder.path().join("new").is_file());
    assert!(Npy.write(&circular, &[("x", &byte(4))]).unwrap_err().to_string().ends_with("loop"));

    fs::set_permissions(&path, fs::Permissions::from_mode(0o440)).unwrap();
    assert!(Npy.write(&path, &[("x", &byte(3))]).unwrap_err().to_string().ends_with("it is read-only"));
    assert_eq!(Npy.read(&path, &Device::cpu())?["x"].item::<u8>()?, 2);
    Ok(())
}
