//! Random selections, by keys of each scope, against a plain list of all deliveries.

use std::collections::BTreeSet;

use hooklite::model::Time;
use rand::prelude::*;

use crate::load::index_all_events;
use crate::support::*;

/// The first two are in the workspace.
const PROJECTS: [&str; 3] = ["a", "b", "c"];
const WORKSPACE: &str = "w";
const TYPES: [&str; 3] = ["order.paid", "order.sent", "user.created"];
const SUBJECTS: [&str; 3] = ["s1", "s2", "s3"];

#[derive(Clone)]
struct Endpoint {
    id: String,
    /// A project, or the workspace.
    owner: &'static str,
    /// What becomes of its deliveries while sending is on.
    outcome: &'static str,
}

#[derive(Clone)]
struct Event {
    id: String,
    project: &'static str,
    kind: &'static str,
    subject: Option<&'static str>,
}

struct Delivery {
    event: Event,
    endpoint: Endpoint,
    status: &'static str,
    /// Only the daemon knows this.
    created_at: i64,
}

fn contains(scope: &str, owner: &str) -> bool {
    scope == "instance" || scope == owner || (scope == WORKSPACE && PROJECTS[..2].contains(&owner))
}

impl Endpoint {
    fn status_while_unsent(&self) -> &'static str {
        if self.outcome == "held" { "held" } else { "pending" }
    }
}

impl Delivery {
    fn name(&self) -> String {
        format!("{} {} {}", self.event.id, self.endpoint.id, self.status)
    }

    fn is_selected(&self, scope: &str, selection: &Value) -> bool {
        let passes = |(member, value): (&String, &Value)| match member.as_str() {
            "projectId" => value == self.event.project,
            "workspaceId" => value == self.endpoint.owner,
            "endpointId" => *value == self.endpoint.id,
            "status" => value == self.status,
            "type" => match value.text().split_once('*') {
                Some((start, end)) => self.event.kind.starts_with(start) && self.event.kind.ends_with(end),
                None => value == self.event.kind,
            },
            "subject" => value.as_str() == self.event.subject,
            "eventId" => *value == self.event.id,
            "since" => self.created_at >= millis(value),
            "until" => self.created_at <= millis(value),
            _ => unreachable!(),
        };
        contains(scope, self.endpoint.owner) && selection.as_object().unwrap().iter().all(passes)
    }
}

fn name_of(item: &Value) -> String {
    format!("{} {} {}", item["eventId"].text(), item["endpointId"].text(), item["status"].text())
}

struct Model<'a> {
    rig: &'a Rig,
    rng: StdRng,
    /// A key for each scope.
    keys: Vec<(&'static str, Api)>,
    endpoints: Vec<Endpoint>,
    events: Vec<Event>,
    deliveries: Vec<Delivery>,
}

