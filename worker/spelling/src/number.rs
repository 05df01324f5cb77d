//! Integers, decimals and floats.

use tailrace_crds::DecimalSeparator;
use tailrace_model::{DataType, Value};

use super::{Misread, Spelling};

const NOT_A_NUMBER: Misread = Misread {
    cause: "the value is not a number",
    remedy: "mend the value, change the column's type or, if it stands for NULL, set format.csv.nullValue",
};
const OUT_OF_RANGE: Misread = Misread::because("the number is outside the range of the column's type");
const AMBIGUOUS: Misread = Misread {
    cause: "the number's separator may mark thousands or decimals",
    remedy: "set file.values.decimalSeparator to Point or Comma",
};
const GROUP_MARKS: [char; 8] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
/// Bounds the digits that a short text can stand for.
const EXPONENT_MAX: i32 = 1000;

/// `-?digits[.digits][e±digits]`, with at least one digit before the exponent.
#[derive(Clone, Copy)]
struct Plain<'a> {
    text: &'a str,
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: Option<i32>,
}

impl<'a> Plain<'a> {
    #[inline]
    fn parse(text: &'a str) -> Option<Self> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), digits);
        let exponent =
            if rest.is_empty() { None } else { Some(rest.strip_prefix(['e', 'E'])?.parse().ok()?) };
        let has_digits = !whole.is_empty() || !fraction.is_empty();
        has_digits.then_some(Self { text, is_negative: text.starts_with('-'), whole, fraction, exponent })
    }

    /// Like 1.234, which much of the world reads as over a thousand.
    #[inline]
    fn could_be_grouped(&self) -> bool {
        self.fraction.len() == 3 && self.exponent.is_none() && is_first_group(self.whole)
    }
}

fn is_first_group(digits: &str) -> bool {
    (1..=3).contains(&digits.len()) && !digits.starts_with('0')
}

/// NaN and the infinities, as [`Value::Decimal`] spells them.
#[inline]
fn non_finite(text: &str) -> Option<&'static str> {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    if word.eq_ignore_ascii_case("inf") || word.eq_ignore_ascii_case("infinity") {
        return Some(if text.starts_with('-') { "-Infinity" } else { "Infinity" });
    }
    word.eq_ignore_ascii_case("nan").then_some("NaN")
}

