//! Which request goes where.

use std::sync::{Arc, LazyLock};

use tokio::runtime::Handle;

use crate::http::{Reply, Request, decode_segment};
use crate::model::{Caller, TokenHash};
use crate::operations::{self, App, Operation, events, openapi};
use crate::web::Site;
use crate::{Code, Error, Result, metrics};

/// Parsing a body larger than this would hold up the requests behind it.
const INLINE_BODY_BYTES: usize = 256 << 10;

pub struct Routes {
    pub app: Arc<App>,
    pub runtime: Handle,
    pub site: Site,
}

impl Routes {
    /// Runs on the one intake thread, so anything that may block moves to another.
    pub fn answer(self: &Arc<Self>, request: Request) {
        let operation =
            request.path().strip_prefix("/v1/").filter(|_| request.method() == "POST").map(operations::find);
        if let Some(Ok(operation)) = operation
            && operation.never_blocks
            && request.body.len() <= INLINE_BODY_BYTES
            && let Some(caller) = bearer(&request).ok().and_then(|key| self.app.authenticate_at_once(key))
        {
            return call(&self.app, caller.map(|caller| (caller, operation)), request);
        }
        let this = self.clone();
        self.runtime.spawn_blocking(move || match operation {
            Some(operation) => {
                call(&this.app, caller(&this.app, &request).and_then(|caller| Ok((caller, operation?))), request)
            }
            None => {
                let reply = get(&this.app, &this.site, &request).unwrap_or_else(Reply::from);
                request.respond(reply);
            }
        });
    }
}

fn call(app: &App, admitted: Result<(Caller, &Operation)>, mut request: Request) {
    let body = std::mem::take(&mut request.body);
    match admitted {
        Ok((caller, operation)) => {
            let respond = move |output: Result<Box<dyn operations::Output>>| {
                request.respond(Reply::json(output.map(|o| (*o).to_json())))
            };
            operation.start(app, &caller, &body, Box::new(respond));
        }
        Err(error) => request.respond(error.into()),
    }
}

fn bearer(request: &Request) -> Result<TokenHash> {
    let parts = request.header("Authorization").and_then(|value| value.split_once(' '));
    let key =
        parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")).map(|(_, key)| TokenHash::of(key.trim()));
    key.ok_or_else(|| Code::Unauthenticated.error("send a key in the header `Authorization: Bearer <key>`"))
}

fn caller(app: &App, request: &Request) -> Result<Caller> {
    app.authenticate(bearer(request)?)
}

/// Everything but the operations.
fn get(app: &App, site: &Site, request: &Request) -> Result<Reply> {
    // A reverse proxy may or may not strip the path of `public_url` from what it forwards.
    let is_public = |rest: &&str| {
        ["/ui/", "/v1/projects/"].iter().any(|start| rest.starts_with(start)) || ["", "/", "/ui"].contains(rest)
    };
    let path = request.path().strip_prefix(app.public_path()).filter(is_public).unwrap_or(request.path());
    static OPENAPI: LazyLock<String> = LazyLock::new(|| openapi::document().to_string());
    match (request.method(), path.split('/').skip(1).collect::<Vec<_>>().as_slice()) {
        ("GET", [] | [""] | ["ui"]) => Ok(Reply::redirect(&format!("{}/ui/", app.public_path()))),
        (_, ["ui", rest @ ..]) => Ok(site.answer(app, request, rest)),
        ("GET", ["healthz"]) => app.check_health().map(|()| Reply::new(200, "application/json", r#"{"ok":true}"#)),
        ("GET", ["openapi.json"]) => Ok(Reply::new(200, "application/json", OPENAPI.as_str())),
        ("GET", ["metrics"]) => {
            Ok(Reply::new(200, metrics::content_type(request.header("Accept")), app.scrape(&caller(app, request)?)?))
        }
        ("GET", ["v1", "projects", project, "resources", subject]) => {
            let caller = caller(app, request)?;
            let project = decode_segment(project).try_into().map_err(|problem| Error::invalid("projectId", problem))?;
            Ok(Reply::json(
                events::resource(app, &caller, &project, &decode_segment(subject))
                    .map(|event| serde_json::to_vec(&event)),
            ))
        }
        (_, ["v1", name]) if operations::find(name).is_ok() => {
            Err(Code::Invalid.error("operations are called with POST"))
        }
        _ => Err(Code::NotFound.error("no such path; operations are at POST /v1/<name>, and /openapi.json lists them")),
    }
}
