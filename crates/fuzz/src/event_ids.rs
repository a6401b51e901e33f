//! An event's id, as a reader sends it in `after`.

use sandur_core::error::Result;
use sandur_core::fuzz::text;
use sandur_state::events::EventId;

pub(crate) fn run(input: &[u8]) -> Result<()> {
    let id: EventId = text(input)?.parse()?;
    assert_eq!(id.to_string().parse::<EventId>().unwrap(), id);
    assert!(!id.is_before(&"0".parse::<EventId>().unwrap()));
    Ok(())
}
