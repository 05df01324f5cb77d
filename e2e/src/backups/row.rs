//! Rows, and values as rows store them.

#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Null,
    Bytes(Vec<u8>),
    /// At a value outside the row.
    Pointer(Vec<u8>),
}

pub fn int(value: i32) -> Stored {
    Stored::Bytes(value.to_le_bytes().into())
}

pub fn bytes(value: impl Into<Vec<u8>>) -> Stored {
    Stored::Bytes(value.into())
}

pub fn nvarchar(value: &str) -> Stored {
    Stored::Bytes(super::utf16(value))
}

/// `fixed` is what follows the four bytes of status and length.
pub fn pack(fixed: &[u8], nulls: &[bool], variable: &[&Stored]) -> Vec<u8> {
    let is_empty = |value: &&&Stored| matches!(value, Stored::Null) || ***value == Stored::Bytes(Vec::new());
    let variable = &variable[..variable.len() - variable.iter().rev().take_while(is_empty).count()];
    let mut row = vec![if variable.is_empty() { 0x10 } else { 0x30 }, 0];
    row.extend((4 + fixed.len() as u16).to_le_bytes());
    row.extend_from_slice(fixed);
    row.extend((nulls.len() as u16).to_le_bytes());
    row.extend(
        nulls.chunks(8).map(|bits| bits.iter().rfold(0, |byte, is_null| byte << 1 | u8::from(*is_null))),
    );
    if !variable.is_empty() {
        row.extend((variable.len() as u16).to_le_bytes());
        let (start, mut data) = (row.len() + 2 * variable.len(), Vec::new());
        for value in variable {
            if let Stored::Bytes(bytes) | Stored::Pointer(bytes) = value {
                data.extend_from_slice(bytes);
            }
            let mark = if matches!(value, Stored::Pointer(_)) { 0x8000 } else { 0 };
            row.extend(((start + data.len()) as u16 | mark).to_le_bytes());
        }
        row.extend(data);
    }
    row
}
