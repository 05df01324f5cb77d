use proptest::{prelude::*, test_runner::RngSeed};
use tailrace_model::DataType as T;

use super::*;

const MONEY: DataType = T::Decimal(Some((12, 2)));

fn read_with(
    spelling: &mut Spelling,
    data_type: DataType,
    format: Option<&str>,
    text: &str,
) -> Result<String, Misread> {
    let mut cell = Vec::new();
    spelling.pack(
        (Form::Bare, text),
        data_type,
        &ColumnFormat::new(data_type, format).unwrap(),
        &mut cell,
    )?;
    Ok(Value::unpack(data_type, &cell).unwrap().to_string())
}

fn read(data_type: DataType, text: &str) -> Result<String, Misread> {
    read_with(&mut Spelling::default(), data_type, None, text)
}

fn configured(settings: serde_json::Value) -> Spelling {
    Spelling::new(Some(&serde_json::from_value(settings).unwrap())).unwrap()
}

#[test]
fn a_spelling_with_one_meaning_is_read() {
    let cases: [(DataType, &str, &[&str]); 17] = [
        (
            T::Int32,
            "1234567",
            &[
                " 1234567 ",
                "+1234567",
                "1,234,567",
                "1.234.567",
                "1 234 567",
                "1'234'567",
                "12,34,567",
                "1234567.00",
            ],
        ),
        (T::Int32, "-12", &["−12", "12-", "(12)", "-012"]),
        (T::UInt64, "18446744073709551615", &["18446744073709551615"]),
        (
            MONEY,
            "1234.50",
            &["1234.5", "1,234.50", "1.234,50", "1\u{a0}234,5", "1234,5", "1.2345E3", "1234.5000"],
        ),
        (MONEY, "0.00", &["-0", ".0", "0E-8"]),
        (T::Decimal(None), "0.0012", &["12e-4", "0,0012", ".0012"]),
        (T::Decimal(None), "1.234", &["1.234"]),
        (T::Float64, "-inf", &["-Infinity", "-INF"]),
        (T::Float64, "-7.125", &["(7.125)", "7.125-", "−7.125"]),
        (T::Bool, "true", &["TRUE", "t", "Yes", " Y", "1", "on"]),
        (
            T::Date,
            "2026-03-14",
            &[
                "2026/3/14",
                "20260314",
                "14/03/2026",
                "3/14/2026",
                "14.3.2026",
                "14-MAR-2026",
                "March 14th, 2026",
                "Sat, 14 Mar 2026",
                "2026-03-14T00:00:00",
            ],
        ),
        (T::Date, "2026-04-04", &["04/04/2026"]),
        (T::Time, "00:05:00", &["0:05", "12:05 AM", "00:05:00.000000000"]),
        (
            T::Timestamp,
            "2026-03-14 15:09:26.5",
            &["2026-03-14T15:09:26,5", "3/14/2026 3:09:26.500 pm", "2026-03-14t15:09:26.5Z"],
        ),
        (
            T::TimestampTz,
            "2026-03-14 09:30:00Z",
            &[
                "2026-03-14 15:00+05:30",
                "2026-03-14 01:30:00-08",
                "20260314T093000Z",
                "2026-03-14 09:30:00 UTC",
            ],
        ),
        (
            T::Uuid,
            "00112233-4455-6677-8899-aabbccddeeff",
            &["{00112233-4455-6677-8899-AABBCCDDEEFF}", "00112233445566778899aabbccddeeff"],
        ),
        (T::Bytes, "00ff", &["00FF", "\\x00ff", "0x00ff"]),
    ];
    for (data_type, expected, spellings) in cases {
        for text in spellings {
            assert_eq!(read(data_type, text).as_deref(), Ok(expected), "{text}");
        }
    }
}

