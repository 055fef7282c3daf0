//! `notifications.*`

use super::App;
use super::paging::{List, paged_input};
use crate::Result;
use crate::model::{Caller, TenantId};
use crate::store::Notification;

paged_input! {
    pub struct Filter {
        /// Only this project's. The default is all in the caller's scope.
        project_id: Option<TenantId>,
    }
}

pub fn list(app: &App, caller: &Caller, input: Filter) -> Result<List<Notification>> {
    app.store.read(|db| {
        let scope = db.narrow(caller.scope, input.project_id.as_ref())?;
        input
            .page()
            .of(|window| scope.map_or(Ok(Vec::new()), |scope| db.notifications(scope, window)), |found| found.id)
    })
}
