//! Expressions and queries as trees.

use super::{
    Outcome,
    tokens::{Cursor, Token},
    types::{Collation, Kind, Type},
    value::Val,
};

#[derive(Clone, Debug)]
pub enum Expr {
    Literal(Type, Val),
    Column(Vec<String>),
    /// A function or an operator, in upper case.
    Call(String, Vec<Expr>),
    Cast(Box<Expr>, Type),
    Collate(Box<Expr>, &'static Collation),
    Exists(Box<Select>),
    Star,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    pub is_distinct: bool,
    pub items: Vec<Expr>,
    pub from: Vec<Source>,
    pub filter: Option<Expr>,
    /// Each with whether it descends.
    pub order: Vec<(Expr, bool)>,
    pub skip: usize,
    pub top: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub name: Vec<String>,
    /// Of a function that returns a table.
    pub arguments: Vec<Expr>,
    pub alias: String,
    /// Its hints keep a shared lock until the transaction ends.
    pub holds_lock: bool,
    /// Its hints wait for the writers of the rows that it may read.
    pub waits_for_rows: bool,
    pub on: Option<Expr>,
    pub is_outer: bool,
}

fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    Expr::Call(name.into(), arguments)
}

impl Cursor<'_> {
    pub fn expr(&mut self) -> Outcome<Expr> {
        self.chain("OR", |own| own.chain("AND", Self::negation))
    }

    fn chain(&mut self, operator: &str, operand: impl FnMut(&mut Self) -> Outcome<Expr>) -> Outcome<Expr> {
        let mut operands = self.separated(operator, operand)?;
        Ok(if operands.len() == 1 { operands.remove(0) } else { call(operator, operands) })
    }

    fn negation(&mut self) -> Outcome<Expr> {
        if self.eat("NOT") {
            return Ok(call("NOT", vec![self.negation()?]));
        }
        let left = self.arithmetic(0)?;
        let Some(operator) = self.eat_any(&[
            "=",
            "<>",
            "<=",
            ">=",
            "<",
            ">",
            "LIKE",
            "IS NULL",
            "IS NOT NULL",
            "IN",
            "NOT IN",
        ]) else {
            return Ok(left);
        };
        let test = match operator {
            "IS NULL" | "IS NOT NULL" => call("IS NULL", vec![left]),
            "IN" | "NOT IN" => call("OR", self.list(|own| Ok(call("=", vec![left.clone(), own.expr()?])))?),
            _ => call(operator, vec![left, self.arithmetic(0)?]),
        };
        Ok(if operator.contains("NOT") { call("NOT", vec![test]) } else { test })
    }

    fn arithmetic(&mut self, level: usize) -> Outcome<Expr> {
        let Some(operators) = [&["+", "-"][..], &["*", "%"]].get(level).copied() else {
            let operand = self.operand()?;
            return Ok(if self.eat("COLLATE") {
                Expr::Collate(operand.into(), self.collation()?)
            } else {
                operand
            });
        };
        let mut left = self.arithmetic(level + 1)?;
        while let Some(operator) = self.eat_any(operators) {
            left = call(operator, vec![left, self.arithmetic(level + 1)?]);
        }
        Ok(left)
    }

    fn operand(&mut self) -> Outcome<Expr> {
        if let Some((Token::Literal(own, value), rest)) = self.0.split_first() {
            self.0 = rest;
            return Ok(Expr::Literal(*own, value.clone()));
        }
        let closed = match self.eat_any(&[
            "NULL",
            "DEFAULT",
            "*",
            "-",
            "CASE",
            "(",
            "EXISTS (",
            "CAST (",
            "CONVERT (",
            "DATEPART ( TZOFFSET ,",
        ]) {
            Some("NULL" | "DEFAULT") => return Ok(Expr::Literal(Kind::Null.into(), Val::Null)),
            Some("*") => return Ok(Expr::Star),
            Some("-") => {
                return Ok(call("-", vec![Expr::Literal(Kind::Int.into(), 0.into()), self.operand()?]));
            }
            Some("CASE") => return self.case(),
            Some("(") => self.expr()?,
            Some("EXISTS (") => Expr::Exists(self.select()?.into()),
            Some("CAST (") => {
                Expr::Cast(self.expr()?.into(), self.expect("AS").and_then(|()| self.sql_type())?)
            }
            Some("CONVERT (") => {
                let (to, value) = (self.sql_type()?, self.expect(",").and_then(|()| self.expr())?);
                if to.kind == Kind::Xml && self.eat(",") {
                    self.int()?;
                }
                Expr::Cast(value.into(), to)
            }
            Some(_) => call("TZOFFSET", vec![self.expr()?]),
            None => {
                let path = self.path()?;
                return Ok(match self.sees("(") || path[0].starts_with("@@") {
                    true => call(
                        &path.join(".").to_uppercase(),
                        if self.sees("(") { self.list(Self::expr)? } else { Vec::new() },
                    ),
                    false => Expr::Column(path),
                });
            }
        };
        self.expect(")").map(|()| closed)
    }

    /// Conditions and results in turn, then the result otherwise.
    fn case(&mut self) -> Outcome<Expr> {
        let mut arguments = Vec::new();
        while self.eat("WHEN") {
            arguments.extend([self.expr()?, self.expect("THEN").and_then(|()| self.expr())?]);
        }
        arguments.push(if self.eat("ELSE") {
            self.expr()?
        } else {
            Expr::Literal(Kind::Null.into(), Val::Null)
        });
        self.expect("END").map(|()| call("CASE", arguments))
    }

    pub fn top(&mut self) -> Outcome<Option<usize>> {
        Ok(match self.eat("TOP") {
            true if self.sees("(") => self.list(Self::int)?.first().map(|count| *count as usize),
            true => Some(self.int()? as usize),
            false => None,
        })
    }

    pub fn select(&mut self) -> Outcome<Select> {
        self.expect("SELECT")?;
        let mut select = Select { is_distinct: self.eat("DISTINCT"), top: self.top()?, ..Select::default() };
        select.items = self.separated(",", Self::expr)?;
        if self.eat("FROM") {
            select.from = self.sources()?;
        }
        select.filter = self.eat("WHERE").then(|| self.expr()).transpose()?;
        if self.eat("ORDER BY") {
            select.order = self.separated(",", |own| Ok((own.expr()?, own.eat("DESC"))))?;
        }
        if self.eat("OFFSET") {
            select.skip = self.int()? as usize;
            select.top = Some(self.expect("ROWS FETCH NEXT").and_then(|()| self.int())? as usize);
            self.expect("ROWS ONLY")?;
        }
        Ok(select)
    }

    pub fn sources(&mut self) -> Outcome<Vec<Source>> {
        let mut sources = vec![self.source()?];
        while let Some(join) = self.eat_any(&["JOIN", "LEFT JOIN"]) {
            let source = self.source()?;
            sources.push(Source {
                on: Some(self.expect("ON").and_then(|()| self.expr())?),
                is_outer: join != "JOIN",
                ..source
            });
        }
        Ok(sources)
    }

    pub fn source(&mut self) -> Outcome<Source> {
        let name = self.path()?;
        let arguments = if self.sees("(") { self.list(Self::expr)? } else { Vec::new() };
        // Our aliases are single letters, which no keyword is.
        let has_alias = matches!(self.0.first(), Some(Token::Word(word)) if word.len() == 1 && word.chars().all(char::is_alphabetic));
        let alias = if has_alias { self.name()? } else { name[name.len() - 1].clone() };
        let hint = |own: &mut Self| {
            own.eat_any(&["HOLDLOCK", "TABLOCK", "REPEATABLEREAD", "READCOMMITTEDLOCK", "NOLOCK"])
                .map_or_else(|| own.unknown(), Ok)
        };
        let hints = if self.eat("WITH") { self.list(hint)? } else { Vec::new() };
        Ok(Source {
            name,
            arguments,
            alias,
            holds_lock: hints.contains(&"HOLDLOCK"),
            waits_for_rows: hints.contains(&"READCOMMITTEDLOCK"),
            on: None,
            is_outer: false,
        })
    }
}
