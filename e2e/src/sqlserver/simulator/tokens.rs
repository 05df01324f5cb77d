//! Splits T-SQL into tokens, and walks over them.

use super::{
    Outcome, fail,
    types::{Collation, Kind, Type},
    value::{Val, parse_number},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, an operator, a variable or a bare name.
    Word(String),
    Quoted(String),
    Literal(Type, Val),
}

pub fn tokenize(sql: &str) -> Outcome<Vec<Token>> {
    let (mut tokens, mut rest) = (Vec::new(), sql.trim_start());
    while let Some(first) = rest.chars().next() {
        let is_word = |letter: char| letter.is_alphanumeric() || "_@#$".contains(letter);
        let (token, after) = if first == '[' {
            let (name, after) = enclosed(&rest[1..], ']')?;
            (Token::Quoted(name), after)
        } else if first == '\'' || rest.starts_with("N'") {
            let (text, after) = enclosed(&rest[1 + usize::from(first == 'N')..], '\'')?;
            let own = Type::unlimited(if first == 'N' { Kind::NVarChar } else { Kind::VarChar });
            (Token::Literal(own, Val::from(&text).convert(own, own, true)?), after)
        } else if first.is_ascii_digit() {
            let (text, after) =
                rest.split_at(rest.find(|letter| !is_word(letter) && letter != '.').unwrap_or(rest.len()));
            (number(text).map_or_else(|| fail(102, format!("Incorrect syntax near '{text}'.")), Ok)?, after)
        } else {
            let symbol = if ["<>", "<=", ">=", "::"].iter().any(|pair| rest.starts_with(pair)) {
                2
            } else {
                first.len_utf8()
            };
            let (word, after) =
                rest.split_at(rest.find(|letter| !is_word(letter)).unwrap_or(rest.len()).max(symbol));
            (Token::Word(word.into()), after)
        };
        tokens.push(token);
        rest = after.trim_start();
    }
    Ok(tokens)
}

fn enclosed(mut rest: &str, end: char) -> Outcome<(String, &str)> {
    let mut text = String::new();
    while let Some((part, after)) = rest.split_once(end) {
        text.push_str(part);
        let Some(after) = after.strip_prefix(end) else { return Ok((text, after)) };
        text.push(end);
        rest = after;
    }
    fail(105, "Unclosed quotation mark.")
}

fn number(text: &str) -> Option<Token> {
    if let Some(digits) = text.strip_prefix("0x") {
        return Some(Token::Literal(Type::unlimited(Kind::VarBinary), hex::decode(digits).ok()?[..].into()));
    }
    let (digits, scale) = parse_number(text)?;
    let is_int = scale == 0 && i32::try_from(digits).is_ok();
    let own = if is_int { Kind::Int.into() } else { Type::new(Kind::Numeric, &[38, scale.into()])? };
    Some(Token::Literal(own, Val::Number(digits, scale)))
}

/// The tokens that are still to come.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [Token]);

impl<'a> Cursor<'a> {
    /// Takes these words, separated by spaces, if they come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut rest = self.0;
        for word in words.split(' ') {
            match rest.split_off_first() {
                Some(Token::Word(own)) if own.eq_ignore_ascii_case(word) => {}
                _ => return false,
            }
        }
        self.0 = rest;
        true
    }

    pub fn eat_any<'w>(&mut self, choices: &[&'w str]) -> Option<&'w str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn sees(mut self, words: &str) -> bool {
        self.eat(words)
    }

    pub fn unknown<T>(self) -> Outcome<T> {
        fail(102, format!("The simulator does not know this syntax: {:?}.", &self.0[..self.0.len().min(5)]))
    }

    pub fn expect(&mut self, words: &str) -> Outcome {
        if self.eat(words) { Ok(()) } else { self.unknown() }
    }

    pub fn end(self) -> Outcome {
        if self.0.is_empty() { Ok(()) } else { self.unknown() }
    }

    pub fn name(&mut self) -> Outcome<String> {
        match self.0.first() {
            Some(Token::Word(name))
                if !name
                    .starts_with(|first: char| first.is_ascii_punctuation() && !"_#@".contains(first)) => {}
            Some(Token::Quoted(_)) => {}
            _ => return self.unknown(),
        }
        match self.0.split_off_first() {
            Some(Token::Word(name) | Token::Quoted(name)) => Ok(name.clone()),
            _ => self.unknown(),
        }
    }

    /// The parts of a name with dots.
    pub fn path(&mut self) -> Outcome<Vec<String>> {
        self.separated(".", Self::name)
    }

    pub fn int(&mut self) -> Outcome<i64> {
        match self.0.split_off_first() {
            Some(Token::Literal(_, value)) => value.int().map_or_else(|| self.unknown(), Ok),
            _ => self.unknown(),
        }
    }

    pub fn separated<T>(
        &mut self,
        separator: &str,
        mut item: impl FnMut(&mut Self) -> Outcome<T>,
    ) -> Outcome<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in brackets.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        self.expect("(")?;
        let items = if self.sees(")") { Vec::new() } else { self.separated(",", item)? };
        self.expect(")").map(|()| items)
    }

    pub fn collation(&mut self) -> Outcome<&'static Collation> {
        Collation::named(&self.name()?).map_or_else(|| fail(448, "Invalid collation."), Ok)
    }

    pub fn sql_type(&mut self) -> Outcome<Type> {
        let name = self.name()?;
        let argument = |own: &mut Self| if own.eat("max") { Ok(-1) } else { own.int().map(|int| int as i32) };
        let arguments = if self.sees("(") { self.list(argument)? } else { Vec::new() };
        let known = Kind::named(&name).and_then(|kind| Type::new(kind, &arguments));
        known.map_or_else(|| fail(2715, format!("Cannot find data type {name}{arguments:?}.")), Ok)
    }
}
