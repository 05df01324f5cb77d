//! Task settings.

use serde_json::{Value, json};
use tailrace_model::Result;

use super::{Draft, is_true, number, refusal, text};
use crate::Fate;

const BLOCKS: [&str; 8] = [
    "TargetMetadata",
    "FullLoadSettings",
    "ChangeProcessingTuning",
    "ChangeProcessingDdlHandlingPolicy",
    "ErrorBehavior",
    "ControlTablesSettings",
    "Logging",
    "ValidationSettings",
];
/// They change rows or run statements, so going without them would give another target.
const TRANSFORMING: [&str; 2] = ["CharacterSetSettings", "PostProcessingRules"];

pub fn is_settings(document: &Value) -> bool {
    BLOCKS.iter().any(|block| document.get(block).is_some())
}

pub fn import(document: &Value, draft: &mut Draft) -> Result<()> {
    for (block, content) in
        document.as_object().into_iter().flatten().filter(|(_, content)| !content.is_null())
    {
        let is_empty = content.as_array().is_some_and(Vec::is_empty)
            || content.as_object().is_some_and(|it| it.is_empty());
        if TRANSFORMING.contains(&&**block) && !is_empty || is_true(&content["EnableBeforeImage"]) {
            return Err(refusal(format!("{block} changes what the target gets, and is not supported")));
        }
        let Some(fields) = content.as_object() else {
            draft.note(block, Fate::Unsupported, NO_COUNTERPART);
            continue;
        };
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let setting = format!("{block}.{name}");
            let (fate, note) = Setting { draft, block: content, value }
                .import(&name.to_ascii_lowercase())
                .map_err(|error| error.concerning(&setting))?;
            draft.note(setting, fate, note);
        }
    }
    Ok(())
}

const NO_COUNTERPART: &str = "there is no such setting";

struct Setting<'a> {
    draft: &'a mut Draft,
    block: &'a Value,
    value: &'a Value,
}

type Outcome = Result<(Fate, String)>;

