//! Runs queries: scans, joins, aggregates and order.

use std::{collections::HashMap, ops::Bound as Edge};

use super::{
    Outcome, Stop,
    bind::{Bound, Scope, common},
    session::Context,
    storage::Row,
    syntax::{Expr, Select, Source},
    types::{Kind, Type},
    value::{Key, Val},
    views,
};

pub struct ResultSet {
    pub columns: Vec<(String, Type)>,
    pub rows: Vec<Vec<Val>>,
}

/// A row of each source, and the key of the first's.
pub type Match = (Vec<Key>, Vec<Row>);

pub fn run(context: Context<'_>, select: &Select) -> Outcome<ResultSet> {
    let (scope, matches) = matches(context, select)?;
    let all = scope.sources.iter().flat_map(|(alias, table)| {
        table.visible().map(|(_, column)| vec![alias.clone(), column.name.clone()])
    });
    let items = if matches!(select.items[..], [Expr::Star]) {
        all.map(Expr::Column).collect()
    } else {
        select.items.clone()
    };
    if items.iter().any(is_aggregate) {
        let (columns, row) =
            items.iter().map(|item| aggregate(&scope, item, &matches)).collect::<Outcome<_>>()?;
        return Ok(ResultSet { columns, rows: vec![row] });
    }
    let bound = items.iter().map(|item| scope.bind(item)).collect::<Outcome<Vec<_>>>()?;
    let name = |item: &Expr| {
        if let Expr::Column(path) = item { path[path.len() - 1].clone() } else { String::new() }
    };
    let columns = items.iter().zip(&bound).map(|(item, bound)| (name(item), bound.own)).collect();
    let mut rows = Vec::with_capacity(matches.len());
    for (_, tuple) in &matches {
        let row = bound.iter().map(|item| (item.eval)(tuple)).collect::<Outcome<Vec<_>>>()?;
        if !select.is_distinct || !rows.contains(&row) {
            rows.push(row);
        }
    }
    Ok(ResultSet { columns, rows })
}

fn is_aggregate(item: &Expr) -> bool {
    matches!(item, Expr::Call(name, _) if ["COUNT", "SUM", "MIN", "MAX"].contains(&name.as_str()))
}

fn aggregate(scope: &Scope<'_>, item: &Expr, matches: &[Match]) -> Outcome<((String, Type), Val)> {
    let Expr::Call(name, arguments) = item else {
        return super::fail(8120, "A column is not in an aggregate.");
    };
    if name == "COUNT" {
        return Ok(((String::new(), Kind::Int.into()), (matches.len() as i64).into()));
    }
    let argument = scope.bind(&arguments[0])?;
    let values = matches.iter().map(|(_, tuple)| (argument.eval)(tuple)).collect::<Outcome<Vec<_>>>()?;
    let values = values.into_iter().filter(|value| *value != Val::Null);
    let value = match name.as_str() {
        "MIN" => values.min_by_key(|value| value.key(argument.own)),
        "MAX" => values.max_by_key(|value| value.key(argument.own)),
        _ => values.filter_map(|value| value.int()).reduce(|sum, int| sum + int).map(Val::from),
    };
    Ok(((String::new(), argument.own), value.into()))
}

/// The rows that a query's FROM, WHERE, ORDER BY and TOP leave.
pub fn matches<'a>(context: Context<'a>, select: &Select) -> Outcome<(Scope<'a>, Vec<Match>)> {
    let mut scope = Scope::empty(context);
    let mut matches: Box<dyn Iterator<Item = Match> + 'a> = Box::new([(Vec::new(), Vec::new())].into_iter());
    for (index, source) in select.from.iter().enumerate() {
        let rows = scan(&mut scope, source, select.filter.as_ref().filter(|_| index == 0))?;
        matches = match index {
            0 => Box::new(rows.map(|(key, row)| (key, vec![row]))),
            _ => Box::new(join(&scope, source, matches, rows.map(|(_, row)| row))?.into_iter()),
        };
    }
    let filter = select.filter.as_ref().map(|filter| scope.bind(filter)).transpose()?;
    let is_key = |(place, (expr, descends)): (usize, &(Expr, bool))| {
        let key = scope.sources[0].1.key().get(place).map(|column| (0, *column));
        matches!(expr, Expr::Column(path) if !descends && scope.resolve(path).ok() == key)
    };
    let (is_in_order, end) =
        (select.order.iter().enumerate().all(is_key), select.top.map_or(usize::MAX, |top| top + select.skip));
    let mut kept = Vec::new();
    for found in matches {
        if is_in_order && kept.len() >= end {
            break;
        }
        if filter.as_ref().map_or(Ok(true), |filter| filter.holds(&found.1))? {
            kept.push(found);
        }
    }
    for (expr, descends) in select.order.iter().rev().filter(|_| !is_in_order) {
        let by = scope.bind(expr)?;
        let key = |found: &Match| (by.eval)(&found.1).map_or(Key::Null, |value| value.key(by.own));
        if *descends {
            kept.sort_by_cached_key(|found| std::cmp::Reverse(key(found)))
        } else {
            kept.sort_by_cached_key(key)
        }
    }
    Ok((scope, kept.into_iter().take(end).skip(select.skip).collect()))
}

type Scan<'a> = Box<dyn Iterator<Item = (Vec<Key>, Row)> + 'a>;

