//! The HTTP door. tiny_http serves the requests, but bounds nothing, so it listens on a private
//! socket behind a gate that owns the port and lets only whole requests of a bounded size through.

mod budget;
mod framing;
mod gate;
mod routes;
mod server;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use gate::Gate;
use routes::Routes;
use server::Server;
use tokio::runtime::Handle;

use crate::operations::App;
use crate::web::Site;

/// Starts tiny_http. `folder` holds its socket for a moment.
pub fn start(app: Arc<App>, runtime: Handle, folder: &Path, max_connections: usize) -> io::Result<Arc<Gate>> {
    let metrics = app.metrics.clone();
    let routes = Arc::new(Routes { app, runtime, site: Site::default() });
    let server = Server::start(folder, move |request| routes.answer(request))?;
    Ok(Gate::new(server, metrics, max_connections))
}
