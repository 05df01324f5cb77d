//! Dates, times and timestamps.

use jiff::{civil, fmt::strtime, tz::AmbiguousOffset};
use tailrace_crds::DateOrder;
use tailrace_model::{DataType, TICKS_PER_DAY, TICKS_PER_SECOND, Value, civil_from_days, days_from_civil};

use super::{ColumnFormat, Misread, Spelling};

const UNREADABLE: Misread = Misread {
    cause: "the value is not a date or time of the column's type",
    remedy: "write it as 2026-12-31 23:59:59, or set the column's format",
};
const NO_SUCH_DAY: Misread = Misread::because("the calendar has no such day");
const TOO_FINE: Misread = Misread::because("the time is finer than 100 nanoseconds");
const AMBIGUOUS: Misread = Misread {
    cause: "the date may have its day or its month first",
    remedy: "set file.values.dateOrder to DayFirst or MonthFirst",
};
const SHORT_YEAR: Misread = Misread {
    cause: "the date has no year of four digits",
    remedy: "write the whole year, or set the column's format, such as %d/%m/%y",
};
const NO_ZONE: Misread = Misread {
    cause: "the timestamp has no offset from UTC",
    remedy: "set file.values.timeZone, or make the column a timestamp",
};
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// What a text says, before the column's type is considered.
#[derive(Clone, Copy, Default)]
struct Moment {
    days: Option<i32>,
    ticks: Option<i64>,
    offset_seconds: Option<i32>,
}

impl Spelling {
    #[inline]
    pub(super) fn moment(
        &self,
        text: &str,
        format: &ColumnFormat,
        data_type: DataType,
    ) -> Result<Value<'static>, Misread> {
        if let Some(infinite) = infinite(text, data_type) {
            return Ok(infinite);
        }
        let moment = match format {
            ColumnFormat::Strftime(pattern) => formatted(text, pattern)?,
            _ => Scanner(text.as_bytes()).moment(data_type != DataType::Time, self.date_order)?,
        };
        let (ticks, offset) = (moment.ticks.unwrap_or(0), moment.offset_seconds);
        if data_type != DataType::TimestampTz && offset.is_some_and(|offset| offset != 0) {
            return Err(Misread::because("the value has an offset from UTC, which only a timestamptz keeps"));
        }
        let since_1970 = |days: i32, offset: i32| {
            let within_day = ticks - i64::from(offset) * TICKS_PER_SECOND;
            let total =
                i64::from(days).checked_mul(TICKS_PER_DAY).and_then(|start| start.checked_add(within_day));
            total.ok_or(Misread::because("the year is outside the range of a timestamp"))
        };
        Ok(match (data_type, moment.days, offset) {
            (DataType::Time, None, _) => Value::Time(moment.ticks.ok_or(UNREADABLE)?),
            (DataType::Date, Some(days), _) if ticks == 0 => Value::Date(days),
            (DataType::Date, Some(_), _) => {
                return Err(Misread::because("the value has a time of day, which a date would lose"));
            }
            (DataType::Timestamp, Some(days), _) => Value::Timestamp(since_1970(days, 0)?),
            (DataType::TimestampTz, Some(days), Some(offset)) => {
                Value::TimestampTz(since_1970(days, offset)?)
            }
            (DataType::TimestampTz, Some(days), None) => {
                Value::TimestampTz(since_1970(days, self.local_offset(days, ticks)?)?)
            }
            _ => return Err(UNREADABLE),
        })
    }

    /// When a change was made, in microseconds since 1970. Without an offset or a zone it is in UTC.
    pub fn change_time(&self, text: &str) -> Result<i64, Misread> {
        let read = |data_type| self.moment(text, &ColumnFormat::Usual, data_type);
        match read(DataType::TimestampTz)
            .or_else(|misread| if misread == NO_ZONE { read(DataType::Timestamp) } else { Err(misread) })?
        {
            Value::Timestamp(ticks) | Value::TimestampTz(ticks) => Ok(ticks.div_euclid(10)),
            _ => Err(UNREADABLE),
        }
    }

    fn local_offset(&self, days: i32, ticks: i64) -> Result<i32, Misread> {
        let zone = self.time_zone.as_ref().ok_or(NO_ZONE)?;
        let (year, month, day) = civil_from_days(days);
        let date = i16::try_from(year).ok().and_then(|year| civil::Date::new(year, month, day).ok());
        let seconds = jiff::SignedDuration::from_secs(ticks / TICKS_PER_SECOND);
        let local = date.ok_or(UNREADABLE)?.at(0, 0, 0, 0).saturating_add(seconds);
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(offset.seconds()),
            _ => Err(Misread {
                cause: "the clocks of file.values.timeZone skip or repeat this time",
                remedy: "add the offset from UTC to the value",
            }),
        }
    }
}