/// Adds the source to the scope, and returns its rows, of which some may still fail the filter.
fn scan<'a>(scope: &mut Scope<'a>, source: &Source, filter: Option<&Expr>) -> Outcome<Scan<'a>> {
    let Context { state, session } = scope.context;
    let arguments = source
        .arguments
        .iter()
        .map(|argument| Scope::constant(scope.context, argument))
        .collect::<Outcome<Vec<_>>>()?;
    if let Some((definition, rows)) = views::read(scope.context, &source.name.join("."), &arguments)? {
        scope.sources.push((source.alias.clone(), definition.into()));
        return Ok(Box::new(rows.map(|row| (Vec::new(), row))));
    }
    let table = state.find(session, &source.name)?;
    state.demand(session, "SELECT", &table.definition)?;
    if let Some(holder) = state.blocker(
        session.id,
        table.definition.id,
        source.holds_lock.then_some(super::storage::Lock::Shared),
    ) {
        return Err(Stop::Blocked(holder));
    }
    let as_of = session.transaction.snapshot.unwrap_or(u128::MAX);
    if table.definition.altered_at > as_of {
        return super::fail(
            3961,
            "Snapshot isolation failed, because the object has been modified by a DDL statement.",
        );
    }
    scope.sources.push((source.alias.clone(), table.definition.clone()));
    let (low, high) = filter.map(|filter| key_range(scope, filter)).unwrap_or_default();
    let slots =
        table.rows.range((low.map_or(Edge::Unbounded, |low| Edge::Included(vec![low])), Edge::Unbounded));
    let slots = slots.take_while(move |(key, _)| high.as_ref().is_none_or(|high| key[0] <= *high));
    let mut writers = slots
        .clone()
        .take_while(|_| source.waits_for_rows)
        .filter_map(|(_, slot)| Some(slot.pending.as_ref()?.0));
    if let Some(writer) = writers.find(|writer| *writer != session.id) {
        return Err(Stop::Blocked(writer));
    }
    Ok(Box::new(
        slots.filter_map(move |(key, slot)| Some((key.clone(), slot.visible(session.id, as_of)?.clone()))),
    ))
}

/// The bounds that a condition puts on the first column of the key.
fn key_range(scope: &Scope<'_>, condition: &Expr) -> (Option<Key>, Option<Key>) {
    let Expr::Call(name, operands) = condition else { return (None, None) };
    let ranges = operands.iter().map(|operand| key_range(scope, operand));
    let (table, empty) = (&scope.sources[0].1, Scope::empty(scope.context));
    match (name.as_str(), &operands[..]) {
        ("AND", _) => {
            (ranges.clone().filter_map(|range| range.0).max(), ranges.filter_map(|range| range.1).min())
        }
        ("OR", _) => {
            let (lows, highs): (Vec<_>, Vec<_>) = ranges.unzip();
            (
                lows.into_iter().min().flatten(),
                highs.into_iter().collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max()),
            )
        }
        ("=" | "<" | "<=" | ">" | ">=", [Expr::Column(path), value])
            if scope.resolve(path).ok() == table.key().first().map(|column| (0, *column)) =>
        {
            let Some(own) = table.key().first().map(|column| table.columns[*column].own) else {
                return (None, None);
            };
            let key = empty
                .bind(value)
                .and_then(|value| (value.converted(own, false).eval)(&[]))
                .ok()
                .map(|value| value.key(own));
            (key.clone().filter(|_| !name.starts_with('<')), key.filter(|_| !name.starts_with('>')))
        }
        _ => (None, None),
    }
}

/// The sides of a condition's first equality between the earlier sources and the last.
fn equality<'a>(scope: &Scope<'a>, condition: &Expr) -> Option<[Bound<'a>; 2]> {
    let (earlier, last) = scope.sources.split_at(scope.sources.len() - 1);
    let [earlier, last] = [earlier, last].map(|sources| Scope { sources: sources.into(), ..scope.clone() });
    match condition {
        Expr::Call(name, operands) if name == "AND" => {
            operands.iter().find_map(|operand| equality(scope, operand))
        }
        Expr::Call(name, sides) if name == "=" => [[0, 1], [1, 0]].into_iter().find_map(|[left, right]| {
            let sides = [earlier.bind(&sides[left]).ok()?, last.bind(&sides[right]).ok()?];
            let own = common(sides.iter().map(|side| side.own));
            Some(sides.map(|side| side.converted(own, false)))
        }),
        _ => None,
    }
}

fn join(
    scope: &Scope<'_>,
    source: &Source,
    left: impl Iterator<Item = Match>,
    right: impl Iterator<Item = Row>,
) -> Outcome<Vec<Match>> {
    let Some(on) = &source.on else { return super::fail(102, "A join lacks its condition.") };
    let (sides, on) = (equality(scope, on), scope.bind(on)?);
    let hash = |side: usize, tuple: &[Row]| match &sides {
        Some(sides) => (sides[side].eval)(tuple).map(|value| value.key(sides[side].own)),
        None => Ok(Key::Null),
    };
    let (mut buckets, mut joined) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for row in right {
        buckets.entry(hash(1, std::slice::from_ref(&row))?).or_default().push(row);
    }
    for (key, tuple) in left {
        let before = joined.len();
        for row in buckets.get(&hash(0, &tuple)?).into_iter().flatten() {
            let tuple = [&tuple[..], std::slice::from_ref(row)].concat();
            if on.holds(&tuple)? {
                joined.push((key.clone(), tuple));
            }
        }
        if source.is_outer && joined.len() == before {
            joined.push((key, [tuple, vec![Row::from([])]].concat()));
        }
    }
    Ok(joined)
}