impl Model<'_> {
    fn add_endpoint(&mut self, url: &str, owner: &'static str, outcome: &'static str) -> Endpoint {
        let member = if owner == WORKSPACE { "workspaceId" } else { "projectId" };
        let made = self.rig.call("endpoints.create", json!({member: owner, "url": url, "profile": "once"}));
        if outcome == "held" {
            self.rig.on("endpoints.disable", &made);
        }
        let endpoint = Endpoint { id: made["id"].text().to_owned(), owner, outcome };
        self.endpoints.push(endpoint.clone());
        endpoint
    }

    fn add_delivery(&mut self, event: &Event, endpoint: &Endpoint, is_paused: bool) {
        if contains(endpoint.owner, event.project) {
            let status = if is_paused { endpoint.status_while_unsent() } else { endpoint.outcome };
            self.deliveries.push(Delivery { event: event.clone(), endpoint: endpoint.clone(), status, created_at: 0 });
        }
    }

    fn publish(&mut self, count: usize, is_paused: bool) {
        for _ in 0..count {
            let project = *PROJECTS.choose(&mut self.rng).unwrap();
            let kind = *TYPES.choose(&mut self.rng).unwrap();
            let subject = SUBJECTS.choose(&mut self.rng).copied().filter(|_| self.rng.random_bool(0.8));
            let key = self.rng.random_bool(0.5).then_some(self.events.len());
            let input = json!({"projectId": project, "type": kind, "subject": subject, "idempotencyKey": key});
            let event = Event { id: self.rig.publish(input)["id"].text().to_owned(), project, kind, subject };
            for endpoint in self.endpoints.clone() {
                self.add_delivery(&event, &endpoint, is_paused);
            }
            self.events.push(event);
        }
    }

    fn add_and_backfill(&mut self, url: &str, owner: &'static str) {
        let endpoint = self.add_endpoint(url, owner, "delivered");
        self.rig.call("endpoints.backfill", json!({"id": endpoint.id, "since": "2020-01-01T00:00:00Z"}));
        for event in self.events.clone() {
            self.add_delivery(&event, &endpoint, true);
        }
    }

    /// Checks that the daemon has just these deliveries, and learns their times.
    fn compare_all(&mut self) {
        let items = self.rig.items("deliveries.list", json!({}));
        let times: std::collections::HashMap<_, _> =
            items.iter().map(|item| (name_of(item), millis(&item["createdAt"]))).collect();
        assert_eq!(items.len(), self.deliveries.len());
        for delivery in &mut self.deliveries {
            delivery.created_at = *times.get(&delivery.name()).unwrap_or_else(|| panic!("no {}", delivery.name()));
        }
    }

    fn random_selection(&mut self, scope: &str) -> Value {
        let rng = &mut self.rng;
        let project = PROJECTS.into_iter().filter(|project| contains(scope, project)).choose(rng);
        let endpoint = self.endpoints.iter().filter(|endpoint| contains(scope, endpoint.owner)).choose(rng).unwrap();
        let mut times = [0; 2].map(|_| Time(self.deliveries.choose(rng).unwrap().created_at));
        times.sort();
        let patterns = ["order.*", "*.created", "*", "none"];
        let owner = match rng.random_bool(0.2) && contains(scope, WORKSPACE) {
            true => ("workspaceId", json!(WORKSPACE), 0.5),
            false => ("projectId", json!(project), 0.5),
        };
        let members = [
            owner,
            ("endpointId", json!(endpoint.id), 0.25),
            ("status", json!(["pending", "held", "delivered", "failed", "cancelled"].choose(rng)), 0.35),
            ("type", json!(TYPES.iter().chain(&patterns).choose(rng)), 0.35),
            ("subject", json!(SUBJECTS.choose(rng)), 0.3),
            ("eventId", json!(self.events.choose(rng).unwrap().id), 0.15),
            ("since", json!(times[0]), 0.3),
            ("until", json!(times[1]), 0.3),
        ];
        members.into_iter().filter(|(.., odds)| rng.random_bool(*odds)).map(|(name, value, _)| (name, value)).collect()
    }

    fn try_a_selection(&mut self) {
        let (scope, key) = self.keys.choose(&mut self.rng).unwrap().clone();
        let selection = self.random_selection(scope);
        let selected = self.deliveries.iter().filter(|delivery| delivery.is_selected(scope, &selection));
        let wanted: BTreeSet<_> = selected.map(Delivery::name).collect();
        let limit = self.rng.random_range(1..=wanted.len() + 1).clamp(wanted.len() / 8 + 1, 500);
        let listed = key.items("deliveries.list", merged(selection.clone(), json!({"limit": limit})));
        assert_eq!(listed.iter().map(name_of).collect::<BTreeSet<_>>(), wanted, "{scope} listing {selection}");
        assert_eq!(listed.len(), wanted.len(), "{scope} listing {selection} by {limit}");

        let (operation, statuses) = match selection["status"].as_str() {
            Some(status @ ("pending" | "held")) => ("deliveries.cancelMatching", vec![status]),
            Some(status) => ("deliveries.replayMatching", vec![status]),
            None if selection != json!({}) && self.rng.random() => {
                ("deliveries.cancelMatching", vec!["pending", "held"])
            }
            None => ("deliveries.replayMatching", vec!["failed"]),
        };
        let is_affected =
            |delivery: &&mut Delivery| delivery.is_selected(scope, &selection) && statuses.contains(&delivery.status);
        let affected: Vec<_> = self.deliveries.iter_mut().filter(is_affected).collect();
        // Large changes would soon leave few statuses to tell apart.
        let dry_run = affected.len() > 15 || self.rng.random_bool(0.5);
        let answer = key.call(operation, merged(selection.clone(), json!({"dryRun": dry_run})));
        assert_eq!(answer["count"], affected.len(), "{scope} calling {operation} {selection}");
        for delivery in affected.into_iter().filter(|_| !dry_run) {
            let is_cancelled = operation == "deliveries.cancelMatching";
            delivery.status = if is_cancelled { "cancelled" } else { delivery.endpoint.status_while_unsent() };
        }
    }

    fn try_selections(&mut self) {
        self.compare_all();
        (0..rounds(150)).for_each(|_| self.try_a_selection());
        self.compare_all();
    }
}