#[inline]
fn infinite(text: &str, data_type: DataType) -> Option<Value<'static>> {
    let is_past = text.starts_with('-');
    if !text[usize::from(is_past)..].eq_ignore_ascii_case("infinity") {
        return None;
    }
    let ticks = if is_past { i64::MIN } else { i64::MAX };
    match data_type {
        DataType::Date => Some(Value::Date(if is_past { i32::MIN } else { i32::MAX })),
        DataType::Timestamp => Some(Value::Timestamp(ticks)),
        DataType::TimestampTz => Some(Value::TimestampTz(ticks)),
        _ => None,
    }
}

fn formatted(text: &str, pattern: &str) -> Result<Moment, Misread> {
    let mismatch = |_| Misread {
        cause: "the value does not fit the column's format",
        remedy: "mend the value or the format",
    };
    let mut parts = strtime::parse(pattern, text).map_err(mismatch)?;
    if let Some(instant) = parts.timestamp() {
        parts = instant.to_zoned(jiff::tz::TimeZone::UTC).datetime().into();
        parts.set_offset(Some(jiff::tz::Offset::UTC));
    }
    let has_date = parts.year().is_some() || parts.iso_week_year().is_some();
    let date = has_date.then(|| parts.to_date()).transpose().map_err(mismatch)?;
    let time = parts.hour().map(|_| parts.to_time()).transpose().map_err(mismatch)?;
    let nanoseconds = time.map(|time| time.duration_since(civil::Time::midnight()).as_nanos() as i64);
    if nanoseconds.is_some_and(|nanoseconds| nanoseconds % 100 != 0) {
        return Err(TOO_FINE);
    }
    Ok(Moment {
        days: date.and_then(|date| days_from_civil(date.year().into(), date.month(), date.day())),
        ticks: nanoseconds.map(|nanoseconds| nanoseconds / 100),
        offset_seconds: parts.offset().map(|offset| offset.seconds()),
    })
}

/// One of a date's three parts.
#[derive(Clone, Copy)]
enum DatePart {
    Number { value: i32, digits: usize },
    Month(i32),
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    #[inline]
    fn moment(mut self, has_date: bool, order: Option<DateOrder>) -> Result<Moment, Misread> {
        let mut moment = Moment::default();
        if has_date {
            let is_before_christ = self.0.ends_with(b" BC");
            self.0 = &self.0[..self.0.len() - if is_before_christ { 3 } else { 0 }];
            let (year, month, day) = self.date(order)?;
            let year = if is_before_christ { 1 - year } else { year };
            let small = |number| i8::try_from(number).map_err(|_| NO_SUCH_DAY);
            moment.days = Some(days_from_civil(year, small(month)?, small(day)?).ok_or(NO_SUCH_DAY)?);
            if self.0.is_empty() {
                return Ok(moment);
            }
            if !self.skip(b"Tt ,") {
                return Err(UNREADABLE);
            }
        }
        moment.ticks = Some(self.time()?);
        if !self.0.is_empty() {
            moment.offset_seconds = Some(self.offset().ok_or(UNREADABLE)?);
        }
        if self.0.is_empty() { Ok(moment) } else { Err(UNREADABLE) }
    }

    /// Year, month and day.
    #[inline]
    fn date(&mut self, order: Option<DateOrder>) -> Result<(i32, i32, i32), Misread> {
        use DatePart::{Month, Number};
        if self.name_among(&WEEKDAYS).is_some() {
            self.skip(b" ,");
        }
        let sign = if self.take(b'-') { -1 } else { 1 };
        let first = self.date_part()?;
        if let (Number { value, digits: 8 }, 1) = (first, sign) {
            return Ok((value / 10_000, value / 100 % 100, value % 100));
        }
        let mut next = || if self.skip(b"-/., ") { self.date_part() } else { Err(UNREADABLE) };
        match (first, next()?, next()?) {
            (
                Number { value: year, digits: 4.. },
                Number { value: month, digits: ..=2 } | Month(month),
                Number { value: day, digits: ..=2 },
            ) => Ok((sign * year, month, day)),
            _ if sign < 0 => Err(UNREADABLE),
            (Month(month), Number { value: day, .. }, Number { value: year, digits: 4 })
            | (Number { value: day, .. }, Month(month), Number { value: year, digits: 4 }) => {
                Ok((year, month, day))
            }
            (Number { value: a, .. }, Number { value: b, .. }, Number { value: year, digits: 4 }) => {
                match order {
                    Some(DateOrder::DayFirst) => Ok((year, b, a)),
                    Some(DateOrder::MonthFirst) => Ok((year, a, b)),
                    None if a == b || a.max(b) > 12 => Ok((year, a.min(b), a.max(b))),
                    None => Err(AMBIGUOUS),
                }
            }
            (_, _, Number { digits: 2, .. }) => Err(SHORT_YEAR),
            _ => Err(UNREADABLE),
        }
    }

