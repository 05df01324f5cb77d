//! The code page that a collation gives to `char`, `varchar` and `text`.

use encoding_rs::Encoding;

/// A Windows code page number, or 0 for one that we cannot name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CodePage(pub u16);

/// The first four bytes of a collation as the wire protocol and a backup's header have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Locale(pub u32);

const UTF_8: CodePage = CodePage(65001);

impl CodePage {
    /// `collation` is the id in the catalog. `database` is the default one with its locale, which
    /// names the code page of a language that is not listed here.
    pub fn of(collation: u32, database: (u32, Locale)) -> Self {
        const IS_UTF_8: u32 = 0x100;
        let [language, .., sort_order] = collation.to_le_bytes();
        Self(match language {
            _ if sort_order != 0 => return Self::of_sort_order(sort_order),
            _ if collation & IS_UTF_8 != 0 => return UTF_8,
            0x01 => 1256,
            0x03 => 950,
            0x07 => 1253,
            0x08 | 0x0A => 1252,
            0x0C => 1255,
            0x10 => 932,
            0x11 => 949,
            0x13 => 1250,
            0x15 => 1251,
            0x19 => 874,
            0x1A => 1254,
            0x1F => 1257,
            0x20 => 1258,
            0x24 => 936,
            _ if language == database.0 as u8 => return database.1.code_page(),
            _ => 0,
        })
    }

    /// Of the collations whose names begin with `SQL_`.
    pub fn of_sort_order(id: u8) -> Self {
        Self(match id {
            30..=35 => 437,
            40..=45 | 49 | 55..=61 => 850,
            50..=54 | 71..=75 | 183..=186 | 210..=217 => 1252,
            80..=98 => 1250,
            104..=108 => 1251,
            112..=114 | 120..=122 | 124 => 1253,
            128..=130 => 1254,
            136..=138 => 1255,
            144..=146 => 1256,
            152..=160 => 1257,
            _ => 0,
        })
    }

    pub(crate) fn encoding(self) -> Option<&'static Encoding> {
        codepage::to_encoding(self.0)
    }
}

impl Locale {
    /// By Windows' language ids. Those whose script depends on the country are spelt out whole.
    pub fn code_page(self) -> CodePage {
        let id = self.0 as u16;
        CodePage(match (id, id & 0x3FF) {
            (0x0404 | 0x0C04 | 0x1404, _) => 950,
            (0x0804 | 0x1004, _) => 936,
            (0x041A | 0x081A | 0x141A | 0x0442, _) => 1250,
            (0x0C1A | 0x201A | 0x082C, _) => 1251,
            (0x042C | 0x0443, _) => 1254,
            (_, 0x05 | 0x0E | 0x15 | 0x18 | 0x1B | 0x1C | 0x24) => 1250,
            (_, 0x02 | 0x19 | 0x22 | 0x23 | 0x2F | 0x3F | 0x44 | 0x6D | 0x85) => 1251,
            (_, 0x03 | 0x06 | 0x07 | 0x09..=0x0C | 0x0F | 0x10 | 0x13 | 0x14 | 0x16 | 0x17 | 0x1D) => 1252,
            (_, 0x08) => 1253,
            (_, 0x1F) => 1254,
            (_, 0x0D) => 1255,
            (_, 0x01 | 0x20 | 0x29 | 0x80 | 0x8C) => 1256,
            (_, 0x25..=0x27) => 1257,
            (_, 0x2A) => 1258,
            (_, 0x1E) => 874,
            (_, 0x11) => 932,
            (_, 0x12) => 949,
            _ => 0,
        })
    }
}