#[test]
fn lists_counts_and_bulk_work_agree_with_a_plain_model_before_and_after_indexing() {
    let (rig, good, bad) = (Rig::new(), Hook::answering(204), Hook::answering(500));
    rig.call("profiles.save", json!({"name": "once", "extends": "standard", "retry": []}));
    for project in PROJECTS {
        let workspace = contains(WORKSPACE, project).then_some(WORKSPACE);
        rig.call("projects.create", json!({"id": project, "workspaceId": workspace}));
    }
    let keys = vec![
        ("instance", Api::clone(&rig)),
        ("instance", rig.as_new(json!({"role": "maintainer"}))),
        (WORKSPACE, rig.as_new(json!({"role": "maintainer", "workspaceId": WORKSPACE}))),
        ("a", rig.as_new(json!({"role": "maintainer", "projectId": "a"}))),
    ];
    let rng = StdRng::seed_from_u64(15);
    let mut model = Model { rig: &rig, rng, keys, endpoints: Vec::new(), events: Vec::new(), deliveries: Vec::new() };
    for owner in PROJECTS.into_iter().chain([WORKSPACE]) {
        model.add_endpoint(&good.url, owner, "delivered");
        model.add_endpoint(&bad.url, owner, "failed");
        model.add_endpoint(&good.url, owner, "held");
    }
    model.publish(40, false);
    wait_until("the attempts", || rig.metric("queue_depth{status=\"pending\"}") == Some(0.0));
    rig.call("sending.pause", json!({}));
    model.publish(10, true);
    model.add_and_backfill(&good.url, "a");
    model.publish(10, true);
    model.try_selections();

    index_all_events(&rig);
    model.publish(15, true);
    model.add_and_backfill(&good.url, WORKSPACE);
    model.try_selections();
}

#[test]
fn a_project_narrows_the_deliveries_of_an_instance_endpoint() {
    let (rig, alerts, gone) = (Rig::new(), Hook::answering(204), Hook::answering(410));
    let endpoint = rig.endpoint(&alerts.url, json!({"projectId": null, "instance": true}));
    for project in ["shop", "blog"] {
        rig.endpoint(&gone.url, json!({"projectId": project}));
        rig.publish(json!({"projectId": project}));
    }
    alerts.hit(2);
    let listed = rig.items("deliveries.list", json!({"projectId": "blog", "endpointId": endpoint["id"]}));
    assert_eq!(listed.iter().map(|delivery| delivery["projectId"].text()).collect::<Vec<_>>(), ["blog"]);
}