    #[inline]
    fn date_part(&mut self) -> Result<DatePart, Misread> {
        let Some((value, digits)) = self.number() else {
            return self.name_among(&MONTHS).map(|index| DatePart::Month(index as i32 + 1)).ok_or(UNREADABLE);
        };
        if self.0.first().is_some_and(u8::is_ascii_alphabetic) {
            self.take_any(&["st", "nd", "rd", "th"]);
        }
        Ok(DatePart::Number { value, digits })
    }

    #[inline]
    fn time(&mut self) -> Result<i64, Misread> {
        let (mut hour, minute, second) = match self.number().ok_or(UNREADABLE)? {
            (all, 6) => (all / 10_000, all / 100 % 100, all % 100),
            (hour, ..=2) if self.take(b':') => {
                let minute = self.pair().ok_or(UNREADABLE)?;
                if self.take(b':') {
                    (hour, minute, self.pair().ok_or(UNREADABLE)?)
                } else if self.0.starts_with(b".") {
                    return Err(UNREADABLE);
                } else {
                    (hour, minute, 0)
                }
            }
            _ => return Err(UNREADABLE),
        };
        let fraction = if self.take(b'.') || self.take(b',') { self.fraction()? } else { 0 };
        self.skip(" \u{202f}".as_bytes());
        if let Some(half) = self.take_any(&["am", "pm", "a.m.", "p.m."]) {
            hour = if (1..=12).contains(&hour) {
                hour % 12 + 12 * (half as i32 % 2)
            } else {
                return Err(UNREADABLE);
            };
            self.skip(b" ");
        }
        let ticks = i64::from(hour * 3600 + minute * 60 + second) * TICKS_PER_SECOND + fraction;
        if minute < 60 && second < 60 && ticks <= TICKS_PER_DAY { Ok(ticks) } else { Err(UNREADABLE) }
    }

    #[inline]
    fn fraction(&mut self) -> Result<i64, Misread> {
        let digits =
            self.0.split_off(..self.count_digits()).filter(|digits| !digits.is_empty()).ok_or(UNREADABLE)?;
        if digits.iter().skip(7).any(|digit| *digit != b'0') {
            return Err(TOO_FINE);
        }
        Ok((0..7).fold(0, |ticks, at| 10 * ticks + digits.get(at).map_or(0, |digit| i64::from(digit - b'0'))))
    }

    #[inline]
    fn offset(&mut self) -> Option<i32> {
        if self.take_any(&["z", "utc", "gmt"]).is_some() && self.0.is_empty() {
            return Some(0);
        }
        let sign = [1, -1][self.take_any(&["+", "-"])?];
        let mut seconds = self.pair().filter(|hours| *hours < 24)? * 3600;
        for unit in [60, 1] {
            if self.take(b':') || self.count_digits() > 0 {
                seconds += self.pair().filter(|count| *count < 60)? * unit;
            }
        }
        self.take_any(&[" utc"]);
        Some(sign * seconds)
    }

    #[inline]
    fn count_digits(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    /// Its value, and how many digits it has.
    #[inline]
    fn number(&mut self) -> Option<(i32, usize)> {
        let count = Some(self.count_digits()).filter(|count| (1..=8).contains(count))?;
        Some((
            self.0.split_off(..count)?.iter().fold(0, |value, digit| 10 * value + i32::from(digit - b'0')),
            count,
        ))
    }

    #[inline]
    fn pair(&mut self) -> Option<i32> {
        let [tens @ b'0'..=b'9', ones @ b'0'..=b'9', rest @ ..] = self.0 else { return None };
        self.0 = rest;
        Some(i32::from((tens - b'0') * 10 + (ones - b'0')))
    }

    /// The next word, if it is one of these names or at least three letters of its start.
    #[inline]
    fn name_among(&mut self, names: &[&str]) -> Option<usize> {
        let length = Some(self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count())
            .filter(|length| *length >= 3)?;
        let (word, rest) = self.0.split_at(length);
        let index = names.iter().position(|name| {
            name.as_bytes().get(..length).is_some_and(|start| start.eq_ignore_ascii_case(word))
        })?;
        self.0 = rest;
        Some(index)
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        self.0.first() == Some(&byte) && self.0.split_off_first().is_some()
    }

    #[inline]
    fn take_any(&mut self, words: &[&str]) -> Option<usize> {
        let index = words.iter().position(|word| {
            self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
        })?;
        self.0 = &self.0[words[index].len()..];
        Some(index)
    }

    /// Says whether there was any of these bytes to skip.
    #[inline]
    fn skip(&mut self, bytes: &[u8]) -> bool {
        let count = self.0.iter().take_while(|byte| bytes.iter().any(|skipped| skipped == *byte)).count();
        self.0 = &self.0[count..];
        count > 0
    }
}
