//! Which primitive type of one format stands for which of the other, and how both store it.

use crate::delta::{FileForm, Primitive};
use crate::iceberg::types::PrimitiveType as T;

/// `None` for a type that this format version doesn't have.
pub fn iceberg_type(primitive: &Primitive, format_version: u8) -> Option<T> {
    Some(match *primitive {
        Primitive::Boolean => T::Boolean,
        Primitive::Byte | Primitive::Short | Primitive::Integer => T::Int,
        Primitive::Long => T::Long,
        Primitive::Float => T::Float,
        Primitive::Double => T::Double,
        Primitive::Decimal { precision, scale } => {
            T::Decimal { precision: precision.into(), scale: scale.into() }
        }
        Primitive::Date => T::Date,
        Primitive::Timestamp => T::Timestamptz,
        Primitive::TimestampNtz => T::Timestamp,
        Primitive::String => T::String,
        Primitive::Binary => T::Binary,
        Primitive::Variant if format_version >= 3 => T::Variant,
        Primitive::Variant | Primitive::Other(_) => return None,
    })
}

/// The type as which Delta readers can read its values, if there is one.
pub(super) fn delta_type(of_type: &T) -> Option<Primitive> {
    Some(match *of_type {
        T::Boolean => Primitive::Boolean,
        T::Int => Primitive::Integer,
        T::Long => Primitive::Long,
        T::Float => Primitive::Float,
        T::Double => Primitive::Double,
        T::Decimal { precision, scale } if precision > 0 && scale <= precision => {
            Primitive::Decimal { precision: precision.try_into().ok()?, scale: scale.try_into().ok()? }
        }
        T::Date => Primitive::Date,
        T::Timestamp => Primitive::TimestampNtz,
        T::Timestamptz => Primitive::Timestamp,
        T::String => Primitive::String,
        T::Uuid | T::Fixed(_) | T::Binary => Primitive::Binary,
        T::Decimal { .. } | T::Time | T::TimestampNs | T::TimestamptzNs => return None,
        T::Unknown | T::Variant | T::Geometry { .. } | T::Geography { .. } => return None,
    })
}

/// Whether a file stores a column of this type in a form that neither format gives it.
pub fn is_nonstandard(of_type: &T, stored: Option<FileForm>) -> bool {
    use FileForm::*;
    matches!(
        (of_type, stored),
        (T::Int | T::Long, Some(Unsigned))
            | (T::String, Some(Binary | FixedBinary))
            | (T::Binary, Some(Text | FixedBinary))
    )
}
