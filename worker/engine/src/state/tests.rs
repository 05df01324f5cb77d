use super::*;

/// Format 1 as it is stored. Every later release must open this text.
const FORMAT_1: &str = r#"
checkpoint {"position":"2A","restart":"20","commitTimeMicros":7}
definition/1 {"id":"1","name":{"schema":"s","name":"t"},"columns":[{"id":1,"name":"c","dataType":{"decimal":[9,2]},"nullable":false,"native":null}],"key":[0],"keyIsDeferrable":false,"evidence":null}
definition/2 {"id":"2","name":{"schema":null,"name":"v"},"columns":[],"key":[],"keyIsDeferrable":false,"evidence":null}
definition/a/b {"id":"a/b","name":{"schema":null,"name":"u"},"columns":[],"key":[],"keyIsDeferrable":false,"evidence":null}
epoch 3
format 1
installation 0a1b
mapping/1 {"name":{"schema":"s","name":"was"},"columnNames":{"1":"old"},"hidden":[2],"hasOtherRows":true}
note/file/1 x
phase/1 {"streaming":{"since":"10"}}
phase/2 {"held":{"at":{"position":"21","partial":["22",3]},"kinds":["dropColumn"],"approval":"ddl-1","problem":{"code":"c","message":"m","remedy":"r"}}}
phase/a/b {"loading":{"into":"created","attempt":{"cut":"1F","definition":{"id":"a/b","name":{"schema":null,"name":"u"},"columns":[],"key":[],"keyIsDeferrable":false,"evidence":null},"parts":["p","q"],"isResumable":true,"hasKey":false}}}
progress/1/a/b done
reload/fix-1 done
selection {"include":["*"],"exclude":[],"awaited":["3"],"startFrom":{"position":"0/10"}}
skipped/1 4
version/1 2
"#;

fn stored() -> State {
    let pairs = FORMAT_1.lines().filter_map(|line| line.split_once(' '));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

#[test]
fn format_1_opens_whole() {
    let state = TaskState::decode(&stored()).unwrap();
    assert_eq!(
        (state.position(), state.resume_position(), state.holding),
        (Position(42), Some(Position(31)), 2)
    );
    let (first, table) = state.tables.first_key_value().unwrap();
    let mut updates = vec![
        Update::Installation(state.installation.clone().unwrap()),
        Update::Checkpoint(state.checkpoint.unwrap()),
        Update::Epoch(state.epoch),
        Update::Selection(state.selection.clone()),
        Update::Mapping(first.clone(), table.mapping.clone()),
        Update::Skipped(first.clone(), table.skipped),
        Update::Version(first.clone(), table.version),
    ];
    updates.extend(state.notes.iter().map(|(key, value)| Update::Note((key.clone(), Some(value.clone())))));
    updates.extend(state.reloads_done.iter().cloned().map(Update::ReloadDone));
    for (id, table) in &state.tables {
        updates.extend([
            Update::Definition(table.definition.clone()),
            Update::Phase(id.clone(), table.phase.clone()),
        ]);
        updates.extend(table.parts_done.iter().map(|part| Update::PartDone(id.clone(), *part)));
    }
    let written = TaskState::default().encode(&updates).unwrap();
    assert_eq!(written.into_iter().map(|(key, value)| (key, value.unwrap())).collect::<State>(), stored());
}

#[test]
fn a_later_format_is_refused() {
    let mut stored = stored();
    stored.insert("format".into(), "99".into());
    assert_eq!(TaskState::decode(&stored).unwrap_err().problem.code, "unknown-format");
}
