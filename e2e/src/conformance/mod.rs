//! The suite that every connector passes. A connector plugs in by implementing [`SourceFixture`] or
//! [`TargetFixture`], and naming a pair in [`conformance!`](crate::conformance).

mod model;
mod scenarios;
mod values;

use anyhow::Result;
use async_trait::async_trait;
pub use scenarios::*;
use serde_json::Value;

/// Cells in the text form of `tailrace_model::Value`, with `None` for NULL. A decimal has all the
/// digits of its scale. Floats are compared by value, so a target may spell them its own way.
pub type Row = Vec<Option<String>>;

#[derive(Clone, Debug)]
pub struct Table {
    pub name: &'static str,
    /// Names, and types as a file Endpoint spells them. `decimal` has precision 38 and scale 10.
    pub columns: Vec<(String, &'static str)>,
    /// The first column is the key. Otherwise there is none.
    pub has_key: bool,
}

#[derive(Clone, Debug)]
pub enum Change {
    Insert(Row),
    /// Changes one row that equals `old`, perhaps in its key.
    Update {
        old: Row,
        new: Row,
    },
    /// Deletes one row that equals this.
    Delete(Row),
}

#[async_trait(?Send)]
pub trait SourceFixture {
    /// Creates a table with its rows, before the task starts.
    async fn create(&mut self, table: &Table, rows: &[Row]) -> Result<()>;

    /// The Endpoint's spec, once the tables are created. Its password is in [`crate::project::SECRET`].
    fn endpoint(&self) -> Value;

    /// Makes the changes in order, as one transaction if the system has them.
    async fn change(&mut self, changes: &[(&Table, Change)]) -> Result<()>;

    /// How many rows of 1,000 bytes make a load split into at least three parts, if any number does.
    fn rows_for_parts(&self) -> usize;

    /// Settings of the task that [`Self::rows_for_parts`] relies on.
    fn task(&self) -> Value {
        Value::Object(Default::default())
    }

    /// Fail points that this source never leads to. All others must be reached.
    fn unreachable_fail_points(&self) -> &[&str];

    /// Values that the system has no form for. NULL takes their place.
    fn lacking_values(&self) -> &[&str] {
        &[]
    }
}

#[async_trait(?Send)]
pub trait TargetFixture {
    fn endpoint(&self) -> Value;

    /// The table's rows as a reader of the target sees them, in any order.
    async fn rows(&self, table: &Table) -> Result<Vec<Row>>;

    /// Fail points that this target never leads to.
    fn unreachable_fail_points(&self) -> &[&str] {
        &[]
    }

    /// Values that the system has no form for. NULL takes their place.
    fn lacking_values(&self) -> &[&str] {
        &[]
    }
}

/// Makes a module with the suite's tests. The expression gives a source and a target fixture, and may
/// use `.await` and `?`.
#[macro_export]
macro_rules! conformance {
    ($pair:ident, $fixtures:expr) => {
        mod $pair {
            use super::*;

            $crate::conformance!(@tests $fixtures;
                all_types_round_trip,
                a_kill_at_each_fail_point_recovers,
                source_equals_target_under_writes_and_kills,
                a_replaced_worker_writes_nothing);
        }
    };
    (@tests $fixtures:expr; $($scenario:ident),*) => {
        $(
            #[tokio::test]
            async fn $scenario() -> anyhow::Result<()> {
                let (mut source, target) = $fixtures;
                $crate::conformance::$scenario(&mut source, &target).await
            }
        )*
    };
}
