//! Gives an expression its type, and turns it into a function of a row.

use std::{cmp::Ordering, sync::Arc};

use super::{
    Outcome, fail, functions,
    session::Context,
    storage::{Definition, Row},
    syntax::Expr,
    types::{Kind, Type},
    value::Val,
};

/// A row of each source. That of an outer join may be empty.
pub type Tuple = [Row];

type Eval<'a> = Box<dyn Fn(&Tuple) -> Outcome<Val> + 'a>;

pub struct Bound<'a> {
    pub own: Type,
    pub eval: Eval<'a>,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub context: Context<'a>,
    pub sources: Vec<(String, Arc<Definition>)>,
}

pub fn bound<'a>(own: impl Into<Type>, eval: impl Fn(&Tuple) -> Outcome<Val> + 'a) -> Outcome<Bound<'a>> {
    Ok(Bound { own: own.into(), eval: Box::new(eval) })
}

impl<'a> Bound<'a> {
    pub fn converted(self, to: Type, is_explicit: bool) -> Self {
        match self.own == to {
            true => self,
            false => Self {
                own: to,
                eval: Box::new(move |row| (self.eval)(row)?.convert(self.own, to, is_explicit)),
            },
        }
    }

    pub fn holds(&self, row: &Tuple) -> Outcome<bool> {
        Ok((self.eval)(row)?.is_true())
    }
}

/// The type in which operands meet.
pub fn common(types: impl IntoIterator<Item = Type>) -> Type {
    let wider = |left: Type, right: Type| {
        let (low, high) = if left.kind < right.kind { (left, right) } else { (right, left) };
        let collation =
            if left.collation == Type::from(Kind::Null).collation { right.collation } else { left.collation };
        match high.kind {
            _ if low == high || low.kind == Kind::Null => high,
            kind if kind.is_text() => Type { collation, ..Type::unlimited(Kind::NVarChar) },
            kind if kind.is_bytes() => Type::unlimited(Kind::VarBinary),
            kind if kind.is_decimal() => {
                Type::new(Kind::Numeric, &[38, low.scale.max(high.scale).into()]).unwrap_or(high)
            }
            _ => high,
        }
    };
    types.into_iter().reduce(wider).unwrap_or(Kind::Null.into())
}

impl<'a> Scope<'a> {
    pub fn empty(context: Context<'a>) -> Self {
        Self { context, sources: Vec::new() }
    }

    pub fn constant(context: Context<'a>, expr: &Expr) -> Outcome<Val> {
        (Self::empty(context).bind(expr)?.eval)(&[])
    }

    /// The source and the column that a name stands for.
    pub fn resolve(&self, path: &[String]) -> Outcome<(usize, usize)> {
        let (name, alias) = (&path[path.len() - 1], path.first().filter(|_| path.len() > 1));
        let sources =
            self.sources.iter().enumerate().filter(|(_, (own, _))| alias.is_none_or(|alias| alias == own));
        let found: Vec<_> =
            sources.filter_map(|(source, (_, table))| Some((source, table.position(name).ok()?))).collect();
        match found[..] {
            [only] => Ok(only),
            [] => fail(207, format!("Invalid column name '{name}'.")),
            _ => fail(209, format!("Ambiguous column name '{name}'.")),
        }
    }

