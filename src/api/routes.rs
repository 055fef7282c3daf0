//! Which request goes where.

use std::sync::{Arc, LazyLock};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::framing::Framed;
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
    /// Starts an operation that only queues work, if nothing about it can hold up the gate.
    pub fn start_at_once(&self, request: &Framed) -> Option<oneshot::Receiver<Reply>> {
        let (method, target) = request.method_and_target();
        let operation = operation_at(method, target)?.ok()?;
        if !operation.never_blocks || request.body.len() > INLINE_BODY_BYTES {
            return None;
        }
        let caller = self.app.authenticate_at_once(bearer(request.authorization()).ok()?)?.ok()?;
        let (done, reply) = oneshot::channel();
        call(&self.app, &caller, operation, &request.body, move |answer| drop(done.send(answer)));
        Some(reply)
    }

    /// Runs on tiny_http's one intake thread, so the work moves to another.
    pub fn answer(self: &Arc<Self>, mut request: Request) {
        let this = self.clone();
        self.runtime.spawn_blocking(move || {
            let Some(operation) = operation_at(request.method(), request.path()) else {
                let reply = get(&this.app, &this.site, &request).unwrap_or_else(Reply::from);
                return request.respond(reply);
            };
            let body = std::mem::take(&mut request.body);
            match caller(&this.app, &request).and_then(|caller| Ok((caller, operation?))) {
                Ok((caller, operation)) => call(&this.app, &caller, operation, &body, |reply| request.respond(reply)),
                Err(error) => request.respond(error.into()),
            }
        });
    }
}

/// `None` if the request is not for an operation.
fn operation_at(method: &str, path: &str) -> Option<Result<&'static Operation>> {
    path.strip_prefix("/v1/").filter(|_| method == "POST").map(operations::find)
}

fn call(app: &App, caller: &Caller, operation: &Operation, body: &[u8], respond: impl FnOnce(Reply) + Send + 'static) {
    operation.start(
        app,
        caller,
        body,
        Box::new(|output| respond(Reply::json(output.map(|output| (*output).to_json())))),
    );
}

fn bearer(authorization: Option<&str>) -> Result<TokenHash> {
    let parts = authorization.and_then(|value| value.split_once(' '));
    let key =
        parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")).map(|(_, key)| TokenHash::of(key.trim()));
    key.ok_or_else(|| Code::Unauthenticated.error("send a key in the header `Authorization: Bearer <key>`"))
}

fn caller(app: &App, request: &Request) -> Result<Caller> {
    app.authenticate(bearer(request.header("Authorization"))?)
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
