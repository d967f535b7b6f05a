//! The controller's decisions, on objects that are JSON. `src/tests/simulation` runs it with real members.

mod admission;
pub mod fake;
mod marks;
mod membership;
mod odd;
mod rollout;
mod serving;
mod startup;
mod world;

use std::sync::Arc;

use base64::Engine;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::fleet::{Place, Roster};
use super::rollout::{Pool, Role};
use crate::api::member::{self, LEAVING, OFFER, POOL, POOL_UID, TURN};
use crate::api::node_pool::NodePool;
use crate::model::profile::NodeConfigView;
use world::World;

fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn pool(name: &str, spec: Value) -> NodePool {
    parse(json!({"metadata": {"name": name, "uid": name}, "spec": spec}))
}

fn taint(key: &str, effect: &str) -> Value {
    json!({"key": key, "effect": effect})
}
