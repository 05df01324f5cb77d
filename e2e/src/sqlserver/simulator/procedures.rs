//! System procedures.

use std::collections::BTreeMap;

use super::{Outcome, bind::Scope, fail, functions::path_in, session::Work, tokens::Cursor, value::Val};

impl Work<'_> {
    pub fn execute(&mut self, sql: &mut Cursor<'_>) -> Outcome {
        let (name, mut arguments) = (sql.path()?.pop().unwrap_or_default(), BTreeMap::new());
        while !sql.0.is_empty() {
            let mut named = *sql;
            let name = named.name().ok().filter(|_| named.eat("=")).inspect(|_| *sql = named);
            arguments.insert(
                name.unwrap_or(arguments.len().to_string()),
                Scope::constant(self.context(), &sql.expr()?)?,
            );
            sql.eat(",");
        }
        let text = |name: &str| arguments.get(name).and_then(Val::text).unwrap_or_default();
        let table = || [text("@source_schema").to_owned(), text("@source_name").to_owned()];
        let role = if name == "sp_cdc_enable_db" { "sysadmin" } else { "db_owner" };
        if name != "sp_rename" && !self.state.permits(self.session, role, &[]) {
            return fail(22902, format!("The caller is not a member of {role}."));
        }
        match name.as_str() {
            "sp_rename" => {
                self.rename(&path_in(text("@objname"))?, text("@newname"), text("@objtype") == "COLUMN")?
            }
            "sp_configure" => {
                let value = arguments.get("1").and_then(Val::int).unwrap_or(0);
                self.state.options.insert(text("0").into(), value.to_string());
            }
            "sp_cdc_enable_db" => self.state.enable_cdc()?,
            "sp_cdc_enable_table" => {
                self.enable_table(&table(), text("@capture_instance"), text("@captured_column_list"))?
            }
            "sp_cdc_disable_table" => {
                let (id, name) = (self.find(&table())?, text("@capture_instance"));
                self.state.disable_instances(|instance| {
                    instance.source == id && (name == "all" || instance.name == name)
                });
            }
            "sp_cdc_cleanup_change_table" => {
                self.state.clean_up(text("@capture_instance"), arguments.get("@low_water_mark"))?
            }
            _ => self.execute_for_log(&name, &arguments)?,
        }
        Ok(())
    }
}
