//! `deliveries list --follow`

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::Value;

use super::flags::Body;
use super::render::cell;
use super::{Client, print, print_json};
use crate::Result;
use crate::error::Context;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Prints each delivery when it appears, and again when it changes while it is among the newest.
pub fn run(client: &Client, filter: &Body, as_json: bool) -> Result<ExitCode> {
    let mut shown = HashMap::<String, Value>::new();
    let mut newest = None;
    // How far back the last look went. A delivery from before that is no news when it comes into view.
    let mut oldest = String::new();
    loop {
        let (deliveries, has_more) = back_to(client, filter.clone(), newest.as_deref())?;
        for delivery in deliveries.iter().rev() {
            let id = id_of(delivery);
            let is_news = shown.get(&id).map_or(id > oldest, |before| before != delivery);
            if is_news && as_json {
                print_json(&delivery.to_string())?;
            } else if is_news {
                print(line(delivery))?;
            }
        }
        newest = deliveries.first().map(id_of).max(newest).or(Some(String::new()));
        oldest = deliveries.last().filter(|_| has_more).map(id_of).unwrap_or_default();
        shown = deliveries.into_iter().map(|delivery| (id_of(&delivery), delivery)).collect();
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Ids sort by age.
fn id_of(delivery: &Value) -> String {
    delivery["id"].as_str().unwrap_or_default().to_owned()
}

/// The first page, and as many more as it takes to reach `known`. Also returns whether the list goes on.
fn back_to(client: &Client, mut filter: Body, known: Option<&str>) -> Result<(Vec<Value>, bool)> {
    let mut deliveries = Vec::new();
    if known.is_some() {
        filter.set("limit", "500".to_owned());
    }
    loop {
        let mut page: Value = serde_json::from_str(&client.post("deliveries.list", &filter.to_json())?)
            .context("cannot read the list")?;
        deliveries.extend(page["items"].as_array_mut().into_iter().flat_map(std::mem::take));
        if page["next"].is_null()
            || known.is_none_or(|known| deliveries.last().is_some_and(|last| *id_of(last) <= *known))
        {
            return Ok((deliveries, !page["next"].is_null()));
        }
        filter.set("after", page["next"].to_string());
    }
}

fn line(delivery: &Value) -> String {
    let [at, id, endpoint, status, attempts, answer, error, kind] =
        ["createdAt", "id", "endpointId", "status", "attempts", "lastStatus", "lastError", "type"]
            .map(|name| cell(&delivery[name].to_string()));
    format!("{at}  {id}  {endpoint}  {status:9}  attempts {attempts:2}  {:8}  {kind}\n", answer + &error)
}
