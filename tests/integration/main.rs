//! Tests of the whole daemon, over its API, with real files and real TLS on loopback. Most run the
//! binary; those that steer the clock or the resolver run the same daemon in this process.
//! A test is named for the behaviour that it guards, and waits for a condition, never for a fixed time.

mod access;
mod api;
mod audit;
mod backup;
mod bulk;
mod cli;
mod clock;
mod copies;
mod deploy;
mod destination;
mod docs;
mod doctor;
mod egress;
mod email;
mod endpoints;
mod erase;
mod faults;
mod large_batch;
mod limits;
mod load;
mod lost_file;
mod mixed_faults;
mod network;
mod notices;
mod notifications;
mod outbox;
mod pacing;
mod page;
mod pause;
mod pull;
mod quotas;
mod reach;
mod receivers;
mod reconcile;
mod rendering;
mod retention;
mod retries;
mod scheduler;
mod selection;
mod stale_wal;
mod support;
mod terminal;
mod upgrade;
mod wire;
