//! The settings page. It reaches the data only by calling operations, so it checks no input and no
//! permission of its own.

mod chart;
mod endpoint;
mod flash;
mod form;
mod log;
mod project;
mod sign_in;
mod view;
mod visit;

use flash::Flashes;
use form::Fields;
use visit::Visit;

use crate::http::{Reply, Request};
use crate::operations::App;
use crate::{Code, Result};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; \
                      base-uri 'none'; frame-ancestors 'none'";

const ASSETS: [(&str, &str, &str); 3] = [
    ("page.css", "text/css; charset=utf-8", include_str!("assets/page.css")),
    ("page.js", "text/javascript; charset=utf-8", include_str!("assets/page.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

#[derive(Default)]
pub struct Site {
    flashes: Flashes,
}

impl Site {
    /// `path` is what follows `/ui/`.
    pub fn answer(&self, app: &App, request: &Request, path: &[&str]) -> Reply {
        let reply =
            self.route(app, request, path).unwrap_or_else(|error| view::problem(view::Shell::signed_out(app), &error));
        reply
            .with("Content-Security-Policy", POLICY)
            .with("Referrer-Policy", "same-origin")
            .with("X-Frame-Options", "DENY")
    }

    fn route(&self, app: &App, request: &Request, path: &[&str]) -> Result<Reply> {
        let method = request.method();
        if method == "POST" {
            sign_in::check_origin(app, request)?;
        }
        match (method, path) {
            ("GET", ["assets", name]) => {
                let (_, kind, text) = ASSETS.iter().find(|(other, ..)| other == name).ok_or_else(no_such_page)?;
                Ok(Reply::new(200, kind, *text))
            }
            ("GET", ["link", token]) => sign_in::offer_link(app, token),
            ("POST", ["link", token]) => sign_in::with_link(app, token),
            ("POST", ["sign-in"]) => sign_in::with_key(app, &Fields::parse(&request.body)),
            _ => match Visit::begin(app, &self.flashes, request) {
                Ok(visit) => {
                    Ok(signed_in(&visit, method, path).unwrap_or_else(|error| view::problem(visit.shell(None), &error)))
                }
                Err(error) if error.code == Code::Unauthenticated => sign_in::ask(app, path == [""]),
                Err(error) => Err(error),
            },
        }
    }
}

fn signed_in(visit: &Visit<'_>, method: &str, path: &[&str]) -> Result<Reply> {
    match (method, path) {
        ("GET", [""] | ["sign-in"]) => project::home(visit),
        ("POST", ["sign-out"]) => sign_in::leave(visit),
        ("GET", ["webhooks"]) => project::overview(visit),
        ("POST", ["destination", action]) => project::change_destination(visit, action),
        ("GET", ["notifications"]) => project::notifications(visit),
        ("GET", ["endpoints", "new"]) => endpoint::edit(visit, None),
        ("POST", ["endpoints", "new"]) => endpoint::save(visit, None),
        ("GET", ["endpoints", id]) => endpoint::show(visit, id),
        ("GET", ["endpoints", id, "edit"]) => endpoint::edit(visit, Some(id)),
        ("POST", ["endpoints", id, "edit"]) => endpoint::save(visit, Some(id)),
        ("POST", ["endpoints", id, action]) => endpoint::act(visit, id, action),
        ("GET", ["deliveries"]) => log::list(visit),
        ("POST", ["deliveries", "replay-failed"]) => log::replay_failed(visit),
        ("GET", ["deliveries", id]) => log::show(visit, id),
        ("POST", ["deliveries", id, action]) => log::act(visit, id, action),
        _ => Err(no_such_page()),
    }
}

fn no_such_page() -> crate::Error {
    Code::NotFound.error("there is no such page")
}
