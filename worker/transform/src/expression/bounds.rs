//! The simple comparisons that a filter implies, for a source to put into its load's query.

use tailrace_model::{Bound, Comparison, DataType, Literal, Table};

use super::scan::tokens;

/// Only those that SQLite and a server cannot judge differently: integers, and equality of text.
pub fn bounds(filter: &str, table: &Table) -> Vec<Bound> {
    let tokens: Vec<_> = tokens(filter).unwrap_or_default().into_iter().map(|(_, token)| token).collect();
    let is = |token: &str, word| token.eq_ignore_ascii_case(word);
    let mut depth = 0;
    let depths: Vec<_> = (tokens.iter().map(|token| {
        depth += i32::from(*token == "(") - i32::from(*token == ")");
        (depth, *token)
    }))
    .collect();
    // With any of these, an AND need not join two conditions of the whole filter.
    if depths
        .iter()
        .any(|(depth, token)| *depth == 0 && ["or", "between", "case"].iter().any(|word| is(token, word)))
    {
        return Vec::new();
    }
    let terms = depths.split(|(depth, token)| *depth == 0 && is(token, "and"));
    terms.filter_map(|term| bound(&term.iter().map(|(_, token)| *token).collect::<Vec<_>>(), table)).collect()
}

fn bound(term: &[&str], table: &Table) -> Option<Bound> {
    let (name, rest) = term.split_first()?;
    let column = table
        .columns
        .iter()
        .find(|column| name.strip_prefix('$') == Some(&column.name) && !name.contains('"'))?;
    let (comparison, values) = match rest {
        ["=", "=", value] | ["=", value] => (Comparison::OneOf, vec![*value]),
        ["<", "=", value] => (Comparison::AtMost, vec![*value]),
        [">", "=", value] => (Comparison::AtLeast, vec![*value]),
        ["<", value] => (Comparison::Below, vec![*value]),
        [">", value] => (Comparison::Above, vec![*value]),
        [word, "(", list @ .., ")"] if word.eq_ignore_ascii_case("in") => {
            list.split(|token| *token == ",").all(|item| item.len() == 1).then_some(())?;
            (Comparison::OneOf, list.iter().copied().step_by(2).collect())
        }
        _ => return None,
    };
    let literal = |token: &str| match (column.data_type, comparison) {
        (DataType::Int16 | DataType::Int32 | DataType::Int64, _) => token.parse().ok().map(Literal::Integer),
        (DataType::String(_), Comparison::OneOf) if token.is_ascii() && !token.contains('\0') => {
            Some(Literal::Text(token.strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'")))
        }
        _ => None,
    };
    Some(Bound {
        column: column.id,
        comparison,
        values: values.into_iter().map(literal).collect::<Option<_>>()?,
    })
}
