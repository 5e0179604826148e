//! Files that are unsupported, cut off or wrong about their own size.

use cltensor::{Device, Error};

use super::Format::{self, Npy, Npz, Safetensors};
use super::Packing::{Deflated, Stored};
use super::{FORMATS, LITTLE_MEMORY, assert_refused, npy, npy_with_header, npz, safetensors, safetensors_with_header};
use crate::common::random::Random;

const LARGE: usize = 1 << 21;

fn small_files() -> [(Format, Vec<u8>); 4] {
    let member = npy("'<i2'", "(2, 2)", &[1; 8]);
    let archive = |method| (Npz, npz(method, &[("a.npy", &member), ("b.npy", &member)]));
    let tensors = safetensors(&[("a", "I16", "[2,2]", 8), ("b", "U8", "[1]", 1)], &[1; 9]);
    [archive(Stored), archive(Deflated), (Safetensors, tensors), (Npy, member.clone())]
}

/// An archive of one member, with a size changed in its directory: the packed one is at 20, the full one at 24.
fn with_size(mut archive: Vec<u8>, field: usize, size: usize) -> Vec<u8> {
    let entry = archive.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    archive[entry + field..][..4].copy_from_slice(&(size as u32).to_le_bytes());
    archive
}

#[test]
fn unsupported_arrays_are_refused_by_name() {
    let kinds = [
        ("'|O'", "object arrays"),
        ("'<U3'", "string arrays"),
        ("'|S3'", "string arrays"),
        ("'<c8'", "complex arrays"),
        ("'<M8[ns]'", "datetime arrays"),
        ("[('a', '<f4'), ('b', '<i2', (2,))]", "structured arrays"),
        ("'<V1'", "untyped arrays"),
        ("'<f16'", "these arrays (\"<f16\")"),
    ];
    let large = npy("'|u1'", &format!("({LARGE},)"), &vec![0; LARGE]);
    for (descr, kind) in kinds {
        let odd = npy(descr, "(1,)", &[0; 16]);
        assert_refused(Npy, &odd, kind);
        assert_refused(Npz, &npz(Stored, &[("large.npy", &large), ("odd.npy", &odd)]), &format!("\"odd\": {kind}"));
    }
    for (dtype, shape, kind) in [("C64", "[1]", "complex tensors (C64)"), ("F4", "[16]", "these tensors (\"F4\")")] {
        let entries = [("large", "U8", &format!("[{LARGE}]")[..], LARGE), ("odd", dtype, shape, 8)];
        assert_refused(Safetensors, &safetensors(&entries, &vec![0; LARGE + 8]), &format!("\"odd\": {kind}"));
    }
}

#[test]
fn a_file_cut_off_anywhere_is_refused() {
    for (format, bytes) in small_files() {
        format.parse(&bytes).unwrap();
        assert_refused(format, &[], "it is empty");
        (1..bytes.len()).for_each(|length| assert_refused(format, &bytes[..length], "cut off"));
    }
}

#[test]
fn a_claim_of_more_than_the_file_holds_is_refused_before_allocating() {
    let short = npy("'|u1'", &format!("({LARGE},)"), &vec![0; LARGE - 1]);
    assert_refused(Npy, &short, "the shape [2097152] of u8 needs 2097152 bytes, but 2097151 are left");
    assert_refused(Npy, &npy("'<f8'", "(4294967296, 4294967296)", &[]), "is too large");
    assert_refused(Npy, b"\x93NUMPY\x02\x00\xFF\xFF\xFF\x7F{", "the header needs 2147483647 bytes");
    assert_refused(Npy, &npy_with_header(2, &" ".repeat(LARGE), &[]), "the limit is 65535");

    let hollow = npy("'|u1'", "(1000000000,)", &[]);
    for method in [Stored, Deflated] {
        assert_refused(Npz, &npz(method, &[("x.npy", &short)]), "needs 2097152 bytes");
        let inflated = with_size(npz(method, &[("x.npy", &hollow)]), 24, hollow.len() + 1_000_000_000);
        assert_refused(Npz, &inflated, "in the archive can hold");
        assert_refused(Npz, &with_size(inflated, 20, hollow.len() + 1_000_000_000), "the member needs");
    }

    let shape = format!("[{LARGE}]");
    let entries = [("a", "U8", &shape[..], LARGE), ("b", "U8", &shape, LARGE)];
    assert_refused(Safetensors, &safetensors(&entries, &vec![0; LARGE]), "the data needs 4194304 bytes");
    assert_refused(Safetensors, &safetensors(&[("a", "U8", &shape, 1)], &[0]), "the header is malformed");
    assert_refused(Safetensors, &[&99_000_000u64.to_le_bytes()[..], b"{}"].concat(), "the header needs 99000000");
}

#[test]
fn compressed_data_is_not_inflated_past_its_declared_size() {
    let declared = npy("'|u1'", "(4,)", &[0; 4]).len();
    let archive = npz(Deflated, &[("x.npy", &npy("'|u1'", "(4,)", &vec![0; 8 * LARGE]))]);
    assert_refused(Npz, &archive, "more data than its header declares");
    assert_refused(Npz, &with_size(archive, 24, declared), "more data than its header declares");
}

