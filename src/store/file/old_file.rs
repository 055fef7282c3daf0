//! The file that an upgrade has kept. Nobody asked for that copy, so erased data must not live on in it.

use std::path::Path;

use super::integrity::{View, connect_read_only};
use super::{remove_if_present, schema};
use crate::Result;
use crate::model::text::trim_pasted;
use crate::store::{Db, EventFilter};

/// Removes it if it holds an event with the filter's id or subject, which may have expired from the database since.
pub fn remove_old_file_with(database: &Path, filter: &EventFilter) -> Result<()> {
    let kept = schema::kept_file(database, 2);
    if !kept.exists() {
        return Ok(());
    }
    match holds(&kept, filter) {
        Ok(false) => return Ok(()),
        Ok(true) => tracing::warn!("removing {}, which holds data that is being erased", kept.display()),
        Err(error) => tracing::warn!(%error, "removing {}, which may hold data that is being erased", kept.display()),
    }
    remove_if_present(&kept)
}

fn holds(kept: &Path, filter: &EventFilter) -> Result<bool> {
    let connection = connect_read_only(kept, View::FileAlone)?;
    let (db, project) = (Db::new(&connection), filter.scope.project());
    if let Some(id) = filter.id {
        let sql = "SELECT EXISTS (SELECT 1 FROM events WHERE serial = ?3 AND project = ?1 AND id = ?2
                   UNION ALL SELECT 1 FROM events WHERE project = ?1 AND id = ?2 AND fingerprint IS NOT NULL)";
        return db.value(sql, (project, id, id.serial()));
    }
    let Some(wanted) = filter.subject.as_deref().map(trim_pasted) else { return Ok(false) };
    let sql = "SELECT DISTINCT subject FROM events WHERE project = ?1 AND subject IS NOT NULL AND instr(subject, ?2)";
    Ok(db.column::<String>(sql, (project, wanted))?.iter().any(|subject| trim_pasted(subject) == wanted))
}
