//! Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
//! `kernels/common/philox.cl` has its twin.

#[inline(always)]
fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let left = 0xD251_1F53 * u64::from(counter[0]);
        let right = 0xCD9E_8D57 * u64::from(counter[2]);
        let mixed = [(right >> 32) as u32 ^ counter[1] ^ key[0], (left >> 32) as u32 ^ counter[3] ^ key[1]];
        counter = [mixed[0], right as u32, mixed[1], left as u32];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    counter
}

/// The block for the counter (position, stream) and the key `seed`, each given low half first. The block's first word
/// is the upper half of the first result.
#[inline(always)]
pub(crate) fn random_words(position: u64, stream: u64, seed: u64) -> [u64; 2] {
    let counter = [position as u32, (position >> 32) as u32, stream as u32, (stream >> 32) as u32];
    let block = philox(counter, [seed as u32, (seed >> 32) as u32]).map(u64::from);
    [block[0] << 32 | block[1], block[2] << 32 | block[3]]
}