    pub fn bind(&self, expr: &Expr) -> Outcome<Bound<'a>> {
        match expr {
            Expr::Literal(own, value) => {
                let value = value.clone();
                bound(*own, move |_| Ok(value.clone()))
            }
            Expr::Column(path) => {
                let (source, column) = self.resolve(path)?;
                let stored = &self.sources[source].1.columns[column];
                bound(
                    if stored.key_id.is_some() { Type::unlimited(Kind::VarBinary) } else { stored.own },
                    move |row| Ok(row[source].get(column).cloned().unwrap_or(Val::Null)),
                )
            }
            Expr::Cast(inner, to) => {
                let inner = self.bind(inner)?;
                let collation = if inner.own.kind.is_text() && to.kind.is_text() {
                    inner.own.collation
                } else {
                    to.collation
                };
                Ok(inner.converted(Type { collation, ..*to }, true))
            }
            Expr::Collate(inner, collation) => {
                self.bind(inner).map(|inner| Bound { own: Type { collation, ..inner.own }, ..inner })
            }
            Expr::Exists(select) => {
                let exists = !super::select::run(self.context, select)?.rows.is_empty();
                bound(Kind::Bit, move |_| Ok(exists.into()))
            }
            Expr::Call(name, arguments) => {
                self.call(name, arguments.iter().map(|argument| self.bind(argument)).collect::<Outcome<_>>()?)
            }
            Expr::Star => fail(102, "Incorrect syntax near '*'."),
        }
    }

    fn call(&self, name: &str, mut arguments: Vec<Bound<'a>>) -> Outcome<Bound<'a>> {
        let wanted: &[Ordering] = match name {
            "=" => &[Ordering::Equal],
            "<>" => &[Ordering::Less, Ordering::Greater],
            "<" => &[Ordering::Less],
            "<=" => &[Ordering::Less, Ordering::Equal],
            ">" => &[Ordering::Greater],
            ">=" => &[Ordering::Greater, Ordering::Equal],
            "AND" | "OR" => return logic(arguments, name == "OR"),
            "CASE" => return case(arguments),
            "+" | "-" | "*" | "%" => return arithmetic(name.to_owned(), arguments),
            _ => return functions::bind(self.context, name, arguments),
        };
        if arguments.iter().any(|side| side.own.kind.is_legacy_lob() || side.own.kind == Kind::Xml) {
            return fail(402, "The data types are incompatible in the comparison.");
        }
        let own = common(arguments.iter().map(|argument| argument.own));
        let (left, right) =
            (arguments.remove(0).converted(own, false), arguments.remove(0).converted(own, false));
        bound(Kind::Bit, move |row| match ((left.eval)(row)?, (right.eval)(row)?) {
            (Val::Null, _) | (_, Val::Null) => Ok(Val::Null),
            (left, right) => Ok(wanted.contains(&left.key(own).cmp(&right.key(own))).into()),
        })
    }
}

fn logic(operands: Vec<Bound<'_>>, decisive: bool) -> Outcome<Bound<'_>> {
    bound(Kind::Bit, move |row| {
        let mut result = (!decisive).into();
        for operand in &operands {
            match (operand.eval)(row)? {
                Val::Null => result = Val::Null,
                value if value.is_true() == decisive => return Ok(value),
                _ => {}
            }
        }
        Ok(result)
    })
}

fn case(arguments: Vec<Bound<'_>>) -> Outcome<Bound<'_>> {
    let own = common(arguments.chunks(2).map(|arm| arm[arm.len() - 1].own));
    bound(own, move |row| {
        for arm in arguments.chunks(2) {
            if arm.len() == 1 || arm[0].holds(row)? {
                let result = &arm[arm.len() - 1];
                return (result.eval)(row)?.convert(result.own, own, false);
            }
        }
        Ok(Val::Null)
    })
}

fn arithmetic<'a>(operator: String, operands: Vec<Bound<'a>>) -> Outcome<Bound<'a>> {
    let mut own = common(operands.iter().map(|operand| operand.own));
    match own.kind {
        kind if kind.is_text() || kind.is_bytes() => {
            let lengths = operands.iter().map(|operand| operand.own.length);
            own.length =
                if kind.is_text() || lengths.clone().any(|length| length < 0) { -1 } else { lengths.sum() };
        }
        kind if kind.is_decimal() => own = common([own, Kind::Int.into()]),
        _ => {}
    }
    bound(own, move |row| {
        let value = match ((operands[0].eval)(row)?, &*operator, (operands[1].eval)(row)?) {
            (Val::Null, _, _) | (_, _, Val::Null) => Val::Null,
            (Val::Text(left), "+", Val::Text(right)) => Val::Text(format!("{left}{right}").into()),
            (Val::Bytes(left), "+", Val::Bytes(right)) => Val::Bytes([left, right].concat().into()),
            (Val::Number(left, scale), "*", Val::Number(right, other)) => {
                Val::Number(left * right, scale + other)
            }
            (Val::Float(left), "*", Val::Number(right, 0)) => Val::Float(left * right as f64),
            (Val::Number(left, 0), "%", Val::Number(right @ 1.., 0)) => Val::Number(left % right, 0),
            (Val::Number(left, scale), "+" | "-", Val::Number(right, other)) => {
                let [left, right] = [(left, scale), (right, other)]
                    .map(|(digits, scale)| digits * 10_i128.pow((own.scale - scale).into()));
                Val::Number(if operator == "+" { left + right } else { left - right }, own.scale)
            }
            _ => return fail(8117, format!("An operand is invalid for {operator}.")),
        };
        value.convert(own, own, false)
    })
}
