//! The hash of a file's location.

/// Takes the place of a location where millions are held. Hashes are stored, so this must never change.
pub fn path_hash(location: &str) -> u128 {
    murmur3::murmur3_x64_128(&mut location.as_bytes(), 0).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_hash_that_has_been_stored() {
        assert_eq!(path_hash("s3://b/t/f.parquet"), 0x6e83_d426_f74d_3459_aa96_0c45_0e33_a465);
    }
}
