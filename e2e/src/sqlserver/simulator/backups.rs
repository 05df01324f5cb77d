use super::{Outcome, fail, select::ResultSet, session::Work, tokens::Cursor, value::Val};
impl Work<'_> {
    pub fn backup(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        sql.unknown()
    }
    pub fn execute_for_log(
        &mut self,
        name: &str,
        _: &std::collections::BTreeMap<String, Val>,
    ) -> Outcome<Option<ResultSet>> {
        fail(2812, format!("Could not find stored procedure '{name}'."))
    }
}
