//! Finds an expression's variables, and turns it into a statement that can only compute one value.

use tailrace_model::{Error, Result};

pub const TEXT_BYTES_MAX: usize = 16 << 10;
const START: &str = "SELECT (";

pub struct Variable {
    pub name: String,
    /// It was written `$"name"`, so it is a column whatever its name.
    pub is_quoted: bool,
    /// Where it stands in the expression.
    pub offset: usize,
    /// It is the whole expression, or all that `hash_sha256` or a cast to text gets.
    pub is_text: bool,
}

pub struct Scan<'a> {
    text: &'a str,
    /// Its parameters are the variables, in order.
    pub sql: String,
    pub variables: Vec<Variable>,
    /// It asks for the clock or for chance.
    pub is_volatile: bool,
    pub has_indicator: bool,
    /// Where each token begins, in the statement and in the expression.
    places: Vec<(usize, usize)>,
}

pub fn error_at(text: &str, offset: usize, cause: &str) -> Error {
    let (before, after) = text.split_at(text.floor_char_boundary(offset));
    let place = match after.chars().take(24).collect::<String>() {
        rest if rest.is_empty() => "at its end".to_owned(),
        rest => format!("at character {}, near `{rest}`", before.chars().count() + 1),
    };
    let shown: String = text.chars().take(200).collect();
    let remedy = r#"correct it; the syntax is SQLite's, with $name or $"any name" for a column"#;
    Error::setup("bad-expression", format!("in the expression `{shown}`, {place}: {cause}"), remedy)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$') || !character.is_ascii()
}

/// The length of the first token. `None` for a quote that is not closed.
fn token_len(rest: &str) -> Option<usize> {
    let first = rest.chars().next()?;
    let until = |end: &str, from: usize| rest[from..].find(end).map(|place| from + place + end.len());
    match first {
        '\'' | '"' | '`' => {
            let mut end = until(&rest[..1], 1)?;
            while rest[end..].starts_with(first) {
                end = until(&rest[..1], end + 1)?;
            }
            Some(end)
        }
        '[' => until("]", 1),
        _ if rest.starts_with("$\"") => Some(1 + token_len(&rest[1..])?),
        _ if rest.starts_with("--") => until("\n", 2).or(Some(rest.len())),
        _ if rest.starts_with("/*") => until("*/", 2),
        _ if is_in_word(first) => rest.find(|next| !is_in_word(next)).or(Some(rest.len())),
        _ => Some(1),
    }
}

/// Each with its offset, without spaces and comments.
pub fn tokens(text: &str) -> Result<Vec<(usize, &str)>> {
    let (mut tokens, mut offset) = (Vec::new(), 0);
    while offset < text.len() {
        let len = token_len(&text[offset..]).ok_or_else(|| error_at(text, offset, "this is never closed"))?;
        let token = &text[offset..offset + len];
        if !token.trim_ascii().is_empty() && !token.starts_with("--") && !token.starts_with("/*") {
            tokens.push((offset, token));
        }
        offset += len;
    }
    Ok(tokens)
}

impl<'a> Scan<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(error_at(text, TEXT_BYTES_MAX, "an expression has at most 16Ki"));
        }
        let (variables, places) = Default::default();
        let mut scan =
            Self { text, sql: START.into(), variables, is_volatile: false, has_indicator: false, places };
        scan.translate(&tokens(text)?)?;
        Ok(scan)
    }

    fn translate(&mut self, tokens: &[(usize, &str)]) -> Result<()> {
        let words: Vec<_> = tokens.iter().map(|(_, token)| token.to_ascii_lowercase()).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let (mut open, mut end) = (Vec::new(), 0);
        for (index, (offset, token)) in tokens.iter().copied().enumerate() {
            let refuse = |cause| Err(error_at(self.text, offset, cause));
            let (earlier, later) = (&words[..index], &words[index + 1..]);
            match words[index] {
                "(" => open.push(offset),
                ")" if open.pop().is_none() => return refuse("this closes no parenthesis"),
                ";" | "?" | ":" | "@" | "#" | "\0" => {
                    return refuse("an expression has no place for this character");
                }
                // Without a query there is no loop, so the work is bounded by the expression's length.
                "select" | "values" | "with" => return refuse("an expression cannot hold a query"),
                "in" if !later.starts_with(&["("]) => return refuse("IN takes a list in parentheses"),
                "random" | "randomblob" | "'now'" | "current_date" | "current_time" | "current_timestamp" => {
                    self.is_volatile = true
                }
                "date" | "time" | "datetime" | "julianday" | "unixepoch"
                    if later.starts_with(&["(", ")"]) =>
                {
                    self.is_volatile = true
                }
                // SQLite takes it for text if no column has the name, and Replicate's users write these arguments so.
                word if word.starts_with('"')
                    && !earlier.iter().rev().take(6).any(|it| *it == "operation_indicator") =>
                {
                    return refuse(r#"write text as 'text', and a column as $"name""#);
                }
                "operation_indicator" => self.has_indicator = true,
                _ => {}
            }
            self.sql.extend((offset > end).then_some(' '));
            self.places.push((self.sql.len(), offset));
            end = offset + token.len();
            let Some(name) = token.strip_prefix('$') else {
                self.sql += token;
                continue;
            };
            let quoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
            let is_text = tokens.len() == 1
                || earlier.ends_with(&["hash_sha256", "("]) && later.starts_with(&[")"])
                || earlier.ends_with(&["cast", "("]) && later.starts_with(&["as", "text", ")"]);
            let name = quoted.map_or(name.to_owned(), |name| name.replace("\"\"", "\""));
            self.variables.push(Variable { name, is_quoted: quoted.is_some(), offset, is_text });
            self.sql += &format!("?{} ", self.variables.len());
        }
        self.places.push((self.sql.len(), self.text.len()));
        self.sql.push(')');
        open.pop().map_or(Ok(()), |offset| Err(error_at(self.text, offset, "this is never closed")))
    }

    /// For a fault that SQLite has found at this offset of the statement.
    pub fn error(&self, sql_offset: usize, cause: &str) -> Error {
        let place = self.places.iter().rfind(|(start, _)| *start <= sql_offset);
        error_at(self.text, place.map_or(0, |(_, offset)| *offset), cause)
    }
}
