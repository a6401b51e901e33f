//! As much of Thrift's compact protocol as Parquet's footers and page headers use.
//!
//! The `parquet` crate reads a field that it knows by its id, whatever type the field declares. So a field
//! of another type is refused here: otherwise the two would read different things from the same bytes.

/// The type of a field.
#[derive(Clone, Copy)]
pub enum Form {
    Flag,
    Byte,
    /// An integer that fits in 32 bits.
    Number,
    Text,
    /// The types of the fields with ids 1, 2 and so on. Fields with higher ids are `Any`.
    Struct(&'static [Form]),
    Any,
}

/// The field id of a nested struct (0 for the outermost struct itself), and the id of a field in it.
pub type FieldId = (i64, i64);

const MAX_DEPTH: u8 = 8;

// The codes of types. A flag's code is also its value.
pub(crate) const TRUE: u8 = 1;
pub(crate) const FALSE: u8 = 2;
pub(crate) const I16: u8 = 4;
pub(crate) const I32: u8 = 5;
pub(crate) const I64: u8 = 6;
pub(crate) const BINARY: u8 = 8;
pub(crate) const LIST: u8 = 9;
pub(crate) const STRUCT: u8 = 12;

/// The bytes that haven't been read.
pub struct Reader<'b>(pub &'b [u8]);

impl<'b> Reader<'b> {
    pub fn take(&mut self, length: u64) -> Option<&'b [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let first = self.byte()?;
        if first < 0x80 {
            return Some(first.into());
        }
        let mut value = u64::from(first & 0x7f);
        for shift in (7..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub fn zigzag(&mut self) -> Option<i64> {
        self.varint().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// The id and the type code of the field that follows the one with the id `last`. The code 0 ends a struct.
    #[inline]
    pub fn field(&mut self, last: i64) -> Option<(i64, u8)> {
        let tag = self.byte()?;
        let id = match tag >> 4 {
            _ if tag == 0 => return Some((last, 0)),
            0 => self.zigzag()?,
            step => last + i64::from(step),
        };
        (id > last && id <= i64::from(i16::MAX) && tag & 0xf != 0).then_some((id, tag & 0xf))
    }

    pub(crate) fn binary(&mut self) -> Option<&'b [u8]> {
        let length = self.varint()?;
        self.take(length)
    }

    pub(crate) fn text(&mut self) -> Option<&'b str> {
        str::from_utf8(self.binary()?).ok()
    }

    /// Starts a list whose elements have the type `code`, and gives their count.
    pub(crate) fn list_of(&mut self, code: u8) -> Option<usize> {
        let (count, found) = self.list()?;
        (found == code || count == 0).then_some(count)
    }

    /// The count and the type code of a list's elements, each of which takes at least a byte.
    fn list(&mut self) -> Option<(usize, u8)> {
        let header = self.byte()?;
        let count = match header >> 4 {
            15 => usize::try_from(self.varint()?).ok()?,
            few => usize::from(few),
        };
        let code = header & 0xf;
        // Some writers give an empty list no type.
        let is_known = header == 0 || matches!(code, I16 | I32 | I64 | BINARY | STRUCT);
        (is_known && count <= self.0.len()).then_some((count, code))
    }

    /// Has `read` take each field of a struct, given its id and type code. Fails if a `required` id is missing.
    #[inline]
    pub(crate) fn fields(
        &mut self,
        required: &[i64],
        read: impl FnMut(&mut Self, i64, u8) -> Option<()>,
    ) -> Option<()> {
        self.fields_after(0, required, read)
    }

    /// As [`Self::fields`], for the rest of a struct whose field `last` has been read. `required` is in order.
    #[inline]
    pub(crate) fn fields_after(
        &mut self,
        mut last: i64,
        required: &[i64],
        mut read: impl FnMut(&mut Self, i64, u8) -> Option<()>,
    ) -> Option<()> {
        let mut found = 0;
        loop {
            let (id, code) = self.field(last)?;
            if code == 0 {
                return (found == required.len()).then_some(());
            }
            found += usize::from(required.get(found) == Some(&id));
            read(self, id, code)?;
            last = id;
        }
    }

    /// Passes over a value of a type that has a constant above.
    #[inline]
    pub(crate) fn skip(&mut self, code: u8) -> Option<()> {
        self.skip_at(code, 0)
    }

    #[inline]
    fn skip_at(&mut self, code: u8, depth: u8) -> Option<()> {
        match code {
            TRUE | FALSE => Some(()),
            I16 | I32 | I64 => self.varint().map(drop),
            BINARY => self.binary().map(drop),
            _ => self.skip_nested(code, depth + 1),
        }
    }

    fn skip_nested(&mut self, code: u8, depth: u8) -> Option<()> {
        match code {
            LIST if depth <= MAX_DEPTH => {
                let (count, code) = self.list()?;
                (0..count).try_for_each(|_| self.skip_at(code, depth))
            }
            STRUCT if depth <= MAX_DEPTH => self.fields(&[], |reader, _, code| reader.skip_at(code, depth)),
            _ => None,
        }
    }

    /// Calls `found` for each field of a struct and of the structs directly in it. It passes an integer's
    /// value, 0 or 1 for a flag, and the length of a text.
    pub fn read_struct(&mut self, fields: &[Form], found: &mut dyn FnMut(FieldId, i64)) -> Option<()> {
        self.read_nested(fields, 0, 0, found)
    }

    fn read_nested(
        &mut self,
        fields: &[Form],
        own_id: i64,
        depth: u8,
        found: &mut dyn FnMut(FieldId, i64),
    ) -> Option<()> {
        let mut last = 0;
        loop {
            let (id, code) = self.field(last)?;
            if code == 0 {
                return Some(());
            }
            last = id;
            let form = fields.get(usize::try_from(id - 1).ok()?).copied().unwrap_or(Form::Any);
            let number = match (code, form) {
                (1 | 2, Form::Flag | Form::Any) => i64::from(code == 1),
                (3, Form::Byte | Form::Any) => self.byte()?.into(),
                (4..=6, Form::Number) => i32::try_from(self.zigzag()?).ok()?.into(),
                (4..=6, Form::Any) => self.zigzag()?,
                (7, Form::Any) => self.take(8).map(|_| 0)?,
                (8, Form::Text | Form::Any) => {
                    let length = self.varint()?;
                    self.take(length)?.len().try_into().ok()?
                }
                (12, Form::Struct(_) | Form::Any) if depth < MAX_DEPTH => {
                    let inner = if let Form::Struct(inner) = form { inner } else { &[] };
                    self.read_nested(inner, id, depth + 1, found)?;
                    continue;
                }
                _ => return None,
            };
            if depth < 2 {
                found((own_id, id), number);
            }
        }
    }
}
