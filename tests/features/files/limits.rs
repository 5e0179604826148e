//! Headers past the limits in `docs/files.md` are refused at once, in little memory and in one short line.

use std::time::{Duration, Instant};

use cltensor::{Device, io};

use super::Format::{Npy, Npz, Safetensors};
use super::Packing::Stored;
use super::{assert_fails, assert_refused, byte, npy, npz, safetensors, safetensors_with_header};

#[test]
fn millions_of_axes_are_refused_in_little_memory() {
    let shape = format!("[{}1]", "1,".repeat(3_000_000));
    assert_refused(Safetensors, &safetensors(&[("a", "U8", &shape, 1)], &[0]), "\"shape\": it has more than 64");
    let nested = safetensors(&[("a", "U8", &"[".repeat(1_000_000), 1)], &[0]);
    assert_refused(Safetensors, &nested, "the header is malformed");
    let array = npy("'|u1'", &format!("({})", "1,".repeat(32_000)), &[0]);
    assert_refused(Npy, &array, "more than 64 axes");
    assert_refused(Npz, &npz(Stored, &[("a.npy", &array)]), "more than 64 axes");
}

#[test]
fn an_archive_of_end_records_is_refused_at_once() {
    let started = Instant::now();
    for count in [0, 1, 0xFF] {
        let record = [&b"PK\x05\x06\0\0\0\0"[..], &[count, 0, count, 0], &[0; 10]].concat();
        assert_refused(Npz, &record.repeat(200_000), "damaged");
    }
    // A search from every record would take an hour.
    assert!(started.elapsed() < Duration::from_secs(30));
}

#[test]
fn metadata_has_a_limit_in_both_directions() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let x = byte(1);
    let write = |keys: usize| io::Safetensors::write(&path, [("x", &x)], (0..keys).map(|key| (key.to_string(), "")));
    assert!(write(65_537).unwrap_err().to_string().ends_with("the limit is 65536"));
    write(65_536).unwrap();
    assert_eq!(io::Safetensors::open(&path).unwrap().metadata().len(), 65_536);
    let keys: String = (0..65_537).map(|key| format!(r#""{key}":"","#)).collect();
    let header = format!(r#"{{"__metadata__":{{{keys}"#);
    assert_fails(Safetensors.parse(&safetensors_with_header(&header, &[])), "more than 65536 keys");
}

#[test]
fn no_message_quotes_much_of_a_file_or_a_name() {
    let long = "\u{7F}x".repeat(15_000);
    let headers = [
        r#"{"@":"@"}"#,
        r#"{"@":{"dtype":"@","shape":[],"data_offsets":[0,0]}}"#,
        r#"{"@":{"shape":"@"}}"#,
        r#"{"@":{"shape":["@"]}}"#,
        r#"{"@":{"@":?}}"#,
        r#"{"__metadata__":{"@":1}}"#,
    ];
    for header in headers {
        assert_fails(Safetensors.parse(&safetensors_with_header(&header.replace('@', &long), &[])), "\"...");
    }
    for index in [r#"{"weight_map":{"@":"@"}}"#, r#"{"@":"@"}"#, "@"] {
        assert_fails(Safetensors.parse(index.replace('@', &"x".repeat(30_000)).as_bytes()), "\"...");
    }
    for descr in ["'@'", "[('@', '<f4')]", "@"] {
        let array = npy(&descr.replace('@', &long), "()", &[]);
        assert_fails(Npy.parse(&array), "\"...");
        assert_fails(Npz.parse(&npz(Stored, &[(&long, &array)])), "\"...");
    }

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let x = byte(1);
    assert!(Npz.write(&path, &[(&long, &x), (&long, &x)]).unwrap_err().to_string().len() < 300);
    Npz.write(&path, &[]).unwrap();
    assert_fails(io::Npz::open(&path).unwrap().tensor(&long, &Device::cpu()), "\"...: no tensor has this name");
}
