//! An archive gives all of its arrays or an error, whatever its directory and its end record say.

use cltensor::Result;

use super::Format::Npz;
use super::Packing::Stored;
use super::{assert_refused, npy, npz};

const END_RECORD: usize = 22;
/// A directory's record for a name of five letters.
const RECORD: usize = 46 + 5;

/// The arrays `a`, `b` and `c`, which hold 1, 2 and 3.
fn three() -> Vec<u8> {
    let [a, b, c] = [1, 2, 3].map(|value| npy("'|u1'", "()", &[value]));
    npz(Stored, &[("a.npy", &a), ("b.npy", &b), ("c.npy", &c)])
}

#[track_caller]
fn assert_whole(archive: &[u8]) {
    let tensors = Npz.parse(archive).unwrap();
    let found = Vec::from_iter(tensors.iter().map(|(name, x)| (&name[..], x.item::<u8>().unwrap())));
    assert_eq!(found, [("a", 1), ("b", 2), ("c", 3)]);
}

/// `three`, with an end record that declares `count` members and leaves out the first `skipped` records.
fn declaring(count: u64, skipped: usize, zip64: bool) -> Vec<u8> {
    let mut archive = three();
    archive.truncate(archive.len() - END_RECORD);
    let end = archive.len() as u64;
    let size = ((3 - skipped) * RECORD) as u64;
    let mut put = |values: &[(u64, usize)]| {
        values.iter().for_each(|&(value, width)| archive.extend(&value.to_le_bytes()[..width]));
    };
    let mut short = [count, size, end - size];
    if zip64 {
        put(&[(0x0606_4B50, 4), (44, 8), (45, 2), (45, 2), (0, 8), (count, 8), (count, 8), (size, 8), (end - size, 8)]);
        put(&[(0x0706_4B50, 4), (0, 4), (end, 8), (1, 4)]);
        short = [u64::MAX; 3];
    }
    put(&[(0x0605_4B50, 4), (0, 4), (short[0], 2), (short[0], 2), (short[1], 4), (short[2], 4), (0, 2)]);
    archive
}

fn replaced(mut bytes: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[at..][..new.len()].copy_from_slice(new);
    }
    bytes
}

#[test]
fn a_wrong_end_record_loses_no_array() {
    for zip64 in [false, true] {
        (0..=3).for_each(|count| assert_whole(&declaring(count, 0, zip64)));
        assert_refused(Npz, &declaring(4, 0, zip64), "it declares 4 members, and lists 3");
        for skipped in 1..=3 {
            assert_refused(Npz, &declaring(3 - skipped as u64, skipped, zip64), "arrays may be missing");
        }
    }
    assert_refused(Npz, &declaring(u64::MAX, 0, true), "and lists 3");
}

#[test]
fn a_repeated_name_is_refused() {
    assert_refused(Npz, &replaced(three(), b"c.npy", b"a.npy"), "\"a\": two members have this name");
}

#[test]
fn members_may_not_share_their_bytes() {
    let mut archive = three();
    let offset_of_last = archive.len() - END_RECORD - RECORD + 42;
    archive[offset_of_last..][..4].fill(0);
    assert_refused(Npz, &archive, "its members overlap");
}

#[test]
fn one_archive_is_not_taken_for_another_that_holds_it() -> Result<()> {
    assert_refused(Npz, &[three(), three()].concat(), "damaged");
    assert_refused(Npz, &[npz(Stored, &[("d.npy", &npy("'|u1'", "()", &[4]))]), three()].concat(), "may be missing");
    let inner = three();
    let outer = npz(Stored, &[("zip.npy", &npy("'|u1'", &format!("({},)", inner.len()), &inner))]);
    assert_eq!(Npz.parse(&outer)?["zip"].to_vec::<u8>()?, inner);
    assert_refused(Npz, &outer[..outer.len() - END_RECORD], "cut off");
    Ok(())
}

#[test]
fn archives_of_other_tools_read() -> Result<()> {
    let [a, b, c] = [1, 2, 3].map(|value| npy("'|u1'", "()", &[value]));
    assert_whole(&npz(Stored, &[("c.npy", &c), ("a.npy", &a), ("b", &b), (".DS_Store", b"notes")]));

    let mut commented = three();
    commented.truncate(commented.len() - 2);
    assert_whole(&[commented, vec![0xFF; 2 + 0xFFFF]].concat());
    assert!(Npz.parse(&replaced(three(), b"c.npy", b"\x82.npy"))?.contains_key("é"), "code page 437");
    Ok(())
}
