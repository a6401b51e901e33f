//! Names the metadata files of a transaction over several tables so that they show it. Once the database has gone
//! back to a backup, nothing else tells that one of them counts only together with the others.

use sandur_core::error::{Error, Result};
use sandur_storage::Location;
use uuid::fmt::Hyphenated;
use uuid::{Builder, Uuid, Version};

use super::Swap;
use crate::documents::Document;

/// One table's part in a transaction. It is the UUID in the file's name: one of version 8, which is left to
/// applications, with `index` and `count` in its last four bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TransactionPart {
    pub transaction: Uuid,
    pub index: u16,
    /// The tables that the transaction changes.
    pub count: u16,
}

impl TransactionPart {
    /// `None` for the file of any other commit.
    pub fn of(file: &Location) -> Option<Self> {
        let uuid = uuid_in(file).filter(|uuid| uuid.get_version() == Some(Version::Custom))?;
        let bits = uuid.as_u128();
        let transaction = Uuid::from_u128(bits & !u128::from(u32::MAX));
        Some(Self { transaction, index: (bits >> 16) as u16, count: bits as u16 })
    }

    fn uuid(self) -> Uuid {
        let position = (u128::from(self.index) << 16) | u128::from(self.count);
        let bits = (self.transaction.as_u128() & !u128::from(u32::MAX)) | position;
        Builder::from_custom_bytes(bits.to_be_bytes()).into_uuid()
    }
}

fn uuid_in(file: &Location) -> Option<Uuid> {
    let (_, after_number) = file.name().split_once('-')?;
    Uuid::try_parse(after_number.get(..Hyphenated::LENGTH)?).ok()
}

/// Renames the files that `swaps` are about to write, if there are several.
pub(crate) fn name_as_transaction(swaps: &mut [Swap]) -> Result<()> {
    let writes = |swap: &Swap| swap.version.as_ref().is_some_and(|version| version.file.is_some());
    let count = swaps.iter().filter(|swap| writes(swap)).count();
    let count = u16::try_from(count).map_err(Error::internal)?;
    if count < 2 {
        return Ok(());
    }
    let transaction = Uuid::new_v4();
    for (index, swap) in (0..count).zip(swaps.iter_mut().filter(|swap| writes(swap))) {
        let part = TransactionPart { transaction, index, count };
        rename(swap, part.uuid()).ok_or_else(|| Error::internal("A commit's file can't be renamed"))?;
    }
    Ok(())
}

fn rename(swap: &mut Swap, uuid: Uuid) -> Option<()> {
    let pointer = swap.after.pointer.as_mut()?;
    let version = swap.version.as_mut()?;
    let (file, _) = version.file.as_mut()?;
    pointer.location = pointer.location.replace(&uuid_in(file)?.to_string(), &uuid.to_string());
    *file = Location::parse(&pointer.location).ok()?;
    let metadata = version.document.parsed()?.clone();
    let json = version.document.json.clone();
    version.document = Document::stored(pointer, json, metadata.entry_type(), Some(metadata));
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part_in(uuid: Uuid) -> Option<TransactionPart> {
        let file = format!("s3://b/t/metadata/00007-{uuid}.gz.metadata.json");
        TransactionPart::of(&Location::parse(&file).unwrap())
    }

    #[test]
    fn a_name_gives_its_part_back_and_a_random_one_gives_none() {
        let transaction = Uuid::new_v4();
        let [first, last] = [0, 999]
            .map(|index| part_in(TransactionPart { transaction, index, count: 1000 }.uuid()).unwrap());
        assert_eq!((first.index, first.count), (0, 1000));
        assert_eq!(last, TransactionPart { index: 999, ..first });
        assert_eq!(part_in(transaction), None);
    }
}