#[test]
fn damage_is_named() {
    let member = npy("'|u1'", "(4,)", b"data");
    let mut archive = npz(Stored, &[("x.npy", &member)]);
    let data = archive.windows(4).position(|bytes| bytes == b"data").unwrap();
    archive[data] ^= 1;
    assert_refused(Npz, &archive, "\"x\": Invalid checksum");
    assert_refused(Npz, &npz(Stored, &[("x.npy", &member), ("x", &member)]), "two members have this name");
    assert_refused(Npy, &npy_with_header(4, "{}", &[]), "its version is 4.0");
    assert_refused(Npy, &npy("'|u1'", &format!("({})", "1,".repeat(17)), &[0]), "has 17 axes");
    for shape in ["(-1,)", "(1.5,)", "3", "(3)", "(,)", "(1,,3)", "[3]", "(99999999999999999999,)", &"(".repeat(5000)] {
        assert_refused(Npy, &npy("'|u1'", shape, &[0; 3]), "the header is malformed");
    }
    assert_refused(Safetensors, &safetensors(&[("a", "U8", "[1]", 1)], &[0; 2]), "but 2 follow the header");
}

#[test]
fn another_kind_of_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for format in FORMATS {
        for (actual, bytes) in small_files().into_iter().filter(|(actual, _)| *actual != format) {
            assert_refused(format, &bytes, &format!("; use read_{actual:?}").to_lowercase());
        }
        let starts: [(&[u8], _); 12] = [
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
            (b"GGUF\x03\0\0\0\x02\0\0\0\0\0\0\0", "a GGUF file"),
            (b"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.", "torch.save"),
            (b"\x80\x04\x95\x20\0\0\0\0\0\0\0}", "a Python pickle"),
            (b"\x89HDF\r\n\x1A\n\0\0", "an HDF5 file"),
            (b"MATLAB 5.0 MAT-file", "a MATLAB file"),
            (b"\x08\x09\x12\x07pytorch", "an ONNX model"),
            (b"\n<!DOCTYPE html>\n<html>", "an HTML or XML page"),
            (b"Entry not found", "text, not tensors: \"Entry not found\""),
            (br#"{"error": "Access is restricted"}"#, "Access is restricted"),
            (b"\x1F\x8B\x08\0\0\0\0\0\0\x03", "gzip"),
            (&[0; 4096], "unfinished"),
        ];
        starts.into_iter().for_each(|(start, name)| assert_refused(format, start, name));
        assert_refused(format, &npz(Stored, &[("model/data.pkl", b"\x80\x02")]), "torch.save");
        assert_refused(format, b"1.0, 2.0, 3.0\n", " not ");
        let message = |path: &std::path::Path| format.read(path, &Device::cpu()).unwrap_err().to_string();
        assert!(message(folder.path()).ends_with("it is not a regular file"));
        assert!(message(&folder.path().join("missing")).contains("missing: "));
    }
}

#[test]
fn a_header_that_could_mean_two_things_is_refused() {
    let tensor = |start| format!(r#"{{"dtype":"U8","shape":[1],"data_offsets":[{start},{}]}}"#, start + 1);
    let [first, second, third] = [0, 1, 2].map(tensor);
    let headers = [
        (format!(r#"{{"a":{first},"a":{second}}}"#), 2, "\"a\": two members have this name"),
        (format!(r#"{{"a":{first},"\u0061":{second}}}"#), 2, "\"a\": two members have this name"),
        (format!(r#"{{"a":{first},"a":{first}}}"#), 1, "starts at 0, and should at 1"),
        (format!(r#"{{"a":{first},"b":{third}}}"#), 3, "starts at 2, and should at 1"),
        (format!(r#"{{"a":{{"dtype":"I8",{}}}"#, &first[1..]), 1, "\"dtype\": the key is repeated"),
        (r#"{"__metadata__":{"k":"1","k":"2"}}"#.into(), 0, "\"k\": the key is repeated"),
        (r#"{"__metadata__":{},"__metadata__":{}}"#.into(), 0, "the key is repeated"),
        ("{}{}".into(), 0, "trailing characters"),
    ];
    for (header, data, expected) in headers {
        assert_refused(Safetensors, &safetensors_with_header(&header, &vec![0; data]), expected);
    }
    assert_refused(Npy, &npy("'|u1', 'descr': '|i1'", "(1,)", &[0]), "the header is malformed");
}

#[test]
fn changed_bytes_cause_no_panic_no_large_allocation_and_no_missing_tensor() {
    let files = small_files();
    let mut random = Random(3);
    for _ in 0..3000 {
        let (format, mut bytes) = random.pick(&files);
        for _ in 0..=random.below(3) {
            let at = random.below(bytes.len());
            bytes[at] = if random.one_in(2) { random.bits() as u8 } else { b'0' + random.below(10) as u8 };
        }
        let (result, memory) = format.measure(&bytes);
        let count = result.map(|tensors| (format, tensors.len()));
        assert!(matches!(count, Ok((Npy, 1) | (_, 2)) | Err(Error::File { .. })), "{count:?} from {bytes:?}");
        assert!(memory < LITTLE_MEMORY, "{memory} bytes for {bytes:?}");
    }
}
