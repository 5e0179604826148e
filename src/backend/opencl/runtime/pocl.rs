//! Keeps PoCL from compiling a program twice.
//!
//! To give a binary, PoCL compiles every kernel for any size of work-group. While it also has the program's LLVM
//! bitcode, it sets that code aside, and compiles again at the first launch with each size. A binary with no bitcode,
//! as builds of PoCL with no compiler use, runs as it is. It also loads without waiting for PoCL's lock on LLVM.
//!
//! Work-groups of one item gain little from knowing their size, so this is for the CPU style alone.

/// The entry for the bitcode. Its length follows, and then the bitcode.
const BITCODE_NAME: &[u8] = b"/program.bc";
const BITCODE_MAGIC: &[u8] = b"BC\xC0\xDE";
/// The folder of a kernel's code for any size.
const ANY_SIZE: &[u8] = b"/0-0-0/";

/// The same binary, with the bitcode under a name that PoCL does not look for. `None` for any other layout.
pub(super) fn without_bitcode(binary: &[u8]) -> Option<Vec<u8>> {
    let find = |part: &[u8]| binary.windows(part.len()).position(|window| window == part);
    let name = find(BITCODE_NAME).filter(|_| binary.starts_with(b"poclbin"))?;
    let name_end = name + BITCODE_NAME.len();
    // The header names the folder to unpack into, by a hash in the letters A to P, such as MO/MIOPP...DAC.
    let is_letter = |byte: &u8| (b'A'..=b'P').contains(byte);
    let is_hash = |text: &[u8]| text[2] == b'/' && text[3..40].iter().all(is_letter) && text[40] == 0;
    let hash = binary[..name].windows(41).position(is_hash)?;
    find(ANY_SIZE).filter(|_| binary.get(name_end + 4..).is_some_and(|rest| rest.starts_with(BITCODE_MAGIC)))?;

    let mut binary = binary.to_vec();
    binary[name_end - 1] = b'_';
    // The folder of that name holds the bitcode already. No hash has this letter.
    binary[hash + 39] = b'X';
    Some(binary)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_binary_with_bitcode_and_code_for_any_size_is_rewritten() {
        let binary = |parts: [&[u8]; 5]| parts.join(&b"\0\0\0\0"[..]);
        let hash = b"MO/MIOPPJNABOGPKPDDFLCBCNJGOCNCCMDONIDAC";
        let parts: [&[u8]; 5] = [b"poclbin", hash, b"/program.bc", b"BC\xC0\xDE", b"/map/0-0-0/map.so"];
        let moved = b"MO/MIOPPJNABOGPKPDDFLCBCNJGOCNCCMDONIDAX";
        assert_eq!(
            without_bitcode(&binary(parts)),
            Some(binary([parts[0], moved, b"/program.b_", parts[3], parts[4]]))
        );
        for place in 0..parts.len() {
            let mut other = parts;
            other[place] = b"something else";
            assert_eq!(without_bitcode(&binary(other)), None, "part {place}");
        }
    }
}
