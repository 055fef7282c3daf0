//! The unhealthy projects, worst first.

use super::Named;
use crate::Result;
use crate::model::Need;
use crate::operations::input::label;
use crate::operations::paging::{List, Page};
use crate::operations::projects::{MAX_NAME_CHARACTERS, ProjectHealth, health_of};
use crate::operations::{Call, Handler};
use crate::store::ProjectFilter;

/// Keeps the view quick while every receiver is down.
const MOST_RANKED: u32 = 10_000;

pub const WORST: Handler<Within, Ranking> =
    Handler::new("page.worstProjects", Need::ViewProject, worst, "Rank the unhealthy projects");

pub struct Within {
    pub owner: Named,
    pub search: Option<String>,
    pub page: Page,
}

pub struct Ranking {
    pub projects: List<ProjectHealth>,
    pub count: usize,
    /// False if there are more than were counted and ranked.
    pub is_complete: bool,
}

fn worst(call: &Call<'_>, Within { owner, search, page }: Within) -> Result<Ranking> {
    let search = label("search", search, MAX_NAME_CHARACTERS)?;
    call.read(|db| {
        let scope = owner.existing(db, call.caller.scope)?.scope;
        let filter = ProjectFilter { scope, search: search.as_deref(), unhealthy: true };
        let (serials, is_complete) = db.worst_projects(&filter, MOST_RANKED)?;
        let count = serials.len();
        let List { items: serials, next } = page.cut(serials)?;
        let projects = serials.into_iter().filter_map(|serial| db.project_at(serial).transpose());
        let items = projects.map(|project| health_of(call, db, project?)).collect::<Result<_>>()?;
        Ok(Ranking { projects: List { items, next }, count, is_complete })
    })
}
