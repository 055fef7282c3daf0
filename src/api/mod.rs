//! The HTTP door. tiny_http serves the requests, but bounds nothing, so it listens on a private
//! socket behind a gate that owns the port and lets only whole requests of a bounded size through.
//! A publish needs no thread, so the gate starts it at once.

mod budget;
mod framing;
mod gate;
mod relay;
mod routes;
mod server;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use gate::Gate;
use relay::Relay;
use routes::Routes;
use server::Server;
use tokio::runtime::Handle;

use crate::operations::App;
use crate::web::Site;

/// Starts tiny_http. `folder` holds its socket for a moment.
pub fn start(app: Arc<App>, runtime: Handle, folder: &Path, max_connections: usize) -> io::Result<Arc<Gate>> {
    let routes = Arc::new(Routes { app, runtime, site: Site::default() });
    let handler = routes.clone();
    let server = Server::start(folder, move |request| handler.answer(request))?;
    Ok(Gate::new(routes, Relay::new(server), max_connections))
}
