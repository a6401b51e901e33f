//! The value of `sandur recover --add`.

use sandur_catalog::recovery::Addition;
use sandur_core::error::Result;
use sandur_core::fuzz::text;

pub(crate) fn run(input: &[u8]) -> Result<()> {
    let addition: Addition = text(input)?.parse()?;
    let printed = addition.to_string();
    assert!(printed.parse::<Addition>().unwrap() == addition, "{printed}");
    Ok(())
}
