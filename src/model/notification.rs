//! What people are told without asking.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EndpointId, Scope, Serial, TenantId, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NotificationKind {
    #[serde(rename = "endpoint.disabled")]
    EndpointDisabled,
    #[serde(rename = "endpoint.failing")]
    EndpointFailing,
    #[serde(rename = "endpoint.recovered")]
    EndpointRecovered,
    #[serde(rename = "delivery.failed")]
    DeliveryFailed,
    #[serde(rename = "outbox.bad_row")]
    OutboxBadRow,
    #[serde(rename = "outbox.unreachable")]
    OutboxUnreachable,
    #[serde(rename = "disk.low")]
    DiskLow,
    #[serde(rename = "backup.unsafe")]
    BackupUnsafe,
    #[serde(rename = "clock.jumped")]
    ClockJumped,
}

impl NotificationKind {
    pub const ALL: [Self; 9] = [
        Self::EndpointDisabled,
        Self::EndpointFailing,
        Self::EndpointRecovered,
        Self::DeliveryFailed,
        Self::OutboxBadRow,
        Self::OutboxUnreachable,
        Self::DiskLow,
        Self::BackupUnsafe,
        Self::ClockJumped,
    ];
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub id: Serial,
    #[serde(rename = "type")]
    pub kind: NotificationKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project_id: Option<TenantId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint_id: Option<EndpointId>,
    /// A sentence for people.
    pub text: String,
    pub created_at: Time,
    /// Set once its cause has passed, or someone has resolved it.
    pub resolved_at: Option<Time>,
    #[serde(skip)]
    pub scope: Scope,
}