impl Setting<'_> {
    fn import(&mut self, name: &str) -> Outcome {
        let (is_on, changed) = (is_true(self.value), |note: &str| Ok((Fate::Changed, note.to_owned())));
        let follow = json!(if is_on { "Follow" } else { "Ignore" });
        match name {
            "targetschema" => {
                let rule = |schema| json!({"match": {"tables": ["*"]}, "renameSchema": {"to": schema}});
                text(self.value).into_iter().for_each(|schema| self.draft.push("rules", rule(schema)));
                Ok((Fate::CarriedOver, "rules, renameSchema, unless it is empty".into()))
            }
            "batchapplyenabled" => {
                self.set("changes.applyMode", json!(if is_on { "BatchOptimized" } else { "Transactional" }))
            }
            "targettableprepmode" => self.choose(
                "fullLoad.ifTableExists",
                &[
                    ("DO_NOTHING", "Keep"),
                    ("DROP_AND_CREATE", "DropAndCreate"),
                    ("TRUNCATE_BEFORE_LOAD", "Truncate"),
                ],
            ),
            "createpkafterfullload" => {
                self.set("fullLoad.keyCreation", json!(if is_on { "AfterLoad" } else { "BeforeLoad" }))
            }
            "stoptaskcachedchangesapplied" => self.stop_at("AfterCachedChanges"),
            "stoptaskcachedchangesnotapplied" => self.stop_at("BeforeCachedChanges"),
            "maxfullloadsubtasks" => self.set("fullLoad.tablesAtATime", json!(self.count()?.clamp(1, 64))),
            "historytimeslotinminutes" => {
                self.set("controlTables.historyTimeslot", json!(format!("{}m", self.count()?.max(1))))
            }
            "handlesourcetabledropped" => self.set("ddl.dropTable", follow),
            "handlesourcetabletruncated" => self.set("ddl.truncateTable", follow),
            "handlesourcetablealtered" => {
                for kind in ["addColumn", "dropColumn", "renameColumn", "retypeColumn"] {
                    *self.draft.field(&format!("ddl.{kind}")) = follow.clone();
                }
                Ok((Fate::CarriedOver, "ddl, for columns".into()))
            }
            "dataerrorpolicy" => self.policy("dataError", None),
            "tableerrorpolicy" => self.policy("tableError", None),
            "applyerrordeletepolicy" => self.policy("deleteConflict", None),
            // The names mislead: each says which statement meets the conflict, not what is done about it.
            "applyerrorinsertpolicy" => self.policy("insertConflict", Some("INSERT_RECORD")),
            "applyerrorupdatepolicy" => self.policy("updateConflict", Some("UPDATE_RECORD")),
            "dataerrorescalationcount" | "applyerrorescalationcount" => self.escalate(name),
            "validationonly" if is_on => {
                *self.draft.field("suspend") = json!(true);
                Ok((Fate::Unsupported, "this task would write to the target, so it is suspended".into()))
            }
            "datatruncationerrorpolicy" => changed("a value that does not fit follows onError.dataError"),
            "fullloadignoreconflicts" => changed("a load follows onError too"),
            "failonnotablescaptured" => changed("a pattern that matches no table is always an error"),
            "commitrate" => changed("a load commits each segment; fullLoad.commitRate makes them smaller"),
            "batchapplypreservetransaction" => changed("only whole transactions are committed"),
            "transactionconsistencytimeout" | "failontransactionconsistencybreached" => {
                changed("a load is always consistent with the changes")
            }
            "historytableenabled"
            | "statustableenabled"
            | "suspendedtablestableenabled"
            | "taskrecoverytableenabled"
            | "fullloadexceptiontableenabled" => changed("the control tables are always kept"),
            "controlschema" => changed("the control tables are in the schema tailrace"),
            "enablelogging" => changed("the worker always logs"),
            "mintransactionsize" | "committimeout" => {
                changed("batches size themselves; see changes.transactional")
            }
            "memorylimittotal" | "memorykeeptime" => changed("less memory is needed; see changes.spill"),
            _ if name.starts_with("batch") => changed("batches size themselves; see changes.batch"),
            _ if name.starts_with("parallel") => changed("see fullLoad.parallelSegments and changes.lanes"),
            _ if name.contains("escalation") => {
                changed("one escalation serves all classes; see onError.escalation")
            }
            _ if name.starts_with("recover") => changed("the task tries again for as long as it takes"),
            _ if name.contains("lob") && self.block.get("EnableValidation").is_none() => {
                changed("large values are carried whole; largeValues sets a limit")
            }
            _ => Ok((Fate::Unsupported, NO_COUNTERPART.into())),
        }
    }

    fn count(&self) -> Result<i64> {
        number(self.value).ok_or_else(|| refusal(format!("{} is not a whole number", self.value)))
    }

    fn set(&mut self, path: &str, value: Value) -> Outcome {
        *self.draft.field(path) = value;
        Ok((Fate::CarriedOver, path.into()))
    }

    fn choose(&mut self, path: &str, choices: &[(&str, &str)]) -> Outcome {
        let choice = choices.iter().find(|(theirs, _)| self.value == theirs);
        self.set(
            path,
            json!(choice.ok_or_else(|| refusal(format!("{} is not a known value", self.value)))?.1),
        )
    }

    fn stop_at(&mut self, point: &str) -> Outcome {
        if is_true(self.value) {
            self.draft.push("fullLoad.stopAt", json!(point));
        }
        Ok((Fate::CarriedOver, "fullLoad.stopAt".into()))
    }

    fn policy(&mut self, class: &str, upsert: Option<&str>) -> Outcome {
        let mut choices = vec![
            ("IGNORE_RECORD", "Ignore"),
            ("LOG_ERROR", "Log"),
            ("SUSPEND_TABLE", "SuspendTable"),
            ("STOP_TASK", "Stall"),
        ];
        choices.extend(upsert.map(|theirs| (theirs, "Upsert")));
        self.choose(&format!("onError.{class}"), &choices)
    }

    /// Of two counts, the lower holds.
    fn escalate(&mut self, name: &str) -> Outcome {
        let policy =
            if name.starts_with("data") { "DataErrorEscalationPolicy" } else { "ApplyErrorEscalationPolicy" };
        let (after, earlier) = (self.count()?, self.draft.spec["onError"]["escalation"]["after"].as_i64());
        let action = match self.block[policy].as_str() {
            _ if after <= 0 || earlier.is_some_and(|earlier| earlier <= after) => None,
            Some("STOP_TASK") => Some("Stall"),
            Some("SUSPEND_TABLE") => Some("SuspendTable"),
            _ => None,
        };
        action.into_iter().for_each(|action| {
            *self.draft.field("onError.escalation") = json!({"after": after, "action": action})
        });
        Ok((Fate::Changed, "onError.escalation counts all skipped rows of a table; 0 sets none".into()))
    }
}
