//! Pausing and resuming.

use super::answer::{Answer, Flash};
use super::page::PageRequest;
use super::place::Place;
use super::view::Question;
use crate::Result;
use crate::model::Need;
use crate::operations::sending::{self, Whose};

/// With no project, the operations take the caller's whole scope, which must then be what the page shows.
fn pausable(request: &PageRequest<'_>) -> Result<Place> {
    Some(request.place()?).filter(Place::is_project_or_own).ok_or_else(super::no_such_page)
}

fn home(place: &Place) -> String {
    place.page(if place.is_project() { "webhooks" } else { "" })
}

pub fn ask_to_pause(request: &PageRequest<'_>) -> Result<Answer> {
    let place = pausable(request)?;
    let whose = if place.is_instance() { "every project" } else { &place.name };
    let question = Question {
        title: format!("Pause sending for {whose}?"),
        text: "No request goes out until sending is resumed. Events are still taken in, and their deliveries wait."
            .into(),
        button: "Pause sending".into(),
        back: home(&place),
        ..Question::default()
    };
    question.ask(request, place, Need::ChangeProject)
}

pub fn act(request: &PageRequest<'_>, action: &str) -> Result<Answer> {
    let place = pausable(request)?;
    let whose = Whose { project_id: place.project_id(), workspace_id: None };
    let outcome = match action {
        "pause" => request.call(&sending::PAUSE, whose).map(|_| Flash::default()),
        "resume" => request.call(&sending::RESUME, whose).map(|sending| {
            let narrower_pauses = sending.paused_projects.len() + sending.paused_workspaces.len();
            match (sending.paused, narrower_pauses) {
                (true, _) => Flash::warning("This pause has ended, but a wider one still holds."),
                (false, 0) => Flash::good("Sending is resumed."),
                (false, _) => Flash::warning("This pause has ended, but some projects still have one of their own."),
            }
        }),
        _ => Err(super::no_such_page()),
    };
    Answer::report(home(&place), outcome)
}
