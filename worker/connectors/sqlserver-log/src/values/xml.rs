//! Prints binary XML, as Microsoft's [MS-BINXML] specifies it, the way that a cast to text does.
//! XML that a schema collection has typed holds values in binary, and is refused.

use encoding_rs::UTF_16LE;

use super::stored::text;

const SIGNATURE: [u8; 2] = [0xDF, 0xFF];
const UTF_16: [u8; 2] = [0xB0, 0x04];
/// A name is stored once and may be printed any number of times.
const GROWTH_MAX: usize = 256;

mod token {
    pub const NCHAR: u8 = 0x0E;
    pub const NVARCHAR: u8 = 0x11;
    pub const NTEXT: u8 = 0x18;
    pub const FORGET_NAMES: u8 = 0xE9;
    pub const DEFINE_QUALIFIED_NAME: u8 = 0xEF;
    pub const DEFINE_NAME: u8 = 0xF0;
    pub const COMMENT: u8 = 0xF3;
    pub const INSTRUCTION: u8 = 0xF4;
    pub const END_ATTRIBUTES: u8 = 0xF5;
    pub const ATTRIBUTE: u8 = 0xF6;
    pub const END_ELEMENT: u8 = 0xF7;
    pub const ELEMENT: u8 = 0xF8;
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Content,
    Tag,
    Attribute,
}

struct Printer<'a> {
    rest: &'a [u8],
    out: &'a mut Vec<u8>,
    /// Both count from 1.
    names: Vec<&'a [u8]>,
    /// Each is a prefix and a local name.
    qualified: Vec<[&'a [u8]; 2]>,
    open: Vec<[&'a [u8]; 2]>,
    place: Place,
}

pub(super) fn print(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let [1 | 2, rest @ ..] = stored.strip_prefix(&SIGNATURE)? else { return None };
    let (rest, end_max) = (rest.strip_prefix(&UTF_16)?, out.len() + GROWTH_MAX * stored.len());
    let mut printer =
        Printer { rest, out, names: vec![], qualified: vec![], open: vec![], place: Place::Content };
    while let Some(token) = printer.rest.split_off_first() {
        printer.take(*token).filter(|()| printer.out.len() <= end_max)?;
    }
    printer.open.is_empty().then_some(())
}

impl<'a> Printer<'a> {
    fn take(&mut self, token: u8) -> Option<()> {
        use token::*;
        match token {
            FORGET_NAMES => (self.names, self.qualified) = (Vec::new(), Vec::new()),
            DEFINE_NAME => {
                let name = self.utf16()?;
                self.names.push(name);
            }
            DEFINE_QUALIFIED_NAME => {
                let (_namespace, prefix, local) = (self.name()?, self.name()?, self.name()?);
                self.qualified.push([prefix, local]);
            }
            ELEMENT => {
                let name = self.qualified_name()?;
                self.open.push(name);
                self.close_tag(">");
                self.tag("<", name, "")?;
                self.place = Place::Tag;
            }
            ATTRIBUTE if self.place != Place::Content => {
                let name = self.qualified_name()?;
                self.tag(if self.place == Place::Attribute { "\" " } else { " " }, name, "=\"")?;
                self.place = Place::Attribute;
            }
            END_ATTRIBUTES if self.place == Place::Attribute => {
                self.out.push(b'"');
                self.place = Place::Tag;
            }
            END_ELEMENT => match (self.open.pop()?, self.place) {
                (name, Place::Content) => self.tag("</", name, ">")?,
                _ => self.close_tag("/>"),
            },
            COMMENT => {
                let comment = self.utf16()?;
                self.close_tag(">");
                self.tag("<!--", [&[], comment], "-->")?;
            }
            INSTRUCTION => {
                let (target, data) = (self.name()?, self.utf16()?);
                self.close_tag(">");
                self.tag("<?", [&[], target], if data.is_empty() { "" } else { " " })?;
                self.tag("", [&[], data], "?>")?;
            }
            NCHAR | NVARCHAR | NTEXT => self.characters()?,
            _ => return None,
        }
        Some(())
    }

    fn characters(&mut self) -> Option<()> {
        let (mut plain, is_attribute) = (Vec::new(), self.place == Place::Attribute);
        text(UTF_16LE, self.utf16()?, &mut plain)?;
        if !is_attribute {
            self.close_tag(">");
        }
        for byte in plain {
            self.out.extend_from_slice(match byte {
                b'&' => b"&amp;",
                b'<' => b"&lt;",
                b'>' => b"&gt;",
                b'\r' => b"&#x0D;",
                b'"' if is_attribute => b"&quot;",
                b'\t' if is_attribute => b"&#x09;",
                b'\n' if is_attribute => b"&#x0A;",
                _ => std::slice::from_ref(&byte),
            });
        }
        Some(())
    }

    fn close_tag(&mut self, end: &str) {
        self.out.extend((self.place == Place::Attribute).then_some(b'"'));
        if std::mem::replace(&mut self.place, Place::Content) != Place::Content {
            self.out.extend_from_slice(end.as_bytes());
        }
    }

    /// The declaration of a namespace has only a prefix.
    fn tag(&mut self, before: &str, [prefix, local]: [&[u8]; 2], after: &str) -> Option<()> {
        self.out.extend_from_slice(before.as_bytes());
        text(UTF_16LE, prefix, self.out)?;
        self.out.extend((!prefix.is_empty() && !local.is_empty()).then_some(b':'));
        text(UTF_16LE, local, self.out)?;
        self.out.extend_from_slice(after.as_bytes());
        Some(())
    }

    fn number(&mut self) -> Option<usize> {
        let len = self.rest.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
        Some(self.rest.split_off(..len)?.iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F)))
    }

    fn utf16(&mut self) -> Option<&'a [u8]> {
        let units = self.number()?;
        self.rest.split_off(..2 * units)
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        self.number()?.checked_sub(1).map_or(Some(&[]), |index| self.names.get(index).copied())
    }

    fn qualified_name(&mut self) -> Option<[&'a [u8]; 2]> {
        let index = self.number()?.checked_sub(1)?;
        self.qualified.get(index).copied()
    }
}
