//! Calls a daemon's API.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::config::Config;
use crate::daemon::Admin;
use crate::error::{Context, ErrorBody};
use crate::{Code, Result, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A little more than the daemon gives an operation.
const CALL_TIMEOUT: Duration = Duration::from_secs(660);

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    admin: Admin,
}

impl Client {
    pub fn new(admin: Admin) -> Self {
        let mut config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        // A daemon elsewhere is often behind a proxy with a certificate from the team's own authority.
        let roots = if admin.url.starts_with("https:") { tls::system_roots() } else { Vec::new() };
        if !roots.is_empty() {
            let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
            config = config.tls_config(TlsConfig::builder().root_certs(RootCerts::from(roots)).build());
        }
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_global(Some(CALL_TIMEOUT));
        Self { agent: config.build().into(), admin }
    }

    /// The daemon that the environment names, or else the one on the config's database.
    pub fn find(config: Option<&Path>) -> Result<Self> {
        let variable =
            |name| std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let local = || Admin::read(&Config::find_database(config)?);
        Ok(Self::new(match (variable("HOOKLITE_URL"), variable("HOOKLITE_KEY")) {
            // A command for a drill's daemon must not reach the one in production.
            (Some(url), _)
                if config.is_some() && !local().is_ok_and(|local| local.url == url.trim_end_matches('/')) =>
            {
                return Err(Code::Invalid.error("--config and HOOKLITE_URL do not name the same daemon; give only one"));
            }
            (Some(url), Some(key)) => Admin { url: url.trim_end_matches('/').to_owned(), key },
            // The local admin key must not be sent to another address.
            (Some(_), None) => return Err(Code::Invalid.error("HOOKLITE_URL is set, so set HOOKLITE_KEY too")),
            (None, Some(key)) => Admin { key, ..local()? },
            (None, None) => local()?,
        }))
    }

    /// Text goes in and out, so that a payload's bytes are never touched.
    pub fn post(&self, operation: &str, body: &str) -> Result<String> {
        let request = self.agent.post(format!("{}/v1/{operation}", self.admin.url));
        self.read(
            request
                .header("authorization", format!("Bearer {}", self.admin.key))
                .content_type("application/json")
                .send(body),
        )
    }

    pub fn call(&self, operation: &str, input: Value) -> Result<Value> {
        serde_json::from_str(&self.post(operation, &input.to_string())?).context("cannot read the daemon's answer")
    }

    pub fn get(&self, path: &str) -> Result<String> {
        let request = self.agent.get(format!("{}{path}", self.admin.url));
        self.read(request.header("authorization", format!("Bearer {}", self.admin.key)).call())
    }

    fn read(&self, sent: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Result<String> {
        let cannot = format!("cannot reach the daemon at {} (is it running?)", self.admin.url);
        let mut response = sent.context(&cannot)?;
        let text = response.body_mut().with_config().read_to_string().context(&cannot)?;
        if response.status() == 200 {
            return Ok(text);
        }
        let refusal = serde_json::from_str(&text).map(|ErrorBody { error }| error);
        Err(refusal.unwrap_or_else(|_| Code::Unavailable.error(format_args!("{cannot}: HTTP {}", response.status()))))
    }
}