impl Spelling {
    /// `holds_three_decimals` says whether the column makes 1.234 a likely fraction.
    #[inline]
    fn plain<'a>(
        &'a mut self,
        text: &'a str,
        is_typed: bool,
        holds_three_decimals: bool,
    ) -> Result<Plain<'a>, Misread> {
        if is_typed {
            return Plain::parse(text).ok_or(NOT_A_NUMBER);
        }
        let has_foreign_point = self.decimal_separator == Some(DecimalSeparator::Comma) && text.contains('.');
        let plain = match Plain::parse(text).filter(|_| !has_foreign_point) {
            Some(plain) => plain,
            None => {
                let is_only_signed = self.respell(text)?;
                let plain = Plain::parse(&self.digits).ok_or(NOT_A_NUMBER)?;
                if !is_only_signed {
                    return Ok(plain);
                }
                plain
            }
        };
        let is_doubtful = self.decimal_separator.is_none() && plain.could_be_grouped();
        self.has_doubtful_point |= is_doubtful;
        if is_doubtful && (self.has_decimal_comma || !holds_three_decimals) {
            Err(AMBIGUOUS)
        } else {
            Ok(plain)
        }
    }

    /// Writes the number into `digits` with a leading sign, no groups and a point. Says whether
    /// only its sign was unusual.
    fn respell(&mut self, text: &str) -> Result<bool, Misread> {
        let negated = (text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix('-')))
            .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        let body = negated.or_else(|| text.strip_prefix('+')).unwrap_or(text);
        let mark = self.decimal_mark(body)?;
        let (whole, fraction) =
            mark.and_then(|mark| body.split_once(mark)).map_or((body, None), |(a, b)| (a, Some(b)));
        self.digits.clear();
        self.digits.extend(negated.map(|_| '-'));
        match whole.chars().find(|letter| GROUP_MARKS.contains(letter)) {
            Some(group_mark) if is_grouped(whole, group_mark) => self.digits.extend(whole.split(group_mark)),
            None if !whole.starts_with(['-', '+']) => self.digits.push_str(whole),
            _ => return Err(NOT_A_NUMBER),
        }
        self.digits.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
        let shows_comma = (mark == Some(',') && fraction.is_some()) || whole.contains('.');
        self.has_decimal_comma |= shows_comma && self.decimal_separator.is_none();
        if self.has_decimal_comma && self.has_doubtful_point {
            Err(AMBIGUOUS)
        } else {
            Ok(self.digits.ends_with(body))
        }
    }

    fn decimal_mark(&self, body: &str) -> Result<Option<char>, Misread> {
        match self.decimal_separator {
            Some(DecimalSeparator::Point) => return Ok(Some('.')),
            Some(DecimalSeparator::Comma) => return Ok(Some(',')),
            None => {}
        }
        let Some((at, mark)) = body.char_indices().rfind(|(_, letter)| matches!(letter, '.' | ',')) else {
            return Ok(None);
        };
        let (before, after) = (&body[..at], &body[at + 1..]);
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        if mark == ',' && is_first_group(before) && after.len() == 3 && is_digits(before) && is_digits(after)
        {
            return Err(AMBIGUOUS);
        }
        Ok((!before.contains(mark)).then_some(mark))
    }

    #[inline]
    pub(super) fn integer(
        &mut self,
        text: &str,
        is_typed: bool,
        data_type: DataType,
    ) -> Result<Value<'static>, Misread> {
        let number = match text.parse::<i64>() {
            Ok(number) => number.into(),
            Err(_) => self.unusual_integer(text, is_typed)?,
        };
        let (range, is_signed) = match data_type {
            DataType::Int8 => (i8::MIN.into()..=i8::MAX.into(), true),
            DataType::Int16 => (i16::MIN.into()..=i16::MAX.into(), true),
            DataType::Int32 => (i32::MIN.into()..=i32::MAX.into(), true),
            DataType::UInt8 => (0..=u8::MAX.into(), false),
            DataType::UInt16 => (0..=u16::MAX.into(), false),
            DataType::UInt32 => (0..=u32::MAX.into(), false),
            DataType::UInt64 => (0..=u64::MAX.into(), false),
            _ => (i128::from(i64::MIN)..=i64::MAX.into(), true),
        };
        match (range.contains(&number), is_signed) {
            (false, _) => Err(OUT_OF_RANGE),
            (true, true) => Ok(Value::Int(number as i64)),
            (true, false) => Ok(Value::UInt(number as u64)),
        }
    }

    fn unusual_integer(&mut self, text: &str, is_typed: bool) -> Result<i128, Misread> {
        let plain = self.plain(text, is_typed, false)?;
        if plain.exponent.is_some() {
            return Err(Misread {
                cause: "the integer has an exponent, so a spreadsheet may have rounded it",
                remedy: "write it with all its digits",
            });
        }
        if plain.fraction.bytes().any(|digit| digit != b'0') {
            return Err(Misread::because("the number is not a whole one"));
        }
        let magnitude =
            if plain.whole.is_empty() { 0 } else { plain.whole.parse::<i128>().map_err(|_| OUT_OF_RANGE)? };
        Ok(if plain.is_negative { -magnitude } else { magnitude })
    }

    #[inline]
    pub(super) fn float(
        &mut self,
        text: &str,
        is_typed: bool,
        data_type: DataType,
    ) -> Result<Value<'static>, Misread> {
        let (text, digits) = match non_finite(text) {
            Some(word) => (word, None),
            None => self.plain(text, is_typed, true).map(|plain| (plain.text, Some(plain)))?,
        };
        let (value, read) = match data_type {
            DataType::Float32 => text.parse().map(|float: f32| (Value::Float32(float), f64::from(float))),
            _ => text.parse().map(|float| (Value::Float64(float), float)),
        }
        .map_err(|_| NOT_A_NUMBER)?;
        let is_zero =
            |plain: Plain<'_>| plain.whole.bytes().chain(plain.fraction.bytes()).all(|digit| digit == b'0');
        let is_lost = digits.is_some_and(|plain| read.is_infinite() || (read == 0.0 && !is_zero(plain)));
        if is_lost { Err(OUT_OF_RANGE) } else { Ok(value) }
    }

    /// With a scale, the value gets exactly that many decimals, so that equal keys are equal bytes.
    #[inline]
    pub(super) fn pack_decimal(
        &mut self,
        text: &str,
        is_typed: bool,
        digits: Option<(u16, u16)>,
        out: &mut Vec<u8>,
    ) -> Result<(), Misread> {
        if let Some(word) = non_finite(text) {
            out.extend_from_slice(word.as_bytes());
            return Ok(());
        }
        let plain = self.plain(text, is_typed, digits.is_none_or(|(_, scale)| scale >= 3))?;
        let shifted = plain.exponent.map(|exponent| shift(plain, exponent)).transpose()?;
        let (whole, fraction) =
            shifted.as_ref().map_or((plain.whole, plain.fraction), |(all, point)| all.split_at(*point));
        let whole = whole.trim_start_matches('0');
        let scale = digits.map_or(fraction.len(), |(_, scale)| scale.into());
        let (fraction, dropped) = fraction.split_at(scale.min(fraction.len()));
        if dropped.bytes().any(|digit| digit != b'0') {
            return Err(Misread::because("the number has more decimals than the column's scale"));
        }
        if digits.is_some_and(|(precision, _)| whole.len() + scale > precision.into()) {
            return Err(OUT_OF_RANGE);
        }
        if plain.is_negative && (!whole.is_empty() || fraction.bytes().any(|digit| digit != b'0')) {
            out.push(b'-');
        }
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole.as_bytes() });
        if scale > 0 {
            out.push(b'.');
            out.extend_from_slice(fraction.as_bytes());
            out.resize(out.len() + scale - fraction.len(), b'0');
        }
        Ok(())
    }
}

/// In threes or, as in India, in twos before the last three.
fn is_grouped(whole: &str, mark: char) -> bool {
    let groups: Vec<_> = whole.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let all_have = |length| middle.iter().all(|group| group.len() == length);
    groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
        && is_first_group(first)
        && last.len() == 3
        && (all_have(3) || (all_have(2) && mark == ','))
}

/// The digits without an exponent, and how many of them stand before the point.
fn shift(plain: Plain<'_>, exponent: i32) -> Result<(String, usize), Misread> {
    if !(-EXPONENT_MAX..=EXPONENT_MAX).contains(&exponent) {
        return Err(OUT_OF_RANGE);
    }
    let digits = [plain.whole, plain.fraction].concat();
    Ok(match plain.whole.len().checked_add_signed(exponent as isize) {
        Some(point) => (digits.clone() + &"0".repeat(point.saturating_sub(digits.len())), point),
        None => ("0".repeat(exponent.unsigned_abs() as usize - plain.whole.len()) + &digits, 0),
    })
}