#[test]
fn a_spelling_with_two_meanings_names_the_setting_that_decides() {
    for (data_type, text, setting, choice, expected) in [
        (T::Int32, "1,234", "decimalSeparator", "Point", "1234"),
        (T::Int32, "1.000", "decimalSeparator", "Comma", "1000"),
        (T::Float64, "1,234", "decimalSeparator", "Comma", "1.234"),
        (MONEY, "1.500", "decimalSeparator", "Point", "1.50"),
        (MONEY, "(1.500)", "decimalSeparator", "Comma", "-1500.00"),
        (T::Date, "03/04/2026", "dateOrder", "DayFirst", "2026-04-03"),
        (T::Date, "03.04.2026", "dateOrder", "MonthFirst", "2026-03-04"),
        (T::TimestampTz, "2026-07-01 12:00", "timeZone", "Europe/Paris", "2026-07-01 10:00:00Z"),
    ] {
        assert!(read(data_type, text).unwrap_err().remedy.contains(setting), "{text}");
        let mut spelling = configured(serde_json::json!({setting: choice}));
        assert_eq!(read_with(&mut spelling, data_type, None, text).as_deref(), Ok(expected));
    }
}

#[test]
fn a_decimal_comma_casts_doubt_on_a_point_in_the_same_file() {
    for [first, second] in [["1.234", "2,5"], ["2,5", "1.234"]] {
        let mut spelling = Spelling::default();
        read_with(&mut spelling, T::Float64, None, first).unwrap();
        assert!(read_with(&mut spelling, T::Float64, None, second).unwrap_err().is_ambiguity());
    }
}

#[test]
fn nothing_is_rounded_or_cut() {
    let cases: [(DataType, &[&str]); 10] = [
        (T::Int8, &["128", "1.5", "1e2", "$5", "5%", "--5", "1,2,3", "(-5)", "-"]),
        (T::UInt8, &["-1"]),
        (MONEY, &["0.125", "10000000000", "1e99999", "12,34.5.6"]),
        (T::Float32, &["1e39", "1e-60", "0x10"]),
        (T::String(Some(2)), &["abc"]),
        (T::Date, &["2026-02-30", "13/13/2026", "14/03/26", "2026-03-14 00:00:01", "45000", "2026-300-1"]),
        (T::Time, &["24:00:01", "10:60", "13:00 PM", "1:2", "12:30.5", "00:00:00.00000001"]),
        (T::Timestamp, &["2026-03-14 10:00+01:00", "99999999-01-01", "999999-01-01 00:00"]),
        (T::Json, &["{a: 1}", "[1] x"]),
        (T::Bytes, &["abc", "zz"]),
    ];
    for (data_type, spellings) in cases {
        spellings.iter().for_each(|text| assert!(read(data_type, text).is_err(), "{text}"));
    }
    let mut paris = configured(serde_json::json!({"timeZone": "Europe/Paris"}));
    assert!(read_with(&mut paris, T::TimestampTz, None, "2026-10-25 02:30").is_err());
}

#[test]
fn a_columns_format_is_followed() {
    for (data_type, format, text, expected) in [
        (T::Date, "%d/%m/%y", "03/04/26", "2026-04-03"),
        (T::Timestamp, "%Y%m%d%H%M%S", "20260403010203", "2026-04-03 01:02:03"),
        (T::TimestampTz, "%s", "86400", "1970-01-02 00:00:00Z"),
        (T::Time, "%H.%M", "13.05", "13:05:00"),
        (T::Bytes, "base64", "AP8=", "00ff"),
    ] {
        assert_eq!(
            read_with(&mut Spelling::default(), data_type, Some(format), text).as_deref(),
            Ok(expected)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_panics(text in "[-+0-9.,:/ eETZ()'é−]{0,24}|[0-9]{1,9}-[0-9]{1,3}-[0-9]{1,3}[ T][0-9:.]{0,12}[-+Z]?[0-9:]{0,6}") {
        for data_type in [T::Int8, T::UInt64, MONEY, T::Decimal(None), T::Float32, T::Date, T::Time, T::TimestampTz, T::Uuid] {
            // What is read has one text form, and that reads as itself.
            if let Ok(value) = read(data_type, &text) {
                prop_assert_eq!(read(data_type, &value), Ok(value));
            }
        }
    }
}
